"""The pictures of an optical search: see `Pictures`."""

from typing import Any

import astropy.units as u
import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import INFRARED, wavelength_text
from cubeflow.core.sky_positions import column
from cubeflow.core.spectral_axis import SpectralAxis
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.products.detection import OpticalDetection
from cubeflow.optical.products.writer import OpticalProducts
from cubeflow.radio.products.moment_maps import shrink
from cubeflow.run.result import Result
from cubeflow.viz import overview
from cubeflow.viz.panels import TEAL, display_range, draw_outline, draw_spectrum, sky_panel

_SMOOTHING = 0.25  # σ, in the seeing's FWHM
_ZOOM_PLANES, _MOST_LINES = 30, 3


def channel_sigma(result: Result) -> np.ndarray:
    return np.where(result.noise.filled > 0, result.noise.sigma, np.nan)


def listed_snr(result: Result) -> np.ndarray:
    return column(result.tables.get("lines", result.catalog), "snr")


def field_image(result: Result) -> tuple[np.ndarray, tuple[float, float]]:
    return white_light(result.noise), (0, 1.2)


def shown_axis(geometry: Geometry) -> SpectralAxis:
    """In Å; or in µm, if most of the band is infrared."""
    axis = SpectralAxis.of(geometry)
    is_infrared = np.median(axis.values) >= INFRARED
    return SpectralAxis(axis.values / 1e4, axis.widths / 1e4, u.um, axis.kind) if is_infrared else axis


def smoothed(image: np.ndarray, noise: OpticalNoise) -> np.ndarray:
    """An image in which a faint source shows."""
    sigma = _SMOOTHING * float(noise.moffat(noise.shape[0] // 2)[0])
    return np.where(np.isnan(image), np.nan, ndimage.gaussian_filter(np.nan_to_num(image), sigma))


def around(products: OpticalProducts, row: Any, noise: OpticalNoise) -> np.ndarray:
    """The pixels of a source's images that lie within its FWHM of it."""
    _, rows, columns = products.box.slices
    y, x = np.ogrid[rows, columns]
    return np.hypot(x - row["x"], y - row["y"]) <= max(row["size"] / noise.sampling.pixel, 1.5)


def is_resolved(row: Any) -> bool:
    """Whether a source was measured in a mask."""
    return "n_parts" in row.colnames and row["n_parts"] > 0


def _zoom(products: OpticalProducts, line: int) -> slice:
    """The planes around a line."""
    first, last = products.windows[line]
    return slice(max(first - _ZOOM_PLANES, 0), last + _ZOOM_PLANES)


def _line_label(line: Any) -> str:
    """Its name, or else its wavelength."""
    return str(line["name"] or wavelength_text(line["wavelength"]))


def white_light(noise: OpticalNoise) -> np.ndarray:
    """The field from 0 to 1, compressed so that faint and bright sources both show."""
    snr = smoothed(noise.white / noise.white_error, noise)
    image = np.arcsinh(shrink(snr, (overview.sky_factor(snr.shape),) * 2))
    low = max(np.nanpercentile(image, 1), 0)
    return (image - low) / max(np.nanmax(image) - low, 0 if low else 5)


def draw_source(figure: Figure, source: OpticalDetection) -> None:
    products, noise, lines = source.products, source.optical.noise, source.lines
    spectrum, images, shown = source.spectrum, source.images, min(len(lines), _MOST_LINES)
    axis = shown_axis(Geometry.of(source.cubelet))
    x, flux, error = axis.values, spectrum["flux_density"], spectrum["flux_density_err"]
    figure.set_size_inches(11.5, 8.5 if shown else 6)
    grid = figure.add_gridspec(2 + bool(shown), _MOST_LINES + 1)
    near = around(products, source.row, noise)
    titles = ["White light", *map(_line_label, lines[:shown])]
    for at, (title, image) in enumerate(zip(titles, [images["white"], *images["narrow_band"]], strict=False)):
        panel, smooth = sky_panel(figure, grid[0, at], source.wcs, title), smoothed(image.values, noise)
        panel.imshow(smooth, "inferno", clim=display_range(smooth, near), origin="lower")
        draw_outline(panel, near, *map(np.arange, near.shape[::-1]))
        if at and hasattr(panel, "coords"):
            panel.coords[1].set_ticklabel_visible(False)
    label = axis.label.replace("(um)", "(µm)")
    whole = figure.add_subplot(grid[-1, :], xlabel=label)
    draw_spectrum(whole, x, flux, error)
    top, floor = np.nanmax(np.where(error < 3 * np.nanmedian(error), flux, 0)), np.nanmedian(error.value)
    whole.set_ylim(-4 * floor, 1.25 * max(top, 4 * floor))
    for at, line in enumerate(lines):
        ends = x[products.windows[at] - [0, 1]]
        whole.axvspan(*ends, color=TEAL, alpha=0.3, zorder=0)
        place = ends.mean(), 0.97 - 0.1 * ((lines["wavelength"] < line["wavelength"]).sum() % 4)
        whole.annotate(
            _line_label(line),
            place,
            xycoords=("data", "axes fraction"),
            ha="right" if place[0] > np.quantile(x, 0.9) else "left",
            va="top",
            color=TEAL,
            size="small",
        )
        if at < shown:
            panel, planes = figure.add_subplot(grid[1, at + 1], xlabel=label), _zoom(products, at)
            draw_spectrum(panel, x[planes], flux[planes], error[planes])
            panel.axvspan(*ends, color=TEAL, alpha=0.15, zorder=0)
            panel.set_ylabel("")
    if shown and is_resolved(source.row):
        velocity = source.moments["moment1"].values
        most = np.nanpercentile(abs(velocity), 98) if np.isfinite(velocity).any() else 1
        panel = sky_panel(figure, grid[1, 0], source.wcs, "Velocity field")
        figure.colorbar(panel.imshow(velocity, "coolwarm", clim=(-most, most), origin="lower"), label="km/s")
    elif shown:
        columns = overview.shown_columns(source.row.table)
        facts = [f"{each.label} {each.text(0)}" for each in columns if not each.unit]
        (note := figure.add_subplot(grid[1, 0])).set_axis_off()
        note.text(0, 1, "\n".join(facts), va="top", linespacing=1.6)
