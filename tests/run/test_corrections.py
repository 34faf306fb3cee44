"""What marks say beyond a verdict, which of several files counts, and a redshift edited in the catalogue."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import os
from dataclasses import replace

import numpy as np
import pytest
from astropy.table import Table

import cubeflow
from cubeflow.io.tables.marks import read_marks
from cubeflow.viz.report.packing import FULL
from cubeflow.viz.report.views import Views
from tests.runs import run, saved_run  # noqa: F401
from tests.viz.test_report import read, unpack


@pytest.fixture(scope="module")
def emitters(tmp_path_factory):
    """A region's run with two lone lines. The first would be [OIII] at a redshift of 0.3062."""
    folder = tmp_path_factory.mktemp("emitters")
    objects = [
        {"kind": "line", "x": 30.0, "y": 20.0, "wavelength": 6540, "flux": 1200},
        {"kind": "line", "x": 16.0, "y": 12.0, "wavelength": 6600, "flux": 600},
    ]
    cube = cubeflow.simulate_field((160, 32, 42), objects, start=6450, seed=1, edge=0, blanks=False)[0]
    path = cubeflow.write_fits(cube, folder / "cube.fits")
    return cubeflow.find(path, folder / "run", region="x=4..41", min_reliability=0.99, progress=False)


def said(result, *names):
    return [result.catalog[name].tolist()[0] for name in names]


def test_a_redshift_added_to_marks_of_version_1_reaches_the_export(emitters, tmp_path, caplog):
    row, file = emitters.catalog[0], tmp_path / "marks.csv"
    place = f"{row['ra']},{row['dec']},{row['wavelength']}"
    file.write_text(f"mark,ra,dec,wavelength,version,redshift,Comments\n,{place},1,0.3062,1.50 or so\n")
    table = Table.read(cubeflow.export(emitters.folder, tmp_path / "a.csv", marks=file))
    assert "keep their fluxes" not in caplog.text
    assert [table[name].tolist()[0] for name in ("redshift", "line", "redshift_probability", "comment")] == [
        *(0.3062, "[OIII]5007", None, "1.50 or so")
    ]
    assert list(table["x"]) == pytest.approx([30, 16], abs=0.3)
    assert list(table["flux"]) == [pytest.approx(1200, rel=0.15), emitters.catalog["flux"][1]]
    once = emitters.marked(file)
    assert list(once.lines["x"]) == pytest.approx([30, 16], abs=0.3)
    assert said(once.marked(once.marks), "redshift", "line") == [0.3062, "[OIII]5007"]

    file.write_text(f"mark,ra,dec,wavelength,confidence\naccept,{place},0\n")
    assert said(once.marked(file), "redshift", "line", "confidence") == [None, "", 0]


def test_an_edited_catalogue_gets_new_names_and_loses_its_probability(emitters, tmp_path):
    catalog = emitters.catalog.copy()
    catalog["redshift"][0] = 0.3062
    table = Table.read(cubeflow.export(replace(emitters, catalog=catalog), tmp_path / "a.csv"))
    assert (table["line"][0], table["redshift_probability"].tolist()[0]) == ("[OIII]5007", None)
    assert table["flux"][1] == emitters.catalog["flux"][1]


def test_a_model_holds_only_the_lines_that_its_redshift_explains(emitters):
    views, plane = Views(emitters), round(emitters.catalog["z"][0])
    right, wrong = (unpack(views.model(0, redshift, FULL))["flux"][plane] for redshift in (0.3062, 0.25))
    peak = emitters.source(1).spectrum["flux_density"][plane]
    assert (right / peak, wrong / peak) == pytest.approx((1, 0), abs=0.2)


def test_a_redshift_is_the_users_only_where_it_does_not_place_the_mark():
    place = {"mark": "accept", "ra": 1.0, "dec": 2.0, "redshift": 0.5}
    for more, own in (
        ({}, False),
        ({"confidence": 2}, True),
        ({"wavelength": 7000}, True),
        ({"wavelength": 7000, "redshift_err": 0.1}, False),
        ({"wavelength": 7000, "redshift_err": 0.1, "redshift_1": 0.5}, False),
        ({"wavelength": 7000, "redshift_err": 0.1, "redshift_1": 0.2}, True),
    ):
        (mark,) = read_marks(read_marks(Table([place | more])))
        assert (mark["redshift"] == 0.5, np.isnan(mark["velocity"])) == (own, own)
    for more, message in (
        ({"confidence": 4}, "0, 1, 2 or 3"),
        ({"confidence": 1, "redshift": -2}, "between"),
    ):
        with pytest.raises(cubeflow.CubeflowError, match=message):
            read_marks(Table([place | more]))


def test_an_absorber_has_its_own_card_and_mark(run):
    result = cubeflow.open_run(run)
    result = replace(
        result, absorption=result.catalog[[0]]["id", "name", "x", "y", "z", "ra", "dec", "freq", "w20"]
    )
    page = read(cubeflow.write_report(result))
    assert (page.data["id"][3], page.views[3]["sign"], page.views[3]["outline"].sum()) == ("A1", -1, 1)
    for row, counts in ((3, (3, 0)), (0, (2, 1))):
        kept = result.marked(page.write_marks(run / "marks.csv", {row: "reject,,,"}))
        assert (len(kept.catalog), len(kept.absorption)) == counts


@pytest.mark.parametrize("second", ["marks (1).csv", "marks(1).csv"])
def test_the_last_download_counts_and_is_named(run, second, caplog):
    page = read(cubeflow.write_report(run))
    files = [
        page.write_marks(run / name, {row: "reject,,,"}) for row, name in enumerate(["marks.csv", second])
    ]

    def kept():
        return list(Table.read(cubeflow.export(run, run / "a.csv", overwrite=True))["id"])

    os.utime(files[0], (0, 1e9))
    assert kept() == [1, 3] and f"{second}, which was saved last" in caplog.text
    for file, day in zip(files[::-1], (2, 1), strict=True):  # and the first is copied last
        file.write_text(file.read_text().replace(",,,,2\n", f",2026-01-0{day}T00:00:00.000Z,,,2\n"))
    assert kept() == [1, 3]


def test_a_joint_run_has_pictures_and_a_plot(run, saved_run, tmp_path):
    options = {"networks": False, "min_reliability": 0.95, "continuum": False, "progress": False}
    east = cubeflow.find(saved_run / "cube.fits", tmp_path / "east", region="x=44..87", **options)
    joint = cubeflow.merge([cubeflow.open_run(run).select([0, 2]), east], tmp_path / "joint")
    page = read(cubeflow.write_report(joint))
    for row, view in zip(joint.catalog, page.views, strict=True):
        image = view["maps"][0]["image"]
        assert image[*np.round(view["frame"]["centre"][::-1]).astype(int)] > 0.5 * np.nanmax(image)
        assert view["spectrum"]["x"][round(view["spectrum"]["centre"])] == pytest.approx(
            row["velocity"], abs=15
        )
    drawn = joint.plot().axes[0].collections[0].get_offsets()[0].tolist()
    assert drawn == pytest.approx(list(joint.catalog[0]["ra", "dec"]))
    assert east.plot().axes[0].collections[0].get_offsets()[0, 0] == pytest.approx(
        66 - east.start[2], abs=0.5
    )
