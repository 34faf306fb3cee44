"""What products, exports and reports share: the run they come from, and a safe place to go."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from cubeflow.core.errors import CubeflowError, OutputExistsError
from cubeflow.core.sky_positions import need_columns
from cubeflow.engine.execute import writing_to
from cubeflow.io.fits.writer import whole_file
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot
from cubeflow.run.folder import derived, ledger
from cubeflow.run.folder.files import CATALOG, RECORD, inputs_of, refuse_casa_image
from cubeflow.run.folder.origin import Origin
from cubeflow.run.folder.reopen import open_run
from cubeflow.run.folder.searched_cube import locate_input
from cubeflow.run.marks import MARKS, marks_for, with_own_redshifts
from cubeflow.run.result import LINES, Result


def result_of(run: Any, cube: Any = None) -> Result:
    """The result given, or the one in a run's folder."""
    if isinstance(run, str | os.PathLike):
        return open_run(run, cube)
    if not isinstance(run, Result):
        raise CubeflowError(f"a run must be a Result or the folder of one, not {type(run).__name__}")
    if cube is not None:
        raise CubeflowError("cube applies to a run's folder, and this Result has its own")
    return run


def marks_of(result: Result, marks: Any) -> Any:
    """The marks given, or those in the run's folder, or those that the result was made with; or None."""
    found = marks_for(result.folder, marks)
    return result.marks if found is None and marks is not False else found


def chosen(result: Result, marks: Any, only_accepted: bool, ids: Sequence[int | str] | None) -> Result:
    """The sources with these `ids`, if any are given, that the marks keep."""
    wanted = None if ids is None else _ids_of(result, ids)
    if (marks := marks_of(result, marks)) is not None:
        result = result.marked(marks, only_accepted=only_accepted)
    elif only_accepted:
        raise CubeflowError(f"--only-accepted needs marks: give --marks, or put {MARKS} in the run's folder")
    else:
        result = with_own_redshifts(result)  # the catalogue may have been edited
    return result if wanted is None else result.select(np.isin(result.catalog["id"], wanted))


def _ids_of(result: Result, sources: Sequence[int | str]) -> Any:
    """`Result.row_of` scans the catalogue, so it gets only what one look-up does not settle."""
    catalog, index, rows = result.catalog, defaultdict(list), []
    for key in {"id", "name"} & set(catalog.colnames):
        for row, value in enumerate(catalog[key].tolist()):
            index[key, str(value)].append(row)
    for source in sources:
        found = index["id" if (text := str(source).strip()).isdecimal() else "name", text]
        rows.append(found[0] if len(found) == 1 else result.row_of(source))
    need_columns(catalog, ["id"], "choosing sources")
    return catalog["id"][np.array(rows, int)]


def destination(result: Result, output: Any, name: str) -> Location:
    """`output`, or by default `name` in the run's folder."""
    if output is not None:
        return Location(output)
    if result.folder is None:
        raise CubeflowError("this result has no folder, so say where to write")
    return result.folder / name


def written(place: Location) -> Any:
    """What a function that wrote there returns: a `pathlib.Path`, or a URL as text."""
    return Path(place).expanduser() if place.is_local else str(place)


def protect(result: Result, place: Location, *others: Any) -> None:
    """Refuse to write over the run itself, or over what it was made from."""
    kept = [*others, *inputs_of(result.record)]
    if result.cube is not None and (origin := Origin.of(result.cube)):
        kept += inputs_of(origin.record)
    if result.folder is not None:
        kept += [
            result.folder / name for name in (CATALOG, RECORD, LINES, MARKS, *result.record.get("files", ()))
        ]
        if searched := result.record.get("input", {}).get("path"):
            with suppress(CubeflowError):
                kept.append(locate_input(result.folder, str(searched)))
    target = Location(place.url).absolute
    if any(
        isinstance(each, str | os.PathLike) and Location(Location(each).url).absolute == target
        for each in kept
    ):
        what = "the catalogue itself" if place.endswith(CATALOG) else "one of the run's own files or inputs"
        raise CubeflowError(f"{place} is {what}: write to another file")


@contextmanager
def _writing(place: Location) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise CubeflowError(f"{place}: cannot write there (it is a file)") from None
    except OSError as error:
        raise cannot(place, "write there", error) from None


def check_file(result: Result, place: Location, overwrite: bool, *inputs: Any) -> None:
    """Fail before any work, if writing this file would lose another."""
    protect(result, place, *inputs)
    with _writing(place):
        if not overwrite and (Path(place.url).is_file() if place.is_local else place.is_file()):
            raise OutputExistsError(f"{place} already exists: give --overwrite to replace it")


def put(result: Result, place: Location, parts: Iterable[bytes]) -> None:
    """Write a file, whole or not at all. In a run's folder, a user's work of that name is set aside."""
    with _writing(place):
        for run in filter(None, [result.folder, place.parent]):
            if (name := derived.name_within(run, place)) and (run / RECORD).is_file() and place.is_file():
                ledger.keep_edited(run, [name])
        if place.is_local:
            with whole_file(written(place)) as file:
                file.writelines(parts)
        else:
            place.write_bytes(b"".join(parts))
    derived.note(result.folder, place)


@contextmanager
def whole_folder(result: Result, place: Location, ours: str, overwrite: bool) -> Iterator[Path]:
    """A local scratch folder, whose files then replace those in `place` whose relative names match `ours`.

    Of those, any that cubeflow did not write, or that was edited, is set aside. Other files in `place` stay
    as they are, and so does everything if writing fails.
    """
    with _writing(place):
        if place.is_local:
            (root := Path(place.url)).mkdir(parents=True, exist_ok=True)
            present = [each.relative_to(root).as_posix() for each in (*root.glob("*"), *root.glob("*/*"))]
        else:
            place.check_writable()
            present = list(place.tree())
        refuse_casa_image(place, present)
        earlier = [name for name in present if re.fullmatch(ours, name)]
        if earlier and not overwrite:
            raise OutputExistsError(f"{place / min(earlier)} already exists: give --overwrite to replace it")
        for name in earlier:
            if Path(name).name in str(result.record):
                protect(result, place / name)
        with tempfile.TemporaryDirectory(
            dir=place.url if place.is_local else None, prefix=".writing-"
        ) as scratch:
            with writing_to(scratch):
                yield Path(scratch)
            _move_in(Path(scratch), place, earlier, result.folder)


def _move_in(scratch: Path, place: Location, earlier: list[str], run: Location | None) -> None:
    """Within the run's folder, its ledger lists the files. Elsewhere, `place` gets a ledger of its own."""
    within = derived.name_within(run, place / "")
    folder, prefix = (place, "") if run is None or within is None else (run, within)
    new = [each.relative_to(scratch).as_posix() for each in scratch.rglob("*") if each.is_file()]
    names = sorted({prefix + name for name in earlier + new})
    for name in ledger.keep_edited(folder, names):
        (folder / name).remove()
    for name in new:
        (place / name).take(scratch / name)
    ledger.update(folder, names, is_derived=within is not None)
