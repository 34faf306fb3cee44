"""What a served report's page asks of its server. Every address begins with the token."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError
from tornado.web import Application, HTTPError, RequestHandler

from cubeflow.core.errors import CubeflowError
from cubeflow.io.tables.marks import LEAST_REDSHIFT, MOST_REDSHIFT
from cubeflow.viz.report.packing import CARD, FULL
from cubeflow.viz.report.page import Page
from cubeflow.viz.report.saved_marks import SavedMarks
from cubeflow.viz.report.views import Views

log = logging.getLogger("cubeflow")
Redshift = Annotated[float, Field(gt=LEAST_REDSHIFT, lt=MOST_REDSHIFT)]
_MOST_LETTERS = 60_000  # of a comment, which the reader of CSV must take with its quotes doubled
_MOST_VIEWS = 50  # at a time


class _Said(BaseModel, extra="forbid"):
    mark: Literal["accept", "reject"] | None = None
    redshift: Redshift | None = None
    confidence: Literal[0, 1, 2, 3] | None = None
    comment: Annotated[str, Field(max_length=_MOST_LETTERS)] | None = None


class _Edit(BaseModel):
    row: int
    time: int  # by the browser's clock
    said: _Said


class _Edits(BaseModel):
    browser: str
    revision: int  # of the marks that the page has
    edits: list[_Edit]


class _Wanted(BaseModel):
    rows: Annotated[list[int], Field(min_length=1, max_length=_MOST_VIEWS)]
    full: bool = False
    redshift: Redshift | None = None


@dataclass
class Served:
    """What the requests share."""

    page: Page
    views: Views
    marks: SavedMarks
    reader: Executor  # of the cube, so that marks are saved meanwhile
    is_stale: Callable[[], bool]  # whether the catalogue has changed since it was read
    latest: dict[tuple[str, int, str], int] = field(default_factory=dict)  # edit, by browser, row and field


class _Handler(RequestHandler):
    def initialize(self, served: Served, token: str) -> None:
        self.served, self.token = served, token

    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.set_header("Referrer-Policy", "no-referrer")
        self.set_header("X-Frame-Options", "DENY")

    def prepare(self) -> None:
        if not secrets.compare_digest((self.path_args or [""])[0].encode(), self.token.encode()):
            raise HTTPError(403)

    def log_exception(self, typ: Any, value: BaseException | None, tb: Any) -> None:
        """Tornado's own would print the address, with its token."""
        if not isinstance(value, HTTPError | ValidationError | CubeflowError | OSError):
            log.error("the report's server failed", exc_info=value)

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs["exc_info"][1]
        if isinstance(error, ValidationError):
            self.set_status(400)
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish("open the address that the running server printed" if status_code == 403 else str(error))

    def check_rows(self, rows: list[int]) -> None:
        if not all(0 <= row < len(self.served.views) for row in rows):
            raise HTTPError(404)


class _PageHandler(_Handler):
    def get(self, _: str) -> None:
        if not self.request.path.endswith("/"):  # the page's addresses are relative to its own
            self.redirect(f"/{self.token}/")
            return
        self.served.marks.refresh()
        self.write(b"".join(self.served.page.parts(None)))


class _ViewsHandler(_Handler):
    async def post(self, _: str) -> None:
        wanted, views = _Wanted.model_validate_json(self.request.body), self.served.views
        self.check_rows(wanted.rows)

        def cut() -> list[str | None]:
            if wanted.redshift is not None:
                return [views.model(wanted.rows[0], wanted.redshift, FULL)]
            return views.of(wanted.rows, FULL if wanted.full else CARD)

        self.write({"views": await asyncio.get_running_loop().run_in_executor(self.served.reader, cut)})


class _MarksHandler(_Handler):
    def post(self, _: str) -> None:
        """Save the edits, and answer with what the page lacks: the edited rows, or all the marks."""
        asked, marks, latest = (
            _Edits.model_validate_json(self.request.body),
            self.served.marks,
            self.served.latest,
        )
        self.check_rows(rows := [edit.row for edit in asked.edits])
        marks.refresh()
        # The tabs of a browser share their edits, so one may come twice, or after a later one.
        new = {
            (asked.browser, edit.row, name): (edit.time, value)
            for edit in sorted(asked.edits, key=lambda edit: edit.time)
            for name, value in edit.said.model_dump(exclude_unset=True).items()
            if edit.time > latest.get((asked.browser, edit.row, name), -1)
        }
        if new:
            marks.change((row, name, value) for (_, row, name), (_, value) in new.items())
            latest.update({key: time for key, (time, _) in new.items()})
        if marks.revision == asked.revision + bool(new):
            said = {row: marks.said.get(row, {}) for row in rows}
            answer = {"revision": marks.revision, "file": marks.file_name, "rows": said}
        else:
            answer = marks.state()
        self.write(answer | {"isStale": self.served.is_stale()})


def application(served: Served, token: str) -> Application:
    """The server's addresses."""
    routes = {"/([^/]*)/views": _ViewsHandler, "/([^/]*)/marks": _MarksHandler, "/([^/]*)/?": _PageHandler}
    shared = {"served": served, "token": token}
    return Application(
        [(path, handler, shared) for path, handler in routes.items()], log_function=lambda _: None
    )
