"""The columns that place a source on the sky, and its name."""

from typing import Any

import numpy as np

from cubeflow.core.catalog import FORMAT_VERSION
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.sky_frames import sky_frame_named

SKY_NAMES = {"RA": ("ra", "dec"), "": ("ra", "dec"), "GLON": ("l", "b")}
_FLAGS = {"ICRS": "J", "FK5 2000": "J", "FK4 1950": "B", "GLON": "G"}


def _sky_kind(geometry: Geometry) -> str:
    return str(geometry.wcs.wcs.lngtyp.strip()) if geometry.wcs.has_celestial else ""


def sky_names(geometry: Geometry) -> tuple[str, str]:
    """Of the columns that hold the longitude and the latitude."""
    return SKY_NAMES.get(_sky_kind(geometry), ("lon", "lat"))


def sky_frame_of(geometry: Geometry) -> str:
    """The name of a cube's frame, such as "ICRS", "FK4 1950", "GLON" or "ELON FK5 2000"."""
    kind = _sky_kind(geometry)
    return {"RA": geometry.sky_frame, "ELON": f"ELON {geometry.sky_frame}"}.get(kind, kind)


def sky_to_pixels(geometry: Geometry, place: Any) -> tuple[np.ndarray, np.ndarray]:
    """The (x, y) of a SkyCoord. Astropy's `world_to_pixel` takes ecliptic axes for equatorial ones."""
    own = place.transform_to(_frame(geometry), merge_attributes=False).spherical
    return geometry.wcs.celestial.wcs_world2pix(own.lon.deg, own.lat.deg, 0)


def pixels_to_sky(geometry: Geometry, x: np.ndarray, y: np.ndarray) -> Any:
    """The inverse of `sky_to_pixels`."""
    from astropy.coordinates import SkyCoord  # slow to import

    return SkyCoord(*geometry.wcs.celestial.wcs_pix2world(x, y, 0), unit="deg", frame=_frame(geometry))


def _frame(geometry: Geometry) -> Any:
    if (frame := sky_frame_named(name := sky_frame_of(geometry))) is None:
        raise CubeflowError(f"the cube's frame, {name}, is not known: give x and y")
    return frame


def frames_of(geometry: Geometry) -> dict[str, Any]:
    """The meta with which every table of sources starts."""
    frames = {"spectral_frame": str(geometry.wcs.wcs.specsys), "sky_frame": sky_frame_of(geometry)}
    return {"format_version": FORMAT_VERSION, **frames}


def sky_values(values: dict[str, np.ndarray], geometry: Geometry) -> dict[str, np.ndarray]:
    """`ra dec` with their errors, and `name`, from `x y z` and `east_err north_err` in arcsec."""
    world = dict.fromkeys(("ra", "dec", "ra_err", "dec_err"), values["x"] * np.nan)
    if geometry.wcs.has_celestial and len(values["x"]):
        lon, lat = geometry.wcs.celestial.wcs_pix2world(values["x"], values["y"], 0)
        world = {"ra": lon % 360, "dec": lat}
        world |= {"ra_err": values["east_err"] / 3600, "dec_err": values["north_err"] / 3600}
    return world | {"name": _names(values | world, geometry)}


def _names(values: dict[str, np.ndarray], geometry: Geometry) -> np.ndarray:
    """Positions, flagged and truncated as the IAU asks, or pixels when there are none.

    The flags are J for J2000, B for B1950 and G for Galactic. Positions in other frames are named in J2000.
    """
    lons, lats, text = values["ra"], values["dec"], sky_frame_of(geometry)
    if (flag := _FLAGS.get(text)) is None and text and len(lons) and sky_frame_named(text) is not None:
        place = pixels_to_sky(geometry, values["x"], values["y"]).icrs
        lons, lats, flag = place.ra.deg, place.dec.deg, "J"
    names = []
    for lon, lat, x, y, z in zip(lons, lats, values["x"], values["y"], values["z"], strict=True):
        if flag is None or not np.isfinite(lon + lat):
            names.append(f"CF X{x:.0f}Y{y:.0f}Z{z:.0f}")
        elif flag == "G":
            names.append(f"CF G{np.trunc(lon * 1e4) / 1e4:08.4f}{np.trunc(lat * 1e4) / 1e4:+08.4f}")
        else:
            sign = "-" if lat < 0 else "+"
            names.append(f"CF {flag}{sexagesimal(lon / 15, 2)}{sign}{sexagesimal(abs(lat), 1)}")
    return np.array(names, str)


def sexagesimal(value: float, digits: int, mark: str = "") -> str:
    """Hours or degrees, minutes and seconds, truncated, with `mark` between them."""
    seconds, fraction = divmod(int(value * 3600 * 10**digits), 10**digits)
    return f"{seconds // 3600:02}{mark}{seconds // 60 % 60:02}{mark}{seconds % 60:02}.{fraction:0{digits}}"
