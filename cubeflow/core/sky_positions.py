"""A catalogue's columns as numbers and as positions on the sky."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_frames import sky_frame_named


def column(catalog: Table, name: str, unit: Any = None) -> np.ndarray:
    """A column as floats, with NaN where it is masked, absent, or cannot be had in `unit`."""
    if name not in catalog.colnames:
        return np.full(len(catalog), np.nan)
    values: np.ndarray = np.ma.filled(np.ma.asarray(catalog[name].value, float), np.nan)
    own = catalog[name].unit
    if unit is None or own is None:
        return values
    return values * (own.to(unit) if own.is_equivalent(unit) else np.nan)


def sky_names(catalog: Table) -> tuple[str, str]:
    """The names of a catalogue's longitude and latitude."""
    pairs = (("ra", "dec"), ("l", "b"), ("lon", "lat"))
    return next((pair for pair in pairs if pair[0] in catalog.colnames), pairs[0])


def sky_positions(catalog: Table) -> Any:
    """A SkyCoord in the catalogue's own frame, or None if positions are in pixels or in no known frame."""
    from astropy.coordinates import SkyCoord

    names = sky_names(catalog)
    lon, lat = (column(catalog, name, u.deg) * u.deg for name in names)
    stated = str(catalog.meta.get("sky_frame") or "")
    frame = sky_frame_named("GLON" if names[0] == "l" else stated)
    if frame is None or np.isnan(lon).all() or (names[0] == "lon" and not stated):
        return None
    return SkyCoord(lon, lat, frame=frame)


def icrs_degrees(catalog: Table) -> tuple[np.ndarray, np.ndarray]:
    """Right ascension and declination; NaN if they cannot be known."""
    if (positions := sky_positions(catalog)) is None:
        return np.full(len(catalog), np.nan), np.full(len(catalog), np.nan)
    return positions.icrs.ra.deg, positions.icrs.dec.deg


def need_columns(catalog: Table, names: Any, purpose: str) -> None:
    """Refuse a table that lacks any of `names`."""
    if missing := [name for name in names if name not in catalog.colnames]:
        raise CubeflowError(f"{purpose} needs the column {missing[0]}, as in a catalogue from `find`")


def on_sphere(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Points (n, 3) for a tree, from degrees. Their small separations are in arcsec."""
    lon, lat = np.radians([lon, lat])
    points = np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    return 3600 * np.degrees(points)
