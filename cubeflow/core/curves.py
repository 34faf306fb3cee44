"""A width that changes with wavelength, as the line spread and the PSF do."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import astropy.units as u
import numpy as np

from cubeflow.core.errors import CubeflowError
from cubeflow.core.quantities import C_KMS, positive

_WHOLE_BAND = (1e2, 1e6)  # Å


class Curve(NamedTuple):
    """Straight lines between points, and level beyond them. Wavelengths are in Å, and rise."""

    wavelengths: tuple[float, ...]
    widths: tuple[float, ...]

    @classmethod
    def of(cls, value: Any, unit: u.UnitBase, name: str) -> Self:
        """From one width, from {wavelength: width}, or from text. Bare widths are in `unit`.

        >>> Curve.of("5000:0.9, 0.9um:0.7", u.arcsec, "seeing").at(7000).round(2).item()
        0.8
        """
        if isinstance(value, str) and ":" in value:
            pairs = [pair.partition(":")[::2] for pair in re.split("[,;]", value.strip(" ,;"))]
        else:
            pairs = list(value.items()) if isinstance(value, Mapping) else [(_WHOLE_BAND[0], value)]
        points = sorted(
            (positive(at, u.AA, f"a wavelength of {name}"), positive(width, unit, name))
            for at, width in pairs
        )
        if not points or points[0][0] < _WHOLE_BAND[0] or len(dict(points)) < len(points):
            raise CubeflowError(
                f"{name} needs distinct wavelengths, in Å or with their unit, as in 5000:0.9,0.9um:0.7; "
                f"not {value!r}"
            )
        return cls(*zip(*points, strict=True))

    @classmethod
    def of_resolving_power(cls, power: float) -> Self:
        """The line spread in Å for R = λ / FWHM."""
        return cls(_WHOLE_BAND, tuple(at / power for at in _WHOLE_BAND))

    def at(self, wavelength: Any) -> np.ndarray:
        """The width at wavelengths in Å."""
        return np.interp(wavelength, self.wavelengths, self.widths)

    def __str__(self) -> str:
        return ",".join(f"{at:.7g}:{width:.5g}" for at, width in zip(*self, strict=True))


def line_spread(value: Any) -> Curve:
    """The FWHM in Å, from a length, a velocity, a resolving power, or lengths by wavelength.

    >>> [line_spread(each).at(6000).round(2).item() for each in (2.5, "100 km/s", "R=2000")]
    [2.5, 2.0, 3.0]
    """
    if power := re.fullmatch(r"\s*R\s*[=~]?(.*)", str(value), re.IGNORECASE):
        return Curve.of_resolving_power(positive(power[1], u.one, "the resolving power"))
    if re.search(r"m ?/ ?s\s*$", str(value)):
        return Curve.of_resolving_power(C_KMS / positive(value, u.km / u.s, "lsf"))
    return Curve.of(value, u.AA, "lsf")
