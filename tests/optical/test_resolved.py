"""Discs, nebulae and arcs: one row each, with the flux and the velocities that were put in."""

import numpy as np
import pytest
from astropy.io import fits
from scipy import ndimage, signal

import cubeflow
from cubeflow.optical.resolved.naming import prominent_peaks
from tests.benchmarks.resolved import LINE, SEEING, as_cube, disc, observed, star

SHAPE = (200, 56, 56)
Y, X = np.indices(SHAPE[1:])
HALPHA = {"[NII]6548": (6549.86, 0.1), "Halpha": (6564.61, 1), "[NII]6583": (6585.27, 0.3)}


def search(model, *output, seed=0, **options):
    return cubeflow.find(as_cube(model, seed), *output, progress=False, **options)


@pytest.fixture(scope="module")
def galaxy(tmp_path_factory):
    """A fast disc, whose Hα and [NII] overlap in wavelength; its saved run, and its Hα alone."""
    light, velocity = disc(np.random.default_rng(2), SHAPE[1:], 20, 330)
    lines = {
        name: observed(SHAPE, 4e4 * share * light, velocity, 70, LINE * rest / 6564.61)
        for name, (rest, share) in HALPHA.items()
    }
    folder = tmp_path_factory.mktemp("disc")
    cube = cubeflow.write_fits(as_cube(sum(lines.values()), 0), folder / "cube.fits")
    cubeflow.find(cube, folder / "run", progress=False)
    return cubeflow.open_run(folder / "run"), lines["Halpha"]


def test_a_disc_is_one_row_whose_lines_share_no_light(galaxy):
    result, _ = galaxy
    (row,) = result.catalog[result.catalog["n_lines"] > 0]
    assert row["redshift"] == pytest.approx(LINE / 6564.61 - 1, abs=2e-4)
    assert dict(result.lines.iterrows("name", "flux")) == pytest.approx(
        {name: 4e4 * share for name, (_, share) in HALPHA.items()}, rel=0.05, abs=600
    )
    assert len(result.parts) == row["n_parts"] > 0
    assert result.parts["flux"].sum() == pytest.approx(row["flux"])
    masks = [result.source(1).maps(name)["mask"] for name in HALPHA]
    assert sum(int(mask.sum()) for mask in masks) == int((result.mask == 1).sum())


def test_maps_hold_the_flux_and_the_velocities_within_their_errors(galaxy):
    result, halpha = galaxy
    maps = (source := result.source(1)).moments
    assert float(maps["moment0"].sum()) * 0.2**2 == pytest.approx(source.row["flux"], rel=0.02)
    model = halpha[:, maps.y.values][:, :, maps.x.values].clip(1e-9)
    velocity = 299_792.458 * (result.cube.wavelength.values / maps.wavelength - 1)[:, None, None]
    mean = (model * velocity).sum(0) / model.sum(0)
    spread = np.sqrt((model * (velocity - mean) ** 2).sum(0) / model.sum(0))
    for name, true in (("moment1", mean), ("moment2", spread)):
        pulls = ((maps[name] - true) / maps[f"{name}_err"]).where(maps["smoothing"] == 0)
        assert pulls.count() > 150
        assert 0.6 < np.sqrt((pulls**2).mean()) < 1.25
    profile = source.radial_profile("Halpha")
    assert np.sum(profile["surface_brightness"] * profile["area"]) == pytest.approx(4e4, rel=0.05)
    with pytest.raises(cubeflow.CubeflowError, match="no line 'Hbeta'; its lines are: 0 Halpha"):
        source.maps("Hbeta")


def test_files_hold_the_maps_the_mask_and_the_whole_source(galaxy, tmp_path):
    result, _ = galaxy
    folder = cubeflow.write_products(result, tmp_path, cleaned=True, progress=False)
    np.testing.assert_array_equal(fits.getdata(folder / "mask.fits"), result.mask)
    with fits.open(folder / "sources/source-00001.fits") as hdus:
        np.testing.assert_array_equal(hdus["LINE1_MOMENT1"].data, result.source(1).moments["moment1"])
        assert hdus["DATA"].data.sum() * 1.25 == pytest.approx(1.4 * 4e4, rel=0.05)
        assert hdus["SPECTRUM"].data["flux_density"].sum() * 1.25 == pytest.approx(1.4 * 4e4, rel=0.05)
    assert np.std(fits.getdata(folder / "cleaned.fits")[:40]) == pytest.approx(1, abs=0.05)


