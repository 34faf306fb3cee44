"""Allow for the flux that an uncleaned beam takes from a mask, or adds to it.

Emission has the beam G + `uncleaned` × (D - G), where G is the header's Gaussian and D the dirty beam.
The share `uncleaned` is the amplitude with which D's sidelobes appear around the brightest sources.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table
from scipy import fft

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import bounds, paint
from cubeflow.core.masks import Masks
from cubeflow.core.numerics.correlation import centred_transform
from cubeflow.core.numerics.filters import correlate, gaussian_taps
from cubeflow.core.numerics.moments import noise_grid
from cubeflow.core.numerics.render import boxes_touching
from cubeflow.engine.graph import ReadBox
from cubeflow.radio.measure.dirty_beam import beam_excess, sidelobe_kernel
from cubeflow.radio.measure.sources import Photometer, with_relative_noise
from cubeflow.radio.measure.tuning import BEAM_ERROR, LEAST_SHARE, SIGNIFICANT, UNCLEANED_SCATTER
from cubeflow.radio.noise.model import Noise

log = logging.getLogger("cubeflow")
_BRIGHT_SNR, _MOST_BRIGHT = 10, 32  # further sources would add time, and little weight
_SLAB_VOXELS = 2**21  # fixed, so that the fit does not depend on a task's memory


def beam_responses(cube: xr.DataArray, masks: Masks, noise: Noise, psf: Any = None) -> Table:
    """The masks' peaks, with `beam_response`, the flux in each mask over the true one, if it is not 1.

    Their `meta` then holds the share `uncleaned`, and `beam_excess`, what that adds to the Gaussian beam.
    Unless the data say otherwise, a cube that comes with a `psf` is dirty, and any other is clean.
    """
    geometry, peaks = Geometry.of(cube), masks.peaks.copy()
    if geometry.beam_covariance is None or (psf is None and not len(masks)):
        return peaks
    kernel = sidelobe_kernel(excess := beam_excess(psf, geometry, noise), noise.beam_covariance)
    model, voxels = _Sidelobes(Photometer.of(geometry, noise, None), kernel), with_relative_noise(cube, noise)
    corners = bounds(masks.runs, masks.source) if len(masks) else np.zeros((0, 2, 3), int)
    boxes = [Box.of(*each) for each in corners]
    own = [(masks.runs[span], masks.margin[span]) for span in map(masks.span, range(len(masks)))]
    bright = np.flatnonzero(np.asarray(peaks.columns.get("snr", 0)) > _BRIGHT_SNR)[:_MOST_BRIGHT]
    around = [boxes[at].grow((0, *[len(kernel) // 3] * 2)).clip(Box.whole(noise.shape)) for at in bright]
    items = [
        (*own[at], corners[np.setdiff1d(boxes_touching(corners, *box), at)])
        for at, box in zip(bright, around, strict=True)
    ]
    fits = voxels.map("sidelobes", model.fit_share, around, items) if items else []
    if share := _common_share(np.reshape(fits, (-1, 2)), assumed=float(psf is not None)):
        log.info("%.0f%% of the emission has the dirty beam, and fluxes allow for that", 100 * share)
        gains = np.array(voxels.map("sidelobe flux", model.mask_gain, boxes, own))
        peaks["beam_response"] = np.maximum(1 + share * gains, LEAST_SHARE)
        peaks["beam_response_err"] = BEAM_ERROR * abs(gains)
        peaks.meta.update(uncleaned=share, beam_excess=share * excess)
    return peaks


def _common_share(fits: np.ndarray, assumed: float) -> float:
    shares, variances = fits[np.isfinite(fits).all(1)].T
    if not len(shares):
        return assumed
    weights = 1 / (variances + UNCLEANED_SCATTER**2)
    mean = np.average(shares, weights=weights)
    error = np.sqrt(max(np.mean(weights * (shares - mean) ** 2), 1) / weights.sum())
    return float(np.clip(mean, 0, 1)) if abs(mean - assumed) > SIGNIFICANT * error else assumed


@dataclass(frozen=True)
class _Sidelobes:
    photometer: Photometer
    kernel: np.ndarray

    def fit_share(self, read: ReadBox, box: Box, item: tuple[np.ndarray, ...]) -> tuple[float, float]:
        """The amplitude of one source's sidelobes outside its emission, and its variance.

        A channel's own noise has sidelobes too, and would always give an amplitude of 1. So each channel
        is weighted by the sidelobes of channels whose noise is independent of it. The weights lose their
        smooth part, since faint outskirts and what the background leaves are smooth too.
        """
        (runs, margin, neighbours), noise = item, self.photometer.noise
        lag, (seen, expected, variance) = len(noise.spectral_correlation) - 1, np.zeros(3)
        taps = gaussian_taps(noise.beam_pixels / 2)
        for slab, snr, emission, _ in self._slabs(read, box, runs, margin):
            free = ~emission & (snr != 0)
            for corners in neighbours:
                if (part := Box.of(*corners).clip(slab)).size:
                    free[part.within(slab)] = False
            sidelobes = _convolve(snr * emission, self.kernel)
            weights = np.zeros_like(sidelobes)
            for step in (lag, lag + 1):
                weights[step:] += sidelobes[:-step]
                weights[:-step] += sidelobes[step:]
            weights *= free
            smooth, coverage = (correlate(each, taps, taps) for each in (weights, free.astype("float32")))
            weights -= np.divide(smooth, coverage, out=np.zeros_like(smooth), where=free)
            seen, expected = seen + (weights * snr).sum(), expected + (weights * sidelobes).sum()
            variance += (weights * _convolve(weights, noise.sky_correlation)).sum()
        variance *= 2 * noise.spectral_correlation[:-1].sum() - 1
        return (seen / expected, variance / expected**2) if expected > 0 else (np.nan, np.nan)

    def mask_gain(self, read: ReadBox, box: Box, item: tuple[np.ndarray, ...]) -> float:
        """The light that a wholly dirty beam adds within a mask, over the source's own."""
        added = total = 0.0
        for _, snr, emission, mask in self._slabs(read, box, *item):
            source = np.maximum(snr, 0) * emission
            added, total = added + _convolve(source, self.kernel)[mask].sum(), total + source.sum()
        return float(added / total) if total else 0.0

    def _slabs(self, read: ReadBox, box: Box, runs: np.ndarray, margin: np.ndarray) -> Iterator[tuple]:
        """Each slab, its voxels over their noise, and the mask without and with its margin."""
        for slab in box.pieces((max(_SLAB_VOXELS // (box.shape[1] * box.shape[2]), 1), *box.shape[1:])):
            values, sigma = self.photometer.read(read, slab)
            paint(runs, (2 - margin).astype("int32"), slab.start, mask := np.zeros(slab.shape, "int32"))
            yield slab, np.nan_to_num(values / sigma, posinf=0, neginf=0), mask > 1, mask > 0


def _convolve(planes: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    grid = noise_grid(planes.shape[1:], kernel)
    transform = centred_transform(kernel, grid)[:, : grid[1] // 2 + 1].astype("float32")
    return fft.irfft2(fft.rfft2(planes, grid) * transform, grid)[:, : planes.shape[1], : planes.shape[2]]
