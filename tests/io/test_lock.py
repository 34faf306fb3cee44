"""Two runs on one folder, and what is removed from it. tests/integration has real PID namespaces."""

import errno
import json
import os
import subprocess
from pathlib import Path

import dask
import psutil
import pytest

from cubeflow import StorageError
from cubeflow.io.storage import lock
from cubeflow.io.storage.journal import Journal, discard
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.lock import locked

CLAIM = f".lock-{'0' * 32}"


@pytest.fixture
def run(tmp_path):
    with dask.config.set({"cubeflow.lease": "1s"}):
        yield Location(tmp_path / "run")


@pytest.fixture
def unused_pid():
    with subprocess.Popen(["true"]) as process:
        return process.pid


def rewrite(run, **changes):
    """Make the one claim in a folder look like another process's, and give its text."""
    (file,) = Path(run).glob(".lock-" + "?" * 32)
    file.write_text(text := json.dumps(json.loads(file.read_text()) | changes))
    return text


def leave_claim(run, **changes):
    with locked(run):
        text = rewrite(run, **changes)
    Path(run, CLAIM).write_text(text)


def test_a_suspended_run_on_this_machine_keeps_its_folder(run):
    leave_claim(run, pid=os.getppid(), started=psutil.Process().parent().create_time())
    with pytest.raises(StorageError, match=f"process {os.getppid()}"), locked(run):
        pass
    assert run.names() == [CLAIM]


@pytest.mark.parametrize("pid_space", [["another container"], None])
@pytest.mark.parametrize("is_pid_taken", [False, True])
def test_a_live_run_whose_pid_means_nothing_here_keeps_its_folder(run, unused_pid, pid_space, is_pid_taken):
    with locked(run) as check:
        rewrite(run, pid=os.getppid() if is_pid_taken else unused_pid, started=0, pid_space=pid_space)
        with pytest.raises(StorageError, match="in use"), locked(run):
            pass
        check()


def test_a_dead_run_on_this_machine_is_not_waited_for(run, unused_pid, monkeypatch):
    leave_claim(run, pid=unused_pid)
    monkeypatch.setattr(lock, "_has_heartbeat", None)
    with locked(run):
        assert CLAIM not in run.names()


@pytest.mark.parametrize("changes", [{"host": "another-node", "pid_space": None}, {"started": 0}])
def test_a_silent_claim_lapses(run, changes):
    leave_claim(run, pid=os.getppid(), **changes)
    with locked(run):
        assert CLAIM not in run.names()


def test_a_beat_replaced_under_an_nfs_client_is_a_sign_of_life(run, monkeypatch):
    def read(place, read=Location.read_bytes):
        if place.endswith(".beat"):
            raise OSError(errno.ESTALE, "Stale file handle")
        return read(place)

    leave_claim(run, host="another-node", pid_space=None)
    monkeypatch.setattr(Location, "read_bytes", read)
    with pytest.raises(StorageError, match="in use"), locked(run):
        pass


def test_a_lost_claim_is_noticed_though_nfs_caches_its_attributes(run, monkeypatch):
    monkeypatch.setattr(Location, "info", lambda _: {"type": "file"})
    with locked(run) as check, pytest.raises(StorageError, match="took the folder over"):
        next(Path(run).glob(".lock-" + "?" * 32)).unlink()
        check()


@pytest.mark.parametrize("is_local", [True, False])
@pytest.mark.parametrize("name", [".lock-notes", ".lock-old/a", ".checkpoints", ".checkpoints/.partial/a"])
def test_a_users_file_with_a_similar_name_is_kept(run, name, is_local):
    run = run if is_local else Location(f"memory:/{run}")
    (run / name).write_bytes(b"mine")
    with locked(run):
        discard(run / ".checkpoints")
    assert (run / name).read_bytes() == b"mine"
    run.remove()


def test_a_link_to_a_folder_for_checkpoints_is_kept(run, tmp_path):
    (tmp_path / "scratch").mkdir(), Path(run).mkdir()
    Path(run, ".checkpoints").symlink_to(tmp_path / "scratch")
    journal = Journal(run / ".checkpoints", {})
    journal.record("0" * 32, "task", 1), journal.flush()
    assert list((tmp_path / "scratch").iterdir())
    discard(run / ".checkpoints")
    assert Path(run, ".checkpoints").is_symlink() and not list((tmp_path / "scratch").iterdir())
