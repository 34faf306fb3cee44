"""Which line a peak is, from its shape and from the other lines in its spectrum."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cubeflow.core.line_list import form_of
from cubeflow.core.numerics.robust import MAD_TO_SIGMA
from cubeflow.core.quantities import C_KMS
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.blend import BROAD, NARROW, fit_blend
from cubeflow.optical.redshift.evidence import MEASURABLE, SURE_SNR, forced_fluxes, ratio_evidence
from cubeflow.optical.redshift.line_profiles import PLAIN, SKEWED, Fit, Form, line_profile
from cubeflow.optical.redshift.prior import USUAL, Prior
from cubeflow.optical.redshift.ratios import LYALPHA_SHIFT_KMS
from cubeflow.optical.redshift.tuning import GROUPING, NAMING

NAMED = 0.75  # the probability from which a redshift holds
_OII = form_of("[OII]3727")
_FORMS: list[Form] = [PLAIN, SKEWED, _OII, (_OII[0], 0.47, 0.0), form_of("CIII]1908")]
_FORMS += [(separation, 0.68, SKEWED[2]) for separation in (300.0, 400.0, 520.0, 660.0, 820.0)]
# The share of each form, and the usual intrinsic FWHM in km/s with its scatter in dex. A rotating disc
# can make any line look double.
_SHAPE_PRIORS = {
    "": ((0.94, 0, 0.01, 0.025, 0.025), 120, 0.35),
    "Lyalpha": ((0.2, 0.55, 0, 0, 0, 0.06, 0.07, 0.06, 0.04, 0.02), 260, 0.25),
    "[OII]3727": ((0, 0, 0.7, 0.3), 110, 0.3),
    "CIII]1908": ((0.1, 0, 0, 0, 0.9), 120, 0.35),
    "CIV1549": ((1,), 900, 0.3),
}
_WIDTHS = np.geomspace(30, 1800, 13)
_SHIFTS = np.arange(-12, 13) / 4  # planes


@dataclass(frozen=True)
class Identity:
    """The likeliest name of a peak, and what follows from it. The arrays go by `Prior.names`."""

    evidence: float  # the log Bayes factor that other lines add to the peak's own, over all names
    name: str
    probability: float
    shape_odds: float  # for this name's forms against a plain line's
    fit: Fit
    best_fit: Fit  # whatever the name
    merged: dict[str, Fit]  # the lines that are part of the peak, and so no evidence apart from its shape
    widths: np.ndarray
    planes: np.ndarray
    fluxes: np.ndarray
    snr: np.ndarray
    measurable: np.ndarray  # the probability that each line is measurable
    is_only_choice: bool = False  # the user's range and list leave no other usual name

    @property
    def is_known_by_shape(self) -> bool:
        """Whether a likely name holds without a second line."""
        separation, _, skew = self.fit.form
        resolved = self.fit.width < (GROUPING.lyman_kms if skew else 1.3 * separation)
        resolved |= any(fit.width < BROAD for fit in self.merged.values())
        by_shape = self.probability > 0.9 and self.shape_odds > NAMING.shape_odds and resolved
        return by_shape or self.is_only_choice


class Identifier:
    """Holds the grids of line shapes, which many spectra share."""

    def __init__(self, noise: OpticalNoise, prior: Prior = USUAL) -> None:
        self.noise, self.sampling, self.prior = noise, noise.sampling, prior
        self.is_forbidden = np.char.startswith(prior.names, "[")
        self.kms, self.lsf = noise.sampling.kms, noise.sampling.lsf_kms
        self.reach = int(np.clip(1400 / np.median(abs(self.kms)), 8, 60))
        self.grids: dict[int, tuple[np.ndarray, ...]] = {}
        self.priors = {}
        for name, (shares, width, dex) in _SHAPE_PRIORS.items():
            widths = np.exp(-0.5 * (np.log10(_WIDTHS / width) / dex) ** 2) + 0.003
            self.priors[name] = np.repeat(
                np.outer(np.pad(shares, (0, len(_FORMS) - len(shares))), widths / widths.sum()).ravel(),
                len(_SHIFTS),
            )

    def _grid(self, z: int) -> tuple[np.ndarray, ...]:
        """Profiles by (form, width, shift), their squares and relative variance, for 2% of the band."""
        key = round(np.log(self.sampling.vacuum[z]) / 0.02)
        if key not in self.grids:
            at = abs(np.log(self.sampling.vacuum) - 0.02 * key).argmin()
            # The shifts are quarters of a plane, so they share most of their samples.
            places, index = np.unique(
                np.arange(-self.reach, self.reach + 1) - _SHIFTS[:, None], return_inverse=True
            )
            velocity = places * self.kms[at]
            rows = [line_profile(velocity, width, self.lsf[at], form) for form in _FORMS for width in _WIDTHS]
            grid = np.array(rows)[:, index].reshape(-1, 2 * self.reach + 1) * abs(self.kms[at])
            centred = grid[len(_SHIFTS) // 2 :: len(_SHIFTS)]
            inflation = self.noise.variance_of_sum(centred, (0,)) / (centred**2).sum(1)
            self.grids[key] = grid, grid**2, np.repeat(inflation, len(_SHIFTS))
        return self.grids[key]

    def identify(self, flux: np.ndarray, weights: np.ndarray, z: float, peak_snr: float) -> Identity | None:
        """Weigh every name for the peak near plane `z` of a spectrum with inverse variances `weights`."""
        at = round(z)
        (grid, squares, inflation), planes = self._grid(at), np.arange(at - self.reach, at + self.reach + 1)
        near = np.take(weights, planes, mode="clip") * (planes >= 0) * (planes < len(flux))
        norm = squares @ near + 1e-30
        fluxes = grid @ (near * np.take(flux, planes, mode="clip")) / norm
        snr = np.maximum(fluxes, 0) * np.sqrt(norm / inflation)
        if not snr.max() > 1:
            return None
        model_error = 1 + (snr.max() / NAMING.perfect_snr) ** 2
        likelihood = np.exp((snr**2 - snr.max() ** 2) / 2 / model_error)
        shapes = {}
        for name, prior in self.priors.items():
            best = int((posterior := likelihood * prior).argmax())
            form, width, shift = np.unravel_index(best, (len(_FORMS), len(_WIDTHS), len(_SHIFTS)))
            fit = Fit(at + _SHIFTS[shift], _WIDTHS[width], _FORMS[form], fluxes[best])
            shapes[name] = fit, float(posterior.sum()) + 1e-300
        best_fit, most = max(shapes.values(), key=lambda shape: shape[1])
        nitrogen = {}
        if shapes[""][0].width > NAMING.merged_kms and peak_snr > NAMING.faint_snr:
            blend = fit_blend(self.noise, flux, weights, best_fit)
            weight = most * np.exp(min(blend.gain / 2 / model_error, 50))
            if weight > shapes[""][1]:
                shapes["Halpha"], nitrogen = (blend.halpha, weight), blend.nitrogen
        # A double form can fit two lines, so a shape may count for no more than a second line would.
        least = max(weight for _, weight in shapes.values()) / (30 * snr.max() ** 3)
        shapes = {name: (fit, max(weight, least)) for name, (fit, weight) in shapes.items()}
        # Broad residuals can make a spectrum scatter more, at the width of this line, than its errors say.
        taps = grid[np.argmax(likelihood * self.priors[""])]
        weights = weights / self._excess(flux, weights, taps) ** 2
        names = self.prior.leaders if peak_snr > NAMING.faint_snr else self.prior.usual_leaders
        merged = {name: nitrogen if name == "Halpha" else {} for name in names}
        tried = [self._try(n, *shapes.get(n, shapes[""]), merged[n], flux, weights, peak_snr) for n in names]
        trials = [each for each in tried if each is not None]
        if not trials:
            return None
        priors, posteriors = np.array(
            [*(each[:2] for each in trials), [np.log(NAMING.unknown * shapes[""][1])] * 2]
        ).T
        winner, total = int(np.argmax(posteriors[:-1])), np.logaddexp.reduce(posteriors)
        name, *found = trials[winner][2:]
        fit, weight = shapes.get(name, shapes[""])
        evidence, probability = total - np.logaddexp.reduce(priors), np.exp(posteriors[winner] - total)
        plain = (likelihood * self.priors[""])[: len(_WIDTHS) * len(_SHIFTS)].sum() + 1e-300
        rival = most * NAMING.blend_odds if merged[name] else plain
        is_only = self.prior != USUAL and self._choices(fit.z) == [name]
        odds = weight / rival
        identity = Identity(evidence, name, probability, odds, fit, best_fit, merged[name], *found)
        return replace(identity, is_only_choice=is_only)

    def _choices(self, z: float) -> list[str]:
        """The usual names that the user's range and list leave for a line at this plane."""
        prior, observed = self.prior, self.sampling.at(self.sampling.vacuum, z)
        redshifts = {name: observed / prior.rest(name) - 1 for name in prior.usual_leaders}
        return [n for n, at in redshifts.items() if prior.odds(at, n) == 1 and prior.abundance(n, at).any()]

    def _excess(self, flux: np.ndarray, weights: np.ndarray, taps: np.ndarray) -> float:
        filtered = np.convolve(flux * np.sqrt(weights), taps, "same")[: len(flux)][weights > 0]
        scatter = MAD_TO_SIGMA * np.median(abs(filtered)) / np.sqrt(self.noise.variance_of_sum(taps, (0,)))
        return max(float(scatter) - 1.5 / np.sqrt(len(filtered) * taps.max()), 1)

    def _try(
        self,
        name: str,
        fit: Fit,
        weight: float,
        merged: dict[str, Fit],
        flux: np.ndarray,
        weights: np.ndarray,
        snr: float,
    ) -> tuple | None:
        """The log weight of one name before and after looking for its other lines, and what was found."""
        observed, lyman = float(self.sampling.at(self.sampling.vacuum, fit.z)), name == "Lyalpha"
        stretch = observed / self.prior.rest(name) / (1 + lyman * LYALPHA_SHIFT_KMS / C_KMS)
        shares = self.prior.abundance(name, stretch - 1)
        if not shares.any():
            return None
        planes, broad = self.sampling.plane(self.prior.rests * stretch), fit.width > BROAD
        narrow = next((each.width for each in merged.values()), NARROW)
        widths = np.where(
            self.is_forbidden & broad, narrow, min(fit.width, 150.0) if lyman and not broad else fit.width
        )
        apart = C_KMS * abs(np.log(self.prior.rests * stretch / observed))
        apart[self.prior.names.index(name)] = 0
        blended = NAMING.blend * np.hypot(fit.width, self.lsf[round(fit.z) % len(flux)])
        sought = np.where(apart > blended, planes, np.nan)
        fluxes, errors = forced_fluxes(
            flux, weights, self.noise.correlation[0], self.kms, self.lsf, sought, self.prior.forms, widths
        )
        if snr < SURE_SNR:  # a much stronger line would have led, so it is a neighbour's
            fluxes[fluxes / errors > 1.2 * snr + 1] = np.nan
        total, measurable = weigh_ratios(self.prior, name, fit.flux, snr, fluxes / errors, errors, shares)
        prior, total = np.log(shares.sum()) + np.log(weight), total + np.log(weight)
        return prior, total, name, widths, planes, fluxes, fluxes / errors, measurable


def weigh_ratios(
    prior: Prior,
    name: str,
    flux: float,
    snr: float,
    others: np.ndarray,
    errors: np.ndarray,
    shares: np.ndarray,
    noise_share: Any = 1.0,
) -> tuple[float, np.ndarray]:
    """Weigh the S/N of the `others` against a leading line's, over kinds of galaxy with these prior `shares`.

    Gives the log of the summed weight, and the probability that each other line is measurable: that its true
    flux stands above the noise, which makes `noise_share` of its error.
    """
    kinds = np.flatnonzero(shares)
    expected = flux * prior.ratios[kinds] / prior.ratios[kinds, prior.names.index(name), None] / errors
    evidence, measurable = ratio_evidence(
        others,
        expected,
        np.hypot(prior.scatter_dex(name), 0.434 / snr),
        np.full(len(others), MEASURABLE) * noise_share,
    )
    evidence += np.log(shares[kinds])
    total = np.logaddexp.reduce(evidence)
    return total, np.exp(evidence - total) @ measurable
