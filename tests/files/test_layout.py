"""Dialects, headers and rows: every way of saving a table gives the same cells."""

import csv
import datetime as dt
import gzip
import io
import threading
import unicodedata
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from errors import refused
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.reading import read_file
from nearkin.files.records import Records, split_regular
from nearkin.files.source import Source
from nearkin.runtime.messages import FileError, Setting

CLEAN = "town,size,since\nKöln,1.5,2024-01-31\nOslo,2.25,2023-12-01\nKöln,,2020-02-29\n"
ROWS = [
    ("Köln", 1.5, dt.date(2024, 1, 31)),
    ("Oslo", 2.25, dt.date(2023, 12, 1)),
    ("Köln", None, dt.date(2020, 2, 29)),
]
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "title": "Towns\n\n" + CLEAN,
    "padded title": "Towns,,\n,,\n" + CLEAN,
    "title with a comma": "Towns, by size\n" + CLEAN.replace(",", ";"),
    "export details": "Source,CRM,\nDate,2024-05-05,\n" + CLEAN,
    "group names": "Place,Figures,\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n,,\n \n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "empty column in the rows alone": CLEAN.replace("1\n", "1,\n").replace("9\n", "9,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces around quotes": CLEAN.replace(",", ", ").replace(" 1.5", ' "1.5" '),
}
seeded = settings(
    max_examples=80,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.mark.parametrize("way", SAVED)
def test_same_table_however_saved(read, way):
    table = read(SAVED[way])
    assert table.typed.columns == ["town", "size", "since"]
    assert table.typed.rows() == ROWS


@seeded
@given(
    rows=st.lists(
        st.lists(st.text('ab é€,;\t"\r\n', max_size=6).map("x{}".format), min_size=3, max_size=3),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    block=st.sampled_from([1, 7, 30, 10_000]),
)
def test_any_dialect_gives_the_cells_and_their_lines(
    save, rows, separator, line_end, quoting, encoding, block
):
    records = []
    for row in [["a", "b", "c"], *rows]:
        text = io.StringIO(newline="")
        csv.writer(text, delimiter=separator, quoting=quoting).writerow(row)
        records.append(text.getvalue().removesuffix("\r\n") + line_end)
    path = save("".join(records).encode(encoding))
    with mock.patch("nearkin.files.delimited.BLOCK_CHARACTERS", block):
        table = read_file(path, ReadOptions(kinds=dict.fromkeys("abc", "words"), notes="keep"))
    assert table.cells.rows() == [tuple(row) for row in rows]
    lines = [len("".join(records[:n]).splitlines()) + 1 for n in range(1, len(records))]
    assert table.block.lines.to_list() == lines


@settings(seeded, max_examples=600)
@given(st.lists(st.sampled_from(["a", " ", ",", ",", '"', '""', "\n", "\r\n", "\r", "a,b\n"])))
def test_the_fast_split_agrees_with_the_slow_one_or_declines(tmp_path, pieces):
    text = "".join(pieces) + "\n"
    fast = split_regular(text, ",", 2)
    if fast is not None:
        slow = Records(io.StringIO(text, newline=""), ",", Source(tmp_path, "text"))
        assert fast[0].fill_null("").rows() == [tuple(row.cells) for row in slow]


@seeded
@given(st.lists(st.lists(st.text('a ,"\n', max_size=4), min_size=2, max_size=2), min_size=1))
def test_the_fast_split_never_declines_regular_text(rows):
    text = io.StringIO(newline="")
    csv.writer(text).writerows(rows)
    cells, _ = split_regular(text.getvalue(), ",", 2)
    assert cells.fill_null("").rows() == [tuple(row) for row in rows]


def test_the_fast_split_takes_quotes_and_line_breaks():
    cells, ends = split_regular('"a,""b""",1\r\n"two\nlines",\r\n', ",", 2)
    assert cells.rows() == [('a,"b"', "1"), ("two\nlines", None)]
    assert ends.to_list() == [1, 3]


def test_an_accent_after_megabytes_of_ascii(read, monkeypatch):
    data = ("a,b\n" + f"{'x' * 500},1\n" * 3000 + "café,2\n").encode("cp1252")
    assert read(data).cells["a"][-1] == "café"
    monkeypatch.setattr("nearkin.files.limits.ENCODING_BYTES", 1000)
    with refused(error=FileError) as caught:
        read(data)
    assert Setting("encoding", "cp1252") in caught.value.args


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_encoding_is_found_wherever_a_long_file_is_cut(read, monkeypatch, encoding):
    for size in range(6, 30, 2):
        monkeypatch.setattr("nearkin.files.limits.ENCODING_BYTES", size)
        assert read("€,b\né😀€é,1\n€€,2\n".encode(encoding)).cells["€"][0] == "é😀€é"


def test_another_encoding_is_named_by_an_option(read):
    data = "a,b\nŁódź,1\n".encode("cp1250")
    assert read(data, layout=Layout(encoding="cp1250")).cells["a"][0] == "Łódź"
    with refused(error=FileError) as caught:
        read(data, layout=Layout(encoding="utf-8"))
    assert Setting("encoding", "cp1250") in caught.value.args


def test_stray_quotes_are_text(read):
    table = read('a,b\n5" nail,1\n6" nail,2\n"Big" Jim,3\n')
    assert table.cells["a"].to_list() == ['5" nail', '6" nail', '"Big" Jim']


@pytest.mark.parametrize("rest", ["y,2\n", 'y,2\n"z",3\n', ""])
def test_an_open_quote_does_not_swallow_rows(read, rest):
    with pytest.raises(FileError, match="line 3: a quotation mark"):
        read('a,b\nw,0\n"x,1\n' + rest)


@pytest.mark.parametrize(
    ("row", "message"),
    [("x,1", "2 cells.*before column 'c'"), ("x,1,2,3", "'3' follows"), ("x,y,1,", "4 cells")],
)
def test_a_ragged_row_is_refused(read, row, message):
    text = "a,b,c\n" + "x,1,2\n" * 300 + f"{row}\nx,1,2\n"
    with refused(error=FileError, setting="ragged", match=f"line 302: .*{message}"):
        read(text)
    table = read(text, ragged="skip")
    assert len(table) == 301
    assert "(1 row)" in str(table.notices[0])


@pytest.mark.parametrize("row", ["1,2,3", "1", '"x,1'])
def test_a_refusal_leaves_no_threads_running(read, small_blocks, row):
    """The garbage collector would stop them later, and could deadlock in doing so."""
    before = set(threading.enumerate())
    with refused(error=FileError, match="line 302:") as caught:
        read("a,b\n" + "1,2\n" * 300 + f"{row}\n" + "1,2\n" * 900)
    assert caught.value.__traceback__  # It still holds the reader's frames.
    assert set(threading.enumerate()) <= before


def test_a_short_and_a_long_row_do_not_cancel_out(read):
    with pytest.raises(FileError, match="line 3"):
        read("a,b\n1,2\n1\n1,2,3\n1,2\n")


def test_padding_never_drops_a_cell(read):
    assert read("a,b\n1,2\n3\n", ragged="pad").typed.rows() == [(1, 2), (3, None)]
    with pytest.raises(FileError, match="line 3"):
        read("a,b\n1,2\n3,4,5\n6,7\n", ragged="pad")


def test_a_late_cell_in_an_unnamed_column_is_not_lost(read):
    with pytest.raises(FileError, match="line 302"):
        read("a,b,\n" + "1,2,\n" * 300 + "1,2,note\n")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        (",a\nu,x\nv,y\n", ["column 1", "a"]),
        (",a,b\nr,NA,NA\ns,1,2\nt,3,4\n", ["column 1", "a", "b"]),
        ("a,a,A\n1,2,3\n", ["a", "a (2)", "A"]),
        ("land,2020,2021\nx,1,2\ny,3,4\n", ["land", "2020", "2021"]),
        ("0,1,2\n5,3,4\n", ["0", "1", "2"]),
        ("only\nx\ny;z\nw\nv\nu\n", ["only"]),
        ("a,tags\n1,x;y;z\n2,x;y;w\n", ["a", "tags"]),
        ("^a.*$,*\n1,x\n", ["^a.*$ (1)", "* (2)"]),
    ],
)
def test_column_names(read, text, names):
    table = read(text)
    assert table.inputs.columns == names
    assert len(table) == text.count("\n") - 1


