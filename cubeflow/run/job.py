"""What `find` was asked to do, checked before any voxel is read."""

import os
from dataclasses import dataclass
from typing import Any, Self

import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.engine.tiling import task_bytes
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.journal import cannot_write
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.convert import check_store
from cubeflow.radio.networks.interface import OUTPUTS
from cubeflow.radio.networks.model_files import load_model
from cubeflow.run.folder import files as folder
from cubeflow.run.marks import marks_for
from cubeflow.run.settings import Settings

PathLike = str | os.PathLike[str]
_RADIO_ONLY = (
    "min_width",
    "mask_clip",
    "continuum",
    "networks",
    "models",
    "weights",
    "gain",
    "primary_beam",
    "beam",
)


@dataclass(frozen=True)
class Job:
    """A search's input, its settings, and where it writes."""

    source: Any  # a Location, or the user's own cube
    cube: xr.DataArray
    geometry: Geometry
    settings: Settings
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
        options: dict[str, Any],
    ) -> Self:
        """From the arguments of `find`."""
        source = Location(source) if isinstance(source, str | os.PathLike) else source
        run, place = (None if each is None else Location(each) for each in (output, store))
        if run is not None and place is not None and f"{run.url}/".startswith(f"{place.url}/"):
            raise CubeflowError(f"{run}: a run's folder cannot be, or lie within, its store")
        settings = Settings.of(options, config)
        cube = open_cube(source, **settings.reading)
        try:
            geometry = Geometry.of(cube)
            geometry.check()
            _check_options(settings, geometry.is_optical)
        except CubeflowError as error:
            raise error.about(source) from None
        if settings.models is not None:
            for kind in OUTPUTS:
                load_model(kind, settings.models)  # a wrong one must not wait until the search has run
        is_small, is_file = 4 * cube.nbytes <= task_bytes(), isinstance(source, Location) and source.is_file()
        if run is not None and place is None and is_file and not is_small:
            place = run / folder.STORE
        return cls(source, cube, geometry, settings, is_small, run, place, store is None)

    def check(self, overwrite: bool, marks: Any) -> Any:
        """Raise, without writing, if the run or the store could not be written. Gives the marks to apply."""
        if self.run is not None:
            folder.prepare(self.run, overwrite, make=False)
        if self.store is not None:
            _, is_current, is_outdated = folder.standing(
                self.source, self.store, self.settings, self.owns_store
            )
            try:
                if not is_current:
                    check_store(self.store, overwrite or is_outdated)
            except OSError as error:
                raise cannot_write(self.store, "the store", error) from None
        return marks_for(self.run, marks)


def _check_options(settings: Settings, is_optical: bool) -> None:
    if settings.method == "selfi" and not is_optical:
        raise CubeflowError("--method selfi is for optical cubes, and this is a radio one")
    if settings.method == "lisa" and is_optical:
        raise CubeflowError("--method lisa is for radio cubes, and this is an optical one")
    for name in _RADIO_ONLY if is_optical else ():
        if getattr(settings, name) != Settings.model_fields[name].default:
            raise CubeflowError(f"{name} (--{name.replace('_', '-')}) applies only to radio cubes")
