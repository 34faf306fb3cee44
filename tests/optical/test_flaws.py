"""Optical cubes with a mistaken variance, cosmic rays, fill values, or smooth noise."""

import numpy as np
import pytest
from astropy.io import fits
from scipy import ndimage

import cubeflow

LINE = {"x": 17.3, "y": 14.6, "z": 70.4, "flux": 400}


@pytest.fixture(scope="module")
def field():
    return cubeflow.simulate_field((160, 32, 36), [LINE], start=7250, seed=1, edge=3)[0].compute()


@pytest.fixture(scope="module")
def plain(field):
    (line,) = cubeflow.find(field).lines
    return line


def with_variance(field, variance):
    return field.assign_coords(variance=(field.dims, np.broadcast_to(variance, field.shape)))


@pytest.mark.parametrize(("power", "factor"), [(0.5, 1), (0.5, 1e20), (2, 1), (-1, 1)])
def test_the_scatter_tells_what_a_variance_holds(field, power, factor):
    noise = cubeflow.measure_noise(cube := with_variance(field, factor * field.variance.values**power))
    assert "the variance holds" in noise.notes[0]
    expected = cubeflow.normalize(field, cubeflow.measure_noise(field))
    np.testing.assert_allclose(cubeflow.normalize(cube, noise), expected, atol=0.01)


def test_a_variance_of_one_number_is_none_and_one_that_hides_data_is_named(field):
    assert "no variance" in cubeflow.measure_noise(with_variance(field, 1.0)).notes[0]
    halved = with_variance(field, field.variance.values * (np.arange(36) > 17))
    assert "% of the data, whose variance is zero" in cubeflow.measure_noise(halved).notes[0]


def test_cosmic_rays_of_either_sign_change_nothing_in_any_tiling(field, plain):
    cube, random = field.copy(), np.random.default_rng(0)
    cube.values[*random.integers(0, field.shape, (20, 3)).T] += random.uniform(-3000, 3000, 20)
    cube[30:32, 9, 20:26] += 100
    cube[70, 14, 19] += 500
    (line,), (tiled,) = (cubeflow.find(cube, tile=tile).lines for tile in (None, (71, 15, 20)))
    assert (line["flux"], line["snr"]) == pytest.approx((plain["flux"], plain["snr"]), rel=0.05)
    assert (tiled["flux"], tiled["snr"]) == (line["flux"], line["snr"])


@pytest.mark.parametrize(("seeing", "stated"), [(0.25, True), (0.25, False), (0.5, True)])
def test_a_bright_sharp_line_is_no_cosmic_ray(seeing, stated):
    line = {"x": 10, "y": 10, "z": 30, "flux": 1e6}
    cube = cubeflow.simulate_field((60, 20, 20), [line], seeing=seeing, edge=0, blanks=False)[0]
    header = cube.cubeflow.header
    if not stated:
        del header["FSF*"]
    assert not len(cubeflow.measure_noise(cubeflow.open_cube(cube.values, header)).spikes)


def test_a_line_in_a_corner_is_no_cosmic_ray():
    corners = [{"x": x, "y": y, "z": z, "flux": 900} for x, y, z in ((0, 0, 30), (23.4, -0.4, 70))]
    cube, _ = cubeflow.simulate_field((100, 24, 24), corners, start=6600, edge=0, blanks=False)
    assert sorted(cubeflow.find(cube.compute()).lines["z"].round()) == [30, 70]


def test_a_fill_value_is_blank(field):
    filled, blank = (cubeflow.measure_noise(field.where(field.x > 7, each)) for each in (-999, np.nan))
    assert "-999" in filled.notes[0]
    np.testing.assert_array_equal(filled.white, blank.white)


def test_a_clipped_cube_is_refused_and_a_bright_one_is_not(field):
    for masked in field.clip(0), field.where(field > 0):
        with pytest.raises(cubeflow.CubeflowError, match="unmasked"):
            cubeflow.measure_noise(masked)
    assert not cubeflow.measure_noise(field + 100).notes


def test_noise_that_is_smooth_on_the_sky_hides_no_line(field, plain):
    smooth = field.copy(data=ndimage.gaussian_filter(field.fillna(0).values, (0, 1.5, 1.5)))
    line = cubeflow.find(cubeflow.open_cube(smooth.where(field.notnull()), seeing=1)).lines[0]
    assert line["snr"] == pytest.approx(plain["snr"], rel=0.25)


def test_a_line_is_no_noise_in_a_thin_slab(field, plain):
    (line,) = cubeflow.find(field[58:82]).lines
    assert line["snr"] == pytest.approx(plain["snr"], rel=0.15)


