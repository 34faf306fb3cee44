"""A file or a folder, on a disk or behind an fsspec URL."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

import fsspec

from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.outage import cannot
from cubeflow.io.storage.server import Server, s3_code
from cubeflow.io.storage.urls import censor, check_write_url, public_name

PARTIAL = ".partial"  # starts the name of whatever is still being written
LOCK = ".lock-"  # starts the name of a writer's claim on a folder, and of its heartbeat
_VERSIONS = ("ETag", "etag", "generation", "mtime", "Last-Modified", "last_modified", "modify", "created")
_PAST_THE_END = ("InvalidRange", "416")


class Location(str):
    """A path or a URL. As a string it has no password or query, so it is safe in a message or a record.

    Failures are `OSError`, except in `exists` and `is_file`, which raise `CubeflowError`. Once a server has
    answered, requests to it are repeated through an outage.
    """

    url: str  # in full; absolute for a local path
    is_local: bool
    _server: Server

    def __new__(cls, path: str | os.PathLike[str]) -> Self:
        if isinstance(path, cls):
            return path
        text = os.fspath(path).removeprefix("file://")
        if "://" not in text:
            if ":/" in text and text.partition(":/")[0] in fsspec.available_protocols():
                raise CubeflowError("give a URL as a string with both slashes: pathlib drops one")
            url = os.path.realpath(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises on a loop of links)
            return cls._make(text, url, True, Server())
        return cls._make(public_name(text), text.rstrip("/"), False, Server())

    @classmethod
    def _make(cls, text: str, url: str, is_local: bool, server: Server) -> Self:
        place = str.__new__(cls, text)
        place.url, place.is_local, place._server = url, is_local, server
        return place

    def __reduce__(self) -> tuple[Any, ...]:
        return self._make, (str(self), self.url, self.is_local, self._server)

    def __truediv__(self, name: str) -> Self:
        return self.with_ending(f"/{name}")

    def with_ending(self, ending: str) -> Self:
        """The location whose name is longer by `ending`."""
        return self._make(self.rstrip("/") + ending, self.url + ending, self.is_local, self._server)

    @property
    def absolute(self) -> str:
        """The name that serves from any working folder."""
        return self.url if self.is_local else str(self)

    @property
    def parent(self) -> Self | None:
        """The folder that holds it; None for a bucket or a host."""
        if not self.is_local and "/" not in self.partition("://")[2]:
            return None
        text, url = (each.rpartition("/")[0] for each in (self.absolute, self.url.partition("?")[0]))
        return self._make(text, text if self.is_local else url, self.is_local, self._server)

    def call(self, request: Callable[[Any, str], Any]) -> Any:
        """Run `request(filesystem, path)`, and repeat it through an outage."""
        if self.is_local:
            return request(fsspec.filesystem("file"), self.url)
        return self._server.call(request, self.url, self)

    def censor(self, message: str) -> str:
        """A library's message without the secret parts of the URL."""
        return censor(message, "" if self.is_local else self.url)

    def info(self) -> dict[str, Any] | None:
        """What fsspec knows of it, such as `type` and `size`; None if it does not exist."""
        try:
            return self.call(lambda filesystem, path: filesystem.info(path))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() not in (None, "directory")

    def _kind(self) -> str | None:
        try:
            return (self.info() or {}).get("type")
        except OSError as error:
            raise cannot(self, "reach it", error) from None

    def stamp(self) -> dict[str, Any]:
        """Enough of a file to tell later whether it has changed."""
        if self.is_local:
            status = Path(self.url).stat()
            return {"path": self.url, "bytes": status.st_size, "modified_ns": status.st_mtime_ns}
        info = self.call(lambda filesystem, path: filesystem.info(path))
        # A query may choose the data, and may be a secret, so only a hash of it is kept.
        version = uuid.uuid5(uuid.NAMESPACE_URL, self.url.partition("?")[2] + self._version(info))
        return {"path": str(self), "bytes": info["size"], "version": version.hex}

    def _version(self, info: dict[str, Any]) -> str:
        return str([info[key] for key in _VERSIONS if info.get(key)] or self._server.unknown_version)

    def identity(self) -> Any:
        """A file's `stamp`, or for a folder the size and version of all that is in it but claims.

        On a disk it has the time of the inode's last change too, which a program cannot set back.
        """
        if not self.is_file():
            return self.absolute, sorted(each for each in self.tree().items() if not each[0].startswith(LOCK))
        return self.stamp(), self.is_local and Path(self.url).stat().st_ctime_ns

    def tree(self) -> dict[str, tuple[int, str]]:
        """The size and version of each file in a folder or below it, by its relative name."""
        root, found = self.call(lambda filesystem, path: (path, filesystem.find(path, detail=True)))
        return {name[len(root) + 1 :]: (info["size"], self._version(info)) for name, info in found.items()}

    def names(self) -> list[str]:
        """What a folder holds; nothing if it does not exist."""

        def children(filesystem: Any, path: str) -> list[str]:
            names = (name.rstrip("/") for name in filesystem.ls(path, detail=False))
            return sorted(name.rpartition("/")[2] for name in names if name != path)

        try:
            return self.call(children)
        except FileNotFoundError:
            return []

    def open(self) -> IO[bytes]:
        """A file to read in parts."""
        if self.is_local:
            return Path(self.url).open("rb")
        return self.call(lambda filesystem, path: filesystem.open(path, "rb", block_size=2**20))

    def read_bytes(self) -> bytes:
        return bytes(self.call(lambda filesystem, path: filesystem.cat_file(path)))

    def read_ranges(self, ranges: Sequence[tuple[str, int, int]]) -> list[Any]:
        """The bytes of each (ending of the name, start, stop), fetched side by side.

        Raises EOFError if a file is too short.
        """
        endings, starts, stops = map(list, zip(*ranges, strict=True))

        def fetch(filesystem: Any, path: str) -> list[Any]:
            parts = filesystem.cat_ranges([path + each for each in endings], starts, stops, on_error="return")
            for part in parts:
                if isinstance(part, BaseException) and s3_code(part) not in _PAST_THE_END:
                    raise part
            return [b"" if isinstance(part, BaseException) else part for part in parts]

        parts = self.call(fetch)
        if any(len(part) != stop - start for part, start, stop in zip(parts, starts, stops, strict=True)):
            raise EOFError("it is truncated, or its server does not serve ranges of bytes")
        return parts

    def check_writable(self) -> None:
        """Raise for what would stop a write within this folder, as far as that shows without one."""
        if self.is_local:
            held = next(each for each in (Path(self.url), *Path(self.url).parents) if each.exists())
            code = errno.EACCES * (not os.access(held, os.W_OK | os.X_OK)) if held.is_dir() else errno.ENOTDIR
            if code:
                raise OSError(code, os.strerror(code))
            return

        def visit_bucket(filesystem: Any, path: str) -> None:
            if hasattr(filesystem, "split_path"):  # as those with buckets have
                with suppress(PermissionError):  # keys may be good for a part of a bucket only
                    filesystem.info(path.partition("/")[0])

        check_write_url(self.url, self)
        try:
            self.call(visit_bucket)
        except FileNotFoundError:
            raise OSError(errno.ENOENT, "the bucket does not exist") from None

    def try_writing(self) -> None:
        """Make this folder, and raise unless a file in it can be both written and removed."""
        if self.is_local:
            Path(self.url).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.url).close()
        else:
            (probe := self / f"{PARTIAL}-{uuid.uuid4().hex}").write_bytes(b"")
            probe.remove()

    def write_bytes(self, data: bytes) -> None:
        """Write a file, which on a disk or an object store appears whole or not at all."""
        if not self.is_local:
            self._upload(lambda filesystem, path: filesystem.pipe_file(path, data))
            return
        path = Path(self.url)
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f"{PARTIAL}-{uuid.uuid4().hex}")
        try:
            scratch.write_bytes(data)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)

    def take(self, file: Path) -> None:
        """Move a file here from the same disk, or upload it."""
        if self.is_local:
            Path(self.url).parent.mkdir(exist_ok=True)
            file.replace(self.url)
        else:
            self._upload(lambda filesystem, path: filesystem.put_file(str(file), path))

    def _upload(self, send: Callable[[Any, str], Any]) -> None:
        check_write_url(self.url, self)

        def upload(filesystem: Any, path: str) -> None:
            if not filesystem.async_impl:  # object stores have no folders, and would make a bucket
                filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
            send(filesystem, path)

        self.call(upload)

    def move(self, target: "Location") -> None:
        """Move a file or a folder within its filesystem. Only a file may replace another."""
        if self.is_local:
            shutil.move(self.url, target.url)
            return
        endings = [""] if self.is_file() else [f"/{name}" for name in self.tree()]

        def copy(filesystem: Any, path: str) -> None:
            new = fsspec.url_to_fs(target.url)[1]
            if filesystem.async_impl:
                filesystem.copy([path + end for end in endings], [new + end for end in endings])
            else:  # a server with folders, which can rename but may not copy
                filesystem.mv(path, new, recursive=endings != [""])

        self.call(copy)
        self.remove()

    def remove(self) -> None:
        """Remove a file or a whole folder, if it exists."""

        def delete(filesystem: Any, path: str) -> None:
            filesystem.rm(path, recursive=True)
            filesystem.invalidate_cache()
            for name in filesystem.find(path):  # s3fs reports a refusal only when asked for one file
                filesystem.rm_file(name)

        with suppress(FileNotFoundError):
            if not self.is_local:
                check_write_url(self.url, self)
                self.call(delete)
            elif (path := Path(self.url)).is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
