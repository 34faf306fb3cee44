"""Fit one line along a spectrum: its centre, its width, a doublet's two members, and Lyα's asymmetry."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from cubeflow.core.line_list import REST, form_of
from cubeflow.core.numerics.fitting import fit_shape
from cubeflow.optical.measure.tuning import LINE_FIT
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.blend import BROAD
from cubeflow.optical.redshift.emitters import INSEPARABLE, Line
from cubeflow.optical.redshift.line_profiles import Fit, line_profile, observed_fwhm


class Fitted(NamedTuple):
    """A line's measurements. The arrays go by its `planes`."""

    row: dict
    planes: np.ndarray
    shares: np.ndarray  # of its flux
    weights: np.ndarray  # they sum its flux, and none of its blends' or its baseline's


def flatness(snr: float) -> float:
    """How far a line's weights flatten toward an aperture, so that its flux no longer rests on a model."""
    return float(min(snr / LINE_FIT.flat_snr, 50) ** 1.5)


def fit_line(
    noise: OpticalNoise,
    flux: np.ndarray,
    weights: np.ndarray,
    baseline: np.ndarray | None,
    lines: list[Line],
    at: int,
) -> Fitted:
    """Fit `lines[at]` beside the others and a `baseline` of this shape, and replace its `fit`.

    The first line leads: the others that were given its width keep following it.
    """
    sampling, line, fit = noise.sampling, lines[at], lines[at].fit
    middle = min(max(round(fit.z), 0), len(flux) - 1)
    kms, lsf = sampling.kms[middle], sampling.lsf_kms[middle]
    reach = round(max(LINE_FIT.baseline_kms, 3 * fit.width) / abs(kms))
    planes = np.arange(max(middle - reach, 0), min(middle + reach + 1, len(flux)))

    def profile(each: Fit) -> np.ndarray:
        return line_profile((planes - each.z) * kms, each.width, lsf, each.form) * abs(kms)

    def trial(p: np.ndarray) -> Fit:
        """p is the plane, the log width, and for a doublet its red member's share."""
        width = float(np.sqrt(max(np.exp(2 * min(p[1], 10)) - (LINE_FIT.softening * lsf) ** 2, 1)))
        if len(p) == 2:
            return Fit(p[0], width, fit.form, fit.flux)
        red = float(np.clip(p[2], 1e-3, 1))
        # The members stay where they are as the share changes, so the centroid moves.
        shift = 0 if skew else (red - usual) * separation / kms
        return Fit(p[0] + shift, width, (separation, red, skew), fit.flux)

    own, root, (separation, red, skew) = profile(fit), np.sqrt(weights[planes]), fit.form
    blends = [profile(e.fit) for e in lines if e is not line and planes[0] < e.fit.z < planes[-1]]
    level = np.ones(len(planes)) if baseline is None else baseline[planes] / baseline[middle]
    others = np.array([level, *(b for b in blends if (b @ own) ** 2 < INSEPARABLE * (b @ b) * (own @ own))])
    usual, is_double = form_of(line.name)[1] if line.name in REST else red, bool(separation and line.name)
    usual = red if skew or not usual else usual
    start = [
        fit.z - (red - usual) * separation / kms,
        np.log(np.hypot(fit.width, LINE_FIT.softening * lsf)),
        usual,
    ]
    # A broad line has a centre and a width of its own, whichever line leads.
    slack = max(fit.width / BROAD, 1)
    tied = [LINE_FIT.tied_kms / abs(kms), LINE_FIT.tied_width]
    spreads = [*([3 * slack, 0.5] if at == 0 or slack > 1 else tied), LINE_FIT.share_spread]
    start_, spreads_, steps = np.array([start, spreads, [0.7 * slack, 0.3, 0.1]])[:, : 2 + is_double]
    scaled = root / np.sqrt(noise.variance_of_sum(own, (0,)) / (own @ own))
    data = flux[planes] * scaled
    _, p, errors = fit_shape(
        lambda p: profile(trial(p)) * scaled, data, start_, (start_, spreads_), steps, others * scaled
    )
    p[0] = np.clip(p[0], planes[0], planes[-1])
    line.fit = found = trial(p)
    for each in lines[1:] if at == 0 else ():
        each.fit = each.fit._replace(width=found.width) if each.fit.width == fit.width else each.fit
    shares, flat = profile(found), flatness(line.snr)
    wide, design = (
        profile(found._replace(width=1.6 * np.hypot(found.width, lsf))),
        np.array([shares, *others]),
    )
    weighted = design * root**2 / (1 + flat * (shares / shares.max() + 0.1 * wide / wide.max()))
    taps = (np.linalg.pinv(weighted @ design.T, 1e-9) @ weighted)[0]
    widths = [trial(np.array([p[0], p[1] + k * errors[1]])).width for k in (-1, 0, 1)]
    observed = [observed_fwhm(width, lsf, fit.form) * abs(sampling.step[middle] / kms) for width in widths]
    row = {"z": p[0], "z_err": errors[0], "band_edge": shares[root > 0].sum() < 0.9}
    for name, (low, value, high) in (("fwhm", observed), ("intrinsic_fwhm", widths)):
        row |= {name: value, f"{name}_err": (high - low) / 2}
    if found.width < LINE_FIT.softening * lsf:  # its square adds to the line spread's, which errs by 1 / snr
        row["intrinsic_fwhm_err"] = max(row["intrinsic_fwhm_err"], lsf * np.sqrt(2 / max(line.snr, 1)))
    row["width_share"] = 0.5 * row["fwhm_err"] / row["fwhm"] / np.sqrt(1 + flat)
    row["inflation"] = float(noise.variance_of_sum(taps, (0,)) / (taps @ taps + 1e-300))
    if is_double:
        row |= _red_share(p[2], errors[2], usual)
    if line.name in ("Lyalpha", ""):
        blue = [profile(found._replace(form=(separation, 1e-9, skew)))] if separation and skew else []
        velocity, width = (planes - found.z) * kms, observed_fwhm(found.width, lsf, fit.form)
        row |= _asymmetry(velocity, data, scaled, np.array([*others, *blue]), width)
    return Fitted(row, planes, shares, taps)


