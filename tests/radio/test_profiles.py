"""Peaks, the local noise, the ellipse, the fitted profile, and flags by name."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import cubeflow
from cubeflow.core.numerics.correlation import sum_variance
from cubeflow.radio.measure.flag_names import MEANINGS
from cubeflow.radio.measure.profile_fit import fit_profile
from tests.runs import search

WHITE, X = np.array([1.0, 0.0]), np.arange(80.0)


def busy(x, a, b, w, xe, xp, c):
    """As Westmeier et al. (2014) write it."""
    return (
        a
        / 4
        * (special.erf(b * (w + x - xe)) + 1)
        * (special.erf(b * (w - x + xe)) + 1)
        * (c * (x - xp) ** 2 + 1)
    )


def fit(spectrum, sigma=0.05, usable=X >= 0):
    return fit_profile(spectrum, np.full(len(spectrum), sigma), usable[: len(spectrum)], WHITE)


@given(st.floats(0.3, 0.9), st.floats(10, 28), st.floats(-5, 5), st.floats(0, 1.5), st.integers(0, 99))
def test_the_busy_fit_is_scipys(slope, half, lean, trough, seed):
    truth = 1, slope, half, 40.3, 40.3 + lean, (trough + 0.3) / half**2
    spectrum = busy(X, *truth) + np.random.default_rng(seed).normal(0, 0.03, len(X))
    ours, fine = fit(spectrum, 0.03), np.arange(0, 80, 0.002)
    curve = busy(fine, *optimize.curve_fit(busy, X, spectrum, truth)[0])
    halves, feet = (fine[curve > level * curve.max()][[0, -1]] for level in (0.5, 0.2))
    assert ours.kind == "busy"
    expected = [halves.mean(), curve.max(), 0.002 * curve.sum(), np.ptp(halves), np.ptp(feet)]
    np.testing.assert_allclose(ours.measures, expected, rtol=5e-3)


@pytest.mark.parametrize("curve", [np.exp(-0.5 * ((X - 33) / 6) ** 2), busy(X, 1, 0.5, 20, 40, 43, 0.002)])
def test_the_errors_are_the_scatter(curve):
    fits = [fit(curve + noise) for noise in np.random.default_rng(1).normal(0, 0.05, (300, len(X)))]
    errors = np.median([0.05 * np.linalg.norm(each.response, axis=1) for each in fits], axis=0)
    np.testing.assert_allclose(np.std([each.measures for each in fits], axis=0), errors, rtol=0.15)
    assert len({each.kind for each in fits[:20]}) == 1


def test_a_gaussian_has_its_closed_forms_across_flagged_channels():
    usable = abs(X - 31) > 1
    found = fit(3 * np.exp(-0.5 * ((X - 33.2) / 4) ** 2) * usable, usable=usable)
    widths = 8 * np.sqrt(2 * np.log([2, 5]))
    assert found.kind == "gaussian"
    np.testing.assert_allclose(found.measures, [33.2, 3, 12 * np.sqrt(2 * np.pi), *widths], rtol=1e-3)


@given(st.integers(1, 12), st.integers(0, 999))
def test_noise_gives_no_fit_or_a_finite_one(channels, seed):
    found = fit(np.random.default_rng(seed).normal(0.02, 0.05, channels))
    assert found is None or np.isfinite([*found.measures, *found.response.ravel()]).all()


def test_the_variance_of_a_sum_is_the_quadratic_form():
    weights, lags = np.random.default_rng(0).normal(size=7), np.array([1, 0.6, 0.2, 0.05])
    matrix = lags[np.minimum(abs(np.subtract.outer(*[np.arange(7)] * 2)), 3)]
    assert sum_variance(weights, lags) == pytest.approx(weights @ matrix @ weights)


def test_the_columns_against_the_cube(galaxy):
    cube, truth = galaxy
    result = search(cube[:, :, 27:], None, continuum=False)
    assert "SKY_EDGE" in result.catalog["flags"][0].split("|") and set(MEANINGS) == set(cubeflow.Flag)
    result = search(cube, None, continuum=False)
    (row,), source = result.catalog, result.source(1, subtract=True)
    assert row["peak_voxel"] == pytest.approx(float(cube.max()), rel=0.01)
    assert row["rms"] == pytest.approx(float(cube[:20].std()), rel=0.05)
    assert row["peak_flux"] == pytest.approx(source.spectrum["flux_density"].max(), rel=1e-4)
    assert row["peak_fit"] == pytest.approx(source.spectrum["fit"].max(), rel=0.02)
    assert (row["profile"], row["w20_fit"]) == ("busy", pytest.approx(truth["w20"], rel=0.06))
    assert row["flux_fit"] == pytest.approx(truth["flux"], rel=0.05)
    assert row["freq_fit"] == pytest.approx(truth["freq"], abs=15e3)
    assert row["ell_pa"] == pytest.approx(truth["pa"], abs=3)
    assert row["ell_major"] == pytest.approx(np.hypot(row["major"], 7), rel=0.01)
    assert row["ell_minor"] == pytest.approx(
        np.hypot(row["major"] * np.sqrt(0.25 * 0.96 + 0.04), 7), rel=0.08
    )


def test_moments_1_and_2_are_in_km_s_unless_refused(galaxy):
    result = search(galaxy[0], None, continuum=False)
    usual, speeds, own = (result.moments(velocity=choice) for choice in (None, True, False))
    assert (usual["moment1"].units, usual["moment2"].units, own["moment1"].units) == (
        "km s-1",
        "km s-1",
        "Hz",
    )
    assert usual["moment0"].identical(own["moment0"])
    np.testing.assert_allclose(usual["moment1"], speeds["moment1"], atol=0.1)
