"""The default radio finder."""

import xarray as xr

from cubeflow.model.masks import Masks
from cubeflow.model.noise import Noise
from cubeflow.ops.peaks import find_peaks
from cubeflow.pipelines.settings import Settings
from cubeflow.pipelines.sources import masks_of


def matched(cube: xr.DataArray, noise: Noise, settings: Settings) -> Masks:
    """Search with the template bank, and give the masks of the sources with their reliability."""
    peaks = find_peaks(
        cube, noise, threshold=settings.threshold, min_width=settings.min_width, tile=settings.tile
    )
    return masks_of(cube, peaks, noise, settings)
