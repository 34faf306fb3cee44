"""The commands. Each imports what it needs when it runs, so that --help is quick."""

import re
from pathlib import Path
from typing import Any

import click

import cubeflow
from cubeflow.cli.options import PATH, PLACE, WithSettings, given, overwrite_option
from cubeflow.cli.show import show, show_radio
from cubeflow.run.finders import FindOptions, ReadingOptions

_OPTICAL = {
    **{"id": "d", "x": ".1f", "y": ".1f", "kind": "s", "redshift": ".4f", "n_lines": "d", "line": "s"},
    **{"wavelength": ".1f", "flux": ".4g", "snr": ".1f", "reliability": ".2f"},
}
_NOUNS = {"catalog": "source", "lines": "line"}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(cubeflow.__version__)
def commands() -> None:
    """Find and measure galaxies in spectral cubes too large for memory."""


@commands.command()
@click.option("-o", "--output", type=PATH, default="demo", show_default=True, help="The folder to write.")
@overwrite_option
def demo(output: Path, overwrite: bool) -> None:
    """Simulate a small cube, search it, and show the result."""
    from cubeflow.analysis.demo import demo

    catalog, truth = demo(output, overwrite)
    show_radio(catalog)
    found = catalog["true_flux"].count()
    click.echo(
        f"{len(catalog)} rows, with {found} of the {len(truth)} simulated galaxies: {output / 'catalog.ecsv'}"
    )


@commands.command(cls=WithSettings, settings=[ReadingOptions])
@click.argument("cube")
def info(cube: str, **reading: Any) -> None:
    """Show what was read from the header, and what was assumed."""
    from cubeflow.io.storage.location import Location

    text, _, fault = cubeflow.describe(cube, **reading).partition("\nunusable")
    click.echo(text)
    if fault:
        raise cubeflow.CubeflowError(fault.strip()).about(Location(cube))


@commands.command(cls=WithSettings, settings=[ReadingOptions])
@click.argument("cube")
@click.argument("store", type=PLACE)
@overwrite_option
def convert(cube: str, store: str, overwrite: bool, **reading: Any) -> None:
    """Write CUBE as a chunked Zarr STORE."""
    from cubeflow.io.storage.location import Location

    cubeflow.convert(cube, store, overwrite=overwrite, progress=True, **reading)
    click.echo(f"wrote {Location(store)}")


@commands.command(cls=WithSettings, settings=[FindOptions])
@click.argument("cube", metavar="CUBE...", nargs=-1)
@click.option("-o", "--output", type=PLACE, help="The run's folder, or its URL.  [required]")
@click.option("--store", type=PLACE, help="Where to keep the Zarr copy.  [default: OUTPUT/cube.zarr]")
@click.option("--marks", type=PLACE, help="Marks saved from a report.  [default: OUTPUT/marks.csv]")
@click.option(
    "--config", type=PLACE, help="Settings in TOML, or SoFiA-2's parameter file; options come first."
)
@click.option("--progress/--no-progress", default=True, help="Show progress bars.  [default: on]")
@click.option("--dry-run", is_flag=True, help="Print what the search would need, and stop.")
@overwrite_option
def find(
    cube: tuple[str, ...], output: str | None, dry_run: bool, config: str | None, **options: Any
) -> None:
    """Find and measure the galaxies in CUBE, a FITS file or a Zarr store, on disk or at a URL.

    Several fields or spectral windows give one catalogue. A SoFiA parameter file may name the cube and
    the output.
    """
    from cubeflow.run.sofia_parameters import Parameters

    cubes, sofia = list(cube) if len(cube) > 1 else next(iter(cube), None), Parameters.read(config)
    if sofia is None and (cubes is None or output is None):
        raise click.UsageError(
            "Missing argument 'CUBE'." if cubes is None else "Missing option '-o' / '--output'."
        )
    if sofia is not None and (typed := [each for each in cube if re.match(r"\w+\.\w+=", each)]):
        raise click.UsageError(f"{typed[0]}: put SoFiA's parameters in the file, or use cubeflow's options")
    if dry_run:
        return click.echo(cubeflow.plan(cubes, output, config=config, **given(options)))
    if sofia is None:
        return show_result(cubeflow.find(cubes, output, config=config, **given(options)))
    return show_result(cubeflow.find_like_sofia(sofia.file, cubes, output, **given(options)))


def _show_optical(catalog: Any) -> None:
    from astropy.table import MaskedColumn

    from cubeflow.core.quantities import INFRARED
    from cubeflow.core.sky_positions import column
    from cubeflow.radio.measure.flag_names import flag_names

    shown, formats = catalog.copy(copy_data=False), dict(_OPTICAL)
    if (column(catalog, "wavelength", "Angstrom") > INFRARED).any():
        microns = column(catalog, "wavelength", "um")
        shown["wavelength"] = MaskedColumn(microns, mask=~(microns > 0), unit="um")
        formats["wavelength"] = ".4f"
    if (column(catalog, "n_parts") > 0).any():
        formats["n_parts"] = "d"
    shown["flags"] = flag_names(catalog["flag"])
    show(shown, formats | {"flags": ""})


def show_result(result: Any) -> None:
    """Print the first rows of a saved result, and where its tables are."""
    if result.domain == "radio":
        show_radio(result.catalog)
    else:
        _show_optical(result.catalog)
    for name, table in result.tables.items():
        noun = _NOUNS[name] + "s" * (len(table) != 1)
        if name == "lines" and len(result.catalog) and not len(table):
            click.echo(f"{len(result.catalog)} object{'s' * (len(result.catalog) > 1)}, but no emission line")
            continue
        click.echo(f"{len(table)} {noun}: {result.folder / f'{name}.ecsv'}")
    if result.absorption:
        count = len(result.absorption)
        click.echo(f"{count} absorption line{'s' * (count != 1)}: {result.folder / 'absorption.ecsv'}")


@commands.command(cls=WithSettings, settings=[ReadingOptions])
@click.argument("cube")
@click.argument("truth", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The folder for roc.ecsv and roc.png.")
@overwrite_option
def roc(cube: str, truth: Path, output: Path, overwrite: bool, **reading: Any) -> None:
    """Measure the ROC curves of --method lisa on CUBE, raw and denoised, against a TRUTH catalogue."""
    from cubeflow.viz.roc_folder import save_roc

    summary = cubeflow.roc_summary(save_roc(cube, truth, output, overwrite, **reading))
    for name in ("threshold", "false_positive_rate", "true_positive_rate"):
        summary[name].format = ".2f"
    click.echo("\n".join(summary.pformat(max_lines=-1, max_width=-1)))
    click.echo(f"wrote {output / 'roc.ecsv'} and {output / 'roc.png'}")
