"""A source's pictures, at one byte a pixel, for the report's script to draw."""

import base64
from typing import Any

import numpy as np

from cubeflow.core.numerics.robust import MAD_TO_SIGMA
from cubeflow.radio.products.moment_maps import shrink

_LEVELS, _IN_MASK = 127, 128  # a byte of 0 is a blank


def side_for(sources: int) -> int:
    """The most pixels along a picture's side, which keeps a page of many sources light."""
    return 96 if sources <= 500 else 56 if sources <= 3000 else 36


def _packed(values: np.ndarray, low: float, high: float, levels: int) -> np.ndarray:
    scaled = np.clip((values - low) / ((high - low) or 1), 0, 1)
    return np.nan_to_num(1 + (levels - 1) * scaled).round().astype("u1")


def _text(data: np.ndarray) -> str:
    return base64.b64encode(data.tobytes()).decode()


def short(*values: float) -> list[float]:
    """To six digits, which keeps the page light."""
    return [float(f"{value:.6g}") for value in np.nan_to_num(values)]


def display_range(image: np.ndarray, near: np.ndarray) -> tuple[float, float]:
    """From below the noise to the peak where `near` is true."""
    values = image[np.isfinite(image)]
    negative, peak = values[values < 0], image[np.isfinite(image) & near]
    sigma = MAD_TO_SIGMA * float(np.median(-negative)) if len(negative) else 0.0
    return -2.5 * sigma, max(float(peak.max(initial=0)), 4.5 * sigma)


def picture(image: np.ndarray, limits: tuple[float, float], mask: Any = False, **more: Any) -> dict[str, Any]:
    """An image whose first row is drawn at the bottom, with the outline of a mask."""
    data = _packed(image, *limits, _LEVELS) | (_IN_MASK * np.asarray(mask, "u1"))
    return {"width": image.shape[1], "height": image.shape[0], "data": _text(data), **more}


def trace(x: np.ndarray, pair: Any, factor: int, **more: Any) -> dict[str, Any]:
    """A spectrum and its errors in bins of `factor` channels, with x rising."""
    values, errors = pair
    order = slice(None, None, 1 if x[-1] >= x[0] else -1)
    binned, sigma = shrink(values[order], (factor,)), np.sqrt(shrink(errors[order] ** 2, (factor,)) / factor)
    known = np.isfinite(binned + sigma)
    floor = 2 * np.median(sigma[known]) if known.any() else 1
    low, high = max(binned[known].min(initial=-floor), -2.5 * floor), binned[known].max(initial=floor)
    step = abs(x[-1] - x[0]) / max(len(x) - 1, 1)
    span = short(x.min() - step / 2, x.min() + step * (factor * len(binned) - 0.5))
    data = _text(_packed(np.array([binned, sigma]), low, high, 255))
    return {"data": data, "span": span, "range": short(low, high), **more}
