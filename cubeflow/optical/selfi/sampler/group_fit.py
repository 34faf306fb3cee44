"""Sample one group: its priors, its proposals, and how long its chain runs."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from cubeflow.core.numerics.filters import FWHM
from cubeflow.core.numerics.robust import first_axis_median
from cubeflow.optical.selfi.sampler.chain import Chain, Schedule, sample
from cubeflow.optical.selfi.sampler.groups import LISTED, SNR, reach
from cubeflow.optical.selfi.sampler.join import Resolution
from cubeflow.optical.selfi.sampler.profiles import moffat_mixture, psf_overlap
from cubeflow.optical.selfi.sampler.scene import MARKS, QUANTILES, SCALE, Prior, make_prior, make_scene
from cubeflow.optical.selfi.sampler.summary import describe, summarize

_MISFIT = 0.1  # of a bright object's light in a voxel, which counts as noise
SECURE = 6.0  # a seed this strong starts as an object
# The S/N of lines follows a power law, as a mixture of half-normal laws of these scales.
_SCALES = 4 * np.maximum(1 - QUANTILES, 1e-4) ** (-1 / 1.3)
SHARE_SECURE = float(np.mean(special.erfc(SECURE / _SCALES / math.sqrt(2))))
_USUAL_KMS = 230.0  # the median FWHM of a line
_WIDTHS_KMS = _USUAL_KMS * np.exp(0.55 * special.ndtri(np.clip(QUANTILES, 0.003, 0.997)))
ONE_LINE_KMS = 450  # holds the [OII] doublet and both horns of a disc, but not [SII] or Hα and [NII]
_RESOLVED = 0.6  # FWHM between the closest objects; the paper's Rayleigh criterion has 1
_COMPANIONS = 0.15  # the chance of another object within the reach of a secure one
_MOBILE = 40.0  # the S/N up to which a chain mixes well
_WHITE_G = 1e4
_PAPER_Q = 1000 / 1001
TRACE = np.dtype([("iteration", "i4"), ("log_posterior", "f4"), ("parts", "i2"), ("variance", "f4")])


@dataclass(frozen=True)
class Model:
    """What holds at one group's place. Lengths are in pixels and planes."""

    term: str  # "lines", or free spectra in the "white" image or under the "paper"'s posterior
    fwhm: float
    beta: float
    axes: tuple[float, float]  # the limits of the half-light semi-axes, before the seeing
    outside: float  # pixels in the rest of the field
    intensity: float = 1.0  # objects expected in a voxel
    correlation: float = 1.0  # voxels for each independent sample
    lsf: float = 1.0  # FWHM
    kms: float = 1.0  # of a plane; negative if wavelength falls with z
    aspect: float = 1.0  # of a pixel: its side along x over that along y

    @cached_property
    def widths(self) -> np.ndarray:
        """The FWHM of a typical faint object along (z, y, x)."""
        line = math.hypot(self.lsf, _USUAL_KMS / self.kms) if self.term == "lines" else 1
        return np.maximum([line, self.fwhm * self.aspect**0.5, self.fwhm / self.aspect**0.5], [1, 1.5, 1.5])


class Fit(NamedTuple):
    """The result of one group, in the pixels of its cutout."""

    objects: np.ndarray
    parts: np.ndarray
    trace: np.ndarray
    samples: np.ndarray  # `PART`s, whose "object" is their row of the trace
    moves: np.ndarray
    burn: int
    converged: bool
    negated: bool = False


