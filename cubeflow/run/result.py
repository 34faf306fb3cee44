"""What a search gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from astropy.table import Table

from cubeflow.core.drawable import Displayed
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.core.pixel_columns import shifted
from cubeflow.core.sky_positions import need_columns
from cubeflow.io.storage.archive import Archive
from cubeflow.io.storage.location import Location
from cubeflow.optical.products.detection import OpticalDetection
from cubeflow.optical.products.source_images import OpticalProductMaker
from cubeflow.optical.resolved.masks import LineMasks
from cubeflow.optical.selfi.saved_fit import SelfiFit
from cubeflow.radio.products.detection import Detection
from cubeflow.radio.products.maker import RadioProductMaker
from cubeflow.run.folder.files import (
    ABSORPTION,
    APPLIED,
    CATALOG,
    LINE_MASKS,
    LINES,
    MASKS,
    NOISE,
    ORIGIN,
    PARTS,
    PEAKS,
    SELECTION,
    SELFI,
)
from cubeflow.run.folder.origin import Origin
from cubeflow.run.marks import marked
from cubeflow.run.region.selection import Selection
from cubeflow.transforms.labels import label_cube


@dataclass(frozen=True, repr=False)
class Result(Displayed):
    """The outcome of `find`, or a saved run from `open_run`: a `RadioResult` or an `OpticalResult`.

    `plot` draws the sources on the sky, the noise spectrum, and positive against negative peaks.

    Attributes
    ----------
    domain : str
        "radio" or "optical".
    catalog : astropy.table.Table
        One row for each source, with units and errors.
    cube : xarray.DataArray
        The cube that was searched, lazy. None for a saved run whose cube cannot be found.
    noise : Noise or OpticalNoise
    masks : Masks or None
        Of a radio cube. The source with `id` n has the n-th mask, also after `select`.
    lines : astropy.table.Table or None
        Of an optical cube: one row for each emission line.
    absorption : astropy.table.Table or None
        Of a radio cube: one row for each absorption line.
    parts : astropy.table.Table or None
        Of an optical cube: the knots of its resolved sources, each with its `source`.
    line_masks : LineMasks or None
        Of an optical cube: a mask for each line of its resolved sources.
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
    start : (z, y, x)
        Where `cube` begins in the whole cube, if a `region` was searched. Tables count the whole's pixels.
    selection, origin
        For a region or flags: which voxels were searched, and the file of the whole cube.
    runs : dict or None
        Of a joint catalogue, which has no `cube`: what opens each cube's run, by name. See `by_cube`.
    """

    domain: ClassVar[str]
    _detection: ClassVar[type]
    catalog: Table
    cube: Any = None
    noise: Any = None
    masks: Masks | None = None
    lines: Table | None = None
    folder: Location | None = None
    record: dict[str, Any] = field(default_factory=dict)
    absent: str = ""
    peak_snr: np.ndarray | None = None
    marks: Table | None = None
    selfi: SelfiFit | None = None
    absorption: Table | None = None
    parts: Table | None = None
    line_masks: LineMasks | None = None
    start: tuple[int, ...] = (0, 0, 0)
    selection: Selection | None = None
    origin: Origin | None = None
    runs: "Mapping[str, Callable[[], Result]] | None" = None

    def __repr__(self) -> str:
        where = "" if self.cube is None else f" in a cube of {self.cube.shape}"
        where += "" if self.runs is None else f" from {len(self.runs)} run{'s' * (len(self.runs) > 1)}"
        return f"<Result: {len(self.catalog)} sources{where}>"

    @property
    def tables(self) -> dict[str, Table]:
        """The `catalog`, and any `lines`."""
        return {name: table for name in ("catalog", "lines") if (table := getattr(self, name)) is not None}

    @property
    def by_cube(self) -> "list[Result]":
        """A result for each cube that holds any rows. They keep their `id`, and count its `cube`'s pixels."""
        if self.runs is None:
            return [self.starting_at((0, 0, 0))]
        from cubeflow.run.joint.shares import shares_of

        return shares_of(self, self.runs)

    def starting_at(self, start: tuple[int, ...]) -> Self:
        """With the pixels in its tables counted so that the first voxel of `cube` is at (z, y, x)."""
        if start == self.start:
            return self
        offset = [new - old for new, old in zip(start, self.start, strict=True)]
        tables = {name: each for name, each in vars(self).items() if isinstance(each, Table)}
        moved: dict[str, Any] = {name: shifted(table, offset) for name, table in tables.items()}
        return replace(self, start=start, **moved)

    @property
    def files(self) -> dict[str, Any]:
        """What a run's folder holds, by file name. Each has a `write(path)`."""
        files = {
            CATALOG: self.catalog,
            LINES: self.lines,
            ABSORPTION: self.absorption,
            PARTS: self.parts,
            LINE_MASKS: self.line_masks if self.line_masks is None else Archive(self.line_masks),
            APPLIED: self.marks,
            SELFI: self.selfi,
            MASKS: self.masks if self.masks is None else Archive(self.masks),
            NOISE: self.noise if self.noise is None else Archive(self.noise),
            ORIGIN: self.origin or (self.cube if self.cube is None else Origin.of(self.cube)),
            SELECTION: self.selection if self.selection is None else Archive(self.selection),
        }
        return {name: content for name, content in files.items() if content is not None}

    @property
    def geometry(self) -> Geometry:
        """The cube's coordinates, beam and unit."""
        return Geometry.of(self.need_cube())

    def need_cube(self) -> xr.DataArray:
        """The cube, or an error that says why it is missing."""
        if self.runs is not None:
            raise CubeflowError(
                "this needs one cube, and the result joins several: use each of its `by_cube`"
            )
        if self.cube is None:
            raise CubeflowError(
                f"this needs the cube, and {self.absent}. For a cube that is elsewhere, "
                "give --cube, or cube= to open_run"
            )
        return self.cube

    def need_masks(self) -> Masks:
        """The masks, or an error that says why there are none."""
        raise CubeflowError(
            "only a radio search has these; an optical source has its maps in source(id).moments"
        )

    @property
    def mask(self) -> xr.DataArray:
        """A lazy cube that holds each source's `id` within its mask, and 0 elsewhere."""
        masks = self.need_masks()
        return label_cube(self.need_cube(), masks, self.catalog["id"])

    def select(self, rows: Any) -> Self:
        """The same result with only `catalog[rows]`. Sources keep their `id`."""
        catalog = self.catalog[[rows] if isinstance(rows, int | np.integer) else rows]
        return replace(self, catalog=catalog)

    def marked(self, marks: Any, *, only_accepted: bool = False) -> Self:
        """Without the sources that were rejected in a report, and with a column `mark`.

        Redshifts, confidences and comments in the marks are applied too, and rejected absorption lines
        are left out.

        Parameters
        ----------
        marks : path or astropy.table.Table
            As a report saves them. They apply by position, so they may come from another search.
        only_accepted : bool
            Leave out unmarked sources too.
        """
        return marked(self, marks, only_accepted)

    def row_of(self, source: int | str) -> int:
        """The row of the source with this `id` or `name`."""
        key = "name" if isinstance(source, str) and not source.strip().isdecimal() else "id"
        need_columns(self.catalog, [key], "choosing sources")
        rows = np.flatnonzero(np.asarray(self.catalog[key]).astype(str) == str(source).strip())
        if len(rows) != 1:
            hint = "; ids count from 1" * (str(source) == "0")
            raise CubeflowError(f"{len(rows) or 'no'} sources have the {key} {source!r}{hint}")
        return int(rows[0])

    def product_maker(
        self, *, velocity: bool | None = None, subtract: bool = False, whole_band: bool = False
    ) -> Any:
        """What cuts the sources' products from the cube. The options are as for `write_products`."""
        raise NotImplementedError

    def separated(self) -> dict[str, xr.DataArray]:
        """Of a radio search: the `cleaned` cube that it saw, and the `background` that it took out, lazy."""
        from cubeflow.radio.background.cubes import background, subtract_background

        cube = self.need_cube()
        return {"cleaned": subtract_background(cube, self.noise), "background": background(cube, self.noise)}

    def source(self, source: int | str, *, velocity: bool | None = None, subtract: bool = False) -> Any:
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
        (part,) = self.select(self.row_of(source)).by_cube
        maker = part.product_maker(velocity=velocity, subtract=subtract)
        return part._detection(part.catalog[0], maker, maker.cut(part.catalog))

    def moments(self, *, velocity: bool | None = None, subtract: bool = False) -> xr.Dataset:
        """Maps of the whole field through the masks: the moments, their errors, and more.

        The options are as for `write_products`.
        """
        self.need_masks()
        return self.product_maker(velocity=velocity, subtract=subtract).moments(self.by_cube[0].catalog)


