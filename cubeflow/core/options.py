"""An option is declared once. Its type hint, its checks, its TOML key and its help all follow from that.

Options are the keys of a `TypedDict`, each annotated with an `Option`. Take `TypedDict` from
`typing_extensions`: that of Python 3.11 forgets its bases, from which a command's help takes its headings.
This module loads no scientific library, so that the help is quick.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

from cubeflow.core.errors import SettingError

F = TypeVar("F", bound=Callable[..., Any])


class Option(NamedTuple):
    """What a type hint does not say of an option."""

    default: Any
    help: str
    metavar: str | None = None  # stands for the value in the help
    shown: str | None = None  # the default in words, where `default` is None
    limits: dict[str, float] | None = None  # pydantic's `ge`, `gt` and `le`
    is_path: bool = False  # text is a path or a URL, which in a settings file is relative to that file
    changes_result: bool = True
    repeats: bool = False  # it may be typed several times, and its value is a list


@cache
def options_in(group: type) -> dict[str, tuple[Any, Option]]:
    """The type and the `Option` of each key of a `TypedDict`."""
    return {name: get_args(hint)[:2] for name, hint in get_type_hints(group, include_extras=True).items()}


def with_defaults(group: type, given: Mapping[str, Any]) -> Any:
    """The value of each option of a `TypedDict`: the one given, or else its default."""
    defaults = {name: option.default for name, (_, option) in options_in(group).items()}
    if unknown := sorted(set(given) - set(defaults)):
        raise SettingError(f"there is no setting {unknown[0]!r}")
    return defaults | dict(given)


def only(group: type, settings: Mapping[str, Any]) -> Any:
    """Those of the settings that a `TypedDict` declares."""
    return {name: settings[name] for name in options_in(group)}


def with_keywords(group: type) -> Callable[[F], F]:
    """A decorator that spells out a function's `**options` in its signature, which Jupyter completes from."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option.default, annotation=hint)
            for name, (hint, option) in options_in(group).items()
        ]
        *named, _ = signature.parameters.values()
        function.__signature__ = signature.replace(parameters=[*named, *keywords])  # type: ignore[attr-defined]
        return function

    return decorate


def flag_of(name: str) -> str:
    """How the command line spells an option."""
    return f"--{name.replace('_', '-')}"


def spelled(name: str) -> str:
    """An option's name for a message, which may be read in Python or on the command line."""
    return f"{name} ({flag_of(name)})"
