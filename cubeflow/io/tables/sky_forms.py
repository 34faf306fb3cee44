"""Positions that a table holds in some other form than a column for each angle."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.table import Table

from cubeflow.core.column_names import columns_of, numbers_in

_CDS = ("rah", "ram", "ras", "de-", "ded", "dem", "des")


def with_ra_dec(source: Table | SkyCoord) -> Table:
    """With `ra dec` in place of a SkyCoord, the CDS's seven columns from RAh to DEs, or HyperLEDA's two.

    >>> with_ra_dec(Table({"al2000": [12.5], "de2000": [-3.0]}))[0].as_void().item()
    (187.5, -3.0)
    """
    table = Table({"position": source.reshape(-1)}) if isinstance(source, SkyCoord) else source
    if "ra" in (known := columns_of(table)) and "dec" in known:
        return table
    names = {name.lower(): name for name in table.colnames}

    def numbers(name: str) -> np.ndarray:
        return numbers_in(table[names[name]], name, table[names[name]].unit or u.one, gaps=True)

    def sexagesimal(parts: Any) -> np.ndarray:
        return np.dot([1, 1 / 60, 1 / 3600], [numbers(name) for name in parts])

    meta = table.meta
    if used := [name for name in table.colnames if isinstance(table[name], SkyCoord)][:1]:
        place, meta = table[used[0]].icrs, meta | {"sky_frame": "ICRS"}
        ra, dec = place.ra.deg, place.dec.deg
    elif set(_CDS) <= set(names):
        sign = np.where(np.ma.filled(table[names["de-"]].astype(str), "+") == "-", -1, 1)
        ra, dec, used = 15 * sexagesimal(_CDS[:3]), sign * sexagesimal(_CDS[4:]), [names[n] for n in _CDS]
    elif {"al2000", "de2000"} <= set(names):
        ra, dec, used = 15 * numbers("al2000"), numbers("de2000"), [names["al2000"], names["de2000"]]
    else:
        return table
    others = {name: table[name] for name in table.colnames if name not in used}
    return Table(others | {"ra": ra * u.deg, "dec": dec * u.deg}, meta=meta)
