"""A spectral axis that is a table, against wcslib's reading of the same files."""

import pickle

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

import cubeflow
from cubeflow import CubeflowError, Geometry

MICRONS = np.r_[0.84 + 1.25e-4 * np.arange(60), 0.8475 + 1.6e-4 * np.arange(60)].astype("f4")
CARDS = {"CTYPE1": "RA---TAN", "CRVAL1": 53.0, "CRPIX1": 8.0, "CDELT1": -0.2 / 3600, "BUNIT": "MJy/sr"}
CARDS |= {"CTYPE2": "DEC--TAN", "CRVAL2": -27.0, "CRPIX2": 8.0, "CDELT2": 0.2 / 3600, "RADESYS": "ICRS"}
# As JWST's cube_build writes them: no CDELT3.
CARDS |= {"CTYPE3": "WAVE-TAB", "CUNIT3": "um", "CRVAL3": 1.0, "CRPIX3": 1.0, "PC3_3": 1.0}
CARDS |= {"PS3_0": "WCS-TABLE", "PS3_1": "wavelength"}


def written(path, values=MICRONS, index=None, data=None, **cards):
    count = len(values)
    columns = [fits.Column("wavelength", f"{count}E", dim=f"(1,{count})", array=[values[:, None]])]
    columns += [] if index is None else [fits.Column("index", f"{count}D", array=[index])]
    image = fits.ImageHDU(
        np.ones((120, 4, 4), "f4") if data is None else data, fits.Header(CARDS | cards), "SCI"
    )
    fits.HDUList(
        [fits.PrimaryHDU(), image, fits.BinTableHDU.from_columns(columns, name="WCS-TABLE")]
    ).writeto(path)
    return path


def by_wcslib(path, name):
    """Each plane's wavelength in Å."""
    with fits.open(path) as hdus:
        wcs = WCS(hdus[name].header, hdus, fix=False)
        values = wcs.wcs_pix2world(0, 0, np.arange(hdus[name].shape[0]), 0)[2]
        return (values * wcs.wcs.cunit[2]).to_value("AA")


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"CRVAL3": 0.0, "CRPIX3": 0.0},
        {"CRPIX3": -9.0, "data": np.ones((100, 4, 4), "f4")},
        {"values": MICRONS[[0, 60, -1]], "index": [1, 61, 120], "PS3_2": "index"},
    ],
)
def test_a_table_is_read_as_wcslib_reads_it(tmp_path, arguments):
    cube = cubeflow.open_cube(path := written(tmp_path / "s3d.fits", **arguments))
    np.testing.assert_allclose(cube.wavelength, by_wcslib(path, "SCI"), rtol=1e-10)


def test_a_table_survives_slicing_stores_and_files(tmp_path):
    part = cubeflow.open_cube(written(tmp_path / "s3d.fits")).isel(z=slice(100, 10, -3))
    expected = 1e4 * MICRONS[100:10:-3].astype(float)
    path = cubeflow.write_fits(part, tmp_path / "part.fits")
    np.testing.assert_allclose(by_wcslib(path, 0), expected, rtol=1e-10)
    for cube in (
        part,
        cubeflow.convert(part, tmp_path / "part.zarr"),
        cubeflow.open_cube(path),
        cubeflow.open_cube(part.values, part.cubeflow.header),
    ):
        geometry = pickle.loads(pickle.dumps(Geometry.of(cube)))
        np.testing.assert_allclose(cube.wavelength, expected, rtol=1e-10)
        np.testing.assert_allclose(1e10 * geometry.wcs.wcs_pix2world(0, 0, np.arange(30), 0)[2], expected)
    assert Geometry.of(part[4:5]).wavelength(0) == pytest.approx(expected[4])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"PS3_0": "OTHER"}, "cannot be read"),
        ({"PS3_1": "other"}, "cannot be read"),
        ({"values": MICRONS[:100]}, "runs past its table"),
        ({"values": np.roll(MICRONS, 5)}, "only rise or fall"),
        ({"values": MICRONS + 0.01 * (np.arange(120) > 70)}, "has a gap"),
    ],
)
def test_a_table_that_would_mislead_is_refused(tmp_path, arguments, cause):
    with pytest.raises(CubeflowError, match=cause):
        Geometry.of(cubeflow.open_cube(written(tmp_path / "s3d.fits", **arguments))).check()


def test_a_run_and_its_products_keep_the_table(tmp_path):
    y, x = np.indices((24, 24)) - 12
    line = np.exp(-0.5 * ((MICRONS - 0.852) / 3e-4) ** 2)[:, None, None] * np.exp(-(x**2 + y**2) / 5)
    data = np.float32(30 * line + np.random.default_rng(0).normal(size=line.shape))
    cube = cubeflow.open_cube(written(tmp_path / "s3d.fits", data=data), seeing=0.7)
    cubeflow.find(cube, output=tmp_path / "run")
    result = cubeflow.open_run(tmp_path / "run")
    assert result.lines["wavelength"][0] == pytest.approx(8520, abs=0.3)
    cubelet = cubeflow.write_products(result) / "sources/source-00001.fits"
    peak = np.argmax(fits.getdata(cubelet, "DATA").sum((1, 2)))
    assert by_wcslib(cubelet, "DATA")[peak] == pytest.approx(8520, abs=2)
    with pytest.raises(CubeflowError, match="MPDAF cannot read"):
        cubeflow.export(result, tmp_path / "sources", format="mpdaf")
