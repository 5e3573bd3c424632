"""The command line. Commands import their dependencies lazily, for a fast `--help`."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Annotated

import typer

from respre_domain.cli import calibrate, evaluate, library, predict, train
from respre_domain.cli.terminal import MessageHandler, make_option, print_message
from respre_domain.core.errors import RespreDomainError
from respre_domain.core.resources import clamp_openmp_threads, retain_freed_memory

#: The garbage collector's threshold, in allocations. Imports create many objects and
#: little garbage.
GC_THRESHOLD = 50_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
library_app = typer.Typer(
    no_args_is_help=True, help="Template libraries, for threadom, domhr and consensus."
)
app.add_typer(library_app, name="library")
app.command(epilog=predict.EXAMPLES)(predict.predict)
app.command()(evaluate.evaluate)
app.command()(train.dataset)
_FORWARD_OPTIONS = {"ignore_unknown_options": True}
app.command(context_settings=_FORWARD_OPTIONS, add_help_option=False)(train.train)
app.command(epilog=calibrate.EXAMPLES)(calibrate.calibrate)
library_app.command("build")(library.build_library)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(metadata.version("respre-domain"))
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        make_option(
            "Print the version.", "--version", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Predict a protein's contacts and structural domains."""


def _configure_garbage_collector() -> None:
    """Collect less often, and skip the final collection at exit."""
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)


def _configure_standard_output() -> None:
    """Write tables as UTF-8 with LF line ends, as the saved ones are.

    Redirected output otherwise has the locale's encoding, on Windows a code page.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="\n")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit. An expected failure prints one line, with status 1.

    Parameters
    ----------
    arguments : sequence of str, optional
        The command line without the program's name. By default, `sys.argv[1:]`.
    """
    _configure_standard_output()
    if arguments is None:
        _configure_garbage_collector()
        clamp_openmp_threads()
    retain_freed_memory()
    logger = logging.getLogger("respre_domain")
    logger.handlers, logger.propagate = [MessageHandler()], False
    logger.setLevel(logging.INFO)
    try:
        app(arguments, prog_name="respre-domain")
    except RespreDomainError as error:
        print_message(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        subject = f"{error.filename}: " if error.filename else ""
        print_message(f"error: {subject}{error.strerror or error}")
        sys.exit(1)
