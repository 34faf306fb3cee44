"""The level that all of a patch shares in each channel.

Offsets, steps and standing waves are told from emission by that likeness: the sky has structure.
"""

import numpy as np
from scipy import ndimage, special

from cubeflow.core.numerics.robust import MAD_TO_SIGMA, first_axis_median
from cubeflow.core.numerics.smoothing import steady
from cubeflow.radio.background.lines import with_wings
from cubeflow.radio.background.spectrum import POLYNOMIALS, Band, straight_baseline
from cubeflow.radio.background.tuning import ALARM, FOLLOW_UP, LINE_CONTRAST, OUTLIER, WILD

_WIDTHS = (1, 4, 16, 64)  # channels


def cloudy_segments(regions: np.ndarray) -> np.ndarray:
    """From (segment, region) means: where most of the field has structure that no baseline explains.

    The Milky Way does this, and so does a galaxy that fills the field.
    """
    cloudy, powers = np.zeros(len(regions), bool), np.vander(np.linspace(-1, 1, len(regions)), POLYNOMIALS)
    regions = np.nan_to_num(regions - first_axis_median(regions.T)[:, None])
    regions = regions[:, regions.any(0)]
    for _ in range(3 if regions.size else 0):
        scatter = np.median(abs(regions - powers @ np.linalg.lstsq(powers[~cloudy], regions[~cloudy])[0]), 1)
        chance = 1 - special.ndtri(FOLLOW_UP) / np.sqrt(regions.shape[1])
        cloudy = with_wings(1.0 * (scatter > WILD * chance * np.median(scatter[~cloudy]))) > 0
        if cloudy.all():
            return ~cloudy
    return cloudy


