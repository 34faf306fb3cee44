"""An object's continuum and its emission lines, from its own spectrum."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from cubeflow.core.quantities import C_KMS
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.blend import BROAD, NARROW
from cubeflow.optical.redshift.classify import Classified
from cubeflow.optical.redshift.evidence import MEASURABLE, SURE_SNR
from cubeflow.optical.redshift.identify import NAMED, Identity, weigh_ratios
from cubeflow.optical.redshift.joint_fluxes import filtered_snr, solve_fluxes
from cubeflow.optical.redshift.line_profiles import PLAIN, SKEWED, Fit, line_profile
from cubeflow.optical.redshift.prior import Prior
from cubeflow.optical.redshift.ratios import LYALPHA_SHIFT_KMS, TIED
from cubeflow.optical.redshift.templates import SMOOTH_KMS, smooth
from cubeflow.optical.redshift.tuning import HOSTS, RIDGE

_HYDROGEN = ("Hdelta", "Hgamma", "Hbeta", "Halpha", "HeI5876", "HeI10830", "Pabeta", "Paalpha", "Brgamma")
_ULTRAVIOLET = ("Lyalpha", "NV1240", "SiIV1397", "CIV1549", "HeII1640", "CIII]1908", "MgII2796")
_WIDTHS, _BROAD_WIDTHS = np.geomspace(40, 1100, 10), np.geomspace(1100, 11000, 8)  # FWHM in km/s
_OFFSETS = np.array([0, -0.6, 0.6, -1.3, 1.3, -2.5, 2.5])  # errors of the redshift


class OwnLines(NamedTuple):
    """The arrays go by plane."""

    identity: Identity | None  # None without a measurable line; its name is empty without a redshift
    snr: float  # of the leading line
    level: np.ndarray  # the continuum, without absorption lines
    starlight: np.ndarray  # their factor on it
    lines: np.ndarray  # the model of the emission
    expected: dict[str, tuple[Fit, float]]  # each line that the redshift puts in the band, with its S/N
    is_implausible: bool = False  # its lines are wider than any galaxy's, or defy atomic physics

    def doubtful(self, has_templates: bool) -> np.ndarray:
        """By how much the continuum under a line may be wrong."""
        return self.level.clip(0) * (
            HOSTS.misfit * abs(1 - self.starlight) + HOSTS.continuum_errors[has_templates]
        )


def own_lines(
    noise: OpticalNoise, prior: Prior, flux: np.ndarray, weights: np.ndarray, found: Classified
) -> OwnLines:
    """Fit every line of a likely redshift at once, on the starlight of the best templates.

    Without such a redshift, only a broad line is fitted: the search for narrow ones would lose its flux.
    """
    sampling, best, planes = noise.sampling, found.solutions[0], np.full(len(prior.names), np.nan)
    is_named, forms, kms = bool(best.probability >= NAMED), prior.forms.copy(), abs(sampling.kms)
    can_lead, is_lyman, usual = prior.among(prior.leaders), prior.among("Lyalpha"), prior.ratios.max(0)
    if is_named:
        broad = prior.among(_HYDROGEN + _ULTRAVIOLET) & (best.kind == "quasar")
        in_quasars = broad | (np.char.startswith(prior.names, "[") & (usual > 0.05))
        kinds = {"star": prior.among(_HYDROGEN), "quasar": in_quasars}.get(best.kind, True)
        kinds |= prior.among([line.name for line in prior.listed])
        forms[is_lyman & ~broad] = SKEWED
        stretch = (1 + best.redshift) * (1 + (is_lyman & ~broad) * LYALPHA_SHIFT_KMS / C_KMS)
        planes = np.where(kinds, sampling.plane(prior.rests * stretch), np.nan)
    else:
        planes[0], broad = found.broad_line, is_lyman
    starlight = found.starlight if is_named else np.ones(len(flux))
    inside = np.flatnonzero(np.isfinite(planes))
    at = planes[inside].round().astype(int)
    velocity = (np.arange(len(flux)) - planes[inside, None]) * sampling.kms[at, None]
    reach = np.where(broad, 6000, 1100)[inside] + sampling.lsf_kms[at]
    is_free = (abs(velocity) > reach[:, None])[(broad | prior.is_telling)[inside]].all(0)
    sigma = (SMOOTH_KMS if broad[inside].any() else HOSTS.continuum_kms) / np.median(kms)
    level = smooth(flux / starlight, weights * starlight**2 * (is_free + 1e-4), sigma)
    residual, nothing = flux - level * starlight, OwnLines(None, 0, level, starlight, 0 * flux, {})
    if not len(inside):
        return nothing

    def profiles(rows: np.ndarray, offset: float, widths: np.ndarray) -> np.ndarray:
        shapes = zip(
            velocity[rows] - offset, widths, sampling.lsf_kms[at[rows]], forms[inside[rows]], strict=True
        )
        drawn = [line_profile(*shape, tuple(form)) for *shape, form in shapes]
        return np.reshape(drawn, (-1, len(flux))) * kms[at[rows], None]

    def gain(offset: float, narrow: float, wide: float) -> float:
        """In χ², of the strong lines together."""
        rows = np.flatnonzero((broad | can_lead | (usual > 0.25))[inside])
        design = profiles(rows, offset, np.where(broad[inside[rows]], wide, narrow))
        sums, gram = design @ (weights * residual), (design * weights) @ design.T
        fluxes = np.linalg.solve(gram + np.diag(RIDGE * gram.diagonal() + 1e-12), sums).clip(0)
        return float(fluxes @ (2 * sums - gram @ fluxes))

    offset, narrow, wide = 0.0, float(NARROW), 0.0
    if broad[inside].any():
        wide = max(
            _BROAD_WIDTHS if is_named else [*_WIDTHS, *_BROAD_WIDTHS], key=lambda w: gain(0, narrow, w)
        )
        # An unnamed hump needs a baseline on both sides, or it may be the continuum's own curve.
        sides = velocity[0, weights > 0]
        if not is_named and not 2 * BROAD <= wide < min(-sides.min(), sides.max()):
            return nothing
    else:
        narrow = max(_WIDTHS[1::2], key=lambda width: gain(0, width, 0))
        offsets = _OFFSETS * C_KMS * best.error / (1 + best.redshift)
        offset = max(offsets, key=lambda offset: gain(offset, narrow, 0))
        narrow = max(narrow * np.geomspace(0.6, 1.5, 5), key=lambda width: gain(offset, width, 0))
    widths = np.where(broad, wide, narrow)
    planes[inside] = np.clip(planes[inside] + offset / sampling.kms[at], 0, len(flux) - 1)
    design = profiles(np.arange(len(inside)), offset, widths[inside])
    fluxes, errors, noise_errors = np.full((3, len(planes)), np.nan)
    doubtful = nothing.doubtful(is_named)
    solved = solve_fluxes(noise, design, residual, weights, doubtful, np.eye(len(inside)))
    fluxes[inside], errors[inside] = solved[:2]
    noise_errors[inside] = np.sqrt(np.maximum(errors[inside] ** 2 - solved.doubt**2, 0))
    # The continuum is ill known at the break beside Lyα, which NV must not be made to fill.
    for k in np.flatnonzero(prior.among("NV1240")[inside]):
        height = level[abs(velocity[k]) < 2 * SMOOTH_KMS].max(initial=0) / design[k].max()
        errors[inside[k]] = np.hypot(errors[inside[k]], 2 * HOSTS.misfit * height)
    foreign = prior.outshining(fluxes, errors)
    is_odd = np.max((fluxes / errors)[foreign], initial=0) > np.nanmax(fluxes / errors, initial=1) / 2
    is_odd |= not broad[inside].any() and narrow > _WIDTHS[-1] * 1.4
    fluxes[foreign] = np.nan
    snr, model = fluxes / errors, np.nan_to_num(fluxes[inside]).clip(0) @ design
    expected = {
        prior.names[k] * int(is_named): (Fit(planes[k], widths[k], tuple(forms[k]), fluxes[k]), snr[k])
        for k in np.flatnonzero(np.isfinite(snr))
    }
    leader = int(np.argmax(leading := np.nan_to_num(snr) * (can_lead | broad)))
    if not leading[leader] > (MEASURABLE + 0.5 if is_named else SURE_SNR):
        return nothing._replace(expected=expected if is_named else {})
    fit = Fit(planes[leader], widths[leader], tuple(forms[leader]) if is_named else PLAIN, fluxes[leader])
    measurable, strongest, snr[leader] = (
        _measurable(prior, leader, fluxes, errors, noise_errors),
        float(snr[leader]),
        np.nan,
    )
    name, arrays = prior.names[leader] * int(is_named), (widths, planes, fluxes, snr, measurable)
    identity = Identity(0, name, best.probability, np.inf, fit, fit, {}, *arrays)
    return OwnLines(identity, strongest, level, starlight, model, expected, bool(is_named and is_odd))


def _measurable(
    prior: Prior, leader: int, fluxes: np.ndarray, errors: np.ndarray, noise_errors: np.ndarray
) -> np.ndarray:
    """The probability that each line's true S/N is `MEASURABLE`, by its usual ratio to a sure one.

    That is the leader, or the strongest of the lines that atomic physics ties it to, as Hβ is for Hδ.
    """
    snr, kinds = fluxes / errors, np.array(list(prior.kinds.values()))

    def given(sure: int) -> np.ndarray:
        others, shares = (
            np.where(np.arange(len(snr)) == sure, np.nan, snr),
            kinds * (prior.ratios[:, sure] > 0),
        )
        return weigh_ratios(
            prior, prior.names[sure], fluxes[sure], snr[sure], others, errors, shares, noise_errors / errors
        )[1]

    found = given(leader)
    for is_tied in (prior.among(names) for names, _ in TIED):
        if snr[sure := int(np.argmax(np.nan_to_num(snr) * is_tied))] > SURE_SNR and is_tied[sure]:
            found[is_tied] = given(sure)[is_tied]
    return np.maximum(found, special.expit(2 * (np.nan_to_num(snr) - SURE_SNR)))


def unexplained(noise: OpticalNoise, flux: np.ndarray, weights: np.ndarray, own: OwnLines) -> np.ndarray:
    """The S/N that a further line would have at each plane, beside the continuum and the object's own."""
    left, valid = (flux - own.lines) / own.starlight, np.flatnonzero(weights)
    window = 2 * round(3000 / noise.sampling.usual_kms) + 5
    # A line stands above the light on both of its sides, and a break does not.
    middle = ndimage.median_filter(left[valid], window, mode="mirror")
    sides = np.arange(len(valid)) + np.array([[-1], [1]]) * (window // 2)
    above, around = left.copy(), left
    # Near an end of the band one side is missing, and a sloping continuum must stand in for it.
    ends = np.where((sides[0] < 0) | (sides[1] >= len(valid)), own.level[valid], -np.inf)
    above[valid] -= np.maximum(
        middle.take(sides, mode="clip").max(0), ends * (1 + HOSTS.continuum_errors[True])
    )
    around[valid] -= middle
    root = own.starlight * np.sqrt(weights / (1 + weights * (HOSTS.misfit * own.lines) ** 2))
    # The higher side lies above the mean, so the scatter is taken about the middle.
    heights = [
        filtered_snr(noise, above * root, fwhm)[0] / np.sqrt(filtered_snr(noise, around * root, fwhm)[1])
        for fwhm in (100, 400)
    ]
    return ndimage.maximum_filter1d(np.max(heights, 0), 5)


def summit(snr: np.ndarray) -> float:
    """The plane of the highest peak of `unexplained`, which is a plateau."""
    top = int(snr.argmax())
    return top + (np.count_nonzero(snr[top : top + 5] == snr[top]) - 1) / 2
