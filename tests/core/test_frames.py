"""Frames of rest and of the sky, names, and the projection of a wide field."""

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import FK4, FK5, BarycentricMeanEcliptic, FK4NoETerms, SkyCoord, Supergalactic
from astropy.io import fits
from astropy.table import Table

import cubeflow
from cubeflow import Geometry
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_columns import sky_values
from cubeflow.core.sky_positions import sky_names
from cubeflow.exports.catalog_files import to_ds9
from cubeflow.io.tables.positions import locate_sources

SKY = {"CTYPE1": "RA---SIN", "CRVAL1": 150.0, "CRPIX1": 1.0, "CDELT1": -2e-3}
SKY |= {"CTYPE2": "DEC--SIN", "CRVAL2": -25.5, "CRPIX2": 1.0, "CDELT2": 2e-3}
# The VLA's cube of 3C353 in Greisen et al. (2006, A&A 446, 747): 9120 km/s, optical and barycentric.
BAND = {"CTYPE3": "FREQ", "CUNIT3": "Hz", "CRVAL3": 1.37835117405e9, "CRPIX3": 32.0, "CDELT3": 9.765625e4}
BAND |= {"RESTFREQ": 1.420405752e9}
BARYCENTRIC_HZ = 1.37847121643e9
RADIO_KMS = C_KMS * (1 - BARYCENTRIC_HZ / 1.420405752e9)
AIPS = {"VELREF": 2, "ALTRVAL": 9.12e6, "ALTRPIX": 32.0}


def geometry(cards):
    return Geometry.of(cubeflow.open_cube(np.zeros((63, 2, 2), "f4"), fits.Header(SKY | BAND | cards)))


@pytest.mark.parametrize(
    ("cards", "frame"),
    [
        (AIPS, "BARYCENT"),
        (AIPS | {"VELREF": 257, "ALTRVAL": 1e3 * RADIO_KMS}, "LSRK"),
        (AIPS | {"CRPIX3": 1.0, "CRVAL3": BAND["CRVAL3"] - 31 * BAND["CDELT3"]}, "BARYCENT"),
        (AIPS | {"RESTFRQ": 1.665e9}, "BARYCENT"),
        ({"CTYPE3": "FREQ-OHEL", "DRVAL3": 9120.0, "DUNIT3": "KM/S"}, "BARYCENT"),
        ({"CTYPE3": "FREQ-RLSR", "VELR": 1e3 * RADIO_KMS}, "LSRK"),
    ],
)
def test_a_reference_velocity_moves_topocentric_frequencies(cards, frame):
    got = geometry(cards)
    factor = BARYCENTRIC_HZ / BAND["CRVAL3"]
    np.testing.assert_allclose(
        got.frequency([0, 31]), [BARYCENTRIC_HZ - 31 * factor * 9.765625e4, BARYCENTRIC_HZ], atol=0.1, rtol=0
    )
    assert got.wcs.wcs.specsys == frame
    again = Geometry.of(cubeflow.open_cube(np.zeros(got.shape), got.header))
    assert again.frequency(31) == pytest.approx(BARYCENTRIC_HZ, abs=0.1)


@pytest.mark.parametrize(
    ("cards", "frame", "note"),
    [
        (AIPS | {"SPECSYS": "TOPOCENT"}, "TOPOCENT", ""),
        (AIPS | {"SPECSYS": "LSRK"}, "LSRK", ""),
        (AIPS | {"ORIGIN": "CASA 4.2"}, "BARYCENT", ""),
        (AIPS | {"ALTRPIX": 12.0}, "", "does not fit"),
        ({"CTYPE3": "FREQ-OHEL"}, "TOPOCENT", ""),
        ({"DRVAL3": 9120.0, "DUNIT3": "KM/S"}, "", "names no frame"),
        ({"SPECSYS3": "LSRK"}, "LSRK", ""),
        *(
            ({"SPECSYS": written}, frame, "")
            for written, frame in {
                "lsr": "LSRK",
                "LSRD": "LSRD",
                "BARY": "BARYCENT",
                "CMB": "CMBDIPOL",
            }.items()
        ),
        *(
            ({"SPECSYS": name}, name, "")
            for name in ("GEOCENTR", "HELIOCEN", "GALACTOC", "LOCALGRP", "SOURCE")
        ),
    ],
)
def test_other_frequencies_stay_as_they_are(cards, frame, note):
    got = geometry(cards)
    assert (got.frequency(31), got.wcs.wcs.specsys) == (BAND["CRVAL3"], frame)
    assert note in " ".join(got.notes)


def name_at_reference(cards):
    values = dict.fromkeys(("x", "y", "z", "east_err", "north_err"), np.zeros(1))
    return sky_values(values, geometry(cards))["name"][0]


PLACE = {"CRVAL1": 150.000_04, "CRVAL2": -25.500_02}
GALACTIC = {"CTYPE1": "GLON-SIN", "CTYPE2": "GLAT-SIN"}


@pytest.mark.parametrize(
    ("cards", "name"),
    [
        ({}, "CF J100000.00-253000.0"),
        ({"EQUINOX": 2000}, "CF J100000.00-253000.0"),
        ({"EPOCH": 1950}, "CF B100000.00-253000.0"),
        (GALACTIC, "CF G150.0000-25.5000"),
        ({"RADESYS": "GAPPT"}, "CF X0Y0Z0"),
    ],
)
def test_a_name_is_flagged_with_its_frame(cards, name):
    assert name_at_reference(PLACE | cards) == name


