"""From the states of a chain to a list of objects, which are followed from state to state by their places."""

import numpy as np

from cubeflow.optical.selfi.sampler.chain import AMPLITUDE, ERROR, FLUX, Chain
from cubeflow.optical.selfi.sampler.join import Resolution, join
from cubeflow.optical.selfi.sampler.profiles import INDICES
from cubeflow.optical.selfi.sampler.scene import (
    ANGLE,
    MAJOR,
    QUANTILES,
    RATIO,
    SERSIC,
    SIGMA,
    SKEW,
    X,
    Y,
    Z,
)

_LEAST_PROBABILITY = 0.02
_SHAPE = [(name, "f8") for name in ("x", "y", "z", "major", "minor", "angle", "sersic", "sigma", "skew")]
PART = np.dtype([("object", "i8"), *_SHAPE, ("flux", "f8")])
OBJECT = np.dtype(
    [*_SHAPE, *((name, "f8") for name in ("x_err", "y_err", "z_err", "snr", "probability")), ("in_map", "?")]
)


def describe(samples: np.ndarray, tables: np.ndarray) -> np.ndarray:
    """Rows of a chain as `PART`s: in pixels, planes and radians, and not in quantiles."""
    parts = np.zeros(len(samples), PART)
    parts["x"], parts["y"], parts["z"], parts["flux"] = samples[:, [X, Y, Z, FLUX]].T
    for name, mark in {"major": MAJOR, "minor": RATIO, "angle": ANGLE, "sigma": SIGMA, "skew": SKEW}.items():
        parts[name] = np.interp(samples[:, mark], QUANTILES, tables[mark])
    parts["minor"] = np.maximum(parts["minor"] * parts["major"], tables[MAJOR, 0])
    parts["sersic"] = np.take(INDICES, (samples[:, SERSIC] * len(INDICES)).astype(int), mode="clip")
    return parts


def summarize(
    chain: Chain, tables: np.ndarray, widths: np.ndarray, resolution: Resolution | None
) -> tuple[np.ndarray, np.ndarray]:
    """The `OBJECT`s that a chain supports, and their `PART`s in the best state that holds each.

    `widths` are a point source's FWHM along (z, y, x). Centres are posterior medians. Without a `resolution`
    nothing is joined, and the objects are those of the best state, as in the paper.
    """
    burnt = chain.burnt
    counts = np.append(chain.trace[burnt:, 2], len(chain.best)).astype(int)
    scores, states = np.append(chain.trace[burnt:, 1], np.inf), np.repeat(np.arange(len(counts)), counts)
    samples = np.concatenate([chain.samples[int(chain.trace[:burnt, 2].sum()) :], chain.best])
    roots = np.arange(len(samples)) if resolution is None else join(samples, counts, tables, resolution)
    heads, owner = np.unique(roots, return_inverse=True)
    power = samples[:, AMPLITUDE] ** 2 + 1e-9
    centres = _centres(samples, owner, power, np.inf if resolution is None else resolution.planes)
    snr, states, best = (
        np.sqrt(np.bincount(owner, power / samples[:, ERROR] ** 2)),
        states[heads],
        len(counts) - 1,
    )
    if resolution is not None and best:
        # The best state may owe an object to luck, so the first places come from a state of typical size.
        sizes = np.bincount(states, minlength=len(counts))
        best = int(np.argmax(np.where(sizes == np.sort(sizes)[(len(sizes) - 1) // 2], scores, -np.inf)))
    objects, parts = [np.zeros(0, OBJECT)], [np.zeros(0, PART)]
    for members in _follow(centres / widths, states, states == best, snr, len(counts)):
        chosen = members[scores[states[members]].argmax()]
        in_map, own = states[chosen] == len(counts) - 1, describe(samples[owner == chosen], tables)
        if not in_map and (resolution is None or len(members) < _LEAST_PROBABILITY * len(counts)):
            continue
        row, own["object"] = np.zeros(1, OBJECT), len(objects) - 1
        names = [name for name, _ in _SHAPE]
        row[names] = own[names][samples[owner == chosen, AMPLITUDE].argmax()]
        if resolution is not None:
            row["z"], row["y"], row["x"] = np.median(centres[members], axis=0)
        row["z_err"], row["y_err"], row["x_err"] = centres[members].std(0)
        row["snr"], row["probability"], row["in_map"] = (
            snr[members].mean(),
            len(members) / len(counts),
            in_map,
        )
        objects.append(row)
        parts.append(own)
    return np.concatenate(objects), np.concatenate(parts)


def _centres(samples: np.ndarray, owner: np.ndarray, power: np.ndarray, planes: float) -> np.ndarray:
    """The (z, y, x) of each object's strongest line: the mean of two lines is where neither lies."""
    strongest = np.lexsort((power, owner))[np.cumsum(np.bincount(owner)) - 1]
    power = power * (abs(samples[:, Z] - samples[strongest[owner], Z]) <= planes)
    sums = np.transpose([np.bincount(owner, power * samples[:, axis]) for axis in (Z, Y, X)])
    return sums / np.bincount(owner, power)[:, None]


def _follow(
    places: np.ndarray, states: np.ndarray, first: np.ndarray, snr: np.ndarray, n_states: int
) -> list[np.ndarray]:
    """Sets of objects, at most one from a state, that lie within a width of one anchor."""
    free, anchors, sets = np.ones(len(places), bool), np.flatnonzero(first), []
    while len(anchors) or free.sum() >= max(_LEAST_PROBABILITY * n_states, 1):
        if not len(anchors):
            anchors = np.flatnonzero(free)[[snr[free].argmax()]]
        distances = np.linalg.norm(places[:, None] - places[anchors], axis=2)
        nearest, distances = distances.argmin(1), distances.min(1)
        for anchor in range(len(anchors)):
            near = np.flatnonzero(free & (nearest == anchor) & (distances < 1.2))
            near = near[np.argsort(distances[near], kind="stable")]
            members = near[np.unique(states[near], return_index=True)[1]]
            free[members] = False
            sets += [members] if len(members) else []
        anchors = anchors[:0]
    return sets
