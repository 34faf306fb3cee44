"""How a search scales to the challenge's 5851 x 5851 x 6668 cube. Every cube here is simulated.

python tests/benchmarks/scale.py graph       the challenge's graphs: time, tasks and memory
python tests/benchmarks/scale.py large       memory and rate on a lazy 40 GB cube, beside a small one
python tests/benchmarks/scale.py workers     two workers against one on that cube; needs two idle cores
python tests/benchmarks/scale.py client      what the client's memory grows by, with and without sources
python tests/benchmarks/scale.py cold        a FITS file that outgrows the memory, beside the time to read it
python tests/benchmarks/scale.py project     costs measured here, projected to 16, 128 and 1,024 cores
"""

import argparse
import collections
import logging
import math
import os
import sys
import tempfile
import threading
import time
import tracemalloc
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import psutil
from distributed import Client, LocalCluster

import cubeflow
from cubeflow.core.boxes import Box
from cubeflow.engine import stages
from cubeflow.engine.graph import MOST_TASKS, Voxels
from cubeflow.engine.readers import BlockReader
from cubeflow.io.fits.writer import write_fits
from cubeflow.io.storage.location import Location
from cubeflow.run.job import Job
from cubeflow.run.plan import planned_stages

CHALLENGE, SMALL = (6668, 5851, 5851), (6668, 384, 384)
CLIENT_SIDES = (576, 1152)  # the client's costs are what the larger cube adds to the smaller's
SIMULATING = []  # CPU seconds
SOURCE_STAGES = ("classifier", "mask", "deblend", "regressor", "measure")


def sky(shape, sources="sky"):
    return cubeflow.simulate_cube(shape, sources, seed=1)[0]


