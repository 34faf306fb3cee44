"""Millimetre lines: their units, their identification, and one line's mask on another."""

from dataclasses import replace

import astropy.units as u
import numpy as np
import pytest
from astropy.cosmology import Planck18
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow import CubeflowError, SettingError, identify_lines, line_candidates
from cubeflow.radio.lines.identify import inherit_line
from cubeflow.radio.lines.line_list import LINES, line_at, line_named
from tests.runs import search

C = 299_792.458
CO = {j: line_named(f"CO({j}-{j - 1})").rest_hz for j in range(1, 14)}


def window(cube, centre, rest=None, kms=20.0):
    """The cube's voxels around another frequency, whose rest frequency is by default the window's middle."""
    cards = {"CRVAL3": centre, "CRPIX3": 48.2, "CDELT3": centre * kms / C, "RESTFRQ": rest or centre}
    return cubeflow.open_cube(cube, cards=cards)


def rows(freqs, jy_kms=1.0, bands=None, **columns):
    freqs = np.array(freqs, float)
    table = Table(
        {"id": np.arange(len(freqs)) + 1, "freq": freqs * u.Hz, "flux": jy_kms * freqs / C * u.Jy * u.Hz}
    )
    for name, value in ({"ra": 53.0, "dec": -27.0, "snr": 10.0, "w50": 300.0} | columns).items():
        table[name] = value
    table.meta = {"beam_arcsec": 2.0, "bands_hz": bands or [[f - 1e9, f + 1e9] for f in freqs]}
    return table


@pytest.fixture(scope="module")
def blind(galaxy):
    return search(window(galaxy[0], CO[3] / 3.5), None, continuum=False)


@pytest.mark.parametrize("species", ["CO", "13CO", "C18O", "HCN", "HCO+", "HNC", "CS"])
def test_each_ladder_is_that_of_a_stretching_rotor(species):
    hz = np.array([line.rest_hz for line in LINES if line.name.startswith(f"{species}(")])
    j = np.arange(1.0, len(hz) + 1)
    np.testing.assert_allclose(np.polyval(np.polyfit(j**2, hz / j, 1), j**2) * j, hz, rtol=1e-7)


def test_lines_are_known_by_any_spelling():
    assert all(line_named(line.name) == line_at(line.rest_hz) == line for line in LINES)
    spellings = {"co21": "CO(2-1)", " CO 10–9": "CO(10-9)", "[C II] 158 µm": "[CII]158", "hi": "HI"}
    spellings |= {"¹³CO J=1-0": "13CO(1-0)", "H₂O 211-202": "H2O(211-202)", "230.538 GHz": "CO(2-1)"}
    assert {text: line_named(text).name for text in spellings} == spellings
    for text, message in (
        ("CI", r"any of \[CI\]\(1-0\), \[CI\]\(2-1\)$"),
        ("115", "such as"),
        ("", "such as"),
    ):
        with pytest.raises(SettingError, match=message):
            line_named(text)


def test_a_blind_search_masks_the_redshift_and_lists_the_choices(blind):
    (row,), choices = blind.catalog, line_candidates(blind.catalog)
    assert (row["line"], row["redshift"], row["line_luminosity"]) == ("unknown", np.ma.masked, np.ma.masked)
    assert abs(row["velocity"]) < 10 and "CO(3-2) z=2.500" in row["line_candidates"]
    assert 0.85 < choices["probability"].sum() < 1
    assert cubeflow.hi_mass(blind.catalog, "Planck18")["redshift"].mask.all()
    older = blind.catalog["velocity", "flux"]
    assert cubeflow.hi_mass(older)["redshift"].mask.all()


