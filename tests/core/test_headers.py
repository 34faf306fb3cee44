"""Header cards, against wcslib on the standard's own forms, and under seeded edits."""

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given, settings
from hypothesis import strategies as st
from radio_beam import Beam

import cubeflow
from cubeflow import CubeflowError, Geometry
from cubeflow.core.flux import flux_scale
from cubeflow.core.quantities import C_KMS, HI_HZ, parse_unit
from cubeflow.io.fits.hdus import Headers

SKY = {"CTYPE1": "RA---SIN", "CRVAL1": 150.0, "CRPIX1": -40.0, "CDELT1": -2e-3, "EQUINOX": 2000.0}
SKY |= {"CTYPE2": "DEC--SIN", "CRVAL2": 52.0, "CRPIX2": 90.0, "CDELT2": 3e-3}
BAND = {"CTYPE3": "FREQ", "CRVAL3": 1.3e9, "CRPIX3": -200.0, "CDELT3": 1e5, "CUNIT3": "Hz", "RESTFRQ": HI_HZ}
CLEAN = SKY | BAND | {"BUNIT": "Jy/beam", "BMAJ": 0.01, "BMIN": 0.008, "BPA": 30.0}
CORNERS = np.array([[0, 0, 0], [5, 4, 3.0]])


def geometry(cards, *dropped):
    header = fits.Header({key: value for key, value in cards.items() if key not in dropped})
    return Geometry.of(cubeflow.open_cube(np.zeros((4, 5, 6), "f4"), header))


def world(wcs):
    return wcs.wcs_pix2world(CORNERS, 0)


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
@pytest.mark.parametrize("projection", ["SIN", "TAN", "NCP", "GLS", "SFL", "CAR", "ARC", "ZEA", "AIT"])
def test_projections_and_rotations_are_wcslibs(projection):
    cards = CLEAN | {"CTYPE1": f"RA---{projection}", "CTYPE2": f"DEC--{projection}", "CROTA2": 25.0}
    expected, got = world(WCS(cards)), geometry(cards)
    np.testing.assert_allclose(world(got.wcs), expected, rtol=1e-11)
    np.testing.assert_allclose(world(WCS(got.header)), expected, rtol=1e-11)


CD = {"CD1_1": -2e-3, "CD2_2": 3e-3}


@pytest.mark.parametrize(
    ("cards", "dropped"),
    [
        ({"CD3_3": 1e5}, ["CDELT3"]),
        ({"CD3_3": 1e5, "CD1_3": 0.0}, []),
        (CD | {"CDELT1": 7.0, "CDELT2": 7.0}, []),
        (CD | {"PC3_3": 1.0}, ["CDELT1", "CDELT2"]),
        (CD | {"CD3_3": 1e5, "PC1_1": 1.0, "PC2_2": 1.0, "PC3_3": 1.0}, ["CDELT1", "CDELT2", "CDELT3"]),
        (
            {"PC1_1": -2e-3, "PC2_2": 3e-3, "PC3_3": 0.1, "CRVAL3": 1300, "CUNIT3": "MHz"},
            ["CDELT1", "CDELT2", "CDELT3"],
        ),
        ({"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP"}, []),
    ],
)
def test_any_mixture_of_cd_pc_and_cdelt(cards, dropped):
    clean = CLEAN | {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}
    (got := geometry(clean | cards, *dropped)).check()
    np.testing.assert_allclose(world(got.wcs), world(WCS(clean)), rtol=1e-11)


@pytest.mark.parametrize("kind", ["VRAD", "VOPT-F2W", "VELO-F2V", "ZOPT-F2W", "BETA-F2V", "WAVE-F2W", "WAVN"])
def test_each_spectral_type_gives_the_same_frequencies_and_flux(kind):
    (wcs := WCS(CLEAN)).wcs.sptr(kind)
    got = geometry({key: v for key, v in CLEAN.items() if key != "CUNIT3"} | dict(wcs.to_header()))
    np.testing.assert_allclose(got.frequency([0, 3]), world(WCS(CLEAN))[:, 2], rtol=1e-10)
    np.testing.assert_allclose(flux_scale(got), flux_scale(geometry(CLEAN)), rtol=1e-5)


