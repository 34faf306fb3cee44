"""Measure masks that no search made, and put their rows into a result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Column, Table, vstack

from cubeflow.core.catalog import Flag
from cubeflow.core.errors import CubeflowError
from cubeflow.core.mask_runs import bounds
from cubeflow.core.masks import Masks
from cubeflow.core.sky_positions import column
from cubeflow.radio.absorption.galaxies import link_to_galaxies
from cubeflow.radio.lines.identify import identify_lines, inherit_line
from cubeflow.radio.measure.flag_names import name_flags
from cubeflow.radio.measure.sidelobes import beam_responses
from cubeflow.radio.measure.sources import measure_sources
from cubeflow.radio.noise.model import Noise
from cubeflow.run.result import Result
from cubeflow.transforms.given_masks import read_masks

HIGHEST_LABEL = 1_000_000  # masks go by id, so memory follows the highest


def labelled_masks(cube: xr.DataArray, mask: Any, split: bool) -> Masks:
    """As `read_masks`, for labels that are to be ids."""
    masks = read_masks(cube, mask, split=split)
    if (highest := np.max(masks.peaks["id"], initial=0)) > HIGHEST_LABEL:
        raise CubeflowError(f"the mask has the label {highest:,}: number its sources up to {HIGHEST_LABEL:,}")
    return masks


def masks_from(runs: np.ndarray, ids: np.ndarray, margin: np.ndarray) -> Masks:
    """One for each id among the runs, in the form that `read_masks` gives."""
    order = np.lexsort([*runs.T[2::-1], ids])
    runs, (ids, source) = runs[order].astype("int32"), np.unique(ids[order], return_inverse=True)
    centres = bounds(runs, source).mean(1) - 0.5 if len(runs) else np.zeros((0, 3))
    # Shapes are measured without the margin, so no source may be all margin.
    margin = margin[order] & np.isin(source, source[~margin[order]])
    return Masks(Table([ids, *centres.T], names=["id", *"zyx"]), runs, source, margin, np.zeros(0, int))


def measure_masks(cube: xr.DataArray, masks: Masks, noise: Noise, psf: Any, is_dirty: bool = False) -> Table:
    """A row for each of `peaks["id"]`. Its `snr` is that of the sum in its mask.

    Fluxes allow for sidelobes only with a `psf`, or in a cube that a search found to be dirty.
    """
    catalog, peaks = measure_sources(cube, masks, noise), masks.peaks.copy()
    with np.errstate(all="ignore"):  # of a mask that is all blank
        peaks["snr"] = column(catalog, "voxel_sum") / column(catalog, "voxel_sum_err")
    if is_dirty or psf is not None:
        # The brightest sources show how much of the emission is uncleaned, so they come first.
        rank = np.argsort(np.argsort(-np.nan_to_num(peaks["snr"]), kind="stable"))
        ranked = replace(masks, peaks=peaks).numbered(rank + 1)
        ranked = replace(ranked, peaks=beam_responses(cube, ranked, noise, psf))
        catalog = measure_sources(cube, ranked, noise)[rank]
    catalog["id"][:], catalog["snr"][:] = peaks["id"], np.ma.masked_invalid(peaks["snr"])
    return catalog


def with_masks(result: Result, old: Sequence[int], new: Masks, how: str, reliability: Any = np.nan) -> Result:
    """The rows with the ids `old` make way for those of the `new` masks. All others stay as they are.

    `result` counts the pixels of its own cube. `how` says in the column `repair` what was done.
    """
    masks, catalog = result.need_masks(), result.catalog
    psf = result.record.get("settings", {}).get("psf")
    psf = psf.get("path") if isinstance(psf, dict) else psf
    rows = measure_masks(result.need_cube(), new, result.noise, psf, "uncleaned" in catalog.meta)
    rows = inherit_line(rows, catalog[np.isin(catalog["id"], old)])
    rows["reliability"][:] = np.ma.masked_invalid(np.broadcast_to(reliability, len(rows)))
    rows["repair"] = Column(np.full(len(rows), how), description="How the mask was changed by hand")
    is_kept = ~np.isin(catalog["id"], old)
    kept = np.isin(masks.source + 1, catalog["id"][is_kept])
    joined = masks_from(
        np.r_[masks.runs[kept], new.runs],
        np.r_[masks.source[kept] + 1, np.asarray(new.peaks["id"])[new.source]],
        np.r_[masks.margin[kept], new.margin],
    )
    joined = replace(joined.numbered(joined.peaks["id"], at_least=len(masks)), peak_snr=masks.peak_snr)
    rows.meta, groups, was = {}, column(catalog, "group")[~is_kept], np.asarray(catalog["id"])[~is_kept]
    catalog = vstack([catalog[is_kept], rows], metadata_conflicts="silent")
    catalog.sort("id")
    is_one = len(old) == 1 or len(rows) == 1  # a split or a join
    blends = [(rows["id"], groups)] if is_one else [([n], groups[was == n]) for n in rows["id"]]
    for ids, former in blends:
        _regroup(catalog, ids, former[former > 0])
    absorption = None if result.absorption is None else result.absorption.copy()
    if absorption is not None:
        absorption["source"][np.isin(absorption["source"], old)] = 0
        link_to_galaxies(absorption, catalog)
    name_flags(catalog)
    if "line_candidates" in catalog.colnames:  # other rows may have been identified by the old ones
        catalog = identify_lines(catalog)
    return replace(result, catalog=catalog, masks=joined, absorption=absorption)


def _regroup(catalog: Table, ids: Any, groups: np.ndarray) -> None:
    """Make one blend of the rows with these `ids` and of those in these `groups`. One row alone is none."""
    members = np.isin(catalog["id"], ids) | np.isin(column(catalog, "group"), groups)
    is_blend = bool(members.sum() > 1)
    catalog["group"][members] = catalog["id"][members].min() if is_blend else 0
    catalog["flag"][members] = catalog["flag"][members] & ~int(Flag.BLENDED) | int(Flag.BLENDED) * is_blend
