"""URLs, on fsspec's filesystem in memory. tests/integration has a real server."""

import gzip
import io
import json
import pickle
from pathlib import Path
from unittest.mock import Mock

import dask
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st

import cubeflow
from cubeflow import CubeflowError, StorageError
from cubeflow.io.storage import ranges
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import Outage

ROOT = Location("memory://survey")


@pytest.fixture(autouse=True)
def empty(monkeypatch):
    yield
    monkeypatch.undo()
    ROOT.remove()


def upload(name, hdu):
    hdu.writeto(file := io.BytesIO())
    (ROOT / name).write_bytes(gzip.compress(file.getvalue(), 1) if name.endswith(".gz") else file.getvalue())
    return f"memory://survey/{name}"


def test_the_command_takes_a_url_for_every_path(cli, hdu, tmp_path):
    upload("cube.fits", hdu), upload("flat.fits.gz", fits.PrimaryHDU(np.ones(hdu.shape[1:])))
    (ROOT / "a.toml").write_bytes(b'weights = "flat.fits.gz"')
    with dask.config.set({"cubeflow.task-memory": "2MB"}, scheduler="sync"):
        code, output, _ = cli(f"find {ROOT}/cube.fits -o {ROOT}/run/ --config {ROOT}/a.toml")
    assert (code, output.splitlines()[-1]) == (0, "1 source: memory://survey/run/catalog.ecsv")
    found = Table.read((ROOT / "run/catalog.ecsv").read_bytes().decode(), format="ascii.ecsv")
    assert found["flux"][0] == pytest.approx(cubeflow.find(hdu).catalog["flux"][0], rel=1e-4)
    record = json.loads((ROOT / "run/run.json").read_bytes())
    assert (record["store"], record["settings"]["weights"]["path"]) == (
        f"{ROOT}/run/cube.zarr",
        f"{ROOT}/flat.fits.gz",
    )
    assert "already holds a result" in cli(f"find {ROOT}/cube.fits -o {ROOT}/run")[2]
    assert not list(tmp_path.iterdir())


def test_a_store_at_a_url_replaces_itself(hdu):
    stored = cubeflow.convert(upload("cube.fits.gz", hdu), ROOT / "a.zarr")
    np.testing.assert_array_equal(cubeflow.convert(-stored, ROOT / "a.zarr", overwrite=True), -hdu.data)
    assert ROOT.names() == ["a.zarr", "cube.fits.gz"]


def test_a_writers_heartbeat_is_no_change_to_the_store_that_it_reads(hdu, tmp_path):
    stored = cubeflow.convert(cubeflow.open_cube(hdu.data, hdu.header), tmp_path / "a.zarr")
    with dask.config.set({"cubeflow.lease": "10ms"}):
        np.testing.assert_array_equal(
            cubeflow.convert(-stored, tmp_path / "a.zarr", overwrite=True), -hdu.data
        )


SHAPE = (5, 3, 40, 9)
cuts = [
    st.tuples(st.integers(0, n - 1), st.integers(1, n)).map(lambda p, n=n: slice(p[0], min(sum(p), n)))
    for n in SHAPE
]


@given(index=st.tuples(*cuts), plane=st.integers(0, 3), gap=st.sampled_from([0, 2**19]))
def test_ranges_give_what_numpy_does(index, plane, gap):
    data, index = np.arange(np.prod(SHAPE), dtype=">i2").reshape(SHAPE), list(index)
    index[plane] = index[plane].start
    (ROOT / "a").write_bytes(b"head" + data.tobytes())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranges, "_GAP_BYTES", gap)
        np.testing.assert_array_equal(ranges.fetch(ROOT / "a", 4, data.dtype, SHAPE, index), data[*index])


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("ftp://ann:se/cr+et@127.0.0.1/a.fits", "ftp://127.0.0.1/a.fits"),
        ("https://ann:se@cret@127.0.0.1/a.fits", "https://127.0.0.1/a.fits"),
        ("https://secret@127.0.0.1:81/a@b.fits", "https://127.0.0.1:81/a@b.fits"),
        ("https://127.0.0.1:81/a.fits?Signature=se/cret&Expires=1", "https://127.0.0.1:81/a.fits"),
        ("https://127.0.0.1/a.fits?secret", "https://127.0.0.1/a.fits"),
    ],
)
def test_a_secret_in_a_url_is_never_shown(url, shown):
    place = pickle.loads(pickle.dumps(Location(url)))
    assert (f"{place}", repr(place), json.dumps(place), place.url) == (shown, repr(shown), f'"{shown}"', url)
    assert "cr" not in place.censor(f"refused: {url}")


