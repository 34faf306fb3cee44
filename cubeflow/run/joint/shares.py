"""Each cube's share of a joint result, with the cube and the masks that products are cut from."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_positions import need_columns
from cubeflow.run.result import Result


def shares_of(joint: Result, runs: Mapping[str, Callable[[], Result]]) -> list[Result]:
    """`Result.by_cube` of a joint result. Only the runs that hold any of its rows are opened."""
    need_columns(joint.catalog, ("id", "cube", "cube_id"), "a joint run")
    names, run_of_row = np.unique(np.asarray(joint.catalog["cube"], str), return_inverse=True)
    if unknown := sorted(set(names.tolist()) - set(runs)):
        raise CubeflowError(f"the catalogue's cube {unknown[0]!r} is none of the run's: {', '.join(runs)}")
    return [_share(joint.select(run_of_row == at), name, runs[name]()) for at, name in enumerate(names)]


def _share(rows: Result, name: str, run: Result) -> Result:
    own, ids = (np.asarray(rows.catalog[key]) for key in ("cube_id", "id"))
    changes: dict[str, Any] = {key: getattr(rows, key) for key in ("catalog", "lines", "parts", "folder")}
    if rows.absorption is not None:
        changes["absorption"] = rows.absorption[np.asarray(rows.absorption["cube"]) == name]
    if run.masks is not None:
        masks = run.masks.select(np.isin(np.arange(len(run.masks)) + 1, own))
        # The ids of a survey run high, so the peaks, which have a row for each, keep no more than those.
        by_own = ids[np.argsort(own)].astype("int32")
        changes["masks"] = replace(masks, peaks=Table({"id": by_own})).numbered(by_own)
    if run.line_masks is not None:
        joint_ids = dict(zip(own.tolist(), ids.tolist(), strict=True))  # a source that was left out gets 0
        sources = np.array([joint_ids.get(each, 0) for each in run.line_masks.source.tolist()], int)
        changes["line_masks"] = replace(run.line_masks, source=sources)
    return replace(run, marks=None, **changes).starting_at((0, 0, 0))
