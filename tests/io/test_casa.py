"""CASA images. tests/formats/make_casa.py wrote the one here, and its FITS export, with casatools."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow.io.casa.reader import _Tiles
from cubeflow.io.sky_image import SkyImage
from tests.runs import search

IMAGE = Path(__file__).parents[1] / "formats/casa.image"
EXPORT = IMAGE.with_suffix(".fits")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    search(IMAGE, folder := tmp_path_factory.mktemp("casa") / "run", continuum=False)
    return cubeflow.open_run(folder)


def test_an_image_gives_the_catalogue_of_its_export(searched):
    ours, theirs = searched.catalog, search(EXPORT, None, continuum=False).catalog
    np.testing.assert_array_equal(searched.cube, exported := cubeflow.open_cube(EXPORT))
    np.testing.assert_allclose(searched.geometry.beams, cubeflow.Geometry.of(exported).beams, rtol=1e-6)
    assert np.isnan(searched.cube[:, :, :3]).all() and (len(ours), ours.meta["spectral_frame"]) == (1, "LSRK")
    for name, tolerance in {"ra": 1e-9, "dec": 1e-9, "velocity": 0.01, "flux": 1e-3, "w50": 1e-3}.items():
        assert ours[name][0] == pytest.approx(theirs[name][0], abs=tolerance), name
    corner = [each.cubeflow.wcs.celestial.wcs_pix2world(9000, 9000, 0) for each in (searched.cube, exported)]
    np.testing.assert_allclose(*corner, atol=1e-8)


@given(st.tuples(*[st.integers(1, 7)] * 3), st.sampled_from(["<f4", ">f8", "?"]), st.integers(0, 99))
def test_any_box_of_any_tiling(tmp_path_factory, tile, dtype, seed):
    rng, shape = np.random.default_rng(seed), (9, 8, 11)
    array = rng.integers(0, 2 if dtype == "?" else 999, np.add(shape, tile)).astype(dtype)
    with (path := tmp_path_factory.getbasetemp() / "tiles").open("wb") as file:
        for corner in np.ndindex(*-(-np.array(shape) // tile)):
            part = array[tuple(slice(n * side, (n + 1) * side) for n, side in zip(corner, tile, strict=True))]
            file.write((np.packbits(part, bitorder="little") if dtype == "?" else part).tobytes())
    cuts = [slice(*np.sort(rng.choice(size + 1, 2, replace=False))) for size in shape]
    np.testing.assert_array_equal(_Tiles(path, shape, tile, np.dtype(dtype)).read(cuts), array[tuple(cuts)])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("table.f0_TSM0", "truncated"), ("field/table.f0_TSM0", "truncated"), ("table.dat", "not a readable")],
)
def test_a_damaged_image_is_refused(tmp_path, name, cause):
    file = shutil.copytree(IMAGE, tmp_path / "a.image") / name
    file.write_bytes(file.read_bytes()[:900])
    with pytest.raises(cubeflow.InputError, match=cause):
        cubeflow.open_cube(tmp_path / "a.image")


def test_an_image_serves_as_a_backdrop(monkeypatch):
    monkeypatch.setattr("cubeflow.io.sky_image._MOST_BANDS", 48)
    ours, theirs = SkyImage.open(IMAGE), SkyImage.open(EXPORT)
    np.testing.assert_allclose(
        ours.on(theirs.wcs, (20, 20))[:, 4:], theirs.on(theirs.wcs, (20, 20))[:, 4:], atol=1e-9
    )


def test_the_clean_mask_has_the_images_four_axes(searched, tmp_path):
    with fits.open(cubeflow.export(searched, tmp_path / "mask.fits", format="clean")) as (hdu,):
        assert hdu.shape == (48, 1, 26, 28) and [hdu.header[f"CTYPE{n}"] for n in (3, 4)] == [
            "STOKES",
            "FREQ",
        ]
        np.testing.assert_array_equal(hdu.data[:, 0], searched.mask > 0)
    with pytest.raises(cubeflow.OutputExistsError):
        cubeflow.export(searched, tmp_path / "mask.fits", format="clean")


@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_the_clean_mask_of_a_part_covers_the_whole_cube(hdu, tmp_path):
    result = search(cubeflow.open_cube(hdu)[10:, 4:, :5:-1], None, continuum=False)
    data, header = fits.getdata(cubeflow.export(result, tmp_path / "mask.fits", format="clean"), header=True)
    assert data.shape == (1, *hdu.shape) and data.sum() == result.catalog["n_voxels"][0]
    np.testing.assert_array_equal(data[0, 10:, 4:, :5:-1], result.mask > 0)
    np.testing.assert_allclose(
        WCS(header).wcs_pix2world(3, 4, 5, 0, 0), [*WCS(hdu.header).wcs_pix2world(3, 4, 5, 0), 1]
    )
    with pytest.raises(cubeflow.CubeflowError, match="binned"):
        cubeflow.export(
            search(cubeflow.rebin(cubeflow.open_cube(hdu), (2, 1, 1)), None), tmp_path / "b", format="clean"
        )
