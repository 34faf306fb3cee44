"""Interrupted runs, checkpoints, and two runs on one folder."""

import json
import os
import pickle
from collections import Counter
from contextlib import nullcontext
from functools import partial

import dask
import msgpack
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import cubeflow
from cubeflow import CubeflowError, StorageError
from cubeflow.core.boxes import Box
from cubeflow.engine import stages
from cubeflow.engine.digest import Digester
from cubeflow.io.storage.archive import pack, unpack
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.lock import locked
from cubeflow.io.zarr.store import StoreReader
from cubeflow.radio.background.model import Continuum


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def many_tiles(tmp_path, monkeypatch, hdu):
    monkeypatch.chdir(tmp_path)
    hdu.writeto("cube.fits")
    with dask.config.set({"cubeflow.task-memory": "2MB", "cubeflow.lease": "0.3s"}, scheduler="sync"):
        yield


@pytest.fixture
def search(monkeypatch):
    """`find`, killed after `kill` = (stage, tasks). Gives the tasks that ran by stage, and the catalogue."""
    run_graph = stages.run_graph

    def search(source="cube.fits", output="run", kill=None, **options):
        ran = Counter()

        def counting(label, graph, keys, keep):
            def count(key, value):
                if (label, ran[label]) == kill:
                    raise Killed
                ran[label] += 1
                keep(key, value)

            run_graph(label, graph, keys, count)

        monkeypatch.setattr(stages, "run_graph", counting)
        try:
            return ran, cubeflow.find(source, output, tile=(48, 30, 60), **options).catalog.pformat()
        except Killed:
            return ran, None

    return search


@pytest.mark.parametrize(("method", "kill"), [("matched", ("search", 2)), ("lisa", ("islands", 1))])
def test_a_rerun_does_only_what_is_left(search, tmp_path, method, kill):
    whole, expected = search(output="whole", method=method)
    first, _ = search(kill=kill, method=method)
    second, _ = search(kill=("measure", 0), method=method)
    third, found = search(method=method)
    assert first + second + third == whole and third == {"measure": 1, "dips": 1}
    assert found == expected
    assert not list((tmp_path / "run").glob(".*"))


def test_an_optical_search_resumes_too(search):
    cubeflow.write_fits(cubeflow.simulate_field((160, 30, 30), 2)[0], "field.fits")
    first, _ = search("field.fits", kill=("search", 1))
    (second, found), (whole, expected) = search("field.fits"), search("field.fits", "whole")
    assert first + second == whole and found == expected


def test_other_settings_reuse_nothing_but_the_store(search):
    whole, expected = search(output="whole", threshold=5)
    search(kill=("measure", 0))
    assert search(threshold=5) == (whole - Counter(convert=99), expected)


@pytest.mark.parametrize("changed", ["file", "chunk", "weights"])
def test_a_changed_input_is_searched_afresh(search, hdu, tmp_path, changed):
    options = {"source": "cube.zarr"} if changed == "chunk" else {"weights": "weights.fits"}
    cubeflow.convert("cube.fits", "cube.zarr")
    fits.writeto("weights.fits", np.ones(hdu.shape))
    search(kill=("measure", 0), **options)
    if changed == "file":
        fits.writeto("cube.fits", hdu.data[::-1], hdu.header, overwrite=True)
    elif changed == "chunk":
        (tmp_path / "cube.zarr/data/c/0/0/0").write_bytes((tmp_path / "cube.zarr/data/c/1/0/0").read_bytes())
    else:
        fits.writeto("weights.fits", np.ones(hdu.shape) + np.arange(60) / 60, overwrite=True)
    (ran, found), (whole, expected) = search(**options), search(output="whole", **options)
    assert found == expected and ran["noise"] == whole["noise"]


def test_an_input_that_changes_during_a_conversion_is_an_error(monkeypatch):
    write = StoreReader.write
    monkeypatch.setattr(StoreReader, "write", lambda *a: (write(*a), os.utime("cube.fits", (1, 1)))[0])
    with pytest.raises(CubeflowError, match="changed while"):
        cubeflow.convert("cube.fits", "cube.zarr")
    with pytest.raises(CubeflowError, match="incomplete"):
        cubeflow.open_cube("cube.zarr")


