"""The probability that each peak is real."""

import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.detection.peak_odds import gaussian_peaks, reliability
from cubeflow.radio.matched.bank import PEAK
from cubeflow.radio.matched.sidelobes import BEYOND_NOISE, sidelobe_chances

_TYPICAL_KMS, _WIDTH_DEX = 150, 0.5  # a broad prior on galaxies' widths
_SLOPE_WEIGHT = 10  # sources; a nearby group or a deep field has other counts than an evenly filled space
_NOISE_PEAKS = 300  # enough to give the classifier's zero point to a tenth


def estimate_reliability(peaks: Table) -> Table:
    """Give the positive peaks, each with the probability `reliability` that it is real.

    The negative peaks show what the noise does. Where they are few, the tail that Gaussian noise
    predicts takes over. Peaks of both signs around a far stronger one are likely its sidelobes.

    Parameters
    ----------
    peaks : astropy.table.Table
        From `find_peaks`.

    Returns
    -------
    astropy.table.Table
        Its `meta["noise_peaks"]` holds the faint negative peaks that are most like sources, against which
        `classify_peaks` calibrates itself.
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
    prior = np.outer(sizes**-2.0, widths_prior)
    result["reliability"] = reliability(
        snr, template, meta["threshold"], predicted, prior, slope_weight=_SLOPE_WEIGHT, mirrored=True
    )
    result["reliability"] *= 1 - sidelobe_chances(peaks, sizes[0])
    faint = result[(snr < 0) & (snr > -BEYOND_NOISE)]
    faint = faint[np.argsort(-faint["reliability"], kind="stable")[:_NOISE_PEAKS]]
    result.meta["noise_peaks"] = np.column_stack([np.asarray(faint[name], float) for name in PEAK])
    return result[snr > 0]


def expected_noise_peaks(meta: dict) -> np.ndarray:
    """How many peaks of one sign Gaussian noise gives for each (size, width) of a search."""
    sizes, widths = np.asarray(meta["sizes"]), np.asarray(meta["widths"])
    resels = max(meta["searched_voxels"], 1) / np.outer(sizes**2, widths)
    # In simulated noise, merging overlapping maxima leaves this share of each template's.
    distinct = 0.2 * np.outer((sizes / sizes[0]) ** -0.45, (widths / widths[0]) ** 0.3)
    return distinct * gaussian_peaks(resels, meta["threshold"])