def test_mistakes_are_named(tmp_path, hdu):
    for source, message in (
        (Path("s3://survey/a.fits"), "both slashes"),
        ("s3://key:secret@survey/a.fits", r"^s3://survey/a\.fits: give the keys as AWS"),
        ("s3a://key:secret@survey/a.fits", r"^s3a://survey/a\.fits: give the keys as AWS"),
        ("memory://ann:se@cr/et@survey/a.fits", "^it is not clear where this URL's password ends"),
        ("s3://", "needs a bucket"),
        ("s3://survey/a::b.fits", "cannot hold ::"),
        ("s3:///runs/field", "needs a bucket"),
        ("s4://survey/a.fits", "Protocol not known"),
        (ROOT / "none.fits", "memory://survey/none.fits: no such file"),
    ):
        with pytest.raises(CubeflowError, match=message):
            cubeflow.open_cube(source)
    (ROOT / "cut.fits").write_bytes(Location(upload("a.fits", hdu)).read_bytes()[:9000])
    with pytest.raises(CubeflowError, match="truncated"):
        cubeflow.open_cube(ROOT / "cut.fits")
    with pytest.raises(CubeflowError, match="not a cubeflow store"):
        cubeflow.convert(hdu, ROOT, overwrite=True)
    with pytest.raises(CubeflowError, match="cannot hold"):
        cubeflow.find(hdu, ROOT / "run*")
    with pytest.raises(CubeflowError, match="cannot hold"):
        (ROOT / "[a].fits").remove()
    with pytest.raises(CubeflowError, match="a store needs a folder of its own"):
        cubeflow.convert(hdu, "memory://bucket")


def test_a_dry_run_refuses_what_the_search_would(cli, hdu):
    cube = upload("cube.fits", hdu)
    (ROOT / "done/catalog.ecsv").write_bytes(b"")
    Path("file").touch()
    cubeflow.convert(hdu, "other.zarr", beam=9)
    for options, message in (
        (f"-o {cube}", "it is a file"),
        ("-o file/run", "Not a directory"),
        ("-o s4://survey/run", "s4://survey/run: cannot reach it (Protocol not known"),
        (f"-o {ROOT}/done", "already holds a result"),
        (f"-o run --store {ROOT}/done", "is not a cubeflow store"),
        ("-o run --store file/cube.zarr", "cannot write the store"),
        ("-o run --store other.zarr", "holds another cube"),
        ("-o run --weights none.fits", "no such file"),
        ("-o run --marks none.csv", "none.csv"),
        ("-o run --method selfi", "for optical cubes"),
    ):
        for mode in ("--dry-run", ""):
            code, _, errors = cli(f"find {cube} {options} {mode}")
            assert code == 1 and message in errors
    assert cli(f"find {cube} -o {ROOT}/done --overwrite --dry-run")[0] == 0
    assert not Path("run").exists() and sorted(ROOT.tree()) == ["cube.fits", "done/catalog.ecsv"]


@pytest.mark.parametrize("over_http", [False, True])
def test_wrong_keys_are_named_by_every_command(hdu, monkeypatch, tmp_path, over_http):
    def refuse(*_, **__):
        answer = ConnectionError()
        answer.status = 403
        raise (FileNotFoundError() if over_http else PermissionError()) from (answer if over_http else None)

    monkeypatch.setattr(MemoryFileSystem, "info", refuse)
    for command in (
        lambda: cubeflow.open_cube(ROOT / "a.fits"),
        lambda: cubeflow.find(hdu, ROOT / "run"),
        lambda: cubeflow.measure(hdu, ROOT / "list.csv"),
        lambda: cubeflow.inject(ROOT / "run"),
    ):
        with pytest.raises(CubeflowError, match=r"memory://survey/.*check the keys"):
            command()


