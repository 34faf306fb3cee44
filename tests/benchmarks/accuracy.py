"""Completeness, calibration and errors on simulated telescopes that no network was trained on.

python tests/benchmarks/accuracy.py [--telescopes 24] [--other-relations] [--config settings.toml]
"""

import argparse

import numpy as np
from astropy.table import Table, vstack

import cubeflow
from cubeflow.radio.networks.cutouts import CutoutSampler
from cubeflow.radio.networks.train.examples import match_peaks

SHAPE, FIRST_SEED = (500, 300, 300), 5000
BEAMS_KMS_PER_GALAXY = 700_000  # of those above a third of the detection limit
OTHER = cubeflow.Population(size=60, size_slope=0.42, rotation=105, rotation_slope=0.3)
MEASURED = ("x", "z", "flux", "w20", "hi_size", "inclination", "pa")


def search(seed, population, **options):
    """The catalogue with each row's truth, and the truth with fluxes in units of the limit."""
    telescope = cubeflow.Instrument.random(np.random.default_rng(seed), SHAPE[0], finest=6)
    kms = 3e5 * abs(telescope.channel) / telescope.frequency
    count = int(np.prod(SHAPE) * kms * (telescope.pixel / telescope.beam) ** 2 / BEAMS_KMS_PER_GALAXY) + 10
    fluxes = (telescope.flux_limit / 3, 20 * telescope.flux_limit)
    cube, truth = cubeflow.simulate_cube(
        SHAPE, count, seed=seed, instrument=telescope, population=population, flux_range=fluxes
    )
    result = cubeflow.find(cube.compute(), min_reliability=0.05, progress=False, **options)
    found = result.catalog
    matches = cubeflow.score(found, truth).matches
    found["real"], found["points"] = np.ma.filled(matches["best"], False), matches["points"]
    rows = np.ma.filled(matches["truth_row"], 0)
    for name in MEASURED:
        found[f"true_{name}"] = truth[name][rows]
    seen = np.isin(np.arange(len(truth)), rows[found["real"] & (found["reliability"] >= 0.5)])
    found.meta.clear()
    return found, Table(
        {"flux": truth["flux"].data / telescope.flux_limit, "found": seen},
        meta={"classifier": judge(result, truth)},
    )


def judge(result, truth):
    """Of the peaks that the classifier sees: (true ones kept, true ones, false ones rejected, false ones)."""
    peaks = cubeflow.estimate_reliability(cubeflow.find_peaks(result.cube, result.noise))
    peaks = cubeflow.classify_peaks(result.cube, peaks[peaks["reliability"] >= 0.02], result.noise)
    real = match_peaks(peaks, truth, CutoutSampler.of(cubeflow.Geometry.of(result.cube), result.noise))[0]
    kept = np.asarray(peaks["reliability"] >= 0.5)
    return [(real & kept).sum(), real.sum(), (~real & ~kept).sum(), (~real).sum()]


def between(table, name, low, high):
    return table[(table[name] >= low) & (table[name] < high)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--telescopes", type=int, default=24)
    parser.add_argument("--other-relations", action="store_true", help="larger and slower than in training")
    parser.add_argument("--config")
    arguments = parser.parse_args()
    population = OTHER if arguments.other_relations else cubeflow.Population()
    seeds = range(FIRST_SEED, FIRST_SEED + arguments.telescopes)
    catalogs, truths = zip(
        *(search(seed, population, config=arguments.config) for seed in seeds), strict=True
    )
    found, truth = vstack(catalogs), vstack(truths, metadata_conflicts="silent")
    print(f"score at the default cut: {found['points'][found['reliability'] >= 0.5].sum():.1f}")
    kept, rejected = np.sum([each.meta["classifier"] for each in truths], axis=0).reshape(2, 2)
    print(f"the classifier keeps {kept[0] / kept[1]:.2f} of true candidates")
    print(f"and rejects {rejected[0] / rejected[1]:.2f} of false ones")
    print("flux / limit  galaxies  found")
    for low, high in ((0.33, 1), (1, 1.5), (1.5, 2.5), (2.5, 20)):
        part = between(truth, "flux", low, high)
        print(f"{low:4}-{high:<8} {len(part):8} {part['found'].mean():6.2f}")
    print("reliability   rows  mean  real")
    for low, high in ((0.05, 0.2), (0.2, 0.5), (0.5, 0.7), (0.7, 0.9), (0.9, 1.01)):
        part = between(found, "reliability", low, high)
        print(f"{low:4}-{high:<6} {len(part):6} {part['reliability'].mean():5.2f} {part['real'].mean():5.2f}")
    print("snr        column       median error  median |error|  within 1σ")
    for low, high in ((0, 8), (8, 20), (20, 1000), (0, 1000)):
        part = between(found[found["real"] & (found["reliability"] >= 0.5)], "snr", low, high)
        for name in (*MEASURED, "flux_mask", "flux_net"):
            true = part[f"true_{name.removesuffix('_mask').removesuffix('_net')}"].data
            error = np.ma.filled(part[name].data - true, np.nan)
            error = (error + 180) % 360 - 180 if name == "pa" else error
            covered = (abs(error) < np.ma.filled(part[f"{name}_err"].data, np.nan))[np.isfinite(error)]
            shown = (error / true if name.startswith(("flux", "w20", "hi")) else error)[np.isfinite(error)]
            if len(shown):
                figures = f"{np.median(shown):+12.2f} {np.median(abs(shown)):15.2f} {covered.mean():6.2f}"
                print(f"{low:3}-{high:<6} {name:12} {figures} of {len(shown)}")


if __name__ == "__main__":
    main()
