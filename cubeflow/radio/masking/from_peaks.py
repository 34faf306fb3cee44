"""From any finder's peaks to the masks of its sources."""

import itertools
import logging
from dataclasses import replace

import numpy as np
import xarray as xr
from astropy.table import Table, vstack
from scipy.spatial import KDTree

from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import Y, Z
from cubeflow.core.masks import Masks
from cubeflow.detection.finder import SEED_RELIABILITY
from cubeflow.radio.masking.grow import grow_masks
from cubeflow.radio.masking.tuning import TUNING
from cubeflow.radio.matched.reliability import estimate_reliability
from cubeflow.radio.networks.cutouts import unsuitable
from cubeflow.radio.networks.predict import classify_peaks, with_evidence
from cubeflow.radio.noise.model import Noise
from cubeflow.radio.options import RadioOptions

log = logging.getLogger("cubeflow")
# Both are generous, so that they change only the time taken.
_MOST_RISE = 1.4  # in log odds, when a peak is judged again
_REACH_SIZES = 2.5  # of its template, from a peak to the farthest mask that its own could join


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
    seeds = seeds[_may_matter(seeds, options["min_reliability"])]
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
    best = _judged_again(masks.peaks, peaks, ~np.isin(peaks["row"], seeds["row"]))
    return _rejoined(replace(masks, peaks=best, peak_snr=np.asarray(peaks["snr"], "float32")))


def _judged_again(best: Table, peaks: Table, is_other: np.ndarray) -> Table:
    """The many peaks of one large galaxy overstate how common sources are, so count one for each."""
    best = best.copy()
    distinct = vstack([best[peaks.colnames], peaks[is_other]], metadata_conflicts="silent")
    distinct.meta = peaks.meta
    real = with_evidence(estimate_reliability(distinct)["reliability"][: len(best)], best["evidence"])
    best["reliability"] = real * best["distinct"]
    return best


def _may_matter(seeds: Table, cut: float) -> np.ndarray:
    """Which seeds need a mask: those that could be listed, or be part of another's galaxy.

    Most are neither, since noise gives many weak peaks, each far from any other.
    """
    needed = np.asarray(with_evidence(seeds["reliability"], _MOST_RISE) >= cut)
    if needed.all():
        return needed
    places = np.column_stack([seeds[axis] for axis in "zyx"])
    band = (seeds["width"] + TUNING.widest_gap_kms / seeds.meta["channel_kms"]) / 2
    reach = np.column_stack([band, *[_REACH_SIZES * seeds["size"]] * 2])
    first, second = KDTree(places / reach.max(0)).query_pairs(2, np.inf, output_type="ndarray").T
    is_near = (abs(places[first] - places[second]) <= reach[first] + reach[second]).all(1)
    needed[first[is_near]] = needed[second[is_near]] = True
    return needed


def _rejoined(masks: Masks) -> Masks:
    """Give each piece that was cut off, but may well be no galaxy of its own, back to its neighbour.

    Below the catalogue's cut, its flux would otherwise be missing from every row.
    """
    peaks, hosts = masks.peaks.copy(), np.arange(len(masks))
    blend, is_likely = np.array(peaks["blend"]), np.asarray(peaks["reliability"] >= TUNING.least_split)
    places = np.column_stack([peaks["x"], peaks["y"]])
    for piece in np.flatnonzero((blend > 0) & ~is_likely):
        if len(likely := np.flatnonzero((blend == blend[piece]) & is_likely)):
            hosts[piece] = likely[np.linalg.norm(places[likely] - places[piece], axis=1).argmin()]
            peaks["blend"][likely] *= len(likely) > 1
    is_host = hosts == np.arange(len(masks))
    order = np.arange(len(masks.runs), dtype="int32")
    spans = [order[masks.span(each)] for each in range(len(masks))]
    for piece in np.flatnonzero(~is_host):
        both = np.r_[spans[hosts[piece]], spans[piece]]
        spans[hosts[piece]] = both[np.lexsort((both, masks.runs[both, Y], masks.runs[both, Z]))]
    order = np.concatenate([order[:0], *itertools.compress(spans, is_host)])
    source = (np.cumsum(is_host) - 1).astype("int32")[hosts][masks.source[order]]
    runs = masks.runs.take(order, 0)
    return replace(masks, peaks=peaks[is_host], runs=runs, source=source, margin=masks.margin[order])
