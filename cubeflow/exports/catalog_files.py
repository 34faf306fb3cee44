"""A catalogue as VOTable, FITS, CSV, DS9 regions or a challenge's submission."""

import csv
import logging
import re
import warnings
from io import BytesIO, StringIO
from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.io.votable import tree
from astropy.table import Column, Table

from cubeflow import __version__
from cubeflow.analysis.counterparts.match import COUNTERPART_COLUMNS
from cubeflow.core.catalog import SKY
from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_positions import column, sky_names, sky_positions
from cubeflow.core.spectral_axis import unit_label
from cubeflow.io.fits import hdus
from cubeflow.io.tables.challenge import SDC2_COLUMNS, sources_of
from cubeflow.io.tables.marks import as_text
from cubeflow.optical.measure.columns import LINE_COLUMNS, OBJECT_COLUMNS
from cubeflow.optical.resolved.merging import PART_COLUMNS
from cubeflow.radio.measure.columns import BLIND_COLUMNS, COLUMNS
from cubeflow.run.mark_matching import places_of
from cubeflow.run.result import Result

_log = logging.getLogger(__name__)
_CARDS = {
    **{"format_version": "CFFORMAT", "sky_frame": "SKYFRAME", "spectral_frame": "SPECSYS"},
    **{"medium": "MEDIUM", "seeing_arcsec": "SEEING"},
    **{"rest_hz": "RESTFRQ", "beam_arcsec": "BEAMFWHM", "cosmology": "COSMOLOG", "redshift_frame": "ZFRAME"},
}
_COOSYS = {"icrs": "ICRS", "fk5": "eq_FK5", "fk4": "eq_FK4", "galactic": "galactic"}
_DS9_EQUINOX = {"fk5": "J2000.000", "fk4": "B1950.000", "galactic": "None"}
_TABLES = PART_COLUMNS, SKY, COLUMNS, BLIND_COLUMNS, OBJECT_COLUMNS, LINE_COLUMNS
_UCDS = {name: spec.ucd for specs in _TABLES for name, spec in specs.items() if spec.ucd}
_UCDS |= {f"counterpart{end}": spec.ucd or "" for end, spec in COUNTERPART_COLUMNS.items()}
_UCDS["mark"] = "meta.code"


def ucd_of(name: str) -> str | None:
    """The Unified Content Descriptor of a column of any of cubeflow's tables.

    >>> ucd_of("ra_err")
    'stat.error;pos.eq.ra'
    """
    ucd = _UCDS.get(name.removesuffix("_err"))
    return f"stat.error;{ucd.removesuffix(';meta.main')}" if ucd and name.endswith("_err") else ucd


def to_sdc2(result: Result) -> bytes:
    """A submission to SKA Science Data Challenge 2, whose scorer refuses gaps and needs distinct ids."""
    catalog = result.catalog
    sources, ids = sources_of(catalog), np.arange(1, len(catalog) + 1)
    if "id" in catalog.colnames:
        own = np.ma.compressed(catalog["id"])
        ids = own if own.dtype.kind in "iu" and len(np.unique(own)) == len(ids) else ids
    if gaps := [f"{name} ({count})" for name in sources if (count := np.isnan(sources[name]).sum())]:
        _log.warning("the format has no gaps, so unknown values are written as 0: %s", ", ".join(gaps))
    columns = {theirs: np.nan_to_num(sources[ours]) for ours, (theirs, _) in SDC2_COLUMNS.items()}
    Table({"id": ids, **columns}).write(text := StringIO(), format="ascii.basic")
    return text.getvalue().encode()


def _conventions(table: Table) -> dict[str, Any]:
    return {key: table.meta[key] for key in _CARDS if table.meta.get(key)}


def _tables(result: Result) -> dict[str, Table]:
    """The catalogue, any lines, and any knots of resolved sources."""
    return result.tables | ({"parts": result.parts} if result.parts else {})


def to_votable(result: Result) -> bytes:
    """With UCDs, the frame as a COOSYS, and the catalogue's `meta` as INFO."""
    return write_votable(_tables(result), ucd_of)


def write_votable(tables: dict[str, Table], ucds: Any, parameters: dict[str, str] | None = None) -> bytes:
    """`ucds(name)` describes a column, and `parameters` are texts that go with the tables."""
    document, resource = tree.VOTableFile(version="1.4"), tree.Resource()
    document.resources.append(resource)
    first = next(iter(tables.values()))
    for key, value in {"creator": f"cubeflow {__version__}", **_conventions(first)}.items():
        resource.infos.append(tree.Info(name=key, value=str(value)))
    for key, value in (parameters or {}).items():
        resource.params.append(tree.Param(document, name=key, value=value, datatype="char", arraysize="*"))
    positions = sky_positions(first)
    if has_system := positions is not None and positions.frame.name in _COOSYS:
        equinox = None if positions.equinox is None else str(positions.equinox).removesuffix(".000")
        system = tree.CooSys(ID="sky", system=_COOSYS[positions.frame.name], equinox=equinox)
        resource.coordinate_systems.append(system)
    with warnings.catch_warnings(action="ignore", category=u.UnitsWarning):  # VOUnit frowns on erg and Å
        for name, table in tables.items():
            element = tree.TableElement.from_table(document, _for_xml(table))
            element.name, element.ID = name, None
            for field in element.fields:
                field.ucd, field.ID = ucds(field.name), None
                field.ref = "sky" if has_system and field.name in sky_names(first) else None
            resource.tables.append(element)
        document.to_xml(buffer := BytesIO())
    return buffer.getvalue()


