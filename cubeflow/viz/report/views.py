"""The views of a result's sources, whichever of its cubes they lie in."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_positions import need_columns
from cubeflow.io.sky_image import SkyImage
from cubeflow.run.result import Result
from cubeflow.viz.report.optical_views import OpticalViews
from cubeflow.viz.report.packing import Detail
from cubeflow.viz.report.radio_views import RadioViews

TABLES = ("catalog", "absorption")  # the report's rows are theirs, in this order


class CubeViews(Protocol):
    """What the report needs of a domain. Making one fails if the run lacks what pictures are cut with."""

    def __init__(self, result: Result, image: SkyImage | None) -> None: ...

    def field(self) -> np.ndarray:
        """The whole field from 0 to 1, binned by `sky_factor`."""

    def views(self, table: Table, detail: Detail, is_absorption: bool) -> list[str]:
        """The packed view of each row."""


_DOMAINS: dict[str, type[CubeViews]] = {"radio": RadioViews, "optical": OpticalViews}


def tables_of(result: Result) -> list[Table]:
    """The catalogue, and any absorption lines."""
    need_columns(result.catalog, ("id", "name"), "a report")
    return [table for name in TABLES if (table := getattr(result, name)) is not None]


class Views:
    """Cuts views by the report's row.

    Attributes
    ----------
    cubes : list of (Result, CubeViews)
        Each cube that can be read.
    warning : str
        Why some sources have no pictures; empty if all have.
    """

    def __init__(self, result: Result, image: Any = None) -> None:
        image = None if image is None else SkyImage.open(image)
        if image is not None and result.cube is not None and not result.geometry.wcs.has_celestial:
            raise CubeflowError("an image needs a cube with sky coordinates")
        self.cubes: list[tuple[Result, CubeViews]] = []
        self.warning = ""
        try:
            for part in result.by_cube:
                self.cubes.append((part, _DOMAINS[part.domain](part, image)))
        except CubeflowError as error:
            self.warning = f"no pictures: {error}"
        homes = {
            (kind, number): (cube, kind, row)
            for cube, (part, _) in enumerate(self.cubes)
            for kind, table in enumerate(tables_of(part))
            for row, number in enumerate(table["id"].tolist())
        }
        tables = enumerate(tables_of(result))
        self._homes = [homes.get((kind, number)) for kind, table in tables for number in table["id"].tolist()]

    def __len__(self) -> int:
        return len(self._homes)

    def of(self, rows: Sequence[int], detail: Detail) -> list[str | None]:
        """The packed view of each row; None if its cube cannot be read."""
        wanted, found = defaultdict(list), dict[Any, str]()
        for home in filter(None, (self._homes[row] for row in rows)):
            wanted[home[:2]].append(home)
        for (cube, kind), homes in wanted.items():
            part, views = self.cubes[cube]
            table = tables_of(part)[kind][[row for *_, row in homes]]
            found.update(zip(homes, views.views(table, detail, TABLES[kind] == "absorption"), strict=True))
        return [found.get(self._homes[row]) for row in rows]

    def model(self, row: int, redshift: float, detail: Detail) -> str | None:
        """An optical source's model spectrum at any redshift, packed."""
        if (home := self._homes[row]) is None:
            return None
        part, views = self.cubes[home[0]]
        return (
            views.model(part.catalog[[home[2]]], redshift, detail)
            if isinstance(views, OpticalViews)
            else None
        )
