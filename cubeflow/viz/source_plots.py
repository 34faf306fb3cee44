"""The figure of one source, on WCS axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from cubeflow.core.geometry import Geometry
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.spectral_axis import SpectralAxis, unit_label
from cubeflow.io.figure import Plot
from cubeflow.optical.products.detection import OpticalDetection
from cubeflow.radio.products.detection import Detection
from cubeflow.viz import overview
from cubeflow.viz.report import optical_pictures as optical
from cubeflow.viz.report.thumbnails import display_range
from cubeflow.viz.result_plot import sky_panel

_TEAL, _SECURE_SNR, _MOST_LINES = "#12a594", 3, 3


def plot_source(source: Detection | OpticalDetection, path: Any = None) -> Plot:
    """Draw a radio source's maps, slice and spectrum, or an optical source's images and spectra.

    Parameters
    ----------
    source : Detection or OpticalDetection
        From `Result.source`.
    path : path, optional
        Where to save the figure; its suffix gives the format.
    """
    figure = Plot((10.5, 8), layout="constrained")
    figure.suptitle(f"{source.row['id']}: {source.row['name']}", parse_math=False, weight="bold")
    if isinstance(source, OpticalDetection):
        _draw_optical(figure, source)
    else:
        _draw_radio(figure, source)
    return figure.saved(path)


def _draw_radio(figure: Figure, source: Detection) -> None:
    grid, products, calibration = figure.add_gridspec(2, 2), source.products, source.radio.calibration
    geometry, place, maps = calibration.headers.geometry, products.place, calibration.maps(products)
    axis, own = SpectralAxis.for_plots(geometry), calibration.axis
    x, band = axis.values[place.box.slices[0]], axis.span(place.core.slices[0])

    panel = sky_panel(figure, grid[0, 0], source.wcs, "Moment 0, in the mask's channels")
    image = products.image * own.widths[place.core.slices[0]].mean()
    limits = dict(zip(("vmin", "vmax"), display_range(image, place.outline), strict=True))
    _show(panel, image, unit_label(calibration.map_units["moment0"]), cmap="inferno", **limits)
    _outline(panel, place.outline, *map(np.arange, image.shape[::-1]))
    if geometry.beam_covariance is not None:
        variances, directions = np.linalg.eigh(geometry.beam_covariance)
        (minor, major), angle = FWHM * np.sqrt(variances), np.degrees(np.arctan2(*directions[:, 1]))
        panel.add_patch(
            Ellipse((0.7 * major,) * 2, major, minor, angle=angle, color="white", fill=False, hatch="////")
        )

    panel = sky_panel(figure, grid[0, 1], source.wcs, f"Moment 1, above {_SECURE_SNR}σ")
    order = np.argsort(own.values)
    field = np.interp(maps["moment1"], own.values[order], axis.values[order])
    field[~(maps["moment0"] > _SECURE_SNR * maps["moment0_err"])] = np.nan
    low, high = np.nanpercentile(field, [2, 98]) if np.isfinite(field).any() else band
    _show(panel, field, axis.label, cmap="coolwarm", vmin=low, vmax=high)
    ends = place.centre + np.outer(place.offsets[[0, -1]], place.steps[0])
    panel.plot(*ends.T[::-1], ":", color="grey", scalex=False, scaley=False)

    pv = source.pv
    panel = figure.add_subplot(grid[1, 0], title=f"Slice at {place.angle:.0f}°", ylabel=axis.label)
    low, high = display_range(pv.values, products.slices[0, 1] > 0)
    mesh = panel.pcolormesh(pv.offset, x, pv.values, cmap="inferno", vmin=low, vmax=high, rasterized=True)
    figure.colorbar(mesh, ax=panel, shrink=0.9, label=unit_label(geometry.unit))
    _outline(panel, products.slices[0, 1] > 0, pv.offset, x)
    panel.set_xlabel(f"offset ({pv.offset.units})")

    spectrum = source.spectrum
    panel = figure.add_subplot(grid[1, 1], title="Spectrum", xlabel=axis.label)
    _draw_spectrum(panel, x, spectrum["aperture"], spectrum["aperture_err"], "in the mask's outline")
    panel.step(
        x, spectrum["flux_density"].value, where="mid", color=_TEAL, label="in the mask", linewidth=1.2
    )
    panel.margins(y=0.14)
    panel.legend(frameon=False, fontsize="x-small", ncols=2, loc="upper center")


def _draw_optical(figure: Figure, source: OpticalDetection) -> None:
    products, noise, lines = source.products, source.optical.noise, source.lines
    spectrum, images, shown = source.spectrum, source.images, min(len(lines), _MOST_LINES)
    x, flux, error = spectrum["wavelength"].value, spectrum["flux_density"], spectrum["flux_density_err"]
    figure.set_size_inches(11.5, 8.5 if shown else 6)
    grid, near = (
        figure.add_gridspec(2 + bool(shown), _MOST_LINES + 1),
        optical.around(products, source.row, noise),
    )
    titles = ["White light", *map(optical.line_label, lines[:shown])]
    for at, (title, image) in enumerate(zip(titles, [images["white"], *images["narrow_band"]], strict=False)):
        panel, smooth = (
            sky_panel(figure, grid[0, at], source.wcs, title),
            optical.smoothed(image.values, noise),
        )
        panel.imshow(smooth, "inferno", clim=display_range(smooth, near), origin="lower")
        _outline(panel, near, *map(np.arange, near.shape[::-1]))
        if at and hasattr(panel, "coords"):
            panel.coords[1].set_ticklabel_visible(False)
    label = SpectralAxis.of(Geometry.of(source.cubelet)).label
    whole = figure.add_subplot(grid[-1, :], xlabel=label)
    _draw_spectrum(whole, x, flux, error)
    top, floor = np.nanmax(np.where(error < 3 * np.nanmedian(error), flux, 0)), np.nanmedian(error.value)
    whole.set_ylim(-4 * floor, 1.25 * max(top, 4 * floor))
    for at, line in enumerate(lines):
        ends = x[products.windows[at] - [0, 1]]
        whole.axvspan(*ends, color=_TEAL, alpha=0.3, zorder=0)
        place = line["wavelength"], 0.97 - 0.1 * ((lines["wavelength"] < line["wavelength"]).sum() % 4)
        whole.annotate(
            optical.line_label(line),
            place,
            xycoords=("data", "axes fraction"),
            ha="right" if line["wavelength"] > np.quantile(x, 0.9) else "left",
            va="top",
            color=_TEAL,
            size="small",
        )
        if at < shown:
            panel, planes = figure.add_subplot(grid[1, at + 1], xlabel=label), optical.zoom(products, at)
            _draw_spectrum(panel, x[planes], flux[planes], error[planes])
            panel.axvspan(*ends, color=_TEAL, alpha=0.15, zorder=0)
            panel.set_ylabel("")
    if shown:
        facts = [
            f"{each.label} {each.text(0)}"
            for each in overview.shown_columns(source.row.table)
            if not each.unit
        ]
        (note := figure.add_subplot(grid[1, 0])).set_axis_off()
        note.text(0, 1, "\n".join(facts), va="top", linespacing=1.6)


def _draw_spectrum(panel: Axes, x: np.ndarray, values: Any, errors: Any, label: str | None = None) -> None:
    """Steps over a band of ±1σ around zero."""
    panel.fill_between(x, -errors.value, errors.value, step="mid", color="0.88", linewidth=0, label="±1σ")
    panel.step(x, values.value, where="mid", color="0.2", linewidth=0.8, label=label)
    panel.set_ylabel(unit_label(values.unit))
    panel.margins(x=0)


def _outline(panel: Any, mask: np.ndarray, x: Any, y: Any) -> None:
    if mask.any() and not mask.all() and min(mask.shape) > 1:
        panel.contour(x, y, mask, [0.5], colors="#6ff0e0", linewidths=0.8)


def _show(panel: Any, image: np.ndarray, unit: str, **style: Any) -> None:
    """An image with its colour bar."""
    drawn = panel.imshow(image, origin="lower", interpolation="nearest", **style)
    panel.figure.colorbar(drawn, ax=panel, label=unit, shrink=0.9)