@pytest.mark.parametrize(
    ("cards", "kind", "frame"),
    [
        ({"CTYPE3": "VELO"}, "VELO", ""),
        ({"CTYPE3": "VELO", "VELREF": 257}, "VRAD", "LSRK"),
        ({"CTYPE3": "VELO-HEL", "VELREF": 1}, "VOPT", "LSRK"),
        ({"CTYPE3": "VRAD", "VELREF": 258}, "VRAD", "BARYCENT"),
        ({"CTYPE3": "FELO-HEL", "SPECSYS": "LSRK"}, "VOPT", "LSRK"),
    ],
)
def test_aips_velocities_follow_wcslibs_rules(cards, kind, frame):
    got = geometry(CLEAN | {"CUNIT3": "km/s", "CRVAL3": 900.0, "CDELT3": 5.0} | cards)
    assert (got.spectral_type, got.wcs.wcs.specsys) == (kind, frame)


@pytest.mark.parametrize(
    "cards",
    [
        {"CTYPE3": "WAVE-LOG", "CRVAL3": 10**3.56, "CDELT3": 10**3.56 * np.log(10) * 1e-4},
        {"CTYPE3": "WAVE-LOG", "CRVAL3": 3.56, "CDELT3": 1e-4},
        {"CTYPE3": "LINEAR", "CRVAL3": 3.56, "CDELT3": 1e-4, "DC-FLAG": 1, "CUNIT3": ""},
    ],
)
def test_logarithmic_wavelengths(cards):
    got = geometry(SKY | {"CRPIX3": 1.0, "CUNIT3": "Angstrom"} | cards)
    np.testing.assert_allclose(got.wavelength([0, 4000]), 10 ** np.array([3.56, 3.96]), rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "unit", "kind"),
    [("Wavelength", "Angstroms", "AWAV"), ("WAVE", "Angstrom", "WAVE"), ("AWAV", "", "AWAV")],
)
def test_only_the_standards_wave_means_vacuum(name, unit, kind):
    got = geometry(SKY | {"CTYPE3": name, "CUNIT3": unit, "CRVAL3": 6000.0, "CRPIX3": 1.0, "CDELT3": 1.0})
    assert (got.spectral_type, got.wavelength(0)) == (kind, pytest.approx(6000))
    assert got.frequency(0) == pytest.approx(1e13 * C_KMS / got.vacuum_wavelength(0))


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("MJY/BEAM", "mJy/beam"),
        ("MJY/SR", "MJy/sr"),
        ("W.U.", "0.005 Jy/beam"),
        ("K[Tmb]", "K"),
        ("mK (Ta*)", "mK"),
        ("FLAM16/arcsec2", "1e-16 erg/(s cm2 Angstrom arcsec2)"),
        ("1E-20 ERGS/S/CM2/ANGSTROM", "1e-20 erg/(s cm2 Angstrom)"),
        *((text, None) for text in ("mag(AB)", "-1", "0", "1e999 K")),
    ],
)
def test_units_as_pipelines_spell_them(text, unit):
    assert parse_unit(text) == (unit and u.Unit(unit))


@pytest.mark.parametrize(
    ("name", "value", "kind", "hz"),
    [
        ("ANGSTROMS", 6000.0, "AWAV", 4.99516e14),
        ("Wavelength [nm]", 600.0, "AWAV", 4.99516e14),
        ("MICRONS", 2.0, "WAVE", 1.49896e14),
        ("MHZ", 1400.0, "FREQ", 1.4e9),
        ("Freq (GHz)", 1.4, "FREQ", 1.4e9),
        ("km/s", 0.01 * C_KMS, "VRAD", 0.99 * HI_HZ),
    ],
)
def test_a_unit_as_the_type_of_the_axis(name, value, kind, hz):
    got = geometry(CLEAN | {"CTYPE3": name, "CRVAL3": value, "CRPIX3": 1.0, "CDELT3": value / 1e4}, "CUNIT3")
    assert (got.spectral_type, got.frequency(0)) == (kind, pytest.approx(hz, 1e-5))


