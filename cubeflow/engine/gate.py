"""Hold back a foreign Dask array until a reduction of it is known."""

import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
from dask._task_spec import convert_legacy_graph
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef


def after(array: da.Array, values: Sequence[Delayed]) -> da.Array:
    """The same array, computed afresh once the values are ready.

    Tiles that wait for a reduction would otherwise keep every chunk that the reduction read. Dask's own
    `bind` does this only for tasks written as tuples.
    """
    token, outputs = uuid.uuid4().hex, list(flatten(array.__dask_keys__()))
    graph = array.dask.cull(set(outputs))
    nodes = convert_legacy_graph(dict(graph))
    # Chunks that are already in memory, here or on a cluster, need no copy.
    names = {
        key: (f"{key[0]}-{token}", *key[1:]) if isinstance(key, tuple) else f"{key}-{token}"
        for key, node in nodes.items()
        if not isinstance(node, DataNode) and key not in node.dependencies
    }
    tasks = {}
    for key, name in names.items():
        renamed = {each: names[each] for each in nodes[key].dependencies if each in names}
        node = nodes[key].substitute(renamed, key=name)
        tasks[name] = node if renamed else Task(name, _first, node, *(TaskRef(each.key) for each in values))
    label = f"after-{token}"
    for key in outputs:
        tasks[label, *key[1:]] = Alias((label, *key[1:]), names.get(key, key))
    return da.Array(
        HighLevelGraph.from_collections(label, tasks, [array, *values]), label, array.chunks, meta=array
    )


def _first(value: Any, *_: Any) -> Any:
    return value
