"""Options that several commands share."""

from functools import cached_property
from pathlib import Path
from typing import Any

import click

from cubeflow.core.options import Option, flag_of, options_in


class _LocalPath(click.Path):
    def convert(self, value: Any, *where: Any) -> Any:
        if "://" in str(value):  # the URL is not repeated, since it may hold a key
            self.fail("it must be on this machine, and not a URL", *where)
        return super().convert(value, *where)


PATH = _LocalPath(path_type=Path)
PLACE = click.Path()  # a path or a URL, which pathlib would spoil
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an earlier result.")


class WithSettings(click.Command):
    """A command that also takes the options declared in some `TypedDict`s, listed by subject in its help."""

    def __init__(self, *arguments: Any, settings: list[type], **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.settings = settings

    @cached_property
    def sections(self) -> dict[str, list[click.Parameter]]:
        """By heading, which is the docstring of the class that declares them."""
        sections, seen = dict[str, list[click.Parameter]](), set[str]()
        for group in (each for top in self.settings for each in _with_bases(top)):
            new = {name: declared for name, declared in options_in(group).items() if name not in seen}
            seen |= set(new)
            if new:
                sections[str(group.__doc__)] = [_option(name, *declared) for name, declared in new.items()]
        return sections

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*super().get_params(ctx), *(each for section in self.sections.values() for each in section)]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, section in ({"Options": super().get_params(ctx)} | self.sections).items():
            options = [each for each in section if isinstance(each, click.Option)]
            with formatter.section(heading):
                formatter.write_dl([row for each in options if (row := each.get_help_record(ctx))])


def _with_bases(group: type) -> list[type]:
    """A `TypedDict`, after those that it extends."""
    bases = [base for base in getattr(group, "__orig_bases__", ()) if isinstance(base, type)]
    return [*(each for base in bases for each in _with_bases(base)), group]


def _option(name: str, hint: Any, option: Option) -> click.Option:
    """Its value is None unless typed, so that each default is applied in one place, in Python."""
    shown = option.shown or (("on" if option.default else "off") if hint is bool else option.default)
    text, flag = option.help + ("" if shown is None else f"  [default: {shown}]"), flag_of(name)
    if hint is bool:
        return click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=text)
    if name == "cards":
        return click.Option(
            ["--card", name], metavar=option.metavar, multiple=True, callback=key_values, help=text
        )
    if option.repeats:
        return click.Option([flag], metavar=option.metavar, multiple=True, callback=_any_given, help=text)
    kind = PLACE if option.is_path else int if hint == int | None and not option.limits else str
    return click.Option([flag], type=kind, metavar=option.metavar, help=text)


def _any_given(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    return list(values) or None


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


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Only what the user typed, so that each default is stated once, in Python."""
    return {name: value for name, value in options.items() if value is not None}
