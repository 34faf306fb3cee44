"""The probability that an entry of a list is a source's counterpart (Sutherland & Saunders 1992).

A likelihood ratio sets the chance that the counterpart lies at an entry's place and redshift against the
density of unrelated entries there. The share of sources that have a counterpart in the list, and how bright
counterparts are, are fitted to all the sources together.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from cubeflow.core.quantities import C_KMS

_NEIGHBOURS, _REACH = 32, 8.0  # the entries, and the σ, over which densities are taken; whichever is more
_GROUP_KMS = 500.0  # chosen: entries within this of a source's velocity count toward the density there
_PRIOR_SOURCES = 10  # the weight of the prior on counterparts' magnitudes
_ROUNDS = 50


class Places(NamedTuple):
    """Sources or entries. What is unknown is NaN."""

    points: np.ndarray  # from `on_sphere`
    redshift: np.ndarray
    kms: np.ndarray  # the scatter in velocity that each adds, in its rest frame


class Pairs(NamedTuple):
    """Each source with each entry near it."""

    source: np.ndarray
    entry: np.ndarray
    arcsec: np.ndarray
    kms: np.ndarray  # of the entry, from the source
    ratio: np.ndarray


def likelihood_ratios(sources: Places, sigma: np.ndarray, entries: Places) -> Pairs:
    """`sigma` is each source's scatter from its counterpart along one axis, in arcsec.

    Offsets follow Student's t with four degrees of freedom, since gas is often drawn to one side.
    """
    listed, rows = (np.flatnonzero(np.isfinite(each.points).all(1)) for each in (entries, sources))
    if not len(listed) or not len(rows):
        return Pairs(np.zeros(0, int), np.zeros(0, int), *np.zeros((3, 0)))
    tree, reach = KDTree(entries.points[listed], balanced_tree=False), np.zeros(len(sigma))
    farthest = tree.query(sources.points[rows], [min(_NEIGHBOURS, len(listed))])[0][:, 0]
    reach[rows] = np.maximum(1.001 * farthest, _REACH * sigma[rows])
    near = tree.query_ball_point(sources.points[rows], reach[rows])
    source, entry = np.repeat(rows, list(map(len, near))), listed[np.concatenate(near).astype(int)]

    def count(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(source, chosen)[source]

    arcsec = np.linalg.norm(sources.points[source] - entries.points[entry], axis=1)
    on_sky = (1 + (arcsec / sigma[source]) ** 2 / 4) ** -3 / (2 * np.pi * sigma[source] ** 2)
    on_sky /= count(np.ones(len(source))) / (np.pi * reach[source] ** 2)
    kms = C_KMS * np.log((1 + entries.redshift[entry]) / (1 + sources.redshift[source]))
    spread = np.hypot(sources.kms[source], entries.kms[entry])
    in_velocity = 0.375 * (1 + (kms / spread) ** 2 / 4) ** -2.5 / spread
    # Galaxies cluster, so the neighbours say how common that velocity is. Three more entries are imagined.
    window = np.maximum(_GROUP_KMS, 2 * spread)
    in_velocity /= (count(abs(kms) < window) + 0.1) / (count(np.isfinite(kms)) + 3) / (2 * window)
    pairs = Pairs(source, entry, arcsec, kms, on_sky * np.where(np.isnan(kms), 1, in_velocity))
    return Pairs(*(values[arcsec < _REACH * sigma[source]] for values in pairs))


def probabilities(pairs: Pairs, sources: int, magnitudes: np.ndarray) -> tuple[np.ndarray, float]:
    """Of each pair, by expectation-maximisation; and the share of the sources that have a counterpart."""
    classes = _brightness_classes(magnitudes)
    shares = np.bincount(classes, minlength=1) / max(len(classes), 1)
    # Counterparts favour the bright entries, which are few. Class 0 has no magnitude, so it gains nothing.
    prior = np.append(shares[0], (1 - shares[0]) * shares[1:] ** 0.5 / max((shares[1:] ** 0.5).sum(), 1e-9))
    own, favoured, fraction = classes[pairs.entry], prior, 0.5
    for _ in range(_ROUNDS):
        odds = fraction * pairs.ratio * favoured[own] / shares[own]
        chances = odds / (np.bincount(pairs.source, odds, sources)[pairs.source] + 1 - fraction)
        fraction = (chances.sum() + 1) / (sources + 2)
        counts = np.bincount(own, chances, len(shares)) + _PRIOR_SOURCES * prior
        favoured = counts / max(counts.sum(), 1e-9)
    return chances, float(fraction)


def _brightness_classes(magnitudes: np.ndarray) -> np.ndarray:
    """1 for the fainter half, 2 for the next quarter and so on; 0 without a magnitude."""
    known = np.sort(magnitudes[np.isfinite(magnitudes)])
    as_bright = np.maximum(np.searchsorted(known, magnitudes, "right"), 1)
    classes = 1 + np.log2(max(len(known), 1) / as_bright).astype(int)
    return np.where(np.isfinite(magnitudes), classes, 0)
