"""What shared code needs of a radio cube: see `Domain`."""

import logging
from typing import Any

import numpy as np
import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.engine.graph import Voxels
from cubeflow.engine.stages import Stage, first_stage
from cubeflow.radio.background.baselines import find_baselines
from cubeflow.radio.matched.matched_filter import matched_filter
from cubeflow.radio.noise.estimate import measure_radio_noise, nominal_noise
from cubeflow.radio.noise.levels import measure_levels
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.noise.normalize import normalize
from cubeflow.radio.noise.weights import companion, correct_primary_beam, noise_pattern
from cubeflow.radio.options import NoiseOptions

__all__ = ["matched_filter", "noise_of", "normalize", "planned_noise", "prepared"]
_HIGHEST_RESPONSE = 10  # above any sum of pointings, and below a beam in per cent


def prepared(cube: xr.DataArray, options: NoiseOptions) -> xr.DataArray:
    """Divided by the primary beam, if one is given."""
    if (response := options["primary_beam"]) is None:
        return cube
    if options["gain"] is not None:
        raise CubeflowError("give either gain or primary_beam, not both")
    if (peak := _middle_plane(cube, response, "primary_beam").max()) > _HIGHEST_RESPONSE:
        raise CubeflowError(
            f"primary_beam reaches {peak:.3g}: give it as a fraction, which is 1 at the centre"
        )
    return correct_primary_beam(cube, response)


def noise_of(cube: xr.DataArray, options: NoiseOptions) -> Noise:
    """The noise model of a `prepared` cube."""
    for name, given in (pattern := noise_pattern(options)).items():
        if given is not None and (_middle_plane(cube, given, name) < 0).mean() > 0.25:
            raise CubeflowError(f"much of {name} is negative, so it is probably the wrong file")
    noise = measure_radio_noise(cube, **pattern, continuum=options["continuum"])
    if noise.notes:
        logging.getLogger("cubeflow").info("removed before the search: %s", "; ".join(noise.notes))
    return noise


def planned_noise(cube: xr.DataArray, voxels: Voxels, options: NoiseOptions) -> dict[str, Stage | None]:
    """The passes over the whole cube that `noise_of` would make."""
    noise, stages = nominal_noise(cube), {}
    if options["continuum"]:
        stages["continuum"] = first_stage(find_baselines, voxels, Geometry.of(cube), noise.beam_pixels, None)
    return stages | {"noise": first_stage(measure_levels, voxels, noise, noise.beam_pixels, 0.0)}


def _middle_plane(cube: xr.DataArray, source: Any, name: str) -> np.ndarray:
    return np.nan_to_num(companion(cube, source, name)[len(cube) // 2].values, posinf=0)