def _for_xml(table: Table) -> Table:
    """Text is ASCII where it can be, since not every reader knows the other kind."""
    table = table.copy()
    table.meta = {}
    for name in [name for name in table.colnames if table[name].dtype.kind == "U"]:
        texts = np.array([re.sub(r"[\x00-\x1f]", " ", text or "") for text in table[name].tolist()], str)
        texts = texts.astype("S") if all(map(str.isascii, texts)) else texts
        table[name] = Column(texts, description=table[name].description)
    return table


def to_fits(result: Result) -> bytes:
    """Binary tables, with UCDs in TUCDn and descriptions in TCOMMn."""
    found = [fits.PrimaryHDU()]
    for name, table in _tables(result).items():
        plain = Table({key: _for_fits(table[key]) for key in table.colnames})
        found.append(hdu := fits.table_to_hdu(plain, name=name.upper()))
        cards = {_CARDS[key]: value for key, value in _conventions(table).items()}
        for n, each in enumerate(table.itercols(), 1):
            description = (each.description or "").replace("σ", "-sigma").replace("×", "x")
            cards |= {f"TUNIT{n}": hdus.unit_text(each.unit), f"TUCD{n}": ucd_of(each.name)}
            cards[f"TCOMM{n}"] = description or None
        hdu.header.extend(fits.Header.fromstring(hdus.cards(cards | {"LONGSTRN": "OGIP 1.0"})), update=True)
    fits.HDUList(found).writeto(buffer := BytesIO())
    return buffer.getvalue()


def _for_fits(values: Any) -> Any:
    if values.dtype.kind == "U":
        return np.array([hdus.printable(text or "") for text in values.tolist()], "S")
    return values.data


def to_csv(result: Result) -> bytes:
    """UTF-8, with gaps left empty. CSV has no units, so what depends on the cube gets a column."""
    table = result.catalog
    columns = {name: table[name].tolist() for name in table.colnames}
    if "flux" in columns:
        columns["flux_unit"] = [unit_label(table["flux"].unit)] * len(table)
    if "ra" in columns and table.meta.get("sky_frame"):
        columns["sky_frame"] = [table.meta["sky_frame"]] * len(table)
    writer = csv.writer(text := StringIO())
    writer.writerow(map(as_text, columns))
    for name, values in columns.items():
        if name not in table.colnames or table[name].dtype.kind not in "biuf":
            columns[name] = [as_text(value) if isinstance(value, str) else value for value in values]
    writer.writerows(zip(*columns.values(), strict=True))
    return text.getvalue().encode()


def to_ds9(result: Result) -> bytes:
    """An ellipse for each source, about its size as the beam sees it, labelled with its id and name."""
    catalog, positions = result.catalog, sky_positions(result.catalog)
    if positions is None:
        frame, unit, lon, lat = "image", "", column(catalog, "x") + 1, column(catalog, "y") + 1
        if not np.isfinite(lon + lat).all():
            raise CubeflowError("regions need a position for each source: ra and dec, l and b, or x and y")
        major = minor = np.fmax((column(catalog, "x_max") - column(catalog, "x_min")) / 2, 3)
    else:
        if str(positions.equinox) != _DS9_EQUINOX.get(positions.frame.name):
            positions = positions.icrs
        frame, unit = positions.frame.name, '"'
        lon, lat = positions.spherical.lon.deg, positions.spherical.lat.deg
        size = np.nan_to_num(np.fmax(*(column(catalog, name, u.arcsec) for name in ("hi_size", "major"))))
        if not catalog.meta.get("beam_arcsec"):  # then there is no size, but the mask has an extent
            extent = np.fmin(
                *(column(catalog, f"{axis}_max") - column(catalog, f"{axis}_min") for axis in "xy")
            )
            size = np.fmax(size, extent * catalog.meta.get("pixel_arcsec", 0))
        ratio = np.cos(np.nan_to_num(column(catalog, "inclination", u.rad)))
        beam = catalog.meta.get("beam_arcsec") or np.nan_to_num(2 * places_of(catalog)["radius"], nan=20)
        major, minor = np.hypot(size, beam) / 2, np.hypot(size * ratio, beam) / 2
    angle = (np.nan_to_num(column(catalog, "pa", u.deg)) + 90) % 180  # DS9 counts from the west
    lines = ["# Region file format: DS9 version 4.1", "global color=green", frame]
    known = np.isfinite(lon + lat)
    shapes = np.column_stack([lon, lat, major, minor, angle])[known].tolist()
    words = [catalog[name][known].tolist() for name in ("id", "name") if name in catalog.colnames]
    for (x, y, a, b, turn), *own in zip(shapes, *words, strict=True):
        label = re.sub(r"[\s\x00-\x1f;|#]+", " ", " ".join(str(word) for word in own if word is not None))
        label = label.replace("{", "(").replace("}", ")")
        lines.append(f"ellipse({x:.7f},{y:.7f},{a:.3f}{unit},{b:.3f}{unit},{turn:.1f}) # text={{{label}}}")
    return "\n".join([*lines, ""]).encode()
