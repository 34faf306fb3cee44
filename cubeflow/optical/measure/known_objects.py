"""The spectrum, the redshift, the kind and the lines of each object at a known place."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from astropy.table import Table
from tqdm.auto import tqdm

from cubeflow.core.catalog import Flag, as_columns, build_table
from cubeflow.core.geometry import Geometry
from cubeflow.core.sky_columns import sky_names
from cubeflow.core.sky_positions import column
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.columns import FITTED_LINE_COLUMNS, KNOWN_COLUMNS
from cubeflow.optical.measure.crowd import Crowd
from cubeflow.optical.measure.host_columns import alternatives, best_solution
from cubeflow.optical.measure.neighbours import beyond_field, with_neighbours
from cubeflow.optical.measure.photometry import edge_flag
from cubeflow.optical.measure.spectrum_fit import FEWEST_PLANES, SpectrumFit, fit_spectrum
from cubeflow.optical.measure.tables import (
    flux_scales,
    in_units,
    line_redshift,
    on_sky,
    table_meta,
    within_range,
)
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.evidence import EVEN_ODDS_SNR
from cubeflow.optical.redshift.find_redshift import find_redshift, second_object
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.identify import Identifier
from cubeflow.optical.redshift.prior import Prior

_LAYERS = ("flux", "error", "model", "continuum")


class Objects(NamedTuple):
    """As the attributes of a `Measurement`."""

    catalog: Table
    lines: Table
    spectra: xr.Dataset


def measure_objects(
    cube: xr.DataArray, noise: OpticalNoise, listed: Table, prior: Prior, sigma: float, progress: bool = False
) -> Objects:
    """Measure a list with `id x y`, and perhaps `name kind redshift`, a `size` in pixels, and a `light`.

    A row that is off the field, or has a gap in its place, is kept without measurements. One with a `light`
    that reaches into the field is fitted with the others all the same.
    """
    geometry, places = Geometry.of(cube), np.c_[column(listed, "y"), column(listed, "x")]
    inside, reach = beyond_field(listed, noise.shape) <= 0, np.nan_to_num(column(listed, "size"))
    used = np.flatnonzero(beyond_field(listed, noise.shape) <= reach * ("light" in listed.colnames))
    positions, order = with_neighbours(cube, noise, listed[used])
    crowd, identifier = (
        Crowd.of(cube, noise, Scatter.of(noise), positions, diffuse=True),
        Identifier(noise, prior),
    )
    blank = {"kind": "", "line": "", "n_lines": 0, "flag": 0, "size": np.nan}
    sources: list[dict] = [blank | {"y": y, "x": x} for y, x in places]
    layers, lines = np.full((len(_LAYERS), len(listed), len(cube)), np.nan, "float32"), list[dict]()
    rows, scales, given = (
        used[order].tolist(),
        flux_scales(geometry, noise.sampling),
        column(listed, "redshift"),
    )
    for at, row in enumerate(tqdm(rows, "objects", unit="object", disable=not progress)):
        if not inside[row] or np.count_nonzero(crowd.spectrum(at)[1]) < FEWEST_PLANES:
            sources[row]["flag"] = Flag.BLANKS if inside[row] else Flag.SKY_EDGE
            continue
        source, first = sources[row], crowd.blends.same[at]
        source |= {
            "size": crowd.sites.size[at],
            "flag": edge_flag(source["y"], source["x"], crowd.sites.size[at], noise),
        }
        source["flag"] |= Flag.BLENDED * bool(np.count_nonzero(crowd.blends.same == first) > 1)
        if first != at:
            source["blended_with"] = rows[first]
            if np.isnan(given[row]):  # the other has the spectrum of both
                continue
        kind = str(listed["kind"][row]) if "kind" in listed.colnames else ""
        found, fit = _fitted(identifier, crowd, at, given[row], kind, sigma)
        own = [_line(in_units(line, noise.sampling, scales), sigma) | {"source": row} for line in fit.lines]
        own = [line for line in own if prior.wants(line["name"]) or not line["name"]]
        source |= (
            found | _from_lines(found, own, identifier) | {"flag": source["flag"] | found.get("flag", 0)}
        )
        source["magnitude"], source["magnitude_err"] = crowd.magnitude(at)
        layers[:, row] = *crowd.spectra[:, at], fit.model, fit.continuum
        lines += own
    ids, catalog = np.asarray(listed["id"]), _catalog(listed, sources, noise, geometry)
    lines.sort(key=lambda line: (line["source"], line["wavelength"]))
    values, units = as_columns(lines, FITTED_LINE_COLUMNS), {"voxel_sum": geometry.unit}
    table = build_table(values, FITTED_LINE_COLUMNS, catalog.meta, units)
    table["source"] = Table.Column(ids[table["source"]], description=table["source"].description)
    attrs = {"units": "" if geometry.unit is None else str(geometry.unit)}
    coords: dict[str, Any] = {"source": ids, "z": cube.z.values}
    coords["wavelength"] = (
        "z",
        noise.sampling.wavelength,
        {"units": "Angstrom", "medium": catalog.meta["medium"]},
    )
    coords["sky_noise"] = "z", noise.sigma, attrs
    variables = {name: (("source", "z"), layer, attrs) for name, layer in zip(_LAYERS, layers, strict=True)}
    return Objects(catalog, table, xr.Dataset(variables, coords))


def _fitted(
    identifier: Identifier, crowd: Crowd, at: int, redshift: float, kind: str, sigma: float
) -> tuple[dict, SpectrumFit]:
    """An object's redshift as columns of the catalogue, and the fit of its spectrum there."""
    flux, found = crowd.spectrum(at)[0], dict[str, Any](redshift=redshift)
    wary = crowd.wary_weights(at)
    if np.isnan(redshift):
        host = find_redshift(identifier, crowd.purged(at), wary, crowd.star_odds(at))
        # As in a search, a faint continuum leaves the redshift to the lines, which then must name it.
        found = best_solution(host) if host.is_named or crowd.has_continuum(at) else {}
        found |= alternatives(found, host)
        if (other := second_object(identifier, host)) is not None:
            found = _shared(host, other)
        found = within_range(found, [], identifier.prior)[0]
        redshift, kind = found.get("redshift", np.nan) if host.is_named else np.nan, found.get("kind", "")
    fit = fit_spectrum(identifier, flux, wary, redshift, kind, sigma)
    return {"kind": kind or fit.kind, "continuum_snr": crowd.snr(at)} | found, fit


