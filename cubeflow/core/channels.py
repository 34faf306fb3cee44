"""From channel numbers to frequencies, wavelengths and velocities."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.wcs import WCS

from cubeflow.core.errors import CubeflowError
from cubeflow.core.line_list import air_to_vacuum
from cubeflow.core.quantities import C_KMS, HI_HZ

SI_UNITS = {"FREQ": "Hz", "WAVE": "m", "AWAV": "m", "WAVN": "1/m", "ENER": "J"}
SI_UNITS |= {"VRAD": "m/s", "VOPT": "m/s", "VELO": "m/s", "ZOPT": "", "BETA": ""}
TYPE_NAMES = {
    **{"FREQ": "frequency", "VRAD": "radio velocity", "VOPT": "optical velocity", "VELO": "velocity"},
    **{"WAVE": "wavelength", "AWAV": "air wavelength", "ZOPT": "redshift", "": "channel"},
}
_ABSOLUTE = ("FREQ", "WAVE", "AWAV", "WAVN", "ENER")  # the types that need no rest frequency


def interpolate(at: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Linearly, and continued straight beyond the ends. `x` may rise or fall."""
    at, (x, y) = np.asarray(at, float), (x, y) if x[-1] > x[0] else (x[::-1], y[::-1])
    left = np.clip(np.searchsorted(x, at) - 1, 0, len(x) - 2)
    return y[left] + (at - x[left]) * (y[left + 1] - y[left]) / (x[left + 1] - x[left])


class Channels:
    """The third axis of a WCS. Methods take 0-based channels."""

    wcs: WCS
    is_optical: bool

    @property
    def spectral_type(self) -> str:
        """The FITS type of the spectral axis, such as FREQ or VRAD; empty for bare channels."""
        return str(self.wcs.wcs.ctype[2][:4])

    @property
    def rest_hz(self) -> float | None:
        """The line's rest frequency."""
        return float(self.wcs.wcs.restfrq) or None

    @property
    def is_hi(self) -> bool:
        """Whether the rest frequency is that of the 21 cm line."""
        return self.rest_hz is not None and abs(self.rest_hz / HI_HZ - 1) < 1e-3

    @property
    def table(self) -> np.ndarray | None:
        """Each channel's value in SI units, if the header lists them."""
        return self.wcs.wcs.tab[0].coord.ravel() if self.wcs.wcs.tab else None

    def refuse_table(self, reader: str) -> None:
        """For programs that know no -TAB axis."""
        if self.table is not None:
            raise CubeflowError(
                f"{reader} cannot read a spectral axis that is a table: use cubeflow's FITS files"
            )

    def spectral(self, z: Any) -> np.ndarray:
        """The spectral coordinate, in SI units."""
        if (table := self.table) is not None:  # wcslib would end half a channel beyond it
            return interpolate(z, np.arange(len(table)), table)
        x, y = self.wcs.wcs.crpix[:2] - 1
        return self.wcs.wcs_pix2world(x, y, np.asarray(z, float), 0)[2]

    def wavelength(self, z: Any) -> np.ndarray:
        """Of an optical cube, in Å, in air or in vacuum as its axis is."""
        return 1e10 * self.spectral(z)

    def vacuum_wavelength(self, z: Any) -> np.ndarray:
        """Of an optical cube, in Å."""
        return air_to_vacuum(self.wavelength(z)) if self.spectral_type == "AWAV" else self.wavelength(z)

    def frequency_ratio(self, z: Any) -> np.ndarray:
        """The observed over the rest frequency; NaN if unknown."""
        value, kind = self.spectral(z), self.spectral_type
        if kind in _ABSOLUTE:
            return self.frequency(z) / (self.rest_hz or np.nan)
        beta = value if kind in ("ZOPT", "BETA") else value / (1000 * C_KMS)
        if kind in ("VOPT", "ZOPT"):
            return 1 / (1 + beta)
        if kind in ("VELO", "BETA"):
            return np.sqrt((1 - beta) / (1 + beta))
        return 1 - beta if kind == "VRAD" else value * np.nan

    def frequency(self, z: Any) -> np.ndarray:
        """The observed frequency in Hz; NaN if unknown."""
        if (kind := self.spectral_type) in _ABSOLUTE:
            values = 1e-10 * self.vacuum_wavelength(z) if kind == "AWAV" else self.spectral(z)
            return u.Quantity(values, SI_UNITS[kind]).to_value(u.Hz, u.spectral())
        return self.frequency_ratio(z) * (self.rest_hz or np.nan)

    def channel_kms(self, z: Any) -> np.ndarray:
        """The channel step in the source's rest frame, positive if redshift rises with z; NaN if unknown."""
        measure = self.frequency if self.spectral_type in _ABSOLUTE else self.frequency_ratio
        z = np.asarray(z, float)
        with np.errstate(invalid="ignore", divide="ignore"):
            return C_KMS * np.log(measure(z - 0.5) / measure(z + 0.5))

    def physical(self, z: Any) -> dict[str, tuple[np.ndarray, str, str]]:
        """The spectral coordinates that a cube carries, each with its unit and label.

        Velocities are in the axis's own convention, or in the optical one if the axis is no velocity.
        """
        kind = self.spectral_type
        if self.is_optical:
            return {"wavelength": (self.wavelength(z).round(8), "Angstrom", TYPE_NAMES[kind])}
        is_velocity = SI_UNITS.get(kind) == "m/s"
        with np.errstate(all="ignore"):
            kms = self.spectral(z) / 1000 if is_velocity else C_KMS * (1 / self.frequency_ratio(z) - 1)
            found = {
                "freq": (self.frequency(z), "Hz", "frequency"),
                "velocity": (kms, "km/s", TYPE_NAMES[kind if is_velocity else "VOPT"]),
            }
        if kind in ("WAVE", "AWAV"):
            found["wavelength"] = self.wavelength(z), "Angstrom", TYPE_NAMES[kind]
        return {name: each for name, each in found.items() if np.isfinite(each[0]).any()}
