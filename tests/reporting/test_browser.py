import re

import numpy as np
import polars as pl
import pytest

import nearkin as nk

HOSTILE = [
    "<img src=x onerror=alert(1)>",
    "</script><script>alert(1)</script>",
    "{{ 7*7 }} {% raw %} ${alert(1)}",
    "\"><b id=planted>'&amp;",
    "<!--</style></title><u>",
]


def shown_rows(page):
    """The chosen row's number, then those of its neighbours."""
    return page.locator("#comparison [data-row]").evaluate_all("e => e.map(x => +x.dataset.row)")


def line(page, name):
    """The cells of one line of the comparison."""
    heading = page.get_by_role("rowheader", name=name, exact=True)
    return page.locator("#comparison tr", has=heading).locator("td")


def hover_on_a_point(page):
    box = page.locator("#map").bounding_box()
    for across, down in np.random.default_rng(0).uniform(0.05, 0.95, (2000, 2)):
        place = box["x"] + across * box["width"], box["y"] + down * box["height"]
        page.mouse.move(*place)
        if page.locator("#tooltip").is_visible():
            return place
    pytest.fail("the map has no point")


def picture(page):
    return page.evaluate(
        "new Promise(requestAnimationFrame).then(() => document.getElementById('map').toDataURL())"
    )


def is_seen(locator):
    """Whether both ends of it are in the window, with nothing over them."""
    return locator.evaluate("""element => {
        const { left, right, top } = element.getBoundingClientRect();
        const ends = [left + 1, right - 1].map((x) => document.elementFromPoint(x, top + 4));
        return ends.every((end) => element.contains(end));
    }""")


def is_firefox(page):
    return page.context.browser.browser_type.name == "firefox"


def scrolls_sideways(page):
    return page.locator("html").evaluate("e => e.scrollWidth > e.clientWidth")


def numbers_drawn(page):
    """Where the map last wrote each neighbour's number. Call it once to start watching."""
    page.evaluate("""() => {
        const pen = CanvasRenderingContext2D.prototype;
        window.write ??= pen.fillText;
        window.drawn ??= {};
        pen.fillText = function (text, x, y) {
            drawn[text] = [x, y - 3.5];
            write.call(this, text, x, y);
        };
    }""")
    picture(page)
    return page.evaluate("drawn")


def assert_exact(page, cars):
    inputs = cars.drop("name", "mpg")
    metric = nk.Gower(missing="expected").fit(inputs)
    row, *shown = shown_rows(page)
    distances = metric.pairwise(inputs)[row]
    nearest = [each for each in np.argsort(distances, kind="stable").tolist() if each != row][:5]
    assert shown == nearest
    assert page.locator("#comparison .name").all_inner_texts() == list(
        cars["name"][[row, *nearest]]
    )
    printed = line(page, "Distance").all_inner_texts()[1:]
    assert list(map(float, printed)) == pytest.approx(distances[nearest], rel=0.005)
    shares = metric.explain(inputs[[row] * 5], inputs[nearest])["weight"] / distances[nearest]
    for text, other, share in zip(
        line(page, "weight").all_inner_texts()[1:], nearest, shares, strict=True
    ):
        value, part, *_ = [*text.split(), "0"]
        assert int(value) == cars["weight"][other]
        assert int(part.strip("<%")) == pytest.approx(100 * share, abs=1)


def test_a_click_shows_the_exact_neighbours_and_their_parts(visit, cars, cars_report):
    page = visit(cars_report.html)
    first = shown_rows(page)
    place = hover_on_a_point(page)
    name = page.locator("#tooltip strong").inner_text()
    page.mouse.click(*place)
    assert shown_rows(page) != first
    assert cars["name"][shown_rows(page)[0]] == name
    assert_exact(page, cars)

    second = shown_rows(page)[2]
    page.locator("#comparison button").nth(1).click()
    assert shown_rows(page)[0] == second
    button = page.locator(".cluster button").last
    button.click()
    assert shown_rows(page)[0] == int(button.get_attribute("data-position"))


