"""What xarray, zarr, a web server or a bad disk may do to a store: it reads rightly, or is refused."""

import pickle
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import xarray as xr
import zarr

import cubeflow
from cubeflow import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.io.zarr import convert

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def cube(monkeypatch):
    """With a variance, square planes, and 27 chunks, of which the first is blank."""
    monkeypatch.setattr(convert, "CHUNK", (8, 6, 6))
    cube = cubeflow.simulate_field((24, 18, 18), 0, edge=0, blanks=False)[0].compute()
    cube.variance.values[:] *= np.random.default_rng(0).uniform(1, 2, cube.shape)
    cube.values[:8, :6, :6] = -np.nan
    return cube


@pytest.fixture
def store(cube, tmp_path):
    cubeflow.convert(cube, tmp_path / "a.zarr")
    return tmp_path / "a.zarr"


def dataset(store):
    return xr.open_zarr(store, consolidated=False)


def assert_same(found, cube):
    np.testing.assert_array_equal(found.values, cube.values)
    np.testing.assert_array_equal(found.variance.values, cube.variance.values)
    np.testing.assert_allclose(found.wavelength, cube.wavelength)
    assert found.cubeflow.header == cube.cubeflow.header


def encoded(**encoding):
    return lambda data, path: data.load().drop_encoding().to_zarr(path, encoding={"data": encoding})


COPIES = {
    "plain": lambda data, path: data.to_zarr(path),
    "one variable": lambda data, path: data["data"].to_zarr(path),
    "transposed": lambda data, path: data.transpose("z", "x", "y").to_zarr(path),
    "rolled axes": lambda data, path: data.transpose("y", "x", "z").load().to_zarr(path),
    "variance alone transposed": lambda data, path: data.assign_coords(
        variance=data.variance.variable.transpose("z", "x", "y")
    ).to_zarr(path),
    "variance as a variable": lambda data, path: data.reset_coords("variance").to_zarr(path),
    "with a mask": lambda data, path: data.assign(mask=data["data"] > 0).drop_encoding().to_zarr(path),
    "zarr 2": lambda data, path: data.drop_encoding().to_zarr(path, zarr_format=2),
    "compressed": encoded(compressors=[zarr.codecs.BloscCodec()], chunks=(8, 6, 6)),
    "rechunked": encoded(compressors=None, chunks=(4, 3, 3)),
    "sharded": encoded(chunks=(4, 6, 6), shards=(8, 18, 18)),
    "big-endian": encoded(
        compressors=None, chunks=(8, 6, 6), serializer=zarr.codecs.BytesCodec(endian="big")
    ),
    "scaled": encoded(compressors=None, chunks=(8, 6, 6), scale_factor=np.float32(2)),
    "another blank value": encoded(compressors=None, chunks=(8, 6, 6), _FillValue=-999),
}


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_by_xarray_is_the_same_cube(cube, store, copy):
    COPIES[copy](dataset(store), path := store.with_name("b.zarr"))
    assert_same(cubeflow.open_cube(path), cube)


@pytest.mark.parametrize(
    "cut", [{"z": slice(8, None)}, {"z": slice(8), "y": slice(12)}, {"x": slice(None, None, -1)}]
)
def test_a_copy_of_a_part_is_that_part_or_is_refused(cube, store, cut):
    dataset(store).isel(cut).load().to_zarr(path := store.with_name("b.zarr"), write_empty_chunks=True)
    assert_same(cubeflow.open_cube(path), cube.isel(cut))
    dataset(store).isel(cut).load().to_zarr(path, mode="w")
    if "x" in cut:  # the grid is the same, and its blank chunk is elsewhere
        with pytest.raises(CubeflowError, match="write_empty_chunks=True"):
            cubeflow.open_cube(path).compute()
    else:
        assert_same(cubeflow.open_cube(path), cube.isel(cut))


def test_planes_appended_by_xarray_are_read(cube, store):
    cube.values[16:, 6:12, :6] = np.nan
    cubeflow.convert(cube[:16], store, overwrite=True)
    cube[16:].to_dataset().drop_attrs(deep=False).to_zarr(store, append_dim="z", consolidated=False)
    assert_same(cubeflow.open_cube(store), cube)


