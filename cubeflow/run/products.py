"""Write a run's products to a folder."""

import os
from collections.abc import Sequence
from typing import Any

from cubeflow.engine.execute import progress_bars
from cubeflow.io.fits.writer import write_fits
from cubeflow.run.folder.outputs import chosen, destination, result_of, whole_folder, written

_OURS = r"(mask|moment[012](_err)?|peak|snr|column_density|white|cleaned|background|sources/source-\d+)\.fits"


def write_products(
    run: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    velocity: bool | None = None,
    subtract: bool = False,
    whole_band: bool = False,
    cleaned: bool = False,
    ids: Sequence[int | str] | None = None,
    marks: Any = None,
    only_accepted: bool = False,
    cube: Any = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Any:
    """Write a FITS file for each source, and the field's mask and moment maps or its white-light image.

    Only the cube's parts around the sources are read, a slab at a time.

    Parameters
    ----------
    run : Result or path
    output : path, optional
        A folder; by default `products` in the run's. Each cube of a joint run gets a folder within it.
    velocity : bool, optional
        True gives moments, spectra and slices in optical velocity, and False on the cube's own axis. By
        default moments 1 and 2 are in km/s where a rest frequency is known, and the rest on the cube's axis.
    subtract : bool
        Make a radio source's maps, spectra and slices without the zero level and the continuum that
        the search found, as the catalogue's fluxes are.
    whole_band : bool
        Give an optical source a cubelet of every plane, and not only of those around its strongest line.
    cleaned : bool
        Also write a radio cube without its background, as `cleaned.fits`, and that background. Each is as
        large as the cube. An optical cube is written without its continuum, sky residuals, stars and quasars.
    ids : sequence of int or str, optional
        Only the sources with these ids or names.
    marks : path or False, optional
        From a report; by default the run's `marks.csv`, if it has one. Rejected sources are left out.
    only_accepted : bool
        Leave out unmarked sources too.
    cube : path or cube, optional
        As for `open_run`.
    overwrite : bool
        Replace earlier products. Other files in the folder stay.
    progress : bool
        Show a bar.

    Returns
    -------
    pathlib.Path
        The folder; a URL stays text.

    Examples
    --------
    >>> import cubeflow, tempfile
    >>> cube, _ = cubeflow.simulate_cube((128, 64, 64), [{"x": 30, "y": 20, "z": 64, "flux": 300}])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     (cubeflow.write_products(cubeflow.find(cube), folder) / "moment0.fits").exists()
    True
    """
    result = chosen(result_of(run, cube), marks, only_accepted, ids)
    path = destination(result, output, "products")
    parts = result.by_cube
    places = [path / str(part.catalog["cube"][0]) for part in parts] if result.runs is not None else [path]
    makers = [
        part.product_maker(velocity=velocity, subtract=subtract, whole_band=whole_band) for part in parts
    ]
    for part, place, maker in zip(parts, places, makers, strict=True):
        cubes = part.separated() if cleaned else {}
        with whole_folder(part, place, _OURS, overwrite) as scratch, progress_bars(progress):
            (scratch / "sources").mkdir()
            maker.write(scratch, part.catalog)
            for name, cube in cubes.items():
                write_fits(cube, scratch / f"{name}.fits", progress=progress)
    return written(path)
