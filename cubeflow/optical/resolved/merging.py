"""Put one row for each resolved source in place of the rows that the search made of its knots."""

from typing import Any, NamedTuple

import numpy as np
from astropy.table import Table, vstack
from scipy import special

from cubeflow.core.catalog import FLUX, PIXELS, SKY, SNR, VOXEL_SUM, as_columns, build_table
from cubeflow.core.flux import LINE_FLUX
from cubeflow.core.geometry import Geometry
from cubeflow.core.sky_columns import sky_names
from cubeflow.core.sky_positions import column
from cubeflow.optical.measure.columns import LINE_COLUMNS, OBJECT_COLUMNS
from cubeflow.optical.measure.tables import flux_scales, in_units, line_redshift, on_sky, strongest
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.evidence import MEASURABLE
from cubeflow.optical.redshift.prior import Prior
from cubeflow.optical.resolved.listing import Listing
from cubeflow.optical.resolved.masks import LineMasks
from cubeflow.optical.resolved.source import Source
from cubeflow.optical.resolved.starlight import magnitude_of
from cubeflow.optical.tuning import RESOLVED

PART_COLUMNS = {
    "source": LINE_COLUMNS["source"],
    **{axis: PIXELS[axis]._replace(has_error=axis == "z") for axis in "xyz"},
    **{name: SKY[name]._replace(has_error=False) for name in ("ra", "dec")},
    "wavelength": LINE_COLUMNS["wavelength"].described("Of the line that gave the mask, at the knot"),
    "flux": FLUX._replace(unit=LINE_FLUX).described(
        "Of that line, in the spaxels that are nearest to the knot"
    ),
    "snr": SNR.described("Of a seeing disc on the knot"),
    "voxel_sum": VOXEL_SUM.described("The flux as a sum of voxels, in the cube's unit"),
}


class Measured(NamedTuple):
    """A resolved source, and what it replaces."""

    source: Source
    members: np.ndarray  # whether each row of the catalogue is a part of it
    claimed: np.ndarray  # the rows of the table of lines whose light it holds
    reliability: float


def merged_tables(
    listing: Listing,
    found: list[Measured],
    points: np.ndarray,
    noise: OpticalNoise,
    geometry: Geometry,
    prior: Prior,
) -> dict[str, Any]:
    """As `resolve_sources`. The rows are numbered again, the emitters in falling `snr`."""
    catalog, lines, sampling = listing.catalog, listing.lines, noise.sampling
    scales, first = flux_scales(geometry, sampling), int(np.max(catalog["id"], initial=0)) + 1
    sources, rows, parts, runs = list[dict](), list[dict](), list[dict](), list[np.ndarray]()
    for number, each in enumerate((each for each in found if not each.source.is_flaw), first):
        own = [
            in_units(_judged(row, each), sampling, scales) | {"source": number} for row in each.source.lines
        ]
        sources.append(_source_row(own, each, listing, noise, prior) | {"id": number})
        if sources[-1]["continuum"]:
            sources[-1] |= magnitude_of(each.source.outline, own, noise, geometry)
        order = np.argsort([-row["significance"] for row in own], kind="stable")
        rows, runs = rows + [own[at] for at in order], runs + [each.source.runs[at] for at in order]
        parts += [
            in_units(knot | {"flag": 0, "band_edge": False, "source": number}, sampling, scales)
            for knot in each.source.knots
        ]
    units, sky = {"voxel_sum": geometry.unit}, sky_names(geometry)
    knots = build_table(
        as_columns(on_sky(parts, sampling, geometry), PART_COLUMNS), PART_COLUMNS, catalog.meta, units, sky
    )
    new_lines = build_table(as_columns(rows, LINE_COLUMNS), LINE_COLUMNS, {}, units)
    if found:
        absorbed = np.any([each.members for each in found], axis=0)
        is_taken = np.isin(np.arange(len(lines)), np.concatenate([each.claimed for each in found]))
        is_taken &= listing.line_places[:, 0] != listing.places[listing.owners, 0]
        catalog, lines = _unconfirmed(listing, is_taken)
        stars = np.any(
            [each.members * (each.source.is_flaw or _is_galactic(each.source)) for each in found], 0
        )
        sources += [_star_row(listing, row) for row in listing.white if stars[row]]
        new = build_table(
            as_columns(on_sky(sources, sampling, geometry), OBJECT_COLUMNS), OBJECT_COLUMNS, {}, sky=sky
        )
        catalog = vstack([catalog[~absorbed], new])
        catalog = catalog[np.argsort(-column(catalog, "snr"), kind="stable")]
        numbers = np.zeros(first + len(found), int)
        numbers[catalog["id"]] = np.arange(1, len(catalog) + 1)
        catalog["id"][:] = numbers[catalog["id"]]
        lines = vstack([lines[~absorbed[listing.owners] & ~is_taken], new_lines])
        for table in (lines, new_lines, knots):
            table["source"][:] = numbers[table["source"]]
        lines, knots = (each[np.argsort(each["source"], kind="stable")] for each in (lines, knots))
        catalog["n_lines"][:] = np.bincount(lines["source"], minlength=len(catalog) + 1)[1:]
    indices, every = (
        np.repeat(np.arange(len(runs)), list(map(len, runs))),
        np.concatenate([np.zeros((0, 4), "int32"), *runs]),
    )
    masks = LineMasks(np.asarray(new_lines["source"]), column(new_lines, "z"), every, indices, points)
    return {"catalog": catalog, "lines": lines, "parts": knots, "line_masks": masks}


