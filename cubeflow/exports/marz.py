"""An optical run's spectra, for the redshifting program MARZ."""

import astropy.units as u
from astropy.table import Table

from cubeflow.core.errors import CubeflowError
from cubeflow.core.sky_positions import column
from cubeflow.io.storage.location import Location
from cubeflow.optical.measure.known_objects import measure_objects
from cubeflow.optical.measure.spectra_file import spectra_bytes
from cubeflow.optical.redshift.evidence import MEASURABLE
from cubeflow.optical.redshift.prior import USUAL
from cubeflow.run.folder.outputs import check_file, put
from cubeflow.run.result import Result


def to_marz(result: Result, path: Location, overwrite: bool) -> Location:
    """Each source's deblended spectrum, with its model and its continuum."""
    cube, catalog = result.need_cube(), result.catalog
    if result.noise is None or not len(catalog):
        raise CubeflowError("MARZ needs at least one source, and the run's noise model")
    check_file(result, path, overwrite)
    listed = Table(
        {name: catalog[name] for name in ("id", "x", "y", "redshift", "kind") if name in catalog.colnames}
    )
    listed["size"] = column(catalog, "size", u.arcsec) / result.noise.sampling.pixel
    found = measure_objects(cube, result.noise, listed, USUAL, MEASURABLE)
    put(result, path, [spectra_bytes(found.spectra, found.catalog)])
    return path
