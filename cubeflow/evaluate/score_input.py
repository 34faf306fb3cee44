"""Bring a run's catalogue, a submission or a truth to the challenge's quantities, units and frame."""

import os
from pathlib import Path
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import FK5, Galactic, SkyCoord
from astropy.table import Column, Table

from cubeflow.io.location import Location
from cubeflow.io.tables import read_table
from cubeflow.model.columns import named_frame, numbers_in
from cubeflow.model.errors import CubeflowError
from cubeflow.pipelines.folder import CATALOG
from cubeflow.pipelines.result import Result
from cubeflow.pipelines.simulation import TRUTH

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


def locate(source: str | os.PathLike[str]) -> Path:
    """The file that a path stands for: itself, or the table in a run's or a simulation's folder."""
    if not (place := Location(source)).is_local:
        raise CubeflowError(f"{place}: scoring reads files on this machine, and not URLs")
    path = Path(source).expanduser()
    if not path.is_dir():
        return path
    return path / (TRUTH if (path / TRUTH).exists() and not (path / CATALOG).exists() else CATALOG)


def load(source: Any) -> Table:
    """The table in a file, a run's folder or a `Result`, or the table given."""
    if isinstance(source, Table):
        return source
    if isinstance(source, Result):
        return source.catalog
    if not isinstance(source, str | os.PathLike):
        raise CubeflowError(f"a catalogue must be an astropy Table or a path, not {type(source).__name__}")
    try:
        return read_table(locate(source))
    except CubeflowError as error:
        raise error.about(locate(source)) from None


def is_submission(table: Table) -> bool:
    """Whether a table names its columns as the challenge does."""
    return SDC2_COLUMNS["flux"][0] in map(_key, table.colnames)


def sources_of(table: Table, *, is_truth: bool = False) -> Sources:
    """A table's values in the challenge's units, at J2000. A truth may have no gaps."""
    galactic = {"l", "b"} <= (keys := set(map(_key, table.colnames))) and "ra" not in keys
    names = {ours: {ours, theirs} for ours, (theirs, _) in SDC2_COLUMNS.items()}
    if galactic:
        names |= {"ra": {"l"}, "dec": {"b"}}
    found = {ours: [name for name in table.colnames if _key(name) in names[ours]] for ours in names}
    if missing := [" or ".join(sorted(names[ours])) for ours in names if not found[ours]]:
        raise CubeflowError(
            f"no column {', '.join(missing)}; the columns read begin {table.colnames[:3]}. Text needs a "
            "line of names above its values"
        )
    sources = {}
    for ours, (name, *others) in found.items():
        if others:
            raise CubeflowError(f"columns {name} and {others[0]} both give {ours}: keep one")
        sources[ours] = _values(table[name], name, ours, is_truth)
    frame = Galactic() if galactic else named_frame(str(table.meta.get("sky_frame") or ""))
    return sources if frame is None else _to_j2000(sources, frame)


def _key(name: str) -> str:
    return name.strip().lower()


def _values(column: Any, name: str, ours: str, is_truth: bool) -> np.ndarray:
    unit = SDC2_COLUMNS[ours][1]
    if column.ndim != 1:
        raise CubeflowError(f"{name} must hold one number for each source")
    if is_truth or column.dtype.kind not in "fiu":
        values = numbers_in(column, name, unit)
    else:
        plain = np.array(column, float)
        unknown = ~np.isfinite(plain) | np.asarray(getattr(column, "mask", False))
        values = numbers_in(Column(np.where(unknown, 0, plain), unit=column.unit), name, unit)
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
