"""The denoiser on simulated cubes: its speed beside the reference's, and what each variant recovers.

python tests/benchmarks/denoise.py speed [--shape 1000 500 500]
python tests/benchmarks/denoise.py quality [--seeds 2]
"""

import argparse
import itertools
import sys
import tempfile
import time
from pathlib import Path

import dask
import numpy as np
from astropy.table import Table

import cubeflow

sys.path.insert(0, str(Path(__file__).parents[1]))
import wavelet_reference as reference

SHAPE, CELL = (1024, 320, 320), (128, 64, 64)  # one galaxy a cell
FLUXES = {"20-60": (20, 60), "60-200": (60, 200)}  # Jy Hz
SEARCH, APERTURE = (16, 3, 3), (40, 12, 12)  # half-widths
VARIANTS = {
    "default": {},
    "hard": {"threshold": "hard"},
    "iterations=3": {"iterations": 3},
    "correlated=False": {"correlated": False},
    "k=4": {"k": 4},
    "k=3": {"k": 3},
    "scales=3": {"scales": 3},
    "scales=2": {"scales": 2},
}


def rate(function, voxels):
    """Mvoxel per second of CPU time, the best of three."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return voxels / min(times) / 1e6


def speed(shape):
    with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="synchronous"):
        cube = cubeflow.convert(cubeflow.simulate_cube(shape, 40)[0], Path(folder, "cube.zarr"))
        part = cube[:300, :200, :200].values  # the reference holds some twenty copies
        sigma = cubeflow.measure_wavelet_noise(part).values
        references = {
            "reference": rate(lambda: reference.denoise(part), part.size),
            "reference, noise given": rate(lambda: reference.denoise(part, 5, sigma), part.size),
        }
        runs = {
            "denoise, tile by tile": lambda: (
                cubeflow.denoise(cube).data.map_blocks(corner, chunks=(1, 1, 1)).compute()
            ),
            "denoise, gathered in memory": lambda: cubeflow.denoise(cube).compute(),
        }
        for name, value in references.items():
            print(f"{name:30}{value:7.1f} Mvoxel/s")
        for name, run in runs.items():
            value = rate(run, cube.size)
            print(
                f"{name:30}{value:7.1f} Mvoxel/s",
                *(f"{value / each:5.1f} x {key};" for key, each in references.items()),
            )


def corner(block):
    return block[:1, :1, :1].copy()


def windows(values, centres, half):
    return [values[tuple(slice(c - h, c + h + 1) for c, h in zip(at, half, strict=True))] for at in centres]


def trial(seed):
    """For each variant, a table of galaxies. Their noise alone, treated alike, gives the background."""
    rng = np.random.default_rng(seed)
    centres = np.array(
        list(itertools.product(*(range(c // 2, n, c) for n, c in zip(SHAPE, CELL, strict=True))))
    )
    centres += rng.integers(-8, 8, centres.shape)
    flux = np.exp(rng.uniform(np.log(20), np.log(200), len(centres)))
    sources = [{"z": z, "y": y, "x": x, "flux": f} for (z, y, x), f in zip(centres, flux, strict=True)]
    options = {"seed": seed, "frequency": 1050e6}
    model = cubeflow.simulate_cube(SHAPE, sources, rms=0, **options)[0].values
    empty = cubeflow.simulate_cube(SHAPE, 0, **options)[0].compute()
    cube, elsewhere = empty + model, rng.integers(APERTURE, np.subtract(SHAPE, APERTURE), (4000, 3))
    truth = windows(model, centres, APERTURE)
    sigma = float(empty.values.std())
    peak_snr = np.array([each.max() for each in truth]) / sigma
    for name, variant in {"raw": None, **VARIANTS}.items():
        seen, background = cube.values, empty.values
        if variant is not None:
            noise = cubeflow.measure_wavelet_noise(cube, scales=variant.get("scales", 4))
            seen, background = (
                cubeflow.denoise(each, noise=noise, **variant).values for each in (cube, empty)
            )
        peaks = np.array([each.max() for each in windows(seen, centres, SEARCH)])
        false = [each.max() for each in windows(background, elsewhere, SEARCH)]
        floor = background.mean()  # positivity lifts the empty sky
        pairs = list(zip(windows(seen, centres, APERTURE), truth, strict=True))
        yield name, Table({
            "flux": flux,
            "S/N gain": np.ones(len(flux)) if variant is None else peaks / background.std() / peak_snr,
            "found at 10%": peaks > np.quantile(false, 0.9),
            "found at 0.3%": peaks > np.quantile(false, 0.997),
            "flux kept": [(a.sum() - a.size * floor) / b.sum() for a, b in pairs],
            "peak kept": peaks / [each.max() for each in truth],
            "rms left": np.full(len(flux), background.std() / sigma),
            "error": [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs],
        })  # fmt: skip


def quality(seeds):
    trials = [dict(trial(seed)) for seed in range(seeds)]
    for label, (low, high) in FLUXES.items():
        rows = []
        for name in trials[0]:
            table = np.concatenate([each[name].as_array() for each in trials])
            table = table[(table["flux"] >= low) & (table["flux"] < high)]
            row = {c: (np.mean if "found" in c else np.median)(table[c]) for c in table.dtype.names[1:]}
            rows.append({"variant": name, **row})
        print(f"\n{len(table)} simulated galaxies of {label} Jy Hz")
        print(Table(rows).to_pandas().to_string(index=False, float_format="{:.3f}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "quality"])
    parser.add_argument("--shape", type=int, nargs=3, default=(1000, 500, 500))
    parser.add_argument("--seeds", type=int, default=2)
    arguments = parser.parse_args()
    speed(arguments.shape) if arguments.what == "speed" else quality(arguments.seeds)
