"""The default radio finder."""

import xarray as xr

from cubeflow.core.masks import Masks
from cubeflow.radio.masking.from_peaks import masks_of
from cubeflow.radio.matched.peaks import find_peaks
from cubeflow.radio.noise.model import Noise
from cubeflow.run.settings import Settings


def matched(cube: xr.DataArray, noise: Noise, settings: Settings) -> Masks:
    """Search with the template bank, and give the masks of the sources with their reliability."""
    peaks = find_peaks(
        cube, noise, threshold=settings.threshold, min_width=settings.min_width, tile=settings.tile
    )
    return masks_of(cube, peaks, noise, settings)
