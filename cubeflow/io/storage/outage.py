"""Wait out an outage. All threads of a process wait as one."""

import errno
import logging
import math
import time
from dataclasses import dataclass
from typing import ClassVar

from cubeflow.core.errors import CubeflowError, StorageError

log = logging.getLogger("cubeflow")
_LONGEST_PAUSE = 5.0  # seconds
_OUTAGE_GAP = 2 * _LONGEST_PAUSE  # failures further apart than this belong to separate outages
_TEMPORARY = {errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN}


def cannot(place: object, action: str, error: OSError, advice: str = "") -> CubeflowError:
    """The error for a failed `action`, such as "read it": a `StorageError` for an outage or a full disk."""
    kind = StorageError if error.errno in _TEMPORARY else CubeflowError
    return kind(f"{place}: cannot {action} ({error.strerror or error}){advice}")


@dataclass
class Outage:
    """A server's run of failed requests, in seconds of the monotonic clock."""

    last_failure: float = -math.inf
    is_given_up: bool = False
    is_interrupted: ClassVar[bool] = False  # once the program is to end, nothing waits


_outages: dict[str, Outage] = {}


class Backoff:
    """The pauses between one request's attempts. Once one request gives up, the clean-up does not wait."""

    def __init__(self, server: str, timeout: float) -> None:
        self.server, self.timeout, self.started, self.pause = server, timeout, time.monotonic(), 0.25

    def wait(self, cause: object) -> bool:
        """Pause after a failure; False if it is time to give up."""
        outage, now = _outages.setdefault(self.server, Outage()), time.monotonic()
        is_new, outage.last_failure = self.started > outage.last_failure + _OUTAGE_GAP, now
        outage.is_given_up = (outage.is_given_up and not is_new) or now - self.started > self.timeout
        if outage.is_given_up or Outage.is_interrupted:
            return False
        if is_new:
            log.warning("%s: trying again for up to %.0f s (%s)", self.server, self.timeout, cause)
        self.pause = min(2 * self.pause, _LONGEST_PAUSE)
        time.sleep(self.pause)
        return True

    def answered(self) -> None:
        """End any outage."""
        _outages.pop(self.server, None)
