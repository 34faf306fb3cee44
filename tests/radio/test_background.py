"""Faults are measured and removed, and sources are not."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft, ndimage

import cubeflow
from cubeflow.core.boxes import Box
from cubeflow.core.numerics.filters import FWHM
from cubeflow.radio.background.cubes import background, subtract_background
from cubeflow.radio.background.interference import haar_modes
from cubeflow.radio.background.lines import find_lines
from cubeflow.radio.background.model import SCALE_CELLS, Continuum, Waves
from cubeflow.radio.background.segments import sky_patches
from cubeflow.radio.background.spectrum import Band, fit_baseline
from cubeflow.radio.background.tuning import LINE_CONTRAST, LINE_COST
from tests.radio.test_matched import assert_same_catalog, find

SHAPE, BEAM = (192, 96, 96), 3.0
Z, Y, X = np.ogrid[: SHAPE[0], : SHAPE[1], : SHAPE[2]]
HEADER = {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CTYPE3": "FREQ", "CDELT1": -0.01, "CDELT2": 0.01}
HEADER |= {"BMAJ": BEAM / 100, "BMIN": BEAM / 100, "BPA": 0, "BUNIT": "Jy/beam"}
HI = {"CRVAL3": 1.4e9, "CDELT3": 4e4, "RESTFRQ": 1420405752.0}  # channels of 8.6 km/s
CO = {"CRVAL3": 1e11, "CDELT3": 1e7, "RESTFRQ": 1e11}  # 30 km/s


def smooth_field(shape, scales, seed=1):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), scales, mode="wrap")
    return values / values.std()


def cube_of(signal, band=HI):
    """In a dish's unit noise, which is gridded with half the beam."""
    noise = smooth_field(SHAPE, (0, *[BEAM / 2 / FWHM] * 2), 0)
    return cubeflow.open_cube(np.float32(noise + signal), cards=HEADER | band)


def source(x, y, size=BEAM):
    return np.exp(-4 * np.log(2) * ((X - x) ** 2 + (Y - y) ** 2) / size**2)


def line(z, width):
    return np.exp(-4 * np.log(2) * ((Z - z) / width) ** 2)


def across(degrees):
    return X * np.sin(np.radians(degrees)) - Y * np.cos(np.radians(degrees))


def stripes(degrees):
    scans = smooth_field((SHAPE[0], 300), (10, 1.2))
    return 0.5 * ndimage.map_coordinates(scans, np.broadcast_arrays(Z, across(degrees) + 150), order=1)


def burst(degrees):
    offsets = across(degrees) - across(degrees)[0, 70, 60]
    return (
        3
        * line(150, 4)
        * np.exp(-4 * np.log(2) * (2 * offsets / BEAM) ** 2)
        * (np.hypot(X - 60, Y - 70) < 15)
    )


GALAXY = 2.5 * source(30, 25, 5) * line(60, 20)
FAULTS = {
    "stripes along x": lambda: stripes(0),
    "stripes along y": lambda: stripes(90),
    "oblique stripes": lambda: stripes(33) / 4,
    "a standing wave for each scan": lambda: 0.4 * np.sin(Z / 5 + 3 * smooth_field((1, 96, 1), 1)),
    "a drifting fringe": lambda: 0.3 * np.cos(across(70) / 2 + Z / 15),
    "a fringe in three channels": lambda: 1.5 * np.cos(across(20) / 3) * (abs(Z - 66) < 2),
    "baselines by pixel": lambda: sum(
        3 * smooth_field(SHAPE[1:], 1, n) * (Z / 96 - 1) ** n for n in range(3)
    ),
    "bright continuum": lambda: 3000 * (source(70, 60) + 0.3 * source(62, 66, 9)) * (1 + Z / 900),
    "continuum under the galaxy": lambda: 20 * source(31, 25) + 0 * Z,
    "rippled continuum": lambda: source(70, 60) * 6 * (np.sin(Z / 5) + smooth_field((192, 1, 1), 15)),
    "a burst along x": lambda: burst(0),
    "an oblique burst": lambda: burst(125),
}


@pytest.fixture(scope="module")
def clean():
    return cubeflow.find(cube_of(GALAXY), progress=False, networks=False)


def test_a_clean_cube_loses_nothing(clean):
    assert clean.noise.notes == []


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_adds_no_row_and_takes_no_flux(clean, kind):
    result = cubeflow.find(
        cube_of(GALAXY + FAULTS[kind]()), progress=False, min_reliability=0.9, networks=False
    )
    (row,), truth = result.catalog, clean.catalog[0]
    assert result.noise.notes
    assert abs(row["flux"] - truth["flux"]) < 3 * row["flux_err"]
    assert row["snr"] > 0.7 * truth["snr"]


