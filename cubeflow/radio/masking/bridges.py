"""Join the two horns of one galaxy, when the emission between them is too faint for the clip."""

from functools import partial

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import bounds, paint, to_runs
from cubeflow.core.numerics.correlation import window_variance
from cubeflow.core.numerics.moments import Sums
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import beam_pixels

_SLOWEST_KMS, _FASTEST_KMS = 90, 650  # between the horns; a slower disc's line has one peak
_FARTHEST = 2.5  # between the horns on the sky, in their mean extent
_MOST_BEAMS = 40
_ABSORPTION = 6  # σ in one cell
_UNEQUAL = 2.2  # the largest ratio of the horns' signal-to-noise ratios
_PRIOR_ODDS = 2.0  # in log, that two masks on one line of sight are one galaxy


def find_bridges(
    cells: Voxels, grid: Grid, runs: np.ndarray, labels: np.ndarray, snr: np.ndarray, channel_kms: float
) -> list[np.ndarray]:
    """The runs of a tube between each pair of masks that are more likely one galaxy than two."""
    boxes, beam = bounds(runs, labels), beam_pixels(grid.beam)
    volume = np.bincount(labels, runs[:, 3] - runs[:, 2])
    places = [runs[:, 0], runs[:, 1], (runs[:, 2] + runs[:, 3] - 1) / 2]
    centres = np.column_stack([np.bincount(labels, (runs[:, 3] - runs[:, 2]) * at) / volume for at in places])
    extent = np.diff(boxes, axis=1)[:, 0, 1:].mean(1)
    reach = np.array([_FASTEST_KMS / channel_kms / grid.factors[0], *[_MOST_BEAMS * beam] * 2])
    by_label, pairs = np.split(runs[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))), []
    for pair in sorted(KDTree(centres / reach).query_pairs(1, p=np.inf)):
        low, high = sorted(pair, key=lambda label: centres[label, 0])
        apart = np.hypot(*(centres[high] - centres[low])[1:]) / extent[[low, high]].mean()
        kms = (centres[high, 0] - centres[low, 0]) * channel_kms * grid.factors[0]
        if kms < _SLOWEST_KMS:
            continue
        in_turn = boxes[low, 1, 0] <= centres[high, 0] and boxes[high, 0, 0] >= centres[low, 0] + 1
        if in_turn and apart < _FARTHEST and snr[[low, high]].max() < _UNEQUAL * snr[[low, high]].min():
            horns = np.concatenate([by_label[low], by_label[high]])
            pairs.append((centres[[low, high]], extent[[low, high]].min() / 2, _prior(apart, kms), horns))
    cutouts = [_around(ends, radius).clip(Box.whole(grid.shape)) for ends, radius, _, _ in pairs]
    return cells.map("bridge", partial(_bridge, grid), cutouts, pairs)


def _prior(apart: float, kms: float) -> float:
    """The log odds of one galaxy, which fall as the pair outgrows its own size or a typical disc's speed."""
    return _PRIOR_ODDS - 6 * np.log(max(apart, 1)) - (max(kms - 330, 0) / 110) ** 2


def _radius(ends: np.ndarray, radius: float, share: np.ndarray | float) -> np.ndarray:
    """Between its horns a ring's emission lies off the major axis, so the tube bulges."""
    return np.hypot(0.7 * radius, 0.3 * np.hypot(*np.diff(ends, axis=0)[0, 1:]) * np.sin(np.pi * share))


def _around(ends: np.ndarray, radius: float) -> Box:
    pad = np.array([0, 1, 1]) * _radius(ends, radius, 0.5)
    return Box.of(np.floor(ends.min(0) - pad), np.ceil(ends.max(0) + pad) + 1)


def _bridge(
    grid: Grid, read: ReadBox, box: Box, pair: tuple[np.ndarray, float, float, np.ndarray]
) -> np.ndarray:
    ends, radius, prior, runs = pair
    z, y, x = np.ogrid[box.slices]
    share = np.clip((z - ends[0, 0]) / (ends[1, 0] - ends[0, 0]), 0, 1)
    path = [ends[0, axis] + (ends[1, axis] - ends[0, axis]) * share for axis in (1, 2)]
    tube = np.hypot(y - path[0], x - path[1]) <= _radius(ends, radius, share)
    horns = np.zeros(box.shape, "int32")
    paint(runs, np.ones(len(runs), "int32"), box.start, horns)
    values, ones = read(box), np.ones(box.shape, "float32")
    gap, within = (Sums.of(values, ones, tube & part, grid.covariance) for part in (horns == 0, horns > 0))
    channels = slice(box.start[0] * grid.factors[0], box.stop[0] * grid.factors[0])
    weights = grid.weights[channels]
    weights = weights * np.repeat(np.sqrt(gap.variance), grid.factors[0])[: len(weights)]
    sigma = np.sqrt(window_variance(weights, grid.spectral_correlation, np.array(0), np.array(len(weights))))
    # A disc's spectrum stays near a third of its horns' level between them.
    open_planes = (tube & (horns == 0)).sum() / tube.sum() * box.shape[0]
    level = within.spectrum.sum() / max(box.shape[0] - open_planes, 1) / 3
    expected, seen = (value / max(sigma, 1e-30) for value in (level * open_planes, gap.spectrum.sum()))
    # The gap is the part that failed the clip, so it may be much fainter. Any 7σ bridge will do.
    levels = np.minimum(expected / np.array([1, 2, 4]), 7)
    evidence = special.logsumexp(levels * seen - levels**2 / 2, b=1 / len(levels))
    odds = evidence + prior
    # Absorption against the galaxy's own nucleus hides the bridge, and ties the two sides together.
    cell_sigma = np.sqrt(grid.covariance.max()) / grid.gains(1)[box.slices[0], None, None].clip(1e-9)
    absorbed = (tube & (values < -_ABSORPTION * cell_sigma)).any()
    return to_runs(tube & (odds > 0 or absorbed), box.start)
