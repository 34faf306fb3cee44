"""What the report, the plots and the Jupyter display say of a whole search."""

from pathlib import Path
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np

from cubeflow.core.catalog import Flag
from cubeflow.core.sky_positions import column, sky_names
from cubeflow.core.spectral_axis import MILLIMETRE_HZ, unit_label
from cubeflow.io.describe import describe
from cubeflow.run.result import Result

_MOST_PIXELS = 400
# The columns that stand beside a source's pictures: label, unit if it is not the column's, and format.
_SHOWN: dict[str, tuple[str, Any, str]] = {
    "snr": ("S/N", None, ".1f"),
    "reliability": ("reliability", None, ".2f"),
    "flux": ("flux", None, ".3g"),
    "flux_kms": ("flux", None, ".3g"),
    "freq": ("frequency", u.MHz, ".3f"),
    "velocity": ("cz", None, ".0f"),
    "redshift": ("redshift", None, ".4f"),
    "redshift_probability": ("P(redshift)", None, ".2f"),
    "n_lines": ("lines", None, ".0f"),
    "continuum_snr": ("white-light S/N", None, ".1f"),
    "size": ("size", None, ".2f"),
    "w20": ("w20", None, ".0f"),
    "hi_mass": ("HI mass", None, ".2g"),
    "hi_size": ("HI size", None, ".0f"),
    "tau": ("peak τ", None, ".2g"),
}


class Shown(NamedTuple):
    """A column for people to read."""

    name: str
    label: str
    unit: str
    values: np.ndarray
    format: str

    def text(self, row: int) -> str:
        """Without the unit; empty if unknown."""
        if np.isnan(value := self.values[row]):
            return ""
        text = format(value, self.format)
        return f"{float(text):g}" if "g" in self.format else text  # 1230, and not 1.23e+03


def is_blind(catalog: Any) -> bool:
    """Whether its lines are not the header's, so that its velocities count from an arbitrary frequency."""
    return "line_candidates" in catalog.colnames


def shown_columns(catalog: Any) -> list[Shown]:
    """Those that any source has."""
    frame = frame_name(catalog)
    wanted = _SHOWN | {
        name: (f"{name} ({frame})" if frame else name, None, ".5f") for name in sky_names(catalog)
    }
    if is_blind(catalog):
        del wanted["velocity"]
    elif np.isfinite(column(catalog, "velocity")).any():
        del wanted["redshift"]
    is_millimetre = (column(catalog, "freq", u.Hz) > MILLIMETRE_HZ).any()
    if is_millimetre:
        wanted["freq"] = ("frequency", u.GHz, ".4f")
    del wanted["flux" if is_millimetre and np.isfinite(column(catalog, "flux_kms")).any() else "flux_kms"]
    return [
        Shown(name, label, unit_label(unit or catalog[name].unit), values, spec)
        for name, (label, unit, spec) in wanted.items()
        if np.isfinite(values := column(catalog, name, unit)).any()
    ]


def frame_name(catalog: Any) -> str:
    """That of a catalogue's coordinates, such as "FK4 B1950"; empty if it states none."""
    frame = str(catalog.meta.get("sky_frame") or "")
    names = {
        "GLON": "Galactic",
        "SLON": "supergalactic",
        "ELON": "ecliptic",
        "FK4 ": "FK4 B",
        "FK5 ": "FK5 J",
    }
    for short, name in names.items():
        frame = frame.replace(short, name)
    return frame


def flag_words(flag: float) -> list[str]:
    """The names of the bits that are set."""
    names = [str(bit.name).lower().replace("_", " ") for bit in Flag if flag > 0 and int(flag) & bit]
    return [name.replace("out of range", "out of the networks' range") for name in names]


def title_of(result: Result) -> str:
    """The input's name, if it was a file."""
    return Path(result.record.get("input", {}).get("path") or result.folder or "cubeflow").name


def cube_facts(cube: Any) -> list[tuple[str, str]]:
    """The lines of `describe`, as (name, text)."""
    return [(line[:16].strip(), line[16:]) for line in describe(cube).splitlines()]


def facts(result: Result) -> list[tuple[str, str]]:
    """The cube, the search, and the conventions of the catalogue."""
    settings, meta = result.record.get("settings", {}), result.catalog.meta
    found = [("cube", f"not shown: {result.absent}")] if result.cube is None else cube_facts(result.cube)
    if result.runs is not None:
        found = [("cubes", ", ".join(result.runs))]
    stated = {text for _, text in found}
    found += [("assumed", note) for note in result.record.get("notes", ()) if note not in stated]
    found += [("noise", note) for note in result.record.get("noise", ())]
    if settings:
        search = f"{settings.get('method')}, reliability at least {settings.get('min_reliability')}"
        found.append(("search", ", finished ".join(filter(None, [search, result.record.get("finished")]))))
    if np.isfinite(column(result.catalog, "hi_mass")).any():
        found.append(("HI masses", f"{meta.get('cosmology')}; frame of rest {meta.get('redshift_frame')}"))
    return found


def sky_factor(shape: tuple[int, ...]) -> int:
    """The binning that brings a field's map to a size that a screen shows."""
    return -(-max(shape[-2:]) // _MOST_PIXELS)
