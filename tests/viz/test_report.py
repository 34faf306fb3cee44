"""The report's content, plots and Jupyter displays. tests/peers drives the page in a browser."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import base64
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from astropy.visualization.wcsaxes import WCSAxes

import cubeflow
from tests.runs import NAMES, rename, run, saved_run, search  # noqa: F401


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.texts.append(text)

    @property
    def data(self):
        return json.loads(next(text for text in self.texts if text.startswith('{"id"')))


def read(path):
    return Page(path.read_text(encoding="utf-8"))


def test_the_page_is_offline_and_names_stay_text(run):
    rename(run)
    page = read(path := cubeflow.write_report(run))
    assert (page.tags.count("script"), page.tags.count("img"), page.data["name"]) == (2, 0, NAMES)
    assert not re.search(r"https?:|src=\"|@import", path.read_text(encoding="utf-8"))
    assert page.data["marks"]["lines"][1].startswith(",\"'=")
    result = cubeflow.open_run(run)
    for item, name in ((result, NAMES[0]), (result.source(2), NAMES[1])):
        shown = Page(item._repr_html_())
        assert name in shown.texts
        assert "script" not in shown.tags


def test_pictures_show_the_source_where_it_is(run):
    result, data = cubeflow.open_run(run), read(cubeflow.write_report(run)).data
    for row, card in zip(result.catalog, data["cards"], strict=True):
        for picture in card["images"]:
            levels = np.frombuffer(base64.b64decode(picture["data"]), "u1")
            assert len(levels) == picture["width"] * picture["height"]
            assert (levels[levels > 127] & 127).mean() > 1.5 * levels[levels < 128].mean()
        (spectrum,) = card["spectra"]
        values = np.frombuffer(base64.b64decode(spectrum["data"]), "u1").reshape(2, -1)[0]
        x = np.linspace(*spectrum["span"], 2 * len(values) + 1)[1::2]
        assert x[values > 160].mean() == pytest.approx(row["velocity"], abs=40)
    assert sum(data["peaks"]["listed"]) == 3
    assert sum(data["peaks"]["negative"]) == (result.peak_snr < 0).sum() > 0
    np.testing.assert_allclose(data["noise"]["y"], result.noise.channel, rtol=1e-3)


def test_a_new_report_keeps_marks_that_match_nothing(run):
    lines = read(cubeflow.write_report(run)).data["marks"]
    (run / "marks.csv").write_text(
        "\n".join([lines["header"], "reject" + lines["lines"][0], "accept" + lines["lines"][2]])
    )
    assert read(cubeflow.write_report(run)).data["marks"]["initial"] == ["reject", "", "accept"]
    marks = read(cubeflow.write_report(cubeflow.open_run(run).select([1, 2]))).data["marks"]
    assert (marks["initial"], marks["others"]) == (["", "accept"], ["reject" + lines["lines"][0]])


def test_an_old_run_has_a_report_and_a_plot_without_pictures(tmp_path):
    old = cubeflow.open_run(Path(__file__).parents[1] / "formats/run-1")
    page = read(cubeflow.write_report(old, tmp_path / "old.html"))
    assert (page.data["id"], page.data["cards"]) == ([1], None)
    assert any("run `find` again" in text for text in page.texts)
    assert len(old.plot().axes) == 1


def test_plots_are_on_the_sky(run, tmp_path):
    result = cubeflow.open_run(run)
    row, sky = result.catalog[1], result.plot(tmp_path / "field.pdf").axes[0]
    panel = result.source(2).plot().axes[0]
    image = panel.images[0].get_array()
    peak = np.unravel_index(image.argmax(), image.shape)[::-1]
    for axes, pixel in ((sky, sky.collections[0].get_offsets()[1]), (panel, peak)):
        assert isinstance(axes, WCSAxes)
        assert axes.wcs.wcs_pix2world([pixel], 0)[0] == pytest.approx([row["ra"], row["dec"]], abs=4 / 3600)
    assert (tmp_path / "field.pdf").read_bytes().startswith(b"%PDF")
    assert "7 x 7 arcsec" in "".join(Page(result.cube.cubeflow._repr_html_()).texts)


def test_a_cube_without_a_header_has_products_in_pixels(saved_run, tmp_path):
    result = search(cubeflow.open_cube(saved_run / "cube.fits").values[:96, :, :50], None)
    source = result.source(1)
    assert float(source.moments["moment0"].sum()) == pytest.approx(result.catalog["voxel_sum"][0], rel=1e-5)
    assert source.plot()._repr_png_().startswith(b"\x89PNG")
    assert cubeflow.open_cube(cubeflow.write_products(result, tmp_path) / "mask.fits").max() == len(
        result.catalog
    )
    marks = read(cubeflow.write_report(result, tmp_path / "a.html")).data["marks"]
    (tmp_path / "marks.csv").write_text(f"{marks['header']}\nreject{marks['lines'][0]}")
    assert len(result.marked(tmp_path / "marks.csv").catalog) == len(result.catalog) - 1
    assert "\nimage\n" in cubeflow.export(result, tmp_path / "a.reg").read_text()
    with pytest.raises(cubeflow.CubeflowError, match="need a rest frequency"):
        result.source(1, velocity=True)


def test_only_our_own_page_is_replaced_unasked(run):
    page = cubeflow.write_report(run)
    assert cubeflow.write_report(run) == page
    page.write_text("mine")
    with pytest.raises(cubeflow.CubeflowError, match="overwrite"):
        cubeflow.write_report(run)
    assert page.read_text() == "mine"