OTHER_FRAMES = [
    ({"RADESYS": "FK5", "EQUINOX": 1975}, FK5(equinox="J1975")),
    ({"RADESYS": "FK4", "EQUINOX": 1900}, FK4(equinox="B1900")),
    ({"RADESYS": "FK4-NO-E"}, FK4NoETerms()),
    ({"CTYPE1": "ELON-SIN", "CTYPE2": "ELAT-SIN", "EQUINOX": 2000}, BarycentricMeanEcliptic()),
    ({"CTYPE1": "SLON-SIN", "CTYPE2": "SLAT-SIN"}, Supergalactic()),
]


@pytest.mark.parametrize(("cards", "frame"), OTHER_FRAMES)
def test_a_position_in_any_other_frame_is_named_in_j2000(cards, frame):
    place = SkyCoord("12h34m56.785s -01d23m45.65s").transform_to(frame).spherical
    assert (
        name_at_reference(cards | {"CRVAL1": place.lon.deg, "CRVAL2": place.lat.deg})
        == "CF J123456.78-012345.6"
    )


@pytest.mark.parametrize(("cards", "frame"), OTHER_FRAMES)
def test_lists_and_exports_follow_any_frame(tmp_path, hdu, cards, frame):
    del hdu.header["RADESYS"]
    hdu.header.update(cards)
    result = cubeflow.find(cube := cubeflow.open_cube(hdu))
    row = result.catalog[:1]
    place = SkyCoord(*(row[name] for name in sky_names(row)), frame=frame).icrs
    listed = locate_sources(Table({"ra": place.ra, "dec": place.dec, "channel": [1]}), Geometry.of(cube))
    np.testing.assert_allclose([listed["x"], listed["y"]], [row["x"], row["y"]], atol=1e-4)
    assert f"icrs\nellipse({place.ra.deg[0]:.7f},{place.dec.deg[0]:.7f}" in to_ds9(result).decode()
    cubeflow.export(result, tmp_path / "catalog.xml")
    assert Table.read(tmp_path / "catalog.xml")["name"][0] == row["name"][0]


@pytest.mark.parametrize(
    ("frame", "kms"),  # the Sun's motion toward l = 90°, b = 0
    [("HELIOCEN", 0), ("LSRD", 12), ("GALACTOC", 232), ("LOCALGRP", 300), ("CMBDIPOL", -244.9)],
)
def test_redshifts_from_each_frame_of_rest(frame, kms):
    columns = {"l": [90] * u.deg, "b": [0] * u.deg, "velocity": [0] * u.km / u.s, "flux": [1] * u.Jy * u.Hz}
    catalog = cubeflow.hi_mass(Table(columns, meta={"spectral_frame": frame}), frame="BARYCENT")
    assert C_KMS * catalog["redshift"][0] == pytest.approx(-kms, abs=0.5)


def test_a_run_that_kept_topocentric_frequencies_opens_with_them(tmp_path, hdu):
    del hdu.header["SPECSYS"]
    hdu.header.update(VELREF=258, ALTRPIX=hdu.header["CRPIX3"])
    hdu.header["ALTRVAL"] = 1e3 * (C_KMS * (1 - hdu.header["CRVAL3"] / hdu.header["RESTFRQ"]) + 20)
    searched = cubeflow.open_cube(hdu, cards={"SPECSYS": "TOPOCENT"})
    cubeflow.find(searched, output=tmp_path / "run")
    assert cubeflow.open_cube(hdu).freq.values[0] != searched.freq.values[0]
    reopened = cubeflow.open_run(tmp_path / "run", cubeflow.open_cube(hdu))
    assert reopened.cube.freq.values[0] == searched.freq.values[0]


@pytest.fixture(scope="module")
def point_source():
    cube, _ = cubeflow.simulate_cube(
        (96, 48, 48), [{"x": 20, "y": 20, "z": 48, "flux": 900, "hi_size": 4, "rotation": 100}], seed=2
    )
    return cube.values, cube.cubeflow.header, cubeflow.find(cube).catalog[0]["flux"]


@pytest.mark.parametrize(
    ("cards", "is_pointing"),
    [
        ({"ORIGIN": "WSClean"}, True),
        ({"CFMOSAIC": False}, True),
        ({"ORIGIN": "WSClean", "HISTORY": "LINMOS: Miriad linmos"}, False),
        ({}, False),
    ],
)
def test_a_flux_far_from_the_centre_of_a_sin_field(tmp_path, point_source, cards, is_pointing):
    """The same pixels, 20° out: a mosaic's beam covers fewer of them there, so they hold more flux."""
    data, header, flux = point_source
    header = header.copy()
    header.update(cards, CRPIX2=21 - np.degrees(np.sin(np.radians(20))) / header["CDELT2"])
    cube = cubeflow.open_cube(data, header)
    assert f"took the cube as {'one pointing' if is_pointing else 'a mosaic'}" in cubeflow.describe(cube)
    found = cubeflow.find(cubeflow.write_fits(cube, tmp_path / "cube.fits")).catalog[0]["flux"]
    assert found / flux == pytest.approx(1 if is_pointing else 1 / np.cos(20 * u.deg).value, abs=0.02)
