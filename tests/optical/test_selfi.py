"""SELFI from end to end, on simulated fields."""

import logging
from collections import Counter
from pathlib import Path

import astropy.units as u
import dask
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from scipy import special

import cubeflow
from cubeflow import CubeflowError, SelfiFit
from cubeflow.engine import stages
from cubeflow.optical.selfi.sampler.calibrate import exposures, fit_excess, log_odds, lowered
from cubeflow.optical.selfi.sampler.groups import group_seeds
from cubeflow.optical.selfi.seeds import read_sources

SEEING = 3.25  # pixels
STEADY = {"start": 6800, "seeing_slope": 0, "sky_lines": 0, "edge": 0, "blanks": False}
OII = {"kind": "oii", "magnitude": np.inf}
GALAXY = {"kind": "passive", "size": 0.6, "axis_ratio": 0.45, "pa": 60, "sersic": 1, "magnitude": 22.5}
SOURCES = {
    "left": {"x": 14.2, "y": 14.6, "z": 40, "flux": 1500},
    "right": {"x": 14.2 + SEEING, "y": 14.6, "z": 40, "flux": 1500},
    "front": {"x": 44.3, "y": 14.4, "z": 80, "flux": 400},
    "back": {"x": 44.3, "y": 14.4, "z": 197, "flux": 400},
    "bright": {"x": 15.5, "y": 44.1, "z": 130, "flux": 8000},
    "beside": {"x": 22.5, "y": 44.1, "z": 130, "flux": 300},
    "disc": {"x": 30.0, "y": 28.0, "z": 230, "flux": 5000, "size": 0.6, "rotation": 120, "axis_ratio": 0.4}
    | OII,
    "galaxy": {"x": 46.2, "y": 44.7} | GALAXY,
}


def search(cube, *args, **options):
    return cubeflow.find(cube, *args, method="selfi", progress=False, **options)


def near(table, source, pixels=1.0, planes=None):
    close = np.hypot(table["x"] - source["x"], table["y"] - source["y"]) < pixels
    return table[
        close if planes is None else close & np.ma.filled(abs(table["z"] - source["z"]) < planes, False)
    ]


@pytest.fixture(scope="module")
def cube():
    return cubeflow.simulate_field((260, 60, 62), list(SOURCES.values()), seed=1, **STEADY)[0].compute()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tmp_path_factory.mktemp("selfi")


@pytest.fixture(scope="module")
def result(cube, run):
    return search(cube, run)


@pytest.mark.parametrize("name", [name for name in SOURCES if name != "galaxy"])
def test_blends_come_apart_and_a_disc_stays_whole(result, name):
    source = SOURCES[name]
    assert len(near(result.catalog, source, 0.5, 3)) == 1
    assert len(near(result.lines, source, 12 if name == "disc" else 2, 10)) == 1
    assert near(result.selfi.objects, source, 0.5, 3)["probability"] > 0.95


def test_nothing_else_is_found(result):
    assert len(result.catalog) == len(SOURCES)
    np.testing.assert_array_equal(result.selfi.objects["id"], result.catalog["id"])
    assert result.selfi.objects["white"].sum() == 1


def test_a_white_light_object_has_its_ellipse_and_its_spectrum(result, cube):
    fit = result.selfi
    (row,) = near(fit.objects, SOURCES["galaxy"], 0.2)
    assert (row["white"], row["sersic"], row["parts"]) == (True, 1, 1)
    assert np.isnan(row["wavelength"])
    assert (row["major"], row["minor"], row["pa"]) == pytest.approx((0.6, 0.27, 60), rel=0.15)
    assert fit.objects["major"].unit == u.arcsec
    expected = (22.5 * u.ABmag).to_value(u.erg / u.s / u.cm**2 / u.AA, u.spectral_density(7000 * u.AA)) * 1e20
    assert np.median(fit.spectra[row["id"] - 1]) == pytest.approx(expected, rel=0.25)


def test_profiles_and_spectra_belong_to_their_rows(result):
    fit = result.selfi
    for row, image, spectrum in zip(fit.objects, fit.profiles, fit.spectra, strict=True):
        y, x = np.indices(image.shape)
        assert image.sum() == pytest.approx(1, abs=0.03)
        centre = np.average(x, weights=image) + row["x_first"], np.average(y, weights=image) + row["y_first"]
        assert centre == pytest.approx((row["x"], row["y"]), abs=0.5)
        if not row["white"]:
            assert spectrum[round(row["z"]) - 2 : round(row["z"]) + 3].mean() > 5 * np.median(abs(spectrum))