@contextmanager
def peak_memory():
    """Gives a list whose item becomes the peak resident memory in GB."""
    peak, done, process = [0], threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.02):
            peak[0] = max(peak[0], process.memory_info().rss / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    yield peak
    done.set()


def processes(count):
    quiet = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    quiet |= {"host": "127.0.0.1", "silence_logs": logging.ERROR}
    return LocalCluster(n_workers=count, threads_per_worker=1, **quiet)


def warm_up(**options):
    cubeflow.find(cubeflow.simulate_cube((200, 100, 100), 3)[0], progress=False, **options)


def graph(_):
    warm_up()
    idle = psutil.Process().memory_info().rss / 1e9
    with peak_memory() as peak:
        started = time.process_time()
        job = Job.of(cubeflow.simulate_cube(CHALLENGE, 0)[0], None, "never-written.zarr", None, {})
        built = planned_stages(job)
        seconds = time.process_time() - started
    for label, stage in built.items():
        print(f"{label:<10}{stage.tasks:7,} tasks")
    passes = sum(stage.tasks for stage in built.values())
    print(f"all       {passes:7,} tasks, built in {seconds:.1f} CPU s and {peak[0] - idle:.2f} GB")
    print(
        f"with one round of each stage around sources, at most {passes + len(SOURCE_STAGES) * MOST_TASKS:,}"
    )


class Repeated(BlockReader):
    """A stored simulation, side by side with itself. Drawing 40 GB afresh for each stage takes far longer."""

    def __init__(self, block, shape):
        self.block, self.shape = Voxels.of(block.data).reader, shape

    def read(self, box, chunks):
        started, values = time.thread_time(), np.empty(box.shape, self.dtype)
        for _, cell in box.cells(self.block.shape):
            part = cell.clip(box)
            values[part.within(box)] = self.block.read(Box.of(*np.subtract(part, cell.start)), chunks)
        sys.modules["__main__"].SIMULATING.append(time.thread_time() - started)  # not a pickled copy
        return values


def stored_block(folder, sources="sky"):
    """As wide as a patch of the background, in which noise that repeated itself would be a fringe."""
    return cubeflow.convert(sky((SMALL[0], 192, 512), sources), Path(folder, "block.zarr"))


def repeated(block, shape):
    cube = cubeflow.simulate_cube(shape, 0)[0]
    return cube.copy(data=Voxels(Repeated(block, shape)).lazy("simulate", cube.data.chunksize))


def lazy_search(block, shape):
    """CPU seconds a billion voxels, less those spent in making the voxels."""
    cube = repeated(block, shape)
    SIMULATING.clear()
    started = time.process_time()
    with peak_memory() as peak:
        rows = len(cubeflow.find(cube, workers=2, progress=False).catalog)
    cost = (time.process_time() - started - sum(SIMULATING)) / cube.size * 1e9
    print(
        f"{cube.nbytes / 1e9:5.1f} GB: {rows} rows, peak {peak[0]:.2f} GB,",
        f"{1e3 / cost:.0f} Mvoxel a CPU second, beside {sum(SIMULATING):.0f} s of simulation",
        flush=True,
    )
    return cost


def large_shape(arguments):
    side = math.ceil(math.sqrt(arguments.gigabytes * 1e9 / 4 / SMALL[0]))
    return SMALL[0], side, side


def large(arguments):
    warm_up()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        block = stored_block(folder)
        small, wide = lazy_search(block, SMALL), lazy_search(block, large_shape(arguments))
    print(f"the large cube runs at {small / wide:.0%} of the small one's rate")


@contextmanager
def warm_workers(count):
    with processes(count) as cluster, Client(cluster) as client:
        assert len(client.nthreads()) == count
        client.gather([client.submit(warm_up_worker, workers=[at], pure=False) for at in client.nthreads()])
        yield


def workers(arguments):
    warm_up()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        cube = repeated(stored_block(folder), large_shape(arguments))
        seconds = collections.defaultdict(list)
        for count in (1, 2) * arguments.repeats:
            with warm_workers(count):
                started = time.perf_counter()
                cubeflow.find(cube, progress=False)
                seconds[count].append(time.perf_counter() - started)
            print(f"{count} worker processes: {seconds[count][-1]:.1f} s", flush=True)
    print(f"two are {np.median(seconds[1]) / np.median(seconds[2]):.2f} times as fast as one")


def client(arguments):
    """The peak of what Python and NumPy allocate in the process of the client and the scheduler."""
    warm_up()
    for sources in ("sky", 0):
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder, warm_workers(2):
            block, measured = stored_block(folder, sources), []
            for side in CLIENT_SIDES:
                cube = repeated(block, (SMALL[0], side, side))
                tracemalloc.start()
                rows = len(cubeflow.find(cube, progress=False).catalog)
                measured.append((cube.size / 1e9, rows, tracemalloc.get_traced_memory()[1] / 1e6))
                tracemalloc.stop()
                print("{:.1f} Gvoxel, {} rows: {:.0f} MB".format(*measured[-1]), flush=True)
        gigavoxels, _, megabytes = np.diff(measured, axis=0)[0]
        print(f"{megabytes / gigavoxels:.1f} MB more for each Gvoxel")


def uncached(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def cold(arguments):
    """Needs Linux, and twice the cube's size on the disk."""
    warm_up()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        write_fits(repeated(stored_block(folder), large_shape(arguments)), path := Path(folder, "cube.fits"))
        with uncached(path).open("rb", buffering=0) as file:
            started, buffer = time.perf_counter(), bytearray(2**24)
            while file.readinto(buffer):
                pass
        reading = time.perf_counter() - started
        print(f"{path.stat().st_size / 1e9:.1f} GB are read in {reading:.1f} s", flush=True)
        for name, above in (("in place", "1PB"), ("through a store", 0)):
            started = time.perf_counter()
            with dask.config.set({"cubeflow.copy-above": above}), peak_memory() as peak:
                rows = len(cubeflow.find(uncached(path), Path(folder, name), progress=False).catalog)
            seconds = time.perf_counter() - started
            print(
                f"{name}: {seconds:.0f} s, {seconds / reading:.1f} times that; {rows} rows, {peak[0]:.2f} GB"
            )


def warm_up_worker():
    with dask.config.set(scheduler="sync"):
        warm_up()


def nothing(read, box, item):
    return 0


def task_cost():
    """CPU seconds of the client and the scheduler, which share this process, for each task."""
    boxes = Box.whole((MOST_TASKS * 1024, 256, 256)).split((1024, 256, 256))
    with processes(2) as cluster, Client(cluster):
        voxels = Voxels.of(np.zeros((1, 1, 1)))
        voxels.map("nothing", nothing, boxes[:100])
        started = time.process_time()
        voxels.map("nothing", nothing, boxes)
        return (time.process_time() - started) / len(boxes)


def client_cost(block, method):
    """The CPU seconds between the stages, which no worker can share, that each further Gvoxel adds."""
    run_graph, measured = stages.run_graph, []

    def untimed(*arguments):
        started = time.thread_time()
        run_graph(*arguments)
        measured[-1][1] -= time.thread_time() - started

    for side in CLIENT_SIDES:
        cube = repeated(block, (SMALL[0], side, side))
        measured.append([cube.size / 1e9, -time.thread_time()])
        with mock.patch.object(stages, "run_graph", untimed):
            cubeflow.find(cube, method=method, workers=2, progress=False)
        measured[-1][1] += time.thread_time()
    gigavoxels, seconds = np.diff(measured, axis=0)[0]
    return seconds / gigavoxels


def stage_costs(path, method):
    """By stage: CPU seconds, and the bytes and requests to an object store."""
    seconds, fetched, requests = (collections.Counter() for _ in range(3))
    run_graph, read_ranges, current = stages.run_graph, Location.read_ranges, [None]

    def timed(label, *arguments):
        current[0], started = label, time.process_time()
        run_graph(label, *arguments)
        seconds[label] += time.process_time() - started

    def counted(place, ranges):
        fetched[current[0]] += sum(stop - start for _, start, stop in ranges)
        requests[current[0]] += len(ranges)
        return read_ranges(place, ranges)

    warm_up(method=method)
    with mock.patch.object(stages, "run_graph", timed), mock.patch.object(Location, "read_ranges", counted):
        # A store in fsspec's memory is read as one on a server is.
        cubeflow.find(
            path, path.with_suffix(".run"), store="memory://bucket/cube.zarr", method=method, progress=False
        )
    return seconds, fetched, requests


def project(arguments):
    shape = (1667, 768, 768)  # wide enough for tiles to have halos on the sky
    gigavoxels, size = math.prod(shape) / 1e9, 4 * math.prod(shape)
    scale = math.prod(CHALLENGE) / math.prod(shape)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        write_fits(sky(shape), Path(folder, "cube.fits"))
        seconds, fetched, requests = stage_costs(Path(folder, "cube.fits"), arguments.method)
        serial = client_cost(stored_block(folder), arguments.method) * gigavoxels
    fetched["convert"] = 2 * size  # read once, written once
    print("stage        CPU s/Gvoxel   moved/cube  requests/Gvoxel")
    for label, cost in seconds.items():
        moved, asked = fetched[label] / size, requests[label] / gigavoxels
        print(f"{label:<13}{cost / gigavoxels:12.2f}{moved:13.2f}{asked:17.0f}")
    print(f"client       {serial / gigavoxels:12.2f}")
    print(f"search alone {(seconds.total() - seconds['convert'] + serial) / gigavoxels:12.2f}")
    job = Job.of(cubeflow.simulate_cube(CHALLENGE, 0)[0], None, "never-written.zarr", None, {})
    tasks = sum(stage.tasks for stage in planned_stages(job).values()) + len(SOURCE_STAGES) * MOST_TASKS
    each = task_cost()
    moved, work = fetched.total() * scale, seconds.total() * scale
    print(f"scheduler: {each * 1e3:.2f} ms a task, {tasks:,} tasks; {moved / 1e12:.1f} TB moved")
    print(f"A PROJECTION, at {arguments.rate:g} MB/s a core and {arguments.storage:g} GB/s in all; minutes:")
    print("cores  compute  transfer  scheduler  client  total")
    for cores in (16, 128, 1024):
        transfer = moved / min(cores * arguments.rate * 1e6, arguments.storage * 1e9)
        parts = np.array([work / cores, transfer, tasks * each, serial * scale]) / 60
        print(f"{cores:5}" + "".join(f"{each:9.1f}" for each in (*parts, parts.sum())))


def main():
    parts = {part.__name__: part for part in (graph, large, workers, client, cold, project)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--gigabytes", type=float, default=40, help="of the large cube")
    parser.add_argument("--repeats", type=int, default=2, help="of the part `workers`")
    parser.add_argument("--method", default="matched", help="the finder to project")
    parser.add_argument("--folder", help="for temporary files")
    parser.add_argument("--rate", type=float, default=100, help="assumed MB/s from storage to each core")
    parser.add_argument("--storage", type=float, default=20, help="assumed GB/s of the storage in all")
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
