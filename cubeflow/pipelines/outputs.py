"""What products, exports and reports share: the run they come from, and a safe place to go."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cubeflow.model.errors import CubeflowError
from cubeflow.pipelines.folder import CATALOG, RECORD
from cubeflow.pipelines.marks import MARKS
from cubeflow.pipelines.reopen import open_run
from cubeflow.pipelines.result import LINES, MASKS, NOISE, Result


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
    """The marks given; or those in the run's folder, unless `marks` is False; or None."""
    if marks is None and result.folder is not None and (result.folder / MARKS).is_file():
        return result.folder / MARKS
    return None if marks is False else marks


def chosen(result: Result, marks: Any, only_accepted: bool, ids: Sequence[int | str] | None) -> Result:
    """The sources with these `ids`, if any are given, that the marks keep."""
    rows = None if ids is None else sorted({result.row_of(each) for each in ids})
    wanted = None if rows is None else result.catalog["id"][rows]
    if (marks := marks_of(result, marks)) is not None:
        result = result.marked(marks, only_accepted=only_accepted)
    elif only_accepted:
        raise CubeflowError(f"--only-accepted needs marks: give --marks, or put {MARKS} in the run's folder")
    return (
        result
        if wanted is None
        else result.select([each in wanted for each in result.catalog["id"]] or slice(0))
    )


def protect(result: Result, path: Path, *others: Any) -> None:
    """Refuse to write over the run itself, or over what it was made from."""
    named = [result.record.get("input"), *result.record.get("settings", {}).values()]
    kept = [*others, *(each.get("path") for each in named if isinstance(each, dict))]
    if result.folder is not None:
        kept += [result.folder / name for name in (CATALOG, RECORD, LINES, MASKS, NOISE, MARKS)]
    for each in kept:
        if isinstance(each, str | os.PathLike) and os.path.realpath(
            Path(each).expanduser()
        ) == os.path.realpath(path):
            what = "the catalogue itself" if path.name == CATALOG else "one of the run's own files or inputs"
            raise CubeflowError(f"{path} is {what}: write to another file")


@contextmanager
def whole_folder(result: Result, path: Path, ours: str, overwrite: bool) -> Iterator[Path]:
    """A scratch folder, whose files then replace those in `path` whose relative names match `ours`.

    Other files in `path` stay as they are, and so does everything if writing fails.
    """
    try:
        path.mkdir(parents=True, exist_ok=True)
        held = [*path.glob("*"), *path.glob("*/*")]
        earlier = [each for each in held if re.fullmatch(ours, each.relative_to(path).as_posix())]
        if earlier and not overwrite:
            raise CubeflowError(f"{min(earlier)} already exists: give --overwrite to replace it")
        for each in earlier:
            if each.parent == path:
                protect(result, each)
        with tempfile.TemporaryDirectory(dir=path, prefix=".partial-") as name:
            yield (scratch := Path(name).resolve())
            for each in earlier:
                each.unlink()
            for each in sorted(scratch.rglob("*")):
                target = path / each.relative_to(scratch)
                target.mkdir(exist_ok=True) if each.is_dir() else each.replace(target)
    except OSError as error:
        cause = "it is a file" if os.path.isfile(path) else error.strerror or error  # noqa: PTH113
        raise CubeflowError(f"{path}: cannot write there ({cause})") from None
