"""Group the runs of a mask into sources, across small gaps."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cubeflow.core.mask_runs import LEFT, RIGHT, Y, Z, join_runs


def link_runs(runs: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted union of the runs, and labels from 0 that voxels within `reach` on every axis share."""
    runs, labels, _ = join_runs(runs)
    rows, pitch = runs[:, Y].max() + reach + 1, runs[:, RIGHT].max() + reach + 1
    row = runs[:, Z].astype("int64") * rows + runs[:, Y]
    first, last = row * pitch + runs[:, LEFT], row * pitch + runs[:, RIGHT] - 1
    for dz, dy in np.ndindex(reach + 1, 2 * reach + 1):
        shift = (dz * rows + dy - reach) * pitch
        low = np.searchsorted(last, first + shift - reach)
        counts = np.searchsorted(first, last + shift + reach, "right") - low
        others = np.arange(counts.sum()) + np.repeat(low - np.cumsum(counts) + counts, counts)
        links = np.ones(len(others), bool), (np.repeat(labels, counts), labels[others])
        labels = connected_components(coo_array(links, (labels.max() + 1,) * 2), directed=False)[1][labels]
    return runs, labels
