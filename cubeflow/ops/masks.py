"""Grow a mask from each peak, and join the masks that touch.

Whether a voxel is above the clip depends only on the data around it. So the clip is evaluated in
cutouts, which grow until they hold their source, and the pieces are joined as runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.kernels.filters import FWHM, gaussian_taps
from cubeflow.kernels.masks import bounds, dilate, join_runs, paint, smooth_and_clip, to_runs
from cubeflow.kernels.templates import SIZES, smoothed_sigma
from cubeflow.model.cube import as_cube, like
from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.model.masks import Masks
from cubeflow.model.noise import Noise, beam_pixels
from cubeflow.ops.grid import Grid, search_factors
from cubeflow.tiles.boxes import Box, Triple
from cubeflow.tiles.graph import Reader, Voxels
from cubeflow.tiles.plan import check_tile, plan_tile
from cubeflow.tiles.sources import Chunks, Source

_SCALES = ((0.8, (1, 3, 7)), (1.6, (1, 3, 7)), (3.2, (3, 7, 15)))  # FWHM in beams; widths in cells
_FOOTPRINT = 1.0  # radius in template FWHMs, which holds 94% of a Gaussian
_MARGIN = (6, 2.5, 2.5)  # around a first cutout: cells, beams, beams


def grow_masks(cube: Any, peaks: Table, noise: Noise, *, clip: float = 3.5, tile: Any = None) -> Masks:
    """Give each source a mask: its peaks' templates, and the emission connected to them.

    Peaks whose masks touch become one source, however many tiles it spans. This reads cutouts only.

    Parameters
    ----------
    cube : cube
    peaks : astropy.table.Table
        With `x y z snr`, and optionally `size` (FWHM in pixels) and `width` (channels).
    noise : Noise
    clip : float
        In σ of each smoothed scale.
    tile : (z, y, x), optional

    Returns
    -------
    Masks
    """
    if missing := {"x", "y", "z", "snr"} - set(peaks.colnames):
        raise CubeflowError(f"peaks lacks the columns {sorted(missing)}")
    if not len(peaks):
        return Masks(peaks.copy(), np.zeros((0, 4), "int32"), np.zeros(0, int), np.zeros(0, int))
    coarse = peaks.meta.get("factors") or search_factors(Geometry.of(cube), noise, None)
    grid = Grid.of(noise, (max(coarse[0] // 2, 1), *coarse[1:]))
    clipper = _Clipper.of(grid, clip, peaks.meta)
    tile = (
        plan_tile(grid.shape, clipper.halo, 16)
        if tile is None
        else Box.whole(check_tile(tile)).coarsen(grid.factors).shape
    )
    footprints = [_footprint(peak, grid, noise) for peak in peaks]
    runs, labels, of_peak = _grow(grid.voxels(cube, noise), clipper, footprints, beam_pixels(grid.beam), tile)
    order = np.argsort(-np.asarray(peaks["snr"]), kind="stable")
    best = order[np.sort(np.unique(of_peak[order], return_index=True)[1])]
    source = np.argsort(of_peak[best])[labels]
    return Masks(peaks[best], *_refine(runs, source, grid.factors, noise.shape), np.setdiff1d(order, best))


@dataclass(frozen=True)
class _Clipper:
    scales: Sequence[tuple[np.ndarray, tuple[int, ...], np.ndarray]]  # taps, widths, gains by (width, z)

    @classmethod
    def of(cls, grid: Grid, clip: float, search: dict[str, Any]) -> "_Clipper":
        scales = []
        for size, widths in _SCALES:
            taps = gaussian_taps(size * beam_pixels(grid.beam) / FWHM)
            gains = [grid.gains(width, centred=True) / _excess(search, grid, size, width) for width in widths]
            scales.append(
                (
                    taps,
                    widths,
                    (np.array(gains) / (clip * smoothed_sigma(grid.covariance, taps))).astype("float32"),
                )
            )
        return cls(scales)

    @property
    def halo(self) -> Triple:
        sky = 1 + sum(len(taps) // 2 for taps, _, _ in self.scales)
        return 1 + sum(max(widths) // 2 for _, widths, _ in self.scales), sky, sky

    def runs(self, read: Reader, box: Box, core: Box) -> np.ndarray:
        scales = [(taps, widths, gains[:, box.slices[0]].copy()) for taps, widths, gains in self.scales]
        return to_runs(dilate(smooth_and_clip(read(box), scales))[core.within(box)], core.start)


def _excess(search: dict[str, Any], grid: Grid, size: float, width: int) -> np.ndarray | float:
    """The scatter beyond the noise model that the search met with the nearest template."""
    if "noise_excess" not in search:
        return 1.0
    channels = width * grid.factors[0]
    nearest = np.argmin(abs(np.log(np.divide(search["widths"], channels))))
    excess = search["noise_excess"][np.argmin(abs(np.log(SIZES / size))), nearest]
    first = (np.arange(grid.shape[0]) + 0.5) * grid.factors[0] - search["widths"][nearest] / 2
    return np.interp(first / search["factors"][0], np.arange(len(excess)), excess)


def _footprint(peak: Any, grid: Grid, noise: Noise) -> np.ndarray:
    """The runs of a peak's template, a cell longer at each end."""
    place = np.array([peak["z"], peak["y"], peak["x"]], float)
    if not ((place >= -0.5) & (place <= np.array(noise.shape) - 0.5)).all():
        raise CubeflowError(f"the peak at x, y, z = {place[::-1].tolist()} lies outside the cube")
    centre, size = (place + 0.5) / grid.factors - 0.5, peak.get("size", noise.beam_pixels) / grid.factors[1]
    shape = grid.beam + np.eye(2) * max(size**2 - beam_pixels(grid.beam) ** 2, 0) / FWHM**2
    sky = _FOOTPRINT * FWHM * np.sqrt(np.diag(shape))
    reach = np.array([peak.get("width", 1) / grid.factors[0] / 2 + 0.5, *sky])
    box = Box.of(np.ceil(centre - reach), np.floor(centre + reach) + 1).clip(Box.whole(grid.shape))
    offsets = np.moveaxis(np.mgrid[box.slices[1:]], 0, -1) - centre[1:]
    inside = ((offsets @ np.linalg.inv(shape)) * offsets).sum(-1) <= (_FOOTPRINT * FWHM) ** 2
    return to_runs(np.broadcast_to(inside, box.shape), box.start)


