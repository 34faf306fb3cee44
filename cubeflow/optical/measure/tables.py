"""The two tables of an optical search."""

import numpy as np
from astropy.table import Table

from cubeflow.core.catalog import Flag, as_columns, build_table
from cubeflow.core.flux import line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.line_list import REST, centroid_of
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_columns import frames_of, sky_names, sky_values
from cubeflow.optical.matched.continuum_sources import hosts_of
from cubeflow.optical.measure.columns import LINE_COLUMNS, OBJECT_COLUMNS
from cubeflow.optical.measure.host_columns import alternatives, equivalent_width, merged
from cubeflow.optical.noise.model import OpticalNoise, Sampling
from cubeflow.optical.redshift.blend import BROAD
from cubeflow.optical.redshift.evidence import EVEN_ODDS_SNR
from cubeflow.optical.redshift.grouping import Emitter
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.ratios import LYALPHA_SHIFT_KMS

_SURE_ODDS = 8.0
_MILKY_WAY = 1e-3  # the greatest redshift of its gas
_BROAD_SHIFT = 0.3  # of a broad line's width, by which its centre may miss the galaxy's
# By which a line's centre may miss the galaxy's.
_SHIFT_KMS = {"Lyalpha": LYALPHA_SHIFT_KMS, "doublet": 20, "": 3}


def build_tables(
    emitters: list[Emitter],
    measured: list[list[dict]],
    continuum: list[dict],
    hosts: dict[int, Host],
    noise: OpticalNoise,
    geometry: Geometry,
    least: float,
) -> tuple[Table, Table]:
    """The catalogue and the lines, down to a reliability of `least`."""
    sources, lines = list[dict](), list[dict]()
    scales = line_flux_scale(geometry, noise.sampling.wavelength) * abs(noise.sampling.step)
    described = [(e, _lines(e, rows, noise, scales)) for e, rows in zip(emitters, measured, strict=True)]
    described = sorted((pair for pair in described if pair[1]), key=lambda pair: -_strongest(pair[1])["snr"])
    free = {at: row for at, row in enumerate(continuum) if row["reliability"] >= least}
    for (emitter, rows), at in zip(described, _hosts_of(described, free, hosts, noise), strict=True):
        listed = [row | {"source": len(sources) + 1} for row in rows if row["reliability"] >= least]
        source = _strongest(rows) | {"reliability": rows[0]["reliability"], "continuum": False, "kind": ""}
        source |= {"line": source["name"], "n_lines": len(listed)} | _redshift(emitter, rows, noise)
        if at in free:
            source = merged(source, free.pop(at), emitter.host >= 0)
        if at in hosts:
            source |= alternatives(source, hosts[at])
            listed = [row | equivalent_width(row, hosts[at], noise) for row in listed]
        sources.append(source)
        lines += sorted(listed, key=lambda row: -row["significance"])
    sources += [row | (alternatives(row, hosts[at]) if at in hosts else {}) for at, row in free.items()]
    sources = [source | {"id": number} for number, source in enumerate(sources, 1)]
    meta = frames_of(geometry) | {"pixel_arcsec": noise.sampling.pixel}
    meta |= {"medium": "air" if geometry.spectral_type == "AWAV" else "vacuum"}
    meta["seeing_arcsec"] = float(noise.seeing.fwhm(np.median(noise.sampling.wavelength)))
    objects = as_columns(_on_sky(sources, noise.sampling, geometry), OBJECT_COLUMNS)
    return (
        build_table(objects, OBJECT_COLUMNS, meta, sky=sky_names(geometry)),
        build_table(as_columns(lines, LINE_COLUMNS), LINE_COLUMNS, meta, {"voxel_sum": geometry.unit}),
    )


def _strongest(rows: list[dict]) -> dict:
    return max(rows, key=lambda row: (not row["guided"], row["snr"]))


