"""What a finder and its domain, radio or optical, must provide. `run/finders.py` lists them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Protocol

from typing_extensions import TypedDict

from cubeflow.core.options import Option

if TYPE_CHECKING:  # a command's help reads the finders' options, and must not wait for these
    import numpy as np
    import xarray as xr
    from astropy.table import Table

    from cubeflow.core.geometry import Geometry
    from cubeflow.engine.graph import Voxels
    from cubeflow.engine.stages import Stage

# Sources are made from the same peaks for any cut above this, so that a cut only drops rows.
SEED_RELIABILITY = 0.05


class SearchOptions(TypedDict, total=False):
    """Every search"""

    min_reliability: Annotated[
        float, Option(0.5, "List sources at least this likely to be real.", "P", limits={"ge": 0, "le": 1})
    ]
    tile: Annotated[
        tuple[int, int, int] | str | None,
        Option(None, "The tile's shape.", "Z,Y,X", "from the memory available", changes_result=False),
    ]


class TemplateOptions(SearchOptions, total=False):
    """Searches with templates"""

    threshold: Annotated[
        float, Option(4.3, "The faintest peak to consider.", "SNR", limits={"ge": 3.5, "le": 8})
    ]


class Accepted(Protocol):
    """Sources that were accepted by eye. They stay in the catalogue though they fall below its cut."""

    def absent_from(self, catalog: Table, lines: Table | None = None) -> Accepted | None:
        """Those that the catalogue lacks, or None if it has them all."""

    def among(self, catalog: Table, lines: Table | None = None) -> np.ndarray:
        """Whether each row of the catalogue is one of them."""


class Finder(ABC):
    """A way to find sources.

    Its module is loaded for every search and for the command's help. The methods therefore import the
    stages that they run, whose kernels are slow to load.
    """

    name: ClassVar[str]  # the value of `method`
    domain: ClassVar[str]  # "radio" or "optical"
    options: ClassVar[type]  # a TypedDict, whose docstring is its heading in the help
    core_seconds: ClassVar[float]  # of CPU for a billion voxels, by the method of docs/deployment.md

    @abstractmethod
    def search(
        self, cube: xr.DataArray, noise: Any, options: Any, accepted: Accepted | None
    ) -> dict[str, Any]:
        """The `catalog`, and whichever other fields of a `Result` this finder fills."""

    def checked(self, geometry: Geometry, options: Any) -> Any:
        """The options as `search` takes them. Bad ones are refused here, before any voxel is read."""
        return options

    def planned_search(self, cube: xr.DataArray, options: Any) -> Stage | None:
        """The tasks of the search, if they can be known before the noise is."""
        return None


class Domain(Protocol):
    """What depends on whether a cube is radio or optical. Each of the two packages has it in `domain.py`."""

    def prepared(self, cube: xr.DataArray, options: Any) -> xr.DataArray:
        """The cube as the options of `find` want it searched or measured."""

    def noise_of(self, cube: xr.DataArray, options: Any) -> Any:
        """The noise model of a `prepared` cube."""

    def planned_noise(self, cube: xr.DataArray, voxels: Voxels, options: Any) -> dict[str, Stage | None]:
        """The passes over the whole cube that `noise_of` would make."""

    def normalize(self, cube: Any, noise: Any, *, tile: Any = None) -> xr.DataArray:
        """As `cubeflow.normalize`."""

    def matched_filter(self, cube: Any, noise: Any, size: float, width: float, tile: Any) -> xr.DataArray:
        """As `cubeflow.matched_filter`."""
