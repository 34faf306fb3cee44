"""Fit one absorption line in a cutout, and judge it against its surroundings.

An absorber is a compact source on the sky, and one or more Gaussians along the spectrum. Its rivals are the
residuals of continuum sources, which recur along the same spectrum, and sidelobes, stripes and interference,
which recur on the sky in the same channels. So the line must stand out from the scatter in both directions.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from cubeflow.core.numerics.correlation import convolved, window_variance
from cubeflow.core.numerics.filters import FWHM, gaussian_image, squared_distances
from cubeflow.core.numerics.fitting import fit_shape
from cubeflow.core.numerics.robust import MAD_TO_SIGMA

SIGNIFICANT = 5.0  # σ: for a further component, a size above the beam's, or a continuum
_MOST_COMPONENTS = 5
_DEEPEST = 0.985  # a quantile of the dips around a line
_CORE = 0.01  # of its peak: where a line's profile or a source's image ends
_RING = (0.1, 0.005)  # the beam's response at the inner and outer edge: 0.9 to 1.4 beams from its centre
_RING_BEAMS = 7  # around it


class Cutout(NamedTuple):
    """The voxels around a negative peak, with their noise."""

    values: np.ndarray  # (z, y, x), without the background, and 0 where blank
    weights: np.ndarray  # 1 / σ², and 0 where blank
    beam: np.ndarray  # its covariance in pixels²
    sky_correlation: np.ndarray
    spectral_correlation: np.ndarray

    def image(self, centre: np.ndarray, size: float) -> np.ndarray:
        """A source of peak 1, `size` beams across."""
        rows, columns = (np.arange(n) - at for n, at in zip(self.values.shape[1:], centre, strict=True))
        return np.exp(-0.5 * squared_distances(self.beam * size**2, rows, columns))

    def above_ring(self, centre: np.ndarray) -> "Cutout":
        """Less the level of the ring around a place in each channel, such as a galaxy's own emission."""
        image = self.image(centre, 1)
        ring = (image < _RING[0]) & (image > _RING[1])
        level = (self.values * self.weights)[:, ring].sum(1) / (self.weights[:, ring].sum(1) + 1e-30)
        return self._replace(
            values=self.values - level[:, None, None] * (image > _RING[1]) * (self.weights > 0)
        )

    def spectrum(self, image: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That source's peak in each channel by least squares, and the inverse of its error."""
        near = image > _CORE
        weighted = self.weights[:, near] * image[near]
        total = weighted @ image[near]
        peak = (weighted * values[:, near]).sum(1) / np.where(total > 0, total, 1)
        return peak, np.sqrt(total / self.sky_gain(image))

    def sky_gain(self, image: np.ndarray) -> float:
        """By how much the noise's correlation on the sky raises the variance of a sum with these weights."""
        return float((convolved(image, self.sky_correlation) * image).sum() / (image**2).sum())

    def spectral_gain(self, profile: np.ndarray) -> float:
        """Likewise along the spectrum."""
        ends = np.array(0), np.array(len(profile))
        return float(window_variance(profile, self.spectral_correlation, *ends) / (profile @ profile))

    def narrow_band(self, profile: np.ndarray) -> np.ndarray:
        """The signal-to-noise ratio of a line with this profile, in each pixel."""
        near = profile > _CORE * profile.max()
        weighted = self.weights[near] * profile[near, None, None]
        variance = np.tensordot(profile[near], weighted, 1) * self.spectral_gain(profile)
        return -(weighted * self.values[near]).sum(0) / np.sqrt(np.where(variance > 0, variance, np.inf))


class AbsorptionLine(NamedTuple):
    """A fitted line. Places are in the cutout's pixels."""

    centre: np.ndarray  # (y, x)
    size: float  # in beams
    depth: np.ndarray  # (z,): the model's depth at the centre, which is positive
    snr: float  # against the noise model
    excess: float  # the scatter of the surroundings, over the noise model's; at least 1


def fit_absorber(cutout: Cutout, place: np.ndarray, width: float) -> AbsorptionLine:
    """From the (z, y, x) and the width in channels of a negative peak."""
    centre, size = place[1:], 1.0
    depth = _gaussian(len(cutout.values), place[0], np.log(max(width / FWHM, 0.5)))
    for _ in range(2):  # the place and the profile each improve the other
        centre, size = _fit_image(cutout, cutout.narrow_band(depth), centre)
        peak, inverse = cutout.spectrum(image := cutout.image(centre, size), cutout.values)
        if not (fitted := _fit_profile(cutout, -peak, inverse, place[0], width)).any():
            return AbsorptionLine(centre, size, depth, 0.0, 1.0)
        depth = fitted
    snr = np.linalg.norm(depth * inverse) / np.sqrt(cutout.spectral_gain(depth * inverse))
    along = _scatter_along_spectrum(cutout, -peak * inverse, depth, inverse > 0)
    return AbsorptionLine(
        centre, size, depth, float(snr), max(1, along, _scatter_on_sky(cutout, depth, image, size))
    )


def _gaussian(length: int, centre: float, log_sigma: float) -> np.ndarray:
    return np.exp(-0.5 * ((np.arange(length) - centre) / np.exp(log_sigma)) ** 2)


def _fit_image(cutout: Cutout, snr: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, float]:
    """The centre, and the size if it is significantly above the beam's."""
    near, reach = cutout.image(start, 2) > _CORE, np.sqrt(np.diag(cutout.beam))
    data = snr[near] / np.sqrt(cutout.sky_gain(cutout.image(start, 1)))
    _, (y, x, log_size), errors = fit_shape(
        lambda p: cutout.image(p[:2], np.exp(p[2]))[near],
        data,
        first := np.array([*start, 0]),
        (first, np.array([*2 * reach, 0.3])),
        np.array([*reach / 2, 0.2]),
        np.ones((1, len(data))),  # a galaxy around the absorber adds a level
    )
    return np.array([y, x]), float(np.exp(log_size)) if log_size > SIGNIFICANT * errors[2] else 1.0


def _fit_profile(
    cutout: Cutout, depth: np.ndarray, inverse: np.ndarray, z: float, width: float
) -> np.ndarray:
    """A sum of Gaussians: the first near `z`, and others while the rest shows one that touches the line."""
    length = len(depth)
    start, components = np.array([z, np.log(max(width / FWHM, 0.5))]), list[np.ndarray]()
    baseline = np.vander(np.linspace(-1, 1, length), 2).T * inverse
    profile = np.zeros(length)
    for _ in range(_MOST_COMPONENTS):
        shapes = np.array([*components, _fit_gaussian(depth, inverse, start, components, baseline)])
        amplitudes = np.linalg.lstsq(np.vstack([shapes * inverse, baseline]).T, depth * inverse)[0]
        if (amplitudes[: len(shapes)] <= 0).any():
            break
        components, profile = list(shapes), amplitudes[: len(shapes)] @ shapes
        rest = (depth - profile) * inverse - amplitudes[len(shapes) :] @ baseline
        touching = ndimage.binary_dilation(
            profile > _CORE * profile.max(), iterations=max(round(width / 2), 1)
        )
        trials = [
            (_filtered(cutout, rest, sigma) * touching, sigma)
            for sigma in np.exp(start[1]) * np.array([0.4, 1, 2.5])
        ]
        snr, sigma = max(trials, key=lambda trial: trial[0].max())
        if snr.max() < SIGNIFICANT:
            break
        start = np.array([snr.argmax(), np.log(sigma)])
    return profile


def _fit_gaussian(
    depth: np.ndarray, inverse: np.ndarray, start: np.ndarray, others: list[np.ndarray], baseline: np.ndarray
) -> np.ndarray:
    sigma = np.exp(start[1])
    _, best, _ = fit_shape(
        lambda p: _gaussian(len(depth), *p) * inverse,
        depth * inverse,
        start,
        (start, np.array([2 * sigma, 1])),
        np.array([sigma / 2, 0.3]),
        np.vstack([baseline, *(each * inverse for each in others)]),
    )
    return _gaussian(len(depth), best[0], max(best[1], np.log(0.4)))  # a channel is about this wide


def _filtered(cutout: Cutout, snr: np.ndarray, sigma: float) -> np.ndarray:
    """The signal-to-noise ratio of a Gaussian line at each channel."""
    reach = round(3 * sigma) + 1
    taps = _gaussian(2 * reach + 1, reach, np.log(sigma))
    return ndimage.correlate1d(snr, taps / np.sqrt(taps @ taps * cutout.spectral_gain(taps)), mode="constant")


def _scatter_along_spectrum(cutout: Cutout, snr: np.ndarray, depth: np.ndarray, valid: np.ndarray) -> float:
    """Of the signal-to-noise ratio that a like line would have in the other channels."""
    line = depth > _CORE * depth.max()
    filtered = _filtered(cutout, np.where(line, 0, snr), depth.sum() / depth.max() / np.sqrt(2 * np.pi))
    others = filtered[valid & ~line]
    return MAD_TO_SIGMA * float(np.median(abs(others))) if len(others) else np.inf


def _scatter_on_sky(cutout: Cutout, depth: np.ndarray, image: np.ndarray, size: float) -> float:
    """Of the signal-to-noise ratio of a like source in the same channels, once this one is taken out.

    It is judged by the deepest few per cent, which a second absorbed lobe does not fill, and by how uneven
    the ring around the source is. Beside a sidelobe that ring holds the main beam, and a streak crosses it.
    """
    snr, valid = cutout.narrow_band(depth), cutout.weights.any(0)
    snr = np.where(valid, snr - image * (snr * image).sum() / (image**2 * valid).sum(), 0)
    taps = gaussian_image(cutout.beam * size**2, round(3 * size * np.sqrt(cutout.beam.max())))
    filtered = convolved(snr, taps / np.sqrt((taps**2).sum() * cutout.sky_gain(taps)))
    ring = snr[valid & (image < _RING[0]) & (image > _RING[1])]
    unevenness = ring.std() / np.sqrt(_RING_BEAMS) if len(ring) else 0.0  # the error of its mean
    return float(max(np.quantile(filtered[valid], _DEEPEST) / special.ndtri(_DEEPEST), unevenness))
