"""The report: one HTML page that needs no server and no network."""

import logging
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from cubeflow import __version__
from cubeflow.engine.execute import progress_bars
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.marks import FORMAT_VERSION, LEAST_REDSHIFT, MOST_REDSHIFT
from cubeflow.run.folder.outputs import check_file, destination, put, result_of, written
from cubeflow.run.result import Result
from cubeflow.viz import overview
from cubeflow.viz.display import TEMPLATES
from cubeflow.viz.report.content import content_of
from cubeflow.viz.report.packing import detail_for
from cubeflow.viz.report.saved_marks import HEADER, SavedMarks, hash_of
from cubeflow.viz.report.views import Views

log = logging.getLogger("cubeflow")
REPORT = "report.html"
_BUNDLED = Path(__file__).parents[1] / "templates/uplot"


def write_report(
    run: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    marks: Any = None,
    cube: Any = None,
    image: Any = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Path | str:
    """Write one offline page on which to look at every source, and to judge and correct it.

    Parameters
    ----------
    run : Result or path
    output : path, optional
        By default `report.html` in the run's folder, which is always replaced.
    marks : path or False, optional
        Marks to start from; by default the run's `marks.csv`, if it has one.
    cube : path or cube, optional
        As for `open_run`.
    image : path, optional
        A FITS image of the field, to show beside each source's own.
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
    path = destination(result, output, REPORT)
    check_file(result, path, overwrite or (output is None and _is_report(path)), marks, cube, image)
    saved, views = SavedMarks(result, marks), Views(result, image)
    page = Page(result, views, saved, path)
    with progress_bars(progress):
        packed = views.of(range(len(views)), detail_for(len(views)))
    put(result, path, page.parts(packed))
    return written(path)


def _is_report(place: Location) -> bool:
    """Whether cubeflow wrote the page, which can then be made again."""
    return place.is_file() and b'name="generator" content="cubeflow' in place.read_bytes()


class Page:
    """The report's HTML. A browser keeps its unsaved marks under a name that follows from its `home`."""

    def __init__(self, result: Result, views: Views, saved: SavedMarks, home: Location) -> None:
        if views.warning:
            log.warning(views.warning)
        data = content_of(result, views) | {"name": saved.names, "place": saved.places}
        data |= {"store": f"cubeflow:{hash_of(home.absolute)}:", "made": time.time()}
        data["format"] = {
            "header": HEADER,
            "version": FORMAT_VERSION,
            "redshifts": [LEAST_REDSHIFT, MOST_REDSHIFT],
        }
        self._saved = saved
        self._fields = {
            "title": overview.title_of(result),
            "count": len(result.catalog),
            "absorbers": len(views) - len(result.catalog),
            "is_optical": result.lines is not None,
            "facts": overview.facts(result),
            "warning": views.warning,
            "version": __version__,
            "data": htmlsafe_json_dumps(data, **TEMPLATES.policies["json.dumps_kwargs"]),
            "uplot": {file.name: Markup(file.read_text("utf-8")) for file in _BUNDLED.iterdir()},
        }

    def parts(self, views: list[str | None] | None) -> Iterator[bytes]:
        """With the marks as they are now. Without `views`, the page asks its server for them."""
        template = TEMPLATES.get_template("report/page.html")
        parts = template.generate(**self._fields, marks=self._saved.state(), views=views)
        return (part.encode("utf-8", "replace") for part in parts)
