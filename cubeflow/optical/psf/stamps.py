"""Round sources in small images. A profile is a table of values at distances that rise as a sinh."""

import math

import numpy as np

from cubeflow.core.numerics.jit import jit, jit_reordered


@jit
def draw(
    distances: np.ndarray,
    profile: np.ndarray,
    sides: np.ndarray,
    spots: np.ndarray,
    y: float,
    x: float,
    rows: int,
    columns: int,
) -> np.ndarray:
    """The image of a profile centred on (y, x), in pixels with the `sides` and `spots` of `Sampling`."""
    image, last, weight = np.zeros((rows, columns)), len(profile) - 2, 1 / len(spots)
    for spot in range(len(spots)):
        middle, width = x - spots[spot, 1], sides[1]
        for j in range(rows):
            at, across = 0, ((j - y + spots[spot, 0]) * sides[0]) ** 2
            for i in range(columns):
                distance = math.sqrt(across + ((i - middle) * width) ** 2)
                while at < last and distances[at + 1] < distance:
                    at += 1
                while distances[at] > distance:
                    at -= 1
                share = min((distance - distances[at]) / (distances[at + 1] - distances[at]), 1)
                image[j, i] += weight * (profile[at] + share * (profile[at + 1] - profile[at]))
    return image


@jit_reordered
def weighted_spectra(
    block: np.ndarray, inverse: np.ndarray, stamps: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Σ p r / σ² and Σ p² / σ² by (stamp, plane), for stamps of (top, left, rows, columns).

    `shares` holds their images p, flat and one after the other.
    """
    sums, (nz, ny, nx) = np.empty((2, len(stamps), len(block))), block.shape
    values, errors = block.reshape(-1), inverse.reshape(-1)
    for z in range(nz):
        own = np.uint64(0)
        for k in range(len(stamps)):
            total = weight = np.float32(0)
            for y in range(stamps[k, 0], stamps[k, 0] + stamps[k, 2]):
                at, columns = np.uint64((z * ny + y) * nx + stamps[k, 1]), np.uint64(stamps[k, 3])
                for x in range(columns):
                    tap = shares[own + x] * errors[at + x]
                    total += tap * (values[at + x] * errors[at + x])
                    weight += tap * tap
                own += columns
            sums[0, k, z], sums[1, k, z] = total, weight
    return sums


def line_map(block: np.ndarray, inverse: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Σ weights × r for each spaxel and its variance, where `shares` of the line fall in each plane.

    Both allow for blank voxels, and are NaN where those hold a third of the line.
    """
    total, variance, held = _line_sums(block, inverse, weights, shares)
    held[~(held > 0.67)] = np.nan
    return np.array([total / held, variance / held**2])


@jit
def _line_sums(block: np.ndarray, inverse: np.ndarray, weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    sums = np.zeros((3, block.shape[1], block.shape[2]))
    for z in range(len(block)):
        for y in range(block.shape[1]):
            for x in range(block.shape[2]):
                if inverse[z, y, x] > 0:
                    sums[0, y, x] += weights[z] * block[z, y, x]
                    sums[1, y, x] += (weights[z] / inverse[z, y, x]) ** 2
                    sums[2, y, x] += weights[z] * shares[z]
    return sums
