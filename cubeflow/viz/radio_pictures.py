"""The pictures of a radio search: see `Pictures`."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.sky_positions import column
from cubeflow.core.spectral_axis import SpectralAxis, unit_label
from cubeflow.detection.moment_sums import FLUX, VARIANCE
from cubeflow.radio.products.calibration import Calibration
from cubeflow.radio.products.detection import Detection
from cubeflow.radio.products.maker import Patch, RadioProductMaker, patch_of
from cubeflow.radio.products.source_sums import Products
from cubeflow.run.result import Result
from cubeflow.viz import overview
from cubeflow.viz.panels import TEAL, display_range, draw_outline, draw_spectrum, sky_panel

_SECURE_SNR = 3


def channel_sigma(result: Result) -> np.ndarray:
    return result.noise.channel


def listed_snr(result: Result) -> np.ndarray:
    return column(result.catalog, "snr")


def field_image(result: Result) -> tuple[np.ndarray, tuple[float, float]]:
    patches = result.product_maker(subtract=True).map("map", patch_of, result.catalog)
    image = _emission_map(patches, result.cube.shape)
    return image, (1, 1.3 * max(image.max(), 2))


def _emission_map(patches: list[Patch], shape: tuple[int, ...]) -> np.ndarray:
    """The square root of the highest S/N of any source's moment 0, binned by `sky_factor`."""
    factor = overview.sky_factor(shape)
    image = np.zeros([-(-size // factor) for size in shape[1:]], "float32")
    for core, sums in patches:
        moment0, variance = sums[FLUX], sums[VARIANCE]
        y, x = np.nonzero(variance > 0)
        at = (y + core.start[1]) // factor, (x + core.start[2]) // factor
        np.maximum.at(image, at, moment0[y, x] / np.sqrt(variance[y, x]))
    return np.sqrt(image)


def product_maker(result: Result) -> RadioProductMaker:
    """With the baselines subtracted, and without the masks' margins, which add noise to maps and spectra."""
    radio = result.product_maker(subtract=True)
    masks, inner = radio.masks, ~radio.masks.margin
    return replace(radio, masks=replace(masks, runs=masks.runs[inner], source=masks.source[inner]))


def velocity_maps(
    calibration: Calibration, products: Products, axis: SpectralAxis
) -> tuple[np.ndarray, np.ndarray]:
    """Moments 1 and 2 along `axis`, where moment 0 is secure."""
    maps, own = calibration.maps(products), calibration.moment_axis
    order, channels = np.argsort(own.values), products.place.core.slices[0]
    unknown = np.where(maps["moment0"] > _SECURE_SNR * maps["moment0_err"], 0, np.nan)
    velocity = np.interp(maps["moment1"], own.values[order], axis.values[order])
    return velocity + unknown, maps["moment2"] * (axis.widths / own.widths)[channels].mean() + unknown


def draw_source(figure: Figure, source: Detection) -> None:
    grid, products, calibration = figure.add_gridspec(2, 2), source.products, source.radio.calibration
    geometry, place = calibration.headers.geometry, products.place
    axis, own = SpectralAxis.for_plots(geometry), calibration.axis
    if overview.is_blind(source.row.table):
        axis = axis.counted_from(source.row["z"])
    x, band = axis.values[place.box.slices[0]], axis.span(place.core.slices[0])

    panel = sky_panel(figure, grid[0, 0], source.wcs, "Moment 0, in the mask's channels")
    image = products.image * own.widths[place.core.slices[0]].mean()
    low, high = display_range(image, place.outline)
    _show(panel, image, unit_label(calibration.map_units["moment0"]), cmap="inferno", vmin=low, vmax=high)
    draw_outline(panel, place.outline, *map(np.arange, image.shape[::-1]))
    if geometry.beam_covariance is not None:
        variances, directions = np.linalg.eigh(geometry.beam_covariance)
        (minor, major), angle = FWHM * np.sqrt(variances), np.degrees(np.arctan2(*directions[:, 1]))
        panel.add_patch(
            Ellipse((0.7 * major,) * 2, major, minor, angle=angle, color="white", fill=False, hatch="////")
        )

    panel = sky_panel(figure, grid[0, 1], source.wcs, f"Moment 1, above {_SECURE_SNR}σ")
    field, _ = velocity_maps(calibration, products, axis)
    low, high = np.nanpercentile(field, [2, 98]) if np.isfinite(field).any() else band
    _show(panel, field, axis.label, cmap="coolwarm", vmin=low, vmax=high)
    ends = place.centre + np.outer(place.offsets[[0, -1]], place.steps[0])
    panel.plot(*ends.T[::-1], ":", color="grey", scalex=False, scaley=False)

    pv = source.pv
    panel = figure.add_subplot(grid[1, 0], title=f"Slice at {place.angle:.0f}°", ylabel=axis.label)
    low, high = display_range(pv.values, products.slices[0, 1] > 0)
    mesh = panel.pcolormesh(pv.offset, x, pv.values, cmap="inferno", vmin=low, vmax=high, rasterized=True)
    figure.colorbar(mesh, ax=panel, shrink=0.9, label=unit_label(geometry.unit))
    draw_outline(panel, products.slices[0, 1] > 0, pv.offset, x)
    panel.set_xlabel(f"offset ({pv.offset.units})")

    spectrum = source.spectrum
    panel = figure.add_subplot(grid[1, 1], title="Spectrum", xlabel=axis.label)
    draw_spectrum(panel, x, spectrum["aperture"], spectrum["aperture_err"], "in the mask's outline")
    panel.step(x, spectrum["flux_density"].value, where="mid", color=TEAL, label="in the mask", linewidth=1.2)
    panel.margins(y=0.14)
    panel.legend(frameon=False, fontsize="x-small", ncols=2, loc="upper center")


def _show(panel: Any, image: np.ndarray, unit: str, **style: Any) -> None:
    """An image with its colour bar."""
    drawn = panel.imshow(image, origin="lower", interpolation="nearest", **style)
    panel.figure.colorbar(drawn, ax=panel, label=unit, shrink=0.9)
