"""A mask for deconvolution, on the axes of the cube as its imager wrote it."""

import math
import re

import numpy as np
import xarray as xr
from astropy.io import fits

from cubeflow.core.cube import DIMS, cards_of, regular
from cubeflow.core.errors import CubeflowError
from cubeflow.core.header.cards import parse_header
from cubeflow.core.header.interpret import Description, interpret
from cubeflow.core.mask_runs import LEFT, RIGHT, Y, Z, paint
from cubeflow.io.fits import hdus
from cubeflow.io.fits.writer import whole_file
from cubeflow.io.storage.location import Location
from cubeflow.run.folder import derived
from cubeflow.run.folder.outputs import check_file, written
from cubeflow.run.result import Result

# The cards that place a voxel, and those with which CASA converts between frames of rest.
_KEPT = re.compile(
    r"(CTYPE|CRVAL|CRPIX|CDELT|CUNIT|CROTA|PC|CD|PV)[\d_]+|L..POLE|RADE(C?)SYS|EQUINOX|EPOCH|REST(FRE?Q|WAV)"
    r"|SPECSYS\d?|VELREF|ALTR(VAL|PIX)|FREQ0|(DATE|MJD)-OBS|TIMESYS|OBSGEO-.|OBS(RA|DEC)|TELESCOP|OBJECT|ORIGIN"
)


def to_clean_mask(result: Result, path: Location, overwrite: bool) -> Location:
    """1 in the sources' masks and 0 elsewhere, in every plane of polarisation. It covers the whole cube."""
    masks, cube = result.need_masks(), result.need_cube()
    result.geometry.refuse_table("An imager")
    check_file(result, path, overwrite)
    header, described = parse_header(cards_of(cube)), interpret(cards_of(cube))
    if described.axes[1:] != (2, 1):
        raise CubeflowError("a CLEAN mask needs a cube whose first axes are longitude and latitude")
    runs = _in_header_pixels(masks.runs[np.isin(masks.source + 1, result.catalog["id"])], cube)
    runs = runs[np.argsort(runs[:, Z], kind="stable")]
    shape, cards = _four_axes(header, described, cube)
    with whole_file(written(path)) as file:
        file.write(hdus.head(shape, "f4", hdus.cards(cards), primary=True))
        start, (rows, columns) = file.tell(), shape[-2:]
        file.truncate(start + hdus.padded(4 * math.prod(shape)))  # what is not written reads as 0
        for number, index in enumerate(np.ndindex(shape[:-2])):
            z = index[len(shape) - described.axes[0]]
            if len(own := runs[slice(*np.searchsorted(runs[:, Z], [z, z + 1]))]):
                first = int(own[:, Y].min())
                strip = np.zeros((1, own[:, Y].max() + 1 - first, columns), "int32")
                paint(own, np.ones(len(own), "int32"), (z, first, 0), strip)
                file.seek(start + 4 * columns * (number * rows + first))
                file.write(strip.astype(">f4").data)
    derived.note(result.folder, path)
    return path


def _in_header_pixels(runs: np.ndarray, cube: xr.DataArray) -> np.ndarray:
    """The runs of a cube that may have been sliced or reversed."""
    start, step = np.array([regular(cube[dim]) for dim in DIMS]).T
    if (abs(step) != 1).any() or (start % 1).any() or min(cube[dim].min() for dim in DIMS) < 0:
        raise CubeflowError("a CLEAN mask needs the cube's own voxels, and this one was binned or padded")
    inclusive = (runs - [0, 0, 0, 1]) * step[[0, 1, 2, 2]] + start[[0, 1, 2, 2]]
    inclusive[:, [LEFT, RIGHT]] = np.sort(inclusive[:, [LEFT, RIGHT]])
    return (inclusive + np.array([0, 0, 0, 1])).astype("int32")


def _four_axes(
    header: fits.Header, described: Description, cube: xr.DataArray
) -> tuple[tuple[int, ...], dict]:
    """The file's shape and cards. A cube of three axes gets Stokes I for the fourth."""
    sizes = [int(header.get(f"NAXIS{n}", 1)) for n in range(1, described.naxis + 1)]
    for axis, dim in zip(described.axes, DIMS, strict=True):
        sizes[axis - 1] = max(sizes[axis - 1], int(cube[dim].max()) + 1)
    cards = {key: header[key] for key in header if _KEPT.fullmatch(key)}
    if len(sizes) == 3:
        sizes.append(1)
        cards |= {"CTYPE4": "STOKES", "CRVAL4": 1.0, "CRPIX4": 1.0, "CDELT4": 1.0}
        cards |= {f"{matrix}4_4": 1.0 for matrix in ("PC", "CD") if f"{matrix}1_1" in cards}
    return tuple(reversed(sizes)), cards
