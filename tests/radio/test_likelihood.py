"""Noise models, the joint likelihood and its threshold, against scipy.stats and fresh draws."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cubeflow

SHAPE = (12, 100, 110)
LOCATION, SCALE = np.linspace(-1, 2, SHAPE[0]), np.geomspace(0.5, 6, SHAPE[0])
REFERENCES = {"gauss": stats.norm, "landau": stats.moyal, stats.gumbel_r: stats.gumbel_r}


def draw(distribution, seed=0):
    values = distribution.rvs(size=SHAPE, random_state=seed) * SCALE[:, None, None] + LOCATION[:, None, None]
    return values.astype("float32")


@pytest.mark.parametrize("model", REFERENCES, ids=["gauss", "landau", "own"])
def test_each_channel_gets_its_own_parameters_despite_a_bright_source(model):
    cube = draw(REFERENCES[model])
    cube[:, :8, :8] += 1000
    null = cubeflow.fit_null(cube, model)
    np.testing.assert_allclose(null.parameters[:, 1], SCALE, rtol=0.04)
    np.testing.assert_allclose((null.parameters[:, 0] - LOCATION) / SCALE, 0, atol=0.06)
    np.testing.assert_allclose((null.modes - null.parameters[:, 0]) / SCALE, 0, atol=0.005)
    assert not null.borrowed.any()


@pytest.mark.parametrize("model", REFERENCES, ids=["gauss", "landau", "own"])
@pytest.mark.parametrize("window", [1, 4, 5, 30])
def test_the_likelihood_is_the_product_of_scipys_densities(model, window):
    reference = REFERENCES[model]
    null, cube = cubeflow.fit_null(draw(reference), model), draw(reference, 1)[:, :3, :4]
    cube[5, 1, 1] = np.nan
    expected = np.empty(cube.shape)
    for z, y, x in np.ndindex(cube.shape):
        channels = np.arange(max(z - window // 2, 0), min(z - window // 2 + window, len(cube)))
        loc, scale = null.parameters[channels].T
        ratio = reference.pdf(np.fmax(cube[channels, y, x], loc), loc, scale) / reference.pdf(loc, loc, scale)
        expected[z, y, x] = -np.log10(ratio.prod())
    expected[5, 1, 1] = np.nan
    np.testing.assert_allclose(cubeflow.joint_likelihood(cube, null, window=window), expected, atol=1e-4)


@given(unit=st.floats(-8, 8), model=st.sampled_from(["gauss", "landau"]))
def test_the_likelihood_does_not_depend_on_the_unit(unit, model):
    cube = draw(stats.moyal)[:6, :30, :30]
    first, second = (
        cubeflow.joint_likelihood(c, cubeflow.fit_null(c, model)) for c in (cube, cube * 10**unit)
    )
    np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-4)


def test_the_threshold_of_one_gaussian_channel_is_its_quantile():
    cube = draw(stats.norm)
    likelihood = cubeflow.joint_likelihood(cube, cubeflow.fit_null(cube), window=1)
    for reject in (0.9, 0.997):
        expected = stats.norm.ppf(reject) ** 2 / 2 / np.log(10)
        assert cubeflow.likelihood_threshold(likelihood, reject) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("model", ["gauss", "landau"])
def test_the_automatic_threshold_rejects_997_in_1000_of_fresh_noise(model):
    cube, fresh = (draw(REFERENCES[model], seed) for seed in (0, 1))
    null = cubeflow.fit_null(cube, model)
    threshold = cubeflow.likelihood_threshold(cubeflow.joint_likelihood(cube, null))
    passed = (cubeflow.joint_likelihood(fresh, null).values > threshold).mean()
    assert passed == pytest.approx(0.003, abs=0.0008)


@pytest.mark.parametrize("model", ["gauss", "landau"])
def test_sparse_and_blank_channels_borrow_from_the_nearest(model):
    cube = np.maximum(draw(stats.norm) - LOCATION[:, None, None], 0)
    cube[3], cube[4], cube[11] = 0, np.nan, 0
    cube[3, 0, :5] = 1e-6
    null = cubeflow.fit_null(cube, model)
    assert np.flatnonzero(null.borrowed).tolist() == [3, 4, 11]
    np.testing.assert_array_equal(null.parameters[[3, 4, 11]], null.parameters[[2, 5, 10]])
    assert cubeflow.joint_likelihood(cube, null, window=1)[3].max() < 0.01


@pytest.mark.parametrize("model", ["gauss", "landau"])
@pytest.mark.parametrize("x", [5, 300], ids=["outside the sample", "inside it"])
def test_a_cube_of_zeros_gives_up_its_one_source(model, x):
    cube = np.zeros((20, 8, 600), "float32")
    cube[9:12, 4, x] = [1e-5, 3e-5, 2e-5]
    likelihood = cubeflow.joint_likelihood(cube, cubeflow.fit_null(cube, model), window=3)
    assert np.isfinite(likelihood).all()
    (island,) = cubeflow.find_islands(likelihood, cubeflow.likelihood_threshold(likelihood))
    assert (island["x"], island["y"], island["z"]) == (x, 4, pytest.approx(10, abs=1))


def test_pooled_channels_share_the_fit_of_their_joint_sample():
    cube = draw(stats.uniform)[:, :20, :20]
    null = cubeflow.fit_null(cube, pool=3)
    expected = np.repeat([stats.norm.fit(run) for run in cube.reshape(4, -1)], 3, axis=0)
    np.testing.assert_allclose(null.parameters, expected, rtol=1e-5)


def test_the_fit_and_threshold_do_not_depend_on_chunks():
    cube, _ = cubeflow.simulate_cube((270, 12, 530), 0)
    results = []
    for each in (cube.compute(), cube.compute().chunk({"z": 50, "y": 5, "x": 111})):
        null = cubeflow.fit_null(each)
        results.append(
            [*null.parameters.flat, cubeflow.likelihood_threshold(cubeflow.joint_likelihood(each, null))]
        )
    assert results[0] == results[1]


def test_every_source_on_a_line_of_sight_is_kept():
    channels = [100, 400, 700]
    sources = [{"x": 20, "y": 20, "z": z, "flux": 200 + z, "hi_size": 8, "rotation": 60} for z in channels]
    binned = cubeflow.rebin(cubeflow.simulate_cube((800, 40, 40), sources)[0], {"z": 10})
    islands = cubeflow.find_islands(cubeflow.joint_likelihood(binned, cubeflow.fit_null(binned)), 12)
    np.testing.assert_allclose(np.sort(binned.z[islands["z"].data]), channels, atol=25)


def test_bad_arguments_are_named():
    cube = draw(stats.norm)
    null = cubeflow.fit_null(cube)
    for text, call in {
        "model must be .* not 'cauchy'": lambda: cubeflow.fit_null(cube, "cauchy"),
        "model must be .* not 3": lambda: cubeflow.fit_null(cube, 3),
        "pool .* not 0": lambda: cubeflow.fit_null(cube, pool=0),
        "blank wherever its noise": lambda: cubeflow.fit_null(cube * np.nan),
        "window .* not 2.5": lambda: cubeflow.joint_likelihood(cube, null, window=2.5),
        "12 channels, and the cube has 5": lambda: cubeflow.joint_likelihood(cube[:5], null),
        "null must come from fit_null": lambda: cubeflow.joint_likelihood(cube, "gauss"),
        "reject .* not 99.7": lambda: cubeflow.likelihood_threshold(cube, 99.7),
        "likelihood is blank": lambda: cubeflow.likelihood_threshold(cube * np.nan),
    }.items():
        with pytest.raises(cubeflow.CubeflowError, match=text):
            call()
