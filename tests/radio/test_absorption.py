"""Absorption lines, against closed forms: Gaussian lines of known optical depth, added to simulated noise."""

import numpy as np
import pytest
from astropy.io import fits
from scipy import ndimage

import cubeflow
from cubeflow import Flag
from cubeflow.core.numerics.filters import FWHM, squared_distances
from tests.conftest import GALAXY

SHAPE, RMS = (192, 64, 72), 30e-6
Z = np.arange(SHAPE[0])


def noise(seed=0, sources=0):
    return cubeflow.simulate_cube(SHAPE, sources, seed=seed)[0].compute()


def point(cube, x, y):
    beam = cubeflow.Geometry.of(cube).beam_covariance
    return np.exp(-0.5 * squared_distances(beam, np.arange(SHAPE[1]) - y, np.arange(SHAPE[2]) - x))


def line(z, sigma):
    return np.exp(-0.5 * ((Z - z) / sigma) ** 2)


def with_spectrum(cube, spectrum, x=30.3, y=24.6):
    return cube + (spectrum[:, None, None] * point(cube, x, y)).astype("float32")


def find(cube, *output, **options):
    return cubeflow.find(cube, *output, progress=False, **options)


def steps(cube, z):
    """Of the channel at z, in Hz and in km/s."""
    geometry = cubeflow.Geometry.of(cube)
    return abs(np.diff(geometry.frequency([z, z + 1]))[0]), abs(geometry.channel_kms(z))


def test_a_line_against_continuum_gives_its_optical_depth_and_is_saved(tmp_path):
    continuum, tau = 40 * RMS, 0.7 * line(90.4, 3)
    result = find(cube := with_spectrum(noise(), continuum * np.exp(-tau)), tmp_path)
    (row,), (hertz, kms) = result.absorption, steps(cube, 90)
    assert not len(result.catalog) and row["reliability"] > 0.99 and row["source"] == 0
    assert [row["x"], row["y"], row["z"]] == pytest.approx([30.3, 24.6, 90.4], abs=0.3)
    assert row["continuum_level"] == pytest.approx(continuum, rel=0.03)
    assert row["flux"] == pytest.approx(continuum * np.expm1(-tau).sum() * hertz, rel=0.1)
    assert row["tau"] == pytest.approx(0.7, rel=0.1) and not row["saturated"]
    assert row["column_density"] == pytest.approx(1.823e20 * tau.sum() * kms, rel=0.1)
    assert cubeflow.open_run(tmp_path).absorption["flux"].tolist() == [row["flux"]]


@pytest.mark.parametrize("peak", [3, 10])
def test_a_saturated_line_gives_lower_limits(peak):
    tau = peak * line(90.4, 3)
    (row,) = find(cube := with_spectrum(noise(), 60 * RMS * np.exp(-tau))).absorption
    assert row["saturated"] and 1.5 < row["tau"] < peak
    assert 0.2 < row["tau_integral"] / (tau.sum() * steps(cube, 90)[1]) < 1


def test_errors_cover_the_truth():
    pulls, cube = [], noise(1)
    places = [(x, y, z) for x in (12, 36, 60) for y in (16, 48) for z in (35, 95, 155)]
    for x, y, z in places:
        cube = with_spectrum(cube, -7 * RMS * line(z + x / 10, 2), x, y)
    rows = find(cube).absorption
    assert len(rows) == len(places) and rows["tau"].mask.all()
    for row in rows:
        hertz, kms = steps(cube, row["z"])
        truth = {
            "flux": -7 * RMS * line(95, 2).sum() * hertz,
            "w50": 2 * FWHM * kms,
            "x": 12 * round(row["x"] / 12),
        }
        pulls.append([(row[name] - value) / row[f"{name}_err"] for name, value in truth.items()])
    assert (abs(np.mean(pulls, 0)) < 0.8).all() and (abs(np.log(np.std(pulls, 0))) < np.log(1.8)).all()


def test_a_line_of_two_components_is_one_row():
    depth = RMS * (15 * line(90, 1.5) + 6 * line(99, 5))
    (row,) = find(cube := with_spectrum(noise(), -depth)).absorption
    assert row["flux"] == pytest.approx(-depth.sum() * steps(cube, 90)[0], rel=0.15)


def test_a_continuum_image_on_another_grid_and_in_another_unit(tmp_path):
    cube = with_spectrum(noise(), -12 * RMS * line(90, 3))
    image, header = (
        60 * RMS * point(cube, 30.3, 24.6),
        cubeflow.Geometry.of(cube[:, 5:, ::-1]).wcs.celestial.to_header(),
    )
    header["BUNIT"] = "mJy/beam"
    fits.writeto(tmp_path / "continuum.fits", 1000 * image[5:, ::-1], header)
    for given in (tmp_path / "continuum.fits", image):
        (row,) = find(cube, continuum_image=given).absorption
        assert row["tau"] == pytest.approx(-np.log(1 - 12 / 60), rel=0.12)
    with pytest.raises(cubeflow.SettingError, match="has shape"):
        find(cube, continuum_image=image[1:])


def test_a_galaxy_with_an_absorbed_nucleus_is_flagged():
    cube = with_spectrum(noise(sources=[GALAXY | {"flux": 1500}]), -25 * RMS * line(47, 2))
    result = find(cube)
    assert result.absorption["source"].tolist() == result.catalog["id"].tolist() == [1]
    assert result.catalog["flag"][0] & Flag.ABSORPTION


def test_ripples_on_continuum_and_stripes_are_no_absorbers():
    cube = with_spectrum(noise(2), 5 * RMS * np.sin(Z / 4))
    stripes = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(*SHAPE[:2], 1)), (4, 1.5, 0))
    for continuum in (True, False):
        assert not len(find(cube + np.float32(RMS / stripes.std()) * stripes, continuum=continuum).absorption)


def test_a_streak_beside_a_galaxy_is_no_absorber():
    cube = noise(3)
    streak = line(90, 6)[:, None, None] * np.exp(-0.5 * ((np.arange(SHAPE[1]) - 30) / 2) ** 2)[:, None]
    shadow = (-4 * RMS * streak * (abs(np.arange(SHAPE[2]) - 36) < 20)).astype("float32")
    assert not len(find(cube + shadow, continuum=False).absorption)


def test_the_command_writes_the_lines_and_the_cleaned_cube(cli):
    cube = with_spectrum(noise(), 40 * RMS * (1 - 0.5 * line(90, 3)))
    cubeflow.write_fits(cube, "cube.fits")
    assert "1 absorption line: run/absorption.ecsv" in cli("find cube.fits -o run")[1]
    assert cli("products run --cleaned")[0] == 0
    cleaned, background = (fits.getdata(f"run/products/{name}.fits") for name in ("cleaned", "background"))
    np.testing.assert_allclose(cleaned + background, cube.values, atol=1e-3 * RMS)
    assert background[90, 25, 30] == pytest.approx(40 * RMS * point(cube, 30.3, 24.6)[25, 30], rel=0.05)


def test_a_lone_faint_line_does_not_count_against_itself():
    (row,) = find(with_spectrum(noise(), -4.2 * RMS * line(90, 2))).absorption
    assert 6.5 < row["snr"] < 8 and row["reliability"] > 0.9
