"""The line ratios of galaxies, as a prior for redshifts: round figures, good to a factor of 2."""

import math
from functools import cache

import numpy as np

from cubeflow.core.line_list import REST

# Each kind's share of the emitters. Fluxes are over Hα's, with the usual dust; for the last two, over Lyα's.
KINDS = {
    "dwarf": 0.3,
    "disc": 0.35,
    "metal-rich": 0.25,
    "LINER": 0.04,
    "Seyfert": 0.04,
    "LAE": 2.0,
    "quasar": 0.03,
}
_IS_OPTICAL = np.arange(len(KINDS)) < 5
_FLUXES = {
    "Lyalpha": (0, 0, 0, 0, 0, 1, 1),
    "NV1240": (0, 0, 0, 0, 0, 0.003, 0.15),
    "SiIV1397": (0, 0, 0, 0, 0, 0.002, 0.08),
    "CIV1549": (0, 0, 0, 0, 0, 0.02, 0.35),
    "HeII1640": (0, 0, 0, 0, 0, 0.015, 0.1),
    "OIII]1661": (0, 0, 0, 0, 0, 0.008, 0.012),
    "OIII]1666": (0, 0, 0, 0, 0, 0.02, 0.03),
    "SiIII]1883": (0, 0, 0, 0, 0, 0.012, 0.01),
    "SiIII]1892": (0, 0, 0, 0, 0, 0.008, 0.03),
    "CIII]1908": (0, 0, 0, 0, 0, 0.05, 0.15),
    "CII]2326": (0.02, 0.015, 0.005, 0.1, 0.08, 0.008, 0.03),
    "MgII2796": (0.06, 0.025, 0.005, 0.08, 0.1, 0.02, 0.08),
    "MgII2803": (0.035, 0.015, 0.003, 0.05, 0.07, 0.012, 0.06),
    "[NeV]3426": (0.0005, 0.0005, 0.0005, 0.005, 0.08),
    "[OII]3727": (0.55, 0.9, 0.4, 1.0, 0.6),
    "H11": (0.012, 0.008, 0.003, 0.003, 0.008),
    "H10": (0.016, 0.011, 0.005, 0.005, 0.011),
    "H9": (0.023, 0.016, 0.007, 0.007, 0.015),
    "[NeIII]3869": (0.12, 0.06, 0.015, 0.08, 0.25),
    "H8": (0.06, 0.04, 0.02, 0.02, 0.04),
    "Hepsilon": (0.08, 0.05, 0.02, 0.03, 0.1),
    "HeI4026": (0.006, 0.004, 0.002, 0.002, 0.004),
    "Hdelta": (0.085, 0.065, 0.035, 0.04, 0.06),
    "Hgamma": (0.16, 0.13, 0.08, 0.09, 0.12),
    "[OIII]4363": (0.025, 0.006, 0.001, 0.005, 0.04),
    "HeI4471": (0.013, 0.01, 0.006, 0.005, 0.01),
    "HeII4686": (0.004, 0.002, 0.001, 0.01, 0.05),
    "Hbeta": (0.34, 0.29, 0.2, 0.22, 0.27),
    "[OIII]4959": (0.5, 0.2, 0.034, 0.1, 0.74),
    "[OIII]5007": (1.5, 0.6, 0.1, 0.3, 2.2),
    "[NI]5199": (0.001, 0.004, 0.006, 0.06, 0.03),
    "[NII]5755": (0.001, 0.001, 0.002, 0.015, 0.01),
    "HeI5876": (0.04, 0.035, 0.025, 0.02, 0.03),
    "[OI]6300": (0.015, 0.036, 0.03, 0.3, 0.15),
    "[OI]6364": (0.005, 0.012, 0.01, 0.1, 0.05),
    "[NII]6548": (0.012, 0.043, 0.127, 0.4, 0.3),
    "Halpha": (1, 1, 1, 1, 1),
    "[NII]6583": (0.035, 0.13, 0.38, 1.2, 0.9),
    "HeI6678": (0.011, 0.01, 0.008, 0.007, 0.01),
    "[SII]6716": (0.07, 0.17, 0.17, 0.5, 0.3),
    "[SII]6731": (0.05, 0.12, 0.12, 0.4, 0.28),
    "HeI7065": (0.01, 0.008, 0.005, 0.005, 0.01),
    "[ArIII]7136": (0.025, 0.025, 0.012, 0.02, 0.05),
    "[OII]7320": (0.008, 0.012, 0.005, 0.03, 0.03),
    "[OII]7330": (0.006, 0.01, 0.004, 0.025, 0.025),
    "[ArIII]7751": (0.006, 0.006, 0.003, 0.005, 0.012),
    "[SIII]9069": (0.06, 0.07, 0.06, 0.08, 0.15),
    "[SIII]9531": (0.15, 0.175, 0.15, 0.2, 0.37),
    "Padelta": (0.022, 0.026, 0.035, 0.03, 0.03),
    "HeI10830": (0.09, 0.08, 0.06, 0.08, 0.25),
    "Pagamma": (0.036, 0.044, 0.06, 0.05, 0.05),
    "[FeII]12570": (0.007, 0.022, 0.045, 0.2, 0.08),
    "Pabeta": (0.066, 0.085, 0.12, 0.1, 0.1),
    "[FeII]16440": (0.006, 0.02, 0.04, 0.18, 0.07),
    "Paalpha": (0.14, 0.19, 0.29, 0.24, 0.24),
    "Brdelta": (0.008, 0.011, 0.016, 0.013, 0.013),
    "H2_1-0S(3)": (0.001, 0.006, 0.015, 0.07, 0.03),
    "[SiVI]19650": (0.0001, 0.0001, 0.0001, 0.001, 0.03),
    "H2_1-0S(2)": (0.0005, 0.002, 0.005, 0.025, 0.01),
    "HeI20587": (0.005, 0.007, 0.008, 0.005, 0.005),
    "H2_1-0S(1)": (0.001, 0.006, 0.015, 0.07, 0.03),
    "Brgamma": (0.012, 0.016, 0.025, 0.02, 0.02),
    "H2_1-0S(0)": (0.0005, 0.002, 0.005, 0.018, 0.008),
    "H2_1-0Q(1)": (0.001, 0.007, 0.018, 0.07, 0.03),
    "H2_1-0Q(3)": (0.001, 0.005, 0.012, 0.055, 0.024),
    "Brbeta": (0.02, 0.028, 0.043, 0.035, 0.035),
    "Pfgamma": (0.005, 0.007, 0.01, 0.008, 0.008),
    "Bralpha": (0.035, 0.05, 0.08, 0.06, 0.06),
    "Pfbeta": (0.007, 0.01, 0.016, 0.012, 0.012),
    "[FeII]5.3um": (0.005, 0.03, 0.07, 0.3, 0.1),
    "H2_0-0S(7)": (0.001, 0.006, 0.015, 0.12, 0.04),
    "H2_0-0S(5)": (0.003, 0.02, 0.05, 0.3, 0.1),
    "[ArII]7.0um": (0.008, 0.1, 0.35, 0.25, 0.15),
    "Pfalpha": (0.011, 0.016, 0.025, 0.02, 0.02),
    "[NeVI]7.7um": (0.0001, 0.0001, 0.0001, 0.005, 0.3),
    "H2_0-0S(4)": (0.002, 0.012, 0.03, 0.15, 0.05),
    "[ArIII]9.0um": (0.03, 0.05, 0.05, 0.04, 0.1),
    "H2_0-0S(3)": (0.006, 0.04, 0.1, 0.5, 0.15),
    "[SIV]10.5um": (0.15, 0.04, 0.02, 0.03, 0.35),
    "H2_0-0S(2)": (0.005, 0.03, 0.07, 0.25, 0.08),
    "[NeII]12.8um": (0.05, 0.35, 1.0, 0.8, 0.6),
    "[NeV]14.3um": (0.0002, 0.0002, 0.0005, 0.02, 0.4),
    "[NeIII]15.6um": (0.25, 0.2, 0.15, 0.45, 0.8),
    "H2_0-0S(1)": (0.01, 0.07, 0.17, 0.55, 0.2),
    "[SIII]18.7um": (0.14, 0.28, 0.4, 0.25, 0.35),
    "[NeV]24.3um": (0.0002, 0.0002, 0.0005, 0.02, 0.4),
    "[OIV]25.9um": (0.01, 0.01, 0.02, 0.15, 1.3),
    "[FeII]26.0um": (0.005, 0.025, 0.06, 0.2, 0.1),
    "H2_0-0S(0)": (0.004, 0.02, 0.04, 0.06, 0.03),
}
NAMES = list(REST)
RATIOS = np.array(
    [np.pad(np.array(_FLUXES[name], float), (0, len(KINDS) - len(_FLUXES[name]))) for name in NAMES]
).T
_NUMBERS = RATIOS * (np.array(list(KINDS.values())) / RATIOS.max(1))[:, None]  # counts fall as 1 / flux
# The lines that can be an object's most significant one.
LEADERS = (
    *("Lyalpha", "CIV1549", "CIII]1908", "MgII2796", "[OII]3727", "Hgamma", "Hbeta"),
    *("[OIII]4959", "[OIII]5007", "Halpha", "[NII]6583", "[SII]6716", "[SIII]9531"),
    *("HeI10830", "[FeII]12570", "Pabeta", "[FeII]16440", "Paalpha", "H2_1-0S(1)", "Brgamma", "Brbeta"),
    *("Bralpha", "[FeII]5.3um", "[ArII]7.0um", "[NeVI]7.7um", "H2_0-0S(3)", "[SIV]10.5um", "[NeII]12.8um"),
    *("[NeIII]15.6um", "H2_0-0S(1)", "[SIII]18.7um", "[NeV]24.3um", "[OIV]25.9um"),
)
USUAL_LEADERS = ("Lyalpha", "CIII]1908", "[OII]3727", "Hbeta", "[OIII]5007", "Halpha")
LYALPHA_SHIFT_KMS = 250  # resonant scattering moves its peak this far to the red of the galaxy
_TIED = (
    (("[OIII]4959", "[OIII]5007"), 0.07),
    (("[NII]6548", "[NII]6583"), 0.07),
    (("[SII]6716", "[SII]6731"), 0.1),
    (("MgII2796", "MgII2803"), 0.15),
    (("Halpha", "Hbeta", "Hgamma", "Hdelta"), 0.15),
)


@cache
def scatter_dex(leader: str) -> np.ndarray:
    """How much each line's ratio to this one varies within a kind."""
    scatter = np.full(len(NAMES), 0.35 if leader == "Lyalpha" else 0.25)
    for group, dex in _TIED:
        if leader in group:
            scatter[[NAMES.index(name) for name in group]] = dex
    return scatter


def abundance(leader: str, redshift: float) -> np.ndarray:
    """For each kind, the relative number of emitters whose leader has a given flux at this redshift."""
    decline = math.exp(-max(redshift - 3, 0) / 2.5)
    nearby = decline * max(redshift, 0.002) / (abs(redshift) + 0.15) * (redshift > -0.002)
    distant = decline * (redshift > 0.3) * (1 if redshift < 7 else 0.01)  # neutral gas hides Lyα
    return _NUMBERS[:, NAMES.index(leader)] * np.where(_IS_OPTICAL, nearby, distant)
