"""The optical finder, on simulated fields."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, ndimage, stats

import cubeflow
from cubeflow.core.line_list import form_of
from cubeflow.optical.psf.moffat import galaxy_profile, moffat
from cubeflow.optical.redshift.evidence import ratio_evidence
from cubeflow.optical.redshift.line_profiles import SKEWED, line_profile


def field(shape, sources, **options):
    cube, truth = cubeflow.simulate_field(shape, sources, **options)
    return cube.compute(), truth


def filtered(cube, **options):
    return cubeflow.matched_filter(cube, cubeflow.measure_noise(cube), **options).values


@given(width=st.floats(20, 900), lsf=st.floats(60, 200))
def test_a_skewed_line_is_a_blurred_skew_normal_that_peaks_at_zero(width, lsf):
    velocity = np.arange(-5000, 5000, 2.0)
    expected = ndimage.gaussian_filter1d(stats.skewnorm.pdf(velocity, 5, 0, width / 1.4), lsf / 2.3548 / 2)
    profile = line_profile(velocity, width, lsf, SKEWED)
    assert abs(velocity[profile.argmax()]) < 0.02 * np.hypot(width, lsf) + 2
    np.testing.assert_allclose(
        np.roll(profile, expected.argmax() - profile.argmax()), expected, atol=0.04 * profile.max()
    )


def test_a_doublet_has_unit_flux_about_its_centroid():
    velocity = np.arange(-2000.0, 2000)
    profile = line_profile(velocity, 60, 100, form_of("[OII]3727"))
    assert (profile.sum(), profile @ velocity) == pytest.approx((1, 0), abs=1e-6)


@pytest.mark.parametrize("radius", [0, 1.5, 6])
def test_a_galaxy_has_unit_flux_and_a_point_is_a_moffat(radius):
    distance, profile = galaxy_profile(3.5, 2.8, radius)
    assert integrate.simpson(2 * np.pi * distance * profile, x=distance) == pytest.approx(1, abs=0.01)
    if not radius:
        np.testing.assert_allclose(profile[:40], moffat(distance[:40] ** 2, 3.5, 2.8), rtol=0.02)


@pytest.mark.parametrize("expected", [0.5, 3, 12])
def test_other_lines_lend_noise_no_evidence_on_average(expected):
    seen = np.linspace(-2, 80, 1200)
    evidence = [
        ratio_evidence(np.array([each]), np.array([[expected]]), np.array([0.25]), np.array([3.0]))[0][0]
        for each in seen
    ]
    null = stats.norm.pdf(seen) + 1e-3 / np.sqrt(2 * np.pi) / (1 + (seen.clip(0) / 3) ** 2) ** 2
    assert integrate.simpson(np.exp(evidence) * null, x=seen) == pytest.approx(1, abs=0.05)


def test_the_continuum_goes_and_the_lines_stay():
    cube, _ = field((600, 8, 8), 0, sky_lines=0, edge=0, blanks=False)
    z = np.arange(600)[:, None, None]
    # Hα with [NII], and [SII], hold most of the median's window between them.
    lines = sum(300 * np.exp(-0.5 * ((z - at) / 3) ** 2) for at in (288, 301, 319, 424, 437))
    result = cubeflow.remove_continuum(
        edited := cube + (40 + 0.002 * z + lines), cubeflow.measure_noise(edited)
    )
    assert abs(result - cube - lines).mean(("y", "x")).max() < 0.5


def test_filtered_noise_has_unit_scatter_everywhere():
    snr = filtered(field((500, 64, 64), 0, start=7600, seed=2)[0], width=200)
    sky_line = np.nanstd(snr, (1, 2))
    assert np.nanstd(snr) == pytest.approx(1, abs=0.04)
    assert np.nanstd(snr[:, 3:6]) == pytest.approx(1, abs=0.08)  # the shallow edge
    assert sky_line.max() < 1.35


def test_a_variance_that_follows_the_noise_leaves_no_bias():
    cube, _ = field((300, 48, 48), 0, seed=4, stripes=0, smooth_residuals=0)
    stated = cube.variance.values * (1 + 0.12 * cube.values / np.sqrt(cube.variance.values))
    assert abs(np.nanmean(filtered(cube.assign_coords(variance=(cube.dims, stated))))) < 0.05


def test_the_filter_reaches_a_point_sources_ideal_snr():
    cube, truth = field(
        (400, 48, 48), [{"x": 24, "y": 22, "z": 200, "flux": 500}], sky_lines=0, photon_noise=0
    )
    assert filtered(cube, width=20)[200, 22, 24] == pytest.approx(truth["snr"][0], rel=0.08, abs=2)


def test_strong_sky_residuals_go_and_make_no_lines():
    options = {"start": 7650, "seed": 5}
    cube, _ = field((600, 72, 80), 0, stripes=0.4, smooth_residuals=0.4, **options)
    clean, _ = field((600, 72, 80), 0, stripes=0, smooth_residuals=0, **options)
    result = cubeflow.find(cube)
    before, after = (
        (each - clean).coarsen(y=4, x=4).mean().std()
        for each in (cube, cubeflow.remove_sky(cube, result.noise))
    )
    assert after < 0.2 * before
    assert not (result.lines["reliability"] > 0.9).any()


def test_stars_fake_no_lines_and_keep_their_own():
    stars = [
        {"kind": "star", "x": x, "y": y, "magnitude": magnitude, "temperature": temperature}
        for x, y, magnitude, temperature in [
            (14, 14, 17, 3300),
            (46, 15, 18, 8000),
            (15, 45, 20, 4500),
            (45, 46, 20, 5800),
        ]
    ]
    result = cubeflow.find(
        field((1200, 60, 60), [*stars, {"x": 45, "y": 46, "z": 800, "flux": 30000}], start=5600)[0]
    )
    assert [(round(row["x"]), round(row["z"])) for row in result.lines] == [(45, 800)]
    assert sorted(result.catalog["n_lines"]) == [0, 0, 0, 1]
    assert result.catalog["continuum"].all()


def test_a_sky_line_through_a_wide_line_does_not_hide_it():
    wide = {
        "kind": "lya",
        "x": 16,
        "y": 16,
        "wavelength": 5575.5,
        "flux": 2500,
        "dispersion": 260,
        "magnitude": np.inf,
    }
    assert len(cubeflow.find(field((200, 32, 32), [wide], start=5450)[0]).lines) == 1


def test_cosmic_rays_are_no_lines():
    cube, _ = field((200, 40, 40), 0, sky_lines=0)
    cube[50, 20, 20] += 300
    cube[120:122, 10:12, 30:32] += 40
    assert not len(cubeflow.find(cube).lines)


def test_a_gap_in_the_band_and_a_hole_in_the_field_do_no_harm():
    cube, _ = field((400, 48, 48), [{"x": 14, "y": 30, "z": 215, "flux": 900}], sky_lines=0, seed=6)
    cube[100:200] = np.nan
    cube[:, 5:20, 25:40] = 0
    (line,) = cubeflow.find(cube).lines
    assert line["flux"] == pytest.approx(900, abs=3 * line["flux_err"])


def test_fluxes_are_unbiased_and_errors_cover_correlated_noise():
    sources = [
        {"x": 7.3 + 7 * (n % 8), "y": 6.8 + 7 * (n // 8), "z": 60.4 + 587 * n % 1380, "flux": 260}
        for n in range(64)
    ]
    cube, truth = field((1500, 64, 64), sources, sky_lines=0, correlation=0.2, edge=0, start=6000)
    result = cubeflow.find(cube)
    rows = cubeflow.score(result, truth).matches["truth_row"]
    lines, truth = result.lines[~rows.mask], truth[rows.compressed()]
    assert len(lines) == len(sources)
    assert np.ma.median(lines["flux"] / truth["flux"]) == pytest.approx(1, abs=0.1)
    for name in ("flux", "x", "wavelength", "fwhm"):
        assert 0.6 < np.std((lines[name] - truth[name]) / lines[f"{name}_err"]) < 1.35, name


GALAXY = {"kind": "galaxy", "x": 19.6, "y": 20.3, "redshift": 0.62, "flux": 900, "magnitude": 24, "size": 0.3}


@pytest.mark.parametrize("vacuum", [False, True])
def test_a_galaxy_gets_its_redshift_and_its_faint_lines(vacuum):
    cube, truth = field((2000, 40, 40), [GALAXY], start=5800, vacuum=vacuum, seed=7)
    result = cubeflow.find(cube)
    result = result.select(result.catalog["reliability"] > 0.9)
    (source,) = result.catalog
    assert source["redshift"] == pytest.approx(0.62, abs=2e-4)  # air for vacuum would be 4.5e-4
    assert source["redshift"] == pytest.approx(0.62, abs=3 * source["redshift_err"])
    assert source["continuum"]
    assert set(truth["name"][truth["snr"] > 6]) <= set(result.lines["name"]) <= set(truth["name"])


def test_a_line_too_faint_alone_is_found_by_its_redshift():
    cube, _ = field((1400, 32, 32), 0, start=6400, sky_lines=0, seed=8, edge=0)
    noise = cubeflow.measure_noise(cube)
    y, x = np.indices(cube.shape[1:])
    for name, snr in (("[OIII]5007", 14), ("[OIII]4959", 4.3)):
        z = noise.sampling.plane(cubeflow.core.line_list.REST[name][0] * 1.45)
        line = np.exp(-0.5 * ((np.arange(1400) - z) / 1.3) ** 2)[:, None, None]
        line = line * moffat((x - 16) ** 2 + (y - 15) ** 2, *noise.moffat(z))
        # Set the S/N that is measured, so that the noise at this place has no say.
        before = float(cubeflow.matched_filter(cube, noise)[round(z), 15, 16])
        gain = float(cubeflow.matched_filter(cube + 20 * line, noise)[round(z), 15, 16]) - before
        cube = cube + 20 * line * (snr - before) / gain
    lines = cubeflow.find(cube).lines
    assert list(lines["name"][:2]) == ["[OIII]5007", "[OIII]4959"]
    assert list(lines["guided"][:2]) == [False, True]


def test_the_shape_of_a_doublet_gives_a_redshift_and_a_plain_line_none():
    doublet = {
        "kind": "oii",
        "x": 12,
        "y": 16,
        "redshift": 1.2,
        "flux": 1200,
        "dispersion": 30,
        "rotation": 0,
    }
    cube, _ = field(
        (200, 32, 48), [doublet, {"x": 34, "y": 16, "z": 60, "flux": 600}], start=8080, sky_lines=0
    )
    catalog = cubeflow.find(cube).catalog
    catalog.sort("x")
    assert catalog["redshift"][0] == pytest.approx(1.2, abs=2e-4)
    assert catalog["redshift"].mask[1]


def test_a_bright_galaxy_that_lacks_the_minor_lines_keeps_its_redshift():
    cube, _ = field((1500, 24, 24), 0, start=7000, sky_lines=0, edge=0)
    for rest, flux in ((3727.09, 1e4), (3729.88, 1.4e4), (4341.68, 1500)):
        cube = add_line(cube, rest * 1.92, flux, 1.3)
    (source,) = cubeflow.find(cube).catalog
    assert source["redshift"] == pytest.approx(0.92, abs=2e-4)


def test_two_redshifts_in_one_place_are_two_objects():
    behind = {"kind": "lya", "x": 20, "y": 20, "redshift": 4.6, "flux": 900, "magnitude": np.inf}
    catalog = cubeflow.find(field((2000, 40, 40), [GALAXY, behind], start=5800, seed=9)[0]).catalog
    assert sorted(catalog["n_lines"] > 1) == [False, True]


def test_a_bright_rotating_galaxy_is_one_object_with_each_line_once():
    bright = GALAXY | {
        "x": 30,
        "y": 30,
        "redshift": 0.2,
        "flux": 2e5,
        "magnitude": 19.5,
        "size": 1.2,
        "rotation": 180,
    }
    result = cubeflow.find(field((700, 60, 60), [bright], start=7500, seed=10)[0])
    assert len(result.catalog) == 1
    assert len(set(result.lines["name"])) == len(result.lines) >= 5


def test_any_tiling_and_any_cut_give_the_same_rows():
    cube, _ = field((900, 60, 64), 40, start=6500, seed=11)
    first, second = (
        cubeflow.find(cube, tile=tile, min_reliability=0.1) for tile in ((900, 60, 64), (211, 27, 35))
    )
    cut = cubeflow.find(cube, min_reliability=0.9).lines
    assert len(first.lines) > len(cut) > 3
    for name in ("x", "y", "z", "flux", "reliability"):
        np.testing.assert_array_equal(first.lines[name], second.lines[name])
        np.testing.assert_array_equal(first.lines[name][first.lines["reliability"] >= 0.9], cut[name])


def test_noise_peaks_are_as_many_as_predicted_and_none_is_sure():
    cube, _ = field((1500, 64, 64), 0, seed=12, stripes=0, smooth_residuals=0, edge=0, blanks=False)
    peaks = cubeflow.find_lines(cube, cubeflow.measure_noise(cube))
    assert len(peaks.meta["peak_snr"]) / 2 == pytest.approx(peaks.meta["predicted"], rel=0.4)
    assert peaks["reliability"].max() < 0.5
    assert not len(cubeflow.find(cube).catalog)


def test_a_stars_spectrum_is_its_total_flux():
    star = [{"kind": "star", "x": 30.4, "y": 29.7, "magnitude": 20}]
    cube, _ = field((900, 60, 60), star, edge=0, blanks=False)
    total = field((900, 60, 60), star, rms=0, edge=0, blanks=False)[0].sum(("y", "x"))
    noise = cubeflow.measure_noise(cube)
    spectra = cubeflow.extract_spectra(cube, noise, {"x": [30.4], "y": [29.7]}, continuum=True)
    np.testing.assert_allclose((spectra.flux[0] / total).coarsen(z=30).mean(), 1, atol=0.03)
    with pytest.raises(cubeflow.CubeflowError, match="in the field"):
        cubeflow.extract_spectra(cube, noise, {"x": [70], "y": [3]})


def add_line(cube, wavelength, flux, sigma, fwhm=3.3):
    """A Gaussian line, `sigma` Å wide, of a Moffat source in the middle of the field."""
    waves = cubeflow.Geometry.of(cube).vacuum_wavelength(np.arange(len(cube)))
    y, x = np.indices(cube.shape[1:]) - np.reshape(cube.shape[1:], (2, 1, 1)) // 2
    return cube + flux * stats.norm.pdf(waves, wavelength, sigma)[:, None, None] * moffat(
        x**2 + y**2, fwhm, 2.8
    )


@pytest.mark.parametrize("planes", [slice(None), slice(230, 340)])
def test_a_nebula_that_fills_a_cutout_is_not_sky(planes):
    cube, _ = field((600, 26, 26), 0, start=6780, sky_lines=0, edge=0, blanks=False)
    lines = cube * 0
    for rest, flux in ((6549.86, 1e5), (6564.61, 3e5), (6585.27, 3e5), (6718.29, 1e5), (6732.67, 8e4)):
        lines = add_line(lines, rest * 1.086, flux, 2.7, fwhm=16)
    cube = (cube + lines + 20).assign_coords(variance=cube.variance.variable + 0.01 * lines.variable)
    result = cubeflow.find(cube[planes])
    (source,) = result.catalog[result.catalog["n_lines"] > 0]
    assert source["redshift"] == pytest.approx(0.086, abs=1e-4)
    in_field = float(add_line(cube.fillna(0) * 0, 7130, 3e5, 2.7, fwhm=16).sum()) * 1.25
    assert source["flux"] == pytest.approx(in_field, rel=0.05)
    assert source["flag"] & cubeflow.Flag.SKY_EDGE


def test_a_stars_absorption_in_a_small_field_makes_no_lines():
    cube, _ = field((400, 36, 36), 0, start=7350, sky_lines=0, edge=0, blanks=False)
    star = add_line(add_line(cube * 0, 7600, 4e7, 4000), 7620, -4e4, 8)
    assert not len(cubeflow.find(cube + star).lines)


@pytest.mark.parametrize("separation", [330, 520, 700])
def test_double_peaked_lyman_alpha_is_one_line(separation):
    cube, _ = field((200, 28, 28), 0, start=4900, sky_lines=0, edge=0)
    cube = add_line(add_line(cube, 5000, 1200, 1.8), 5000 * (1 - separation / 3e5), 600, 1.8)
    (line,) = cubeflow.find(cube).lines
    assert line["name"] in ("Lyalpha", "")
    assert line["flux"] == pytest.approx(1800, rel=0.15)


def test_narrow_lines_beside_broad_ones_keep_their_flux():
    cube, _ = field((900, 28, 28), 0, start=5100, sky_lines=0, edge=0)
    for rest, flux, sigma in ((4341.68, 2e4, 20), (4862.68, 6e4, 22), (4960.3, 2000, 3), (5008.24, 6000, 3)):
        cube = add_line(cube, rest * 1.2, flux, sigma)
    lines = cubeflow.find(cube).lines
    assert (lines["flux"] > 0).all()
    assert list(lines["flux"][lines["name"] == "[OIII]4959"]) == pytest.approx([2000], rel=0.2)


def test_a_variance_that_is_too_small_in_places_fakes_nothing():
    cube, _ = field((400, 36, 36), 0, sky_lines=0, edge=0)
    stated = cube.variance.values.copy()
    stated[100] /= 100
    stated[:, 8:12, 20:24] /= 100
    lines = cubeflow.find(cube.assign_coords(variance=(cube.dims, stated))).lines
    assert not (lines["reliability"] > 0.9).any()


def test_a_guessed_seeing_leaves_a_sharper_sources_flux_right():
    cube, _ = field((200, 30, 30), [{"x": 15, "y": 14, "z": 90, "flux": 900}], seeing=0.35, sky_lines=0)
    header = cube.cubeflow.header
    del header["FSF*"]
    (line,) = cubeflow.find(cubeflow.open_cube(cube.values, header)).lines
    assert line["flux"] == pytest.approx(900, rel=0.1)


def test_a_bright_neighbour_with_a_line_in_the_same_plane_takes_nothing():
    bright = GALAXY | {"x": 14, "y": 16, "redshift": 0.3313, "flux": 6e4, "size": 0.45, "magnitude": 21}
    other = GALAXY | {
        "x": 33,
        "y": 18,
        "redshift": 4862.68 * 1.3313 / 5008.24 - 1,
        "flux": 8000,
        "size": 0.15,
    }
    result = cubeflow.find(field((420, 36, 48), [bright, other], start=6220, sky_lines=0)[0])
    at = result.lines[abs(result.lines["wavelength"] - 6472) < 2]
    assert {(name, round(x)) for name, x in at["name", "x"]} == {("Hbeta", 14), ("[OIII]5007", 33)}


def test_a_spectrum_that_is_rich_in_lines_is_not_noisy():
    lines = [{"x": 16, "y": 16, "z": z, "flux": 300} for z in range(25, 320, 30)]
    assert len(cubeflow.find(field((330, 32, 32), lines, start=6600, sky_lines=0, edge=0)[0]).lines) == len(
        lines
    )
