"""The commands that simulate cubes and train the networks."""

from pathlib import Path
from typing import Any

import click

import cubeflow
from cubeflow.cli.options import PATH, WithSettings, given, key_values, overwrite_option
from cubeflow.run.finders import ReadingOptions

_DENSITY = "density."
_SWITCHES = {"true": True, "on": True, "false": False, "off": False}


def _sources(context: click.Context, option: click.Parameter, text: Any) -> int | str:
    return text if text == "sky" else click.IntRange(min=0).convert(text, option, context)


@click.command()
@click.option("-o", "--output", type=PATH, required=True, help="The folder for the cube and truth.ecsv.")
@click.option("--shape", metavar="Z,Y,X", help="[default: 1024,256,256, or 3681,100,100 for muse]")
@click.option(
    "--sources",
    metavar="sky|N",
    default="sky",
    callback=_sources,
    show_default=True,
    help="As many as the sky holds, or N.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
@click.option(
    "--instrument",
    type=click.Choice(["random", "survey", "muse"]),
    help="A random radio telescope, the same with faults, or an optical field.  [default: like SKA-Mid]",
)
@click.option(
    "--set",
    "changes",
    metavar="NAME=VALUE",
    multiple=True,
    callback=key_values,
    help="Change the telescope, as in rms=1e-4 or seeing=0.9.",
)
@click.option("--format", type=click.Choice(["fits", "zarr"]), default="fits", show_default=True)
@overwrite_option
def simulate(output: Path, shape: str | None, changes: dict[str, Any] | None, **options: Any) -> None:
    """Simulate an HI cube or an optical field of any size, with its truth catalogue."""
    from cubeflow.analysis.simulation import write_simulation
    from cubeflow.io.tables.challenge import TRUTH

    changes = {name: _SWITCHES.get(str(value).lower(), value) for name, value in (changes or {}).items()}
    options |= {"shape": shape.split(",")} if shape else {}
    if options["instrument"] != "muse":
        options = {"shape": (1024, 256, 256), "population": cubeflow.Population()} | options
    if kinds := [name for name in changes if name.startswith(_DENSITY)]:
        changes["densities"] = {name.removeprefix(_DENSITY): changes.pop(name) for name in kinds}
    path, truth = write_simulation(output, **changes | options)
    what = "emission lines" if options["instrument"] == "muse" else "galaxies"
    click.echo(f"wrote {path}, and its {len(truth)} simulated {what} in {output / TRUTH}")


@click.command(cls=WithSettings, settings=[ReadingOptions])
@click.option("-o", "--output", type=PATH, required=True, help="The folder for the models.")
@click.option("--cube", help="Your own cube.  [default: the simulator]")
@click.option("--truth", type=PATH, help="A complete catalogue of that cube.")
@click.option(
    "--telescopes", type=click.IntRange(min=0), help="To simulate.  [default: 700, or 0 with --cube]"
)
@click.option(
    "--start", metavar="shipped|scratch|DIR", help="The first weights.  [default: shipped with --cube]"
)
@click.option("--samples", type=click.IntRange(min=1), help="For each network.  [default: at most 1500000]")
@click.option("--only", type=click.Choice(["classifier", "regressor"]), help="Train one network.")
@click.option("--seed", type=click.IntRange(min=0), help="[default: 0]")
@click.option("--cache", type=PATH, help="A folder that keeps simulated examples for later runs.")
@overwrite_option
def train(output: Path, **options: Any) -> None:
    """Train or fine-tune the networks, for `find --models`. It needs the `train` extra."""
    click.echo(f"wrote {cubeflow.train_networks(output, **given(options))}")
