"""What `measure` gives, and its files."""

import os
from dataclasses import dataclass
from typing import Any, ClassVar

import xarray as xr
from astropy.table import Table

from cubeflow.analysis.scoring.saved_tables import SavedTables
from cubeflow.core.drawable import Drawable
from cubeflow.core.errors import OutputExistsError
from cubeflow.io.storage.location import Location
from cubeflow.optical.measure.spectra_file import spectra_bytes


@dataclass(frozen=True, repr=False)
class Measurement(SavedTables, Drawable):
    """The outcome of `measure`. `plot` draws the stacked spectrum.

    Attributes
    ----------
    summary : dict
        Counts of `sources` and of those `measured` and `detected`, and the `sigma` of the limits.
    catalog : astropy.table.Table
        A row for each of the list's, in its order, or for each source of the mask.
    stack : astropy.table.Table or None
        The mean spectrum: `velocity flux flux_err sources`.
    mean : astropy.table.Table or None
        For the flux, any HI mass and a control in blank sky: `mean`, `error`, `scatter_error` and `limit`.
    lines : astropy.table.Table or None
        Of optical objects: a flux or a limit for every line that each one's redshift puts in the band.
    spectra : xarray.Dataset or None
        Of optical objects: `flux error model continuum` by `source` and `z`, in the cube's unit.
    """

    summary: dict[str, Any]
    catalog: Table
    stack: Table | None = None
    mean: Table | None = None
    lines: Table | None = None
    spectra: xr.Dataset | None = None
    prefix: ClassVar[str] = "measure"

    def __repr__(self) -> str:
        return "<Measurement: {measured} of {sources} sources measured, {detected} detected>".format(
            **self.summary
        )

    @property
    def has_plot(self) -> bool:
        return self.stack is not None

    @classmethod
    def prepare(cls, folder: str | os.PathLike[str], overwrite: bool) -> dict[str, Location]:
        """As for the tables, with the spectra in FITS."""
        files, spectra = super().prepare(folder, overwrite), Location(folder) / f"{cls.prefix}_spectra.fits"
        if not overwrite and spectra.exists():
            raise OutputExistsError(f"{spectra} already exists: give --overwrite to replace it")
        return files | {"spectra": spectra}

    def _bytes(self, content: Any) -> bytes:
        return (
            spectra_bytes(content, self.catalog)
            if isinstance(content, xr.Dataset)
            else super()._bytes(content)
        )
