"""Sources from a segmentation map and a sharper image, such as HST's."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from astropy.wcs.utils import pixel_to_pixel
from scipy import ndimage, optimize

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.io.fits.opening import packing_of, quiet_hdus
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot
from cubeflow.optical.measure.sites import Light
from cubeflow.optical.measure.tuning import SEGMENTS
from cubeflow.optical.noise.model import OpticalNoise

log = logging.getLogger("cubeflow")


def read_segments(segmentation: Any, image: Any, geometry: Geometry) -> Table:
    """Each labelled pixel on the cube's field or near it: its `id`, its `x y` there, and its `light`.

    Both are FITS files, HDUs, or pairs of an array and its header or WCS. Their grids may differ.
    """
    if not geometry.wcs.has_celestial:
        raise CubeflowError("the cube has no sky coordinates, so a segmentation map cannot be placed on it")
    labels, grid = _cutout(segmentation, "segmentation", geometry)
    if not (np.isnan(labels) | (labels == labels.round())).all():
        raise CubeflowError("segmentation must hold whole numbers: are it and the image swapped?")
    rows, columns = np.nonzero(labels > 0)
    if not len(rows):
        raise CubeflowError("segmentation has no source on the cube's field")
    values, other = _cutout(image, "image", geometry)
    places = pixel_to_pixel(grid, other, columns, rows)[::-1]
    light = ndimage.map_coordinates(np.nan_to_num(values).astype("float32"), places, order=1, mode="nearest")
    x, y = pixel_to_pixel(grid, geometry.wcs.celestial, columns, rows)
    return Table({"id": labels[rows, columns].astype(int), "x": x, "y": y, "light": light.clip(0)})


@contextmanager
def _opened(source: Any, name: str) -> Iterator[tuple[Any, tuple[int, ...], Any]]:
    """What can be sliced for pixels, its shape, and its header or WCS."""
    if isinstance(source, str | os.PathLike):
        try:
            with quiet_hdus(file := Location(source), packing_of(file), scale=True) as hdus:
                if (hdu := next((h for h in hdus if h.is_image and len(h.shape) == 2), None)) is None:
                    raise CubeflowError("it holds no image with two axes")
                yield hdu.section, hdu.shape, hdu.header
        except OSError as error:
            raise cannot(file, "read it", error) from None
        except CubeflowError as error:
            raise error.about(file) from None
        return
    pair = (source.data, source.header) if hasattr(source, "header") else source
    if not (isinstance(pair, tuple) and len(pair) == 2 and np.ndim(pair[0]) == 2):
        raise CubeflowError(f"{name} must be a FITS file, an HDU, or a 2-D array with its header or WCS")
    yield np.asarray(pair[0]), np.shape(pair[0]), pair[1]


def _cutout(source: Any, name: str, geometry: Geometry) -> tuple[np.ndarray, WCS]:
    """The part of an image that covers the cube's field. No other part is read."""
    with _opened(source, name) as (pixels, shape, header), warnings.catch_warnings(action="ignore"):
        wcs = header if isinstance(header, WCS) else WCS(fits.Header(header), fix=False, naxis=2)
        if not wcs.has_celestial:
            raise CubeflowError(f"{name} has no sky coordinates")
        y, x = (np.array([-SEGMENTS.margin, n + SEGMENTS.margin]) for n in geometry.shape[1:])
        corners = np.reshape(pixel_to_pixel(geometry.wcs.celestial, wcs, *np.meshgrid(x, y))[::-1], (2, 4))
        low, high = (
            np.nan_to_num(ends).clip(0, shape).astype(int) for ends in (corners.min(1), corners.max(1))
        )
        if (high <= low).any():
            raise CubeflowError(f"{name} does not cover the cube's field")
        cut = tuple(map(slice, low, high))
        return np.asarray(pixels[cut]), wcs[cut]


