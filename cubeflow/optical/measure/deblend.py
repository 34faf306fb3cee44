"""Take each source's light out of its neighbours' spectra.

A spectrum that is weighted by profile i holds Σ M[i, j] × flux[j], where M[i, j] = Σ w pᵢ pⱼ / Σ w pᵢ².
Solving that in each plane, with that plane's weights w, is the same as fitting all the profiles together.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import spatial

from cubeflow.optical.measure.sites import Sites
from cubeflow.optical.measure.tuning import EXTRACTION
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.tuning import RIDGE


class Overlaps(NamedTuple):
    """Which sources blend, by their rows."""

    shares: list[dict[int, float]]  # M[i, j] in the middle of the band, for each source's neighbours j
    same: np.ndarray  # the first source that each cannot be told from: mostly itself

    @classmethod
    def none(cls, count: int) -> "Overlaps":
        return cls([{} for _ in range(count)], np.arange(count))


def overlaps(noise: OpticalNoise, sites: Sites) -> Overlaps:
    """Of the sources that share `planes`. One that repeats another is nobody's neighbour."""
    (shares, same), count = Overlaps.none(len(sites)), min(EXTRACTION.most_neighbours + 1, len(sites))
    if count < 2:
        return Overlaps(shares, same)
    places, weights = sites.centre * noise.stretch, np.nan_to_num(noise.field**-2.0)
    distances, nearest = spatial.KDTree(places).query(places, count)
    first, last = sites.planes.T
    reached = (first[nearest] <= last[:, None]) & (last[nearest] >= first[:, None])
    reached &= distances < sites.size[:, None] + EXTRACTION.wings * sites.size[nearest]
    reached &= nearest != same[:, None]
    seeing = [float(value) for value in noise.moffat(noise.shape[0] // 2)]
    for at in np.flatnonzero(reached.any(1)).tolist():
        others, stamp = nearest[at, reached[at]].tolist(), sites.stamp[at]
        own, *images = (sites.image(k, noise.sampling, seeing[0], seeing[1], stamp) for k in (at, *others))
        taps = own * weights[*map(slice, *stamp)]
        shares[at] = dict(
            zip(others, np.tensordot(images, taps) / (np.sum(own * taps) + 1e-300), strict=True)
        )
        # M[i, j] × M[j, i] is the squared correlation of two profiles.
        alike = [k for k, m in shares[at].items() if m * shares[k].get(at, 0) > EXTRACTION.inseparable]
        same[at] = same[min(alike, default=at)]
    return Overlaps([{k: m for k, m in row.items() if same[k] == k} for row in shares], same)


def unmix(
    group: list[int], sums: np.ndarray, crossed: Mapping[tuple[int, int], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The flux and the error by plane of a group's first source, fitted with the others.

    `sums` is (Σ w p data or Σ w p², source, plane), and `crossed` holds Σ w pᵢ pⱼ over the stamp of i.
    """
    norms = np.where(sums[1, group] > 0, sums[1, group], np.nan)
    blended, own = sums[0, group] / norms, np.eye(len(group))[:, :1]
    if len(group) == 1:
        return blended[0], norms[0] ** -0.5
    mixing = np.zeros((len(group), len(group), norms.shape[1]))
    for (i, row), (j, column) in ((one, other) for one in enumerate(group) for other in enumerate(group)):
        mixing[i, j] = 1 + RIDGE if i == j else crossed.get((row, column), 0) / norms[i]
    taps = np.linalg.solve(np.nan_to_num(mixing.T), own[None])[..., 0].T  # the first row of each inverse
    return np.sum(taps * np.nan_to_num(blended), 0) + 0 * norms[0], np.sqrt(np.maximum(taps[0], 1) / norms[0])
