"""Writing: cells as they were, text that stays text, and all files or none."""

import datetime as dt
import gzip
from decimal import Decimal

import openpyxl
import polars as pl
import pytest

from nearkin.files.outputs import TABLE_SUFFIXES, Outputs
from nearkin.files.reading import read_blocks, read_file
from nearkin.runtime.messages import FileError


@pytest.fixture
def write(tmp_path):
    def write(table, suffix=".csv", **options):
        path = tmp_path / f"out{suffix}"
        with Outputs(table.source.path, **options) as outputs:
            outputs.table(path).write(table, pl.DataFrame({"kin": [0.1 + 0.2] * len(table)}))
        write.notices = list(map(str, outputs.notices.warnings()))
        return path

    return write


def sheet_rows(path):
    return list(openpyxl.load_workbook(path).active.iter_rows())


def test_csv_keeps_its_cells_and_dialect(read, write):
    lines = [" Name ;;n;n", 'é ;007;1,50;"a;""b"""', "É;NA;-2,5 €;"]
    path = write(read("\r\n".join(lines).encode("cp1252")))
    new = ["kin", "0,30000000000000004", "0,30000000000000004"]
    expected = "".join(f"{line};{cell}\r\n" for line, cell in zip(lines, new, strict=True))
    assert path.read_bytes() == expected.encode("utf-8-sig")


def test_the_name_chooses_tabs_and_packing(read, write):
    data = write(read("a,b\n1,x\n"), ".TSV.gz").read_bytes()
    assert gzip.decompress(data) == b"a\tb\tkin\n1\tx\t0.30000000000000004\n"


FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "-1+cmd|' /C calc'!A0"]
HARMLESS = ["-", "-5", "+1.5e-3", "-1,5", "-$1,200.50", "-5 %", "-3 €", "a=b", "-inf"]


def test_formulas_are_neutralised_in_csv_alone(read, write):
    cells = FORMULAS + HARMLESS
    table = read("=x;y\n" + "".join(f"{cell};1\n" for cell in cells), kinds={"=x": "words"})
    written = pl.read_csv(write(table), separator=";", infer_schema=False)
    assert written["'=x"].to_list() == [f"'{cell}" for cell in FORMULAS] + HARMLESS
    assert "keep_formulas" in write.notices[0]
    assert "(8 cells)" in write.notices[0]
    kept = pl.read_csv(write(table, keep_formulas=True), separator=";", infer_schema=False)
    assert kept["=x"].to_list() == cells
    assert not write.notices
    assert pl.read_parquet(write(table, ".parquet"))["=x"].to_list() == cells
    found = [(row[0].value, row[0].data_type) for row in sheet_rows(write(table, ".xlsx"))]
    assert found == [(cell, "s") for cell in ["=x", *cells]]


def test_a_neutralised_file_reads_as_the_original(read, write):
    table = read("team,+/-\n@home,1\n-B,2\n'tis,4\n=1+1,4\n")
    again = read_file(write(table))
    assert again.cells["team"].to_list() == ["'@home", "'-B", "'tis", "'=1+1"]
    assert again.typed.drop("kin").equals(table.typed)
    assert not again.notices


def test_awkward_text_survives_a_sheet(read, write):
    cells = ["<r><t>x</t></r>", "{=A1}", "https://example.org", "a\x1bb", "_x0041_", " a "]
    table = read("x,y\n" + "".join(f"{cell},1\n" for cell in cells))
    assert read_file(write(table, ".xlsx")).cells["x"].to_list() == cells


def test_a_sheet_keeps_types_and_formats(tmp_path, write):
    book = openpyxl.Workbook()
    rows = [
        ["share", "mixed", "zip", "day", "clock", "length", "ok"],
        [0.25, 1.5, 501, dt.datetime(2024, 1, 31), dt.time(9), dt.timedelta(hours=30), True],
        [0.5, "NA", 20001, "?", dt.time(10), "NA", False],
    ]
    for row in rows:
        book.active.append(row)
    book.active.title = "Data"
    formats = {"A2": "0.0%", "B2": "#,##0.00", "C2": "00000", "C3": "00000", "D2": "d mmm yy"}
    for place, number_format in formats.items():
        book.active[place].number_format = number_format
    book.save(path := tmp_path / "in.xlsx")
    table = read_file(path)
    assert table.typed["zip"].to_list() == ["00501", "20001"]
    sheet = openpyxl.load_workbook(write(table, ".xlsx"))["Data"]
    assert [list(row[:-1]) for row in sheet.values] == rows
    assert {place: sheet[place].number_format for place in formats} == formats
    assert sheet["H2"].value == 0.1 + 0.2
    line = write(table).read_text().splitlines()[1]
    assert line.startswith("0.25,1.5,00501,2024-01-31,09:00:00,30:00:00,TRUE,")


