"""Read a TOML file of settings."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.core.options import Option
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.text import lines_of, read_content
from cubeflow.run.region.ranges import are_ranges

_BACKSLASH = "within double quotes, a backslash starts an escape: write the path with /, or in single quotes"
_SYNTAX = (
    'write lines such as method = "lisa", networks = false, beam = [8.5, 7] or weights = "maps/w.fits", '
    "with text in straight quotes, and / in a path"
)


def read_config(path: Location, known: Mapping[str, Option]) -> dict[str, Any]:
    """The values by their names in Python, with paths relative to the file. `known` are the settings."""
    try:
        settings: dict[str, Any] = {}
        for key, value in _parse(lines_of(read_content(path, most_mb=1))).items():
            if (name := _name(key)) in settings:
                raise SettingError(f"{name} is given twice: keep one")
            if isinstance(value, dict) and (
                strays := [each for each in value if each.replace("-", "_") in known]
            ):
                raise SettingError(f"{strays[0]} is below [{key}]: settings go above any such heading")
            if name in ("region", "flag"):
                value = _resolve_areas(path, name, value)
            settings[name] = (
                _resolve_path(path, name, value) if name in known and known[name].is_path else value
            )
        return settings
    except CubeflowError as error:
        raise SettingError(str(error)).about(path) from None


def _name(key: str) -> str:
    return re.sub(r"[- ]", "_", key.lstrip("-").lower())


def _parse(lines: list[str]) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join([*lines, ""]))
    except tomllib.TOMLDecodeError as error:
        raise SettingError(f"not valid TOML: {error}; {_SYNTAX}") from None


def _resolve_areas(file: Location, name: str, value: Any) -> Any:
    if are_ranges(value):
        return value
    if isinstance(value, list):
        return [_resolve_areas(file, name, each) for each in value]
    return _resolve_path(file, name, value)


def _resolve_path(file: Location, name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise SettingError(f"{name} must be a path in quotes, and is {value!r}")
    if re.search(r"[\x00-\x1f]", value):  # as in "maps\new.fits"
        raise SettingError(f"{name}: {_BACKSLASH}")
    if "://" in value:
        return value
    if os.name != "nt" and re.match(r"[A-Za-z]:[/\\]|\\\\", value):
        drive = PureWindowsPath(value).drive
        raise SettingError(f"{name} is on the Windows drive {drive}: give its path on this machine")
    if (value := value.replace("\\", "/")).startswith(("/", "~")):
        return value
    return str(Path(file).parent / value) if file.is_local else f"{file.url.rpartition('/')[0]}/{value}"
