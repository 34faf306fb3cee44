"""Counterparts against a simulated sky, and overlays against astropy's coordinates."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import gzip
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import cubeflow
from cubeflow import CubeflowError, match_counterparts
from cubeflow.io.sky_image import SkyImage
from tests.runs import run, saved_run  # noqa: F401


def crowded_field(sources=1500, others=60_000, share=0.7):
    """Across RA = 0. The first entries are the first sources' counterparts, and are brighter than most."""
    rng, real = np.random.default_rng(0), int(share * sources)
    ra, dec = rng.uniform(-0.6, 0.6, (2, real + others))
    z = rng.uniform(0.01, 0.1, real + others)
    mag = np.r_[rng.normal(18.5, 1.2, real), 22 - rng.exponential(1.2, others)]
    own = np.arange(sources)
    places = np.where(np.arange(sources) < real, [ra[own], dec[own]], rng.uniform(-0.6, 0.6, (2, sources)))
    places += rng.normal(0, 3.8 / 3600, places.shape) / np.sqrt(rng.chisquare(4, sources) / 4)
    catalog = Table({"ra": places[0] % 360, "dec": places[1]}, meta={"beam_arcsec": 30})
    catalog["redshift"] = np.r_[
        z[:real] + rng.normal(0, 1.3e-4, real), rng.uniform(0.01, 0.1, sources - real)
    ]
    catalog["ra_err"] = catalog["dec_err"] = 3.5 * u.arcsec
    entries = Table({"RAJ2000": ra % 360, "DEJ2000": dec, "rmag": mag, "z": np.where(mag < 18, z, -99)})
    return catalog, entries, np.where(np.arange(sources) < real, own + 1, 0)


def test_the_probabilities_are_the_shares_that_are_right():
    catalog, entries, truth = crowded_field()
    found = match_counterparts(catalog, entries, min_probability=0)
    chance, right = found["counterpart_probability"].filled(0), found["counterpart_row"] == truth
    for low, high in ((0.1, 0.5), (0.5, 0.9), (0.9, 1.01)):
        rows = (chance >= low) & (chance < high)
        assert rows.sum() > 100 and right[rows].mean() == pytest.approx(chance[rows].mean(), abs=0.08)
    assert found.meta["counterpart_fraction"] == pytest.approx(0.7, abs=0.07)
    plain = match_counterparts(catalog, entries["RAJ2000", "DEJ2000"], min_probability=0)
    assert right.sum() > 1.1 * (plain["counterpart_row"] == truth).sum()
    row = found[int(chance.argmax())]
    entry = entries[row["counterpart_row"] - 1]
    apart = SkyCoord(row["ra"], row["dec"], unit="deg").separation(SkyCoord(entry[0], entry[1], unit="deg"))
    assert (row["counterpart_separation"], row["counterpart_rmag"]) == pytest.approx(
        (apart.arcsec, entry["rmag"])
    )


def test_a_lone_entry_at_another_redshift_is_no_counterpart():
    catalog = Table(
        {"ra": [10.0, np.nan], "dec": [5.0, np.nan], "redshift": [0.02, 0.02]}, meta={"beam_arcsec": 30}
    )
    for columns, name in (
        ({"cz": [6010.0]}, "row 1"),
        ({"cz": [9000.0]}, "none"),
        ({"z_phot": [0.05]}, "row 1"),
        ({"z": [0.05], "e_z": [0.04]}, "row 1"),
        ({"z": [17.2]}, "row 1"),  # a magnitude
    ):
        found = match_counterparts(catalog, {"ra": [10.0], "dec": [5.0003]} | columns)
        assert list(found["counterpart"]) == [name, "none"], columns
    assert list(match_counterparts(catalog, {"ra": [], "dec": []})["counterpart_row"]) == [0, 0]
    assert not len(match_counterparts(catalog[:0], {"ra": [1.0], "dec": [1.0]}))
    with pytest.raises(CubeflowError, match="need ra and dec"):
        match_counterparts(catalog, {"x": [1], "y": [1]})
    with pytest.raises(CubeflowError, match="prefix must be"):
        match_counterparts(catalog, {"ra": [], "dec": []}, prefix="redshift")


