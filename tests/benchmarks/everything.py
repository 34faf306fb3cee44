"""Time every public operation, method, export and command on simulated cubes, and list the worst gaps first.

python tests/benchmarks/everything.py [PATTERN] [--scale 1] [--kinds radio ...] [--cubes small ...] [--all]

A cell holds CPU seconds, wall seconds and megabytes: a command's peak, or what a call adds to this process.
A gap is a ratio of CPU times over its limit, and ! marks those above 1. Needs Linux.
The cases are in everything_cases.py, and LIMITS below lists the inputs.
"""

import argparse
import builtins
import contextlib
import ctypes
import dis
import gc
import io
import logging
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from distributed import Client
from everything_cases import CASES, ONCE, untimed
from everything_inputs import browse, cube_inputs, drain, row_inputs
from scale import processes
from speed import measure

import cubeflow

# Each input is judged against a base: (its name, the most that it may cost over that).
LIMITS = {
    "large": ("small", 12),  # ten times the voxels, or the rows
    "busy": ("large", 12),  # ten times the sources: 300 in a radio cube, and 40 in an optical one
    "crowded": ("busy", 12),  # ten times as many again
    "planes": ("large", 3),  # few channels
    "spectra": ("large", 3),  # few pixels
    "blank": ("large", 3),  # eight ninths of the sky are blank
    "faulty": ("large", 3),  # a survey's faults, or a poorly subtracted sky
    "huge": ("large", 3),  # one more galaxy, half the field across
    "cluster": ("large", 3),  # the same cube, on two worker processes
}
FLOOR = 0.03  # seconds; shorter times are mostly chance


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


class Bench(dict):
    """The names of one cube's cases. A missing one is made, untimed, by the case that assigns it."""

    def __init__(self, cases, inputs):
        super().__init__(inputs, np=np, drain=drain, browse=browse)
        self.makers = {name: case for case in cases for name in re.findall(r"^(?:~ )?(\w+) = ", case)}

    def __missing__(self, name):
        if name in self.makers:
            self.run(self.makers[name])
            return self[name]
        return getattr(cubeflow if name in cubeflow.__all__ else builtins, name)

    def run(self, case):
        """CPU seconds, wall seconds and megabytes."""
        is_command = case[0] == "$"
        code = compile(f"f{case[2:]!r}" if is_command else case.lstrip("~ "), "case", "exec")
        for step in dis.get_instructions(code):
            if step.opname == "LOAD_NAME" and self.makers.get(step.argval, case) != case:
                self[step.argval]
        with tempfile.TemporaryDirectory(dir=self["keep"]) as folder:
            self["out"] = Path(folder, "out")
            return time_command(case[2:].format_map(self).split()) if is_command else time_call(code, self)


def time_command(words):
    before = sum(os.times()[2:4])
    wall, gigabytes = measure([sys.executable, "-m", "cubeflow", *words])
    return sum(os.times()[2:4]) - before, wall, 1000 * gigabytes


def cpu_seconds():
    """Of this process and of a cluster's workers."""
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children())


def time_call(code, names):
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak of resident memory
    held, cpu, wall = megabytes("VmRSS"), cpu_seconds(), time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):  # progress bars
        exec(code, {}, names)
    return cpu_seconds() - cpu, time.perf_counter() - wall, megabytes("VmHWM") - held


def time_cases(kind, name, chosen, scale, failed):
    """Yield each case with its costs on one cube."""
    with tempfile.TemporaryDirectory() as keep:
        inputs = (row_inputs if kind == "rows" else cube_inputs)(kind, name, scale, Path(keep))
        bench = Bench(CASES[kind], inputs)
        for case in chosen:
            try:
                yield case, bench.run(case)
            except (Exception, SystemExit) as error:
                print(f"FAILED {kind} {name}: {case}: {error!r}", file=sys.stderr)
                failed.append(case)


def warm_up(kind, chosen, failed):
    """Run the calls on a tiny cube, so that their imports and kernels are loaded."""
    if calls := [case for case in chosen if case[0] != "$"]:
        list(time_cases(kind, "small", calls, 0.5, failed))


def time_input(kind, name, chosen, scale, failed):
    """`time_cases`, on a cluster if the input's name asks for one."""
    if name != "cluster":
        yield from time_cases(kind, name, chosen, scale, failed)
        return
    with processes(2) as cluster, Client(cluster):
        warm_up(kind, chosen, failed)
        yield from time_cases(kind, name, chosen, scale, failed)


def runs_on(kind, case, name, everywhere):
    if re.search(ONCE, case):
        return name == "small"
    if name in ("small", "large"):
        return True
    is_local = case[0] == "$" or "local_cluster" in case
    return kind != "rows" and (everywhere or case[0] not in "$~") and not (name == "cluster" and is_local)


def worst_gap(costs):
    """(gap, its cube, the ratio of CPU times)."""
    ratios = {
        name: costs[name][0] / max(costs[base][0], FLOOR)
        for name, (base, _) in LIMITS.items()
        if {name, base} <= set(costs)
    }
    gaps = [(ratio / LIMITS[name][1], name, ratio) for name, ratio in ratios.items()]
    return max(gaps, default=(0, "", 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that picks cases")
    parser.add_argument("--scale", type=float, default=1, help="multiplies voxels, sources and rows")
    parser.add_argument("--kinds", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--cubes", nargs="+", choices=["small", *LIMITS], default=["small", *LIMITS])
    parser.add_argument("--all", action="store_true", help="run commands and slow cases on every cube")
    options, results, failed = parser.parse_args(), {}, []
    if missing := untimed():
        sys.exit(f"no case times {', '.join(missing)}")
    logging.getLogger("cubeflow").setLevel(logging.ERROR)
    for kind in options.kinds:
        chosen = [case for case in CASES[kind] if re.search(options.pattern, case)]
        warm_up(kind, chosen, failed)
        for name in options.cubes:
            cases = [case for case in chosen if runs_on(kind, case, name, options.all)]
            for case, costs in time_input(kind, name, cases, options.scale, failed) if cases else ():
                results.setdefault((kind, case), {})[name] = costs
                print(f"{kind} {name} {costs[0]:.2f} s {costs[2]:.0f} MB: {case}", file=sys.stderr)
    print(f"{'gap':>5}  {'worst ratio':15}{''.join(f'{name:>18}' for name in options.cubes)}")
    for (kind, case), costs in sorted(results.items(), key=lambda item: worst_gap(item[1]), reverse=True):
        gap, name, ratio = worst_gap(costs)
        cells = ("{:7.2f}{:6.2f}{:5.0f}".format(*costs[n]) if n in costs else " " * 18 for n in options.cubes)
        print(f"{gap:5.2f}{'!' if gap > 1 else ' '} {name:8}{ratio:6.1f} {''.join(cells)}  {kind}: {case}")
    sys.exit(f"failed: {sorted(set(failed))}" if failed else 0)


if __name__ == "__main__":
    main()
