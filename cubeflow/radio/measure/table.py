"""From measurements in pixels to a catalogue on the sky."""

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.catalog import Flag, build_table
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_columns import frames_of, sky_names, sky_values
from cubeflow.radio.measure.choice import choose_measurements
from cubeflow.radio.measure.columns import COLUMNS
from cubeflow.radio.measure.mass import hi_mass


def build_catalog(
    rows: list[dict[str, float]], peaks: Table, geometry: Geometry, scale: u.Quantity | None
) -> Table:
    """Add world coordinates, names and units. Every column is there, also when there is no row."""
    wanted = [*COLUMNS, *(f"{name}_err" for name in (*COLUMNS, "east", "north"))]
    values = {name: np.array([row.get(name, np.nan) for row in rows], float) for name in wanted}
    values["id"] = np.arange(1, len(rows) + 1)
    values |= {
        name: np.asarray(peaks[name], float) for name in ("snr", "reliability") if name in peaks.colnames
    }
    for axis in "xyz":  # noise can throw a faint source's centroid out of its own mask
        inside = (values[axis] >= values[f"{axis}_min"] - 0.5) & (values[axis] <= values[f"{axis}_max"] + 0.5)
        values[axis] = np.where(
            inside & (values["voxel_sum"] > 0), values[axis], np.asarray(peaks[axis], float)
        )
    blend = np.asarray(peaks["blend"]) if "blend" in peaks.colnames else np.zeros(len(rows), int)
    _, first, group = np.unique(blend, return_index=True, return_inverse=True)
    values["group"] = np.where(blend > 0, first[group] + 1, 0)
    values["flag"] += Flag.BLENDED * (blend > 0)
    values |= choose_measurements(values, peaks, geometry)
    values |= sky_values(values, geometry)
    if rows:
        values |= spectral_values(values, geometry)
    units = dict.fromkeys(("flux", "flux_mask", "flux_net"), u.Jy * u.Hz if scale is None else scale.unit)
    units["voxel_sum"] = geometry.unit
    beam = None if geometry.beams is None else float(np.sqrt(np.median(geometry.beams[:, :2].prod(1))))
    meta = frames_of(geometry) | {"beam_arcsec": beam, "rest_hz": geometry.rest_hz}
    if geometry.arcsec_per_pixel is not None:
        meta["pixel_arcsec"] = float(np.sqrt(abs(np.linalg.det(geometry.arcsec_per_pixel))))
    return hi_mass(build_table(values, COLUMNS, meta, units, sky_names(geometry)))


def spectral_values(values: dict[str, np.ndarray], geometry: Geometry) -> dict[str, np.ndarray]:
    """`freq` and `velocity` with their errors, from `z` and its error."""
    world, z, z_err = {}, values["z"], values["z_err"]
    for name, at in (
        ("freq", geometry.frequency),
        ("velocity", lambda z: C_KMS * (1 / geometry.frequency_ratio(z) - 1)),
    ):
        world[name], world[f"{name}_err"] = at(z), abs(at(z + 0.5) - at(z - 0.5)) * z_err
    return world