def formatted_like(tmp_path, first, written):
    """The sheet of `written`, whose column kin is to be shown as the first table's price is."""
    with Outputs() as outputs:
        output = outputs.table(tmp_path / "out.xlsx")
        output.format_like(first, "price", ["kin"])
        output.write(written, pl.DataFrame({"kin": [433206.5113068186], "other": [0.5]}))
    return openpyxl.load_workbook(output.path).active


def test_an_added_column_takes_the_format_of_a_sheets_column(tmp_path, read):
    book = openpyxl.Workbook()
    for row in [["size", "price"], [1, 500.5], [2, 300], [4, "NA"], [3, 250]]:
        book.active.append(row)
    book.active["B3"].number_format = book.active["B5"].number_format = '#,##0 "€"'
    book.save(path := tmp_path / "in.xlsx")
    sheet = formatted_like(tmp_path, read_file(path), read("size\n5\n"))
    assert [cell.number_format for cell in sheet[2]] == ["General", '#,##0 "€"', "General"]
    assert sheet["B2"].value == 433206.5113068186
    (width,) = (
        each.width for each in sheet.column_dimensions.values() if each.min <= 2 <= each.max
    )
    assert width > len("100,433,207 €")


@pytest.mark.parametrize(
    ("text", "number_format"),
    [
        ("price\tn\n$1,200.50\t1\n$80\t2\n", '"$"#,##0.00'),
        ("price\tn\n$1,200\t1\n$80\t2\n", '"$"#,##0'),
        ("price;n\n1.200,5 €;1\n80 €;2\n", '#,##0.0" €"'),
        ("price;n\nCHF 12.25;1\nCHF 80;2\n", '"CHF "#,##0.00'),
        ("price,n\n12.5%,1\n8%,2\n", "0.0%"),
        ("price,n\n12.5,1\n8,2\n", "General"),
        ("cost,n\n$5,1\n$8,2\n", "General"),
    ],
)
def test_an_added_column_takes_the_notation_of_a_text_column(tmp_path, read, text, number_format):
    sheet = formatted_like(tmp_path, read(text), read("size\n5\n"))
    assert sheet["B2"].number_format == number_format


def test_plain_csv_cells_get_their_types_and_others_stay_text(read, write):
    table = read(
        "n,holed,zip,money,day,long\n"
        "1.5,2,007,$5,2024-01-31,9007199254740993\n"
        ",?,12,$6,1850-01-01,1\n"
    )
    first = (1.5, "2", "007", "$5", dt.date(2024, 1, 31), 9007199254740993)
    assert pl.read_parquet(write(table, ".parquet")).row(0)[:-1] == first
    assert [[cell.value for cell in row[:-1]] for row in sheet_rows(write(table, ".xlsx"))[1:]] == [
        [1.5, 2, "007", "$5", dt.datetime(2024, 1, 31), "9007199254740993"],
        [None, "?", "12", "$6", "1850-01-01", 1],
    ]


