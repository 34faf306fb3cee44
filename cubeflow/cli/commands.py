"""The commands. Each imports what it needs when it runs, so that --help is quick."""

from pathlib import Path
from typing import Any

import click

import cubeflow
from cubeflow.cli.options import PATH, PLACE, given, overwrite_option, reading_options
from cubeflow.cli.show import show

_SHOWN = {
    **{"id": "d", "x": ".1f", "y": ".1f", "z": ".1f", "flux": ".4g", "flux_err": ".2g", "true_flux": ".4g"},
    **{"w20": ".0f", "snr": ".1f", "reliability": ".2f", "flag": "d"},
}
_SHOWN_OPTICAL = {
    **{"id": "d", "x": ".1f", "y": ".1f", "redshift": ".4f", "n_lines": "d", "line": "s"},
    **{"wavelength": ".1f", "flux": ".4g", "snr": ".1f", "reliability": ".2f"},
}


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
    show(catalog, _SHOWN)
    found = catalog["true_flux"].count()
    click.echo(
        f"{len(catalog)} rows, with {found} of the {len(truth)} simulated galaxies: {output / 'catalog.ecsv'}"
    )


@commands.command()
@click.argument("cube")
@reading_options
def info(cube: str, **reading: Any) -> None:
    """Show what was read from the header, and what was assumed."""
    from cubeflow.io.storage.location import Location

    text, _, fault = cubeflow.describe(cube, **reading).partition("\nunusable")
    click.echo(text)
    if fault:
        raise cubeflow.CubeflowError(fault.strip()).about(Location(cube))


@commands.command()
@click.argument("cube")
@reading_options
@click.argument("store", type=PLACE)
@overwrite_option
def convert(cube: str, store: str, overwrite: bool, **reading: Any) -> None:
    """Write CUBE as a chunked Zarr STORE."""
    from cubeflow.io.storage.location import Location

    cubeflow.convert(cube, store, overwrite=overwrite, progress=True, **reading)
    click.echo(f"wrote {Location(store)}")


@commands.command()
@click.option("-o", "--output", type=PLACE, required=True, help="The run's folder, or its URL.")
@click.option(
    "--min-reliability", metavar="P", help="List sources at least this likely to be real.  [default: 0.5]"
)
@click.option("--method", metavar="auto|matched|lisa|selfi", help="The finder.  [default: auto]")
@click.argument("cube")
@reading_options
@click.option("--weights", type=PLACE, help="A cube or map proportional to the inverse variance.")
@click.option("--gain", type=PLACE, help="The primary beam by which the cube has been divided.")
@click.option("--primary-beam", type=PLACE, help="The primary beam, if the cube is not yet divided by it.")
@click.option("--continuum/--no-continuum", default=None, help="Correct continuum residuals.  [default: on]")
@click.option("--networks/--no-networks", default=None, help="Use the trained networks.  [default: on]")
@click.option("--models", type=PLACE, help="A folder from `train`.  [default: the shipped networks]")
@click.option("--min-width", metavar="KM/S", help="The narrowest template.  [default: 4 channels, 8 to 34]")
@click.option("--threshold", metavar="SNR", help="The faintest peak to consider.  [default: 4.3]")
@click.option("--mask-clip", metavar="SNR", help="The level down to which masks grow.  [default: 3.5]")
@click.option("--denoise-k", metavar="K", help="lisa: the wavelet threshold in σ; 0 for none.  [default: 5]")
@click.option("--null-model", type=click.Choice(["gauss", "landau"]), help="lisa: the noise's distribution.")
@click.option("--likelihood-threshold", metavar="T", help="lisa: in -log10.  [default: 99.7% of noise fails]")
@click.option("--domains", metavar="N", help="lisa: parts to cut the sky into.  [default: from memory]")
@click.option("--border", metavar="PIXELS", help="lisa: their least overlap.  [default: what is needed]")
@click.option("--false-alarm", metavar="P", help="selfi: the share of empty spectra to try.  [default: 0.04]")
@click.option("--false-discovery", metavar="P", help="selfi: instead, the empty share of those tried.")
@click.option("--axes", metavar="MIN,MAX", help="selfi: half-light radii in arcsec.  [default: 0.04,1.5]")
@click.option("--posterior", type=click.Choice(["lines", "paper"]), help="selfi: its kind.  [default: lines]")
@click.option("--sources", type=PATH, help="selfi: a table of sources to start from.")
@click.option("--tile", metavar="Z,Y,X", help="The tile's shape.  [default: from the memory available]")
@click.option("--workers", metavar="N", help="Threads to use.  [default: one for each core]")
@click.option("--scheduler", metavar="ADDRESS", help="A running Dask cluster: its address or scheduler file.")
@click.option("--store", type=PLACE, help="Where to keep the Zarr copy.  [default: OUTPUT/cube.zarr]")
@click.option("--marks", type=PLACE, help="Marks saved from a report.  [default: OUTPUT/marks.csv]")
@click.option("--config", type=PLACE, help="A TOML file of settings; options take precedence.")
@click.option("--progress/--no-progress", default=True, help="Show progress bars.  [default: on]")
@click.option("--dry-run", is_flag=True, help="Print what the search would need, and stop.")
@overwrite_option
def find(cube: str, output: str, dry_run: bool, overwrite: bool, progress: bool, **options: Any) -> None:
    """Find and measure the galaxies in CUBE, a FITS file or a Zarr store, on disk or at a URL."""
    from cubeflow.io.storage.location import Location

    if dry_run:
        return click.echo(cubeflow.plan(cube, output, overwrite=overwrite, **given(options)))
    result = cubeflow.find(cube, output, overwrite=overwrite, progress=progress, **given(options))
    show(result.catalog, _SHOWN if result.lines is None else _SHOWN_OPTICAL)
    for table, noun, name in ((result.catalog, "source", "catalog"), (result.lines, "line", "lines")):
        if table is not None:
            click.echo(f"{len(table)} {noun}{'s' * (len(table) != 1)}: {Location(output) / f'{name}.ecsv'}")
    return None


@commands.command()
@click.argument("cube")
@reading_options
@click.argument("truth", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The folder for roc.ecsv and roc.png.")
@overwrite_option
def roc(cube: str, truth: Path, output: Path, overwrite: bool, **reading: Any) -> None:
    """Measure the ROC curves of --method lisa on CUBE, raw and denoised, against a TRUTH catalogue."""
    from cubeflow.analysis.scoring.save_roc import save_roc

    summary = cubeflow.roc_summary(save_roc(cube, truth, output, overwrite, **reading))
    for name in ("threshold", "false_positive_rate", "true_positive_rate"):
        summary[name].format = ".2f"
    click.echo("\n".join(summary.pformat(max_lines=-1, max_width=-1)))
    click.echo(f"wrote {output / 'roc.ecsv'} and {output / 'roc.png'}")
