"""Complete a user's list with the sizes and the neighbours that the white-light image shows."""

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.sky_positions import column
from cubeflow.optical.matched.continuum_sources import find_continuum_sources, hosts_of
from cubeflow.optical.measure.crowd import fitted_sizes
from cubeflow.optical.measure.tuning import EXTRACTION
from cubeflow.optical.noise.model import OpticalNoise


def beyond_field(listed: Table, shape: tuple[int, ...]) -> np.ndarray:
    """By how many pixels each row's `x y` lies outside the field: negative inside, and NaN for a gap."""
    places, sides = np.c_[column(listed, "y"), column(listed, "x")], np.array(shape[1:])
    return (abs(places + 0.5 - sides / 2) - sides / 2).max(1)


def with_neighbours(cube: xr.DataArray, noise: OpticalNoise, listed: Table) -> tuple[dict, np.ndarray]:
    """The positions to extract together, and the list's row for each of the first of them.

    The list's rows come first, the brightest leading, and then the white-light sources that it lacks.
    """
    white, seeing = find_continuum_sources(cube, noise), float(noise.moffat(noise.shape[0] // 2)[0])
    white, ends = white[white["reliability"] >= 0.5], np.subtract(noise.shape[1:], 0.5)
    y, x, given = (column(listed, name) for name in ("y", "x", "size"))
    under, distance = hosts_of(noise, white, x, y, np.fmax(given, seeing))
    others = white[np.setdiff1d(np.arange(len(white)), under)]
    places = np.c_[np.r_[y, others["y"]], np.r_[x, others["x"]]].clip(-0.5, ends)
    # Of several rows on one white-light source, the nearest starts from its size.
    least = np.full(len(white) + 1, np.inf)
    np.minimum.at(least, under, distance)
    start = np.r_[np.append(white["size"], 0)[under] * (distance == least[under]), others["size"]]
    positions = {"y": places[:, 0], "x": places[:, 1], "size": start.clip(EXTRACTION.usual_size * seeing)}
    sizes, lights = np.r_[given, np.full(len(others), np.nan)], np.full(len(places), None)
    sizes[np.isnan(sizes)] = fitted_sizes(noise, positions, np.isnan(sizes))
    if "light" in listed.colnames:
        lights[: len(listed)] = listed["light"]
    brightness = noise.white[*np.minimum(places[: len(listed)] + 0.5, ends).astype(int).T]
    order = np.lexsort((-brightness, beyond_field(listed, noise.shape) > 0))
    rows = np.r_[order, len(listed) : len(places)]
    return {
        name: values[rows] for name, values in (positions | {"size": sizes, "light": lights}).items()
    }, order
