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
FAULTS = {"baselines": 0.3, "stripes": 0.5, "stripe_channels": 9, "scan_angle": 25, "standing_waves": 0.4}
FAULTS |= {"fringes": 1, "bursts": 200, "unsubtracted": 5, "uv_gaps": 0.3, "uncleaned": 0.7}
COSMOLOGY = FlatLambdaCDM(67, 0.32)


@given(tile=st.tuples(st.integers(15, 50), st.integers(25, 70), st.integers(25, 80)))
def test_any_tiling_gives_the_same_voxels(tile):
    cubes = [
        cubeflow.simulate_cube((50, 70, 80), 3, population=Population(), tile=each, **FLAWED | FAULTS)[
            0
        ].values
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
    assert noise.notes and noise.spectral_correlation[1] > 0.6
    centre = len(noise.sky_correlation) // 2
    assert noise.sky_correlation[centre + 1, centre] > noise.sky_correlation[centre, centre + 1] + 0.2


def test_random_telescopes_differ_and_are_seeded():
    drawn = [Instrument.random(np.random.default_rng(seed), 500) for seed in (*range(30), 0)]
    assert drawn[0] == drawn[-1]
    assert max(each.beam for each in drawn) > 10 * min(each.beam for each in drawn)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rsm": 1}, "rsm"),
        ({"instrument": "vla"}, "survey"),
        ({"rfi": 2}, "rfi"),
        ({"channel": 3e7}, "run past"),
    ],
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


def fault(shape=(240, 64, 64), **changes):
    """What one fault adds to a cube, over the rms."""
    with_it, without = (cubeflow.simulate_cube(shape, 0, **each)[0].values for each in (changes, {}))
    return (with_it - without) / 30e-6


def test_baselines_are_smooth_in_frequency_and_not_on_the_sky():
    added = fault(baselines=0.5, baseline_channels=60)
    assert added.std() == pytest.approx(0.5, rel=0.1)
    assert np.diff(added, axis=0).std() < 0.02 and (added[:, 6:] - added[:, :-6]).std() > 0.6


@pytest.mark.parametrize(("angle", "step"), [(0, (0, 5)), (90, (5, 0)), (45, (5, 5))])
def test_stripes_follow_the_scans(angle, step):
    added = fault(stripes=1, scan_angle=angle, stripe_channels=20)
    assert added.std() == pytest.approx(1, rel=0.15)
    np.testing.assert_allclose(np.roll(added, step, (1, 2))[:, 5:, 5:], added[:, 5:, 5:], atol=1e-4)


def test_standing_waves_have_their_period_and_fringes_one_wave_vector():
    power = (abs(np.fft.rfft(fault(standing_waves=1, wave_channels=20), axis=0)) ** 2).sum((1, 2))
    assert power[11:14].sum() > 0.95 * power.sum()
    planes = fault((40, 128, 128), fringes=1)
    power = abs(np.fft.fft2(planes[np.argmax(planes.std((1, 2)))])).ravel() ** 2
    assert np.sort(power)[-30:].sum() > 0.8 * power.sum() > 0


def test_bursts_only_add_power_along_the_scans():
    added = fault(bursts=100, scan_angle=90)
    assert added.min() > -1e-5 and added.max() > 3
    assert np.diff(added, axis=2).std() > 4 * np.diff(added, axis=1).std()


def test_an_uncleaned_point_source_looks_like_the_noises_correlation():
    dirty = {"uv_gaps": 0.5, "uncleaned": 1, "pixel": 1.8}
    noise = cubeflow.simulate_cube((200, 96, 96), 0, **dirty)[0].values / 30e-6
    correlation = np.fft.fftshift(np.fft.irfft2((abs(np.fft.rfft2(noise)) ** 2).mean(0))) / 96**2
    point = [{"x": 48, "y": 48, "z": 10, "flux": 30e3, "hi_size": 0, "rotation": 0}]
    image = cubeflow.simulate_cube((20, 96, 96), point, rms=0, **dirty)[0].values.sum(0)
    far = np.hypot(*np.ogrid[-48:48, -48:48]) > 6
    assert image.min() < -0.08 and abs(image - correlation)[far].max() < 0.025
    assert image.max() == pytest.approx(1, abs=0.08)  # 1 Jy/beam for 1 Jy in one channel


def test_pairs_gaussian_lines_and_absorbers():
    population = Population(pairs=0.5, gaussian=0.3, absorbers=0.2)
    truth = cubeflow.simulate_cube((800, 900, 900), 400, population=population)[1]
    absorbers, paired = truth[truth["flux"] < 0], truth[truth["pair"] >= 0].group_by("pair")
    assert len(absorbers) == pytest.approx(80, abs=25) and not absorbers["hi_size"].any()
    np.testing.assert_allclose(absorbers["w20"], 3.588 * absorbers["dispersion"], rtol=0.02)
    assert len(paired) == pytest.approx((400 - len(absorbers)) / 2, abs=2) and truth["w20"].max() > 2500
    apart = 2.8 * np.hypot(*(np.diff(paired[axis])[::2] for axis in "xy"))
    assert (apart > 7).all() and (apart < 8.4 + paired["hi_size"].reshape(-1, 2).sum(1)).all()
    line = {"x": 16, "y": 16, "z": 50, "flux": -70, "dispersion": 30}
    spectrum = cubeflow.simulate_cube((100, 32, 32), [line], rms=0)[0].values.sum((1, 2))
    assert spectrum.sum() * 30e3 / (1.133 * 2.5**2) == pytest.approx(-70, rel=0.005)
    assert spectrum.sum() / spectrum.min() * 8.16 == pytest.approx(30 * np.sqrt(2 * np.pi), rel=0.02)
