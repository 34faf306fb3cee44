"""The spectral axis of moments, spectra and plots."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import astropy.units as u
import numpy as np

from cubeflow.core.channels import TYPE_NAMES
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.quantities import C_KMS

MILLIMETRE_HZ = 1e10  # above this, frequencies are shown in GHz
_LABELS = {"Jy Hz": "Jy Hz", "Jy km/s": "Jy km/s", "K km/s": "K km/s", "M☉": "solMass"}
_LABELS |= {"Jy/beam Hz": "Jy Hz / beam", "Jy/beam km/s": "Jy km / (beam s)"}


@dataclass(frozen=True)
class SpectralAxis:
    """Each channel's centre and width."""

    values: np.ndarray
    widths: np.ndarray
    unit: u.UnitBase
    kind: str  # as FITS names it

    @classmethod
    def of(cls, geometry: Geometry, velocity: bool = False, speed: u.UnitBase = u.km / u.s) -> Self:
        """The cube's own axis, or with `velocity` the optical velocity. Velocities are in `speed`."""
        z = np.arange(-0.5, geometry.shape[0], 0.5)
        kind, unit, values = geometry.spectral_type, u.Unit(geometry.wcs.wcs.cunit[2]), geometry.spectral(z)
        if velocity:
            kind, unit, values = "VOPT", u.km / u.s, C_KMS * (1 / geometry.frequency_ratio(z) - 1)
            if np.isnan(values).any():
                raise CubeflowError("velocities need a rest frequency: give `find` --rest-frequency")
        wanted = (
            u.AA if geometry.is_optical and not velocity else speed if unit.is_equivalent(speed) else unit
        )
        values = values * unit.to(wanted) if kind else z
        return cls(values[1::2], abs(np.diff(values[::2])), wanted, kind)

    @classmethod
    def for_plots(cls, geometry: Geometry, own: bool = False) -> Self:
        """Velocities if they are known, and otherwise or with `own` the cube's axis, in MHz or GHz."""
        known = not own and not geometry.is_optical and bool(np.isfinite(geometry.frequency_ratio(0)))
        axis = cls.of(geometry, known and geometry.spectral_type not in ("VRAD", "VELO"))
        if axis.unit != u.Hz:
            return axis
        unit = u.GHz if axis.values.max() > MILLIMETRE_HZ else u.MHz
        return cls(axis.values * u.Hz.to(unit), axis.widths * u.Hz.to(unit), unit, axis.kind)

    def counted_from(self, channel: float) -> Self:
        """Velocities relative to that of a line's centre. Any other axis stays as it is."""
        if not self.unit.is_equivalent(u.km / u.s):
            return self
        centre = np.interp(channel, np.arange(len(self.values)), self.values)
        return replace(self, values=self.values - centre, kind="velocity from the line")

    @property
    def name(self) -> str:
        """In words."""
        return TYPE_NAMES.get(self.kind, self.kind)

    @property
    def label(self) -> str:
        """The name with its unit."""
        return f"{self.name} ({unit_label(self.unit)})" if self.unit != u.one else self.name

    def span(self, channels: slice = slice(None)) -> tuple[float, float]:
        """The lowest and the highest value that some channels cover."""
        values, half = self.values[channels], self.widths[channels] / 2
        return float(np.min(values - half)), float(np.max(values + half))


@cache
def unit_label(unit: u.UnitBase | str | None) -> str:
    """A unit as astronomers write it, in plain text."""
    unit = u.Unit(unit or "", parse_strict="silent")
    if known := next((text for text in _LABELS if unit == u.Unit(_LABELS[text])), None):
        return known
    return (
        str(unit)
        .replace("(Angstrom s cm2)", "s/cm²/Å")
        .replace("(s cm2)", "s/cm²")
        .replace(" / ", "/")
        .replace("Angstrom", "Å")
    )