def _grow(
    cells: Voxels, clipper: _Clipper, footprints: list[np.ndarray], beam: float, tile: Triple
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs connected to any footprint, their labels, and each footprint's label."""
    whole, margin = Box.whole(cells.shape), np.ceil(np.multiply(_MARGIN, [1, beam, beam])).astype(int)
    anchors, runs = np.array([each[0] for each in footprints]), np.concatenate(footprints)
    seen = np.zeros((len(anchors), 2, 3), int)  # the last cutout made for each peak's source
    while True:
        runs, labels, given = join_runs(np.concatenate([anchors, runs]))
        sources, of_peak = np.unique(given[: len(anchors)], return_inverse=True)
        wanted = np.isin(labels, sources)
        runs, labels = runs[wanted], np.searchsorted(sources, labels[wanted])
        boxes = bounds(runs, labels)
        around = np.clip(boxes + np.array([[-1], [1]]), 0, cells.shape)[of_peak]
        inside = ((around[:, 0] >= seen[:, 0]) & (around[:, 1] <= seen[:, 1])).all(1)
        unfinished = np.setdiff1d(of_peak, of_peak[inside])
        if not len(unfinished):
            return runs, labels, of_peak
        pad = np.maximum(margin, np.diff(boxes, axis=1) // 3 * seen.any())
        cutouts = np.clip(boxes + pad * [[-1], [1]], 0, cells.shape)
        seen = np.where(np.isin(of_peak, unfinished)[:, None, None], cutouts[of_peak], seen)
        cores = [part for source in unfinished for part in Box.of(*cutouts[source]).pieces(tile)]
        reads = [core.grow(clipper.halo).clip(whole) for core in cores]
        runs = np.concatenate([runs, *cells.map("mask", clipper.runs, reads, cores)])


def _refine(
    runs: np.ndarray, source: np.ndarray, factors: Triple, shape: Triple
) -> tuple[np.ndarray, np.ndarray]:
    """From runs of cells to runs of voxels, grouped by source."""
    offsets = np.array([(z, y, 0, 0) for z, y in np.ndindex(factors[:2])], "int32")
    runs = (runs[:, None] * np.array([*factors, factors[2]], "int32") + offsets).reshape(-1, 4)
    runs[:, 3] = np.minimum(runs[:, 3], shape[2])
    inside = (runs[:, :2] < shape[:2]).all(1)
    runs, source = runs[inside], np.repeat(source, len(offsets))[inside]
    order = np.lexsort((*runs.T[2::-1], source))
    return runs[order], source[order]


def label_cube(cube: Any, masks: Masks) -> xr.DataArray:
    """A lazy cube that holds 1 in the first source's mask, 2 in the second's, and 0 outside them all."""
    cube_, order = as_cube(cube), np.argsort(masks.runs[:, 0], kind="stable")
    source = _Labels(cube_.shape, masks.runs[order], (masks.source[order] + 1).astype("int32"))
    data = Voxels(source).lazy("labels", plan_tile(cube_.shape, bytes_per_voxel=48))
    return like(cube, cube_.copy(deep=False, data=data).assign_attrs(units=""))


@dataclass(eq=False)
class _Labels(Source):
    shape: Triple
    runs: np.ndarray  # sorted by z
    labels: np.ndarray
    dtype: np.dtype = np.dtype("int32")  # noqa: RUF009

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        block = np.zeros(box.shape, self.dtype)
        near = slice(*np.searchsorted(self.runs[:, 0], [box.start[0], box.stop[0]]))
        paint(self.runs[near], self.labels[near], box.start, block)
        return block
