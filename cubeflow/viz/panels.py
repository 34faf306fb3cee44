"""The parts that radio and optical figures share."""

from typing import Any

import numpy as np
from astropy.wcs import WCS
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cubeflow.core.numerics.robust import MAD_TO_SIGMA
from cubeflow.core.spectral_axis import unit_label

TEAL = "#12a594"
_SKY_LABELS = {
    "RA": "Right ascension",
    "DEC": "Declination",
    "GLON": "Galactic longitude",
    "GLAT": "Galactic latitude",
}


def sky_panel(figure: Figure, cell: Any, wcs: WCS | None, title: str) -> Any:
    """Axes on the sky, or in pixels if there is no WCS."""
    if wcs is None or not wcs.has_celestial:
        return figure.add_subplot(cell, title=title, xlabel="x (pixel)", ylabel="y (pixel)", aspect="equal")
    panel = figure.add_subplot(cell, projection=wcs.celestial, title=title, aspect="equal")
    for coordinate, kind in zip(panel.coords, (wcs.wcs.lngtyp, wcs.wcs.lattyp), strict=True):
        coordinate.set_axislabel(_SKY_LABELS.get(kind.strip(), kind))
        coordinate.set_ticklabel(size="small", exclude_overlapping=True)
    return panel


def display_range(image: np.ndarray, near: np.ndarray) -> tuple[float, float]:
    """From below the noise to the peak where `near` is true."""
    values = image[np.isfinite(image)]
    negative, peak = values[values < 0], image[np.isfinite(image) & near]
    sigma = MAD_TO_SIGMA * float(np.median(-negative)) if len(negative) else 0.0
    return -2.5 * sigma, max(float(peak.max(initial=0)), 4.5 * sigma)


def draw_spectrum(panel: Axes, x: np.ndarray, values: Any, errors: Any, label: str | None = None) -> None:
    """Steps over a band of ±1σ around zero."""
    panel.fill_between(x, -errors.value, errors.value, step="mid", color="0.88", linewidth=0, label="±1σ")
    panel.step(x, values.value, where="mid", color="0.2", linewidth=0.8, label=label)
    panel.set_ylabel(unit_label(values.unit))
    panel.margins(x=0)


def draw_outline(panel: Any, mask: np.ndarray, x: Any, y: Any) -> None:
    """The contour of a mask."""
    if mask.any() and not mask.all() and min(mask.shape) > 1:
        panel.contour(x, y, mask, [0.5], colors="#6ff0e0", linewidths=0.8)
