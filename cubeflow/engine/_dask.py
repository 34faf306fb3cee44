"""All that relies on Dask's internals. tests/engine/test_dask.py fails if a release changes them."""

import itertools
import operator
import runpy
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from typing import Any

import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.blockwise import Blockwise
from dask.core import flatten
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Alias, DataNode, Task, TaskRef

from cubeflow.core.boxes import Triple
from cubeflow.engine.edited_readers import Pointwise, Sliced
from cubeflow.engine.readers import ArrayReader, BlockReader

LOOPBACK = "127.0.0.1"
_MOST_STEPS = 100  # counted as a tree, which doubles with each step that uses its input twice
_MOST_CONSTANT_BYTES = 2**28
_OPERATORS = "abs add and_ eq floordiv ge gt invert le lt mod mul ne neg or_ pos pow sub truediv xor"
_POINTWISE = (*(getattr(operator, name) for name in _OPERATORS.split()), np.where, np.clip, np.nan_to_num)


class _Foreign(Exception):
    """A graph has a step that no reader can do."""


def edited_reader(array: da.Array, known: Callable[[Any], BlockReader | None]) -> BlockReader | None:
    """The float32 reader of an array that was edited from layers whose reader is `known`; else None.

    xarray's everyday edits (slices, rechunking, arithmetic voxel by voxel) are read back from the graph, so
    that a task still reads its own box, and the scheduler need not hand it chunks.
    """
    graph, readers, steps = array.dask, dict[str, BlockReader](), dict[str, int]()

    def reader(name: str, depth: int = 0) -> BlockReader:
        if name not in readers:
            layer, parents = graph.layers.get(name), graph.dependencies.get(name, ())
            if (own := known(layer)) is not None:
                readers[name], steps[name] = own, 1
                return own
            if layer is None or depth > _MOST_STEPS:
                raise _Foreign
            inputs = {parent: reader(parent, depth + 1) for parent in parents}
            steps[name] = 1 + sum(steps[parent] for parent in parents)
            if steps[name] > _MOST_STEPS:
                raise _Foreign
            readers[name] = _translate(name, graph.layers, inputs)
        return readers[name]

    try:
        found = reader(array.name)
    except _Foreign:
        return None
    if found.shape != array.shape:
        return None
    return found if found.dtype == BlockReader.dtype else Pointwise(np.asarray, [found], found.shape)


def _translate(name: str, layers: Any, inputs: dict[str, BlockReader]) -> BlockReader:
    layer, kind = layers[name], name.rpartition("-")[0]
    about = layer.collection_annotations or {}
    if len(about.get("shape", ())) not in (1, 2, 3) or not np.prod(about["shape"]) > 0:
        raise _Foreign
    shape = (1, 1, *about["shape"])[-3:]
    if isinstance(layer, Blockwise):
        return Pointwise(*_arithmetic(layer, inputs), shape, about["dtype"])
    if kind == "array" and not inputs and np.prod(shape) * about["dtype"].itemsize < _MOST_CONSTANT_BYTES:
        return _constant(name, layer, about["chunks"], shape)
    if len(inputs) == 1:
        ((parent, reader),) = inputs.items()
        if kind == "rechunk-merge" and reader.shape == shape:
            return reader
        chunks = (layers[parent].collection_annotations or {}).get("chunks", ())
        if kind == "getitem" and len(about["shape"]) == len(chunks) == 3:
            return Sliced(reader, [_kept(name, layer, about["chunks"], chunks, n) for n in range(3)])
    raise _Foreign


def _arithmetic(layer: Any, inputs: dict[str, BlockReader]) -> tuple[Any, list[Any]]:
    """The function of a layer that works voxel by voxel, and its arguments: readers and numbers."""
    task, axes = layer.task, tuple(layer.output_indices)
    if not isinstance(task, Task) or not inputs or layer.new_axes:
        raise _Foreign
    function: Any
    if task.func is da.chunk.astype and set(task.kwargs) <= {"astype_dtype", "copy"}:
        function = partial(np.asarray, dtype=task.kwargs["astype_dtype"])
    elif isinstance(task.func, np.ufunc) and task.func.nout == 1 and not task.func.signature:
        function = None if task.kwargs else task.func
    else:
        function = task.func if not task.kwargs and any(task.func is each for each in _POINTWISE) else None
    places = {f"__dask_blockwise__{at}": pair for at, pair in enumerate(layer.indices)}
    arguments = []
    for argument in task.args:
        if function is None or not isinstance(argument, TaskRef) or argument.key not in places:
            raise _Foreign
        value, index = places[argument.key]
        if index is not None and tuple(index) == axes[-len(index) :] and value in inputs:
            arguments.append(inputs[value])
        elif index is None and (
            value is None or (np.ndim(value) == 0 and np.asarray(value).dtype.kind in "biuf")
        ):
            arguments.append(value)
        else:
            raise _Foreign
    return function, arguments


def _constant(name: str, layer: Any, chunks: Any, shape: Triple) -> BlockReader:
    """The NumPy array that Dask cut into a layer's chunks."""

    def blocks(index: Triple) -> Any:
        if len(index) < len(chunks):
            return [blocks((*index, at)) for at in range(len(chunks[len(index)]))]
        node = layer.get((name, *index))
        if type(block := node.value if isinstance(node, DataNode) else node) is not np.ndarray:
            raise _Foreign
        return block

    reader = ArrayReader(np.block(blocks(())).reshape(shape))
    reader.dtype = reader.array.dtype
    return reader


