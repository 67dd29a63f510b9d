"""A later file is read by the first one's choices, whole or in blocks."""

import datetime as dt
import json
from itertools import product

import openpyxl
import polars as pl
import pytest

from errors import refused
from nearkin.files.options import Layout, ReadOptions
from nearkin.files.reading import read_blocks, read_file, read_second
from nearkin.runtime.messages import FileError, InputError, Setting
from nearkin.runtime.state import Node, Numbers
from nearkin.storage.migration import upgrade
from nearkin.table.schema import Schema

FIRST = """zip;Größe;day;town;size;tags;note;y
01234;1.234,5;31.01.2024;Köln;S;a|b;x;1
20001;NA;01.02.2024;Oslo;L;b;y;NA
"""
HEADER = "zip;Größe;day;town;size;tags\n"
ROW = ("20001", 1234, dt.date(2024, 4, 3), "Köln", "L", ["a"])


def restored(saved):
    return Schema.load(Node(json.loads(json.dumps(saved)), Numbers({})))


@pytest.fixture
def schema(read):
    kinds = {"size": ["S", "L"], "tags": "set", "note": "ignore"}
    first = read(FIRST, {"target": "y"}, kinds=kinds).schema
    assert restored(first.save()).fields == first.fields
    return first


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "20001;1.234;03.04.2024;KÖLN;l;A\n",
        "extra,TAGS, size ,Town,DAY,GRÖSSE,Zip\n?,a,L,Köln,2024-04-03,1234,20001.0\n",
        [HEADER.split(";"), [20001, 1234, dt.date(2024, 4, 3), "köln", "L", "a"]],
    ],
)
def test_one_row_without_target_or_ignored_columns(save, schema, content):
    table = read_second(save(content), schema)
    assert table.inputs.rows() == [ROW]
    assert table.inputs.columns == HEADER.strip().split(";")
    assert table.role("target") is None


def test_an_empty_column_keeps_its_type(save, schema):
    table = read_second(save(HEADER + "1;;;NA;;\n"), schema)
    assert table.inputs.row(0) == ("1", None, None, None, None, None)
    assert table.inputs.dtypes[1:] == [pl.Int64, pl.Date, pl.String, pl.String, pl.List(pl.String)]


def test_another_separator_does_not_inherit_the_decimal_mark(save, schema):
    text = (HEADER + "1;1.234;03.04.2024;x;L;a\n").replace(";", ",")
    assert read_second(save(text), schema).inputs["Größe"][0] == 1.234


def test_its_own_evidence_beats_the_first_files(save, schema):
    text = HEADER + "1;1.5;04/03/2024;x;L;a\n1;1.234;04/13/2024;x;L;a\n"
    assert read_second(save(text), schema).inputs.row(0)[1:3] == (1.5, dt.date(2024, 4, 3))


def test_words_in_a_numeric_column_and_missing_columns(save, schema):
    with refused(column="Größe", setting="coerce", match="line 2.*'big'"):
        read_second(save(HEADER + "1;big;;x;L;a\n"), schema)
    with refused(column="day", match="4 columns"):
        read_second(save("zip;Größe\n1;2\n"), schema)


def test_a_column_that_only_the_first_file_has_can_be_ignored(read, save):
    first = "size,town,paid,y\n1,Ash,5,2\n3,Elm,6,4\n"
    second = save("size,town\n2,Ash\n")
    with refused(column="paid") as caught:
        read_second(second, read(first, {"target": "y"}).schema)
    assert Setting("ignore", ["paid"]) in caught.value.args
    assert (
        len(read_second(second, read(first, {"target": "y"}, kinds={"paid": "ignore"}).schema)) == 1
    )
    # A saved model's columns are settled.
    with refused(column="paid") as caught:
        list(read_blocks(second, read(first, {"target": "y"}).schema))
    assert not any(isinstance(part, Setting) for part in caught.value.args)


def test_an_empty_column_of_a_short_file_gets_a_notice(read, save):
    (notice,) = read_second(save("a,b\n1,\n2,\n"), read("a,b\n1,2\n3,4\n").schema).notices
    assert "'b' (2 cells)" in str(notice)


