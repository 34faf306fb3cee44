"""Moving through the report, and what it shows, in Chromium and Firefox."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

from dataclasses import replace

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin

import cubeflow
from tests.optical.test_products import search_field
from tests.peers.many_sources import write_long_report
from tests.runs import GALAXIES, run, saved_run, search  # noqa: F401

_COLOURS = """[...document.querySelectorAll(arguments[0])].map((canvas) => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size)"""


def ids(browser, which="article"):
    return [int(text) for text in browser.texts(f"{which} .id")]


def is_in_view(browser, selector):
    """Wholly, and under nothing else."""
    card = browser.find(selector)
    box = browser.js("arguments[0].getBoundingClientRect().toJSON()", card)
    is_on_top = "arguments[0].contains(document.elementFromPoint(arguments[1], arguments[2]))"
    return all(browser.js(is_on_top, card, box["left"] + 20, y) for y in (box["top"] + 8, box["bottom"] - 8))


def hover(browser, selector, x=0, y=0):
    ActionChains(browser.driver, duration=0).move_to_element_with_offset(
        browser.find(selector), x, y
    ).perform()


@pytest.fixture(scope="session")
def long_report(saved_run, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        path = tmp_path_factory.mktemp("long") / "report.html"
        return write_long_report(cubeflow.open_run(saved_run / "run"), 10_000, path, patch)


def test_ten_thousand_sources(browser, long_report, tmp_path):
    result, path = long_report
    assert path.stat().st_size < 50e6
    browser.open(path)
    assert browser.js("document.querySelectorAll('*').length") < 2500

    browser.press("/", "127", Keys.ENTER, "r")
    assert (ids(browser, ".reject"), browser.find("#search").get_property("value")) == ([127], "127")
    browser.press("/", Keys.BACKSPACE, Keys.ENTER)
    browser.choose("#sort", "flux")
    browser.choose("#add-filter", "flux")
    browser.press("100", Keys.TAB, "2e3", Keys.ENTER)
    order = list(result.catalog["id"][np.argsort(result.catalog["flux"])][100:2001])
    assert (browser.text("#count"), ids(browser)) == ("1,901 of 10,000", order[:24])

    ActionChains(browser.driver).scroll_by_amount(0, 700).perform()
    browser.wait(lambda: ids(browser, ".current") != order[:1])
    browser.js("scrollBy(0, 900)")
    browser.press("r")
    (rejected,) = ids(browser, ".reject")
    assert rejected in order[6:24] and is_in_view(browser, "article.current")
    browser.reload()
    assert (browser.text("#count"), ids(browser)) == ("1,901 of 10,000", order[:24])
    assert ids(browser, ".current") == [order[order.index(rejected) + 1]] and is_in_view(browser, ".current")

    browser.click(".current [data-mark=reject]")
    top = browser.js("scrollY")
    browser.press(Keys.SPACE)
    browser.wait(lambda: browser.js("scrollY") > top)
    browser.expect("#tally", "0 accepted, 3 rejected")
    browser.press("z")
    assert ids(browser, ".reject") == [rejected] and is_in_view(browser, ".current")
    browser.press("y")
    kept = result.marked(browser.save(tmp_path / "marks.csv")).catalog
    assert set(result.catalog["id"]) - set(kept["id"]) == {127, *order[order.index(rejected) :][:2]}


def test_sorting_and_the_sky_map(browser, run):
    catalog = Table.read(run / "catalog.ecsv")
    browser.open(cubeflow.write_report(run))
    browser.choose("#sort", "ra")
    assert ids(browser) == list(catalog["id"][np.argsort(catalog["ra"])])
    browser.click("#reverse")
    assert ids(browser) == list(catalog["id"][np.argsort(-catalog["ra"])])
    browser.wait(lambda: len(browser.texts("[data-drawn]")) == 3)
    colours = browser.js(_COLOURS, "canvas")
    assert (len(colours), min(colours) > 10) == (3 + 3 * 3, True)
    height = browser.find("#overview .u-over").size["height"]
    offset = (np.array([catalog["x"][1], catalog["y"][1]]) - [43.5, 31.5]) * [1, -1] * height / 64
    hover(browser, "#overview .u-over", *offset.round().astype(int).tolist())
    ActionChains(browser.driver).click().send_keys("r").perform()
    browser.choose("#show", "reject")
    assert ids(browser) == [2]
    browser.press("/", catalog["name"][1] + "a")
    assert (browser.text("main"), browser.text("#tally")[:10]) == ("No source matches.", "0 accepted")


def test_a_served_radio_source_in_an_old_frame_with_an_image(browser, saved_run, tmp_path):
    cube = cubeflow.open_cube(saved_run / "cube.fits", cards={"RADESYS": "FK4", "EQUINOX": 1950})
    result, image = search(cube, None), tmp_path / "sky.fits"
    fits.writeto(
        image, np.random.default_rng(0).normal(size=(64, 88)), result.geometry.wcs.celestial.to_header()
    )
    with cubeflow.serve_report(result, marks=tmp_path / "mine.csv", image=image) as server:
        browser.open(server.url)
        assert "ra (FK4 B1950)" in browser.text("article")
        browser.press(Keys.ENTER)
        browser.wait_for_view(1)
        titles = ["Moment 0", "Your image", "Velocity field", "Channel"]
        assert (browser.texts("#panels b")[:4], min(browser.js(_COLOURS, "#panels canvas")) > 30) == (
            titles,
            True,
        )
        row, facts = (
            result.catalog[0],
            dict(zip(browser.texts("#facts dt"), browser.texts("#facts dd"), strict=True)),
        )
        position = SkyCoord(row["ra"], row["dec"], unit="deg", frame="fk4")
        for name, frame in (("FK4 B1950", "fk4"), ("ICRS", "icrs")):
            shown = SkyCoord(facts[name].replace("−", "-"), unit=("hourangle", "deg"), frame=frame)
            assert shown.fk4.separation(position).arcsec < 0.2
        flux, error = map(float, facts["flux"].removesuffix(" Jy Hz").split("±"))
        assert (flux, error) == pytest.approx((row["flux"], row["flux_err"]), abs=0.5)
        assert browser.texts("#facts button") == ["3"]

        # The simulated disc recedes to the north-east, which is up and to the left.
        assert GALAXIES[0]["pa"] == 50
        hover(browser, "#panels figure:nth-child(3) .u-over", -20, -17)
        place, velocity = browser.text("#panels figure:nth-child(3) .readout").replace("−", "-").split("\n")
        angle = position.position_angle(SkyCoord(place, unit=("hourangle", "deg"), frame="fk4")).deg
        assert (20 < angle < 80, float(velocity.split()[0]) > row["velocity"] + 50) == (True, True)
        browser.press("]]")
        assert browser.text("#panels figure:nth-child(4) small").startswith(str(round(row["z"]) + 2))


def test_a_narrow_window_cuts_and_covers_nothing(browser, run):
    browser.open(cubeflow.write_report(run))
    try:
        browser.resize(500, 700)
        browser.press("jjk")
        assert is_in_view(browser, "article.current")
        browser.press(Keys.ENTER)
        browser.wait(lambda: browser.texts("#panels canvas"))
        assert browser.js("document.documentElement.scrollWidth <= innerWidth")
    finally:
        browser.resize(1366, 768)


def test_a_run_without_sources_or_without_masks(browser, run):
    result = cubeflow.open_run(run)
    browser.open(cubeflow.write_report(result.select(slice(0))))
    browser.press("ajr3zc", Keys.ENTER)
    assert browser.text("main") == "The search found no source."
    browser.open(cubeflow.write_report(replace(result, masks=None, noise=None, cube=None)))
    assert ids(browser) == [1, 2, 3]
    browser.press(Keys.ENTER, "]+r")
    browser.expect("#panels", "No pictures")


@pytest.fixture(scope="session")
def optical(tmp_path_factory):
    return search_field(tmp_path_factory.mktemp("field"))


def test_a_redshift_goes_from_the_page_to_an_export(browser, optical, tmp_path):
    lone = next(row for row in optical.catalog if abs(row["wavelength"] - 6700) < 3)
    with cubeflow.serve_report(optical, marks=tmp_path / "marks.csv") as server:
        browser.open(server.url)
        browser.press("/", str(lone["id"]), Keys.ENTER, Keys.ENTER)
        browser.wait_for_view(lone["id"])
        browser.press("e", "0,7972", Keys.ENTER, "2", "c", "a doublet", Keys.ENTER)
        assert "[OII]3727" in browser.texts(".stamps b")
        browser.expect(".legend", "model")
        browser.press("..")
        browser.expect("#trial", "Only tried")
        browser.press("e", "0.3x", Keys.ENTER)
        browser.expect("#status", "Every mark is saved")
        browser.press(Keys.ESCAPE, "/", Keys.BACKSPACE, Keys.ENTER)
        browser.choose("#add-filter", "redshift")
        browser.press("0.79", Keys.TAB, "0.8", Keys.ENTER)
        browser.choose("#show", "judged")
        assert (browser.text("#count"), ids(browser, "#heading")) == ("1 of 3", [lone["id"]])
    result = optical.marked(tmp_path / "marks.csv")
    row = result.catalog[result.row_of(lone["id"])]
    assert [row[name] for name in ("redshift", "confidence", "comment", "line")] == [
        0.7972,
        2,
        "a doublet",
        "[OII]3727",
    ]
    assert row["redshift_probability"] is np.ma.masked


def test_the_next_redshift_and_the_zoom(browser, optical, tmp_path):
    browser.open(cubeflow.write_report(optical, tmp_path / "a.html"))
    browser.wait(lambda: len(browser.texts("[data-drawn]")) == 3)
    colours = browser.js(_COLOURS, "canvas")
    assert (len(colours), min(colours) > 10) == (3 + 4 + 4 + 2, True)
    row = next(row for row in optical.catalog if abs(row["redshift"] - 0.3) < 0.01)
    browser.click(f"article[data-id='{row['id']}'] .pictures")
    browser.wait_for_view(row["id"])
    drag = ActionChains(browser.driver, duration=0).move_to_element(browser.find(".whole .u-over"))
    drag.click_and_hold().move_by_offset(50, 0).move_by_offset(50, 0).release().perform()
    browser.press("n")
    hover(browser, ".whole .u-over")
    assert float(browser.text(".whole .readout").partition(":")[0]) == pytest.approx(6527, abs=5)
    wheel = ScrollOrigin.from_element(browser.find(".whole .u-over"))
    ActionChains(browser.driver).scroll_from_origin(wheel, 0, 3000).perform()
    hover(browser, ".whole .u-over", 1)
    assert float(browser.text(".whole .readout").partition(":")[0]) == pytest.approx(6500, abs=5)
    browser.press("a")
    result = optical.marked(browser.save(tmp_path / "marks.csv"))
    assert result.catalog["redshift"][result.row_of(row["id"])] == pytest.approx(row["redshift_2"], abs=1e-6)
