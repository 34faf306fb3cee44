"""One cube as different instruments and programs lay it out in a file."""

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from radio_beam import Beam
from scipy import ndimage

import cubeflow
from cubeflow import CubeflowError, Geometry
from cubeflow.core.boxes import Box
from cubeflow.core.quantities import HI_HZ
from cubeflow.engine.graph import Voxels

MEASURED = ("freq", "flux", "w20", "hi_size", "hi_mass")


def save(tmp_path, *hdus, name="cube.fits"):
    fits.HDUList(list(hdus)).writeto(tmp_path / name, output_verify="ignore")
    return tmp_path / name


def brightest(cube):
    return cubeflow.find(cube, progress=False).catalog[0]


@pytest.fixture(scope="module")
def clean(galaxy):
    return brightest(galaxy[0])


def galactic_kelvin_in_a_blank_border(hdu):
    frequency = (hdu.header["CRVAL3"] + hdu.header["CDELT3"] * np.arange(len(hdu.data))) * u.Hz
    kelvin = hdu.data * Beam.from_fits_header(hdu.header).jtok(frequency).value[:, None, None]
    hdu.data = np.pad(kelvin.astype("f4"), ((0, 0), (0, 9), (0, 9)), constant_values=-1000)
    hdu.header.update(BUNIT="K (Tmb)", CTYPE1="GLON-SIN", CTYPE2="GLAT-SIN", BLANK=-1000)
    return [hdu]


def tiny_values_behind_weights_and_stokes_q(hdu):
    primary = fits.PrimaryHDU()
    primary.header.update({key: hdu.header.pop(key) for key in ("BMAJ", "BMIN", "BPA", "RESTFRQ")})
    hdu.header.update(BUNIT="1e20 Jy/beam", CTYPE4="STOKES", CRVAL4=2.0, CDELT4=-1.0, CRPIX4=1.0)
    data = np.stack([-hdu.data, hdu.data]) * np.float32(1e-20)
    return [primary, fits.ImageHDU(abs(data), hdu.header, "WEIGHT"), fits.ImageHDU(data, hdu.header, "SCI")]


@pytest.mark.filterwarnings("ignore:Invalid 'BLANK' keyword")
@pytest.mark.parametrize("form", [galactic_kelvin_in_a_blank_border, tiny_values_behind_weights_and_stokes_q])
def test_a_form_gives_the_clean_catalogue(tmp_path, hdu, clean, form):
    row = brightest(save(tmp_path, *form(hdu)))
    position = [row[name] for name in (("l", "b") if "l" in row.colnames else ("ra", "dec"))]
    assert position == pytest.approx([clean["ra"], clean["dec"]], abs=0.05 / 3600)
    assert [row[name] for name in MEASURED] == pytest.approx([clean[name] for name in MEASURED], rel=5e-3)


def test_co_has_a_flux_and_a_width_but_no_hi_mass_or_size(galaxy, clean):
    ratio, header = 115.271e9 / HI_HZ, galaxy[0].cubeflow.header
    row = brightest(
        cubeflow.open_cube(galaxy[0], cards={k: header[k] * ratio for k in ("RESTFRQ", "CRVAL3", "CDELT3")})
    )
    assert (row["flux"] / ratio, row["w20"]) == pytest.approx((clean["flux"], clean["w20"]), rel=1e-3)
    assert row["hi_mass"] is np.ma.masked and row["hi_size"] is np.ma.masked


def beam_table(major, angle=0.0, unit="arcsec"):
    arrays = {"BMAJ": (unit, major), "BMIN": (unit, major), "BPA": ("deg", angle + 0 * major)}
    columns = [fits.Column(key, "D", each, array=values) for key, (each, values) in arrays.items()]
    return fits.BinTableHDU.from_columns(columns, name="BEAMS")


def test_a_varying_beam_keeps_the_flux_though_the_header_has_one_beam_too(tmp_path, hdu, clean):
    major = np.linspace(7.2, 12, len(hdu.data))
    for plane, width in zip(hdu.data, major, strict=True):
        plane[:] = ndimage.gaussian_filter(plane, np.sqrt(width**2 - 49) / 2.355 / 2.8) * (width / 7) ** 2
    cube = cubeflow.open_cube(save(tmp_path, hdu, beam_table(major), name="cube.fits.gz"))
    assert cubeflow.find(cube, tmp_path / "run").catalog["flux"][0] == pytest.approx(clean["flux"], rel=0.02)
    np.testing.assert_allclose(Geometry.of(cubeflow.open_run(tmp_path / "run").cube).beams[:, 0], major)


def test_beams_in_cards_in_degrees_and_flagged(tmp_path, hdu):
    major = np.linspace(7, 12, len(hdu.data))
    given, angle = np.where(np.arange(96) == 20, 0, major / 3600), np.resize([179.0, 1.0], 96)
    table = save(tmp_path, hdu, beam_table(given, angle, "DEGREE"))
    for n, (size, turn) in enumerate(zip(given, angle, strict=True), 1):
        hdu.header.update({f"BMAJ{n}": size, f"BMIN{n}": size, f"BPA{n}": turn})
    for path in (table, save(tmp_path, hdu, name="cards.fits")):
        beams = Geometry.of(cubeflow.open_cube(path)).beams
        np.testing.assert_allclose(beams[:, 0], major)
        assert abs(np.cos(np.radians(np.median(beams[:, 2])))) > 0.999
        np.testing.assert_allclose(Geometry.of(cubeflow.open_cube(path, beam=7)).beams[:, 0], 7)


