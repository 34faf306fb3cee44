"""Move a run's masks to another line of the same galaxies, in a cube on any grid."""

import logging
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import MaskedColumn, Table
from scipy import ndimage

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

    A mask widens if the cube's beam is the larger. `peaks["id"]` is each source's `id` in the run.
    """
    if not isinstance(run, Result) or run.domain != "radio" or geometry.is_optical:
        raise CubeflowError("line moves the masks of a radio run to a radio cube: give that run as the mask")
    named, parts, ids, unnamed = line_named(line), [np.zeros((0, 4), "int32")], [np.zeros(0, int)], 0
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
                parts.append(_moved(runs, own, geometry, channels))
                ids.append(np.full(len(parts[-1]), row["id"]))
    if unnamed:
        cause = f"{unnamed} of the run's lines are not identified: name them with `cubeflow lines --update`"
        if unnamed == len(run.catalog):
            raise CubeflowError(cause)
        log.warning(cause)
    runs, labels = make_disjoint(np.concatenate(parts), np.concatenate(ids), geometry.shape)
    found, source = np.unique(labels, return_inverse=True)
    if outside := len(run.catalog) - unnamed - len(found):
        if not len(found):
            raise CubeflowError(f"{named.name} of none of the run's sources lies within the cube")
        log.warning("%s of %d of the run's sources lies outside the cube", named.name, outside)
    order = np.argsort(source, kind="stable")
    centres = bounds(runs, source).mean(1) - 0.5 if len(runs) else np.zeros((0, 3))
    peaks = Table([found, *centres.T], names=["id", *"zyx"])
    return Masks(peaks, runs[order], source[order], np.zeros(len(runs), bool), np.zeros(0, int))


def as_line(catalog: Table, line: Any) -> Table:
    """What `measure` found in those masks, as that line, with its upper limits in the line's units too."""
    catalog = identify_lines(catalog, line=line)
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
