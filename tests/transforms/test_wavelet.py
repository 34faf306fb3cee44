"""The 2D-1D transform and its noise, against SciPy and PyWavelets."""

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow import CubeflowError, inverse_wavelet_transform, measure_wavelet_noise, wavelet_transform
from tests.transforms import wavelet_reference as reference


def white(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 24), st.integers(1, 24)),
    scales=st.integers(1, 4),
    levels=st.integers(0, 5),
    parts=st.tuples(*[st.floats(1, 3)] * 3),
)
def test_any_shape_and_tiling_matches_the_reference_and_inverts(shape, scales, levels, parts):
    values, tile = white(*shape), np.ceil(np.divide(shape, parts))
    coefficients = wavelet_transform(values, scales=scales, levels=levels, tile=tile).compute()
    np.testing.assert_allclose(
        coefficients, reference.transform(values.astype(float), scales, levels), atol=1e-5
    )
    np.testing.assert_allclose(inverse_wavelet_transform(coefficients, tile=tile), values, atol=1e-5)


def test_tiles_far_smaller_than_the_cube_match_the_reference():
    values = white(300, 80, 75)
    coefficients = wavelet_transform(values, tile=(101, 40, 38)).compute()
    np.testing.assert_allclose(coefficients, reference.transform(values), atol=1e-5)
    np.testing.assert_allclose(inverse_wavelet_transform(coefficients, tile=(37, 80, 75)), values, atol=1e-5)


def test_a_round_trip_is_lazy_and_keeps_blanks_and_coordinates(galaxy):
    cube = galaxy[0].where((galaxy[0].x > 4) & (galaxy[0].z != 9))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("building computed something")):
        coefficients = wavelet_transform(cube.chunk({"z": 40}))
        restored = inverse_wavelet_transform(coefficients)
    assert np.isfinite(coefficients).all()
    np.testing.assert_allclose(restored, cube, atol=1e-9)
    assert restored.cubeflow.header == cube.cubeflow.header
    assert restored.attrs["units"] == cube.attrs["units"]


def test_the_inverse_takes_a_selection_of_bands():
    values = white(40, 20, 20)
    coefficients, parts = wavelet_transform(values), reference.starlet(values, 4)
    np.testing.assert_allclose(inverse_wavelet_transform(coefficients.sel(scale=2)), parts[1], atol=1e-5)
    smooth = inverse_wavelet_transform(coefficients.sel(scale=[4, 5]).where(coefficients.level > 1))
    expected = reference.spectral(parts[3] + parts[4], 1)
    expected[1::2] = 0
    np.testing.assert_allclose(smooth, reference.inverse_spectral(expected, 1), atol=1e-5)


def test_the_inverse_refuses_what_it_cannot_invert(galaxy):
    with pytest.raises(CubeflowError, match="must come from wavelet_transform"):
        inverse_wavelet_transform(galaxy[0])
    with pytest.raises(CubeflowError, match="all their channels"):
        inverse_wavelet_transform(wavelet_transform(galaxy[0]).isel(z=slice(3, None)))


@pytest.fixture(scope="module")
def empty():
    return cubeflow.simulate_cube((160, 100, 100), 0, hanning=True)[0].compute()


@pytest.fixture(scope="module")
def sigma(empty):
    return measure_wavelet_noise(empty, scales=3, levels=3)


def ratio(cube, sigma):
    return (measure_wavelet_noise(cube, scales=3, levels=3) / sigma).values


def test_noise_is_the_scatter_of_each_band(empty, sigma):
    coefficients = np.array(reference.transform(empty.values, 3, 3))[:, :, 14:-14, 14:-14]
    for level in range(1, 5):
        planes = sigma.level.values == level
        scatter = np.sqrt((coefficients[:, planes] ** 2).mean(axis=(1, 2, 3)))
        np.testing.assert_allclose(sigma.values[:, planes].mean(1), scatter, rtol=0.08)


def test_noise_joins_across_sections_and_patches():
    values = white(530, 270, 20) * np.linspace(1, 3, 530, dtype="float32")[:, None, None]
    expected = reference.noise(reference.transform(values, 1, 2))
    found = measure_wavelet_noise(values, scales=1, levels=2).values / expected
    assert abs(np.median(found, axis=1) - 1).max() < 0.04
    assert abs(found - 1).max() < 0.25


def test_noise_follows_one_noisy_channel(empty, sigma):
    found = ratio(empty * np.where(empty.z == 81, 20, 1)[:, None, None], sigma)
    assert found[:, 81].min() > 10
    assert abs(found[:, :40] - 1).max() < 0.2


def test_noise_follows_a_ripple_that_spares_the_finest_scale(empty, sigma):
    cube = empty.copy()
    cube[81] += 3e-5 * np.sin(np.arange(100) / 8)
    found = ratio(cube, sigma)
    assert found[0, 81] < 1.1
    assert found[-1, 81] > 10


@pytest.mark.parametrize("flag", [0, np.nan, np.inf])
def test_flagged_voxels_do_not_lower_the_noise(empty, sigma, flag):
    found = ratio(empty.where((empty.x > 60) & (abs(empty.z - 80) > 20), flag), sigma)
    assert abs(np.median(found, axis=1) - 1).max() < 0.12


def test_a_galaxy_that_fills_the_cube_is_not_taken_for_noise():
    giant = {"x": 30, "y": 25, "z": 47, "flux": 9000, "hi_size": 80, "rotation": 110, "inclination": 60}
    cube, empty = (cubeflow.simulate_cube((96, 52, 60), each, seed=1)[0].compute() for each in ([giant], 0))
    plain = reference.noise(reference.transform(cube.values)) / measure_wavelet_noise(empty)
    assert plain.max() > 50
    assert (measure_wavelet_noise(cube) / measure_wavelet_noise(empty)).max() < 3


def test_noise_needs_data():
    with pytest.raises(CubeflowError, match="blank or zero"):
        measure_wavelet_noise(np.zeros((8, 8, 8)))
