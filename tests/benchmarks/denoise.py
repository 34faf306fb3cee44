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
from everything_inputs import drain

import cubeflow

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.transforms import wavelet_reference as reference

SHAPE, CELL = (1024, 320, 320), (128, 64, 64)  # one galaxy a cell
FLUXES = {"20-60": (20, 60), "60-200": (60, 200)}  # Jy Hz
SEARCH, APERTURE = (16, 3, 3), (40, 12, 12)  # half-widths
VARIANTS = {
    "default": {},
    "hard": {"threshold": "hard"},
    "iterations=3": {"iterations": 3},
    "correlated=False": {"correlated": False},
    "k=4": {"k": 4},
    "k=4, hard": {"k": 4, "threshold": "hard"},
    "scales=3": {"scales": 3},
    "scales=2": {"scales": 2},
    "scales=2, hard": {"scales": 2, "threshold": "hard"},
}


def seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def speed(shape):
    """The runs take turns, and each one's best CPU time counts."""
    with tempfile.TemporaryDirectory() as folder, dask.config.set(scheduler="synchronous"):
        cube = cubeflow.convert(cubeflow.simulate_cube(shape, 40)[0], Path(folder, "cube.zarr"))
        part = cube[:500, :250, :250].values  # the reference holds over a dozen copies
        sigma = cubeflow.measure_wavelet_noise(part).values
        runs = {
            "reference": (part, lambda: reference.denoise(part)),
            "reference, noise given": (part, lambda: reference.denoise(part, 5, sigma)),
            "denoise": (cube, lambda: drain(cubeflow.denoise(cube))),
            "denoise, gathered": (cube, lambda: cubeflow.denoise(cube).compute()),
            "denoise, iterations=3": (cube, lambda: drain(cubeflow.denoise(cube, iterations=3))),
        }
        rates = np.max([[data.size / seconds(run) for data, run in runs.values()] for _ in range(3)], axis=0)
    for name, rate in zip(runs, rates, strict=True):
        print(f"{name:24}{rate / 1e6:7.1f} Mvoxel/s{rate / rates[0]:7.1f} times the reference")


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
