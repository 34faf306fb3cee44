"""From measurements in pixels to a catalogue on the sky."""

import re
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.catalog import Flag, build_table
from cubeflow.core.flux import channel_widths
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_columns import frames_of, sky_names, sky_values
from cubeflow.radio.lines.identify import identify_lines
from cubeflow.radio.lines.line_list import UNKNOWN, line_at
from cubeflow.radio.measure.choice import choose_measurements
from cubeflow.radio.measure.columns import COLUMNS
from cubeflow.radio.measure.flag_names import flag_names
from cubeflow.radio.measure.units import conversions


def build_catalog(
    rows: list[dict[str, Any]], peaks: Table, geometry: Geometry, scale: u.Quantity | None
) -> Table:
    """Add world coordinates, names and units. Every column is there, also when there is no row."""
    wanted = [*COLUMNS, *(f"{name}_err" for name in (*COLUMNS, "east", "north", "z_fit")), "z_fit"]
    values = {
        name: np.array([row.get(name, np.nan) for row in rows], float) for name in wanted if name != "profile"
    }
    values["profile"] = np.array([row["profile"] for row in rows], str)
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
        fitted = spectral_values({"z": values["z_fit"], "z_err": values["z_fit_err"]}, geometry)
        values |= {re.sub("(_err)?$", r"_fit\1", name, count=1): each for name, each in fitted.items()}
    flux, widths = u.Jy * u.Hz if scale is None else scale.unit, channel_widths(geometry)
    values |= _in_other_units(values, flux) | _header_line(geometry, len(rows))
    values["flags"] = flag_names(values["flag"])
    units = dict.fromkeys(("flux", "flux_mask", "flux_net", "flux_fit"), flux)
    units |= dict.fromkeys(("peak_flux", "peak_fit"), u.Jy if scale is None else flux / widths.unit)
    units |= dict.fromkeys(("voxel_sum", "peak_voxel", "rms"), geometry.unit)
    beam = None if geometry.beams is None else float(np.sqrt(np.median(geometry.beams[:, :2].prod(1))))
    meta = frames_of(geometry) | {"beam_arcsec": beam, "rest_hz": geometry.rest_hz}
    if geometry.arcsec_per_pixel is not None:
        meta["pixel_arcsec"] = float(np.sqrt(abs(np.linalg.det(geometry.arcsec_per_pixel))))
    if widths.unit == u.Hz:
        meta["bands_hz"] = [sorted(geometry.frequency([-0.5, geometry.shape[0] - 0.5]).tolist())]
    return identify_lines(build_table(values, COLUMNS, meta, units, sky_names(geometry)))


def _in_other_units(values: dict[str, np.ndarray], flux: u.UnitBase) -> dict[str, np.ndarray]:
    jansky, kelvin = conversions(flux, values["freq"])
    sources = {"flux_kms": ("flux", jansky), "flux_kelvin": ("flux", kelvin)}
    sources["peak_intensity"] = "peak_intensity", kelvin
    return {
        f"{name}{end}": factor * values[f"{source}{end}"]
        for name, (source, factor) in sources.items()
        for end in ("", "_err")
    }


def _header_line(geometry: Geometry, rows: int) -> dict[str, np.ndarray]:
    line = line_at(geometry.rest_hz)
    name, rest = (UNKNOWN, np.nan) if line is None else (line.name, geometry.rest_hz)
    return {"line": np.full(rows, name), "rest_freq": np.full(rows, rest)}


def spectral_values(values: dict[str, np.ndarray], geometry: Geometry) -> dict[str, np.ndarray]:
    """`freq` and `velocity` with their errors, from `z` and its error."""
    world, z, z_err = {}, values["z"], values["z_err"]
    for name, at in (
        ("freq", geometry.frequency),
        ("velocity", lambda z: C_KMS * (1 / geometry.frequency_ratio(z) - 1)),
    ):
        world[name], world[f"{name}_err"] = at(z), abs(at(z + 0.5) - at(z - 0.5)) * z_err
    return world
