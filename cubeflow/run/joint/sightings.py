"""Which rows of several runs are one source, and which of them measures it best."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import astropy.units as u
import numpy as np
from astropy.table import Table
from scipy.spatial import KDTree

from cubeflow.core.catalog import Flag
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.run.mark_matching import places_of
from cubeflow.run.result import Result

WHOLE, IN_SEAM, GRAZED, CUT = range(4)  # in falling order of merit; a seam's voxels are resampled


class Sightings(NamedTuple):
    """An array for each property of the rows. NaN is unknown."""

    run: np.ndarray
    point: np.ndarray  # (n, 3), on a sphere on which small separations are in arcsec
    radius: np.ndarray  # of the mask, in arcsec
    speed: np.ndarray  # (n, 2): c ln λ of the strongest line, and c ln (1 + redshift)
    reach: np.ndarray  # half of the mask's length, in km/s
    state: np.ndarray  # WHOLE to CUT
    cost: np.ndarray  # lower for the better of two in one state

    @classmethod
    def of(cls, result: Result, table: Table, run: int, is_seam: bool = False) -> Self:
        """The rows of a result's catalogue, or of its absorption lines."""
        places = places_of(table, result.lines)
        ra, dec = np.radians([places["ra"], places["dec"]])
        point = np.column_stack([np.cos(dec) * np.cos(ra), np.cos(dec) * np.sin(ra), np.sin(dec)])
        first, last = (np.array([column(table, f"{axis}_{end}") for axis in "zyx"]) for end in ("min", "max"))
        pixel, channel = result.catalog.meta.get("pixel_arcsec", np.nan), _channel_kms(table)
        sides = last - first + 1
        with np.errstate(all="ignore"):
            wavelength = np.where(np.isnan(places["freq"]), places["wavelength"], 1 / places["freq"])
            speed = C_KMS * np.log([wavelength, 1 + places["velocity"] / C_KMS]).T
            # The noise in a unit of volume. The S/N would favour the cube in which noise added flux.
            volume = column(table, "n_voxels") * pixel**2 * channel
            cost = column(table, "flux_mask_err") / np.sqrt(volume)
            cost = np.where(
                np.isnan(cost), 1 / np.fmax(column(table, "snr"), column(table, "continuum_snr")), cost
            )
        if result.domain == "radio":  # its redshifts rest on an assumed line
            speed[np.isfinite(speed[:, 0]), 1] = np.nan
        state = _states(result, table, first, last)
        return cls(
            np.full(len(table), run),
            3600 * np.degrees(point),
            np.nan_to_num(np.fmax(pixel * sides[1:].mean(0) / 2, places["radius"]), nan=1.0),
            np.where(np.isfinite(speed), speed, np.nan),
            np.where(np.isfinite(sides[0] * channel), sides[0] * channel / 2, places["width"]),
            np.maximum(state, IN_SEAM * is_seam),
            np.where(state == CUT, -column(table, "flux_mask"), cost),
        )

    @classmethod
    def joined(cls, parts: "Sequence[Sightings]") -> Self:
        """The rows of all of them."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def only(self, rows: np.ndarray) -> Self:
        """Those at these indices, or where this is true."""
        return type(self)(*(each[rows] for each in self))

    def links(self) -> np.ndarray:
        """Pairs (2, n) of rows that are one source, each in both orders.

        A row is linked to the nearest in each other run, if the centre of one lies within the other's mask.
        Two rows that edges have cut need only touch.
        """
        known = np.flatnonzero(np.isfinite(self.point).all(1))
        near = KDTree(self.point[known]).query_ball_point(self.point[known], 2 * self.radius[known])
        one = np.repeat(known, [len(each) for each in near])
        other = known[np.concatenate([*near, []]).astype(int)]
        pairs = np.array([one, other])[:, self.run[one] != self.run[other]]
        one, other = pairs = np.unique(np.c_[pairs, pairs[::-1]], axis=1)
        are_cut = (self.state[pairs] == CUT).all(0)
        radius, reach = (
            np.where(are_cut, each[pairs].sum(0), each[pairs].max(0)) for each in (self.radius, self.reach)
        )
        across = np.linalg.norm(self.point[one] - self.point[other], axis=1) / radius
        along = np.nan_to_num(np.fmin(*abs(self.speed[one] - self.speed[other]).T) / reach)
        pairs = pairs[:, np.argsort(np.hypot(across, along))]
        pairs = pairs[:, (np.maximum(across, along) <= 1)[np.argsort(np.hypot(across, along))]]
        pairs = pairs[:, np.unique([pairs[0], self.run[pairs[1]]], axis=1, return_index=True)[1]]
        return np.unique(np.c_[pairs, pairs[::-1]], axis=1)

    def best(self, links: np.ndarray) -> np.ndarray:
        """Whether each row stays: from the best down, one does unless it is linked to one that has stayed."""
        stays, edges = np.ones(len(self.run), bool), np.searchsorted(links[0], np.arange(len(self.run) + 1))
        order = np.lexsort([self.cost, self.state])
        for row in order[np.diff(edges)[order] > 0]:
            if stays[row]:
                stays[links[1, edges[row] : edges[row + 1]]] = False
        return stays


def _channel_kms(table: Table) -> np.ndarray:
    """A catalogue gives each line's error both in channels and on the spectral axis."""
    by_freq = C_KMS * column(table, "freq_err", u.Hz) / column(table, "freq", u.Hz)
    with np.errstate(all="ignore"):
        error = np.where(np.isnan(by_freq), column(table, "velocity_err", u.km / u.s), by_freq)
        return error / column(table, "z_err")


def _states(result: Result, table: Table, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    """GRAZED is for a mask of which an edge cuts only the margin, or that holds blanks."""
    flag = np.nan_to_num(column(table, "flag")).astype(int)
    shape = result.record.get("landmarks", {}).get("shape", np.full(3, np.inf))
    stop = (result.record.get("region") or {}).get("stop", shape)
    if result.cube is not None:
        stop = np.add(result.start, result.cube.shape)
    is_grazed = ((result.start >= first.T) | (stop <= last.T + 1)).any(1) | (flag & Flag.BLANKS > 0)
    return np.where(flag & (Flag.SKY_EDGE | Flag.BAND_EDGE), CUT, GRAZED * is_grazed)