@pytest.mark.parametrize("refused", ["pipe_file", "rm_file"])
def test_keys_that_cannot_write_or_delete_stop_the_work_before_it_starts(hdu, monkeypatch, refused):
    def refuse(*_, **__):
        raise PermissionError("Access Denied")

    cubeflow.convert(hdu, ROOT / "a.zarr")
    monkeypatch.setattr(MemoryFileSystem, "rm", lambda *_, **__: [])  # as s3fs answers a refusal
    monkeypatch.setattr(MemoryFileSystem, refused, refuse)
    monkeypatch.setattr("cubeflow.analysis.completeness.inject.find", None)
    with pytest.raises(CubeflowError, match="Access Denied"):
        cubeflow.inject(hdu, ROOT / "run")
    with pytest.raises(CubeflowError, match="Access Denied"):  # chunks that stayed would pass for new ones
        cubeflow.convert(hdu, ROOT / "a.zarr", overwrite=True)
    np.testing.assert_array_equal(cubeflow.open_cube(ROOT / "a.zarr"), hdu.data)


def test_an_outage_is_waited_out_but_not_for_ever(hdu, monkeypatch):
    cube, fetch, failures = cubeflow.open_cube(upload("a.fits", hdu)), MemoryFileSystem.cat_file, [1]

    def failing(*arguments, **options):
        if failures and failures.pop():
            raise ConnectionResetError("reset by peer")
        return fetch(*arguments, **options)

    monkeypatch.setattr(MemoryFileSystem, "cat_file", failing)
    np.testing.assert_array_equal(cube, hdu.data)
    failures += [1] * 99
    with (
        dask.config.set({"cubeflow.storage-timeout": 0}),
        pytest.raises(CubeflowError, match="reset by peer"),
    ):
        cube.compute()
    monkeypatch.setattr("time.sleep", None)  # what tidies up does not wait again, nor anything after Ctrl-C
    for place, is_interrupted in ((ROOT, False), (Location("memory://other"), True)):
        monkeypatch.setattr(Outage, "is_interrupted", is_interrupted)
        assert not (place / "none").exists()
        with pytest.raises(OSError, match="reset by peer"):
            (place / "a.fits").read_bytes()


@pytest.mark.parametrize(
    ("request_name", "error", "kind"),
    [
        ("info", ConnectionRefusedError("refused"), StorageError),
        ("info", PermissionError("Access Denied"), CubeflowError),
        ("pipe_file", OSError(28, "No space left on device"), StorageError),
    ],
)
def test_only_a_failure_that_may_pass_is_a_storage_error(hdu, monkeypatch, request_name, error, kind):
    monkeypatch.setattr(MemoryFileSystem, request_name, Mock(side_effect=error))
    with dask.config.set({"cubeflow.storage-timeout": 0}), pytest.raises(CubeflowError) as raised:
        cubeflow.convert(hdu, "memory://failing/a.zarr")
    assert raised.type is kind


def test_a_file_of_no_known_version_is_the_same_within_one_run_only(monkeypatch):
    monkeypatch.setattr(MemoryFileSystem, "info", lambda *_, **__: {"size": 1, "type": "file"})
    first, second = Location("memory://other"), Location("memory://other")
    assert (first / "a").stamp() == (first / "a").stamp() != (second / "a").stamp()


@pytest.mark.parametrize("command", ["simulate -o {0}", "roc cube.fits {0} -o out"])
def test_a_url_where_a_path_is_needed_is_refused_and_not_repeated(cli, command):
    code, _, errors = cli(command.format("memory://bucket/x?signature=SECRET"))
    assert code == 2
    assert "not a URL" in errors
    assert "SECRET" not in errors


@pytest.mark.parametrize("array", ["radio/data", "optical/data", "optical/variance"])
@pytest.mark.parametrize("plane", [0, 40])
def test_a_search_notices_one_wrong_bit_in_a_store_on_a_server(array, plane):
    domain, name = array.split("/")
    simulate = cubeflow.simulate_cube if domain == "radio" else cubeflow.simulate_field
    cubeflow.convert(simulate((384, 70, 70), 2)[0], ROOT / "a.zarr")
    chunk = ROOT / f"a.zarr/{name}/c/4/1/0"
    data = bytearray(chunk.read_bytes())
    assert len(data) == 4 * 64**3 + 4
    data[4 * 64**2 * plane] ^= 1
    chunk.write_bytes(bytes(data))
    small_tiles = dask.config.set({"cubeflow.task-memory": "4MB"}, scheduler="sync")
    with small_tiles, pytest.raises(cubeflow.InputError, match=rf"chunk \(4, 1, 0\) of {name} is truncated"):
        cubeflow.find(f"{ROOT}/a.zarr", f"{ROOT}/run", progress=False)
    assert not any("checkpoints/" in each for each in (ROOT / "run").tree())