@pytest.mark.parametrize("changed", ["cube.fits", "weights.fits"])
def test_an_input_that_changes_during_a_search_is_an_error(hdu, monkeypatch, changed):
    fits.writeto("weights.fits", np.ones(hdu.shape[1:]))
    run = stages.Stage.run
    monkeypatch.setattr(stages.Stage, "run", lambda *given: (os.utime(changed, (1, 1)), run(*given))[1])
    with pytest.raises(CubeflowError, match=r"changed (during the search|since it was opened)"):
        cubeflow.find("cube.fits", weights="weights.fits")


def redo(hdu):
    """Replace the file by one whose longer header moves the voxels."""
    fits.writeto("cube.fits", hdu.data, hdu.header + fits.Header([("HISTORY", "x")] * 99), overwrite=True)


def test_an_input_that_changes_while_a_run_waits_for_workers_spoils_no_store(search, hdu, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(CubeflowError, match="changed since"):
        patch.setattr("cubeflow.run.search.scheduler", lambda *_: nullcontext(redo(hdu)))
        search()
    search()
    np.testing.assert_array_equal(cubeflow.open_cube("run/cube.zarr"), hdu.data)


@pytest.mark.parametrize("use", [np.asarray, cubeflow.measure_noise, partial(cubeflow.convert, store="a")])
@pytest.mark.parametrize("name", ["cube.fits", "cube.zarr"])
def test_an_open_cube_is_not_read_through_an_old_header(hdu, use, name):
    cubeflow.convert("cube.fits", "cube.zarr")
    cube = 2 * cubeflow.open_cube(name)[1:]
    redo(hdu)
    cubeflow.convert(-cubeflow.open_cube("cube.fits"), "cube.zarr", overwrite=True)
    with pytest.raises(CubeflowError, match=f"{name}: it has changed since"):
        use(cube)


def test_a_run_does_not_reopen_a_store_that_was_read_another_way(search, hdu):
    planes = [fits.ImageHDU(sign * hdu.data, hdu.header) for sign in (1, -1)]
    fits.HDUList([fits.PrimaryHDU(), *planes]).writeto("two.fits")
    search("two.fits", hdu=1)
    search("two.fits", hdu=2, overwrite=True, kill=("noise", 0))
    np.testing.assert_array_equal(cubeflow.open_run("run").cube, hdu.data)


def test_a_conversion_resumes_and_rewrites_a_cut_chunk(search, hdu, tmp_path):
    search(kill=("convert", 1))
    chunks = sorted((tmp_path / "run/cube.zarr/data/c").glob("*/0/0"))
    os.truncate(chunks[1], 100)
    written = chunks[0].stat().st_mtime_ns
    assert search()[0]["convert"] == 1 and chunks[0].stat().st_mtime_ns == written
    np.testing.assert_array_equal(cubeflow.open_cube("run/cube.zarr"), hdu.data)


def test_damaged_checkpoints_are_work_to_do_again(search, tmp_path):
    whole, expected = search(output="whole")
    search(kill=("measure", 0))
    for at, file in enumerate(sorted((tmp_path / "run/.checkpoints").iterdir())):
        data = file.read_bytes()
        file.write_bytes(
            [data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], data[:60], pickle.dumps([0])][at % 3]
        )
    assert search() == (whole - Counter(convert=99), expected)


