"""Join the parts of one object.

A bright galaxy is no Sérsic ellipse times a line: it has a halo, a doublet, or rotation. So the sampler
builds it of several parts. Two parts at one velocity are one object unless their light, without most of the
seeing, dips between them.
"""

import math
from typing import NamedTuple

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.core.numerics.union_find import root_of
from cubeflow.optical.selfi.sampler.chain import AMPLITUDE, FLUX, HOST, SHADE
from cubeflow.optical.selfi.sampler.profiles import sersic_mixtures
from cubeflow.optical.selfi.sampler.scene import SIGMA, X, Y, Z, ellipse_of, index_of, value

_RIPPLE = 0.5  # a part weaker than this share of the light that stronger ones put there is their misfit
_DIP = 0.7  # of the fainter side
_BLUR = 0.35  # the σ with which light is smoothed, over the resolution
_UNLIKE = 3.5  # parts whose widths differ by this factor are no doublet, and no two horns
_STEPS = 8


class Resolution(NamedTuple):
    """The least distances at which objects are told apart."""

    pixels: float
    planes: float
    width: float = 1.0  # of a pixel of unit area, along x


def join(samples: np.ndarray, counts: np.ndarray, tables: np.ndarray, resolution: Resolution) -> np.ndarray:
    """A label for each row of a chain, whose states hold `counts` rows. The parts of an object share one."""
    return _join(samples, counts, tables, sersic_mixtures(), resolution)


@jit
def _light(
    row: np.ndarray, x: float, y: float, tables: np.ndarray, sersic: np.ndarray, resolution: Resolution
) -> float:
    _, _, major, minor, angle = ellipse_of(tables, row)
    dx, dy = (x - row[X]) * resolution.width, (y - row[Y]) / resolution.width
    cos, sin, blur, total = math.cos(angle), math.sin(angle), _BLUR * resolution.pixels, 0.0
    mixture = sersic[index_of(row)]
    for k in range(mixture.shape[1]):
        along, across = mixture[1, k] * major**2 + blur**2, mixture[1, k] * minor**2 + blur**2
        squares = (dx * cos + dy * sin) ** 2 / along + (dy * cos - dx * sin) ** 2 / across
        total += mixture[0, k] * math.exp(-squares / 2) / math.sqrt(along * across)
    return row[FLUX] * total


@jit
def _one_line(one: np.ndarray, other: np.ndarray, tables: np.ndarray, planes: float) -> bool:
    """The narrower part decides, or a nucleus's broad Hα would tie the narrow Hα to [NII]."""
    sigma = value(tables[SIGMA], min(one[SIGMA], other[SIGMA]))
    is_alike = value(tables[SIGMA], max(one[SIGMA], other[SIGMA])) < _UNLIKE * sigma
    return abs(one[Z] - other[Z]) < max(planes if is_alike else 0.0, 3 * sigma)


@jit
def _climbs(
    rows: np.ndarray, i: int, j: int, tables: np.ndarray, sersic: np.ndarray, resolution: Resolution
) -> bool:
    """Whether the light leads from part i up to part j without a dip."""
    start = light = 0.0
    for step in range(_STEPS + 1):
        x = rows[i, X] + step / _STEPS * (rows[j, X] - rows[i, X])
        y = rows[i, Y] + step / _STEPS * (rows[j, Y] - rows[i, Y])
        light = 0.0
        for row in rows:
            if _one_line(row, rows[i], tables, resolution.planes) or _one_line(
                row, rows[j], tables, resolution.planes
            ):
                light += _light(row, x, y, tables, sersic, resolution)
        start = start if step else light
        if light < _DIP * start:
            return False
    return light >= start


@jit
def _join(
    samples: np.ndarray, counts: np.ndarray, tables: np.ndarray, sersic: np.ndarray, resolution: Resolution
) -> np.ndarray:
    parents, first = np.arange(len(samples)), 0
    for count in counts:
        rows = samples[first : first + count]
        for i in range(count):
            ripple = rows[i, AMPLITUDE] < _RIPPLE * rows[i, SHADE]
            uphill, nearest = int(rows[i, HOST]) if ripple else i, math.inf
            for j in range(count):
                if j == i or not _one_line(rows[i], rows[j], tables, resolution.planes):
                    continue
                dx, dy = rows[i, X] - rows[j, X], rows[i, Y] - rows[j, Y]
                distance = math.hypot(dx * resolution.width, dy / resolution.width)
                if distance < nearest and _climbs(rows, i, j, tables, sersic, resolution):
                    uphill, nearest = j, distance
            parents[root_of(parents, first + i)] = root_of(parents, first + uphill)
        first += count
    for i in range(len(parents)):
        parents[i] = root_of(parents, i)
    return parents
