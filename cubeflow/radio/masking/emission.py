"""The emission that is connected to each peak.

Whether a cell is above the clip depends only on the data around it. So the clip is evaluated in
cutouts, which grow until they hold their source, and their runs are joined.
"""

import itertools
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.errors import CubeflowError
from cubeflow.core.mask_runs import bounds, join_runs, labels_at, to_runs
from cubeflow.core.numerics.filters import FWHM, squared_distances
from cubeflow.engine.graph import Voxels
from cubeflow.engine.tiling import coarse_tile, plan_tile
from cubeflow.radio.masking.clip import Clipper
from cubeflow.radio.masking.tuning import TUNING
from cubeflow.radio.matched.grid import Grid
from cubeflow.radio.noise.model import Noise, beam_pixels

_MARGIN = (6, 2.5, 2.5)  # around a first cutout, in cells, beams and beams; it changes only the time taken


def connected_emission(
    cube: Any, peaks: Table, noise: Noise, grid: Grid, clip: float, tile: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sorted runs of cells, the connected mask that each is in, and the (z, y, x) of each peak's cell.

    A weak peak beside a strong one adds no template, which would be mostly noise, and so may be in no mask.
    """
    clipper = Clipper.of(grid, clip, peaks.meta)
    tile = plan_tile(grid.shape, clipper.halo, 16) if tile is None else coarse_tile(tile, grid.factors)
    footprints = [_footprint(peak, grid, noise) for peak in peaks]
    places = np.column_stack([peaks[axis] for axis in "zyx"])
    places = np.minimum((places + 0.5) // grid.factors, np.subtract(grid.shape, 1)).astype("int32")
    anchors, beam = np.column_stack([places, places[:, 2] + 1]), beam_pixels(grid.beam)
    emission, mask = _grow(grid.voxels(cube, noise), clipper, anchors, np.concatenate(footprints), beam, tile)
    snr, strongest = abs(np.asarray(peaks["snr"])), np.zeros(len(peaks))
    np.maximum.at(strongest, mask, snr)
    strong = snr >= TUNING.weak_share * strongest[mask]
    runs, labels, _ = join_runs(
        np.concatenate([emission, anchors[strong], *itertools.compress(footprints, strong)])
    )
    return *_holding(labels_at(runs, labels, places), runs, labels), places


def _footprint(peak: Any, grid: Grid, noise: Noise) -> np.ndarray:
    """The runs of a peak's template, a cell longer at each end."""
    place = np.array([peak["z"], peak["y"], peak["x"]], float)
    if not ((place >= -0.5) & (place <= np.array(noise.shape) - 0.5)).all():
        raise CubeflowError(f"the peak at x, y, z = {place[::-1].tolist()} lies outside the cube")
    centre, size = (place + 0.5) / grid.factors - 0.5, peak.get("size", noise.beam_pixels) / grid.factors[1]
    shape = grid.beam + np.eye(2) * max(size**2 - beam_pixels(grid.beam) ** 2, 0) / FWHM**2
    share = np.clip(TUNING.faint_snr / max(peak["snr"], 1), 0.5, 1)
    radius = share * TUNING.footprint * FWHM
    reach = [
        share * peak.get("width", 1) / grid.factors[0] / 2 + 0.5,
        *(radius * np.sqrt(np.diag(shape)) + 0.5),
    ]
    box = Box.of(np.ceil(centre - reach), np.floor(centre + reach) + 1).clip(Box.whole(grid.shape))
    distance2 = squared_distances(shape, *(np.arange(box.start[n], box.stop[n]) - centre[n] for n in (1, 2)))
    inside = distance2 <= max(radius**2, distance2.min())
    return to_runs(np.broadcast_to(inside, box.shape), box.start)


def _connected(anchors: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs that are connected to any anchor, their labels, and each anchor's label."""
    runs, labels, given = join_runs(np.concatenate([anchors, runs]))
    of_anchor = given[: len(anchors)]
    return *_holding(of_anchor, runs, labels), np.unique(of_anchor, return_inverse=True)[1]


def _holding(wanted: np.ndarray, runs: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The runs with any of these labels, numbered again from 0."""
    kept = np.isin(labels, wanted)
    return runs[kept], np.unique(labels[kept], return_inverse=True)[1]


def _grow(
    cells: Voxels, clipper: Clipper, anchors: np.ndarray, runs: np.ndarray, beam: float, tile: Triple
) -> tuple[np.ndarray, np.ndarray]:
    """The runs above the clip, in cutouts that hold all connected to the anchors; and each one's label."""
    whole, margin = Box.whole(cells.shape), np.ceil(np.multiply(_MARGIN, [1, beam, beam])).astype(int)
    seen = np.zeros((len(anchors), 2, 3), int)  # the last cutout made for each peak's source
    emission: list[np.ndarray] = []
    while True:
        runs, labels, of_peak = _connected(anchors, runs)
        boxes = bounds(runs, labels)
        around = np.clip(boxes + np.array([[-1], [1]]), 0, cells.shape)[of_peak]
        inside = ((around[:, 0] >= seen[:, 0]) & (around[:, 1] <= seen[:, 1])).all(1)
        unfinished = np.setdiff1d(of_peak, of_peak[inside])
        if not len(unfinished):
            return np.concatenate(emission), of_peak
        pad = np.maximum(margin, np.diff(boxes, axis=1) // 3 * seen.any())
        cutouts = np.clip(boxes + pad * [[-1], [1]], 0, cells.shape)
        seen = np.where(np.isin(of_peak, unfinished)[:, None, None], cutouts[of_peak], seen)
        cores = [part for source in unfinished for part in Box.of(*cutouts[source]).pieces(tile)]
        reads = [core.grow(clipper.halo).clip(whole) for core in cores]
        emission += (found := cells.map("mask", clipper.runs, reads, cores))
        runs = np.concatenate([runs, *found])