@pytest.mark.parametrize("moves", [0, 1])
def test_a_kill_while_saving_never_leaves_a_mixed_result(search, monkeypatch, tmp_path, moves):
    search()
    move, done = Location.move, []

    def failing(*arguments):
        if len(done) == moves:
            raise Killed
        done.append(move(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(Location, "move", failing)
        search(threshold=5, overwrite=True)
    assert not (tmp_path / "run/catalog.ecsv").exists()
    assert not search(threshold=5)[0]
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["threshold"] == 5


plain = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text()
values = st.recursive(
    plain | arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(values)
def test_a_result_comes_back_as_it_was(value):
    value = [value, np.float32(1.5), Box((0,), (1,)), Continuum.none()]
    assert repr(unpack(pack(value))) == repr(value)


@pytest.mark.parametrize(
    "named",
    [
        ("os", "system"),
        ("subprocess", "Popen"),
        ("cubeflow.io.storage.location", "Location"),
        ("cubeflow.io.storage.lock", "locked"),
        ("cubeflow.io.storage.location", "Path"),
    ],
)
def test_a_checkpoint_can_name_records_only(named):
    with pytest.raises(ValueError, match="not a record"):
        unpack(msgpack.packb(msgpack.ExtType(2, pack([*named, []]))))


@pytest.mark.parametrize("dtype", ["|O", [["field", "|O"]]])
def test_a_checkpoint_cannot_hold_objects(dtype):
    with pytest.raises(ValueError, match="OBJECT"):
        unpack(msgpack.packb(msgpack.ExtType(0, pack([dtype, [1], bytes(8)]))))
    with pytest.raises(TypeError, match="cannot pack"):
        pack(np.array([{}]))


def test_a_checkpoint_keeps_an_arrays_type_shape_and_order():
    records = np.array([(1, 2.5, "a")], [("n", ">i2"), ("x", "f4"), ("name", "U3")])
    for array in (np.arange(6.0).reshape(2, 3).T, np.zeros((0, 4), "int32"), np.array(True), records):
        np.testing.assert_array_equal(copy := unpack(pack(array)), array, strict=True)
        assert copy.flags.writeable


def test_work_is_named_by_its_content():
    digest, ones = Digester(), np.ones(5000)
    assert digest(partial(np.add, ones, ones)) == digest(partial(np.add, ones, ones.copy())) is not None
    others = (ones, ones.astype("f4"), ones.reshape(2, -1), np.where(np.arange(5000) == 2500, 2, ones))
    assert len({digest(partial(f, each)) for each in others for f in (np.add, np.mean)}) == 8
    assert digest(partial(test_work_is_named_by_its_content)) is None  # a user's code may be edited


def test_a_folder_in_use_is_refused():
    with locked(Location("run")), pytest.raises(StorageError, match="run is in use by another run"):
        cubeflow.find("cube.fits", "run")
    with locked(Location("a.zarr")), pytest.raises(StorageError, match="in use by another run"):
        cubeflow.convert("cube.fits", "a.zarr")


def test_a_run_that_lost_its_folder_saves_nothing(tmp_path):
    def stall(block):
        for file in (tmp_path / "run").glob(".lock-*"):
            file.unlink(missing_ok=True)
        return block

    with pytest.raises(StorageError, match="took the folder over"):
        cubeflow.find(cubeflow.map_overlap(stall, cubeflow.open_cube("cube.fits")), "run")
    assert not (tmp_path / "run/catalog.ecsv").exists()


def test_a_run_keeps_the_other_files_in_its_folder(search, tmp_path):
    search()
    written = {file.name for file in (tmp_path / "run").iterdir() if file.is_file()}
    assert len(written) > 3
    for name in written | {"lines.ecsv", "peaks.npz"}:
        (Location(f"with-{name}") / name).write_bytes(b"mine")
        with pytest.raises(CubeflowError, match="give --overwrite"):
            search(output=f"with-{name}")
    kept = [Location("run") / name for name in (".checkpoints/model.pt", ".partial-notes")]
    for file in kept:
        file.write_bytes(b"mine")
    search(overwrite=True)
    assert [file.read_bytes() for file in kept] == [b"mine"] * 2
    assert Location("run/.checkpoints").names() == ["model.pt"]


def test_replacing_a_store_loses_nothing_else(search):
    cubeflow.convert("cube.fits", "a.zarr")
    for output in ("a.zarr", "a.zarr/run"):
        with pytest.raises(CubeflowError, match="within, its store"):
            search(output=output, store="a.zarr", overwrite=True)
    (file := Location("a.zarr/run/catalog.ecsv")).write_bytes(b"mine")
    with pytest.raises(CubeflowError, match=r"a\.zarr/run is no part of the store"):
        cubeflow.convert("cube.fits", "a.zarr", overwrite=True)
    assert file.read_bytes() == b"mine"
