import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage

import cubeflow
from cubeflow import CubeflowError
from cubeflow.core.numerics.correlation import binned_covariance, window_variance
from cubeflow.core.numerics.filters import correlate
from cubeflow.radio.noise.block_statistics import block_levels

RMS = 30e-6


@pytest.fixture(scope="module")
def empty():
    return cubeflow.simulate_cube((128, 96, 96), 0, seed=2)[0].compute()


def sigma_of(cube, noise):
    relative = 1 if noise.relative is None else noise.relative.values
    return cube.copy(data=relative / noise.divide(np.ones(cube.shape, "float32"), (0, 0, 0)))


def test_channels_rfi_and_flags(empty):
    level = 1 + np.arange(128) / 256
    level[[40, 41, 90]] *= [8, 30, 1.5]
    cube = empty * level[:, None, None]
    cube[7], cube[100], cube[101], cube[55, :60] = 0, np.nan, -3e-9, np.nan
    channel = cubeflow.measure_noise(cube).channel
    assert np.flatnonzero(np.isnan(channel)).tolist() == [7, 100, 101]
    good = np.isfinite(channel)
    np.testing.assert_allclose(channel[good], RMS * level[good], rtol=0.1)
    assert np.median(channel[good] / level[good]) == pytest.approx(RMS, rel=0.015)


@pytest.mark.parametrize("blank", [np.nan, 0])
def test_the_field_rises_to_a_rim(empty, blank):
    radius2 = ((empty.x - 48) ** 2 + (empty.y - 48) ** 2) / 46**2
    pattern = (5**radius2).where(radius2 < 1)
    cube = (empty * pattern).fillna(blank)
    ratio = sigma_of(cube, cubeflow.measure_noise(cube)) / (RMS * pattern)
    assert np.nanpercentile(abs(ratio - 1), 98) < 0.1


def test_the_field_may_change_along_the_band():
    cube = cubeflow.simulate_cube((512, 64, 64), 0)[0].compute()
    pattern = 1 + (cube.z / 512) * (cube.x / 64)
    ratio = sigma_of(cube * pattern, cubeflow.measure_noise(cube * pattern)) / (RMS * pattern)
    assert np.nanpercentile(abs(ratio - 1), 95) < 0.07


@pytest.mark.parametrize("name", ["weights", "gain"])
def test_a_given_pattern_may_be_as_sharp_as_it_likes(empty, name):
    pattern = np.random.default_rng(0).uniform(1, 6, empty.shape[1:])
    cube = empty * pattern
    noise = cubeflow.measure_noise(cube, **{name: pattern**-2 if name == "weights" else 1 / pattern})
    assert np.percentile(abs(sigma_of(cube, noise) / pattern / RMS - 1), 98) < 0.05


def test_correlations_match_the_closed_forms():
    cube = cubeflow.simulate_cube((128, 128, 128), 0, beam=11.2, quiet_core=0, hanning=True)[0].compute()
    noise = cubeflow.measure_noise(cube)
    np.testing.assert_allclose(noise.spectral_correlation, [1, 2 / 3, 1 / 6, 0], atol=0.015)
    centre = len(noise.sky_correlation) // 2
    np.testing.assert_allclose(
        noise.sky_correlation[centre, centre:][:8], 0.5 ** (np.arange(8) / 2) ** 2, atol=0.015
    )
    no_beam = cubeflow.open_cube(cube, cards={"BMAJ": -1})
    assert cubeflow.measure_noise(no_beam).beam_pixels == pytest.approx(4 / 1.2, rel=0.05)


def test_a_pattern_common_to_all_channels_is_a_floor(empty):
    cube = empty + 0.4 * cubeflow.simulate_cube((1, 96, 96), 0, seed=9)[0].values
    assert cubeflow.measure_noise(cube, continuum=False).spectral_correlation[-1] == pytest.approx(
        0.16 / 1.16, abs=0.03
    )


