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
from cubeflow.optical.measure.photometry import edge_flag
from cubeflow.optical.noise.model import OpticalNoise, Sampling
from cubeflow.optical.redshift.grouping import Emitter
from cubeflow.optical.redshift.ratios import LYALPHA_SHIFT_KMS

_EVEN_ODDS_SNR = 5.0
_SURE_ODDS = 8.0
# By which a line's centre may miss the galaxy's.
_SHIFT_KMS = {"Lyalpha": LYALPHA_SHIFT_KMS, "doublet": 20, "": 3}


def build_tables(
    emitters: list[Emitter],
    measured: list[list[dict]],
    continuum: Table,
    noise: OpticalNoise,
    geometry: Geometry,
    least: float,
) -> tuple[Table, Table]:
    """The catalogue and the lines, down to a reliability of `least`."""
    sources, lines = list[dict](), list[dict]()
    scales = line_flux_scale(geometry, noise.sampling.wavelength) * abs(noise.sampling.step)
    described = [
        _lines(emitter, rows, noise, scales) for emitter, rows in zip(emitters, measured, strict=True)
    ]
    for emitter, rows in sorted(
        zip(emitters, described, strict=True), key=lambda pair: -_strongest(pair[1])["snr"]
    ):
        listed = [row | {"source": len(sources) + 1} for row in rows if row["reliability"] >= least]
        source = _strongest(rows) | _redshift(rows, noise) | {"reliability": rows[0]["reliability"]}
        source |= {"redshift_probability": emitter.redshift_probability, "n_lines": len(listed)}
        sources.append(source | {"line": source["name"], "continuum": False})
        lines += sorted(listed, key=lambda row: -row["significance"])
    sources += _add_continuum(sources, continuum[continuum["reliability"] >= least], noise)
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
    return max((row for row in rows if not row["guided"]), key=lambda row: row["snr"])


def _add_continuum(sources: list[dict], continuum: Table, noise: OpticalNoise) -> list[dict]:
    """Give each continuum source to the strongest emitter on it, and make rows of the others."""
    x, y, size = (np.array([source[name] for source in sources]) for name in ("x", "y", "size"))
    free = dict(enumerate(continuum))
    for source, host in zip(sources, hosts_of(noise, continuum, x, y, size)[0], strict=True):
        if (row := free.pop(host, None)) is not None:
            source |= {"continuum": True, "continuum_snr": row["snr"]}
            source["reliability"] = max(source["reliability"], row["reliability"])
    return [
        {name: row[name] for name in ("x", "y", "size", "reliability")}
        | {
            "x_err": row["xy_err"] / noise.stretch[1],
            "y_err": row["xy_err"] / noise.stretch[0],
            "flag": edge_flag(row["y"], row["x"], row["size"], noise),
        }
        | {"line": "", "n_lines": 0, "continuum": True, "continuum_snr": row["snr"]}
        for row in free.values()
    ]


def _lines(emitter: Emitter, rows: list[dict], noise: OpticalNoise, scales: np.ndarray) -> list[dict]:
    sampling, result = noise.sampling, list[dict]()
    for line, row in zip(emitter.lines, rows, strict=True):
        if result and not row["voxel_sum"] > row["voxel_sum_err"]:
            continue  # beside its blends and its own baseline, it is not there
        step, scale = abs(sampling.at(sampling.step, row["z"])), sampling.at(scales, row["z"])
        equivalent = np.sqrt(max(_EVEN_ODDS_SNR**2 + 2 * min(line.odds, _SURE_ODDS), 0))
        row = row | {"name": line.name, "snr": line.snr, "guided": line.guided}
        row["reliability"] = 1 / (1 + np.exp(-max(line.odds, -40)))
        row["significance"] = max(equivalent, line.snr * (line.odds >= _SURE_ODDS))
        row["wavelength"] = sampling.at(sampling.wavelength, row["z"])
        row["wavelength_err"] = step * row["z_err"]
        row["flag"] += Flag.BAND_EDGE * bool(row["band_edge"])
        result.append(row | {f"flux{end}": row[f"voxel_sum{end}"] * scale for end in ("", "_err")})
    return result


def _redshift(rows: list[dict], noise: OpticalNoise) -> dict[str, float]:
    """From the line that gives it best. A faint line's centre leans on the leader's, so it does not count."""
    if not rows[0]["name"]:
        return {}

    def error(row: dict) -> float:
        shift = _SHIFT_KMS[
            "Lyalpha" if row["name"] == "Lyalpha" else "doublet" * (len(REST[row["name"]]) > 1)
        ]
        return float(np.hypot(row["wavelength_err"] / row["wavelength"], shift / C_KMS))

    row = min([rows[0], *(row for row in rows if row["snr"] > 7 and row["name"])], key=error)
    stretch = noise.sampling.at(noise.sampling.vacuum, row["z"]) / centroid_of(row["name"])
    return {"redshift": stretch - 1, "redshift_err": stretch * error(row)}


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
