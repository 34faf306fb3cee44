"""Turn readers into Dask graphs, and recognise those graphs again."""

import socket
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import DataNode, Task, TaskRef

from cubeflow.core.boxes import Box, Triple
from cubeflow.core.errors import CubeflowError
from cubeflow.engine._dask import edited_reader, gathering_in_place
from cubeflow.engine.digest import code_digest
from cubeflow.engine.execute import runs_elsewhere
from cubeflow.engine.readers import TRUSTED, ArrayReader, BlockReader, Chunks, DaskReader
from cubeflow.engine.stages import Stage, is_trusting
from cubeflow.engine.tiling import total_threads

ReadBox = Callable[[Box], np.ndarray]
MOST_TASKS = 4096  # of a stage, roughly; enough to keep a thousand cores busy
_TASK_VOXELS = 2**25  # enough work to outweigh the scheduler's cost of a task
_ROUNDS = 8  # tasks for each thread, so that none waits long for the last
_BOX_COST = 2**20  # the Python around each box takes as long as this many voxels


class _TileLayer(MaterializedLayer):
    """The layer that makes an array from a reader. Any edit of the array adds a layer on top."""

    voxels: "Voxels"

    def __reduce__(self) -> tuple[Any, ...]:
        return MaterializedLayer, (self.mapping,)


