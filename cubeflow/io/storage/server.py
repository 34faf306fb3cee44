"""Requests to a server: repeated through an outage, and failing as `OSError` without a URL's secrets."""

import errno
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import fsspec

from cubeflow.core.errors import CubeflowError
from cubeflow.engine.execute import seconds
from cubeflow.io.storage.outage import Backoff
from cubeflow.io.storage.urls import censor

_BAD_TOKEN = {"InvalidToken", "TokenRefreshRequired"}  # S3's codes, which s3fs takes for invalid arguments
_KEYS_ADVICE = "check the keys, on any workers too"
_NO_RETRY = (FileNotFoundError, IsADirectoryError, NotADirectoryError, NotImplementedError)


@dataclass
class Server:
    """What is known of a server, shared by a location and all that are derived from it."""

    answered: bool = False  # until then a failure is taken for a wrong address, and is not repeated
    # For files that have no ETag or time. It is random, so a later run counts them as changed.
    unknown_version: str = field(default_factory=lambda: uuid.uuid4().hex)

    def call(self, request: Callable[[Any, str], Any], url: str, name: str) -> Any:
        """Run `request(filesystem, path)` for a URL, whose public name is `name`."""
        backoff = Backoff("/".join(name.split("/")[:3]), seconds("storage-timeout", "2m"))
        was_refused = False
        while True:
            try:
                filesystem, path = fsspec.url_to_fs(url)
                filesystem.invalidate_cache()  # other processes write here too
                result = request(filesystem, path)
            except CubeflowError:
                raise
            except ImportError as error:
                raise CubeflowError(f"{name}: {error}; for s3://, install cubeflow's extra [s3]") from None
            except Exception as error:  # the clients of object stores share no base class
                if refusal := _as_refusal(error):
                    if was_refused:
                        raise _as_os_error(refusal, url) from None
                    # A cached client keeps the keys that it started with, which may since have been renewed.
                    protocol = name.partition("://")[0].rpartition("::")[2]
                    fsspec.get_filesystem_class(protocol).clear_instance_cache()
                    was_refused = True
                    continue
                failure = _as_os_error(error, url)
                if isinstance(error, _NO_RETRY) or not self.answered or not backoff.wait(failure.strerror):
                    self.answered |= isinstance(error, FileNotFoundError)
                    raise failure from None
            else:
                self.answered = True
                backoff.answered()
                return result


def s3_code(error: BaseException) -> str | None:
    """The code with which an S3 server answered, such as "InvalidRange", if s3fs raised this error."""
    response = getattr(error.__cause__, "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


def _as_refusal(error: Exception) -> PermissionError | None:
    """The error as a `PermissionError`, if it means that the server refused the keys."""
    if {getattr(each, "status", None) for each in (error, error.__cause__)} & {401, 403}:
        return PermissionError("Forbidden")  # over HTTP, which fsspec may report as not found
    if s3_code(error) == "400":  # the answer to HEAD has no body to say more
        return PermissionError("Bad Request, as for an expired token")
    if s3_code(error) in _BAD_TOKEN:
        return PermissionError(*error.args)
    return error if isinstance(error, PermissionError) else None


def _as_os_error(error: Exception, url: str) -> OSError:
    cause = getattr(error, "strerror", None) or str(error).partition("\n")[0] or type(error).__name__
    if isinstance(error, PermissionError):
        return PermissionError(errno.EACCES, f"{censor(cause, url).rstrip('.')}; {_KEYS_ADVICE}")
    # An unknown protocol, a bad bucket name or missing keys are mistakes, and not outages.
    is_mistake = isinstance(error, ValueError) or type(error).__name__.endswith("CredentialsError")
    code = errno.EINVAL if is_mistake or getattr(error, "errno", None) == errno.EINVAL else errno.EIO
    return OSError(errno.ENOENT if isinstance(error, FileNotFoundError) else code, censor(cause, url))
