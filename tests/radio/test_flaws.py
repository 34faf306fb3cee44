"""A flawed cube gives the catalogue of the clean one."""

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from scipy import ndimage, signal

import cubeflow
from cubeflow import CubeflowError
from cubeflow.core.boxes import Box
from tests.conftest import GALAXY
from tests.radio.test_matched import RMS, find, point, simulate


def assert_the_galaxy(found, clean, rel=0.04):
    assert len(found) == 1
    for name in ("flux", "snr", "w20"):
        assert found[name][0] == pytest.approx(clean[name][0], rel=rel), name


@pytest.fixture(scope="module")
def clean(galaxy):
    return find(galaxy[0])


@pytest.mark.parametrize("value", [-0.01, 0.01, -32768, 1e30, np.inf])
def test_one_bad_voxel(galaxy, clean, value):
    cube = galaxy[0].copy()
    cube[5, 4, 5] = value
    assert_the_galaxy(find(cube), clean, 0.01)


@pytest.mark.parametrize("offset", [-0.2, 0.05, 0.2, 1, 30])
def test_a_zero_level_offset(galaxy, clean, offset):
    (row,) = find(galaxy[0] + offset * RMS, min_reliability=0.9)
    assert row["flux"] == pytest.approx(clean["flux"][0], rel=0.08)


@pytest.mark.parametrize("offset", [0, 0.3])
def test_emission_that_fills_the_field_is_no_offset(offset):
    cube = simulate((400, 24, 24), 0)
    clouds = sum(np.exp(-(((cube.z - z) / 30) ** 2)) for z in (90, 200))
    noise = cubeflow.measure_noise(cube + RMS * (offset + clouds))
    assert noise.offset / RMS == pytest.approx(offset, abs=0.04)


@pytest.mark.parametrize("value", [1.23456e38, -1e30, -1000, -32768, 5, np.inf])
@pytest.mark.parametrize("width", [3, 40])
def test_a_border_of_one_value(galaxy, clean, value, width):
    values = np.pad(galaxy[0].values, ((0, 0), (0, width), (width, width)), constant_values=value)
    header = galaxy[0].cubeflow.header
    header.update(NAXIS1=values.shape[2], NAXIS2=values.shape[1])
    assert_the_galaxy(find(cubeflow.open_cube(values, header), min_reliability=0.9), clean)


@pytest.mark.parametrize("seed", [0, 2])
def test_strong_interference_that_is_smooth_on_the_sky(seed):
    cube = simulate((258, 128, 128), 0).compute()
    pattern = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(128, 128)), 2, mode="wrap")
    cube[16:28] += 1.3 * RMS * pattern / pattern.std()
    assert len(find(cube)) == 0


@pytest.mark.parametrize("value", [-999, -1, 999])
@pytest.mark.parametrize("place", [np.s_[:1], np.s_[:10], np.s_[-1:], np.s_[:, 3:8, 4:9]])
def test_a_fill_value_at_an_end_or_in_a_hole(galaxy, clean, value, place):
    cube = galaxy[0].copy()
    cube[place] = value
    assert_the_galaxy(find(cube), clean)


@pytest.mark.parametrize("channel", [0, -1])
@pytest.mark.parametrize(("scale", "level"), [(1e4, 0), (1, -1), (1e3, 0.1)])
def test_a_wild_channel_at_an_end(galaxy, clean, channel, scale, level):
    cube = galaxy[0].copy()
    cube[channel] = cube[channel] * scale + level
    assert_the_galaxy(find(cube), clean)


@pytest.mark.parametrize(("seed", "channel", "scale"), [(0, -1, 1000), (0, -1, 30), (2, 0, 5), (5, 0, 30)])
def test_a_noisy_end_channel_bends_no_baseline(seed, channel, scale):
    cube = simulate((96, 52, 60), [GALAXY], seed=seed)
    cube[channel] *= scale
    assert abs(cubeflow.measure_noise(cube).background(Box.whole(cube.shape))[1:-1]).max() < 0.5 * RMS


