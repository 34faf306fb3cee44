"""Pair what was found with what is there, by place alone."""

from itertools import chain

import numpy as np
from scipy.spatial import KDTree

REACH_ARCSEC, REACH_ANGSTROM = 1.0, 4.0  # an optical detection this close to a true line is that line


def pair(
    found: np.ndarray, true: np.ndarray, on_sky: np.ndarray, along: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pair (n, 3) points, spectral axis first, one to one and nearest first.

    A true point reaches `on_sky` across and `along` the spectrum. Gives each found point's true row, or -1,
    and whether it lies within the reach of any.
    """
    rows, partner = np.flatnonzero(np.isfinite(found).all(1)), np.full(len(found), -1)
    if not len(rows) or not len(true):
        return partner, partner >= 0
    on_sky, along = (np.broadcast_to(reach, len(true)) for reach in (on_sky, along))
    scale = np.array([np.median(on_sky) / np.median(along), 1, 1])
    groups = KDTree(found[rows] * scale).query_ball_point(
        true * scale, np.maximum(on_sky, along * scale[0]), p=np.inf
    )
    ours = rows[np.fromiter(chain.from_iterable(groups), int)]
    theirs = np.repeat(np.arange(len(true)), list(map(len, groups)))
    apart = found[ours] - true[theirs]
    offsets = np.array([abs(apart[:, 0]) / along[theirs], np.hypot(*apart[:, 1:].T) / on_sky[theirs]])
    near, taken = (offsets <= 1).all(0), set()
    order = np.flatnonzero(near)[np.argsort(np.hypot(*offsets)[near], kind="stable")]
    for row, true_row in zip(ours[order], theirs[order], strict=True):
        if partner[row] < 0 and true_row not in taken:
            partner[row] = true_row
            taken.add(true_row)
    return partner, np.isin(np.arange(len(found)), ours[near])
