"""Ranges along a cube's axes, such as `x=0..199, velocity=900..1500`. Each includes both of its ends."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Column, Table

from cubeflow.core.boxes import Box
from cubeflow.core.column_names import known_as
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import parse_unit
from cubeflow.core.sky_columns import pixels_to_sky, sky_names
from cubeflow.io.tables.positions import degrees_in, locate_sources, to_channels
from cubeflow.run.region.areas import boxes_where, clipped

Ends = tuple[Any, Any]  # None leaves one open
_SKY, _SPECTRAL = ("ra", "dec", "l", "b"), ("freq", "velocity", "wavelength")
_FORM = (
    "write ranges such as x=0..199,y=0..149,z=0..99 or ra=12:02:00..12:02:30,velocity=900..1500, "
    "or the six numbers XMIN,XMAX,YMIN,YMAX,ZMIN,ZMAX"
)
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SIGNS = str.maketrans({"\u2212": "-", "\u2013": "-", "\u2026": ".."})  # as a word processor types them


def are_ranges(value: Any) -> bool:
    """Whether a value gives ranges, and names no file or shape."""
    if isinstance(value, str):
        return bool(re.match(r"\s*\w+\s*=[^/\\]*(km/s|m/s|$)|[-\d\s,;.()\[\]]*$", value))
    if isinstance(value, list | tuple | np.ndarray):
        return np.ndim(np.array(value, object)) == 1 and all(np.isscalar(v) and np.isreal(v) for v in value)
    return isinstance(value, Mapping)


def area_of_ranges(value: Any, geometry: Geometry) -> np.ndarray:
    """The boxes of the voxels that lie within all of the ranges."""
    box, sky = Box.whole(geometry.shape), {}
    for name, ends in _named_ends(value).items():
        if name in _SKY:
            sky[name] = [None if end is None else _degrees(end, name) for end in ends]
            continue
        axis = "zyx".index("z" if name in _SPECTRAL else name)
        low, high = _nearest(*(_channels(name, ends, geometry) if name in _SPECTRAL else _pixels(name, ends)))
        corners = np.array(Box.whole(geometry.shape))
        corners[:, axis] = np.clip([low, high + 1], 0, geometry.shape[axis])
        box = box.clip(Box.of(*corners))
    if sky and not geometry.wcs.has_celestial:
        raise CubeflowError("the cube has no sky coordinates: give x and y")
    return boxes_where(partial(_is_within, sky, geometry), box) if sky else clipped(np.array([box]), box)


def point_of(value: Any, geometry: Geometry, start: tuple[int, ...]) -> np.ndarray:
    """The (z, y, x) of named coordinates, in a cube that begins at `start` in the whole. z may be NaN."""
    named, place = _named_ends(value), np.full(3, np.nan)
    for name, ends in named.items():
        if name in _SPECTRAL:
            place[0] = _channels(name, ends, geometry)[0]
        elif name not in _SKY:
            place["zyx".index(name)] = _pixels(name, ends)[0] - start["zyx".index(name)]
    if sky := {name: [_degrees(ends[0], name)] for name, ends in named.items() if name in _SKY}:
        table = Table(sky, meta={"placed": True, "sky_frame": geometry.sky_frame or "ICRS"})
        (located,) = locate_sources(table, geometry, spectral=False)
        place[1:] = located["y"], located["x"]
    if np.isnan(place[1:]).any():
        raise CubeflowError(f"the position {value} needs x and y, ra and dec, or l and b, within the field")
    return place


def extent_of(geometry: Geometry) -> str:
    """The ranges of a whole cube, for a message."""
    ranges = [f"{axis}=0..{size - 1}" for axis, size in zip("xyz", geometry.shape[::-1], strict=True)]
    for name, (ends, unit, _) in geometry.physical(np.array([0, geometry.shape[0] - 1])).items():
        ranges.append(f"{name}={ends.min():.6g}..{ends.max():.6g}{unit}")
    return ", ".join(ranges)


def _named_ends(value: Any) -> dict[str, Ends]:
    if isinstance(value, str) and "=" in value:
        _, *terms = re.split(r"[\s,;]*\b([A-Za-z_]+)\s*=", value.translate(_SIGNS).strip(" ,;"))
        pairs = list(zip(terms[::2], terms[1::2], strict=True))
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        numbers = re.findall(r"[^\s,;()\[\]]+", value) if isinstance(value, str) else list(value)
        if len(numbers) != 6:
            raise CubeflowError(_FORM)
        pairs = list(zip("xyz", zip(numbers[::2], numbers[1::2], strict=True), strict=True))
    named: dict[str, Ends] = {}
    for key, ends in pairs:
        if (name := "z" if known_as(key) == "channel" else known_as(key)) not in (*"xyz", *_SKY, *_SPECTRAL):
            raise CubeflowError(f"{key} is not one of x, y, z, {', '.join(_SKY + _SPECTRAL)}")
        if name in named:
            raise CubeflowError(f"{name} has two ranges, and takes one: repeat --flag for each")
        if name in ("x", "y", "z") and isinstance(
            ends, str
        ):  # pixels are not negative, so a hyphen parts two
            ends = re.sub(r"^(\s*\d+)\s*-\s*(?=\d)", r"\1..", ends)
        named[str(name)] = _ends(ends)
    return named


def _ends(value: Any) -> Ends:
    if isinstance(value, slice):
        return value.start, value.stop
    if isinstance(value, str):
        # One colon parts two numbers; more belong to sexagesimal angles.
        between = r"\.\.|~| to " if re.search(r"\.\.|~| to ", value) else r"^([^:]*):([^:]*)$"
        parts = re.split(between, value)
        parts = parts[1:3] if len(parts) == 4 and ":" in between else parts
        value = [part.strip() or None for part in parts]
    ends = list(value) if np.ndim(np.array(value, object)) else [value]
    if len(ends) not in (1, 2) or all(end is None for end in ends):
        raise CubeflowError(_FORM)
    return ends[0], ends[-1]


def _number(end: Any, name: str) -> tuple[float, u.UnitBase | None]:
    """With the unit that follows it, if any."""
    match = re.fullmatch(rf"({_NUMBER})\s*([A-Za-zÅµ].*)?", str(end).strip())
    if not match or (match[2] and parse_unit(match[2]) is None):
        raise CubeflowError(f"{name} cannot be {str(end)!r}: {_FORM}")
    return float(match[1]), parse_unit(match[2]) if match[2] else None


def _pixels(name: str, ends: Ends) -> tuple[float, float]:
    numbers = [(np.nan, None) if end is None else _number(end, name) for end in ends]
    if any(unit not in (None, u.pix) for _, unit in numbers):
        raise CubeflowError(f"{name} counts pixels: for a unit, name a coordinate such as ra or freq")
    low, high = (number for number, _ in numbers)
    if name == "z" and 0 < low % 1 < 1 and low != high:
        raise CubeflowError(f"z counts channels, and cannot be {low:g}: for a redshift, give a velocity")
    return low, high


def _channels(name: str, ends: Ends, geometry: Geometry) -> tuple[float, float]:
    """Those of the two ends, in the order of the channels. A unit at one end serves both."""
    if name not in (known := geometry.physical(np.zeros(1))):
        raise CubeflowError(f"the cube has no {name}: give z, or one of {extent_of(geometry)}")
    own = known[name][1]
    numbers = [(np.nan, None) if end is None else _number(end, name) for end in ends]
    usual = numbers[1][1] or numbers[0][1] or u.Unit(own)
    try:
        values = np.array([(unit or usual).to(own, number) for number, unit in numbers])
    except u.UnitsError:
        raise CubeflowError(f"{name} must be in a unit that converts to {own}") from None

    def along(z: np.ndarray) -> np.ndarray:
        return geometry.physical(z)[name][0]

    z = to_channels(along, values, geometry.shape[0])
    return (z[0], z[1]) if np.diff(along(np.arange(2))) > 0 else (z[1], z[0])


def _nearest(low: float, high: float) -> tuple[float, float]:
    """Whole numbers in rising order, where NaN is an open end."""
    low, high = np.floor(np.sort(np.where(np.isnan([low, high]), [-np.inf, np.inf], [low, high])) + 0.5)
    return low, high


def _degrees(end: Any, name: str) -> float:
    text = end.to_value(u.deg) if isinstance(end, u.Quantity) else end
    try:
        return float(degrees_in(Column([str(text)]), name)[0])
    except CubeflowError:
        raise CubeflowError(f"{name} cannot be {str(end)!r}: {_FORM}") from None


def _is_within(ranges: dict[str, list], geometry: Geometry, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Coordinates are in the cube's own frame if it has them, and otherwise in ICRS or Galactic."""
    inside = np.ones(x.shape, bool)
    for names, frame in ((("ra", "dec"), "icrs"), (("l", "b"), "galactic")):
        if not ranges.keys() & names:
            continue
        if names == sky_names(geometry):
            lon, lat = geometry.wcs.celestial.wcs_pix2world(x, y, 0)
        else:
            place = getattr(pixels_to_sky(geometry, x, y), frame).spherical
            lon, lat = place.lon.deg, place.lat.deg
        low, high = _closed(ranges.get(names[0]), 0, 360)
        first, span = min(low, high), abs(high - low)
        if 180 < span < 360 and None not in ranges[names[0]]:  # the shorter way round, so 359..1 crosses zero
            first, span = max(low, high), 360 - span
        inside &= (lon - first) % 360 <= span
        low, high = sorted(_closed(ranges.get(names[1]), -90, 90))
        inside &= (low <= lat) & (lat <= high)
    return inside


def _closed(ends: list | None, least: float, most: float) -> tuple[float, float]:
    low, high = ends or (None, None)
    return least if low is None else low, most if high is None else high