def test_the_tables_are_those_of_the_default_finder(result, cube):
    default = cubeflow.find(cube, progress=False)
    assert (result.catalog.colnames, result.lines.colnames) == (
        default.catalog.colnames,
        default.lines.colnames,
    )


def test_any_tiling_gives_the_same_rows(result, cube):
    other = search(cube.chunk({"z": 100, "x": 40}), tile=(70, 25, 31), workers=1)
    for name in ("x", "y", "z", "flux", "reliability"):
        np.testing.assert_allclose(other.lines[name], result.lines[name], rtol=1e-5)
    np.testing.assert_array_equal(other.selfi.chains["parts"], result.selfi.chains["parts"])


def test_the_run_keeps_the_fit(result, run):
    saved = SelfiFit.read(run)
    for name in ("objects", "groups", "chains", "samples"):
        for column in getattr(saved, name).itercols():
            np.testing.assert_array_equal(np.asarray(column), getattr(result.selfi, name)[column.name])
    for name in ("profiles", "spectra", "wavelength", "white", "maximum", "argmax", "proposition"):
        np.testing.assert_array_equal(getattr(saved, name), getattr(result.selfi, name))
    assert (saved.posterior, saved.objects["pa"].unit) == ("lines", u.deg)
    assert saved.threshold == pytest.approx(result.selfi.threshold)
    with pytest.raises(CubeflowError, match="exists"):
        saved.write(run / "selfi.fits")


def test_mpdaf_sources_hold_the_fit_and_serve_as_a_list(cube, result, tmp_path):
    cubeflow.export(result.select([0, 1]), tmp_path / "sources", format="mpdaf")
    first = sorted((tmp_path / "sources").glob("*.fits"))[0]
    assert fits.getdata(first, "TAB_SELFI")["major"][0] == pytest.approx(result.selfi.objects["major"][0])
    listed = read_sources(tmp_path / "sources", cubeflow.Geometry.of(cube))
    np.testing.assert_allclose(listed["x"], result.catalog["x"][:2], atol=0.01)


def test_the_first_format_opens():
    fit = SelfiFit.read(Path(__file__).parents[1] / "formats" / "selfi-1.fits")
    assert (fit.objects["x"][0], fit.objects["z"][0]) == pytest.approx((9, 30), abs=0.5)
    assert (fit.spectra.shape, fit.maximum.shape) == ((1, 60), (18, 18))
    assert len(cubeflow.plot_chain(fit).axes[0].lines[0].get_xdata()) == len(fit.chains)


def test_a_fit_that_cannot_be_read_says_why(result, run, tmp_path):
    with pytest.raises(CubeflowError, match="No such file"):
        SelfiFit.read(tmp_path)
    with pytest.raises(CubeflowError, match="not a whole result"):
        SelfiFit.read(run / "catalog.ecsv")
    result.selfi.write(tmp_path / "later.fits")
    fits.setval(tmp_path / "later.fits", "CFSELFI", value=99)
    with pytest.raises(CubeflowError, match="newer cubeflow"):
        SelfiFit.read(tmp_path / "later.fits")


def test_the_plots_show_the_objects_and_their_chains(result, run, tmp_path):
    figure = cubeflow.plot_objects(cubeflow.open_run(run), tmp_path / "objects.png")
    ellipses = figure.axes[0].collections[0]
    np.testing.assert_allclose(ellipses.get_offsets()[:, 0], result.selfi.objects["x"])
    row = near(result.selfi.objects, SOURCES["front"], 1, 3)[0]
    dots = cubeflow.plot_chain(result, row["id"]).axes[1].collections[0].get_offsets()
    np.testing.assert_allclose(np.ma.median(dots, 0), (44.3, 14.4), atol=0.5)
    assert (tmp_path / "objects.png").stat().st_size > 10_000
    with pytest.raises(CubeflowError, match="no source with id 99"):
        cubeflow.plot_chain(result, 99)


def test_centres_are_unbiased():
    rng = np.random.default_rng(2)
    cells = list(np.ndindex(6, 6))
    places = [
        (8 + 9 * i + rng.random(), 8 + 9 * j + rng.random(), 30 + 30 * ((i + 3 * j) % 10)) for i, j in cells
    ]
    sources = [{"x": x, "y": y, "z": z, "flux": 250, "dispersion": 70} for x, y, z in places]
    cube, truth = cubeflow.simulate_field((330, 62, 62), sources, seed=2, **STEADY)
    lines = search(cube.compute()).lines
    assert 10 < np.median(lines["snr"].filled()) < 14
    offsets = np.array([[near(lines, true, 3, 3)[axis][0] - true[axis] for axis in "xy"] for true in truth])
    np.testing.assert_allclose(offsets.mean(0), 0, atol=0.1)
    assert np.quantile(np.hypot(*offsets.T), 0.8) < 0.5


