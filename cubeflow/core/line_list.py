"""Emission lines, and wavelengths in air and in vacuum."""

from typing import Any

import numpy as np

from cubeflow.core.quantities import C_KMS

# Vacuum rest wavelengths in Å. A close doublet has two, and counts as one line.
REST: dict[str, tuple[float, ...]] = {
    "Lyalpha": (1215.67,),
    "NV1240": (1238.82, 1242.80),
    "SiIV1397": (1393.76, 1402.77),
    "NIV]1486": (1486.50,),
    "CIV1549": (1548.20, 1550.77),
    "HeII1640": (1640.42,),
    "OIII]1661": (1660.81,),
    "OIII]1666": (1666.15,),
    "NIII]1750": (1749.67,),
    "SiIII]1883": (1882.71,),
    "SiIII]1892": (1892.03,),
    "CIII]1908": (1906.68, 1908.73),
    "CII]2326": (2326.1,),
    "FeII*2365": (2365.55,),
    "FeII*2396": (2396.36,),
    "FeII*2612": (2612.65,),
    "FeII*2626": (2626.45,),
    "MgII2796": (2796.35,),
    "MgII2803": (2803.53,),
    "[NeV]3426": (3426.85,),
    "[OII]3727": (3727.09, 3729.88),
    "H11": (3771.70,),
    "H10": (3798.98,),
    "H9": (3836.47,),
    "[NeIII]3869": (3869.86,),
    "H8": (3890.15,),
    "Hepsilon": (3970.2,),  # blended with [NeIII] 3968.59
    "HeI4026": (4027.33,),
    "Hdelta": (4102.89,),
    "Hgamma": (4341.68,),
    "[OIII]4363": (4364.44,),
    "HeI4471": (4472.73,),
    "HeII4686": (4687.02,),
    "Hbeta": (4862.68,),
    "[OIII]4959": (4960.30,),
    "[OIII]5007": (5008.24,),
    "[NI]5199": (5199.35, 5201.71),
    "[NII]5755": (5756.19,),
    "HeI5876": (5877.25,),
    "[OI]6300": (6302.05,),
    "[SIII]6312": (6313.81,),
    "[OI]6364": (6365.54,),
    "[NII]6548": (6549.86,),
    "Halpha": (6564.61,),
    "[NII]6583": (6585.27,),
    "HeI6678": (6680.00,),
    "[SII]6716": (6718.29,),
    "[SII]6731": (6732.67,),
    "HeI7065": (7067.14,),
    "[ArIII]7136": (7137.77,),
    "[OII]7320": (7322.0,),
    "[OII]7330": (7332.2,),
    "[ArIII]7751": (7753.2,),
    "[SIII]9069": (9071.1,),
    "[SIII]9531": (9533.2,),
    "Padelta": (10052.13,),
    "HeI10830": (10832.06,),
    "Pagamma": (10941.09,),
    "[FeII]12570": (12570.21,),
    "Pabeta": (12821.59,),
    "[FeII]16440": (16440.02,),
    "Paalpha": (18756.13,),
    "Brdelta": (19450.87,),
    "H2_1-0S(3)": (19575.6,),
    "[SiVI]19650": (19650.0,),
    "H2_1-0S(2)": (20337.6,),
    "HeI20587": (20586.9,),
    "H2_2-1S(3)": (20735.1,),
    "H2_1-0S(1)": (21218.3,),
    "H2_2-1S(2)": (21542.1,),
    "Brgamma": (21661.2,),
    "H2_3-2S(3)": (22014.0,),
    "H2_1-0S(0)": (22232.9,),
    "H2_2-1S(1)": (22477.2,),
    "H2_3-2S(2)": (22870.3,),
    "H2_2-1S(0)": (23556.3,),
    "H2_3-2S(1)": (23864.5,),
    "H2_1-0Q(1)": (24065.9,),
    "H2_1-0Q(2)": (24134.4,),
    "H2_1-0Q(3)": (24237.3,),
    "H2_1-0Q(4)": (24374.9,),
    "Brbeta": (26258.67,),
    "Pfgamma": (37405.56,),
    "Bralpha": (40522.62,),
    "Pfbeta": (46537.78,),
    "[FeII]5.3um": (53401.69,),
    "H2_0-0S(7)": (55111.83,),
    "H2_0-0S(5)": (69095.09,),
    "[ArII]7.0um": (69852.74,),
    "Pfalpha": (74598.58,),
    "[NeVI]7.7um": (76524.0,),
    "H2_0-0S(4)": (80250.41,),
    "[ArIII]9.0um": (89913.8,),
    "H2_0-0S(3)": (96649.11,),
    "[SIV]10.5um": (105104.9,),
    "H2_0-0S(2)": (122786.12,),
    "[NeII]12.8um": (128135.48,),
    "[NeV]14.3um": (143216.8,),
    "[NeIII]15.6um": (155550.5,),
    "H2_0-0S(1)": (170348.46,),
    "[FeII]17.9um": (179360.3,),
    "[SIII]18.7um": (187130.3,),
    "[FeIII]22.9um": (229250.0,),
    "[NeV]24.3um": (243175.0,),
    "[OIV]25.9um": (258903.0,),
    "[FeII]26.0um": (259883.9,),
    "H2_0-0S(0)": (282188.44,),
}


_RED_SHARES = {
    "NV1240": 0.35,
    "SiIV1397": 0.5,
    "CIV1549": 0.35,
    "CIII]1908": 0.42,
    "[OII]3727": 0.57,
    "[NI]5199": 0.5,
}


def form_of(name: str) -> tuple[float, float, float]:
    """A doublet's separation in km/s, its red member's usual share of the flux, and no skew."""
    return C_KMS * float(np.log(REST[name][-1] / REST[name][0])), _RED_SHARES.get(name, 0.0), 0.0


def centroid_of(name: str) -> float:
    """A line's rest wavelength in vacuum; for a doublet, weighted by flux."""
    return REST[name][0] + _RED_SHARES.get(name, 0.0) * (REST[name][-1] - REST[name][0])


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
