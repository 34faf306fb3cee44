"""Redshifts, kinds and lines from objects' own spectra. The simulator shares no template with the fit."""

import numpy as np
import pytest
from scipy import optimize, stats

import cubeflow
from cubeflow.optical.noise.model import Sampling
from cubeflow.optical.psf.moffat import moffat
from cubeflow.optical.redshift.classify import classify
from cubeflow.optical.redshift.scan import Features, scan
from cubeflow.optical.redshift.templates import Family

PLANES, START = 2400, 4900
WAVES = START + 1.25 * np.arange(PLANES)
SAMPLING = Sampling(WAVES, WAVES, np.full(PLANES, 1.25), np.full(PLANES, 2.7), 0.2)


def field(sources, side=24, planes=PLANES, start=START, **options):
    options = {"start": start, "vacuum": True, "edge": 0, "blanks": False} | options
    cube, truth = cubeflow.simulate_field((planes, side, side), sources, **options)
    return cube.compute(), truth


def point(spectrum, x=12, y=12, side=24):
    rows, columns = np.indices((side, side))
    return spectrum[:, None, None] * moffat((columns - x) ** 2 + (rows - y) ** 2, 3.3, 2.8)


def line(centre, fwhm_kms, waves=WAVES):
    return stats.norm.pdf(waves, centre, centre * fwhm_kms / 3e5 / 2.355)


def test_the_scan_is_a_non_negative_fit_at_every_shift():
    rng = np.random.default_rng(0)
    templates, weights, continuum = rng.normal(size=(4, 90)), rng.uniform(1, 3, 60), rng.uniform(1, 2, 60)
    trends = np.linalg.qr(np.vander(np.arange(60.0), 2) * weights[:, None] ** 0.5)[0].T / weights**0.5
    values = rng.normal(size=60) + 2 * templates[3, 7:67]
    values -= trends @ (weights * values) @ trends
    family = Family("galaxy", -np.arange(30), np.zeros(30), templates, 2, templates[:2], False)
    found = scan(family, Features(values, weights, continuum, trends))
    assert found.evidence.argmax() == 7
    for at in range(30):
        design = templates[:, at : at + 60] * [continuum, continuum, np.ones(60), np.ones(60)]
        design = (design - (design * weights) @ trends.T @ trends) * weights**0.5
        tie = np.array([1, 1, 0, 0]) / 0.3
        expected = optimize.nnls(np.vstack([design.T, tie]), np.append(values * weights**0.5, 1 / 0.3))[0]
        np.testing.assert_allclose(found.amplitudes[:, at], expected, atol=1e-5)


def test_noise_and_a_lone_line_earn_no_redshift():
    rng = np.random.default_rng(1)
    spectra = [level + rng.normal(size=PLANES) for level in np.geomspace(0.3, 30, 12)]
    spectra += [rng.normal(size=PLANES) + 3000 * line(centre, 5000) for centre in (5500, 6700)]
    for flux in spectra:
        assert classify(SAMPLING, flux, np.ones(PLANES), 1).solutions[0].probability < 0.5


@pytest.fixture(scope="module")
def crowd():
    sources = [
        {"kind": "passive", "x": 10, "y": 10, "redshift": 0.47, "magnitude": 22, "size": 0.3},
        {"kind": "star", "x": 30, "y": 10, "magnitude": 22, "temperature": 3200, "redshift": 0},
        {"kind": "star", "x": 10, "y": 30, "magnitude": 21, "temperature": 9000, "redshift": 0},
        {"kind": "galaxy", "x": 30, "y": 30, "redshift": 0.35, "magnitude": 22, "size": 0.2, "flux": 9000},
    ]
    return sources, *field(sources, 40)


