"""From a user's list of objects, or a segmentation map, to their spectra, redshifts and lines."""

import logging
from dataclasses import dataclass, field
from typing import Any, Self

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.column_names import columns_of, known_as, numbers_in
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import C_KMS
from cubeflow.io.tables.positions import KMS, locate_sources
from cubeflow.io.tables.read import all_columns
from cubeflow.optical.measure.known_objects import Objects, measure_objects
from cubeflow.optical.measure.neighbours import beyond_field
from cubeflow.optical.measure.segments import read_segments, segment_sources
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.classify import SAME_KMS
from cubeflow.optical.redshift.prior import Prior

log = logging.getLogger("cubeflow")
MOST_OBJECTS = 20_000  # their spectra are all in memory
_SPECTRAL = ("freq", "wavelength", "channel", "velocity", "v_rad", "redshift", "z")


def names_no_line(table: Table, line: str | None) -> bool:
    """Whether an optical list gives objects, perhaps with redshifts, and not the places of single lines."""
    names = set(columns_of(table))
    is_channel = {"x", "y", "z"} <= names
    return line is None and not is_channel and not names & {"freq", "wavelength", "channel", "line"}


def read_objects(table: Table, geometry: Geometry, size: float | None) -> Table:
    """Each row's `id x y`, its `redshift` and `size` in arcsec or NaN, its `kind`, and any `name`."""
    columns, places = columns_of(table), table.copy(copy_data=False)
    places.remove_columns([name for name in table.colnames if known_as(name) in _SPECTRAL])
    listed = locate_sources(places, geometry, spectral=False)["x", "y"]
    listed["id"] = columns.get("id", np.arange(1, len(table) + 1))
    if "name" in columns:
        listed["name"] = columns["name"]
    listed["redshift"], listed["size"] = _redshifts(columns, len(table)), np.full(len(table), size or np.nan)
    if "size" in columns and size is None:
        listed["size"] = numbers_in(columns["size"], "size", u.arcsec, gaps=True)
    if len(wrong := np.flatnonzero(listed["size"] <= 0)):
        raise CubeflowError(f"the size of source {wrong[0] + 1} must be positive, or left empty")
    kinds = all_columns(table).get("kind", np.full(len(table), "")).tolist()
    listed["kind"] = np.array(
        [k if (k := str(kind).strip().lower()) in SAME_KMS else "" for kind in kinds], str
    )
    inside = beyond_field(listed, geometry.shape) <= 0
    if not inside.any():
        raise CubeflowError(
            f"none of the {len(table)} sources lies within the field. A heading can give a unit: 'ra [h]'"
        )
    _check_count(inside.sum())
    if len(table) > MOST_OBJECTS:
        log.warning(
            "only the %d of %d sources that lie within the field are listed", inside.sum(), len(table)
        )
        return listed[inside]
    if not inside.all():
        log.warning("%d of %d sources are off the field, or have a gap", (~inside).sum(), len(table))
    return listed


def _redshifts(columns: dict[str, Any], rows: int) -> np.ndarray:
    """NaN where a row has none, which catalogues also write as -1, -99 or 99."""
    if "redshift" in columns or ("z" in columns and "x" not in columns):
        values = numbers_in(columns.get("redshift", columns.get("z")), "redshift", u.one, gaps=True)
    elif "velocity" in columns:
        values = numbers_in(columns["velocity"], "velocity", KMS, gaps=True) / C_KMS
    else:
        return np.full(rows, np.nan)
    log.info("%d of %d rows give their own redshift", np.sum((values > -0.01) & (values < 15)), rows)
    return np.where((values > -0.01) & (values < 15), values, np.nan)


def _check_count(count: int) -> None:
    if count > MOST_OBJECTS:
        raise CubeflowError(
            f"{count:,} objects lie within the field, and spectra are fitted for {MOST_OBJECTS:,} at a time"
        )


@dataclass(frozen=True)
class ObjectList:
    """What `measure` is to fit, read before any voxel is."""

    listed: Table  # of `read_objects`, or the labelled pixels of `read_segments`
    prior: Prior
    image_fwhm: float | None = None  # in arcsec; None for a list
    redshifts: dict[float, float] = field(default_factory=dict)  # by label

    @classmethod
    def of_list(cls, table: Table, geometry: Geometry, size: float | None, prior: Prior) -> Self:
        return cls(read_objects(table, geometry, size), prior)

    @classmethod
    def of_segments(
        cls, images: tuple[Any, Any], fwhm: float, known: Table | None, geometry: Geometry, prior: Prior
    ) -> Self:
        """From a segmentation map and its image. A `known` list gives redshifts by `id`."""
        redshifts = {}
        if known is not None:
            if "id" not in (columns := columns_of(known)):
                raise CubeflowError("beside a segmentation map, a list needs its labels in a column id")
            labels = numbers_in(columns["id"], "id", u.one)
            redshifts = dict(zip(labels, _redshifts(columns, len(known)), strict=True))
        pixels = read_segments(*images, geometry)
        _check_count(len(np.unique(pixels["id"])))
        return cls(pixels, prior, fwhm, redshifts)

    def measured(self, cube: xr.DataArray, noise: OpticalNoise, sigma: float, progress: bool) -> Objects:
        """Every row of a list, or each label whose centre lies in the field."""
        if self.image_fwhm is None:
            listed = self.listed.copy()
            listed["size"] /= noise.sampling.pixel
            return measure_objects(cube, noise, listed, self.prior, sigma, progress)
        listed = segment_sources(self.listed, noise, self.image_fwhm)
        listed["redshift"] = [self.redshifts.get(label, np.nan) for label in listed["id"]]
        if not (inside := beyond_field(listed, noise.shape) <= 0).any():
            raise CubeflowError("segmentation has no source on the cube's field")
        catalog, lines, spectra = measure_objects(cube, noise, listed, self.prior, sigma, progress)
        catalog.meta["offset_pixels"] = listed.meta["offset_pixels"]
        return Objects(catalog[inside], lines, spectra.isel(source=inside))
