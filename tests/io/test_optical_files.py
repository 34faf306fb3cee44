"""Optical cubes as MUSE, MPDAF and other pipelines save them."""

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS

import cubeflow
from cubeflow.core.line_list import air_to_vacuum, vacuum_to_air

LINE = {"x": 17.3, "y": 14.6, "z": 70.4, "flux": 600}
UNIT = u.Unit("1e-20 erg / (s cm2)")


@pytest.fixture(scope="module")
def field():
    return cubeflow.simulate_field((160, 32, 36), [LINE], start=6600, seed=1, edge=3)[0].compute()


@pytest.fixture(scope="module")
def plain(field):
    (line,) = cubeflow.find(field).lines
    assert line["flux"] == pytest.approx(LINE["flux"], rel=0.08)
    return line


def save(path, field, names=("DATA", "STAT"), primary=None, power=1, factor=1.0, **cards):
    header = field.cubeflow.header
    seeing = dict(header["FSF*"])
    del header["FSF*"]
    header.update(cards)
    arrays = field.values * factor, (field.variance.values.astype(float) * factor**2) ** power
    hdus = [fits.PrimaryHDU(header=fits.Header(seeing if primary is None else primary))]
    hdus += [fits.ImageHDU(a.astype("float32"), header, n) for a, n in zip(arrays, names, strict=False)]
    fits.HDUList(hdus).writeto(path)
    return path


