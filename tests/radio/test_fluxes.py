"""Fluxes and widths where the data are not what a plain sum or the regressor expects."""

from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table

import cubeflow
from cubeflow import CubeflowError, Flag, Instrument
from tests.conftest import GALAXY

ARRAY = Instrument(pixel=2, uv_gaps=0.25, quiet_core=0.35, core_size=2.5)
PLACES = [{"x": x, "y": y, "z": z} for x in (40, 100) for y in (40, 100) for z in (40, 110)]
DISCS = [GALAXY | place | {"flux": 600, "hi_size": 22} for place in PLACES]


def find(cube, **options):
    return cubeflow.find(cube, progress=False, min_reliability=0.99, **options)


def measure(cube, positions=None, **options):
    return cubeflow.measure(cube, positions, progress=False, **options).catalog


@pytest.fixture(scope="module")
def dirty():
    return cubeflow.simulate_cube((150, 140, 140), DISCS, instrument=ARRAY, uncleaned=1)[0].compute()


def test_sidelobes_like_the_noises_correlation_are_found_and_allowed_for(dirty, tmp_path):
    found = find(dirty, output=tmp_path / "run").catalog
    assert found.meta["uncleaned"] > 0.6 and np.median(found["flux_mask"].data.data) < 0.8 * 600
    assert np.median(found["flux"].data.data) == pytest.approx(600, rel=0.12)
    assert cubeflow.open_run(tmp_path / "run").catalog.meta["uncleaned"] == found.meta["uncleaned"]


@pytest.mark.parametrize("psf", [None, ARRAY.dirty_beam()], ids=["alone", "with psf"])
def test_a_cleaned_cube_with_the_same_noise_is_left_alone(psf):
    found = find(
        cubeflow.simulate_cube((150, 140, 140), DISCS, instrument=ARRAY)[0].compute(), psf=psf
    ).catalog
    assert found.meta.get("uncleaned", 0) < 0.15
    assert np.median(found["flux"].data.data) == pytest.approx(600, rel=0.07)


def test_a_psf_file_corrects_masks_and_apertures(dirty, tmp_path):
    fits.writeto(
        path := tmp_path / "psf.fits", 0.2 * np.pad(ARRAY.dirty_beam(), ((3, 8), (5, 0)))[None, None]
    )
    run = find(dirty, psf=path)
    for catalog in (run.catalog, measure(dirty, mask=run, psf=path)):
        assert np.median(catalog["flux"].data.data) == pytest.approx(600, rel=0.12)
    points = [place | {"flux": 2000, "hi_size": 0, "rotation": 50} for place in PLACES]
    cube = cubeflow.simulate_cube((150, 140, 140), points, instrument=ARRAY, uncleaned=1)[0].compute()
    plain, corrected = (measure(cube, Table(PLACES), radius=12, psf=each)["flux"] for each in (None, path))
    assert plain.mean() < 0.8 * 2000 and corrected.mean() == pytest.approx(2000, rel=0.05)
    assert not len(find(dirty[70:80], psf=path).catalog)


def test_added_sources_have_the_cubes_dirty_beam(dirty):
    added = cubeflow.inject(dirty, count=6, flux_range=(500, 700), progress=False).sources
    assert np.ma.median(added["measured_flux"] / added["flux"]) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("psf", "message"),
    [
        (replace(ARRAY, pixel=1).dirty_beam(), "pixel grid"),
        (np.zeros((9, 9)), "no peak"),
        ("none.fits", "none"),
    ],
)
def test_a_wrong_psf_is_named(dirty, psf, message):
    with pytest.raises(CubeflowError, match=message):
        find(dirty, psf=psf)


def test_widths_follow_each_channels_beam():
    line = {"x": 30, "y": 30, "z": 48, "flux": 1500, "hi_size": 0, "rotation": 0, "dispersion": 50}
    cube, wide = (cubeflow.simulate_cube((96, 60, 60), [line], beam=beam)[0].compute() for beam in (7, 10.5))
    cube[47:50] = wide[47:50]
    cube = cube.assign_coords(
        {name: ("z", np.where(abs(cube.z - 48) < 2, 10.5, 7)) for name in ("beam_major", "beam_minor")}
        | {"beam_pa": 0 * cube.z}
    )
    (row,) = find(cube, networks=False).catalog
    assert (row["w50"], row["flux"]) == pytest.approx((2.355 * 50, 1500), rel=0.06)


@pytest.mark.parametrize(("name", "factor"), [("flux", 1e8), ("flux", 0.3), ("w20", 3), ("w20", 0.35)])
def test_a_regressor_that_the_mask_contradicts_is_not_believed(name, factor):
    cube = cubeflow.simulate_cube((96, 52, 60), [GALAXY | {"flux": 110, "hi_size": 20}])[0].compute()
    run = find(cube)
    assert run.catalog["measured_by"][0] == "net"
    for column in (f"{name}_net", f"{name}_net_err"):
        run.masks.peaks[column] *= factor
    (row,) = cubeflow.measure_sources(cube, run.masks, run.noise)
    assert row["flux"] == row["flux_mask"] and row["flag"] & Flag.OUT_OF_RANGE and row["w20"] < 500


def test_galaxies_beside_flagged_channels_keep_a_sane_flux():
    sources = [
        GALAXY | place | {"z": 46 + 2 * at, "x": 15 + 15 * at, "flux": 300} for at, place in enumerate(PLACES)
    ]
    cube = cubeflow.simulate_cube((150, 140, 140), sources)[0].compute()
    run = find(cube.where((cube.z < 45) | (cube.z > 70)))
    assert len(run.catalog) > 2 and run.masks.peaks["flux_net"].max() < 1000


def test_a_bare_position_grows_to_hold_a_resolved_galaxy():
    large = GALAXY | {"x": 50, "y": 50, "z": 100, "flux": 3000, "hi_size": 50, "rotation": 260}
    point = {"x": 15, "y": 15, "z": 100, "flux": 100, "hi_size": 0, "rotation": 50}
    cube = cubeflow.simulate_cube((200, 100, 100), [large, point])[0].compute()
    result = cubeflow.measure(cube, {"x": [50, 15, 85], "y": [50, 15, 15], "z": [100] * 3}, stack=True)
    found = result.catalog
    assert (abs(found["flux"] - [3000, 100, 0]) < 3 * found["flux_err"]).all() and found["flux_err"][0] < 150
    assert list(found["radius"][1:]) == pytest.approx([7, 7]) and list(found["width"][1:]) == [300, 300]
    assert result.mean["mean"][0] == pytest.approx(3100 / 3, rel=0.15)
    assert measure(cube, found["x", "y", "z"], radius=7, width=300)["flux"][0] < 1000


def test_an_aperture_does_not_grow_over_a_listed_neighbour():
    pair = [GALAXY | {"x": x, "y": 40, "flux": 2000, "hi_size": 36, "inclination": 20} for x in (33, 47)]
    cube, truth = cubeflow.simulate_cube((96, 80, 80), pair)
    found = measure(cube.compute(), truth["x", "y", "z"])
    assert (found["radius"] <= 7 * 2.8).all() and (found["flag"] & Flag.BLENDED).all()
