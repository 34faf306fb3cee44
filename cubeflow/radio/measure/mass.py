"""Redshifts, HI masses and line luminosities."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import MaskedColumn, Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.flux import line_luminosity, luminosity_distance, mass_per_flux
from cubeflow.core.quantities import C_KMS, HI_HZ
from cubeflow.core.rest_motions import MOTIONS, doppler_factor
from cubeflow.core.sky_positions import column, need_columns, sky_positions
from cubeflow.radio.lines.line_list import line_at
from cubeflow.radio.measure.columns import COLUMNS
from cubeflow.radio.measure.units import conversions

_PECULIAR_KMS = 300  # how far a galaxy's velocity typically strays from the Hubble flow


def hi_mass(
    catalog: Table, cosmology: Any = None, *, frame: str | None = None, distance: Any = None
) -> Table:
    """A copy of a radio catalogue with its `redshift`, `hi_mass` and `line_luminosity` computed anew.

    M = 49.8 M☉ (D_L / Mpc)² (S / Jy Hz). The error includes a peculiar velocity of 300 km/s, and a
    source that recedes more slowly has no mass or luminosity unless its distance is given.

    Parameters
    ----------
    catalog : astropy.table.Table
    cosmology : astropy cosmology, its name, or (H0, Ωm), optional
        Such as "Planck18", or "70,0.3" for a flat universe. By default H0 = 67 and Ωm = 0.32.
    frame : {"CMB", "BARYCENT", "LSRK", "LSRD", "GALACTOC", "LOCALGRP"}, optional
        The frame of rest for redshifts; by default the cube's.
    distance : Quantity, optional
        Luminosity distances, one or one for each row, in Mpc if bare. NaN leaves a row to its redshift.

    Returns
    -------
    astropy.table.Table
        Its `meta` states the `cosmology` and the `redshift_frame`.
    """
    need_columns(catalog, ("freq" if "rest_freq" in catalog.colnames else "velocity", "flux"), "an HI mass")
    own = str(catalog.meta.get("spectral_frame") or "")
    frame = own if frame is None else frame.upper()
    rest, observed, error = _observed(catalog)
    redshift = observed if frame == own else (1 + observed) * _boost(catalog, own, frame) - 1
    name, megaparsecs = _distances(cosmology, np.where(redshift * C_KMS > _PECULIAR_KMS, redshift, 1))
    # Motion changes the factor (1 + z) of a luminosity distance, and not the comoving distance.
    megaparsecs = np.where(
        redshift * C_KMS > _PECULIAR_KMS, megaparsecs * (1 + observed) / (1 + redshift), np.nan
    )
    spread = 2 * _PECULIAR_KMS / np.maximum(redshift * C_KMS, _PECULIAR_KMS)
    if distance is not None:
        given = _megaparsecs(distance, len(catalog))
        megaparsecs, spread = np.where(given > 0, given, megaparsecs), np.where(given > 0, 0, spread)
        name += "; distances given where known"
    is_hi = abs(rest / HI_HZ - 1) < 1e-3
    per_flux = np.where(is_hi, mass_per_flux(1.0) * (megaparsecs / luminosity_distance(1.0)) ** 2, np.nan)
    mass, mass_err = (per_flux * column(catalog, key, u.Jy * u.Hz) for key in ("flux", "flux_err"))
    luminosity, luminosity_err = (
        np.where(
            is_hi,
            np.nan,
            line_luminosity(_jy_kms(catalog, key, rest / (1 + observed)), rest, observed, megaparsecs),
        )
        for key in ("flux", "flux_err")
    )
    catalog = catalog.copy()
    catalog.meta.update(cosmology=name, redshift_frame=frame or "not stated in the header")
    for key, pair in (
        ("redshift", (redshift, error)),
        ("hi_mass", (mass, np.hypot(mass_err, spread * mass))),
        ("line_luminosity", (luminosity, np.hypot(luminosity_err, spread * luminosity))),
    ):
        unit, description = COLUMNS[key].unit, COLUMNS[key].description
        for label, values, text in zip(
            (key, f"{key}_err"), pair, (description, f"1σ error of {key}"), strict=True
        ):
            catalog[label] = MaskedColumn(
                values, mask=~np.isfinite(values), unit=unit or None, description=text
            )
    return catalog


def _observed(catalog: Table) -> tuple[np.ndarray, ...]:
    """Each row's rest frequency, and its redshift in the cube's frame with the error; NaN if unknown."""
    stated = catalog.meta.get("rest_hz")
    rest = np.full(len(catalog), stated if line_at(stated) else np.nan)
    shifts = np.array([column(catalog, name, u.km / u.s) / C_KMS for name in ("velocity", "velocity_err")])
    if "rest_freq" not in catalog.colnames:
        # Velocities are redshifts, unless they count from a frequency that is no line.
        return rest, *(shifts * (np.nan if stated and not line_at(stated) else 1))
    rest, freq, error = (column(catalog, name, u.Hz) for name in ("rest_freq", "freq", "freq_err"))
    by_velocity = np.isnan(freq) | (rest == stated)
    return rest, *np.where(by_velocity, shifts, [rest / freq - 1, rest * error / freq**2])


def _jy_kms(catalog: Table, name: str, freq: np.ndarray) -> np.ndarray:
    unit = catalog["flux"].unit or u.Jy * u.Hz
    return column(catalog, name, unit) * conversions(unit, freq)[0]


def _distances(cosmology: Any, redshift: np.ndarray) -> tuple[str, np.ndarray]:
    if cosmology is None:  # astropy.cosmology takes a second to import
        return "flat, H0 = 67 km/s/Mpc, Om0 = 0.32", luminosity_distance(redshift)
    from astropy import cosmology as models

    if isinstance(cosmology, str) and cosmology.lower() in (
        named := {n.lower(): n for n in models.available}
    ):
        cosmology = getattr(models, named[cosmology.lower()])
    if not isinstance(cosmology, models.FLRW):
        try:
            hubble, matter = map(float, cosmology.split(",") if isinstance(cosmology, str) else cosmology)
        except (TypeError, ValueError):
            hubble = matter = np.nan
        if not (10 < hubble < 200 and 0 <= matter <= 1):
            raise CubeflowError(
                f"cosmology must be H0,OMEGA_M such as 70,0.3, or one of {', '.join(models.available)}, "
                f"not {cosmology!r}"
            )
        cosmology = models.FlatLambdaCDM(hubble, matter)
    shape = "flat" if cosmology.is_flat else f"Ode0 = {cosmology.Ode0:g}"
    name = f"{cosmology.name or shape}, H0 = {cosmology.H0.value:g} km/s/Mpc, Om0 = {cosmology.Om0:g}"
    return name, cosmology.luminosity_distance(np.append(redshift, 1))[:-1].to_value(u.Mpc)


def _megaparsecs(distance: Any, rows: int) -> np.ndarray:
    try:
        given = np.broadcast_to(u.Quantity(np.ma.filled(distance, np.nan), u.Mpc).value, rows)
    except (TypeError, ValueError):
        given = np.array(0)
    if (given <= 0).any():
        raise CubeflowError(f"distance must be one positive length, or one for each of the {rows} rows")
    return given


def _boost(catalog: Table, own: str, wanted: str) -> np.ndarray:
    """The factor on 1 + z from one frame of rest to another."""
    if wanted not in MOTIONS:
        raise CubeflowError(f"frame must be one of {', '.join(MOTIONS)}, not {wanted!r}")
    if own not in MOTIONS:
        raise CubeflowError(
            f"the cube's frame of rest is {own or 'not stated'}, which cannot be converted to {wanted}; "
            "if it is known, give `find` --card SPECSYS=BARYCENT, or LSRK"
        )
    if (positions := sky_positions(catalog)) is None:
        if len(catalog):
            raise CubeflowError(f"redshifts in the {wanted} frame need positions on the sky")
        return np.zeros(0)
    return doppler_factor(positions, own, wanted)
