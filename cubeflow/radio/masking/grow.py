"""Grow a mask from each peak, and join the masks that touch.

Whether a voxel is above the clip depends only on the data around it. So the clip is evaluated in
cutouts, which grow until they hold their source, and the pieces are joined as runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import add_margins, bounds, join_runs, to_runs
from cubeflow.core.masks import Masks
from cubeflow.core.numerics.filters import FWHM, gaussian_taps, squared_distances
from cubeflow.detection.sky_filters import SIZES, smoothed_sigma
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.engine.tiling import coarse_tile, plan_tile
from cubeflow.radio.masking.bridges import find_bridges
from cubeflow.radio.masking.clip import dilate, smooth_and_clip
from cubeflow.radio.matched.grid import Grid, search_factors
from cubeflow.radio.noise.model import Noise, beam_pixels, require_radio

# FWHM in beams, widths in cells, and σ added to the clip: a false patch does more harm the larger it is.
_SCALES = ((0.8, (1, 3, 7), 0.0), (1.6, (1, 3, 7), 0.4), (3.2, (3, 7, 15), 1.0))
_FOOTPRINT = 0.8  # radius in template FWHMs
_FAINT = 8  # above this signal-to-noise ratio the clip finds a source's outline, and footprints shrink
_MARGINAL = 6
_FLUX_MARGIN = 0.9  # beams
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
        In σ of the finest smoothed scale; the coarsest needs one more.
    tile : (z, y, x), optional

    Returns
    -------
    Masks
    """
    require_radio(cube, noise)
    if missing := {"x", "y", "z", "snr"} - set(peaks.colnames):
        raise CubeflowError(f"peaks lacks the columns {sorted(missing)}")
    if not len(peaks):
        return Masks(
            peaks.copy(), np.zeros((0, 4), "int32"), np.zeros(0, int), np.zeros(0, bool), np.zeros(0, int)
        )
    coarse = peaks.meta.get("factors") or search_factors(Geometry.of(cube), noise, None)
    grid = Grid.of(noise, (max(coarse[0] // 2, 1), *coarse[1:]))
    clipper = _Clipper.of(grid, clip, peaks.meta)
    tile = plan_tile(grid.shape, clipper.halo, 16) if tile is None else coarse_tile(tile, grid.factors)
    footprints = [_footprint(peak, grid, noise) for peak in peaks]
    cells, beam = grid.voxels(cube, noise), beam_pixels(grid.beam)
    anchors, snr = np.array([each[0] for each in footprints]), np.asarray(peaks["snr"])
    emission = _grow(cells, clipper, anchors, np.concatenate(footprints), beam, tile)
    of_peak = _connected(anchors, np.concatenate([emission, *footprints]))[2]
    # A marginal peak beside a bright source is as likely noise as part of it, and adds no footprint.
    kept = np.flatnonzero((snr > _MARGINAL) | (3 * snr >= _strongest(snr, of_peak)[of_peak]) | (snr <= 0))
    anchors, runs = anchors[kept], np.concatenate([emission, *(footprints[at] for at in kept)])
    runs, labels, of_peak = _connected(anchors, runs)
    bridges = find_bridges(
        cells, grid, runs, labels, _strongest(snr[kept], of_peak), Geometry.of(cube).typical_channel_kms
    )
    runs, labels, of_peak = _connected(anchors, np.concatenate([runs, *bridges]))
    order = np.argsort(-snr[kept], kind="stable")
    best = order[np.sort(np.unique(of_peak[order], return_index=True)[1])]
    runs, labels = add_margins(runs, np.argsort(of_peak[best])[labels], 1, _FLUX_MARGIN * beam, grid.shape)
    runs, labels = _refine(runs, labels, grid.factors, noise.shape)
    absorbed = np.setdiff1d(np.arange(len(peaks)), kept[best])
    return Masks(peaks[kept[best]], runs, labels // 2, labels % 2 == 1, absorbed)


@dataclass(frozen=True)
class _Clipper:
    scales: Sequence[tuple[np.ndarray, tuple[int, ...], np.ndarray]]  # taps, widths, gains by (width, z)

    @classmethod
    def of(cls, grid: Grid, clip: float, search: dict[str, Any]) -> "_Clipper":
        scales = []
        for size, widths, extra in _SCALES:
            taps = gaussian_taps(size * beam_pixels(grid.beam) / FWHM)
            gains = [grid.gains(width, centred=True) / _excess(search, grid, size, width) for width in widths]
            scales.append(
                (
                    taps,
                    widths,
                    (np.array(gains) / ((clip + extra) * smoothed_sigma(grid.covariance, taps))).astype(
                        "float32"
                    ),
                )
            )
        return cls(scales)

    @property
    def halo(self) -> Triple:
        sky = 1 + sum(len(taps) // 2 for taps, _, _ in self.scales)
        return 1 + sum(max(widths) // 2 for _, widths, _ in self.scales), sky, sky

    def runs(self, read: ReadBox, box: Box, core: Box) -> np.ndarray:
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
    share = np.clip(_FAINT / max(peak["snr"], 1), 0.5, 1)
    radius = share * _FOOTPRINT * FWHM
    reach = [
        share * peak.get("width", 1) / grid.factors[0] / 2 + 0.5,
        *(radius * np.sqrt(np.diag(shape)) + 0.5),
    ]
    box = Box.of(np.ceil(centre - reach), np.floor(centre + reach) + 1).clip(Box.whole(grid.shape))
    distance2 = squared_distances(shape, *(np.arange(box.start[n], box.stop[n]) - centre[n] for n in (1, 2)))
    inside = distance2 <= max(radius**2, distance2.min())
    return to_runs(np.broadcast_to(inside, box.shape), box.start)


def _strongest(snr: np.ndarray, of_peak: np.ndarray) -> np.ndarray:
    """The highest signal-to-noise ratio in each source."""
    highest = np.zeros(of_peak.max() + 1)
    np.maximum.at(highest, of_peak, snr)
    return highest


def _connected(anchors: np.ndarray, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The runs that are connected to any anchor, their labels, and each anchor's label."""
    runs, labels, given = join_runs(np.concatenate([anchors, runs]))
    sources, of_anchor = np.unique(given[: len(anchors)], return_inverse=True)
    wanted = np.isin(labels, sources)
    return runs[wanted], np.searchsorted(sources, labels[wanted]), of_anchor


def _grow(
    cells: Voxels, clipper: _Clipper, anchors: np.ndarray, runs: np.ndarray, beam: float, tile: Triple
) -> np.ndarray:
    """The runs above the clip, in cutouts that hold everything connected to the anchors."""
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
            return np.concatenate(emission)
        pad = np.maximum(margin, np.diff(boxes, axis=1) // 3 * seen.any())
        cutouts = np.clip(boxes + pad * [[-1], [1]], 0, cells.shape)
        seen = np.where(np.isin(of_peak, unfinished)[:, None, None], cutouts[of_peak], seen)
        cores = [part for source in unfinished for part in Box.of(*cutouts[source]).pieces(tile)]
        reads = [core.grow(clipper.halo).clip(whole) for core in cores]
        emission += (found := cells.map("mask", clipper.runs, reads, cores))
        runs = np.concatenate([runs, *found])


def _refine(
    runs: np.ndarray, labels: np.ndarray, factors: Triple, shape: Triple
) -> tuple[np.ndarray, np.ndarray]:
    """From sorted runs of cells to runs of voxels, grouped by label."""
    offsets = np.array([(z, y, 0, 0) for z, y in np.ndindex(factors[:2])], "int32")
    scale, parts = np.array([*factors, factors[2]], "int32"), []
    for own in np.split(runs[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels))[:-1]):
        fine = (own[:, None] * scale + offsets).reshape(-1, 4)
        fine[:, 3] = np.minimum(fine[:, 3], shape[2])
        fine = fine[(fine[:, 0] < shape[0]) & (fine[:, 1] < shape[1])]
        parts.append(fine[np.argsort(fine[:, 0].astype(int) * shape[1] + fine[:, 1], kind="stable")])
    return np.concatenate(parts), np.repeat(np.arange(len(parts), dtype="int32"), list(map(len, parts)))
