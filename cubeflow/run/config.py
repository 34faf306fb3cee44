"""Read a TOML file of settings, and say what is wrong with it in the words of the slip."""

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

_BACKSLASH = "within double quotes, a backslash starts an escape: write the path with /, or in single quotes"
# What a line that is not TOML looks like, and the remedy. The line is never shown: a URL may hold a key.
_SLIPS = {
    r"^[^=]*$": "write each setting as name = value, and begin a remark with #",
    r"=\s*(\[[^#]*)?[“”‘’„]": "it has curly quotes: type straight ones",
    r"[^\S \t]|[\u200b\ufeff]": "it has a no-break or invisible space: type an ordinary one",
    r'^[^#]*"[^"]*\\': _BACKSLASH,
    r"=\s*(#|$)": "it has no value: give one, or leave the line out",
    r"=\s*[-+]?[\d.]+\s*,": "write a number with a decimal point, and a list in brackets, as [8.5, 7]",
    r"=\s*[-+]?(\.\d|\d+\.(?!\d))": "a decimal point needs a digit on each side, as in 0.5",
    r"(?i)=\s*(true|false|yes|no|on|off)\s*(#|$)": "write true or false, in lower case",
    r"=\s*[-+\d.]*\s*[^-+\d\s.\"'\[{#]": 'text, and a number with its unit, need quotes, as in "1.42 GHz"',
}


def read_config(path: Location, known: Mapping[str, Option]) -> dict[str, Any]:
    """The values by their names in Python, with paths relative to the file. `known` are the settings."""
    try:
        stored: dict[str, Any] = {}
        for key, value in _parse(lines_of(read_content(path, most_mb=1))).items():
            if (name := _name(key)) in stored:
                raise SettingError(f"{name} is given twice: keep one")
            if isinstance(value, dict) and (
                strays := [each for each in value if each.replace("-", "_") in known]
            ):
                raise SettingError(f"{strays[0]} stands below [{key}]: settings go above any such heading")
            stored[name] = _beside(path, name, value) if name in known and known[name].is_path else value
        return stored
    except CubeflowError as error:
        raise SettingError(str(error)).about(path) from None


def _name(key: str) -> str:
    return re.sub(r"[- ]", "_", key.lstrip("-").lower())


def _parse(lines: list[str]) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join([*lines, ""]))
    except tomllib.TOMLDecodeError as error:
        cause = str(error)
    if place := re.search(r"at line (\d+)", cause):
        line = lines[int(place[1]) - 1]
        slips = {"": "its setting is given twice: keep one"} if "overwrite" in cause else _SLIPS
        for pattern, remedy in slips.items():
            if re.search(pattern, line):
                raise SettingError(f"line {place[1]} is not valid TOML: {remedy}")
    raise SettingError(f"not valid TOML: {cause}")


def _beside(file: Location, name: str, value: Any) -> str:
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
