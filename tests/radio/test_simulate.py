import astropy.units as u
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import cubeflow
from cubeflow import CubeflowError, Instrument, Population
from cubeflow.core.flux import luminosity_distance

FLAWED = {"rfi": 0.1, "continuum": 8, "common": 0.1, "sidelobes": 0.04, "hanning": True, "axis_ratio": 1.5}
COSMOLOGY = FlatLambdaCDM(67, 0.32)


@given(tile=st.tuples(st.integers(15, 50), st.integers(25, 70), st.integers(25, 80)))
def test_any_tiling_gives_the_same_voxels(tile):
    cubes = [
        cubeflow.simulate_cube((50, 70, 80), 3, population=Population(), tile=each, **FLAWED)[0].values
        for each in (tile, (50, 70, 80))
    ]
    np.testing.assert_array_equal(*cubes)


@pytest.mark.parametrize("seed", range(6))
def test_the_truth_is_what_the_voxels_hold(seed):
    cube, (truth,) = cubeflow.simulate_cube(
        (300, 128, 128), [{"x": 64, "y": 64, "z": 150, "inclination": 60}], seed=seed, instrument="random",
        population=Population(), rms=0, continuum=0, sidelobes=0,
    )  # fmt: skip
    header, spectrum = cube.cubeflow.header, cube.values.sum((1, 2))
    beam = cube.cubeflow.beam.sr.to_value(u.deg**2) / header["CDELT2"] ** 2
    assert spectrum.sum() / beam * abs(header["CDELT3"]) == pytest.approx(truth["flux"], rel=0.003)
    kms = 299792.458 * abs(header["CDELT3"]) / truth["freq"]
    assert (spectrum > 0.2 * spectrum.max()).sum() * kms == pytest.approx(
        truth["w20"], rel=0.05, abs=1.5 * kms
    )


def test_a_disc_of_typical_density_falls_to_one_solar_mass_at_its_size():
    source = {"x": 60, "y": 60, "z": 20, "inclination": 0, "hi_size": 200, "flux": 1}
    cube, _ = cubeflow.simulate_cube((40, 121, 121), [source], rms=0)
    image, radius = cube.values.sum(0), 2.8 * np.hypot(*np.ogrid[-60:61, -60:61])
    mean_density = image.sum() / (radius < 100).sum() / image[abs(radius - 100) < 1.5].mean()
    assert mean_density == pytest.approx(3.6, abs=0.3)  # observed discs have 3 to 4 solar masses per pc²


def test_distances_are_astropys():
    redshifts = np.array([0.003, 0.1, 0.6])
    np.testing.assert_allclose(
        luminosity_distance(redshifts), COSMOLOGY.luminosity_distance(redshifts).value, rtol=1e-3
    )


def test_the_sky_follows_the_mass_function():
    _, truth = cubeflow.simulate_cube((1000, 1500, 1500), "sky", flux_range=(5, 1e9))
    redshift = 1420405751.768 / truth["freq"].data - 1
    mass = 49.8 * COSMOLOGY.luminosity_distance(redshift).value ** 2 * truth["flux"].data
    shell = np.diff(COSMOLOGY.comoving_volume(1420405751.768 / np.array([1130e6, 1100e6]) - 1).value)[0]
    volume = shell * np.radians(1500 * 2.8 / 3600) ** 2 / (4 * np.pi)
    x = 2e9 / 10**9.94  # Γ(-1/4, x) from Γ(3/4, x)
    above = (special.gammaincc(0.75, x) * special.gamma(0.75) - x**-0.25 * np.exp(-x)) / -0.25
    assert (mass > 2e9).sum() == pytest.approx(4.5e-3 * above * volume, rel=0.15)
    slope, size = np.polyfit(
        np.log10(mass) - 9.5, np.log10(truth["hi_size"] / COSMOLOGY.arcsec_per_kpc_proper(redshift).value), 1
    )
    assert (slope, 10**size) == pytest.approx((0.48, 40.7), rel=0.04)


def test_flaws_show_in_the_noise():
    noise = cubeflow.measure_noise(cubeflow.simulate_cube((600, 96, 96), 0, **FLAWED)[0].compute())
    assert np.median(noise.channel) == pytest.approx(30e-6, rel=0.05)
    assert 0.04 < (noise.channel > 36e-6).mean() < 0.11
    assert len(noise.continuum) > 0 and noise.spectral_correlation[1] > 0.6
    centre = len(noise.sky_correlation) // 2
    assert noise.sky_correlation[centre + 1, centre] > noise.sky_correlation[centre, centre + 1] + 0.2


def test_random_telescopes_differ_and_are_seeded():
    drawn = [Instrument.random(np.random.default_rng(seed), 500) for seed in (*range(30), 0)]
    assert drawn[0] == drawn[-1]
    assert max(each.beam for each in drawn) > 10 * min(each.beam for each in drawn)


@pytest.mark.parametrize(
    ("options", "message"), [({"rsm": 1}, "rsm"), ({"rfi": 2}, "rfi"), ({"channel": 3e7}, "run past")]
)
def test_bad_instruments_are_named(options, message):
    with pytest.raises(CubeflowError, match=message):
        cubeflow.simulate_cube(**options)


def test_the_command_writes_the_same_cube_in_either_format(cli):
    command = "simulate --shape 70,40,50 --sources 3 --seed 4 --set rms=1e-4 --set hanning=1 -o "
    assert cli(command + "a")[0] == cli(command + "b --format zarr")[0] == 0
    cube, truth = cubeflow.simulate_cube(
        (70, 40, 50), 3, seed=4, rms=1e-4, hanning=True, population=Population()
    )
    np.testing.assert_array_equal(fits.getdata("a/simulated.fits"), cube.values)
    np.testing.assert_array_equal(cubeflow.open_cube("b/simulated.zarr").values, cube.values)
    np.testing.assert_array_equal(Table.read("a/truth.ecsv")["flux"], truth["flux"])
    assert "--overwrite" in cli(command + "a")[2]
