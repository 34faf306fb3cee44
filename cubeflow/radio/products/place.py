"""Where each source's cubelet and slices are cut."""

from dataclasses import dataclass

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import RIGHT, Y, Z, paint
from cubeflow.core.masks import Masks
from cubeflow.core.sky_positions import column
from cubeflow.engine.tiling import task_bytes
from cubeflow.radio.noise.model import Noise

_MARGIN_BEAMS, _LEAST_MARGIN = 1.5, 10  # of a cubelet around its mask; they change no measurement
_BYTES_PER_VOXEL = 64


@dataclass(frozen=True)
class Place:
    """Where a source's products are cut."""

    row: int  # of the catalogue
    id: int
    runs: np.ndarray
    core: Box  # the mask's bounds
    box: Box  # the cubelet's
    centre: np.ndarray  # (y, x) in the cubelet
    angle: float  # of the major axis, in degrees from north through east
    steps: np.ndarray  # (y, x) of one step along the major axis, and along the minor
    step_arcsec: float  # NaN without sky coordinates
    slab_voxels: int

    @property
    def slabs(self) -> list[Box]:
        """The cubelet in pieces that fit in memory."""
        _, rows, columns = self.box.shape
        return self.box.pieces((max(self.slab_voxels // (rows * columns), 1), rows, columns))

    def mask(self, slab: Box) -> np.ndarray:
        """1 in the source's own mask, and 0 elsewhere."""
        mask = np.zeros(slab.shape, "int32")
        paint(self.runs, np.ones(len(self.runs), "int32"), slab.start, mask)
        return mask

    @property
    def outline(self) -> np.ndarray:
        """The cubelet's pixels that the mask covers in any channel."""
        outline, flat = (
            np.zeros((1, *self.box.shape[1:]), "int32"),
            self.runs * np.array([0, 1, 1, 1], "int32"),
        )
        paint(flat, np.ones(len(flat), "int32"), (0, *self.box.start[1:]), outline)
        return outline[0] > 0

    @property
    def offsets(self) -> np.ndarray:
        """The steps from the centre at which slices are sampled."""
        room = (np.array(self.box.shape[1:]) - 1) / 2
        most = max(int(np.min(room / np.maximum(abs(self.steps[0]), 1e-9))), 1)
        return np.arange(-most, most + 1)


def places_of(
    geometry: Geometry, masks: Masks, noise: Noise, catalog: Table, channels: int | None
) -> list[Place]:
    """One for each row. A cubelet reaches `channels` beyond its mask."""
    x, y, angles = (
        column(catalog, "x"),
        column(catalog, "y"),
        np.nan_to_num(column(catalog, "pa", u.deg), nan=90),
    )
    on_sky, whole = geometry.wcs.has_celestial, Box.whole(geometry.shape)
    to_sky = geometry.sky_matrices(x, y) if on_sky else np.tile(np.diag([-1.0, 1]), (len(x), 1, 1))
    size, turns = np.sqrt(abs(np.linalg.det(to_sky))), np.radians(angles[:, None] + [0, 90])
    steps = np.linalg.inv(to_sky) @ np.stack([np.sin(turns), np.cos(turns)], 1) * size[:, None, None]
    margin, places = max(round(_MARGIN_BEAMS * noise.beam_pixels), _LEAST_MARGIN), []
    slab_voxels = task_bytes() // _BYTES_PER_VOXEL
    for row, number in enumerate(catalog["id"].tolist()):
        runs = masks.runs[masks.span(number - 1)]
        core = Box.of(runs[:, :3].min(0), runs[:, [Z, Y, RIGHT]].max(0) + np.array([1, 1, 0]))
        square = [margin + (max(core.shape[1:]) - side) // 2 for side in core.shape[1:]]
        box = core.grow([channels or max(core.shape[0] // 2, _LEAST_MARGIN), *square]).clip(whole)
        centre = np.array([y[row], x[row]]) - box.start[1:]
        track = centre, float(angles[row]), steps[row, ::-1].T, float(size[row]) if on_sky else np.nan
        places.append(Place(row, number, runs, core, box, *track, slab_voxels))
    return places
