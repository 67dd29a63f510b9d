"""Totals, notes and further headers are no rows, and a row that only looks like one is not lost."""

import random
import re

import pytest

from errors import refused
from nearkin.files.formats import identify, read_cells
from nearkin.files.options import ReadOptions
from nearkin.runtime.messages import FileError, Setting

TOWNS = "town,pop / Ash,120 / Elm,340 / Oak,560"
CARS = "name,price" + "".join(f" / car {n},{n}00" for n in range(1, 7))


@pytest.fixture
def first_cells(save):
    """Read lines that ` / ` separates, and return the first column."""

    def first_cells(text, sheet=False, **options):
        lines = text.split(" / ")
        path = save([line.split(",") for line in lines] if sheet else "\n".join(lines) + "\n")
        source = identify(path)
        blocks = list(read_cells(source, ReadOptions.of(**options)))
        first_cells.notices = " ".join(map(str, source.notices.warnings()))
        return [cell for block in blocks for cell in block.cells[:, 0]]

    return first_cells


def remedies(caught):
    """The settings that a refusal offers."""
    return [part for part in caught.value.args if isinstance(part, Setting)]


def assert_offers_both(caught, option):
    assert Setting(option, "skip") in remedies(caught)
    assert Setting(option, "keep") in remedies(caught)


@pytest.mark.parametrize(
    ("text", "line", "count"),
    [
        (TOWNS + " / Total,1020", 5, 1),
        (TOWNS + " / 合計,1020", 5, 1),
        (TOWNS + " / Razem,1020 / Średnia,340", 5, 2),
        (TOWNS + " / Total,9 / Average,3", 5, 2),
        ("town,pop / Total,1020 / Ash,120 / Elm,340 / Oak,560", 2, 1),
        ("town,pop / Yhteensä,1020 / Ash,120 / Elm,340 / Oak,560", 2, 1),
        ("Ort;Zahl;Anteil / A;120;5,5 / B;340;6 / C;560;6 / Insgesamt;1020;17,5", 5, 1),
        ("Ort;Betrag / A;1.200,5 € / B;34 € / C;5,25 € / Alle;1.239,75 €", 5, 1),
        ("land,share / A,33.3 / B,33.3 / C,16.6 / D,16.7 / Ensemble,100.0", 6, 1),
        ("item,sum / a,10.25 / b,(3.10) / c,7.77 / d,9 / Saldo,23.92", 6, 1),
        (CARS + " / ,2100", 8, 1),
        (CARS + ' / ,"$2,100"', 8, 1),
        (CARS + " / Total (6 cars),9", 8, 1),
    ],
)
def test_totals_are_refused_until_settled(first_cells, text, line, count):
    with refused(error=FileError, match=f"line {line}:") as caught:
        first_cells(text)
    assert_offers_both(caught, "totals")
    kept = first_cells(text, totals="keep")
    assert len(kept) == text.count(" / ")
    del kept[line - 2 : line - 2 + count]
    assert first_cells(text, totals="skip") == kept
    assert first_cells(text, skip_lines=range(line, line + count)) == kept


@pytest.mark.parametrize("at", [0, 900])
def test_a_total_of_many_blocks(first_cells, monkeypatch, at):
    monkeypatch.setattr("nearkin.files.delimited.BLOCK_CHARACTERS", 1000)
    rows = [(f"t{n}", n % 97) for n in range(900)]
    total = sum(value for _, value in rows)

    def table(value):
        every = [("town", "pop"), *rows[:at], ("Alle", value), *rows[at:]]
        return " / ".join(f"{name},{value}" for name, value in every)

    assert first_cells(table(total), totals="skip") == [name for name, _ in rows]
    assert len(first_cells(table(999_999))) == 901


@pytest.mark.parametrize("sheet", [False, True])
@pytest.mark.parametrize("note", ["Source: survey,", "Source: survey", "* vorläufig /  / Quelle"])
def test_notes(first_cells, note, sheet):
    towns = ["Ash", "Elm", "Oak"]
    with refused(error=FileError, setting="totals", match=r" 5: .*'Total'"):
        first_cells(f"{TOWNS} / Total,1020 / {note}", sheet)
    assert first_cells(f"{TOWNS} / Total,1020 / {note}", sheet, totals="skip") == towns
    assert first_cells(f"{TOWNS} /  / {note}", sheet) == towns
    assert "left out the notes from line 6" in first_cells.notices
    with refused(error=FileError, match=r" 5: .*like notes") as caught:
        first_cells(f"{TOWNS} / {note}", sheet)
    assert_offers_both(caught, "notes")
    assert first_cells(f"{TOWNS} / {note}", sheet, notes="skip") == towns


