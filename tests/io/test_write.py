"""Cubes to FITS, and to and from spectral-cube."""

import astropy.units as u
import dask
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st
from spectral_cube import SpectralCube

import cubeflow
from cubeflow import CubeflowError

SHAPE = (12, 9, 10)
DATA = np.arange(np.prod(SHAPE), dtype="float32").reshape(SHAPE)
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 53.1, "CRVAL2": -27.8, "CRPIX1": 3, "CRPIX2": 40}
RADIO = SKY | {"CDELT1": -1e-3, "CDELT2": 1e-3, "CTYPE3": "VRAD", "CRVAL3": 5e5, "CDELT3": -4e3, "CRPIX3": 2}
RADIO |= {"CUNIT3": "m/s", "RESTFRQ": 1.42e9, "BUNIT": "JY/BEAM", "BMAJ": 3e-3, "BMIN": 2e-3, "BPA": 30}
OPTICAL = SKY | {"CD1_1": -4e-5, "CD1_2": 3e-5, "CD2_1": 3e-5, "CD2_2": 4e-5, "CD3_3": 1.25, "CRPIX3": 1}
OPTICAL |= {
    "CTYPE3": "AWAV",
    "CUNIT3": "Angstrom",
    "CRVAL3": 4750,
    "BUNIT": "10**-20 erg s-1 cm-2 Angstrom-1",
}
_slices = st.builds(slice, st.integers(0, 2), st.integers(7, 9), st.integers(1, 3))


def world(header, pixels):
    return WCS(fits.Header(header), fix=False).wcs_pix2world(pixels, 0)


@given(st.sampled_from([RADIO, OPTICAL]), st.tuples(_slices, _slices, _slices), st.booleans())
def test_any_view_keeps_its_coordinates(tmp_path_factory, header, view, flipped):
    cube = cubeflow.open_cube(DATA, header | {"OBJECT": "NGC 1"})[view][:: -1 if flipped else 1]
    with dask.config.set({"cubeflow.task-memory": "2kB"}):
        path = cubeflow.write_fits(cube, tmp_path_factory.getbasetemp() / "view.fits", overwrite=True)
    data, written = fits.getdata(path, header=True)
    np.testing.assert_array_equal(data, cube.values)
    original = np.transpose(np.unravel_index(data.astype(int).ravel(), SHAPE)[::-1])
    pixels = np.indices(data.shape).reshape(3, -1)[::-1].T
    np.testing.assert_allclose(world(written, pixels), world(header, original), rtol=1e-12)
    pixels_in_one = view[1].step * view[2].step if header is OPTICAL else 1  # its unit is a flux in a pixel
    assert (written["OBJECT"], u.Unit(written["BUNIT"])) == ("NGC 1", pixels_in_one * cube.cubeflow.unit)
    assert abs(written["CDELT2"]) == pytest.approx(
        view[1].step * header.get("CDELT2", 5e-5), rel=0.7 * (header is OPTICAL) + 1e-9
    )


def test_a_variance_becomes_stat_unless_the_cube_is_no_longer_a_flux(tmp_path):
    cube = cubeflow.open_cube(DATA, OPTICAL, seeing=0.8)
    cube.coords["variance"] = cube.dims, DATA + 1, {"units": str(cube.cubeflow.unit**2)}
    with fits.open(cubeflow.write_fits(cube[2:], tmp_path / "a.fits")) as hdus:
        assert [hdu.name for hdu in hdus] == ["PRIMARY", "DATA", "STAT"]
        assert u.Unit(hdus["STAT"].header["BUNIT"]) == cube.cubeflow.unit**2
        assert (hdus["DATA"].header["CUNIT3"], hdus["DATA"].header["CDELT3"]) == ("Angstrom", 1.25)
    again = cubeflow.open_cube(tmp_path / "a.fits")
    np.testing.assert_array_equal(again["variance"], DATA[2:] + 1)
    assert cubeflow.Geometry.of(again).seeing.fwhm(4760) == pytest.approx(0.8, rel=1e-3)
    with fits.open(cubeflow.write_fits(cube.assign_attrs(units=""), tmp_path / "b.fits")) as hdus:
        assert len(hdus) == 1


EDITS = {
    "doubled": lambda cube: cube * 2,
    "in memory": lambda cube: cube.compute() / 3,
    "in another unit": lambda cube: cubeflow.open_cube(cube / 1000, unit="1e-17 erg/s/cm2/Angstrom"),
    "in cgs": lambda cube: cubeflow.open_cube(cube * 1e-20, unit="erg/s/cm2/Angstrom"),
    "dereddened": lambda cube: cube * (3 - cube.z / 60),
    "binned": lambda cube: cube.coarsen(x=2, y=2).mean(),
}


@pytest.fixture(scope="module")
def sky():
    return cubeflow.simulate_field((120, 40, 40), 0, start=6600, sky_lines=0)[0]


