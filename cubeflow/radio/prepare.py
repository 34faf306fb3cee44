"""A cube as its settings want it searched or measured."""

import logging
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.radio.noise.estimate import measure_noise
from cubeflow.radio.noise.weights import companion, correct_primary_beam
from cubeflow.run.settings import Settings

log = logging.getLogger("cubeflow")
_HIGHEST_RESPONSE = 10  # above any sum of pointings, and below a beam in per cent


def announce(geometry: Geometry) -> None:
    """Log what was assumed of the header, and what it lacks."""
    for note in geometry.notes:
        log.info(note)
    for gap in geometry.gaps:
        log.warning(gap)


def corrected(cube: xr.DataArray, settings: Settings) -> xr.DataArray:
    """Divided by the primary beam, if one is given."""
    if settings.primary_beam is None:
        return cube
    if settings.gain is not None:
        raise CubeflowError("give either gain or primary_beam, not both")
    if (peak := _middle(cube, settings.primary_beam, "primary_beam").max()) > _HIGHEST_RESPONSE:
        raise CubeflowError(
            f"primary_beam reaches {peak:.3g}: give it as a fraction, which is 1 at the centre"
        )
    return correct_primary_beam(cube, settings.primary_beam)


def noise_of(cube: xr.DataArray, settings: Settings) -> Any:
    """The noise of a cube that is `corrected`."""
    for name in ("weights", "gain"):
        if (given := getattr(settings, name)) is not None and (_middle(cube, given, name) < 0).mean() > 0.25:
            raise CubeflowError(f"much of {name} is negative, so it is probably the wrong file")
    is_divided = settings.primary_beam is not None and settings.weights is None
    gain = settings.primary_beam if is_divided else settings.gain
    return measure_noise(cube, weights=settings.weights, gain=gain, continuum=settings.continuum)


def _middle(cube: xr.DataArray, source: Any, name: str) -> np.ndarray:
    return np.nan_to_num(companion(cube, source, name)[len(cube) // 2].values, posinf=0)
