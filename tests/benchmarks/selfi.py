"""SELFI's completeness, purity and time beside the default finder's; or how it parts blends.

python tests/benchmarks/selfi.py [--size PIXELS] [--seed N] [--only NAME ...]
python tests/benchmarks/selfi.py --blends

Every cube is simulated.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import cubeflow

FINDERS = {
    "matched": {},
    "selfi": {"method": "selfi"},
    "paper": {"method": "selfi", "posterior": "paper", "min_reliability": 0},
}
SEEING = 3.25  # pixels
EMITTER = {"magnitude": np.inf, "dispersion": 80}
# Name: the objects, as (offset in seeing widths, offset in planes, what they are).
BLENDS = {
    "one point": [(0, 0, {})],
    "one Lyα with a halo": [(0, 0, {"kind": "lya"})],
    "one rotating disc": [(0, 0, {"kind": "oii", "size": 0.5, "rotation": 120, "axis_ratio": 0.4})],
    "two points": [(-0.5, 0, {}), (0.5, 0, {})],
    "two of 0.12 arcsec": [(side, 0, {"kind": "lya", "size": 0.12, "halo": 0}) for side in (-0.5, 0.5)],
    "two points, 5 Å apart": [(-0.5, -2, {}), (0.5, 2, {})],
    "two redshifts": [(0, -12, {}), (0, 12, {})],
}


def field(size, seed, names):
    with tempfile.TemporaryDirectory() as folder:
        cube, truth = cubeflow.simulate_field((3681, size, size), seed=seed)
        cube = cubeflow.convert(cube, Path(folder, "cube.zarr"))
        print("finder   lines  true  false  found above S/N 7  seconds  CPU seconds")
        for name in names:
            cubeflow.find(cube[:200, :40, :40].compute(), progress=False, **FINDERS[name])  # compiles
            wall, cpu = time.monotonic(), time.process_time()
            result = cubeflow.find(cube, progress=False, **FINDERS[name])
            wall, cpu, score = (
                time.monotonic() - wall,
                time.process_time() - cpu,
                cubeflow.score(result, truth),
            )
            share = np.isin(np.flatnonzero(truth["snr"] > 7), score.matches["truth_row"].compressed()).mean()
            counts = "{rows:5} {true:5} {false:6}".format(**score.summary)
            print(f"{name:8} {counts} {share:18.3f} {wall:8.1f} {cpu:12.1f}")


def blends(seed, fluxes=(250, 500, 1000, 4000)):
    rng = np.random.default_rng(seed)
    print("of 12 cases: S/N of one line; how many gave the right number of sources; median error in pixels")
    for name, members in BLENDS.items():
        cases, sources = [], []
        for step, row, column in np.ndindex(2 * len(fluxes), 2, 3):
            # No two cases share a line of sight, where their lines could pass for one redshift's.
            x, y = 14 + 40 * np.array([column, row]) + 8 * np.array(divmod(step, 3)) + rng.random(2)
            z = 50 + 83 * step
            angle, flux = np.pi * rng.random(), fluxes[step // 2]
            own = [
                {"x": x + SEEING * at * np.cos(angle), "y": y + SEEING * at * np.sin(angle), "z": z + dz}
                | EMITTER
                | {"flux": flux, **kind}
                for at, dz, kind in members
            ]
            cases.append((flux, x, y, z, own))
            sources += own
        steady = {"start": 6500, "seeing_slope": 0, "sky_lines": 0}
        cube, _ = cubeflow.simulate_field((690, 84, 124), sources, seed=seed, **steady)
        lines = cubeflow.find(cube.compute(), method="selfi", progress=False).lines
        cells = []
        for flux in fluxes:
            right, errors, snr = 0, [], []
            for _, x, y, z, own in (case for case in cases if case[0] == flux):
                rows = lines[(np.hypot(lines["x"] - x, lines["y"] - y) < 8) & (abs(lines["z"] - z) < 20)]
                if len(set(rows["source"])) == len(rows) == len(own):
                    right += 1
                    errors += [np.hypot(rows["x"] - one["x"], rows["y"] - one["y"]).min() for one in own]
                    snr += list(rows["snr"])
            cells.append(f"{np.median(snr or [np.nan]):4.0f}: {right:2} {np.median(errors or [np.nan]):4.2f}")
        print(f"{name:22}", " | ".join(cells), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=140)
    parser.add_argument("--seed", type=int, default=11)
    parser.add_argument("--only", nargs="+", choices=FINDERS, default=list(FINDERS))
    parser.add_argument("--blends", action="store_true")
    arguments = parser.parse_args()
    if arguments.blends:
        blends(arguments.seed)
    else:
        field(arguments.size, arguments.seed, arguments.only)


if __name__ == "__main__":
    main()
