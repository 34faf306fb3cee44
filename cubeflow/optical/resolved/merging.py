"""Put one row for each resolved source in place of the rows that the search made of its knots."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from astropy.table import Table, vstack
from scipy import special

from cubeflow.core.boxes import Box
from cubeflow.core.catalog import FLUX, PIXELS, SKY, SNR, VOXEL_SUM, as_columns, build_table
from cubeflow.core.flux import LINE_FLUX
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import labels_at
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_columns import sky_names
from cubeflow.core.sky_positions import column
from cubeflow.optical.measure.columns import LINE_COLUMNS, OBJECT_COLUMNS
from cubeflow.optical.measure.tables import flux_scales, in_units, line_redshift, on_sky, strongest
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.evidence import MEASURABLE
from cubeflow.optical.redshift.prior import Prior
from cubeflow.optical.resolved.masks import LineMasks
from cubeflow.optical.resolved.source import Source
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
_FROM_CONTINUUM = ("continuum_snr", "magnitude", "magnitude_err")


@dataclass(frozen=True)
class Listing:
    """The tables of a search. Places are (z, y, x)."""

    catalog: Table
    lines: Table
    places: np.ndarray  # of each row's strongest line; z is NaN if it has none
    line_places: np.ndarray
    owners: np.ndarray  # the row of the catalogue that each line belongs to
    is_point: np.ndarray  # whether a row is a quasar or a star with lines, which is subtracted whole

    @classmethod
    def of(cls, catalog: Table, lines: Table) -> Self:
        places, line_places = (
            np.column_stack([column(each, axis) for axis in "zyx"]) for each in (catalog, lines)
        )
        order = np.argsort(catalog["id"])
        owners = order[np.searchsorted(catalog["id"], lines["source"], sorter=order)]
        is_point = (
            np.isin(catalog["kind"], ("quasar", "star")) & (catalog["n_lines"] > 0) & catalog["continuum"]
        )
        return cls(catalog, lines, places, line_places, owners, np.asarray(is_point))

    def lines_in(self, box: Box, absorbed: np.ndarray) -> np.ndarray:
        """The lines that the blind search found in a box, the strongest first; but for those of some rows."""
        inside = ((self.line_places + 0.5 >= box.start) & (self.line_places + 0.5 <= box.stop)).all(1)
        rows = np.flatnonzero(
            inside & ~np.asarray(self.lines["guided"]) & ~(absorbed | self.is_point)[self.owners]
        )
        return rows[np.argsort(-column(self.lines, "snr")[rows], kind="stable")]

    def members(self, source: Source, claimed: np.ndarray, seed: int) -> np.ndarray:
        """Whether each row is a part of a source, which was grown from one of them and has `claimed` lines.

        A row is, unless it has a plain line that is not the source's. A row without lines is, if it lies on
        the source and has either its redshift, or none and is its nucleus or a lump in its starlight.
        """
        count, is_own = len(self.catalog), np.isin(np.arange(len(self.lines)), claimed)
        is_plain = ~np.asarray(self.lines["guided"]) & (column(self.lines, "snr") > RESOLVED.least_snr)
        leads = self.line_places[:, 0] == self.places[self.owners, 0]
        members = np.bincount(self.owners, is_own & leads, count) > 0
        members &= np.bincount(self.owners, is_plain & ~is_own, count) == 0
        pixels = np.column_stack([np.zeros(count), self.places[:, 1:].round().clip(0)]).astype(int)
        is_under = labels_at(source.outline, np.zeros(len(source.outline), int), pixels) == 0
        first, redshift = source.lines[0], column(self.catalog, "redshift")
        is_central = np.hypot(*(self.places[:, 1:] - (first["y"], first["x"])).T) < source.size / 4
        is_lump = np.isnan(column(self.catalog, "magnitude")) & (is_under & is_central).any()
        is_alike = C_KMS * abs(redshift - source.redshift) / (1 + source.redshift) < RESOLVED.neighbour[1]
        is_alike &= np.asarray(self.catalog["kind"]) != "star"
        members |= (
            is_under
            & np.isnan(self.places[:, 0])
            & (is_alike | (np.isnan(redshift) & (is_central | is_lump)))
        )
        return members | (np.arange(count) == seed)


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
    for number, each in enumerate(found, first):
        own = [
            in_units(_judged(row, each), sampling, scales) | {"source": number} for row in each.source.lines
        ]
        sources.append(_source_row(own, each, listing, noise, prior) | {"id": number})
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
    if len(hosts := members[members["continuum"]]):
        host = hosts[[column(hosts, "continuum_snr").argmax()]]
        row |= {"continuum": True} | {name: column(host, name)[0] for name in _FROM_CONTINUUM}
        if np.hypot(*(column(host, axis)[0] - row[axis] for axis in "xy")) < source.size / 2:
            row |= {name: column(host, name)[0] for name in ("x", "y", "x_err", "y_err")}
    # Gas at rest may be the Milky Way's, and gas around a quasar is no galaxy unless it has stars.
    is_galaxy = abs(row.get("redshift", 0)) > RESOLVED.milky_way and (
        len(members) > 0 and (row["continuum"] or row["line"] != "Lyalpha")
    )
    return row | {"kind": "galaxy" * bool(is_galaxy)}
