"""What SELFI knows beyond the catalogue, and the file that keeps it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from astropy.io import fits
from astropy.table import Table

from cubeflow.core.errors import CubeflowError

FILE = "selfi.fits"
FORMAT_VERSION = 1
_TABLES = ("objects", "groups", "chains", "samples")
_ARRAYS = ("profiles", "spectra", "spectrum_errors", "wavelength")
_MAPS = ("white", "maximum", "argmax", "proposition")


@dataclass(frozen=True, repr=False, eq=False)
class SelfiFit:
    """The sampler's objects, its chains, and the maps from which it started.

    Attributes
    ----------
    objects : astropy.table.Table
        A row for each row of the catalogue, with its `id`: the ellipse, the Sérsic index, the line's
        position, whether it was seen in white light, and its probability of existing.
    profiles : (object, y, x) array
        Each object's image through the seeing, of unit flux. Its first pixel is at `x_first`, `y_first`.
    spectra, spectrum_errors : (object, z) arrays
        In the cube's unit, summed over the object.
    wavelength : (z,) array
        In Å.
    groups : astropy.table.Table
        A row for each chain: its stage, its length, and the moves that it proposed and accepted.
    chains : astropy.table.Table
        About a hundred states of each chain that found something.
    samples : astropy.table.Table
        The Sérsic parts in those states. `state` is their row of `chains`.
    white, maximum, argmax, proposition : (y, x) arrays
        The white-light image, and the maps of `MaxTest`.
    threshold : float
        Of the max-test.
    posterior : {"lines", "paper"}
    header : astropy.io.fits.Header
        The maps' coordinates.
    """

    objects: Table
    profiles: np.ndarray
    spectra: np.ndarray
    spectrum_errors: np.ndarray
    wavelength: np.ndarray
    groups: Table
    chains: Table
    samples: Table
    white: np.ndarray
    maximum: np.ndarray
    argmax: np.ndarray
    proposition: np.ndarray
    threshold: float
    posterior: str
    header: fits.Header

    def __repr__(self) -> str:
        return f"<SelfiFit: {len(self.objects)} objects from {len(self.groups)} chains>"

    def write(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Save everything as one FITS file, with an extension named after each attribute."""
        cards = {"CFSELFI": FORMAT_VERSION, "THRESH": self.threshold, "POSTERIO": self.posterior}
        hdus = fits.HDUList([fits.PrimaryHDU()])
        hdus[0].header.update(cards)
        hdus += [fits.BinTableHDU(getattr(self, name), name=name) for name in _TABLES]
        hdus += [fits.ImageHDU(getattr(self, name), name=name) for name in _ARRAYS]
        hdus += [fits.ImageHDU(getattr(self, name), self.header, name) for name in _MAPS]
        try:
            hdus.writeto(Path(path).expanduser(), overwrite=overwrite)
        except OSError as error:
            raise CubeflowError(
                f"{path}: cannot write it ({error.strerror or 'it exists already'})"
            ) from None

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """From that file, or from the folder of a run that holds it."""
        path = Path(path).expanduser()
        path = path / FILE if path.is_dir() else path
        try:
            with fits.open(path, memmap=False) as hdus:
                cards = hdus[0].header
                version, threshold, posterior = cards["CFSELFI"], cards["THRESH"], cards["POSTERIO"]
                if version <= FORMAT_VERSION:
                    tables = {name: Table.read(hdus[name], character_as_bytes=False) for name in _TABLES}
                    arrays = {name: hdus[name].data for name in _ARRAYS + _MAPS}
                    native = {name: a.astype(a.dtype.newbyteorder("=")) for name, a in arrays.items()}
                    header = hdus[_MAPS[0]].header.copy(strip=True)
                    return cls(**tables, **native, threshold=threshold, posterior=posterior, header=header)
        except (OSError, KeyError, TypeError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "it is not a whole result of --method selfi"
            raise CubeflowError(f"{path}: {cause}") from None
        raise CubeflowError(f"{path}: it has format {version}, which needs a newer cubeflow")