def image_around(place, bands=1):
    """In Galactic coordinates and turned, with a star at `place`."""
    wcs, centre = WCS(naxis=2), place.galactic
    wcs.wcs.ctype, wcs.wcs.crpix = ["GLON-TAN", "GLAT-TAN"], [90, 120]
    wcs.wcs.crval, wcs.wcs.cd = [centre.l.deg, centre.b.deg], np.array([[-0.8, 0.6], [0.6, 0.8]]) * 0.5 / 3600
    y, x = np.indices((200, 220))
    star = np.exp(-((x - 89) ** 2 + (y - 119) ** 2) / 200)
    return fits.ImageHDU(np.squeeze([star] * bands).astype("float32"), wcs.to_header())


@pytest.mark.parametrize("form", ["hdu", "bands", "gzip", "tiles"])
def test_an_image_lands_where_astropy_puts_it(galaxy, tmp_path, form):
    wcs = galaxy[0].cubeflow.wcs.celestial
    image = image_around(wcs.pixel_to_world(30.3, 24.6), 3 if form == "bands" else 1)
    if form != "hdu":
        hdu = fits.CompImageHDU(image.data, image.header, quantize_level=-1e-5) if form == "tiles" else image
        fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(image := tmp_path / "a.fits")
    if form == "gzip":
        image.write_bytes(gzip.compress(image.read_bytes()))
    seen = SkyImage.open(image).on(wcs, (52, 60))
    weights, (y, x) = np.nan_to_num(seen), np.indices(seen.shape)
    assert [np.average(axis, weights=weights) for axis in (x, y)] == pytest.approx([30.3, 24.6], abs=0.02)
    assert weights.sum() == pytest.approx(200 * np.pi * (0.5 / 2.8) ** 2, rel=0.01) and np.isnan(seen[0, 0])
    assert SkyImage.open(image).on(wcs[500:, 500:], (9, 9)) is None


def test_the_commands_match_update_and_draw(cli, run):
    first = cubeflow.open_run(run).catalog[0]
    place = SkyCoord(first["ra"], first["dec"], unit="deg")
    ra, dec = place.to_string("hmsdms", sep=":", precision=2).replace(".", ",").split()
    text = f"My galaxies\r\nName;RA;Dec;cz [km/s];Type\r\n=NGC é;{ra};{dec};{first['velocity']:.0f};Sc\r\n"
    Path("list.csv").write_text(text, "utf-16")
    assert "1 of 3 sources have a counterpart" in cli("match run list.csv")[1]
    assert list(Table.read("run/counterparts.ecsv")["counterpart_Type"].filled("")) == ["Sc", "", ""]
    assert "own files or inputs" in cli("match run list.csv -o list.csv --overwrite")[2]
    assert cli("match run list.csv -o matched.vot")[0] == cli("match run list.csv --update")[0] == 0
    assert cli("export run -o all.csv")[0] == 0 and "'=NGC é" in Path("all.csv").read_text("utf-8")
    image_around(place).writeto("image.fits")
    assert "1 of the 3 sources lie outside" in cli("overlay run image.fits --id 1,2,3 --format svg")[2]
    assert sorted(each.name for each in Path("run/overlays").iterdir()) == [
        "source-00001.svg",
        "source-00003.svg",
    ]
    assert cli("overlay run image.fits --field")[0] == 0 and Path("run/overlays/field.png").is_file()
    source = cubeflow.open_run(run).source(1)
    panel = cubeflow.plot_overlay(source, "image.fits", levels=[1e20]).axes[0]
    assert np.ravel(panel.lines[0].get_data()) == pytest.approx(
        np.ravel(source.wcs.world_to_pixel(place)), abs=0.05
    )
    assert (
        "no image with sky coordinates"
        in cli(f"overlay run {cubeflow.open_run(run).record['input']['path']}")[2]
    )