def test_the_papers_posterior_keeps_its_failures(cube):
    paper = search(cube, posterior="paper", min_reliability=0)
    assert paper.selfi.posterior == "paper"
    assert len(near(paper.catalog, SOURCES["front"], 2)) == 1  # one of the two redshifts
    assert len(near(paper.catalog, SOURCES["bright"], 1, 2)) == 1
    assert near(paper.selfi.objects, SOURCES["galaxy"])["white"].tolist() == [True]
    groups = paper.selfi.groups[paper.selfi.groups["stage"] == "paper"]
    assert groups["accepted"][:, 1].sum() <= 0.1 * groups["accepted"][:, 0].sum()


@pytest.mark.parametrize(
    "options", [{}, {"false_discovery": 0.1}, {"false_discovery": 0.1, "posterior": "paper"}]
)
def test_noise_gives_empty_tables(tmp_path, options):
    noise = cubeflow.simulate_field((200, 40, 40), 0, seed=3, **STEADY)[0].compute()
    empty = search(noise, tmp_path, **options)
    assert (len(empty.catalog), len(empty.lines), len(SelfiFit.read(tmp_path).objects)) == (0, 0, 0)
    assert len(cubeflow.plot_objects(empty).axes[0].collections[0].get_offsets()) == 0


def test_a_cosmic_ray_is_no_line():
    cube = cubeflow.simulate_field((200, 40, 40), 0, seed=3, **STEADY)[0].compute()
    cube[100, 20, 20] += 300
    assert len(search(cube).lines) == 0


def test_a_large_galaxys_wings_make_no_white_light_objects():
    large = GALAXY | {"x": 30, "y": 40, "size": 1.4, "sersic": 2.5, "magnitude": 18.5, "pa": 90}
    small = [{"kind": "star", "x": x, "y": y, "magnitude": 22} for x, y in ((68, 40), (30, 68))]
    cube = cubeflow.simulate_field((200, 90, 90), [large, *small], seed=4, **STEADY)[0].compute()
    objects = cubeflow.sample_continuum(cube, cubeflow.measure_noise(cube)).objects
    objects = objects[objects["reliability"] > 0.5]
    assert [len(near(objects, source, 0.5)) for source in (large, *small)] == [1, 1, 1]
    assert len(objects) == 3


def test_a_descending_axis_gives_the_same_lines(cube, result):
    lines = search(cube.isel(z=slice(None, None, -1))).lines
    np.testing.assert_allclose(np.sort(lines["wavelength"]), np.sort(result.lines["wavelength"]), atol=0.5)


def test_a_run_starts_from_a_list(cube, result):
    noise = result.noise
    blind = cubeflow.max_test(np.random.default_rng(4).uniform(-1, 1, cube.shape))
    assert len(cubeflow.sample_lines(cube, noise, blind).objects) == 0
    sources = {"x": [44, 50], "y": [15, 28], "z": [80, 100]}
    objects = cubeflow.sample_lines(cube, noise, blind, sources=sources, axes=(0.1, 0.2)).objects
    (found,) = objects[objects["reliability"] > 0.5]
    assert (found["x"], found["y"]) == pytest.approx((44.3, 14.4), abs=0.4)
    assert 0.5 <= found["minor"] <= found["major"] <= 1


