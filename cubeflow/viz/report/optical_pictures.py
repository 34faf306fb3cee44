"""The pictures of an optical search, for the report's script to draw."""

from typing import Any

import numpy as np
from astropy.table import Table
from scipy import ndimage

from cubeflow.core.geometry import Geometry
from cubeflow.core.spectral_axis import SpectralAxis, unit_label
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.products.source_images import OpticalProductMaker, OpticalProducts
from cubeflow.radio.products.moment_maps import shrink
from cubeflow.viz import overview
from cubeflow.viz.report.thumbnails import display_range, picture, side_for, trace

_SMOOTHING = 0.25  # σ, in the seeing's FWHM
_ZOOM_PLANES = 30


def smoothed(image: np.ndarray, noise: OpticalNoise) -> np.ndarray:
    """An image in which a faint source shows."""
    sigma = _SMOOTHING * float(noise.moffat(noise.shape[0] // 2)[0])
    return np.where(np.isnan(image), np.nan, ndimage.gaussian_filter(np.nan_to_num(image), sigma))


def around(products: OpticalProducts, row: Any, noise: OpticalNoise) -> np.ndarray:
    """The pixels of a source's images that lie within its FWHM of it."""
    _, rows, columns = products.box.slices
    y, x = np.ogrid[rows, columns]
    return np.hypot(x - row["x"], y - row["y"]) <= max(row["size"] / noise.sampling.pixel, 1.5)


def zoom(products: OpticalProducts, line: int) -> slice:
    """The planes around a line."""
    first, last = products.windows[line]
    return slice(max(first - _ZOOM_PLANES, 0), last + _ZOOM_PLANES)


def line_label(line: Any) -> str:
    """Its name, or else its wavelength."""
    return str(line["name"] or f"{line['wavelength']:.0f} Å")


def white_light(noise: OpticalNoise) -> np.ndarray:
    """The field from 0 to 1, compressed so that faint and bright sources both show."""
    image = np.arcsinh(overview.binned_map(smoothed(noise.white / noise.white_error, noise)))
    low = max(np.nanpercentile(image, 1), 0)
    return (image - low) / max(np.nanmax(image) - low, 0 if low else 5)


def optical_pictures(optical: OpticalProductMaker, catalog: Table) -> dict[str, Any]:
    """Each source's card, the axes of its spectra, and the field."""
    noise, geometry, side = optical.noise, Geometry.of(optical.cube), side_for(len(catalog))
    axis = SpectralAxis.of(geometry)
    cards = [
        _card(optical, catalog, axis, side, each) for batch in optical.batches(catalog) for each in batch
    ]
    field = picture(white_light(noise), (0, 1), factor=overview.sky_factor(noise.shape))
    return {"cards": cards, "axes": {"x": axis.label, "y": unit_label(geometry.unit)}, "field": field}


def _card(
    optical: OpticalProductMaker, catalog: Table, axis: SpectralAxis, side: int, products: OpticalProducts
) -> dict[str, Any]:
    noise, lines, x = optical.noise, optical.lines[products.lines], axis.values
    factors = (-(-max(products.box.shape[1:]) // side),) * 2
    near = shrink(around(products, catalog[products.row], noise), factors) >= 0.5
    shown = {line_label(line): band[0] for line, band in zip(lines[:1], products.bands, strict=False)}
    shown[f"white light, {products.box.shape[2] * noise.sampling.pixel:.0f}″"] = products.white[0]
    images = {caption: shrink(smoothed(image, noise), factors) for caption, image in shown.items()}
    bands = [
        [*axis.span(slice(*window)), line_label(line)]
        for window, line in zip(products.windows, lines, strict=True)
    ]
    spectra = [trace(x, products.spectrum, -(-len(x) // (10 * side)), bands=bands, wide=bool(bands))]
    if bands:
        planes = zoom(products, 0)
        close = [band for band in bands if x[planes].min() < band[0] < x[planes].max()]
        spectra.insert(0, trace(x[planes], products.spectrum[:, planes], 1, bands=close))
    pictures = [
        picture(image, display_range(image, near), near, caption=name) for name, image in images.items()
    ]
    return {"images": pictures, "spectra": spectra}