def test_the_keyboard_reaches_search_map_and_legend(visit, cars, cars_report, data_of):
    page = visit(cars_report.html)
    page.get_by_role("combobox", name="Find a row").press_sequentially("COROLLA toy")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    corollas = cars["name"].str.contains("toyota corolla").arg_true()
    assert shown_rows(page)[0] == corollas[1]
    assert_exact(page, cars)
    page.fill("#search", "row 40")
    page.keyboard.press("Enter")
    assert shown_rows(page)[0] == 40
    page.fill("#search", "no such car")
    assert page.inner_text("#search-note") == "No row matches."

    data = data_of(cars_report.html)
    x = dict(zip(data["positions"], data["x"], strict=True))
    page.locator("#colour-by").press("Tab")
    page.keyboard.press("ArrowRight")
    assert x[shown_rows(page)[0]] > x[40]
    whole = picture(page)
    page.keyboard.press("+")
    assert picture(page) != whole
    page.keyboard.press("0")
    assert picture(page) == whole

    page.select_option("#colour-by", "origin")
    counts = cars["origin"].value_counts(sort=True).rows()
    entries = page.locator("#legend button")
    assert entries.all_text_contents() == [f"{name}({count})" for name, count in counts]
    assert picture(page) != whole
    entries.last.press("Enter")
    page.locator("#map").press("ArrowLeft")
    page.locator("#map").press("ArrowRight")
    assert cars["origin"][shown_rows(page)[0]] == counts[-1][0]


def test_a_phone_needs_no_sideways_scrolling_and_a_tap_chooses(visit, cars, cars_report):
    page = visit(cars_report.html, width=360, has_touch=True)
    assert not scrolls_sideways(page)
    first = shown_rows(page)
    page.set_viewport_size({"width": 360, "height": 640})
    assert not is_seen(line(page, "Distance").first)
    # Playwright sends no taps to Firefox.
    tap = page.mouse.click if is_firefox(page) else page.touchscreen.tap
    tap(*hover_on_a_point(page))
    assert is_seen(line(page, "Distance").first)
    assert shown_rows(page) != first
    assert_exact(page, cars)
    typical = page.locator(".cluster button").last
    typical.scroll_into_view_if_needed()
    box = typical.bounding_box()
    tap(box["x"] + 5, box["y"] + 5)
    assert is_seen(line(page, "Distance").first)

    page.locator(".scroller").focus()
    for key in ["Tab"] * 5 + ["Shift+Tab"] * 4:
        page.keyboard.press(key)
        assert is_seen(page.locator("#comparison button:focus"))


def test_markup_in_cells_and_names_stays_text(visit):
    cells = HOSTILE * 6
    label, target, *others = HOSTILE
    table = pl.DataFrame(dict.fromkeys([label, *others], cells) | {target: np.arange(30) % 5 / 3})
    table = table.with_columns(pl.Series("w" * 500, ["x" * 5000] * 30))
    report = nk.report(table, target, label, title=HOSTILE[4], n_clusters=5)
    page = visit(report.html, width=360)
    assert not scrolls_sideways(page)
    assert page.inner_text("h1") == HOSTILE[4]
    assert page.title().startswith(HOSTILE[4])
    page.select_option("#colour-by", others[0])
    assert page.locator("#legend span").all_text_contents() == HOSTILE
    hover_on_a_point(page)
    name, _, of_target, of_colour = page.locator("#tooltip > *").all_text_contents()
    assert name in HOSTILE
    assert of_target.startswith(target)
    assert of_colour == f"{others[0]}: {name}"
    for text in HOSTILE:
        page.fill("#search", text)
        assert page.locator("#matches span").first.text_content() == text
        page.keyboard.press("Enter")
        assert line(page, others[1]).first.text_content() == text
        assert text in page.inner_text("#clusters")
        assert text in page.inner_text("#columns")
    assert others[0] in page.inner_text("#weights")
    assert page.locator("img, u, #planted").count() == 0
    assert page.locator("script").count() == 2