def _unconfirmed(listing: Listing, is_taken: np.ndarray) -> tuple[Table, Table]:
    """The tables, without the redshifts that rested on a line which has gone to a resolved source."""
    catalog, lines, owners = listing.catalog.copy(), listing.lines.copy(), listing.owners
    lost, left = (np.bincount(owners, each, len(catalog)) for each in (is_taken, ~is_taken))
    rows = (lost > 0) & (left < 2) & ~catalog["continuum"]
    for name in (name for name in catalog.colnames if name.startswith("redshift")):
        catalog[name].mask |= rows
    catalog["line"][rows] = catalog["kind"][rows] = lines["name"][rows[owners]] = ""
    return catalog, lines


def _is_galactic(source: Source) -> bool:
    """Gas at rest is the Milky Way's. The continua within it are stars, and no part of it."""
    return abs(source.redshift) < RESOLVED.milky_way


def _star_row(listing: Listing, row: int) -> dict:
    """A white-light source whose lines were those of a nebula around it."""
    names = ("id", "reliability", "continuum_snr", "magnitude", "magnitude_err")
    kept = {name: column(listing.catalog[[row]], name)[0] for name in names} | listing.white[row]
    return kept | {"continuum": True, "line": "", "kind": "", "n_lines": 0, "n_parts": 0, "flag": 0}


def _judged(row: dict, measured: Measured) -> dict:
    """A line's row with its reliability. The first is as reliable as the seeds from which its mask grew."""
    is_first, snr = row is measured.source.lines[0], row["snr"]
    real = measured.reliability * (1 if is_first else special.ndtr(snr - MEASURABLE))
    return row | {
        "reliability": real,
        "significance": snr,
        "guided": not is_first and snr < RESOLVED.least_snr,
    }


def _source_row(
    lines: list[dict], measured: Measured, listing: Listing, noise: OpticalNoise, prior: Prior
) -> dict:
    source, members = measured.source, listing.catalog[measured.members]
    row: dict[str, Any] = strongest(lines) | {
        "reliability": measured.reliability,
        "size": source.size,
        "kind": "",
        "continuum": False,
    }
    row |= {"line": row["name"], "n_lines": len(lines), "n_parts": len(source.knots)}
    if lines[0]["name"]:
        row |= line_redshift(lines, noise.sampling, prior) | {"redshift_probability": source.probability}
        row["redshift_1"] = row["redshift"]
    hosts, snr = (
        [at for at in listing.white if measured.members[at]],
        column(listing.catalog, "continuum_snr"),
    )
    if hosts and not _is_galactic(source):
        host = listing.white[brightest := max(hosts, key=snr.item)]
        row |= {"continuum": True, "continuum_snr": snr[brightest]}
        is_central = np.hypot(host["x"] - row["x"], host["y"] - row["y"]) < source.size / 2
        if is_central and snr[brightest] > RESOLVED.least_snr:
            row |= host | {"size": source.size}
    # Gas around a quasar, or seen in Lyα alone, is no galaxy unless it has stars.
    is_gas = not row["continuum"] and (not len(members) or row["line"] == "Lyalpha")
    return row | {"kind": "" if is_gas or _is_galactic(source) or not lines[0]["name"] else "galaxy"}
