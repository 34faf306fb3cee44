"""Where sources and marks lie, and which mark goes with which source."""

from itertools import chain
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column, icrs_degrees
from cubeflow.io.tables.marks import PLACE

_LEAST_KMS, _OPTICAL_KMS = 30.0, 300.0
_PIXELS, _CHANNELS = 3.0, 5.0  # the reach of a mark in a cube without coordinates
Places = dict[str, np.ndarray]


def places_of(catalog: Table, lines: Table | None = None) -> Places:
    """Where each source is, and how far from there a later search might put it. NaN is unknown.

    An optical source has the `wavelength` of its strongest line, or 0 if it has none.
    """
    places = {name: column(catalog, name, unit) for name, (_, unit, _) in PLACE.items()}
    places["ra"], places["dec"] = icrs_degrees(catalog)
    places["absorber"] = np.full(len(catalog), np.nan)
    meta = catalog.meta
    beam = meta.get("beam_arcsec") or meta.get("seeing_arcsec") or _PIXELS * meta.get("pixel_arcsec", np.nan)
    places["radius"] = np.fmax(beam, column(catalog, "major", u.arcsec) / 3)
    places["width"] = np.fmax(column(catalog, "w20", u.km / u.s) / 2, _LEAST_KMS)
    if "n_lines" in catalog.colnames:
        first = (
            {} if lines is None else dict(zip(lines["source"][::-1], lines["wavelength"][::-1], strict=True))
        )
        places["wavelength"] = np.array([first.get(n, np.nan) for n in catalog["id"]], float)
        places["wavelength"][catalog["n_lines"] == 0] = 0
        places["velocity"], places["width"][:] = C_KMS * column(catalog, "redshift"), _OPTICAL_KMS
    return places


def places_with_absorbers(catalog: Table, lines: Table | None, absorption: Table | None) -> Places:
    """Those of a result's sources, and then those of its absorption lines."""
    places = places_of(catalog, lines)
    if absorption is None:
        return places
    dips = places_of(Table(absorption, meta=catalog.meta | absorption.meta))  # the catalogue knows the beam
    dips["absorber"][:] = 1
    return {name: np.append(places[name], dips[name]) for name in PLACE}


def match_marks(ours: Places, marks: Table) -> np.ndarray:
    """The row of `marks` that applies to each source, or -1. The nearest pairs are made first, one to one."""
    from scipy.spatial import KDTree

    theirs = {name: np.asarray(marks[name]) for name in (*PLACE, "redshift")}
    on_sky = np.isfinite(theirs["ra"] + theirs["dec"]) & np.isfinite(ours["ra"]).any()
    sizes = ours["radius"][np.isfinite(ours["radius"])]
    radius = np.where(theirs["radius"] > 0, theirs["radius"], min(sizes, default=10.0))
    pairs: list[tuple[Any, ...]] = []
    for used, points, reach in (
        (on_sky, _on_sphere, radius),
        (~on_sky, _on_grid, np.full(len(marks), _PIXELS)),
    ):
        sources, spots = points(ours), points(theirs)
        rows = np.flatnonzero(np.isfinite(sources).all(1))
        asking = np.flatnonzero(used & np.isfinite(spots).all(1))
        found = KDTree(sources[rows]).query_ball_point(spots[asking], reach[asking])
        # Each pair of a mark and a source within its reach on the sky.
        mark = np.repeat(asking, [len(each) for each in found])
        near = rows[np.fromiter(chain.from_iterable(found), int)]
        across = np.linalg.norm(sources[near] - spots[mark], axis=1) / reach[mark]
        along = _spectral_offsets(ours, near, {name: values[mark] for name, values in theirs.items()})
        close = (along <= 1) & ((ours["absorber"][near] > 0) == (theirs["absorber"][mark] > 0))
        pairs += zip(*(each[close].tolist() for each in (np.hypot(across, along), -mark, near)), strict=True)
    matched, taken = np.full(len(ours["x"]), -1), set()
    for _, line, row in sorted(pairs):  # of two marks at one place, the later line wins
        if matched[row] < 0 and line not in taken:
            matched[row] = -line
            taken.add(line)
    return matched


def _on_sphere(places: Places) -> np.ndarray:
    """Points whose small separations are in arcsec."""
    ra, dec = np.radians([places["ra"], places["dec"]])
    return 3600 * np.degrees(
        np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
    )


def _on_grid(places: Places) -> np.ndarray:
    return np.column_stack([places["x"], places["y"]])


def _spectral_offsets(ours: Places, rows: np.ndarray, mark: Places) -> np.ndarray:
    """Of each pair, in the mark's reach, by the best coordinate that both have; 0 if they share none."""
    width, wavelength = (
        np.where(mark["width"] > 0, mark["width"], ours["width"][rows]),
        ours["wavelength"][rows],
    )
    # After a rerun, a source has the redshift that its mark gave it.
    by_velocity, by_own_redshift = (
        abs(ours["velocity"][rows] - velocity) / (1 + velocity / C_KMS) / width
        for velocity in (mark["velocity"], C_KMS * mark["redshift"])
    )
    by_wavelength = C_KMS * abs(wavelength - mark["wavelength"]) / np.maximum(wavelength, 1) / width
    offsets = np.zeros(len(rows))
    for known in (
        (ours["z"][rows] - mark["z"]) / _CHANNELS,
        np.fmin(by_wavelength, by_velocity),  # another line at that redshift may have become the strongest
        C_KMS * np.log(ours["freq"][rows] / mark["freq"]) / width,
    ):
        offsets = np.where(np.isfinite(known), known, offsets)
    return np.fmin(abs(offsets), np.where(wavelength >= 0, by_own_redshift, np.nan))