@pytest.mark.parametrize(
    ("last", "option"),
    [
        ("Yew,", None),
        ("Total Recall,9", None),
        ("Yew,1030", None),
        ("Yew: the sequel,", "notes"),
        (" / Yew,", "notes"),
        ("Source: survey, 2024", "notes"),
        (" / Last updated,2024-05-05", "notes"),
        (" / Yew,7", None),
        ("Total,", "totals"),
        ("Yew,1020", "totals"),
        ("Total,9", "totals"),
        ("Yew", "ragged"),
    ],
)
def test_a_real_last_row_is_kept_or_refused(first_cells, last, option):
    text = f"{TOWNS} / {last}"
    settled = {}
    if option:
        settled[option] = "pad" if option == "ragged" else "keep"
        with refused(error=FileError, setting=option, match="line [56]:"):
            first_cells(text)
    assert len(first_cells(text, **settled)) == 4


@pytest.mark.parametrize("length", [1, 200])
@pytest.mark.parametrize("sheet", [False, True])
def test_questions_below_the_names(first_cells, length, sheet):
    text = "Q1,Q2 / Do you agree?,Your team" + " / yes,red / no,blue / yes,red" * length
    with refused(error=FileError, match=r" 2: .*further headers") as caught:
        first_cells(text, sheet)
    assert Setting("skip_lines", [2]) in remedies(caught)
    with pytest.raises(FileError, match="further headers"):
        first_cells(text, sheet, kinds={"Q1": "categorical", "Q2": "words"})
    assert first_cells(text, sheet, skip_lines=2) == ["yes", "no", "yes"] * length
    assert len(first_cells(text, sheet, notes="keep")) == 3 * length + 1


def test_two_more_header_rows_and_units(first_cells):
    survey = (
        "Age,Q2,Q3 / How old?,Team,Why / {Id:QID1},{Id:QID2},{Id:QID3} / 30,a,so / 31,b,no / 9,a,"
    )
    with refused(error=FileError) as caught:
        first_cells(survey)
    assert Setting("skip_lines", [2, 3]) in remedies(caught)
    assert first_cells(survey, notes="skip") == ["30", "31", "9"]
    with refused(error=FileError) as caught:
        first_cells("a,b / kg,m / 1,2 / 3,4")
    assert Setting("skip_lines", [2]) in remedies(caught)
    with refused(error=FileError) as caught:
        first_cells(TOWNS.replace(" / ", " / (provisional), / ", 1))
    assert Setting("skip_lines", [2]) in remedies(caught)
    assert len(first_cells("a,b / TBD,none / 1,2 / 3,4", holes=["TBD", "none"])) == 3


@pytest.mark.parametrize("length", [1, 50])
@pytest.mark.parametrize(
    "text",
    [
        "RespondentID,Do you cycle?,Region / ,Response,Response| / 9011,Yes,East / 9012,No,West",
        "Id,Age,What do you eat?, / ,Response,Bread,Milk| / 9011,30,Bread, / 9012,41,,Milk",
    ],
)
def test_the_second_header_of_a_survey(first_cells, text, length):
    top, rows = text.split("|")
    with refused(error=FileError, match="line 2:") as caught:
        first_cells(top + rows * length)
    assert remedies(caught)[0] == Setting("notes", "skip")
    assert first_cells(top + rows * length, notes="skip") == ["9011", "9012"] * length


@pytest.mark.parametrize("first", [",Yes,North", ",NA,NA"])
def test_a_first_row_that_only_lacks_its_key_is_data(first_cells, first):
    assert len(first_cells(f"Id,Cycles,Region / {first}" + " / 1,Yes,East / 2,No,West" * 2)) == 5


def test_a_table_of_words_without_names(first_cells):
    text = "a,x,m / b,y,m / a,x,n / b,x,m"
    with refused(error=FileError) as caught:
        first_cells(text)
    assert Setting("header_line", 0) in remedies(caught)
    assert first_cells(text, header_line=0) == ["a", "b", "a", "b"]
    assert len(first_cells("Bread,Milk / Bread,Milk / Bread, / ,Milk")) == 3


def test_names_that_come_again_in_joined_files(first_cells):
    assert first_cells(f"{TOWNS} / {TOWNS}") == ["Ash", "Elm", "Oak"] * 2


def test_ordinary_tables_are_read_whole(first_cells):
    rng = random.Random(0)
    makers = [
        lambda: rng.randint(0, 3),
        lambda: round(rng.lognormvariate(0, 2), 1),
        lambda: rng.randint(-9, 9),
        lambda: rng.choice(["red", "dark blue", "green", ""]),
        lambda: rng.choice(["", "", "", 1]),
    ]
    for _ in range(60):
        columns, n_rows = rng.choices(makers, k=rng.randint(1, 5)), rng.choice([8, 15, 40])
        rows = [[f"row {n}", *(make() for make in columns)] for n in range(n_rows)]
        rows.insert(0, "abcdef"[: len(columns) + 1])
        assert len(first_cells(" / ".join(",".join(map(str, row)) for row in rows))) == n_rows


