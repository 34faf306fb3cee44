"""Find steps and ripples in the zero level of a wide field."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from cubeflow.core.boxes import Box
from cubeflow.detection.bad_voxels import without_constant_planes
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.radio.baseline.ripple_fit import fit_ripple, region_sums
from cubeflow.radio.noise.model import Continuum, Noise

_FEWEST_BEAMS = 256  # in a narrower field, one cloud or galaxy can be alike everywhere
_PATCHES, _PATCH_BEAMS, _REGION_BEAMS = 8, 40, 3
_DEPTH, _WIDEST = 64, 256


def find_ripple(flat: Voxels, noise: Noise, filled: list[Box], beam: float) -> np.ndarray | None:
    """Sample patches of the `filled` blocks. The ripple adds to the zero level of `noise`."""
    channels = flat.shape[0]
    fields = sorted({box.planes(0, channels) for box in filled})
    if sum(field.size for field in fields) < _FEWEST_BEAMS * beam**2 * channels:
        return None
    most = min(round(_PATCH_BEAMS * beam), _WIDEST)
    patches = [patch for field in fields for patch in field.pieces((channels, most, most))]
    patches = [patches[at] for at in np.random.default_rng(0).permutation(len(patches))[:_PATCHES]]
    side = math.ceil(_REGION_BEAMS * beam)
    boxes = [box for patch in patches for box in patch.pieces((_DEPTH, most, most))]
    # Baselines would take part of the ripple from some pixels, and none from the rest.
    measure = partial(_region_sums, replace(noise, continuum=Continuum.none()), beam, side)
    sums, slabs = flat.map("ripple", measure, boxes), len(boxes) // len(patches)
    columns = [np.concatenate(sums[at : at + slabs], 1) for at in range(0, len(sums), slabs)]
    corners = np.concatenate([_corners(patch, side) for patch in patches], 1)
    radii = np.hypot(*(corners - corners.mean(1, keepdims=True)))
    return fit_ripple(np.concatenate(columns, 2), radii, beam)


def _corners(patch: Box, side: int) -> np.ndarray:
    (_, top, left), (_, bottom, right) = patch
    return np.mgrid[top:bottom:side, left:right:side].reshape(2, -1)


def _region_sums(noise: Noise, beam: float, side: int, read: ReadBox, box: Box, _: None) -> np.ndarray:
    return region_sums(noise.clean(without_constant_planes(read(box)), box.start), beam, side)
