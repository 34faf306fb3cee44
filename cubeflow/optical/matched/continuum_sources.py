"""Find the sources of the white-light image."""

from typing import Any

import numpy as np
from astropy.table import Table
from scipy import ndimage, spatial

from cubeflow.core.cube import as_cube
from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.robust import MAD_TO_SIGMA
from cubeflow.optical.cleaning.clean import check_noise
from cubeflow.optical.matched.odds import pooled_reliability
from cubeflow.optical.noise.model import OpticalNoise

_THRESHOLD = 4.0
_SURROUND = 2.5  # the local background, in seeing discs; subtracting it finds sources on others' wings
_LINES = 0.15 / 2e5  # of a continuum source, per km/s and e-fold in S/N
_CONTRAST = 0.03  # of the light under a peak; a bright galaxy has lumps this large


def find_continuum_sources(cube: Any, noise: OpticalNoise) -> Table:
    """Find the stars and galaxies of an optical cube's white-light image, which `noise` holds.

    Parameters
    ----------
    cube : cube
    noise : OpticalNoise
        From `measure_noise`.

    Returns
    -------
    astropy.table.Table
        Strongest first: `x y` with their error `xy_err`, `snr`, `size` (FWHM in pixels) and `reliability`.
    """
    check_noise(as_cube(cube), noise)
    white, error = noise.white, noise.white_error
    valid = np.isfinite(white + error)
    unit, sigma = np.median(error[valid]), 1.1 * float(noise.moffat(noise.shape[0] // 2)[0]) / FWHM
    image, weights = np.where(valid, white / unit, 0), np.where(valid, unit / error, 0) ** 2

    def blur(values: np.ndarray, width: float) -> np.ndarray:
        return ndimage.gaussian_filter(values, width / noise.sampling.sides, mode="constant")

    near, far = (blur(image * weights, s) / (blur(weights, s) + 1e-12) for s in (sigma, _SURROUND * sigma))
    spread = np.sqrt(blur(weights, sigma / np.sqrt(2)) / (4 * np.pi * sigma**2)) / (
        blur(weights, sigma) + 1e-12
    )
    spread = np.where(valid, spread, np.inf)
    score = (near - far) / spread
    # Resampling and flat-field errors raise the scatter, which the darker half of the field shows.
    dark = score[valid & (far <= np.median(far[valid]))]
    spread *= max(MAD_TO_SIGMA * np.median(abs(dark - np.median(dark))), 0.8)
    light = np.maximum(far - np.percentile(far[valid], 25), 0)
    score = (near - far) / np.hypot(spread, _CONTRAST * light)
    reach = 2 * np.round(1.5 * sigma / noise.stretch).astype(int) + 1
    summits = (score == ndimage.maximum_filter(score, reach)) & (score > _THRESHOLD)
    # A galaxy much wider than the seeing has little contrast, but is a summit of the light itself.
    wide = (
        (near == ndimage.maximum_filter(near, 3 * reach)) & (light > 2 * _THRESHOLD * spread) & (near > far)
    )
    y, x = np.nonzero(summits | (wide & ~ndimage.maximum_filter(summits, 3 * reach)))
    snr = np.where(summits[y, x], (near - far)[y, x], light[y, x]) / spread[y, x]
    # Subtracting the surround leaves a negative ring around each source, whose dips are not noise peaks.
    dips = score[(score == ndimage.minimum_filter(score, reach)) & (score < -_THRESHOLD) & (light < spread)]
    predicted = 0.05 * valid.sum() / sigma**2 * _THRESHOLD * np.exp(-(_THRESHOLD**2) / 2)
    real = pooled_reliability(np.r_[snr, dips], _THRESHOLD, predicted, 0.8)[: len(snr)]
    # For a Gaussian source of σ s, near / far = (s² + far's σ²) / (s² + near's σ²).
    ratio = np.clip((near - far + light)[y, x] / np.maximum(light[y, x], 1e-9), 1.05, 3.5)
    size = FWHM * sigma * np.sqrt(np.maximum((_SURROUND**2 - ratio) / (ratio - 1), 0.8))
    peak = np.pad(near - far, 1, "edge")
    dy, dx = (_vertex(*(peak[y + 1 + k * j, x + 1 + k * i] for k in (-1, 0, 1))) for j, i in ((1, 0), (0, 1)))
    columns = x + dx, y + dy, np.hypot(0.6 * size / snr, 0.05), snr, size, real
    return Table(columns, names=("x", "y", "xy_err", "snr", "size", "reliability"))[
        np.argsort(-snr, kind="stable")
    ]


def hosts_of(
    noise: OpticalNoise, sources: Table, x: np.ndarray, y: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The row of the continuum source under each place, or -1; and the distance to the nearest one."""
    if not len(sources) or not len(x):
        return np.full(len(x), -1), np.full(len(x), np.inf)
    tree = spatial.KDTree(np.column_stack([sources["x"], sources["y"]]) * noise.stretch[::-1])
    distance, row = tree.query(np.column_stack([x, y]) * noise.stretch[::-1])
    return np.where(distance < 0.45 * np.hypot(np.asarray(sources["size"])[row], size), row, -1), distance


def line_rate(noise: OpticalNoise, sources: Table, peaks: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each peak's host, and the lines that this should put there per pixel, km/s and e-fold in S/N."""
    x, y, size, snr = (np.asarray(peaks[name], float) for name in ("x", "y", "size", "snr"))
    host, distance = hosts_of(noise, sources, x, y, size)
    width, real = (np.append(sources[name], 0)[host] for name in ("size", "reliability"))
    spread2 = (0.75 * size / snr) ** 2 + (0.1 * width) ** 2
    return host, real * _LINES * np.exp(-(distance**2) / (2 * spread2)) / (2 * np.pi * spread2)


def _vertex(before: np.ndarray, middle: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.clip((after - before) / np.maximum(2 * (2 * middle - before - after), 1e-12), -0.5, 0.5)
