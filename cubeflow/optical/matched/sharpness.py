"""Tell light that came through the telescope from flaws of the detector.

A source is at least as wide as the PSF on the sky, and as the line spread along the spectrum. A cosmic ray, a
bad column or a shower in one slice has sharp edges. So both kinds of profile are fitted, and compared by χ².
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cubeflow.core.numerics.filters import FWHM
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.moffat import moffat
from cubeflow.optical.tuning import SEARCH

_PLANES = 4  # on either side of a peak


class _Profiles(NamedTuple):
    """Along one axis, as (profile, pixel), at every place near the middle."""

    sources: np.ndarray
    flaws: np.ndarray  # boxes that are narrower than a source
    any: np.ndarray  # both, and long boxes

    @classmethod
    def of(cls, fwhm: float, beta: float, reach: int) -> Self:
        pixels, near = np.arange(-reach, reach + 1), round(fwhm / 2) + 1
        offsets = pixels - np.arange(-near, near + 0.1, max(0.25, round(fwhm / 3) / 2))[:, None]
        sources = np.concatenate([moffat(offsets**2, fwhm * size, beta) for size in (1, 1.4, 2, 3, 5)])

        def boxes(widths: np.ndarray) -> np.ndarray:
            spans = [(at, at + width) for width in widths for at in range(-near - width + 1, near + 1)]
            return np.array([(start <= pixels) & (pixels < stop) for start, stop in spans], float)

        flaws = boxes(np.arange(1, min(int(np.ceil(fwhm)), SEARCH.widest_flaw) + 1))
        flaws *= fwhm > SEARCH.undersampled
        long = np.concatenate([abs(offsets) <= size * fwhm for size in (1, 2)])
        return cls(sources, flaws, np.concatenate([sources, flaws, long]))


@dataclass(frozen=True)
class FlawTest:
    """The profiles of sources and of flaws in one cube."""

    rows: _Profiles
    columns: _Profiles
    reach: int  # of the profiles, in pixels
    line_sigma: np.ndarray  # (z,): of the narrowest line, in planes; 0 if that is not known

    @classmethod
    def of(cls, noise: OpticalNoise, reach: int) -> Self:
        sampling, (fwhm, beta) = noise.sampling, noise.moffat(np.arange(noise.shape[0]))
        widths = SEARCH.sharpest_source * noise.sharpest * fwhm.min() / sampling.sides
        line = SEARCH.sharpest_line * sampling.is_lsf_known * sampling.lsf / abs(sampling.step) / FWHM
        rows, columns = (_Profiles.of(width, float(np.median(beta)), reach) for width in widths)
        return cls(rows, columns, reach, line)

    def on_sky(self, block: np.ndarray, place: np.ndarray, planes: int, sign: float, scatter: float) -> bool:
        """Whether the image of a peak in a block is a flaw's. A source's S/N in it has this `scatter`."""
        reach = np.array([planes, self.reach, self.reach])
        low, high = np.maximum(place - reach, 0), np.minimum(place + reach + 1, block.shape)
        stamp, (_, rows, columns) = (
            block[*map(slice, low, high)],
            map(slice, low - place + reach, high - place + reach),
        )
        image, weight = sign * stamp.sum(0), np.count_nonzero(stamp, 0)

        def best(down: np.ndarray, across: np.ndarray) -> float:
            down, across = down[:, rows], across[:, columns]
            light = np.maximum(down @ image @ across.T, 0)
            return float(np.max(light**2 / (down**2 @ weight @ across.T**2 + 1e-30))) / scatter**2

        flaw = max(best(self.rows.flaws, self.columns.any), best(self.rows.any, self.columns.flaws))
        return _is_better(flaw, best(self.rows.sources, self.columns.sources))

    def along_spectrum(self, spectrum: np.ndarray, weights: np.ndarray, z: int, plane: int) -> bool:
        """Whether the peak at `z` of a weighted spectrum lies in one plane. In the cube, `z` is `plane`."""
        if not (sigma := self.line_sigma[plane]):
            return False
        at = np.arange(max(z - _PLANES, 0), min(z + _PLANES + 1, len(spectrum)))
        offsets = at - z - np.arange(-2, 2.1, 0.25)[:, None]
        lines = np.concatenate([np.exp(-0.5 * (offsets / (k * sigma + 0.05)) ** 2) for k in (1, 1.5, 2.5, 4)])
        line, flaw = (
            np.max(np.maximum(each @ spectrum[at], 0) ** 2 / (each**2 @ weights[at] ** 2 + 1e-30))
            for each in (lines, 1.0 * (at == np.arange(z - 1, z + 2)[:, None]))
        )
        return _is_better(flaw, line)


def _is_better(flaw: float, source: float) -> bool:
    """Both are what a fit gains in χ²."""
    return bool(flaw > (1 + SEARCH.source_misfit) * source + SEARCH.flaw_penalty)
