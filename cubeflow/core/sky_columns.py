"""The columns that place a source on the sky, and its name."""

from typing import Any

import numpy as np

from cubeflow.core.catalog import FORMAT_VERSION
from cubeflow.core.geometry import Geometry

SKY_NAMES = {"RA": ("ra", "dec"), "": ("ra", "dec"), "GLON": ("l", "b")}


def _sky_kind(geometry: Geometry) -> str:
    return str(geometry.wcs.wcs.lngtyp.strip()) if geometry.wcs.has_celestial else ""


def sky_names(geometry: Geometry) -> tuple[str, str]:
    """Of the columns that hold the longitude and the latitude."""
    return SKY_NAMES.get(_sky_kind(geometry), ("lon", "lat"))


def frames_of(geometry: Geometry) -> dict[str, Any]:
    """The meta with which every table of sources starts."""
    kind = _sky_kind(geometry)
    frames = {
        "spectral_frame": str(geometry.wcs.wcs.specsys),
        "sky_frame": geometry.sky_frame if kind == "RA" else kind,
    }
    return {"format_version": FORMAT_VERSION, **frames}


def sky_values(values: dict[str, np.ndarray], geometry: Geometry) -> dict[str, np.ndarray]:
    """`ra dec` with their errors, and `name`, from `x y z` and `east_err north_err` in arcsec."""
    world = dict.fromkeys(("ra", "dec", "ra_err", "dec_err"), values["x"] * np.nan)
    if geometry.wcs.has_celestial and len(values["x"]):
        lon, lat = geometry.wcs.celestial.wcs_pix2world(values["x"], values["y"], 0)
        world = {"ra": lon % 360, "dec": lat}
        world |= {"ra_err": values["east_err"] / 3600, "dec_err": values["north_err"] / 3600}
    return world | {"name": position_names(values | world, _sky_kind(geometry))}


def position_names(values: dict[str, np.ndarray], kind: str) -> np.ndarray:
    """Positions, truncated as the IAU asks, or pixels when there are none."""
    names = []
    for lon, lat, x, y, z in zip(*(values[key] for key in ("ra", "dec", "x", "y", "z")), strict=True):
        if not np.isfinite(lon + lat):
            names.append(f"CF X{x:.0f}Y{y:.0f}Z{z:.0f}")
        elif kind != "RA":
            names.append(f"CF {kind[0]}{np.trunc(lon * 1e4) / 1e4:08.4f}{np.trunc(lat * 1e4) / 1e4:+08.4f}")
        else:
            names.append(
                f"CF {_sexagesimal(lon / 15, 2)}{'-' if lat < 0 else '+'}{_sexagesimal(abs(lat), 1)}"
            )
    return np.array(names, str)


def _sexagesimal(value: float, digits: int) -> str:
    seconds, fraction = divmod(int(value * 3600 * 10**digits), 10**digits)
    return f"{seconds // 3600:02}{seconds // 60 % 60:02}{seconds % 60:02}.{fraction:0{digits}}"
