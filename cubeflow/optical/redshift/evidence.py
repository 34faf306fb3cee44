"""The evidence that a spectrum holds the other lines of a redshift."""

import math

import numpy as np

from cubeflow.core.numerics.jit import jit
from cubeflow.optical.redshift.line_profiles import line_profile
from cubeflow.optical.redshift.tuning import RATIO_ODDS

MEASURABLE = 3.0  # the S/N from which a line counts as measured
EVEN_ODDS_SNR = 5.0  # at which a lone peak is about as likely real as not
SURE_SNR = 7.0  # from which a line needs no help from other lines
_STEP, _BINS = 0.5, 18  # the quadrature over a line's true S/N


@jit
def forced_fluxes(
    flux: np.ndarray,
    weights: np.ndarray,
    correlation: np.ndarray,
    kms: np.ndarray,
    lsf: np.ndarray,
    planes: np.ndarray,
    forms: np.ndarray,
    widths: np.ndarray,
) -> np.ndarray:
    """The summed flux and its error, of lines of these `widths` at `planes`; NaN where the band lacks one."""
    found = np.empty((2, len(planes)))
    for i in range(len(planes)):
        found[0, i] = found[1, i] = np.nan
        if not math.isfinite(planes[i]):
            continue
        at, width = round(planes[i]), widths[i]
        reach = math.ceil((1.2 * math.hypot(width, lsf[at]) + 0.6 * forms[i, 0]) / abs(kms[at]))
        first = max(at - reach, 0)
        velocity = np.empty(min(at + reach + 1, len(flux)) - first)
        for k in range(len(velocity)):
            velocity[k] = (first + k - planes[i]) * kms[at]
        taps = line_profile(velocity, width, lsf[at], (forms[i, 0], forms[i, 1], forms[i, 2]))
        seen = total = norm = shared = 0.0
        for k in range(len(taps)):
            share, weight = taps[k] * abs(kms[at]), weights[first + k]
            taps[k] = share * math.sqrt(weight)
            seen += share * (weight > 0)
            total += share * weight * flux[first + k]
            norm += taps[k] * taps[k]
            for lag in range(1, min(len(correlation), k + 1)):
                shared += 2 * correlation[lag] * taps[k] * taps[k - lag]
        if seen >= 0.5:
            found[0, i], found[1, i] = total / norm, math.sqrt(norm + shared) / norm
    return found


@jit
def _below(snr: float, expected: float, dex: float) -> float:
    """The prior probability that a line's true S/N is less than `snr`."""
    if snr <= 0:
        return 0
    t = math.log10(snr / expected) / (dex * math.sqrt(2))
    return 0.5 * (
        1 + (1 - RATIO_ODDS.stray) * math.erf(t) + RATIO_ODDS.stray * math.erf(t / RATIO_ODDS.stray_widening)
    )


@jit
def ratio_evidence(
    snr: np.ndarray, expected: np.ndarray, dex: np.ndarray, least: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For measured S/N and those `expected` of each (kind, line), with their scatter in dex.

    Gives the log Bayes factor of each kind against no lines, and the probability for each (kind, line)
    that the true S/N reaches the line's `least`.
    """
    evidence, lacking, measurable = np.zeros(len(expected)), np.zeros(len(expected)), np.zeros(expected.shape)
    likelihood = np.empty(_BINS)
    for line in range(len(snr)):
        if not math.isfinite(snr[line]):
            continue
        seen = max(snr[line], -2.0)  # a deeper trough is absorption, and no more against the line
        start = max(math.floor(seen / _STEP) * _STEP - 4, 0)
        for k in range(_BINS):
            likelihood[k] = math.exp(-0.5 * (start + (k + 0.5) * _STEP - seen) ** 2)
        if not start:
            likelihood[0] = math.exp(-0.5 * seen**2)
        null = math.exp(-0.5 * seen**2) + RATIO_ODDS.artefact / (1 + (max(seen, 0) / 3) ** 2) ** 2
        is_tied = dex[line] < RATIO_ODDS.tied_dex
        for kind in range(len(expected)):
            if not expected[kind, line] > 0.15 * (seen < MEASURABLE):
                continue
            total, sure = RATIO_ODDS.absent * null * (0.03 if is_tied else 1), 0.0
            low = _below(start, expected[kind, line], dex[line])
            for k in range(_BINS):
                high = _below(start + (k + 1) * _STEP, expected[kind, line], dex[line])
                total += (high - low) * likelihood[k]
                sure += (high - low) * likelihood[k] * (start + k * _STEP >= least[line])
                low = high
            if total < null and not is_tied:
                lacking[kind] += math.log(total / null)
            else:
                evidence[kind] += math.log(total / null)
            measurable[kind, line] = sure / total
    for kind in range(len(expected)):
        evidence[kind] += math.log(RATIO_ODDS.bare + (1 - RATIO_ODDS.bare) * math.exp(lacking[kind]))
    return evidence, measurable
