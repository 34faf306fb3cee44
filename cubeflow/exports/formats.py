"""Write a catalogue in another program's format."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cubeflow.core.errors import CubeflowError
from cubeflow.engine.execute import progress_bars
from cubeflow.exports import catalog_files as export_tables
from cubeflow.exports.mpdaf import to_mpdaf
from cubeflow.exports.sofia import to_sofia
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.challenge import load, locate
from cubeflow.radio.measure.mass import hi_mass
from cubeflow.run.folder import derived
from cubeflow.run.folder.files import RECORD
from cubeflow.run.folder.outputs import check_file, chosen, put, result_of, written
from cubeflow.run.folder.reopen import open_tables
from cubeflow.run.result import Result, kind_of

_FILES: dict[str, Callable[[Result], bytes]] = {
    "sdc2": export_tables.sdc2,
    "votable": export_tables.to_votable,
    "fits": export_tables.to_fits,
    "csv": export_tables.to_csv,
    "ds9": export_tables.to_ds9,
}
_FOLDERS: dict[str, Callable[..., Location]] = {"sofia": to_sofia, "mpdaf": to_mpdaf}
FORMATS = (*_FILES, *_FOLDERS)
_SUFFIXES = {".vot": "votable", ".xml": "votable", ".fits": "fits", ".csv": "csv", ".reg": "ds9"}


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
) -> Any:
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
    pathlib.Path
        What was written; for "sofia", its XML catalogue.
    """
    place = Location(path)
    guess = "sofia" if place.endswith("_cat.xml") else _SUFFIXES.get(Path(place).suffix.lower(), "")
    if (kind := (format or guess).lower()) not in FORMATS:
        cause = f"not {format!r}" if format else f"and {Path(place).name} does not say which: give --format"
        raise CubeflowError(f"format must be one of {', '.join(FORMATS)}, {cause}")
    result = _open(catalog, kind, cube)
    if whole_band and (kind != "mpdaf" or result.lines is None):
        raise CubeflowError("whole_band (--whole-band) applies only to the mpdaf format of an optical run")
    if kind == "sdc2" and result.lines is not None:
        raise CubeflowError("the sdc2 format is for radio runs, and this is optical")
    if kind in _FILES:
        check_file(result, place, overwrite, marks, cube)
    result = chosen(result, marks, only_accepted, ids)
    if cosmology is not None or frame is not None:
        result = replace(result, catalog=hi_mass(result.catalog, cosmology, frame=frame))
    if kind in _FOLDERS:
        with progress_bars(progress):
            writer = partial(to_mpdaf, whole_band=True) if whole_band else _FOLDERS[kind]
            return written(writer(result, place, overwrite))
    try:
        content = _FILES[kind](result)
    except CubeflowError as error:
        raise error.about(result.folder or catalog) from None
    put(place, [content])
    derived.note(result.folder, {place: len(content)})
    return written(place)


def _open(catalog: Any, kind: str, cube: Any) -> Result:
    """A table alone needs neither the cube nor the masks."""
    if isinstance(catalog, Result) or kind in _FOLDERS:
        return result_of(catalog, cube)
    if not isinstance(catalog, str | os.PathLike):
        return kind_of(table := load(catalog))(table)
    if not (place := Location(catalog)).is_local or Path(place.url, RECORD).is_file():
        return open_tables(place)
    run = place if Path(place.url).is_dir() else None
    return kind_of(table := load(catalog))(table, folder=run, record={"input": {"path": locate(catalog)}})
