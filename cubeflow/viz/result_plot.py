"""The figure of a whole search, on WCS axes."""

from typing import Any

import numpy as np

from cubeflow.core.sky_positions import column, sky_names
from cubeflow.io.figure import Plot
from cubeflow.run.result import Result
from cubeflow.viz import overview
from cubeflow.viz.panels import sky_panel
from cubeflow.viz.pictures import PICTURES, noise_curve, peak_counts

_BLUE, _RED, _MOST_LABELS = "#2563c9", "#c8372d", 40


def plot_result(result: Result, path: Any = None) -> Plot:
    """Draw the sources on the sky, the noise spectrum, and positive against negative peaks.

    Parameters
    ----------
    result : Result
    path : path, optional
        Where to save the figure; its suffix gives the format.

    Returns
    -------
    Plot
        A matplotlib figure.
    """
    if result.cube is not None:
        (result,) = result.by_cube  # whose pixels count from a region's corner
    figure, catalog = Plot((12, 5.6), layout="constrained"), result.catalog
    grid = figure.add_gridspec(2, 2, width_ratios=(1.25, 1))
    title = f"{len(catalog):,} source{'s' * (len(catalog) != 1)}"
    sky = sky_panel(figure, grid[:, 0], None if result.cube is None else result.geometry.wcs, title)
    if result.cube is not None:
        _, rows, columns = shape = result.cube.shape
        if result.noise is not None:
            image, limits = PICTURES[result.domain].field_image(result)
            right, top = np.array(image.shape[::-1]) * overview.sky_factor(shape) - 0.5
            sky.imshow(image, "Greys", clim=limits, origin="lower", extent=(-0.5, right, -0.5, top))
        sky.set(xlim=(-0.5, columns - 0.5), ylim=(-0.5, rows - 0.5))
    x, y, size = column(catalog, "x"), column(catalog, "y"), np.clip(6000 / max(len(catalog), 1), 2, 120)
    if result.runs is not None and len(catalog):  # its pixels are those of several cubes
        names = sky_names(catalog)
        lon, y = (column(catalog, name) for name in names)
        x = lon[0] + (lon - lon[0] + 180) % 360 - 180
        labels = [f"{name} (deg, {overview.frame_name(catalog)})" for name in names]
        sky.set(
            xlabel=labels[0],
            ylabel=labels[1],
            aspect=1 / np.cos(np.radians(np.mean(y))),
            adjustable="datalim",
        )
        sky.xaxis.set(inverted=True, major_formatter=lambda value, _: f"{value % 360:g}")
    sky.scatter(x, y, size, "none", edgecolors=_BLUE, linewidths=1 if size > 10 else 0.5)
    labelled = _MOST_LABELS if len(catalog) <= 5 * _MOST_LABELS else 0
    for at, number in enumerate(catalog["id"][:labelled]):
        sky.annotate(number, (x[at], y[at]), (5, 5), textcoords="offset points", color=_BLUE, size="small")
    if (curve := noise_curve(result)) is not None:
        panel = figure.add_subplot(
            grid[0, 1], title="Noise spectrum", xlabel=curve.xlabel, ylabel=curve.ylabel
        )
        panel.plot(curve.x, curve.y, color=_BLUE, linewidth=1)
        panel.set_ylim(0, 1.15 * min(np.nanmax(curve.y), 10 * np.nanmedian(curve.y)))
        panel.ticklabel_format(useOffset=False)
    if (counts := peak_counts(result)) is not None:
        panel = figure.add_subplot(grid[1, 1], title="Positive against negative peaks", ylabel="peaks")
        panel.stairs(counts["listed"], counts["edges"], fill=True, color="#c5d7f5", label="in the catalogue")
        for name, colour in (("negative", _RED), ("positive", _BLUE)):
            panel.stairs(counts[name], counts["edges"], color=colour, label=name, linewidth=1.5)
        top = 2 * max(counts["positive"].max(), counts["negative"].max(), counts["listed"].max(), 5)
        panel.set(ylim=(0.5, top), xlabel="|S/N|; the last bin holds all above")
        panel.set_yscale("log")
        panel.legend(frameon=False, loc="upper center")
    return figure.saved(path)
