"""Whitening, the max-test and its thresholds, against closed forms and other libraries."""

import dask
import numpy as np
import pytest
from astropy.stats import sigma_clipped_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from cubeflow import CubeflowError
from cubeflow.optical.selfi.max_test import max_test
from cubeflow.transforms.whiten import measure_planes, whiten


def smooth_noise(shape, seed):
    noise = ndimage.gaussian_filter(
        np.random.default_rng(seed).standard_normal(shape, "f4"), 1.2, mode="wrap"
    )
    return noise / noise.std()


def refuse(*args, **kwargs):
    raise AssertionError("something was computed")


def test_whitening_ignores_sources_and_blanks():
    rng = np.random.default_rng(0)
    mean, sigma = rng.normal(0, 5, 40), rng.uniform(0.5, 8, 40)
    cube = rng.normal(mean[:, None, None], sigma[:, None, None], (40, 120, 130))
    cube[:, 20:40, 20:40] += 1000
    cube[:, :5], cube[7], cube[9] = np.nan, np.nan, 0
    planes, good = measure_planes(cube), ~np.isin(np.arange(40), [7, 9])
    np.testing.assert_allclose(planes["sigma"][good], sigma[good], rtol=0.03)
    np.testing.assert_allclose(((planes["mean"] - mean) / sigma)[good], 0, atol=0.04)
    # Astropy does not correct for the clipped tails.
    assert planes["sigma"][0] == pytest.approx(
        sigma_clipped_stats(cube[0, 5:], maxiters=30)[2] / 0.985, rel=0.005
    )
    white = whiten(cube).values
    assert np.isnan(white[~good]).all()
    np.testing.assert_allclose(white[good, 50:].std((1, 2)), 1, atol=0.03)
    np.testing.assert_array_equal(white, whiten(cube, planes=planes, tile=(7, 50, 60)))


def test_whitening_a_small_filtered_field_adds_no_scatter():
    assert measure_planes(smooth_noise((300, 24, 24), 1))["sigma"].std() < 0.06  # one plane's error is 0.09


def test_a_mosaic_is_whitened_from_patches():
    cube = np.random.default_rng(2).normal(4, 2, (3, 400, 1100)).astype("f4")
    np.testing.assert_allclose(measure_planes(cube).to_array(), [[4] * 3, [2] * 3], rtol=0.02)


def test_nothing_is_read_until_it_is_asked_for():
    with dask.config.set(scheduler=refuse):
        test = max_test(whiten(smooth_noise((9, 9, 9), 3)))
    assert test.maximum.shape == (9, 9)


@pytest.mark.parametrize("rate", [0.002, 0.015, 0.1])
def test_the_false_alarm_rate_is_the_one_asked_for(rate):
    rng = np.random.default_rng(4)
    white = max_test(rng.standard_normal((50, 300, 300), "f4"), false_alarm=rate)
    assert white.threshold == pytest.approx(stats.norm.ppf((1 - rate) ** (1 / 50)), abs=0.05)
    # Symmetry is all that it needs: here the noise is correlated and heavy-tailed.
    test = max_test(np.sinh(smooth_noise((30, 500, 500), 5)), false_alarm=rate)
    assert (test.proposition > 0).mean() == pytest.approx(rate, abs=0.015 * rate**0.5)
    assert stats.kstest(test.p_values.ravel(), "uniform").statistic < 0.015


def test_the_false_discovery_rate_is_held():
    rng, shares, found = np.random.default_rng(6), [], []
    for _ in range(10):
        cube = rng.standard_normal((30, 100, 100), "f4")
        cube[11, :10] += 4
        passed = max_test(cube, false_discovery=0.1).proposition > 0
        shares.append(passed[10:].sum() / passed.sum())
        found.append(passed[:10].mean())
    assert np.mean(shares) == pytest.approx(0.09, abs=0.015)
    assert min(found) > 0.55
    assert not max_test(cube[12:], false_discovery=0.1).proposition.any()


def test_excluded_spectra_do_not_raise_the_threshold():
    cube = smooth_noise((30, 60, 60), 7)
    clean, stars = max_test(cube).threshold, np.zeros((60, 60), bool)
    stars[:12, :12] = True
    cube[:, stars] *= 20
    assert max_test(cube).threshold > 10
    assert max_test(cube, exclude=stars).threshold == pytest.approx(clean, abs=0.1)


@given(tile=st.tuples(st.integers(4, 22), st.integers(8, 33), st.integers(8, 36)))
def test_the_maps_and_peaks_are_numpys_for_any_tiling(tile):
    cube = 1.6 * smooth_noise((20, 30, 34), 8)
    cube[:, 3, 4] = cube[5] = np.nan
    test, low = max_test(cube, false_alarm=0.3, tile=tile), np.nan_to_num(cube, nan=-99)
    blank = np.where(np.isnan(cube).all(0), np.nan, 0)
    np.testing.assert_array_equal(test.maximum, low.max(0) + blank)
    np.testing.assert_array_equal(test.argmax, low.argmax(0) + blank)
    np.testing.assert_array_equal(test.minimum, np.nan_to_num(cube, nan=99).min(0) + blank)
    peaks = test.peaks[test.peaks["snr"] > 0]
    expected = np.argwhere((low == ndimage.maximum_filter(low, 3)) & (low > max(test.threshold, 3)))
    assert len(expected) > 3
    np.testing.assert_array_equal(np.transpose([peaks[axis] for axis in "zyx"]), expected)


def test_the_proposition_map_has_three_classes():
    cube = np.random.default_rng(9).uniform(-1, 1, (20, 20, 20))
    cube[4, 7:10, 11:14], cube[4, 8, 12] = 5, 6
    test = max_test(cube)
    np.testing.assert_array_equal(test.proposition[7:10, 11:14], [[1, 1, 1], [1, 2, 1], [1, 1, 1]])
    assert (test.proposition[test.maximum <= test.threshold] == 0).all()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda cube: max_test(cube, false_alarm=1.5), "between 0 and 1"),
        (lambda cube: max_test(cube, false_alarm=0.1, false_discovery=0.1), "not both"),
        (lambda cube: max_test(cube, exclude=np.ones(3)), "field's shape"),
        (lambda cube: max_test(cube * np.nan).threshold, "no data"),
        (lambda cube: whiten(cube, clip=1), "at least 2"),
        (lambda cube: whiten(cube, planes=measure_planes(cube[:3])), "5 planes"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises(CubeflowError, match=words):
        call(smooth_noise((5, 8, 8), 10))


@pytest.mark.parametrize("rate", ["false_alarm", "false_discovery"])
def test_a_ceiling_lets_a_line_past_deep_troughs(rate):
    cube = np.random.default_rng(0).normal(size=(50, 20, 20))
    cube[10, :, :3], cube[30, 12, 12] = -20, 8
    assert not max_test(cube, **{rate: 0.05}).proposition.any()
    assert np.argwhere(max_test(cube, ceiling=6, **{rate: 0.05}).proposition).tolist() == [[12, 12]]
    with pytest.raises(CubeflowError, match="ceiling"):
        max_test(cube, ceiling=np.nan)
