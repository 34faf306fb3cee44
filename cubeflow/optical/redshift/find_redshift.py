"""The redshift of one spectrum, by whichever of its features can tell."""

from dataclasses import replace
from typing import Any

import numpy as np

from cubeflow.core.quantities import C_KMS
from cubeflow.optical.redshift.evidence import EVEN_ODDS_SNR
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.identify import NAMED, Identifier
from cubeflow.optical.redshift.own_lines import summit
from cubeflow.optical.redshift.ratios import LYALPHA_SHIFT_KMS, MILKY_WAY
from cubeflow.optical.redshift.tuning import HOSTS


def find_redshift(
    identifier: Identifier, flux: np.ndarray, weights: np.ndarray, star_odds: float = 1, used: Any = True
) -> Host:
    """By the templates, or else by the shape of the strongest line and by the lines that go with it.

    Only the planes that are `used` take part.
    """
    host = Host.fit(identifier, flux, weights, used, star_odds)
    z, snr = summit(host.unexplained), float(host.unexplained.max())
    if host.is_named or snr < EVEN_ODDS_SNR or not (weights * used)[round(z)]:
        return host
    line = identifier.identify(host.spectrum[0], weights * used, z, snr)
    if line is None or line.probability < NAMED:
        return host
    if not (line.is_known_by_shape or line.measurable[identifier.prior.is_telling].max() > 0.5):
        return host
    sampling, shift = identifier.sampling, (line.name == "Lyalpha") * LYALPHA_SHIFT_KMS / C_KMS
    stretch = sampling.at(sampling.vacuum, line.fit.z) / identifier.prior.rest(line.name) / (1 + shift)
    if abs(stretch - 1) < MILKY_WAY:  # the gas of a nebula in front of a star
        return host
    other = Host.at(identifier, flux, weights, stretch - 1, used=used)
    return (
        replace(host, is_odd=True) if other.own.is_implausible else host.with_first(other, line.probability)
    )


def second_object(identifier: Identifier, host: Host) -> Host | None:
    """The fit of another redshift, if a spectrum that has one also holds strong lines that it leaves."""
    if not (host.is_named and host.own.snr):
        return None
    if host.unexplained.max() < max(HOSTS.unlisted * host.own.snr, EVEN_ODDS_SNR):
        return None
    residual, weights, _ = host.spectrum
    other = find_redshift(identifier, residual - host.own.lines, weights / (1 + weights * host.own.lines**2))
    # Any galaxy has faint lines that no list holds, and one of them must not pass for an object.
    return (
        other
        if other.is_named and other.own.snr > max(HOSTS.unlisted * host.own.snr, 2 * EVEN_ODDS_SNR)
        else None
    )
