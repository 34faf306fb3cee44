"""The CPU time and the memory of merging 25, 50 and 100 fields of about 1,000 rows, without their cubes.

python -m tests.benchmarks.merging
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import cubeflow
from cubeflow.io.storage.location import Location
from cubeflow.run.folder.files import save

SOURCES, SIDE, HALF_WIDTH = 80_000, 10, 0.57  # on a square of 10 by 10 fields, which lie a degree apart


def make_runs(folder):
    cube, _ = cubeflow.simulate_cube((128, 64, 64), [{"x": 30, "y": 20, "z": 64, "flux": 600}])
    template, rng = cubeflow.find(cube, progress=False).catalog, np.random.default_rng(0)
    ra, dec, freq = rng.uniform([0, 0, 1.2e9], [SIDE, SIDE, 1.4e9], (SOURCES, 3)).T
    for field, (east, north) in enumerate(np.ndindex(SIDE, SIDE)):
        own = np.flatnonzero(np.maximum(abs(ra - east - 0.5), abs(dec - north - 0.5)) < HALF_WIDTH)
        catalog = template[np.zeros(len(own), int)]
        for name, values in {
            "ra": ra[own],
            "dec": dec[own],
            "freq": freq[own],
            "id": np.arange(len(own)) + 1,
        }.items():
            catalog[name][:] = values
        save(Location(folder / str(field)), {"catalog.ecsv": catalog}, {"input": {}}, lambda: None)


def merge_runs(folder, count):
    merge, started = cubeflow.merge, time.process_time()
    rows = len(merge([folder / str(field) for field in range(count)], folder / f"joint-{count}").catalog)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{count} fields, {rows:,} sources: {time.process_time() - started:.1f} CPU s, {gigabytes:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for function, *arguments in ((make_runs,), *((merge_runs, count) for count in (25, 50, 100))):
            process = multiprocessing.get_context("spawn").Process(
                target=function, args=(Path(scratch), *arguments)
            )
            process.start()
            process.join()