FORMS = {
    "muse": {},
    "mpdaf source": {"names": ("CUB_MUSE_CUBE_DATA", "CUB_MUSE_CUBE_STAT"), "CTYPE3": "LINEAR"},
    "errors": {"names": ("SCI", "ERR"), "power": 0.5},
    "inverse variance": {"names": ("FLUX", "IVAR"), "power": -1},
    "errors in cgs": {
        "names": ("DATA", "ERROR"),
        "power": 0.5,
        "factor": 1e-20,
        "BUNIT": "erg/s/cm**2/Angstrom",
    },
    "manga": {"factor": 1e-3, "BUNIT": "1E-17 erg/s/cm^2/Ang/spaxel"},
    "kcwi": {"factor": 1e-4, "BUNIT": "FLAM16"},
    "no unit on the axis": {"CTYPE3": "LINEAR", "BUNIT": "1e-20 erg/s/cm2/A", "CUNIT3": ""},
    "per square arcsec": {"factor": 25.0, "BUNIT": "1e-20 erg/(s cm2 Angstrom arcsec2)"},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_line(tmp_path, field, plain, form):
    options = dict(FORMS[form])
    if "CTYPE3" in options:
        options = {"CUNIT3": "Angstrom", "CRVAL3": 6600, "CRPIX3": 1, "CDELT3": 1.25} | options
    cube = cubeflow.open_cube(save(tmp_path / "cube.fits", field, **options))
    assert "variance" in cube.coords
    lines = cubeflow.find(cube).lines
    assert len(lines) == 1
    assert lines.meta["medium"] == "air"
    assert lines["flux"].quantity[0].to_value(UNIT) == pytest.approx(plain["flux"], rel=2e-3)
    assert lines["wavelength"][0] == pytest.approx(plain["wavelength"], abs=0.01)


def test_without_a_variance_the_data_give_the_noise(tmp_path, field, plain):
    result = cubeflow.find(save(tmp_path / "cube.fits", field, names=("DATA",)))
    assert "no variance" in result.noise.notes[0]
    assert result.lines["flux"][0] == pytest.approx(plain["flux"], rel=0.03)
    assert result.lines["flux_err"][0] == pytest.approx(plain["flux_err"], rel=0.25)


def test_a_wrong_variance_is_rescaled(field, plain):
    (line,) = cubeflow.find(field.assign_coords(variance=field.variance.variable * 0.2)).lines
    assert line["flux_err"] == pytest.approx(plain["flux_err"], rel=1e-3)


def test_a_descending_axis_gives_the_same_line(field, plain):
    (line,) = cubeflow.find(field.isel(z=slice(None, None, -1))).lines
    assert line["wavelength"] == pytest.approx(plain["wavelength"], abs=0.03)
    assert line["flux"] == pytest.approx(plain["flux"], rel=0.02)


def test_dq_blanks_voxels_and_the_store_keeps_the_variance(tmp_path, field):
    flags = np.zeros(field.shape, "uint8")
    flags[30:34, 10, 11] = 1
    path = save(tmp_path / "cube.fits", field)
    fits.append(path, flags, fits.Header({"EXTNAME": "DQ"}))
    stored = cubeflow.convert(path, tmp_path / "cube.zarr")
    np.testing.assert_array_equal(stored.values, np.where(flags, np.nan, field.values))
    assert stored.variance.chunks is not None
    np.testing.assert_array_equal(stored.variance.values, field.variance.values)
    assert cubeflow.Geometry.of(stored).seeing.fwhm(6700) == pytest.approx(
        cubeflow.Geometry.of(field).seeing.fwhm(6700)
    )


OLD = {"FSFMODE": "MOFFAT1", "FSF00BET": 2.6, "FSF00FWA": 0.9, "FSF00FWB": -3e-5}
NEW = {"FSFMODE": 2, "FSFLB1": 5000, "FSFLB2": 9000, "FSF00FNC": 2, "FSF00F00": -0.2, "FSF00F01": 0.7}
NEW |= {"FSF00BNC": 2, "FSF00B00": 0.4, "FSF00B01": 2.5}


@pytest.mark.parametrize(("cards", "fwhm", "beta"), [(OLD, 0.72, 2.6), (NEW, 0.75, 2.4)])
def test_both_forms_of_the_fsf_cards(tmp_path, field, cards, fwhm, beta):
    seeing = cubeflow.Geometry.of(cubeflow.open_cube(save(tmp_path / "c.fits", field, primary=cards))).seeing
    assert (seeing.fwhm(6000), seeing.beta(6000)) == pytest.approx((fwhm, beta))


def test_a_mosaic_takes_the_fields_that_it_covers(tmp_path, field):
    cards = {
        f"FSF{n:02}{key}": v for n in (1, 2, 3) for key, v in (("BET", 2.8), ("FWA", 0.3 * n), ("FWB", 0))
    }
    path = save(tmp_path / "cube.fits", field, primary=cards)
    fits.append(path, np.full(field.shape[1:], 2**2 + 2**3), fits.Header({"EXTNAME": "FIELDMAP"}))
    assert cubeflow.Geometry.of(cubeflow.open_cube(path)).seeing.fwhm(6700) == pytest.approx(0.75)


def test_the_seeing_option_wins_and_mends_damaged_cards(tmp_path, field):
    path = save(tmp_path / "cube.fits", field, primary={"FSF00FWA": 0.9})
    with pytest.raises(cubeflow.CubeflowError, match="FSF cards are damaged"):
        cubeflow.open_cube(path)
    seeing = cubeflow.Geometry.of(cubeflow.open_cube(path, seeing="1.1 arcsec")).seeing
    assert seeing.fwhm(6600 + 1.25 * 79.5) == pytest.approx(1.1)


@pytest.mark.parametrize("seeing", [0.5, 1.1])
def test_a_star_gives_the_seeing(tmp_path, seeing):
    star = {"kind": "star", "x": 15.4, "y": 30.2, "magnitude": 20}
    galaxy = {"kind": "passive", "x": 42, "y": 22, "magnitude": 19, "size": 0.5}
    cube, _ = cubeflow.simulate_field((80, 56, 60), [star, galaxy], start=6950, seeing=seeing)
    noise = cubeflow.measure_noise(
        cubeflow.open_cube(save(tmp_path / "cube.fits", cube.compute(), primary={}))
    )
    assert noise.seeing.fwhm(7000) == pytest.approx(seeing, rel=0.06)
    assert "x=15, y=30" in noise.notes[0]


def test_air_and_vacuum_agree_with_wcslib():
    wcs = WCS({"CTYPE1": "AWAV", "CUNIT1": "m", "CRVAL1": 4e-7, "CDELT1": 1e-7, "CRPIX1": 1})
    air = 1e10 * wcs.wcs_pix2world(np.arange(7), 0)[0]
    wcs.wcs.sptr("WAVE-A2W")
    vacuum = 1e10 * wcs.wcs_pix2world(np.arange(7), 0)[0]
    np.testing.assert_allclose(air_to_vacuum(air), vacuum, atol=0.01)
    np.testing.assert_allclose(vacuum_to_air(vacuum), air, atol=0.01)


def test_the_command_writes_both_tables(cli, tmp_path, field):
    save(tmp_path / "cube.fits", field)
    assert "FSF cards" in cli("info cube.fits")[1]
    assert cli("find cube.fits -o run")[0] == 0
    catalog, lines = Table.read("run/catalog.ecsv"), Table.read("run/lines.ecsv")
    assert list(lines["source"]) == list(catalog["id"]) == [1]
    assert catalog["flux"][0] == lines["flux"][0]
    assert catalog["redshift"].mask.all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--seeing 40", "give --seeing, in arcsec"),
        ("--seeing -1", "seeing must be a positive"),
        ("--seeing 1 --card CTYPE3=FREQ --card CUNIT3=Hz", "seeing is for optical cubes"),
        ("--method lisa", "for radio cubes"),
        ("--mask-clip 4", "only to radio cubes"),
        ("--card CUNIT3=pm", "check the axis"),
    ],
)
def test_a_mistake_is_named(cli, tmp_path, field, options, message):
    save(tmp_path / "cube.fits", field)
    code, _, errors = cli(f"find cube.fits -o run {options}")
    assert code == 1
    assert message in errors


def test_a_blank_or_thin_cube_is_refused(field):
    with pytest.raises(cubeflow.CubeflowError, match="no noise"):
        cubeflow.find(field * np.nan)
    with pytest.raises(cubeflow.CubeflowError, match="16 planes"):
        cubeflow.find(field[:10])
