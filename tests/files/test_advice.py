"""A refusal offers the likeliest remedy first, and says how many cells a remedy would cost."""

import polars as pl
import pytest

import nearkin as nk
from errors import refused
from nearkin.files.options import ReadOptions
from nearkin.files.reading import FileProblems, inspect_file
from nearkin.runtime.messages import Setting

NAMES = list("abcdef")
DASHED = pl.DataFrame(
    {
        name: ["--" if row == at + 3 else f"{row}.5" for row in range(12)]
        for at, name in enumerate(NAMES)
    }
)


def settings(error):
    return [part for part in error.args if isinstance(part, Setting)]


def test_one_stand_in_is_one_problem_however_many_columns_have_it(save):
    path = save(DASHED.with_columns(grade=pl.Series(["++", "--"] * 6)).write_csv())
    with pytest.raises(FileProblems) as caught:
        inspect_file(path, ReadOptions())
    (problem,) = caught.value.problems
    assert settings(problem)[0] == Setting("holes", ["--"])
    # The option would reach the grades too.
    assert "12 cells in 7 columns" in str(problem)
    table = inspect_file(path, ReadOptions(holes=("--",)))
    assert sum(table.typed.null_count().row(0)) == 12
    assert str(table.notices[-1]).endswith("'grade' as missing values (6 cells).")


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
def test_a_frames_remedy_settles_all_its_columns():
    with refused(column="a", match="6 cells in 6 columns") as caught:
        nk.Gower().fit(DASHED)
    kinds = settings(caught.value)[0].value
    assert nk.Gower(kinds).fit(DASHED).kinds_ == dict.fromkeys(NAMES, "numeric")


def test_several_stand_ins_share_a_remedy(column):
    cells = ["1.5", "2.5", "3.5", "TBD", "4.5", "unknown", "TBD", "5.5"]
    with refused(column="x", match="3 cells") as caught:
        column(cells)
    holes = settings(caught.value)[0]
    assert column(cells, holes=tuple(holes.value)).count(None) == 3


@pytest.mark.parametrize("odd", ["<0.5", "2.S", "€7"])
def test_a_value_that_went_wrong_is_not_offered_as_a_hole(column, odd):
    with refused(column="x", match="2 cells") as caught:
        column(["$1.50", "$2.50"] * 9 + [odd, odd, "$3"])
    assert [each.name for each in settings(caught.value)] == ["kinds", "coerce"]


def test_a_dash_among_money_is_likelier_zero_than_missing(column):
    with refused(column="x", match=r"write 0.*holes"):
        column(["$1.50", "$2", "-", "$3"])
    with refused(column="x", match=r"holes.*write 0"):
        column(["1.5", "2", "-", "3"])


def test_codes_that_are_read_as_labels_get_a_notice_with_the_cost_of_numbers(read):
    table = read("x,y\n" + "1,a\n2,b\n4,a\n" * 9 + "1B,a\n2A,b\n1B,b\n")
    assert table.typed["x"].n_unique() == 5
    (notice,) = table.notices
    assert settings(notice) == [Setting("coerce", "x")]
    assert "3 cells" in str(notice)


def test_a_place_at_zero_does_not_cost_a_file_its_other_zeros(read):
    table = read("lat,lon,pets\n" + "47.5,-122.2,0\n47.6,-122.3,1\n0,0,0\n" * 2)
    (notice,) = table.notices
    assert "2 rows" in str(notice)
    assert not settings(notice)
