"""The baseline of one spectrum: none, straight, or with as many wiggles as the spectrum shows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage, special
from scipy.optimize import isotonic_regression

from cubeflow.radio.background.lines import find_lines, fit_between_lines, with_wings
from cubeflow.radio.background.tuning import BASELINE_COST, FILLED_BAND_KMS, FOLLOW_UP, LINE_COST, OUTLIER

POLYNOMIALS = 3  # the first modes, since cosines are slow to add up to a slope or a bow
_STRAIGHT = 2
_ROUNDS = 3


@dataclass(frozen=True)
class Band:
    """The segments of a band that hold data, and orthonormal modes over them, from smooth to rough."""

    modes: np.ndarray  # (mode, segment)
    spectra: np.ndarray  # (mode, channel), whose means over the segments are `modes`
    shares: np.ndarray  # (segment, channel), which turn channels into the means of segments
    centres: np.ndarray  # of the segments, from 0 to 1
    weights: np.ndarray  # of the segments, near 1
    widest: int  # segments; of a line
    may_be_filled: bool  # by one line

    @classmethod
    def of(cls, shares: np.ndarray, weights: np.ndarray, channel_kms: float, widest_kms: float) -> Self:
        count, channels = shares.shape
        centres = shares @ np.arange(channels)
        # The cosines run on through a gap in the band as if it were not there.
        knots = np.r_[1.5 * centres[0] - centres[1] / 2, centres, 1.5 * centres[-1] - centres[-2] / 2]
        phase = np.interp(np.arange(channels), knots, np.r_[0, np.arange(count) + 0.5, count]) / count
        spectra = np.cos(np.pi * np.outer(np.arange(count), phase), dtype="float32").astype(float)
        spectra[:POLYNOMIALS] = np.linspace(-1, 1, channels) ** np.arange(POLYNOMIALS)[:, None]
        modes, mixing = np.linalg.qr(shares @ spectra.T)
        segment_kms = channel_kms * np.median(np.diff(centres))
        widest, may_be_filled = round(widest_kms / segment_kms), count * segment_kms < FILLED_BAND_KMS
        spectra = np.linalg.inv(mixing.T) @ spectra
        return cls(
            modes.T.copy(), spectra, shares, centres / channels, weights, max(widest, 1), may_be_filled
        )


class Baseline(NamedTuple):
    """Of a spectrum with unit noise."""

    coefficients: np.ndarray  # of the band's modes
    free: np.ndarray  # the segments without a line
    inflation: float  # of the error of a narrow line, by that of the baseline under it


def straight_baseline(
    values: np.ndarray, weights: np.ndarray, band: Band
) -> tuple[np.ndarray, np.ndarray, float]:
    """The best of no baseline, a level and a slope: its coefficients, its lines' signs, and its cost."""
    signs, least = find_lines(values, weights, band.widest)
    best = np.zeros(0)
    for count in range(1, 2 if band.may_be_filled else _STRAIGHT + 1):
        coefficients, lines, cost = fit_between_lines(values, weights, band.modes[:count], band.widest)
        # Where lines and their wings may fill the band, what looks like a level may be those wings.
        is_filled = band.may_be_filled or with_wings(np.maximum(lines, 0)).all()
        cost += np.log1p(coefficients**2).sum() + BASELINE_COST * count + LINE_COST * is_filled
        if cost < least:
            best, signs, least = coefficients, lines, cost
    return best, signs, least


def fit_baseline(values: np.ndarray, weights: np.ndarray, band: Band) -> Baseline | None:
    """None if lines and noise explain the spectrum.

    A baseline wiggles if it has more power between the lines than noise has. Strong wiggles pass for lines
    themselves. They need to be unlike a galaxy, and to be the cheaper explanation.
    """
    straight, signs, cost = straight_baseline(values, weights, band)
    rest, free = values - straight @ band.modes[: len(straight)], (with_wings(signs) == 0) & (weights > 0)
    if not band.may_be_filled:
        between = rest * free / np.sqrt(max(free.mean(), 1e-9))
        least = FOLLOW_UP**0.5 if len(straight) else FOLLOW_UP  # wiggles are likelier on known continuum
        if chance_of((band.modes @ (between * np.sqrt(weights))) ** 2) < least:
            starts, cost = [(between, LINE_COST), (rest, LINE_COST), (rest, 0)], np.inf
        else:
            starts = [(rest, LINE_COST), (rest, 0)] * _is_unlike_a_galaxy(rest, signs, weights, band.widest)
        fits = [_wiggly(values, guess * (weights > 0), least, weights, band) for guess, least in starts]
        if fits and (best := min(fits, key=lambda fit: fit[1]))[1] + 2 * LINE_COST < cost:
            return best[0]
    if not len(straight):
        return None
    coefficients = np.pad(straight, (0, len(values) - len(straight)))
    return Baseline(coefficients, free if free.any() else signs == 0, np.sqrt(1 + 3 / max(free.sum(), 1)))


def _is_unlike_a_galaxy(values: np.ndarray, signs: np.ndarray, weights: np.ndarray, widest: int) -> bool:
    """Whether lines have more troughs or crests than a galaxy's, or join into one that is too wide."""
    joined = np.bincount(ndimage.label(signs)[0])[1:].max(initial=0)
    troughs, crests = _crests(-values * abs(signs)), _crests(values - np.average(values, weights=weights))
    return bool(troughs > 1 or crests > 2 or joined > widest)


