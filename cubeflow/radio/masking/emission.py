"""The emission that is connected to each peak."""

import itertools
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.errors import CubeflowError
from cubeflow.core.mask_runs import join_runs, labels_at, to_runs
from cubeflow.core.numerics.filters import FWHM, squared_distances
from cubeflow.detection.cutouts import grow_cutouts, holding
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
    cells, margin = grid.voxels(cube, noise), np.ceil(np.multiply(_MARGIN, [1, beam, beam])).astype(int)
    emission, mask = grow_cutouts(cells, clipper, anchors, np.concatenate(footprints), margin, tile)
    snr, strongest = abs(np.asarray(peaks["snr"])), np.zeros(len(peaks))
    np.maximum.at(strongest, mask, snr)
    strong = snr >= TUNING.weak_share * strongest[mask]
    runs, labels, _ = join_runs(
        np.concatenate([emission, anchors[strong], *itertools.compress(footprints, strong)])
    )
    return *holding(labels_at(runs, labels, places), runs, labels), places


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
