"""Does `inject` predict the completeness that a simulated cube's own truth shows?

    python tests/benchmarks/injection.py radio --seeds 4
    python tests/benchmarks/injection.py optical --seeds 4

For each cube, the fit of `inject` gives each true source a chance of being found. Those are summed in
ranges of chance, and set beside what `find` did find.
"""

import argparse
import logging
from dataclasses import replace

import numpy as np

import cubeflow


def radio(seed, sources):
    shape, rng = (500, 240, 240), np.random.default_rng([seed, 9])
    places = [dict(zip("zyx", rng.random(3) * shape - 0.5, strict=True)) for _ in range(50)]
    options = {"seed": 100 + seed, "population": cubeflow.Population(), "flux_range": (17, 400)}
    cube, truth = cubeflow.simulate_cube(shape, places, **options)
    cube = cube.compute()
    matches = cubeflow.match_sources(cubeflow.find(cube, progress=False).catalog, truth)
    found = np.isin(np.arange(len(truth)), matches["truth_row"].compressed())
    return (
        cubeflow.inject(cube, count=sources, seed=seed, progress=False),
        found,
        [truth[name] for name in ("flux", "w20", "hi_size")],
    )


def optical(seed, sources):
    cube, truth = cubeflow.simulate_field((2000, 120, 120), seed=seed, densities={"lya": 1500})
    cube = cube.compute()
    matches = cubeflow.score(cubeflow.find(cube, progress=False), truth).matches
    found, lya = np.isin(np.arange(len(truth)), matches["truth_row"].compressed()), truth["kind"] == "lya"
    result = cubeflow.inject(cube, count=sources, seed=seed, population="lya", progress=False)
    return result, found[lya], [truth["flux"][lya]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["radio", "optical"])
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--sources", type=int, default=300)
    options = parser.parse_args()
    logging.getLogger("cubeflow").setLevel(logging.ERROR)
    rng, chances, seen = np.random.default_rng(0), [], []
    for seed in range(1, options.seeds + 1):
        result, found, values = globals()[options.kind](seed, options.sources)
        rows = [result.sources[rng.integers(options.sources, size=options.sources)] for _ in range(30)]
        fits = [result, *(replace(result, sources=each) for each in rows)]
        chances.append([fit.probability(*values) for fit in fits])
        seen.append(found)
        print(
            f"seed {seed}: predicted {chances[-1][0].sum():.1f}, found {found.sum()} of {len(found)}",
            flush=True,
        )
    chances, seen = np.concatenate(chances, axis=1), np.concatenate(seen)
    print("chance      sources  predicted  found")
    for low, high in [(0, 0.1), (0.1, 0.35), (0.35, 0.65), (0.65, 0.9), (0.9, 1), (0, 1)]:
        at = (chances[0] >= low) & (chances[0] <= high)
        chance = chances[0, at]
        error = np.sqrt(chances[1:, at].sum(1).var() + (chance * (1 - chance)).sum())
        print(f"{low:4} to {high:<4} {at.sum():6} {chance.sum():6.1f} ± {error:3.1f} {seen[at].sum():5}")


if __name__ == "__main__":
    main()
