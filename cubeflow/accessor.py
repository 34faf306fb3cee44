"""`cube.cubeflow`, which forwards to the public functions."""

from functools import partial
from types import ModuleType
from typing import TYPE_CHECKING, Any

import cubeflow

if TYPE_CHECKING:
    import xarray as xr

_PROPERTIES = ("wcs", "header", "beam", "unit")
_NOT_ON_CUBES = (
    "map_overlap",
    "local_cluster",
    "slurm_cluster",
    "kubernetes_cluster",
    "simulate_cube",
    "simulate_field",
    "field_objects",
    "estimate_reliability",
    "roc_summary",
    "plot_roc",
    "score",
    "match_sources",
    "export",
    "hi_mass",
    "open_run",
    "from_spectral_cube",
    "write_report",
    "plot_result",
    "plot_source",
    "plot_objects",
    "plot_chain",
    "read_sources",
    "write_products",
    "train_networks",
    "inverse_wavelet_transform",
)


class Accessor:
    """Every function that takes a cube first, and the cube's `wcs`, `header`, `beam` and `unit`."""

    def __init__(self, cube: "xr.DataArray") -> None:
        self._cube = cube

    def __repr__(self) -> str:
        return str(cubeflow.describe(self._cube))

    def _repr_html_(self) -> str:
        return str(cubeflow.as_html(self._cube))

    def __dir__(self) -> list[str]:
        functions = [name for name in cubeflow.__all__ if name.islower() and name not in _NOT_ON_CUBES]
        return [*_PROPERTIES, *functions]

    def __getattr__(self, name: str) -> Any:
        if name not in dir(self):
            raise AttributeError(f"cube.cubeflow has no attribute {name!r}")
        if name in _PROPERTIES:
            return getattr(cubeflow.Geometry.of(self._cube), name)
        return partial(getattr(cubeflow, name), self._cube)


def register(xarray: ModuleType) -> None:
    """Add the accessor to every DataArray."""
    xarray.register_dataarray_accessor("cubeflow")(Accessor)
