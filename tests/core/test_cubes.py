"""Headers as pipelines write them, and coordinates after slicing."""

import astropy.units as u
import dask
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow import CubeflowError, Geometry
from cubeflow.core.flux import flux_scale
from cubeflow.core.quantities import C_KMS, HI_HZ


def reopen(tmp_path, hdus, name="cube.fits", **overrides):
    fits.HDUList(hdus).writeto(tmp_path / name, output_verify="ignore")
    return cubeflow.open_cube(tmp_path / name, **overrides)


def permute(hdu, order):
    """Make FITS axis n the former axis order[n - 1], where 4 is a Stokes axis."""
    hdu.header.update(CTYPE4="STOKES", CRVAL4=1.0, CRPIX4=1.0, CDELT4=1.0, CUNIT4="")
    old = hdu.header.copy()
    hdu.data = np.ascontiguousarray(hdu.data[None].transpose([4 - n for n in reversed(order)]))
    hdu.header["WCSAXES"] = 4
    for new, former in enumerate(order, 1):
        hdu.header.update(
            {f"{key}{new}": old[f"{key}{former}"] for key in ("CTYPE", "CRVAL", "CRPIX", "CDELT", "CUNIT")}
        )


def assert_same_cube(cube, expected, atol=0):
    np.testing.assert_allclose(cube.values, expected.values, atol=atol)
    got, want = Geometry.of(cube), Geometry.of(expected)
    np.testing.assert_allclose(
        got.wcs.wcs_pix2world(3, 40, 7, 0)[:2], want.wcs.wcs_pix2world(3, 40, 7, 0)[:2], rtol=1e-10
    )
    np.testing.assert_allclose(got.frequency([0, 90]), want.frequency([0, 90]), rtol=1e-8)
    np.testing.assert_allclose(flux_scale(got), flux_scale(want), rtol=1e-4)


@pytest.mark.parametrize("order", [(1, 2, 3, 4), (1, 2, 4, 3), (3, 1, 2, 4), (3, 2, 1, 4), (4, 2, 3, 1)])
def test_any_order_of_axes(tmp_path, hdu, galaxy, order):
    permute(hdu, order)
    assert_same_cube(reopen(tmp_path, [hdu]), galaxy[0])


def velocity_cards(ctype, unit="KM/S", **cards):
    return {
        "CTYPE3": ctype,
        "CUNIT3": unit,
        "CRVAL3": C_KMS * (1 - 1100e6 / HI_HZ),
        "CDELT3": -C_KMS * 30e3 / HI_HZ,
    } | cards


@pytest.mark.parametrize(
    "cards",
    [
        {"BUNIT": "JY/BEAM", "CUNIT1": "DEGREE", "CUNIT2": "Degrees", "CUNIT3": "HZ"},
        {"BUNIT": "beam-1 Jy", "CUNIT3": ""},
        {"CUNIT3": "MHZ", "CRVAL3": 1100.0, "CDELT3": 0.03, "CTYPE3": "FREQ-OHEL"},
        {"CTYPE4": "STOKES", "CUNIT4": "PAR", "PC4_4": 1.0, "PC01_01": 1.0, "EQUINOX": "J2000"},
        {"CD1_1": -2.8 / 3600, "CD2_2": 2.8 / 3600, "CDELT1": 1.0, "CDELT2": 1.0},
        velocity_cards("VRAD"),
        velocity_cards("VELO-LSR"),
        velocity_cards("VELO-HEL", VELREF=258),
        velocity_cards("VELOCITY", RESTFRQ=0.0, FREQ0=HI_HZ),
        velocity_cards(
            "FELO-HEL", CRVAL3=C_KMS * (HI_HZ / 1100e6 - 1), CDELT3=-C_KMS * HI_HZ * 30e3 / 1100e6**2
        ),
        {"BMAJ": -1.0, "HISTORY": f"AIPS   CLEAN BMAJ=  {7 / 3600:.5E} BMIN=  {7 / 3600:.5E} BPA=   0.00"},
        {"BMAJ": 0.0, "BMMAJ": 7.0, "BMMIN": 7.0},
    ],
)
def test_cards_as_pipelines_write_them(tmp_path, hdu, galaxy, cards):
    hdu.header.update(cards)
    assert_same_cube(reopen(tmp_path, [hdu]), galaxy[0])


