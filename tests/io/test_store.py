import json

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow import CubeflowError
from cubeflow.core.boxes import Box
from cubeflow.engine import stages
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr.store import StoreReader


@pytest.fixture(scope="module")
def large():
    """Several chunks along each axis, the last ones partial, and one of them all blank."""
    cube = cubeflow.simulate_cube((67, 131, 133), 0)[0].compute()
    cube[:34, :66, :67] = np.nan
    return cube


def test_a_store_is_plain_zarr(tmp_path, large):
    with dask.config.set({"cubeflow.task-memory": "1MB"}):
        stored = cubeflow.convert(large, tmp_path / "a.zarr")
    xr.testing.assert_identical(stored.compute(), large)
    other = xr.open_zarr(tmp_path / "a.zarr", consolidated=False)["data"]
    np.testing.assert_array_equal(other.values, large.values)
    assert other.cubeflow.header == large.cubeflow.header


def test_a_slice_keeps_its_coordinates(tmp_path, large):
    part = large[10:50:2, 70:, ::-1]
    assert cubeflow.convert(part, tmp_path / "a.zarr").cubeflow.header == part.cubeflow.header


def test_a_store_written_by_xarray_opens(tmp_path, large):
    large.to_zarr(tmp_path / "a.zarr", consolidated=False)
    xr.testing.assert_identical(cubeflow.open_cube(tmp_path / "a.zarr").compute(), large)


def test_an_interrupted_conversion_does_not_pass_for_whole(tmp_path, large):
    with pytest.raises(ZeroDivisionError):
        cubeflow.convert(cubeflow.map_overlap(lambda block: 1 / 0, large), tmp_path / "a.zarr")
    with pytest.raises(CubeflowError, match="incomplete"):
        cubeflow.open_cube(tmp_path / "a.zarr")
    assert cubeflow.convert(large, tmp_path / "a.zarr").shape == large.shape


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b"short"),
        lambda path: path.write_bytes(path.read_bytes() + b"long"),
    ],
)
def test_a_damaged_chunk_is_an_error(tmp_path, large, damage):
    stored = cubeflow.convert(large, tmp_path / "a.zarr")
    damage(tmp_path / "a.zarr/data/c/1/0/1")
    with pytest.raises(CubeflowError, match=r"a\.zarr: chunk \(1, 0, 1\)"):
        stored.compute()


def test_a_search_checks_every_chunk_before_it_seeks_sources_and_none_after(tmp_path, large, monkeypatch):
    cubeflow.convert(large, path := tmp_path / "a.zarr")
    stage, checked, run_graph = [], {}, stages.run_graph
    monkeypatch.setattr(stages, "run_graph", lambda *given: stage.append(given[0]) or run_graph(*given))
    with monkeypatch.context() as patch, dask.config.set({"cubeflow.task-memory": "8MB"}):
        note = lambda name, *_: not checked.setdefault(stage[-1], set()).add(name)  # noqa: E731
        patch.setattr("cubeflow.io.zarr.store.is_intact_file", note)
        cubeflow.find(path)
    assert len(checked["noise"]) == 8
    assert "search" in set(stage) - set(checked)
    data = bytearray((chunk := path / "data/c/1/1/1").read_bytes())
    data[1000] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(CubeflowError, match="overwritten"), dask.config.set({"cubeflow.task-memory": "8MB"}):
        cubeflow.find(path)


@given(st.integers(0, 2**32))
def test_any_box_of_a_store_reads_as_numpy_slices_it(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    shape, chunk = rng.integers(1, 12, (2, 3))
    values, whole = rng.random(shape, "float32"), Box.whole(shape)
    store = StoreReader(Location(tmp_path_factory.mktemp("store")), whole.stop, Box.whole(chunk).stop)
    store.write(whole, values)
    box = Box.of(start := rng.integers(0, shape), rng.integers(start, shape) + 1)
    np.testing.assert_array_equal(store.read(box, {}), values[box.slices])


def test_a_later_format_is_refused(tmp_path, large):
    cubeflow.convert(large[:4], tmp_path / "a.zarr")
    metadata = json.loads((tmp_path / "a.zarr/zarr.json").read_text())
    metadata["attributes"]["cubeflow"]["format_version"] = 99
    (tmp_path / "a.zarr/zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(CubeflowError, match="upgrade cubeflow"):
        cubeflow.open_cube(tmp_path / "a.zarr")


def test_nothing_is_overwritten_unasked(tmp_path, large):
    stored = cubeflow.convert(large, tmp_path / "a.zarr")
    with pytest.raises(CubeflowError, match="--overwrite"):
        cubeflow.convert(large, tmp_path / "a.zarr")
    with pytest.raises(CubeflowError, match="not a cubeflow store"):
        cubeflow.convert(large, tmp_path, overwrite=True)
    doubled = cubeflow.convert(
        stored * 2, tmp_path / "a.zarr", overwrite=True
    )  # made from the one it replaces
    np.testing.assert_array_equal(doubled.values, 2 * large.values)


def test_a_local_name_is_no_chain_of_urls(galaxy, tmp_path):
    stored = cubeflow.convert(galaxy[0], tmp_path / "a::b" / "cube.zarr")
    np.testing.assert_array_equal(stored, galaxy[0])
