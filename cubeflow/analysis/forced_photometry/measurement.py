"""Measure a cube at given positions or through a given mask."""

import os
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

import astropy.units as u
import xarray as xr
from astropy.table import Table

from cubeflow.analysis.forced_photometry.limits import (
    STACK_WIDTHS,
    add_limits,
    displaced,
    mean_spectrum,
    means,
)
from cubeflow.analysis.forced_photometry.listed import PHOTOMETRY, measure_list, read_list
from cubeflow.analysis.scoring.saved_tables import SavedTables
from cubeflow.core.drawable import Drawable
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.core.options import options_in, with_keywords
from cubeflow.core.quantities import positive
from cubeflow.engine.clusters.local import scheduler
from cubeflow.engine.execute import progress_bars
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.positions import KMS
from cubeflow.radio.measure.options import BeamOptions
from cubeflow.radio.measure.table import build_catalog
from cubeflow.radio.options import NoiseOptions
from cubeflow.run.finders import ClusterOptions, FindOptions, ReadingOptions, domain_named
from cubeflow.run.folder.files import CATALOG
from cubeflow.run.folder.reopen import open_run
from cubeflow.run.noise import checked_noise
from cubeflow.run.result import Result
from cubeflow.run.settings import read_settings, reading
from cubeflow.transforms.given_masks import read_masks
from cubeflow.transforms.wavelets.undo import before_denoising

_CUBES = {"radio": "a radio cube", "optical": "an optical cube"}


class MeasureOptions(NoiseOptions, BeamOptions, ReadingOptions, ClusterOptions, total=False):
    """Those options of `find` that `measure` takes."""


@dataclass(frozen=True, repr=False)
class Measurement(SavedTables, Drawable):
    """The outcome of `measure`. `plot` draws the stacked spectrum.

    Attributes
    ----------
    summary : dict
        Counts of `sources` and of those `measured` and `detected`, and the `sigma` of the limits.
    catalog : astropy.table.Table
        A row for each of the list's, in its order, or for each source of the mask.
    stack : astropy.table.Table or None
        The mean spectrum: `velocity flux flux_err sources`.
    mean : astropy.table.Table or None
        For the flux, any HI mass and a control in blank sky: `mean`, `error`, `scatter_error` and `limit`.
    """

    summary: dict[str, Any]
    catalog: Table
    stack: Table | None = None
    mean: Table | None = None
    prefix: ClassVar[str] = "measure"

    def __repr__(self) -> str:
        return "<Measurement: {measured} of {sources} sources measured, {detected} detected>".format(
            **self.summary
        )

    @property
    def has_plot(self) -> bool:
        return self.stack is not None


