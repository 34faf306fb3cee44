"""The maps of a simulated disc against those of the same disc without noise."""

from dataclasses import replace

import numpy as np
import pytest

import cubeflow
from cubeflow.detection.moment_sums import add_sums, add_voxels, empty_sums, moment_maps

DISC = {"x": 32, "y": 32, "z": 30, "flux": 9000, "hi_size": 100, "rotation": 130, "inclination": 50, "pa": 40}
SHAPE = (60, 64, 64)


@pytest.fixture(scope="module")
def result():
    cube = cubeflow.simulate_cube(SHAPE, [DISC])[0].compute()
    return cubeflow.find(cube, progress=False, networks=False).select(0)


@pytest.fixture(scope="module")
def model():
    return cubeflow.simulate_cube(SHAPE, [DISC], rms=0)[0].compute()


def moments_of(values, velocity):
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = np.tensordot(velocity, values, 1) / values.sum(0)
        return mean, np.sqrt((values * (velocity[:, None, None] - mean) ** 2).sum(0) / values.sum(0))


def test_the_tight_mask_gives_far_better_velocities_than_the_wide_one(result, model):
    maps, velocity = (
        result.moments(velocity=True),
        result.product_maker(velocity=True).calibration.axis.values,
    )
    inside = model.values.sum(0) > 0.15 * model.values.sum(0).max()
    mean, dispersion = (each[inside] for each in moments_of(model.values, velocity))
    wide = moments_of(result.cube.values * (result.mask.values > 0), velocity)[0][inside]
    assert np.nanstd(maps["moment1"].values[inside] - mean) < np.std(wide - mean) / 3
    assert np.isnan(maps["moment2"].values[inside]).mean() < 0.02
    assert np.nanmedian(maps["moment2"].values[inside] / dispersion) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("hanning", [False, True])
def test_errors_are_the_scatter_over_draws_of_the_noise(result, model, hanning):
    noises = [cubeflow.simulate_cube(SHAPE, [], seed=seed, hanning=hanning)[0].values for seed in range(10)]
    result = replace(result, noise=cubeflow.measure_noise(model.copy(data=noises[0])))
    draws = [replace(result, cube=model.copy(data=model.values + noise)).moments() for noise in noises]
    inside = model.values.sum(0) > 0.3 * model.values.sum(0).max()
    for name in ("moment1", "moment2"):
        values, errors = ([maps[key].values[inside] for maps in draws] for key in (name, f"{name}_err"))
        assert 0.8 < np.nanmedian(np.std(values, 0, ddof=1) / np.mean(errors, 0)) < 1.25, name


def test_column_density_follows_the_brightness_temperature(result):
    maps, (row,) = result.moments(), result.catalog
    # N = 2.33e20 (1 + z)⁴ S / (Jy Hz) × arcsec² / (a b) for a beam of a × b.
    expected = 2.33e20 * (1 + row["redshift"]) ** 4 * maps["moment0"].values / 7**2
    bright = maps["snr"].values > 10
    np.testing.assert_allclose(maps["column_density"].values[bright], expected[bright], rtol=0.01)
    assert (
        "column_density" not in cubeflow.find(result.cube, progress=False, rest_frequency="1.6 GHz").moments()
    )


@pytest.mark.parametrize("seed", range(3))
def test_sums_about_any_origins_add_up(seed):
    rng = np.random.default_rng(seed)
    values, sigma = rng.uniform(1, 2, (2, 12, 3, 4))
    mask, channels = rng.random(values.shape) < 0.7, np.array([np.arange(12.0), *rng.uniform(1, 2, (2, 12))])
    total, whole = empty_sums((3, 4)), empty_sums((3, 4))
    add_voxels(whole, values, sigma, mask, mask, channels)
    for z, origin in ((slice(0, 5), 2.0), (slice(5, 12), 30.0)):
        add_voxels(sums := empty_sums((3, 4), origin), values[z], sigma[z], mask[z], mask[z], channels[:, z])
        add_sums(total, sums)
    for name, expected in moment_maps(whole).items():
        np.testing.assert_allclose(moment_maps(total)[name], expected, rtol=1e-6)
