"""Take a cube from the spectral-cube package, without reading it."""

from typing import Any

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.io import fits

from cubeflow.core.beams import beam_cards, usable_beams
from cubeflow.core.boxes import Box
from cubeflow.core.cube import as_cube, with_beams
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import is_read
from cubeflow.engine.readers import BlockReader, Chunks
from cubeflow.io.zarr.open_store import lazy_array


def from_spectral_cube(cube: Any) -> xr.DataArray:
    """A spectral-cube as a lazy cube, with its coordinates, unit and beams. What it masks becomes NaN.

    Parameters
    ----------
    cube : spectral_cube.SpectralCube
        Of any kind, with or without Dask.

    Returns
    -------
    xarray.DataArray
        Lazy, with the dimensions (z, y, x).
    """
    if not hasattr(cube, "unmasked_data") or len(cube.shape) != 3:
        raise CubeflowError(f"a SpectralCube is needed, not {type(cube).__name__}")
    header = fits.Header(
        [card for card in cube.header.cards if card.keyword.startswith("FSF") or not is_read(card.keyword)]
    )
    header.update(cube.wcs.to_header(), NAXIS=3, BITPIX=-32)
    header.update({f"NAXIS{n}": size for n, size in enumerate(reversed(cube.shape), 1)})
    header["BUNIT"] = cube.unit.to_string()
    if (beam := cube.meta.get("beam")) is not None:
        header.update(beam_cards(beam))
    has_dask = hasattr(cube, "use_dask_scheduler")
    data = cube._get_filled_data(fill=np.nan) if has_dask else lazy_array(_Filled(cube), "spectral-cube")
    opened = as_cube(xr.DataArray(data), header)
    if (beams := getattr(cube, "unmasked_beams", None)) is None:
        return opened
    columns = beams.major.to_value(u.arcsec), beams.minor.to_value(u.arcsec), beams.pa.to_value(u.deg)
    return with_beams(opened, usable_beams(np.stack(columns, axis=1)))


class _Filled(BlockReader):
    """The voxels of a spectral-cube without Dask, whose mask is evaluated a box at a time."""

    in_memory = True

    def __init__(self, cube: Any) -> None:
        self.cube, self.shape = cube.with_fill_value(np.nan), tuple(cube.shape)

    def read(self, box: Box, chunks: Chunks) -> np.ndarray:
        return np.array(self.cube.unitless_filled_data[box.slices], self.dtype, order="C")