@pytest.mark.parametrize("method", ["matched", "selfi"])
def test_every_object_has_its_kind_redshift_and_magnitude(crowd, method):
    sources, cube, _ = crowd
    catalog = cubeflow.find(cube, method=method, progress=False).catalog
    assert len(catalog) == len(sources)
    for source in sources:
        row = catalog[np.hypot(catalog["x"] - source["x"], catalog["y"] - source["y"]).argmin()]
        assert row["kind"] == source["kind"].replace("passive", "galaxy")
        assert row["redshift"] == pytest.approx(source["redshift"], abs=4e-4)
        assert row["redshift_probability"] > 0.9
        assert row["redshift_probability"] + row["redshift_2_probability"] <= 1 + 1e-9
        assert (row["n_lines"] > 0) == ("flux" in source)
        alone = field([source], 40, rms=0, photon_noise=0)[0].sum(("y", "x")).values
        jansky = np.average(alone * 1e-20 * WAVES**2 / 2.998e18 / 1e-23, weights=1 / WAVES)
        assert row["magnitude"] == pytest.approx(8.9 - 2.5 * np.log10(jansky), abs=0.15)


def test_a_compact_source_on_uneven_light_has_one_size_for_its_spectrum_and_its_magnitude():
    cube, _ = field([], 30, 500)
    glow = 0.3 * (np.arange(30) > 8)
    result = cubeflow.find(cube + (point(np.full(500, 15.0), 18, 15, 30) + glow).astype("f4"), progress=False)
    row = result.catalog[np.hypot(result.catalog["x"] - 18, result.catalog["y"] - 15).argmin()]
    assert row["size"] < 1.5 * 3.3 * 0.2
    jansky = np.mean(result.source(row["id"]).spectrum["flux_density"] * WAVES[:500] ** 2) * 1e3 / 2.998e18
    assert row["magnitude"] == pytest.approx(8.9 - 2.5 * np.log10(jansky), abs=0.1)


def test_a_balmer_line_gets_back_what_the_stars_absorb():
    galaxy = {"kind": "galaxy", "x": 12, "y": 12, "redshift": 0.4, "magnitude": 21, "flux": 12000}
    cube, truth = field([galaxy | {"size": 0.15, "temperature": 7000, "rotation": 0, "balmer": 2}])
    lines = cubeflow.find(cube, progress=False).lines
    (found,), (true,) = (table[table["name"] == "Hbeta"] for table in (lines, truth))
    assert found["flux"] == pytest.approx(true["flux"], rel=0.15)  # net of absorption, it is 0.74
    continuum = cube.sum(("y", "x"))[abs(abs(WAVES - true["wavelength"]) - 70) < 15].mean()
    assert found["equivalent_width"] == pytest.approx(true["flux"] / float(continuum), rel=0.2)


def test_a_quasar_is_one_object_with_its_broad_lines():
    stretch, widths = 4.1, {1215.7: 80, 1240: 15, 1398: 9, 1549: 40, 1640: 6, 1908: 20}
    spectrum = 1 + sum(stretch * ew * line(stretch * rest, 4500) for rest, ew in widths.items())
    result = cubeflow.find(field(0)[0] + point(2000 * spectrum), progress=False)
    (row,) = result.catalog
    assert (row["kind"], row["redshift"]) == ("quasar", pytest.approx(stretch - 1, abs=0.01))
    (carbon,) = result.lines[result.lines["name"] == "CIV1549"]
    assert carbon["flux"] == pytest.approx(2000 * stretch * 40, rel=0.15)


def test_a_very_broad_line_keeps_its_flux_and_gets_no_name():
    (found,) = cubeflow.find(field(0)[0] + point(4e4 * line(6400, 6000)), progress=False).lines
    assert (found["name"], found["flux"]) == ("", pytest.approx(4e4, rel=0.12))


def test_a_bright_break_is_no_line():
    result = cubeflow.find(
        field(0, sky_lines=0)[0] + point(np.where(WAVES > 6100, 1500, 300)), progress=False
    )
    assert len(result.catalog) == 1
    assert not len(result.lines)


def test_a_faint_object_does_not_take_a_bright_neighbours_redshift():
    bright = {"kind": "galaxy", "x": 9, "y": 12, "redshift": 0.35, "magnitude": 21, "flux": 3e4, "size": 0.2}
    catalog = cubeflow.find(field([bright])[0] + point(np.full(PLANES, 150), x=17), progress=False).catalog
    assert list(catalog["x"]) == pytest.approx([9, 17], abs=0.7)
    assert list(catalog["redshift"].mask) == [False, True]


