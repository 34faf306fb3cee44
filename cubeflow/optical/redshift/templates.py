"""The hypotheses for a spectrum: families of templates, each over a range of redshifts.

All lie on one grid in log wavelength, on which a redshift is a shift. Pixel i is at exp(i × step) Å.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.quantities import C_KMS
from cubeflow.optical.redshift import rest_spectra as rest
from cubeflow.optical.redshift.blend import BROAD, NARROW
from cubeflow.optical.redshift.prior import USUAL, Prior
from cubeflow.optical.redshift.tuning import PRIORS

SMOOTH_KMS = 9000  # σ; anything broader is left to dust, to the calibration and to the seeing
# The prior probabilities. The rest is for a spectrum without features.
_SHARES = {"galaxy": 0.6, "star": 0.1, "quasar": 0.05, "line": 0.07, "break": 0.03}
FEATURELESS = 1 - sum(_SHARES.values())
_REDSHIFTS = (-0.002, 1.7, 3.0, 4.2, 5.5, 13.0)  # within each range the Lyα forest is taken as constant
# By the FWHM in km/s of a galaxy's stars: the kinds of its emission lines, and their FWHM.
_GALAXIES = {
    130: (("dwarf", 130), ("metal-rich", 130), ("Seyfert", 130), ("LAE", 200)),
    420: (
        ("metal-rich", 380),
        ("LINER", 420),
        ("Seyfert", 380),
        ("LAE", 450),
        ("metal-rich", 950),
        ("Seyfert", 950),
    ),
}
_UNKNOWN_NARROW, _UNKNOWN_BROAD = (100, 350, 850), (1800, 4000, 8000)  # FWHM


class Grid(NamedTuple):
    """The pixels that a cube's band covers."""

    first: int
    size: int
    step: float  # in ln λ
    lsf: float  # FWHM in km/s, with the pixel's own width

    @property
    def kms(self) -> float:
        return C_KMS * self.step


