"""Read a parameter file of SoFiA-2: its inputs, region, flags and outputs."""

import difflib
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from cubeflow.core.errors import CubeflowError, SettingError
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.text import lines_of, read_content

log = logging.getLogger("cubeflow")
# SoFiA divides the cube by its `gain`, which is what `primary_beam` does here.
_FILES = {"input.weights": "weights", "input.noise": "noise_cube"}
_FILES |= {"input.gain": "primary_beam", "input.primaryBeam": "primary_beam"}
_PARTS = {"mask": "Mask Mask2d", "moments": "Moments", "cubelets": "Cubelets PV"}  # each after output.write
_TAKEN = {
    *_FILES,
    *(f"output.write{name}" for names in _PARTS.values() for name in names.split()),
    *[
        "input.data",
        "input.region",
        "input.mask",
        "input.invert",
        "flag.region",
        "flag.cube",
        "flag.catalog",
        "flag.radius",
    ],
    *[
        "output.directory",
        "output.filename",
        "output.overwrite",
        "output.writeCatASCII",
        "output.writeCatXML",
    ],
    *["pipeline.threads", "parameter.offset", "parameter.prefix", "pipeline.pedantic"],
}
# Later releases add names, so any in these sections is taken for tuning.
_TUNING = (
    "contsub scaleNoise rippleFilter spatFilter scfind threshold linker reliability filter dilation parameter"
)
_NOT_NEEDED = {
    *["pipeline.verbose", "flag.auto", "flag.threshold", "flag.log", "flag.radiusSpatial"],
    *["output.dataFormat", "output.thresholdMom12", "output.showPreviewImage", "output.marginAperSpec"],
    *(f"output.marginCubelets{axes}" for axes in ("", "XY", "Z")),
    *(
        f"output.write{x}"
        for x in ["CatSQL", "Noise", "Filtered", "RawMask", "Karma", "LogFile", "DiagnosticPlot"]
    ),
}
_SECTIONS = "|".join(["pipeline", "input", "flag", "output", *_TUNING.split()])
_LINE = re.compile(rf"\W?\s*({_SECTIONS})\.\w+\s*=", re.IGNORECASE)
_SPELLINGS = {name.lower(): name for name in _TAKEN | _NOT_NEEDED | {"scfind.enable", "threshold.enable"}}


