"""What a search gives."""

from dataclasses import dataclass
from typing import Any

import xarray as xr
from astropy.table import Table

from cubeflow.model.errors import CubeflowError
from cubeflow.model.masks import Masks
from cubeflow.ops.labels import label_cube


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of `find`.

    Attributes
    ----------
    catalog : astropy.table.Table
        One row for each source, with units and errors.
    cube : xarray.DataArray
        The cube that was searched, lazy.
    noise : Noise or OpticalNoise
    masks : Masks or None
        Of a radio cube.
    lines : astropy.table.Table or None
        Of an optical cube: one row for each emission line.
    """

    catalog: Table
    cube: xr.DataArray
    noise: Any
    masks: Masks | None
    lines: Table | None = None

    def __repr__(self) -> str:
        return f"<Result: {len(self.catalog)} sources in a cube of {self.cube.shape}>"

    @property
    def files(self) -> dict[str, Any]:
        """What a run's folder holds, by file name. Each has a `write(path)`."""
        return {"catalog.ecsv": self.catalog} | ({} if self.lines is None else {"lines.ecsv": self.lines})

    @property
    def mask(self) -> xr.DataArray:
        """A lazy cube that holds each source's `id` within its mask, and 0 elsewhere."""
        if self.masks is None:
            raise CubeflowError("only a radio search makes masks")
        return label_cube(self.cube, self.masks)
