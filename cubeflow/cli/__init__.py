"""The command line: arguments in, text out."""

import gc
import logging
import sys

import click

from cubeflow.cli.commands import commands
from cubeflow.model.errors import CubeflowError


def main() -> None:
    """Run a command. A mistake is one line on standard error, and a non-zero exit."""
    gc.set_threshold(200_000)  # imports make many objects and little garbage
    log = logging.getLogger("cubeflow")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        commands.main(prog_name="cubeflow", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        sys.exit(error.format_message())
    except click.ClickException as error:
        click.echo(f"cubeflow: error: {error.format_message()}", err=True)
        sys.exit(error.exit_code)
    except CubeflowError as error:
        sys.exit(f"cubeflow: error: {error}")
    except click.Abort:
        click.echo("cubeflow: interrupted", err=True)
        sys.exit(130)
    gc.freeze()  # spares the interpreter a last sweep