def test_made_up_names_are_pointed_out(read):
    assert "'column 2', 'a (3)'" in str(read("a,,a\n1,2,3\n").notices[0])


def test_a_quoted_cell_may_span_many_blocks(read, small_blocks):
    cell = "line\n" * 100
    table = read(f'a,b\n"{cell}",1\n' + "x,2\n" * 30)
    assert table.cells["a"].to_list() == [cell] + ["x"] * 30
    assert table.block.lines[-1] == 132


def test_one_column_with_decimal_commas(read):
    assert read("price\n1,5\n2,25\n3,75\n").typed["price"].to_list() == [1.5, 2.25, 3.75]


def test_a_first_row_of_data_is_not_taken_for_names(read):
    text = "x,1.5,7\ny,2.5,3\n"
    with refused(error=FileError, match="line 1:") as caught:
        read(text)
    assert Setting("header_line", 0) in caught.value.args
    assert read(text, layout=Layout(header_line=0)).typed.rows() == [("x", 1.5, 7), ("y", 2.5, 3)]
    assert read(text, layout=Layout(header_line=1)).typed.columns == ["x", "1.5", "7"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        (b"\xd0\xcf\x11\xe0....", "old"),
        (b"PK\x03\x04....", "not an xlsx"),
        (b"PAR1\x15....", "not a Parquet"),
        (gzip.compress(CLEAN.encode())[:-9], "cut short"),
        (bytes(range(256)) * 9, "encoding="),
        (CLEAN.encode("utf-16-le"), "encoding='utf-16-le'"),
    ],
)
def test_files_that_hold_no_table(read, content, message):
    with pytest.raises(FileError, match=message):
        read(content)
