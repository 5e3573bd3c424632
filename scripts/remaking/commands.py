"""In-process calls of the respre-domain command line."""

from collections.abc import Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

from respre_domain import cli
from respre_domain.training.cache import compute_file_digest

#: The manifest of the template library and of DomHR's CRF.
TEMPLATE_MANIFEST = "train.tsv"


def ensure_template_library(data_directory: Path, work_directory: Path) -> Path:
    """Return the library of the training chains, built once in `work_directory`."""
    manifest = data_directory / TEMPLATE_MANIFEST
    directory = work_directory / f"library-{compute_file_digest(manifest)[:8]}"
    if not any(directory.glob("library.*")):
        run_command(["library", "build", manifest, "-o", directory])
    return directory


def run_command(arguments: Sequence[object]) -> None:
    """Run `respre-domain` with `arguments`, and discard its standard output."""
    try:
        with redirect_stdout(StringIO()):
            cli.main([str(argument) for argument in arguments])
    except SystemExit as exit_request:
        # After a failure, the result directory may hold an earlier model's results.
        if exit_request.code:
            raise