def fit_group(
    snr: np.ndarray,
    sigma: np.ndarray,
    seeds: np.ndarray,
    model: Model,
    rng: np.random.Generator,
    frozen: np.ndarray | None = None,
    proposition: np.ndarray | None = None,
) -> Fit:
    """Sample a cutout that is given in units of its noise `sigma`.

    `seeds` are rows of (z, y, x, snr, whether the user listed it). The paper's posterior also takes the
    `frozen` objects, as `PART`s, and the pixels of the `proposition` map that are above the threshold.
    """
    lines, paper = model.term == "lines", model.term == "paper"
    psf, known, strongest = moffat_mixture(model.fwhm, model.beta), np.isfinite(snr), seeds[:, SNR].max()
    snr = np.where(known, snr, np.float32(0))
    if paper:
        scene = make_scene(
            snr, known.mean(0), psf, g=np.inf, positive=False, outside=model.outside, aspect=model.aspect
        )
    else:
        sigma = np.where(known & (sigma > 0), sigma, np.inf)
        sigma = sigma / first_axis_median(sigma[sigma < np.inf]) if (sigma < np.inf).any() else sigma
        weights = 1 / sigma**2
        if strongest > 2 * SECURE:
            weights /= 1 + (_MISFIT * ndimage.gaussian_filter(snr, model.widths / 4)) ** 2
        g, values = None if lines else _WHITE_G, snr * np.where(sigma < np.inf, sigma, 0)
        scene = make_scene(
            values,
            weights,
            psf,
            g=g,
            correlation=model.correlation,
            outside=model.outside,
            aspect=model.aspect,
        )
    allowed, births = _proposals((len(snr) if lines else 1, *snr.shape[1:]), seeds, model, proposition)
    decades = math.log10(min(max(strongest / 5, 1), 100))
    n = np.arange(2 * len(seeds) + 2 + (0 if paper else round(3 * decades)))
    if paper:
        log_count = special.gammaln(n + 1) + n * math.log(_PAPER_Q / allowed.sum())
    else:
        further = max(model.intensity, (strongest > SECURE) * _COMPANIONS / allowed.sum())
        log_count = (n > 0) * (math.log(model.intensity) + (n - 1) * math.log(further))
    overlap = psf_overlap(psf, model.fwhm * (1 if paper else _RESOLVED))
    prior = make_prior(allowed, births, log_count, overlap, **_tables(model))
    secure = seeds[np.argsort(-seeds[:, SNR], kind="stable")]
    secure = secure[(secure[:, LISTED] > 0) | ((secure[:, SNR] >= SECURE) & (not paper))]
    start = np.full((len(secure), len(MARKS)), 0.5)
    start[:, :3], start[:, SCALE] = secure[:, 2::-1], np.interp(secure[:, SNR], _SCALES, QUANTILES)
    held = None if frozen is None else _marks(frozen, prior)
    schedule = _schedule(seeds[:, SNR], model.term)
    chain = sample(scene, prior, schedule, rng, start, held)
    resolution = Resolution(_RESOLVED * model.fwhm, ONE_LINE_KMS / abs(model.kms), model.aspect**0.5)
    found = summarize(chain, prior.tables, model.widths, None if paper else resolution)
    return Fit(*found, *_record(chain, prior), chain.moves, schedule.burn, chain.converged)


def _tables(model: Model) -> dict[str, np.ndarray]:
    low, high = model.axes
    if model.term == "paper":
        return {"major": low + (high - low) * QUANTILES, "ratio": 0.5 + 0.5 * QUANTILES}
    return {
        "major": low * (high / low) ** (QUANTILES**2),  # most objects are barely resolved
        "ratio": 0.3 + 0.7 * QUANTILES**0.5,
        "sigma": np.maximum(np.hypot(model.lsf, _WIDTHS_KMS / model.kms) / FWHM, 0.4),
        "skew": np.sign(model.kms) * (0.7 * QUANTILES - 0.2),  # Lyα has a red tail
        "scale": _SCALES,
    }


def _proposals(
    shape: tuple[int, ...], seeds: np.ndarray, model: Model, proposition: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The voxels that may hold a centre, and the chance of a birth in each."""
    allowed, births = np.zeros(shape, bool), np.zeros(shape)
    for *place, snr, _ in seeds:
        axes = zip(np.indices(shape, sparse=True), place, model.widths, strict=True)
        squares = sum(((index - at) / width) ** 2 for index, at, width in axes)
        allowed |= squares <= reach(snr) ** 2
        births += np.exp(-squares / (2 * 0.3**2)) if proposition is None else squares == 0
    if proposition is not None:
        return allowed & (proposition | (births > 0)), births
    return allowed, allowed * (0.7 * births / births.sum() + 0.3 / allowed.sum())


def _schedule(snr: np.ndarray, term: str) -> Schedule:
    """Bright seeds take longer, and start with the likelihood flattened so that the chain can move."""
    if term == "paper":
        return Schedule(most=600 * len(snr), patience=200, burn=100)
    burn = min(np.interp(snr, [SECURE, 10, 20, 200], [300, 1500, 12_000, 24_000]).sum(), 40_000)
    burn = round(burn if term == "lines" else 300 + burn / 4)  # an image has fewer marks to find
    most, heat = burn + burn // 2 + 4000 * len(snr), min(_MOBILE / snr.max(), 1.0) ** 2
    return Schedule(most, 1500 + burn // 8, 150 * len(snr), burn, heat, thin=max(most // 500, 10))


def _marks(parts: np.ndarray, prior: Prior) -> np.ndarray:
    """The inverse of `describe`, for the ellipses."""
    marks = np.full((len(parts), len(MARKS)), 0.5)
    marks[:, :3] = np.transpose([parts["x"], parts["y"], np.zeros(len(parts))])
    values = {"major": parts["major"], "ratio": parts["minor"] / parts["major"], "angle": parts["angle"]}
    for name, column in values.items():
        marks[:, MARKS.index(name)] = np.interp(column, prior.tables[MARKS.index(name)], QUANTILES)
    marks[:, MARKS.index("sersic")] = (np.log2(parts["sersic"]) + 1.5) / 3
    return marks


def _record(chain: Chain, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """About a hundred of the chain's states."""
    states, step = np.arange(len(chain.trace)), max(len(chain.trace) // 100, 1)
    trace = np.empty(len(states[::step]), TRACE)
    for name, column in zip(TRACE.names or (), chain.trace[::step].T, strict=True):
        trace[name] = column
    owners = np.repeat(states, chain.trace[:, 2].astype(int))
    samples = describe(chain.samples[owners % step == 0], prior.tables)
    samples["object"] = owners[owners % step == 0] // step
    return trace, samples