def test_compressed_files_and_extensions(tmp_path, hdu, galaxy):
    assert_same_cube(reopen(tmp_path, [hdu], "cube.fits.gz"), galaxy[0])
    packed = fits.CompImageHDU(hdu.data, hdu.header, compression_type="GZIP_2", quantize_level=0)
    assert_same_cube(reopen(tmp_path, [fits.PrimaryHDU(), packed], "cube.fits.fz"), galaxy[0])
    hdus = [
        fits.PrimaryHDU(),
        fits.ImageHDU(-hdu.data, hdu.header, "A"),
        fits.ImageHDU(hdu.data, hdu.header, "SCI"),
    ]
    assert_same_cube(reopen(tmp_path, hdus, hdu="sci"), galaxy[0])
    assert "took HDU 1 (A)" in cubeflow.describe(tmp_path / "cube.fits")


def test_scaled_integers_keep_their_blanks_and_zeros(tmp_path, hdu):
    hdu.data[3] = 0
    expected = hdu.data.copy()
    hdu.scale("int16", "minmax")
    hdu.data[5, 6, 7], hdu.header["BLANK"], expected[5, 6, 7] = -32768, -32768, np.nan
    expected[hdu.data == -32768] = np.nan
    values = reopen(tmp_path, [hdu]).values
    np.testing.assert_allclose(values, expected, atol=hdu.header["BSCALE"])
    noise = cubeflow.measure_noise(cubeflow.open_cube(tmp_path / "cube.fits"))
    assert np.flatnonzero(np.isnan(noise.channel)).tolist() == [3]


def test_a_beam_for_each_channel_follows_slicing(tmp_path, hdu):
    major = np.linspace(6, 9, len(hdu.data))
    del hdu.header["BMAJ"]
    columns = [
        fits.Column(key, "D", unit, array=major)
        for key, unit in (("BMAJ", "arcsec"), ("BMIN", "arcsec"), ("BPA", "deg"))
    ]
    cube = reopen(tmp_path, [hdu, fits.BinTableHDU.from_columns(columns, name="BEAMS")])
    expected = 30e3 * 2.8**2 / (1.13309 * major[10:20] ** 2)
    np.testing.assert_allclose(
        flux_scale(Geometry.of(cube[10:20])).to_value(u.Jy * u.Hz), expected, rtol=1e-4
    )
    assert cubeflow.open_cube(cube, beam=5).cubeflow.beam.major.to_value(u.arcsec) == pytest.approx(5)


@given(
    start=st.tuples(*[st.integers(0, 20)] * 3),
    step=st.tuples(*[st.sampled_from([-2, -1, 1, 3])] * 3),
    bins=st.tuples(*[st.integers(1, 3)] * 3),
    rotation=st.sampled_from([0.0, 25.0]),
)
def test_coordinates_stay_right_after_slicing_and_binning(galaxy, start, step, bins, rotation):
    header = galaxy[0].cubeflow.header
    header["CROTA2"] = rotation
    indices = [cubeflow.open_cube(index, header) for index in np.indices(galaxy[0].shape, "float32")]
    cut = tuple(slice(a, None, s) if s > 0 else slice(None, a, s) for a, s in zip(start, step, strict=True))
    z, y, x = (
        index[cut].coarsen(dict(zip("zyx", bins, strict=True)), boundary="trim").mean() for index in indices
    )
    expected = WCS(header, fix=False).wcs_pix2world(
        *(float(each[1, 2, 0].compute()) for each in (x, y, z)), 0
    )
    np.testing.assert_allclose(
        WCS(z.cubeflow.header, fix=False).wcs_pix2world(0, 2, 1, 0), expected, rtol=1e-9
    )


