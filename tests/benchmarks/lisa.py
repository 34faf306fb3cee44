"""True positive rates of LiSA's statistic, with the default settings and with others.

python tests/benchmarks/lisa.py [CUBE TRUTH] [--only NAME ...] [--size ARCSEC]

Without files it simulates a cube, whose galaxies follow the size-mass relation or all have one size.
"""

import argparse

import cubeflow
from cubeflow.radio.lisa.search import lisa_likelihoods


def tested(cube, model, window):
    return cubeflow.joint_likelihood(cube, cubeflow.fit_null(cube, model), window=window)


def statistics(cube):
    """Name: a function that gives the statistic. The bins suit channels of about 8 km/s."""
    noise = cubeflow.measure_noise(cube)
    flat = cubeflow.normalize(cube, noise)

    def denoised(data, k, scales, levels):
        bands = {"scales": scales, "levels": levels}
        return cubeflow.denoise(data, k, noise=cubeflow.measure_wavelet_noise(data, **bands), **bands)

    def bin_first(*bands):
        return tested(denoised(cubeflow.rebin(flat, {"z": 4}), *bands), "landau", 5)

    def bin_last(*bands):
        return tested(cubeflow.rebin(denoised(flat, *bands), {"z": 10}), "landau", 4)

    return {
        "raw": lambda: lisa_likelihoods(cube, noise, denoise_k=0)[1],
        "default": lambda: lisa_likelihoods(cube, noise)[1],
        "k3": lambda: bin_first(3, 2, 2),
        "1-scale": lambda: bin_first(5, 1, 2),
        "3-scales": lambda: bin_first(5, 3, 2),
        "bin-last": lambda: bin_last(5, 2, 4),
        "paper-raw": lambda: tested(cubeflow.rebin(flat, {"z": 10}), "gauss", 4),
        "paper": lambda: bin_last(5, 4, 4),
        "matched": lambda: cubeflow.matched_filter(cube, noise, size=1.4, width=200),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--size", type=float)
    arguments = parser.parse_args()
    if arguments.files:
        cube, truth = cubeflow.open_cube(arguments.files[0]), arguments.files[1]
    else:
        sources = [{"hi_size": arguments.size} if arguments.size else {}] * 400
        cube, truth = cubeflow.simulate_cube(
            (3200, 224, 224), sources, flux_range=(18, 300), frequency=1000e6
        )
        cube = cube.compute()
    makers = statistics(cube)
    likelihoods = {name: makers[name]() for name in arguments.only or makers}
    curves = cubeflow.roc_curves(cube, truth, likelihoods, flux_edges=(20, 60))
    print("statistic  flux (Jy Hz)  sources  true positives at 10%, 1% and 0.1% false")
    for rows in zip(*(cubeflow.roc_summary(curves, rate) for rate in (0.1, 0.01, 0.001)), strict=True):
        name, low, high, sources = rows[0]["data", "flux_min", "flux_max", "sources"]
        rates = " ".join(f"{row['true_positive_rate']:5.2f}" for row in rows)
        print(f"{name:10} {low:4g}-{high:<8g} {sources:7}  {rates}")


if __name__ == "__main__":
    main()
