"""The redshift and the kind of an object, from its continuum, absorption and emission together."""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from cubeflow.core.numerics.robust import MAD_TO_SIGMA
from cubeflow.core.quantities import C_KMS
from cubeflow.optical.noise.model import Sampling
from cubeflow.optical.redshift.evidence import EVEN_ODDS_SNR
from cubeflow.optical.redshift.prior import USUAL, Prior
from cubeflow.optical.redshift.scan import Features, Scan, scan
from cubeflow.optical.redshift.templates import FEATURELESS, SMOOTH_KMS, Family, Grid, families, smooth
from cubeflow.optical.redshift.tuning import PRIORS, TEMPLATES

SAME_KMS = {"star": 500, "galaxy": 500, "quasar": 3000}  # a redshift this near counts as right


class Solution(NamedTuple):
    """One peak of the posterior."""

    redshift: float
    error: float
    probability: float
    kind: str  # empty if none has half of that probability


class Classified(NamedTuple):
    """What a spectrum may be. All but `solutions` is of the best hypothesis."""

    solutions: list[Solution]  # the likeliest first
    starlight: np.ndarray  # the absorption lines and breaks, as a factor on a smooth continuum, by plane
    broad_line: float  # the plane of the strongest, or NaN

    def capped(self, most: float) -> "Classified":
        """With no solution more probable than this."""
        return self._replace(
            solutions=[s._replace(probability=min(s.probability, most)) for s in self.solutions]
        )

    def reweighed(self, log_odds: float) -> "Classified":
        """With further evidence for the best solution."""
        gain, (best, *others) = np.exp(log_odds), self.solutions
        total = 1 + best.probability * (gain - 1)
        solutions = [best._replace(probability=best.probability * gain), *others]
        solutions = [each._replace(probability=each.probability / total) for each in solutions]
        return self._replace(solutions=sorted(solutions, key=lambda solution: -solution.probability))


def classify(
    sampling: Sampling,
    flux: np.ndarray,
    weights: np.ndarray,
    correlation: float,
    star_odds: float = 1,
    prior: Prior = USUAL,
) -> Classified:
    """Weigh every hypothesis for a spectrum of flux per wavelength, with inverse variances `weights`.

    `correlation` planes hold one independent sample. `star_odds` is what the image says for a star.
    """
    grid, places = _grid_of(sampling)
    spectrum = _features(grid, places, flux, weights / correlation)
    scans = [scan(family, spectrum) for family in families(grid, prior)]

    def odds(family: Family) -> np.ndarray | float:
        by_kind = {"star": star_odds, "": 1}
        return by_kind.get(family.kind, prior.odds(np.expm1(family.shifts * grid.step)))

    logs = _tempered(spectrum, scans, [each.family.log_prior + np.log(odds(each.family)) for each in scans])
    top = max(*(each.max() for each in logs), np.log(FEATURELESS))
    total = sum(np.exp(each - top).sum() for each in logs) + FEATURELESS * np.exp(-top)
    solutions = _solutions(grid, scans, [np.exp(each - top) / total for each in logs])
    return _described(sampling, spectrum, solutions, *_best(scans, logs))


