"""The command that shows a run's sources, to be judged by eye."""

from contextlib import suppress
from typing import Any

import click

import cubeflow
from cubeflow.cli.options import PLACE, given


@click.command()
@click.argument("run", metavar="DIR")
@click.option("-o", "--output", type=PLACE, help="The page to write.  [default: DIR/report.html]")
@click.option(
    "--serve", is_flag=True, help="Write no page: serve it to this machine, and save marks at once."
)
@click.option("--port", type=click.IntRange(0, 65535), help="To serve on.  [default: the run's own]")
@click.option("--marks", type=PLACE, help="Marks saved from a report.  [default: DIR/marks.csv]")
@click.option("--image", type=PLACE, help="A FITS image of the field, to show with each source.")
@click.option("--cube", metavar="CUBE", help="The cube that was searched, if it has moved.")
@click.option("--progress/--no-progress", default=True, help="Show progress bars.  [default: on]")
@click.option("--overwrite", is_flag=True, help="Replace what an earlier command wrote there.")
def report(run: str, serve: bool, port: int | None, **options: Any) -> None:
    """Make a page on which to look at each source of the run in DIR, and to judge and correct it."""
    if not serve:
        if port is not None:
            raise click.UsageError("--port needs --serve")
        click.echo(f"wrote {cubeflow.write_report(run, **given(options))}")
        return
    if options["output"]:
        raise click.UsageError("--serve writes no page, so it cannot go with --output")

    inputs = {name: options[name] for name in ("marks", "cube", "image")}
    with cubeflow.serve_report(run, port=port, **inputs) as server, suppress(KeyboardInterrupt):
        click.echo(f"open {server.url}\nmarks are saved in {server.marks}; Ctrl-C stops the server")
        server.wait()
