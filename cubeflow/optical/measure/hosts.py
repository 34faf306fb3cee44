"""Objects first: the redshift, the kind and the lines of each white-light source, from its own spectrum."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from astropy.table import Table
from scipy import spatial

from cubeflow.engine.tiling import total_threads
from cubeflow.optical.measure.crowd import Crowd, fitted_sizes
from cubeflow.optical.measure.spectrum_fit import FEWEST_PLANES
from cubeflow.optical.measure.tuning import EXTRACTION
from cubeflow.optical.noise.model import OpticalNoise
from cubeflow.optical.psf.moffat import shared_light
from cubeflow.optical.redshift.classify import SAME_KMS
from cubeflow.optical.redshift.find_redshift import find_redshift
from cubeflow.optical.redshift.host import Host
from cubeflow.optical.redshift.identify import Identifier
from cubeflow.optical.redshift.tuning import HOSTS

_MOST_THREADS = 3  # a third of a fit is Python, which only one thread can run at a time


def host_sites(noise: OpticalNoise, sources: Table) -> Table:
    """The `x y`, the fitted `size` and the `row` of each white-light source that is likely to be real."""
    rows = np.flatnonzero(sources["reliability"] >= 0.5)
    real = sources[rows]["x", "y", "size"]
    real["size"], real["row"] = fitted_sizes(noise, real), rows
    return real


def fit_hosts(
    identifier: Identifier, sources: Table, real: Table, crowd: Crowd, peaks: Table, seeing: float
) -> tuple[dict[int, Host], np.ndarray]:
    """The hosts by their row in `sources`, and every row's size, AB magnitude and magnitude error.

    `real` holds their `host_sites`, and the `crowd` their spectra. The `seeing` is in pixels.
    """
    noise, jobs, tree = identifier.noise, {}, spatial.KDTree(np.c_[peaks["y"], peaks["x"]])
    photometry = np.c_[sources["size"], np.full((len(sources), 2), np.nan)]
    white = np.nan_to_num(noise.white)
    for at, row in enumerate(real["row"].tolist()):
        weights = crowd.spectrum(at)[1]
        if not weights.any() or _is_lump(white, real[at], seeing):
            continue
        photometry[row] = real["size"][at], *crowd.magnitude(at)
        if not crowd.has_continuum(at):
            continue
        near = peaks[tree.query_ball_point((real["y"][at], real["x"][at]), EXTRACTION.widest * seeing)]
        used = ~_foreign_lines(noise, real[at], near, near["host"] == row)
        if np.count_nonzero(weights * used) >= FEWEST_PLANES:
            jobs[row] = at, used

    def fit(job: tuple[int, np.ndarray]) -> Host:
        at, used = job
        return find_redshift(identifier, crowd.purged(at), crowd.spectrum(at)[1], crowd.star_odds(at), used)

    with ThreadPoolExecutor(min(total_threads(), _MOST_THREADS)) as pool:
        return dict(zip(jobs, pool.map(fit, jobs.values()), strict=True)), photometry


def _is_lump(white: np.ndarray, source: Table, seeing: float) -> bool:
    """Whether most of the light at a source is that of something larger, whose centre lies elsewhere."""
    centre = np.round([source["y"], source["x"]]).astype(int)
    own, near, far = (
        white[*map(slice, (centre - n).clip(0), centre + n + 1)]
        for n in (1, round(2 * source["size"]), round(EXTRACTION.widest * seeing))
    )
    return bool(np.median(near) > HOSTS.lump * own.max() and own.max() < 0.8 * far.max())


def _foreign_lines(noise: OpticalNoise, source: Table, peaks: Table, is_own: np.ndarray) -> np.ndarray:
    """The planes in which an emitter may light up a source, and lacks the continuum to be deblended."""
    z, foreign = np.asarray(peaks["z"]), np.zeros(noise.shape[0], bool)
    distance = noise.distance(peaks["y"] - source["y"], peaks["x"] - source["x"])
    # A bright line may belong to a nebula far larger than the template that found it.
    reaches = (peaks["snr"] * shared_light(distance, peaks["size"], source["size"]) > 1) | (peaks["snr"] > 10)
    for at in np.flatnonzero((peaks["host"] < 0) & (peaks["reliability"] >= 0.5) & reaches):
        reach = SAME_KMS["galaxy"] / abs(noise.sampling.at(noise.sampling.kms, z[at])) + 1
        if not (abs(z[is_own] - z[at]) < reach).any():
            foreign |= abs(np.arange(len(foreign)) - z[at]) < reach
    return foreign
