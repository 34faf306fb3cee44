"""Completeness, calibration and measurement errors on simulated cubes.

python tests/benchmarks/accuracy.py [--seeds 4] [--config settings.toml]
"""

import argparse

import numpy as np
from astropy.table import hstack, vstack

import cubeflow

SHAPE, SOURCES, FLUXES = (1536, 256, 256), 120, (25, 3000)


def search(seed, **options):
    """The catalogue beside the truth of each row's galaxy, and the truth."""
    cube, truth = cubeflow.simulate_cube(SHAPE, SOURCES, seed=seed, flux_range=FLUXES, hanning=seed % 4 == 3)
    found = cubeflow.find(cube.compute(), min_reliability=0.05, progress=False, **options).catalog
    dx, dy, dz = (np.asarray(found[axis])[:, None] - truth[axis].data for axis in "xyz")
    reach = (7 + truth["hi_size"].data / 2) / 2.8, 4 + truth["w20"].data / 8.2 / 2
    distance = np.maximum(np.hypot(dx, dy) / reach[0], abs(dz) / reach[1])
    nearest = distance.argmin(1)
    found["real"] = distance.min(1) < 1
    found["repeat"] = [
        row["real"] and at in nearest[:n][found["real"][:n]]
        for n, (row, at) in enumerate(zip(found, nearest, strict=True))
    ]
    truth["found"] = np.isin(np.arange(len(truth)), nearest[found["real"] & (found["reliability"] >= 0.5)])
    return hstack(
        [found, truth[nearest]], table_names=["", "true"], uniq_col_name="{col_name}{table_name}"
    ), truth


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--config")
    arguments = parser.parse_args()
    runs = [search(seed, config=arguments.config) for seed in range(arguments.seeds)]
    found, truth = (vstack(tables, metadata_conflicts="silent") for tables in zip(*runs, strict=True))
    print("flux (Jy Hz)  galaxies  found")
    for low, high in ((25, 40), (40, 60), (60, 100), (100, 3000)):
        part = truth[(truth["flux"] >= low) & (truth["flux"] < high)]
        print(f"{low:4}-{high:<8} {len(part):8} {part['found'].mean():6.2f}")
    print("reliability   rows  mean  real  second rows")
    for low, high in ((0.05, 0.2), (0.2, 0.5), (0.5, 0.9), (0.9, 1.01)):
        part = found[(found["reliability"] >= low) & (found["reliability"] < high)]
        means = " ".join(f"{part[name].mean():5.2f}" for name in ("reliability", "real"))
        print(f"{low:4}-{high:<6} {len(part):6} {means} {part['repeat'].sum():5}")
    print("snr        column       median error  share within 1σ")
    for low, high in ((5, 8), (8, 15), (15, 1000)):
        part = found[found["real"] & ~found["repeat"] & (found["snr"] >= low) & (found["snr"] < high)]
        for name in ("x", "z", "flux", "w20", "hi_size", "pa", "inclination"):
            error = np.ma.filled(part[name].data - part[f"{name}true"].data, np.nan)
            error = (error + 180) % 360 - 180 if name == "pa" else error
            shown = error / part[f"{name}true"].data if name in ("flux", "w20", "hi_size") else error
            covered = (abs(error) < np.ma.filled(part[f"{name}_err"].data, np.nan))[np.isfinite(error)]
            figures = f"{np.nanmedian(shown):+12.2f} {covered.mean():8.2f} of {len(covered)}"
            print(f"{low:3}-{high:<6} {name:12} {figures}")


if __name__ == "__main__":
    main()
