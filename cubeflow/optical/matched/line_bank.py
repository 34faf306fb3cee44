"""The template bank of an optical cube: sizes on the sky, and line shapes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numba.extending import register_jitable
from numpy.lib.stride_tricks import sliding_window_view

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.line_list import form_of
from cubeflow.core.numerics.jit import jit
from cubeflow.optical.cleaning.reader import plane_weights
from cubeflow.optical.cleaning.voxel_errors import flat
from cubeflow.optical.matched.rating import PLANE_REACH, SKY_REACH
from cubeflow.optical.matched.sharpness import FlawTest
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.seeing_filters import LINE_SIZES, SeeingFilters
from cubeflow.optical.redshift.line_profiles import PLAIN, SKEWED, Form, line_taps

_MOST_REACH = 48  # planes


@dataclass(frozen=True)
class Scatter:
    """The noise of the sky-filtered cube, for unit noise before the filter."""

    filters: SeeingFilters
    sigma: np.ndarray  # (size, z), in blank sky
    correlated: np.ndarray  # (size,): that over what independent voxels would give
    coverage: np.ndarray  # (size, y, x): edges multiply the noise by this
    blank: np.ndarray  # likewise, edges and patchiness
    brightness: np.ndarray  # (size, segment, y, x): the continuum's S/N times a plane's `level`
    roughness: np.ndarray  # (y, x)
    segment: np.ndarray  # (z,)
    level: np.ndarray  # (z,)

    @classmethod
    def of(cls, noise: OpticalNoise, sizes: Any = LINE_SIZES) -> Self:
        filters = SeeingFilters.of(noise, sizes)
        coverage = filters.coverage(np.isfinite(noise.field))
        kernels = filters.kernels(len(filters.terms) // 2)
        correlated = np.sqrt([noise.variance_of_sum(k, (1, 2)) / (k**2).sum() for k in kernels])
        brightness = filters.brightness(noise.continuum / noise.field, noise.segment_middles)
        bright = brightness, noise.roughness, noise.segment, noise.sigma * noise.excess
        return cls(filters, filters.sigma(noise), correlated, coverage, coverage * noise.patchiness, *bright)

    def continuum(self, z: Any, y: Any, x: Any, *, size: Any = slice(None)) -> np.ndarray:
        """The continuum's S/N over a typical line, at places. The indices broadcast."""
        before, after, share, level = self._between(z)
        return _continuum(
            self.brightness[size, before, y, x], self.brightness[size, after, y, x], share, level
        )

    def local(self, z: Any, y: Any, x: Any, *, size: Any = slice(None)) -> np.ndarray:
        """The scatter at places, over that of blank sky."""
        return _local(self.blank[size, y, x], self.roughness[y, x], self.continuum(z, y, x, size=size))

    def divide(self, block: np.ndarray, box: Box, size: int = 0) -> None:
        """Divide the voxels of a box by `local`, in place."""
        planes, y, x = box.slices
        maps = self.blank[size, y, x], self.roughness[y, x], self.brightness[size, :, y, x]
        blank, roughness, brightness = (np.ascontiguousarray(each, "float32") for each in maps)
        _divide(flat(block), blank.ravel(), roughness.ravel(), flat(brightness), *self._between(planes))

    def _between(self, z: Any) -> tuple[np.ndarray, ...]:
        """The segments on either side of planes, the share of the later one, and the planes' `level`."""
        before, share = np.divmod(self.segment[z], 1)
        before, last = before.astype(int), self.brightness.shape[1] - 1
        return before, np.minimum(before + 1, last), share.astype("float32"), self.level[z].astype("float32")

    def from_continuum(self, z: Any, y: Any, x: Any, *, size: Any) -> np.ndarray:
        """The scatter that a continuum's absorption lines add at places, in units of the noise there."""
        return self.roughness[y, x] * self.continuum(z, y, x, size=size) / self.blank[size, y, x]