def test_two_reports_in_a_notebook_keep_to_themselves(visit, cars, cars_report):
    other = nk.report(cars.drop("name"), metric=nk.CosineJaccard(), title="B", max_rows=20)
    frames = cars_report._repr_html_() + other._repr_html_()
    page = visit(f"<!doctype html><style>h1 {{ display: none }}</style><p>Notes</p>{frames}")
    first, second = (page.frame_locator("iframe").nth(i) for i in range(2))
    assert second.locator("h1").is_visible()
    assert line(second, "Together").nth(1).inner_text().endswith("%")
    assert "sample of 20 of the 133 rows" in second.locator("#sampled").inner_text()
    first.get_by_role("link", name="Columns").click()
    assert first.locator("h1").inner_text() == "Similar rows"
    assert page.evaluate("getComputedStyle(document.querySelector('p')).marginTop") == "16px"
    assert page.evaluate("document.querySelector('iframe').contentDocument") is None


def test_rows_on_one_point_take_turns(visit):
    page = visit(nk.report(pl.DataFrame({"a": [1, 1, 1]})).html)
    assert "No real clusters" in page.inner_text("#clusters")
    seen = set()
    for _ in range(3):
        page.click("#map")
        seen.add(shown_rows(page)[0])
    assert seen == {0, 1, 2}


def test_a_row_that_cannot_be_compared_says_so(visit):
    table = pl.DataFrame({"a": [1.0, 2.0, 4.0, None], "b": ["x", "y", "x", None]})
    page = visit(nk.report(table, metric=nk.Gower(missing="skip")).html)
    page.fill("#search", "3")
    page.keyboard.press("Enter")
    assert shown_rows(page) == [3]
    assert "No row can be compared" in page.inner_text("#comparison")


def test_a_numbered_circle_opens_its_neighbour_and_back_returns(visit, cars_report):
    page = visit(cars_report.html)
    numbers_drawn(page)
    page.click("#zoom-reset")
    trail = [shown_rows(page)]
    for rank in (2, 5, 1):
        x, y = numbers_drawn(page)[str(rank)]
        page.click("#map", position={"x": x, "y": y})
        assert shown_rows(page)[0] == trail[-1][rank]
        trail.append(shown_rows(page))
    for earlier in trail[-2::-1]:
        page.go_back()
        page.locator(f"#comparison [data-row='{earlier[0]}'] .chosen").wait_for()
    page.go_forward()
    page.locator(f"#comparison [data-row='{trail[1][0]}'] .chosen").wait_for()


def test_after_a_drag_the_map_zooms_about_its_middle(visit, cars_report):
    page = visit(cars_report.html)
    numbers_drawn(page)
    for _ in range(5):
        page.click("#zoom-in")
    box = page.locator("#map").bounding_box()
    middle = np.array([box["width"], box["height"]]) / 2
    start = {"x": 20, "y": 60}
    end = {"x": box["width"] - 20, "y": box["height"] - 20}
    for _ in range(2):
        page.drag_and_drop("#map", "#map", source_position=start, target_position=end)
    before = numbers_drawn(page)["1"] - middle
    page.click("#zoom-in")
    assert np.hypot(*before) > 300
    assert numbers_drawn(page)["1"] - middle == pytest.approx(2 * before, abs=70)


def test_the_weights_change_the_map_and_the_neighbours(visit, cars_report, data_of):
    page = visit(cars_report.html)
    whole, data = picture(page), data_of(cars_report.html, view=2)
    page.click("[data-view=learned]")
    assert page.input_value("#view") == "learned"
    assert shown_rows(page)[1:] == [data["positions"][row] for row in data["neighbours"][:5]]
    assert picture(page) != whole
    assert [each.is_visible() for each in page.locator(".faithfulness").all()] == [0, 0, 1]
    page.select_option("#view", "equal weights")
    assert picture(page) == whole


@pytest.fixture(scope="module")
def wide_report():
    names = ["O\u2019Brien", "Łódź", *["twin"] * 6, *(f"n{i}" for i in range(32))]
    table = pl.DataFrame(np.random.default_rng(0).integers(50, size=(40, 40)))
    table = table.with_columns(name=pl.Series(names), note=pl.lit("long words " * 18))
    return nk.report(table, label="name", n_clusters=1, layout="mds")


def test_search_forgives_marks_and_tells_equal_labels_apart(visit, wide_report):
    page = visit(wide_report.html)
    for query, row in (("o'brien", 0), ("lodz", 1), ("#33", 33)):
        page.fill("#search", query)
        page.keyboard.press("Enter")
        assert shown_rows(page)[0] == row
    page.fill("#search", "twin")
    assert len(set(page.locator("#matches .hint").all_inner_texts())) == 6


