"""Grow a mask from each peak, and make one source of each galaxy in those masks."""

from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Triple
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import RIGHT, Y, Z, add_margins, labels_at, make_disjoint
from cubeflow.core.masks import Masks
from cubeflow.detection.sky_filters import SIZES
from cubeflow.radio.masking.counterparts import listed_positions
from cubeflow.radio.masking.deblend import Deblender, Galaxies
from cubeflow.radio.masking.emission import connected_emission
from cubeflow.radio.masking.groups import group_masks
from cubeflow.radio.masking.tuning import TUNING
from cubeflow.radio.matched.bank import PEAK
from cubeflow.radio.matched.grid import Grid, search_factors
from cubeflow.radio.noise.model import Noise, beam_pixels, require_radio


def grow_masks(
    cube: Any,
    peaks: Table,
    noise: Noise,
    *,
    clip: float = 3.5,
    deblend: bool = True,
    positions: Any = None,
    tile: Any = None,
) -> Masks:
    """Give each source a mask: its peaks' templates, and the emission connected to them.

    A mask that holds several galaxies is split, and masks that are parts of one are joined, however
    many tiles they span. This reads cutouts only.

    Parameters
    ----------
    cube : cube
    peaks : astropy.table.Table
        With `x y z snr`, and optionally `size` (FWHM in pixels) and `width` (channels).
    noise : Noise
    clip : float
        In σ of the finest smoothed scale; the coarsest needs one more.
    deblend : bool
        Without it, each connected mask is one source.
    positions : path or table, optional
        Known galaxies, which help to tell one from two. They add no source.
    tile : (z, y, x), optional

    Returns
    -------
    Masks
        Its `peaks` gain `blend`, a number from 1 that sources cut from one mask share, or 0; and
        `distinct`, the probability that a source is no part of a brighter one.
    """
    require_radio(cube, noise)
    if missing := {"x", "y", "z", "snr"} - set(peaks.colnames):
        raise CubeflowError(f"peaks lacks the columns {sorted(missing)}")
    if not len(peaks):
        peaks, none = peaks.copy(), np.zeros(0, int)
        peaks["blend"], peaks["distinct"] = none, np.zeros(0)
        return Masks(peaks, np.zeros((0, 4), "int32"), none, np.zeros(0, bool), none)
    geometry = Geometry.of(cube)
    coarse = peaks.meta.get("factors") or search_factors(geometry, noise, None)
    grid = Grid.of(noise, (max(coarse[0] // 2, 1), *coarse[1:]))
    runs, masks, anchors = connected_emission(cube, peaks, noise, grid, clip, tile)
    mask_of_peak = labels_at(runs, masks, anchors)
    if deblend:
        found = _deblend(cube, noise, grid, runs, masks, peaks.meta, listed_positions(positions, geometry))
    else:
        found = Galaxies.unchanged(runs, masks)
    sources, rows = _source_peaks(peaks, anchors, mask_of_peak, found, noise.shape)
    order = np.argsort(-sources["snr"], kind="stable")
    labels = np.argsort(order)[np.r_[found.galaxy, found.bridges[:, -1]]]
    runs, labels = make_disjoint(np.r_[found.runs, found.bridges[:, :-1]], labels, grid.shape)
    margins = np.clip(found.outskirts[order], TUNING.flux_margin, TUNING.widest_margin)
    runs, labels = add_margins(runs, labels, 1, margins * beam_pixels(grid.beam), grid.shape)
    runs, labels = _refine(runs, labels, grid.factors, noise.shape)
    return Masks(
        sources[order], runs, labels // 2, labels % 2 == 1, np.setdiff1d(np.arange(len(peaks)), rows)
    )


def _deblend(
    cube: Any, noise: Noise, grid: Grid, runs: np.ndarray, masks: np.ndarray, search: Any, listed: np.ndarray
) -> Galaxies:
    """The galaxies in all the masks."""
    kms, (planes, *pixels) = Geometry.of(cube).typical_channel_kms, grid.factors
    sizes = np.asarray(search.get("sizes", SIZES * noise.beam_pixels))
    widths = np.asarray(search.get("widths", planes << np.arange(grid.shape[0].bit_length())))
    groups, found = group_masks(runs, masks, grid.shape, kms * planes), []
    for binning in sorted({group.binning for group in groups}):
        alike = [group for group in groups if group.binning == binning]
        binned = Grid.of(noise, (planes, *(binning * n for n in pixels)))
        deblender = Deblender(binned, kms, dict(search), sizes, widths, listed)
        found += binned.voxels(cube, noise).map("deblend", deblender.galaxies, [g.box for g in alike], alike)
    return Galaxies.of(found)


def _source_peaks(
    peaks: Table, anchors: np.ndarray, mask_of_peak: np.ndarray, found: Galaxies, shape: Triple
) -> tuple[Table, np.ndarray]:
    """A peak for each galaxy, and the row of `peaks` that it is made from.

    That is the strongest peak in the galaxy. One that shared a mask may have none, and then takes its mask's.
    """
    rising, rows = np.argsort(peaks["snr"], kind="stable"), np.zeros(len(found.blend), int)
    rising = rising[mask_of_peak[rising] >= 0]
    strongest = np.zeros(mask_of_peak.max() + 1, int)
    strongest[mask_of_peak[rising]] = rising
    rows[found.blend > 0] = strongest[found.blend[found.blend > 0] - 1]
    rows[labels_at(found.runs, found.galaxy, anchors)[rising]] = rising
    sources, own = peaks[rows], found.peaks.copy()
    own[:, :3] = own[:, :3].clip(0, np.subtract(shape, 1))
    for name, values in zip(PEAK, own.T, strict=True):
        if name in sources.colnames:
            kind = int if name == "width" else float
            sources[name] = np.where(found.blend > 0, values, sources[name]).astype(kind)
    sources["blend"], sources["distinct"] = found.blend, found.distinct
    return sources, rows


def _refine(
    runs: np.ndarray, labels: np.ndarray, factors: Triple, shape: Triple
) -> tuple[np.ndarray, np.ndarray]:
    """From sorted runs of cells to runs of voxels, grouped by label."""
    offsets = np.array([(z, y, 0, 0) for z, y in np.ndindex(factors[:2])], "int32")
    scale, order = np.array([*factors, factors[2]], "int32"), np.argsort(labels, kind="stable")
    counts = np.minimum(np.subtract(shape[:2], runs[:, :2] * scale[:2], dtype="int32"), scale[:2]).prod(1)
    sizes = np.bincount(labels, counts).astype(int)
    refined, starts = np.empty((sizes.sum(), 4), "int32"), np.cumsum(sizes) - sizes
    for start, own in zip(starts, np.split(order, np.cumsum(np.bincount(labels))[:-1]), strict=True):
        fine = (runs[own, None] * scale + offsets).reshape(-1, 4)
        rows = np.flatnonzero((fine[:, Z] < shape[0]) & (fine[:, Y] < shape[1]))
        rows = rows[np.argsort(fine[rows, Z].astype(int) * shape[1] + fine[rows, Y], kind="stable")]
        fine.take(rows, 0, refined[start : start + len(rows)], "clip")
    np.minimum(refined[:, RIGHT], shape[2], out=refined[:, RIGHT])
    return refined, np.repeat(np.arange(len(sizes), dtype="int32"), sizes)
