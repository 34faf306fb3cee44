"""Wall time and peak memory of `cubeflow find`, from FITS to catalogue, beside another finder's.

python tests/benchmarks/speed.py CUBE [--repeats 3] [--peer "COMMAND"] [-- options of find]
"""

import argparse
import contextlib
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def measure(command):
    """Seconds, and the peak of the resident memory of all the command's processes, in GB."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(
                peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True)))
            )
        time.sleep(0.03)
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed")
    return time.perf_counter() - started, peak / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cube", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer", help="the other finder's whole command")
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_intermixed_args()
    runs = []
    for _ in range(arguments.repeats):
        with tempfile.TemporaryDirectory(dir=arguments.cube.parent) as folder:
            runs.append(
                measure(
                    [
                        sys.executable,
                        "-m",
                        "cubeflow",
                        "find",
                        str(arguments.cube),
                        "-o",
                        folder,
                        *arguments.options,
                    ]
                )
            )
        print(f"cubeflow {runs[-1][0]:7.1f} s {runs[-1][1]:5.2f} GB", flush=True)
    if arguments.peer:
        seconds, gigabytes = measure(shlex.split(arguments.peer))
        ratio = seconds / statistics.median(each for each, _ in runs)
        print(f"peer     {seconds:7.1f} s {gigabytes:5.2f} GB, {ratio:.1f} times cubeflow's median")


if __name__ == "__main__":
    main()
