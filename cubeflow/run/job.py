"""What `find` was asked to do, checked before any voxel is read."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr

from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.geometry import Geometry
from cubeflow.core.options import only
from cubeflow.core.pixel_columns import shifted
from cubeflow.detection.finder import Finder
from cubeflow.engine.execute import seconds
from cubeflow.engine.tiling import task_bytes
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.location import Location
from cubeflow.run.finders import FindOptions
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.cache import Cache
from cubeflow.run.folder.copying import is_worth_copying
from cubeflow.run.marks import marks_for
from cubeflow.run.region.selection import Selection
from cubeflow.run.settings import choose_finder, read_settings, reading
from cubeflow.run.sofia_parameters import Parameters

if TYPE_CHECKING:
    from cubeflow.run.joint.pieces import Pieces

PathLike = str | os.PathLike[str]


def cube_named(cube: Any, config: PathLike | None) -> Any:
    """The cube given, or else the one that a SoFiA parameter file names."""
    if cube is None and (sofia := Parameters.read(config)) is not None:
        cube = sofia.path("input.data")
    if cube is None:
        raise SettingError("give a cube, or a SoFiA parameter file whose input.data names one")
    return cube


@dataclass(frozen=True)
class Job:
    """A search's input, its settings, and where it writes."""

    source: Any  # a Location, or the user's own cube
    cube: xr.DataArray  # the whole of it
    geometry: Geometry
    settings: FindOptions
    finder: Finder
    finder_options: Any
    is_small: bool  # the part to search fits one tile
    run: Location | None
    cache: Cache | None
    selection: Selection | None
    pieces: "Pieces | None" = None  # from which the cube was put together
    made_of: Sequence[Any] = ()  # the identity and the settings of each of those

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
            selection = Selection.of(cube, settings["region"], settings["flag"], settings["flag_radius"])
        except CubeflowError as error:
            raise error.of_input(source) from None
        finder_options = finder.checked(geometry, only(finder.options, settings))
        if isinstance(settings["mask"], Location):  # it has the cube's header, and needs the same repairs
            finder_options["mask"] = open_cube(settings["mask"], cards=settings["cards"])
        share = 1.0
        if selection is not None:
            share, finder_options = selection.box.size / cube.size, selection.cut(finder_options, cube.shape)
            if (listed := finder_options.get("positions")) is not None:
                finder_options["positions"] = shifted(listed, np.negative(selection.start))
        is_small = 4 * share * cube.nbytes <= task_bytes()
        cache = None
        may_copy = place is None and not is_small and isinstance(source, Location)
        if may_copy and run is not None and is_worth_copying(source, cube, share, run):
            cache = Cache(run / folder.STORE, cube, source, settings, run)
        elif place is not None and not (isinstance(source, Location) and source.url == place.url):
            cache = Cache(place, cube, source, settings, None)
        return cls(source, cube, geometry, settings, finder, finder_options, is_small, run, cache, selection)

    @property
    def store(self) -> Location | None:
        """Where the cube is converted to."""
        return None if self.cache is None else self.cache.place

    @property
    def is_long(self) -> bool:
        """Whether the search lasts long enough to repay a cluster's start, and to watch on a dashboard."""
        voxels = self.cube.size if self.selection is None else self.selection.box.size
        return self.finder.core_seconds * voxels / 1e9 > seconds("cluster-above", "2m")

    @property
    def identity(self) -> dict[str, Any]:
        """What a run's record says of its input."""
        return folder.identify(self.source) | ({"pieces": self.made_of} if self.made_of else {})

    def keeping_a_copy(self) -> Self:
        """With a store in the run's folder, for a cube that no file holds."""
        if self.run is None:
            return self
        return replace(
            self, cache=Cache(self.run / folder.STORE, self.cube, self.source, self.settings, self.run)
        )

    @property
    def start(self) -> tuple[int, ...]:
        """The (z, y, x) at which the part to search begins."""
        return (0, 0, 0) if self.selection is None else self.selection.start

    @property
    def part_settings(self) -> FindOptions:
        """The settings, with any arrays cut as the cube is."""
        return self.settings if self.selection is None else self.selection.cut(self.settings, self.cube.shape)

    def selected(self, whole: xr.DataArray) -> xr.DataArray:
        """The part to search, with its flags."""
        return whole if self.selection is None else self.selection.applied_to(whole)

    def check(self, overwrite: bool, marks: Any) -> Any:
        """Raise, without writing, if the run or the store could not be written. Gives the marks to apply."""
        if self.run is not None:
            folder.prepare(self.run, overwrite, make=False)
        if self.cache is not None:
            self.cache.check(overwrite)
        return marks_for(self.run, marks)

    def cube_to_search(self, overwrite: bool) -> xr.DataArray:
        """The cube, from its store if it is to have one. This may convert it."""
        return self.cube if self.cache is None else self.cache.open(overwrite)