def test_a_galaxy_that_fills_the_cube():
    big = {"x": 24, "y": 24, "z": 24, "flux": 6e4, "hi_size": 100, "rotation": 190, "inclination": 50}
    cube = cubeflow.simulate_cube((48, 48, 48), [big], seed=4)[0].compute()
    assert cube.std() > 5 * RMS
    noise = cubeflow.measure_noise(cube)
    assert len(noise.continuum) == noise.offset == 0
    assert np.nanpercentile(abs(sigma_of(cube, noise) / RMS - 1), 98) < 0.15


@pytest.mark.parametrize("scale", [1e-14, 1e20])
def test_any_scale_of_values(empty, scale):
    expected = scale * cubeflow.measure_noise(empty).channel
    np.testing.assert_allclose(cubeflow.measure_noise(empty * scale).channel, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("edit", "message"), [(lambda c: c * np.nan, "no data"), (lambda c: c * 0, "no data"), (abs, "negative")]
)
def test_a_cube_without_noise_is_refused(empty, edit, message):
    with pytest.raises(CubeflowError, match=message):
        cubeflow.measure_noise(edit(empty), continuum=False)


@given(st.integers(0, 2**32), st.integers(1, 12), st.integers(1, 3), st.integers(1, 2), st.integers(1, 150))
def test_correlate_is_scipys(seed, radius, terms, step, columns):
    rng = np.random.default_rng(seed)
    block, taps = rng.standard_normal((2, 9, columns), "float32"), rng.normal(size=(2, terms, 2 * radius + 1))
    expected = ndimage.correlate(block, (taps[0].T @ taps[1])[None], mode="constant")[:, ::step, ::step]
    np.testing.assert_allclose(correlate(block, *taps, step), expected, atol=1e-4)


@given(st.integers(-3, 20), st.integers(1, 25))
def test_window_variance_is_the_quadratic_form(start, width):
    weights = np.random.default_rng(0).uniform(size=20)
    window = weights * ((np.arange(20) >= start) & (np.arange(20) < start + width))
    expected = window @ linalg.toeplitz([1, 0.6, 0.2, *[0.05] * 17]) @ window
    variance = window_variance(
        weights, np.array([1, 0.6, 0.2, 0.05]), np.array(start), np.array(start + width)
    )
    assert variance == pytest.approx(expected)


def test_binned_covariance_is_that_of_binned_noise(empty):
    cells = empty.coarsen(y=3, x=3).sum().values / RMS
    covariance = binned_covariance(cubeflow.measure_noise(empty).sky_correlation, 3)
    centre = len(covariance) // 2
    expected = [(cells**2).mean(), (cells[..., 1:] * cells[..., :-1]).mean()]
    np.testing.assert_allclose(covariance[centre, centre:][:2], expected, rtol=0.05)


def test_a_radio_stage_refuses_an_optical_cube_and_foreign_noise(empty):
    optical = cubeflow.simulate_field((64, 16, 16), 0)[0]
    noise = cubeflow.measure_noise(empty[:32])
    for cube, model, message in (optical, noise, "for radio"), (empty, 1.0, "float"), (empty, noise, "shape"):
        with pytest.raises(CubeflowError, match=message):
            cubeflow.find_peaks(cube, model)


@given(st.integers(0, 2**32))
def test_a_planes_level_is_the_mean_depth_of_its_finite_negatives(seed):
    rng = np.random.default_rng(seed)
    block = rng.normal(size=(3, *rng.integers(20, 90, 2))).astype("float32")
    for value in (0, np.nan, np.inf, -np.inf):
        block[rng.random(block.shape) < 0.02] = value
    block[2, 0, 7] = -1e6
    data = np.where(np.isfinite(block), block, 0)
    level, negatives, good, extreme = block_levels(block)[0]
    np.testing.assert_array_equal([negatives, good], [(data < 0).sum((1, 2)), (data != 0).sum((1, 2))])
    np.testing.assert_array_equal(extreme, abs(data).max((1, 2)))
    depths = -data.clip(-6.4, 0).sum((1, 2)) / negatives  # the bad voxel counts as eight mean depths
    np.testing.assert_allclose(level[:2], depths[:2], rtol=1e-5)
    assert level[2] == pytest.approx(depths[2], rel=0.01)
