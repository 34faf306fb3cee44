"""The flags and the columns that every table of sources shares, and how such a table is built."""

from collections.abc import Mapping
from enum import IntFlag
from typing import Any, NamedTuple

import numpy as np
from astropy.table import Column, MaskedColumn, Table

FORMAT_VERSION = 1


class Flag(IntFlag):
    """The bits of the `flag` column."""

    SKY_EDGE = 1  # the mask reaches the edge of the field
    BAND_EDGE = 2  # the mask reaches the end of the band
    BLANKS = 4  # the mask holds flagged voxels, whose flux is missing
    CONTINUUM = 8  # a continuum baseline was subtracted under the mask
    UNRESOLVED = 16  # the size is within two errors of zero, so the data say little of the shape
    PRIOR_SIZE = 32  # the regressor's `hi_size` is mostly what it learnt to expect
    PRIOR_WIDTH = 64  # the regressor's `w20` is mostly what it learnt to expect
    PRIOR_INCLINATION = 128  # the regressor's `inclination` is mostly what it learnt to expect
    PRIOR_PA = 256  # the regressor's `pa` is mostly what it learnt to expect
    OUT_OF_RANGE = 512  # the cube or the source is unlike the regressor's training, so the mask measured it
    BLENDED = 1024  # its emission touches another source's, and deblending divided the two
    ABSORPTION = 2048  # an absorption line lies against it, and lowers its flux


class ColumnSpec(NamedTuple):
    """All that is said of a column, in any table and any export."""

    description: str
    ucd: str | None = None  # the IVOA's Unified Content Descriptor
    unit: Any = None
    has_error: bool = False  # then `<name>_err` follows it
    dtype: type = float  # an unknown float is masked

    def described(self, description: str) -> "ColumnSpec":
        """The same column, in a table where it needs other words."""
        return self._replace(description=description)


ID = ColumnSpec("Row number from 1", "meta.id;meta.main", dtype=int)
NAME = ColumnSpec("From the position", "meta.id", dtype=str)
PIXELS = {
    axis: ColumnSpec(f"Centre, 0-based {unit}", f"pos.cartesian.{axis};instr.pixel", has_error=True)
    for axis, unit in zip("xyz", ("pixel", "pixel", "channel"), strict=True)
}
# By the name that the cube's frame gives them: see `sky_columns`.
SKY = {
    "ra": ColumnSpec(
        "Right ascension in the cube's frame; the error is an angle on the sky",
        "pos.eq.ra;meta.main",
        "deg",
        True,
    ),
    "dec": ColumnSpec("Declination in the cube's frame", "pos.eq.dec;meta.main", "deg", True),
    "l": ColumnSpec("Longitude in the cube's frame", "pos.galactic.lon", "deg", True),
    "b": ColumnSpec("Latitude in the cube's frame", "pos.galactic.lat", "deg", True),
    "lon": ColumnSpec("Longitude in the cube's frame", "pos", "deg", True),
    "lat": ColumnSpec("Latitude in the cube's frame", "pos", "deg", True),
}
REDSHIFT = ColumnSpec(
    "In the frame of rest that meta['redshift_frame'] names", "src.redshift", has_error=True
)
FLUX = ColumnSpec("Integrated flux", "phot.flux;spect.line", has_error=True)
VOXEL_SUM = ColumnSpec(
    "Sum of the voxels in the mask, in the cube's unit", "phot.flux.density", has_error=True
)
SNR = ColumnSpec("Signal-to-noise ratio of the best template", "stat.snr")
RELIABILITY = ColumnSpec("Probability that the source is real", "stat.probability")
FLAG = ColumnSpec("Sum of the bits of cubeflow.Flag", "meta.code.qual", dtype=int)


def build_table(
    values: Mapping[str, Any],
    specs: Mapping[str, ColumnSpec],
    meta: Mapping[str, Any],
    units: Mapping[str, Any] | None = None,
    sky: tuple[str, str] = ("ra", "dec"),
) -> Table:
    """A table with each column of `specs` and its errors, from the arrays in `values`.

    `units` are those that depend on the cube. The columns `ra` and `dec` take the names in `sky`.
    """
    table, renamed = Table(meta=dict(meta)), dict(zip(("ra", "dec"), sky, strict=True))
    for key, spec in specs.items():
        name, spec = (renamed[key], SKY[renamed[key]]) if key in renamed else (key, spec)
        if spec.dtype is not float:
            table[name] = Column(values[key], dtype=spec.dtype, description=spec.description)
            continue
        unit, unknown = (
            (units or {}).get(key, spec.unit),
            ~np.isfinite(numbers := np.asarray(values[key], float)),
        )
        table[name] = MaskedColumn(numbers, mask=unknown, unit=unit, description=spec.description)
        if spec.has_error:
            errors = np.where(unknown, np.nan, values[f"{key}_err"])
            table[f"{name}_err"] = MaskedColumn(
                errors, mask=~np.isfinite(errors), unit=unit, description=f"1σ error of {name}"
            )
    return table


def as_columns(rows: list[dict[str, Any]], specs: Mapping[str, ColumnSpec]) -> dict[str, list[Any]]:
    """The `values` for `build_table`. What a row lacks is unknown."""
    names = [*specs, *(f"{name}_err" for name in specs)]
    return {name: [row.get(name, np.nan) for row in rows] for name in names}