@pytest.mark.parametrize("factor", [30, 1000])
def test_a_noisy_channel_within_the_line(galaxy, clean, factor):
    cube = galaxy[0].copy()
    cube[40] += (
        factor * RMS * ndimage.gaussian_filter(np.random.default_rng(1).normal(0, 3, cube.shape[1:]), 0.8)
    )
    (row,) = find(cube)
    assert row["flux"] == pytest.approx(clean["flux"][0], rel=0.06)
    assert row["flag"] & cubeflow.Flag.BLANKS


@pytest.mark.parametrize("flagged", [(8, 0), (0, 12), (30, 30)])
@pytest.mark.parametrize("kind", ["offset", "continuum"])
def test_flagged_ends_of_the_band(flagged, kind):
    cube = simulate((200, 52, 60), [GALAXY | {"z": 100}])
    cube = cube.where((cube.z >= flagged[0]) & (cube.z < 200 - flagged[1]))
    extra = 2 if kind == "offset" else 30 * point(cube, 10, 10) * (1 + cube.z / 1000)
    assert_the_galaxy(find(cube + RMS * extra), find(cube), 0.06)


@pytest.mark.parametrize("level", [3, 20])
def test_emission_across_the_field_at_one_end_is_no_continuum(galaxy, level):
    cube = galaxy[0] + level * RMS * (galaxy[0].z == 1)
    assert len(cubeflow.measure_noise(cube).continuum) < 50


@pytest.mark.parametrize("place", [np.s_[:, 0], np.s_[:, 5:10, 5:10], np.s_[:, :, 9]])
def test_a_few_very_noisy_pixels(galaxy, clean, place):
    cube = galaxy[0].copy()
    cube[place] *= 100
    assert_the_galaxy(find(cube), clean, 0.06)


def test_a_primary_beam_in_per_cent_and_negative_weights_are_refused(galaxy):
    with pytest.raises(CubeflowError, match="fraction"):
        find(galaxy[0], primary_beam=np.full(galaxy[0].shape[1:], 90.0))
    with pytest.raises(CubeflowError, match="weights is negative"):
        find(galaxy[0], weights=galaxy[0])


def test_a_channel_that_jumps(galaxy, clean):
    assert_the_galaxy(find(galaxy[0] + 3 * RMS * (galaxy[0].z == 9)), clean)


@pytest.mark.parametrize(
    "process",
    [
        lambda padded: signal.fftconvolve(
            padded, np.pad(np.ones((1, 1, 1)), ((0, 0), (1, 1), (1, 1))), "same"
        ),
        lambda padded: ndimage.shift(padded, (0, 0.02, 0.02)),
    ],
)
def test_a_border_of_rounding_errors(galaxy, clean, process):
    values = process(np.pad(galaxy[0].values, ((0, 0), (30, 30), (30, 30))))
    assert 0 < abs(values[:, 15:20, 40:80]).max() < 1e-4 * RMS
    header = galaxy[0].cubeflow.header
    header.update(NAXIS1=values.shape[2], NAXIS2=values.shape[1])
    assert_the_galaxy(find(cubeflow.open_cube(values, header), min_reliability=0.9), clean, 0.06)


def test_a_primary_beam_correction_with_no_cut(galaxy, clean):
    cube = galaxy[0]
    (row,) = find(cube * np.exp(((cube.y - 25) ** 2 + (cube.x - 30) ** 2) / 200), min_reliability=0.9)
    assert row["snr"] > 0.8 * clean["snr"][0]


def test_coarse_integers_hold_valid_zeros(galaxy, clean, hdu, tmp_path):
    hdu.scale("int16", bscale=RMS / 2, bzero=0)
    hdu.writeto(tmp_path / "cube.fits")
    found = find(tmp_path / "cube.fits")
    assert_the_galaxy(found, clean)
    assert not found["flag"][0] & cubeflow.Flag.BLANKS


