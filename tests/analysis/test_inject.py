from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import cubeflow
from cubeflow.analysis.completeness.placing import deal, free_places
from cubeflow.core.errors import CubeflowError
from tests.conftest import GALAXY


def test_added_sources_are_the_simulators_and_leave_flags_alone():
    beam = {"axis_ratio": 1.6, "beam_pa": 20}
    alone, _ = cubeflow.simulate_cube((96, 52, 60), [GALAXY], rms=0, population=cubeflow.Population(), **beam)
    empty = cubeflow.simulate_cube((96, 52, 60), 0, **beam)[0].compute()
    empty[47], empty[48] = 0, np.nan
    whole, tiled = (cubeflow.add_sources(empty, [GALAXY], tile=tile)[0] for tile in (None, (40, 23, 31)))
    assert whole.chunks and not whole[47].any() and whole[48].isnull().all()
    np.testing.assert_array_equal(whole, tiled)
    np.testing.assert_allclose((whole - empty)[49:], alone[49:], atol=1e-9)


def test_flux_and_angle_hold_on_a_mirrored_grid_in_kelvin(galaxy):
    cube = cubeflow.open_cube(galaxy[0][:, ::-1] * 0 + 1, unit="K")
    noise = cubeflow.simulate_cube(cube.shape, 0, rms=1e-2)[0].values
    added = cubeflow.add_sources(cube, [GALAXY], population=cubeflow.Population(irregularity=0))[0] - 1
    (row,) = cubeflow.measure(added + noise, mask=added.values > 1e-3, progress=False).catalog
    assert (row["flux"], row["pa"]) == pytest.approx((900, 50), rel=0.03)


@given(st.integers(0, 1000))
def test_sources_that_share_a_search_do_not_touch(seed):
    rng = np.random.default_rng(seed)
    places, extent = rng.uniform(0, 100, (60, 3)), rng.lognormal(2, 0.6, (60, 3))
    rounds = deal(places, extent, (100, 100, 100), lambda at: at[:, 1] > 20, rng)
    assert sorted(np.concatenate(rounds)) == list(range(60))
    for rows in rounds:
        touch = (abs(places[rows, None] - places[rows]) < extent[rows, None] + extent[rows]).all(2)
        assert touch.sum() == len(rows)


def test_a_large_cube_takes_one_more_search():
    rng, shape = np.random.default_rng(0), (1000, 1000, 1000)
    places, extent = rng.uniform(0, 1000, (300, 3)), rng.lognormal(3.2, 0.3, (300, 3))
    assert len(deal(places, extent, shape, lambda at: at[:, 1] > 20, rng)) == 1


def known_curve(seed, count=400):
    rng = np.random.default_rng(seed)
    flux, width, size = 10 ** rng.uniform(0, 2, (3, count))
    found = rng.random(count) < special.expit(4 * np.log(flux / 10))
    table = Table(
        {"flux": flux * u.Jy * u.Hz, "width": width * u.km / u.s, "size": size * u.arcsec, "found": found}
    )
    for name in ("flux", "width", "size"):
        table[f"measured_{name}"] = MaskedColumn(table[name] * rng.normal(1.1, 0.2, count), mask=~found)
    return cubeflow.Completeness.of(table)


def test_error_bars_cover_a_known_curve():
    results = [known_curve(seed) for seed in range(25)]
    pulls = [(each.summary["flux_50"] - 10) / each.summary["flux_50_err"] for each in results]
    assert abs(np.mean(pulls)) < 0.5 and 0.7 < np.std(pulls) < 1.35
    rows = np.concatenate([each.by_width.filled(np.nan) for each in results])
    assert ((rows["lower"] < 0.5) & (rows["upper"] > 0.5)).mean() == pytest.approx(0.68, abs=0.1)
    assert ((rows["flux_bias"] - 0.1) / rows["flux_bias_err"]).std() == pytest.approx(1, abs=0.2)
    assert results[0].probability([10, 17.3] * u.Jy * u.Hz, 5, 5) == pytest.approx([0.5, 0.9], abs=0.12)


def test_inject_predicts_what_a_search_finds():
    options = {"progress": False, "networks": False}
    shape, population = (300, 150, 150), cubeflow.Population()
    rng, seen, fluxes = np.random.default_rng(1), [], []
    for seed in range(4):
        sources = [{"flux": flux} for flux in rng.uniform(20, 60, 15)]
        cube, truth = cubeflow.simulate_cube(shape, sources, seed=seed, population=population)
        cube = cube.compute()
        seen.append(cubeflow.score(cubeflow.find(cube, **options), truth).summary["found"])
        fluxes += list(truth["flux"])
    result = cubeflow.inject(cube, count=100, flux_range=(15, 90), **options)
    assert 15 < sum(seen) < 45 and abs(result.probability(fluxes).sum() - sum(seen)) < 10
    assert result.by_flux["completeness"][0] < 0.3 < 0.7 < result.by_flux["completeness"][-1]


