"""What a report says of the whole run: its table of sources, and the figures at its top."""

import base64
from typing import Any

import astropy.units as u
import numpy as np
from astropy.table import Table

from cubeflow.core.catalog import Flag
from cubeflow.core.quantities import INFRARED
from cubeflow.core.sky_positions import column, sky_names
from cubeflow.core.spectral_axis import unit_label
from cubeflow.radio.measure.flag_names import MEANINGS
from cubeflow.run.result import Result
from cubeflow.viz import overview
from cubeflow.viz.pictures import noise_curve, peak_counts
from cubeflow.viz.report.optical_views import expected_lines
from cubeflow.viz.report.packing import Rounded, axis_of, pack
from cubeflow.viz.report.sky import edge_ticks, is_upright
from cubeflow.viz.report.views import Views, tables_of

_IDENTIFYING = ("line", "partner", "line_candidates")
_SAID_ELSEWHERE = {"id", "name", "flag", "flags", "mark"}


def content_of(result: Result, views: Views) -> dict[str, Any]:
    """All but the marks and the views. Lists go by the report's row."""
    tables, catalog = tables_of(result), result.catalog
    curve, counts = noise_curve(result), peak_counts(result)
    return {
        "id": [
            f"{'A' * kind}{number}" for kind, table in enumerate(tables) for number in table["id"].tolist()
        ],
        "sources": len(catalog),  # the other rows are absorption lines
        "flag": np.nan_to_num(_joined(tables, "flag")).astype(int).tolist(),
        "flags": [
            {"bit": int(bit), "name": overview.flag_words(bit)[0], "meaning": MEANINGS.get(bit, "")}
            for bit in Flag
        ],
        "columns": _columns(tables),
        "sky": {"names": sky_names(catalog), "frame": overview.frame_name(catalog)} | _field(result, views),
        "noise": curve
        and pack(curve._asdict() | {"x": axis_of(curve.x), "y": Rounded.errors(curve.y, 1000)}),
        "peaks": counts and {name: values.tolist() for name, values in counts.items()},
        "lines": None if result.lines is None else _lines(catalog, result.lines),
        "infrared": INFRARED,
        "expected": None if result.lines is None else expected_lines(),
    }


def _joined(tables: list[Table], name: str, unit: Any = None) -> np.ndarray:
    return np.concatenate([column(table, name, unit) for table in tables])


def _columns(tables: list[Table]) -> list[dict[str, Any]]:
    """Those that stand on a card come first, with their `format`. Numbers are bytes, in base 64."""
    shown = {each.name: each for table in tables for each in overview.shown_columns(table)}
    found = {name: table[name] for table in reversed(tables) for name in table.colnames}
    hertz = u.Unit(shown["freq"].unit) if "freq" in shown else u.MHz
    on_cards = {"cube", *(_IDENTIFYING if overview.is_blind(tables[0]) else ())}
    columns = []
    for name in dict.fromkeys([*shown, *(name for table in tables for name in table.colnames)]):
        if name in _SAID_ELSEWHERE or found[name].ndim > 1:
            continue
        entry = {"name": name, "label": name, "description": found[name].info.description or ""}
        if name in on_cards:
            entry["format"] = ".0f" if found[name].dtype.kind in "iu" else "s"
        if found[name].dtype.kind not in "iuf":
            texts = [
                table[name].tolist() if name in table.colnames else [None] * len(table) for table in tables
            ]
            columns.append(
                entry | {"texts": ["" if text is None else str(text) for part in texts for text in part]}
            )
            continue
        unit = hertz if found[name].unit == u.Hz else found[name].unit
        if np.isnan(values := _joined(tables, name, unit)).all():
            continue
        with np.errstate(over="ignore"):
            single = values.astype("<f4")
        is_enough = np.allclose(single, values, 1e-6 if name.endswith("_err") else 0, 0, equal_nan=True)
        packed = single if is_enough else values.astype("<f8")
        entry |= {
            "unit": unit_label(unit),
            "bytes": packed.itemsize,
            "data": base64.b64encode(packed.data).decode(),
        }
        columns.append(
            entry | ({"label": shown[name].label, "format": shown[name].format} if name in shown else {})
        )
    return columns


def _field(result: Result, views: Views) -> dict[str, Any]:
    """The cube's extent, with its map. Without one cube, the page places the sources by their coordinates."""
    if result.cube is None:
        return {}
    geometry = result.geometry
    image = pack({"image": views.cubes[0][1].field()}) if views.cubes else None
    return {
        "shape": geometry.shape,
        "start": result.start,
        "ticks": edge_ticks(geometry, result.start),
        "isUpright": is_upright(geometry),
        "image": image,
        "scale": overview.sky_factor(geometry.shape),
    }


def _lines(catalog: Table, lines: Table) -> list[list[tuple[Any, ...]]]:
    """The wavelength, the name and the S/N of each source's measured lines, the strongest first."""
    found: dict[int, list[tuple[Any, ...]]] = {number: [] for number in catalog["id"].tolist()}
    wavelength, snr = (np.nan_to_num(column(lines, name)).round(2).tolist() for name in ("wavelength", "snr"))
    for number, name, *numbers in zip(
        lines["source"].tolist(), lines["name"].tolist(), wavelength, snr, strict=True
    ):
        found.get(number, []).append((numbers[0], name or "", numbers[1]))
    return list(found.values())
