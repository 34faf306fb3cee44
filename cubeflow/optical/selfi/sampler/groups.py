"""Divide the seeds of a search into groups that can be sampled apart."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse, spatial

_TOUCH = 0.7  # widths beyond its reach in which an object's light still matters
_MOST_SEEDS = 12
Z, SNR, LISTED = 0, 3, 4  # columns of the seeds, which are rows of (z, y, x, snr, whether the user listed it)
PLACE, SKY = slice(0, 3), slice(1, 3)
_MOST_WIDTHS = 14.0  # between the seeds of a group, along any axis


class Group(NamedTuple):
    """Seeds that may touch. Part of a larger crowd also holds its neighbours, and owns only its `core`."""

    seeds: np.ndarray  # indices
    core: np.ndarray  # the (z, y, x) of two corners


def reach(snr: np.ndarray) -> np.ndarray:
    """How many widths from a seed a centre may lie. A bright one can hide others far down its slope."""
    return 0.8 + 1.2 * np.log10(np.clip(abs(snr), 4, 1000) / 4)


def group_seeds(places: np.ndarray, snr: np.ndarray, widths: np.ndarray) -> list[Group]:
    """Group the (z, y, x) of seeds, given the FWHM of a point source along each axis."""
    if not len(places):
        return []
    scaled, radii = places / widths, reach(snr) + _TOUCH
    near = spatial.KDTree(scaled).query_ball_point(scaled, 2 * radii)
    first, second = np.repeat(np.arange(len(near)), [len(each) for each in near]), np.concatenate(near)
    linked = np.linalg.norm(scaled[first] - scaled[second], axis=1) < radii[first] + radii[second]
    links = sparse.csr_array((linked[linked], (first[linked], second[linked])), shape=(len(places),) * 2)
    links = links + links.T
    labels = sparse.csgraph.connected_components(links)[1]
    order, everywhere = np.argsort(labels, kind="stable"), np.repeat([[-np.inf], [np.inf]], 3, 1)
    groups = []
    for crowd in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        for own, core in _split(crowd, scaled, everywhere):
            if len(own) < len(crowd):
                others = np.setdiff1d(links[own].indices, own)
                own = np.union1d(own, others[np.argsort(-abs(snr[others]), kind="stable")[:_MOST_SEEDS]])
            groups.append(Group(own, core * widths))
    return groups


def _split(
    seeds: np.ndarray, scaled: np.ndarray, core: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Halve a crowd at its widest gap near the middle, until each part costs a bounded time and memory."""
    extent = np.ptp(scaled[seeds], axis=0)
    if extent.max() == 0 or (len(seeds) <= _MOST_SEEDS and extent.max() <= _MOST_WIDTHS):
        yield seeds, core
        return
    axis = extent.argmax()
    along = np.unique(scaled[seeds, axis])
    skip = (len(along) - 1) // 4
    gap = skip + np.diff(along[skip : len(along) - skip]).argmax()
    cut = along[gap : gap + 2].mean()
    for side, chosen in ((1, scaled[seeds, axis] < cut), (0, scaled[seeds, axis] > cut)):
        part = core.copy()
        part[side, axis] = cut
        yield from _split(seeds[chosen], scaled, part)
