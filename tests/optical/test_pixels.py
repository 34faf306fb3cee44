"""Optical cubes with oblong pixels, or with few rows."""

import numpy as np
import pytest
from astropy.io import fits

import cubeflow
from cubeflow.optical.selfi.sampler import profiles


def measure_binned(fine, rows, columns, path):
    """A line's flux, its size, and the sum of its spectrum as a point source's, from a saved run."""
    ny, nx = fine.shape[1] // rows, fine.shape[2] // columns
    data = fine.values[:, : ny * rows, : nx * columns].reshape(-1, ny, rows, nx, columns).sum((2, 4))
    header = fine.cubeflow.header.copy()
    header["CDELT1"] *= columns
    header["CDELT2"] *= rows
    fits.writeto(path, np.random.default_rng(0).normal(data, 1).astype("float32"), header)
    cube = cubeflow.open_cube(path)
    cubeflow.find(path, output=path.with_suffix(""), progress=False)
    result = cubeflow.open_run(path.with_suffix(""))
    (line,), place = result.lines, {"x": [43.5 / columns - 0.5], "y": [40.5 / rows - 0.5]}
    spectrum = cubeflow.extract_spectra(cube, result.noise, place).flux[0, 32:49]
    return line["flux"], result.catalog["size"][0], float(spectrum.sum())


def test_a_slicers_pixels_give_the_fluxes_of_square_ones(tmp_path):
    source = {"x": 43.0, "y": 40.0, "z": 40.3, "flux": 1500, "size": 0.01}
    options = {"start": 6600, "pixel": 0.08, "rms": 0, "edge": 0, "blanks": False, "sky_lines": 0}
    fine = cubeflow.simulate_field((80, 90, 90), [source], **options)[0].compute()
    square = measure_binned(fine, 3, 3, tmp_path / "square.fits")
    for rows, columns in (5, 12), (12, 5), (3, 14), (14, 3):
        oblong = measure_binned(fine, rows, columns, tmp_path / f"{rows}.fits")
        assert oblong[0] == pytest.approx(1500, rel=0.04)
        assert oblong == pytest.approx(square, rel=0.06)


@pytest.mark.parametrize("aspect", [2.4, 1 / 4.7])
def test_an_ellipse_in_oblong_pixels_has_its_shape_on_the_sky(aspect):
    image, grid = np.zeros(121**2, "float32"), profiles.pixel_grid(121, 121)
    gaussian, psf = np.array([[1.0], [1.0]]), np.array([[1.0], [9 + 1 / 12]])
    profiles.draw_ellipse(image, grid, (60.0, 60.0, 4.0, 2.0, np.pi / 4), gaussian, psf, aspect)
    sides = aspect ** np.array([-0.5, 0.5])
    expected = np.array([[19, 6], [6, 19]]) / np.outer(sides, sides) + np.eye(2) / 12
    assert image.sum() == pytest.approx(1, rel=1e-3)
    np.testing.assert_allclose(np.cov(grid, aweights=image, ddof=0), expected, rtol=3e-3)


def test_a_line_in_two_rows_is_no_cosmic_ray():
    source = {"x": 17.3, "y": 14.6, "z": 70.4, "flux": 600}
    cube, _ = cubeflow.simulate_field((160, 32, 36), [source], start=6600, seed=1, edge=3)
    (line,) = cubeflow.find(cube[:, 14:16].compute(), progress=False).lines
    assert (line["x"], line["z"]) == pytest.approx((17.3, 70.4), abs=0.4)


def test_sources_are_not_added_to_oblong_pixels():
    cube = cubeflow.simulate_field((60, 16, 18), 0)[0].coarsen(x=3).sum()
    with pytest.raises(cubeflow.CubeflowError, match="nearly square"):
        cubeflow.add_sources(cube, [{"x": 2, "y": 8, "z": 30, "flux": 500}])
