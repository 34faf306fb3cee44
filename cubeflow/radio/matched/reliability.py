"""The probability that each peak is real."""

import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.detection.peak_odds import gaussian_peaks, reliability
from cubeflow.radio.matched.sidelobes import sidelobe_chances

_TYPICAL_KMS, _WIDTH_DEX = 150, 0.5  # a broad prior on galaxies' widths


def estimate_reliability(peaks: Table) -> Table:
    """Give the positive peaks, each with the probability `reliability` that it is real.

    The negative peaks show what the noise does. Where they are few, the tail that Gaussian noise
    predicts takes over. Peaks of both signs around a far stronger one are likely its sidelobes.

    Parameters
    ----------
    peaks : astropy.table.Table
        From `find_peaks`.
    """
    meta = peaks.meta
    if "searched_voxels" not in meta:
        raise CubeflowError("peaks must be the table that find_peaks gives, with its meta")
    sizes, widths = np.asarray(meta["sizes"]), np.asarray(meta["widths"])
    template = np.searchsorted(sizes, peaks["size"]), np.searchsorted(widths, peaks["width"])
    snr = np.asarray(peaks["snr"])
    predicted = expected_noise_peaks(meta)
    widths_prior = (
        np.exp(-0.5 * (np.log10(widths * meta["channel_kms"] / _TYPICAL_KMS) / _WIDTH_DEX) ** 2) + 1e-3
    )
    result = peaks.copy()
    result["reliability"] = reliability(
        snr, template, meta["threshold"], predicted, np.outer(sizes**-2.0, widths_prior)
    )
    result["reliability"] *= 1 - sidelobe_chances(peaks, sizes[0])
    return result[snr > 0]


def expected_noise_peaks(meta: dict) -> np.ndarray:
    """How many peaks of one sign Gaussian noise gives for each (size, width) of a search."""
    sizes, widths = np.asarray(meta["sizes"]), np.asarray(meta["widths"])
    resels = max(meta["searched_voxels"], 1) / np.outer(sizes**2, widths)
    # In simulated noise, merging overlapping maxima leaves this share of each template's.
    distinct = 0.2 * np.outer((sizes / sizes[0]) ** -0.45, (widths / widths[0]) ** 0.3)
    return distinct * gaussian_peaks(resels, meta["threshold"])
