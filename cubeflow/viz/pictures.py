"""Which module draws the pictures of each domain, and the curves that follow from them."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from matplotlib.figure import Figure

from cubeflow.core.spectral_axis import SpectralAxis, unit_label
from cubeflow.run.result import Result
from cubeflow.viz import optical_pictures, radio_pictures


class Pictures(Protocol):
    """What the plots need of a domain."""

    def channel_sigma(self, result: Result) -> np.ndarray:
        """The typical noise of each channel."""

    def listed_snr(self, result: Result) -> np.ndarray:
        """The signal-to-noise ratios of those peaks that the tables list."""

    def field_image(self, result: Result) -> tuple[np.ndarray, tuple[float, float]]:
        """The field, binned by `sky_factor`, and the values to draw as white and as black."""

    def draw_source(self, figure: Figure, source: Any) -> None:
        """Fill the figure of one of `Result.source`."""


PICTURES: dict[str, Pictures] = {"radio": radio_pictures, "optical": optical_pictures}


class Curve(NamedTuple):
    """A line with its axes' labels."""

    x: np.ndarray
    y: np.ndarray
    xlabel: str
    ylabel: str


def noise_curve(result: Result) -> Curve | None:
    """The typical σ of each channel."""
    if result.noise is None or result.cube is None:
        return None
    geometry, sigma = result.geometry, PICTURES[result.domain].channel_sigma(result)
    axis, unit = SpectralAxis.for_plots(geometry, own=True), unit_label(geometry.unit)
    return Curve(axis.values, np.asarray(sigma, float), axis.label, f"σ ({unit})" if unit else "σ")


def peak_counts(result: Result) -> dict[str, np.ndarray] | None:
    """The `edges` of bins in |S/N|, and counts of `positive` and `negative` peaks and `listed` sources."""
    if (snr := result.peak_snr) is None or not len(snr):
        return None
    low = np.floor(abs(snr).min() * 4) / 4
    edges = low + np.arange(25) / 4
    listed = PICTURES[result.domain].listed_snr(result)
    chosen = {"positive": snr[snr > 0], "negative": -snr[snr < 0], "listed": listed[listed >= low]}
    counts = {
        name: np.histogram(np.clip(values, low, edges[-1]), edges)[0] for name, values in chosen.items()
    }
    return {"edges": edges, **counts}
