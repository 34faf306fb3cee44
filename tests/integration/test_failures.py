"""Kills, outages and a full disk leave the same catalogue."""

import random
import signal
import subprocess
import sys
import time

import pytest
from parts import assert_same, catalog_in, until

import cubeflow
from cubeflow import CubeflowError
from cubeflow.io.storage.location import Location

FIELD = "s3://survey/field.fits"


def claims(run):
    return {name for name in Location(run).names() if name.startswith(".lock") and not name.endswith(".beat")}


def begun(find, source, run):
    """A search that has just taken its folder."""
    before, process = claims(run), find(source, "-o", run)
    until(lambda: claims(run) - before or not process.runs, "the run to begin")
    return process


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_killed_at_five_random_moments(s3, cube, find, expected, tmp_path, place):
    source, parent = (cube, Location(tmp_path)) if place == "disk" else (FIELD, Location("s3://survey/kills"))
    process, started = begun(find, source, parent / "0"), time.monotonic()
    until(lambda: (parent / "0/catalog.ecsv").exists() or not process.runs, "a whole run")
    length, rng, logs, kills, number = time.monotonic() - started, random.Random(place), "", 0, 1
    while kills < 5:
        run = parent / str(number)
        process = begun(find, source, run)
        time.sleep(rng.uniform(0.1, 0.7) * length)
        process.kill()
        logs += process.log
        if (run / "catalog.ecsv").exists():
            assert_same(catalog_in(run), expected)
            number += 1
        else:
            assert process.process.returncode < 0, process.log
            kills += 1
    logs += find(source, "-o", run).wait()
    assert_same(catalog_in(run), expected)
    assert "resuming" in logs
    assert not [name for name in run.names() if name.startswith(".")]


def test_the_s3_server_restarted(s3, find, expected):
    run = Location("s3://survey/outage")
    process = begun(find, FIELD, run)
    for sign in ("cube.zarr/data/c", ".checkpoints"):
        until((run / sign).names, sign)
        s3.kill()
        time.sleep(3)
        assert process.runs, process.log
        s3.start()
    process.wait()
    assert_same(catalog_in(run), expected)


def test_a_full_disk(cube, find, expected, tmp_path):
    def mount(*options):
        subprocess.run(["mount", "-t", "tmpfs", "-o", ",".join(options), "none", tmp_path], check=True)

    mount("size=10m")
    # Unless a store is asked for, a cube with no room for its copy is searched in place.
    log = find(cube, "-o", tmp_path / "run", "--store", tmp_path / "run/cube.zarr").wait(code=1)
    assert "cannot write the store (No space left on device)" in log.splitlines()[-1]
    with pytest.raises(CubeflowError, match="incomplete"):
        cubeflow.open_cube(tmp_path / "run/cube.zarr")
    # Room for the store, and for nothing after it.
    whole = cubeflow.convert(cube, tmp_path.with_name("whole.zarr"))
    files = [file for file in tmp_path.with_name("whole.zarr").rglob("*") if file.is_file()]
    mount("remount", f"size={sum(-(-file.stat().st_size // 4096) for file in files) * 4 + 64}k")
    log = find(cube, "-o", tmp_path / "run").wait(code=1)
    assert "resuming convert" in log and "cannot write a checkpoint (No space left" in log.splitlines()[-1]
    assert cubeflow.open_cube(tmp_path / "run/cube.zarr").equals(whole)
    mount("remount", "size=100m")
    find(cube, "-o", tmp_path / "run").wait()
    assert_same(catalog_in(tmp_path / "run"), expected)


def test_two_runs_on_one_folder(s3, find, expected):
    run = "s3://survey/shared"
    first = begun(find, FIELD, run)
    first.process.send_signal(signal.SIGSTOP)  # or on a busy machine it may end before the second begins
    with pytest.raises(CubeflowError, match=f"in use by another run .process {first.process.pid}"):
        cubeflow.find(FIELD, run, beam=12, overwrite=True)
    first.process.send_signal(signal.SIGCONT)
    first.wait()
    assert_same(catalog_in(run), expected)


@pytest.mark.parametrize("is_holder_inside", [True, False])
def test_a_run_in_another_pid_namespace_keeps_its_folder(start, tmp_path, is_holder_inside):
    hold = f"""import time
from cubeflow.io.storage.lock import Location, locked
with locked(Location("{tmp_path}")):
    print("held", flush=True)
    time.sleep(60)
"""
    plain = [sys.executable, "-c", hold]
    commands = [["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *plain], plain]
    first, second = commands if is_holder_inside else commands[::-1]
    holder = start(*first)
    until(lambda: "held" in holder.log, "the claim")
    assert "is in use by another run" in start(*second).wait(code=1)
