"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


class _LocalPath(click.Path):
    def convert(self, value: Any, *where: Any) -> Any:
        if "://" in str(value):  # the URL is not repeated, since it may hold a key
            self.fail("it must be on this machine, and not a URL", *where)
        return super().convert(value, *where)


PATH = _LocalPath(path_type=Path)
PLACE = click.Path()  # a path or a URL, which pathlib would spoil
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an earlier result.")


def key_values(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any] | None:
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


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option("--hdu", metavar="NAME", help="The HDU's name or number.  [default: the first cube]"),
        click.option("--stokes", type=int, help="The 0-based plane on a fourth axis.  [default: Stokes I]"),
        click.option("--beam", metavar="MAJ[,MIN[,PA]]", help="The beam, in arcsec and degrees."),
        click.option("--seeing", metavar="ARCSEC", help="An optical cube's FWHM at the middle of its band."),
        click.option("--rest-frequency", metavar="FREQ", help="Such as 115.271GHz, or HI."),
        click.option("--unit", help="The unit of the voxels, such as Jy/beam or K."),
        click.option(
            "--card",
            "cards",
            metavar="KEY=VALUE",
            multiple=True,
            callback=key_values,
            help="Replace a header card.",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Only what the user typed, so that each default is stated once, in Python."""
    return {name: value for name, value in options.items() if value is not None}
