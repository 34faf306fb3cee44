"""The report's content, plots and Jupyter displays. tests/peers drives the page in a browser."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import base64
import json
import re
import zlib
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from astropy.visualization.wcsaxes import WCSAxes
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import cubeflow
from cubeflow.viz.report.packing import Rounded, pack
from tests.runs import NAMES, rename, run, saved_run, search  # noqa: F401


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.scripts = [], [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.last_id = dict(attributes).get("id")

    def handle_data(self, text):
        self.texts.append(text)
        self.scripts.setdefault(getattr(self, "last_id", None), text)

    @property
    def data(self):
        return json.loads(self.scripts["data"])

    @property
    def marks(self):
        return json.loads(self.scripts["marks"])

    @property
    def views(self):
        return [text and unpack(text) for text in json.loads(self.scripts["views"])]

    def write_marks(self, path, marks):
        """As the page saves them: `marks` has the first four cells of each row's line."""
        lines = [f"{cells},,{self.data['place'][row]},,,,2" for row, cells in marks.items()]
        lines += [f"{other['said']['mark']},,,,,{other['place']},,,,2" for other in self.marks["others"]]
        path.write_text("\n".join([self.data["format"]["header"], *lines, ""]), encoding="utf-8")
        return path


def unpack(text):
    """By the format that `pack` describes."""
    view = {}
    for part in text.split():
        head, _, levels = zlib.decompress(base64.b64decode(part)).partition(b"\0")
        view |= json.loads(head, object_hook=partial(_array, levels))
    return view


def _array(levels, item):
    if "steps" in item:
        return item["first"] + np.r_[0, item["steps"].cumsum()]
    if "$" not in item:
        return item
    start, low, step = item["$"]
    level = [1, 256] @ np.frombuffer(levels, "u1", 2 * np.prod(item["shape"]), start).reshape(2, -1)
    return np.where(level, low + (level - 1) * step, np.nan).reshape(item["shape"])


def read(path):
    return Page(path.read_text(encoding="utf-8"))


def test_the_page_is_offline_and_names_stay_text(run):
    rename(run)
    page = read(path := cubeflow.write_report(run))
    assert (page.tags.count("script"), page.tags.count("img"), page.data["name"]) == (5, 0, NAMES)
    text = path.read_text(encoding="utf-8")
    assert not re.search(r"src=\"|@import|connect-src", text)
    assert re.findall(r"https?:\S*", text) == ["https://github.com/leeoniya/uPlot"]  # in its copyright notice
    result = cubeflow.open_run(run)
    for item, name in ((result, NAMES[0]), (result.source(2), NAMES[1])):
        shown = Page(item._repr_html_())
        assert name in shown.texts
        assert "script" not in shown.tags


def test_views_hold_the_products(run):
    result, page = cubeflow.open_run(run), read(cubeflow.write_report(run))
    for row, view in zip(result.catalog, page.views, strict=True):
        spectrum, channels = view["spectrum"], view["channels"]
        line = slice(*spectrum["band"])
        assert np.average(spectrum["x"][line], weights=spectrum["masked"][line]) == pytest.approx(
            row["velocity"], abs=15
        )
        widths = abs(np.gradient(spectrum["other"]["x"])) * 1e6
        assert (spectrum["unit"], np.nansum(spectrum["masked"] * widths) / 1e3) == (
            "mJy",
            pytest.approx(row["flux_mask"], rel=0.15),  # that is in the mask with its margin
        )
        assert len(spectrum["x"]) == 160
        x, y = np.round(np.subtract([row["x"], row["y"]], view["frame"]["centre"])).astype(int)
        voxels = result.separated()["cleaned"][channels["start"] :, y:, x:].values * 1e3
        np.testing.assert_allclose(
            channels["cube"], voxels[tuple(map(slice, channels["cube"].shape))], atol=0.003
        )
        velocity = view["maps"][1]["image"]
        assert np.nanmedian(velocity) == pytest.approx(row["velocity"], abs=30)
    assert sum(page.data["peaks"]["listed"]) == 3
    assert sum(page.data["peaks"]["negative"]) == (result.peak_snr < 0).sum() > 0
    np.testing.assert_allclose(unpack(page.data["noise"])["y"], result.noise.channel, rtol=1e-3)


@given(
    arrays(float, array_shapes(max_dims=3), elements=st.floats(-1e9, 1e9) | st.just(np.nan)), st.floats(0, 10)
)
def test_an_array_unpacks_to_within_its_step(values, step):
    span = np.ptp(values[np.isfinite(values)]) if np.isfinite(values).any() else 0
    unpacked = unpack(pack({"a": Rounded(values, step)}))["a"]
    np.testing.assert_allclose(unpacked, values, atol=0.51 * max(step, span / 64000) + 1e-6)


def test_a_new_report_keeps_marks_that_match_nothing(run):
    first = read(cubeflow.write_report(run))
    first.write_marks(run / "marks.csv", {0: "reject,,,", 2: "accept,,,odd"})
    said = {"mark": "accept", "comment": "odd"}
    assert read(cubeflow.write_report(run)).marks["said"] == {"0": {"mark": "reject"}, "2": said}
    marks = read(cubeflow.write_report(cubeflow.open_run(run).select([1, 2]))).marks
    assert marks["said"] == {"1": said}
    assert [(other["said"], other["place"]) for other in marks["others"]] == [
        ({"mark": "reject"}, first.data["place"][0])
    ]


def test_an_old_run_has_a_report_and_a_plot_without_pictures(tmp_path):
    old = cubeflow.open_run(Path(__file__).parents[1] / "formats/run-1")
    page = read(cubeflow.write_report(old, tmp_path / "old.html"))
    assert (page.data["id"], page.views) == (["1"], [None])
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
    read(cubeflow.write_report(result, tmp_path / "a.html")).write_marks(
        tmp_path / "marks.csv", {0: "reject,,,"}
    )
    assert len(result.marked(tmp_path / "marks.csv").catalog) == len(result.catalog) - 1
    assert "\nimage\n" in cubeflow.export(result, tmp_path / "a.reg").read_text()
    with pytest.raises(cubeflow.CubeflowError, match="need a rest frequency"):
        result.source(1, velocity=True)


def test_a_blind_search_shows_no_cz(run):
    result = cubeflow.open_run(run)
    result.catalog["line_candidates"], result.catalog["freq"][:] = "CO(3-2) 60%", 1e11
    page = read(cubeflow.write_report(result))
    shown = {each["name"]: each.get("unit") for each in page.data["columns"] if "format" in each}
    assert {"redshift", "line_candidates"} <= set(shown) and not {"velocity", "flux"} & set(shown)
    assert (shown["freq"], shown["flux_kms"]) == ("GHz", "Jy km/s")
    spectrum = page.views[0]["spectrum"]
    assert spectrum["label"] == "velocity from the line (km/s)"
    assert np.interp(spectrum["centre"], np.arange(160), spectrum["x"]) == pytest.approx(0, abs=0.2)


def test_only_our_own_page_is_replaced_unasked(run):
    page = cubeflow.write_report(run)
    assert cubeflow.write_report(run) == page
    page.write_text("mine")
    with pytest.raises(cubeflow.CubeflowError, match="overwrite"):
        cubeflow.write_report(run)
    assert page.read_text() == "mine"
