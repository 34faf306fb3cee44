"""A threaded cluster on this machine."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import dask
from dask.system import CPU_COUNT

from cubeflow.engine._dask import LOOPBACK, dashboard_on_demand, free_closed_servers, loopback_addresses
from cubeflow.engine.clusters.remote import check_cluster, join
from cubeflow.engine.execute import chosen_scheduler, current_client, runs_elsewhere

if TYPE_CHECKING:
    from distributed import Client

log = logging.getLogger("cubeflow")
# What Dask does many times a second, under the GIL, and one worker in this process does not need.
_LESS_MONITORING = {
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.work-stealing": False,
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.worker.memory.monitor-interval": "500ms",
}


@contextmanager
def local_cluster(workers: int | None = None) -> Iterator["Client"]:
    """A Dask client on a cluster of threads in this process, with its dashboard on loopback only.

    Parameters
    ----------
    workers : int, optional
        The number of threads; by default one for each core.

    Yields
    ------
    distributed.Client
        Searches use it until the `with` block ends.

    Examples
    --------
    >>> with local_cluster(workers=2) as client:
    ...     client.dashboard_link
    'http://127.0.0.1:.../status'
    """
    from distributed import Client, Scheduler, SpecCluster, Worker  # slow to import

    # The scheduler has no socket, since whoever reaches one can run code.
    link = dask.config.get("distributed.dashboard.link").replace("{host}", LOOPBACK)
    shared = {"protocol": "inproc://", "dashboard": False}
    head = {"cls": Scheduler, "options": shared | {"dashboard_address": f"{LOOPBACK}:8787"}}
    threads = {"nthreads": workers or CPU_COUNT, "memory_limit": 1.0, "dashboard_address": f"{LOOPBACK}:0"}
    with loopback_addresses(), ExitStack() as stack:
        stack.enter_context(dask.config.set(_LESS_MONITORING | {"distributed.dashboard.link": link}))
        stack.callback(free_closed_servers)
        # A task's error reaches the caller anyway. `silence_logs` covers only the handlers that Dask adds.
        if (dask_log := logging.getLogger("distributed")).level != logging.DEBUG:
            stack.callback(dask_log.setLevel, dask_log.level)
            dask_log.setLevel(logging.CRITICAL)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port 8787 is already in use")
            cluster = SpecCluster(
                {0: {"cls": Worker, "options": shared | threads}}, head, silence_logs=logging.CRITICAL
            )
        dashboard_on_demand(cluster.scheduler)
        with cluster, Client(cluster) as client:
            yield client


@contextmanager
def scheduler(workers: int | None, cluster: bool, address: str | None = None) -> Iterator[None]:
    """Run at `address`, on the user's Client or chosen scheduler; else on a local cluster, or on threads."""
    if address is not None:
        with join(address) as joined, joined.as_current(), scheduler(None, cluster):
            yield
    elif (client := current_client()) is not None:
        log.info("dashboard: %s", client.dashboard_link)
        if runs_elsewhere():
            check_cluster(client)
        yield
    elif not cluster or chosen_scheduler() is not None:
        with dask.config.set({"num_workers": workers} if workers else {}):
            yield
    else:
        with local_cluster(workers) as client:
            log.info("dashboard: %s", client.dashboard_link)
            yield