def test_voxels_written_by_zarr_are_read(cube, store):
    cubeflow.open_cube(store).compute()
    zarr.open_group(store)["data"][10] = cube.values[10] = np.nan
    assert_same(cubeflow.open_cube(store), cube)


def flip_a_bit(file):
    data = bytearray(file.read_bytes())
    data[-9] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("array", ["data", "variance"])
@pytest.mark.parametrize("damage", [flip_a_bit, lambda file: file.unlink()], ids=["flipped", "lost"])
@pytest.mark.parametrize("history", ["none", "copied", "mark erased", "at a URL"])
def test_damage_is_noticed(store, history, damage, array):
    place = store
    if history == "copied":
        dataset(store).to_zarr(place := store.with_name("b.zarr"))
    elif history == "mark erased":
        xr.Dataset({"flag": ("z", np.ones(24))}).to_zarr(store, mode="a")
    cubeflow.open_cube(place).compute()
    damage(place / array / "c/1/2/0")
    if history == "at a URL":
        place = Location(f"memory://{store.parent.name}/a.zarr")
        for name in Location(store).tree():
            (place / name).write_bytes((store / name).read_bytes())
    with pytest.raises(CubeflowError, match=rf"chunk \(1, 2, 0\) of {array} is (missing|truncated or over)"):
        cubeflow.open_cube(place)[9:14, 12:14, :2].compute()  # which leaves out the flipped bit


def test_a_damaged_coordinate_is_noticed(store):
    flip_a_bit(store / "z/c/0")
    with pytest.raises(CubeflowError, match="damaged"):
        cubeflow.open_cube(store)


class Handler(SimpleHTTPRequestHandler):
    """Python's own server, which has no ranges of bytes. `listing` is its answer for a folder."""

    listing = 200

    def list_directory(self, path):
        return super().list_directory(path) if self.listing == 200 else self.send_error(self.listing)

    def log_message(self, *_):
        pass


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 128)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("listing", [200, 403, 404])
def test_a_store_on_a_web_server(cube, store, url, monkeypatch, listing):
    monkeypatch.setattr(Handler, "listing", listing)
    with pytest.raises(CubeflowError, match=r"needs zarr\.consolidate_metadata"):
        cubeflow.open_cube(f"{url}/a.zarr")
    zarr.consolidate_metadata(store)
    assert_same(cubeflow.open_cube(f"{url}/a.zarr"), cube)
    for copy in ("plain", "compressed", "zarr 2") if listing == 200 else ():
        COPIES[copy](dataset(store), store.with_name("b.zarr"))
        assert_same(pickle.loads(pickle.dumps(cubeflow.open_cube(f"{url}/b.zarr/"))), cube)
        shutil.rmtree(store.with_name("b.zarr"))
    (store / "data/c/2/2/2").unlink()
    with pytest.raises(CubeflowError, match="is missing"):
        cubeflow.open_cube(f"{url}/a.zarr").compute()


@pytest.mark.parametrize("listing", [200, 403, 404])
def test_a_run_of_a_store_on_a_web_server_opens_again(galaxy, tmp_path, url, monkeypatch, listing):
    monkeypatch.setattr(Handler, "listing", listing)
    cubeflow.convert(galaxy[0], tmp_path / "a.zarr")
    zarr.consolidate_metadata(tmp_path / "a.zarr")
    found = cubeflow.find(f"{url}/a.zarr", tmp_path / "run", networks=False).catalog
    assert found["flux"][0] == pytest.approx(galaxy[1]["flux"], rel=0.1)
    np.testing.assert_array_equal(cubeflow.open_run(tmp_path / "run").cube, galaxy[0])


def test_stale_consolidated_metadata_hide_no_planes(cube, store, url):
    cubeflow.convert(cube[:16], store, overwrite=True)
    zarr.consolidate_metadata(store)
    stale = (store / "zarr.json").read_bytes()
    cube[16:].to_dataset().to_zarr(store, append_dim="z")
    (store / "zarr.json").write_bytes(stale)
    assert_same(cubeflow.open_cube(store), cube)
    with pytest.raises(CubeflowError, match="out of date"):
        cubeflow.open_cube(f"{url}/a.zarr")