@pytest.mark.parametrize("label", ["{} Ergebnis", "Subtotal"])
def test_subtotals_do_not_stay_when_the_grand_total_goes(first_cells, label):
    groups = {"East": [7.5], "North": [120, 341], "South": [560, 100, 15]}
    text = "region,pop"
    for name, values in groups.items():
        text += "".join(f" / {name},{value}" for value in values)
        text += f" / {label.format(name)},{sum(values)}"
    text += " / Grand Total,1143.5"
    with pytest.raises(FileError, match=r"line 6: .* \(10\) add up groups"):
        first_cells(text, totals="skip")
    assert len(first_cells(text, skip_lines=[3, 6, 10, 11])) == 6
    assert len(first_cells(text, totals="keep")) == 10


@pytest.mark.parametrize("first", ["", " / World,1743"])
def test_subtotals_above_their_groups(first_cells, first):
    text = f"place,pop{first} / East,7 / Fir,7 / North,1036 / Ash,130 / Elm,345 / Oak,561"
    text += " / South,700 / Yew,211 / Box,489"
    line = 5 if first else 4
    with pytest.raises(FileError, match=rf"line {line}: .* \({line + 4}\) add up groups"):
        first_cells(text)
    assert len(first_cells(text, totals="keep")) == text.count(" / ")


def test_gains_and_losses_do_not_add_up_by_chance(first_cells):
    rng = random.Random(0)
    for _ in range(40):
        text = "day,gain" + "".join(f" / d{n},{rng.randint(-25, 25)}" for n in range(150))
        assert len(first_cells(text)) == 150


@pytest.mark.parametrize("label", ["Total", "Razem"])
@pytest.mark.parametrize("length", [3, 900])
def test_the_same_total_at_both_ends(first_cells, monkeypatch, label, length):
    monkeypatch.setattr("nearkin.files.delimited.BLOCK_CHARACTERS", 1000)
    rows = {f"t{n}": 100 + n % 97 for n in range(length)}
    total = f"{label},{sum(rows.values())}"
    text = " / ".join(["town,pop", total, *(f"{name},{n}" for name, n in rows.items()), total])
    with refused(error=FileError, setting="totals", match="like totals"):
        first_cells(text)
    assert first_cells(text, totals="skip") == list(rows)


@pytest.mark.parametrize(
    "head", ["a | b / --- | ---", "a | b / :-- | --:", "a | b / ---+---", "a,b / ====,===="]
)
def test_a_rule_below_the_names(first_cells, head):
    text = f"{head} / " + "x|u / y|v / z|w".replace("|", "," if "," in head else "|")
    assert first_cells(text) == ["x", "y", "z"]
    assert "left out the rule from line 2" in first_cells.notices


def test_marks_that_are_values_are_no_rule(first_cells):
    assert len(first_cells("a,b / ---,--- / +,++ / ---,+ / ++,+")) == 4


def test_odd_lines_are_read_or_refused_and_none_is_lost_without_a_notice(first_cells):
    rng = random.Random(0)
    cells = ["", "", "1", "2", "3", "120", "1e308", "-4", "a", "b", "Total", "x: y", "\x1c", "NA"]
    n_whole = 0
    n_with_notice = 0
    for _ in range(200):
        lines = [",".join(rng.choices(cells, k=rng.choice([1, 3, 3, 3, 3, 3]))) for _ in range(5)]
        lines = ["p,q,r", *lines[: rng.randint(1, 5)]]
        options = {name: rng.choice([None, "keep", "skip"]) for name in ("totals", "notes")}
        text = " / ".join(lines)
        try:
            n_read = len(first_cells(text, header_line=1, **options))
        except FileError as error:
            refusal = str(error)
        else:
            refusal = None
        if refusal is not None:
            assert re.search(r", line \d+: |has column names but no rows", refusal), lines
            continue
        n_noted = sum(map(int, re.findall(r"\((\d+) rows?\)", first_cells.notices)))
        assert n_read + n_noted == len(lines) - 1, lines
        if n_noted:
            n_with_notice += 1
        else:
            n_whole += 1
    # A reader that refused every table would otherwise pass.
    assert n_whole >= 50
    assert n_with_notice >= 10


PAGE = ["Ash,120,3", "Elm,340,5"], ["Oak,560,2", "Fir,75,9"]
WORDS = ["Ash,red,big", "Elm,blue,big"], ["Oak,red,small", "Fir,pink,tiny"]


