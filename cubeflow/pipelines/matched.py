"""The default radio finder."""

from dataclasses import replace

import numpy as np
import xarray as xr

from cubeflow.model.masks import Masks
from cubeflow.model.noise import Noise
from cubeflow.ops.masks import grow_masks
from cubeflow.ops.peaks import find_peaks
from cubeflow.ops.reliability import estimate_reliability
from cubeflow.pipelines.settings import Settings

SEED_RELIABILITY = 0.05  # masks grow from the same peaks for any cut above this, so a cut only drops rows


def matched(cube: xr.DataArray, noise: Noise, settings: Settings) -> Masks:
    """Search with the template bank, and give the masks of the sources with their reliability."""
    peaks = find_peaks(
        cube, noise, threshold=settings.threshold, min_width=settings.min_width, tile=settings.tile
    )
    peaks["row"] = np.arange(len(peaks))
    seeds = estimate_reliability(peaks)
    seeds = seeds[seeds["reliability"] >= min(SEED_RELIABILITY, settings.min_reliability)]
    masks = grow_masks(cube, seeds, noise, clip=settings.mask_clip, tile=settings.tile)
    # The many peaks of one large galaxy overstate how common sources are, so judge again without them.
    distinct = estimate_reliability(peaks[~np.isin(peaks["row"], seeds["row"][masks.absorbed])])
    return replace(masks, peaks=distinct[np.isin(distinct["row"], masks.peaks["row"])])
