"""A zero level that changes along the band, and the emission that must not pass for one."""

import numpy as np
import pytest
from scipy import ndimage

import cubeflow
from tests.conftest import GALAXY
from tests.radio.test_flaws import assert_the_galaxy
from tests.radio.test_matched import RMS, assert_same_catalog, find, simulate

Z = np.arange(200)
LEVELS = {
    "drift": 0.2 * (Z / 199 - 0.5),
    "drift and offset": 0.3 - Z / 199,
    "weak step": 0.2 * (Z > 50),
    "strong step": -5.0 * (Z > 120),
    "weak wave": 0.05 * np.sin(Z / 12),
    "strong wave": 3 * np.sin(Z / 5),
    "sawtooth": 0.4 * (Z % 54) / 54,
    "random": np.random.default_rng(0).normal(0, 0.3, 200),
}


@pytest.fixture(scope="module")
def field():
    cube = simulate((200, 80, 80), [GALAXY | {"flux": 150}], seed=1)
    return cube, find(cube)


def plus(cube, level):
    return cube + (RMS * level[:, None, None]).astype("float32")


def cloud(peak):
    pattern = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(80, 80)), 8)
    return peak * RMS * np.exp(-(((Z[:, None, None] - 140) / 12) ** 2) + 0.5 * pattern / pattern.std())


@pytest.mark.parametrize("kind", LEVELS)
def test_the_level_is_measured_and_removed(field, kind):
    cube, clean = field
    result = cubeflow.find(plus(cube, LEVELS[kind]), progress=False)
    assert_the_galaxy(result.catalog, clean)
    assert np.sqrt(np.mean((result.noise.zero_level / RMS - LEVELS[kind]) ** 2)) < 0.04


def test_a_narrow_field_may_drift():
    cube = simulate((200, 36, 36), [GALAXY | {"x": 18, "y": 18, "flux": 150}])
    assert_the_galaxy(find(plus(cube, Z / 199 - 0.5)), find(cube), 0.06)


def test_a_ripple_with_blanks_for_any_tiling_and_in_a_reopened_run(field, tmp_path):
    cube, clean = field
    cube = plus(cube, LEVELS["sawtooth"]).where((cube.x + cube.y > 25) & (abs(cube.z - 110) > 9))
    result = cubeflow.find(cube, tmp_path / "run", progress=False)
    assert_the_galaxy(result.catalog, clean)
    assert_same_catalog(find(cube, tile=(77, 41, 53)), result.catalog)
    reopened = cubeflow.open_run(tmp_path / "run", cube=cube)
    np.testing.assert_array_equal(reopened.noise.zero_level, result.noise.zero_level)


@pytest.mark.parametrize(("peak", "wave"), [(2, 0), (20, 0), (2, 0.2)])
def test_a_cloud_across_the_field_keeps_its_flux_and_spares_the_galaxy(field, peak, wave):
    cube, clean = field
    result = cubeflow.find(plus(cube + cloud(peak), wave * np.sin(Z / 12)), progress=False)
    assert_the_galaxy(result.catalog[result.catalog["z"] < 90], clean, 0.05)
    assert abs(result.noise.zero_level[130:150].mean()) < 0.2 * peak * RMS


@pytest.mark.parametrize("seen", [lambda sky: sky - sky.mean((1, 2), keepdims=True), np.negative])
def test_an_interferometers_view_of_the_milky_way_spares_the_galaxy(field, seen):
    cube, clean = field
    found = find(cube + seen(cloud(5)))
    assert_the_galaxy(found[found["z"] < 90], clean, 0.07)


@pytest.mark.parametrize("flux", [500, 1500, 50_000])
def test_a_galaxy_that_fills_the_field_is_no_ripple(flux):
    large = GALAXY | {"x": 32, "y": 32, "z": 60, "flux": flux, "hi_size": 150, "inclination": 30}
    assert cubeflow.measure_noise(simulate((120, 64, 64), [large])).ripple is None


def test_the_bowl_around_a_galaxy_costs_it_no_flux():
    cube = simulate((120, 64, 64), [GALAXY | {"flux": 20_000, "hi_size": 30}])
    assert find(cube - cube.mean(("y", "x")))["flux"][0] == pytest.approx(find(cube)["flux"][0], rel=0.02)
