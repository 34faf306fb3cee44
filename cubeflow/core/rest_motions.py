"""The Doppler shifts between those frames of rest that move steadily."""

from typing import Any

import numpy as np

from cubeflow.core.quantities import C_KMS

# The barycentre's speed in km/s through each frame, and the Galactic longitude and latitude of its apex.
MOTIONS = {
    **dict.fromkeys(("BARYCENT", "HELIOCEN"), (0.0, 0.0, 0.0)),
    "LSRK": (20.0, 56.16, 22.77),
    "LSRD": (16.55, 53.13, 25.02),
    "GALACTOC": (232.28, 87.78, 1.73),  # LSRD's, plus the Galaxy's rotation of 220 km/s
    "LOCALGRP": (300.0, 90.0, 0.0),
    **dict.fromkeys(("CMB", "CMBDIPOL"), (369.82, 264.021, 48.253)),  # Planck 2018
}


def doppler_factor(positions: Any, own: str, wanted: str) -> np.ndarray:
    """The factor on 1 + z toward a SkyCoord, from one frame of `MOTIONS` to another."""
    lon, lat, factors = positions.galactic.l.rad, positions.galactic.b.rad, []
    for speed, *apex in (MOTIONS[own], MOTIONS[wanted]):
        apex_lon, apex_lat = np.radians(apex)
        cosine = np.sin(lat) * np.sin(apex_lat) + np.cos(lat) * np.cos(apex_lat) * np.cos(lon - apex_lon)
        factors.append(np.sqrt(1 - (speed / C_KMS) ** 2) / (1 - speed / C_KMS * cosine))
    return factors[1] / factors[0]
