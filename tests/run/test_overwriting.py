"""A command replaces only what its folder records as its own and unedited. No byte of a user's is lost."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import dask
import numpy as np
import pytest
import zarr
from astropy.io import fits

import cubeflow
from cubeflow import CubeflowError, OutputExistsError
from cubeflow.run.folder import ledger
from tests.runs import search

FORMATS = Path(__file__).parents[1] / "formats"
PLACES = [(10, 12), (21, 19), (12, 22)]  # of the one galaxy in each of three cubes


@pytest.fixture(scope="module")
def hdus():
    galaxies = [[{"x": x, "y": y, "z": 30, "flux": 300}] for x, y in PLACES]
    cubes = [cubeflow.simulate_cube((64, 32, 32), each, seed=1)[0] for each in galaxies]
    return [fits.PrimaryHDU(cube.values, cube.cubeflow.header) for cube in cubes]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, hdus):
    """With `a.fits` and `b.fits`, which count as large, so that `find` converts them."""
    monkeypatch.chdir(tmp_path)
    hdus[0].writeto("a.fits"), hdus[1].writeto("b.fits")
    with dask.config.set({"cubeflow.task-memory": "1MB"}, scheduler="sync"):
        yield


def found(cube, run="run", **options):
    """Which of the three cubes the catalogue is of."""
    (row,) = search(cube, run, tile=(64, 32, 32), continuum=False, **options).catalog
    return PLACES.index((round(row["x"]), round(row["y"])))


def contents(folder="."):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def edit(name):
    """Add to a file, or make it, in a way that leaves a table or JSON valid. Gives its bytes."""
    (file := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    old = file.read_bytes() if file.exists() else f"my {name}".encode()
    is_record = file.name == "run.json" and old.startswith(b"{")
    file.write_bytes(new := old.replace(b"{", b'{"note %d": 1,' % len(old), 1) if is_record else old + b"\n")
    return new


def change_in_place(name, hdu):
    before = Path(name).stat()
    with Path(name).open("r+b") as file:
        file.seek(before.st_size - -(-hdu.data.nbytes // 2880) * 2880)
        file.write(hdu.data.astype(">f4").tobytes())
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


def edit_voxel(store):
    """Through zarr, so that the store stays valid. Gives the chunk's bytes."""
    zarr.open_group(store)["data"][0, 0, 0] += 1e-6
    return Path(store, "data/c/0/0/0").read_bytes()


def test_any_edited_file_of_a_result_is_kept():
    found("a.fits")
    for number, name in enumerate([*json.loads(Path("run/run.json").read_text())["files"], "run.json"], 1):
        mine = edit(f"run/{name}")
        found("a.fits", overwrite=True)
        assert Path(f"run/earlier-{number}", name).read_bytes() == mine


def test_files_that_only_share_a_name_are_kept_and_are_not_read():
    staying = [
        "derived.json",
        ".partial/a",
        ".scratch.zarr/a",
        ".cubeflow.json",
        ".lock-a",
        "applied_marks.ecsv",
    ]
    mine = {name: edit(f"run/{name}") for name in [*staying, "catalog.ecsv", "run.json", "masks.npz/a"]}
    with pytest.raises(OutputExistsError):
        found("a.fits")
    assert found("a.fits", overwrite=True) == 0
    cubeflow.export("run", "run/a.csv")
    assert found(cubeflow.open_cube("b.fits").chunk(z=8).roll(z=1), overwrite=True) == 1
    for name, content in mine.items():
        assert Path("run" if name in staying else "run/earlier-1", name).read_bytes() == content
    assert cubeflow.open_run("run").marks is None


def test_a_file_named_like_the_checkpoints_is_kept():
    mine = edit("run/.checkpoints")
    with dask.config.set({"cubeflow.task-memory": "1GB"}):
        found("a.fits")
    assert Path("run/.checkpoints").read_bytes() == mine


def test_a_run_of_version_1_is_set_aside_with_its_exports():
    shutil.copytree(FORMATS / "run-1-optical", "run")
    Path("run/derived.json").write_text(
        json.dumps({"format_version": 1, "bytes": {"a.csv": len(edit("run/a.csv"))}})
    )
    old = {file.name: content for file, content in contents("run").items()}
    found("a.fits", overwrite=True)
    assert {file.name: content for file, content in contents("run/earlier-1").items()} == old


