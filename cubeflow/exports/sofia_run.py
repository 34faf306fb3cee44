"""Do the whole job of a SoFiA-2 parameter file: the search, and SoFiA's own output files."""

from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, Unpack

import numpy as np

from cubeflow.core.errors import OutputExistsError, SettingError
from cubeflow.core.options import with_keywords
from cubeflow.exports.formats import export
from cubeflow.io.storage.location import Location
from cubeflow.run.find import find
from cubeflow.run.finders import FindOptions
from cubeflow.run.job import PathLike, cube_named
from cubeflow.run.joint.members import names_for
from cubeflow.run.result import Result
from cubeflow.run.sofia_parameters import Parameters


@with_keywords(FindOptions)
def find_like_sofia(
    parameters: PathLike,
    cube: Any = None,
    output: PathLike | None = None,
    *,
    store: PathLike | None = None,
    overwrite: bool = False,
    marks: Any = None,
    progress: bool = True,
    **options: Unpack[FindOptions],
) -> Result:
    """Search as a SoFiA-2 parameter file says, and write the outputs that it asks for under SoFiA's names.

    Parameters
    ----------
    parameters : path
    cube : path or cube, optional
        In place of `input.data`.
    output : path, optional
        The run's folder, with SoFiA's files in its folder `sofia`. By default they go to `output.directory`,
        and the run to `NAME_cubeflow` beside them.
    overwrite : bool
        Replace an earlier result, as `output.overwrite = true` does.
    store, marks, progress, **options
        As for `find`. They take precedence over the file.

    Returns
    -------
    Result
    """
    if (file := Parameters.read(parameters)) is None:
        raise SettingError(f"{Location(parameters)} is not a parameter file of SoFiA-2")
    run, catalog = places_for(file, cube := cube_named(cube, parameters), output)
    parts, origin, overwrite = file.parts, file.origin, overwrite or file.is_on("output.overwrite")
    if not overwrite and catalog.is_file():
        raise OutputExistsError(f"{catalog} already exists: give --overwrite to replace it")
    result = find(
        cube,
        run,
        store=store,
        overwrite=overwrite,
        config=parameters,
        marks=marks,
        progress=progress,
        **options,
    )
    named = result.catalog.copy()
    if prefix := file.values.get("parameter.prefix"):
        named["name"] = np.array([f"{prefix} {name.partition(' ')[2]}" for name in named["name"]], str)
    export(
        replace(result, catalog=named),
        catalog,
        format="sofia",
        parts=parts,
        origin=origin,
        overwrite=overwrite,
        progress=progress,
    )
    return result


def places_for(file: Parameters, cube: Any, output: PathLike | None) -> tuple[Location, Location]:
    """The run's folder, and SoFiA's XML catalogue. SoFiA's default is the cube's folder and name."""
    first = cube[0] if isinstance(cube, list | tuple) else cube
    source = Location(first) if isinstance(first, str) or hasattr(first, "__fspath__") else None
    name = PurePosixPath(file.values.get("output.filename", "")).name.removesuffix(".fits")
    name = name or names_for([source])[0]
    if output is not None:
        return Location(output), Location(output) / "sofia" / f"{name}_cat.xml"
    beside = str(PurePosixPath(source).parent) if source is not None and source.is_local else "."
    directory = Location(file.values.get("output.directory", beside))
    return directory / f"{name}_cubeflow", directory / f"{name}_cat.xml"
