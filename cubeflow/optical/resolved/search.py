"""Find the resolved sources among the rows of a search, and measure each as one."""

from functools import partial
from typing import Any, NamedTuple

import astropy.units as u
import numpy as np
import xarray as xr
from astropy.table import Table
from scipy import spatial, special

from cubeflow.core.boxes import Box
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import bounds
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.optical.cleaning.star_subtraction import without_point_sources
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.prior import Prior
from cubeflow.optical.resolved.cutout import cutout_voxels
from cubeflow.optical.resolved.emission import connected_emission
from cubeflow.optical.resolved.glows import glows_around
from cubeflow.optical.resolved.listing import Listing
from cubeflow.optical.resolved.merging import Measured, merged_tables
from cubeflow.optical.resolved.source import Candidate, measure_source
from cubeflow.optical.resolved.starlight import nuclei_among
from cubeflow.optical.tuning import RESOLVED


class _Seed(NamedTuple):
    """A place from which a mask is grown."""

    place: np.ndarray  # (z, y, x)
    snr: float
    reliability: float
    row: int  # of the catalogue; -1 if the search did not list it
    name: tuple[str, float]  # of its line, with the probability


class _Galaxy(NamedTuple):
    """A mask, or the part of it that is nearest to one of its nuclei."""

    mask: int
    seeds: list[_Seed]
    nuclei: np.ndarray  # rows of (y, x), its own first


def resolve_sources(
    cube: xr.DataArray, noise: OpticalNoise, catalog: Table, lines: Table, continuum: Table, prior: Prior
) -> dict[str, Any]:
    """The `catalog` and `lines` with one row for each resolved source, its `parts`, and the `line_masks`.

    `continuum` holds the white-light sources.
    This reads only cutouts, around the rows that may be resolved and around quasars.
    """
    listing, geometry = Listing.of(catalog, lines, continuum), Geometry.of(cube)
    points = listing.places[listing.is_point, 1:]
    noise = without_point_sources(cube, noise, points)
    seeds = sorted(
        [*_listed_seeds(listing, noise), *_point_seeds(cube, listing, noise)], key=lambda seed: -seed.snr
    )
    found = _measure(cube, noise, prior, listing, seeds) if seeds else []
    return merged_tables(listing, found, points, noise, geometry, prior)


