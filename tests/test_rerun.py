"""A search that is given marks."""

import numpy as np
from astropy.table import Table
from runs import search

import cubeflow


def test_a_stricter_rerun_keeps_what_was_accepted(tmp_path):
    faint = [{"x": x, "y": y, "z": 64, "flux": 35} for x in (16, 48, 80) for y in (16, 48, 80)]
    cube, _ = cubeflow.simulate_cube((128, 96, 96), faint, seed=1)
    first = search(cube, None, min_reliability=0.05).catalog
    weak = np.flatnonzero(first["reliability"] < 0.99)
    assert len(weak) > 1
    marks = Table(first[weak[:1]]["ra", "dec", "freq"])
    marks["mark"] = "accept"
    again = search(cube, tmp_path, min_reliability=0.99, marks=marks).catalog
    assert list(again["name"]) == list(np.delete(first["name"], weak[1:]))
    (row,) = again[again["mark"] == "accept"]
    assert cubeflow.open_run(tmp_path, cube).source(row["id"]).mask.sum() == first["n_voxels"][weak[0]]
