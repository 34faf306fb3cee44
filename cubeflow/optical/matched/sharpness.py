"""Tell light that came through the telescope from flaws of the detector.

A source is at least as wide as the PSF on the sky, and as the line spread along the spectrum. A cosmic ray, a
bad column or a shower in one slice has sharp edges. So both kinds of profile are fitted, and compared by χ².
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cubeflow.core.numerics.filters import FWHM
from cubeflow.optical.cleaning.clean import plane_weights
from cubeflow.optical.noise.model import OpticalNoise, Sampling
from cubeflow.optical.psf.moffat import moffat
from cubeflow.optical.tuning import FLAWS

_NEAR = 3  # planes by which a finder may miss a flaw
_SIZES = (1, 1.4, 2, 3, 5)  # of the sources' profiles, over the narrowest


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
        return cls(
            sources, flaws, np.concatenate([*sources, flaws, *(abs(offsets) <= n * fwhm for n in (1, 2))])
        )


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
        self, block: np.ndarray, first: int, place: np.ndarray, sign: float, spectrum: np.ndarray
    ) -> float:
        """How much better than a source a flaw fits a peak; above 1, it is one.

        The peak has either sign, and lies at a (z, y, x) in a "weighted" block that starts at plane `first`.
        `spectrum` is the block's there, filtered on the sky to unit noise, and with the peak above zero.
        """
        z, plane = place[0], first + place[0]
        at = np.arange(max(z - self.depth, 0), min(z + self.depth + 1, len(spectrum)))
        kms, lsf = abs(self.sampling.kms[plane]), self.sampling.lsf_kms[plane]

        def best(profiles: np.ndarray) -> float:
            light = np.maximum(profiles @ spectrum[at], 0)
            return float(np.max(light**2 / (profiles**2 @ self.weights[first + at] ** 2 + 1e-30)))

        offsets = at - z - np.arange(-_NEAR, _NEAR + 0.1, 0.25)[:, None]
        widths = (FLAWS.sharpest_line * lsf, *np.hypot(lsf, (0, *FLAWS.line_kms, FLAWS.shower_kms)))
        *lines, broad = (best(np.exp(-0.5 * (FWHM * offsets * kms / width) ** 2)) for width in widths)
        if self.sampling.is_lsf_known and _ratio(best(1.0 * (offsets[::4] == 0)), max(*lines, broad)) > 1:
            return np.inf
        is_broad = broad > max(lines) and lsf < max(FLAWS.line_kms)
        planes = round((FLAWS.shower_kms if is_broad else widths[np.argmax(lines)]) / kms / 2)
        return self._on_sky(block, place, planes, sign, self.weights[plane], is_broad)

    def _on_sky(
        self, block: np.ndarray, place: np.ndarray, planes: int, sign: float, weight: float, is_broad: bool
    ) -> float:
        reach = np.array([planes, self.reach, self.reach])
        low, high = np.maximum(place - reach, 0), np.minimum(place + reach + 1, block.shape)
        stamp, (_, rows, columns) = (
            block[*map(slice, low, high)],
            map(slice, low - place + reach, high - place + reach),
        )
        image, count = sign * stamp.sum(0), np.count_nonzero(stamp, 0) * (self.scatter * weight) ** 2

        def best(down: np.ndarray, across: np.ndarray) -> float:
            down, across = down[:, rows], across[:, columns]
            light = np.maximum(down @ image @ across.T, 0)
            return float(np.max(light**2 / (down**2 @ count @ across.T**2 + 1e-30)))

        flaw = max(best(self.rows.flaws, self.columns.any), best(self.rows.any, self.columns.flaws))
        if is_broad:  # such lines come from a nucleus or a wind, which is no thin streak along a row
            return _ratio(flaw, max(map(best, self.rows.sources, self.columns.sources)))
        return _ratio(flaw, best(np.concatenate(self.rows.sources), np.concatenate(self.columns.sources)))


def _ratio(flaw: float, source: float) -> float:
    """Both are what a fit gains in χ²."""
    return flaw / ((1 + FLAWS.misfit) * source + FLAWS.penalty)
