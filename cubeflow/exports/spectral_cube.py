"""Hand a cube to the spectral-cube package, without reading it."""

from typing import Any

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from cubeflow.core.errors import CubeflowError
from cubeflow.io.cube import open_cube
from cubeflow.io.fits.hdus import Headers


def to_spectral_cube(cube: Any) -> Any:
    """A cube as a lazy `spectral_cube.DaskSpectralCube`, or its varying-resolution kind. NaN is masked.

    Parameters
    ----------
    cube : cube
        With sky and spectral coordinates.

    Returns
    -------
    spectral_cube.DaskSpectralCube
        Or a `DaskVaryingResolutionSpectralCube`, if the beam varies.
    """
    try:
        import spectral_cube
    except ImportError:
        raise CubeflowError("this needs spectral-cube: pip install spectral-cube") from None
    from radio_beam import Beams

    cube = open_cube(cube)
    headers = Headers(cube)
    geometry = headers.geometry
    if not geometry.wcs.has_celestial or not geometry.spectral_type:
        raise CubeflowError("spectral-cube needs sky and spectral coordinates, and this cube lacks them")
    geometry.refuse_table("spectral-cube")
    unit = None if geometry.unit is None else headers.unit
    header = fits.Header.fromstring(
        headers.of((1, 2, 3), BUNIT=unit, **headers.beam_table | {"CASAMBM": None})
    )
    data, wcs = cube.data.astype("float32", copy=False), WCS(header, fix=False)
    mask = spectral_cube.LazyMask(np.isfinite, data=data, wcs=wcs)
    common = {"mask": mask, "header": header, "meta": {"BUNIT": unit} if unit else {}}
    if headers.beam_table:
        major, minor, angle = np.transpose(np.asarray(geometry.beams))
        beams = Beams(major * u.arcsec, minor * u.arcsec, angle * u.deg)
        return spectral_cube.DaskVaryingResolutionSpectralCube(data, wcs, beams=beams, **common)
    return spectral_cube.DaskSpectralCube(data, wcs, beam=geometry.beam, **common)
