"""The command that shows a run's sources, to be judged by eye."""

from typing import Any

import click

import cubeflow
from cubeflow.cli.options import PLACE, given


@click.command()
@click.argument("run", metavar="DIR")
@click.option("-o", "--output", type=PLACE, help="The page to write.  [default: DIR/report.html]")
@click.option("--marks", type=PLACE, help="Marks saved from a report.  [default: DIR/marks.csv]")
@click.option("--cube", metavar="CUBE", help="The cube that was searched, if it has moved.")
@click.option("--progress/--no-progress", default=True, help="Show progress bars.  [default: on]")
@click.option("--overwrite", is_flag=True, help="Replace what an earlier command wrote there.")
def report(run: str, **options: Any) -> None:
    """Write one offline page on which to look at each source of the run in DIR, and accept or reject it."""
    click.echo(f"wrote {cubeflow.write_report(run, **given(options))}")
