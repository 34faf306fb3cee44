"""Figures of a result and of one source, on WCS axes."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from astropy.wcs import WCS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from cubeflow.kernels.filters import FWHM
from cubeflow.model.axis import SpectralAxis, unit_label
from cubeflow.model.errors import CubeflowError
from cubeflow.model.sky import column
from cubeflow.pipelines.detection import Detection, patch_of
from cubeflow.pipelines.result import Result
from cubeflow.report import overview
from cubeflow.report.thumbnails import display_range

_BLUE, _RED, _TEAL = "#2563c9", "#c8372d", "#12a594"
_MOST_LABELS, _SECURE_SNR = 40, 3
_SKY_LABELS = {
    "RA": "Right ascension",
    "DEC": "Declination",
    "GLON": "Galactic longitude",
    "GLAT": "Galactic latitude",
}


class Plot(Figure):
    """A figure that Jupyter shows without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()

    def saved(self, path: Any) -> "Plot":
        """Itself, once written to `path` if that is given."""
        if path is not None:
            try:
                self.savefig(Path(path).expanduser(), dpi=150)
            except (OSError, ValueError) as error:
                raise CubeflowError(f"{path}: cannot save the plot ({error})") from None
        return self


def sky_panel(figure: Figure, cell: Any, wcs: WCS | None, title: str) -> Any:
    """Axes on the sky, or in pixels if there is no WCS."""
    if wcs is None or not wcs.has_celestial:
        return figure.add_subplot(cell, title=title, xlabel="x (pixel)", ylabel="y (pixel)", aspect="equal")
    panel = figure.add_subplot(cell, projection=wcs.celestial, title=title, aspect="equal")
    for coordinate, kind in zip(panel.coords, (wcs.wcs.lngtyp, wcs.wcs.lattyp), strict=True):
        coordinate.set_axislabel(_SKY_LABELS.get(kind.strip(), kind))
        coordinate.set_ticklabel(size="small", exclude_overlapping=True)
    return panel


def show(panel: Any, image: np.ndarray, unit: str, **style: Any) -> None:
    """An image with its colour bar."""
    drawn = panel.imshow(image, origin="lower", interpolation="nearest", **style)
    panel.figure.colorbar(drawn, ax=panel, label=unit, shrink=0.9)


def plot_result(result: Result, path: Any = None) -> Plot:
    """Draw the sources on the sky, the noise spectrum, and positive against negative peaks.

    Parameters
    ----------
    result : Result
    path : path, optional
        Where to save the figure; its suffix gives the format.
    """
    figure, catalog = Plot((12, 5.6), layout="constrained"), result.catalog
    grid, title = (
        figure.add_gridspec(2, 2, width_ratios=(1.25, 1)),
        f"{len(catalog):,} source{'s' * (len(catalog) != 1)}",
    )
    sky = sky_panel(figure, grid[:, 0], None if result.cube is None else result.geometry.wcs, title)
    if result.cube is not None:
        _, rows, columns = shape = result.cube.shape
        if result.noise is not None:
            image = overview.emission_map(result.cutter().map("map", patch_of, catalog), shape)
            right, top = np.array(image.shape[::-1]) * overview.sky_factor(shape) - 0.5
            style = {"cmap": "Greys", "vmin": 1, "vmax": 3 * max(image.max(), 4), "norm": "asinh"}
            sky.imshow(image, origin="lower", extent=(-0.5, right, -0.5, top), **style)
        sky.set(xlim=(-0.5, columns - 0.5), ylim=(-0.5, rows - 0.5))
    x, y, size = column(catalog, "x"), column(catalog, "y"), np.clip(6000 / max(len(catalog), 1), 2, 120)
    sky.scatter(x, y, size, "none", edgecolors=_BLUE, linewidths=1 if size > 10 else 0.5)
    for at, number in enumerate(catalog["id"][: _MOST_LABELS * (len(catalog) <= 5 * _MOST_LABELS)]):
        sky.annotate(number, (x[at], y[at]), (5, 5), textcoords="offset points", color=_BLUE, size="small")
    if (curve := overview.noise_curve(result)) is not None:
        panel = figure.add_subplot(
            grid[0, 1], title="Noise spectrum", xlabel=curve.xlabel, ylabel=curve.ylabel
        )
        panel.plot(curve.x, curve.y, color=_BLUE, linewidth=1)
        panel.set_ylim(0, 1.15 * min(np.nanmax(curve.y), 10 * np.nanmedian(curve.y)))
        panel.ticklabel_format(useOffset=False)
    if (counts := overview.peak_counts(result)) is not None:
        panel = figure.add_subplot(grid[1, 1], title="Positive against negative peaks", ylabel="peaks")
        panel.stairs(counts["listed"], counts["edges"], fill=True, color="#c5d7f5", label="in the catalogue")
        for name, colour in (("negative", _RED), ("positive", _BLUE)):
            panel.stairs(counts[name], counts["edges"], color=colour, label=name, linewidth=1.5)
        top = 2 * max(counts["positive"].max(), counts["negative"].max(), 5)
        panel.set(ylim=(0.5, top), xlabel="|S/N|; the last bin holds all above")
        panel.set_yscale("log")
        panel.legend(frameon=False, loc="upper center")
    return figure.saved(path)


def plot_source(source: Detection, path: Any = None) -> Plot:
    """Draw a source's moment 0, velocity field, position-velocity slice and spectrum.

    Parameters
    ----------
    source : Detection
        From `Result.source`.
    path : path, optional
        Where to save the figure; its suffix gives the format.
    """
    figure = Plot((10.5, 8), layout="constrained")
    figure.suptitle(f"{source.row['id']}: {source.row['name']}", parse_math=False, weight="bold")
    grid, products, calibration = figure.add_gridspec(2, 2), source.products, source.radio.calibration
    geometry, place, maps = calibration.headers.geometry, products.place, calibration.maps(products)
    axis, own = SpectralAxis.for_plots(geometry), calibration.axis
    x, band = axis.values[place.box.slices[0]], axis.span(place.core.slices[0])

    panel = sky_panel(figure, grid[0, 0], source.wcs, "Moment 0, in the mask's channels")
    image = products.image * own.widths[place.core.slices[0]].mean()
    limits = dict(zip(("vmin", "vmax"), display_range(image, place.outline), strict=True))
    show(panel, image, unit_label(calibration.map_units["moment0"]), cmap="inferno", **limits)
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
    show(panel, field, axis.label, cmap="coolwarm", vmin=low, vmax=high)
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
    draw_spectrum(panel, x, spectrum["aperture"], spectrum["aperture_err"], "in the mask's outline")
    panel.step(
        x, spectrum["flux_density"].value, where="mid", color=_TEAL, label="in the mask", linewidth=1.2
    )
    panel.margins(y=0.14)
    panel.legend(frameon=False, fontsize="x-small", ncols=3, loc="upper center")
    return figure.saved(path)


def draw_spectrum(panel: Axes, x: np.ndarray, values: Any, errors: Any, label: str | None = None) -> None:
    """Steps over a band of ±1σ around zero."""
    panel.fill_between(x, -errors.value, errors.value, step="mid", color="0.88", linewidth=0, label="±1σ")
    panel.step(x, values.value, where="mid", color="0.2", linewidth=0.8, label=label)
    panel.set_ylabel(unit_label(values.unit))
    panel.margins(x=0)


def _outline(panel: Any, mask: np.ndarray, x: Any, y: Any) -> None:
    if mask.any() and not mask.all() and min(mask.shape) > 1:
        panel.contour(x, y, mask, [0.5], colors="#6ff0e0", linewidths=0.8)