def test_lists_are_read_as_runs_and_people_write_them(cube, result, run, tmp_path, caplog):
    geometry = cubeflow.Geometry.of(cube)
    for path in (run / "catalog.ecsv", result.selfi.objects):
        listed = read_sources(path, geometry)
        np.testing.assert_allclose(listed["x"], result.catalog["x"], atol=0.2)
        np.testing.assert_allclose(listed["channel"], result.catalog["z"].filled(np.nan), atol=0.01)
        np.testing.assert_array_equal(listed["white"], result.catalog["continuum"])
    ra, dec = result.catalog[0]["ra", "dec"]
    (tmp_path / "list.csv").write_text(f"\ufeffRA;Dec;z\r\n{ra};{dec};3.1\r\n{ra};{dec + 1};0.4\r\n", "utf-8")
    with caplog.at_level(logging.WARNING, "cubeflow"):
        (row,) = read_sources(tmp_path / "list.csv", geometry)
    assert (row["x"], row["white"]) == (pytest.approx(result.catalog["x"][0], abs=0.01), True)
    assert "1 of 2 listed sources lie outside" in caplog.text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"axes": "1,0.5"}, "least and the greatest"),
        ({"axes": "big"}, "least and the greatest"),
        ({"false_alarm": 1.5}, "false_alarm"),
        ({"false_alarm": 0.1, "false_discovery": 0.1}, "not both"),
        ({"sources": Table({"x": [500], "y": [3]})}, "none of the 1 listed"),
        ({"sources": {"flux": [1]}}, "needs ra and dec"),
        ({"threshold": 5}, "--false-alarm"),
    ],
)
def test_bad_settings_are_named(cube, options, words):
    with pytest.raises(CubeflowError, match=words):
        search(cube, **options)


def test_selfi_and_its_settings_apply_only_where_they_can(cube):
    with pytest.raises(CubeflowError, match="for optical cubes"):
        search(cubeflow.simulate_cube((32, 24, 24), 0)[0])
    with pytest.raises(CubeflowError, match="only with --method selfi"):
        cubeflow.find(cube, false_alarm=0.1)


def test_a_crowd_is_cut_into_bounded_groups_that_own_each_place_once():
    rng = np.random.default_rng(5)
    places = np.unique(rng.integers(0, (30, 150, 150), (1500, 3)), axis=0).astype(float)
    places = np.concatenate([places, [[500, 20, 20], [501, 23, 20], [900, 20, 20]]])
    groups = group_seeds(places, np.full(len(places), 8.0), np.array([4, 3.3, 3.3]))
    assert max(len(group.seeds) for group in groups) <= 24
    assert [len(group.seeds) for group in groups[-2:]] == [2, 1]
    owners = np.zeros(len(places), int)
    for seeds, (low, high) in groups:
        owners[seeds] += ((places[seeds] >= low) & (places[seeds] < high)).all(1)
    assert (owners == 1).all()


@pytest.mark.parametrize("excess", [0, 1.5])
def test_reliability_allows_for_sky_residuals(excess):
    """Noise peaks of both signs, wider for large objects on sky lines, and positive lines among them."""
    rng, n = np.random.default_rng(6), 1_000_000
    exposure = exposures(rng.choice([1.0, 2.0], n), rng.random(n) < 0.1)
    lines = rng.random(n) < 1e-3
    snr = rng.normal(0, np.sqrt(1 + excess * exposure[2])) + lines * abs(rng.normal(0, 8, n))
    odds = np.log(2e-3 / 8) + snr**2 / 2
    seen = abs(snr) > 3.5
    snr, odds, exposure, lines = snr[seen], odds[seen], exposure[:, seen], lines[seen]
    real = special.expit(lowered(snr, odds, fit_excess(snr, odds, exposure) @ exposure))
    doubtful = (snr > 0) & (real < 0.99)
    assert real[doubtful].sum() == pytest.approx(lines[doubtful].sum(), rel=0.3)
    assert lines[(snr > 0) & (real > 0.9)].mean() > 0.97


def test_odds_beyond_the_chains_count_rise_with_the_signal():
    odds = log_odds(np.array([9.0, 5.0, 7.0, 9.0]), np.array([0.5, 1, 1, 1]), 1e-6)
    assert odds[0] == 0
    assert (np.diff(odds) > 3).all()


@pytest.mark.parametrize("options", [{}, {"false_discovery": 0.001}])
def test_an_oversubtracted_slice_hides_no_line(options):
    line = {"x": 20, "y": 20, "z": 60, "flux": 250}
    cube = cubeflow.simulate_field((160, 36, 36), [line], seed=3, **STEADY)[0].compute()
    cube[120:123, :, :4] -= 12 * float(cube[120].std())
    assert len(near(search(cube, **options).lines, line, 1, 2)) == 1


def test_a_run_starts_from_the_folder_of_another(result, run, cube, caplog):
    with caplog.at_level(logging.WARNING, "cubeflow"):
        other = search(cube[60:110, :28, 30:], sources=run)
    assert f"of {len(result.catalog)} listed sources lie outside" in caplog.text
    assert len(near(other.lines, {"x": 14.3, "y": 14.4, "z": 20}, 1, 2)) == 1