@pytest.mark.parametrize(("first", "form"), [(0, "d"), (1, "d"), (1, "03d")])
def test_numbered_beams_count_from_their_first_card(tmp_path, first, form):
    header = fits.Header(CLEAN)
    for n in (0, 1, 3):  # the third channel is flagged
        header.update({f"{key}{n + first:{form}}": (30 + n) / 3600 for key in ("BMAJ", "BMIN", "BPA")})
    fits.writeto(tmp_path / "cube.fits", data := np.zeros((4, 5, 6), "f4"), header)
    for cube in (cubeflow.open_cube(tmp_path / "cube.fits"), cubeflow.open_cube(data, header)):
        np.testing.assert_allclose(cube.beam_major, [30, 31, 32, 33])


def test_only_a_restoring_beam_is_taken_from_history():
    header = fits.Header({key: value for key, value in CLEAN.items() if key != "BMAJ"})
    header.add_history("AIPS   CLEAN BMAJ=  1.0000E-02 BMIN=  8.0000E-03 BPA=  30.00")
    expected = Beam.from_fits_header(header)
    for line in [
        "IMAGR  NX BMAJ=  36.000 BMIN=  28.800 BPA=  30.0",
        "PUTHEAD BMAJ = 0.0",
        *["RENAME"] * 1100,
    ]:
        header.add_history(line)
    assert cubeflow.open_cube(np.zeros((4, 5, 6)), header).cubeflow.beam == expected
    header["CASAMBM"] = True  # the table of beams is lost, and that one was a single channel's
    assert cubeflow.open_cube(np.zeros((4, 5, 6)), header).cubeflow.beam is None


