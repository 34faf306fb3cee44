"""From voxel values to integrated flux."""

from typing import Any

import astropy.units as u
import numpy as np

from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import C_KMS

LINE_FLUX = u.Unit("1e-20 erg / (s cm2)")
_MASS = 49.8  # M☉ for 1 Jy Hz at 1 Mpc
# M☉/pc² of HI for 1 Jy Hz / arcsec², before a factor (1 + z)⁴: M = 49.8 D_L² S over the area at D_A.
SURFACE_DENSITY = _MASS / (1e6 * np.radians(1 / 3600)) ** 2


def channel_widths(geometry: Geometry) -> u.Quantity:
    """In Hz if frequencies are known, and otherwise in rest-frame km/s."""
    z = np.arange(geometry.shape[0])
    frequency, kms = geometry.frequency(z), abs(geometry.channel_kms(z))
    return frequency * kms / C_KMS * u.Hz if np.isfinite(frequency).all() else kms * u.km / u.s


def flux_scale(geometry: Geometry) -> u.Quantity | None:
    """The flux that a voxel of value 1 holds in each channel, or None if that cannot be known.

    It is in Jy Hz if frequencies are known, and otherwise per rest-frame km/s.
    """
    z, unit = np.arange(geometry.shape[0]), geometry.unit
    if unit is None or not geometry.spectral_type:
        return None
    frequency, width = geometry.frequency(z) * u.Hz, channel_widths(geometry)
    has_frequency = width.unit == u.Hz
    if unit.is_equivalent((u.Jy / u.pix, u.Jy)):
        return (
            (unit * u.pix if unit.is_equivalent(u.Jy / u.pix) else unit).to(u.Jy)
            * u.Jy
            * geometry.pixel_binning
            * width
        )
    if geometry.arcsec_per_pixel is None:
        return None
    pixel = abs(np.linalg.det(geometry.arcsec_per_pixel)) * u.arcsec**2
    if unit.is_equivalent(u.Jy / u.beam) and geometry.beams is not None:
        major, minor, _ = geometry.beams.T
        beam = np.pi / (4 * np.log(2)) * major * minor * u.arcsec**2
        return (unit * u.beam * pixel / beam).to(u.Jy) * width
    if unit.is_equivalent(u.Jy / u.sr):
        return (unit * pixel).to(u.Jy) * width
    if unit.is_equivalent(u.K) and has_frequency:
        return ((1 * unit).to(u.Jy / u.sr, u.brightness_temperature(frequency)) * pixel).to(u.Jy) * width
    if unit.is_equivalent(u.K):
        return (1 * unit).to(u.K) * pixel * width
    return None


def line_flux_scale(geometry: Geometry, wavelength: Any) -> np.ndarray:
    """The LINE_FLUX in 1 Å of an optical voxel of value 1, at wavelengths in Å; NaN if it cannot be known."""
    unit, area, wavelength = geometry.unit or u.one, geometry.pixel_binning, np.asarray(wavelength, float)
    density = u.spectral_density(wavelength * u.AA)
    cells = {u.one: area, u.pix: area}
    if geometry.arcsec_per_pixel is not None:
        cells[u.arcsec**2] = abs(np.linalg.det(geometry.arcsec_per_pixel))
    for cell, count in cells.items():
        if (unit * cell).is_equivalent(LINE_FLUX / u.AA, density):
            return (unit * cell).to(LINE_FLUX / u.AA, np.full(wavelength.shape, count), density)
    return wavelength * np.nan


def luminosity_distance(redshift: Any) -> Any:
    """In Mpc, for H0 = 67 km/s/Mpc and Ωm = 0.32 in a flat universe. It sets only priors and simulations."""
    steps = np.multiply.outer(redshift, (np.arange(16) + 0.5) / 16)
    return C_KMS / 67 * redshift * (1 + redshift) * np.mean((0.32 * (1 + steps) ** 3 + 0.68) ** -0.5, axis=-1)


def mass_per_flux(redshift: Any) -> Any:
    """M☉ of HI for 1 Jy Hz."""
    return _MASS * luminosity_distance(redshift) ** 2


def line_luminosity(flux: Any, rest_hz: Any, redshift: Any, megaparsecs: Any) -> Any:
    """L′ in K km/s pc², from Jy km/s and the luminosity distance (Solomon & Vanden Bout 2005)."""
    return 3.25e7 * flux * (1e9 / rest_hz) ** 2 * megaparsecs**2 / (1 + redshift)