def classify_near(
    sampling: Sampling,
    flux: np.ndarray,
    weights: np.ndarray,
    correlation: float,
    redshift: float,
    kind: str = "",
    prior: Prior = USUAL,
) -> Classified:
    """Like `classify`, for an object whose redshift is known, and perhaps its `kind`. It has one solution."""
    grid, places = _grid_of(sampling)
    spectrum = _features(grid, places, flux, weights / correlation)
    shift, reach = np.log1p(redshift) / grid.step, PRIORS.given_reach_kms / grid.kms + 1
    near = [f.within(shift - reach, shift + reach) for f in families(grid, prior) if f.kind]
    fitting = [f for f in near if f is not None]
    if not (scans := [scan(f, spectrum) for f in [f for f in fitting if f.kind == kind] or fitting]):
        error = (1 + redshift) * PRIORS.given_kms / C_KMS
        return Classified([Solution(redshift, error, 1, kind)], np.ones(len(flux)), np.nan)
    # Cauchy's wings let a rounded redshift move to where the spectrum plainly puts it.
    apart = [(each.family.shifts - shift) * grid.kms / PRIORS.given_kms for each in scans]
    priors = [each.family.log_prior - np.log1p(x**2) for each, x in zip(scans, apart, strict=True)]
    logs = _tempered(spectrum, scans, priors)
    best, at = _best(scans, logs)
    found = _solutions(grid, scans, [np.exp(each - max(map(max, logs))) for each in logs], 1)[0]
    is_seen = best.evidence[at] > EVEN_ODDS_SNR**2 / 2  # else the spectrum says nothing of the kind
    solution = found._replace(probability=1, kind=kind or best.family.kind * bool(is_seen))
    return _described(sampling, spectrum, [solution], best, at)


def _grid_of(sampling: Sampling) -> tuple[Grid, np.ndarray]:
    """The grid in log wavelength, and where each plane lies on it."""
    kms = max(TEMPLATES.finest_kms, sampling.usual_kms)
    places = np.log(sampling.vacuum) * C_KMS / kms
    first, lsf = int(places.min()), float(np.hypot(sampling.usual_lsf_kms, kms))
    return Grid(first, int(places.max()) + 2 - first, kms / C_KMS, lsf), places - first


def _tempered(spectrum: Features, scans: list[Scan], priors: list[np.ndarray]) -> list[np.ndarray]:
    """The log posteriors, up to a constant. The worse the best fit, the less any fit counts."""
    best, at = _best(scans, [each.evidence + prior for each, prior in zip(scans, priors, strict=True)])
    temperature = _misfit(spectrum, best.model(at, spectrum)) + TEMPLATES.model_error * max(
        best.evidence[at], 0
    )
    return [each.evidence / temperature + prior for each, prior in zip(scans, priors, strict=True)]


def _described(
    sampling: Sampling, spectrum: Features, solutions: list[Solution], best: Scan, at: int
) -> Classified:
    """With the starlight and the broad line of the `best` family at one shift."""
    grid, places = _grid_of(sampling)
    shares, window = best.amplitudes[: best.family.tied, at], slice(at, at + grid.size)
    starlight = 1 + shares @ (best.family.starlight[:, window] - 1)
    starlight = np.interp(places, np.arange(grid.size), starlight.clip(0.05))
    model = ndimage.gaussian_filter1d(best.model(at, spectrum), 1000 / grid.kms)
    peak = sampling.plane(np.exp((grid.first + model.argmax()) * grid.step))
    return Classified(solutions, starlight, float(peak) if best.family.is_broad else np.nan)


def excess_variance(snr: np.ndarray, window: int, correlated: float = 1) -> np.ndarray:
    """The running variance of a residual in σ, where it is plainly above 1.

    Zeros are blanks, and `correlated` pixels hold one independent sample.
    """
    valid, scatter = np.flatnonzero(snr), np.ones(len(snr))
    scatter[valid] = MAD_TO_SIGMA * ndimage.median_filter(
        abs(snr[valid]), min(window, len(valid) + 1), mode="mirror"
    )
    return np.maximum(scatter - np.sqrt(correlated / window), 1) ** 2


