"""The settings of a search, validated once for Python, the command line and settings files."""

import difflib
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, cast

from pydantic import BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError, create_model

from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.options import Option, flag_of, options_in, spelled
from cubeflow.detection.finder import Finder
from cubeflow.io.storage.location import Location
from cubeflow.run.config import read_config
from cubeflow.run.finders import DEFAULT_METHOD, FINDERS, METHODS, FindOptions, ReadingOptions, RegionOptions
from cubeflow.run.region.ranges import are_ranges
from cubeflow.run.sofia_parameters import Parameters

OPTIONS = {name: option for name, (_, option) in options_in(FindOptions).items()}
READING = tuple(options_in(ReadingOptions))
APPLIED_TO_CUBE = (*READING, *options_in(RegionOptions), "primary_beam")  # a `Result.cube` shows these
_ARGUMENTS = {"cube", "output", "store", "marks", "overwrite", "progress", "config", "dry_run"}
_TAKEN_BY = {name: [each for each in FINDERS if name in options_in(each.options)] for name in OPTIONS}
_ARTICLES = {"radio": "a radio", "optical": "an optical"}


def _three_sizes(value: Any) -> Any:
    parts = value.split(",") if isinstance(value, str) else value
    if hasattr(parts, "__len__") and len(parts) != 3:
        raise ValueError("it takes three sizes, Z,Y,X")
    return parts


def _located(value: Any) -> Any:
    return Location(value) if isinstance(value, str | os.PathLike) else value


def _area(value: Any) -> Any:
    return value if are_ranges(value) else _located(value)


def _areas(value: Any) -> list[Any] | None:
    is_many = isinstance(value, list | tuple) and not (value and are_ranges(value))
    return None if value is None else [_area(each) for each in (value if is_many else [value])] or None


def _not_a_switch(value: Any) -> Any:
    if value is True:  # which would pass for 1
        raise ValueError("it takes a number")
    return value


# Where a value is checked more closely than its type hint says.
_CHECKED_AS = {
    "method": Literal[*METHODS],
    "tile": Annotated[tuple[PositiveInt, PositiveInt, PositiveInt], BeforeValidator(_three_sizes)] | None,
    "scheduler": Annotated[Any, BeforeValidator(_located)],
    "region": Annotated[Any, BeforeValidator(_area)],
    "flag": Annotated[Any, BeforeValidator(_areas)],
}


def _field(name: str, hint: Any, option: Option) -> Any:
    checks = [BeforeValidator(_located)] * option.is_path + [BeforeValidator(_not_a_switch)] * bool(
        option.limits
    )
    limits: dict[str, Any] = option.limits or {}
    return Annotated[_CHECKED_AS.get(name, hint), Field(**limits), *checks], option.default


_Model = create_model(
    "Settings",
    __config__=ConfigDict(extra="forbid", allow_inf_nan=False),
    **{name: _field(name, *declared) for name, declared in options_in(FindOptions).items()},
)


def read_settings(options: Mapping[str, Any], config: str | os.PathLike[str] | None = None) -> FindOptions:
    """Every option's value: the one given, or else that in a file, or else the default."""
    if (sofia := Parameters.read(config)) is not None:
        in_file = sofia.settings()
    else:
        in_file = {} if config is None else read_config(Location(config), OPTIONS)
    if options.get("scheduler") is not None and sofia is not None:
        in_file.pop("workers", None)
    given = in_file | dict(options)
    try:
        settings = cast(FindOptions, dict(_Model(**given)))
    except ValidationError as error:
        problem = error.errors()[0]
        name, text = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
        place = "" if name in options or config is None else f"{Location(config)}: "
        if problem["type"] == "extra_forbidden":
            raise SettingError(f"{place}there is no setting {name!r}; {_advice(name)}") from None
        if isinstance(cause := problem.get("ctx", {}).get("error"), CubeflowError):
            raise cause from None
        option = spelled(name) if name in options else name
        raise SettingError(
            f"{place}{option} cannot be {given[name]!r}: {text[0].lower()}{text[1:]}"
        ) from None
    for name in sorted(given):
        if len(finders := _TAKEN_BY[name]) == 1 and finders[0].name != method_of(settings):
            raise SettingError(f"{spelled(name)} applies only with --method {finders[0].name}")
    if settings["flag_radius"] is not None and settings["flag"] is None and settings["region"] is None:
        raise SettingError(f"{spelled('flag_radius')} needs a list of positions, given as --flag")
    if settings["scheduler"] is not None and settings["workers"] is not None:
        raise SettingError("workers (--workers) counts threads here, so it does not go with --scheduler")
    return settings


def method_of(settings: FindOptions) -> str:
    """The finder's name, which "auto" stands for."""
    usual = DEFAULT_METHOD if settings["mask"] is None else "mask"
    return usual if settings["method"] == "auto" else settings["method"]


def changed(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that differ from their defaults. A value may be an array, which `!=` does not suit."""
    return {
        name: value
        for name, value in settings.items()
        if value is not None and (OPTIONS[name].default is None or value != OPTIONS[name].default)
    }


def science(settings: FindOptions) -> dict[str, Any]:
    """The settings that may change the catalogue."""
    return {name: value for name, value in settings.items() if OPTIONS[name].changes_result}


def reading(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `open_cube`."""
    return {name: settings.get(name) for name in READING}


def choose_finder(settings: FindOptions, domain: str) -> Finder:
    """The finder for a radio or an optical cube. A setting that it would ignore is refused."""
    named = {each.domain: each for each in FINDERS if each.name == method_of(settings)}
    if (finder := named.get(domain)) is None:
        suited = " and ".join(named)
        raise SettingError(
            f"--method {method_of(settings)} is for {suited} cubes, and this is {_ARTICLES[domain]} one"
        )
    for name in changed(settings):
        domains = {"radio"} if name == "beam" else {each.domain for each in _TAKEN_BY[name]}
        if domains and domain not in domains:
            raise SettingError(f"{spelled(name)} applies only to {domains.pop()} cubes")
        if _TAKEN_BY[name] and finder not in _TAKEN_BY[name]:
            own = ", ".join(flag_of(each) for each in OPTIONS if _TAKEN_BY[each] == [finder])
            raise SettingError(f"{spelled(name)} does not apply to --method {finder.name}, which takes {own}")
    return finder


def _advice(name: str) -> str:
    """On a name that is no setting."""
    if name in _ARGUMENTS:
        return "give it to the command itself"
    longer = [each for each in OPTIONS if len(name) > 2 and name.lower() in each]
    close = difflib.get_close_matches(name.lower(), OPTIONS, 1, 0.8) or longer
    close = close or difflib.get_close_matches(name.lower(), OPTIONS, 1)
    return f"did you mean {' or '.join(close)}?" if close else "`cubeflow find --help` lists them"
