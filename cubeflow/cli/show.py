"""Print the first rows of a table."""

from typing import Any

import click

_MOST_SHOWN = 15


def show(table: Any, formats: dict[str, str]) -> None:
    """Those columns of `formats` that the table has."""
    shown = table[[name for name in formats if name in table.colnames]][:_MOST_SHOWN]
    for name in shown.colnames:
        shown[name].format = formats[name] or None
    if len(shown):
        click.echo("\n".join(shown.pformat(max_lines=-1, max_width=-1)))
    if len(table) > len(shown):
        click.echo(f"... and {len(table) - len(shown)} more")
