"""What a workbook's own markup says, as other programs than Excel write it."""

import datetime as dt
import re
import zipfile

import openpyxl
import polars as pl
import pytest
import xlsxwriter
from openpyxl.cell.rich_text import CellRichText, InlineFont, TextBlock

from nearkin.files.outputs import Outputs
from nearkin.files.reading import read_file
from nearkin.runtime.messages import FileError

DAY = dt.datetime(2024, 1, 31)


def rewritten(path, change, rename=str):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(rename(name), change(text))
    return path


def prefixed(text):
    if "<sheetData" not in text:
        return text
    return re.sub(r"<(/?)(?=\w)", r"<\1x:", text).replace("xmlns=", "xmlns:x=")


def strict(text):
    old, new = "http://schemas.openxmlformats.org/", "http://purl.oclc.org/ooxml/"
    text = text.replace(f"{old}spreadsheetml/2006/", f"{new}spreadsheetml/")
    text = text.replace(f"{old}officeDocument/2006/", f"{new}officeDocument/")
    return text.replace('t="n"><v>45322<', 't="d"><v>2024-01-31<')


def unnumbered(text):
    return re.sub(r'(<row|<c) r="\w+"', r"\1", text)


@pytest.mark.parametrize("change", [str, prefixed, strict, unnumbered])
def test_merged_cells_and_dates_in_any_markup(save, change):
    regions = ["North", None, None, "South", None, None]
    path = save([["day", "region"], *([DAY, region] for region in regions)], ".xlsx")
    book = openpyxl.load_workbook(path)
    book.active.merge_cells("B2:B4")
    book.active.merge_cells("B5:B6")
    book.save(path)
    filled = ["North"] * 3 + ["South"] * 2 + [None]
    assert read_file(rewritten(path, change)).cells.rows() == [(DAY.date(), r) for r in filled]


def test_formulas_without_results_are_refused(save, tmp_path):
    def with_result(value):
        with xlsxwriter.Workbook(path := tmp_path / "formulas.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["a", "b"])
            sheet.write(1, 0, 0)
            sheet.write_formula(1, 1, "=A2*2", None, value)
        return path

    for path in with_result(0), rewritten(save([["a", "b"], [1, "=A2"]], ".xlsx"), prefixed):
        with pytest.raises(FileError, match="cell B2: its formula has never been calculated"):
            read_file(path)
    assert read_file(with_result(7)).cells.row(0) == (0, 7)
    saved = rewritten(with_result(0), lambda text: text.replace(' fullCalcOnLoad="1"', ""))
    assert read_file(saved).cells.row(0) == (0, 0)


def test_text_is_unescaped_once(save, tmp_path):
    texts = ["img_x1080_a.png", "x005F_a", "_x000D_", "a\x1bb"]
    with xlsxwriter.Workbook(path := tmp_path / "escaped.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["name", *texts])
    assert read_file(path).cells["name"].to_list() == texts
    rich = CellRichText("img_x10", TextBlock(InlineFont(b=True), "80_a.png"))
    unescaped = save([["name"], [texts[0]], [rich]], ".xlsx")
    assert read_file(unescaped).cells["name"].to_list() == [texts[0]] * 2


@pytest.mark.parametrize("epoch", [{}, {"date_1904": True}])
def test_built_in_date_formats_are_dates_and_keep_their_ids(tmp_path, epoch):
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx", epoch) as book:
        sheet = book.add_worksheet()
        for position, number in enumerate([14, 31, 57]):
            sheet.write(0, position, f"id {number}")
            sheet.write_datetime(1, position, DAY, book.add_format({"num_format": number}))
    table = read_file(path)
    assert table.cells.row(0) == (DAY.date(),) * 3
    with Outputs() as outputs:
        outputs.table(out := tmp_path / "out.xlsx").write(table, pl.DataFrame({"new": [1]}))
    styles = zipfile.ZipFile(out).read("xl/styles.xml").decode()
    assert "formatCode" not in styles
    assert {"14", "31", "57"} <= set(re.findall(r'numFmtId="(\d+)"', styles))
    assert read_file(out).cells.row(0) == (*table.cells.row(0), 1)


def test_any_character_may_be_escaped(save):
    path = save([["first_x0020_name"], ["a_x00e9__x20AC_"], ["_xD83D__xDE00_"]], ".xlsx")
    assert read_file(path).cells["first name"].to_list() == ["aé€", "\U0001f600"]


def test_a_size_in_a_name_is_no_escape(save):
    texts = ["img_x2160_a", "img_x0800_a", "tile_x0100_y0200"]
    path = save([["name"], *([text] for text in texts), ["it_x2019_s"]], ".xlsx")
    assert read_file(path).cells["name"].to_list() == [*texts, "it\u2019s"]


def test_the_case_of_a_parts_name_does_not_count(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "in.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["town", "Ash", "Elm"])
    rewritten(path, str, lambda name: name.replace("sharedStrings", "SharedStrings"))
    assert read_file(path).cells["town"].to_list() == ["Ash", "Elm"]


def test_other_zip_files_are_named(save, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "table.zip", "w") as archive:
        archive.writestr("table.csv", "a,b\n1,2\n")
    with pytest.raises(FileError, match=r"zip archive.*Unpack"):
        read_file(path)
    binary = rewritten(save([["a"]], ".xlsx"), lambda t: t.replace("workbook.xml", "workbook.bin"))
    with pytest.raises(FileError, match="xlsb"):
        read_file(binary)
