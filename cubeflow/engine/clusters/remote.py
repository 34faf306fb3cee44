"""Join a running cluster, and check that it can do the work."""

import logging
from contextlib import ExitStack, suppress
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Any

from dask.utils import parse_bytes

from cubeflow.core.errors import CubeflowError
from cubeflow.engine._dask import free_closed_servers
from cubeflow.engine.execute import seconds

log = logging.getLogger("cubeflow")
_LEAST_BYTES = 10**9  # the libraries and kernels take half of this


def join(address: str) -> Any:
    """A Dask client of the scheduler at an address, or of the one that wrote a `.json` scheduler file."""
    from distributed import Client

    address, options = str(address), {}
    if address.lower().endswith(".json"):
        options = {"scheduler_file": str(Path(address).expanduser())}
        if not Path(options["scheduler_file"]).is_file():  # Dask would wait for it for ever
            raise CubeflowError(f"{address}: no such scheduler file")
    try:
        # A default client that fails to connect stays the default, and every later computation hangs.
        return Client(**options or {"address": address}, set_as_default=False)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        hint = "; a tls:// address needs Dask's distributed.comm.tls settings" * address.startswith("tls:")
        raise CubeflowError(f"cannot join the scheduler at {address} ({cause}){hint}") from None


def check_cluster(client: Any) -> None:
    """Wait for a first worker, whose memory sizes the tiles, and refuse other versions than this one."""
    if not client.nthreads():
        _check_versions(client)  # a wrong scheduler is refused before any wait in a queue
        log.info("waiting for a worker")
        timeout = seconds("worker-timeout", "7d")
        try:
            # A cluster that adapts starts workers only for tasks.
            client.submit(int, pure=False).result(timeout)
        except TimeoutError:
            raise CubeflowError(f"no worker joined {client.scheduler.address} in {timeout:.0f} s") from None
    _check_versions(client)


def _check_versions(client: Any) -> None:
    versions = client.get_versions(packages=["cubeflow"])
    own = versions["client"]["packages"]["cubeflow"]
    others = {"the scheduler": versions["scheduler"]}
    others |= {f"the worker at {address}": each for address, each in versions["workers"].items()}
    for place, each in others.items():
        if (version := each["packages"].get("cubeflow")) != own:
            theirs = f"cubeflow {version}" if version else "no cubeflow"
            raise CubeflowError(f"{place} has {theirs}, and this client {own}: install the same everywhere")


def need(module: str, extra: str) -> Any:
    """A module from one of cubeflow's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise CubeflowError(f"{error}: install cubeflow with its extra [{extra}]") from None


def owning_client(cluster: Any, folder: Any = None) -> Any:
    """A client that takes its cluster, and a temporary folder, with it when it is closed."""
    from distributed import Client

    owned = ExitStack()
    owned.callback(free_closed_servers)
    if folder is not None:
        owned.callback(folder.cleanup)
    owned.callback(cluster.close)

    class Owner(Client):
        def close(self, *arguments: Any, **options: Any) -> None:
            with owned:
                super().close(*arguments, **options)

    try:
        return Owner(cluster)
    except BaseException:
        owned.close()
        raise


def count_range(count: Any, name: str) -> tuple[int, int]:
    """A number, or a pair of them, as (least, most)."""
    ends = tuple(count) if isinstance(count, tuple | list) else (count, count)
    if len(ends) != 2 or not all(isinstance(n, Integral) for n in ends) or not 0 <= ends[0] <= ends[1] > 0:
        raise CubeflowError(f"{name} must be a positive integer, or a range (least, most), not {count!r}")
    return int(ends[0]), int(ends[1])


def memory_bytes(memory: Any) -> int:
    """A size such as "8GB" or "8Gi"."""
    with suppress(ValueError):
        if (size := parse_bytes(str(memory))) >= _LEAST_BYTES:
            return int(size)
    raise CubeflowError(
        f'memory must be a size of at least 1 GB with its unit, such as "8GB", not {memory!r}'
    )
