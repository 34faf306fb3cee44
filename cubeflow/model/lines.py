"""Emission lines, and wavelengths in air and in vacuum."""

from typing import Any

import numpy as np

# Vacuum rest wavelengths in Å. A close doublet has two, and counts as one line.
REST: dict[str, tuple[float, ...]] = {
    "Lyalpha": (1215.67,),
    "CIV1549": (1548.20, 1550.77),
    "HeII1640": (1640.42,),
    "OIII]1666": (1666.15,),
    "CIII]1908": (1906.68, 1908.73),
    "MgII2796": (2796.35,),
    "MgII2803": (2803.53,),
    "[OII]3727": (3727.09, 3729.88),
    "[NeIII]3869": (3869.86,),
    "H8": (3890.15,),
    "Hepsilon": (3970.2,),  # blended with [NeIII] 3968.59
    "Hdelta": (4102.89,),
    "Hgamma": (4341.68,),
    "[OIII]4363": (4364.44,),
    "Hbeta": (4862.68,),
    "[OIII]4959": (4960.30,),
    "[OIII]5007": (5008.24,),
    "[NI]5199": (5199.35, 5201.71),
    "HeI5876": (5877.25,),
    "[OI]6300": (6302.05,),
    "[OI]6364": (6365.54,),
    "[NII]6548": (6549.86,),
    "Halpha": (6564.61,),
    "[NII]6583": (6585.27,),
    "HeI6678": (6680.00,),
    "[SII]6716": (6718.29,),
    "[SII]6731": (6732.67,),
    "[ArIII]7136": (7137.77,),
    "[SIII]9069": (9071.1,),
    "[SIII]9531": (9533.2,),
}


def _refractive_index(vacuum: Any) -> np.ndarray:
    """Of standard air, by Edlén (1953), as in the FITS standard's AWAV."""
    wavenumber2 = (1e4 / np.maximum(vacuum, 2000)) ** 2
    return 1 + 6.4328e-5 + 2.94981e-2 / (146 - wavenumber2) + 2.554e-4 / (41 - wavenumber2)


def vacuum_to_air(wavelength: Any) -> np.ndarray:
    """In Å.

    >>> vacuum_to_air(REST["Halpha"]).round(1)
    array([6562.8])
    """
    return np.asarray(wavelength, float) / _refractive_index(wavelength)


def air_to_vacuum(wavelength: Any) -> np.ndarray:
    """In Å."""
    air = np.asarray(wavelength, float)
    return air * _refractive_index(air * _refractive_index(air))


def typical_lsf(wavelength: Any) -> np.ndarray:
    """The FWHM in Å of MUSE's line spread function, from Bacon et al. (2017)."""
    return np.polyval([5.866e-8, -9.187e-4, 6.040], np.clip(wavelength, 4600, 9400))
