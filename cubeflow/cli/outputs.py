"""The commands that turn a run into products and exports."""

from collections.abc import Callable
from typing import Any

import click

import cubeflow
from cubeflow.cli.options import PLACE, given
from cubeflow.exports.exporters import FORMATS

_run = click.argument("run", metavar="DIR")
_marks = click.option("--marks", type=PLACE, help="Marks saved from a report.  [default: DIR/marks.csv]")
_cube = click.option("--cube", metavar="CUBE", help="The cube that was searched, if it has moved.")
_progress = click.option("--progress/--no-progress", default=True, help="Show progress bars.  [default: on]")
_whole_band = click.option(
    "--whole-band", is_flag=True, help="Optical: cubelets of every plane, about 20 MB each."
)
_overwrite = click.option("--overwrite", is_flag=True, help="Replace what an earlier command wrote there.")


def listed(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    """The values of an option that may be repeated, or hold several between commas."""
    return [part for value in values for part in value.split(",") if part.strip()] or None


def choosing(command: Callable[..., None]) -> Callable[..., None]:
    """A decorator that adds the options with which sources are chosen."""
    options = (
        click.option(
            "--id", "ids", metavar="N,N,...", multiple=True, callback=listed, help="Only these ids or names."
        ),
        _marks,
        click.option("--no-marks", is_flag=True, help="Keep rejected sources too."),
        click.option("--only-accepted", is_flag=True, help="Leave out unmarked sources too."),
        _cube,
        _progress,
        _overwrite,
    )
    for option in reversed(options):
        command = option(command)
    return command


def chosen(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were typed, as Python takes them."""
    if options.pop("no_marks"):
        if options["marks"] or options["only_accepted"]:
            raise click.UsageError("--no-marks cannot go with --marks or --only-accepted")
        options["marks"] = False
    return given(options)


@click.command()
@_run
@click.option("-o", "--output", type=PLACE, help="The folder to write.  [default: DIR/products]")
@click.option(
    "--velocity/--no-velocity",
    default=None,
    help="Radio: all in velocity, or all on the cube's axis.  [default: moments 1 and 2 in km/s]",
)
@click.option("--subtract", is_flag=True, help="Radio: remove the background, as the catalogue does.")
@click.option(
    "--cleaned", is_flag=True, help="Also write the cube as it was searched, and any radio background."
)
@click.option("--report", "with_report", is_flag=True, help="Also write DIR/report.html.")
@_whole_band
@choosing
def products(run: str, with_report: bool, **options: Any) -> None:
    """Write the masks, maps, cubelets, spectra and slices of the run in DIR."""
    result, options = cubeflow.open_run(run, options.pop("cube")), chosen(options)
    click.echo(f"wrote {cubeflow.write_products(result, **options)}")
    if with_report:
        page = cubeflow.write_report(result, marks=options.get("marks"), progress=options["progress"])
        click.echo(f"wrote {page}")


@click.command()
@_run
@click.option("--format", metavar="|".join(FORMATS), help="[default: from the output's suffix]")
@click.option("-o", "--output", type=PLACE, required=True, help="The file; for sofia and mpdaf, the folder.")
@click.option(
    "--cosmology", metavar="NAME|H0,OM", help="For HI masses and L′, such as Planck18.  [default: 67,0.32]"
)
@click.option("--frame", metavar="CMB|BARYCENT|LSRK", help="For redshifts and masses.  [default: the cube's]")
@click.option(
    "--parts",
    metavar="cubelets,moments,mask",
    multiple=True,
    callback=listed,
    help="For sofia.  [default: all]",
)
@_whole_band
@choosing
def export(run: str, output: str, **options: Any) -> None:
    """Write the run in DIR in another program's format."""
    click.echo(f"wrote {cubeflow.export(run, output, **chosen(options))}")
