"""What happens around each pass over a cube: it is resumed from a journal, or only planned."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from cubeflow.core.boxes import Box
from cubeflow.engine.digest import Digester
from cubeflow.engine.execute import holding, run_graph


class Journal(Protocol):
    """Keeps the results of finished tasks."""

    digest: Digester

    def recall(self, label: str, stage: str, names: list[str]) -> Iterator[tuple[str, Any]]: ...

    def record(self, stage: str, name: str, value: Any) -> None: ...

    def flush(self) -> None: ...


@dataclass(frozen=True)
class Stage:
    """One pass over a cube."""

    label: str
    graph: Any
    work: dict[Any, list[tuple[Box, Any]]]  # the boxes and items behind each key that is wanted
    recipe: Any  # all else that the results depend on; None if that is not known

    @property
    def boxes(self) -> list[Box]:
        return [box for pairs in self.work.values() for box, _ in pairs]

    @property
    def tasks(self) -> int:
        return len(self.graph)

    def run(self, take: Callable[[Any], Any] | None = None) -> list[Any]:
        """The results of each key, each passed through `take`."""
        if _planning.get():
            raise _Planned(self)
        journal = _journal.get() if self.recipe is not None and self.work else None
        stage = journal and journal.digest(self.recipe)
        values: dict[Any, Any] = {}
        names: dict[Any, str] = {}

        def hold(key: Any, value: list[Any]) -> None:
            values[key] = list(map(take, value)) if take else value

        if journal and stage:
            names = {key: name for key, pairs in self.work.items() if (name := journal.digest(pairs))}
            keys = defaultdict(list)
            for key, name in names.items():
                keys[name].append(key)
            for name, value in journal.recall(self.label, stage, list(keys)):
                for key in keys[name]:
                    hold(key, value)

        def keep(key: Any, value: list[Any]) -> None:
            hold(key, value)
            # A task that gives nothing is run for its effect, which a journal cannot repeat.
            if journal and stage and key in names and any(each is not None for each in value):
                journal.record(stage, names[key], value)

        try:
            run_graph(self.label, self.graph, [key for key in self.work if key not in values], keep)
        finally:
            if journal:
                journal.flush()
        return [values[key] for key in self.work]


class _Planned(Exception):
    """Carries the first stage out of a function that is only being planned."""


_journal: ContextVar[Journal | None] = ContextVar("journal", default=None)
_planning = ContextVar("planning", default=False)
_trusting = ContextVar("trusting", default=False)


def resuming(journal: Journal | None) -> AbstractContextManager[None]:
    """Within this context, every stage records its finished tasks, and skips those already recorded."""
    return holding(_journal, journal)


def trusting() -> AbstractContextManager[None]:
    """For passes beside one that verifies the whole cube. They fetch only the bytes that they need."""
    return holding(_trusting, True)


def is_trusting() -> bool:
    """Whether this is within `trusting`."""
    return _trusting.get()


def first_stage(function: Callable[..., Any], *arguments: Any, **options: Any) -> Stage | None:
    """The first pass that a function would make over a cube, built but not run."""
    try:
        with holding(_planning, True):
            function(*arguments, **options)
    except _Planned as planned:
        return planned.args[0]
    return None
