"""The LiSA finder from end to end, on simulated cubes."""

import json

import numpy as np
import pytest
from astropy.table import Table
from click.testing import CliRunner
from scipy import ndimage, stats

import cubeflow
from cubeflow.cli.commands import commands
from cubeflow.radio.lisa.search import lisa_candidates, lisa_likelihoods

# The first two share a line of sight, and the last lies on the corner of four domains.
PLACES = [(14, 15, 60), (14, 15, 200), (50, 12, 130), (32, 32, 120)]
GALAXIES = [{"x": x, "y": y, "z": z, "flux": 150, "hi_size": 12, "rotation": 100} for x, y, z in PLACES]


@pytest.fixture(scope="module")
def field():
    cube = cubeflow.simulate_cube((258, 64, 64), GALAXIES, seed=2)[0].compute()
    return cube, cubeflow.measure_noise(cube)


def find(cube, **options):
    return cubeflow.find(cube, method="lisa", progress=False, **options).catalog


def assert_finds_the_galaxies(catalog):
    sure = catalog[catalog["reliability"] > 0.9]
    offsets = np.column_stack([np.asarray(sure[axis]) for axis in "xyz"])[:, None] - PLACES
    assert len(sure) == len(PLACES)
    assert (abs(offsets) < (1.5, 1.5, 4)).all(2).any(0).all()
    return sure


@pytest.fixture(scope="module")
def catalog(field):
    return find(field[0], min_reliability=0)


def test_the_galaxies_are_found_and_measured(catalog):
    sure = assert_finds_the_galaxies(catalog)
    assert (abs(sure["flux"] - 150) < 3 * sure["flux_err"]).all()


@pytest.mark.parametrize(
    "options",
    [{"domains": 4, "border": 15}, {"domains": 3, "workers": 1}, {"tile": (90, 25, 37), "workers": 3}],
    ids=str,
)
def test_the_catalogue_does_not_depend_on_how_the_work_is_cut(field, catalog, options):
    other = find(field[0], min_reliability=0, **options)
    for name in ("x", "y", "z", "flux", "snr", "reliability"):
        np.testing.assert_allclose(other[name], catalog[name], rtol=1e-4)


@pytest.mark.parametrize("options", [{"denoise_k": 0}, {"null_model": stats.gumbel_r}], ids=["raw", "own"])
def test_raw_data_and_a_users_model_find_them_too(field, options):
    assert_finds_the_galaxies(find(field[0], **options))


def test_flagged_channels_and_noisy_ones_add_no_source(field):
    cube = field[0].copy()
    cube[:20], cube[240:], cube[:, 50:, :10] = 0, np.nan, np.nan
    cube[160:172] *= 8
    assert_finds_the_galaxies(find(cube))


def test_interference_that_is_correlated_on_the_sky_adds_no_row():
    cube = cubeflow.simulate_cube((258, 128, 128), GALAXIES, seed=2)[0].compute()
    blotches = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(128, 128)), 2, mode="wrap")
    cube[16:28] += 4e-5 * blotches / blotches.std()
    catalog = find(cube)
    assert len(catalog) == len(assert_finds_the_galaxies(catalog))


def test_noise_gives_nothing_and_passes_the_threshold_as_often_as_promised(catalog):
    cube = cubeflow.simulate_cube((512, 96, 96), 0, seed=5)[0].compute()
    noise, nothing = cubeflow.measure_noise(cube), find(cube, min_reliability=0.9)
    threshold = lisa_candidates(cube, noise).meta["likelihood_threshold"]
    assert 0.0015 < (lisa_likelihoods(cube, noise)[1] > threshold).mean() < 0.006
    assert (len(nothing), nothing.colnames) == (0, catalog.colnames)


def test_a_users_threshold_replaces_the_automatic_one(field):
    candidates = lisa_candidates(*field)
    peaks = candidates["likelihood"][candidates["sign"] > 0]
    assert len(find(field[0], likelihood_threshold=float(peaks[1] + peaks[2]) / 2)) == 2
    assert len(find(field[0], likelihood_threshold=1e9)) == 0


def test_a_candidate_is_rated_as_the_matched_filter_sees_it(field, monkeypatch):
    cube, noise = field
    # Excess scatter is measured below zero, where the negated cube has its galaxies.
    monkeypatch.setattr(
        "cubeflow.radio.matched.peaks.noise_excess", lambda depths, *_: np.ones(depths.shape[:3])
    )
    x, y, z = np.transpose([*PLACES, (50, 50, 30)])
    peaks = cubeflow.rate_candidates(cube, Table({"x": x, "y": y, "z": z}), noise)
    assert sorted(peaks["candidate"]) == [0, 1, 2, 3]
    for peak in peaks:
        shape = {"size": peak["size"] / noise.beam_pixels, "width": peak["width"] * peaks.meta["channel_kms"]}
        at = {"x": round(peak["x"]), "y": round(peak["y"]), "z": int(peak["z"] + 0.5)}
        assert peak["snr"] == pytest.approx(
            float(cubeflow.matched_filter(cube, noise, **shape)[at]), rel=0.03
        )
    dips = cubeflow.rate_candidates(-cube, Table({"x": x, "y": y, "z": z, "sign": [-1] * 5}), noise)
    np.testing.assert_allclose(dips["snr"], -peaks["snr"], rtol=1e-5)


def test_bad_candidates_are_named(field):
    cube, noise = field
    with pytest.raises(cubeflow.CubeflowError, match=r"lacks the columns \['z'\]"):
        cubeflow.rate_candidates(cube, Table({"x": [1], "y": [1]}), noise)
    with pytest.raises(cubeflow.CubeflowError, match=r"\[1.0, 64.0, 3.0\] lies outside"):
        cubeflow.rate_candidates(cube, Table({"x": [1], "y": [64], "z": [3]}), noise)


def test_the_command_records_the_method(hdu, tmp_path):
    hdu.writeto(tmp_path / "cube.fits")
    options = ["--method", "lisa", "--domains", "4", "--border", "15", "--denoise-k", "4"]
    result = CliRunner().invoke(
        commands, ["find", str(tmp_path / "cube.fits"), "-o", str(tmp_path), *options]
    )
    assert "1 source:" in result.stdout
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert (settings["method"], settings["domains"], settings["denoise_k"]) == ("lisa", 4, 4)


def test_a_candidate_takes_the_template_that_covers_it(field):
    cube, noise = field
    x, y, z = PLACES[2]
    candidates = Table(
        {"x": [x - 15, x + 2, x, x], "y": [y] * 4, "z": [z, z, z + 60, z], "sign": [1, 1, 1, -1]}
    )
    (peak,) = cubeflow.rate_candidates(cube, candidates, noise, threshold=6)
    assert (peak["candidate"], round(peak["x"]), round(peak["y"])) == (1, x, y)
    assert len(cubeflow.rate_candidates(cube, candidates[:0], noise)) == 0
    assert len(cubeflow.rate_candidates(cube, candidates, noise, threshold=1e3)) == 0


def test_the_threshold_is_that_of_the_negated_cubes_likelihood(field):
    expected = cubeflow.likelihood_threshold(lisa_likelihoods(*field)[-1])
    assert lisa_candidates(*field).meta["likelihood_threshold"] == expected