def test_beams_for_other_channels_are_not_used(tmp_path, hdu):
    table = beam_table(np.linspace(7, 12, 200))
    assert "took BMAJ for every channel" in cubeflow.describe(save(tmp_path, hdu, table))
    del hdu.header["BMAJ"]
    with pytest.raises(CubeflowError, match="beams for 200 channels, and the cube has 96: give --beam"):
        cubeflow.open_cube(save(tmp_path, hdu, table, name="other.fits"))


@pytest.mark.parametrize("cut", [np.s_[46:48], np.s_[:, 24:26], np.s_[:, :, 30:31]])
def test_a_cube_thinner_than_any_halo_gives_the_flux_that_it_holds(galaxy, cut):
    row = brightest(cube := galaxy[0][cut])
    inside = cube[tuple(slice(row[f"{axis}_min"], row[f"{axis}_max"] + 1) for axis in "zyx")]
    total = float(inside.sum()) * 30e3 * 2.8**2 / (1.1331 * 7**2)
    assert row["flux_mask"] == pytest.approx(total, rel=0.25)
    assert row["flag"] & (cubeflow.Flag.SKY_EDGE | cubeflow.Flag.BAND_EDGE)


RANDOM = np.random.default_rng(0)
DATA, SIGMA = RANDOM.normal(size=(6, 5, 4)), RANDOM.uniform(1, 3, (6, 5, 4))
BAD = (RANDOM.random(DATA.shape) < 0.1).astype("u1")
OPTICAL = {"CTYPE3": "AWAV", "CUNIT3": "Angstrom", "CRVAL3": 6000, "CRPIX3": 1, "CDELT3": 1.25}

# The data's extension, unit and scale; the others, as (name, values, cards).
LAYOUTS = {
    "variance first": ("DATA", "", 1, [("STAT", SIGMA**2, {}), ("DQ", BAD.astype("u2"), {})]),
    "kcwi": ("PRIMARY", "FLAM16", 1e-4, [("MASK", BAD, {}), ("UNCERT", SIGMA * 1e-4, {})]),
    "ccddata": (
        "PRIMARY",
        "",
        1,
        [("MASK", BAD, {}), ("UNCERT", SIGMA**2, {"UTYPE": "VarianceUncertainty"})],
    ),
    "manga": (
        "FLUX",
        "1E-17 erg/s/cm^2/Ang/spaxel",
        1e-3,
        [("IVAR", 1e6 / SIGMA**2, {}), ("MASK", BAD * np.int32(1024), {})],
    ),
    "jwst": ("SCI", "MJy/sr", 1, [("ERR", SIGMA, {}), ("DQ", BAD * np.uint32(513), {})]),
    "califa": ("PRIMARY", "", 1, [("ERROR", SIGMA, {}), ("BADPIX", BAD, {})]),
    "eso": ("DATA", "", 1, [("STAT", SIGMA, {"HDUCLAS3": "RMSE"}), ("QUAL", BAD, {})]),
    "per hertz": ("DATA", "erg/s/cm2/Hz", 1e-31, [("ERR", SIGMA * 1e-31, {}), ("DQ", BAD, {})]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_optical_layout_gives_the_variance_and_the_flags(tmp_path, layout):
    name, unit, scale, others = LAYOUTS[layout]
    header = fits.Header(OPTICAL | {"BUNIT": unit})
    hdus = [fits.ImageHDU(values, fits.Header(cards), each) for each, values, cards in others]
    if name == "PRIMARY":
        hdus = [fits.PrimaryHDU(DATA * scale, header), *hdus]
    else:
        hdus = [fits.PrimaryHDU(), *hdus, fits.ImageHDU(DATA * scale, header, name)]
    cube = cubeflow.open_cube(save(tmp_path, *hdus))
    np.testing.assert_allclose(cube.values, np.where(BAD, np.nan, DATA * scale), rtol=1e-6)
    square = (cube.cubeflow.unit or u.one) ** 2
    variance = cube.variance.values.astype(float) * u.Unit(cube.variance.attrs["units"]).to(square)
    np.testing.assert_allclose(variance, (SIGMA * scale) ** 2, rtol=1e-5)


def test_a_mask_of_sources_blanks_nothing_and_a_negative_error_is_no_variance(tmp_path):
    errors = np.where(BAD, -1, SIGMA)
    hdus = (
        fits.PrimaryHDU(DATA, fits.Header(OPTICAL)),
        fits.ImageHDU(errors, name="ERR"),
        fits.ImageHDU(BAD, name="MASK"),
    )
    cube = cubeflow.open_cube(save(tmp_path, *hdus))
    assert np.isfinite(cube.values).all()
    np.testing.assert_array_equal(cube.variance.values <= 0, BAD)


@pytest.mark.parametrize("shape", [(3, 70, 1500), (2, 5, 70_000), (4, 9, 11)])
def test_any_box_of_a_plain_file_is_what_astropy_reads(tmp_path, shape):
    rng = np.random.default_rng(0)
    fits.writeto(tmp_path / "a.fits", rng.normal(size=(2, *shape)).astype("float32"))
    cube, data = cubeflow.open_cube(tmp_path / "a.fits", stokes=1), fits.getdata(tmp_path / "a.fits")[1]
    reader = Voxels.of(cube.data).reader
    assert reader.is_plain
    for first, last in np.sort(rng.integers(0, shape, (8, 2, 3)), axis=1):
        box = Box.of(first, last + 1)
        np.testing.assert_array_equal(reader.read(box, {}), data[box.slices])
