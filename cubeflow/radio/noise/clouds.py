"""Channels that emission fills from edge to edge, as the Milky Way's does, so that no mask leaves it out."""

import numpy as np
from scipy import ndimage

from cubeflow.core.numerics.robust import first_axis_median
from cubeflow.core.numerics.smoothing import bin_map, running_sum

_PLANES, _FEWEST_REGIONS = 8, 16
_ROUGH = 2.5  # more than a beam that shrinks along the band explains


def roughness(block: np.ndarray, beam: float) -> np.ndarray:
    """For each plane of a normalised block: the variance between regions, and their number.

    It is a median, which a source that covers a part of the field hardly raises.
    """
    side, good = round(max(min(4 * beam, min(block.shape[1:]) / 6), 1.5 * beam)), np.isfinite(block)
    total, count = (
        running_sum(bin_map(each, side).reshape(len(block), -1), _PLANES).T
        for each in (np.where(good, block, np.float32(0)), good.astype("float32"))
    )
    used = (count > count.max(0) / 2) & good.any((1, 2))
    means = total / np.where(used, count, np.nan)
    return np.array([first_axis_median((means - first_axis_median(means)) ** 2 * count), used.sum(0)])


def scatter_limit(regions: np.ndarray) -> np.ndarray:
    """The most by which chance multiplies a variance from the median of so many regions."""
    return (1 + 3.5 / np.sqrt(regions)) ** 4


def cloudy_channels(z: np.ndarray, variance: np.ndarray, regions: np.ndarray, channels: int) -> np.ndarray:
    """From the `roughness` of some planes. The calmest quarter of them stands for the noise."""
    cloudy, known = np.zeros(channels, bool), regions >= _FEWEST_REGIONS
    if known.any():
        z, variance, regions = z[known].astype(int), variance[known], regions[known]
        calm = np.percentile(variance * (1 + 1.6 / np.sqrt(regions)), 25)
        cloudy[z[variance > calm * np.maximum(scatter_limit(regions), _ROUGH)]] = True
        if (wide := with_wings(cloudy))[z].mean() < 0.8:
            return wide
    return cloudy


def with_wings(lines: np.ndarray) -> np.ndarray:
    """Each run of channels, grown by half its length on either side."""
    wide = lines.copy()
    for (run,) in ndimage.find_objects(ndimage.label(lines)[0]):
        half = (run.stop - run.start) // 2
        wide[max(run.start - half, 0) : run.stop + half] = True
    return wide
