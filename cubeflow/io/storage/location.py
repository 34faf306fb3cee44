"""A file or a folder, on a disk or behind an fsspec URL."""

import errno
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

import fsspec

from cubeflow.core.errors import CubeflowError
from cubeflow.engine.execute import seconds
from cubeflow.io.storage.outage import Backoff, as_refusal, cannot, s3_code

PARTIAL = ".partial"  # starts the name of whatever is still being written
_SECRET = re.compile(r"(?<=://)(?:[^/]*|[^/@:]+:(?!\d+/)[^@]*)@|\?.*")
_AMBIGUOUS_PASSWORD = re.compile(r"://[^/@:]+:(?!\d+/)[^@]*@[^/]*/[^?]*@")
_VERSIONS = ("ETag", "etag", "generation", "mtime", "Last-Modified", "last_modified", "modify", "created")
_PAST_THE_END = ("InvalidRange", "416")
_KEYS_ADVICE = "check the keys, on any workers too"
_NO_RETRY = (FileNotFoundError, IsADirectoryError, NotADirectoryError, NotImplementedError)


@dataclass
class _Server:
    """The state of a server, shared by a location and all that are derived from it."""

    answered: bool = False
    # For files that have no ETag or time. It is random, so a later run counts them as changed.
    unknown_version: str = field(default_factory=lambda: uuid.uuid4().hex)