def test_parquet_keeps_its_types_and_goes_to_any_format(tmp_path, write):
    frame = pl.DataFrame(
        {
            "small": pl.Series([-1], dtype=pl.Int8),
            "money": [Decimal("1.50")],
            "when": [dt.datetime(2024, 1, 1, tzinfo=dt.UTC)],
            "level": pl.Series(["=a"], dtype=pl.Categorical),
            "tags": [["a", "b"]],
            "bytes": [b"\xff"],
            "odd": [float("nan")],
        }
    )
    frame.write_parquet(path := tmp_path / "in.parquet")
    table = read_file(path)
    copy = pl.read_parquet(write(table, ".parquet")).drop("kin")
    assert copy.equals(frame)
    assert copy.schema == frame.schema
    line = write(table).read_text().splitlines()[1]
    assert line.startswith('-1,1.50,2024-01-01 00:00:00+00:00,\'=a,"[""a"", ""b""]",ff,NaN')
    cells = [cell.value for cell in sheet_rows(write(table, ".xlsx"))[1][:5]]
    assert cells == [-1, 1.5, "2024-01-01 00:00:00+00:00", "=a", '["a", "b"]']


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_blocks_give_the_same_file_as_the_whole(tmp_path, save, small_blocks, suffix):
    path = save("a,b,c\n" + "1,2,x\n" * 20 + "1.5,NA,y\n")
    whole = read_file(path)
    with Outputs(path) as outputs:
        out = outputs.table(tmp_path / f"out{suffix}")
        for block in read_blocks(path, whole.schema):
            out.write(block, pl.DataFrame({"kin": block.block.lines * 2}))
    assert out.rows == 21
    assert read_file(out.path).typed.equals(whole.typed.with_columns(kin=whole.block.lines * 2))


def test_results_follow_the_inputs_dialect(tmp_path, read):
    results = pl.DataFrame({"like": ["=x", "y"], "distance": [0.5, float("nan")]})
    with Outputs() as outputs:
        outputs.table(tmp_path / "r.csv").write_results(results, read("a;b\n1,5;x\n"))
    assert (tmp_path / "r.csv").read_text() == "like;distance\n'=x;0,5\ny;\n"


def test_claims_are_checked_before_any_work(tmp_path, save):
    source = save("a,b\n1,2\n")
    (tmp_path / "link.csv").symlink_to(source)
    (tmp_path / "hard.csv").hardlink_to(source)
    (tmp_path / "folder.csv").mkdir()
    problems = {
        source.name: "overwrite an input",
        "link.csv": "overwrite an input",
        "hard.csv": "overwrite an input",
        "folder.csv/../out.csv": "overwrite the file of --save",
        "absent/x.csv": "folder does not exist",
        "folder.csv": "is a folder",
        "x.xls": "must end in",
    }
    with Outputs(source, None) as outputs:
        outputs.file(tmp_path / "out.csv", "--save").write_text("model")
        for name, problem in problems.items():
            with pytest.raises(FileError, match=problem):
                outputs.table(tmp_path / name)
    assert (tmp_path / "out.csv").read_text() == "model"


def test_a_taken_name_is_an_error(read, write):
    with pytest.raises(FileError, match="already has 'KIN'"):
        write(read("a,KIN \n1,2\n"))


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_a_failure_leaves_everything_as_it_was(tmp_path, read, suffix):
    table = read("a,b\n1,2\n")
    (old := tmp_path / f"old{suffix}").write_text("precious")
    before = sorted(tmp_path.iterdir())

    def interrupted():
        with Outputs() as outputs:
            outputs.table(old).write_results(table.typed)
            outputs.file(tmp_path / "model", "--save").write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert sorted(tmp_path.iterdir()) == before
    assert old.read_text() == "precious"


def test_a_private_file_stays_private(tmp_path, read, write):
    (tmp_path / "out.csv").touch(mode=0o600)
    assert write(read("a,b\n1,2\n")).stat().st_mode & 0o777 == 0o600


def test_what_a_sheet_cannot_hold_is_refused_not_cut(tmp_path, read, write):
    with pytest.raises(FileError, match=r"row 2, column 'a'.*32,767"):
        write(read(f"a,b\n{'x' * 40_000},1\n"), ".xlsx")
    with pytest.raises(FileError, match="1,048,575 rows"), Outputs() as outputs:
        outputs.table(tmp_path / "r.xlsx").write_results(pl.DataFrame({"a": range(1 << 20)}))


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet", ".xlsx"])
def test_a_limit_on_file_size_names_the_file(tmp_path, read, write, suffix):
    resource = pytest.importorskip("resource")
    table = read("a,b\n" + "".join(f"{n**0.5},x\n" for n in range(2000)))
    before, usual = sorted(tmp_path.iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, usual[1]))
    try:
        with pytest.raises(FileError) as caught:
            write(table, suffix)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert f"out{suffix} could not be written" in str(caught.value)
    assert "too large" in str(caught.value)
    assert sorted(tmp_path.iterdir()) == before
