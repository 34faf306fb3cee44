"""The matched finder against simulated truth."""

from unittest import mock

import astropy.units as u
import dask
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import cubeflow
from cubeflow import Flag
from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import add_margins, bounds, join_runs, paint, to_runs
from cubeflow.radio.matched.reliability import expected_noise_peaks
from tests.conftest import GALAXY

RMS = 30e-6


def find(cube, **options):
    return cubeflow.find(cube, progress=False, **options).catalog


def simulate(shape, sources, **options):
    return cubeflow.simulate_cube(shape, sources, **options)[0].compute()


def point(cube, x, y):
    return np.exp(-4 * np.log(2) * ((cube.y - y) ** 2 + (cube.x - x) ** 2) / 2.5**2)


def assert_same_catalog(got, expected):
    assert len(got) == len(expected) > 0
    for name in "xyz":
        np.testing.assert_allclose(got[name], expected[name], atol=0.01)
    for name in ("flux", "flux_err", "snr", "reliability", "w20", "w20_err"):
        np.testing.assert_allclose(got[name], expected[name], rtol=1e-3)


@pytest.fixture(scope="module")
def field():
    large = {"x": 60, "y": 50, "z": 150, "flux": 8000, "hi_size": 130, "rotation": 200, "inclination": 65}
    cube, truth = cubeflow.simulate_cube((300, 120, 130), [large, *[{}] * 9], seed=6, flux_range=(50, 300))
    return cube.compute(), truth


@pytest.mark.parametrize("hanning", [False, True])
@pytest.mark.parametrize(("size", "width"), [(1, 10), (2, 100), (4, 250)])
def test_filtered_noise_has_unit_variance(hanning, size, width):
    cube = simulate((400, 128, 128), 0, hanning=hanning) * np.linspace(1, 3, 400)[:, None, None]
    snr = cubeflow.matched_filter(cube, cubeflow.measure_noise(cube), size=size, width=width)
    assert float(snr[:, 15:-15, 15:-15].std().compute()) == pytest.approx(1, abs=0.06)
    assert float(snr[:, :3].std().compute()) < 1.15  # the field's edge must not ring


def test_weighting_by_the_noise_power_beats_plain_smoothing():
    empty = simulate((100, 96, 96), 0, quiet_core=0.9)
    source = (
        5
        * RMS
        * np.exp(-4 * np.log(2) * ((empty.y - 48) ** 2 + (empty.x - 48) ** 2) / 5**2)
        * (empty.z == 50)
    )
    cube, noise = 1e-9 * empty + source, cubeflow.measure_noise(empty)
    plain = [ndimage.gaussian_filter(each.values, (0, 5 / 2.355, 5 / 2.355)) for each in (cube, empty)]
    assert (
        cubeflow.matched_filter(cube, noise, size=2, width=8).values.max()
        > 1.15 * plain[0].max() / plain[1].std()
    )


def test_noise_gives_the_predicted_peaks_and_no_source():
    cube = simulate((512, 192, 192), 0, seed=8)
    peaks = cubeflow.find_peaks(cube, cubeflow.measure_noise(cube))
    for sign in (1, -1):
        assert (sign * peaks["snr"] > 0).sum() == pytest.approx(
            expected_noise_peaks(peaks.meta).sum(), rel=0.3
        )
    assert cubeflow.estimate_reliability(peaks)["reliability"].max() < 0.9


def test_small_empty_cubes_stay_empty():
    assert sum(len(find(simulate((80, 48, 48), 0, seed=seed))) for seed in range(20)) <= 1


def test_no_detection_is_an_empty_typed_table(galaxy):
    empty, full = find(simulate((64, 40, 40), 0)), find(galaxy[0])
    assert len(empty) == 0
    assert [(c.name, c.unit, c.dtype.kind) for c in empty.itercols()] == [
        (c.name, c.unit, c.dtype.kind) for c in full.itercols()
    ]


@pytest.mark.parametrize("flip", ["", "x", "z", "yz"])
@pytest.mark.parametrize("pa", [50, 200])
def test_a_bright_galaxy_is_measured(flip, pa):
    cube, (truth,) = cubeflow.simulate_cube((96, 52, 60), [GALAXY | {"pa": pa}], rms=RMS / 5)
    (row,) = find(cube.isel({axis: slice(None, None, -1) for axis in flip}), networks=False)
    assert (
        SkyCoord(row["ra"], row["dec"], unit="deg").separation(
            SkyCoord(truth["ra"], truth["dec"], unit="deg")
        )
        < 0.3 * u.arcsec
    )
    assert row["freq"] == pytest.approx(truth["freq"], abs=6e3)
    assert row["velocity"] == pytest.approx(299792.458 * (1420405751.768 / truth["freq"] - 1), abs=3)
    assert row["flux"] == pytest.approx(truth["flux"], rel=0.02)
    assert row["w20"] == pytest.approx(truth["w20"], rel=0.03)
    assert row["pa"] == pytest.approx(pa, abs=2)
    assert row["inclination"] == pytest.approx(truth["inclination"], abs=4)
    assert row["hi_size"] == pytest.approx(truth["hi_size"], rel=0.25)  # this disc is unusually dense
    assert row["flag"] == 0


