"""A source's position, widths and shape. Their errors are the scatter over draws of the cube's noise."""

from typing import TYPE_CHECKING

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import beam_on_sky
from cubeflow.core.numerics.moments import Sums, image_moments, line_widths, sky_noise, spectral_noise
from cubeflow.radio.measure.disc import disc_shape, ellipse
from cubeflow.radio.measure.tuning import MOST_SMOOTHING, OUTLINE, PEAK_SNR

if TYPE_CHECKING:
    from cubeflow.radio.measure.sources import Photometer

DRAWS = 48
_IMAGE_PIXELS = 2**22  # in all the draws of one source; a giant gets fewer
_FULL_TURNS = {"pa": 360, "ell_pa": 180}


def drawn_parameters(
    photometer: "Photometer", sums: Sums, box: Box, to_sky: np.ndarray, flux: float
) -> dict[str, float]:
    """Those columns, each with its error."""
    noise, sigma, rng = (
        photometer.noise,
        np.sqrt(sums.variance),
        np.random.default_rng([*box.start, *box.stop]),
    )
    # The first draw is the measurement itself.
    count = int(np.clip(_IMAGE_PIXELS // sums.image.size, 8, DRAWS))
    noisy = (np.arange(count) > 0)[:, None]
    jitter = sigma * noisy * spectral_noise(len(sigma), noise.spectral_correlation, (3, count), rng)
    spectra = sums.spectrum + jitter[0]
    along_z = photometer.total_variance(sigma) / sums.variance.sum()
    maps = sky_noise(box.shape[1:], noise.sky_correlation, count, rng) * np.sqrt(
        along_z * sums.image_variance
    )
    centroid, covariance = image_moments(sums.image + maps * noisy[..., None])
    z = spectra @ np.arange(len(sigma)) / spectra.sum(1)
    draws = dict(zip("zyx", np.column_stack([z, centroid]).T + np.array(box.start)[:, None], strict=True))

    middle = int(np.clip(np.nan_to_num(z[0]), 0, len(sigma) - 1)) + box.start[0]
    step = photometer.channel_kms[middle]
    width = sums.spectrum.sum() / sums.spectrum.max()
    needed = (PEAK_SNR * np.median(sigma) / sums.spectrum.max()) ** 2 / (2 * np.sqrt(np.pi))
    smoothing = float(np.clip(np.nan_to_num(min(needed, MOST_SMOOTHING * width)), 0, len(sigma)))
    smoothing *= needed > 0.3  # a narrower Gaussian has no weight beyond one channel
    draws |= {
        name: abs(step) * line_widths(spectra, smoothing, level)
        for name, level in (("w20", 0.2), ("w50", 0.5))
    }

    # Σ flux × (z - centre) × (position - centre) points along the major axis, whatever the beam.
    offsets = np.arange(len(sigma)) - z[0]
    gradient = offsets @ (sums.centres - np.outer(sums.spectrum, centroid[0]))
    arms = np.indices(box.shape[1:]) - centroid[0, :, None, None]
    lever = np.einsum("nyx,iyx->ni", maps, arms).std(0) / np.sqrt(photometer.total_variance(sigma))
    gradient = gradient + (jitter[1:] @ offsets).T * lever
    to_sky = to_sky[:, ::-1]
    draws |= ellipse(covariance := to_sky @ covariance @ to_sky.T)
    covariance = covariance - beam_on_sky(*photometer.beams[middle])
    mass = flux * photometer.density[middle] * spectra.sum(1) / sums.spectrum.sum()
    draws |= disc_shape(covariance, np.sign(step) * gradient @ to_sky.T, mass)
    draws["east"], draws["north"] = to_sky @ centroid.T
    row = {}
    for name, values in draws.items():
        shifts = values[1:] - values[0]
        if turn := _FULL_TURNS.get(name):
            shifts = (shifts + turn / 2) % turn - turn / 2
        row[name], row[f"{name}_err"] = values[0], OUTLINE * _scatter(shifts)
    return row


def _scatter(shifts: np.ndarray) -> float:
    """The distance within which 68% of the draws stay, of those that give a value."""
    shifts = np.sort(abs(shifts[np.isfinite(shifts)]))
    return float(shifts[int(0.683 * len(shifts))]) if len(shifts) else np.nan
