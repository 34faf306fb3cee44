"""A source's view as compact text, for `views.js` to unpack, and how much detail it holds."""

import base64
import json
import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cubeflow.core.numerics.robust import MAD_TO_SIGMA

_TOP_LEVEL = 2**16 - 2
_SMOOTH_LEVELS = 500


class Detail(NamedTuple):
    """The limits of a view. Larger pictures are binned."""

    side: int  # pixels along a map
    channel_side: int  # likewise along a channel map
    channels: int  # channel maps
    baseline: int  # channels on each side of a radio line
    planes: int  # of an optical spectrum
    models: int  # redshifts at which that is fitted
    levels: int  # to a σ of the noise
    image_side: int  # pixels along the user's image


FULL = Detail(1024, 256, 512, 256, 2**15, 3, 32, 512)
CARD = Detail(64, 0, 0, 24, 2000, 0, 6, 0)
# A page holds the views of all its sources. By the most sources for each, these keep it to tens of MB.
_OFFLINE = {
    40: Detail(192, 96, 160, 200, 8000, 3, 8, 400),
    200: Detail(128, 64, 48, 128, 8000, 3, 8, 200),
    1000: Detail(96, 40, 24, 64, 4000, 1, 5, 100),
    4000: Detail(56, 24, 12, 40, 1300, 0, 4, 56),
}
_LEAST = Detail(28, 0, 0, 24, 500, 0, 4, 28)


def detail_for(sources: int) -> Detail:
    """That of an offline page with so many sources."""
    return next((detail for most, detail in _OFFLINE.items() if sources <= most), _LEAST)


def bins_for(size: int, most: int) -> int:
    """The least binning that brings `size` down to `most`."""
    return -(-size // most)


@dataclass(frozen=True)
class Rounded:
    """An array that need be no more precise than `step`."""

    values: np.ndarray
    step: float

    @classmethod
    def noisy(cls, values: np.ndarray, detail: Detail) -> "Rounded":
        """To a share of the noise, which the differences between neighbours show."""
        steps = abs(np.diff(values)).ravel()
        steps = steps[steps > 0]
        return cls(values, MAD_TO_SIGMA / 2**0.5 * np.median(steps) / detail.levels if len(steps) else 0)

    @classmethod
    def errors(cls, values: np.ndarray, levels: int = 50) -> "Rounded":
        """To a share of the typical one. Those of bad planes, which no plot has room for, are capped."""
        typical = np.median(values[values > 0]) if (values > 0).any() else 1.0
        return cls(np.minimum(values, _TOP_LEVEL / levels * typical), typical / levels)


def axis_of(values: np.ndarray) -> dict[str, Any]:
    """A coordinate as its first value and its steps, which hardly change and so take little room."""
    return {"first": float(values[0]), "steps": np.diff(values)}


def short(*values: float) -> list[float | None]:
    """To six digits, with None for what is unknown."""
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in values]


def pack(view: dict[str, Any]) -> str:
    """Base 64 of deflated bytes: the view as JSON, a zero, and then the levels of its arrays.

    An array's value is `low + (level - 1) * step`, and the level 0 is a blank. Its low bytes come before
    its high ones, which are mostly zero. A view may be several such texts, with spaces between them.
    """
    blobs: list[bytes] = []

    def stand_in(array: np.ndarray | Rounded) -> dict[str, Any]:
        values = np.asarray(array.values if isinstance(array, Rounded) else array)
        known = values[np.isfinite(values)].astype(float)
        low, span = (known.min(), np.ptp(known)) if len(known) else (0.0, 0.0)
        step = (
            array.step if isinstance(array, Rounded) else 1 if values.dtype == bool else span / _SMOOTH_LEVELS
        )
        step = float(f"{max(step, 1.01 * span / _TOP_LEVEL):.3g}") or 1.0
        levels = np.where(np.isfinite(values), np.rint((values - low) / step) + 1, 0).astype("<u2")
        at = sum(map(len, blobs))
        blobs.append(levels.reshape(-1, 1).view("u1").T.tobytes())
        return {"$": [at, float(low), step], "shape": values.shape}

    text = json.dumps(view, default=stand_in, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(zlib.compress(b"".join([text.encode(), b"\0", *blobs]), 3)).decode()