@pytest.mark.parametrize(
    ("cards", "dropped", "cause"),
    [
        ({"CTYPE3": "VOPT", "CRVAL3": 1500.0, "CDELT3": 8.2}, ["CUNIT3"], "--card CUNIT3=km/s"),
        ({"CTYPE3": "WAVE", "CRVAL3": 2.2, "CDELT3": 2e-4}, ["CUNIT3"], "--card CUNIT3=um"),
        ({"CTYPE3": "VOPT-F2W", "CUNIT3": "m/s"}, ["RESTFRQ"], "--rest-frequency"),
        ({"CTYPE3": "WAVE-TAB"}, ["CDELT3"], "the table is missing"),
        ({"CUNIT3": "km/s"}, [], "a FREQ axis cannot be in km / s"),
        ({"CUNIT3": "Qx"}, [], "CUNIT3 = 'Qx' is no known unit"),
        ({}, ["CDELT3"], "--card CDELT3"),
        ({"PC3_3": 1.0}, ["CDELT3"], "axis 3 has no step"),
        ({"PC3_1": 0.5}, [], "mixes the sky with the spectral axis"),
        ({"BMIN": 1e-9}, [], "pixels wide"),
        ({"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2}, [], "distortion"),
        ({"CTYPE1": "RA---TPV", "CTYPE2": "DEC--TPV", "PV1_1": 1.0, "PV2_1": 1.0}, [], "distortion"),
    ],
)
def test_a_header_that_would_mislead_is_refused(cards, dropped, cause):
    with pytest.raises(CubeflowError, match=cause):
        geometry(CLEAN | cards, *dropped).check()


@pytest.mark.parametrize(
    ("cards", "dropped", "note"),
    [
        ({"BUNIT": "Jy"}, ["BMAJ"], "took Jy as per pixel"),
        ({}, ["CRVAL1"], "no CRVAL1"),
        ({"CELLSCAL": "1/F"}, [], "off by up to 1.5 pixels"),  # 98 pixels out, and 1.55% from CRVAL3
    ],
)
def test_a_doubt_is_noted(cards, dropped, note):
    assert note in " ".join(geometry(CLEAN | cards, *dropped).notes)


@pytest.mark.parametrize(("shape", "expected"), [((4, 5, 1), (4, 5, 1)), ((4, 1, 5, 6), (4, 5, 6))])
def test_axes_without_types_keep_their_order(shape, expected):
    hdu = fits.PrimaryHDU(np.zeros(shape, "f4"))
    assert cubeflow.open_cube(hdu).shape == expected
    assert Geometry.of(np.zeros(expected)).arcsec_per_pixel is None


def test_an_override_that_would_be_outranked_wins_or_is_refused():
    cube = cubeflow.open_cube(np.zeros((4, 5, 6)), CLEAN | {"CD3_3": 1e5})
    assert Geometry.of(cubeflow.open_cube(cube, cards={"EPOCH": 1950})).sky_frame == "FK4 1950"
    with pytest.raises(CubeflowError, match="CD3_3 holds that step"):
        cubeflow.open_cube(cube, cards={"CDELT3": 2e5})


KEYS = [
    *CLEAN,
    "BITPIX",
    "NAXIS",
    "NAXIS1",
    "NAXIS3",
    "NAXIS4",
    "BSCALE",
    "BZERO",
    "BLANK",
    "CUNIT1",
    "CROTA2",
]
KEYS += ["CD1_1", "CD3_3", "PC1_2", "PC3_3", "PV2_1", "LONPOLE", "VELREF", "RESTWAV", "RADESYS", "SPECSYS"]
KEYS += ["CTYPE4", "CASAMBM", "BMAJ1", "CELLSCAL", "DC-FLAG", "FSF00FNC", "GCOUNT", "HISTORY", "END"]
KEYS += ["ALTRVAL", "DRVAL3", "SPECSYS3", "BMAJ0", "CFMOSAIC", "CFTABLE"]
VALUES = [
    "",
    "0",
    "-1",
    "2",
    "4",
    "1.5",
    "91.",
    "1E-300",
    "1E300",
    "1E999",
    "NAN",
    "T",
    "(1,2)",
    "9" * 12,
    "'",
]
VALUES += [f"'{text}'" for text in ("", "x", "deg", "km/s", "nm", "K", "1/F", "GLON-CAR", "DEC--TAN", "RA")]
VALUES += [f"'{text}'" for text in ("STOKES", "AWAV", "VELO-LSR", "FELO", "WAVE-LOG", "ZOPT", "\xe9\t")]
VALUES += [f"'{text}'" for text in ("FREQ-OHEL", "FREQ-TAB")]
EDITS = st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from([None, *VALUES])), min_size=1, max_size=3)


def edited(path, edits):
    cards = {
        card.keyword: card.image
        for card in fits.PrimaryHDU(np.zeros((4, 5, 6), "f4"), fits.Header(CLEAN)).header.cards
    }
    cards |= {key: "" if value is None else f"{key:8}= {value:>20}".ljust(80) for key, value in edits}
    text = ("".join(cards.values()) + "END").ljust(2880)
    path.write_bytes(text.encode("latin-1") + np.ones(720, ">f4").tobytes())
    return path


@settings(max_examples=100)
@given(EDITS)
def test_an_edited_header_gives_sound_geometry_or_a_named_error(tmp_path_factory, edits):
    path = edited(tmp_path_factory.getbasetemp() / "edited.fits", edits)
    try:
        cube, text = cubeflow.open_cube(path), cubeflow.describe(path)
    except CubeflowError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)
        return
    assert cube.values.shape == cube.shape
    if "unusable" not in text:
        scale = flux_scale(Geometry.of(cube))
        assert scale is None or (np.isfinite(scale) & (scale.value > 0)).all()
        assert Headers(cube).of((1, 2, 3)).isascii()
