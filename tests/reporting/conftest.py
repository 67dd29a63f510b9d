import base64
import json
import os
import re
import shutil
import zlib
from functools import partial

import pytest
from threadpoolctl import threadpool_limits

import nearkin as nk

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="session")
def cars():
    return nk.datasets.load_auto_mpg(library="polars")[::3]


@pytest.fixture(scope="session")
def cars_report(cars):
    with threadpool_limits(1):
        return nk.report(cars, target="mpg", label="name")


@pytest.fixture(autouse=True)
def _two_folds(monkeypatch):
    """Evaluating takes most of a report's time. `cars_report` is made before, with all folds."""
    monkeypatch.setattr("nearkin.reporting.results.evaluate", partial(nk.evaluate, cv=2))


@pytest.fixture
def data_of():
    """`data_of(html)` gives what the page's script reads, for one view, with columns by name."""

    def unpack(html, view=0):
        packed = re.search(r'id="data">([^<]*)<', html)[1]
        data = json.loads(zlib.decompress(base64.b64decode(packed)))
        data |= data["views"][view]
        for column, used, parts in zip(data["columns"], data["used"], data["parts"], strict=True):
            column |= {"used": used, "parts": parts}
            column["cells"] = {
                position: column["texts"][code]
                for position, code in zip(data["positions"], column["codes"], strict=True)
            }
        return data | {"columns": {column["name"]: column for column in data["columns"]}}

    return unpack


# Playwright keeps an event loop running, which must end before other folders' tests start theirs.
@pytest.fixture(scope="module")
def browser():
    """Chromium, or the Firefox whose path is in NEARKIN_FIREFOX."""
    firefox = os.environ.get("NEARKIN_FIREFOX")
    program = firefox or shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("the report's browser tests need chromium on PATH")
    api = pytest.importorskip("playwright.sync_api", reason="the browser tests need playwright")
    with api.sync_playwright() as playwright:
        if firefox:  # This channel drives an ordinary build, by WebDriver BiDi.
            launched = playwright.firefox.launch(executable_path=program, channel="moz-firefox")
        else:
            launched = playwright.chromium.launch(executable_path=program, args=QUIET.split())
        yield launched
        launched.close()


@pytest.fixture
def visit(browser, tmp_path):
    """`visit(html)` opens a page. Any console message, dialog or request fails the test."""
    faults, pages = [], []

    def open_page(html, width=1366, **options):
        path = tmp_path / f"page-{len(pages)}.html"
        path.write_bytes(html.encode())
        page = browser.new_page(viewport={"width": width, "height": 768}, offline=True, **options)
        pages.append(page)
        for event in ("console", "pageerror", "dialog", "popup"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.on("request", lambda made: made.url == path.as_uri() or faults.append(made.url))
        page.goto(path.as_uri())
        page.locator("#comparison thead, iframe").first.wait_for()
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults
