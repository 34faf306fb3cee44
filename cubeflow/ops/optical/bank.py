"""The template bank of an optical cube: sizes on the sky, and line shapes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from cubeflow.kernels.profiles import PLAIN, SKEWED, correlate_spectra, line_taps
from cubeflow.model.cube import VARIANCE, as_cube, like
from cubeflow.model.lines import form_of
from cubeflow.model.optical import OpticalNoise
from cubeflow.ops.optical.clean import lazy_product, plane_weights
from cubeflow.ops.optical.filters import LINE_SIZES, SeeingFilters
from cubeflow.tiles.overlap import map_overlap

Form = tuple[float, float, float]
_MOST_REACH = 48  # planes


@dataclass(frozen=True)
class Scatter:
    """The noise of the sky-filtered cube, for unit noise before the filter."""

    sigma: np.ndarray  # (size, z), in blank sky
    correlated: np.ndarray  # (size,): that over what independent voxels would give
    blank: np.ndarray  # (size, y, x): edges and patchiness multiply that
    brightness: np.ndarray  # (size, segment, y, x): the continuum's S/N times a plane's `level`
    roughness: np.ndarray  # (y, x)
    segment: np.ndarray  # (z,)
    level: np.ndarray  # (z,)

    @classmethod
    def of(cls, noise: OpticalNoise, filters: SeeingFilters) -> Self:
        blank = filters.coverage(np.isfinite(noise.field)) * noise.patchiness
        kernels = filters.kernels(len(filters.terms) // 2)
        correlated = np.sqrt([noise.variance_of_sum(k, (1, 2)) / (k**2).sum() for k in kernels])
        bright = filters.brightness(noise), noise.roughness, noise.segment, noise.sigma * noise.excess
        return cls(filters.sigma(noise), correlated, blank, *bright)

    def continuum(self, z: Any, y: Any, x: Any, *, size: Any = slice(None)) -> np.ndarray:
        """The continuum's S/N over a typical line, at places. The indices broadcast."""
        (left, share), last = np.divmod(self.segment[z], 1), self.brightness.shape[1] - 1
        low, high = (self.brightness[size, np.minimum(k, last).astype(int), y, x] for k in (left, left + 1))
        return (low + share * (high - low)) / self.level[z]

    def local(self, z: Any, y: Any, x: Any, *, size: Any = slice(None)) -> np.ndarray:
        """The scatter at places, over that of blank sky."""
        return np.hypot(self.blank[size, y, x], self.roughness[y, x] * self.continuum(z, y, x, size=size))


def shape_taps(noise: OpticalNoise, width: float, form: Form, reach: int) -> np.ndarray:
    """Taps (z, tap) that give a line's S/N from a "weighted" cube that is filtered to unit noise."""
    sampling = noise.sampling
    taps = line_taps(sampling.kms, sampling.lsf_kms, width, form, reach)
    weights = sliding_window_view(np.pad(plane_weights(noise), reach), 2 * reach + 1)
    # Where blank planes hold most of a line, its wings alone must not make a detection.
    whole = (taps**2).sum(1) * 0.05 * weights.max(1) ** 2 + 1e-30
    return (taps / np.sqrt(np.maximum(noise.variance_of_sum(taps * weights, (0,)), whole))[:, None]).astype(
        "float32"
    )


def shape_reach(noise: OpticalNoise, width: float, form: Form) -> int:
    """The planes on either side of a line that matter."""
    sampling = noise.sampling
    kms = (1.4 if form[2] else 1) * np.hypot(width, sampling.lsf_kms) + 0.6 * form[0]
    return min(int(np.ceil((kms / abs(sampling.kms)).max())), _MOST_REACH)


# Intrinsic FWHM in km/s, form, and share of the faint lines.
SHAPES: tuple[tuple[float, Form, float], ...] = (
    (70, PLAIN, 0.16),
    (180, PLAIN, 0.18),
    (340, PLAIN, 0.1),
    (620, PLAIN, 0.02),
    (220, SKEWED, 0.2),
    (400, SKEWED, 0.12),
    (100, form_of("[OII]3727"), 0.22),
)
SIZE_SHARES = (0.5, 0.42, 0.08)
assert len(SIZE_SHARES) == len(LINE_SIZES)


def line_filter(cube: Any, noise: OpticalNoise, size: float, width: float, tile: Any) -> xr.DataArray:
    """`matched_filter` for an optical cube."""
    filters, reach = SeeingFilters.of(noise, [size]), shape_reach(noise, width, PLAIN)
    terms: dict[str, Any] = {
        "filters": filters,
        "scatter": Scatter.of(noise, filters),
        "taps": shape_taps(noise, width, PLAIN, reach),
    }
    normalized = lazy_product(as_cube(cube), noise, "normalized", "normalize", None)
    gains = (plane_weights(noise) / noise.excess).astype("float32")
    halo = (reach, filters.reach, filters.reach)
    result = map_overlap(
        _matched_filter, normalized, halo=halo, with_origin=True, tile=tile, gains=gains, **terms
    )
    return like(cube, result).drop_vars(VARIANCE, errors="ignore")


def _matched_filter(
    block: np.ndarray,
    filters: SeeingFilters,
    scatter: Scatter,
    taps: np.ndarray,
    gains: np.ndarray,
    origin: tuple[int, ...],
) -> np.ndarray:
    z, y, x = (np.arange(start, start + size) for start, size in zip(origin, block.shape, strict=True))
    blank = np.isnan(block)
    block *= (gains[z] / scatter.sigma[0, z]).astype("float32")[:, None, None]
    block[blank] = 0
    result = correlate_spectra(next(filters.apply(block, z)), taps[z])
    rows, columns = slice(y[0], y[-1] + 1), slice(x[0], x[-1] + 1)
    for plane, at in zip(result, z, strict=True):
        plane /= scatter.local(at, rows, columns, size=0)
    result[blank] = np.nan
    return result
