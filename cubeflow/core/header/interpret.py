"""Turn a FITS header, as any pipeline wrote it, into a three-axis WCS, a beam and a unit."""

import re
import warnings
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from cubeflow.core.beams import header_beam
from cubeflow.core.channels import Channels
from cubeflow.core.curves import Curve
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header import sky_cards, spectral_cards, spectral_table
from cubeflow.core.header.cards import (
    AXIS_CARD,
    LSF,
    MATRIX_CARD,
    PARAMETER_CARD,
    number_in,
    override,
    parse_header,
    text_in,
)
from cubeflow.core.header.resolution import lsf_of, psf_of
from cubeflow.core.instruments import UNKNOWN, Instrument, instrument_of
from cubeflow.core.seeing import OVERRIDE, Seeing

_AXIS_PATTERNS = {
    "longitude": f"{sky_cards.LONGITUDE}|COLUMN",
    "latitude": f"{sky_cards.LATITUDE}|ROW",
    "spectral": f"{spectral_cards.TYPES}|LAMBDA|CHANNEL",
}
_LARGEST = 1e30  # of a WCS value, so that products of them stay finite
_REDDEST = 3e5  # Å; a longer wavelength makes a radio cube


@dataclass(frozen=True)
class Description(Channels):
    """What a header says, in `notes` what had to be assumed, and in `faults` why it cannot be searched."""

    wcs: WCS  # axes: longitude, latitude, spectral; with PC and CDELT, and neither CD nor CROTA
    axes: tuple[int, int, int]  # the FITS axis numbers of z, y and x
    naxis: int
    shape: tuple[int | None, ...]  # (z, y, x), as far as the header states it
    beam: tuple[float, float, float] | None  # major and minor FWHM in arcsec, position angle in degrees
    unit: str
    notes: tuple[str, ...]
    faults: tuple[str, ...]
    quantised: bool
    is_optical: bool
    seeing: Seeing | None
    is_pointing: bool  # a beam then covers the same pixels everywhere, and otherwise the same solid angle
    instrument: Instrument
    lsf: Curve | None


@lru_cache(maxsize=64)
def interpret(text: str) -> Description:
    """Read the header that `header_text` gave."""
    header, notes, faults = parse_header(text), list[str](), list[str]()
    axes = _find_axes(header, notes)
    cards = _three_axes(header, axes, faults)
    sky_cards.mend(cards, header, axes, notes, faults)
    table = spectral_cards.mend(cards, header, axes[0], notes, faults)
    _check_axes(cards, axes, notes, faults)
    wcs = _build(cards, table)
    notes += sky_cards.cell_scale_notes(wcs, header, axes)
    beam, unit = header_beam(header, notes), text_in(header, "BUNIT")
    middle = (number_in(header, f"NAXIS{axes[0]}", 1) + 1) / 2
    wavelength = 1e10 * float(wcs.wcs_pix2world(*wcs.wcs.crpix[:2], middle, 1)[2])
    optical = cards["CTYPE3"][:4] in ("WAVE", "AWAV") and 0 < wavelength < _REDDEST
    if not optical and (
        given := [name for name, key in (("seeing", OVERRIDE), ("lsf", LSF)) if key in header]
    ):
        raise CubeflowError(
            f"{given[0]} is for optical cubes, and axis {axes[0]} is no optical wavelength: give --beam, "
            f"or --card CTYPE{axes[0]}=AWAV --card CUNIT{axes[0]}=Angstrom"
        )
    instrument = instrument_of(header) if optical else UNKNOWN
    seeing = psf_of(header, instrument, wavelength, notes) if optical else None
    if (meant := instrument.unit(unit)) != unit:
        notes.append(f"took the unit as {meant}, as {instrument.name}'s pipeline means it (--unit overrides)")
    quantised = number_in(header, "BITPIX") > 0
    naxis, shape = (
        int(number_in(header, "NAXIS")),
        tuple(int(number_in(header, f"NAXIS{n}")) or None for n in axes),
    )
    return Description(
        wcs,
        axes,
        naxis,
        shape,
        beam,
        meant,
        tuple(notes),
        tuple(faults),
        quantised,
        optical,
        seeing,
        sky_cards.is_pointing(wcs, header),
        instrument,
        lsf_of(header, instrument),
    )


def _find_axes(header: fits.Header, notes: list[str]) -> tuple[int, int, int]:
    count = int(number_in(header, "NAXIS"))
    if not 3 <= count <= 9:
        raise CubeflowError(f"a cube needs three axes, and may have nine; this has {count}")
    types = {n: spectral_cards.split_unit(text_in(header, f"CTYPE{n}"))[0] for n in range(1, count + 1)}
    found = {
        role: next((n for n, name in types.items() if re.match(pattern, name)), None)
        for role, pattern in _AXIS_PATTERNS.items()
    }
    spare = [n for n in types if n not in found.values() and types[n] != "STOKES"]
    spare = sorted(sorted(spare, key=lambda n: header.get(f"NAXIS{n}") == 1)[: [*found.values()].count(None)])
    axes = []
    for role, number in found.items():
        if number is None:
            if not spare:
                raise CubeflowError(f"no {role} axis among {list(types.values())}")
            number = spare.pop(0)
            notes.append(f"took axis {number} as the {role} axis {override(f'CTYPE{number}')}")
        axes.append(number)
    if len(set(axes)) < 3:
        raise CubeflowError(f"the axes {list(types.values())} are not two on the sky and a spectral one")
    return axes[2], axes[1], axes[0]