def _crests(values: np.ndarray) -> int:
    """How many stretches above zero reach 3σ."""
    labels, _ = ndimage.label(values > 0)
    return int((np.bincount(labels, values)[1:] > 3 * np.sqrt(np.bincount(labels)[1:])).sum())


def mode_counts(count: int) -> np.ndarray:
    """How many of the smoothest modes to test together."""
    return 2 ** np.arange(max(int(np.log2(count)), 1))


def chance_of(power: np.ndarray) -> float:
    """That noise gives so much power in the first few modes, or in any one."""
    counts = mode_counts(len(power))
    together = special.chdtrc(counts, np.cumsum(power)[counts - 1]).min() * len(counts)
    return float(min(together, special.chdtrc(1, power.max()) * len(power)))


def _standing_wave(values: np.ndarray, band: Band) -> np.ndarray:
    """The cosine and the sine of the period that stands out from its neighbours; no rows if none does."""
    power = (band.modes @ values) ** 2
    around = np.maximum(ndimage.median_filter(power, 15, mode="mirror") / special.chdtri(1, 0.5), 1)
    mode = POLYNOMIALS + np.argmax((power / around)[POLYNOMIALS:])
    if power[mode] < around[mode] * OUTLIER**2:
        return np.zeros((0, len(values)))
    # Gaps in the band raise the number of cycles from end to end.
    cycles = np.arange(mode - 2, (mode + 2) / (len(values) * np.diff(band.centres).min()), 0.05) / 2
    waves, rough = np.exp(2j * np.pi * np.outer(cycles, band.centres)), band.modes[mode // 2 :]
    best = waves[abs(waves @ (rough @ values @ rough)).argmax()]
    return np.array([best.real, best.imag]) * np.sqrt(2 / len(values))


def _wiggly(
    values: np.ndarray, guess: np.ndarray, least: float, weights: np.ndarray, band: Band
) -> tuple[Baseline, float]:
    """A Gaussian process, fitted without the lines that stand out from its own wiggles, and its cost.

    The variances of its modes are the likeliest that fall with roughness, and come first from a `guess`.
    A line raises those and hides itself, so the first round may ask only `least` of the strongest.
    """
    for _ in range(_ROUNDS):
        wave = _standing_wave(guess, band)
        rough = band.modes[_STRAIGHT:]
        steps = np.diff(wave).T  # in which the slow wiggles hardly count
        amplitudes = np.linalg.lstsq(steps, np.diff(guess))[0] if len(wave) else np.zeros(0)
        falling = isotonic_regression((rough @ (guess - amplitudes @ wave)) ** 2, increasing=False).x - 1
        straight = np.maximum((band.modes[:_STRAIGHT] @ values) ** 2, max(falling[0], 1))
        variances = np.r_[straight, falling, [amplitudes @ amplitudes] * len(wave)]
        shapes, variances = np.concatenate([band.modes, wave])[variances > 0], variances[variances > 0]
        # Woodbury's identity gives the inverse of the covariance of noise and baseline together.
        weighted = shapes * weights
        posterior = weighted @ shapes.T + np.diag(1 / variances)
        whole = np.diag(weights) - weighted.T @ np.linalg.solve(posterior, weighted)
        free, precision = _without_lines(values, whole, weights > 0, band.widest // 2 + 1, least)
        fitted = (variances * (shapes @ (precision @ values))) @ shapes
        guess, least = np.where(free, values, fitted), LINE_COST
    pairs = (np.diag(whole)[1:] + np.diag(whole, 1))[weights[1:] > 0]
    inflation = np.sqrt(max(np.median(weights[weights > 0]) / np.median(pairs), 1))
    cost = values @ precision @ values - np.linalg.slogdet(precision[free][:, free])[1]
    cost += np.log(weights[free]).sum() + find_lines(values - fitted, weights * ~free, band.widest)[1]
    return Baseline(band.modes @ fitted, free, inflation), cost


def _without_lines(
    values: np.ndarray, precision: np.ndarray, free: np.ndarray, widest: int, least: float
) -> tuple[np.ndarray, np.ndarray]:
    """Leave out the most significant window until none is. Gives what is left, and its precision matrix."""
    count = len(values)
    start, stop = np.nonzero(np.tri(count + 1, k=widest, dtype=bool) & ~np.tri(count + 1, dtype=bool))
    while free.mean() > 0.5:
        sums = np.r_[0, np.cumsum(precision @ values)]
        table = np.pad(precision.cumsum(0).cumsum(1), (1, 0))
        variance = table[stop, stop] + table[start, start] - 2 * table[start, stop]
        scores = (sums[stop] - sums[start]) ** 2 / np.where(variance > 1e-9, variance, np.inf)
        if scores[best := scores.argmax()] < least:
            break
        least = LINE_COST
        line = (with_wings(np.repeat([0.0, 1, 0], np.diff([0, start[best], stop[best], count]))) > 0) & free
        shared = precision[line]
        precision, free = precision - shared.T @ np.linalg.pinv(shared[:, line]) @ shared, free & ~line
    return free, precision
