"""The command that scores a catalogue."""

from pathlib import Path
from typing import Any

import click

import cubeflow
from cubeflow.cli.options import PLACE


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
