"""The two tables of an optical search."""

import numpy as np
from astropy.table import Table

from cubeflow.core.catalog import Flag, as_columns, build_table
from cubeflow.core.flux import line_flux_scale
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_columns import frames_of, sky_names, sky_values
from cubeflow.optical.matched.continuum_sources import hosts_of
from cubeflow.optical.measure.columns import LINE_COLUMNS, OBJECT_COLUMNS
from cubeflow.optical.measure.host_columns import alternatives, equivalent_width, merged
from cubeflow.optical.measure.tuning import LINE_FIT
from cubeflow.optical.noise.model import OpticalNoise, Sampling
from cubeflow.optical.redshift.blend import BROAD
from cubeflow.optical.redshift.emitters import Emitter
from cubeflow.optical.redshift.evidence import EVEN_ODDS_SNR, SURE_SNR
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.prior import Prior
from cubeflow.optical.redshift.ratios import LYALPHA_SHIFT_KMS, MILKY_WAY

_SURE_ODDS = 8.0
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
    prior: Prior,
) -> tuple[Table, Table]:
    """The catalogue and the lines, down to a reliability of `least`."""
    sources, lines = list[dict](), list[dict]()
    scales = flux_scales(geometry, noise.sampling)
    described = [(e, line_rows(e, rows, noise, scales)) for e, rows in zip(emitters, measured, strict=True)]
    described = sorted((pair for pair in described if pair[1]), key=lambda pair: -strongest(pair[1])["snr"])
    free = {at: row for at, row in enumerate(continuum) if row["reliability"] >= least}
    owned, shared = _hosts_of(described, free, hosts, noise)
    for (emitter, rows), at in zip(described, owned, strict=True):
        wanted = [
            row for row in rows if row is strongest(rows) or not row["guided"] or prior.wants(row["name"])
        ]
        listed = [row | {"source": len(sources) + 1} for row in wanted if row["reliability"] >= least]
        source = strongest(rows) | {"reliability": rows[0]["reliability"], "continuum": False, "kind": ""}
        source |= {"line": source["name"], "n_lines": len(listed)} | _redshift(emitter, rows, noise, prior)
        if at in free:
            source = merged(source, free.pop(at), emitter.host >= 0)
        if at in shared:  # the white light is that of two objects, and only the lines say where each is
            source |= {name: strongest(rows)[name] for name in ("x", "y", "x_err", "y_err")}
            source["flag"] = strongest(rows)["flag"] | Flag.BLENDED
        if at in hosts:
            source |= alternatives(source, hosts[at])
            listed = [row | equivalent_width(row, hosts[at], noise) for row in listed]
        source, listed = within_range(source, listed, prior)
        sources.append(source)
        lines += sorted(listed, key=lambda row: -row["significance"])
    for at, row in free.items():
        sources.append(
            within_range(row | (alternatives(row, hosts[at]) if at in hosts else {}), [], prior)[0]
        )
    sources = [
        source | {"id": number, "n_parts": 0, "redshift_1": source.get("redshift", np.nan)}
        for number, source in enumerate(sources, 1)
    ]
    meta = table_meta(geometry, noise)
    objects = as_columns(on_sky(sources, noise.sampling, geometry), OBJECT_COLUMNS)
    return (
        build_table(objects, OBJECT_COLUMNS, meta, sky=sky_names(geometry)),
        build_table(as_columns(lines, LINE_COLUMNS), LINE_COLUMNS, meta, {"voxel_sum": geometry.unit}),
    )


def table_meta(geometry: Geometry, noise: OpticalNoise) -> dict:
    """What an optical table says of its frames, its wavelengths and its seeing."""
    meta = frames_of(geometry) | {"pixel_arcsec": noise.sampling.pixel}
    meta |= {"medium": "air" if geometry.spectral_type == "AWAV" else "vacuum"}
    return meta | {"seeing_arcsec": float(noise.seeing.fwhm(np.median(noise.sampling.wavelength)))}


def flux_scales(geometry: Geometry, sampling: Sampling) -> np.ndarray:
    """The line flux of a voxel of value 1 in each plane; NaN if that cannot be known."""
    return line_flux_scale(geometry, sampling.wavelength) * abs(sampling.step)


def within_range(source: dict, lines: list[dict], prior: Prior) -> tuple[dict, list[dict]]:
    """A redshift outside the user's range is listed only as the next choice, and names no line."""
    if "redshift" not in source or source["kind"] == "star" or prior.allows(source["redshift"]):
        return source, lines
    for to, start in (("redshift_3", "redshift_2"), ("redshift_2", "redshift")):
        source = source | {to + end: source.get(start + end, np.nan) for end in ("", "_probability")}
    source |= {"redshift": np.nan, "redshift_probability": np.nan, "kind": "", "line": ""}
    return source, [line | {"name": ""} for line in lines]


def strongest(rows: list[dict]) -> dict:
    """The line that stands for an object in the catalogue."""
    return max(rows, key=lambda row: (not row["guided"], row["snr"]))


