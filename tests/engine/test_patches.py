"""Noise is sampled where a mostly blank sky has data."""

import numpy as np
import pytest
from scipy import stats

import cubeflow


@pytest.fixture(scope="module", params=[(400, 420), (530, 700)], ids=str)
def corner(request):
    """Unit noise that no fixed patch reaches, and the same without the blank sky around it."""
    cube = np.full((16, *request.param), np.nan, "float32")
    cube[:, -50:, :50] = np.random.default_rng(0).standard_normal((16, 50, 50))
    return cube, cube[:, -50:, :50]


def test_the_null_hypothesis_and_its_threshold(corner):
    null = cubeflow.fit_null(corner[0], pool=16)
    np.testing.assert_allclose(null.parameters, [[0, 1]] * 16, atol=0.1)
    assert cubeflow.likelihood_threshold(corner[0], 0.9) == pytest.approx(stats.norm.ppf(0.9), abs=0.03)


def test_the_wavelet_noise_and_the_denoiser(corner):
    wide, tight = (cubeflow.measure_wavelet_noise(each, scales=2, levels=1) for each in corner)
    np.testing.assert_allclose(wide.median("z"), tight.median("z"), rtol=0.15)
    assert cubeflow.denoise(corner[0], scales=2, levels=1).std() < 0.1
