"""The wavelet denoiser. The contract suite also runs it, with the noise given."""

import threading
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow import CubeflowError, denoise, measure_wavelet_noise
from cubeflow.engine.graph import Voxels
from tests.transforms import wavelet_reference as reference

RMS = 30e-6


def white(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


def rms(values):
    return float(np.sqrt(np.nanmean(np.square(values))))


@pytest.fixture(scope="module")
def cube(galaxy):
    return galaxy[0]


@pytest.mark.parametrize(
    "options",
    [{}, {"positive": False}, {"iterations": 3}, {"threshold": "hard"}, {"scales": 2, "levels": 0}],
    ids=str,
)
def test_it_matches_the_reference(cube, options):
    values = cube.values.copy()
    values[30:50, 5:20, 8:12], values[70] = np.nan, 0
    bands = {key: options[key] for key in ("scales", "levels") if key in options}
    sigma, filled = measure_wavelet_noise(values, **bands).values, np.nan_to_num(values)
    expected = reference.denoise(filled.astype(float), 2, sigma, data=filled != 0, **options)
    error = denoise(values, 2, **options).values - np.where(filled != 0, expected, values)
    np.testing.assert_array_equal(np.isnan(error), np.isnan(values))
    assert np.nanmax(abs(error)) < 2e-5 * RMS


def test_each_scale_takes_its_own_k(cube):
    sigma, data = measure_wavelet_noise(cube).values, np.ones(cube.shape, bool)
    expected = reference.denoise(cube.values, [5, 1, 3, 2, 2], sigma, data=data)
    np.testing.assert_allclose(denoise(cube, (5, 1, 3, 2)), expected, atol=2e-5 * RMS)


def test_uncorrelated_noise_is_scaled_from_the_finest(cube):
    spike = np.zeros((1, 65, 65))
    spike[0, 32, 32] = 1
    norms = np.linalg.norm(reference.starlet(spike, 4), axis=(2, 3))
    noise = measure_wavelet_noise(cube)
    scaled = noise.copy(data=noise.values[0] * norms / norms[0])
    np.testing.assert_allclose(denoise(cube, correlated=False), denoise(cube, noise=scaled), atol=2e-5 * RMS)


@given(
    shape=st.tuples(st.integers(1, 90), st.integers(1, 40), st.integers(1, 40)),
    levels=st.integers(0, 3),
    parts=st.tuples(*[st.floats(1, 4)] * 3),
    iterations=st.integers(1, 2),
    threshold=st.sampled_from(["soft", "hard"]),
    blank=st.sampled_from([0, 0.01, 0.5]),
)
def test_any_shape_and_tiling_gives_the_same_bits(shape, levels, parts, iterations, threshold, blank):
    values = np.where(np.random.default_rng(1).random(shape) < blank, np.nan, white(*shape))
    options = {"scales": 2, "levels": levels, "iterations": iterations, "threshold": threshold}
    whole = denoise(values, 0.5, positive=False, tile=shape, **options).values
    tiled = denoise(values, 0.5, positive=False, tile=np.ceil(np.divide(shape, parts)), **options).values
    np.testing.assert_array_equal(tiled, whole)
    np.testing.assert_array_equal(np.isnan(whole), np.isnan(values))
    np.testing.assert_allclose(denoise(values, 0, positive=False, **options), values, atol=1e-5)


def test_tiles_far_smaller_than_the_cube_give_the_same_bits():
    values = white(400, 100, 90)
    whole, tiled = (denoise(values, 0.5, tile=tile).values for tile in (values.shape, (131, 35, 45)))
    np.testing.assert_array_equal(tiled, whole)


def test_it_finds_the_galaxy_under_the_noise(cube, galaxy):
    truth = {
        key: galaxy[1][key] for key in ("x", "y", "z", "flux", "hi_size", "rotation", "inclination", "pa")
    }
    model = cubeflow.simulate_cube(cube.shape, [truth], rms=0)[0].values
    once, reweighted = (rms(denoise(cube, iterations=n) - model) for n in (1, 3))
    assert reweighted < 0.9 * once
    assert once < min(rms(cube - model) / 4, 0.7 * rms(model))


def test_edges_and_blanks_leak_no_noise_under_a_wide_beam():
    cube = cubeflow.simulate_cube((64, 100, 100), 0, beam=20)[0].compute()
    cube[:, 40:60, 40:60] = np.nan
    clean = denoise(cube, threshold="hard", positive=False).values
    assert max(rms(clean[:, 0]), rms(clean[:, :, -1]), rms(clean[:, 39, 40:60])) < 0.1 * RMS


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**-80, 2.0**70])
def test_the_unit_does_not_matter(cube, factor):
    scaled = denoise(cube * np.float32(factor), iterations=2).values.astype(float) / factor
    np.testing.assert_allclose(scaled, denoise(cube, iterations=2), atol=1e-4 * RMS)


