"""Marks through a rerun, and lists and marks made from an export."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table

import cubeflow
from cubeflow.io.tables.marks import read_marks
from cubeflow.optical.measure.listing import listed_objects
from cubeflow.radio.measure.listing import listed_sources
from cubeflow.run.accepted import AcceptedMarks
from cubeflow.run.mark_matching import places_of
from tests.exports.test_export import write_marks
from tests.runs import run, saved_run, search  # noqa: F401
from tests.viz.test_report import read


def accept(catalog, row, lines=None):
    places = places_of(catalog, lines)
    marks = Table({"mark": ["accept"], **{name: places[name][[row]] for name in ("ra", "dec", "wavelength")}})
    return AcceptedMarks(read_marks(marks))


def test_an_accepted_radio_source_stays_below_the_cut(run):
    result = cubeflow.open_run(run)
    result.masks.peaks["reliability"] = [0.9, 0.2, 0.3]
    listed = partial(
        listed_sources,
        result.cube,
        result.masks,
        result.noise,
        {"min_reliability": 0.5, "networks": False, "psf": None},
    )
    catalog, masks = listed(accept(result.catalog, 1))
    assert list(catalog["id"]) == [1, 2] and list(catalog["reliability"]) == [0.9, 0.2]
    assert list(catalog["flux"]) == pytest.approx(list(result.catalog["flux"][:2]))
    assert list(masks.voxels) == list(result.catalog["n_voxels"][:2])
    assert len(listed(None)[0]) == len(listed(accept(result.catalog, 0))[0]) == 1


def test_an_accepted_emitter_returns_with_its_line_and_takes_its_continuum():
    objects = [
        {"kind": "line", "x": 36.0, "y": 30.0, "wavelength": 6400, "flux": 900},
        {"kind": "line", "x": 14.0, "y": 15.0, "wavelength": 6600, "flux": 600},
        {"kind": "star", "x": 14.0, "y": 15.0, "magnitude": 25},
    ]
    cube = cubeflow.simulate_field((400, 44, 52), objects, start=6250, seed=1, edge=0, blanks=False)[
        0
    ].compute()
    noise = cubeflow.measure_noise(cube)
    peaks = Table({"x": [36.0, 14], "y": [30.0, 15], "z": [120.0, 280], "snr": [20, 15.0]})
    peaks["reliability"] = [1 - 1e-9, 0.2]
    tables = partial(cubeflow.measure_lines, cube, peaks, noise)
    plain, _ = listed_objects(tables, 0.9, None)
    assert list(plain["n_lines"]) == [1, 0]
    deep, deep_lines = tables(min_reliability=0.1)
    catalog, lines = listed_objects(tables, 0.9, accept(deep, 1, deep_lines))
    assert list(catalog["n_lines"]) == [1, 1] and list(catalog["continuum"]) == [False, True]
    assert list(lines["source"]) == list(catalog["id"]) and len(set(catalog["id"])) == 2
    assert list(lines["wavelength"]) == pytest.approx([6400, 6600], abs=1)


def test_a_rerun_in_another_folder_remembers_its_marks(run, saved_run, tmp_path):
    write_marks(tmp_path / "mine.csv", cubeflow.open_run(run).catalog, ["reject", "", "accept"])
    search(saved_run / "cube.fits", again := tmp_path / "again", marks=tmp_path / "mine.csv")
    marks = read(cubeflow.write_report(again)).marks
    assert marks["said"] == {"1": {"mark": "accept"}}
    assert [other["said"] for other in marks["others"]] == [{"mark": "reject"}]
    assert list(Table.read(cubeflow.export(again, tmp_path / "a.csv", only_accepted=True))["id"]) == [3]
    assert len(search(saved_run / "cube.fits", again, overwrite=True).catalog) == 3
    assert cubeflow.open_run(again).marks is None


@pytest.mark.parametrize("name", ["z", "redshift"])
def test_a_mark_may_be_sexagesimal_with_a_redshift(run, name):
    result = cubeflow.open_run(run)
    row = result.catalog[2]
    ra, dec = SkyCoord(row["ra"], row["dec"], unit="deg").to_string("hmsdms", sep=":").split()
    for redshift, ids in ((row["redshift"], [1, 2]), (row["redshift"] + 0.1, [1, 2, 3])):
        (run / "marks.csv").write_text(f"mark,ra,dec,{name}\nreject,{ra},{dec},{redshift}")
        assert list(result.marked(run / "marks.csv").catalog["id"]) == ids


@pytest.fixture(scope="module")
def b1950(saved_run):
    return search(
        cubeflow.open_cube(saved_run / "cube.fits", cards={"RADESYS": "FK4", "EQUINOX": 1950}), None
    )


@pytest.mark.parametrize("suffix", ["vot", "fits", "csv"])
def test_an_export_keeps_its_frame_as_a_list_and_as_marks(b1950, tmp_path, suffix):
    assert b1950.catalog.meta["sky_frame"] == "FK4 1950"
    path = cubeflow.export(b1950, tmp_path / f"a.{suffix}")
    measured = cubeflow.measure(b1950.cube, path, progress=False).catalog
    np.testing.assert_allclose([measured[a] for a in "xy"], [b1950.catalog[a] for a in "xy"], atol=0.01)
    marked = b1950.select(slice(None))
    marked.catalog["mark"] = ["", "reject", ""]
    marks = cubeflow.export(marked, tmp_path / f"marks.{suffix}")
    assert list(b1950.marked(marks).catalog["id"]) == [1, 3]


def test_a_card_that_runs_over_two_lines_does_not_lose_the_run(saved_run, tmp_path):
    with fits.open(saved_run / "cube.fits") as hdus:
        hdus[0].header["BEAM"] = "Beam: BMAJ=37.81418502348 arcsec BMIN=37.5587716698 arcsec BPA=101242.7 deg"
        hdus.writeto(tmp_path / "long.fits")
    search(cubeflow.open_cube(tmp_path / "long.fits"), tmp_path / "run")
    assert cubeflow.open_run(tmp_path / "run").source(1).spectrum["flux_density"].sum() > 0


def test_a_rejection_takes_no_second_source_after_a_rerun(run, saved_run):
    first = cubeflow.open_run(run).catalog[0]  # the third source lies 8 arcsec away, at another frequency
    (run / "marks.csv").write_text(f"mark,ra,dec,radius_arcsec\nreject,{first['ra']},{first['dec']},15")
    again = search(saved_run / "cube.fits", run, overwrite=True)
    assert list(again.catalog["id"]) == list(again.marked(run / "marks.csv").catalog["id"]) == [2, 3]
    page = read(cubeflow.write_report(run))
    assert page.marks["said"] == {}
    assert list(Table.read(cubeflow.export(run, run / "a.csv"))["id"]) == [2, 3]
    page.write_marks(run / "marks.csv", {})
    assert list(Table.read(cubeflow.export(run, run / "b.csv"))["id"]) == [2, 3]


def test_the_first_table_of_a_votable_is_the_list(run, tmp_path):
    result = cubeflow.open_run(run)
    path = cubeflow.export(replace(result, lines=Table({"source": [1]})), tmp_path / "a.vot")
    assert list(cubeflow.measure(result.cube, path, progress=False).catalog["id"]) == [1, 2, 3]


def test_marks_may_be_a_sextractor_list(tmp_path):
    names = [
        "NUMBER Running number",
        "ALPHA_J2000 Right ascension [deg]",
        "DELTA_J2000 Declination [deg]",
        "MARK",
    ]
    heading = [f"#   {number} {name}" for number, name in enumerate(names, 1)]
    (tmp_path / "a.cat").write_text("\n".join([*heading, "   1  53.16  -27.78 reject", ""]))
    assert list(read_marks(tmp_path / "a.cat")[0]["mark", "ra", "dec"]) == ["reject", 53.16, -27.78]
