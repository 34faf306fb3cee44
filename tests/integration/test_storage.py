"""Object storage, and workers that share no disk with the client."""

import gzip
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from conftest import KEYS
from distributed import Client, LocalCluster
from parts import assert_same, catalog_in, until

import cubeflow
from cubeflow import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import Backoff

ADDRESS, FIELD = "tcp://127.0.0.1:8700", "s3://survey/field.fits"


@pytest.fixture(scope="module")
def pair(workers):
    started = [workers(), workers()]
    with Client(ADDRESS, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        yield client, started


def test_local_processes(cube, expected, tmp_path):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        assert_same(cubeflow.find(cube, tmp_path, tile=(150, 100, 70), progress=False).catalog, expected)


def test_separate_workers_over_s3(s3, pair, find, expected):
    log = find(FIELD, "-o", "s3://survey/workers", "--scheduler", ADDRESS).wait()
    run = Location("s3://survey/workers")
    assert_same(catalog_in(run), expected)
    record = (run / "run.json").read_bytes().decode()
    assert set(run.names()) == {"run.json", "cube.zarr", *json.loads(record)["files"]}
    assert (json.loads(record)["input"]["path"], json.loads(record)["store"]) == (FIELD, run / "cube.zarr")
    written = log + record + (run / "cube.zarr/zarr.json").read_bytes().decode() + pair[1][0].log
    assert KEYS["AWS_SECRET_ACCESS_KEY"] not in written and KEYS["AWS_ACCESS_KEY_ID"] not in written
    stages = pair[0].run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert {"convert", "continuum", "noise", "search", "classifier", "mask", "measure"} <= set(stages)


def test_a_store_on_s3_is_plain_zarr_and_can_replace_itself(s3, cube):
    data = fits.getdata(cube)[:70]
    stored = cubeflow.convert(cubeflow.open_cube(FIELD)[:70], "s3://survey/a.zarr")
    np.testing.assert_array_equal(stored[3:, 100:, 7:150].values, data[3:, 100:, 7:150])
    stored = cubeflow.convert(stored * 2, "s3://survey/a.zarr", overwrite=True)
    np.testing.assert_array_equal(xr.open_zarr("s3://survey/a.zarr", consolidated=False)["data"], 2 * data)
    assert "a.zarr.partial" not in Location("s3://survey").names()
    (Location("s3://survey/a.zarr") / "data/c/1/0/1").write_bytes(b"short")
    with pytest.raises(CubeflowError, match=r"chunk \(1, 0, 1\) of data is truncated"):
        stored[40:].compute()


def test_compressed_files_on_s3(s3, cube, tmp_path):
    data, header = fits.getdata(cube, header=True)
    fits.writeto(tmp_path / "a", data[:9], header)
    tiled = fits.CompImageHDU(data[:9], header, compression_type="GZIP_1", quantize_level=0)
    tiled.writeto(tmp_path / "b")
    Location("s3://survey/a.fits.gz").write_bytes(gzip.compress((tmp_path / "a").read_bytes(), 1))
    Location("s3://survey/b.fits.fz").write_bytes((tmp_path / "b").read_bytes())
    for name in ("a.fits.gz", "b.fits.fz"):
        np.testing.assert_array_equal(cubeflow.open_cube(f"s3://survey/{name}")[2:, 5:], data[2:9, 5:])


def test_a_signed_url_stays_secret(s3, find, expected, tmp_path):
    signed = fsspec.filesystem("s3").sign("survey/field.fits", expiration=600)
    log = find(signed, "-o", tmp_path).wait()
    assert_same(catalog_in(tmp_path), expected)
    with pytest.raises(CubeflowError) as refusal:
        cubeflow.open_cube(signed, hdu=3)
    written = log + str(refusal.value) + "".join(file.read_text() for file in tmp_path.rglob("*.json"))
    assert "9000/survey/field.fits" in written
    assert "Signature" not in written and KEYS["AWS_ACCESS_KEY_ID"] not in written


def test_mistakes_with_s3_are_named(s3, cube, find):
    with pytest.raises(CubeflowError, match=r"s3://survey/none\.fits: no such file"):
        cubeflow.open_cube("s3://survey/none.fits")
    for command in (cubeflow.find, cubeflow.plan):
        for places in ({"output": "s3://no-bucket/a"}, {"store": "s3://no-bucket/a"}):
            with pytest.raises(CubeflowError, match=r"s3://no-bucket/a: cannot write.*bucket does not exist"):
                command(cube, **places)
        with pytest.raises(CubeflowError, match="cannot hold //"):
            command(cube, "s3://survey//run")
    log = find(FIELD, "-o", "run", AWS_SECRET_ACCESS_KEY="a-wrong-key").wait(code=1)
    cause = "Forbidden; check the keys, on any workers too"
    assert log == f"cubeflow: error: {FIELD}: cannot read it ({cause})\n"
    log = find(cube, "-o", "s3://survey/run", AWS_SECRET_ACCESS_KEY="a-wrong-key").wait(code=1)
    assert log.startswith("cubeflow: error: s3://survey/run") and cause in log


@pytest.mark.parametrize("code", ["ExpiredToken", "InvalidToken", "TokenRefreshRequired"])
def test_an_expired_token_is_named_at_once_and_a_new_one_is_used(cube, monkeypatch, tmp_path, code):
    """A real token lasts too long for a test, so this server stands in, and answers as Amazon's does."""
    content, valid = cube.read_bytes(), ["first"]

    class Server(BaseHTTPRequestHandler):
        def do_GET(self):
            first, last = map(int, self.headers.get("Range", f"bytes=0-{len(content)}")[6:].split("-"))
            status, body = 200, content[first : last + 1]
            if self.headers["X-Amz-Security-Token"] not in valid:
                status, body = (
                    400,
                    f"<Error><Code>{code}</Code><Message>Expired</Message></Error>".encode(),
                )
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", '"1"')
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

        do_HEAD = do_GET

    def write_keys(token):
        keys = f"aws_access_key_id=a\naws_secret_access_key=b\naws_session_token={token}"
        (tmp_path / "keys").write_text(f"[default]\n{keys}\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
        monkeypatch.setattr(Backoff, "wait", None)
        write_keys("first")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "keys"))
        monkeypatch.delenv("AWS_ACCESS_KEY_ID"), monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        opened = cubeflow.open_cube(FIELD)
        valid[:] = ["second"]
        with pytest.raises(CubeflowError, match="expired token; check the keys"):
            cubeflow.open_cube(FIELD)
        with pytest.raises(CubeflowError, match="Expired; check the keys"):
            opened[3].compute()
        write_keys("second")
        np.testing.assert_array_equal(opened[3], fits.getdata(cube)[3])
        server.shutdown()


