"""A flux in the units of millimetre astronomy."""

import astropy.units as u
import numpy as np

from cubeflow.core.quantities import C_KMS

JY_KMS, K_KMS_ARCSEC2 = u.Jy * u.km / u.s, u.K * u.km / u.s * u.arcsec**2
_KELVIN = (u.Jy / u.arcsec**2).to(u.K, 1, u.brightness_temperature(1 * u.Hz))  # falls as frequency²


def conversions(unit: u.UnitBase, freq: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Jy km/s and the K km/s arcsec² in one `unit` of flux at each frequency; NaN if unknown.

    km/s are in the source's rest frame, and K is the Rayleigh-Jeans temperature as it is observed.
    """
    one = np.ones(len(freq))
    if unit.is_equivalent(K_KMS_ARCSEC2):
        return one * np.nan, one * unit.to(K_KMS_ARCSEC2)
    if unit.is_equivalent(u.Jy * u.Hz):
        jy_kms = unit.to(u.Jy * u.Hz) * C_KMS / freq
    else:
        jy_kms = one * (unit.to(JY_KMS) if unit.is_equivalent(JY_KMS) else np.nan)
    return jy_kms, jy_kms * _KELVIN / freq**2
