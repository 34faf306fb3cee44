"""The report, served on loopback: it reads each source when asked, and writes each mark into the run."""

import asyncio
import logging
import os
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, Self

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets

from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.io.storage.location import Location
from cubeflow.io.storage.outage import cannot
from cubeflow.run.folder.files import CATALOG
from cubeflow.run.folder.outputs import result_of
from cubeflow.viz.report.handlers import Served, application
from cubeflow.viz.report.page import REPORT, Page
from cubeflow.viz.report.saved_marks import HEADER, SavedMarks, hash_of
from cubeflow.viz.report.views import Views

log = logging.getLogger("cubeflow")
_LOOPBACK = "127.0.0.1"
_PORTS = range(20000, 30000)
_MOST_BODY = 2**25  # bytes


class ReportServer:
    """A report that is being served, from `serve_report`. As a context manager, it stops at the end.

    Attributes
    ----------
    url : str
        With the token. Whoever has it, and can reach the port, can read the run and change its marks.
    marks : str
        The file into which marks are saved.
    """

    def __init__(self, served: Served, sockets: list[Any]) -> None:
        token, self._served = secrets.token_urlsafe(24), served
        self.url, self.marks = (
            f"http://{_LOOPBACK}:{sockets[0].getsockname()[1]}/{token}/",
            str(served.marks.target),
        )
        # A thread of its own leaves a notebook free, whose event loop is already running.
        self._loop, self._stopping = asyncio.new_event_loop(), asyncio.Event()
        self._stopped = threading.Event()  # a thread whose `join` was interrupted cannot be joined again
        threading.Thread(target=self._run, args=[token, sockets], name="cubeflow-report", daemon=True).start()

    def _run(self, token: str, sockets: list[Any]) -> None:
        try:
            with closing(self._loop):
                self._loop.run_until_complete(self._serve(token, sockets))
        finally:
            self._stopped.set()

    async def _serve(self, token: str, sockets: list[Any]) -> None:
        server = HTTPServer(application(self._served, token), max_body_size=_MOST_BODY)
        server.add_sockets(sockets)
        await self._stopping.wait()
        server.stop()
        await server.close_all_connections()
        self._served.reader.shutdown(wait=False, cancel_futures=True)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    def __repr__(self) -> str:
        return f"<ReportServer at {self.url}>"

    def wait(self) -> None:
        """Block until the server is stopped."""
        self._stopped.wait()

    def stop(self) -> None:
        """Close the port. Every mark that the page shows as saved is in the file."""
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._stopping.set)
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def serve_report(
    run: Any,
    *,
    marks: str | os.PathLike[str] | None = None,
    cube: Any = None,
    image: Any = None,
    port: int | None = None,
) -> ReportServer:
    """Serve the report to this machine alone. It opens at once, and saves each mark as it is made.

    Parameters
    ----------
    run : Result or path
    marks : path, optional
        The CSV file to start from and to save into; by default the run's `marks.csv`. It may be new.
    cube, image
        As for `write_report`.
    port : int, optional
        By default a run gets the same port each time, if that is free.

    Returns
    -------
    ReportServer
        It runs in the background, at its `url`, until `stop` is called or Python ends.
    """
    result = result_of(run, cube)
    if port is not None and port not in range(2**16):
        raise SettingError(f"port must be from 0 to 65535, and is {port!r}")
    views = Views(result, image)
    saved = SavedMarks(result, None if marks is None else _marks_file(marks))
    try:
        (saved.target.parent or saved.target).try_writing()
    except OSError as error:
        raise cannot(saved.target, "save marks there, so name another file with --marks", error) from None
    if marks is None and result.folder is not None and (result.folder / REPORT).is_file():
        log.warning("%s will not know the marks made here: make it again before you save from it", REPORT)
    home = Location(marks or result.folder or saved.target)
    served = Served(
        Page(result, views, saved, home), views, saved, ThreadPoolExecutor(1), _watch(result.folder)
    )
    return ReportServer(served, _listen(port, _PORTS[int(hash_of(home.absolute), 16) % len(_PORTS)]))


def _watch(run: Location | None) -> Callable[[], bool]:
    """A test of whether a run's catalogue has changed since now."""

    def version() -> Any:
        return run and (run / CATALOG).is_file() and (run / CATALOG).stamp()

    first = version()
    return lambda: version() != first


def _marks_file(marks: Any) -> Location:
    if not isinstance(marks, str | os.PathLike) or not (file := Location(marks)).lower().endswith(".csv"):
        raise CubeflowError(
            f"a served report saves into its file of marks, which must be a .csv: {marks!s:.80}"
        )
    if not file.exists():
        log.info("%s is new", file)
        file.write_bytes(f"{HEADER}\n".encode())
    return file


def _listen(port: int | None, usual: int) -> list[Any]:
    """A browser keeps what it could not save by the port, so with the usual one a new server gets that."""
    try:
        return bind_sockets(usual if port is None else port, _LOOPBACK)
    except OSError as error:
        if port is None:
            return bind_sockets(0, _LOOPBACK)
        raise SettingError(f"cannot serve on port {port}: {error.strerror}") from None