@register_jitable
def _continuum(before: Any, after: Any, share: Any, level: Any) -> Any:
    return (before + share * (after - before)) * (np.float32(1) / level)


@register_jitable
def _local(blank: Any, roughness: Any, continuum: Any) -> Any:
    features = roughness * continuum
    return np.sqrt(blank * blank + features * features)


@jit
def _divide(
    values: np.ndarray,
    blank: np.ndarray,
    roughness: np.ndarray,
    brightness: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    shares: np.ndarray,
    levels: np.ndarray,
) -> None:
    for z in range(len(values)):
        plane, low, high, share, level = (
            values[z],
            brightness[before[z]],
            brightness[after[z]],
            shares[z],
            levels[z],
        )
        for i in range(len(plane)):
            plane[i] /= _local(blank[i], roughness[i], _continuum(low[i], high[i], share, level))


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
_BOXCAR_KMS = np.array([160, 270, 430, 750])


@dataclass(frozen=True)
class LineBank:
    """Boxcars find the seeds, and all sizes and shapes together weigh them."""

    scatter: Scatter
    widths: np.ndarray  # of the boxcars that find the seeds
    strides: np.ndarray
    gains: np.ndarray  # (width, z)
    taps: np.ndarray  # (shape, z, tap)
    reaches: np.ndarray
    priors: np.ndarray  # (size, shape), in logs
    flaws: FlawTest
    widths_on_sky: np.ndarray  # of a point source along (y, x), in pixels
    threshold: float

    @classmethod
    def of(cls, noise: OpticalNoise, threshold: float) -> Self:
        scatter, weights = Scatter.of(noise), plane_weights(noise)
        filters = scatter.filters
        widths = np.unique(np.clip((_BOXCAR_KMS / noise.sampling.usual_kms).round(), 2, len(weights) // 3))
        windows = [sliding_window_view(np.pad(weights, (0, w - 1)), w) for w in widths.astype(int)]
        gains = np.array([np.maximum(noise.variance_of_sum(each, (0,)), 1e-12) ** -0.5 for each in windows])
        reaches = np.array([shape_reach(noise, width, form) for width, form, _ in SHAPES])
        taps = np.array([shape_taps(noise, width, form, reaches.max()) for width, form, _ in SHAPES])
        # The places that a typical peak covers, so that a line's sum comes to about exp(snr² / 2).
        volume = 0.13 * filters.fwhm**2
        priors = np.log(np.outer(SIZE_SHARES, [share for *_, share in SHAPES]) / volume)
        # `scan` tries a boxcar only where it tried the narrower ones, so each stride divides the next.
        boxcars = widths.astype(int), 2 ** np.log2(np.maximum(widths / 4, 1)).astype(int), gains
        flaws = FlawTest.of(noise, scatter.correlated[0])
        return cls(scatter, *boxcars, taps, reaches, priors, flaws, filters.fwhm / noise.stretch, threshold)

    @property
    def filters(self) -> SeeingFilters:
        return self.scatter.filters

    @property
    def summit_reach(self) -> np.ndarray:
        """How far along (z, y, x) a stronger peak is sought, of which a peak may be a shoulder."""
        return np.array([self.widths[-1], *np.round(3.5 * self.widths_on_sky).astype(int)])

    @property
    def baseline_reach(self) -> int:
        """How many planes on either side show a peak's baseline."""
        return 7 * int(self.widths[-1]) // 4

    @property
    def halo(self) -> tuple[Triple, Triple]:
        """Before and after a core, which holds the first plane of a seed's boxcar."""
        sky = SKY_REACH + int(self.summit_reach[1:].max()) + self.filters.reach
        planes = PLANE_REACH + int(
            max(
                self.reaches.max(),
                self.baseline_reach,
                self.flaws.depth,
                self.summit_reach[0] + self.widths[-1] // 2,
            )
        )
        return (planes, sky, sky), (planes + int(self.widths[-1]) // 2, sky, sky)
