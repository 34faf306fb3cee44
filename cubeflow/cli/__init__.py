"""The command line: arguments in, text out."""

import atexit
import gc
import logging
import os
import signal
import sys
from typing import Any

import click

from cubeflow.cli.commands import commands
from cubeflow.cli.followup import inject, measure, score
from cubeflow.cli.identify import lines, match, overlay
from cubeflow.cli.outputs import export, products
from cubeflow.cli.report import report
from cubeflow.cli.runs import join, merge, remeasure, split
from cubeflow.cli.training import simulate, train
from cubeflow.core.errors import CubeflowError
from cubeflow.engine.memory import reuse_freed_memory
from cubeflow.io.storage.outage import Outage

_AFTER_A_SEARCH = (merge, split, join, remeasure, products, export, report, lines, match, overlay)
for command in (*_AFTER_A_SEARCH, inject, measure, score, simulate, train):
    commands.add_command(command)


def main() -> None:
    """Run a command. A mistake is one line on standard error, and a non-zero exit."""
    log = logging.getLogger("cubeflow")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    try:
        commands.main(prog_name="cubeflow", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        _stop(error.format_message(), 2)
    except click.ClickException as error:
        _stop(f"cubeflow: error: {error.format_message()}", error.exit_code)
    except CubeflowError as error:
        _stop(f"cubeflow: error: {error}", 1)
    except OSError as error:  # a full disk, say
        cause = " ".join(str(error.strerror or error).split())
        _stop(f"cubeflow: error: {f'{error.filename}: ' if error.filename else ''}{cause}", 1)
    except MemoryError:
        _stop("cubeflow: error: out of memory: use fewer --workers, or lower DASK_CUBEFLOW__TASK_MEMORY", 1)
    except click.Abort:
        _stop("cubeflow: interrupted", 130)
    sys.exit(0)


def run() -> None:
    """The program: `main`, with settings for the whole process, which a library must leave alone."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask supplies the threads
    reuse_freed_memory()
    gc.set_threshold(1_000_000)  # imports make many objects, and little garbage
    atexit.register(gc.freeze)  # spares the interpreter a last sweep
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    main()


def _interrupt(*_: Any) -> None:
    Outage.is_interrupted = True  # other threads, and the tidying up, may be waiting for the storage
    raise KeyboardInterrupt


def _stop(message: str, code: int) -> None:
    click.echo(message, err=True)
    sys.exit(code)