def test_units_and_luminosity_against_astropy(blind):
    (row,) = identify_lines(blind.catalog, line="CO(3-2)", cosmology="Planck18")
    freq, z = row["freq"] * u.Hz, row["redshift"]
    assert z == pytest.approx(2.5, abs=1e-4)
    assert row["flux_kms"] == pytest.approx(row["flux"] * C / row["freq"])
    kelvin = (1 * u.Jy / u.arcsec**2).to_value(u.K, u.brightness_temperature(freq))
    assert row["flux_kelvin"] == pytest.approx(kelvin * row["flux_kms"])
    # L′ is the rest-frame brightness temperature over the source's area and velocity.
    area = (1 * u.arcsec).to_value(u.rad) * Planck18.angular_diameter_distance(z).to_value(u.pc)
    assert row["line_luminosity"] == pytest.approx((1 + z) * row["flux_kelvin"] * area**2, rel=2e-3)
    moment0 = blind.source(1, velocity=True, subtract=True).moments["moment0"]
    beam = blind.geometry.beam.sr.to_value(u.arcsec**2)
    assert row["peak_intensity"] == pytest.approx(float(moment0.max()) * kelvin / beam, rel=5e-3)


@given(
    st.sampled_from([(3, 4), (4, 5), (5, 6), (3, 5)]),
    st.floats(1.5, 4.0),
    st.floats(-40, 40),
    st.floats(0.3, 10),
)
def test_two_lines_at_one_place_fix_the_redshift(pair, z, kms, flux):
    low, high = (CO[j] / (1 + z) for j in pair)
    found = identify_lines(
        table := rows(
            [low, high * (1 + kms / C), 0.77 * low], flux * np.array([1, 1.2, 1]), dec=[0, 1e-4, 0.01]
        )
    )
    assert list(found["line"]) == [*(f"CO({j}-{j - 1})" for j in pair), "unknown"]
    assert list(found["partner"]) == [2, 1, 0] and found["redshift"][0] == pytest.approx(z)
    assert list(identify_lines(found[[0, 2]])["line"]) == ["unknown"] * 2
    table["dec"][1] = 0.002
    assert identify_lines(table)["redshift"].mask.all()


def test_an_empty_window_between_two_lines_decides_between_ladders():
    freqs = [CO[2] / 2.3, CO[4] / 2.3]

    def chance(bands):
        choices = line_candidates(rows(freqs, [1, 2], bands, snr=30.0))
        return sum(choices["probability"][(choices["id"] == 1) & (choices["line"] == "CO(2-1)")])

    assert chance([[0.9 * freqs[0], 1.1 * freqs[1]]]) < 0.6 * chance(None)  # CO(3-2) should have shown


def test_unrelated_lines_and_companions_seldom_get_a_redshift():
    rng, pairs = np.random.default_rng(0), 150
    first = rng.uniform(84e9, 115e9, pairs)
    for second, most in (
        (rng.uniform(84e9, 115e9, pairs), 0.04),
        (first * (1 + rng.normal(0, 700, pairs) / C), 0.01),
    ):
        table = rows(np.r_[first, second], bands=[[84e9, 115e9]], dec=np.tile(np.arange(pairs) / 100, 2))
        assert identify_lines(table)["redshift"].count() <= most * len(table)


def test_a_known_redshift_names_one_line():
    table = rows([CO[3] / 3.5, 492.160651e9 / 3.5, 91e9], dec=[0, 1, 2])
    assert list(identify_lines(table, redshift=2.501)["line"]) == ["CO(3-2)", "[CI](1-0)", "unknown"]
    matched = cubeflow.match_counterparts(table, {"ra": [53.0], "dec": [0.0], "z_spec": [2.499]})
    assert list(identify_lines(matched)["line"]) == ["CO(3-2)", "unknown", "unknown"]
    step = identify_lines(identify_lines(table, redshift=2.5, ids=[1]), line="CO(2-1)", ids=["3"])
    assert list(identify_lines(step)["line"]) == ["CO(3-2)", "unknown", "CO(2-1)"]
    with pytest.raises(SettingError, match="one for each of the 3 rows"):
        identify_lines(table, redshift=[1, 2])


