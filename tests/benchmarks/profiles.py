"""Simulated galaxies' fitted profiles against those without noise: python tests/benchmarks/profiles.py

Prints, by signal-to-noise ratio, the median ratio to the truth, and the share within one stated error.
"""

import numpy as np
from scipy.spatial import KDTree

import cubeflow
from cubeflow.core.numerics.moments import line_widths
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column


def compared(seed):
    rng, grid = np.random.default_rng(seed), np.mgrid[:2, :5, :5].reshape(3, -1).T
    places = (grid + 0.5) * [160, 40, 40]
    galaxies = [
        {"z": z, "y": y, "x": x, "flux": np.exp(rng.uniform(2.8, 6.5)), "rotation": rng.uniform(30, 200)}
        for z, y, x in places
    ]
    cube, clean = (
        cubeflow.simulate_cube((320, 200, 200), galaxies, seed=seed, **changes)[0].compute()
        for changes in ({}, {"rms": 0})
    )
    catalog = cubeflow.find(cube, networks=False, continuum=False, progress=False).catalog
    distances, nearest = KDTree(places).query(np.column_stack([catalog[axis] for axis in "zyx"]))
    catalog, truth = catalog[distances < 12], []
    for (z, y, x), row in zip(places[nearest[distances < 12]].astype(int), catalog, strict=True):
        spectrum = clean.values[z - 80 : z + 80, y - 20 : y + 20, x - 20 : x + 20].sum((1, 2))
        flux = galaxies[int(np.flatnonzero((places == (z, y, x)).all(1))[0])]["flux"]
        widths = [
            line_widths(spectrum[None], 0, level)[0] * 30e3 / row["freq"] * C_KMS for level in (0.5, 0.2)
        ]
        truth.append([*widths, flux, flux * spectrum.max() / spectrum.sum() / 30e3, cube["freq"].values[z]])
    names = [f"{name}_fit" for name in ("w50", "w20", "flux", "peak", "freq")]
    values, errors = (
        np.column_stack([column(catalog, name + end) for name in names]) for end in ("", "_err")
    )
    return column(catalog, "snr"), values, errors, np.array(truth), catalog["profile"] == "busy"


if __name__ == "__main__":
    snr, values, errors, truth, busy = map(np.concatenate, zip(*map(compared, range(4)), strict=True))
    print("columns: w50 w20 flux peak freq")
    for low, high in ((5, 12), (12, 30), (30, 1000)):
        rows = (snr >= low) & (snr < high)
        ratio, within = np.nanmedian(values[rows] / truth[rows], 0), abs(values - truth)[rows] < errors[rows]
        print(f"S/N {low} to {high}: {rows.sum()} rows, {busy[rows].mean():.0%} busy")
        print("  ratio", ratio.round(3), "within one error", within.mean(0).round(2))
        print(
            "  68% lie within",
            np.nanpercentile((abs(values - truth) / errors)[rows], 68, 0).round(1),
            "errors",
        )
