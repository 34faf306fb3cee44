"""The commands that follow a search: what it missed, what lies at given places, and its score."""

from pathlib import Path
from typing import Any

import click

import cubeflow
from cubeflow.cli.commands import find
from cubeflow.cli.options import PLACE, WithSettings, given, overwrite_option
from cubeflow.cli.show import show, show_radio
from cubeflow.optical.redshift.options import RedshiftOptions
from cubeflow.radio.measure.options import BeamOptions
from cubeflow.radio.options import NoiseOptions
from cubeflow.run.finders import ClusterOptions, FindOptions, ReadingOptions

_SHOWN = {"id": "", "name": "", **dict.fromkeys(("x", "y", "z"), ".1f")}
_SHOWN |= {f"{name}{end}": ".5g" for name in ("flux", "voxel_sum") for end in ("", "_err", "_limit")}
_SHOWN |= {"snr": ".1f", "flag": "d"}
_OBJECTS_SHOWN = {"id": "", "x": ".1f", "y": ".1f", "magnitude": ".1f", "kind": "", "redshift": ".4f"}
_OBJECTS_SHOWN |= {"redshift_probability": ".2f", "line": "", "flux": ".5g", "snr": ".1f", "flag": "d"}
_ONLY_FIND = ("cube", "output", "marks", "dry_run")


@click.command(cls=WithSettings, settings=[FindOptions])
@click.argument("cube", metavar="CUBE_OR_RUN")
@click.option("-o", "--output", type=PLACE, required=True, help="The folder for the tables and the plot.")
@click.option("--count", type=int, metavar="N", help="How many sources to add in all.  [default: 300]")
@click.option(
    "--flux-range", metavar="LOW,HIGH", help="Jy Hz, or 1e-20 erg/s/cm2.  [default: from the noise]"
)
@click.option("--width-range", metavar="LOW,HIGH", help="In km/s.  [default: like real galaxies]")
@click.option("--size-range", metavar="LOW,HIGH", help="In arcsec.  [default: like real galaxies]")
@click.option("--population", type=click.Choice(["line", "lya", "oii"]), help="Optical.  [default: line]")
@click.option("--seed", type=click.IntRange(min=0), help="[default: 0]")
def inject(cube: str, output: str, **options: Any) -> None:
    """Add simulated sources to a cube, search it again, and give completeness and bias.

    It takes the options of `find`. Given a run's folder, it repeats that search.
    """
    from cubeflow.io.storage.location import Location

    click.echo(cubeflow.inject(cube, output, **given(options)))
    click.echo(f"\nwrote inject.png and inject_*.ecsv in {Location(output)}")


inject.params += [option for option in find.params if option.name not in _ONLY_FIND]


@click.command(
    cls=WithSettings, settings=[NoiseOptions, BeamOptions, RedshiftOptions, ReadingOptions, ClusterOptions]
)
@click.argument("cube")
@click.argument("positions", metavar="[LIST]", type=PLACE, required=False)
@click.option("-o", "--output", type=PLACE, required=True, help="The folder for measure_catalog.ecsv.")
@click.option("--mask", type=PLACE, help="Measure through this mask or run, in place of a list.")
@click.option("--split/--no-split", default=None, help="Part a mask of 0 and 1 into sources.  [default: on]")
@click.option("--segmentation", type=PLACE, help="A map of optical objects, in place of a list.")
@click.option("--image", type=PLACE, help="The sharper image, such as HST's, that gives them their shapes.")
@click.option("--image-fwhm", metavar="ARCSEC", help="Of a star in that image.  [default: 0.1]")
@click.option("--spectra", is_flag=True, help="Fit the whole spectra of a run's or a list's optical objects.")
@click.option("--radius", metavar="ARCSEC", help="Of a radio aperture.  [default: each row's, or to fit]")
@click.option(
    "--size", metavar="ARCSEC", help="Of an optical source, FWHM.  [default: each row's, or a point]"
)
@click.option("--width", metavar="KM/S", help="Of the window.  [default: each row's, or 300; optical 600]")
@click.option(
    "--line",
    metavar="NAME",
    help="The optical line that a redshift places, or the one to move a run's masks to.",
)
@click.option("--sigma", metavar="N", help="Errors to a detection, and to an upper limit.  [default: 3]")
@click.option("--stack", is_flag=True, help="Also average the spectra and fluxes.")
@click.option("--progress/--no-progress", default=True, help="Show progress bars.  [default: on]")
@overwrite_option
def measure(cube: str, positions: str | None, output: str, **options: Any) -> None:
    """Measure CUBE at the positions in LIST, or through a mask, with upper limits.

    In an optical cube, a list of places alone, or a segmentation map, gives each object's spectrum, redshift,
    kind and lines.
    """
    from cubeflow.io.storage.location import Location

    result = cubeflow.measure(cube, positions, output, **given(options))
    if result.spectra is not None:
        show(result.catalog, _OBJECTS_SHOWN)
        counts = "{measured} of {sources} measured, {redshifts} with a redshift".format(**result.summary)
        click.echo(f"{counts}: measure_catalog.ecsv, measure_lines.ecsv and measure_spectra.fits")
        click.echo(f"in {Location(output)}")
        return
    if options["mask"] and options["line"]:
        show_radio(result.catalog)
    else:
        show(result.catalog, _SHOWN)
    if result.mean is not None:
        click.echo(f"\nStacked, as in {Location(output) / 'measure.png'}")
        names = result.mean.colnames
        show(result.mean, dict.fromkeys(names[:3], "") | dict.fromkeys(names[3:], ".4g"))
    counts = "{measured} of {sources} measured, {detected} above {sigma:g}σ".format(**result.summary)
    click.echo(f"{counts}: {Location(output) / 'measure_catalog.ecsv'}")


@click.command()
@click.argument("catalog", metavar="RUN_OR_CATALOGUE", type=PLACE)
@click.argument("truth", type=PLACE)
@click.option("--beam", metavar="ARCSEC", help="The FWHM.  [default: the run's; 7 for a submission]")
@click.option(
    "--rest-frequency", metavar="FREQ", help="Such as 115.271GHz.  [default: the run's; HI for a submission]"
)
@click.option("--band", metavar="LOW,HIGH", help="Match only within it, such as 950MHz,1150MHz.")
@click.option("--flux-edges", metavar="A,B,...", help="Between ranges, in Jy Hz.  [default: 1,2,5,10,...]")
@click.option("-o", "--output", type=PLACE, help="A folder to save the tables in.")
@click.option("--overwrite", is_flag=True, help="Replace earlier tables.")
def score(catalog: str, truth: str, output: str | None, overwrite: bool, **options: Any) -> None:
    """Score a run, a catalogue or a submission against TRUTH.

    Gives the score of SKA Science Data Challenge 2, and completeness, purity and errors against flux.
    For an optical field, gives true less false lines, and more against S/N.
    """
    from cubeflow.io.storage.location import Location

    result = cubeflow.score(catalog, truth, **options)
    saved = result.save(output, overwrite=overwrite) if output else []
    click.echo(result)
    if output:
        click.echo(f"\nwrote {', '.join(Path(path).name for path in saved)} in {Location(output)}")
