"""Mend a radio result by hand. Other rows keep their ids and their values."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cubeflow.core.errors import CubeflowError
from cubeflow.core.mask_runs import make_disjoint
from cubeflow.core.sky_positions import column, need_columns
from cubeflow.io.storage.location import Location
from cubeflow.run.folder import files as folder
from cubeflow.run.folder.outputs import result_of
from cubeflow.run.job import PathLike
from cubeflow.run.repair.measuring import labelled_masks, masks_from, with_masks
from cubeflow.run.repair.places import places_near
from cubeflow.run.repair.splitting import split_runs
from cubeflow.run.result import Result

log = logging.getLogger("cubeflow")


def split_source(
    run: Any, source: int | str, positions: Any, output: PathLike | None = None, *, overwrite: bool = False
) -> Result:
    """Split one row into a row for each position, and measure them. They share all of its voxels.

    Parameters
    ----------
    run : Result or path
        A folder is changed in place, unless `output` is given, and its earlier result moves to `earlier-N`.
    source : int or str
        Its `id` or its `name`. The first position keeps the id.
    positions : list, SkyCoord, table or path
        The galaxies' centres. Each is (x, y), (x, y, z), or named as in ``{"ra": 180.5, "dec": 62.1}``.
        Galaxies on one line of sight need `z`, `freq` or `velocity`. Of a table, the rows in the mask count.
    output : path or URL, optional
        A folder for the new run. Without it, a `Result` is not saved.
    overwrite : bool
        Replace another result in `output`.

    Returns
    -------
    Result

    Examples
    --------
    >>> import cubeflow
    >>> pair = [{"x": x, "y": 30, "z": 64, "flux": 400} for x in (28, 35)]
    >>> cube, _ = cubeflow.simulate_cube((128, 64, 64), pair)
    >>> one = cubeflow.find(cube, deblend=False, min_reliability=0.9)
    >>> cubeflow.split_source(one, 1, [(28, 30), (35, 30)]).catalog["id"].tolist()
    [1, 2]
    """
    return _repaired(run, output, overwrite, partial(_split, source, positions))


def join_sources(
    run: Any, sources: Sequence[int | str], output: PathLike | None = None, *, overwrite: bool = False
) -> Result:
    """Make one row of several, and measure it through all of their masks.

    Parameters
    ----------
    run, output, overwrite
        As for `split_source`.
    sources : sequence of int or str
        Their ids or names. The lowest id stays.

    Returns
    -------
    Result
    """
    return _repaired(run, output, overwrite, partial(_join, sources))


def remeasure(run: Any, mask: Any, output: PathLike | None = None, *, overwrite: bool = False) -> Result:
    """Make a run follow an edited copy of its mask. Only the sources whose voxels differ are measured again.

    Parameters
    ----------
    run, output, overwrite
        As for `split_source`.
    mask : path, cube or array
        As for `read_masks`, with each source's `id` as its label. A new label is a new row. A row whose
        label is absent stays, since a mask may show only some sources; it loses any voxels that others took.

    Returns
    -------
    Result
    """
    return _repaired(run, output, overwrite, partial(_follow, mask))


def _split(source: int | str, positions: Any, start: tuple[int, ...], result: Result) -> tuple[Result, str]:
    masks, number = result.need_masks(), int(result.catalog["id"][result.row_of(source)])
    own = masks.span(number - 1)
    places = places_near(positions, result.geometry, start, masks.runs[own], number)
    runs, label, origin = split_runs(result.cube, result.noise, masks.runs[own], places)
    if len(empty := np.setdiff1d(np.arange(len(places)), label)):
        raise CubeflowError(f"position {empty[0] + 1} gets none of the emission: is there a galaxy there?")
    ids = np.r_[number, len(masks) + np.arange(1, len(places))]
    new = masks_from(runs, ids[label], masks.margin[own][origin])
    reliability = column(result.catalog, "reliability")[result.row_of(source)]
    edited = with_masks(result, [number], new, f"split from {number}", reliability)
    return edited, f"split {number} into {_listed(ids)}"


def _join(sources: Sequence[int | str], start: tuple[int, ...], result: Result) -> tuple[Result, str]:
    rows = [] if isinstance(sources, str | int) else sorted({result.row_of(each) for each in sources})
    if len(rows) < 2:
        raise CubeflowError("joining needs two sources or more")
    masks, ids = result.need_masks(), sorted(result.catalog["id"][rows].tolist())
    own = np.isin(masks.source + 1, ids)
    new = masks_from(masks.runs[own], np.full(own.sum(), ids[0]), masks.margin[own])
    # The whole is real if any part of it is.
    reliability = np.fmax.reduce(column(result.catalog, "reliability")[rows])
    return with_masks(
        result, ids, new, f"joined {_listed(ids)}", reliability
    ), f"joined {_listed(ids)} as {ids[0]}"


def _follow(mask: Any, start: tuple[int, ...], result: Result) -> tuple[Result, str]:
    old, shape, ids = result.need_masks(), result.need_cube().shape, np.asarray(result.catalog["id"])
    given = labelled_masks(result.cube, mask, split=False)
    labels, listed = np.asarray(given.peaks["id"])[given.source], np.isin(old.source + 1, ids)
    absent = listed & ~np.isin(old.source + 1, labels)
    after, labels = make_disjoint(
        np.r_[given.runs, old.runs[absent]], np.r_[labels, old.source[absent] + 1], shape
    )
    before = np.column_stack(make_disjoint(old.runs[listed], old.source[listed] + 1, shape))
    runs, counts = np.unique(np.r_[before, np.c_[after, labels]], axis=0, return_counts=True)
    if not len(changed := np.unique(runs[counts == 1, -1])):
        raise CubeflowError(
            "no source has changed, so there is nothing to measure again; to drop one, reject it"
        )
    runs, labels = after[own := np.isin(labels, changed)], labels[own]
    # A voxel that lay in a margin still does.
    core, core_labels = _less(runs, labels, old.runs[old.margin & listed], shape)
    margin, margin_labels = _less(runs, labels, core, shape)
    is_margin = np.arange(len(core) + len(margin)) >= len(core)
    new = masks_from(np.r_[core, margin], np.r_[core_labels, margin_labels], is_margin)
    known = dict(zip(ids, column(result.catalog, "reliability"), strict=True))
    reliability = [known.get(number, np.nan) for number in new.peaks["id"]]
    done = {"measured": new.peaks["id"], "left out": np.setdiff1d(changed, labels)}
    words = "; ".join(f"{verb} {_listed(which)}" for verb, which in done.items() if len(which))
    return with_masks(result, changed.tolist(), new, "edited mask", reliability), words


def _less(runs: np.ndarray, labels: np.ndarray, others: np.ndarray, shape: Sequence[int]) -> list[np.ndarray]:
    """Labelled runs, without the voxels of others."""
    runs, labels = make_disjoint(np.r_[others, runs], np.r_[np.zeros(len(others), int), labels], shape)
    return [runs[labels > 0], labels[labels > 0]]


def _listed(ids: Any) -> str:
    return ", ".join(map(str, ids[:10])) + f" and {len(ids) - 10} more" * (len(ids) > 10)


def _repaired(run: Any, output: PathLike | None, overwrite: bool, edit: Any) -> Result:
    """Apply `edit(start, result)` to a run in its cube's own pixels, and save what it gives."""
    given = Location(run) if isinstance(run, str | os.PathLike) else None
    place, result = given if output is None else Location(output), _repairable(result_of(run))
    in_place = place is not None and result.folder is not None and place.url == result.folder.url
    with folder.locked_folder(place, overwrite or in_place) as check:
        if given is not None and folder.read_record(given).get("crc32") != result.record.get("crc32", {}):
            raise CubeflowError(f"{given} has changed meanwhile: look at it again")
        edited, words = edit(result.start, result.starting_at((0, 0, 0)))
        log.info(words)
        record = {key: value for key, value in result.record.items() if key not in folder.OF_FILES}
        record |= {"repairs": [*record.get("repairs", ()), words], "sources": len(edited.catalog)}
        edited = replace(edited.starting_at(result.start), folder=place, record=record)
        if place is None:
            return edited
        return replace(edited, record=folder.save(place, edited.files, record, check))


def _repairable(result: Result) -> Result:
    if result.runs is not None:
        raise CubeflowError(
            "this run joins several cubes: repair the run that the column `cube` names, where the "
            "source's id is its `cube_id`, and then `merge` again"
        )
    if result.domain != "radio":
        raise CubeflowError("only a radio run has masks to split, join or edit")
    need_columns(result.catalog, ("id", "flag"), "a repair")
    result.need_cube()
    return result