def test_all_faults_for_any_tiling_and_in_a_reopened_run(tmp_path):
    kinds = ("stripes along x", "a fringe in three channels", "rippled continuum", "an oblique burst")
    cube = cube_of(GALAXY + sum(FAULTS[kind]() for kind in kinds) + 0.5)
    result = cubeflow.find(cube, tmp_path / "run", progress=False)
    noise = cubeflow.open_run(tmp_path / "run", cube=cube).noise
    assert all(map(len, (noise.sources, noise.bursts, noise.baselines, noise.stripes)))
    assert_same_catalog(find(cube, tile=(77, 41, 53)), result.catalog)
    cleaned = subtract_background(cube, noise, tile=(50, 33, 70)).values
    np.testing.assert_array_equal(cleaned, subtract_background(cube, result.noise).values)
    np.testing.assert_allclose(cleaned + background(cube, noise).values, cube.values, atol=1e-5)
    assert np.std(cleaned - GALAXY) == pytest.approx(1, abs=0.03)
    np.testing.assert_array_equal(subtract_background(-cube, noise.with_background(-1)).values, -cleaned)


@pytest.mark.parametrize("axis", [1, 2])
def test_the_shadow_of_a_bright_source_is_filled_in(axis):
    bright = 10 * GALAXY
    shadow = -0.7 * ndimage.uniform_filter1d(bright, 31, axis)
    left = shadow - cubeflow.measure_noise(cube_of(bright + shadow)).background(Box.whole(SHAPE))
    assert (left**2).sum() < 0.05 * (shadow**2).sum()


def test_an_absorber_survives_and_its_continuum_is_known():
    absorber = -15 * source(70, 60) * line(100, 5)
    cube = cube_of(absorber + source(70, 60) * (200 + 5 * np.sin(Z / 5)))
    noise = cubeflow.measure_noise(cube)
    assert subtract_background(cube, noise).values[94:107, 60, 70].sum() == pytest.approx(
        absorber.sum(0).min(), 0.15
    )
    assert noise.background(Box((100, 60, 70), (101, 61, 71))) == pytest.approx(200 + 5 * np.sin(20), abs=2)
    assert noise.continuum.inflation.max() < 1.5


@pytest.mark.parametrize("continuum", [0, 2])
def test_a_broad_millimetre_line_is_no_baseline(continuum):
    cube = cube_of(source(48, 48) * (3 * line(90, 1500 / 30) + continuum), CO)
    noise = cubeflow.measure_noise(cube)
    assert noise.background(Box((90, 48, 48), (91, 49, 49))) == pytest.approx(continuum, abs=0.3)
    assert cubeflow.find_peaks(cube, noise)["width"][0] >= 1200 / 30


@pytest.mark.parametrize(
    ("fwhm", "height", "taken"), [(2500, 6, 1), (1700, 20, 1), (600, 6, 0), (700, 100, 0)]
)
def test_one_hump_is_a_baseline_only_if_no_line_is_as_wide(fwhm, height, taken):
    band = Band.of(np.eye(190), np.ones(190), channel_kms=60, widest_kms=1300)
    hump = height * np.exp(-0.5 * ((np.arange(190) - 90) * 60 * FWHM / fwhm) ** 2)
    for seed in range(5):
        baseline = fit_baseline(hump + np.random.default_rng(seed).normal(size=190), band.weights, band)
        fitted = 0 if baseline is None else (baseline.coefficients @ band.modes)[90]
        assert fitted / height == pytest.approx(taken, abs=0.2)


def test_a_large_faint_disc_among_baselines_keeps_its_flux():
    disc = 0.5 * source(48, 48, 36) * line(90 + (X - 48) / 3, 12)
    fault = FAULTS["baselines by pixel"]() / 6 + stripes(0) / 3
    with_disc, without = (cubeflow.measure_noise(cube_of(fault + each)) for each in (disc, 0))
    taken = with_disc.background(Box.whole(SHAPE)) - without.background(Box.whole(SHAPE))
    assert (taken * disc).sum() < 0.2 * (disc**2).sum()


def test_the_wings_of_a_blend_that_nearly_fills_the_band_are_no_continuum():
    blend = source(48, 48) * (35 * line(25, 22) + 23 * line(58, 22))
    assert not len(cubeflow.measure_noise(cube_of(blend, CO)[:82]).continuum)


def test_emission_in_every_voxel_loses_only_its_floor():
    cloud = 4 * np.exp(1.2 * smooth_field(SHAPE, (4, 3, 3), 3))
    assert cubeflow.measure_noise(cube_of(cloud)).background(Box.whole(SHAPE)).sum() < 0.25 * cloud.sum()


def test_an_empty_strip_shows_the_level_under_emission_that_fills_the_rest():
    cloud = np.exp(0.8 * smooth_field(SHAPE, (30, 6, 6), 3)) * (np.arange(SHAPE[2]) > 13)
    assert cubeflow.measure_noise(cube_of(cloud)).zero_level.mean() < 0.15 * cloud.mean()


def test_the_error_of_baselines_is_shared_by_all_channels():
    noise = cubeflow.measure_noise(cube_of(FAULTS["baselines by pixel"]()))
    assert noise.spectral_correlation[-1] == pytest.approx(3 / SHAPE[0], rel=0.15)


