"""The mixture behind `reliability`, against peaks drawn from known populations."""

import numpy as np
import pytest
from scipy import stats

from cubeflow.detection.peak_odds import reliability

THRESHOLD = 4.3


def drawn(slope, seed):
    """Noise peaks of both signs from the Gaussian tail, then sources whose counts fall with `slope`."""
    rng = np.random.default_rng(seed)
    noise = stats.chi.isf(rng.random(4000) * stats.chi.sf(THRESHOLD, 3), 3) * np.repeat([1, -1], 2000)
    return np.r_[noise, THRESHOLD * (1 + rng.pareto(slope, 400))]


def rated(snr, **options):
    index = np.zeros(len(snr), int)
    return reliability(snr, (index, index), THRESHOLD, np.array([[2000.0]]), np.ones((1, 1)), **options)


@pytest.mark.parametrize("slope", [0.6, 1.5, 2.5])
def test_marginal_peaks_are_as_often_real_as_they_claim_whatever_the_counts(slope):
    chances = np.array([rated(drawn(slope, seed), slope_weight=10) for seed in range(12)])
    marginal = (chances > 0.2) & (chances < 0.8)
    assert marginal[:, 4000:].sum() / marginal.sum() == pytest.approx(chances[marginal].mean(), abs=0.07)


def test_a_mirrored_peak_is_rated_as_its_positive_twin_and_changes_no_other():
    snr = np.r_[drawn(1.5, 0), 5.2, -5.2]
    plain, mirrored = rated(snr), rated(snr, mirrored=True)
    assert plain[-1] == 0 and mirrored[-1] == pytest.approx(mirrored[-2], abs=0.01)
    np.testing.assert_allclose(mirrored[snr > 0], plain[snr > 0])
