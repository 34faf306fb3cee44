"""What a search gives."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import xarray as xr
from astropy.table import Table

import cubeflow
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.core.sky_positions import need_columns
from cubeflow.io.storage.archive import Archive
from cubeflow.io.storage.location import Location
from cubeflow.optical.products.detection import OpticalDetection
from cubeflow.optical.products.source_images import Optical
from cubeflow.optical.selfi.saved_fit import SelfiFit
from cubeflow.radio.products.detection import Radio
from cubeflow.run.folder.files import APPLIED, CATALOG, LINES, MASKS, NOISE, ORIGIN, PEAKS, SELFI
from cubeflow.run.folder.origin import Origin
from cubeflow.run.marks import apply_marks
from cubeflow.transforms.labels import label_cube

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    peak_snr : array or None
        The signed signal-to-noise ratio of every peak of the search, the negative ones included.
    marks : astropy.table.Table or None
        Those that were applied, by `find` or `marked`.
    selfi : SelfiFit or None
        Of a search with ``method="selfi"``: the sampler's objects, its chains and its maps.
    """

    catalog: Table
    cube: Any
    noise: Any
    masks: Masks | None
    lines: Table | None = None
    folder: Location | None = None
    record: dict[str, Any] = field(default_factory=dict)
    absent: str = ""
    peak_snr: np.ndarray | None = None
    marks: Table | None = None
    selfi: SelfiFit | None = None

    def __post_init__(self) -> None:
        if self.peak_snr is None and self.masks is not None:
            object.__setattr__(self, "peak_snr", self.masks.peak_snr)

    def __repr__(self) -> str:
        where = "" if self.cube is None else f" in a cube of {self.cube.shape}"
        return f"<Result: {len(self.catalog)} sources{where}>"

    def _repr_html_(self) -> str:
        return str(cubeflow.as_html(self))

    @property
    def files(self) -> dict[str, Any]:
        """What a run's folder holds, by file name. Each has a `write(path)`."""
        files = {
            CATALOG: self.catalog,
            LINES: self.lines,
            APPLIED: self.marks,
            SELFI: self.selfi,
            MASKS: self.masks if self.masks is None else Archive(self.masks),
            NOISE: self.noise if self.noise is None else Archive(self.noise),
            PEAKS: None
            if self.lines is None or self.peak_snr is None
            else Archive(Table({"snr": self.peak_snr})),
            ORIGIN: self.cube if self.cube is None else Origin.of(self.cube),
        }
        return {name: content for name, content in files.items() if content is not None}

    @property
    def geometry(self) -> Geometry:
        """The cube's coordinates, beam and unit."""
        return Geometry.of(self.need_cube())

    def need_cube(self) -> xr.DataArray:
        """The cube, or an error that says why it is missing."""
        if self.cube is None:
            raise CubeflowError(
                f"this needs the cube, and {self.absent}. For a cube that is elsewhere, "
                "give --cube, or cube= to open_run"
            )
        return self.cube

    def need_masks(self) -> Masks:
        """The masks, or an error that says why there are none."""
        if self.lines is not None:
            raise CubeflowError("only a radio search makes masks, and moments or velocities from them")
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
        catalog, applied = apply_marks(self.catalog, marks, only_accepted, self.lines, self.marks)
        return replace(self, catalog=catalog, marks=applied).select(slice(None))

    def row_of(self, source: int | str) -> int:
        """The row of the source with this `id` or `name`."""
        key = "name" if isinstance(source, str) and not source.strip().isdecimal() else "id"
        need_columns(self.catalog, [key], "choosing sources")
        rows = np.flatnonzero(np.asarray(self.catalog[key]).astype(str) == str(source).strip())
        if len(rows) != 1:
            hint = "; ids count from 1" * (str(source) == "0")
            raise CubeflowError(f"{len(rows) or 'no'} sources have the {key} {source!r}{hint}")
        return int(rows[0])

    def cutter(self, velocity: bool = False, subtract: bool = False) -> Radio:
        """What makes a radio result's products."""
        masks = self.need_masks()
        return Radio.of(self.need_cube(), masks, self.noise, velocity, subtract)

    def optical(self, whole_band: bool = False) -> Optical:
        """What makes an optical result's products."""
        if self.lines is None or self.noise is None:
            raise CubeflowError("this needs the noise model, and the run kept none: run `find` again")
        return Optical(self.need_cube(), self.noise, self.lines, whole_band)

    def source(self, source: int | str, *, velocity: bool = False, subtract: bool = False) -> Any:
        """One source's cubelet, maps and spectrum. This reads its part of the cube.

        Parameters
        ----------
        source : int or str
            Its `id` or its `name`.
        velocity, subtract : bool
            As for `write_products`.

        Returns
        -------
        Detection or OpticalDetection
        """
        catalog = self.catalog[[self.row_of(source)]]
        if self.lines is None or velocity or subtract:
            return self.cutter(velocity, subtract).source(catalog)
        ((products,),) = (optical := self.optical()).batches(catalog)
        return OpticalDetection(catalog[0], optical, products)

    def moments(self, *, velocity: bool = False, subtract: bool = False) -> xr.Dataset:
        """Maps of the whole field through the masks: `moment0`, its error, `moment1` and `moment2`.

        The options are as for `write_products`.
        """
        return self.cutter(velocity, subtract).moments(self.catalog)

    def plot(self, path: Any = None) -> "Figure":
        """Draw the sources on the sky, the noise spectrum, and positive against negative peaks.

        With `path`, the figure is also saved there.
        """
        return cubeflow.plot_result(self, path)
