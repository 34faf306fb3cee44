"""The settings of a search, validated once for Python, the command line and settings files."""

import difflib
import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, ValidationError

from cubeflow.io.location import Location
from cubeflow.model.errors import CubeflowError

READING = ("hdu", "stokes", "beam", "seeing", "rest_frequency", "unit", "cards")
_LISA_ONLY = {"denoise_k", "null_model", "likelihood_threshold", "domains", "border"}
_SELFI_ONLY = {"false_alarm", "false_discovery", "axes", "posterior", "sources"}
_PATHS = ("weights", "gain", "primary_beam", "models", "sources")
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
    sources: Any = None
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

    @classmethod
    def of(cls, options: dict[str, Any], config: str | os.PathLike[str] | None = None) -> Self:
        """From options that take precedence over those in a TOML file."""
        stored = {} if config is None else _read(Location(config))
        try:
            settings = cls(**stored | options)
        except ValidationError as error:
            problem = error.errors()[0]
            name, text = str(problem["loc"][0]), problem["msg"].removeprefix("Value error, ")
            place = "" if name in options or config is None else f"{Location(config)}: "
            if problem["type"] == "extra_forbidden":
                close = "".join(
                    f"; did you mean {n}?" for n in difflib.get_close_matches(name, cls.model_fields, 1)
                )
                raise CubeflowError(f"{place}there is no setting {name!r}{close}") from None
            if isinstance(cause := problem.get("ctx", {}).get("error"), CubeflowError):
                raise cause from None
            option = f"{name} (--{name.replace('_', '-')})" if name in options else name
            raise CubeflowError(
                f"{place}{option} cannot be {(stored | options)[name]!r}: {text[0].lower()}{text[1:]}"
            ) from None
        for method, names in (("lisa", _LISA_ONLY), ("selfi", _SELFI_ONLY)):
            if settings.method != method and (idle := sorted(settings.model_fields_set & names)):
                option = f"{idle[0]} (--{idle[0].replace('_', '-')})"
                raise CubeflowError(f"{option} applies only with --method {method}")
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


def _read(path: Location) -> dict[str, Any]:
    try:
        stored = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise CubeflowError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise CubeflowError(f"{path}: a settings file must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise CubeflowError(f"{path}: not valid TOML: {error}") from None
    stored = {name.replace("-", "_"): value for name, value in stored.items()}
    return stored | {name: _beside(path, str(stored[name])) for name in _PATHS if name in stored}


def _beside(file: Location, name: str) -> str:
    """A path in a settings file is relative to that file."""
    if "://" in name or name.startswith(("/", "~")):
        return name
    return str(Path(file).parent / name) if file.is_local else f"{file.url.rpartition('/')[0]}/{name}"