def _hosts_of(
    described: list[tuple[Emitter, list[dict]]],
    continuum: dict[int, dict],
    hosts: dict[int, Host],
    noise: OpticalNoise,
) -> tuple[list[int], set[int]]:
    """Each emitter's white-light source, or -1. One with no redshift goes to the strongest emitter on it.

    Also gives the sources that hold a second emitter with a redshift of its own.
    """
    rows, names = [*continuum, -1], ("x", "y", "size")
    sources = Table({name: [row[name] for row in continuum.values()] for name in names})
    places = (np.array([strongest(lines)[name] for _, lines in described]) for name in names)
    taken = {emitter.host for emitter, _ in described} | {at for at, host in hosts.items() if host.is_named}
    found, shared = list[int](), set[int]()
    for (emitter, _), under in zip(described, hosts_of(noise, sources, *places)[0], strict=True):
        found.append(emitter.host if emitter.host >= 0 or rows[under] in taken else rows[under])
        taken.add(found[-1])
        if found[-1] < 0 <= rows[under] and emitter.lines[0].name:
            shared.add(rows[under])
    return found, shared


def line_rows(emitter: Emitter, rows: list[dict], noise: OpticalNoise, scales: np.ndarray) -> list[dict]:
    """An emitter's rows of the table of lines, from what `measure_emitters` gave."""
    sampling, result = noise.sampling, list[dict]()
    for line, row in zip(emitter.lines, rows, strict=True):
        if (result or emitter.host >= 0) and not row["voxel_sum"] > row["voxel_sum_err"]:
            continue  # beside its blends and its own baseline, it is not there
        equivalent = np.sqrt(max(EVEN_ODDS_SNR**2 + 2 * min(line.odds, _SURE_ODDS), 0))
        row = row | {"name": line.name, "snr": line.snr, "guided": line.guided}
        row["reliability"] = 1 / (1 + np.exp(-max(line.odds, -40)))
        row["significance"] = max(equivalent, line.snr * (line.odds >= _SURE_ODDS))
        result.append(in_units(row, sampling, scales))
    return result


def in_units(row: dict, sampling: Sampling, scales: np.ndarray) -> dict:
    """A line's row with its wavelength and its fluxes, which follow from its plane and its voxels' sum."""
    flux, error = (row[name] * sampling.at(scales, row["z"]) for name in ("voxel_sum", "voxel_sum_err"))
    row = row | {
        "flux": flux,
        "flux_err": error,
        "flag": row["flag"] + Flag.BAND_EDGE * bool(row["band_edge"]),
    }
    row["wavelength"] = sampling.at(sampling.wavelength, row["z"])
    row["wavelength_err"] = abs(sampling.at(sampling.step, row["z"])) * row["z_err"]
    if "red_share" in row:
        red, spread = row["red_share"], row["red_share_err"]
        for name, share in (("flux_blue", 1 - red), ("flux_red", red)):
            row |= {name: share * flux, f"{name}_err": np.hypot(share * error, spread * flux)}
        if 1 - red > spread:
            row |= {"doublet_ratio": red / (1 - red), "doublet_ratio_err": spread / (1 - red) ** 2}
    return row


def line_redshift(rows: list[dict], sampling: Sampling, prior: Prior) -> dict[str, float]:
    """From the named line that gives it best. A faint line leans on the first, so it does not count."""

    def error(row: dict) -> float:
        shift = _SHIFT_KMS[
            "Lyalpha" if row["name"] == "Lyalpha" else "doublet" * bool(prior.form(row["name"])[0])
        ]
        width = np.sqrt(max(row["fwhm"] ** 2 - sampling.at(sampling.lsf, row["z"]) ** 2, 0))
        shift = max(shift, LINE_FIT.broad_shift * (C_KMS * width / row["wavelength"] - BROAD))
        return float(np.hypot(row["wavelength_err"] / row["wavelength"], shift / C_KMS))

    row = min([rows[0], *(row for row in rows if row["snr"] > SURE_SNR and row["name"])], key=error)
    stretch = sampling.at(sampling.vacuum, row["z"]) / prior.rest(row["name"])
    return {"redshift": stretch - 1, "redshift_err": stretch * error(row)}


def _redshift(emitter: Emitter, rows: list[dict], noise: OpticalNoise, prior: Prior) -> dict:
    if not rows[0]["name"]:
        return {}
    found = line_redshift(rows, noise.sampling, prior)
    # Lines alone cannot tell a nebula in the Milky Way from a star.
    is_gas, is_broad = abs(found["redshift"]) < MILKY_WAY, emitter.lines[0].fit.width > 1.5 * BROAD
    kind = "" if is_gas else "quasar" if is_broad else "galaxy"
    return found | {"kind": kind, "redshift_probability": emitter.redshift_probability}


def on_sky(sources: list[dict], sampling: Sampling, geometry: Geometry) -> list[dict]:
    """Rows with their sky coordinates and names, and with `size` in arcsec."""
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
