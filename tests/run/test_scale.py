"""Plans, clusters' arguments, and cubes edited with xarray."""

import tempfile
import tomllib
from pathlib import Path
from types import SimpleNamespace

import dask
import numpy as np
import pytest
import xarray as xr
import yaml
from packaging.requirements import Requirement

import cubeflow
from cubeflow import CubeflowError
from cubeflow.core.boxes import Box
from cubeflow.engine import graph, stages
from cubeflow.engine.graph import Voxels

DEPLOY = Path(__file__).parents[2] / "deploy"
DATA = np.random.default_rng(0).normal(size=(12, 11, 13)).astype("float32")


def test_a_large_foreign_cube_is_computed_once_and_leaves_no_copy(galaxy, tmp_path, monkeypatch):
    cube, calls = galaxy[0], []
    data = cube.chunk(48).data.map_blocks(lambda block: calls.append(1) or block, meta=cube.data)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with dask.config.set({"cubeflow.task-memory": "500kB"}, scheduler="sync"):
        result = cubeflow.find(cube.copy(data=data))
    assert len(calls) == data.npartitions and not list(tmp_path.iterdir())
    assert result.catalog["flux"][0] == pytest.approx(cubeflow.find(cube).catalog["flux"][0], rel=1e-4)
    xr.testing.assert_equal(result.cube, cube)


@pytest.mark.parametrize("then", [None, (sum, 7)])
def test_many_boxes_share_few_tasks(monkeypatch, then):
    monkeypatch.setattr(graph, "MOST_TASKS", 4)
    boxes, items = Box.whole(DATA.shape).split((1, 11, 4)), list(range(48))
    arguments = "stage", lambda read, box, item: item, boxes, items
    expected = [sum(items[at : at + 7]) for at in range(0, 48, 7)] if then else items
    assert Voxels.of(DATA).map(*arguments, then=then) == expected
    assert stages.first_stage(Voxels.of(DATA).map, *arguments, then=then).tasks == (15 if then else 5)


def test_the_challenges_cube_takes_few_tasks():
    plan = cubeflow.plan(cubeflow.simulate_cube((6668, 5851, 5851), 0)[0], store="never-written.zarr")
    assert plan.tasks + 5 * graph.MOST_TASKS < 50_000
    assert plan.store_bytes == pytest.approx(913e9, rel=0.03)


def test_a_dry_run_writes_nothing_and_foretells_the_run(cli, hdu, tmp_path, monkeypatch):
    hdu.writeto("cube.fits")
    tasks, run = {}, stages.Stage.run
    with dask.config.set({"cubeflow.task-memory": "4MB"}, scheduler="sync"):
        code, output, _ = cli("find cube.fits -o run --dry-run --tile 48,30,60")
        assert code == 0 and not (tmp_path / "run").exists()
        plan = cubeflow.plan("cube.fits", "run", tile=(48, 30, 60))
        monkeypatch.setattr(
            stages.Stage,
            "run",
            lambda self, take: (tasks.setdefault(self.label, self.tasks), run(self, take))[1],
        )
        cubeflow.find("cube.fits", "run", tile=(48, 30, 60))
    assert output == f"{plan}\n"
    assert {label: count for label, (_, _, count) in plan.stages.items()}.items() <= tasks.items()
    assert plan.store_bytes == sum(
        file.stat().st_size for file in tmp_path.glob("run/cube.zarr/data/c/*/*/*")
    )


def test_mistakes_about_clusters_are_named(galaxy):
    for options, message in (
        ({"scheduler": "none.json"}, "no such scheduler file"),
        ({"scheduler": "tpc://127.0.0.1:1"}, "cannot join the scheduler at tpc"),
        ({"scheduler": "tcp://127.0.0.1:1", "workers": 2}, "does not go with --scheduler"),
    ):
        with pytest.raises(CubeflowError, match=message):
            cubeflow.find(galaxy[0], **options)
        assert dask.base.get_scheduler() is None
    with pytest.raises(CubeflowError, match="jobs must be"):
        cubeflow.slurm_cluster((3, 2))
    with pytest.raises(CubeflowError, match="memory must be"):
        cubeflow.slurm_cluster(memory=16)
    with pytest.raises(CubeflowError, match="workers must be"):
        cubeflow.kubernetes_cluster("cubeflow:0.1.0", 0)


def test_the_job_and_the_cluster_have_the_same_pods_of_this_version():
    cluster, job = (
        list(yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text()))[1]["spec"]
        for name in ("cluster.yaml", "job.yaml")
    )
    del cluster["worker"]["spec"]["containers"][0]["envFrom"][0]["secretRef"]["optional"]
    for part in ("scheduler", "worker"):
        assert cluster[part]["spec"] == job["cluster"]["spec"][part]["spec"]
    assert job["job"]["spec"]["containers"][0]["image"] == f"cubeflow:{cubeflow.__version__}"


def test_the_image_pins_every_dependency():
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    pins = dict(line.split("==") for line in (DEPLOY / "constraints.txt").read_text().splitlines()[1:])
    for need in map(Requirement, project["dependencies"] + project["optional-dependencies"]["s3"]):
        assert pins[need.name] in need.specifier


@pytest.mark.parametrize(
    ("limit", "free", "is_copied"),
    [("1GB", 10**12, False), ("1kB", 10**12, True), ("1kB", 10**3, False)],
)
def test_a_plain_file_is_copied_only_if_it_outgrows_memory_and_there_is_room(
    tmp_path, monkeypatch, hdu, limit, free, is_copied
):
    hdu.writeto(tmp_path / "a.fits")
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free))
    with dask.config.set({"cubeflow.task-memory": "2MB", "cubeflow.copy-above": limit}, scheduler="sync"):
        (row,) = cubeflow.find(tmp_path / "a.fits", tmp_path / "run").catalog
    assert (tmp_path / "run/cube.zarr").exists() == is_copied
    assert row["flux"] == pytest.approx(900, rel=0.1)
