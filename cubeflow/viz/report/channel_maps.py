"""The channel maps of radio sources, without the background."""

from functools import partial

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.engine.graph import ReadBox
from cubeflow.radio.measure.sources import Photometer, with_relative_noise
from cubeflow.radio.products.maker import RadioProductMaker
from cubeflow.radio.products.moment_maps import shrink
from cubeflow.radio.products.place import Place, places_of
from cubeflow.viz.report.packing import Detail, Rounded, bins_for, pack


def channel_maps(
    maker: RadioProductMaker, table: Table, detail: Detail, unit: tuple[float, str]
) -> list[str]:
    """Those of each row's cubelet, packed. `unit` is a factor on the cube's values, and its label."""
    geometry = maker.calibration.headers.geometry
    places = places_of(geometry, maker.masks, maker.noise, table, None)
    cut = partial(_cut, Photometer.of(geometry, maker.noise, None), detail, unit)
    voxels = with_relative_noise(maker.cube, maker.noise)
    return voxels.map("channel maps", cut, [place.box for place in places], places)


def _cut(
    photometer: Photometer, detail: Detail, unit: tuple[float, str], read: ReadBox, box: Box, place: Place
) -> str:
    along, across = bins_for(box.shape[0], detail.channels), bins_for(max(box.shape[1:]), detail.channel_side)
    planes = [
        (
            shrink(photometer.read(read, slab)[0], (1, across, across)),
            shrink(place.mask(slab), (1, across, across)),
        )
        for slab in place.slabs
    ]
    cube, mask = (shrink(np.concatenate(each), (along,)) for each in zip(*planes, strict=True))
    channels = {"cube": Rounded.noisy(cube * photometer.typical * unit[0], detail), "mask": mask >= 0.5}
    return pack(
        {"channels": channels | {"start": box.start[0], "bin": along, "scale": across, "unit": unit[1]}}
    )
