"""The commands that merge finished runs, or mend one by hand."""

from typing import Any

import click

import cubeflow
from cubeflow.cli.commands import show_result
from cubeflow.cli.options import PLACE, given, overwrite_option
from cubeflow.cli.show import show_radio

_run = click.argument("run", metavar="DIR", type=PLACE)
_output = click.option(
    "-o", "--output", type=PLACE, help="The new run.  [default: DIR, whose result moves to DIR/earlier-N]"
)


@click.command()
@click.argument("runs", metavar="DIR...", nargs=-1, required=True, type=PLACE)
@click.option("-o", "--output", type=PLACE, required=True, help="The joint run's folder, or its URL.")
@click.option("--marks", type=PLACE, help="Marks saved from a report.  [default: OUTPUT/marks.csv]")
@click.option("--progress/--no-progress", default=True, help="Show progress bars.  [default: on]")
@overwrite_option
def merge(runs: tuple[str, ...], output: str, **options: Any) -> None:
    """Make one catalogue of several runs, with one row for each source."""
    show_result(cubeflow.merge(runs, output, **given(options)))


@click.command()
@_run
@click.argument("source", metavar="ID")
@click.option(
    "--at",
    "positions",
    metavar="X,Y[,Z]",
    multiple=True,
    required=True,
    help="A galaxy's centre; or such as ra=12:02:12,dec=62:08:14; or a table of them.",
)
@_output
@overwrite_option
def split(run: str, source: str, positions: tuple[str, ...], output: str | None, overwrite: bool) -> None:
    """Split the source ID into one for each position, and measure them."""
    _show_repairs(cubeflow.split_source(run, source, positions, output, overwrite=overwrite))


@click.command()
@_run
@click.argument("sources", metavar="ID ID...", nargs=-1, required=True)
@_output
@overwrite_option
def join(run: str, sources: tuple[str, ...], output: str | None, overwrite: bool) -> None:
    """Make one source of several, and measure it."""
    ids = [part for each in sources for part in each.split(",") if part.strip()]
    _show_repairs(cubeflow.join_sources(run, ids, output, overwrite=overwrite))


@click.command()
@_run
@click.argument("mask", type=PLACE)
@_output
@overwrite_option
def remeasure(run: str, mask: str, output: str | None, overwrite: bool) -> None:
    """Measure again the sources that differ in MASK, an edited copy of the run's products/mask.fits."""
    _show_repairs(cubeflow.remeasure(run, mask, output, overwrite=overwrite))


def _show_repairs(result: Any) -> None:
    import numpy as np

    show_radio(result.catalog[np.ma.filled(result.catalog["repair"], "") != ""])
    click.echo(
        f"{len(result.catalog)} source{'s' * (len(result.catalog) != 1)}: {result.folder / 'catalog.ecsv'}"
    )