def test_a_changed_object_is_not_taken_for_the_old_one(s3, cube, tmp_path):
    data, header = fits.getdata(cube, header=True)
    for scale in (1, 2):
        fits.writeto(tmp_path / "a", scale * data[:96], header, overwrite=True)
        Location("s3://survey/changing.fits").write_bytes((tmp_path / "a").read_bytes())
        result = cubeflow.find("s3://survey/changing.fits", "s3://survey/changing", overwrite=True)
        np.testing.assert_array_equal(result.cube[5].values, scale * data[5])


def test_a_path_that_workers_cannot_see_is_named(s3, pair, cube):
    for source, output in ((cube, "s3://survey/unseen"), (FIELD, cube.parent / "run")):
        with pytest.raises(CubeflowError, match="share no disk with the client"):
            cubeflow.find(source, output, scheduler=ADDRESS, progress=False)


def test_files_are_written_where_workers_cannot_see(s3, pair, cube):
    with Client(ADDRESS):
        result = cubeflow.find(FIELD, "s3://survey/products", progress=False)
        products = cubeflow.write_products(result, cube.parent / "products", progress=False)
        copy = cubeflow.write_fits(result.cube, cube.parent / "copy.fits")
    assert len(list((products / "sources").iterdir())) == len(result.catalog)
    np.testing.assert_array_equal(fits.getdata(copy), fits.getdata(cube))


def test_a_worker_killed(s3, pair, workers, find, expected):
    client, started = pair
    run = find(FIELD, "-o", "s3://survey/killed-worker", "--scheduler", ADDRESS)
    for stage, victim in zip(("convert", "search"), started, strict=True):

        def is_at_work(stage=stage, victim=victim):
            assert run.runs, run.log
            tasks = [
                key for address, keys in client.processing().items() if address in victim.log for key in keys
            ]
            return any(stage in str(key) for key in tasks)

        until(is_at_work, stage)
        victim.kill()
        if stage == "search":  # none is left for a while
            started[:] = [workers()]
            break
    run.wait()
    assert_same(catalog_in("s3://survey/killed-worker"), expected)


@pytest.mark.parametrize("differs", ["version", "code"])
def test_another_cubeflow_is_refused(s3, pair, workers, tmp_path, differs):
    client, started = pair
    while started:
        started.pop().kill()
    until(lambda: not client.nthreads(), "the workers to leave")
    shutil.copytree(Path(cubeflow.__file__).parent, tmp_path / "cubeflow")
    (tmp_path / "cubeflow/more.py").write_text("MORE = 1")
    message = "has other cubeflow code"
    if differs == "version":
        (tmp_path / "cubeflow-9.0.dist-info").mkdir()
        (tmp_path / "cubeflow-9.0.dist-info/METADATA").write_text("Name: cubeflow\nVersion: 9.0\n")
        message = r"worker at tcp://127\S+ has cubeflow 9\.0, and this client"
    started.append(workers(PYTHONPATH=str(tmp_path)))
    with pytest.raises(CubeflowError, match=message):
        cubeflow.find(FIELD, scheduler=ADDRESS, progress=False)
