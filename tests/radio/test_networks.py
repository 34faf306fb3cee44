"""The shipped networks, on simulated telescopes that they were not trained on."""

import json
import os
import subprocess
import sys
from importlib import resources

import numpy as np
import pytest
from astropy.table import Table, vstack

import cubeflow
from cubeflow import CubeflowError, Flag, Geometry, Population
from cubeflow.radio.networks.cutouts import CutoutSampler
from cubeflow.radio.networks.interface import FINE
from tests.conftest import GALAXY
from tests.radio.test_matched import RMS, find, point, simulate

FAINT = GALAXY | {"flux": 130, "hi_size": 20}


def cutouts(cube, noise, x, y, z):
    peak = Table({"x": [x], "y": [y], "z": [z], "snr": [5.0], "size": [3.0], "width": [8]})
    sampler = CutoutSampler.of(Geometry.of(cube), noise)
    return sampler, sampler.apply("test", cube, noise, peak, lambda cutouts: cutouts, coarse=True)[0][0]


@pytest.mark.parametrize(
    "telescope",
    [
        {},
        {"beam": 30, "pixel": 4, "channel": 9e3},
        {"axis_ratio": 1.8, "beam_pa": 30, "pixel": 2, "channel": -70e3},
    ],
)
def test_a_cutout_is_in_units_of_noise_and_knows_its_flux(telescope):
    empty = simulate((500, 128, 128), 0, **telescope)
    noise = cubeflow.measure_noise(empty)
    source = [{"x": 64, "y": 64, "z": 250, "flux": 20, "hi_size": 0.01, "rotation": 60}]
    sampler, seen = cutouts(
        simulate(empty.shape, source, **telescope | {"rms": 0}) + 1e-20, noise, 64.0, 64.0, 250.0
    )
    # The middle pixels lie 0.31 beams from the source, where the filtered beam has fallen by a fifth.
    flux = seen.fine[0, 0, :, 6:8, 6:8].mean((1, 2)).sum() * seen.flux_unit[0] * sampler.flux_scale[250]
    assert flux == pytest.approx(0.76 * 20, rel=0.12)
    assert seen.fine[0, 0, 15:17].mean((1, 2)).sum() > 0.4 * seen.fine[0, 0].mean((1, 2)).sum()
    assert cutouts(empty, noise, 64.0, 64.0, 250.0)[1].fine[0, 0].std() == pytest.approx(1, abs=0.12)


def test_what_lies_beyond_the_cube_is_blank_in_a_cutout():
    empty = simulate((100, 64, 64), 0)
    fine = cutouts(empty, cubeflow.measure_noise(empty), 0.0, 30.0, 50.0)[1].fine[0]
    assert fine.shape == (2, *FINE.shape)
    assert 0.35 < (fine[1] > 0).mean() < 0.45 and not fine[0][fine[1] == 0].any()


@pytest.fixture(scope="module")
def survey():
    """Rows beside the truth, with and without the networks."""
    tables = {True: [], False: []}
    for seed in range(9000, 9005):
        telescope = cubeflow.Instrument.random(np.random.default_rng(seed), 300)
        fluxes = (telescope.flux_limit / 3, 20 * telescope.flux_limit)  # the sky goes on below the limit
        cube, truth = cubeflow.simulate_cube(
            (300, 200, 200), 120, seed=seed, instrument=telescope, population=Population(), flux_range=fluxes
        )
        cube = cube.compute()
        for networks, found in tables.items():
            rows = find(cube, networks=networks, min_reliability=0.05)
            matches = cubeflow.score(rows, truth).matches
            rows["points"], rows["real"] = matches["points"], np.ma.filled(matches["best"], False)
            for name in ("flux", "w20", "x", "pa"):
                rows[f"true_{name}"] = truth[name][np.ma.filled(matches["truth_row"], 0)]
            rows.meta.clear()
            found.append(rows)
    return {networks: vstack(found) for networks, found in tables.items()}


def test_the_networks_raise_the_score(survey):
    with_them, without = (
        survey[key]["points"][survey[key]["reliability"] > 0.5].sum() for key in (True, False)
    )
    assert with_them > 1.1 * without > 30


