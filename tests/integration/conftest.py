"""A simulated cube, its catalogue, and real servers. Run these tests with `make integration`."""

import itertools
import os
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

import dask
import fsspec
import pytest
from astropy.io import fits
from parts import CUBEFLOW, DASK, Process, until

import cubeflow

S3_PORT = 9000
KEYS = {
    "AWS_ACCESS_KEY_ID": "survey-user",
    "AWS_SECRET_ACCESS_KEY": "key-for-these-tests-only",
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
SERVICES = [
    f"{name}-scheduler.survey{ending}"
    for name in ("cubeflow", "cubeflow-find", "notebook")
    for ending in ("", ".svc.cluster.local")
]


@pytest.fixture(scope="session", autouse=True)
def isolation(tmp_path_factory):
    """A machine called localhost, on which Kubernetes' service names lead to loopback."""
    if not os.environ.get("CUBEFLOW_ISOLATED"):
        pytest.exit("run these tests with tests/integration/run, which keeps them from the machine", 2)
    home = tmp_path_factory.mktemp("home")
    (home / "hosts").write_text(f"127.0.0.1 localhost {' '.join(SERVICES)}\n")
    subprocess.run(["mount", "--bind", home / "hosts", "/etc/hosts"], check=True)
    socket.sethostname("localhost")
    for name in [name for name in os.environ if name.upper().startswith("AWS_") or "PROXY" in name.upper()]:
        del os.environ[name]
    # Tiles this small make a large cube of a small one.
    os.environ.update(KEYS, HOME=str(home), DASK_CUBEFLOW__TASK_MEMORY="8MB", DASK_CUBEFLOW__COPY_ABOVE="0")
    dask.config.refresh()


@pytest.fixture(scope="session")
def cube(tmp_path_factory):
    path = tmp_path_factory.mktemp("cube") / "field.fits"
    cube, _ = cubeflow.simulate_cube((260, 132, 136), 7, flux_range=(100, 900), seed=3, continuum=1)
    fits.writeto(path, cube.values, cube.cubeflow.header)
    return path


@pytest.fixture(scope="session")
def expected(cube):
    """From threads, with the whole cube in memory as one tile."""
    with dask.config.set({"cubeflow.task-memory": "400MB"}):
        catalog = cubeflow.find(cube, progress=False).catalog
    assert len(catalog) >= 5
    return catalog


def _starter(tmp_path_factory):
    started, numbers = [], itertools.count()

    def start(*command, **environment):
        name = f"{Path(command[0]).name}-{next(numbers)}-"
        started.append(Process(tmp_path_factory.mktemp(name), command, **environment))
        return started[-1]

    yield start
    for process in reversed(started):
        process.kill()


@pytest.fixture
def start(tmp_path_factory):
    """Starts a process that is killed after the test."""
    yield from _starter(tmp_path_factory)


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Starts a process that is killed after the module."""
    yield from _starter(tmp_path_factory)


@pytest.fixture
def find(start):
    return lambda *arguments, **environment: start(
        *CUBEFLOW, "find", *arguments, "--no-progress", **environment
    )


class Minio(Process):
    def start(self):
        super().start()
        until(self._is_ready, "MinIO")

    def _is_ready(self):
        assert self.runs, self.log
        with suppress(OSError), urllib.request.urlopen(f"{KEYS['AWS_ENDPOINT_URL']}/minio/health/cluster"):
            return True


@pytest.fixture(scope="session")
def s3(tmp_path_factory, cube):
    """A server that holds s3://survey/field.fits."""
    server = Minio(
        tmp_path_factory.mktemp("minio"),
        ["minio", "server", "--quiet", "--address", f"127.0.0.1:{S3_PORT}", "data"],
        MINIO_ROOT_USER=KEYS["AWS_ACCESS_KEY_ID"],
        MINIO_ROOT_PASSWORD=KEYS["AWS_SECRET_ACCESS_KEY"],
        MINIO_UPDATE="off",
        MINIO_CALLHOME_ENABLE="off",
        MINIO_BROWSER="off",
        MINIO_CI_CD="on",
    )
    filesystem = fsspec.filesystem("s3")
    filesystem.mkdir("survey")
    filesystem.put_file(cube, "survey/field.fits")
    yield server
    server.kill()


@pytest.fixture(scope="module")
def workers(serve, cube):
    """`dask scheduler` at tcp://127.0.0.1:8700. Gives a function that adds a worker, blind to `cube`."""
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    serve(*DASK, "scheduler", "--port", 8700, *quiet).serving(8700)
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', cube.parent]
    worker = [*DASK, "worker", "tcp://127.0.0.1:8700", "--nthreads", 1, "--no-nanny", *quiet]
    return lambda **environment: serve(*hidden, *worker, **environment)
