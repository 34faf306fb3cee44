"""Completeness, purity, calibration, fluxes and redshifts of the optical finder, on simulated fields.

python tests/benchmarks/lines.py [--seeds 2] [--size 100] [--only NAME ...]
"""

import argparse

import numpy as np
from astropy.table import vstack

import cubeflow

FIELDS = {
    "deep field": {},
    "seeing 1.2": {"seeing": 1.2},
    "seeing 0.45": {"seeing": 0.45},
    "crowded with stars": {"densities": {"star": 120}},
    "poor sky": {"stripes": 0.6, "smooth_residuals": 0.6},
    "no variance": {},
    "empty": {"sources": 0},
}


def search(name, seed, size):
    """One field's truth, and its tables down to a reliability of 0.05."""
    cube, truth = cubeflow.simulate_field((3681, size, size), seed=seed, **FIELDS[name])
    cube = cube.drop_vars("variance") if name == "no variance" else cube
    return truth, cubeflow.find(cube.compute(), min_reliability=0.05, progress=False)


def report(runs):
    """Print a line for each kind of field, and then the score of them all together."""
    truths, lines, catalogs = [], [], []
    for name, fields in runs.items():
        true = false = bright = found = 0
        for truth, result in fields:
            matches = cubeflow.score(result, truth).matches
            listed = result.lines["reliability"] >= 0.5
            false += (matches["truth_row"].mask & listed).sum()
            true += (~matches["truth_row"].mask & listed).sum()
            bright += (truth["snr"] > 7).sum()
            found += ((matches["true_snr"].filled(0) > 7) & listed).sum()
            step = 10_000 * len(truths)  # side by side, the fields make one
            parts = truth.copy(), result.lines.copy(), result.catalog.copy()
            for part, column, kept in zip(
                parts, ("source", "source", "id"), (truths, lines, catalogs), strict=True
            ):
                part["x"], part[column], part.meta = part["x"] + step, part[column] + step, {}
                kept.append(part)
        print(f"{name:<20}{true:4} true {false:3} false; {found} of {bright} above S/N 7")
    together = cubeflow.Result(vstack(catalogs), None, None, None, vstack(lines))
    print(cubeflow.score(together, vstack(truths)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--size", type=int, default=100)
    parser.add_argument("--only", nargs="*", choices=FIELDS, default=list(FIELDS))
    arguments = parser.parse_args()
    seeds = np.arange(arguments.seeds * len(FIELDS)).reshape(len(FIELDS), -1).tolist()
    report(
        {
            name: [search(name, 100 + seed, arguments.size) for seed in own]
            for name, own in zip(FIELDS, seeds, strict=True)
            if name in arguments.only
        }
    )


if __name__ == "__main__":
    main()