def test_reliability_counts_the_real_rows(survey):
    rows = survey[True]
    assert rows["reliability"].sum() == pytest.approx(rows["real"].sum(), rel=0.15)
    assert rows["real"][rows["reliability"] > 0.9].mean() > 0.95


def test_errors_cover_two_thirds(survey):
    rows = survey[True][survey[True]["real"] & (survey[True]["measured_by"] == "net")]
    for name in ("flux", "w20", "x", "pa"):
        miss = rows[name] - rows[f"true_{name}"]
        miss = (miss + 180) % 360 - 180 if name == "pa" else miss
        assert np.mean(abs(miss) < rows[f"{name}_err"]) == pytest.approx(0.68, abs=0.13), name


@pytest.mark.parametrize("flip", ["x", "z", "yz"])
def test_a_mirrored_cube_gives_the_same_galaxy(flip):
    cube = simulate((96, 52, 60), [FAINT], axis_ratio=1.4, beam_pa=25)
    (row,), (mirrored,) = (
        find(c, min_reliability=0.9) for c in (cube, cube.isel(dict.fromkeys(flip, slice(None, None, -1))))
    )
    assert row["measured_by"] == "net"
    assert mirrored["flux"] == pytest.approx(row["flux"], rel=0.05)
    assert (mirrored["pa"], row["pa"]) == pytest.approx((FAINT["pa"],) * 2, abs=15)


def test_galaxies_cut_by_the_edge_keep_their_flux():
    halved = [FAINT | {"x": 38.5, "y": y, "z": z, "flux": 170} for y in (20, 60, 100) for z in (50, 150, 250)]
    found = find(simulate((300, 120, 40), halved), min_reliability=0.99)
    found = found[found["measured_by"] == "net"]
    assert len(found) >= 5 and (found["flag"] & Flag.SKY_EDGE).all()
    assert np.ma.median(found["flux_mask"]) < 0.75 * 170
    assert np.ma.median(found["flux"]) == pytest.approx(170, rel=0.2)


def test_bright_galaxies_keep_the_masks_flux_and_giants_are_flagged(galaxy):
    (row,) = find(galaxy[0])
    assert (row["measured_by"], row["flux"]) == ("mask", row["flux_mask"])
    (giant,) = find(
        simulate((96, 110, 110), [GALAXY | {"x": 55, "y": 55, "flux": 8000, "hi_size": 150}]),
        min_reliability=0.9,
    )
    assert giant["flag"] & Flag.OUT_OF_RANGE and giant["flux_net"] is np.ma.masked


def test_an_unresolved_galaxys_shape_is_flagged_as_prior():
    (row,) = find(simulate((96, 52, 60), [GALAXY | {"flux": 45, "hi_size": 1}]), min_reliability=0.9)
    assert row["flag"] & Flag.PRIOR_SIZE and row["flag"] & Flag.PRIOR_INCLINATION


def test_an_unsuitable_cube_falls_back_to_masks(caplog):
    (row,) = find(
        simulate((40, 52, 60), [FAINT | {"z": 20, "flux": 600}], channel=300e3), min_reliability=0.9
    )
    assert row["measured_by"] == "mask" and row["flag"] & Flag.OUT_OF_RANGE
    assert "channels are over 60 km/s" in caplog.text


def test_the_classifier_prefers_a_galaxy_to_a_noise_peak_as_strong():
    empty = simulate((300, 160, 160), 0, seed=11)
    places = [{"x": x, "y": y, "z": z} for x in (30, 80, 130) for y in (30, 80, 130) for z in (70, 230)]
    cube = empty + simulate(empty.shape, [FAINT | place | {"flux": 55} for place in places], rms=0)
    noise = cubeflow.measure_noise(cube)
    peaks = cubeflow.classify_peaks(
        cube, cubeflow.estimate_reliability(cubeflow.find_peaks(cube, noise)), noise
    )
    near = (
        (abs(peaks["x"] % 50 - 30) < 5) & (abs(peaks["y"] % 50 - 30) < 5) & (abs(peaks["z"] % 160 - 70) < 16)
    )
    assert np.median(peaks["evidence"][near]) > np.median(peaks["evidence"][~near]) + np.log(5)