@dataclass(frozen=True)
class Parameters:
    """The values that a file gives, as text. An empty one counts as not given."""

    file: Location
    values: dict[str, str]

    @classmethod
    def read(cls, config: Any) -> Self | None:
        """None if there is no file, or if it is not one of SoFiA's."""
        if config is None:
            return None
        file = Location(config)
        try:
            lines = [line.strip() for line in lines_of(read_content(file, most_mb=1))]
            if not any(_LINE.match(line) for line in lines if line[:1] != "#") and not file.endswith(".par"):
                return None
            parameters = cls(file, _values(lines))
            parameters._check_names()
        except CubeflowError as error:
            raise SettingError(str(error)).about(file) from None
        return parameters

    def _check_names(self) -> None:
        if not self.values:
            raise SettingError("it gives no parameter")
        tuning = _TUNING.lower().split()
        for name in self.values if self.is_on("pipeline.pedantic", True) else ():
            if name not in _SPELLINGS.values() and name.lower().partition(".")[0] not in tuning:
                close = difflib.get_close_matches(name, _SPELLINGS.values(), 1, 0.8)
                advice = f"did you mean {close[0]}?" if close else "pipeline.pedantic = false passes over it"
                raise SettingError(f"{name} is not a parameter of SoFiA-2; {advice}")

    def is_on(self, name: str, default: bool = False) -> bool:
        """A switch. SoFiA takes any word but "true" for false, which hides a slip."""
        if (text := self.values.get(name, str(default)).lower()) not in ("true", "false"):
            raise SettingError(f"{name} must be true or false, and is {self.values[name]!r}").about(self.file)
        return text == "true"

    def path(self, name: str) -> str | None:
        """Of an input. As in SoFiA it is relative to the working folder; failing that, to the file."""
        if (text := self.values.get(name)) is None or "://" in text:
            return text
        beside = Path(self.file).parent / (text := text.replace("\\", "/"))
        return str(beside) if not Path(text).exists() and beside.exists() else text

    def _numbers(self, name: str, at_a_time: int) -> np.ndarray:
        words = re.split(r"[\s,;]+", self.values[name].strip(",; "))
        if not all(re.fullmatch(r"\d+(\.0*)?", word) for word in words) or len(words) % at_a_time:
            form = "whole numbers, six at a time: x_min, x_max, y_min, y_max, z_min, z_max"
            raise SettingError(f"{name} must be {form if at_a_time > 1 else 'a whole number'}").about(
                self.file
            )
        return np.array(words, float).clip(max=2**31).astype(int).reshape(-1, at_a_time)

    def settings(self) -> dict[str, Any]:
        """Those of `find`. What cubeflow does not need is logged, in one message."""
        try:
            settings = self._files() | self._areas()
        except CubeflowError as error:
            raise error.about(self.file) from None
        if "pipeline.threads" in self.values and (threads := self._numbers("pipeline.threads", 1)[0, 0]):
            settings["workers"] = int(threads)
        unused: dict[str, list[str]] = {}
        for name in self.values:
            section, _, key = name.partition(".")
            is_off = "false" in (self.values[name].lower(), self.values.get(f"{section}.enable", "").lower())
            if name not in _TAKEN and not is_off:
                unused.setdefault(section, []).append(key)
        outputs = unused.pop("output", [])
        tuning = "; ".join(f"{section}: {', '.join(names)}" for section, names in unused.items())
        notes = {
            "outputs that cubeflow does not give": ", ".join(outputs),
            "tuning that cubeflow does not need": tuning,
        }
        if outputs or tuning:
            log.info(
                "%s: %s", self.file, ". ".join(f"{what}: {names}" for what, names in notes.items() if names)
            )
        return settings

    def _files(self) -> dict[str, Any]:
        if self.is_on("input.invert"):
            raise SettingError(
                "input.invert is not needed, since every search writes absorption.ecsv: remove it"
            )
        if {"input.gain", "input.primaryBeam"} <= set(self.values):
            raise SettingError("input.gain and input.primaryBeam would both divide the cube: keep one")
        files = {ours: self.path(name) for name, ours in _FILES.items() if name in self.values}
        if "input.mask" in self.values and (
            self.is_on("scfind.enable", True) or self.is_on("threshold.enable")
        ):
            raise SettingError(
                "cubeflow either measures input.mask or searches, and does not add to a mask: "
                "remove it, or set scfind.enable and threshold.enable to false"
            )
        return files | ({"mask": self.path("input.mask")} if "input.mask" in self.values else {})

    def _areas(self) -> dict[str, Any]:
        areas: dict[str, Any] = {
            "flag": [self.path(n) for n in ("flag.cube", "flag.catalog") if n in self.values]
        }
        origin = np.zeros(6, int)
        if "input.region" in self.values:
            areas["region"] = (region := self._numbers("input.region", 6).ravel()).tolist()
            origin = region[::2].repeat(2)[:6]
        if "flag.region" in self.values:  # SoFiA counts these from the corner of its region
            areas["flag"] += (self._numbers("flag.region", 6) + origin).tolist()
        if "flag.catalog" in self.values:
            areas["flag_radius"] = (
                f"{self._numbers('flag.radius', 1)[0, 0] if 'flag.radius' in self.values else 5}pix"
            )
        return {name: value for name, value in areas.items() if value}

    @property
    def origin(self) -> list[int]:
        """The (z, y, x) from which SoFiA's catalogue would count pixels."""
        if self.is_on("parameter.offset") or "input.region" not in self.values:
            return [0, 0, 0]
        return list(self._numbers("input.region", 6)[0, 4::-2])

    @property
    def parts(self) -> list[str]:
        """What the `sofia` export is to write beside the catalogue."""
        return [
            part
            for part, names in _PARTS.items()
            if any(self.is_on(f"output.write{n}") for n in names.split())
        ]


def _values(lines: list[str]) -> dict[str, str]:
    """As in SoFiA, a line that begins with no letter or digit is a remark, and the last value stands."""
    values = {}
    for number, line in enumerate(lines, 1):
        if line[:1] == '"' and _LINE.match(line):  # a spreadsheet quotes a line that has commas
            line = line.rstrip(",;\t").strip('"')
        if not line[:1].isalnum():
            continue
        name, equals, value = (part.strip() for part in line.partition("#")[0].partition("="))
        if not equals:
            raise SettingError(f"line {number} is not NAME = VALUE: begin a remark with #")
        values[_SPELLINGS.get(name.lower(), name)] = value.strip("\"'“”‘’")
    return {name: value for name, value in values.items() if value}
