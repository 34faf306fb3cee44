"""Bring a run's catalogue, a submission or a truth to the challenge's quantities, units and frame."""

import os
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import FK5, Galactic, SkyCoord
from astropy.table import Column, Table

from cubeflow.core.column_names import known_as, named_frame, numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.positions import CATALOG, degrees_in
from cubeflow.io.tables.read import all_columns, key_of, read_table

TRUTH = "truth.ecsv"

# Our name: (the challenge's name, its unit), in the order of a submission's columns.
SDC2_COLUMNS = {
    "ra": ("ra", u.deg),
    "dec": ("dec", u.deg),
    "hi_size": ("hi_size", u.arcsec),
    "flux": ("line_flux_integral", u.Jy * u.Hz),
    "freq": ("central_freq", u.Hz),
    "pa": ("pa", u.deg),
    "inclination": ("i", u.deg),
    "w20": ("w20", u.km / u.s),
}
PLACE = ("ra", "dec", "freq")
# A value beyond these is a sign of another unit, swapped columns or a placeholder such as -999.
_LIMITS = {"ra": (-360, 360), "dec": (-90, 90), "freq": (1e6, np.inf)}
_TRUTH_LIMITS = {
    **_LIMITS,
    **dict.fromkeys(("hi_size", "flux"), (0, np.inf)),
    **{"pa": (-360, 360), "inclination": (0, 180), "w20": (0, 1e4)},
}

Sources = dict[str, np.ndarray]  # a float array for each of SDC2_COLUMNS, NaN where unknown


def locate(source: str | os.PathLike[str]) -> Location:
    """The file that a path stands for: itself, or the table in a run's or a simulation's folder."""
    if (place := Location(source)).is_file() or not place.exists():
        return place
    return place / (TRUTH if (place / TRUTH).exists() and not (place / CATALOG).exists() else CATALOG)


def load(source: Any) -> Table:
    """The table in a file, a run's folder or a `Result`, or the table given."""
    if isinstance(source, Table):
        return source
    if hasattr(source, "catalog"):
        return source.catalog
    if not isinstance(source, str | os.PathLike):
        raise CubeflowError(f"a catalogue must be an astropy Table or a path, not {type(source).__name__}")
    return read_table(locate(source))


def is_submission(table: Table) -> bool:
    """Whether a table names its columns as the challenge does."""
    return SDC2_COLUMNS["flux"][0] in map(key_of, table.colnames)


def sources_of(table: Table, *, is_truth: bool = False) -> Sources:
    """A table's values in the challenge's units, at J2000. A truth may have no gaps."""
    columns = all_columns(table)
    galactic = {"l", "b"} <= set(columns) and "ra" not in columns
    names = {ours: list(dict.fromkeys([ours, theirs])) for ours, (theirs, _) in SDC2_COLUMNS.items()}
    names["inclination"] += ["incl", "inc"]
    if galactic:
        names |= {"ra": ["l"], "dec": ["b"]}
    if missing := [" or ".join(keys[:2]) for keys in names.values() if not set(keys) & set(columns)]:
        raise CubeflowError(
            f"no column {', '.join(missing)}; the columns read begin {table.colnames[:3]}. Text needs a "
            "line of names above its values"
        )
    sources = {}
    for ours, keys in names.items():
        if len(same := [name for name in table.colnames if key_of(name) in keys[:2]]) > 1:
            raise CubeflowError(f"columns {same[0]} and {same[1]} both give {ours}: keep one")
        key = next(key for key in keys if key in columns)
        sources[ours] = _values(columns[key], same[0] if same else key, ours, is_truth)
    frame = Galactic() if galactic else named_frame(str(table.meta.get("sky_frame") or ""))
    return sources if frame is None else _to_j2000(sources, frame)


def _values(column: Any, name: str, ours: str, is_truth: bool) -> np.ndarray:
    unit = SDC2_COLUMNS[ours][1]
    if column.ndim != 1:
        raise CubeflowError(f"{name} must hold one number for each source")
    if ours in ("ra", "dec") and column.dtype.kind in "USO":
        column = Column(degrees_in(column, "l" if known_as(name) == "l" else ours))
    if is_truth or column.dtype.kind not in "fiu":
        values = numbers_in(column, name, unit)
    else:
        numbers = np.array(column, float)
        unknown = ~np.isfinite(numbers) | np.asarray(getattr(column, "mask", False))
        values = numbers_in(Column(np.where(unknown, 0, numbers), unit=column.unit), name, unit)
        values[unknown | ((values == 0) & (ours == "freq"))] = np.nan  # a submission has 0 for a gap
    if ours in (*PLACE, "flux") and len(values) and np.isnan(values).all():
        raise CubeflowError(f"no source has a {name}: `cubeflow info` says what the cube's header lacks")
    low, high = (_TRUTH_LIMITS if is_truth else _LIMITS).get(ours, (-np.inf, np.inf))
    if len(wrong := np.flatnonzero((values < low) | (values > high))):
        span = f"at least {low:g}" if high == np.inf else f"from {low:g} to {high:g}"
        raise CubeflowError(
            f"the {name} of source {wrong[0] + 1} must be {span} {unit}, and is {values[wrong[0]]:g}"
        )
    return values


def _to_j2000(sources: Sources, frame: Any) -> Sources:
    known = np.isfinite(sources["ra"] + sources["dec"])
    lon, lat = (np.where(known, sources[name], 0) * u.deg for name in ("ra", "dec"))
    place = SkyCoord(lon, lat, frame=frame)
    north = place.directional_offset_by(0 * u.deg, 1 * u.arcsec)
    place, north = (each.transform_to(FK5(), merge_attributes=False) for each in (place, north))
    turned = {
        "ra": place.ra.deg,
        "dec": place.dec.deg,
        "pa": (sources["pa"] + place.position_angle(north).deg) % 360,
    }
    return sources | {name: np.where(known, values, np.nan) for name, values in turned.items()}