def test_an_arc_is_one_row_with_a_part_for_each_knot_in_any_tiling():
    turn = np.arctan2(X - 28, Y - 8)
    light = (
        np.exp(-0.5 * (np.hypot(X - 28, Y - 8) - 30) ** 2) * (abs(turn) < 0.75) * (1.2 + np.cos(11 * turn))
    )
    model = observed(SHAPE, 2e4 * light / light.sum(), 0, 80)
    result, tiled = search(model), search(model, tile=(64, 20, 30))
    (row,) = result.catalog[result.catalog["n_lines"] > 0]
    assert row["flux"] == pytest.approx(2e4, rel=0.07)
    assert sorted(result.parts["x"]) == pytest.approx(28 + 30 * np.sin([-0.57, 0, 0.57]), abs=1.5)
    assert tiled.lines["flux"].tolist() == result.lines["flux"].tolist()


def test_compact_neighbours_and_a_galaxy_behind_a_nebula_stay_apart():
    pair = sum(observed(SHAPE, 3e3 * (x == X) * (Y == 28), 0, 90) for x in (20, 33))
    assert search(pair).catalog["n_parts"].tolist() == [0, 0]
    nebula = observed(SHAPE, 60 * np.exp(-np.hypot(X - 28, Y - 28) / 8), 0, 150)
    rows = search(nebula + observed(SHAPE, 900.0 * (X == 33) * (Y == 25), 0, 90, LINE + 70)).catalog
    assert (rows["n_parts"] > 0).tolist() == [True, False]
    assert rows["flux"][1] == pytest.approx(900, rel=0.2)


@pytest.mark.parametrize("flux", [3e4, 0])
def test_a_quasar_is_subtracted_from_its_nebula(flux):
    shape, light = (700, 56, 56), np.exp(-np.hypot(X - 31, Y - 26) / 7)
    kms = 299_792.458 * ((6500 + 1.25 * np.arange(700)) / (centre := 6850) - 1)
    spectrum = 3e3 * (1 + 4 * np.exp(-0.5 * (kms / 2000) ** 2) + np.exp(-0.5 * ((kms - 6000) / 2000) ** 2))
    # The seeing narrows to the red, faster than the header says.
    quasar = spectrum[:, None, None] * star(X - 28.3, Y - 27.6, SEEING * np.linspace(1.06, 0.94, 700))
    result = search(quasar + observed(shape, flux * light / light.sum(), 8 * (X - 31), 200, centre))
    nebulae, points = (result.catalog[(result.catalog["n_parts"] > 0) == each] for each in (True, False))
    assert points["continuum"][points["reliability"] > 0.9].tolist() == [True]
    assert nebulae["flux"].tolist() == pytest.approx([flux] * bool(flux), rel=0.15)
    left = result.separated()["cleaned"][230:330].sum().compute() * 1.25
    assert float(left) == pytest.approx(flux, abs=1.5e4)  # 1% of the quasar's line


@pytest.mark.parametrize("planes", range(6))
def test_a_wide_line_is_found_at_any_plane(planes):
    model = observed(
        (120, 24, 24), 1500.0 * (X == 12)[:24, :24] * (Y == 12)[:24, :24], 0, 250, 6575 + 1.25 * planes
    )
    assert len(search(model).lines) == 1


def test_a_step_across_the_field_is_no_source():
    model = np.zeros(SHAPE)
    model[99:102, :24] = 1.25
    assert not len(search(model).lines)


def test_two_galaxies_that_touch_keep_their_rows_and_magnitudes():
    model = np.zeros(SHAPE)
    for x, flux, kms in ((17, 3e4, 0), (39, 1.5e4, 570)):
        light = np.exp(-np.hypot(X - x, Y - 28) / 4)
        image = observed(SHAPE, light / light.sum(), 0, 70).sum(0) * 1.25
        model += 400 * image
        for rest, share in HALPHA.values():
            model += observed(SHAPE, flux * share * light / light.sum(), kms, 70, LINE * rest / 6564.61)
    rows = search(model).catalog[:2]
    assert rows["flux"].tolist() == pytest.approx([3e4, 1.5e4], rel=0.12)
    assert np.diff(rows["redshift"])[0] * 3e5 == pytest.approx(570, abs=40)
    density = 1e-20 * (400 + 1.4 * np.array([3e4, 1.5e4]) / 250) * LINE**2 / 2.998e18
    assert rows["magnitude"].tolist() == pytest.approx(-2.5 * np.log10(density) - 48.6, abs=0.2)


def test_prominent_peaks_are_those_that_scipy_finds():
    values = 8 * ndimage.gaussian_filter1d(np.random.default_rng(0).normal(size=3000), 2)
    expected = signal.find_peaks(values, 1, prominence=3)[0]
    assert 20 < len(expected) < len(signal.find_peaks(values, 1)[0])
    assert prominent_peaks(values, 1, 3).tolist() == expected.tolist()
    assert not len(prominent_peaks(values, 100, 3))
