"""Move a run's masks to another line of the same galaxies, in a cube on any grid."""

import logging
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import MaskedColumn, Table
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cubeflow.core.channels import interpolate
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.mask_runs import LEFT, RIGHT, Y, Z, bounds, make_disjoint, paint, to_runs
from cubeflow.core.masks import Masks
from cubeflow.core.rest_motions import MOTIONS, doppler_factor
from cubeflow.core.sky_columns import pixels_to_sky, sky_to_pixels
from cubeflow.core.sky_positions import column
from cubeflow.radio.lines.identify import identify_lines
from cubeflow.radio.lines.line_list import line_named
from cubeflow.run.result import Result

log = logging.getLogger("cubeflow")
_BEAMS = 1.3  # a point source's mask reaches about this many FWHM, so it grows by that with the beam
_OVERLAP = 0.05  # of a channel, below which two are not taken to overlap


def masks_in_line(run: Any, geometry: Geometry, line: Any) -> Masks:
    """The masks of a radio run's sources, where another line of theirs has the same places and velocities.

    A mask widens if the cube's beam is the larger. `peaks["id"]` is each source's `id` in the run. Of several
    lines of one galaxy, the strongest gives the mask. Masks that come to overlap each stay whole, as a blend.
    """
    if not isinstance(run, Result) or run.domain != "radio" or geometry.is_optical:
        raise CubeflowError("line moves the masks of a radio run to a radio cube: give that run as the mask")
    named, moved, unnamed = line_named(line), dict[int, np.ndarray](), 0
    run = run.select(~_has_stronger_partner(run.catalog))
    for member in run.by_cube:
        masks, own = member.need_masks(), member.geometry
        if not (own.wcs.has_celestial and geometry.wcs.has_celestial and geometry.spectral_type):
            raise CubeflowError(
                "moving a mask to another line needs sky and spectral coordinates in both cubes"
            )
        catalog = member.catalog if "rest_freq" in member.catalog.colnames else identify_lines(member.catalog)
        for row, rest_hz in zip(catalog, column(catalog, "rest_freq", u.Hz), strict=True):
            runs = masks.runs[masks.span(row["id"] - 1)]
            channels = _channel_edges(own, rest_hz, geometry, named.rest_hz, row)
            unnamed += channels is None
            if channels is not None and len(runs):
                runs = _moved(runs, own, geometry, channels)
                moved[int(row["id"])] = make_disjoint(runs, np.zeros(len(runs), int), geometry.shape)[0]
    if unnamed:
        cause = f"{unnamed} of the run's lines are not identified: name them with `cubeflow lines --update`"
        if unnamed == len(run.catalog):
            raise CubeflowError(cause)
        log.warning(cause)
    found = [number for number in sorted(moved) if len(moved[number])]
    if outside := len(run.catalog) - unnamed - len(found):
        if not found:
            raise CubeflowError(f"{named.name} of none of the run's sources lies within the cube")
        log.warning("%s of %d of the run's sources lies outside the cube", named.name, outside)
    runs = np.concatenate([np.zeros((0, 4), "int32"), *(moved[number] for number in found)])
    source = np.repeat(np.arange(len(found)), np.array([len(moved[number]) for number in found], int))
    centres = bounds(runs, source).mean(1) - 0.5 if found else np.zeros((0, 3))
    peaks = Table([found, *centres.T, _blends(runs, source, geometry.shape)], names=["id", *"zyx", "blend"])
    return Masks(peaks, runs, source, np.zeros(len(runs), bool), np.zeros(0, int))


def _has_stronger_partner(catalog: Table) -> np.ndarray:
    rows = list(zip(catalog["id"].tolist(), np.nan_to_num(column(catalog, "snr")), strict=True))
    ranks = {number: (snr, -number) for number, snr in rows}
    partners = zip(ranks.values(), column(catalog, "partner"), strict=True)
    return np.array([ranks.get(partner, own) > own for own, partner in partners], bool)