@pytest.mark.parametrize("edit", EDITS)
def test_stat_follows_an_edit(tmp_path, sky, edit):
    with fits.open(cubeflow.write_fits(EDITS[edit](sky), tmp_path / "a.fits")) as hdus:
        assert u.Unit(hdus["STAT"].header["BUNIT"]) == u.Unit(hdus["DATA"].header["BUNIT"]) ** 2
        snr = hdus["DATA"].data / np.sqrt(hdus["STAT"].data)
    np.testing.assert_allclose(np.nanstd(snr.reshape(3, -1), axis=1), 1, atol=0.06)
    assert np.isfinite(cubeflow.open_cube(tmp_path / "a.fits").variance[60, 9, 9].values)


def test_stat_stays_as_it_is_if_the_values_do(tmp_path, sky):
    understated = cubeflow.simulate_field((20, 30, 30), 0, variance_scale=0.5)[0][2:]
    for cube in understated, sky.compute(), sky.where(sky.x > 5):
        path = cubeflow.write_fits(cube, tmp_path / "a.fits", overwrite=True)
        np.testing.assert_array_equal(fits.getdata(path, "STAT"), cube.variance)


def varying():
    beams = {
        "beam_major": np.linspace(10, 12, 12),
        "beam_minor": np.full(12, 8.0),
        "beam_pa": np.arange(12.0),
    }
    return cubeflow.open_cube(DATA, RADIO).assign_coords({name: ("z", v) for name, v in beams.items()})


def test_masks_stay_integers_and_beams_a_table(tmp_path):
    cube = varying()
    for name, mask in {"bool": cube > 50, "int": cube.astype("int64") * 3}.items():
        data = fits.getdata(cubeflow.write_fits(mask, tmp_path / f"{name}.fits"))
        assert data.dtype.kind in "iu"
        np.testing.assert_array_equal(data, mask)
    theirs = SpectralCube.read(
        fits.HDUList.fromstring(cubeflow.write_fits(cube[3:], tmp_path / "a.fits").read_bytes())
    )
    np.testing.assert_allclose(theirs.beams.major.to_value(u.arcsec), cube["beam_major"][3:], rtol=1e-6)


def test_writing_loses_nothing(tmp_path):
    path = cubeflow.write_fits(cubeflow.open_cube(DATA, RADIO), tmp_path / "a.fits", object="é\n=1")
    assert fits.getval(path, "OBJECT") == r"\xe9\n=1"
    cube = cubeflow.open_cube(path)
    for options, message in (({}, "already exists"), ({"overwrite": True, "naxis1": 3}, "cannot be set")):
        with pytest.raises(CubeflowError, match=message):
            cubeflow.write_fits(cube, path, **options)
    with pytest.raises(CubeflowError, match="not to a URL"):
        cubeflow.write_fits(cube, "memory://a.fits")
    with pytest.raises(ZeroDivisionError):
        cubeflow.write_fits(cubeflow.map_overlap(lambda block: 1 / 0, cube), path, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    cubeflow.write_fits(cube * 2, path, overwrite=True)
    np.testing.assert_array_equal(fits.getdata(path), 2 * DATA)


@pytest.mark.parametrize("beams_vary", [False, True])
def test_to_spectral_cube_and_back_is_lazy_and_loses_nothing(beams_vary):
    cube = varying() if beams_vary else cubeflow.open_cube(DATA, RADIO)
    cube = cube.where(cube > 200)[1:, ::2]
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        theirs = cube.cubeflow.to_spectral_cube()
        back = cubeflow.from_spectral_cube(theirs)
    assert theirs.spectral_axis[:2].to_value(u.km / u.s).tolist() == [500, 496]
    assert theirs.mask.include().sum() == cube.count()
    np.testing.assert_array_equal(back, cube)
    ours, again = cubeflow.Geometry.of(cube), cubeflow.Geometry.of(back)
    np.testing.assert_allclose(again.beams, ours.beams)
    np.testing.assert_allclose(
        again.wcs.wcs_pix2world([[1, 2, 3]], 0), ours.wcs.wcs_pix2world([[1, 2, 3]], 0)
    )
    assert again.unit == u.Jy / u.beam


@pytest.mark.parametrize("use_dask", [False, True])
def test_a_spectral_cube_brings_its_mask_and_its_axis(use_dask):
    hdu = fits.PrimaryHDU(DATA, fits.Header(RADIO | {"BUNIT": "Jy/beam"}))
    theirs = SpectralCube.read(hdu, use_dask=use_dask).with_mask(DATA > 300)[2:].with_spectral_unit(u.MHz)
    cube = cubeflow.from_spectral_cube(theirs)
    np.testing.assert_array_equal(cube, np.where(DATA > 300, DATA, np.nan)[2:])
    geometry = cubeflow.Geometry.of(cube)
    np.testing.assert_allclose(
        geometry.frequency(np.arange(10)), theirs.spectral_axis.to_value(u.Hz), rtol=1e-12
    )
    assert geometry.beam == theirs.beam


def test_a_card_that_runs_over_two_lines_survives(hdu, tmp_path):
    hdu.header["OBJECT"] = name = "a field with a very long name, " * 4 + "indeed"
    cubeflow.write_fits(cubeflow.open_cube(hdu), tmp_path / "long.fits")
    assert fits.getheader(tmp_path / "long.fits")["OBJECT"] == name