class Location(str):
    """A path or a URL. As a string it has no password or query, so it is safe in a message or a record.

    Failures are `OSError`, except in `exists` and `is_file`, which raise `CubeflowError`. Once a server has
    answered, requests to it are repeated through an outage.
    """

    url: str  # in full; absolute for a local path
    is_local: bool
    _server: _Server

    def __new__(cls, path: str | os.PathLike[str]) -> Self:
        if isinstance(path, cls):
            return path
        text = os.fspath(path).removeprefix("file://")
        if "://" not in text:
            if ":/" in text and text.partition(":/")[0] in fsspec.available_protocols():
                raise CubeflowError("give a URL as a string with both slashes: pathlib drops one")
            url = os.path.realpath(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises on a loop of links)
            return cls._make(text, url, True, _Server())
        protocol, _, rest = text.partition("://")
        is_s3 = protocol in ("s3", "s3a")
        if not rest.strip("/") or (is_s3 and rest.startswith("/")):  # as a shell makes of an unset variable
            raise CubeflowError(f"a URL needs a bucket or a host after {protocol}://")
        if _AMBIGUOUS_PASSWORD.search(text):
            raise CubeflowError("it is not clear where this URL's password ends: write any other @ as %40")
        place = cls._make(_SECRET.sub("", text).rstrip("/"), text.rstrip("/"), False, _Server())
        if is_s3 and _SECRET.match(text, len(text) - len(rest)):
            raise CubeflowError(f"{place}: give the keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        if is_s3 and "::" in text:
            raise CubeflowError(f"{place}: a key cannot hold ::, which fsspec takes for a chain of URLs")
        return place

    @classmethod
    def _make(cls, text: str, url: str, is_local: bool, server: _Server) -> Self:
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
        backoff = Backoff("/".join(self.split("/")[:3]), seconds("storage-timeout", "2m"))
        was_refused = False
        while True:
            try:
                filesystem, path = fsspec.url_to_fs(self.url)
                filesystem.invalidate_cache()  # other processes write here too
                result = request(filesystem, path)
            except CubeflowError:
                raise
            except ImportError as error:
                raise CubeflowError(f"{self}: {error}; for s3://, install cubeflow's extra [s3]") from None
            except Exception as error:  # the clients of object stores share no base class
                if refusal := as_refusal(error):
                    if was_refused:
                        raise self._as_os_error(refusal) from None
                    # A cached client keeps the keys that it started with, which may since have been renewed.
                    protocol = self.partition("://")[0].rpartition("::")[2]
                    fsspec.get_filesystem_class(protocol).clear_instance_cache()
                    was_refused = True
                    continue
                failure = self._as_os_error(error)
                if (
                    isinstance(error, _NO_RETRY)
                    or not self._server.answered
                    or not backoff.wait(failure.strerror)
                ):
                    self._server.answered |= isinstance(error, FileNotFoundError)
                    raise failure from None
            else:
                self._server.answered = True
                backoff.answered()
                return result

    def _as_os_error(self, error: Exception) -> OSError:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0] or type(error).__name__
        if isinstance(error, PermissionError):
            return PermissionError(errno.EACCES, f"{self.censor(cause).rstrip('.')}; {_KEYS_ADVICE}")
        # An unknown protocol, a bad bucket name or missing keys are mistakes, and not outages.
        is_mistake = isinstance(error, ValueError) or type(error).__name__.endswith("CredentialsError")
        code = errno.EINVAL if is_mistake or getattr(error, "errno", None) == errno.EINVAL else errno.EIO
        return OSError(errno.ENOENT if isinstance(error, FileNotFoundError) else code, self.censor(cause))

    def censor(self, message: str) -> str:
        """A library's message without the secret parts of the URL."""
        message = re.sub(r"\?\S*=\S*|(?<=://)[^/\s]*@", "", message)
        for part in re.split("[?&:@]", "&".join([] if self.is_local else _SECRET.findall(self.url))):
            message = message.replace(part, "***") if len(part) > 3 else message
        return message

    def info(self) -> dict[str, Any] | None:
        """What fsspec knows of it, such as `type` and `size`; None if it does not exist."""
        try:
            return dict(self.call(lambda filesystem, path: filesystem.info(path)))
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
        """A file's `stamp`, or for a folder the size and version of all that is in it."""
        return self.stamp() if self.is_file() else (self.absolute, sorted(self.tree().items()))

    def tree(self) -> dict[str, tuple[int, str]]:
        """The size and version of each file in a folder or below it, by its relative name."""

        def find(filesystem: Any, path: str) -> dict[str, tuple[int, str]]:
            found = filesystem.find(path, detail=True)
            return {
                name[len(path) + 1 :]: (info["size"], self._version(info)) for name, info in found.items()
            }

        return dict(self.call(find))

    def names(self) -> list[str]:
        """What a folder holds; nothing if it does not exist."""

        def children(filesystem: Any, path: str) -> list[str]:
            names = (name.rstrip("/") for name in filesystem.ls(path, detail=False))
            return sorted(name.rpartition("/")[2] for name in names if name != path)

        try:
            return list(self.call(children))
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
        return list(parts)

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

        self._check_name()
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

    def _check_name(self) -> None:
        if re.search(r"[*?\[]", self.url):  # fsspec would remove whatever the pattern matches
            raise CubeflowError(f"{self}: a URL to write to cannot hold *, ? or [")
        if re.match(r"s3a?://.*/\.{0,2}/", f"{self.url}/"):  # which one server keeps, and another tidies
            raise CubeflowError(f"{self}: a key to write to cannot hold //, /./ or /../")

    def write_bytes(self, data: bytes) -> None:
        """Write a file, which on a disk or an object store appears whole or not at all."""
        if not self.is_local:
            return self._upload(lambda filesystem, path: filesystem.pipe_file(path, data))
        path = Path(self.url)
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f"{PARTIAL}-{uuid.uuid4().hex}")
        try:
            scratch.write_bytes(data)
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
        return None

    def take(self, file: Path) -> None:
        """Move a file here from the same disk, or upload it."""
        if self.is_local:
            Path(self.url).parent.mkdir(exist_ok=True)
            file.replace(self.url)
        else:
            self._upload(lambda filesystem, path: filesystem.put_file(str(file), path))

    def _upload(self, send: Callable[[Any, str], Any]) -> None:
        self._check_name()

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
                self._check_name()
                self.call(delete)
            elif (path := Path(self.url)).is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
