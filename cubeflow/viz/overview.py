"""What the report, the plots and the Jupyter display say of a whole search."""

from pathlib import Path
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np

from cubeflow.core.catalog import Flag
from cubeflow.core.sky_positions import column, sky_names
from cubeflow.core.spectral_axis import SpectralAxis, unit_label
from cubeflow.io.describe import describe
from cubeflow.radio.products.maker import Patch
from cubeflow.radio.products.moment_maps import shrink
from cubeflow.run.result import Result

_MOST_PIXELS = 400
# The columns that stand beside a source's pictures: label, unit if it is not the column's, and format.
_SHOWN: dict[str, tuple[str, Any, str]] = {
    "snr": ("S/N", None, ".1f"),
    "reliability": ("reliability", None, ".2f"),
    "flux": ("flux", None, ".3g"),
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
}


class Shown(NamedTuple):
    """A column for people to read."""

    label: str
    unit: str
    values: np.ndarray
    format: str

    def text(self, row: int) -> str:
        """Without the unit; empty if unknown."""
        value = self.values[row]
        return (
            ""
            if np.isnan(value)
            else f"{float(format(value, self.format)):g}"
            if "g" in self.format
            else format(value, self.format)
        )


class Curve(NamedTuple):
    """A line with its axes' labels."""

    x: np.ndarray
    y: np.ndarray
    xlabel: str
    ylabel: str


def shown_columns(catalog: Any) -> list[Shown]:
    """Those that any source has."""
    wanted = _SHOWN | {name: (name, None, ".5f") for name in sky_names(catalog)}
    if np.isfinite(column(catalog, "velocity")).any():
        del wanted["redshift"]
    return [
        Shown(label, unit_label(unit or catalog[name].unit), values, spec)
        for name, (label, unit, spec) in wanted.items()
        if np.isfinite(values := column(catalog, name, unit)).any()
    ]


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
    found += [
        ("assumed", note) for note in result.record.get("notes", ()) if note not in {t for _, t in found}
    ]
    if settings:
        search = f"{settings.get('method')}, reliability at least {settings.get('min_reliability')}"
        found.append(("search", ", finished ".join(filter(None, [search, result.record.get("finished")]))))
    if np.isfinite(column(result.catalog, "hi_mass")).any():
        found.append(("HI masses", f"{meta.get('cosmology')}; frame of rest {meta.get('redshift_frame')}"))
    return found


def noise_curve(result: Result) -> Curve | None:
    """The typical σ of each channel."""
    if result.noise is None or result.cube is None:
        return None
    geometry, noise = result.geometry, result.noise
    sigma = noise.channel if result.lines is None else np.where(noise.filled > 0, noise.sigma, np.nan)
    axis, unit = SpectralAxis.for_plots(geometry, own=True), unit_label(geometry.unit)
    return Curve(axis.values, np.asarray(sigma, float), axis.label, f"σ ({unit})" if unit else "σ")


def peak_counts(result: Result) -> dict[str, np.ndarray] | None:
    """The `edges` of bins in |S/N|, and counts of `positive` and `negative` peaks and `listed` sources."""
    if (snr := result.peak_snr) is None or not len(snr):
        return None
    low = np.floor(abs(snr).min() * 4) / 4
    edges = low + np.arange(25) / 4
    listed = column(result.catalog, "snr") if result.lines is None else column(result.lines, "snr")
    chosen = {"positive": snr[snr > 0], "negative": -snr[snr < 0], "listed": listed[listed >= low]}
    counts = {
        name: np.histogram(np.clip(values, low, edges[-1]), edges)[0] for name, values in chosen.items()
    }
    return {"edges": edges, **counts}


def sky_factor(shape: tuple[int, ...]) -> int:
    """The binning that brings a field's map to a size that a screen shows."""
    return -(-max(shape[-2:]) // _MOST_PIXELS)


def emission_map(patches: list[Patch], shape: tuple[int, ...]) -> np.ndarray:
    """The highest signal-to-noise ratio of any source's moment 0, binned by `sky_factor`."""
    factor = sky_factor(shape)
    image = np.zeros([-(-size // factor) for size in shape[1:]], "float32")
    for core, sums in patches:
        y, x = np.nonzero(sums[4] > 0)
        at = (y + core.start[1]) // factor, (x + core.start[2]) // factor
        np.maximum.at(image, at, sums[1, y, x] / np.sqrt(sums[4, y, x]))
    return image


def binned_map(image: np.ndarray) -> np.ndarray:
    """Any map of the field, binned by `sky_factor`."""
    return shrink(image, (sky_factor(image.shape),) * 2)
