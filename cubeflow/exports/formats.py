"""Write a catalogue in another program's format."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cubeflow.core.errors import CubeflowError
from cubeflow.core.quantities import parse_unit
from cubeflow.engine.execute import progress_bars
from cubeflow.exports.exporters import EXPORTERS, FORMATS, Exporter
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.challenge import load, locate
from cubeflow.radio.measure.flag_names import name_flags
from cubeflow.radio.measure.mass import hi_mass
from cubeflow.run.folder.files import RECORD
from cubeflow.run.folder.outputs import check_file, chosen, put, result_of, written
from cubeflow.run.folder.reopen import open_tables
from cubeflow.run.result import Result, kind_of


def export(
    catalog: Any,
    path: str | os.PathLike[str],
    *,
    format: str | None = None,
    ids: Sequence[int | str] | None = None,
    marks: Any = None,
    only_accepted: bool = False,
    cosmology: Any = None,
    frame: str | None = None,
    whole_band: bool = False,
    parts: Sequence[str] | None = None,
    origin: Sequence[int] | None = None,
    cube: Any = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path | str:
    """Write a catalogue in another program's format.

    Parameters
    ----------
    catalog : Result, astropy.table.Table or path
        A result or a run's folder; for the formats that are tables, also a catalogue or its file.
    path : path
        The file to write; for "sofia" and "mpdaf", the folder. Those two, "clean" and "marz" write a run of
        several cubes into a folder, under each cube's name.
    format : {"votable", "fits", "csv", "ds9", "sdc2", "sofia", "mpdaf", "clean", "marz"}, optional
        By default from the suffix: .vot or .xml, .fits, .csv, .reg. "sdc2" is a submission to SKA Science
        Data Challenge 2, at J2000, with 0 for what is unknown. "clean" is a FITS mask for deconvolution.
    parts : sequence of {"cubelets", "moments", "mask"}, optional
        What "sofia" writes beside the catalogue; by default all.
    origin : (z, y, x), optional
        The voxel of the whole cube from which the "sofia" catalogue counts pixels. By default it is the first
        of the searched region, and so of the maps; (0, 0, 0) is as SoFiA's ``parameter.offset = true``.
    ids, marks, only_accepted, whole_band, cube, progress
        As for `write_products`.
    cosmology, frame
        As for `hi_mass`.
    overwrite : bool
        Replace an earlier export.

    Returns
    -------
    pathlib.Path or str
        What was written, as text if it is a URL; for "sofia", its XML catalogue.

    Examples
    --------
    >>> import cubeflow, tempfile
    >>> cube, _ = cubeflow.simulate_cube((128, 64, 64), [{"x": 30, "y": 20, "z": 64, "flux": 300}])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cubeflow.export(cubeflow.find(cube), f"{folder}/catalog.vot").name
    'catalog.vot'
    """
    place = Location(path)
    exporter = _exporter(format, place)
    result = (
        result_of(catalog, cube) if exporter.needs_cube or isinstance(catalog, Result) else tables_of(catalog)
    )
    if result.lines is not None and not (exporter.needs_cube or isinstance(catalog, Result)):
        result = result_of(catalog, cube)  # lines are measured again at a user's redshifts
    if whole_band and not ("whole_band" in exporter.options and result.domain == "optical"):
        raise CubeflowError("whole_band (--whole-band) applies only to the mpdaf format of an optical run")
    if parts is not None and "parts" not in exporter.options:
        raise CubeflowError("parts (--parts) applies only to the sofia format")
    if origin is not None and exporter.name != "sofia":
        raise CubeflowError("origin applies only to the sofia format")
    if result.domain not in exporter.domains:
        names = ", ".join(each.name for each in EXPORTERS if result.domain in each.domains)
        raise CubeflowError(
            f"the {exporter.name} format is for {' and '.join(exporter.domains)} runs, "
            f"and this is {result.domain}: use one of {names}"
        )
    if not exporter.needs_cube or exporter.ending:
        check_file(result, place, overwrite, marks, cube)
    result = chosen(result, marks, only_accepted, ids)
    if cosmology is not None or frame is not None:
        result = replace(result, catalog=hi_mass(result.catalog, cosmology, frame=frame))
    name_flags((result := replace(result, catalog=result.catalog.copy(copy_data=False))).catalog)
    write = resolve_name(f"cubeflow.exports.{exporter.writer}")
    if exporter.needs_cube:
        options = {"whole_band": whole_band or None, "parts": parts, "origin": origin}
        write = partial(write, overwrite=overwrite, **{k: v for k, v in options.items() if v is not None})
        with progress_bars(progress):
            return written(_write_by_cube(write, result, place, exporter))
    try:
        content = write(result)
    except CubeflowError as error:
        raise error.about(result.folder or catalog) from None
    put(result, place, [content])
    return written(place)


def _write_by_cube(write: Any, result: Result, place: Location, exporter: Exporter) -> Location:
    if "cube_id" not in result.catalog.colnames:
        return write(result.by_cube[0], place)
    folder, name = place, ""
    if place.endswith(exporter.suffixes) and place.parent is not None:
        folder, name = place.parent, "/" + Path(place).name
    for member in result.by_cube:
        write(member, folder / f"{member.catalog['cube'][0]}{exporter.ending or name}")
    return folder


def _exporter(format: str | None, place: Location) -> Exporter:
    """The one that is named, or else the one that the path's ending chooses."""
    suffix = Path(place).suffix.lower()
    fitting = {
        end: each.name for each in EXPORTERS for end in each.suffixes if end == suffix or place.endswith(end)
    }
    if (name := format or fitting.get(max(fitting, key=len, default=""), "")).lower() not in FORMATS:
        cause = f"not {format!r}" if format else f"and {Path(place).name} does not say which: give --format"
        raise CubeflowError(f"format must be one of {', '.join(FORMATS)}, {cause}")
    return FORMATS[name.lower()]


def tables_of(catalog: Any) -> Result:
    """A run's tables, or one table, without the cube and the masks."""
    if not isinstance(catalog, str | os.PathLike):
        return kind_of(table := load(catalog))(table)
    if not (place := Location(catalog)).is_local or Path(place.url, RECORD).is_file():
        return open_tables(place)
    run = place if Path(place.url).is_dir() else None
    table = load(catalog)
    if len(table) and {"flux", "flux_err", "flux_unit"} <= set(table.colnames):  # an exported CSV file
        table["flux"].unit = table["flux_err"].unit = parse_unit(str(table["flux_unit"][0]))
    return kind_of(table)(table, folder=run, record={"input": {"path": locate(catalog)}})
