"""Proposals, and their part of Green's ratio.

Each writes the objects that it would add, and gives log(reverse chance × Jacobian / forward chance).
A move and its reverse are tried equally often, and choose among the `n` objects that are not frozen.
"""

import math

import numpy as np

from cubeflow.optical.selfi.sampler.kernel import kernel
from cubeflow.optical.selfi.sampler.scene import (
    ANGLE,
    MAJOR,
    RATIO,
    SCALE,
    SERSIC,
    SIGMA,
    SKEW,
    Prior,
    X,
    Y,
    Z,
    ellipse_of,
    voxel_of,
)

MOVES = ("birth", "death", "split", "merge", "shift", "rotate", "resize", "line", "noise")
BIRTH, DEATH, SPLIT, MERGE, SHIFT, ROTATE, RESIZE, LINE, NOISE = range(len(MOVES))
REMOVED = (0, 1, 1, 2, 1, 1, 1, 1, 0)
ADDED = (1, 0, 2, 1, 1, 1, 1, 1, 0)

_DECADES = 1.7  # steps are drawn from this range of sizes, since a bright object needs small ones
_APART = 0.75  # a pair with the second moments of an ellipse lies this many semi-axes from its centre
_ALONG, _ACROSS, _ALIKE = 0.1, 0.5, 0.2  # the scatter of a split: in semi-axes, voxels and quantiles


@kernel
def _log_birth(prior: Prior, marks: np.ndarray) -> float:
    voxel = voxel_of(prior.allowed, marks)
    return math.log(prior.births[voxel + 1] - prior.births[voxel]) if voxel >= 0 else -math.inf


@kernel
def birth(prior: Prior, new: np.ndarray, n: int, rng: np.random.Generator) -> float:
    """A voxel from the proposition map, a uniform place within it, and marks from their prior."""
    chance, voxel, above = rng.random(), 0, len(prior.births) - 1
    while above - voxel > 1:
        middle = (voxel + above) // 2
        voxel, above = (middle, above) if prior.births[middle] <= chance else (voxel, middle)
    for mark in range(len(new)):
        new[mark] = rng.random()
    _, ny, nx = prior.allowed.shape
    new[X] += voxel % nx - 0.5
    new[Y] += voxel // nx % ny - 0.5
    new[Z] += voxel // (nx * ny) - 0.5
    return -death(prior, new, n + 1)


@kernel
def death(prior: Prior, old: np.ndarray, n: int) -> float:
    """An object that has left the places of birth cannot die until it is back."""
    return math.log(n) + _log_birth(prior, old)


@kernel
def _log_normal(offset: float, sigma: float) -> float:
    return -((offset / sigma) ** 2) / 2 - math.log(sigma * math.sqrt(2 * math.pi))


@kernel
def _step(rng: np.random.Generator) -> float:
    return 10 ** (-_DECADES * rng.random() ** 2)


@kernel
def _log_split(
    prior: Prior, whole: np.ndarray, one: np.ndarray, other: np.ndarray, n: int, step: float
) -> float:
    """For the split of one of n objects: 1/n chooses it, and 1 / (n (n + 1)) its ordered parts."""
    x, y, major, _, angle = ellipse_of(prior.tables, whole)
    dx, dy, cos, sin = one[X] - x, one[Y] - y, math.cos(angle), math.sin(angle)
    forward = _log_normal(dx * cos + dy * sin - _APART * major, _ALONG * major)
    forward += _log_normal(dy * cos - dx * sin, _ACROSS * step) + _log_normal(
        one[Z] - whole[Z], _ACROSS * step
    )
    forward += _log_normal(other[MAJOR] - one[MAJOR], _ALIKE)
    for mark in range(SIGMA, len(whole)):
        forward += _log_normal(other[mark] - one[mark], _ALIKE * step)
    return math.log(8 / (n + 1)) - forward  # (c, d) to (c + d, c - d) doubles each of three axes


@kernel
def split(
    prior: Prior, whole: np.ndarray, one: np.ndarray, other: np.ndarray, n: int, rng: np.random.Generator
) -> float:
    """Two objects along the major axis, with new ellipses of like size and nearly the same line."""
    (x, y, major, _, angle), step = ellipse_of(prior.tables, whole), _step(rng) / 2
    along, across = major * (_APART + _ALONG * rng.standard_normal()), _ACROSS * step * rng.standard_normal()
    one[X] = x + along * math.cos(angle) - across * math.sin(angle)
    one[Y] = y + along * math.sin(angle) + across * math.cos(angle)
    one[Z] = whole[Z] + _ACROSS * step * rng.standard_normal()
    for mark in range(len(whole)):
        if mark < MAJOR:
            other[mark] = 2 * whole[mark] - one[mark]
        elif mark < SIGMA:
            one[mark], other[mark] = rng.random(), rng.random()
        else:
            one[mark], other[mark] = whole[mark], whole[mark] + _ALIKE * step * rng.standard_normal()
    other[MAJOR] = one[MAJOR] + _ALIKE * rng.standard_normal()
    return _log_split(prior, whole, one, other, n, step)


@kernel
def merge(
    prior: Prior, whole: np.ndarray, one: np.ndarray, other: np.ndarray, n: int, rng: np.random.Generator
) -> float:
    """One object midway, with a new ellipse and the first one's line."""
    for mark in range(len(whole)):
        if mark < MAJOR:
            whole[mark] = (one[mark] + other[mark]) / 2
        else:
            whole[mark] = rng.random() if mark < SIGMA else one[mark]
    return -_log_split(prior, whole, one, other, n - 1, _step(rng) / 2)


@kernel
def _reflect(quantile: float) -> float:
    return abs((quantile + 1) % 2 - 1)


@kernel
def modify(move: int, old: np.ndarray, new: np.ndarray, rng: np.random.Generator) -> float:
    """Shift, rotate or resize an object, or change its line. Every step is symmetric."""
    for mark in range(len(old)):
        new[mark] = old[mark]
    step = _step(rng)
    a, b = step * rng.standard_normal(), step * rng.standard_normal()
    if move == SHIFT:
        new[X] += 0.7 * a
        new[Y] += 0.7 * b
    elif move == ROTATE:
        new[ANGLE] = (old[ANGLE] + 0.3 * a) % 1
        new[RATIO] = _reflect(old[RATIO] + 0.3 * b)
    elif move == RESIZE:
        new[MAJOR] = _reflect(old[MAJOR] + 0.2 * a)
        if rng.random() < 0.4:
            new[SERSIC] = rng.random()
    elif rng.random() < 0.25:
        new[SCALE] = _reflect(old[SCALE] + 0.3 * a)
    else:
        new[Z] += 0.7 * a
        mark = SIGMA if rng.random() < 0.7 else SKEW
        new[mark] = _reflect(old[mark] + 0.3 * b)
    return 0.0
