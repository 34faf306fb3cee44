"""The rows of a search, and which of them are parts of a resolved source."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from astropy.table import Table

from cubeflow.core.boxes import Box
from cubeflow.core.mask_runs import labels_at
from cubeflow.core.quantities import C_KMS
from cubeflow.core.sky_positions import column
from cubeflow.optical.resolved.source import Source
from cubeflow.optical.tuning import RESOLVED


@dataclass(frozen=True)
class Listing:
    """The tables of a search. Places are (z, y, x)."""

    catalog: Table
    lines: Table
    places: np.ndarray  # of each row's strongest line; z is NaN if it has none
    line_places: np.ndarray
    owners: np.ndarray  # the row of the catalogue that each line belongs to
    is_point: np.ndarray  # whether a row is a quasar or a star with lines, which is subtracted whole
    white: dict[int, dict]  # by row, the place and size of its continuum, which may not be its line's

    @classmethod
    def of(cls, catalog: Table, lines: Table, continuum: Table) -> Self:
        places, line_places = (
            np.column_stack([column(each, axis) for axis in "zyx"]) for each in (catalog, lines)
        )
        order = np.argsort(catalog["id"])
        owners = order[np.searchsorted(catalog["id"], lines["source"], sorter=order)]
        is_broad = C_KMS * column(lines, "fwhm") > RESOLVED.nucleus_kms * column(lines, "wavelength")
        is_broad = (np.bincount(owners, is_broad, len(catalog)) > 0) & (catalog["kind"] == "")
        is_point = np.isin(catalog["kind"], ("quasar", "star")) & (catalog["n_lines"] > 0)
        is_point = (is_point | is_broad) & catalog["continuum"]
        sources = {
            snr: {"x": x, "y": y, "x_err": error, "y_err": error, "size": size}
            for snr, x, y, error, size in continuum.iterrows("snr", "x", "y", "xy_err", "size")
        }
        white = {
            row: sources[snr] for row, snr in enumerate(column(catalog, "continuum_snr")) if snr in sources
        }
        return cls(catalog, lines, places, line_places, owners, np.asarray(is_point), white)

    def lines_in(self, box: Box, absorbed: np.ndarray) -> np.ndarray:
        """The lines in a box, the strongest first; but for those of some rows."""
        inside = ((self.line_places + 0.5 >= box.start) & (self.line_places + 0.5 <= box.stop)).all(1)
        rows = np.flatnonzero(inside & ~(absorbed | self.is_point)[self.owners])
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