def _hosts_of(
    described: list[tuple[Emitter, list[dict]]],
    continuum: dict[int, dict],
    hosts: dict[int, Host],
    noise: OpticalNoise,
) -> list[int]:
    """Each emitter's white-light source, or -1. One with no redshift goes to the strongest emitter on it."""
    rows, names = [*continuum, -1], ("x", "y", "size")
    sources = Table({name: [row[name] for row in continuum.values()] for name in names})
    places = (np.array([_strongest(lines)[name] for _, lines in described]) for name in names)
    taken = {emitter.host for emitter, _ in described} | {at for at, host in hosts.items() if host.is_named}
    found = []
    for (emitter, _), under in zip(described, hosts_of(noise, sources, *places)[0], strict=True):
        found.append(emitter.host if emitter.host >= 0 or rows[under] in taken else rows[under])
        taken.add(found[-1])
    return found


def _lines(emitter: Emitter, rows: list[dict], noise: OpticalNoise, scales: np.ndarray) -> list[dict]:
    sampling, result = noise.sampling, list[dict]()
    for line, row in zip(emitter.lines, rows, strict=True):
        if (result or emitter.host >= 0) and not row["voxel_sum"] > row["voxel_sum_err"]:
            continue  # beside its blends and its own baseline, it is not there
        step, scale = abs(sampling.at(sampling.step, row["z"])), sampling.at(scales, row["z"])
        equivalent = np.sqrt(max(EVEN_ODDS_SNR**2 + 2 * min(line.odds, _SURE_ODDS), 0))
        row = row | {"name": line.name, "snr": line.snr, "guided": line.guided}
        row["reliability"] = 1 / (1 + np.exp(-max(line.odds, -40)))
        row["significance"] = max(equivalent, line.snr * (line.odds >= _SURE_ODDS))
        row["wavelength"] = sampling.at(sampling.wavelength, row["z"])
        row["wavelength_err"] = step * row["z_err"]
        row["flag"] += Flag.BAND_EDGE * bool(row["band_edge"])
        result.append(row | {f"flux{end}": row[f"voxel_sum{end}"] * scale for end in ("", "_err")})
    return result


def _redshift(emitter: Emitter, rows: list[dict], noise: OpticalNoise) -> dict:
    """From the line that gives it best. A faint line's centre leans on the leader's, so it does not count."""
    if not rows[0]["name"]:
        return {}

    def error(row: dict) -> float:
        shift = _SHIFT_KMS[
            "Lyalpha" if row["name"] == "Lyalpha" else "doublet" * (len(REST[row["name"]]) > 1)
        ]
        shift = max(shift, _BROAD_SHIFT * (C_KMS * row["fwhm"] / row["wavelength"] - BROAD))
        return float(np.hypot(row["wavelength_err"] / row["wavelength"], shift / C_KMS))

    row = min([rows[0], *(row for row in rows if row["snr"] > 7 and row["name"])], key=error)
    stretch = noise.sampling.at(noise.sampling.vacuum, row["z"]) / centroid_of(row["name"])
    # Lines alone cannot tell a nebula in the Milky Way from a star.
    kind = (
        ""
        if abs(stretch - 1) < _MILKY_WAY
        else "quasar"
        if emitter.lines[0].fit.width > 1.5 * BROAD
        else "galaxy"
    )
    found = {"redshift": stretch - 1, "redshift_err": stretch * error(row), "kind": kind}
    return found | {"redshift_probability": emitter.redshift_probability}


def _on_sky(sources: list[dict], sampling: Sampling, geometry: Geometry) -> list[dict]:
    values = {
        name: np.array([source.get(name, 0) for source in sources], float)
        for name in ("x", "y", "z", "x_err", "y_err", "size")
    }
    pixel, (height, width) = sampling.pixel, sampling.sides
    error = np.hypot(values["x_err"] * width, values["y_err"] * height)
    values["east_err"] = values["north_err"] = error / np.sqrt(2) * pixel
    world = sky_values(values, geometry)
    world["size"] = values["size"] * (pixel if geometry.wcs.has_celestial else np.nan)
    return [
        source | {name: column[at] for name, column in world.items()} for at, source in enumerate(sources)
    ]
