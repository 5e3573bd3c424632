"""Option declarations, messages and the progress bar that the commands use."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def make_option(
    help_text: str, *flags: str, panel: str | None = None, **settings: Any
) -> Any:
    """Return a `typer.Option` whose choices are case-insensitive.

    Parameters
    ----------
    help_text : str
        The description in `--help`.
    *flags : str
        The option's names. By default, Typer derives one from the parameter's name.
    panel : str, optional
        The heading under which `--help` lists it.
    **settings
        Passed to `typer.Option`.
    """
    return typer.Option(
        *flags, help=help_text, rich_help_panel=panel, case_sensitive=False, **settings
    )


def format_examples(*commands: str) -> str:
    """Return a help epilog that shows each of `commands` on a separate line."""
    lines = (f"respre-domain {command}" for command in commands)
    return "\n\n".join(["Examples:", *lines])


DeviceOption = Annotated[
    str, make_option("auto, cpu, cuda, cuda:N or mps.", panel="Models", metavar="NAME")
]
EsmDirectoryOption = Annotated[
    Path | None,
    make_option(
        "Read ESM-2 from this directory, not from Hugging Face.",
        panel="Models",
        metavar="DIR",
        envvar="RESPRE_DOMAIN_ESM_FOLDER",
    ),
]


def print_message(message: object) -> None:
    """Print `message` on standard error, with spaces for any control characters."""
    characters = (char if char.isprintable() else " " for char in str(message))
    print("".join(characters), file=sys.stderr, flush=True)


class MessageHandler(logging.Handler):
    """A logging handler that passes each record to `print_message`."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the message of `record`."""
        print_message(record.getMessage())


def make_progress_bar() -> Progress:
    """Return a progress bar that is disabled unless standard error is a terminal."""
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
        redirect_stdout=False,
    )
