"""The settings of a search, validated once for Python, the command line and settings files."""

import difflib
import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
)

from cubeflow.core.errors import CubeflowError
from cubeflow.io.storage.location import Location
from cubeflow.run.config import read_config

READING = ("hdu", "stokes", "beam", "seeing", "rest_frequency", "unit", "cards")
_LISA_ONLY = {"denoise_k", "null_model", "likelihood_threshold", "domains", "border"}
_SELFI_ONLY = {"false_alarm", "false_discovery", "axes", "posterior", "sources"}
_ARGUMENTS = {"cube", "output", "store", "marks", "overwrite", "progress", "config", "dry_run"}
_WHERE = {"workers", "scheduler", "tile"}  # these do not change the catalogue


def _split(value: Any) -> Any:
    parts = value.split(",") if isinstance(value, str) else value
    if hasattr(parts, "__len__") and len(parts) != 3:
        raise ValueError("it takes three sizes, Z,Y,X")
    return parts


def _locate(value: Any) -> Any:
    return Location(value) if isinstance(value, str | os.PathLike) else value


def _folder(value: Any) -> Any:
    if not isinstance(value, str | os.PathLike | None):
        raise ValueError("it takes a folder")
    return _locate(value)


_Companion = Annotated[Any, BeforeValidator(_locate)]


class Settings(BaseModel):
    """Every option of `find`; that function describes them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    method: Literal["auto", "matched", "lisa", "selfi"] = "auto"
    min_reliability: float = Field(0.5, ge=0, le=1)
    min_width: float | None = Field(None, gt=0)
    threshold: float = Field(4.3, ge=3.5, le=8)
    mask_clip: float = Field(3.5, ge=3)
    denoise_k: float = Field(5, ge=0)
    null_model: Any = None
    likelihood_threshold: float | None = Field(None, gt=0)
    domains: int | None = Field(None, ge=1)
    border: int = Field(0, ge=0)
    false_alarm: float | None = Field(None, gt=0, le=0.5)
    false_discovery: float | None = Field(None, gt=0, le=0.5)
    axes: Any = None
    posterior: Literal["lines", "paper"] = "lines"
    sources: _Companion = None
    continuum: bool = True
    networks: bool = True
    models: Annotated[Any, BeforeValidator(_folder)] = None
    weights: _Companion = None
    gain: _Companion = None
    primary_beam: _Companion = None
    tile: Annotated[tuple[PositiveInt, PositiveInt, PositiveInt], BeforeValidator(_split)] | None = None
    workers: int | None = Field(None, ge=1, le=1024)
    scheduler: _Companion = None
    hdu: int | str | None = None
    stokes: int | None = None
    beam: Any = None
    seeing: Any = None
    rest_frequency: Any = None
    unit: Any = None
    cards: dict[str, Any] | None = None

    @field_validator("min_reliability", "min_width", "denoise_k", "likelihood_threshold", mode="before")
    @classmethod
    def _not_a_switch(cls, value: Any) -> Any:
        if value is True:  # which would pass for 1
            raise ValueError("it takes a number")
        return value

    @classmethod
    def of(cls, options: dict[str, Any], config: str | os.PathLike[str] | None = None) -> Self:
        """From options that take precedence over those in a TOML file."""
        stored = {} if config is None else read_config(Location(config), cls.model_fields)
        try:
            settings = cls(**stored | options)
        except ValidationError as error:
            problem = error.errors()[0]
            name, text = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
            place = "" if name in options or config is None else f"{Location(config)}: "
            if problem["type"] == "extra_forbidden":
                raise CubeflowError(f"{place}there is no setting {name!r}; {_advice(name)}") from None
            if isinstance(cause := problem.get("ctx", {}).get("error"), CubeflowError):
                raise cause from None
            option = _option(name) if name in options else name
            raise CubeflowError(
                f"{place}{option} cannot be {(stored | options)[name]!r}: {text[0].lower()}{text[1:]}"
            ) from None
        for method, names in (("lisa", _LISA_ONLY), ("selfi", _SELFI_ONLY)):
            if settings.method != method and (idle := sorted(settings.model_fields_set & names)):
                raise CubeflowError(f"{_option(idle[0])} applies only with --method {method}")
        if settings.scheduler is not None and settings.workers is not None:
            raise CubeflowError("workers (--workers) counts threads here, so it does not go with --scheduler")
        return settings

    @property
    def science(self) -> dict[str, Any]:
        """Those that may change the catalogue."""
        return {name: value for name, value in self if name not in _WHERE}

    @property
    def reading(self) -> dict[str, Any]:
        """The arguments of `open_cube`."""
        return {name: getattr(self, name) for name in READING}


def _option(name: str) -> str:
    return f"{name} (--{name.replace('_', '-')})"


def _advice(name: str) -> str:
    """On a name that is no setting."""
    if name in _ARGUMENTS:
        return "give it to the command itself"
    known = list(Settings.model_fields)
    longer = [each for each in known if len(name) > 2 and name.lower() in each]
    if close := difflib.get_close_matches(name.lower(), known, 1, 0.8) or longer:
        return f"did you mean {' or '.join(close)}?"
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f"did you mean {close[0]}?" if close else "`cubeflow find --help` lists them"
