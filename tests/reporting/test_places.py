import polars as pl
import pytest

import nearkin as nk
from places import PAIR, random_place_case


@pytest.fixture(scope="module")
def homes():
    return pl.DataFrame(random_place_case("city", ("numeric",), n_train=60, holes=0).train)


def test_the_page_compares_a_place_in_one_line(homes, visit):
    page = visit(nk.report(homes).html)
    comparison = page.locator("#comparison")
    names = comparison.get_by_role("rowheader").all_inner_texts()
    assert "lat, lon" in names
    assert not {"lat", "lon"} & set(names)
    row = int(comparison.locator("[data-row]").first.get_attribute("data-row"))
    heading = page.get_by_role("rowheader", name="lat, lon", exact=True)
    cell = comparison.locator("tr", has=heading).locator("td").first.inner_text()
    assert list(map(float, cell.split(", "))) == pytest.approx(homes[PAIR].row(row))


def test_the_table_of_columns_gives_a_place_one_weight(homes):
    html = nk.report(homes).html
    assert "the longitude of lat,lon" in html
    assert html.count(">with lat<") == 2