def test_a_long_comparison_starts_at_the_top_marks_cuts_and_prints_whole(visit, wide_report):
    page = visit(wide_report.html)
    scroller, note = page.locator(".scroller"), line(page, "note").first.locator(".value")
    is_cut = "e => e.scrollHeight > e.clientHeight + 1 || e.scrollWidth > e.clientWidth + 1"
    assert scroller.evaluate("e => (e.scrollTop = 400, e.scrollTop)") == 400
    page.locator("#map").press("ArrowLeft")
    assert scroller.evaluate("e => e.scrollTop") == 0
    assert note.evaluate(is_cut)
    assert note.evaluate("e => getComputedStyle(e).webkitLineClamp") == "6"  # draws the ellipsis
    if is_firefox(page):
        pytest.skip("Firefox cannot be told to show a page as printed")
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert not any(each.evaluate(is_cut) for each in (scroller, note, page.locator(".rows-card")))


def settle(page, condition):
    """Wait for a script's condition. The page's policy forbids `wait_for_function` to evaluate."""
    for _ in range(100):
        if page.evaluate(condition):
            return
        page.wait_for_timeout(50)
    pytest.fail(f"never true: {condition}")


def state_of(page):
    menus = {menu.input_value() for menu in page.locator("select.view").all()}
    return shown_rows(page), menus, page.input_value("#colour-by")


def test_back_and_reload_return_to_the_state_before(visit, cars_report):
    page = visit(cars_report.html)
    page.locator("#comparison button").first.click()
    page.select_option("#colour-by", "origin")
    page.locator("#map").press("ArrowLeft")
    chosen = state_of(page)
    page.select_option("#view", "learned")
    learned = state_of(page)
    assert learned[1] == {"learned"}
    assert learned[0][0] == chosen[0][0]
    page.get_by_role("link", name="Columns").click()
    settle(page, "scrollY > 500")

    page.evaluate("history.back()")
    settle(page, "scrollY === 0")
    assert state_of(page) == learned
    page.reload()
    page.locator("#comparison thead").wait_for()
    assert state_of(page) == learned
    page.evaluate("history.back()")
    settle(page, "document.getElementById('view').value === 'own'")
    assert state_of(page) == chosen

    page.locator("#map").press("ArrowRight")
    moved = state_of(page)
    page.reload()
    page.locator("#comparison thead").wait_for()
    assert state_of(page) == moved != chosen


@pytest.mark.parametrize("link", ["[data-view=learned]", ".cluster:last-child button"])
def test_back_from_a_link_returns_to_the_link(visit, cars_report, link):
    page = visit(cars_report.html)
    before = state_of(page)
    page.locator(link).evaluate("e => e.scrollIntoView({ block: 'center' })")
    place = page.evaluate("scrollY")
    page.click(link)
    assert page.evaluate("scrollY") < 200 < place
    page.evaluate("history.back()")
    settle(page, f"Math.abs(scrollY - {place}) < 60")
    assert state_of(page) == before


def test_a_reload_of_another_report_starts_afresh(visit, cars_report, tmp_path):
    page = visit(cars_report.html)
    page.select_option("#view", "learned")
    nk.report(np.eye(3)).save(tmp_path / "page-0.html")
    page.reload()
    page.locator("#comparison thead").wait_for()
    assert sorted(shown_rows(page)) == [0, 1, 2]


def test_the_page_names_the_weights_in_force(visit, cars, cars_report):
    page = visit(cars_report.html, width=390)
    weights = page.locator("#columns tbody tr:has(.kind:not(.unused)) [data-name=Weight]")
    assert "over their range" in page.inner_text("#columns")
    assert set(weights.all_inner_texts()) == {"1.00"}

    page.locator(".rows-card select").select_option("learned")
    assert "by rank" in page.inner_text("#columns")
    assert "over their range" not in page.inner_text("#columns")
    assert "with weights learned from mpg" in page.inner_text(".rows-card .card-foot")
    learned = nk.NeighborFeatures().fit(cars.drop("name", "mpg"), cars["mpg"]).metric_.weights_
    expected = np.array(list(learned.values()))
    shown = list(map(float, weights.all_inner_texts()))
    assert shown == pytest.approx(expected / expected.mean(), rel=0.01)


