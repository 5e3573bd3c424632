"""The entry point of a batch run. It imports torch only once an input has been read."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from respre_domain.core.errors import InputError, RespreDomainError
from respre_domain.core.options import Options, ReaderOptions
from respre_domain.core.target import Target
from respre_domain.formats.readers.discovery import (
    OutputLocation,
    list_input_files,
    read_inputs,
)
from respre_domain.formats.readers.inputs import STDIN
from respre_domain.formats.spreadsheet import SpreadsheetRow

if TYPE_CHECKING:
    from respre_domain.inference.prediction import Prediction


def run_batch(
    sources: Iterable[Path | Target],
    reader_options: ReaderOptions,
    options: Options,
    output_directory: Path | None = None,
    output_types: Iterable[str] = (),
    scheduler: str | None = None,
    on_prediction: Callable[["Prediction"], object] | None = None,
) -> Generator[SpreadsheetRow | RespreDomainError]:
    """Read, predict and save every chain of `sources`.

    Parameters
    ----------
    sources : iterable of Path or Target
        Files, directories, archives, and targets that are already read.
    reader_options : ReaderOptions
        How to read the files.
    options : Options
        How to predict.
    output_directory : Path, optional
        The result directory. Results that it already holds are not predicted again.
    output_types : iterable of str
        The files to save there, out of `outputs.OUTPUT_TYPES`.
    scheduler : str, optional
        The address of a Dask scheduler whose workers predict.
    on_prediction : callable, optional
        Called with each prediction made in this process. Disables result reuse.

    Yields
    ------
    SpreadsheetRow or RespreDomainError
        For each chain in input order, its row once that is saved, or its error.
    """
    sources, output_types = list(sources), tuple(sorted(set(output_types)))
    if output_types and output_directory is None:
        raise InputError(f"save={','.join(output_types)!r} needs a directory as out=")

    output = None
    if output_directory is not None:
        saved_names = _list_saved_names(output_directory, sources)
        output = OutputLocation(output_directory, bool(output_types), saved_names)
    # Importing torch takes seconds, so inputs are refused before it.
    targets = read_inputs(sources, reader_options, output)
    failures: list[str] = []
    for first_outcome in targets:
        if isinstance(first_outcome, Target):
            break
        failures.append(str(first_outcome))
        yield first_outcome
    else:
        return
    from respre_domain.batch.pipeline import predict_rows

    needs_contacts = options.contacts or "contacts" in output_types
    yield from predict_rows(
        chain([first_outcome], targets),
        replace(options, contacts=needs_contacts),
        output_directory=output_directory,
        output_types=output_types,
        input_paths=_list_input_paths(sources, reader_options, options, output),
        scheduler=scheduler,
        on_prediction=on_prediction,
        failures=failures,
    )


def _list_saved_names(directory: Path, sources: Sequence[Path | Target]) -> set[str]:
    """Return what earlier runs wrote to `directory`, if that is also an input."""
    paths = (path for path in sources if isinstance(path, Path) and path.is_dir())
    if directory.resolve() not in map(Path.resolve, paths):
        return set()
    from respre_domain.batch.result_directory import list_saved_names

    return list_saved_names(directory)


def _list_input_paths(
    sources: Sequence[Path | Target],
    reader_options: ReaderOptions,
    options: Options,
    output: OutputLocation | None,
) -> Iterator[Path]:
    paths = [source for source in sources if isinstance(source, Path)]
    yield from list_input_files(paths, reader_options, output)
    if Path(STDIN) in paths:
        yield Path("/dev/stdin")
    yield from filter(None, (options.database, options.families))
    for checkpoint in options.checkpoints:
        yield from (checkpoint, *checkpoint.glob("*"))