@pytest.mark.parametrize("seed", [0, 1])
def test_a_broad_nucleus_does_not_tie_halpha_to_nii(seed):
    cube = cubeflow.simulate_field((160, 30, 30), 0, seed=seed, **STEADY)[0].compute()
    z, y, x = np.ogrid[:160, :30, :30]
    unit = float(cube.std())
    for peak, centre, planes, pixels in ((8, 78, 1.8, 3.5), (9, 96, 1.8, 3.5), (10, 79, 12, 1.5)):
        squares = ((z - centre) / planes) ** 2 + ((y - 15) ** 2 + (x - 15) ** 2) / pixels**2
        cube += (unit * peak * np.exp(-squares / 2)).astype("float32")
    noise = cubeflow.measure_noise(cube)
    objects = cubeflow.sample_lines(
        cube, noise, cubeflow.max_test(cubeflow.matched_filter(cube, noise))
    ).objects
    likely = objects[(objects["probability"] > 0.5) & (objects["snr"] > 20)]
    # The nucleus itself may be a third object, between the two.
    np.testing.assert_allclose([likely["z"].min(), likely["z"].max()], [78, 96], atol=3)


def test_a_star_is_a_point_in_the_narrow_field_mode():
    star = {"kind": "star", "x": 15, "y": 15, "magnitude": 20}
    cube = cubeflow.simulate_field((100, 30, 30), [star], pixel=0.025, seeing=0.08, **STEADY)[0].compute()
    objects = cubeflow.sample_continuum(cube, cubeflow.measure_noise(cube)).objects
    (found,) = near(objects, star)
    assert found["major"] < 0.5


@pytest.mark.parametrize(("temperature", "flux"), [(3500, 30000), (5500, 4000)])
def test_a_very_bright_star_fakes_no_lines_and_keeps_its_neighbours(temperature, flux):
    star = {"kind": "star", "x": 24.3, "y": 24.6, "magnitude": 13, "temperature": temperature}
    lines = [{"x": 33, "y": 25, "z": 60, "flux": flux}, {"x": 24, "y": 8, "z": 260, "flux": 1000}]
    cube, _ = cubeflow.simulate_field((400, 50, 50), [star, *lines], seed=1, start=5700)
    found = search(cube.compute()).lines
    assert [len(near(found, line, planes=2)) for line in lines] == [1, 1]
    assert (found["reliability"] > 0.8).sum() == 2


def test_a_nebula_wider_than_any_ellipse_is_one_object():
    gas = OII | {"redshift": 0.85, "flux": 6000, "size": 1.3, "sersic": 0.5, "axis_ratio": 0.6, "rotation": 0}
    clouds = [gas | {"x": x, "y": y, "pa": pa} for x, y, pa in ((14, 18, 0), (26, 21, 70))]
    cube, _ = cubeflow.simulate_field((160, 40, 42), clouds, **STEADY)
    result = search(cube.compute())
    (source,) = result.catalog[result.catalog["n_lines"] > 0]
    assert (source["x"], source["y"]) == pytest.approx((20, 19.5), abs=2.5)
    assert result.selfi.objects["parts"][0] > 1


def test_an_interrupted_search_resumes(tmp_path, monkeypatch):
    lines = [{"x": x, "y": 15, "z": z, "flux": 300} for x, z in ((8, 30), (22, 70), (14, 120))]
    cubeflow.write_fits(cubeflow.simulate_field((160, 30, 30), lines, **STEADY)[0], tmp_path / "field.fits")
    run_graph, ran = stages.run_graph, []

    def counting(label, graph, keys, keep):
        def count(key, value):
            if is_doomed and ran.count("sampler") == 2:
                raise KeyboardInterrupt
            ran.append(label)
            keep(key, value)

        run_graph(label, graph, keys, count)

    monkeypatch.setattr(stages, "run_graph", counting)
    with dask.config.set({"cubeflow.task-memory": "2MB"}, scheduler="sync"):
        is_doomed = True
        with pytest.raises(KeyboardInterrupt):
            search(tmp_path / "field.fits", tmp_path / "run")
        is_doomed = False
        resumed, tasks = search(tmp_path / "field.fits", tmp_path / "run"), Counter(ran)
        ran.clear()
        whole = search(tmp_path / "field.fits", tmp_path / "whole")
    assert tasks["sampler"] == ran.count("sampler") > 2
    assert tasks["max-test"] == ran.count("max-test")
    assert resumed.lines.pformat() == whole.lines.pformat()
    np.testing.assert_array_equal(resumed.selfi.chains, whole.selfi.chains)
