"""Get back the cube that a lazy `denoise` was given."""

import copy
import logging
from typing import Any

import xarray as xr

from cubeflow.engine.graph import Voxels
from cubeflow.engine.readers import BlockReader, Overlap
from cubeflow.engine.tiling import plan_tile

log = logging.getLogger("cubeflow")


def before_denoising(cube: xr.DataArray) -> xr.DataArray:
    """The cube with a `denoise` in its chain of operations left out; or itself, if there is none.

    Later steps are kept, as long as each draws on the denoised cube alone, as a slice or a factor does.
    """
    voxels = Voxels.of(cube.data)
    if (reader := _without_denoising(voxels.reader)) is None:
        return cube
    log.info("took the cube as it was before `denoise`, which removes part of each flux along with the noise")
    noisy = cube.copy(deep=False, data=voxels.then(reader).lazy("noisy", plan_tile(cube.shape, reader.halo)))
    noisy.attrs.pop("denoised", None)
    return noisy


def _without_denoising(reader: BlockReader) -> BlockReader | None:
    if isinstance(reader, Overlap):
        from cubeflow.transforms.wavelets.denoise import denoise_tile  # its kernels are slow to import

        if any(part is denoise_tile for part in getattr(reader.kernel, "args", ())):
            return _without_denoising(reader.inputs[0]) or reader.inputs[0]
    cubes = [each for each in reader.inputs if min(each.shape) > 1]
    if len(cubes) != 1 or (noisy := _without_denoising(cubes[0])) is None:
        return None

    def swapped(value: Any) -> Any:
        if isinstance(value, list):
            return [swapped(each) for each in value]
        return noisy if value is cubes[0] else value

    reader = copy.copy(reader)
    vars(reader).update({name: swapped(value) for name, value in vars(reader).items()})
    return reader
