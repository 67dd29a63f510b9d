"""Files past a limit are refused with little time and memory."""

import gzip
import json
import subprocess
import sys
import zipfile

import polars as pl
import pytest

from nearkin.files import limits

READER = """
import json, os, resource, sys, threading, time
from pathlib import Path
import psutil
from nearkin.runtime.messages import FileError
from nearkin.files.reading import read_file

def watch(process=psutil.Process()):
    while process.memory_info().rss < 700e6:
        time.sleep(0.02)
    os._exit(9)

# A cap on address space would stop Polars from starting its threads.
threading.Thread(target=watch, daemon=True).start()
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for name in sys.argv[1:]:
    try:
        print(json.dumps(f"read {len(read_file(Path(name)))} rows"))
    except FileError as error:
        print(json.dumps(str(error)))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs the resource module")
def test_refusals_under_a_cap_on_memory_and_time(tmp_path, save):
    too_many = limits.MAX_COLUMNS + 1
    too_long = "x" * (limits.MAX_CELL_CHARACTERS + 1)
    workbook = save([["a", "b"], [1, 2]], ".xlsx")
    with zipfile.ZipFile(workbook, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings2.xml", bytes(limits.ALWAYS_UNPACKED_BYTES + 1))
    pl.DataFrame({"a": [too_long]}).write_parquet(parquet := tmp_path / "long.parquet")
    cases = {
        save(gzip.compress(b"1,2\n" * 2_500_000) * 1000, ".csv.gz"): "unpacks to more than",
        workbook: "unpacks to more than 128 MiB",
        save(gzip.compress(b"x" * 10_000_000) * 10, ".csv.gz"): "a line is longer",
        save(";".join(["c"] * too_many) + "\n" + ";".join(["1"] * too_many)): "10,001 columns",
        save("c;" * 3_000_000): "3,000,001 columns",
        save([["c"] * too_many], ".xlsx"): "10,001 columns",
        save("a,b\n" + "x,1\n" * 300 + f"{too_long},1\n"): "line 302, column 'a': a cell is longer",
        save('a,b\n"x,1\n' + "y,2\n" * 1_000_000): "line 2: a cell is longer",
        parquet: "row 1, column 'a': a cell is longer",
        save(f"a,b\n{too_long[1:]},1\n"): "read 1 rows",
    }
    run = subprocess.run([sys.executable, "-c", READER, *cases], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for line, expected in zip(run.stdout.splitlines(), cases.values(), strict=True):
        assert expected in json.loads(line)