@dataclass(frozen=True)
class Voxels:
    """A reader, with the foreign Dask arrays and the deferred values that it draws on."""

    reader: BlockReader
    arrays: tuple[da.Array | Delayed, ...] = ()

    @classmethod
    def of(cls, data: Any) -> "Voxels":
        """The reader behind a NumPy or Dask array, recognised by the array's graph alone."""
        if not isinstance(data, da.Array):
            return cls(ArrayReader(data))
        layer = data.dask.layers.get(data.name)
        if isinstance(layer, _TileLayer):
            return layer.voxels
        own = {id(each): each.voxels for each in data.dask.layers.values() if isinstance(each, _TileLayer)}
        if own and not any(voxels.is_foreign for voxels in own.values()):
            reader = edited_reader(data, lambda each: own[id(each)].reader if id(each) in own else None)
            if reader is not None:
                return cls(reader, tuple(array for each in own.values() for array in each.arrays))
        return cls(DaskReader(data.name, data.chunks), (data,))

    @property
    def shape(self) -> Triple:
        return self.reader.shape

    @property
    def is_foreign(self) -> bool:
        """Whether tasks are handed chunks of a Dask array, and cannot read a box for themselves."""
        return any(isinstance(each, da.Array) for each in self.arrays)

    def then(self, reader: BlockReader, *others: "Voxels") -> "Voxels":
        """The voxels of `reader`, which draws on these and on `others`."""
        return Voxels(reader, self.arrays + tuple(array for other in others for array in other.arrays))

    def lazy(self, label: str, tile: Sequence[int]) -> da.Array:
        """A Dask array with one task a tile."""
        name, whole = _unique(label), Box.whole(self.shape)
        jobs = {(name, *index): [(box.clip(whole), None)] for index, box in whole.cells(tile)}
        layer = _TileLayer(self._tasks(label, _read_tile, None, jobs))
        layer.voxels = self
        graph = HighLevelGraph.from_collections(name, layer, self.arrays)
        chunks = da.core.normalize_chunks(tuple(tile), self.shape)
        return gathering_in_place(da.Array(graph, name, chunks, meta=np.empty((0, 0, 0), self.reader.dtype)))

    def map(
        self,
        label: str,
        function: Callable[[ReadBox, Box, Any], Any],
        boxes: Sequence[Box],
        items: Sequence[Any] | None = None,
        *,
        then: tuple[Callable[[list[Any]], Any], int] | None = None,
        take: Callable[[Any], Any] | None = None,
    ) -> list[Any]:
        """Compute `function(read, box, item)` for each box, where `read` gives any part of that box.

        Small boxes share a task. `then`, as (combine, count), reduces every `count` results to one.
        `take(result)` runs here as each arrives, in any order, and only what it gives is kept.
        A run can resume from results made of numbers, text, arrays, tuples, lists, dicts and
        cubeflow's own dataclasses.
        """
        self.reader.check()
        tasks, work = self._map(label, function, boxes, items, then)
        graph = HighLevelGraph.from_collections(_unique(label), tasks, self.arrays)
        recipe = None if self.arrays else (self.reader, function, then)
        return [result for results in Stage(label, graph, work, recipe).run(take) for result in results]

    def defer(
        self,
        label: str,
        function: Callable[[ReadBox, Box, Any], Any],
        boxes: Sequence[Box],
        items: Sequence[Any] | None = None,
        *,
        then: tuple[Callable[[list[Any]], Any], int] | None = None,
        finish: Callable[[list[Any]], Any],
    ) -> Delayed:
        """`finish(self.map(...))`, not yet computed. `map_overlap` takes it as an argument for a kernel."""
        tasks, keys = self._map(label, function, boxes, items, then)
        name = _unique(f"{label}-finish")
        tasks[name] = Task(name, _finish, finish, *map(TaskRef, keys))
        return Delayed(name, HighLevelGraph.from_collections(name, tasks, self.arrays))

    def _map(
        self, label: str, function: Any, boxes: Sequence[Box], items: Sequence[Any] | None, then: Any
    ) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """The tasks, and the (box, item) pairs behind each key that gives results."""
        name = _unique(label)
        pairs = list(zip(boxes, [None] * len(boxes) if items is None else items, strict=True))
        size = self._boxes_a_task(boxes, then is None)
        if not then:
            jobs = {(name, at): part for at, part in _batches(pairs, size)}
            return self._tasks(label, _apply, function, jobs), jobs
        merged, (combine, count) = _unique(f"{label}-merge"), then
        work, jobs, merges = {}, {}, {}
        for first, group in _batches(pairs, count):
            parts = {(name, first + at): part for at, part in _batches(group, size)}
            work[merged, first] = group
            merges[merged, first] = Task((merged, first), _merge, combine, *map(TaskRef, parts))
            jobs |= parts
        return self._tasks(label, _apply, function, jobs) | merges, work

    def _boxes_a_task(self, boxes: Sequence[Box], may_share: bool) -> int:
        voxels = sum(box.size for box in boxes) + _BOX_COST * len(boxes)
        size = min(_TASK_VOXELS * len(boxes) // max(voxels, 1), len(boxes) // _ROUNDS) if may_share else 1
        if self.is_foreign:  # a task holds all the foreign chunks of its boxes at once
            return max(size, 1)
        if may_share and len(boxes) > 2 * _ROUNDS * size:  # a few threads gain nothing from many tasks
            size = int(np.clip(len(boxes) // (_ROUNDS * total_threads()), size, 4 * size))
        return max(size, 1, -(-len(boxes) // MOST_TASKS))

    def _tasks(self, label: str, run: Any, function: Any, jobs: dict[Any, Any]) -> dict[Any, Any]:
        setup = _unique(f"{label}-setup")  # one copy of the reader and its parameters serves all tasks
        code = code_digest() if runs_elsewhere() else None
        tasks = {setup: DataNode(setup, _Setup(self.reader, function, code))}
        for key, pairs in jobs.items():
            needed = list(set().union(*(self.reader.keys(box) for box, _ in pairs))) if self.arrays else []
            chunks = Task(None, _by_key, DataNode(None, needed), is_trusting(), *map(TaskRef, needed))
            tasks[key] = Task(key, run, TaskRef(setup), DataNode(None, pairs), chunks)
        return tasks


@dataclass(eq=False)
class _Setup:
    reader: BlockReader
    function: Any
    code: str | None

    def check_code(self) -> None:
        """A worker may join at any time, so each task compares its code with the client's."""
        if self.code is not None and self.code != code_digest():
            raise CubeflowError(
                f"a worker on {socket.gethostname()} has other cubeflow code ({code_digest()}) than the "
                f"client ({self.code}): install the same on both, and restart the workers"
            )

    def __dask_tokenize__(self) -> int:
        return id(self)  # the default would hash every array inside


def _unique(label: str) -> str:
    return f"{label}-{uuid.uuid4().hex}"


def _batches(items: list[Any], size: int) -> list[tuple[int, list[Any]]]:
    return [(at, items[at : at + size]) for at in range(0, len(items), size)]


def _by_key(keys: list[Any], is_trusted: bool, *chunks: np.ndarray) -> Chunks:
    return dict(zip(keys, chunks, strict=True)) | ({TRUSTED: np.zeros(0)} if is_trusted else {})


def _read_tile(setup: _Setup, pairs: list[tuple[Box, None]], chunks: Chunks) -> np.ndarray:
    setup.check_code()
    setup.reader.check()
    return setup.reader.read(pairs[0][0], chunks)


def _apply(setup: _Setup, pairs: list[tuple[Box, Any]], chunks: Chunks) -> list[Any]:
    setup.check_code()
    return [setup.function(lambda part: setup.reader.read(part, chunks), *pair) for pair in pairs]


def _merge(combine: Callable[[list[Any]], Any], *groups: list[Any]) -> list[Any]:
    return [_finish(combine, *groups)]


def _finish(finish: Callable[[list[Any]], Any], *groups: list[Any]) -> Any:
    return finish([result for results in groups for result in results])
