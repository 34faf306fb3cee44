"""The report: one HTML page that needs no server and no network."""

import csv
import logging
import os
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np

from cubeflow import __version__
from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_positions import column, need_columns, sky_names
from cubeflow.engine.execute import progress_bars
from cubeflow.io.storage.location import Location
from cubeflow.run import marks as marking
from cubeflow.run.folder.outputs import check_file, destination, marks_of, put, result_of, written
from cubeflow.run.mark_matching import PLACE, places_of
from cubeflow.run.result import Result
from cubeflow.viz import overview
from cubeflow.viz.display import TEMPLATES
from cubeflow.viz.pictures import PICTURES, noise_curve, peak_counts

log = logging.getLogger("cubeflow")
REPORT = "report.html"


def write_report(
    run: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    marks: Any = None,
    cube: Any = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path | str:
    """Write one offline page on which to look at every source, and to accept or reject it.

    Parameters
    ----------
    run : Result or path
    output : path, optional
        By default `report.html` in the run's folder, which is always replaced.
    marks : path or False, optional
        Marks to start from; by default the run's `marks.csv`, if it has one.
    cube : path or cube, optional
        As for `open_run`.
    overwrite : bool
        Replace `output` if it exists.
    progress : bool
        Show a bar.

    Returns
    -------
    pathlib.Path or str
        Text if it is a URL.
    """
    result = result_of(run, cube)
    need_columns(result.catalog, ("id", "name"), "a report")
    path = destination(result, output, REPORT)
    check_file(result, path, overwrite or (output is None and _is_report(path)), marks, cube)
    verdicts, catalog = _marks(result, marks_of(result, marks)), result.catalog
    with progress_bars(progress):
        pictures, warning = _pictures(result)
    if warning:
        log.warning(warning)
    shown, curve, counts = overview.shown_columns(catalog), noise_curve(result), peak_counts(result)
    data = {
        "id": _numbers(column(catalog, "id")),
        "name": [str(name) for name in catalog["name"]],
        "flags": [overview.flag_words(flag) for flag in column(catalog, "flag")],
        "columns": [
            {"label": each.label, "unit": each.unit, "values": _numbers(each.values, 9)}
            | {"texts": [each.text(row) for row in range(len(catalog))]}
            for each in shown
        ],
        "marks": verdicts,
        "sky": _sky(result) | {"image": pictures.pop("field", None)},
        "noise": curve and curve._asdict() | {"x": _numbers(curve.x, 8), "y": _numbers(curve.y, 4)},
        "peaks": counts and {name: values.tolist() for name, values in counts.items()},
        **pictures,
    }
    page = TEMPLATES.get_template(REPORT).generate(
        title=overview.title_of(result),
        facts=overview.facts(result),
        warning=warning,
        data=data,
        version=__version__,
    )
    put(result, path, (part.encode("utf-8", "replace") for part in page))
    return written(path)


def _numbers(values: np.ndarray, digits: int = 10) -> list[float | None]:
    return [float(f"{value:.{digits}g}") if np.isfinite(value) else None for value in values]


def _pictures(result: Result) -> tuple[dict[str, Any], str]:
    """The `cards`, their `axes` and the `field`; or the reason why there are none."""
    pictures = PICTURES[result.domain]
    try:
        maker = pictures.product_maker(result)
    except CubeflowError as error:
        return {"cards": None}, f"no pictures: {error}"
    return pictures.report_pictures(maker, result.catalog), ""


def _sky(result: Result) -> dict[str, Any]:
    """The sources in pixels, and the coordinates at a few places along the field's lower and left edges."""
    x, y = column(result.catalog, "x"), column(result.catalog, "y")
    shape = [int(np.nanmax(each, initial=0) * 1.05) + 2 for each in (y, x)]
    rows, columns = shape if result.cube is None else result.cube.shape[1:]
    steps = (np.arange(4) + 0.5) / 4
    places, labels = [(steps * columns).round(), (steps * rows).round()], ["x (pixel)", "y (pixel)"]
    texts = [[f"{value:.0f}" for value in each] for each in places]
    if result.cube is not None and (geometry := result.geometry).arcsec_per_pixel is not None:
        frame = f", {geometry.sky_frame}" if geometry.sky_frame else ""
        wcs, labels = geometry.wcs.celestial, [f"{name} (deg{frame})" for name in sky_names(result.catalog)]
        world = wcs.wcs_pix2world(places[0], 0, 0)[0] % 360, wcs.wcs_pix2world(0, places[1], 0)[1]
        step = min(rows, columns) * np.sqrt(abs(np.linalg.det(geometry.arcsec_per_pixel))) / 3600 / 4
        digits = max(int(np.ceil(-np.log10(step))) + 1, 0)
        texts = [[f"{value:.{digits}f}" if np.isfinite(value) else "" for value in each] for each in world]
    ticks = [list(zip(at.tolist(), words, strict=True)) for at, words in zip(places, texts, strict=True)]
    sources = {"x": _numbers(x, 6), "y": _numbers(y, 6)}
    return {"width": columns, "height": rows, **sources, "ticks": ticks, "labels": labels}


def _is_report(place: Location) -> bool:
    """Whether cubeflow wrote the page, which can then be made again."""
    return place.is_file() and b'name="generator" content="cubeflow' in place.read_bytes()


def _marks(result: Result, source: Any) -> dict[str, Any]:
    """The lines of a file of marks, each without its verdict; and whole, those that match no source here."""
    catalog = result.catalog
    places, initial, others = places_of(catalog, result.lines), [""] * len(catalog), []
    if source is not None:
        earlier = marking.read_marks(source)
        matched, _ = marking.match_anew(places, earlier, result.marks)
        initial = np.append(np.asarray(earlier["mark"]), "")[matched].tolist()
        rest = earlier[~np.isin(np.arange(len(earlier)), matched)]
        others = [mark + line for mark, line in zip(rest["mark"], _lines(rest["name"], rest), strict=True)]
    header = ",".join(["mark", "name", *(heading for heading, _, _ in PLACE.values()), "version"])
    return {"header": header, "lines": _lines(catalog["name"], places), "initial": initial, "others": others}


def _lines(names: Any, places: Any) -> list[str]:
    writer = csv.writer(text := StringIO(), lineterminator="\n")
    for name, cells in zip(names, marking.cells_of(places), strict=True):
        writer.writerow(["", marking.as_text(" ".join(str(name).split())), *cells, marking.FORMAT_VERSION])
    return text.getvalue().splitlines()
