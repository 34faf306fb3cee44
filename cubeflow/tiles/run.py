"""Compute a graph on the current scheduler, with a progress bar."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import dask
import dask.threaded
from dask.callbacks import Callback
from tqdm.auto import tqdm

_show_progress = ContextVar("show_progress", default=False)


def current_client() -> Any:
    """The distributed Client that Dask would use now, or None."""
    if "distributed" not in sys.modules:
        return None
    scheduler = getattr(dask.base.get_scheduler(), "__self__", None)
    return scheduler if isinstance(scheduler, sys.modules["distributed"].Client) else None


@contextmanager
def progress_bars(show: bool) -> Iterator[None]:
    """Within this context, every stage that takes a while shows a bar."""
    token = _show_progress.set(show or _show_progress.get())
    try:
        yield
    finally:
        _show_progress.reset(token)


def run_graph(label: str, graph: Any, keys: list[Any]) -> list[Any]:
    """The values of `keys`."""
    if not keys:
        return []
    graph = graph.cull(set(keys))
    with tqdm(total=len(keys), desc=label, unit="task", delay=0.3, disable=not _show_progress.get()) as bar:
        if (client := current_client()) is None:
            wanted, get = set(keys), dask.base.get_scheduler() or dask.threaded.get
            with Callback(posttask=lambda key, *_: bar.update(key in wanted)):
                return list(get(graph, keys))
        from distributed import as_completed

        futures = client.get(graph, keys, sync=False)
        for future in as_completed(futures):
            if future.status != "finished":
                future.result()  # raises at once, and dropping the futures cancels the rest
            bar.update()
        return list(client.gather(futures))
