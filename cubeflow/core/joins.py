"""Stop xarray from joining cubes whose headers disagree, and from doing arithmetic between them.

xarray aligns cubes by their pixel numbers and keeps the first one's attributes, the header among them. It
does compare the indexes of coordinates first, so `fits_header` has an index that compares headers.
"""

import zlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import astropy.units as u
import numpy as np
import xarray as xr

from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.interpret import Description, interpret
from cubeflow.core.quantities import parse_unit

HEADER = "fits_header"
REMEDY = (
    "bring them to one grid, beam and unit first. If one header holds for the result, combine with the "
    "other cube's `.data`, or give open_cube that header"
)
_SLACK = 0.1  # in pixels or channels
_BRIGHTNESSES = (u.Jy / u.beam, u.Jy / u.pix, u.Jy / u.sr, u.Jy, u.K, u.erg / u.s / u.cm**2 / u.AA)


def _ends(a: Description, b: Description, axis: int) -> np.ndarray:
    """The first two pixels along an axis, and the last that both headers have."""
    return np.array([0, 1, min(a.shape[axis] or 2, b.shape[axis] or 2) - 1])


def _sky_differs(a: Description, b: Description) -> bool:
    if not (a.wcs.has_celestial and b.wcs.has_celestial):
        return False
    pixels = np.stack(np.meshgrid(_ends(a, b, 2), _ends(a, b, 1)), axis=-1).reshape(-1, 2)
    moved = b.wcs.celestial.wcs_world2pix(world := a.wcs.celestial.wcs_pix2world(pixels, 0), 0)
    on_sky = np.isfinite(world).all(axis=1)
    return a.wcs.wcs.lngtyp != b.wcs.wcs.lngtyp or not (abs(moved - pixels)[on_sky] < _SLACK).all()


def _spectrum_differs(a: Description, b: Description) -> bool:
    if not (a.spectral_type and b.spectral_type) or 1 in (a.shape[0], b.shape[0]):  # a map suits any channel
        return False
    z = _ends(a, b, 0)
    is_alike = a.spectral_type == b.spectral_type
    first, second = (each.spectral(z) if is_alike else each.frequency(z) for each in (a, b))
    return not (abs(first - second) < _SLACK * abs(first[1] - first[0])).all()


def _beam_differs(a: Description, b: Description) -> bool:
    if not (a.beam and b.beam):
        return False
    # As a complex number, the elongation ignores half turns, and the angle of a round beam.
    first, second = (
        np.array([major + minor, (major - minor) * np.exp(2j * np.radians(angle))])
        for major, minor, angle in (a.beam, b.beam)
    )
    return bool(abs(first - second).max() > 0.005 * abs(first[0]))


def _unit_differs(a: Description, b: Description) -> bool:
    """Weights and masks have other units than a brightness, and suit any cube."""
    units = [parse_unit(each.unit) for each in (a, b)]
    return all(each is not None and each.is_equivalent(_BRIGHTNESSES) for each in units) and (
        units[0] != units[1]
    )


_TESTS = {
    "sky coordinates": _sky_differs,
    "spectral axes": _spectrum_differs,
    "beams": _beam_differs,
    "units": _unit_differs,
}


class HeaderIndex(xr.Index):
    """The index of `fits_header`."""

    def __init__(self, cards: str) -> None:
        self.cards = cards

    @classmethod
    def from_variables(cls, variables: Mapping[Any, xr.Variable], *, options: Mapping[str, Any]) -> Self:
        """For `set_xindex`."""
        return cls(variables[HEADER].attrs["cards"])

    @classmethod
    def concat(cls, indexes: Sequence[Self], dim: Hashable, positions: Any = None) -> Self:
        """Any will do, since xarray has compared them."""
        return indexes[0]

    def equals(self, other: Any, *, exclude: frozenset[Hashable] | None = None) -> bool:
        """Whether the headers agree. Alignment, which alone gives `exclude`, is refused with the cause."""
        if not isinstance(other, HeaderIndex) or self.cards == other.cards:
            return isinstance(other, HeaderIndex)
        a, b = interpret(self.cards), interpret(other.cards)
        what = [name for name, differs in _TESTS.items() if differs(a, b)]
        if what and exclude is not None:
            raise CubeflowError(f"these cubes have different {' and '.join(what)}: {REMEDY}")
        return not what

    def to_pandas_index(self) -> Any:
        """`indexes`, and through it `map_blocks` and `combine_by_coords`, ask every index for one."""
        return xr.IndexVariable(HEADER, [0]).to_index()


def _grid_number(description: Description) -> int:
    """A hash of the grid, for where the index is lost, as after `coarsen`.

    xarray drops a coordinate whose values conflict in arithmetic, and makes it vary in a join.
    """
    wcs = description.wcs.wcs
    numbers = [*wcs.crval[:2], *wcs.crpix[:2], *description.spectral(np.arange(2))]
    return zlib.crc32(" ".join(f"{each:.7g}" for each in numbers).encode()) >> 1


def with_header_index(cube: xr.DataArray) -> xr.DataArray:
    """The cube, ready to be compared with others. One that came from differing headers is refused."""
    header = cube.coords.variables[HEADER]
    if len(np.unique(header.values)) > 1:
        raise CubeflowError(f"this cube was joined from cubes with different coordinates: {REMEDY}")
    if HEADER in cube.xindexes:
        return cube
    number = _grid_number(interpret(header.attrs["cards"]))
    return cube.assign_coords({HEADER: ((), number, header.attrs)}).set_xindex(HEADER, HeaderIndex)