@pytest.mark.parametrize("hanning", [False, True])
def test_errors_match_the_scatter_in_correlated_noise(hanning):
    # Three equal lines at even steps in one pixel would be a standing wave, so each slab is shifted.
    grid = [(y, x) for y in range(15, 180, 50) for x in range(15, 180, 50)]
    places = [(z, y + shift, x + shift) for z, shift in ((40, 0), (110, 10), (180, 20)) for y, x in grid]
    sources = [
        GALAXY | dict(zip("zyx", place, strict=True)) | {"flux": 400, "hi_size": 25} for place in places
    ]
    found = find(
        simulate((220, 200, 200), sources, hanning=hanning, quiet_core=0),
        min_reliability=0.99,
        networks=False,
    )
    assert len(found) == len(places)
    assert np.mean(found["flux"]) == pytest.approx(
        400, rel=0.08
    )  # a faint source's mask favours positive noise
    offsets = {
        "flux": found["flux"] - 400,
        "x": (found["x"] - 10 * (found["z"] // 70)) % 50 - 15,
        "z": found["z"] % 70 - 40,
        "pa": found["pa"] - 50,
    }
    for name, offset in offsets.items():
        assert 0.5 < np.std(offset / found[f"{name}_err"]) < 1.45, name


def test_a_faint_unresolved_line():
    empty = simulate((200, 64, 64), 0, seed=3)
    (row,) = find(empty + 4.5 * RMS * point(empty, 20, 41) * np.exp(-0.5 * ((empty.z - 77) / 1.6) ** 2))
    assert row["snr"] < 9
    np.testing.assert_allclose([row["x"], row["y"], row["z"]], [20, 41, 77], atol=1.5)
    assert row["flag"] & Flag.UNRESOLVED


def test_two_faint_horns_are_one_row():
    horns = {"flux": 150, "hi_size": 28, "rotation": 230, "inclination": 75}
    places = [{"x": x, "y": y, "z": 64} for x in range(25, 200, 50) for y in range(25, 200, 50)]
    found = find(simulate((128, 200, 200), [horns | place for place in places]), min_reliability=0.9)
    assert len(found) == len(places)


def test_neighbours_stay_apart():
    pair = [GALAXY | {"x": 25, "flux": 5000}, GALAXY | {"x": 50, "flux": 120, "hi_size": 14}]
    found = find(simulate((96, 52, 80), pair), min_reliability=0.9)
    np.testing.assert_allclose(found["x"], [25, 50], atol=1)


def test_a_galaxy_larger_than_a_tile_is_one_row(field):
    cube = field[0]
    found = find(cube, tile=(32, 24, 24))
    (row,) = found[found["flux"] > 1000]
    assert row["x_max"] - row["x_min"] > 24
    assert row["flux"] == pytest.approx(8000, rel=0.05)


@pytest.mark.parametrize(("tile", "workers"), [((300, 120, 130), 1), ((64, 64, 64), 2), ((77, 53, 41), 2)])
def test_any_tiling_gives_the_same_catalogue(field, tile, workers):
    expected = find(field[0], min_reliability=0.05)
    assert_same_catalog(find(field[0], tile=tile, workers=workers, min_reliability=0.05), expected)


def test_any_chunks_and_memory_give_the_same_catalogue(field):
    expected = find(field[0])
    with dask.config.set({"cubeflow.task-memory": "8MB", "scheduler": "threads"}):
        assert_same_catalog(find(field[0].chunk({"z": 70, "y": 50}) * 1), expected)


def test_a_cut_only_drops_rows(field):
    loose = find(field[0], min_reliability=0.05)
    assert_same_catalog(find(field[0], min_reliability=0.9), loose[loose["reliability"] >= 0.9])


def test_the_mask_holds_the_flux(field):
    result = cubeflow.find(field[0], progress=False)
    sums = ndimage.sum_labels(field[0].values, result.mask.values, result.catalog["id"])
    clean = result.catalog["flag"] & Flag.CONTINUUM == 0
    np.testing.assert_allclose(sums[clean], result.catalog["voxel_sum"][clean], rtol=1e-4)


def continuum(cube):
    return 40 * RMS * point(cube, 15, 50) * (1 + cube.z / 3000) - 5 * RMS * point(cube, 50, 8)


def ripple(cube):
    wander = ndimage.gaussian_filter1d(np.random.default_rng(1).normal(size=len(cube)), 25)
    return RMS * point(cube, 15, 50) * cube.z.copy(data=2 * wander / wander.std())


def stripes(cube):
    return 2 * RMS * np.sin((cube.x + cube.y) / 4) * (abs(cube.z - 12) < 3)


def absorption(cube):
    return -15 * RMS * point(cube, 50, 50) * np.exp(-0.5 * ((cube.z - 80) / 2) ** 2)


@pytest.mark.parametrize(
    ("channels", "artefact"),
    [(100, continuum), (900, continuum), (900, ripple), (300, stripes), (100, absorption)],
)
def test_artefacts_neither_add_rows_nor_hide_a_galaxy(channels, artefact):
    cube = simulate((channels, 64, 64), [GALAXY | {"flux": 130, "hi_size": 18}], seed=1)
    (row,) = find(cube + artefact(cube), min_reliability=0.9)
    assert row["x"] == pytest.approx(GALAXY["x"], abs=1.5)
    assert row["reliability"] > 0.99


def test_continuum_under_a_galaxy_is_left_out_of_its_flux(galaxy):
    cube, truth = galaxy
    (row,) = find(cube + 20 * RMS * point(cube, 30, 25))
    assert row["flux"] == pytest.approx(truth["flux"], rel=0.1)
    assert row["flag"] & Flag.CONTINUUM


def test_edges_and_blanks_are_flagged(galaxy):
    cube = galaxy[0]
    flawed = {
        Flag.SKY_EDGE: cube[:, :, 29:],
        Flag.BAND_EDGE: cube[:50],
        Flag.BLANKS: cube.where(abs(cube.z - 47) > 1, 0),
    }
    for flag, each in flawed.items():
        assert find(each, networks=False)["flag"].tolist() == [flag]


def test_the_primary_beam_corrects_the_flux(galaxy):
    cube = galaxy[0]
    response = np.exp(-((cube.y - 5) ** 2 + (cube.x - 5) ** 2) / 2000).values
    (plain,), (corrected,) = find(cube), find(cube, primary_beam=response)
    for name in ("flux", "flux_err"):
        assert corrected[name] == pytest.approx(plain[name] / response[25, 30], rel=0.06)
    assert_same_catalog(find(cube / response, gain=response), Table(corrected))


def test_what_cannot_be_known_is_masked(galaxy, caplog):
    cube = galaxy[0]
    found = find(cube, cards={"BMAJ": -1})
    assert found["flux"].mask.all() and found["hi_size"].mask.all() and not found["w20"].mask.any()
    assert caplog.text.count("no beam") == 1
    bare = find(cube.values)
    assert bare["ra"].mask.all() and bare["w20"].mask.all()
    assert bare["x"] == pytest.approx(GALAXY["x"], abs=0.5)
    assert find(cube, rest_frequency="115.271 GHz")["hi_size"].mask.all()


def test_galactic_cubes_give_l_and_b(galaxy):
    (row,) = find(galaxy[0], cards={"CTYPE1": "GLON-SIN", "CTYPE2": "GLAT-SIN"})
    assert (row["l"], row["b"]) == pytest.approx((galaxy[1]["ra"], galaxy[1]["dec"]), abs=3e-4)


@pytest.mark.parametrize("cut", [np.s_[47:48], np.s_[45:48], np.s_[:, 22:26, 28:33], np.s_[:, 24:25]])
def test_cubes_thinner_than_a_halo(galaxy, cut):
    assert len(find(galaxy[0][cut], min_reliability=0.9)) == 1


@given(st.integers(0, 2**32), st.integers(1, 11))
def test_runs_joined_across_a_face_label_as_scipy_does(seed, cut):
    mask = np.random.default_rng(seed).random((5, 6, 12)) < 0.3
    pieces = [
        to_runs(mask[..., cut:], (0, 0, cut)),
        to_runs(mask[..., :cut], (0, 0, 0)),
        to_runs(mask[1:], (1, 0, 0)),
    ]
    runs, labels, _ = join_runs(np.concatenate(pieces))
    painted = np.zeros(mask.shape, "int32")
    paint(runs, (labels + 1).astype("int32"), (0, 0, 0), painted)
    np.testing.assert_array_equal(painted, ndimage.label(mask)[0])
    assert [Box.of(*each).slices for each in bounds(runs, labels)] == ndimage.find_objects(painted)


@given(st.integers(0, 2**32))
def test_margins_are_a_dilation_that_takes_no_voxel_away(seed):
    mask = np.random.default_rng(seed).random((7, 14, 15)) < 0.01
    mask[3, 0, 14] = True
    with mock.patch("cubeflow.core.mask_runs._MOST_RUNS", 5):
        runs, labels = add_margins(
            *join_runs(to_runs(mask, (0, 0, 0)))[:2], 1, np.full(mask.sum(), 2.3), mask.shape
        )
    painted = np.full(mask.shape, -1, "int32")
    paint(runs, labels.astype("int32"), (0, 0, 0), painted)
    disc = np.hypot(*np.ogrid[-2:3, -2:3]) <= 2.3
    np.testing.assert_array_equal(painted >= 0, ndimage.binary_dilation(mask, [disc] * 3))
    np.testing.assert_array_equal(painted[mask], 2 * ndimage.label(mask)[0][mask] - 2)
    assert (runs[:, 3] - runs[:, 2]).sum() == (painted >= 0).sum()


def test_masks_are_not_grown_in_an_optical_cube():
    cube, *_ = cubeflow.simulate_field((60, 20, 20), [])
    with pytest.raises(cubeflow.CubeflowError, match="for radio cubes"):
        cubeflow.grow_masks(cube, Table({"x": [9], "y": [9], "z": [9], "snr": [9]}), None)