def test_deblended_spectra_hold_only_their_own_light():
    pair = [{"x": 10, "y": 12, "z": 60, "flux": 2e4}, {"x": 13, "y": 12, "z": 140, "flux": 2e4}]
    cube, _ = field(pair, planes=200, sky_lines=0, photon_noise=0)
    places = {"x": [10, 13, 10.2], "y": [12, 12, 12]}  # the third is the first again
    spectra = cubeflow.extract_spectra(cube, cubeflow.measure_noise(cube), places, deblend=True).flux.values
    sums = 1.25 * np.array([spectra[:, 50:70].sum(1), spectra[:, 130:150].sum(1)])
    np.testing.assert_allclose(sums / 2e4, [[1, 0, 1], [0, 1, 0]], atol=0.04)


@pytest.mark.parametrize(
    ("redshift", "lines"),
    [
        (6.2, {"[OIII]5007": 3000, "[OIII]4959": 1000, "Hbeta": 500}),
        (0.03, {"Brgamma": 2000, "H2_1-0S(1)": 1200, "HeI20587": 700}),
        (0.05, {"[NeIII]15.6um": 2000, "[NeV]14.3um": 900}),
    ],
)
def test_infrared_lines_are_named(redshift, lines):
    centres = np.array([cubeflow.core.line_list.REST[name][0] for name in lines]) * (1 + redshift)
    waves = np.linspace(0.98 * centres.min(), 1.02 * centres.max(), 500)
    spectrum = sum(flux * line(at, 350, waves) for at, flux in zip(centres, lines.values(), strict=True))
    header = field(0, planes=500)[0].cubeflow.header
    del header["FSF*"]
    header.update(CRVAL3=waves[0], CRPIX3=1, CUNIT3="Angstrom", CD3_3=waves[1] - waves[0])
    data = point(spectrum / spectrum.max() * 400) + np.random.default_rng(0).normal(size=(500, 24, 24))
    result = cubeflow.find(cubeflow.open_cube(data, header), progress=False)
    assert list(result.catalog["redshift"]) == pytest.approx([redshift], rel=1e-3, abs=1e-4)
    assert set(result.lines["name"]) == set(lines)


def test_a_listed_neighbour_gets_none_of_an_emitters_flux():
    cube, _ = field([{"x": 10, "y": 12, "z": 100, "flux": 3000}], planes=200, sky_lines=0)
    listed = {"x": [13, 10], "y": [12.1, 12], "z": [100, 100]}
    neighbour, emitter = cubeflow.measure(cube, listed, progress=False).catalog
    assert abs(neighbour["flux"]) < 3 * neighbour["flux_err"] < 300
    assert emitter["flux"] == pytest.approx(3000, rel=0.1)


def test_a_faint_line_on_a_known_object_needs_no_help_from_the_blind_search():
    cube = field(0, planes=600, sky_lines=0)[0] + point(30 + 160 * line(5300, 200, WAVES[:600]))
    noise = cubeflow.measure_noise(cube)
    catalog, lines = cubeflow.measure_lines(cube, cubeflow.find_lines(cube, noise)[:0], noise)
    assert (len(catalog), list(lines["wavelength"])) == (1, pytest.approx([5300], abs=1.5))


def test_a_steep_continuum_has_no_line_at_the_end_of_the_band():
    result = cubeflow.find(field(0, sky_lines=0)[0] + point(1e5 * (WAVES / START) ** -3), progress=False)
    assert (len(result.catalog), len(result.lines)) == (1, 0)


def test_a_hump_and_a_trough_are_no_galaxy():
    spectrum = 800 * (1 + 110 * line(6600, 9600) - 90 * line(6250, 9600))
    assert cubeflow.find(field(0)[0] + point(spectrum), progress=False).catalog["redshift"].mask.all()