@pytest.mark.parametrize("unit", ["Jy/beam", "Jy/pixel", "K", "MJy/sr"])
def test_binning_keeps_the_flux(galaxy, unit):
    def flux(cube):
        return (cube.sum(("y", "x")).values * flux_scale(Geometry.of(cube))).sum().to_value(u.Jy * u.Hz)

    cube = cubeflow.open_cube(galaxy[0], unit=unit)
    assert flux(cubeflow.rebin(cube, (4, 2, 3))) == pytest.approx(flux(cube), rel=1e-3)


def test_rebin_is_xarrays_mean(galaxy):
    cube = galaxy[0].where(galaxy[0] > -4e-5)
    xr.testing.assert_allclose(
        cubeflow.rebin(cube, (5, 3, 2)).compute(), cube.coarsen(z=5, y=3, x=2, boundary="trim").mean()
    )


def test_kelvin_agrees_with_radio_beam(galaxy):
    cube = galaxy[0]
    kelvin = cube.cubeflow.beam.jtok(1100 * u.MHz).value
    ratio = flux_scale(Geometry.of(cubeflow.open_cube(cube, unit="K")))[0] / flux_scale(Geometry.of(cube))[0]
    assert float(ratio) * kelvin == pytest.approx(1, rel=1e-4)


def test_physical_coordinates_make_a_wcs():
    coords = {
        "freq": ("freq", 1400 + np.arange(4) / 10, {"units": "MHz"}),
        "dec": 60 + np.arange(5) / 100,
        "ra": 20 - np.arange(6) / 50,
    }
    own = xr.DataArray(np.ones((4, 5, 6)), coords, ("freq", "dec", "ra"), attrs={"units": "K"})
    np.testing.assert_allclose(own.cubeflow.wcs.wcs_pix2world(5, 4, 3, 0), [19.9, 60.04, 1400.3e6])
    assert own.cubeflow.unit == u.K


def test_opening_reads_no_voxels(tmp_path, hdu):
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("computed")):
        assert reopen(tmp_path, [hdu]).shape == hdu.data.shape


def test_every_assumption_is_shown_and_can_be_overridden(tmp_path, hdu):
    hdu.header.update(velocity_cards("VELO-LSR", unit=""))
    for key in ("BMAJ", "RESTFRQ", "BUNIT", "RADESYS"):
        del hdu.header[key]
    text = cubeflow.describe(reopen(tmp_path, [hdu]))
    for remedy in (
        "--beam",
        "--rest-frequency",
        "--unit",
        "--card CUNIT3",
        "--card CTYPE3",
        "--card EQUINOX",
    ):
        assert remedy in text
    cards = {"CUNIT3": "km/s", "CTYPE3": "VRAD", "EQUINOX": 2000}
    text = cubeflow.describe(
        tmp_path / "cube.fits", beam="7,6,30", rest_frequency="HI", unit="mJy/beam", cards=cards
    )
    assert "--" not in text.replace("RA---SIN", "").replace("DEC--SIN", "")
    assert "7 x 6 arcsec at 30.0 deg" in text


def test_mistakes_with_arrays_are_explained(galaxy):
    cube = galaxy[0]
    with pytest.raises(CubeflowError, match="header describes shape"):
        cubeflow.open_cube(cube.values[:10], cube.cubeflow.header)
    with pytest.raises(CubeflowError, match="not evenly spaced"):
        Geometry.of(cube.isel(z=[0, 1, 5]))
    with pytest.raises(CubeflowError, match="three axes"):
        cubeflow.open_cube(cube[0])
    with pytest.raises(CubeflowError, match="below 1 MHz"):
        cubeflow.open_cube(cube, rest_frequency=1420.4)