def _three_axes(header: fits.Header, axes: tuple[int, int, int], faults: list[str]) -> fits.Header:
    """Keep the numbers of the three axes, renumbered. Leftovers of other axes break astropy."""
    new = {str(old): n for n, old in enumerate(reversed(axes), 1)}
    values: dict[str, float] = {}
    for key in header:
        if (match := AXIS_CARD.match(key)) and match[2] in new and match[1] not in ("CTYPE", "CUNIT"):
            name = f"{match[1]}{new[match[2]]}"
        elif (match := MATRIX_CARD.match(key)) and match[2] in new and match[3] in new:
            name = f"{match[1]}{new[match[2]]}_{new[match[3]]}"
        elif (match := PARAMETER_CARD.match(key)) and match[1] in new:
            name = f"PV{new[match[1]]}_{match[2]}"
        else:
            continue
        if abs(value := number_in(header, key, np.nan)) > _LARGEST:
            raise CubeflowError(f"{key} = {value:g} is out of range: give --card {key}=...")
        if not np.isnan(value):
            values[name] = value if abs(value) > _LARGEST**-2 else 0.0
    across = [values.pop(f"{kind}{i}_{j}", 0) for kind in ("PC", "CD") for i, j in ("13", "23", "31", "32")]
    if any(across):
        faults.append("the PC or CD matrix mixes the sky with the spectral axis: regrid the cube")
    for group in ("12", "3"):
        _one_matrix(values, group)
    has_matrix = any(f"PC{i}_{j}" in values for i in "12" for j in "12")
    if not has_matrix and all(map(values.get, ("CROTA2", "CDELT1", "CDELT2"))):
        angle, ratio = np.radians(values["CROTA2"]), values["CDELT2"] / values["CDELT1"]
        sin, cos = np.sin(angle), np.cos(angle)  # it turns the axes after CDELT has scaled them
        values |= {"PC1_1": cos, "PC1_2": -sin * ratio, "PC2_1": sin / ratio, "PC2_2": cos}
    return fits.Header({"WCSAXES": 3} | {key: v for key, v in values.items() if not key.startswith("CROTA")})


def _one_matrix(values: dict[str, float], group: str) -> None:
    """Give the sky, or the spectral axis, its steps in PC and CDELT alone.

    Pipelines mix the conventions. wcslib follows one for all axes: beside any PC card it ignores CD, and
    beside any CD card CDELT, and a step that it then lacks is 1.
    """
    pairs = [(i, j) for i in group for j in group]
    cd = {(i, j): values.pop(f"CD{i}_{j}", 0.0) for i, j in pairs}
    has_pc = any(f"PC{i}_{j}" in values for i, j in pairs)
    is_unit = all(values.get(f"CDELT{i}", 1) * values.get(f"PC{i}_{j}", i == j) == (i == j) for i, j in pairs)
    if any(cd.values()) and (is_unit or not has_pc):
        values |= {f"PC{i}_{j}": step for (i, j), step in cd.items()} | {f"CDELT{i}": 1.0 for i in group}


def _check_axes(cards: fits.Header, axes: tuple[int, int, int], notes: list[str], faults: list[str]) -> None:
    for n, old in enumerate(reversed(axes), 1):
        row = [cards.get(f"PC{n}_{m}", float(m == n)) for m in (1, 2, 3)]
        no_step = f"axis {old} has no step: give it with --card CDELT{old}=..."
        if not cards[f"CTYPE{n}"]:
            cards.update({f"CDELT{n}": 1.0} | {f"PC{n}_{m}": float(m == n) for m in (1, 2, 3)})
        elif not any(row) or not cards.get(f"CDELT{n}", f"PC{n}_{n}" in cards):
            raise CubeflowError(no_step)
        else:
            if f"CDELT{n}" not in cards and np.isclose(np.hypot.reduce(row), 1):  # a bare rotation
                faults.append(no_step)
            absent = (f"{key}{old}" for key in ("CRVAL", "CRPIX") if f"{key}{n}" not in cards)
            notes += [f"no {key}: assumed 0, as FITS does {override(key)}" for key in absent]


def _build(cards: fits.Header, table: np.ndarray | None) -> WCS:
    try:
        with warnings.catch_warnings(action="ignore"):
            wcs = WCS(cards)
            wcs.wcs.set()
            WCS(wcs.to_header()).deepcopy()  # as the writers and `Geometry` will
            return wcs if table is None else spectral_table.tabulated(cards, table)
    except (ValueError, MemoryError, RuntimeError) as error:  # wcslib reports bad headers as any of these
        raise CubeflowError(f"the WCS is invalid: {str(error).strip().splitlines()[-1]}") from None
