"""Compute a graph on the current scheduler, with a progress bar."""

import os
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import dask
import dask.threaded
from dask.callbacks import Callback
from dask.utils import parse_timedelta

from cubeflow.core.errors import CubeflowError

with warnings.catch_warnings(action="ignore"):  # without ipywidgets, a notebook gets bars of text
    from tqdm.auto import tqdm

_show_progress = ContextVar("show_progress", default=False)


def seconds(name: str, default: str) -> float:
    """A duration from the section `cubeflow` of Dask's configuration."""
    return float(parse_timedelta(dask.config.get(f"cubeflow.{name}", default)))


def chosen_scheduler() -> Any:
    """The function with which Dask has been told to compute, or None."""
    if "distributed" not in sys.modules and not dask.config.get("scheduler", None):
        return None  # Dask would import that, which is slow, only to find no client
    return dask.base.get_scheduler()


def current_client() -> Any:
    """The distributed Client that Dask would use now, or None."""
    if "distributed" not in sys.modules:
        return None
    scheduler = getattr(dask.base.get_scheduler(), "__self__", None)
    return scheduler if isinstance(scheduler, sys.modules["distributed"].Client) else None


def runs_elsewhere() -> bool:
    """Whether tasks would leave this process for a cluster's workers."""
    return (client := current_client()) is not None and not client.scheduler.address.startswith("inproc:")


@contextmanager
def writing_to(path: str | os.PathLike[str]) -> Iterator[None]:
    """For tasks that write to a new local path. They run here, unless there are workers and all see it."""
    seen = current_client().run(os.path.exists, os.fspath(path)).values() if runs_elsewhere() else [True]
    with dask.config.set({} if seen and all(seen) else {"scheduler": "threads"}):
        yield


@contextmanager
def holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    """Within this context, the variable has this value."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def progress_bars(show: bool) -> AbstractContextManager[None]:
    """Within this context, every stage that takes a while shows a bar."""
    return holding(_show_progress, show or _show_progress.get())


def run_graph(label: str, graph: Any, keys: list[Any], keep: Callable[[Any, Any], None]) -> None:
    """Compute `keys`, and call `keep(key, value)` for each as it finishes."""
    if not keys:
        return
    graph, waiting = graph.cull(set(keys)), set(keys)
    with tqdm(total=len(keys), desc=label, unit="task", delay=0.3, disable=not _show_progress.get()) as bar:

        def finished(key: Any, value: Any, *_: Any) -> None:
            if key in waiting:
                waiting.remove(key)
                keep(key, value)
                bar.update()

        if (client := current_client()) is not None:
            _run_on_cluster(label, client, graph, keys, finished)
            return
        with Callback(posttask=finished):
            values = (chosen_scheduler() or dask.threaded.get)(graph, keys)
        for key, value in zip(keys, values, strict=True):  # a user's scheduler need not call back
            finished(key, value)


def _run_on_cluster(label: str, client: Any, graph: Any, keys: list[Any], finished: Any) -> None:
    from distributed import KilledWorker, as_completed
    from distributed.comm import CommClosedError

    # Each value is fetched at once and its future dropped, so a lost worker loses only running tasks.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # a long list of sources makes one
        running = as_completed(client.get(graph, keys, sync=False), loop=client.loop)
    try:
        for batch in running.batches():
            good = [future for future in batch if future.status not in ("error", "cancelled")]
            for future, value in zip(good, client.gather(good), strict=True):
                finished(future.key, value)
            client.gather([future for future in batch if future.status in ("error", "cancelled")])
    except KilledWorker:
        raise CubeflowError(
            f"workers died again and again in the stage {label!r}: give them more memory, "
            "or lower Dask's cubeflow.task-memory"
        ) from None
    except (CancelledError, CommClosedError):
        raise CubeflowError(f"the scheduler was lost, or cancelled the stage {label!r}") from None
    finally:
        for future in list(running.futures):  # else a traceback keeps their tasks running
            future.release()
