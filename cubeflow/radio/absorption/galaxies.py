"""Absorption within a galaxy's own emission, as against its nucleus."""

from functools import partial

import numpy as np
from astropy.table import Table
from scipy import ndimage

from cubeflow.core.boxes import Box
from cubeflow.core.catalog import Flag
from cubeflow.core.numerics.correlation import window_variance
from cubeflow.engine.graph import ReadBox, Voxels
from cubeflow.radio.absorption.line_fit import SIGNIFICANT
from cubeflow.radio.measure.flag_names import name_flags

_WIDTHS = (1, 3, 9)  # channels
_SLAB_VOXELS = 2**22


def dips_in_galaxies(normalized: Voxels, catalog: Table, correlation: np.ndarray) -> np.ndarray:
    """Rows of (z, y, x, width): the deepest dip in each galaxy's box, if it is significant.

    The search lists one peak for each feature, so a galaxy's own peak hides these from it.
    """
    first, last = (np.column_stack([catalog[f"{axis}_{end}"] for axis in "zyx"]) for end in ("min", "max"))
    boxes = [
        slab
        for box in map(Box.of, first, last + 1)
        for slab in box.pieces((max(_SLAB_VOXELS * box.shape[0] // box.size, 1), *box.shape[1:]))
    ]
    dips = normalized.map("dips", partial(_deepest, correlation), boxes)
    return np.reshape([dip for dip in dips if dip], (-1, 4))


def _deepest(correlation: np.ndarray, read: ReadBox, box: Box, _: None) -> tuple[int, ...]:
    block, least = np.nan_to_num(read(box)), -SIGNIFICANT
    deepest: tuple[int, ...] = ()
    for width in _WIDTHS:
        sigma = np.sqrt(window_variance(np.ones(width), correlation, np.array(0), np.array(width))) / width
        snr = ndimage.uniform_filter1d(block, width, axis=0, mode="constant") / sigma
        if snr.min() < least:
            least, deepest = (
                snr.min(),
                (*np.add(box.start, np.unravel_index(snr.argmin(), snr.shape)).tolist(), width),
            )
    return deepest


def link_to_galaxies(absorption: Table, catalog: Table) -> None:
    """Give each line the `source` whose mask's box holds it, and flag that galaxy, whose flux it lowers."""
    for line in absorption:
        inside = [
            (catalog[f"{axis}_min"] <= line[axis] + 0.5) & (line[axis] - 0.5 <= catalog[f"{axis}_max"])
            for axis in "xyz"
        ]
        if len(around := np.flatnonzero(np.all(inside, axis=0))):
            nearest = around[np.hypot(*(catalog[axis][around] - line[axis] for axis in "xy")).argmin()]
            line["source"] = catalog["id"][nearest]
            catalog["flag"][nearest] |= Flag.ABSORPTION
    name_flags(catalog)
