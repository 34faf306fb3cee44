"""What a search gives."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from astropy.table import Table

import cubeflow
from cubeflow.io.arrays import Archive
from cubeflow.model.errors import CubeflowError
from cubeflow.model.geometry import Geometry
from cubeflow.model.masks import Masks
from cubeflow.model.noise import Noise
from cubeflow.ops.labels import label_cube
from cubeflow.pipelines.detection import Detection, Radio
from cubeflow.pipelines.folder import CATALOG
from cubeflow.pipelines.marks import apply_marks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LINES, MASKS, NOISE = "lines.ecsv", "masks.npz", "noise.npz"


@dataclass(frozen=True, repr=False)
class Result:
    """The outcome of `find`, or a saved run from `open_run`.

    Attributes
    ----------
    catalog : astropy.table.Table
        One row for each source, with units and errors.
    cube : xarray.DataArray
        The cube that was searched, lazy. None for a saved run whose cube cannot be found.
    noise : Noise or OpticalNoise
    masks : Masks or None
        Of a radio cube. The source with `id` n has the n-th mask, also after `select`.
    lines : astropy.table.Table or None
        Of an optical cube: one row for each emission line.
    folder, record
        Of a saved run: where it is, and its `run.json`.
    absent : str
        Why `cube` is None.
    """

    catalog: Table
    cube: Any
    noise: Any
    masks: Masks | None
    lines: Table | None = None
    folder: Path | None = None
    record: dict[str, Any] = field(default_factory=dict)
    absent: str = ""

    def __repr__(self) -> str:
        where = "" if self.cube is None else f" in a cube of {self.cube.shape}"
        return f"<Result: {len(self.catalog)} sources{where}>"

    def _repr_html_(self) -> str:
        return str(cubeflow.as_html(self))

    @property
    def files(self) -> dict[str, Any]:
        """What a run's folder holds, by file name. Each has a `write(path)`."""
        archives = {MASKS: self.masks, NOISE: self.noise if isinstance(self.noise, Noise) else None}
        files = {CATALOG: self.catalog} | ({} if self.lines is None else {LINES: self.lines})
        return files | {name: Archive(content) for name, content in archives.items() if content is not None}

    @property
    def geometry(self) -> Geometry:
        """The cube's coordinates, beam and unit."""
        return Geometry.of(self.need_cube())

    def need_cube(self) -> xr.DataArray:
        """The cube, or an error that says why it is missing."""
        if self.cube is None:
            raise CubeflowError(f"this needs the cube, and {self.absent}: give --cube, or cube= to open_run")
        return self.cube

    def need_masks(self) -> Masks:
        """The masks, or an error that says why there are none."""
        if self.lines is not None:
            raise CubeflowError("only a radio search makes masks")
        if self.masks is None or self.noise is None:
            raise CubeflowError("this needs masks, and the run kept none: run `find` again")
        return self.masks

    @property
    def mask(self) -> xr.DataArray:
        """A lazy cube that holds each source's `id` within its mask, and 0 elsewhere."""
        masks = self.need_masks()
        return label_cube(self.need_cube(), masks, self.catalog["id"])

    def select(self, rows: Any) -> Self:
        """The same result with only `catalog[rows]`. Sources keep their `id`."""
        catalog = self.catalog[[rows] if isinstance(rows, int | np.integer) else rows]
        lines = None if self.lines is None else self.lines[np.isin(self.lines["source"], catalog["id"])]
        return replace(self, catalog=catalog, lines=lines)

    def marked(self, marks: Any, *, only_accepted: bool = False) -> Self:
        """Without the sources that were rejected in a report, and with a column `mark`.

        Parameters
        ----------
        marks : path or astropy.table.Table
            As a report saves them. They apply by position, so they may come from another search.
        only_accepted : bool
            Leave out unmarked sources too.
        """
        return replace(self, catalog=apply_marks(self.catalog, marks, only_accepted)).select(slice(None))

    def row_of(self, source: int | str) -> int:
        """The row of the source with this `id` or `name`."""
        key = "name" if isinstance(source, str) and not source.strip().isdecimal() else "id"
        rows = np.flatnonzero(np.asarray(self.catalog[key]).astype(str) == str(source).strip())
        if len(rows) != 1:
            hint = "; ids count from 1" * (str(source) == "0")
            raise CubeflowError(f"{len(rows) or 'no'} sources have the {key} {source!r}{hint}")
        return int(rows[0])

    def cutter(self, velocity: bool = False) -> Radio:
        """What makes this result's products."""
        masks = self.need_masks()
        return Radio.of(self.need_cube(), masks, self.noise, velocity)

    def source(self, source: int | str, *, velocity: bool = False) -> Detection:
        """One source's cubelet, maps, spectrum and slices. This reads its part of the cube.

        Parameters
        ----------
        source : int or str
            Its `id` or its `name`.
        velocity : bool
            Use optical velocities in km/s, in place of the cube's own spectral axis.
        """
        return self.cutter(velocity).source(self.select(self.row_of(source)).catalog)

    def moments(self, *, velocity: bool = False) -> xr.Dataset:
        """Maps of the whole field through the masks: `moment0`, its error, `moment1` and `moment2`.

        `velocity` is as for `source`.
        """
        return self.cutter(velocity).moments(self.catalog)

    def plot(self, path: Any = None) -> "Figure":
        """Draw the sources on the sky, the noise spectrum, and positive against negative peaks.

        With `path`, the figure is also saved there.
        """
        return cubeflow.plot_result(self, path)
