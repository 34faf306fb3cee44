"""Tell light that came through the telescope from flaws of the detector.

A source is at least as wide as the PSF on the sky, and as the line spread along the spectrum. A cosmic ray, a
bad column or a shower in one slice has sharp edges. So both kinds of profile are fitted, and compared by χ².
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.jit import jit
from cubeflow.optical.cleaning.reader import plane_weights
from cubeflow.optical.noise.model import OpticalNoise, Sampling
from cubeflow.optical.psf.moffat import moffat
from cubeflow.optical.tuning import FLAWS

_NEAR = 3  # planes by which a finder may miss a flaw
_SIZES = (1, 1.4, 2, 3, 5)  # of the sources' profiles, over the narrowest
_WINGS = 6  # σ; a Gaussian is nothing beyond this
_BATCH = 64  # peaks whose fits stay in the cache


class _Profiles(NamedTuple):
    """Along one axis of the sky, as (profile, pixel), at every place near the middle."""

    sources: np.ndarray  # by size first
    flaws: np.ndarray  # boxes that are no wider than a source
    any: np.ndarray  # both, and long boxes

    @classmethod
    def of(cls, fwhm: float, beta: float, reach: int) -> Self:
        pixels, near = np.arange(-reach, reach + 1), round(fwhm / 2) + 1
        offsets = pixels - np.arange(-near, near + 0.1, max(0.25, round(fwhm / 3) / 2))[:, None]
        sources = np.array([moffat(offsets**2, fwhm * size, beta) for size in _SIZES])
        widths = range(1, min(int(np.ceil(fwhm)), FLAWS.widest) + 1)
        spans = [(at, at + width) for width in widths for at in range(-near - width + 1, near + 1)]
        flaws = np.array([(start <= pixels) & (pixels < stop) for start, stop in spans], float)
        flaws *= fwhm > FLAWS.undersampled
        every = np.concatenate([*sources, flaws, *(abs(offsets) <= n * fwhm for n in (1, 2))])
        return cls(*(each.astype("float32") for each in (sources, flaws, every)))


@dataclass(frozen=True)
class FlawTest:
    """The profiles of sources and of flaws in one cube."""

    rows: _Profiles
    columns: _Profiles
    reach: int  # of the profiles, in pixels
    sampling: Sampling
    weights: np.ndarray  # (z,): `plane_weights`
    scatter: float  # of a source's S/N, over what independent pixels would give

    @classmethod
    def of(cls, noise: OpticalNoise, scatter: float) -> Self:
        sampling, (fwhm, beta) = noise.sampling, noise.moffat(np.arange(noise.shape[0]))
        widths, reach = (
            FLAWS.sharpest_source * noise.sharpest * fwhm.min() / sampling.sides,
            3 * np.median(fwhm),
        )
        reach = round(reach / sampling.sides.min())
        rows, columns = (_Profiles.of(width, float(np.median(beta)), reach) for width in widths)
        return cls(rows, columns, reach, sampling, plane_weights(noise), scatter)

    @property
    def depth(self) -> int:
        """How many planes on either side of a peak the test reads."""
        return _NEAR + int(np.ceil(FLAWS.shower_kms / abs(self.sampling.kms).min()))

    def sharpness(
        self, block: np.ndarray, first: int, places: np.ndarray, signs: np.ndarray, spectra: np.ndarray
    ) -> np.ndarray:
        """How much better than a source a flaw fits each peak; above 1, it is one.

        The peaks have either sign, and lie at rows of (z, y, x) in a "weighted" block that starts at plane
        `first`. Their `spectra_around` are filtered on the sky to unit noise, with the peak above zero.
        """
        ratios, planes = np.empty(len(places)), first + places[:, 0]
        is_flaw, is_broad, reach = self._along_band(planes, middle_of(spectra, self.depth))
        for start in range(0, len(places), _BATCH):
            rows = slice(start, start + _BATCH)
            images, counts = _stamps(block, np.column_stack([places[rows], reach[rows]]), self.reach)
            images *= signs[rows, None, None]
            counts *= (self.scatter * self.weights[planes[rows], None, None]) ** 2
            ratios[rows] = self._on_sky(images, counts, is_broad[rows])
        return np.where(is_flaw, np.inf, ratios)

    def _along_band(self, planes: np.ndarray, spectra: np.ndarray) -> tuple[np.ndarray, ...]:
        """Whether each peak is a flaw in one plane, whether it is broad, and its planes on each side."""
        kms, lsf = abs(self.sampling.kms[planes]), self.sampling.lsf_kms[planes]
        own = (0, *FLAWS.line_kms, FLAWS.shower_kms)
        widths = np.column_stack([FLAWS.sharpest_line * lsf, np.hypot(lsf[:, None], own)])
        weights = self.weights.take(planes[:, None] + np.arange(-self.depth, self.depth + 1), mode="clip")
        spectra, squares = (np.where(np.isnan(spectra), 0, each) for each in (spectra, weights**2))
        gains = _line_gains(spectra, squares, widths / (FWHM * kms[:, None]))
        lines, broad = gains[:, :-1].max(1), gains[:, -1]
        spike = _gain(middle_of(spectra, _NEAR), middle_of(squares, _NEAR)).max(1)
        is_flaw = self.sampling.is_lsf_known & (_ratio(spike, gains.max(1)) > 1)
        is_broad = (broad > lines) & (lsf < max(FLAWS.line_kms))
        width = np.where(is_broad, FLAWS.shower_kms, widths[np.arange(len(kms)), gains[:, :-1].argmax(1)])
        return is_flaw, is_broad, np.round(width / kms / 2).astype(int)

    def _on_sky(self, images: np.ndarray, counts: np.ndarray, is_broad: np.ndarray) -> np.ndarray:
        def best(down: np.ndarray, across: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
            return _gain(down @ images[rows] @ across.T, down**2 @ counts[rows] @ across.T**2).max((1, 2))

        flaw = np.maximum(best(self.rows.flaws, self.columns.any), best(self.rows.any, self.columns.flaws))
        source = best(np.concatenate(self.rows.sources), np.concatenate(self.columns.sources))
        if is_broad.any():  # such lines come from a nucleus or a wind, which is no thin streak along a row
            round_ones = zip(self.rows.sources, self.columns.sources, strict=True)
            source[is_broad] = np.max([best(*profiles, is_broad) for profiles in round_ones], 0)
        return _ratio(flaw, source)


def spectra_around(cube: np.ndarray, places: np.ndarray, reach: int) -> np.ndarray:
    """The planes within `reach` of each (z, y, x), as rows; NaN beyond the cube."""
    z, y, x = places.T[..., None]
    z = z + np.arange(-reach, reach + 1)
    return np.where((z >= 0) & (z < len(cube)), cube[z.clip(0, len(cube) - 1), y, x], np.nan)


def middle_of(spectra: np.ndarray, reach: int) -> np.ndarray:
    """`spectra_around` for a shorter `reach`."""
    return spectra[:, spectra.shape[1] // 2 - reach : spectra.shape[1] // 2 + reach + 1]


@jit
def _line_gains(spectra: np.ndarray, squares: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
    """The best `_gain` of a Gaussian of each (peak, σ), at quarters of a plane near the spectrum's middle."""
    gains, middle = np.zeros(sigmas.shape), spectra.shape[1] // 2
    profile = np.empty(4 * (middle + _NEAR) + 1)  # by the distance in quarters
    for n in range(len(spectra)):
        for w in range(sigmas.shape[1]):
            reach = min(int(4 * _WINGS * sigmas[n, w]), len(profile) - 1)
            for at in range(reach + 1):
                profile[at] = math.exp(-0.5 * (at / 4 / sigmas[n, w]) ** 2)
            for centre in range(4 * (middle - _NEAR), 4 * (middle + _NEAR) + 1):
                light = norm = 0.0
                for z in range(max(centre - reach + 3, 0) // 4, min((centre + reach) // 4, 2 * middle) + 1):
                    share = profile[abs(4 * z - centre)]
                    light += share * spectra[n, z]
                    norm += share * share * squares[n, z]
                gains[n, w] = max(gains[n, w], max(light, 0.0) ** 2 / (norm + 1e-30))
    return gains


@jit
def _stamps(block: np.ndarray, places: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The sum around each (z, y, x, planes on each side), and the count of its voxels that are not blank."""
    shape = len(places), 2 * reach + 1, 2 * reach + 1
    images, counts = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for n in range(len(places)):
        z, top, left, planes = places[n, 0], places[n, 1] - reach, places[n, 2] - reach, places[n, 3]
        first, last = max(-left, 0), min(shape[2], block.shape[2] - left)
        for k in range(max(z - planes, 0), min(z + planes + 1, len(block))):
            for j in range(max(-top, 0), min(shape[1], block.shape[1] - top)):
                for i in range(np.uint64(first), np.uint64(last)):
                    value = block[k, top + j, i + np.uint64(left)]
                    images[n, j, i] += value
                    counts[n, j, i] += np.float32(value != 0)
    return images, counts


def _gain(light: np.ndarray, norm: np.ndarray) -> np.ndarray:
    """What a profile of positive flux gains in χ², from its sums over the data and over their variance."""
    return np.maximum(light, 0) ** 2 / (norm + 1e-30)


def _ratio(flaw: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Both are what a fit gains in χ²."""
    return flaw / ((1 + FLAWS.misfit) * source + FLAWS.penalty)