def _blends(runs: np.ndarray, source: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each source, 0, or a number that it shares with the others whose masks overlap its own."""
    if not len(runs):
        return np.zeros(0, int)
    row = (runs[:, Z].astype(int) * shape[1] + runs[:, Y]) * shape[2]
    order, count = np.argsort(row + runs[:, LEFT]), source.max() + 1
    # A run that begins before the earlier ones have ended is linked to the one before it.
    overlaps = (row + runs[:, LEFT])[order][1:] < np.maximum.accumulate((row + runs[:, RIGHT])[order])[:-1]
    links = np.ones(overlaps.sum()), (source[order][:-1][overlaps], source[order][1:][overlaps])
    _, groups = connected_components(coo_array(links, (count, count)), directed=False)
    return np.where(np.bincount(groups)[groups] > 1, groups + 1, 0)


def as_line(catalog: Table, line: Any) -> Table:
    """What `measure` found in those masks, as that line, with its upper limits in the line's units too."""
    catalog = identify_lines(catalog, line=line)
    catalog["group"][:] = np.append(0, catalog["id"])[catalog["group"]]  # from rows to ids
    if not catalog["hi_mass"].count() and "hi_mass_limit" in catalog.colnames:
        del catalog["hi_mass_limit"]
    with np.errstate(invalid="ignore", divide="ignore"):
        factor = column(catalog, "flux_limit") / column(catalog, "flux")
    for name in ("flux_kms", "line_luminosity"):
        limit = MaskedColumn(np.ma.masked_invalid(factor * column(catalog, name)), unit=catalog[name].unit)
        catalog.add_column(limit, catalog.colnames.index(f"{name}_err") + 1, f"{name}_limit")
    return catalog


def _channel_edges(old: Geometry, old_hz: float, new: Geometry, new_hz: float, row: Any) -> np.ndarray | None:
    """The edges of the new cube's channels, as channels of the old; None if the old line is not known."""

    def ratios(geometry: Geometry, rest_hz: float) -> np.ndarray:
        """Observed over rest frequency. A velocity axis without the latter is taken to be the line's."""
        edges = np.arange(geometry.shape[0] + 1) - 0.5
        frequency = geometry.frequency(edges)
        return frequency / rest_hz if np.isfinite(frequency).all() else geometry.frequency_ratio(edges)

    if np.isnan(known := ratios(old, old_hz)).any():
        return None
    frames = [str(each.wcs.wcs.specsys) for each in (old, new)]
    if frames[0] != frames[1] and set(frames) <= set(MOTIONS):
        known = known / doppler_factor(pixels_to_sky(old, row["x"], row["y"]), *frames)
    return interpolate(ratios(new, new_hz), known, np.arange(len(known)) - 0.5)


def _moved(runs: np.ndarray, old: Geometry, new: Geometry, edges: np.ndarray) -> np.ndarray:
    """One source's runs in the new cube. A new channel takes all the old ones that it overlaps."""
    low, high = np.sort([edges[:-1], edges[1:]], axis=0)
    slack = _OVERLAP * np.minimum(high - low, 1)
    first, last = np.rint(low + slack), np.rint(high - slack)
    channels = np.flatnonzero((last >= runs[:, Z].min()) & (first <= runs[:, Z].max()))
    corner = np.array([runs[:, Y].min(), runs[:, LEFT].min()])
    shape = np.array([runs[:, Y].max() + 1, runs[:, RIGHT].max()]) - corner
    radius, parts = _widening(old, new), [np.zeros((0, 4), "int32")]
    # Each old pixel marks the new one that holds it, and each new pixel looks up the old one.
    forward = _pixels_in(new, old, np.indices(tuple(shape)) + corner[:, None, None])
    margin = int(radius + _pixel_arcsec(old) / _pixel_arcsec(new)) + 2
    start = np.maximum(forward.min((1, 2)) - margin, -margin)
    stop = np.minimum(forward.max((1, 2)) + margin + 1, np.add(new.shape[1:], margin))
    if not len(channels) or (stop <= start).any():
        return parts[0]
    backward = (
        _pixels_in(old, new, np.indices(tuple(stop - start)) + start[:, None, None]) - corner[:, None, None]
    )
    forward -= start[:, None, None]
    lands = ((forward >= 0) & (forward < (stop - start)[:, None, None])).all(0)
    for z in channels:
        own = runs[(runs[:, Z] >= first[z]) & (runs[:, Z] <= last[z])] * np.array([0, 1, 1, 1], "int32")
        paint(own, np.ones(len(own), "int32"), (0, *corner.tolist()), plane := np.zeros((1, *shape), "int32"))
        moved = ndimage.map_coordinates(plane[0], backward, order=0) > 0
        moved[tuple(forward[:, (plane[0] > 0) & lands])] = True
        if radius >= 1 and moved.any():
            moved = ndimage.distance_transform_edt(~moved) <= radius
        parts.append(to_runs(moved[None], (int(z), *start)))
    return np.concatenate(parts)


def _pixels_in(wanted: Geometry, given: Geometry, places: np.ndarray) -> np.ndarray:
    """The nearest (y, x) on one grid to those on another. Places that it cannot show lie far outside."""
    x, y = sky_to_pixels(wanted, pixels_to_sky(given, places[1], places[0]))
    return np.rint(np.nan_to_num([y, x], nan=-1e9).clip(-1e9, 1e9)).astype(int)


def _widening(old: Geometry, new: Geometry) -> float:
    """In the new cube's pixels."""
    if old.beams is None or new.beams is None:
        return 0.0
    growth = np.median(new.beams[:, 0]) - np.median(old.beams[:, 0])
    return max(_BEAMS * growth / _pixel_arcsec(new), 0.0)


def _pixel_arcsec(geometry: Geometry) -> float:
    return float(abs(np.linalg.det(np.asarray(geometry.arcsec_per_pixel))) ** 0.5)