def test_the_command_repeats_a_run_and_avoids_its_sources_and_blanks(cli, galaxy):
    cubeflow.write_fits(galaxy[0].where(galaxy[0].x > 12), "cube.fits")
    assert cli("find cube.fits -o run --no-networks --min-reliability 0.8")[0] == 0
    command = "inject run -o run --count 10 --flux-range 200,300 --width-range 90,110 --size-range 5,6"
    code, output, _ = cli(command)
    sources = Table.read("run/inject_sources.ecsv")
    assert code == 0 and f"{sources['found'].sum()} of 10 simulated" in output
    assert sources["found"].sum() >= 6 and (sources["found"] ^ sources["merged"]).all()
    assert sources.meta["min_reliability"] == 0.8 and sources["x"].min() > 12.5
    voxels = [np.round(sources[axis]).astype(int) for axis in "zyx"]
    assert not cubeflow.open_run("run").mask.values[*voxels].any()
    assert np.median(sources["width"]) == pytest.approx(100, rel=0.15)
    assert np.ma.median(sources["measured_flux"].data / sources["flux"].data) == pytest.approx(1, abs=0.2)
    assert Path("run/inject.png").read_bytes()[1:4] == b"PNG" and "--overwrite" in cli(command)[2]


def test_a_primary_beam_dims_the_sources(tmp_path):
    cube = cubeflow.simulate_cube((120, 90, 90), 0)[0].compute()
    options = {
        "count": 6,
        "width_range": (90, 110),
        "size_range": (5, 6),
        "networks": False,
        "progress": False,
    }
    found = [
        cubeflow.inject(cube, flux_range=(100, 101), primary_beam=np.full((90, 90), gain), **options)
        for gain in (1, 0.05)
    ]
    assert [each.summary["found"] for each in found] == [6, 0]
    assert "at no flux within the range" in str(found[1])
    found[1].save(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "count must be"),
        ({"flux_range": "5"}, "flux_range must be LOW,HIGH"),
        ({"size_range": (1, 1e5)}, "size_range"),
        ({"population": "lya"}, "optical"),
        ({"unit": "m"}, "--unit supplies it"),
    ],
)
def test_mistakes_are_named(galaxy, options, message):
    with pytest.raises(CubeflowError, match=message):
        cubeflow.inject(galaxy[0], **options)


def test_lines_are_added_through_an_optical_cubes_seeing():
    line, options = (
        {"x": 20.2, "y": 25, "z": 40, "flux": 500},
        {"seeing": 0.9, "start": 7300, "blanks": False},
    )
    alone = cubeflow.simulate_field((80, 50, 50), [line], rms=0, lsf=2.44, **options)[0].values
    empty = cubeflow.simulate_field((80, 50, 50), 0, **options)[0].compute()
    cube, truth = cubeflow.add_sources(cubeflow.open_cube(empty, unit="1e-18 erg/(s cm2 Angstrom)"), [line])
    np.testing.assert_allclose(100 * (cube.values - empty.values), alone, atol=0.01 * alone.max())
    np.testing.assert_array_equal(cube.variance, empty.variance)
    assert list(truth["wavelength"]) == pytest.approx([7350])


def test_optical_completeness_rises_where_the_noise_says(tmp_path):
    cube, (line,) = cubeflow.simulate_field(
        (300, 90, 90), [{"flux": 100, "size": 0.1, "dispersion": 70}], edge=0, sky_lines=0
    )
    result = cubeflow.inject(
        cube.compute(), count=60, size_range=(0.1, 0.1), width_range=(200, 200), progress=False
    )
    assert 4 < result.summary["flux_50"] * line["snr"] / 100 < 7
    assert result.by_flux["flux_bias"][-1] == pytest.approx(0, abs=0.12)
    assert len(result.save(tmp_path)) == 8


def test_the_selection_function_knows_of_sky_lines_and_of_the_field():
    cube = cubeflow.simulate_field((120, 80, 80), 0, edge=0, sky_lines=0, blanks=False)[0].compute()
    gain = np.ones(cube.shape, "float32")
    gain[60:] = 3  # the sky is bright in the red half of the band
    gain[:, :, 40:] *= 10  # and half of the field is too shallow to show anything
    noise = gain * np.random.default_rng(0).standard_normal(cube.shape, "float32")
    cube = cube.copy(data=noise).assign_coords(variance=(cube.dims, gain**2))
    result = cubeflow.inject(cube, count=100, flux_range=(40, 900), progress=False)
    sources, (blue, red) = result.sources, result.depth["wavelength"][[30, 90]]
    for half in (sources[sources["z"] < 60], sources[sources["z"] >= 60]):
        expected = result.probability(half["flux"], wavelength=half["wavelength"]).sum()
        assert expected == pytest.approx(half["found"].sum(), abs=2 * np.sqrt(expected))
    assert result.probability(200, wavelength=blue) == pytest.approx(
        result.probability(600, wavelength=red), 0.1
    )
    areas = result.effective_area([500, 1e6, 1e6], [blue, blue, 3000]).to_value("arcsec2")
    assert areas == pytest.approx([128, 256, 0], rel=0.12)


@pytest.mark.parametrize("count", [1, 300])
def test_places_are_found_in_a_cube_that_is_nearly_all_blank(count):
    shape, rng = (50, 100, 100), np.random.default_rng(0)
    places = free_places(shape, lambda places: (places[:, 1:] < 6.5).all(1), count, rng)
    assert places.shape == (count, 3)
    assert (places[:, 1:] < 6.5).all()
    with pytest.raises(cubeflow.CubeflowError, match="too little"):
        free_places(shape, lambda places: np.zeros(len(places), bool), count, rng)
