"""Which rows of several runs are one source, and which of them measures it best."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import astropy.units as u
import numpy as np
from astropy.table import Table
from scipy.spatial import KDTree

from cubeflow.core.catalog import Flag
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column, on_sphere
from cubeflow.run.mark_matching import places_of
from cubeflow.run.result import Result

# In falling order of merit. A seam's voxels are resampled, and an edge cuts only the margin of a grazed mask.
WHOLE, IN_SEAM, WITH_BLANKS, GRAZED, CUT = range(5)


class Sightings(NamedTuple):
    """An array for each property of the rows. NaN is unknown."""

    run: np.ndarray
    point: np.ndarray  # (n, 3), on a sphere on which small separations are in arcsec
    radius: np.ndarray  # of the mask, in arcsec
    speed: np.ndarray  # (n, 2): c ln λ of the strongest line, and c ln (1 + redshift)
    reach: np.ndarray  # from the centre to the further end of the mask, in km/s
    half_width: np.ndarray  # of the line
    room: np.ndarray  # from its centre to the nearer end of the band
    state: np.ndarray  # WHOLE to CUT
    noise: np.ndarray  # in a unit of volume; the S/N would favour the cube in which noise added flux
    flux: np.ndarray

    @classmethod
    def of(cls, result: Result, table: Table, run: int, is_seam: bool = False) -> Self:
        """The rows of a result's catalogue, or of its absorption lines."""
        places = places_of(table, result.lines)
        first, last = (np.array([column(table, f"{axis}_{end}") for axis in "zyx"]) for end in ("min", "max"))
        pixel, channel = result.catalog.meta.get("pixel_arcsec", np.nan), _channel_kms(table)
        centre = np.array([column(table, axis) for axis in "zyx"])
        arms = np.maximum(centre - first, last - centre) + 0.5
        with np.errstate(all="ignore"):
            wavelength = np.where(np.isnan(places["freq"]), places["wavelength"], 1 / places["freq"])
            speed = C_KMS * np.log([wavelength, 1 + places["velocity"] / C_KMS]).T
            noise = column(table, "flux_mask_err") / np.sqrt(column(table, "n_voxels") * pixel**2 * channel)
            by_snr = 1 / np.fmax(column(table, "snr"), column(table, "continuum_snr"))
        if result.domain == "radio":  # its redshifts rest on an assumed line
            speed[np.isfinite(speed[:, 0]), 1] = np.nan
        start, stop = _extent(result)
        flag = np.nan_to_num(column(table, "flag")).astype(int)
        is_grazed = ((start >= first.T) | (stop <= last.T + 1)).any(1)
        faults = [flag & (Flag.SKY_EDGE | Flag.BAND_EDGE) > 0, is_grazed, flag & Flag.BLANKS > 0]
        state = np.select(faults, [CUT, GRAZED, WITH_BLANKS], WHOLE)
        return cls(
            np.full(len(table), run),
            on_sphere(places["ra"], places["dec"]),
            np.nan_to_num(np.fmax(pixel * arms[1:].mean(0), places["radius"]), nan=1.0),
            np.where(np.isfinite(speed), speed, np.nan),
            np.where(np.isfinite(arms[0] * channel), arms[0] * channel, places["width"]),
            column(table, "w20", u.km / u.s) / 2,
            np.minimum(centre[0] + 0.5 - start[0], stop[0] - 0.5 - centre[0]) * channel,
            np.maximum(state, IN_SEAM * is_seam),
            np.where(np.isnan(noise), by_snr, noise),
            column(table, "flux_mask"),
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
        is_close = np.maximum(across, along) <= 1
        pairs = pairs[:, is_close][:, np.argsort(np.hypot(across, along)[is_close], kind="stable")]
        pairs = pairs[:, np.unique([pairs[0], self.run[pairs[1]]], axis=1, return_index=True)[1]]
        return np.unique(np.c_[pairs, pairs[::-1]], axis=1)

    def judged(self, links: np.ndarray) -> Self:
        """With a row taken as cut if another cube shows its line to run past the end of its band.

        One horn of a broad line looks whole by itself.
        """
        one, other = links
        offset = np.fmin(*abs(self.speed[one] - self.speed[other]).T)
        state = self.state.copy()
        state[one[offset + self.half_width[other] > self.room[one]]] = CUT
        return self._replace(state=state)

    @property
    def cost(self) -> np.ndarray:
        """Lower for the better of two rows in one state: the deeper, or if both are cut, the larger part."""
        return np.where((self.state == CUT) & np.isfinite(self.flux), -self.flux, self.noise)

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


def _extent(result: Result) -> tuple[np.ndarray, np.ndarray]:
    """The first (z, y, x) that was searched, and the last plus one, which is infinite if it is not known."""
    if result.cube is not None:
        return np.array(result.start), np.add(result.start, result.cube.shape)
    shape = result.record.get("landmarks", {}).get("shape", [np.inf] * 3)
    return np.array(result.start), np.array((result.record.get("region") or {}).get("stop", shape))