def test_infinities_become_blanks(cube):
    values, blanked = cube.values.copy(), cube.values.copy()
    values[3, 4, 5:7], blanked[3, 4, 5:7] = (np.inf, -np.inf), np.nan
    np.testing.assert_array_equal(denoise(values), denoise(blanked))


@pytest.mark.parametrize("flag", [0, np.nan])
def test_a_cube_without_data_stays_as_it_is(flag):
    np.testing.assert_array_equal(denoise(np.full((20, 9, 9), flag), iterations=2), flag)


def test_data_that_no_fixed_patch_samples_are_not_passed_as_clean():
    values = np.zeros((8, 600, 20), "float32")
    values[:, :20] = white(8, 20, 20)
    assert 0 < rms(denoise(values)[:, :20]) < 0.1
    with pytest.raises(CubeflowError, match="convert it first"):
        denoise(da.from_array(values, 100).map_blocks(np.copy)).compute()
    assert 0 < rms(denoise(values, noise=measure_wavelet_noise(values[:, :20]))[:, :20]) < 0.1


def test_building_measures_nothing_and_later_steps_fuse(cube, tmp_path):
    stored = cubeflow.convert(cube, tmp_path / "cube.zarr")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("building computed something")):
        clean = denoise(cubeflow.map_overlap(np.negative, stored), 2)
        results = [cubeflow.rebin(clean, (2, 1, 1), tile=(n, 20, 20)) for n in (6, 48)]
    extra = [len(each.data.dask) - each.data.npartitions for each in results]
    assert extra[0] == extra[1] < 8
    assert not any(isinstance(each, da.Array) for each in Voxels.of(results[0].data).arrays)
    expected = denoise(-cube, 2, noise=measure_wavelet_noise(-cube)).compute()
    np.testing.assert_array_equal(results[1], cubeflow.rebin(expected, (2, 1, 1)))
    np.testing.assert_array_equal(cubeflow.convert(clean, tmp_path / "clean.zarr"), expected)


def test_a_foreign_array_is_not_held_while_the_noise_is_measured():
    alive, most, lock = weakref.WeakValueDictionary(), [], threading.Lock()

    def make(block_id=None):
        chunk = np.random.default_rng(block_id[0]).standard_normal((64, 8, 8), "float32")
        with lock:
            alive[id(chunk)] = chunk
            most.append(len(alive))
        return chunk

    array = da.map_blocks(make, chunks=((64,) * 120, (8,), (8,)), meta=np.empty((0, 0, 0), "float32"))
    with dask.config.set(num_workers=2):
        lazy = denoise(array, 1, scales=2, levels=1, tile=(128, 8, 8)).values
    assert max(most) < 60
    np.testing.assert_array_equal(lazy, denoise(array.compute(), 1, scales=2, levels=1))


def test_it_runs_on_a_cluster_from_persisted_chunks(cube):
    expected = denoise(cube * 2).values
    with cubeflow.local_cluster(2):
        np.testing.assert_array_equal(
            denoise(cube.chunk({"z": 40}).persist() * 2, tile=(48, 30, 60)), expected
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": -1}, "k must .* not -1"),
        ({"k": "five"}, "k must .* not 'five'"),
        ({"k": (5, 3)}, r"4 of them .* not \(5, 3\)"),
        ({"k": np.nan}, "k must .* not nan"),
        ({"scales": 0}, "scales must .* not 0"),
        ({"levels": 2.5}, "levels must .* not 2.5"),
        ({"iterations": 0}, "iterations must .* not 0"),
        ({"threshold": "firm"}, "threshold must .* not 'firm'"),
        ({"noise": 3e-5}, "noise must come from measure_wavelet_noise"),
    ],
)
def test_bad_arguments_are_named(cube, options, message):
    with pytest.raises(CubeflowError, match=message):
        denoise(cube, **options)


def test_noise_must_suit_the_cube(cube):
    noise = measure_wavelet_noise(cube)
    for other, options in (cube[:50], {}), (cube, {"scales": 3}), (cube, {"levels": 2}):
        with pytest.raises(CubeflowError, match=r"measured for .* \(96, 4, 4\)"):
            denoise(other, noise=noise, **options)
    with pytest.raises(CubeflowError, match=r"noise must be finite .* not nan"):
        denoise(cube, noise=noise.where(noise.z > 0))