@dataclass(frozen=True)
class Family:
    """Templates that are mixed with amplitudes of 0 or more.

    The first `tied` are features as a share of the continuum, so their amplitudes sum to about 1. The others
    are emission lines of any flux. The band at `shifts[k]` covers their pixels from k on.
    """

    kind: str  # empty for a line or a break that no template knows
    shifts: np.ndarray  # falling
    log_prior: np.ndarray
    templates: np.ndarray
    tied: int
    starlight: np.ndarray  # the tied templates without their emission lines
    is_broad: bool  # whether its lines are

    def within(self, low: float, high: float) -> "Family | None":
        """The same for the shifts between these alone, or None if it has none."""
        if not len(kept := np.flatnonzero((low <= self.shifts) & (self.shifts <= high))):
            return None
        pixels = slice(kept[0], self.templates.shape[1] - (len(self.shifts) - 1 - kept[-1]))
        part = replace(self, templates=self.templates[:, pixels], starlight=self.starlight[:, pixels])
        return replace(part, shifts=self.shifts[kept], log_prior=self.log_prior[kept])

    @cached_property
    def length(self) -> int:
        return fft.next_fast_len(self.templates.shape[1], real=True)

    @cached_property
    def transforms(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the templates, and of the product of each pair in the order of `np.triu_indices`."""
        first, second = self.templates[np.array(np.triu_indices(len(self.templates)))]
        singles, pairs = (fft.rfft(each, self.length) for each in (self.templates, first * second))
        return singles.astype("complex64"), pairs.astype("complex64")


@lru_cache(maxsize=16)
def _windows(sigma: float, size: int) -> tuple[np.ndarray, int, int]:
    """The transforms of a Gaussian times 1, x and x², their length, and the pixels that they reach."""
    reach = round(4 * sigma)
    x, length = np.arange(-reach, reach + 1) / sigma, fft.next_fast_len(size + 2 * reach, real=True)
    return fft.rfft(np.exp(-(x**2) / 2) * x ** np.arange(3)[:, None], length), length, reach


def _moments(values: np.ndarray, sigma: float, count: int) -> np.ndarray:
    """Convolve the last axis with the first `count` of the `_windows`, which make the next to last."""
    windows, length, reach = _windows(float(sigma), size := values.shape[-1])
    products = fft.rfft(values.astype(float, copy=False), length)[..., None, :] * windows[:count]
    return fft.irfft(products, length)[..., reach : reach + size]


def smooth(values: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """A straight line fitted around each pixel, under a Gaussian window: it keeps a slope at the ends."""
    (s0, s1, s2), (t0, t1) = _moments(weights, sigma, 3), _moments(weights * values, sigma, 2)
    s0 = s0 + 1e-9 * s0.max()
    s2 = s2 + 1e-3 * s0
    return (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2)


def _level(grid: Grid, spectra: np.ndarray) -> np.ndarray:
    """What `smooth` makes of templates, away from their ends."""
    area = _windows(sigma := SMOOTH_KMS / grid.kms, spectra.shape[1])[0][0, 0].real
    return _moments(spectra, sigma, 1)[:, 0] / area


def _without_level(grid: Grid, line: np.ndarray, fwhm: float) -> np.ndarray:
    """A broad line raises the data's continuum, whereas a narrow one is kept out of it."""
    return line - _level(grid, line[None])[0] if fwhm > BROAD else line


def _galaxy_density(redshift: np.ndarray) -> np.ndarray:
    """Per ln(1 + z), with a sum near 1. Bright galaxies are near, but the nearest volume is small."""
    return 2.4 * (abs(redshift) + 0.002) / (abs(redshift) + 0.05) / (1 + redshift) ** 2


def _quasar_density(redshift: np.ndarray) -> np.ndarray:
    return (abs(redshift) + 0.01) / (abs(redshift) + 0.3) / (1 + (redshift / 3) ** 6)


def _family(
    grid: Grid,
    kind: str,
    redshifts: tuple[float, float],
    density: Callable[[np.ndarray], np.ndarray],
    draw: Callable[[np.ndarray], tuple[list, list, list]],
    is_broad: bool = False,
) -> Family:
    """`draw` gives the spectra that are continua, the starlight in each, and the emission lines."""
    low, high = np.round(np.log1p(redshifts) / grid.step).astype(int)
    shifts, pad = np.arange(high, low, -1), round(4 * SMOOTH_KMS / grid.kms) + 1
    wavelength = np.exp(grid.step * np.arange(grid.first - high - pad, grid.first + grid.size - low + pad))
    *spectra, lines = draw(wavelength)
    continua, starlight = (np.reshape(each, (-1, len(wavelength))) for each in spectra)
    # In a black trough the data hold no continuum of which to take a share.
    levels = _level(grid, continua)
    features = (continua - levels) / (levels + 0.02 * continua.mean(1, keepdims=True))
    templates = np.vstack([features, *(each for each in lines if each[pad:-pad].any())])[:, pad:-pad]
    stellar = (starlight / _level(grid, starlight))[:, pad:-pad]
    log_prior = np.log(density(np.expm1(shifts * grid.step)) * grid.step)
    return Family(kind, shifts, log_prior, templates, len(features), stellar, is_broad)


def _blur(grid: Grid, spectra: np.ndarray, fwhm: float) -> list[np.ndarray]:
    """Broaden the library's spectra, which have a resolution of 190 km/s."""
    sigma = np.sqrt(max(fwhm**2 + grid.lsf**2 - 190**2 - grid.kms**2, 1)) / FWHM / grid.kms
    return list(ndimage.gaussian_filter1d(spectra, sigma, mode="nearest"))


def _galaxies(
    grid: Grid, prior: Prior, redshift: float, fwhm: int, wavelength: np.ndarray
) -> tuple[list, list, list]:
    stars = _blur(grid, rest.populations(wavelength), fwhm)[: 4 if redshift < 3 else 1]
    stars += _blur(grid, rest.strong_lines(wavelength)[None], 0) if wavelength[-1] > 4000 else []
    gas = [each for each in _GALAXIES[fwhm] if each[0] == "LAE" or wavelength[-1] > 3000]
    gas += [("listed", fwhm)] if prior.added else []
    lines = [_without_level(grid, rest.nebula(wavelength, prior, kind, w, grid.lsf), w) for kind, w in gas]
    return [each * rest.forest(wavelength, redshift) for each in stars], stars, lines


def _quasars(grid: Grid, redshift: float, wavelength: np.ndarray) -> tuple[list, list, list]:
    nuclei = _blur(grid, rest.quasars(wavelength) * rest.forest(wavelength, redshift), 0)
    nuclei += list(nuclei[2] * rest.winds(wavelength)) if wavelength[0] < 1200 and redshift > 1 else []
    hosts = _blur(grid, rest.populations(wavelength)[1::2], NARROW)[: 2 * (redshift < 1)]
    lines = [rest.nebula(wavelength, USUAL, kind, NARROW, grid.lsf) for kind in ("Seyfert", "metal-rich")]
    return (
        nuclei + hosts,
        [rest.forest(wavelength, redshift)] * len(nuclei) + hosts,
        lines if wavelength[-1] > 3400 else [],
    )


def _stars(grid: Grid, wavelength: np.ndarray) -> tuple[list, list, list]:
    stars = _blur(grid, rest.stars(wavelength), 0)
    return stars, stars, [rest.balmer_lines(wavelength, np.hypot(fwhm, grid.lsf)) for fwhm in (50, 1300)]


def _unknown(grid: Grid) -> Iterator[Family]:
    """One line of any width, or one break of any depth, anywhere in the band."""
    at, span = np.exp(grid.first * grid.step), grid.size * grid.step

    def family(share: float, draw: Callable, is_broad: bool = False) -> Family:
        return _family(grid, "", (0, np.expm1(span)), lambda z: np.full(len(z), share / span), draw, is_broad)

    def lines(widths: tuple[int, ...], wavelength: np.ndarray) -> tuple[list, list, list]:
        found = {fwhm: rest.gaussian(wavelength, at, np.hypot(fwhm, grid.lsf)) for fwhm in widths}
        return [], [], [_without_level(grid, line, fwhm) for fwhm, line in found.items()]

    for widths in (_UNKNOWN_NARROW, _UNKNOWN_BROAD):
        yield family(_SHARES["line"] / 2, partial(lines, widths), widths == _UNKNOWN_BROAD)

    def breaks(wavelength: np.ndarray) -> tuple[list, list, list]:
        steps = [np.where(wavelength < at, low, 1.0) for low in (0.8, 0.3, 0.05)]
        return steps, steps, []

    yield family(_SHARES["break"], breaks)


@lru_cache(maxsize=2)
def families(grid: Grid, prior: Prior) -> list[Family]:
    """Every hypothesis but that of a spectrum without features."""

    def stars(redshift: np.ndarray) -> np.ndarray:
        density = np.exp(-0.5 * (C_KMS * redshift / PRIORS.star_kms) ** 2) + 1e-9
        return _SHARES["star"] * density / density.sum() / grid.step

    def galaxies(redshift: np.ndarray) -> np.ndarray:
        return _SHARES["galaxy"] / len(_GALAXIES) * _galaxy_density(redshift)

    def quasars(redshift: np.ndarray) -> np.ndarray:
        return _SHARES["quasar"] * _quasar_density(redshift)

    speed = (3 * PRIORS.star_kms + grid.kms) / C_KMS
    found = [_family(grid, "star", (-speed, speed), stars, partial(_stars, grid)), *_unknown(grid)]
    for ends in pairwise(_REDSHIFTS):
        middle = min(sum(ends) / 2, 6)
        found.append(_family(grid, "quasar", ends, quasars, partial(_quasars, grid, middle), True))
        found += [
            _family(grid, "galaxy", ends, galaxies, partial(_galaxies, grid, prior, middle, w))
            for w in _GALAXIES
        ]
    return found