def test_a_mask_moves_to_another_line_on_another_grid(galaxy, blind):
    # The same galaxy in CO(4-3), in channels that are twice as wide and run the other way, on coarser pixels.
    other = cubeflow.rebin(window(galaxy[0], CO[4] / 3.5)[::-1, :, ::-1], (2, 2, 2))
    with pytest.raises(CubeflowError, match="not identified"):
        cubeflow.measure(other, mask=blind, line="CO(4-3)")
    run = replace(blind, catalog=identify_lines(blind.catalog, line="CO(3-2)"))
    (row,) = cubeflow.measure(other, mask=run, line="CO(4-3)", continuum=False).catalog
    assert (row["id"], row["line"], row["redshift"]) == (1, "CO(4-3)", pytest.approx(2.5, abs=1e-4))
    assert row["flux_kms"] == pytest.approx(run.catalog["flux_kms"][0], rel=0.04)
    (same,) = cubeflow.measure(run.cube, mask=run, line="CO(3-2)", continuum=False).catalog
    (listed,) = cubeflow.measure(run.cube, run.catalog["ra", "dec", "freq"], continuum=False).catalog
    assert listed["flux_kms"] == pytest.approx(same["flux_kms"], rel=0.05)
    assert same["n_voxels"] == run.catalog["n_voxels"][0]
    with pytest.raises(CubeflowError, match="none of the run's sources"):
        cubeflow.measure(other, mask=run, line="CO(5-4)")


def test_the_commands_name_a_line_and_limit_a_fainter_one(cli, galaxy):
    empty, _ = cubeflow.simulate_cube(galaxy[0].shape, 0, beam=12.0)
    cubeflow.write_fits(window(galaxy[0], CO[3] / 3.5), "co.fits")
    cubeflow.write_fits(window(empty, line_named("CI 1-0").rest_hz / 3.5), "ci.fits")
    _, output, errors = cli("find co.fits -o run --no-networks --no-continuum")
    assert "no line that cubeflow knows" in errors and "GHz" in output and "Jy km / s" in output
    assert "CO(2-1) z=1.333" in cli("lines run --candidates all.csv")[1]
    assert {"[CI](1-0)", "H2O(211-202)", "13CO(2-1)"} < set(Table.read("all.csv")["line"])
    assert "already exists" in cli("lines run")[2]
    assert "1 of 1 lines identified" in cli("lines run --redshift 2.5 --update")[1]
    assert cli("export run -o a.csv")[0] == cli("lines a.csv --line co32 -o b.ecsv")[0] == 0
    luminosities = [Table.read(name)["line_luminosity"][0] for name in ("a.csv", "b.ecsv")]
    assert luminosities[0] == pytest.approx(luminosities[1])
    assert cli("measure ci.fits --mask run --line CI(1-0) -o ci --no-continuum")[0] == 0
    (row,), (bright,) = Table.read("ci/measure_catalog.ecsv"), cubeflow.open_run("run").catalog
    assert not row["detected"] and row["n_voxels"] > 1.2 * bright["n_voxels"]
    assert row["line_luminosity_limit"] / row["flux_kms_limit"] == pytest.approx(
        bright["line_luminosity"] / bright["flux_kms"] * (CO[3] / 492.160651e9) ** 2, rel=0.01
    )


def test_a_galaxy_in_two_lines_gives_one_mask_and_overlapping_masks_stay_whole(galaxy):
    run = search([window(galaxy[0], CO[j] / 3.5) for j in (3, 4)], None, continuum=False)
    assert list(run.catalog["partner"]) == [2, 1]
    third = window(galaxy[0], CO[5] / 3.5)
    (row,) = cubeflow.measure(third, mask=run, line="CO(5-4)", continuum=False).catalog
    run.catalog["partner"] = 0
    both = cubeflow.measure(third, mask=run, line="CO(5-4)", continuum=False).catalog
    assert [row["flux_kms"], *both["flux_kms"]] == pytest.approx([run.catalog["flux_kms"][0]] * 3, rel=0.03)
    assert (row["flags"], list(both["flags"]), list(both["group"])) == ("none", ["BLENDED"] * 2, [1, 1])


@pytest.mark.parametrize("evidence", [{"redshift": 2.5}, {"line": "CO(3-2)"}])
def test_what_the_user_said_of_a_line_lasts(evidence):
    named = identify_lines(rows([CO[3] / 3.5]), **evidence)
    halves = identify_lines(rows(CO[3] / 3.5 * (1 + np.array([-200, 200]) / C)))
    for catalog in (named, inherit_line(halves, named)):
        assert set(identify_lines(catalog)["line"]) == {"CO(3-2)"}
