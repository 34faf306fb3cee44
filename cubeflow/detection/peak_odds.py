"""The odds that a peak is a source, from a mixture fitted to the peaks of both signs."""

import numpy as np
from scipy import special

# Noise peaks follow the Gaussian tail. The wider tails stand for errors in σ and for artefacts.
_WIDENINGS = np.array([1.0, 1.1, 1.3, 1.7, 2.5])
_EXPECTED = np.array([1.0, 0.5, 0.05, 0.005, 0.0])  # of the predicted number, before any negative is seen
_ABSORPTION = 14.0  # a deeper negative peak says nothing about the noise
_PRIOR_SOURCES = 0.5  # a cube is expected to hold this many before any is seen
_MARGINAL = 7.0  # brighter sources are larger, and say little of the templates that faint ones take
_ROUNDS = 40


def gaussian_peaks(resels: np.ndarray, threshold: float) -> np.ndarray:
    """The expected number of maxima of a smooth 3-D Gaussian field, from its Euler characteristic."""
    return (
        resels * (4 * np.log(2)) ** 1.5 / (2 * np.pi) ** 2 * (threshold**2 - 1) * np.exp(-(threshold**2) / 2)
    )


def reliability(
    snr: np.ndarray,
    template: tuple[np.ndarray, np.ndarray],
    threshold: float,
    predicted: np.ndarray,
    prior: np.ndarray,
    slope: float = 1.5,
    *,
    slope_weight: float = np.inf,
    mirrored: bool = False,
) -> np.ndarray:
    """The probability that each positive peak is a source.

    `template` indexes two (size, width) tables: the `predicted` number of noise peaks of one sign,
    and the `prior` share of sources. Their counts fall with `slope`, which is 1.5 if they fill space evenly.
    That slope counts for `slope_weight` sources against the one that the peaks show.
    A negative peak gets 0 or, if `mirrored`, what a positive one just like it would get.
    """
    flat = np.ravel_multi_index(template, predicted.shape)
    negative, positive = (snr < -threshold) & (snr > -_ABSORPTION), snr > 0
    counts = _noise_counts(-snr[negative], flat[negative], threshold, predicted)
    rated = positive | (negative & mirrored)
    strength, index, is_positive = abs(snr[rated]), flat[rated], positive[rated]
    tails = (_noise_tail(np.maximum(strength, threshold), threshold, each) for each in _WIDENINGS)
    noise = sum(count[index] * tail for count, tail in zip(counts, tails, strict=True))
    above = np.log(np.maximum(strength / threshold, 1))
    taper = np.exp(threshold * np.minimum(strength - threshold, 0))  # of a peak that was measured again
    chance, is_marginal = np.zeros(len(strength)), strength < _MARGINAL
    for _ in range(_ROUNDS):
        real = chance * is_positive
        fitted = (1 + real.sum() / slope_weight) / (1 / slope + real @ above / slope_weight)
        source = fitted / threshold * np.exp(-(fitted + 1) * above) * taper
        others = _PRIOR_SOURCES + np.maximum(real.sum() - real, 0)  # a peak may not vouch for itself
        expected = others * _shares(index, real * is_marginal, prior, 15)[index] * source
        chance = expected / (expected + noise)
    result = np.zeros(len(snr))
    result[rated] = chance
    return result


def _noise_tail(strength: np.ndarray, threshold: float, widening: float) -> np.ndarray:
    """The density of noise peaks, ∝ s² exp(-s² / 2) above the threshold, where s is strength / widening."""
    scaled, above = strength / widening, special.gammaincc(1.5, (threshold / widening) ** 2 / 2)
    return np.sqrt(2 / np.pi) * scaled**2 * np.exp(-(scaled**2) / 2) / widening / above


def _noise_counts(
    strength: np.ndarray, index: np.ndarray, threshold: float, predicted: np.ndarray
) -> np.ndarray:
    """The expected number of positive noise peaks by (widening, template)."""
    total, tails = predicted.sum(), np.array([_noise_tail(strength, threshold, each) for each in _WIDENINGS])
    # The allowance for errors in σ matters only while there are too few negatives to measure them.
    expected = _EXPECTED * [total, *[min(total, 20)] * 4]
    seen = expected + 0.01
    for _ in range(_ROUNDS):
        mixture = seen + expected + 1e-3
        inverse = 1 / (mixture @ tails)
        seen = mixture * (tails @ inverse)
    # One stray negative may be absorption, whereas artefacts come in numbers.
    counts = expected + seen**2 / (seen + 1.5)
    counts[0] = (4 + seen[0]) / (4 / total + 1)  # a gamma prior: the prediction is good to a half
    shares = [
        _shares(index, each * tail * inverse, predicted, 10)
        for each, tail in zip(mixture, tails, strict=True)
    ]
    return counts[:, None] * np.array(shares)


def _shares(index: np.ndarray, weights: np.ndarray, prior: np.ndarray, strength: float) -> np.ndarray:
    """Each template's share: the prior, worth `strength` peaks, tilted toward the sizes and widths seen."""
    prior = prior / prior.sum()
    shares, counts = prior.copy(), np.bincount(index, weights, prior.size).reshape(prior.shape)
    for axis in (0, 1):
        marginal, seen = prior.sum(1 - axis), counts.sum(1 - axis)
        shares *= np.expand_dims((seen + strength * marginal) / marginal, 1 - axis)
    return shares.ravel() / shares.sum()
