"""Join pieces into galaxies, by odds that were learnt from simulated discs and pairs."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import resources

import numpy as np
from scipy.spatial import distance

from cubeflow.radio.masking.features import brighter_first, mean_and_covariance, pair_features
from cubeflow.radio.masking.pieces import Borders, Pieces
from cubeflow.radio.masking.tuning import TUNING

Layers = list[np.ndarray]  # of a perceptron: each one's weights, with the biases as a last row
# From the pieces so far, and the one that each first piece is now in, to the log odds at each border.
Judge = Callable[[Pieces, np.ndarray], np.ndarray]


@cache
def shipped_layers() -> Layers:
    """What `python -m cubeflow.radio.masking.train.odds` wrote."""
    with resources.files(__package__).joinpath("odds.npz").open("rb") as file, np.load(file) as arrays:
        return list(arrays.values())


def log_odds(layers: Layers, features: np.ndarray) -> np.ndarray:
    """That each pair of `pair_features` is one galaxy, and not two."""
    for layer in layers[:-1]:
        features = np.maximum(features @ layer[:-1] + layer[-1], 0)
    return (features @ layers[-1][:-1] + layers[-1][-1])[:, 0].astype(float)


def learnt_odds(pieces: Pieces) -> np.ndarray:
    """The log odds of one galaxy at each border."""
    return log_odds(shipped_layers(), pair_features(pieces))


def join_pieces(pieces: Pieces, judge: Judge) -> tuple[Pieces, np.ndarray, np.ndarray]:
    """The galaxies, the galaxy of each piece, and the log odds at the borders that remain.

    Pieces that touch are joined first, and then neighbours, such as horns with a gap between them.
    The surest joins come first, so that a doubtful one is judged between nearly whole galaxies.
    """
    labels, odds = np.arange(len(pieces)), np.zeros(0)
    for only_touching in (True, False):
        pieces = pieces if only_touching else _with_gaps(pieces)
        while len(odds := judge(pieces, labels) if len(pieces.borders.first) else odds[:0]):
            if odds.max() <= 0:
                break
            step = _surest_joins(pieces, odds)
            pieces, labels = pieces.joined(step), step[labels]
    return pieces, labels, odds


def _with_gaps(pieces: Pieces) -> Pieces:
    """With a border between any two that a disc's speed could part, and the smaller's width on the sky."""
    mean, covariance = mean_and_covariance(pieces.moments, pieces.to_place)
    radius = 2 * np.sqrt(np.trace(covariance[:, 1:, 1:], axis1=1, axis2=2) / 2)  # of an even disc
    gap = distance.squareform(distance.pdist(mean[:, 1:])) - np.add.outer(radius, radius)
    speed = 2 * np.sqrt(covariance[:, 0, 0])
    gap_kms = abs(np.subtract.outer(mean[:, 0], mean[:, 0])) - np.add.outer(speed, speed)
    near = (gap <= 2 * np.minimum.outer(radius, radius)) & (gap_kms <= TUNING.widest_gap_kms)
    first, second = np.nonzero(np.triu(near, 1))
    gaps = Borders(first, second, *np.zeros((2, len(first))))
    borders = Borders(*map(np.concatenate, zip(pieces.borders, gaps, strict=True)))
    return replace(pieces, borders=borders.relabelled(np.arange(len(pieces))))


def _surest_joins(pieces: Pieces, odds: np.ndarray) -> np.ndarray:
    """New labels. A piece joins at most one brighter piece, so a faint one cannot tie two together."""
    rising = np.argsort(odds, kind="stable")
    brighter, fainter = brighter_first(pieces)[:, rising[odds[rising] >= odds.max() / 2]]
    host = np.arange(len(pieces))
    host[fainter] = brighter
    while (host != host[host]).any():
        host = host[host]
    return np.unique(host, return_inverse=True)[1]
