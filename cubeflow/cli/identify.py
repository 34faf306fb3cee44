"""The commands that say what a run's sources are: their lines, their counterparts, and their overlays."""

from typing import Any

import click

import cubeflow
from cubeflow.cli.options import PLACE, given, overwrite_option
from cubeflow.cli.outputs import choosing, chosen, listed
from cubeflow.cli.show import show

_catalog = click.argument("run", metavar="RUN_OR_CATALOGUE", type=PLACE)
_update = click.option(
    "--update",
    is_flag=True,
    help="Write into the run's own catalogue, which exports and reports then follow.",
)


@click.command()
@_catalog
@click.option("-o", "--output", type=PLACE, help="The catalogue to write.  [default: RUN/identified.ecsv]")
@click.option("--line", metavar="NAME|FREQ", help="Take every row for this line, such as 'CO(3-2)' or CII.")
@click.option("--redshift", type=float, metavar="Z", help="Of the sources, if it is known.")
@click.option(
    "--id", "ids", metavar="N,N,...", multiple=True, callback=listed, help="The rows that those two are for."
)
@click.option("--blind", is_flag=True, help="Pay no heed to the line that the header names.")
@click.option("--cosmology", metavar="NAME|H0,OM", help="For L′, such as Planck18.  [default: 67,0.32]")
@click.option("--candidates", type=PLACE, help="Also write every possible identification to this table.")
@_update
@overwrite_option
def lines(
    run: str, output: str | None, candidates: str | None, update: bool, overwrite: bool, **options: Any
) -> None:
    """Identify the lines of a radio or millimetre run, and give their redshifts and luminosities."""
    from cubeflow.core.sky_positions import column
    from cubeflow.exports.revised import Revision

    revision = Revision.of(run, output, "identified.ecsv", update, overwrite)
    catalog = cubeflow.identify_lines(revision.catalog, **options)
    if candidates is not None:
        evidence = {name: options[name] for name in ("redshift", "ids", "blind")}
        listing = Revision.of(run, candidates, "", False, overwrite)
        click.echo(
            f"wrote {listing.save(cubeflow.line_candidates(revision.catalog, min_probability=0, **evidence))}"
        )
    catalog["GHz"] = column(catalog, "freq", "Hz") / 1e9
    formats = {
        "id": "",
        "GHz": ".4f",
        "flux_kms": ".3g",
        "line": "",
        "redshift": ".4f",
        "line_luminosity": ".2e",
    }
    show(catalog, formats | {"partner": "", "line_candidates": "<"})
    del catalog["GHz"]
    named = sum(catalog["line"] != "unknown")
    click.echo(f"{named} of {len(catalog)} lines identified: {revision.save(catalog)}")


@click.command()
@_catalog
@click.argument("entries", metavar="LIST", type=PLACE)
@click.option("-o", "--output", type=PLACE, help="The catalogue to write.  [default: RUN/counterparts.ecsv]")
@click.option("--magnitude", metavar="COLUMN|none", help="Of LIST.  [default: the first named like mag]")
@click.option("--min-probability", type=float, metavar="P", help="Of a counterpart.  [default: 0.5]")
@click.option("--prefix", default="counterpart", show_default=True, help="Of the new columns.")
@_update
@overwrite_option
def match(run: str, entries: str, output: str | None, update: bool, overwrite: bool, **options: Any) -> None:
    """Find each source's counterpart in LIST, by position and redshift."""
    from cubeflow.exports.revised import Revision

    revision, prefix = (
        Revision.of(run, output, "counterparts.ecsv", update, overwrite, entries),
        options["prefix"],
    )
    catalog = cubeflow.match_counterparts(revision.catalog, entries, **given(options))
    formats = {"probability": ".2f", "separation": ".1f", "offset": ".0f", "candidates": "<"}
    shown = catalog[[name for name in ("id", "name", prefix) if name in catalog.colnames]]
    shown.update({name: catalog[f"{prefix}_{name}"] for name in formats})
    show(shown, dict.fromkeys(shown.colnames, "") | formats)
    matched = sum(catalog[f"{prefix}_row"] > 0)
    click.echo(f"{matched} of {len(catalog)} sources have a counterpart: {revision.save(catalog)}")


@click.command()
@click.argument("run", metavar="DIR")
@click.argument("image", type=PLACE)
@click.option("-o", "--output", type=PLACE, help="The folder to write.  [default: DIR/overlays]")
@click.option("--levels", metavar="A,B,...", help="In cm-2 for HI, or as moment 0.  [default: 3σ, doubling]")
@click.option("--format", type=click.Choice(["png", "pdf", "svg"]), help="[default: png]")
@click.option("--field", is_flag=True, help="Draw all the sources in one figure.")
@choosing
def overlay(run: str, image: str, **options: Any) -> None:
    """Draw the contours of each source of the radio run in DIR on IMAGE, a FITS or CASA image."""
    click.echo(f"wrote {cubeflow.write_overlays(run, image, **chosen(options))}")
