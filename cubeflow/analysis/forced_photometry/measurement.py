"""Measure a cube at given positions or through a given mask."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Unpack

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
from cubeflow.analysis.forced_photometry.objects import ObjectList, names_no_line
from cubeflow.analysis.forced_photometry.outcome import Measurement
from cubeflow.analysis.line_transfer import as_line, masks_in_line
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.core.masks import Masks
from cubeflow.core.options import options_in, with_keywords
from cubeflow.core.quantities import positive
from cubeflow.detection.photometry import Photometry
from cubeflow.engine.clusters.local import scheduler
from cubeflow.engine.execute import progress_bars
from cubeflow.io.cube import open_cube
from cubeflow.io.storage.location import Location
from cubeflow.io.tables.positions import KMS, as_table
from cubeflow.optical.measure.known_objects import Objects
from cubeflow.optical.measure.tuning import SEGMENTS
from cubeflow.optical.redshift.options import RedshiftOptions
from cubeflow.optical.redshift.user_prior import read_prior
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

__all__ = ["MeasureOptions", "Measurement", "measure"]
_CUBES = {"radio": "a radio cube", "optical": "an optical cube"}


class MeasureOptions(RedshiftOptions, NoiseOptions, BeamOptions, ReadingOptions, ClusterOptions, total=False):
    """Those options of `find` that `measure` takes."""


@with_keywords(MeasureOptions)
def measure(
    cube: Any,
    positions: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    mask: Any = None,
    segmentation: Any = None,
    image: Any = None,
    image_fwhm: Any = None,
    spectra: bool = False,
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

    In an optical cube, a list that places no single line stands for objects. Their spectra are then extracted
    together, and each gets a redshift, a kind and its lines.

    Parameters
    ----------
    cube : path or cube
    positions : path, table or Result
        A run, or a list with `ra dec`, `l b` or `x y`,
        and `freq`, `wavelength`, `channel`, `velocity` or `redshift`. Optical objects need only their places,
        and may have a `redshift`, a `kind` and a `size`.
    output : path, optional
        A folder for the tables. Without it, nothing is written.
    mask : path, cube, array or Result
        In place of `positions`; as for `read_masks`, or a run.
    segmentation, image : path, HDU, or (array, header or WCS)
        In place of `positions` for an optical cube: a map of labels and a sharper image, such as HST's, which
        give the objects' shapes. `positions` may then give redshifts by `id`.
    image_fwhm : Quantity, str or float, optional
        Of a star in that image, in arcsec; by default 0.1.
    spectra : bool
        Take a list for optical objects although it places lines, as a run's catalogue does.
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
        With a radio run as `mask`, the line to which its masks move, such as "13CO(2-1)", on any grid.
    sigma : float
        A flux below this many errors is not `detected`, and gets a limit this many errors above it.
    stack : bool
        Also average the spectra and fluxes at the positions.
    split : bool
        As for `read_masks`.
    redshift_range, line_list
        As for `find`, for optical objects. Only the lines of the list are reported.
    overwrite, progress, weights, noise_cube, gain, primary_beam, continuum, psf, workers, scheduler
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
    for_lines = {"radius": radius, "width": width, "line": line, "stack": stack or None}
    for_objects: dict[str, Any] = {name: options.get(name) for name in options_in(RedshiftOptions)}
    for_objects |= {"segmentation": segmentation, "spectra": spectra or None}
    if unknown := sorted(set(options) - set(options_in(MeasureOptions))):
        raise CubeflowError(f"measure has no option {unknown[0]!r}")
    if (positions is None and segmentation is None) == (mask is None):
        raise CubeflowError("give either a list of positions or a mask, or a segmentation map with its image")
    if (segmentation is None) != (image is None) or (image is None and image_fwhm is not None):
        raise CubeflowError("segmentation and image go together: the image gives each label its shape")
    if mask is not None:
        _refuse(
            for_lines | for_objects | {"size": size, "line": None},
            "applies to a list of positions, and not to a mask",
        )
    lengths = {"radius": (radius, u.arcsec), "size": (size, u.arcsec), "width": (width, KMS)}
    sizes = {key: None if v is None else positive(v, unit, key) for key, (v, unit) in lengths.items()}
    settings = read_settings({name: value for name, value in options.items() if name not in for_objects})
    sigma, source = positive(sigma, u.one, "sigma"), cube
    cube = before_denoising(open_cube(source, **reading(settings)))
    if output is not None:
        Measurement.prepare(output, overwrite)
    geometry = Geometry.of(cube)
    kind, elsewhere = PHOTOMETRY[geometry.domain], f"does not apply to {_CUBES[geometry.domain]}"
    given = {**for_lines, **options, "line": line if mask is None else None}
    _refuse({name: given.get(name) for name in kind.foreign_options}, elsewhere)
    _refuse({} if geometry.is_optical else for_objects, elsewhere)
    positions = positions.catalog if isinstance(positions, Result) else positions
    positions = positions / CATALOG if _is_run(positions) else positions
    table, objects = None if positions is None else as_table(positions), None
    with scheduler(settings["workers"], False, settings["scheduler"]), progress_bars(progress):
        if mask is not None:
            masks = _masks(cube, mask, split, settings, line)
        elif segmentation is not None:
            _refuse(for_lines | {"size": size}, "does not apply to a segmentation map")
            fwhm = positive(SEGMENTS.image_fwhm if image_fwhm is None else image_fwhm, u.arcsec, "image_fwhm")
            objects = ObjectList.of_segments(
                (segmentation, image), fwhm, table, geometry, read_prior(options)
            )
        elif geometry.is_optical and (spectra or names_no_line(table, line)):
            _refuse(for_lines, "needs a list of single lines: give wavelengths, or redshifts and --line")
            prior = read_prior(options)
            with _about(positions):
                objects = ObjectList.of_list(table, geometry, sizes["size"], prior)
        else:
            _refuse(for_objects, "applies to objects, and this list places single lines: give --spectra")
            with _about(positions):
                listed = read_list(table, geometry, line, **sizes)
        with _about(source):
            geometry.check()
            geometry.announce()
            cube = domain_named(geometry.domain).prepared(cube, settings)
            photometry = kind.of(cube, checked_noise(cube, geometry.domain, settings), settings)
        if objects is not None:
            result = _of_objects(objects.measured(cube, photometry.noise, sigma, progress), sigma)
        elif mask is not None:
            result = _of_fluxes(photometry, photometry.in_masks(masks), None, sigma)
            result = result if line is None else replace(result, catalog=as_line(result.catalog, line))
        else:
            catalog, cut = measure_list(photometry, listed, STACK_WIDTHS * stack)
            result = _of_fluxes(photometry, catalog, cut if stack else None, sigma)
    if output is not None:
        result.save(output, overwrite=overwrite)
    return result


def _refuse(given: dict[str, Any], why: str) -> None:
    if idle := [name for name, value in given.items() if value is not None]:
        raise CubeflowError(f"{idle[0]} {why}")


@contextmanager
def _about(source: Any) -> Iterator[None]:
    try:
        yield
    except CubeflowError as error:
        raise error.about(source) from None


def _of_objects(objects: Objects, sigma: float) -> Measurement:
    catalog = objects.catalog
    summary = {"sources": len(catalog), "measured": int(catalog["continuum_snr"].count()), "sigma": sigma}
    summary |= {
        "detected": int((catalog["n_lines"] > 0).sum()),
        "redshifts": int(catalog["redshift"].count()),
    }
    return Measurement(summary, catalog, lines=objects.lines, spectra=objects.spectra)


def _of_fluxes(photometry: Photometry, catalog: Table, spectra: Any, sigma: float) -> Measurement:
    """With limits, and with a stack if the `spectra` are given."""
    geometry, stack, mean = photometry.geometry, None, None
    catalog.meta.update(build_catalog([], catalog[:0], geometry, None).meta)
    if spectra is not None:
        stack = mean_spectrum(catalog, spectra, geometry, photometry.lags)
        mean = means(catalog, measure_list(photometry, displaced(catalog, geometry), 1)[0], sigma)
    add_limits(catalog, sigma)
    summary = {"sources": len(catalog), "measured": int(catalog["snr"].count()), "sigma": sigma}
    return Measurement(summary | {"detected": int(catalog["detected"].sum())}, catalog, stack, mean)


def _is_run(source: Any) -> bool:
    return isinstance(source, Location) and (source / CATALOG).is_file()


def _masks(cube: xr.DataArray, mask: Any, split: bool, settings: FindOptions, line: Any) -> Masks:
    if line is not None:
        return masks_in_line(open_run(mask) if _is_run(mask) else mask, Geometry.of(cube), line)
    if _is_run(mask):
        run = open_run(mask)
        mask = run if run.cube is not None else open_run(mask, cube)  # which must then be on the same voxels
    if isinstance(mask, Result):
        return read_masks(cube, mask.mask, split=False)
    return read_masks(cube, mask, split=split, cards=settings["cards"])
