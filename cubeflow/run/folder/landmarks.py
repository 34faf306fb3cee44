"""The coordinates of a few voxels, by which a run tells its cube from another of the same shape."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import angular_separation
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.sky_positions import column, sky_names

_TOLERANCE = 0.1  # pixels and channels
# Fractions of (z, y, x). The corners of a wide field may be off the sky, so some lie within.
_PLACES = np.array([(0, 0, 0), (1, 1, 1), (0.5, 0.5, 0.5), (0.25, 0.25, 0.75), (0.75, 0.75, 0.25)])


def landmarks(geometry: Geometry) -> dict[str, Any]:
    """For a run's record: the cube's `shape`, and the pixels and coordinates of each voxel, or None."""
    z, y, x = (_PLACES * np.subtract(geometry.shape, 1)).T
    columns = {"x": x, "y": y, "z": z, **_coordinates(geometry, x, y, z)}
    listed = {name: np.ma.masked_invalid(each).tolist() for name, each in columns.items()}
    return {"shape": list(geometry.shape), **listed}


def check_landmarks(geometry: Geometry, recorded: dict[str, Any] | None, catalog: Table) -> None:
    """Refuse a cube whose voxels are other places. A run that recorded no landmarks goes by its sources."""
    if recorded is None:
        lon, lat = (column(catalog, name, u.deg) for name in sky_names(catalog))
        places = {axis: column(catalog, axis) for axis in "xyz"}
        places |= {"lon": lon, "lat": lat, "hz": column(catalog, "freq", u.Hz), "spectral": lon * np.nan}
    else:
        places = {name: np.array(values, float) for name, values in recorded.items()}
    allowed = len(catalog) / 2 if recorded is None else 0  # a few rows may have been edited
    for what, moved in _moved(geometry, places).items():
        if moved.sum() > allowed:
            raise CubeflowError(f"the cube's {what} coordinates are not those of the cube that was searched")


def _coordinates(geometry: Geometry, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> dict[str, np.ndarray]:
    lon = lat = x * np.nan
    if geometry.wcs.has_celestial:
        lon, lat = geometry.wcs.celestial.wcs_pix2world(x, y, 0)
    return {"lon": lon, "lat": lat, "hz": geometry.frequency(z), "spectral": geometry.spectral(z)}


def _moved(geometry: Geometry, places: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Which places are elsewhere in this cube. What either leaves unknown does not count."""
    x, y, z = (places[axis] for axis in "xyz")
    if not len(x):
        return {}
    here, near = (_coordinates(geometry, x + step, y + step, z + step) for step in (0, _TOLERANCE))

    def angle(other: dict[str, np.ndarray]) -> np.ndarray:
        return angular_separation(*np.radians([here["lon"], here["lat"], other["lon"], other["lat"]]))

    axis = "hz" if np.isfinite(here["hz"] + places["hz"]).any() else "spectral"
    return {
        "sky": angle(places) > angle(near),
        "spectral": abs(places[axis] - here[axis]) > abs(near[axis] - here[axis]),
    }
