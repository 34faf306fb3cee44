"""Read MPDAF's Source files as a list of positions."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from cubeflow.core.errors import CubeflowError

CATALOG_HDU = "TAB_CATALOG"  # the source's row of the catalogue, in files that cubeflow wrote


def read_sources(sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> Table:
    """Read MPDAF Source files, from `export` or from another program such as ORIGIN. MPDAF is not needed.

    Parameters
    ----------
    sources : path or paths
        A folder of such files, or the files.

    Returns
    -------
    astropy.table.Table
        A row for each file, by `id`: `ra`, `dec`, `redshift`, the first line's `wavelength`, and from
        cubeflow's own files the rest of the catalogue. The position is the header's, so a correction
        made in MPDAF counts.
    """
    given = [
        Path(each).expanduser() for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)
    ]
    paths = [
        path for each in given for path in (sorted(each.glob("[!.]*.fits*")) if each.is_dir() else [each])
    ]
    if not paths:
        raise CubeflowError(f"{given[0] if given else 'sources'} holds no MPDAF Source file")
    units: dict[str, Any] = {
        "id": None,
        "ra": "deg",
        "dec": "deg",
        "redshift": None,
        "wavelength": "Angstrom",
    }
    rows = sorted((_row(path, units) for path in paths), key=lambda row: row["id"])
    table = Table()
    for name, unit in units.items():
        is_text = any(isinstance(row.get(name), str) for row in rows)
        values = np.array([row.get(name, "" if is_text else np.nan) for row in rows])
        table[name] = values if is_text else MaskedColumn(values, mask=np.isnan(values), unit=unit)
    return table


def _row(path: Path, units: dict[str, Any]) -> dict[str, Any]:
    try:
        with fits.open(path, memmap=False) as hdus:
            header, row = hdus[0].header, {}
            if CATALOG_HDU in hdus:
                for each in hdus[CATALOG_HDU].columns:
                    units.setdefault(each.name, each.unit)
                    row[each.name] = np.asarray(hdus[CATALOG_HDU].data[each.name]).tolist()[0]
            if "Z" in hdus and len(redshifts := hdus["Z"].data["Z"]) and redshifts[0] > -1:
                row["redshift"] = float(redshifts[0])
            if "LINES" in hdus and "LBDA_OBS" in hdus["LINES"].columns.names and len(hdus["LINES"].data):
                row["wavelength"] = float(hdus["LINES"].data["LBDA_OBS"][0])
            row |= {"id": int(header["ID"]), "ra": float(header["RA"]), "dec": float(header["DEC"])}
    except (OSError, EOFError) as error:
        raise CubeflowError(
            f"{path}: {getattr(error, 'strerror', None) or 'not a readable FITS file'}"
        ) from None
    except (KeyError, TypeError, ValueError):
        raise CubeflowError(f"{path}: not an MPDAF Source file, which has ID, RA and DEC cards") from None
    return {name: value.rstrip() if isinstance(value, str) else value for name, value in row.items()}
