"""Write a catalogue in another program's format."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from cubeflow.core.errors import CubeflowError
from cubeflow.engine.execute import progress_bars
from cubeflow.exports.exporters import EXPORTERS, FORMATS, Exporter
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.challenge import load, locate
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
    cube: Any = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path | str:
    """Write a catalogue in another program's format.

    Parameters
    ----------
    catalog : Result, astropy.table.Table or path
        A result or a run's folder; for the formats of one file, also a catalogue or its file.
    path : path
        The file to write; for "sofia" and "mpdaf", the folder.
    format : {"votable", "fits", "csv", "ds9", "sdc2", "sofia", "mpdaf"}, optional
        By default from the suffix: .vot or .xml, .fits, .csv, .reg. "sdc2" is a submission to SKA Science
        Data Challenge 2, at J2000, with 0 for what is unknown.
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
    """
    place = Location(path)
    exporter = _exporter(format, place)
    result = (
        result_of(catalog, cube) if exporter.is_folder or isinstance(catalog, Result) else _tables(catalog)
    )
    if whole_band and not (exporter.has_whole_band and result.domain == "optical"):
        names = " or ".join(each.name for each in EXPORTERS if each.has_whole_band)
        raise CubeflowError(f"whole_band (--whole-band) applies only to the {names} format of an optical run")
    if result.domain not in exporter.domains:
        names = ", ".join(each.name for each in EXPORTERS if result.domain in each.domains)
        raise CubeflowError(
            f"the {exporter.name} format is for {' and '.join(exporter.domains)} runs, "
            f"and this is {result.domain}: use one of {names}"
        )
    if not exporter.is_folder:
        check_file(result, place, overwrite, marks, cube)
    result = chosen(result, marks, only_accepted, ids)
    if cosmology is not None or frame is not None:
        result = replace(result, catalog=hi_mass(result.catalog, cosmology, frame=frame))
    write = resolve_name(f"cubeflow.exports.{exporter.writer}")
    if exporter.is_folder:
        with progress_bars(progress):
            return written(write(result, place, overwrite, **({"whole_band": True} if whole_band else {})))
    try:
        content = write(result)
    except CubeflowError as error:
        raise error.about(result.folder or catalog) from None
    put(result, place, [content])
    return written(place)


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


def _tables(catalog: Any) -> Result:
    """A run's tables, or one table, without the cube and the masks."""
    if not isinstance(catalog, str | os.PathLike):
        return kind_of(table := load(catalog))(table)
    if not (place := Location(catalog)).is_local or Path(place.url, RECORD).is_file():
        return open_tables(place)
    run = place if Path(place.url).is_dir() else None
    return kind_of(table := load(catalog))(table, folder=run, record={"input": {"path": locate(catalog)}})
