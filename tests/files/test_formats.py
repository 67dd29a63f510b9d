"""JSON Lines and text separated by spaces are read, and other formats are named."""

import gzip
import pickle

import pandas as pd
import polars as pl
import pytest

from errors import refused
from nearkin.files.outputs import Outputs
from nearkin.files.reading import read_file
from nearkin.runtime.messages import FileError

FRAME = pd.DataFrame({"age": [30, 31, 45], "score": [1.5, 1.6, 12.25], "team": ["red", "red", "b"]})
LINES = FRAME.to_json(orient="records", lines=True)
SAVED = {
    "single spaces": FRAME.to_csv(sep=" ", index=False),
    "right-aligned": FRAME.to_string(index=False),
    "left-aligned": "age score team \n30  1.5   red\n\n31  1.6   red\n45  12.25 b\n",
    "a title": "Results\n\n" + FRAME.to_string(index=False),
    "decimal commas": FRAME.to_csv(sep=" ", index=False, decimal=","),
    "aligned with an index": FRAME.to_string(),
    "write.table": '"age" "score" "team"\n"1" 30 1.5 "red"\n"2" 31 1.6 "red"\n"3" 45 12.25 "b"\n',
    "write.table with tabs": "age\tscore\tteam\n1\t30\t1.5\tred\n2\t31\t1.6\tred\n3\t45\t12.25\tb",
    "write.table with commas": 'age,score,team\n"1",30,1.5,red\n"2",31,1.6,red\n"3",45,12.25,b',
    "json lines": LINES,
    "json lines in utf-16": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "json lines in gzip": gzip.compress(LINES.encode("utf-8-sig")),
}


@pytest.mark.parametrize("way", SAVED)
def test_same_table_however_saved(read, way):
    typed = read(SAVED[way]).typed
    assert typed.rows() == list(FRAME.itertuples(index=False, name=None))
    assert typed.columns == list(FRAME)


@pytest.mark.parametrize("gap", ["", "\n"])
@pytest.mark.parametrize(
    "prose",
    [
        "Trees of the county, as measured in 2020.\nSizes are in feet, or so.\nAsk the office.\n",
        "Source:  Forest Service\n",
        "Trees of Kent\nSizes are in feet; prices in dollars\nAsk us\n",
        'The "big" trees.  Measured in 2020, by hand.\nIt\'s all in feet\nFrom the Kent office\n',
    ],
)
@pytest.mark.parametrize(
    "table",
    [
        "name   size  price\nAsh    12    3.5\nElm    7     4.25\nOak    130   9\n",
        "land   2020  2021\nChad   1.5   2.5\nMali   3.5   4.5\nTogo   5.5   6.5\n",
        "year   flow\n1990   3.5\n1991   4.5\n1992   1.5\n",
        "id  size price age\n 1    12   3.5   7\n 2     7  4.25   8\n 3   130     9   2\n",
    ],
)
def test_prose_above_an_aligned_table(read, prose, gap, table):
    found = read(prose + gap + table)
    assert [found.cells.columns, *map(list, found.cells.rows())] == [
        line.split() for line in table.splitlines()
    ]


def test_a_json_number_is_never_read_again(read, tmp_path):
    table = read('{"a": 1.234, "b": "1,5"}\n{"a": "n/a", "b": "2,5"}\n{"a": 2.345, "b": "3"}\n')
    assert table.typed.rows() == [(1.234, 1.5), (None, 2.5), (2.345, 3)]
    for name in "out.csv", "out.xlsx":
        with Outputs() as outputs:
            outputs.table(tmp_path / name).write(table, pl.DataFrame())
        assert read_file(tmp_path / name).typed.equals(table.typed)


def test_half_an_emoji_in_json_is_named(read):
    whole = '{"n": 1, "note": "\\ud83d\\ude00 \\\\ud83d"}\n'
    assert read(whole).cells["note"][0] == "\U0001f600 \\ud83d"
    with refused(column="note", setting="skip_lines", match=r"line 2.*\\ud83d"):
        read(whole + '{"n": 2, "note": "cut \\ud83d"}\n')