COMMANDS = {
    "products run": "run/products/mask.fits",
    "products run -o out": "out/sources/source-00001.fits",
    "report run": "run/report.html",
    "export run -o out --format sofia": "out/cubeflow_cat.txt",
    "export run -o run/deep/mpdaf --format mpdaf": "run/deep/mpdaf/source-00001.fits",
    "measure a.fits run/catalog.ecsv -o out": "out/measure_catalog.ecsv",
    "simulate -o out --shape 32,24,24 --sources 0": "out/truth.ecsv",
    "simulate -o out --shape 32,24,24 --sources 0 --format zarr": "out/simulated.zarr/data/zarr.json",
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_replaces_its_own_files_and_keeps_the_others(cli, command):
    found("a.fits")
    mine = edit(file := Path(COMMANDS[command]))
    with dask.config.set({"cubeflow.task-memory": "1GB"}):
        for is_edited in (True, False, True):
            before = set(Path().rglob("earlier-*"))
            code, _, errors = cli(f"{command} --overwrite")
            assert code == 0, errors
            new = set(Path().rglob("earlier-*")) - before
            assert [list(contents(each).values()).count(mine) for each in new] == [1] * is_edited
            mine = file.read_bytes() if is_edited else edit(file)


def test_a_large_file_is_known_without_being_read(monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_READ", 1000)
    found("a.fits")
    cubeflow.write_products("run"), cubeflow.write_products("run", overwrite=True)
    assert not Path("run/earlier-1").exists()
    before = (file := Path("run/products/mask.fits")).stat()
    file.write_bytes(mine := file.read_bytes()[:-1] + b"!")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    cubeflow.write_products("run", overwrite=True)
    assert Path("run/earlier-1/products/mask.fits").read_bytes() == mine


@pytest.mark.parametrize("store", [None, "s.zarr"])
def test_a_store_is_not_reused_after_a_change_of_the_same_size_and_time(hdus, store):
    assert found("a.fits", store=store) == 0
    change_in_place("a.fits", hdus[2])
    assert found("a.fits", store=store, overwrite=True) == 2
    assert not Path("run/earlier-1").exists()


def test_any_store_of_the_same_cube_is_reused_as_it_is():
    cubeflow.convert("a.fits", "s.zarr")
    before = contents("s.zarr")
    assert found("a.fits", store="s.zarr") == found(cubeflow.open_cube("a.fits"), None, store="s.zarr") == 0
    assert contents("s.zarr") == before


@pytest.mark.parametrize(
    ("cube", "options"),
    [("b.fits", {}), ("a.fits", {"edited": True}), ("s.zarr", {"beam": 9}), (lambda cube: 2 * cube, {})],
)
def test_a_named_store_of_other_data_is_left_as_it_is(cube, options):
    found("a.fits", store="s.zarr")
    if "edited" in options:
        edit_voxel("s.zarr")
    before = contents("s.zarr")
    if cube == "s.zarr":
        assert search(cube, None, store="s.zarr", **options).geometry.beam.major.to_value(
            "arcsec"
        ) == pytest.approx(9)
    else:
        with pytest.raises(CubeflowError, match="choose another --store"):
            found(
                cube(cubeflow.open_cube("s.zarr")) if callable(cube) else cube, store="s.zarr", overwrite=True
            )
    assert contents("s.zarr") == before


def test_the_store_in_a_run_is_replaced_only_if_it_is_the_runs_own():
    assert (found("a.fits"), found("b.fits", overwrite=True)) == (0, 1)
    assert not Path("run/earlier-1").exists()
    mine = edit_voxel("run/cube.zarr")
    assert found("b.fits", overwrite=True) == 1
    assert Path("run/earlier-1/cube.zarr/data/c/0/0/0").read_bytes() == mine
    cubeflow.convert("b.fits", "other/cube.zarr")
    with pytest.raises(OutputExistsError):
        found("a.fits", "other")
    assert found("a.fits", "other", overwrite=True) == 0
    assert found("other/earlier-1/cube.zarr", None) == 1


def test_converting_again_loses_nothing_but_the_store():
    cubeflow.convert("a.fits", "s.zarr"), cubeflow.convert("b.fits", "s.zarr.partial")
    with pytest.raises(CubeflowError, match=r"s\.zarr\.partial is in the way"):
        cubeflow.convert("a.fits", "s.zarr", overwrite=True)
    shutil.rmtree("s.zarr")
    mine = edit("s.zarr/.partial/notes")
    cubeflow.convert("a.fits", "s.zarr")
    Path("s.zarr.partial").rename("kept.zarr")
    cubeflow.convert("a.fits", "s.zarr", overwrite=True)
    assert Path("s.zarr/.partial/notes").read_bytes() == mine
    zarr.open_group("s.zarr").create_array("mask", data=np.ones(3))
    edit("kept.zarr/data/notes.txt")
    for name in ("s.zarr/mask", "kept.zarr/data/notes.txt"):
        with pytest.raises(CubeflowError, match=f"{name} is no part of the store"):
            cubeflow.convert("a.fits", name.partition("/")[0], overwrite=True)


NAMES = [
    *("catalog.ecsv", "run.json", "masks.npz", "noise.npz", "cube.json", "lines.ecsv", "derived.json"),
    *("a.csv", "products/mask.fits", "sofia/cubeflow_cat.txt", ".partial/a", ".checkpoints/a", "cube.zarr/a"),
]


@pytest.mark.parametrize("seed", range(6))
def test_any_chain_gives_the_right_catalogue_or_a_refusal_and_loses_nothing(hdus, seed):
    rng = np.random.default_rng(seed)
    holds, mine = {"a.fits": 0, "b.fits": 1}, {}  # which cube is in a file; a user's bytes

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def lost():
        kept = set(contents().values())
        return [name for content, name in mine.items() if content not in kept]

    def claim(name, change):
        """A user's change replaces that user's earlier bytes in the same file."""
        mine.pop(Path(name).read_bytes() if Path(name).is_file() else None, None)
        mine[change()] = name

    for _ in range(30):
        step, overwrite = (
            pick("find", "find", "convert", "export", "edit", "edit", "input", "voxel"),
            rng.random() < 0.8,
        )
        cube, store = pick("a.fits", "b.fits"), pick("s.zarr", "run/cube.zarr")
        chunk = Path(store, "data/c/0/0/0")
        with suppress(CubeflowError):
            if step == "find":
                assert found(cube, store=pick(None, None, store), overwrite=overwrite) == holds[cube]
                assert round(cubeflow.open_run("run").catalog["x"][0]) == PLACES[holds[cube]][0]
            elif step == "convert":  # a store that is named with overwrite may go, so a new one is made
                cubeflow.convert(cube, store)
                mine[chunk.read_bytes()] = store
            elif step == "export" and (kind := pick("csv", "sofia", "products")) == "products":
                cubeflow.write_products("run", overwrite=overwrite)
            elif step == "export":
                name = "run/a.csv" if kind == "csv" else "run/sofia"
                cubeflow.export("run", name, format=kind, overwrite=overwrite and kind == "sofia")
            elif step == "edit":
                claim(name := f"run/{pick(*NAMES)}", lambda: edit(name))  # noqa: B023
            elif step == "input":
                holds[cube] = pick(0, 1, 2)
                change_in_place(cube, hdus[holds[cube]])
            elif step == "voxel" and chunk.exists():
                claim(chunk, lambda: edit_voxel(store))  # noqa: B023
        assert not lost()
    with suppress(FileNotFoundError):
        Path("run/cube.zarr").rename("away.zarr")  # the one obstacle that overwrite may not clear
    assert found("a.fits", overwrite=True) == holds["a.fits"] and not lost()


def test_a_named_output_in_any_runs_folder_spares_a_users_work(galaxy, tmp_path):
    for name in "ab":
        cubeflow.find(galaxy[0], tmp_path / name, networks=False, progress=False)
    cubeflow.export(tmp_path / "a", tmp_path / "a/x.csv")
    cubeflow.export(tmp_path / "a", tmp_path / "a/x.csv", overwrite=True)
    assert not (tmp_path / "a/earlier-1").exists()
    for name in "ab":
        (tmp_path / name / "x.csv").write_text("mine")
        cubeflow.export(tmp_path / "a", tmp_path / name / "x.csv", overwrite=True)
        assert (tmp_path / name / "earlier-1/x.csv").read_text() == "mine"