@pytest.mark.parametrize("sheet", [False, True])
@pytest.mark.parametrize("rows", [PAGE, WORDS])
@pytest.mark.parametrize(
    "between",
    [
        "Page 2 of 3",
        ",Seite 2/3,",
        "town,pop,age",
        "\ufefftown, pop, age",
        " / Page 1,, /  / town,pop,age",
    ],
)
def test_page_breaks(first_cells, between, rows, sheet):
    text = " / ".join(["town,pop,age", *rows[0], between, *rows[1], "Page 3 of 3,,"])
    assert first_cells(text, sheet) == ["Ash", "Elm", "Oak", "Fir"]
    assert "left out page numbers" in first_cells.notices


@pytest.mark.parametrize("sheet", [False, True])
@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("town,pop,age / North,, / Oak,120,3 / Elm,340,5 / South,, / Ash,560,2", [2, 5]),
        ("town,pop / North, / Oak,120 / Elm,340 / South, / Ash,560 / Fir,75", [2, 5]),
        ("town,pop / Assets:, / Oak,120 / Elm,340 / Debts:, / Ash,560", [2, 5]),
        ("area,town,pop / North,, / ,Oak,120 / ,Elm,340 / South,, / ,Ash,560", [2, 5]),
        ("t,p,a / UK,, / West,, / Oak,12,3 / Elm,34,5 / East,, / Ash,57,2 / Fir,7,4", [2, 3, 6]),
        ("year,pop,age / 1990,120,3 / 1991,340,5 / Estimates,, / 1992,560,2", [4]),
        ("town,pop,age / Oak,120,3 / Elm,340,5 /  / Villages,, / Ash,560,2", [5]),
    ],
)
def test_headings_are_refused_until_settled(first_cells, text, lines, sheet):
    with refused(error=FileError, match=rf" {lines[0]}: .*headings") as caught:
        first_cells(text, sheet)
    assert_offers_both(caught, "notes")
    rows = first_cells(text, sheet, notes="skip")
    assert rows == first_cells(text, sheet, skip_lines=lines)
    assert len(first_cells(text, sheet, notes="keep")) == len(rows) + len(lines)


def test_headings_in_a_file_of_many_blocks(first_cells, monkeypatch):
    monkeypatch.setattr("nearkin.files.delimited.BLOCK_CHARACTERS", 1000)
    lines = [f"t{n},{n % 97},{n % 7}" if n % 150 else "Region,," for n in range(1000)]
    expected = [f"t{n}" for n in range(1000) if n % 150]
    assert first_cells(" / ".join(["town,pop,age", *lines]), notes="skip") == expected


@pytest.mark.parametrize(
    "text",
    [
        "town,pop,age / Oak,120,3 / Yew,, / Elm,340,5 / Box,, / Ash,560,2",
        "town,pop,age / Yew,, / Oak,120,3 / Elm,340,5 / Ash,560,2",
        "land,pop,age / Aruba,, / Chad,120,3 / Cuba,340,5 / Fiji,, / Peru,560,2",
        "id,pop,age / A7,, / A2,120,3 / B4,340,5 / C1,, / A9,560,2",
        "town,pop,age / Yew,, / Oak,120, / Elm,,5 / Box,, / Ash,560,2",
        "town,pop / Yew, / Oak,120 / Box, / Elm,340 / Ash,560",
        "url,hits,age / Page 1,120,3 / Page 2,, / Page 3,560,2",
        "word / the / word / is",
    ],
)
def test_rows_with_only_a_name_are_data(first_cells, text):
    assert len(first_cells(text, header_line=1)) == text.count(" / ")


@pytest.mark.parametrize(
    "text",
    [
        "item,sum / rent,-1200.5 / pay,2310 / food,-415.25 / Net,694.25",
        "item,sum / rent,-1200.5 / pay,1615.75 / food,-415.25 / Balance,0",
        "item,a,b / rent,-12,4 / pay,23,-9 / food,-4,7 / ,7,2",
        "item;sum / Miete;-1.200,50 / Lohn;2.310 / Essen;-415,25 / Saldo;694,25",
        "item,sum / Net,694.25 / rent,(1200.5) / pay,2310 / food,(415.25)",
    ],
)
def test_a_balance_of_gains_and_losses(first_cells, text):
    with refused(error=FileError, setting="totals", match="like totals"):
        first_cells(text)
    assert len(first_cells(text, totals="skip")) == 3


@pytest.mark.parametrize("length", [500, 3000])
def test_the_balance_of_a_long_table(first_cells, monkeypatch, length):
    monkeypatch.setattr("nearkin.files.delimited.BLOCK_CHARACTERS", 10_000)
    rng = random.Random(1)
    values = [rng.randint(-999, 999) for _ in range(length)]
    text = "day,gain" + "".join(f" / d{n},{value}" for n, value in enumerate(values))
    assert len(first_cells(f"{text} / Net,{sum(values)}", totals="skip")) == length
