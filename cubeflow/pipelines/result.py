"""What a search gives."""

from dataclasses import dataclass

import xarray as xr
from astropy.table import Table

from cubeflow.model.masks import Masks
from cubeflow.model.noise import Noise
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
    noise : Noise
    masks : Masks
    """

    catalog: Table
    cube: xr.DataArray
    noise: Noise
    masks: Masks

    def __repr__(self) -> str:
        return f"<Result: {len(self.catalog)} sources in a cube of {self.cube.shape}>"

    @property
    def mask(self) -> xr.DataArray:
        """A lazy cube that holds each source's `id` within its mask, and 0 elsewhere."""
        return label_cube(self.cube, self.masks)