def _listed_seeds(listing: Listing, noise: OpticalNoise) -> list[_Seed]:
    """The strongest lines that are wider than the seeing, or that have a neighbour at their wavelength."""
    catalog, seeing = listing.catalog, float(noise.moffat(noise.shape[0] // 2)[0])
    rows = np.flatnonzero(
        (column(catalog, "reliability") >= 0.5) & np.isfinite(listing.places[:, 0]) & ~listing.is_point
    )
    discs, kms = RESOLVED.neighbour
    scale = np.array([noise.sampling.usual_kms / kms, *noise.stretch / (discs * seeing)])
    near = spatial.KDTree(listing.line_places * scale).query_ball_point(listing.places[rows] * scale, 1)
    is_crowded = np.array(
        [(listing.owners[each] != row).any() for row, each in zip(rows, near, strict=True)], bool
    )
    is_small = column(catalog, "size", u.arcsec)[rows] < RESOLVED.seed_size * seeing * noise.sampling.pixel
    snr, real, sure = (column(catalog, name) for name in ("snr", "reliability", "redshift_probability"))
    return [
        _Seed(listing.places[row], snr[row], real[row], row, (str(catalog["line"][row]), sure[row]))
        for row in rows[is_crowded | ~is_small].tolist()
    ]


def _point_seeds(cube: xr.DataArray, listing: Listing, noise: OpticalNoise) -> list[_Seed]:
    """The search is blind around a quasar's own lines, where its nebula and its host have theirs."""
    own = np.flatnonzero(listing.is_point[listing.owners])
    glows, sure = (
        glows_around(cube, noise, listing.line_places[own]),
        column(listing.catalog, "redshift_probability"),
    )
    return [
        _Seed(
            glow[:3],
            glow[3],
            special.ndtr(glow[3] - RESOLVED.glow_snr),
            -1,
            (str(listing.lines["name"][at]), sure[listing.owners[at]]),
        )
        for at, glow in zip(own, glows, strict=True)
        if glow[3] > RESOLVED.glow_snr
    ]


def _galaxies(listing: Listing, noise: OpticalNoise, seeds: list[_Seed], masks: np.ndarray) -> list[_Galaxy]:
    """One for each mask, or for each nucleus in it; in the order of their strongest seeds."""
    found = []
    for mask in dict.fromkeys(masks.tolist()):
        own = [seeds[at] for at in np.flatnonzero(masks == mask)]
        nuclei = listing.places[nuclei_among(listing, noise, [seed.row for seed in own if seed.row >= 0]), 1:]
        nearest = [
            noise.distance(*(nuclei - seed.place[1:]).T).argmin() if len(nuclei) else 0 for seed in own
        ]
        for at in dict.fromkeys(nearest):
            found.append(
                _Galaxy(
                    mask, [s for s, n in zip(own, nearest, strict=True) if n == at], np.roll(nuclei, -at, 0)
                )
            )
    return sorted(found, key=lambda galaxy: -galaxy.seeds[0].snr)


def _measure(
    cube: xr.DataArray, noise: OpticalNoise, prior: Prior, listing: Listing, seeds: list[_Seed]
) -> list[Measured]:
    """Masks that overlap on the sky take turns, the strongest first, since one may be a line of another."""
    runs, labels, of_seed = connected_emission(
        cube, noise, Scatter.of(noise), np.array([seed.place for seed in seeds])
    )
    spans, whole, seeing = bounds(runs, labels), Box.whole(noise.shape), noise.moffat(noise.shape[0] // 2)[0]
    margins = np.maximum(
        RESOLVED.margin * seeing / noise.stretch, np.diff(spans[..., 1:], axis=1)[:, 0] / 3
    ).round()
    boxes = [
        Box.of((0, *low[1:]), (noise.shape[0], *high[1:])).grow((0, *margin)).clip(whole)
        for (low, high), margin in zip(spans, margins, strict=True)
    ]
    galaxies, found = _galaxies(listing, noise, seeds, of_seed), list[Measured]()
    boxes, waiting = [boxes[each.mask] for each in galaxies], list(range(len(galaxies)))
    absorbed, taken = np.zeros(len(listing.catalog), bool), np.zeros((0, 4), "int32")
    while waiting:
        own = {n: [s for s in galaxies[n].seeds if s.row < 0 or not absorbed[s.row]] for n in waiting}
        waiting = [n for n in waiting if own[n]]
        turn = [
            n for k, n in enumerate(waiting) if not any(boxes[n].clip(boxes[m]).size for m in waiting[:k])
        ]
        nearby = [listing.lines_in(boxes[n], absorbed) for n in turn]
        masks = [
            _candidate(
                listing, noise, runs[labels == galaxies[n].mask], own[n], galaxies[n].nuclei, near, taken
            )
            for n, near in zip(turn, nearby, strict=True)
        ]
        sources = cutout_voxels(cube, noise).map(
            "resolved", partial(measure_source, noise, prior), [boxes[n] for n in turn], masks
        )
        for n, near, source in zip(turn, nearby, sources, strict=True):
            if source is not None:
                members = listing.members(source, near[source.claims], own[n][0].row) & ~absorbed
                found.append(
                    Measured(source, members, near[source.claims], max(seed.reliability for seed in own[n]))
                )
                absorbed, taken = absorbed | members, np.concatenate([taken, *source.runs])
        waiting = [n for n in waiting if n not in turn]
    return found


def _candidate(
    listing: Listing,
    noise: OpticalNoise,
    runs: np.ndarray,
    seeds: list[_Seed],
    nuclei: np.ndarray,
    near: np.ndarray,
    taken: np.ndarray,
) -> Candidate:
    first, sampling = seeds[0], noise.sampling

    def kms(planes: Any) -> np.ndarray:
        return C_KMS * (
            sampling.at(sampling.vacuum, planes) / sampling.at(sampling.vacuum, first.place[0]) - 1
        )

    is_named = (listing.owners == first.row) & (np.asarray(listing.lines["name"]) != "")
    blends = kms(listing.line_places[is_named & (listing.line_places[:, 0] != first.place[0]), 0])
    # A mask may run into the next line, whose knots have other names.
    same = [
        seed
        for seed in seeds
        if abs(kms(seed.place[0])) < min(RESOLVED.neighbour[1], abs(blends).min(initial=np.inf) / 2)
    ]
    names = tuple(seed.name for seed in same if seed.name[0] and (seed.row < 0 or seed.snr > first.snr / 2))
    redshifts = np.column_stack([column(listing.catalog, "redshift" + end) for end in ("", "_probability")])
    redshifts = redshifts[np.unique(listing.owners[near])]
    rows = np.reshape([seed.place[1:] for seed in seeds if seed.row >= 0], (-1, 2))
    return Candidate(
        runs, float(first.place[0]), blends, names, redshifts, rows, nuclei, listing.line_places[near], taken
    )