def test_a_cubelets_stat_is_in_the_square_of_its_unit(tmp_path, field):
    cube = cubeflow.open_cube(field * 1e-20, unit="erg/s/cm2/Angstrom")
    with fits.open(cubeflow.find(cube).source(1).write(tmp_path / "a.fits")) as hdus:
        assert np.nanstd(hdus["DATA"].data[:15] / np.sqrt(hdus["STAT"].data[:15])) == pytest.approx(
            1, abs=0.1
        )


def large_galaxy(planes, start, seed):
    galaxy = {
        "kind": "galaxy",
        "x": 31.3,
        "y": 33.1,
        "size": 4,
        "redshift": 0.05,
        "magnitude": 15,
        "flux": 1e6,
    }
    return cubeflow.find(
        cubeflow.simulate_field((planes, 64, 64), [galaxy], start=start, seed=seed)[0].compute()
    )


def test_absorption_that_fills_the_field_does_not_hide_the_line_within_it():
    lines = large_galaxy(400, 6700, 0).lines
    assert list(lines["wavelength"][lines["name"] == "Halpha"]) == pytest.approx([6891], abs=3)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_galaxy_that_fills_the_field_is_one_row(seed):
    assert list(large_galaxy(900, 6400, seed).catalog["redshift"]) == pytest.approx([0.05], abs=5e-4)


@pytest.mark.parametrize("option", [{"method": "lisa"}, {"min_width": 20}])
def test_a_radio_option_is_refused_before_anything_is_written(field, tmp_path, option):
    with pytest.raises(cubeflow.CubeflowError, match="radio cubes"):
        cubeflow.find(field, tmp_path / "run", store=tmp_path / "cube.zarr", **option)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "stage",
    [
        cubeflow.remove_continuum,
        cubeflow.remove_sky,
        cubeflow.find_lines,
        cubeflow.find_continuum_sources,
        cubeflow.sample_continuum,
        lambda cube, noise: cubeflow.sample_lines(cube, noise, None),
        lambda cube, noise: cubeflow.measure_lines(cube, None, noise),
        lambda cube, noise: cubeflow.extract_spectra(cube, noise, {"x": [3], "y": [3]}),
    ],
)
def test_an_optical_stage_refuses_a_radio_cube(stage):
    with pytest.raises(cubeflow.CubeflowError, match="needs an optical cube"):
        stage(cubeflow.simulate_cube((32, 32, 32), 0)[0], None)


@pytest.mark.parametrize("method", ["matched", "selfi"])
def test_what_is_sharper_than_the_instrument_is_no_line(field, plain, method):
    cube, sigma = field.copy(), float(field[100].std())
    cube[30, 6:10, 6:10] += 8 * sigma  # as wide as the seeing, but in one plane
    cube[100:104, 24, 4:30] += 5 * sigma  # as deep as a line, but in one row
    lines = cubeflow.find(cube, method=method).lines
    assert list(lines["z"][lines["reliability"] > 0.9]) == pytest.approx([plain["z"]], abs=0.5)


def test_a_ragged_edge_and_a_fading_band_make_no_line(field, plain):
    """A variance from two exposures may be near zero, and so is that of resampled padding."""
    fade = np.clip(10.0 ** (np.arange(160) - 6), 0, 1)[:, None, None]
    variance = field.variance.values * fade**2
    variance[:, 2:4] *= np.random.default_rng(0).chisquare(1, variance[:, 2:4].shape)
    cube = with_variance(field * fade, variance)
    (line,) = cubeflow.find(cube).lines
    assert (line["z"], line["flux"]) == pytest.approx((plain["z"], plain["flux"]), rel=0.1)


@pytest.mark.parametrize("planes", [-3, 2])
def test_a_variance_out_of_step_with_the_sky_lines_makes_no_line(field, plain, planes):
    lines = cubeflow.find(with_variance(field, np.roll(field.variance.values, planes, 0))).lines
    assert list(lines["z"]) == pytest.approx([plain["z"]], abs=0.5)


def test_fringes_on_a_bright_source_are_no_lines():
    star = {"kind": "star", "x": 12, "y": 12, "magnitude": 19}
    cube = cubeflow.simulate_field((400, 24, 24), [star], edge=0, sky_lines=0, blanks=False)[0].compute()
    z, _, x = np.ogrid[:400, :24, :24]
    cube *= 1 + 0.08 * np.sin(z / 1.5 + x / 3) * np.exp(-(((z - 300) / 40) ** 2))
    assert not (cubeflow.find(cube).lines["reliability"] > 0.9).any()