@with_keywords(MeasureOptions)
def measure(
    cube: Any,
    positions: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    mask: Any = None,
    radius: Any = None,
    size: Any = None,
    width: Any = None,
    line: str | None = None,
    sigma: float = 3.0,
    stack: bool = False,
    split: bool = True,
    overwrite: bool = False,
    progress: bool = True,
    **options: Unpack[MeasureOptions],
) -> Measurement:
    """Measure fluxes at given positions or through a given mask, with upper limits.

    Parameters
    ----------
    cube : path or cube
    positions : path or table
        A run, or a list with `ra dec`, `l b` or `x y`,
        and `freq`, `wavelength`, `channel`, `velocity` or `redshift`.
    output : path, optional
        A folder for the tables. Without it, nothing is written.
    mask : path, cube, array or Result
        In place of `positions`; as for `read_masks`, or a run.
    radius : Quantity, str or float, optional
        Of a radio aperture, in arcsec. By default a row's `radius`, or what holds its `hi_size`, or one beam,
        which grows to hold a detected source.
    size : Quantity, str or float, optional
        An optical source's FWHM with the seeing, in arcsec. By default a row's `size`, or that of a point.
    width : Quantity, str or float, optional
        Of the window, in rest-frame km/s. By default a row's `width`, or what holds its `w20`, or 300,
        which grows likewise; 600 in an optical cube.
    line : str, optional
        The line that a redshift places in an optical cube, such as "Halpha", or its vacuum wavelength in Å.
    sigma : float
        A flux below this many errors is not `detected`, and gets a limit this many errors above it.
    stack : bool
        Also average the spectra and fluxes at the positions.
    split : bool
        As for `read_masks`.
    overwrite, progress, weights, gain, primary_beam, continuum, psf, workers, scheduler
        As for `find`.
    hdu, stokes, beam, seeing, rest_frequency, unit, cards
        As for `open_cube`.

    Returns
    -------
    Measurement

    Examples
    --------
    >>> import cubeflow
    >>> cube, _ = cubeflow.simulate_cube((128, 64, 64), [{"x": 30, "y": 20, "z": 64, "flux": 300}])
    >>> cubeflow.measure(cube, {"x": [30, 50], "y": [20, 45], "z": [64, 64]}).catalog["detected"].tolist()
    [True, False]
    """
    cube, positions, mask = (
        Location(each) if isinstance(each, str | os.PathLike) else each for each in (cube, positions, mask)
    )
    if (positions is None) == (mask is None):
        raise CubeflowError("give either a list of positions or a mask")
    listing = {"radius": radius, "size": size, "width": width, "line": line, "stack": stack or None}
    if mask is not None and (idle := [name for name, value in listing.items() if value is not None]):
        raise CubeflowError(f"{idle[0]} applies to a list of positions, and not to a mask")
    if unknown := sorted(set(options) - set(options_in(MeasureOptions))):
        raise CubeflowError(f"measure has no option {unknown[0]!r}")
    units = {"radius": u.arcsec, "size": u.arcsec, "width": KMS}
    sizes = {
        key: None if listing[key] is None else positive(listing[key], unit, key)
        for key, unit in units.items()
    }
    settings, sigma, source = read_settings(options), positive(sigma, u.one, "sigma"), cube
    cube = before_denoising(open_cube(source, **reading(settings)))
    if output is not None:
        Measurement.prepare(output, overwrite)
    geometry = Geometry.of(cube)
    kind = PHOTOMETRY[geometry.domain]
    if idle := [name for name in kind.foreign_options if {**listing, **options}.get(name) is not None]:
        raise CubeflowError(f"{idle[0]} does not apply to {_CUBES[geometry.domain]}")
    with scheduler(settings["workers"], False, settings["scheduler"]), progress_bars(progress):
        if mask is not None:
            masks = _masks(cube, mask, split, settings)
        else:
            listed = read_list(
                positions / CATALOG if _is_run(positions) else positions, geometry, line, **sizes
            )
        try:
            geometry.check()
            geometry.announce()
            cube = domain_named(geometry.domain).prepared(cube, settings)
            photometry = kind.of(cube, checked_noise(cube, geometry.domain, settings), settings)
        except CubeflowError as error:
            raise error.about(source) from None
        if mask is not None:
            catalog = photometry.in_masks(masks)
        else:
            catalog, spectra = measure_list(photometry, listed, STACK_WIDTHS * stack)
        catalog.meta.update(build_catalog([], catalog[:0], geometry, None).meta)
        stacked = []
        if stack:
            stacked.append(mean_spectrum(catalog, spectra, geometry, photometry.lags))
            stacked.append(
                means(catalog, measure_list(photometry, displaced(catalog, geometry), 1)[0], sigma)
            )
    add_limits(catalog, sigma)
    summary = {"sources": len(catalog), "measured": int(catalog["snr"].count()), "sigma": sigma}
    summary["detected"] = int(catalog["detected"].sum())
    result = Measurement(summary, catalog, *stacked)
    if output is not None:
        result.save(output, overwrite=overwrite)
    return result


def _is_run(source: Any) -> bool:
    return isinstance(source, Location) and (source / CATALOG).is_file()


def _masks(cube: xr.DataArray, mask: Any, split: bool, settings: FindOptions) -> Masks:
    if _is_run(mask):
        run = open_run(mask)
        mask = run if run.cube is not None else open_run(mask, cube)  # which must then be on the same voxels
    if isinstance(mask, Result):
        return read_masks(cube, mask.mask, split=False)
    return read_masks(cube, mask, split=split, cards=settings["cards"])