def _features(grid: Grid, places: np.ndarray, flux: np.ndarray, weights: np.ndarray) -> Features:
    """Rebin a spectrum, take out its continuum, and add to its noise what no template can follow."""
    left, share = places.astype(int), places % 1
    total, weights = (
        np.bincount(left, each * (1 - share), grid.size) + np.bincount(left + 1, each * share, grid.size)
        for each in (weights * flux, weights)
    )
    valid, pixels = weights > 0, np.arange(grid.size)
    flux, unit = np.interp(pixels, pixels[valid], total[valid] / weights[valid]), np.median(weights[valid])
    median = ndimage.median_filter(flux, 25, mode="mirror")
    weights = weights / excess_variance((flux - median) * np.sqrt(weights), 75)
    # No continuum is taken from the templates' narrow lines, so those of the data must stay out of it.
    ceiling = median + 0.3 * abs(median) + 3 / np.sqrt(weights + 1e-6 * unit)
    even = weights / (
        1 + weights * (TEMPLATES.continuum_error * smooth(median, weights, SMOOTH_KMS / grid.kms)) ** 2
    )
    continuum = smooth(np.minimum(flux, ceiling), even, SMOOTH_KMS / grid.kms)
    values = flux - continuum
    # A broad feature errs as a whole, so its pixels count as few.
    power = (
        ndimage.gaussian_filter1d(values**2, 1.5)
        + TEMPLATES.broad_pixels * ndimage.gaussian_filter1d(values, 10) ** 2
    )
    weights = even / (1 + even * TEMPLATES.feature_error**2 * power)
    trends = np.array([np.ones(grid.size), pixels - np.average(pixels, weights=weights)])
    trends /= np.sqrt(trends**2 @ weights)[:, None]
    return Features(values - trends @ (weights * values) @ trends, weights, continuum.clip(0), trends)


def _best(scans: list[Scan], logs: list[np.ndarray]) -> tuple[Scan, int]:
    index = int(np.argmax([each.max() for each in logs]))
    return scans[index], int(logs[index].argmax())


def _misfit(spectrum: Features, model: np.ndarray) -> float:
    """The variance of the residual at the scales of the model's features, in units of the noise's.

    Slid along the residual, the model would meet noise alone if it were right. Whatever else it meets could
    as well have made its own fit.
    """
    residual, weights = spectrum.weights * (spectrum.values - model), spectrum.weights
    power = np.sum(abs(fft.fft(residual) * fft.fft(model)) ** 2) / len(model)
    return max(float(power / (weights.sum() * (model @ model) + 1e-300)), 1)


def _solutions(grid: Grid, scans: list[Scan], posterior: list[np.ndarray], count: int = 3) -> list[Solution]:
    """The peaks of the posterior, each with the probability that lies within `SAME_KMS` of it."""
    known = [(each.family, mass) for each, mass in zip(scans, posterior, strict=True) if each.family.kind]
    shifts, mass = np.concatenate([f.shifts for f, _ in known]), np.concatenate([mass for _, mass in known])
    kinds = np.repeat([list(SAME_KMS).index(f.kind) for f, _ in known], [len(f.shifts) for f, _ in known])
    reach = np.maximum(np.array(list(SAME_KMS.values())) / grid.kms, 1).round().astype(int)
    by_kind = np.zeros((len(SAME_KMS), np.ptp(shifts) + 1))
    np.add.at(by_kind, (kinds, shifts - shifts.min()), mass)
    solutions, logs = [], (shifts.min() + np.arange(by_kind.shape[1])) * grid.step
    for _ in range(count):
        # Half the reach centres the window on its peak.
        windows = zip(by_kind, 2 * (reach // 2) + 1, strict=True)
        sums = [ndimage.correlate1d(row, np.ones(n), mode="constant") for row, n in windows]
        kind, at = np.unravel_index(np.argmax(sums), by_kind.shape)
        near = abs(np.arange(len(logs)) - at) <= reach[kind]
        masses, name = by_kind[:, near].sum(1), list(SAME_KMS)[kind]
        mean = np.average(logs[near], weights=by_kind[kind, near] + 1e-300)
        variance = np.average((logs[near] - mean) ** 2, weights=by_kind[kind, near] + 1e-300)
        error = np.exp(mean) * np.sqrt(
            variance + grid.step**2 / 12 + (TEMPLATES.least_error_kms[kind] / C_KMS) ** 2
        )
        solutions.append(
            Solution(np.expm1(mean), error, masses.sum(), name * int(2 * masses[kind] >= masses.sum()))
        )
        by_kind[:, near] = 0
    return sorted(solutions, key=lambda solution: -solution.probability)
