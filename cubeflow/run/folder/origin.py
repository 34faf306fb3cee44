"""The file behind a cube that was opened before it was searched, so that its run can find it again."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import xarray as xr

from cubeflow.core.cube import cards_of
from cubeflow.core.header.cards import is_read, parse_header
from cubeflow.core.seeing import OVERRIDE
from cubeflow.engine.graph import Voxels
from cubeflow.io.fits.reader import FitsReader
from cubeflow.io.zarr.store import StoreReader
from cubeflow.run.folder import files as folder

FORMAT_VERSION = 1


def header_settings(cube: xr.DataArray) -> dict[str, Any]:
    """The overrides that give a file this cube's header."""
    header = parse_header(cards_of(cube))
    cards = {key: v for key in filter(is_read, header) if isinstance(v := header[key], str | int | float)}
    return {"cards": cards | {"BUNIT": cube.attrs.get("units", "")}, "seeing": header.get(OVERRIDE)}


@dataclass(frozen=True)
class Origin:
    """An `input` and the `settings` that open it, as in a run's record."""

    record: dict[str, Any]

    @classmethod
    def of(cls, cube: xr.DataArray) -> Self | None:
        """None unless the cube's voxels are a file's or a store's, all of them and unchanged."""
        if not isinstance(source := Voxels.of(cube.data).reader, FitsReader | StoreReader):
            return None
        settings = header_settings(cube)
        if isinstance(source, FitsReader):
            settings |= {"hdu": source.index, "stokes": max(source.plane)}
        return cls(
            {"format_version": FORMAT_VERSION, "input": folder.identify(source.path), "settings": settings}
        )

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(self.record, indent=2) + "\n", encoding="utf-8")
