"""From any finder's peaks to the masks of its sources."""

import logging
from dataclasses import replace

import numpy as np
import xarray as xr
from astropy.table import Table, vstack

from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.detection.finder import SEED_RELIABILITY
from cubeflow.radio.masking.grow import grow_masks
from cubeflow.radio.matched.reliability import estimate_reliability
from cubeflow.radio.networks.cutouts import unsuitable
from cubeflow.radio.networks.predict import classify_peaks, with_evidence
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.options import RadioOptions

log = logging.getLogger("cubeflow")


def masks_of(cube: xr.DataArray, peaks: Table, noise: Noise, options: RadioOptions) -> Masks:
    """Judge peaks of both signs, and give the masks of the sources with their reliability."""
    least = min(SEED_RELIABILITY, options["min_reliability"])
    peaks["row"] = np.arange(len(peaks))
    seeds = estimate_reliability(peaks)
    seeds["evidence"] = np.zeros(len(seeds))
    if options["networks"] and (reason := unsuitable(Geometry.of(cube))):
        log.warning("the networks are not used, since %s: masks measure every source", reason)
        seeds.meta["out_of_range"] = True
    elif options["networks"]:
        seeds = seeds[seeds["reliability"] >= least]  # it seldom lifts a weaker peak to the default cut
        seeds = classify_peaks(cube, seeds, noise, models=options["models"])
    seeds = seeds[seeds["reliability"] >= least]
    masks = grow_masks(
        cube,
        seeds,
        noise,
        clip=options["mask_clip"],
        deblend=options["deblend"],
        positions=options["positions"],
        tile=options["tile"],
    )
    masks = masks.select(masks.peaks["snr"] > 0)  # what was split off may be noise alone
    # The many peaks of one large galaxy overstate how common sources are, so judge again with one for each.
    best, others = masks.peaks.copy(), peaks[~np.isin(peaks["row"], seeds["row"])]
    distinct = vstack([best[peaks.colnames], others], metadata_conflicts="silent")
    distinct.meta = peaks.meta
    real = with_evidence(estimate_reliability(distinct)["reliability"][: len(best)], best["evidence"])
    best["reliability"] = real * best["distinct"]
    return replace(masks, peaks=best, peak_snr=np.asarray(peaks["snr"], "float32"))
