"""The commands. Each imports what it needs when it runs, so that --help is quick."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import cubeflow

_PATH = click.Path(path_type=Path)
_SHOWN = {
    **{"id": "d", "x": ".1f", "y": ".1f", "z": ".1f", "flux": ".4g", "flux_err": ".2g", "true_flux": ".4g"},
    **{"w20": ".0f", "snr": ".1f", "reliability": ".2f", "flag": "d"},
}
_overwrite = click.option("--overwrite", is_flag=True, help="Replace an earlier result.")


def _cards(context: click.Context, option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any] | None:
    cards: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key.strip():
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
        try:
            cards[key.strip()] = float(text)
        except ValueError:
            cards[key.strip()] = text.strip()
    return cards or None


def _reading(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.argument("cube"),
        click.option("--hdu", metavar="NAME", help="The HDU's name or number.  [default: the first cube]"),
        click.option("--stokes", type=int, help="The 0-based plane on a fourth axis.  [default: 0]"),
        click.option("--beam", metavar="MAJ[,MIN[,PA]]", help="The beam, in arcsec and degrees."),
        click.option("--rest-frequency", metavar="FREQ", help="Such as 115.271GHz, or HI."),
        click.option("--unit", help="The unit of the voxels, such as Jy/beam or K."),
        click.option(
            "--card",
            "cards",
            metavar="KEY=VALUE",
            multiple=True,
            callback=_cards,
            help="Replace a header card.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def _show(catalog: Any, most: int = 15) -> None:
    table = catalog[[name for name in _SHOWN if name in catalog.colnames]][:most]
    for name in table.colnames:
        table[name].format = _SHOWN[name]
    if len(table):
        click.echo("\n".join(table.pformat(max_lines=-1, max_width=-1)))
    if len(catalog) > most:
        click.echo(f"... and {len(catalog) - most} more")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(cubeflow.__version__)
def commands() -> None:
    """Find and measure galaxies in spectral cubes too large for memory."""


@commands.command()
@click.option("-o", "--output", type=_PATH, default="demo", show_default=True, help="The folder to write.")
@_overwrite
def demo(output: Path, overwrite: bool) -> None:
    """Simulate a small cube, search it, and show the result."""
    from cubeflow.pipelines.demo import demo

    catalog = demo(output, overwrite)
    _show(catalog)
    simulated = catalog.meta["simulated"]
    click.echo(f"{len(catalog)} sources found, of {simulated} simulated: {output / 'catalog.ecsv'}")


@commands.command()
@_reading
def info(cube: str, **reading: Any) -> None:
    """Show what was read from the header, and what was assumed."""
    click.echo(cubeflow.describe(cube, **reading))


@commands.command()
@_reading
@click.argument("store", type=_PATH)
@_overwrite
def convert(cube: str, store: Path, overwrite: bool, **reading: Any) -> None:
    """Write CUBE as a chunked Zarr STORE."""
    cubeflow.convert(cube, store, overwrite=overwrite, progress=True, **reading)
    click.echo(f"wrote {store}")


@commands.command()
@click.option("-o", "--output", type=_PATH, required=True, help="The run's folder.")
@click.option(
    "--min-reliability", metavar="P", help="List sources at least this likely to be real.  [default: 0.5]"
)
@click.option("--method", metavar="auto|matched|lisa", help="The finder.  [default: auto]")
@_reading
@click.option("--weights", type=_PATH, help="A cube or map proportional to the inverse variance.")
@click.option("--gain", type=_PATH, help="The primary beam by which the cube has been divided.")
@click.option("--primary-beam", type=_PATH, help="The primary beam, if the cube is not yet divided by it.")
@click.option("--continuum/--no-continuum", default=None, help="Correct continuum residuals.  [default: on]")
@click.option("--networks/--no-networks", default=None, help="Use the trained networks.  [default: on]")
@click.option("--models", type=_PATH, help="A folder from `train`.  [default: the shipped networks]")
@click.option("--min-width", metavar="KM/S", help="The narrowest template.  [default: 4 channels, 8 to 34]")
@click.option("--threshold", metavar="SNR", help="The faintest peak to consider.  [default: 4.3]")
@click.option("--mask-clip", metavar="SNR", help="The level down to which masks grow.  [default: 3.5]")
@click.option("--denoise-k", metavar="K", help="lisa: the wavelet threshold in σ; 0 for none.  [default: 5]")
@click.option("--null-model", type=click.Choice(["gauss", "landau"]), help="lisa: the noise's distribution.")
@click.option("--likelihood-threshold", metavar="T", help="lisa: in -log10.  [default: 99.7% of noise fails]")
@click.option("--domains", metavar="N", help="lisa: parts to cut the sky into.  [default: from memory]")
@click.option("--border", metavar="PIXELS", help="lisa: their least overlap.  [default: what is needed]")
@click.option("--tile", metavar="Z,Y,X", help="The tile's shape.  [default: from the memory available]")
@click.option("--workers", metavar="N", help="Threads to use.  [default: one for each core]")
@click.option("--store", type=_PATH, help="Where to keep the Zarr copy.  [default: OUTPUT/cube.zarr]")
@click.option("--config", type=_PATH, help="A TOML file of settings; options take precedence.")
@click.option("--progress/--no-progress", default=True, help="Show progress bars.  [default: on]")
@_overwrite
def find(cube: str, output: Path, **options: Any) -> None:
    """Find and measure the galaxies in CUBE, a FITS file or a Zarr store."""
    catalog = cubeflow.find(cube, output, **{k: v for k, v in options.items() if v is not None}).catalog
    _show(catalog)
    click.echo(f"{len(catalog)} source{'s' * (len(catalog) != 1)}: {output / 'catalog.ecsv'}")


@commands.command()
@_reading
@click.argument("truth", type=_PATH)
@click.option("-o", "--output", type=_PATH, required=True, help="The folder for roc.ecsv and roc.png.")
@_overwrite
def roc(cube: str, truth: Path, output: Path, overwrite: bool, **reading: Any) -> None:
    """Measure the ROC curves of --method lisa on CUBE, raw and denoised, against a TRUTH catalogue."""
    from cubeflow.evaluate.save import save_roc

    summary = cubeflow.roc_summary(save_roc(cube, truth, output, overwrite, **reading))
    for name in ("threshold", "false_positive_rate", "true_positive_rate"):
        summary[name].format = ".2f"
    click.echo("\n".join(summary.pformat(max_lines=-1, max_width=-1)))
    click.echo(f"wrote {output / 'roc.ecsv'} and {output / 'roc.png'}")