def _kept(name: str, layer: Any, chunks: Any, parent_chunks: Any, axis: int) -> range:
    """The indices that a layer of slices keeps along one axis."""
    starts, kept = [0, *itertools.accumulate(parent_chunks[axis])], list[int]()
    for at in range(len(chunks[axis])):
        node = layer.get((name, *(at * (n == axis) for n in range(3))))
        if isinstance(node, Alias):
            key, cuts = node.target, (slice(None),) * 3
        elif isinstance(node, Task) and node.func is da.chunk.getitem and isinstance(node.args[0], TaskRef):
            key, cuts = node.args[0].key, node.args[1]
        else:
            raise _Foreign
        if not isinstance(cuts, tuple) or [type(cut) for cut in cuts] != [slice] * 3 or len(key) != 4:
            raise _Foreign
        kept += range(*starts[key[1 + axis] :][:2])[cuts[axis]]
    step = kept[1] - kept[0] if len(kept) > 1 else 1
    if not step or kept != list(even := range(kept[0], kept[-1] + step, step)):
        raise _Foreign
    return even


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


def gathering_in_place(array: da.Array) -> da.Array:
    """Have `compute` copy each chunk into the result as soon as it is ready.

    Dask keeps all the chunks and then joins them. That takes over twice the result's memory, and the system
    can take longer to provide it than a kernel takes to fill it. xarray refuses to mix a subclass with plain
    arrays, so the array itself gets another optimiser.
    """
    if array.npartitions > 1:
        vars(array)["__dask_optimize__"] = _Gatherer(
            array.__dask_optimize__, array.name, array.chunks, array.dtype
        )
    return array


@dataclass(eq=False)
class _Gatherer:
    """Dask's optimiser, after the task that joins an array's chunks has been replaced.

    The two count as equal, since Dask shares work only between arrays that have one optimiser.
    """

    optimise: Callable[..., Any]
    name: str
    chunks: tuple[tuple[int, ...], ...]
    dtype: np.dtype

    def __eq__(self, other: object) -> bool:
        return bool(self.optimise == getattr(other, "optimise", other))

    def __hash__(self) -> int:
        return hash(self.optimise)

    def __reduce__(self) -> tuple[Any, ...]:
        return _first, (self.optimise,)  # a cluster's scheduler gets Dask's own

    def __call__(self, graph: HighLevelGraph, keys: list[Any], **options: Any) -> Any:
        layers = dict(graph.layers)
        for key in layers.keys() & set(flatten(keys)):
            task = layers[key].get(key)
            if getattr(task, "func", None) is da.core.finalize and (self.name, 0, 0, 0) in task.dependencies:
                layers[key] = MaterializedLayer(self._tasks(key))
        return self.optimise(HighLevelGraph(layers, graph.dependencies), keys, **options)

    def _tasks(self, key: str) -> dict[Any, Task]:
        new = partial(np.empty, tuple(map(sum, self.chunks)), self.dtype)
        room, puts, places = _Room(new, new()), {}, da.core.slices_from_chunks(self.chunks)
        for index, place in zip(np.ndindex(*map(len, self.chunks)), places, strict=True):
            put = (f"gather-{key}", *index)
            puts[put] = Task(put, partial(room.put, place), TaskRef((self.name, *index)))
        return puts | {key: Task(key, room.take, *map(TaskRef, puts))}


@dataclass(eq=False)
class _Room:
    """The array for one result. Without it, as in another process or a second run, chunks are held."""

    new: Callable[[], np.ndarray]
    array: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Room, (self.new,)

    def put(self, place: tuple[slice, ...], chunk: np.ndarray) -> tuple[Any, np.ndarray]:
        """Gives the place, and where the chunk's values now are."""
        if (array := self.array) is None:
            return place, chunk
        array[place] = chunk
        return place, array[place]

    def take(self, *chunks: tuple[Any, np.ndarray]) -> np.ndarray:
        array, self.array = self.new() if self.array is None else self.array, None
        for place, chunk in chunks:
            if chunk.base is not array:
                array[place] = chunk
        return array


@cache
def memory_limit() -> int:
    """The bytes that this process may use, by Dask's reading of cgroups and rlimits.

    That one module is run by itself, since the rest of `distributed` is slow to import.
    """
    module = metadata.distribution("distributed").locate_file("distributed/system.py")
    return int(runpy.run_path(str(module))["MEMORY_LIMIT"])


@contextmanager
def loopback_addresses() -> Iterator[None]:
    """Name in-process clusters after loopback. Dask would probe the route to a public address for a name."""
    from distributed.comm.inproc import global_manager

    global_manager._ip = global_manager._ip or LOOPBACK
    try:
        yield
    finally:
        if global_manager._ip == LOOPBACK and not global_manager.listeners:  # an open cluster needs its name
            global_manager._ip = None


def free_closed_servers() -> None:
    """Dask caches the signatures of bound methods, which keeps every closed Scheduler and Worker alive."""
    from distributed.core import _expects_comm
    from distributed.utils import has_keyword

    _expects_comm.cache_clear()
    has_keyword.cache_clear()


def dashboard_on_demand(scheduler: Any) -> None:
    """Start a scheduler's dashboard when it is first visited, since Bokeh is slow to import."""
    from tornado import web

    site = scheduler.http_application

    class Starter(web.RequestHandler):
        def get(self) -> None:
            from distributed.dashboard import scheduler as pages

            if starter in site.applications:
                site.applications.remove(starter)
                memoized = pages.template_variables  # its cache would keep the scheduler alive for ever
                pages.template_variables = memoized.__wrapped__
                try:
                    pages.connect(site, scheduler.http_server, scheduler)
                finally:
                    pages.template_variables = memoized
            self.redirect("/" + str(self.request.uri).lstrip("/\\"))

    starter = web.Application([(".*", Starter)])
    site.add_application(starter)
