"""Join a running cluster, and check that it can do the work."""

import logging
import warnings
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Any

from cubeflow.model.errors import CubeflowError
from cubeflow.tiles.run import seconds

log = logging.getLogger("cubeflow")


def join(address: str) -> Any:
    """A Dask client of the scheduler at an address, or of the one that wrote a `.json` scheduler file."""
    from distributed import Client
    from distributed.versions import VersionMismatchWarning

    address, options = str(address), {}
    if address.lower().endswith(".json"):
        options = {"scheduler_file": str(Path(address).expanduser())}
        if not Path(options["scheduler_file"]).is_file():  # Dask would wait for it for ever
            raise CubeflowError(f"{address}: no such scheduler file")
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            return Client(**options or {"address": address})
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        hint = "; a tls:// address needs Dask's distributed.comm.tls settings" * address.startswith("tls:")
        raise CubeflowError(f"cannot join the scheduler at {address} ({cause}){hint}") from None


def check_cluster(client: Any) -> None:
    """Wait for a first worker, whose memory sizes the tiles, and refuse other versions than this one."""
    _check_versions(client)
    if client.scheduler_info()["workers"]:
        return
    log.info("waiting for a worker")
    wanted = client.submit(int, pure=False)  # a cluster that adapts starts workers only for tasks
    patience = seconds("worker-timeout", "7d")
    try:
        wanted.result(timeout=patience)
    except TimeoutError:
        raise CubeflowError(f"no worker joined {client.scheduler.address} in {patience:.0f} s") from None
    _check_versions(client)


def _check_versions(client: Any) -> None:
    versions = client.get_versions(packages=["cubeflow"])
    own = _versions(versions["client"])
    others = {"the scheduler": versions["scheduler"]}
    others |= {f"the worker at {address}": each for address, each in versions["workers"].items()}
    for place, each in others.items():
        for name, version in _versions(each).items():
            if version != own[name]:
                raise CubeflowError(
                    f"{place} has {f'{name} {version}' if version else f'no {name}'}, and this client "
                    f"{name} {own[name]}: install the same everywhere"
                )


def _versions(report: dict[str, Any]) -> dict[str, Any]:
    """Tasks are pickled, which needs the same feature release of Python and the same Dask."""
    packages = report["packages"]
    python = ".".join(str(packages.get("python")).split(".")[:2])
    return {
        "cubeflow": packages.get("cubeflow"),
        "Python": python,
        "distributed": packages.get("distributed"),
    }


def need(module: str, extra: str) -> Any:
    """A module from one of cubeflow's extras."""
    try:
        return import_module(module)
    except ImportError as error:
        raise CubeflowError(f"{error}: install cubeflow with its extra [{extra}]") from None


def owning_client(cluster: Any) -> Any:
    """A client that takes its cluster with it when it is closed."""
    from distributed import Client

    class Owner(Client):
        def close(self, *arguments: Any, **options: Any) -> None:
            try:
                super().close(*arguments, **options)
            finally:
                cluster.close()

    try:
        return Owner(cluster)
    except BaseException:
        cluster.close()
        raise


def count_range(count: Any, name: str) -> tuple[int, int]:
    """A number, or a pair of them, as (least, most)."""
    ends = tuple(count) if isinstance(count, tuple | list) else (count, count)
    if len(ends) != 2 or not all(isinstance(n, Integral) for n in ends) or not 0 <= ends[0] <= ends[1] > 0:
        raise CubeflowError(f"{name} must be a positive integer, or a range (least, most), not {count!r}")
    return int(ends[0]), int(ends[1])
