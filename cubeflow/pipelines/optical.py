"""The default optical finder."""

import xarray as xr

from cubeflow.model.errors import CubeflowError
from cubeflow.pipelines.result import Result
from cubeflow.pipelines.settings import Settings


def search_optical(cube: xr.DataArray, data: xr.DataArray, settings: Settings) -> Result:
    """Search `data`, which is `cube` or a copy of it in memory."""
    raise CubeflowError("this is an optical cube, and find searches radio cubes only")
