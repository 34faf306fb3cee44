"""The level that all of a patch shares in each channel.

Offsets, steps and standing waves are told from emission by that likeness: the sky has structure.
"""

import numpy as np
from scipy import special

from cubeflow.core.numerics.robust import MAD_TO_SIGMA, first_axis_median
from cubeflow.core.numerics.smoothing import running_sum, steady
from cubeflow.radio.background.lines import with_wings
from cubeflow.radio.background.spectrum import Band, straight_baseline
from cubeflow.radio.background.tuning import ALARM, FOLLOW_UP, LINE_CONTRAST, OUTLIER, WILD

_WIDTHS = (1, 4, 16, 64)  # channels


def cloudy_segments(regions: np.ndarray) -> np.ndarray:
    """From (segment, region) means: where most of the field has structure that no baseline explains.

    The Milky Way does this, and so does a galaxy that fills the field.
    """
    cloudy, place = np.zeros(len(regions), bool), np.linspace(-1, 1, len(regions))
    regions = np.nan_to_num(regions - first_axis_median(regions.T)[:, None])
    if (regions := regions[:, regions.any(0)]).size:
        for _ in range(3):
            rest = (
                regions
                - np.vander(place, 3) @ np.linalg.lstsq(np.vander(place[~cloudy], 3), regions[~cloudy])[0]
            )
            scatter = np.median(abs(rest), 1)
            chance = 1 - special.ndtri(FOLLOW_UP) / np.sqrt(regions.shape[1])
            cloudy = with_wings(1.0 * (scatter > WILD * chance * np.median(scatter[~cloudy]))) > 0
            if cloudy.all():
                return ~cloudy
    return cloudy


def fit_level(regions: np.ndarray, shares: np.ndarray, band: Band, is_wide: bool) -> np.ndarray:
    """From the (channel, region) means. `shares` turn channels into the band's segments.

    The level is zero unless it is significant. Only in a wide field may it be more than a straight line.
    """
    with np.errstate(all="ignore"):  # blank channels and regions
        apart = regions - first_axis_median(regions.T)[:, None]
        sigma = MAD_TO_SIGMA * first_axis_median(abs(np.diff(apart, axis=0))) / np.sqrt(2)
        if (used := sigma > 0).sum() < 4:
            return np.zeros(len(regions))
        typical = np.median(sigma[used])
        # A region's own continuum is no part of the level.
        regions, sigma = (regions - first_axis_median(apart))[:, used], np.maximum(sigma[used], typical)
        middle = first_axis_median(regions.T)
        sums = [_running((regions - middle[:, None]) / sigma, width) for width in _WIDTHS]
        scatters = [MAD_TO_SIGMA * first_axis_median(abs(each).T) for each in sums]
        widening = [max(float(first_axis_median(each)), 1) for each in scatters]
        outlying = np.any(
            [OUTLIER * np.fmax(b, c) < abs(a).T for a, b, c in zip(sums, scatters, widening, strict=True)], 0
        ).T
        weights = (np.isfinite(regions) & ~outlying) / sigma**2
        level = np.where(weights.any(1), np.nansum(regions * weights, 1) / weights.sum(1), middle)
        error = (np.isfinite(regions) @ sigma**-2) ** -0.5
        line = _straight(level, error * widening[2], shares, band)
        scores, uneven = (regions - line[:, None]) / sigma, np.zeros(len(level))
        for width, each, scatter, noise in zip(_WIDTHS, sums, scatters, widening, strict=True):
            # Scatter in every channel is noise, as stripes are, only as far as it reaches below the line.
            dips = np.minimum(_running(scores, width), 0)
            noise = min(noise, max(np.sqrt(2 * np.nanmean(dips**2)), 1))
            uneven = np.fmax(uneven, _excess_rms(each / noise, scatter / noise) * noise / np.sqrt(width))
        # A cloud is positive, and its structure is a fair share of its level.
        usable = np.isfinite(level) & (
            (uneven == 0) | (level <= line) | (uneven * typical < LINE_CONTRAST / 2 * (level - line))
        )
        scores = np.nan_to_num(scores) * usable[:, None] * ~outlying
        if is_wide and _is_shared(scores, np.where(usable, (level - line) / error, 0), widening):
            return steady(np.where(usable, level, np.nan), np.where(usable, error, 1), _WIDTHS[2] // 2)[0]
    return line


def _running(scores: np.ndarray, width: int) -> np.ndarray:
    """Sums along the band, scaled to the noise of one channel."""
    good = np.isfinite(scores)
    return np.where(
        good, running_sum(np.nan_to_num(scores), width) / running_sum(1.0 * good, width) ** 0.5, np.nan
    )


def _excess_rms(scores: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Between the regions of each channel, beyond their unit noise; 0 unless it is significant."""
    spread, count = np.nansum(np.minimum(scores**2, OUTLIER**2), 1), np.isfinite(scores).sum(1)
    return np.sqrt(np.fmax(scatter**2, spread / count) - 1) * (spread > special.chdtri(count, FOLLOW_UP))


def _straight(level: np.ndarray, error: np.ndarray, shares: np.ndarray, band: Band) -> np.ndarray:
    """The straight baseline of the field's mean spectrum, on which emission is a line like any other."""
    unit = np.median(error[np.isfinite(error)]) * np.sqrt(np.median((shares**2).sum(1)))
    covered = shares @ np.isfinite(error)
    values = np.nan_to_num(shares @ np.nan_to_num(level) / covered / unit)
    coefficients = straight_baseline(values, band.weights * covered, band)[0]
    coefficients = coefficients * ((coefficients**2).sum() * covered.mean() > special.chdtri(1, FOLLOW_UP))
    return unit * coefficients @ band.spectra[: len(coefficients)]


def _is_shared(regions: np.ndarray, level: np.ndarray, widening: list[float]) -> bool:
    """Whether some stretch of the level is significant, and each quarter of the field has half its share."""
    quarters = [each.sum(1) / np.sqrt(each.shape[1]) for each in np.array_split(regions, 4, 1)]
    for width, noise in zip(_WIDTHS, widening, strict=True):
        whole, *parts = (running_sum(each, width) / (noise * np.sqrt(width)) for each in (level, *quarters))
        if ((abs(whole) > -special.ndtri(ALARM)) & ((np.sign(whole) * parts).min(0) > abs(whole) / 4)).any():
            return True
    return False
