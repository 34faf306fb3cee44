"""One object's spectrum as a continuum and lines, with a flux for every line that its redshift expects."""

from typing import Any, NamedTuple

import numpy as np

from cubeflow.core.catalog import Flag
from cubeflow.core.quantities import C_KMS
from cubeflow.optical.measure.host_columns import equivalent_width
from cubeflow.optical.measure.line_fit import fit_line
from cubeflow.optical.measure.tuning import SPECTRUM_LINES
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.blend import BROAD
from cubeflow.optical.redshift.emitters import Line
from cubeflow.optical.redshift.evidence import EVEN_ODDS_SNR, MEASURABLE
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.identify import Identifier
from cubeflow.optical.redshift.joint_fluxes import solve_fluxes
from cubeflow.optical.redshift.line_profiles import Fit, line_profile
from cubeflow.optical.redshift.own_lines import summit
from cubeflow.optical.redshift.ratios import LYALPHA_SHIFT_KMS

FEWEST_PLANES = 16


class SpectrumFit(NamedTuple):
    """The arrays go by plane, in the cube's unit."""

    model: np.ndarray  # the continuum and the lines that are detected
    continuum: np.ndarray  # with the stars' absorption lines, if the object has a redshift
    lines: list[dict[str, Any]]  # `name z wavelength voxel_sum voxel_sum_err snr expected`, and any shape
    fits: list[Fit]  # of those lines
    kind: str = ""