def segment_sources(pixels: Table, noise: OpticalNoise, image_fwhm: float) -> Table:
    """A row for each label of `read_segments`, with its `id x y size` and its `Light`.

    `image_fwhm` is in arcsec. `meta["offset_pixels"]` is the (x, y) by which the image had to be moved.
    """
    seeing = noise.moffat(np.arange(noise.shape[0]))[0]
    middle, fine = float(seeing[len(seeing) // 2]), int(np.ceil(SEGMENTS.cells_per_fwhm / seeing.min()))
    own_blur = image_fwhm / noise.sampling.pixel
    blur = float(np.hypot(own_blur, FWHM / np.sqrt(6) / fine))  # sharing among cells adds a variance of 1/6
    pixels = pixels[np.argsort(pixels["id"], kind="stable")]
    places, light = np.array([pixels["y"], pixels["x"]]), np.asarray(pixels["light"], float)
    places += (offset := _offset(places, light, noise))[:, None]
    labels, starts = np.unique(np.asarray(pixels["id"]), return_index=True)
    rows = []
    for label, at, shares in zip(
        labels, *(np.split(a, starts[1:], -1) for a in (places, light)), strict=True
    ):
        shares = shares / shares.sum() if shares.any() else np.full(len(shares), 1 / len(shares))
        centre, corner = at @ shares, np.floor(at.min(1))
        variance = np.mean(((at - centre[:, None]) * noise.sampling.sides[:, None]) ** 2 @ shares)
        size = np.sqrt(middle**2 + max(FWHM**2 * variance - own_blur**2, 0))
        cells = _shared((at - corner[:, None]) * fine, shares)
        rows.append((label, centre[1], centre[0], size, Light(cells, corner, fine, blur)))
    *columns, lights = zip(*rows, strict=True)
    table = Table(columns, names=("id", "x", "y", "size"), meta={"offset_pixels": offset[::-1].tolist()})
    table["light"] = np.fromiter(lights, object, len(lights))
    return table


def _shared(places: np.ndarray, light: np.ndarray, shape: Any = None) -> np.ndarray:
    """An image in which each (y, x) shares its light among the four cells around it."""
    low, part = np.divmod(places, 1)
    image = np.zeros(low.max(1).astype(int) + 2 if shape is None else shape)
    for step in np.ndindex(2, 2):
        cells = low.astype(int) + np.reshape(step, (2, 1))
        inside = ((cells >= 0) & (cells < np.reshape(image.shape, (2, 1)))).all(0)
        shares = np.where(np.reshape(step, (2, 1)), part, 1 - part).prod(0)
        np.add.at(image, tuple(cells[:, inside]), (light * shares)[inside])
    return image


def _offset(places: np.ndarray, light: np.ndarray, noise: OpticalNoise) -> np.ndarray:
    """The (y, x) that best moves an image's light onto the cube's white light; 0 unless the data need it."""
    white, error = noise.white, noise.white_error
    good, seeing = np.isfinite(white + error), float(noise.moffat(noise.shape[0] // 2)[0])
    # Logarithms keep one bright star, which may have moved, from ruling the fit.
    observed = np.arcsinh(
        (white[good] - np.median(white[good])) / np.median(error[good]) / SEGMENTS.bright_snr
    )
    blurred = ndimage.gaussian_filter(
        _shared(places, light, white.shape), seeing / FWHM / noise.sampling.sides
    )
    scale = (
        np.sum(white[good] * blurred[good]) / (np.sum(blurred[good] ** 2) + 1e-300) / np.median(error[good])
    )
    model = ndimage.spline_filter(np.arcsinh(max(scale, 0) * blurred / SEGMENTS.bright_snr))

    def snr(offset: np.ndarray) -> float:
        moved = ndimage.shift(model, offset, prefilter=False, mode="mirror")[good]
        moved -= moved.mean()
        return SEGMENTS.bright_snr * float(moved @ observed / (np.linalg.norm(moved) + 1e-300))

    reach = SEGMENTS.most_offset * seeing
    start = max((np.array(k) * reach / 3 - reach for k in np.ndindex(7, 7)), key=snr)
    options = {"initial_simplex": start + np.eye(3, 2) * seeing / 4, "xatol": 0.02, "fatol": np.inf}
    offset = optimize.minimize(lambda offset: -snr(offset), start, method="Nelder-Mead", options=options).x
    if snr(offset) ** 2 - max(snr(np.zeros(2)), 0) ** 2 < SEGMENTS.offset_gain:
        return np.zeros(2)
    log.info("the image is moved by %+.2f, %+.2f pixels in x and y, to fit the white light", *offset[::-1])
    return offset
