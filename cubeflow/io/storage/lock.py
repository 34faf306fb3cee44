"""One writer to a folder, on any filesystem, with nothing to clean up after a kill.

A writer leaves a claim and then looks for others, so of two that start together, at least one sees the
other. A claim lapses when its process is gone, or when its heartbeat stops. No clocks are compared.
"""

import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from cubeflow.core.errors import StorageError
from cubeflow.engine.execute import seconds
from cubeflow.io.storage.location import Location

log = logging.getLogger("cubeflow")
LOCK, _BEAT = ".lock-", ".beat"
_BEATS_A_LEASE = 10


@contextmanager
def locked(folder: Location) -> Iterator[Callable[[], None]]:
    """Hold a folder. Gives a function that raises if another run has since taken it over."""
    claim, stop, lease = folder / f"{LOCK}{uuid.uuid4().hex}", threading.Event(), seconds("lease", "30s")
    beat = claim.with_ending(_BEAT)

    def keep_beating() -> None:
        while not stop.wait(lease / _BEATS_A_LEASE):
            with suppress(OSError):
                beat.write_bytes(uuid.uuid4().bytes)

    def check() -> None:
        if not claim.exists():
            raise StorageError(f"{folder}: another run took the folder over while this one was stalled")

    owner = {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}
    claim.write_bytes(json.dumps(owner).encode())
    heart = threading.Thread(target=keep_beating, name="cubeflow-lock", daemon=True)
    heart.start()
    try:
        for name in sorted({each.removesuffix(_BEAT) for each in folder.names() if each.startswith(LOCK)}):
            if (other := folder / name) != claim:
                _remove_if_lapsed(folder, other, lease)
        yield check
    finally:
        stop.set()
        heart.join()
        with suppress(OSError):
            claim.remove()
            beat.remove()


def _remove_if_lapsed(folder: Location, claim: Location, lease: float) -> None:
    """Remove a claim that has lapsed, or raise."""
    try:
        owner = json.loads(claim.read_bytes())
        host, pid, started = str(owner["host"]), int(owner["pid"]), float(owner["started"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        alive = False
    else:
        is_visible = host == socket.gethostname() and (pid != os.getpid() or not _is_running(pid, started))
        alive = _is_running(pid, started) if is_visible else _has_heartbeat(claim, host, lease)
    if alive:
        raise StorageError(f"{folder} is in use by another run (process {pid} on {host})")
    claim.remove()
    claim.with_ending(_BEAT).remove()


def _is_running(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False


def _has_heartbeat(claim: Location, host: str, lease: float) -> bool:
    def beat() -> bytes | None:
        with suppress(FileNotFoundError):
            return claim.with_ending(_BEAT).read_bytes()
        return None

    log.info("waiting up to %.0f s to see whether the run on %s is still alive", lease, host)
    first, deadline = beat(), time.monotonic() + lease
    while time.monotonic() < deadline and claim.exists():
        if beat() not in (first, None):
            return True
        time.sleep(lease / _BEATS_A_LEASE / 4)
    return False
