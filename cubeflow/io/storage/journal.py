"""Checkpoints: the results of a run's finished tasks, written by the client a batch at a time."""

import hashlib
import logging
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cubeflow.core.errors import CubeflowError
from cubeflow.engine.digest import Digester
from cubeflow.io.storage.archive import pack, unpack
from cubeflow.io.storage.location import PARTIAL, Location
from cubeflow.io.storage.outage import cannot

log = logging.getLogger("cubeflow")
_MAGIC = b"cubeflow checkpoint 1\n"
_NAME = re.compile(rf"[0-9a-f]{{16}}-[0-9a-f]{{32}}-[0-9a-f]{{12}}|\{PARTIAL}-[0-9a-f]{{32}}")
_LONGEST_GAP = 30  # seconds between writes


class Journal:
    """The checkpoints in a folder. Those made with other `settings` are not seen."""

    def __init__(self, folder: Location, settings: Any) -> None:
        self.folder, self.digest, self._files = folder, Digester(), folder.names()
        self._prefix = str(self.digest(settings) or uuid.uuid4().hex)[:16]
        self._pending: dict[str, dict[str, bytes]] = {}
        self._started = self._written = time.monotonic()

    def recall(self, label: str, stage: str, names: list[str]) -> Iterator[tuple[str, Any]]:
        """The recorded results of a stage, each once, with its name. A damaged file is work still to do."""
        wanted = set(names)
        for file in (name for name in self._files if name.startswith(f"{self._prefix}-{stage}-")):
            try:
                data = (self.folder / file).read_bytes()
                body = data[len(_MAGIC) + 32 :]
                if not data.startswith(_MAGIC + hashlib.sha256(body).digest()):
                    continue
                known = {name: unpack(each) for name, each in dict(unpack(body)).items() if name in wanted}
            except (OSError, ValueError, TypeError, KeyError):
                continue
            wanted -= known.keys()
            yield from known.items()
        if len(wanted) < len(names):
            log.info("resuming %s: %d of %d tasks are done", label, len(names) - len(wanted), len(names))

    def record(self, stage: str, name: str, value: Any) -> None:
        try:
            self._pending.setdefault(stage, {})[name] = pack(value)
        except (TypeError, OverflowError) as error:
            log.debug("no checkpoint: %s", error)
        # A kill then costs a fiftieth of the run at most, and a long run makes few files.
        now = time.monotonic()
        if now - self._written > min(max((now - self._started) / 50, 0.5), _LONGEST_GAP):
            self.flush()

    def flush(self) -> None:
        pending, self._pending = self._pending, {}
        for stage, results in pending.items():
            if results:
                body, file = pack(results), self.folder / f"{self._prefix}-{stage}-{uuid.uuid4().hex[:12]}"
                try:
                    file.write_bytes(_MAGIC + hashlib.sha256(body).digest() + body)
                except OSError as error:
                    raise cannot_write(self.folder, "a checkpoint", error) from None
        self._written = time.monotonic()


def discard(folder: Location) -> None:
    """Remove the checkpoints, and their folder if it held them and nothing else."""
    names = folder.names()
    ours = list(filter(_NAME.fullmatch, names))
    if ours and ours == names and not folder.is_local:
        folder.remove()  # one request, in place of several for each file
        return
    for name in ours:
        (folder / name).remove()
    if ours and folder.is_local:
        with suppress(OSError):  # it holds a user's files, or is a link
            Path(folder.url).rmdir()


def cannot_write(place: str, what: str, error: OSError) -> CubeflowError:
    """The error for a full disk or a lost server."""
    return cannot(place, f"write {what}", error, "; mend that, and run the same command again")
