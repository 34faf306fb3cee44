"""Processes, and what the tests ask of them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
from astropy.table import Table

from cubeflow.io.storage.location import Location

DASK = [sys.executable, "-m", "dask"]
CUBEFLOW = [sys.executable, "-m", "cubeflow"]


def until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.02)
    return value


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    """A command in a folder of its own, with its output in a file there."""

    def __init__(self, folder, command, **environment):
        folder.mkdir(exist_ok=True)
        self.folder, self.command, self.environment = folder, [str(each) for each in command], environment
        self.start()

    def start(self):
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    @property
    def runs(self):
        return self.process.poll() is None

    def serving(self, port):
        until(lambda: listens(port) or not self.runs, f"{self.command[0]} to listen")
        assert self.runs, self.log
        return self

    def wait(self, code=0):
        """Its output, once it has ended as expected."""
        until(lambda: not self.runs, f"{self.command} to end", 240)
        assert self.process.returncode == code, self.log
        return self.log

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def catalog_in(run):
    return Table.read((Location(run) / "catalog.ecsv").read_bytes().decode(), format="ascii.ecsv")


def assert_same(found, expected):
    """The same rows in the same order, in every column."""
    assert found.colnames == expected.colnames and len(found) == len(expected)
    for name in expected.colnames:
        if expected[name].dtype.kind == "f":
            ours, theirs = (np.ma.filled(table[name], np.nan) for table in (found, expected))
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6, err_msg=name)
        else:
            assert found[name].tolist() == expected[name].tolist(), name