def fit_level(regions: np.ndarray, noise: np.ndarray, band: Band, is_wide: bool) -> np.ndarray:
    """From the (channel, region) means, and each channel's relative `noise`.

    The level is zero unless it is significant. Only in a wide field may it be more than a straight line.
    """
    with np.errstate(all="ignore"):  # blank channels and regions
        apart = regions - first_axis_median(regions.T)[:, None]
        sigma = MAD_TO_SIGMA * first_axis_median(abs(np.diff(apart, axis=0))) / np.sqrt(2)
        if (used := sigma > 0).sum() < 4:
            return np.zeros(len(regions))
        regions = (regions - first_axis_median(apart))[:, used]  # a region's own continuum is no part of it
        sigma = np.outer(np.fmax(noise, 1), np.maximum(sigma[used], np.median(sigma[used])))
        middle = first_axis_median(regions.T)
        sums = _running((regions - middle[:, None]) / sigma)
        scatter = MAD_TO_SIGMA * first_axis_median(abs(sums).transpose(2, 0, 1))
        # Smoothing along the band, and stripes, widen these sums beyond what one channel's noise gives.
        widening = np.fmax(first_axis_median(scatter.T), 1)[:, None]
        outlying = (abs(sums) > OUTLIER * np.fmax(scatter, widening)[..., None]).any(0)
        weights = np.isfinite(regions) / sigma**2
        error, weights = weights.sum(1) ** -0.5, weights * ~outlying
        level = np.where(weights.any(1), np.nansum(regions * weights, 1) / weights.sum(1), middle)
        line = _straight(level, error * widening[2], band)
        scores, excess = (regions - line[:, None]) / sigma, (level - line) / error
        if not is_wide or not _is_shared(np.where(outlying, 0, scores), excess, widening):
            return line
        # A cloud is positive, and its structure is a fair share of its level. One that is fainter than the
        # troughs are deep does less harm than a gap in the level would.
        uneven = _unevenness(sums, scatter, widening, scores) * sigma.min(1)
        harmless = np.maximum(LINE_CONTRAST * (level - line), np.nanpercentile(line - level, 90)) / 2
        usable = (level <= line) | (uneven <= harmless)
        level = np.where(usable, level, np.nan)
        if not _is_shared(np.where(outlying, 0, scores) * usable[:, None], excess * usable, widening):
            return line
        return steady(level, np.where(np.isfinite(level), error, 1), _WIDTHS[2] // 2)[0]


def highest_level(means: np.ndarray, sigma: float, regions: np.ndarray) -> np.ndarray:
    """The most that each segment's level can be, from its `means` in pixels of noise `sigma`, and in regions.

    Noise and stripes are symmetric. If most segments are skewed, emission fills both the field and the band,
    and the level lies under both its faintest pixels and its faintest region.
    """
    means, regions = (each[:, np.isfinite(each).all(0)] for each in (means, regions))
    if means.size and regions.size:
        faintest, low, middle, high = np.quantile(means, special.ndtr([-2, -1, 0, 1]), 1)
        if np.median(high - middle - (1 + LINE_CONTRAST) * (middle - low)) > 0:
            # Second differences leave out what is smooth along the band.
            scatter = MAD_TO_SIGMA * np.median(abs(np.diff(regions, 2, axis=0))) / np.sqrt(6)
            emptiest = regions.min(1) - scatter * special.ndtri(1 / (1 + regions.shape[1]))
            return np.minimum(faintest + 2 * sigma, emptiest).clip(0)
    return np.full(len(means), np.inf)


def _running(scores: np.ndarray) -> np.ndarray:
    """Sums along the first axis for each of the widths, scaled to the noise of one channel."""
    good, sums = np.isfinite(scores), []
    both = np.array([np.where(good, scores, 0), good], float)
    for width in _WIDTHS:
        total, count = ndimage.uniform_filter1d(both.clip(-1e6, 1e6), width, 1, mode="constant")
        sums.append(np.where(good, total * np.sqrt(width / count), np.nan))
    return np.array(sums)


def _unevenness(
    sums: np.ndarray, scatter: np.ndarray, widening: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """The rms between the regions of each channel beyond their noise, in its unit; 0 unless significant."""
    # Scatter in every channel is noise, as stripes are, only as far as it reaches below the straight line.
    below = np.sqrt(2 * np.nanmean(np.minimum(_running(scores), 0) ** 2, (1, 2)))
    noise, count = np.minimum(widening, np.maximum(below, 1)[:, None]), np.isfinite(scores).sum(1)
    spread = np.nansum(np.minimum((sums / noise[..., None]) ** 2, OUTLIER**2), 2)
    variance = (np.fmax(scatter**2, spread / count * noise**2) - noise**2) / np.array(_WIDTHS)[:, None]
    return np.sqrt(np.where(spread > special.chdtri(count, FOLLOW_UP), variance, 0).max(0))


def _straight(level: np.ndarray, error: np.ndarray, band: Band) -> np.ndarray:
    """The straight baseline of the field's mean spectrum, on which emission is a line like any other."""
    unit = first_axis_median(error + 0 * level) * np.sqrt(np.median((band.shares**2).sum(1)))
    covered = band.shares @ np.isfinite(level)
    values = np.nan_to_num(band.shares @ np.nan_to_num(level) / covered / unit)
    coefficients = straight_baseline(values, band.weights * covered, band)[0]
    if (coefficients**2).sum() * covered.mean() < special.chdtri(1, FOLLOW_UP):
        return np.zeros(len(level))
    return unit * coefficients @ band.spectra[: len(coefficients)]


def _is_shared(regions: np.ndarray, level: np.ndarray, widening: np.ndarray) -> bool:
    """Whether some stretch of the level is significant, and each quarter of the field has half its share."""
    quarters = [np.nansum(each, 1) / np.sqrt(each.shape[1]) for each in np.array_split(regions, 4, 1)]
    whole, *parts = (_running(each) / widening for each in (level, *quarters))
    return bool(
        ((abs(whole) > -special.ndtri(ALARM)) & ((np.sign(whole) * parts).min(0) > abs(whole) / 4)).any()
    )