def weighted(noise: OpticalNoise, flux: np.ndarray, error: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A spectrum as the fits take it: in units of the median noise, with weights that are 0 at blanks."""
    unit, good = noise.unit, np.isfinite(flux) & (error > 0)
    return np.where(good, flux.astype(float) / unit, 0), (
        unit / np.where(good, error.astype(float), np.inf)
    ) ** 2


def fit_row(
    noise: OpticalNoise, flux: np.ndarray, error: np.ndarray, row: Any, redshift: float | None = None
) -> SpectrumFit:
    """Fit a listed source's spectrum, which has its continuum, at the catalogue's redshift or at another."""
    known = {name: row[name] for name in ("redshift", "kind") if name in row.keys()}  # noqa: SIM118
    known = {name: value for name, value in known.items() if value is not np.ma.masked and redshift is None}
    redshift = float(known.get("redshift", np.nan)) if redshift is None else redshift
    return fit_spectrum(
        Identifier(noise), *weighted(noise, flux, error), redshift, str(known.get("kind", ""))
    )


def fit_spectrum(
    identifier: Identifier,
    flux: np.ndarray,
    weights: np.ndarray,
    redshift: float,
    kind: str = "",
    sigma: float = MEASURABLE,
) -> SpectrumFit:
    """Measure each line of a redshift, and any further peak. Lines above `sigma` errors join the model."""
    noise, prior, unit = identifier.noise, identifier.prior, identifier.noise.unit
    if np.count_nonzero(weights) < FEWEST_PLANES:
        return SpectrumFit(flux * np.nan, flux * np.nan, [], [])
    host = Host.at(identifier, flux, weights, redshift, kind)
    (residual, _, baseline), sampling = host.spectrum, noise.sampling
    lines = _expected(identifier, host, redshift)
    lines = sorted(lines + _unnamed(identifier, host, lines), key=lambda line: (not line.name, -line.snr))
    shapes = {
        at: fit_line(noise, residual, weights, baseline, lines, at).row
        for at, line in enumerate(lines)
        if line.snr >= SPECTRUM_LINES.shaped_snr
    }
    design = np.reshape([_drawn(noise, line.fit) for line in lines], (-1, len(flux)))
    # A quasar's line has a sharper core and wider wings than a Gaussian, so it is a sum of three.
    wings = [
        (at, _drawn(noise, line.fit._replace(width=line.fit.width * factor)))
        for at, line in enumerate(lines)
        for factor in (1 / SPECTRUM_LINES.wing_factor, SPECTRUM_LINES.wing_factor)
        if line.fit.width > BROAD and line.snr > SPECTRUM_LINES.winged_snr
    ]
    owners = np.array([*range(len(lines)), *(at for at, _ in wings)], int)
    design, sums = np.vstack([design, *(shape for _, shape in wings)]), np.eye(len(lines))[:, owners]
    doubtful = host.own.doubtful(host.is_named)
    fluxes, errors, _, parts = solve_fluxes(noise, design, residual, weights, doubtful, sums)
    rows, fits = [], []
    # Fitted with all the others, an unnamed peak may prove to be no line.
    is_kept = fluxes / errors > [-np.inf if line.name else SPECTRUM_LINES.shaped_snr for line in lines]
    for at in np.flatnonzero(is_kept).tolist():
        name, fit, held = lines[at].name, lines[at].fit, design[at] @ (weights > 0)
        row = {"name": name, "z": fit.z, "z_err": np.nan, "band_edge": held < 0.9, "flag": Flag(0)}
        row |= shapes.get(at, {}) | {"snr": fluxes[at] / errors[at], "voxel_sum": fluxes[at] * unit}
        row["voxel_sum_err"] = unit * np.hypot(errors[at], fluxes[at] * row.get("width_share", 0))
        row["wavelength"] = sampling.at(sampling.wavelength, row["z"])
        row["expected"] = name in prior.leaders or bool(
            prior.ratios[:, prior.among(name)].max(initial=0) > 0.1
        )
        rows.append(row | equivalent_width(row, host, noise))
        fits.append(fit._replace(flux=fluxes[at]))
    continuum, emission = (
        host.own.level * host.own.starlight,
        parts * (is_kept & (fluxes >= sigma * errors))[owners],
    )
    return SpectrumFit(
        unit * (continuum + emission @ design), unit * continuum, rows, fits, host.solutions[0].kind
    )


def _drawn(noise: OpticalNoise, fit: Fit) -> np.ndarray:
    """The share of a line's flux in each plane."""
    sampling = noise.sampling
    kms, lsf = (float(sampling.at(values, fit.z)) for values in (sampling.kms, sampling.lsf_kms))
    return line_profile((np.arange(noise.shape[0]) - fit.z) * kms, fit.width, lsf, fit.form) * abs(kms)


def _expected(identifier: Identifier, host: Host, redshift: float) -> list[Line]:
    """The lines of the host's redshift. If none is seen, noise must not choose their place or their width."""
    lines = [Line(name, fit, snr, 0) for name, (fit, snr) in host.own.expected.items()]
    if host.is_named and not any(line.snr >= SPECTRUM_LINES.shaped_snr for line in lines):
        for line in lines:
            shift = bool(line.fit.form[2]) * LYALPHA_SHIFT_KMS / C_KMS
            z = identifier.sampling.plane(identifier.prior.rest(line.name) * (1 + redshift) * (1 + shift))
            width = line.fit.width if host.solutions[0].kind == "quasar" else SPECTRUM_LINES.narrow_kms
            line.fit = line.fit._replace(z=float(z), width=width)
    for line in (line for line in lines if line.fit.form[2] and line.snr >= EVEN_ODDS_SNR):
        # Lyα has a velocity and a width of its own, and may have two peaks.
        found = identifier.identify(*host.spectrum[:2], line.fit.z, line.snr)
        line.fit = found.fit if found is not None and found.name == line.name else line.fit
    return [line for line in lines if np.isfinite(line.fit.z)]


def _unnamed(identifier: Identifier, host: Host, named: list[Line]) -> list[Line]:
    """The peaks that the host's model leaves, the strongest first."""
    left, lines, planes = host.unexplained.copy(), list[Line](), np.arange(len(host.flux))
    is_free = np.ones(len(left), bool)
    for line in (line for line in named if line.snr >= MEASURABLE):
        shape = _drawn(identifier.noise, line.fit)
        is_free &= shape < 0.02 * shape.max()
    left *= is_free
    while len(lines) < SPECTRUM_LINES.most_unnamed and (snr := float(left.max())) >= EVEN_ODDS_SNR:
        z = summit(left)
        if (found := identifier.identify(*host.spectrum[:2], z, snr)) is None:
            break
        shape = _drawn(identifier.noise, found.best_fit)
        if not (shape[~is_free] > shape.max() / 2).any():  # else it is a named line's wing
            lines.append(Line("", found.best_fit, snr, 0))
        # The whole hill of S/N belongs to this peak.
        valleys = np.r_[-1, np.flatnonzero(left < MEASURABLE), len(left)]
        left[(planes > valleys[valleys < z].max()) & (planes < valleys[valleys > z].min())] = 0
    return lines