def test_faint_flat_continuum_is_no_galaxy():
    cube = simulate((130, 100, 100), 0)
    sources = sum(point(cube, x, y) for x in (20, 50, 80) for y in (20, 50, 80))
    assert len(find(cube + 0.6 * RMS * sources, min_reliability=0.9)) == 0


def test_a_tight_band_keeps_its_flux():
    large = GALAXY | {"z": 15.5, "flux": 30_000, "hi_size": 40}
    cube = simulate((32, 52, 60), [large])
    assert find(cube)["flux"][0] == pytest.approx(find(cube, continuum=False)["flux"][0], rel=0.01)


def test_absorption_does_not_split_a_galaxy():
    cube = simulate((96, 52, 60), [GALAXY | {"flux": 500, "inclination": 85}])
    assert len(find(cube - 30 * RMS * point(cube, 30.3, 24.6) * np.exp(-((cube.z - 47) ** 2) / 8))) == 1


def test_a_gain_file_is_cut_as_the_cube_was(galaxy, hdu, tmp_path):
    hdu.writeto(tmp_path / "cube.fits")
    cube = cubeflow.open_cube(tmp_path / "cube.fits")
    fits.writeto(tmp_path / "beam.fits", np.exp(-(cube.y**2 + cube.x**2) / 3000).values)
    whole, part = (find(each, primary_beam=tmp_path / "beam.fits") for each in (cube, cube[:, ::-1, 50:5:-1]))
    assert part["flux"][0] == pytest.approx(whole["flux"][0], rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cards": {"RESTFRQ": 1420.405752}}, "below 1 MHz"),
        ({"cards": {"CRVAL3": 1100, "CDELT3": 0.03}}, "unphysical"),
        ({"beam": 7 / 3600}, "pixels wide"),
        ({"cards": {"BUNT": "K"}}, "BUNT"),
    ],
)
def test_absurd_values_are_refused(galaxy, options, message):
    with pytest.raises(CubeflowError, match=message):
        find(galaxy[0], **options)


def test_bare_janskys_beside_a_beam_are_not_guessed(galaxy):
    found = find(galaxy[0], unit="Jy")
    assert found["flux"].mask.all() and found["hi_size"].mask.all()


def test_right_ascensions_may_cross_zero():
    own = xr.DataArray(
        np.ones((2, 3, 4)), {"dec": [0, 0.1, 0.2], "ra": [0.1, 0, 359.9, 359.8]}, ("z", "dec", "ra")
    )
    assert own.cubeflow.wcs.wcs_pix2world(3, 0, 0, 0)[0] % 360 == pytest.approx(359.8)


@pytest.mark.parametrize(("channels", "seed"), [(96, 6), (112, 0), (140, 1)])
def test_a_galaxys_outskirts_are_not_continuum(channels, seed):
    source = {
        "flux": 80,
        "hi_size": 8,
        "rotation": 150,
        "inclination": 60,
        "x": 24,
        "y": 24,
        "z": channels / 2,
    }
    cube = simulate((channels, 48, 48), [source], seed=seed)
    assert find(cube)["snr"][0] == pytest.approx(find(cube, continuum=False)["snr"][0], rel=0.05)


def test_dimension_names_tell_the_axes_apart(galaxy):
    (row,) = find(xr.DataArray(galaxy[0].values.T, dims=("ra", "dec", "freq")), min_reliability=0.9)
    assert [row[axis] for axis in "xyz"] == pytest.approx([GALAXY[axis] for axis in "xyz"], abs=1)


@pytest.mark.parametrize("method", ["matched", "lisa"])
def test_neighbours_four_beams_apart_are_two_rows(method):
    pair = [
        {"x": x, "y": 40, "z": 150, "flux": flux, "hi_size": 8, "rotation": 100}
        for x, flux in ((35, 90), (45, 70))
    ]
    assert len(find(simulate((300, 80, 80), pair), method=method, min_reliability=0.99)) == 2
