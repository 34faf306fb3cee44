"""A search that is given marks, or a folder that holds an earlier result."""

# ruff: noqa: F811 (fixtures are imported from runs.py)

import numpy as np
import pytest
from astropy.table import Table

import cubeflow
from cubeflow.io.storage.location import Location
from tests.runs import rename, run, saved_run, search  # noqa: F401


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


def contents(folder):
    return {name: (folder / name).read_bytes() for name in folder.tree()}


@pytest.mark.parametrize("where", ["disk", "url", "without a ledger"])
def test_a_new_search_sets_aside_what_was_made_from_the_old(saved_run, tmp_path, where):
    run = Location(f"memory://{tmp_path.name}/run" if where == "url" else tmp_path / "run")
    result = search(cube := saved_run / "cube.fits", run)
    own = set(contents(run))
    cubeflow.write_products(run, ids=[2]), cubeflow.write_report(run)
    assert str(cubeflow.score(run, result.catalog).save(run)[0]) == f"{run}/score_matches.ecsv"
    if where == "without a ledger":
        (run / ".cubeflow.json").remove()
    else:
        cubeflow.export(run, run / "a.vot"), cubeflow.export(run, run / "deep/mpdaf", format="mpdaf", ids=[1])
    mine = {"notes.txt": b"mine", "products/sources/notes.txt": b"mine", "marks.csv": b"mark,x,y"}
    mine["edited.csv"] = b"" if where != "disk" else cubeflow.export(run, run / "edited.csv").read_bytes() * 2
    for name, content in mine.items():
        (run / name).write_bytes(content)
    old = {name: content for name, content in contents(run).items() if name not in (*mine, ".cubeflow.json")}

    search(cube, run, overwrite=True)
    assert contents(run / "earlier-1") == old
    assert len(cubeflow.open_run(run / "earlier-1").catalog) == 3
    now = {name: content for name, content in contents(run).items() if not name.startswith("earlier-1/")}
    assert (
        set(now) - {".cubeflow.json"} == {*own, *mine, "applied_marks.ecsv"} and mine.items() <= now.items()
    )
    assert "deep" not in run.names()


def test_only_an_edited_or_used_result_is_kept(run, saved_run):
    search(saved_run / "cube.fits", run, overwrite=True)
    assert not (run / "earlier-1").exists()
    rename(run, ["NGC 1"])
    search(saved_run / "cube.fits", run, overwrite=True)
    assert list(cubeflow.open_run(run / "earlier-1").catalog["name"]) == ["NGC 1"] * 3


def test_a_search_may_start_from_the_run_that_it_replaces(cli, tmp_path):
    line = {"kind": "line", "x": 12, "y": 13, "wavelength": 7040, "flux": 1500}
    cube, _ = cubeflow.simulate_field((80, 26, 26), [line], start=7000, edge=0, blanks=False)
    first = cubeflow.find(cubeflow.write_fits(cube, "field.fits"), "run", method="selfi")
    code, _, errors = cli("find field.fits -o run --method selfi --sources run --overwrite")
    assert (code, errors.count("placed by")) == (0, 1), errors
    again = cubeflow.open_run("run")
    assert list(again.selfi.objects["id"]) == list(again.catalog["id"]) == [1]
    assert again.selfi.objects["x"][0] == pytest.approx(first.selfi.objects["x"][0], abs=0.3)