@pytest.mark.parametrize(("width", "n_pages"), [(320, 5), (390, 3), (1280, 1)])
def test_every_neighbour_can_be_seen_whole(visit, cars_report, width, n_pages):
    page = visit(cars_report.html, width=width)
    page.locator(".rows-card").evaluate("e => e.scrollIntoView()")
    headings = page.locator("#comparison [data-row]").all()[1:]
    assert page.locator("#pager").is_visible() == (n_pages > 1)
    seen = set()
    for turn in range(n_pages):
        if turn:
            page.click("#farther")
        picture(page)
        ranks = [rank for rank, heading in enumerate(headings, 1) if is_seen(heading)]
        seen.update(ranks)
        note = page.text_content("#pager-note")
        assert note.startswith(str(ranks[0]))
        assert note.endswith(f"{ranks[-1]} of 5 nearest")
    assert seen == {1, 2, 3, 4, 5}
    assert page.get_attribute("#farther", "aria-disabled") == "true"


@pytest.mark.parametrize("width", [390, 1280])
def test_page_down_passes_no_line_under_the_header(visit, wide_report, width):
    page = visit(wide_report.html, width=width)
    scroller = page.locator(".scroller")
    height, header = scroller.evaluate(
        "e => [e.clientHeight, e.querySelector('thead').offsetHeight]"
    )
    scroller.evaluate("e => e.addEventListener('scrollend', () => (window.moved = e.scrollTop))")
    scroller.press("PageDown")
    settle(page, "window.moved > 0")
    assert height / 2 < page.evaluate("moved") <= height - header


def test_long_names_that_differ_late_are_told_apart(visit):
    start = "How satisfied are you, all things considered, with the service that you had from our "
    names = [f"{start}staff {place}" for place in ("in the shop", "on the phone")]
    side = np.arange(40) % 2
    table = pl.DataFrame({names[0]: np.array(names)[side], names[1]: 50 * side + np.arange(40)})
    page = visit(nk.report(table, n_clusters=2).html, width=390)
    page.select_option("#colour-by", index=1)
    for place in ("#comparison", "#colour-by", "#legend", ".traits", ".typical", "#columns"):
        text = page.locator(place).first.text_content()
        assert re.search("How satisfied are you, all[^…]*…in the shop", text)
        assert re.search("How satisfied are you, all[^…]*…on the phone", text)


def test_slices_are_described_only_if_asked_for(visit):
    noise = np.random.default_rng(0).normal(size=(60, 3))
    page = visit(nk.report(noise, layout="mds").html)
    assert page.inner_text("#clusters p >> nth=0").startswith("No real clusters")
    assert page.inner_text("#legend span") == "All rows"
    assert not page.locator(".cluster").first.is_visible()
    page.click("#slices summary")
    assert page.locator(".cluster").first.is_visible()
    asked = visit(nk.report(noise, n_clusters=3, layout="mds").html)
    assert asked.locator(".cluster").first.is_visible()


@pytest.mark.filterwarnings("ignore::nearkin.TableWarning")
@pytest.mark.parametrize("unit", ["", "%"])
def test_importance_ranks_a_smooth_effect_first_in_the_targets_units(visit, unit):
    random = np.random.default_rng(0)
    table = pl.DataFrame(random.uniform(-1, 1, (150, 4)), schema=["noise", "a", "b", "smooth"])
    y = 50 + 20 * table["smooth"] + 8 * table["a"] * table["b"]
    table = table.with_columns(y=y.round(2).cast(str) + unit)
    page = visit(nk.report(table, "y", n_clusters=1, layout="mds").html)
    names = page.locator("#importance tbody th").all_inner_texts()
    sizes = list(map(float, page.locator("#importance .bar").all_inner_texts()))
    assert (names[0], names[-1]) == ("smooth", "noise")
    assert sizes[0] == pytest.approx(20 * table["smooth"].abs().mean(), rel=0.15)
    assert ("percentage points" if unit else "units of y") in page.inner_text("#importance")
