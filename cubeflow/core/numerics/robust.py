"""Noise estimates that sources and blanks do not spoil."""

import numpy as np

APART = 2  # voxels; resampling correlates the noise of any that are closer

MAD_TO_SIGMA = 1.4826

SIGMA_PER_DEPTH = np.sqrt(np.pi / 2)  # a Gaussian's σ over the mean of |x| in its negative half
DEPTH_SCATTER = np.sqrt(np.pi / 2 - 1)  # the relative scatter of one such |x|


def first_axis_median(values: np.ndarray) -> np.ndarray:
    """Along the first axis, ignoring NaN; several times faster than `np.nanmedian`.

    It gives no warning of blanks, which tasks could not filter safely from several threads.
    """
    ordered = np.moveaxis(values, 0, -1).copy()  # contiguous rows sort with vector instructions
    ordered.sort()
    if len(values) and np.isfinite(ordered[..., :: max(len(values) - 1, 1)]).all():  # no blanks at either end
        return (ordered[..., (len(values) - 1) // 2] + ordered[..., len(values) // 2]) / 2
    count = np.isfinite(values).sum(0)[..., None]
    low, high = (
        np.take_along_axis(ordered, np.maximum(at, 0), -1)[..., 0] for at in ((count - 1) // 2, count // 2)
    )
    return (low + high) / 2