def test_shipped_models_are_small_and_carded():
    folder = resources.files("cubeflow.radio.networks")
    assert sum(len(each.read_bytes()) for each in folder.iterdir() if each.name.endswith(".onnx")) < 5e6
    for kind in ("classifier", "regressor"):
        card = json.loads((folder / f"{kind}.json").read_text())
        assert card["command"].startswith("cubeflow train") and f"--seed {card['seed']}" in card["command"]


def test_a_wrong_model_is_refused_before_the_search(galaxy, tmp_path):
    with pytest.raises(CubeflowError, match=r"classifier\.onnx: No such file"):
        find(galaxy[0], models=tmp_path)
    (tmp_path / "classifier.onnx").write_text("weights")
    with pytest.raises(CubeflowError, match=r"classifier\.onnx: not an ONNX model"):
        find(galaxy[0], models=tmp_path)
    (tmp_path / "classifier.onnx").write_bytes(
        (resources.files("cubeflow.radio.networks") / "regressor.onnx").read_bytes()
    )
    with pytest.raises(CubeflowError, match="a classifier gives 1"):
        find(galaxy[0], models=tmp_path)


def test_a_search_needs_no_pytorch_and_sends_no_telemetry():
    script = (
        "import cubeflow, os, sys; cubeflow.find(cubeflow.simulate_cube((64, 40, 40), [{'flux': 200}])[0]);"
        "print('onnxruntime' in sys.modules, 'torch' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    clean = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, env=clean
    )
    assert done.stdout == "True False 1\n"


@pytest.mark.parametrize(("factor", "options"), [(1, {"rest_frequency": "115 GHz"}), (1000, {})])
def test_flux_is_unbiased_without_the_priors_of_hi(factor, options):
    cube, truth = cubeflow.simulate_cube((400, 200, 200), 60, flux_range=(70, 300), population=Population())
    found = find(cube.compute() * factor, min_reliability=0.9, **options)
    found = found[~found["flux_net"].mask]
    nearest = np.argmin(
        [
            np.hypot(found["x"] - x, found["y"] - y) + abs(found["z"] - z) / 4
            for x, y, z in truth["x", "y", "z"]
        ],
        0,
    )
    assert len(found) < 64
    assert np.median(found["flux_net"].data.data / factor / truth["flux"].data[nearest]) == pytest.approx(
        1, abs=0.1
    )


def test_a_line_narrower_than_any_galaxy_is_measured_by_its_mask():
    empty = simulate((200, 64, 64), 0, channel=15e3)
    (row,) = find(
        empty + 8 * RMS * point(empty, 30, 30) * np.exp(-((empty.z - 90) ** 2) / 3), min_reliability=0.9
    )
    assert row["measured_by"] == "mask" and row["w20"] < 35


@pytest.mark.parametrize("stage", ["classify_peaks", "regress_peaks", "measure_sources"])
def test_an_optical_cube_is_refused(stage):
    cube = cubeflow.simulate_field((40, 20, 20), 0)[0]
    with pytest.raises(CubeflowError, match="optical"):
        getattr(cubeflow, stage)(cube, Table(), None)


@pytest.mark.parametrize("fwhm", [150, 600])
def test_faint_gaussian_lines_of_molecular_gas_are_measured_without_bias(fwhm):
    flux = 11 * RMS * 110e3 * np.sqrt(1.5 * fwhm / 30)  # a signal-to-noise ratio near 11
    line = {"z": 70, "flux": flux, "hi_size": 2, "rotation": 0, "dispersion": fwhm / 2.355}
    lines = [line | {"x": x, "y": y} for x in range(15, 150, 30) for y in range(15, 150, 30)]
    cube = simulate((140, 150, 150), lines, channel=110e3, quiet_core=0)
    found = find(cube, rest_frequency="115 GHz", min_reliability=0.9)
    assert len(found) == len(lines) and np.mean(abs(found["flux"] - flux) < 2 * found["flux_err"]) > 0.8
    assert np.ma.median(found["flux"]) == pytest.approx(flux, rel=0.1)
    assert np.ma.median(found["w20"]) == pytest.approx(1.524 * fwhm, rel=0.12)
