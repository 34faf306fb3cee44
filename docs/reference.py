"""The parts of the reference that come from the code: functions, commands, columns and flags."""

import inspect
import re

import click

import cubeflow
from cubeflow.cli import commands
from cubeflow.optical.measure.columns import LINE_COLUMNS, OBJECT_COLUMNS
from cubeflow.optical.resolved.merging import PART_COLUMNS
from cubeflow.radio.absorption.columns import ABSORPTION_COLUMNS
from cubeflow.radio.measure.columns import BLIND_COLUMNS, COLUMNS

# A public name is listed under the longest of these that its module starts with.
SUBJECTS = {
    "Searching": ["run", "core.catalog", "radio.products", "optical.products", "radio.measure.mass"],
    "Cubes and files": ["io", "core", "exports"],
    "Plots and reports": ["viz", "io.figure"],
    "Follow-up and scoring": ["analysis"],
    "Radio stages": ["radio", "core.masks"],
    "Optical stages": ["optical"],
    "Operations on cubes": ["", "run.noise"],
    "Simulating": ["radio.simulate", "optical.simulate"],
    "Clusters": ["engine.clusters"],
    "Errors": ["core.errors"],
}


def substitutions():
    """The text for each `{{ name }}` in the pages."""
    return {
        "functions": "\n".join(_summary(title, names) for title, names in names_by_subject().items()),
        "commands": "\n".join(map(_help, commands.commands.values())),
        "radio_columns": _columns(COLUMNS),
        "blind_columns": _columns(BLIND_COLUMNS),
        "absorption_columns": _columns(ABSORPTION_COLUMNS),
        "object_columns": _columns(OBJECT_COLUMNS),
        "line_columns": _columns(LINE_COLUMNS),
        "part_columns": _columns(PART_COLUMNS),
        "flags": _flags(),
    }


def names_by_subject():
    titles = {prefix: title for title, prefixes in SUBJECTS.items() for prefix in prefixes}
    names = {title: [] for title in SUBJECTS}
    for name in sorted(cubeflow.__all__, key=lambda name: (name[0].isupper(), name)):  # functions first
        module = getattr(cubeflow, name).__module__.removeprefix("cubeflow.")
        names[titles[max(filter(module.startswith, titles), key=len)]].append(name)
    return names


def write_api(folder):
    """Write a page of docstrings for each subject."""
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("*.rst"):
        stale.unlink()
    for title, names in names_by_subject().items():
        heading = f"{title}\n{'=' * len(title)}\n\n.. currentmodule:: cubeflow"
        text = "\n\n".join([heading, *map(_directive, names)])
        (folder / f"{_page(title)}.rst").write_text(text + "\n", encoding="utf-8")


def _page(title):
    return title.lower().replace(" ", "-")


def _directive(name):
    if not inspect.isclass(item := getattr(cubeflow, name)):
        return f".. autofunction:: cubeflow.{name}"
    if issubclass(item, Exception):
        return f".. autoexception:: cubeflow.{name}"
    is_own = all(base.__module__.startswith("cubeflow.") for base in item.__mro__[:-1])
    return f".. autoclass:: cubeflow.{name}\n   :members:" + "\n   :inherited-members:" * is_own


def _summary(title, names):
    listed = "\n".join(f"   ~cubeflow.{name}" for name in names)
    table = f".. autosummary::\n   :nosignatures:\n\n{listed}"
    contents = f".. toctree::\n   :hidden:\n\n   api/{_page(title)}"
    return f"## {title}\n\n```{{eval-rst}}\n{table}\n\n{contents}\n```\n"


def _help(command):
    context = click.Context(command, info_name=f"cubeflow {command.name}", terminal_width=92)
    return f"## {command.name}\n\n```text\n{command.get_help(context)}\n```\n"


def _columns(specs):
    rows = [
        (f"`{name}`{' ±' * spec.has_error}", spec.unit or "", spec.description)
        for name, spec in specs.items()
    ]
    return _table(("Column", "Unit", "Meaning"), rows)


def _flags():
    comments = dict(re.findall(r"(\w+) = .*?  # (.+)", inspect.getsource(cubeflow.Flag)))
    rows = [(flag.value, f"`{flag.name}`", comments.get(flag.name, "")) for flag in cubeflow.Flag]
    return _table(("Bit", "Name", "Set where"), rows)


def _table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(
        "| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines
    )