def _red_share(share: float, error: float, usual: float) -> dict[str, float]:
    """What the data alone say of a doublet's share, once its Gaussian prior is divided out."""
    precision = error**-2 - LINE_FIT.share_spread**-2
    if not precision > LINE_FIT.most_share_error**-2:
        return {}
    return {"red_share": usual + (share - usual) / error**2 / precision, "red_share_err": precision**-0.5}


@cache
def _skew_normals() -> np.ndarray:
    """For a range of shapes: the log of the red half-width over the blue, the shape, its mode and FWHM."""
    shapes, t, rows = np.sinh(np.linspace(-4, 4, 161)), np.linspace(-2, 2, 8001), []
    for shape in shapes:
        values = np.exp(-(t**2) / 2) * special.ndtr(shape * t)
        top, half = int(values.argmax()), values.max() / 2
        blue, red = np.interp(half, values[:top], t[:top]), np.interp(-half, -values[top:], t[top:])
        rows.append((np.log((red - t[top]) / (t[top] - blue)), shape, t[top], red - blue))
    return np.array(rows)[(abs(shapes) > 0.5) | (abs(shapes) < 1e-9)].T  # the ratio starts as shape³


def _asymmetry(
    velocity: np.ndarray, data: np.ndarray, root: np.ndarray, others: np.ndarray, fwhm: float
) -> dict[str, float]:
    """The red half-width at half maximum over the blue one, of the skew-normal that fits best."""
    ratios, *table = _skew_normals()

    def skewed(p: np.ndarray) -> np.ndarray:
        """p is the peak's velocity, the log FWHM, and the log of that ratio."""
        shape, mode, width = (np.interp(p[2], ratios, each) for each in table)
        t = (velocity - p[0]) * width / np.exp(p[1]) + mode
        return np.exp(-(t**2) / 2) * special.ndtr(shape * t) * root

    start, scales = np.array([0, np.log(fwhm), 0]), np.array([fwhm, 1, 1.5])
    amplitude, p, errors = fit_shape(skewed, data, start, (start, scales), scales / 4, others * root)
    if not (amplitude > 0 and errors[2] < LINE_FIT.most_asymmetry_error):
        return {}
    return {"asymmetry": np.exp(p[2]), "asymmetry_err": np.exp(p[2]) * errors[2]}