def test_spaces_with_quotes_and_gaps(read, tmp_path):
    table = read('a b c\n"x, y"  1\nz "two  words" 2\n')
    assert table.cells.fill_null("").rows() == [("x, y", "", "1"), ("z", "two  words", "2")]
    with Outputs() as outputs:
        outputs.table(tmp_path / "out.csv").write(table, pl.DataFrame({"n": [1, 2]}))
    assert (tmp_path / "out.csv").read_text().startswith('a,b,c,n\n"x, y",,1,1\n')
    assert read('a     b\n"x  y" 1\nz     2\n').cells["a"].to_list() == ["x  y", "z"]
    assert read("a b\n1 2\n3 4\n").cells.width == 2
    with pytest.raises(FileError, match="line 3"):
        read("town      pop\nAsh       1\nNew York  2\nElm       5\n")


@pytest.mark.parametrize(
    ("text", "width"),
    [
        ("full name\nAnn Lee\nBo Chen\n", 1),
        ("address\n12 Main St\n14 High St\n", 1),
        ("what they said\nfine\nnot bad at all\nso so\n", 1),
        ("a, b, c\n1, 2, 3\n4, 5, 6\n", 3),
        ("the full name,age\nAnn B Lee,3\nBo C Chen,4\n", 2),
        ("[id],{name}\n1,x\n", 2),
    ],
)
def test_spaces_and_brackets_within_cells(read, text, width):
    assert read(text).cells.width == width


def test_an_unquoted_comma_in_every_row_is_no_row_name(read):
    with pytest.raises(FileError, match="line 2"):
        read("id,price\n1,2,5\n2,3,75\n")


@pytest.mark.usefixtures("small_blocks")
def test_json_values_are_kept_as_they_are(read):
    table = read(
        '{"n": 1, "id": 9007199254740993, "mixed": true, "tags": ["a", 1], "at": null}\n'
        '{"n": 1.234, "id": 0.5, "mixed": 2, "tags": [], "at": {"town": "é"}, "zip": "007"}\n'
        '{"n": NaN, "late": 9007199254740993}\n',
        kinds={"mixed": "categorical"},
    )
    assert table.cells.fill_nan(None).to_dict(as_series=False) == {
        "n": [1.0, 1.234, None],
        "id": ["9007199254740993", "0.5", None],
        "mixed": ["true", "2", None],
        "tags": [["a", "1"], [], None],
        "at.town": [None, "é", None],
        "zip": [None, "007", None],
        "late": [None, None, 9007199254740993],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LINES + '{"age": 3', r"line 4 is not a whole JSON object.*skip_lines=\[4\]"),
        (LINES + "[1, 2]\n", "line 4"),
        (FRAME.to_json(orient="records"), "a JSON array.*read_json"),
        (FRAME.to_json(), "one JSON document"),
        (FRAME.to_json(indent=2), "one JSON document"),
        ("% by\n%\n\n@RELATION towns\n@attribute a numeric\n@data\n1\n", "ARFF.*CSV"),
        (b"$FL2@(#) IBM SPSS STATISTICS\0\2", "SPSS.*read_spss"),
        (gzip.compress(b"X\n\0\0\0\3\0\4"), "R data file.*write.csv"),
        (pickle.dumps([1]), "pickle"),
        (FRAME.to_html(), "XML or HTML"),
    ],
)
def test_other_formats_are_named(save, content, message):
    with pytest.raises(FileError, match=message):
        read_file(save(content, ".json"))


@pytest.mark.parametrize("version", [114, 118])
def test_stata_is_named(tmp_path, version):
    FRAME.to_stata(path := tmp_path / "table.dta", version=version)
    with pytest.raises(FileError, match=r"Stata.*read_stata"):
        read_file(path)
