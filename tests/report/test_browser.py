"""The pages in a real browser, on a desk and on a phone."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from pyro_dropout._evaluation.report.series import write_series_report
from pyro_dropout._evaluation.report.table import write_table_report
from tests.report import made_up

AWKWARD = ["<script>document.title='ran'</script>", "=1+1 & $\\frac$", "東京", "w" * 120, '"><i>']
PAGES = {
    "5 columns": lambda path: write_table_report(made_up.table(5), path),
    "5,000 columns": lambda path: write_table_report(made_up.table(5000, binary=True), path),
    "awkward names": lambda path: write_table_report(
        made_up.table(names=AWKWARD, targets=AWKWARD[:1], notes=AWKWARD), path
    ),
    "series": lambda path: write_series_report(made_up.series(5, names=AWKWARD), path),
}


@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if (program := next(found, None)) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.mark.parametrize("kind", PAGES)
def test_the_page_stands_alone_and_fits_the_window(kind, browser, tmp_path):
    path = tmp_path / "report.html"
    PAGES[kind](path)
    assert path.stat().st_size < 1_000_000
    page, fetched, errors = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(path.as_uri())
    assert [url for url in fetched if not url.startswith("data:")] == [path.as_uri()]
    assert errors == []
    assert page.locator("script").count() == 0
    assert page.locator("img").count() >= 5
    assert page.evaluate("[...document.images].every(image => image.naturalWidth && image.alt)")
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    if kind in ("awkward names", "series"):
        assert all(name in page.inner_text("main") for name in AWKWARD)

    for summary in page.locator("summary").all():
        summary.click()
    assert page.locator("tr:not(:visible)").count() == 0
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("scrollTo(0, 0)")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("#findings li").first.bounding_box()["y"] < 600
    page.close()