@settings(max_examples=30)
@given(st.integers(0, 2**32))
def test_the_lines_are_the_cheapest_division_of_a_spectrum(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=8) + rng.choice([0, 0, 4, -9], 8)

    def cost(part):
        signal = part.sum() ** 2 / len(part)
        rest = (part**2).sum() - signal
        scatter = max(rest / len(part), 1 + LINE_CONTRAST**2 * signal / len(part))
        return min(rest + signal, LINE_COST + rest / scatter + len(part) * np.log(scatter) + np.log1p(signal))

    cuts = itertools.product([False, True], repeat=7)
    least = min(sum(map(cost, np.split(values, 1 + np.flatnonzero(each)))) for each in cuts)
    assert find_lines(values, np.ones(8), 8)[1] == pytest.approx(least)


@given(st.integers(1, 70))
def test_haar_modes_are_orthonormal(count):
    np.testing.assert_allclose(haar_modes(count) @ haar_modes(count).T, np.eye(count), atol=1e-12)


@given(st.integers(0, 2**32))
def test_any_block_of_waves_is_the_inverse_transform(seed):
    rng = np.random.default_rng(seed)
    spectra, transforms = rng.normal(size=(3, 6)), rng.normal(size=(3, 5, 7)) * (rng.random((3, 5, 7)) < 0.3)
    waves = Waves.one(Box((2, 1, 3), (8, 10, 14)), spectra, transforms, np.full((SCALE_CELLS,) * 2, 2.0))
    whole, start = np.ones((10, 12, 16)), rng.integers(0, 8, 3)
    whole[2:8, 1:10, 3:14] -= 2 * np.tensordot(spectra.T, fft.idctn(transforms, s=(9, 11), norm="ortho"), 1)
    expected = whole[Box.of(start, start + rng.integers(1, 9, 3)).slices]
    Waves.join([waves, replace(waves, boxes=waves.boxes + 50)]).subtract(
        block := np.ones_like(expected, "f4"), start
    )
    np.testing.assert_allclose(block, expected, atol=1e-5)


@pytest.mark.parametrize(("knots", "expected"), [([3], [2, 2, 2, 2]), ([1, 2], [0, 2, 4, 6])])
def test_the_baselines_of_a_run_in_format_1_are_still_subtracted(knots, expected):
    levels, block = 2.0 * (1 + np.arange(len(knots)))[None], np.full((4, 2, 2), 9, "float32")
    Continuum(np.array([1]), np.array([0]), levels, np.ones(1), np.array(knots, float)).subtract(
        block, (0, 0, 0)
    )
    np.testing.assert_allclose(9 - block[:, 1, 0], expected)
    assert (block[:, 0] == 9).all()


def test_sidelobes_are_no_sources_and_a_companion_beside_dips_is_one():
    bright, places = (
        60 * source(48, 48) * line(60, 12),
        48 + 48j + 25 * np.exp(1j * np.arange(10) * np.pi / 5),
    )
    lobes = [8 * source(each.real, each.imag) * line(60, 12) for each in places]
    assert len(find(cube_of(bright + sum(lobes[::2]) - sum(lobes[1::2])), networks=False)) == 1
    assert len(find(cube_of(bright + lobes[0] - sum(lobes[1:])), networks=False)) == 2


@settings(max_examples=40)
@given(st.integers(0, 2**32))
def test_any_shape_with_any_blanks_keeps_unit_noise(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([3, 9, 17, 40, 130]), *rng.choice([5, 12, 33, 64], 2)
    faults = ("stripes along x", "baselines by pixel", "rippled continuum", "a burst along x")
    values = np.float32(
        cube_of(FAULTS[rng.choice(faults)]() * (shape[0] > 17)).values[-shape[0] :, -shape[1] :, -shape[2] :]
    )
    for axis in range(3):
        start = rng.integers(shape[axis])
        values.swapaxes(0, axis)[start : start + rng.integers(shape[axis] // 2 + 1)] = rng.choice([0, np.nan])
    cube = cubeflow.open_cube(values, cards=HEADER | HI)
    scores = cubeflow.normalize(cube, cubeflow.measure_noise(cube)).values
    assert np.isfinite(scores).sum() > 0.9 * np.count_nonzero(np.nan_to_num(values))
    assert 0.5 < np.nanstd(scores) < 2


@given(st.integers(1, 2000), st.integers(1, 2000), st.integers(1, 9))
def test_patches_cover_the_sky_once(rows, columns, multiple):
    visits = np.zeros((1, rows, columns), np.uint8)
    for patch in sky_patches(visits.shape, multiple):
        assert patch.size > 0
        visits[patch.slices] += 1
    assert (visits == 1).all()


def test_the_noise_of_a_wide_field_is_right_in_cells_that_two_patches_share():
    sigma = np.linspace(1, 3, 700, dtype="float32")
    values = np.random.default_rng(0).standard_normal((96, 300, 700), "float32") * sigma
    cube = cubeflow.open_cube(values, cards=HEADER | HI | {"BMAJ": 0.06, "BMIN": 0.06})  # cells of 3 pixels
    assert len(sky_patches(cube.shape)) > 2
    scatter = np.nanstd(cubeflow.normalize(cube, cubeflow.measure_noise(cube)).values, axis=0)
    np.testing.assert_allclose(scatter.mean(0), 1, atol=0.04)
    np.testing.assert_allclose(scatter.mean(1), 1, atol=0.04)
