"""What `find` was asked to do, checked before any voxel is read."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.options import only
from cubeflow.detection.finder import Finder
from cubeflow.engine.tiling import task_bytes
from cubeflow.io.cube import open_cube
from cubeflow.io.formats import format_of
from cubeflow.io.storage.journal import cannot_write
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.convert import check_store
from cubeflow.run.finders import FindOptions
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.cache import cached_cube, store_status
from cubeflow.run.marks import marks_for
from cubeflow.run.settings import choose_finder, read_settings, reading

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Job:
    """A search's input, its settings, and where it writes."""

    source: Any  # a Location, or the user's own cube
    cube: xr.DataArray
    geometry: Geometry
    settings: FindOptions
    finder: Finder
    finder_options: Any
    is_small: bool  # it fits one tile
    run: Location | None
    store: Location | None
    owns_store: bool  # its place was not given

    @classmethod
    def of(
        cls,
        source: Any,
        output: PathLike | None,
        store: PathLike | None,
        config: PathLike | None,
        options: Mapping[str, Any],
    ) -> Self:
        """From the arguments of `find`."""
        source = Location(source) if isinstance(source, str | os.PathLike) else source
        run, place = (None if each is None else Location(each) for each in (output, store))
        if run is not None and place is not None and f"{run.url}/".startswith(f"{place.url}/"):
            raise CubeflowError(f"{run}: a run's folder cannot be, or lie within, its store")
        settings = read_settings(options, config)
        cube = open_cube(source, **reading(settings))
        try:
            geometry = Geometry.of(cube)
            geometry.check()
            finder = choose_finder(settings, geometry.domain)
        except CubeflowError as error:
            raise error.of_input(source) from None
        finder_options = finder.checked(geometry, only(finder.options, settings))
        is_small = 4 * cube.nbytes <= task_bytes()
        needs_conversion = isinstance(source, Location) and format_of(source).needs_conversion
        if run is not None and place is None and needs_conversion and not is_small:
            place = run / folder.STORE
        return cls(
            source, cube, geometry, settings, finder, finder_options, is_small, run, place, store is None
        )

    def check(self, overwrite: bool, marks: Any) -> Any:
        """Raise, without writing, if the run or the store could not be written. Gives the marks to apply."""
        if self.run is not None:
            folder.prepare(self.run, overwrite, make=False)
        if self.store is not None:
            _, is_current, is_outdated = store_status(self.source, self.store, self.settings, self.owns_store)
            try:
                if not is_current:
                    check_store(self.store, overwrite or is_outdated)
            except OSError as error:
                raise cannot_write(self.store, "the store", error) from None
        return marks_for(self.run, marks)

    def cube_to_search(self, overwrite: bool) -> xr.DataArray:
        """The cube, from its store if it is to have one. This may convert it."""
        if self.store is None:
            return self.cube
        return cached_cube(self.cube, self.source, self.store, self.settings, overwrite, self.owns_store)