def _shared(*hosts: Host) -> dict:
    """Two objects in one spectrum share its probability by the χ² that their lines explain."""
    gains = np.array([host.own.lines.astype(float) ** 2 @ hosts[0].weights for host in hosts])
    first, next_best = hosts[gains.argmax()], hosts[gains.argmin()].solutions[0]
    share = gains.max() / gains.sum()
    found = best_solution(first) | {"redshift_probability": share, "flag": Flag.BLENDED}
    return found | {"redshift_2": next_best.redshift, "redshift_2_probability": 1 - share}


def _line(line: dict, sigma: float) -> dict:
    """With a limit in place of what an undetected line cannot have."""
    if line["snr"] >= sigma:
        return line | {"detected": True}
    return line | {"detected": False, "flux_limit": max(line["flux"], 0) + sigma * line["flux_err"]}


def _from_lines(source: dict, lines: list[dict], identifier: Identifier) -> dict:
    """The strongest line, and its redshift if that was sought and is the more precise."""
    if not (seen := sorted((line for line in lines if line["detected"]), key=lambda line: -line["snr"])):
        return {}
    names = [name + end for name in ("wavelength", "flux") for end in ("", "_err")]
    found = {name: seen[0][name] for name in (*names, "snr")} | {
        "line": seen[0]["name"],
        "n_lines": len(seen),
    }
    sure = [line for line in seen if line["name"] and line["snr"] > EVEN_ODDS_SNR]
    if sure and "redshift_err" in source:
        better = line_redshift(sure, identifier.sampling, identifier.prior)
        found |= (
            better if better["redshift_err"] < source["redshift_err"] or sure[0]["name"] == "Lyalpha" else {}
        )
    return found


def _catalog(listed: Table, sources: list[dict], noise: OpticalNoise, geometry: Geometry) -> Table:
    """In the list's order, with its `id` and any `name`."""
    placed = [at for at, row in enumerate(sources) if np.isfinite(row["x"] + row["y"])]
    for at, row in zip(placed, on_sky([sources[at] for at in placed], noise.sampling, geometry), strict=True):
        sources[at] = row
    values = as_columns([{"name": "", "id": 0} | row for row in sources], KNOWN_COLUMNS)
    table = build_table(values, KNOWN_COLUMNS, table_meta(geometry, noise), sky=sky_names(geometry))
    others = [row.get("blended_with", -1) for row in sources]
    added = {name: listed[name] for name in ("id", "name") if name in listed.colnames}
    added["blended_with"] = np.ma.masked_where(
        np.less(others, 0), np.asarray(listed["id"])[np.array(others, int)]
    )
    for name, each in added.items():
        table[name] = Table.MaskedColumn(each, description=KNOWN_COLUMNS[name].description)
    return table