def test_a_dash_that_an_old_model_coerced_stays_missing(read, save):
    fields = read("fee,n\n$5.50,1\n$6,2\n", coerce=("fee",)).schema.save()
    path = save("fee,n\n $-   ,1\n$7,2\n")
    assert read_second(path, restored(fields)).typed["fee"].to_list() == [0, 7]
    upgrade(Node({"model": {"type": "gower", "learned": {"columns": fields}}}, Numbers({})), 2)
    assert read_second(path, restored(fields)).typed["fee"].to_list() == [None, 7]


def test_another_currency_is_refused(read, save):
    with refused(column="a", match=r"€.*\$"):
        read_second(save("a,b\n€5,x\n"), read("a,b\n$5,x\n").schema)


def test_lines_skipped_in_the_first_file_stay_in_the_second(read, save):
    schema, path = read("a,b\n1,2\n").schema, save("a,b\n1,2\n3,4\n")
    assert len(read_second(path, schema, ReadOptions(Layout(skip_lines=(2,))))) == 2
    assert len(read_second(path, schema, ReadOptions(second_layout=Layout(skip_lines=(2,))))) == 1


def test_blocks_add_up_to_the_whole(save, schema, small_blocks):
    rows = [f"0{n};{n},5;{n % 28 + 1}.02.2024;oslo;S;a|c\n\n" for n in range(20)]
    path = save(HEADER + "".join(rows))
    blocks, whole = list(read_blocks(path, schema)), read_second(path, schema)
    assert len(blocks) > 5
    assert pl.concat(block.inputs for block in blocks).equals(whole.inputs)
    assert any("empty rows (20 rows)" in str(notice) for notice in blocks[-1].notices)


def test_a_late_block_cannot_overturn_the_earlier_ones(save, schema, small_blocks):
    path = save(HEADER + "1;1;01/02/2024;x;S;a\n" * 10 + "1;1;01/13/2024;x;S;a\n")
    with refused(column="day", setting="date_order", match="line 12"):
        list(read_blocks(path, schema))


def altered_schemas(schema):
    """The saved schema, with one entry of one field or of its notation replaced."""
    values = [None, True, 3, "", "set", "numbers", "ordinal", "day", [], [1], ["a", "a"], {}]
    for j, field in enumerate(schema.save()):
        notation_keys = {*field["notation"], "holes", "set_separator", "date_order", "extra"}
        places = [(False, key) for key in [*field, "extra"]]
        places += [(True, key) for key in sorted(notation_keys)]
        for (is_notation, key), value in product(places, values):
            saved = schema.save()
            part = saved[j]["notation"] if is_notation else saved[j]
            part[key] = value
            yield saved, saved[j]["name"]


def test_altered_choices_are_refused_or_work(save, schema):
    path = save(FIRST)
    faults = []
    refusals = []
    heights = []
    for saved, name in altered_schemas(schema):
        try:
            altered = restored(saved)
        except ValueError as error:
            faults.append(str(error))
            continue
        try:
            heights.append(read_second(path, altered).inputs.height)
        except InputError as error:
            refusals.append((error.column, name))
    # A fault in the saved form is found by a check, and not by chance.
    assert faults
    assert [fault for fault in faults if " must " not in fault] == []
    # Choices that are whole may still not suit the file, but only in the altered column.
    assert refusals
    assert [pair for pair in refusals if pair[0] != pair[1]] == []
    assert set(heights) == {2}


def test_new_labels_and_empty_columns_get_one_notice_each(read, save, monkeypatch):
    schema = read("town,flat,x\nBern,4a,1\nOslo,5b,2\n").schema
    monkeypatch.setattr("nearkin.files.source.BLOCK_CELLS", 30)
    path = save("town,flat,x\n" + "Bern.,4a,\n" * 10 + "Rome,4a,\nOslo,5b,\n" * 5)
    labels, missing = map(str, list(read_blocks(path, schema))[-1].notices)
    assert "'town' has labels that the first file lacks, such as 'Bern.'" in labels
    assert labels.endswith("(15 cells).")
    assert missing.endswith("found only missing values in 'x' (20 cells).")


def test_a_missing_column_may_be_on_another_sheet(schema, tmp_path):
    book = openpyxl.Workbook()
    for row in (["cover"], ["page"]):
        book.active.append(row)
    book.create_sheet("Data")
    book.save(path := tmp_path / "book.xlsx")
    with pytest.raises(FileError, match=r"not 'Data'; .* sheet as 'second:Data'\) lacks"):
        read_second(path, schema)
    with pytest.raises(FileError, match=r"sheet as 'Data'\) has no column 'y'"):
        read_file(path, target="y")
