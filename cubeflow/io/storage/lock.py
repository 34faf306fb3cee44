"""One writer to a folder, on any filesystem, with nothing to clean up after a kill.

A writer leaves a claim and then looks for others, so of two that start together, at least one sees the
other. A claim lapses when its process is known to be gone, or when its heartbeat stops. No clocks are
compared. Claims are looked for by listing the folder: NFS asks its server when a folder is opened, but may
answer `stat`, or say that a file is missing, from a cache that is a minute old.
"""

import errno
import json
import logging
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from cubeflow.core.errors import StorageError
from cubeflow.engine.execute import seconds
from cubeflow.io.storage.location import LOCK, Location

log = logging.getLogger("cubeflow")
_BEAT = ".beat"
_CLAIM = re.compile(rf"\{LOCK}[0-9a-f]{{32}}")
_BEATS_A_LEASE = 10


@contextmanager
def locked(folder: Location) -> Iterator[Callable[[], None]]:
    """Hold a folder. Gives a function that raises if another run has since taken it over."""
    name, stop, lease = f"{LOCK}{uuid.uuid4().hex}", threading.Event(), seconds("lease", "30s")
    claim = folder / name
    beat = claim.with_ending(_BEAT)

    def keep_beating() -> None:
        while not stop.wait(lease / _BEATS_A_LEASE):
            with suppress(OSError):
                beat.write_bytes(uuid.uuid4().bytes)

    def check() -> None:
        if name not in folder.names():
            raise StorageError(f"{folder}: another run took the folder over while this one was stalled")

    owner = {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}
    claim.write_bytes(json.dumps(owner | {"pid_space": _pid_space()}).encode())
    heart = threading.Thread(target=keep_beating, name="cubeflow-lock", daemon=True)
    heart.start()
    try:
        for other in sorted({each.removesuffix(_BEAT) for each in folder.names()} - {name}):
            if _CLAIM.fullmatch(other):
                _remove_if_lapsed(folder, other, lease)
        yield check
    finally:
        stop.set()
        heart.join()
        with suppress(OSError):
            claim.remove()
            beat.remove()


def _remove_if_lapsed(folder: Location, name: str, lease: float) -> None:
    """Remove a claim that has lapsed, or raise."""
    claim = folder / name
    try:
        owner = json.loads(claim.read_bytes())
        host, pid, started = str(owner["host"]), int(owner["pid"]), float(owner["started"])
    except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError):
        if not re.fullmatch(r"[0-9a-f]{32}", name.removeprefix(LOCK)):
            return  # a user's file
        is_alive = False
    else:
        start = _start_time(pid) if host == socket.gethostname() else None
        if start is None and owner.get("pid_space") == _pid_space():
            is_alive = False
        elif start is not None and abs(start - started) < 2 and pid != os.getpid():
            is_alive = True  # even if it is suspended
        else:
            log.info("waiting up to %.0f s to see whether the run on %s is still alive", lease, host)
            is_alive = _has_heartbeat(folder, name, lease)
    if is_alive:
        raise StorageError(f"{folder} is in use by another run (process {pid} on {host})")
    claim.remove()
    claim.with_ending(_BEAT).remove()


def _pid_space() -> list[str | int]:
    """Equal for two processes only if each can see the other's pid.

    Containers share a host name but not their pids, and /proc may hide those of other users.
    """
    space: list[str | int] = [socket.gethostname(), os.getuid()]
    with suppress(OSError):  # only Linux has these
        space.append(Path("/proc/self/ns/pid").stat().st_ino)
        space.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return space


def _start_time(pid: int) -> float | None:
    """Of the process with this pid; None if there is none."""
    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else process.create_time()
    except (psutil.Error, ValueError):
        return None


def _has_heartbeat(folder: Location, name: str, lease: float) -> bool:
    beats, deadline = list[bytes](), time.monotonic() + lease
    while time.monotonic() < deadline and name in folder.names():
        try:
            beats.append((folder / f"{name}{_BEAT}").read_bytes())
        except FileNotFoundError:
            beats = beats or [b""]  # so that a first beat counts as a change
        except OSError as error:
            if error.errno == errno.ESTALE:  # on NFS, the next beat replaced the file as it was read
                return True
            raise
        if beats[-1] != beats[0]:
            return True
        time.sleep(lease / _BEATS_A_LEASE / 4)
    return False
