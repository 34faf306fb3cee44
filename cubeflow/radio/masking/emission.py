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
    footprints = _footprints(peaks, grid, noise)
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


def _footprints(peaks: Table, grid: Grid, noise: Noise) -> list[np.ndarray]:
    """The runs of each peak's template, a cell longer at each end."""
    defaults = {"z": 0, "y": 0, "x": 0, "snr": 0, "size": noise.beam_pixels, "width": 1}
    *place, snr, size, width = (
        np.full(len(peaks), peaks.columns.get(*pair), float) for pair in defaults.items()
    )
    places = np.column_stack(place)
    if len(outside := places[~((places >= -0.5) & (places <= np.array(noise.shape) - 0.5)).all(1)]):
        raise CubeflowError(f"the peak at x, y, z = {outside[0, ::-1].tolist()} lies outside the cube")
    extra = np.maximum((size / grid.factors[1]) ** 2 - beam_pixels(grid.beam) ** 2, 0) / FWHM**2
    shapes = grid.beam + np.eye(2) * extra[:, None, None]
    share = np.clip(TUNING.faint_snr / np.maximum(snr, 1), 0.5, 1)
    centres, radii = (places + 0.5) / grid.factors - 0.5, share * TUNING.footprint * FWHM
    on_sky = radii[:, None] * np.sqrt(shapes.diagonal(0, 1, 2))
    reach = np.column_stack([share * width / grid.factors[0] / 2, on_sky]) + 0.5
    boxes = map(Box.of, *np.clip([np.ceil(centres - reach), np.floor(centres + reach) + 1], 0, grid.shape))
    return list(map(_ellipse, boxes, centres, shapes, radii))


def _ellipse(box: Box, centre: np.ndarray, shape: np.ndarray, radius: float) -> np.ndarray:
    """The runs of a box within `radius` σ of a Gaussian on the sky, or else those of its nearest pixel."""
    distance2 = squared_distances(shape, *(np.arange(box.start[n], box.stop[n]) - centre[n] for n in (1, 2)))
    inside = distance2 <= max(radius**2, distance2.min())
    return to_runs(inside[None].repeat(box.shape[0], 0), box.start)