@dataclass(frozen=True, repr=False)
class RadioResult(Result):
    """The `Result` of a radio cube, whose sources have masks."""

    domain, _detection = "radio", Detection

    def __post_init__(self) -> None:
        if self.peak_snr is None and self.masks is not None:
            object.__setattr__(self, "peak_snr", self.masks.peak_snr)

    def need_masks(self) -> Masks:
        if self.runs is not None:
            self.need_cube()
        if self.masks is None or self.noise is None:
            raise CubeflowError("this needs masks, and the run kept none: run `find` again")
        return self.masks

    def product_maker(
        self, *, velocity: bool | None = None, subtract: bool = False, whole_band: bool = False
    ) -> RadioProductMaker:
        if whole_band:
            raise CubeflowError("whole_band (--whole-band) applies only to optical runs")
        masks = self.need_masks()
        return RadioProductMaker.of(self.need_cube(), masks, self.noise, velocity, subtract)


class OpticalResult(Result):
    """The `Result` of an optical cube, whose sources have emission lines."""

    domain, _detection = "optical", OpticalDetection

    @property
    def files(self) -> dict[str, Any]:
        return super().files | (
            {} if self.peak_snr is None else {PEAKS: Archive(Table({"snr": self.peak_snr}))}
        )

    def select(self, rows: Any) -> Self:
        result = super().select(rows)
        for name in ("lines", "parts"):
            if (table := getattr(self, name)) is not None:
                result = replace(result, **{name: table[np.isin(table["source"], result.catalog["id"])]})
        return result

    def product_maker(
        self, *, velocity: bool | None = None, subtract: bool = False, whole_band: bool = False
    ) -> OpticalProductMaker:
        if velocity or subtract:
            self.need_masks()
        if self.lines is None or self.noise is None:
            raise CubeflowError("this needs lines and a noise model, and the run lacks one: run `find` again")
        return OpticalProductMaker(self.need_cube(), self.noise, self.lines, whole_band, self.line_masks)

    @property
    def mask(self) -> xr.DataArray:
        """A lazy cube that holds each resolved source's `id` in the masks of its lines, and 0 elsewhere."""
        return self.product_maker().masked.labels(self.catalog["id"])

    def separated(self) -> dict[str, xr.DataArray]:
        """The `cleaned` cube, without its continuum, its sky residuals, and its stars and quasars; lazy."""
        return {"cleaned": self.product_maker().masked.cleaned()}


RESULTS: dict[str, type[Result]] = {"radio": RadioResult, "optical": OpticalResult}


def kind_of(catalog: Table) -> type[Result]:
    """The kind of result that a saved catalogue came from."""
    return OpticalResult if "n_lines" in catalog.colnames else RadioResult
