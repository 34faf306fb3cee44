"""From any finder's lines to objects, redshifts and fluxes."""

from typing import Any

import numpy as np
import xarray as xr
from astropy.table import Table
from scipy import special

from cubeflow.core.cube import as_cube
from cubeflow.core.errors import CubeflowError
from cubeflow.core.geometry import Geometry
from cubeflow.optical.cleaning.clean import check_noise
from cubeflow.optical.cleaning.star_subtraction import without_stars
from cubeflow.optical.matched.continuum_sources import find_continuum_sources, line_rate
from cubeflow.optical.matched.line_bank import Scatter
from cubeflow.optical.measure.crowd import Crowd, crowd_extraction
from cubeflow.optical.measure.host_columns import continuum_rows
from cubeflow.optical.measure.hosts import fit_hosts, host_sites
from cubeflow.optical.measure.photometry import measure_emitters
from cubeflow.optical.measure.spectra import Extraction, spectra_of
from cubeflow.optical.measure.tables import build_tables
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.redshift.grouping import Grouper
from cubeflow.optical.redshift.host import with_hosts
from cubeflow.optical.redshift.identify import Identifier
from cubeflow.optical.redshift.tuning import GROUPING
from cubeflow.optical.redshift.user_prior import read_prior


def measure_lines(
    cube: Any,
    lines: Table,
    noise: OpticalNoise,
    *,
    min_reliability: float = 0.5,
    continuum: Table | None = None,
    refine: bool = True,
    redshift_range: Any = None,
    line_list: Any = None,
) -> tuple[Table, Table]:
    """Give white-light objects and emitters their redshifts, find their fainter lines, and measure them.

    Parameters
    ----------
    cube : cube
    lines : astropy.table.Table
        From `find_lines`, or any table with `x y z snr reliability` and optionally `size`. Only for
        the former do other lines and a continuum source change a line's reliability.
    noise : OpticalNoise
    min_reliability : float
        Of the rows to list.
    continuum : astropy.table.Table, optional
        In place of `find_continuum_sources`, with its columns.
    refine : bool
        Fit the positions on the sky. Otherwise an object stays where its strongest line was given.
    redshift_range, line_list : optional
        As for `find`.

    Returns
    -------
    catalog, lines : astropy.table.Table
    """
    check_noise(cube := as_cube(cube), noise)
    prior = read_prior({"redshift_range": redshift_range, "line_list": line_list})
    if missing := {"x", "y", "z", "snr", "reliability"} - set(lines.colnames):
        raise CubeflowError(f"lines lacks the columns {sorted(missing)}")
    if not (abs(2 * np.asarray(lines["z"]) + 1 - cube.shape[0]) < cube.shape[0]).all():
        raise CubeflowError(f"lines must lie in the band, of {cube.shape[0]} planes")
    continuum = find_continuum_sources(cube, noise) if continuum is None else continuum.copy()
    for axis, length in zip("yx", noise.shape[1:], strict=True):
        continuum[axis] = np.clip(continuum[axis], -0.5, length - 0.5)
    peaks = lines[np.argsort(-np.asarray(lines["snr"]), kind="stable")]
    seeing = noise.moffat(peaks["z"])[0]
    peaks["size"] = np.maximum(peaks["size"], seeing) if "size" in peaks.colnames else 1.2 * seeing
    peaks["host"], rate = line_rate(noise, continuum, peaks)
    rate *= noise.sampling.at(abs(noise.sampling.kms), peaks["z"])
    peaks["host_odds"] = np.log1p(rate / peaks.meta.get("line_density", np.inf))
    worth = peaks["reliability"] * np.exp(peaks["host_odds"]) >= min(
        GROUPING.least_reliability, min_reliability
    )
    scatter = Scatter.of(noise := without_stars(cube, noise))
    identifier, real = Identifier(noise, prior), host_sites(noise, continuum)
    crowd, spectra = _spectra(cube, noise, scatter, peaks[worth], real, continuum[real["row"]])
    hosts, photometry = fit_hosts(identifier, continuum, real, crowd, peaks, scatter.filters.fwhm)
    peaks = with_hosts(peaks[worth], continuum, hosts, noise)
    rows = np.where(peaks["row"] < 0, worth.sum() + np.searchsorted(real["row"], peaks["host"]), peaks["row"])
    grouper = Grouper(peaks, spectra.isel(source=rows), identifier, hosts)
    emitters = grouper.group()
    # Only lines that count as found affect others, so a cut drops rows and changes none.
    kept = [e for e in emitters if special.expit(e.lines[0].odds) >= min(min_reliability, 0.5)]
    own = [hosts[e.host].spectrum if e.host >= 0 else (*grouper.spectrum(e.peak), None) for e in kept]
    measured = measure_emitters(cube, noise, scatter, kept, own, refine)
    listed = [at for at in range(len(kept)) if special.expit(kept[at].lines[0].odds) >= min_reliability]
    return build_tables(
        [kept[at] for at in listed],
        [measured[at] for at in listed],
        continuum_rows(continuum, hosts, photometry, noise),
        hosts,
        noise,
        Geometry.of(cube),
        min_reliability,
        prior,
    )


def _spectra(
    cube: xr.DataArray, noise: OpticalNoise, scatter: Scatter, peaks: Table, real: Table, sources: Table
) -> tuple[Crowd, xr.Dataset]:
    """In one pass: the crowd of the `host_sites`, and spectra without continuum at the peaks and `sources`.

    The spectra of the sources serve the peaks that `with_hosts` adds.
    """
    # A size is that at the line's wavelength, whereas spectra take that at the middle of the band.
    sizes = np.sqrt(peaks["size"] ** 2 - noise.moffat(peaks["z"])[0] ** 2 + scatter.filters.fwhm**2)
    sites = {axis: np.r_[peaks[axis], sources[axis]] for axis in "xy"} | {
        "size": np.r_[sizes, sources["size"]]
    }
    wanted = crowd_extraction(noise, scatter, real)
    lines, whole = spectra_of(cube, noise, Extraction.of(noise, scatter, sites), wanted)
    return Crowd.extracted(cube, noise, wanted, whole), lines
