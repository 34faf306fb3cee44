"""The report in Chromium. Needs `chromium` on PATH, and `playwright` from PyPI."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import shutil
from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table
from playwright.sync_api import expect, sync_playwright

import cubeflow
from cubeflow.radio.products.detection import Radio
from tests.optical.test_products import search_field
from tests.runs import NAMES, rename, run, saved_run  # noqa: F401

_OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_OFFLINE += ["--disable-component-update", "--disable-sync"]
_COLOURS = """canvas => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE)


@pytest.fixture
def page(browser):
    """Any error, or any request but for the file itself, fails the test."""
    context, faults = browser.new_context(viewport={"width": 1400, "height": 1000}, offline=True), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.url.endswith(".html") or faults.append(request.url))
    yield page
    context.close()
    assert not faults


def ids(page):
    return [int(text) for text in page.locator("article .id").all_inner_texts()]


def save(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save marks").click()
    download.value.save_as(path / download.value.suggested_filename)


def test_marks_go_from_the_page_to_an_export(page, run):
    rename(run)
    page.goto(cubeflow.write_report(run).as_uri())
    assert page.locator("article .name").all_inner_texts() == NAMES
    assert page.evaluate("window.hit") is None
    colours = [canvas.evaluate(_COLOURS) for canvas in page.locator("canvas").all()]
    assert (len(colours), min(colours) > 10) == (3 + 3 * 3, True)
    page.keyboard.type("ar")
    page.reload()
    expect(page.locator("#tally")).to_have_text("1 accepted, 1 rejected, 1 unmarked")
    save(page, run)
    assert "\nreject,\"'=HYPERLINK" in (run / "marks.csv").read_text(encoding="utf-8")
    assert list(Table.read(cubeflow.export(run, run / "a.vot"))["id"]) == [1, 3]
    page.goto(cubeflow.write_report(run).as_uri())
    page.locator("article").nth(1).get_by_role("button", name="Reject").click()
    page.locator("article").nth(2).get_by_role("button", name="Reject").click()
    save(page, run)
    assert list(Table.read(cubeflow.export(run, run / "b.vot"))["id"]) == [1, 2]


def test_sorting_filtering_and_the_sky_map(page, run):
    catalog = Table.read(run / "catalog.ecsv")
    page.goto(cubeflow.write_report(run).as_uri())
    page.get_by_label("Sort by").select_option("ra")
    assert ids(page) == list(catalog["id"][np.argsort(catalog["ra"])])
    page.locator("#reverse").click()
    assert ids(page) == list(catalog["id"][np.argsort(-catalog["ra"])])
    x, y = page.evaluate("placeOf(1)")
    page.locator("#sky").click(position={"x": x, "y": y})
    page.keyboard.press("r")
    page.get_by_label("Show").select_option("rejected")
    assert ids(page) == [2]
    page.get_by_label("Show").select_option("all")
    page.locator("#search").press_sequentially(catalog["name"][2] + "a")
    expect(page.locator("main")).to_have_text("No source matches.")
    page.locator("#search").press("Backspace")
    assert ids(page) == [3]
    expect(page.locator("#tally")).to_contain_text("0 accepted")


def test_a_run_without_sources_or_without_masks(page, run):
    result = cubeflow.open_run(run)
    page.goto(cubeflow.write_report(result.select(slice(0))).as_uri())
    page.keyboard.type("ajr")
    expect(page.locator("main")).to_have_text("The search found no source.")
    page.goto(cubeflow.write_report(replace(result, masks=None, noise=None, cube=None)).as_uri())
    assert ids(page) == [1, 2, 3]


def test_an_optical_run(page, tmp_path):
    page.goto(cubeflow.write_report(search_field(tmp_path)).as_uri())
    colours = [canvas.evaluate(_COLOURS) for canvas in page.locator("canvas").all()]
    assert (len(colours), min(colours) > 10) == (3 + 4 + 4 + 2, True)


def test_ten_thousand_sources(page, run, monkeypatch):
    """The three galaxies' pictures stand in for 10,000, at the size that so many get."""
    result, rng, cut = cubeflow.open_run(run), np.random.default_rng(0), Radio.map
    monkeypatch.setattr(
        Radio, "map", lambda self, *args: (cut(self, *args[:2], result.catalog) * 3334)[:10_000]
    )
    catalog = result.catalog[np.arange(10_000) % 3]
    catalog["id"], catalog["flux"][:] = np.arange(1, 10_001), rng.permutation(10_000)
    catalog["ra"] += rng.uniform(-1, 1, 10_000)
    path = cubeflow.write_report(replace(result, catalog=catalog))
    assert path.stat().st_size < 50e6
    page.goto(path.as_uri())
    assert page.locator("*").count() < 2000
    page.get_by_label("Sort by").select_option("flux")
    page.locator("#page").fill("417")
    page.locator("#page").press("Enter")
    assert ids(page) == list(catalog["id"][np.argsort(catalog["flux"])][416 * 24 :])
    page.locator("article").last.get_by_role("button", name="Reject").click()
    save(page, run)
    kept = replace(result, catalog=catalog).marked(run / "marks.csv").catalog
    assert (len(kept), kept["flux"].max()) == (9999, 9998)
