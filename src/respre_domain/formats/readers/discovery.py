"""Reading every chain under the paths that a user gives: files, directories, archives.

`file_trees` lists a directory or an archive, `selection` picks its input files, and
`inputs` parses each.
"""

import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from respre_domain.core.errors import InputError
from respre_domain.core.options import ReaderOptions
from respre_domain.core.target import Target
from respre_domain.formats.readers.file_trees import (
    DirectoryTree,
    FileTree,
    is_archive,
    open_archive,
)
from respre_domain.formats.readers.inputs import (
    InputReader,
    count_file_targets,
    list_referenced_files,
    sanitize_id,
)
from respre_domain.formats.readers.selection import (
    FileSelection,
    describe_named_file,
    is_input_name,
    list_plain_names,
)
from respre_domain.formats.text import InputFile, prefix_errors

logger = logging.getLogger(__name__)

#: Levels of archives: one inside another is read, and a third level is refused.
MAX_ARCHIVE_NESTING = 2


class OutputLocation(NamedTuple):
    """The result directory of the current run."""

    path: Path
    #: Whether the run saves files other than the tables.
    saves_files: bool = False
    #: The relative names of the files that earlier runs wrote or moved there.
    saved_names: Collection[str] = ()


def read_inputs(
    sources: Iterable[Path | Target | InputError],
    options: ReaderOptions,
    output: OutputLocation | None = None,
) -> Iterator[Target | InputError]:
    """Read every chain of the inputs, lazily.

    Parameters
    ----------
    sources : iterable of Path, Target or InputError
        Files, directories, archives, pipes, and `-` for standard input. Targets and
        errors pass through.
    options : ReaderOptions
        How to read the files.
    output : OutputLocation, optional
        The run's result directory, whose files are not inputs.

    Yields
    ------
    Target or InputError
        Each chain, or the error of a chain, a file or a directory.
    """
    reader = _SourceReader(options, output)
    for source in sources:
        if isinstance(source, Path):
            yield from reader.read_path(source)
        else:
            yield sanitize_id(source)


class _SourceReader:
    def __init__(self, options: ReaderOptions, output: OutputLocation | None) -> None:
        self.options, self.output = options, output
        self.file_reader = InputReader(options)
        # A shell glob names many files of one directory, which is listed only once.
        self.list_directory = lru_cache(maxsize=16)(list_plain_names)

    def read_path(self, path: Path) -> Iterator[Target | InputError]:
        try:
            with prefix_errors(path):
                if path.is_dir():
                    selection = _select_in_directory(path, self.options, self.output)
                    _check_not_empty(selection)
                    yield from self._read_selection(selection, nesting=0)
                elif is_archive(path.name):
                    with open_archive(path) as tree:
                        selection = FileSelection(tree, self.options.all_models)
                        _check_not_empty(selection)
                        yield from self._read_selection(selection, nesting=1)
                else:
                    target_id, pae_path = describe_named_file(path, self.list_directory)
                    yield from self.file_reader.read_file(path, target_id, pae_path)
        except InputError as error:
            yield error

    def _read_selection(
        self, selection: FileSelection, nesting: int
    ) -> Iterator[Target | InputError]:
        tree = selection.tree
        if summary := selection.format_summary():
            logger.info("%s", summary)
        for warning in selection.warnings:
            logger.warning("%s", warning)
        yield from _list_tree_errors(tree)
        groups = [
            [file.name, file.pae_name] if file.pae_name else [file.name]
            for file in selection.files
        ]
        for index, files in tree.read_groups(groups):
            selected = selection.files[index]
            if isinstance(files, InputError):
                yield files
            elif is_archive(selected.name):
                yield from self._read_found_archive(files[0], nesting + 1)
            else:
                file, *pae_files = files
                yield from self.file_reader.read_file(
                    file, selected.target_id, *pae_files
                )

    def _read_found_archive(
        self, file: InputFile, nesting: int
    ) -> Iterator[Target | InputError]:
        """Read an archive that the user did not name. It may hold no input."""
        try:
            with prefix_errors(file):
                if nesting > MAX_ARCHIVE_NESTING:
                    raise InputError(
                        f"is nested deeper than the limit of {MAX_ARCHIVE_NESTING} "
                        "archives; unpack the outer one first"
                    )
                with open_archive(file) as tree:
                    selection = FileSelection(tree, self.options.all_models)
                    yield from self._read_selection(selection, nesting)
        except InputError as error:
            yield error


def _list_tree_errors(tree: FileTree) -> list[InputError]:
    """Return the errors of the entries that are, or may contain, inputs."""
    return [
        InputError(f"{tree.get_source(name)}: {cause}")
        for name, cause in tree.errors.items()
        if name.endswith("/") or is_input_name(name)
    ]


def _select_in_directory(
    path: Path, options: ReaderOptions, output: OutputLocation | None
) -> FileSelection:
    tree, output_name = DirectoryTree(path), None
    if output and output.path.resolve().is_relative_to(path.resolve()):
        output_name = output.path.resolve().relative_to(path.resolve()).as_posix()
        if output_name == ".":
            if output.saves_files:
                cause = "is also where files are saved, so they would become inputs"
                raise InputError(f"{cause}; choose another -o")
            tree.names = [name for name in tree.names if name not in output.saved_names]
    return FileSelection(tree, options.all_models, output_name)


def _check_not_empty(selection: FileSelection) -> None:
    if selection.files or _list_tree_errors(selection.tree):
        return
    if selection.tree.root in selection.result_directories:
        raise InputError(
            "is a result directory of respre-domain, and is not searched for inputs; "
            "name the files in it to read them"
        )
    cause = "holds no sequence, alignment, structure or contact file"
    if selection.result_directories:
        cause += " outside result directories"
    raise InputError(cause)


def list_input_files(
    paths: Iterable[Path], options: ReaderOptions, output: OutputLocation | None = None
) -> Iterator[Path]:
    """Yield the files that `read_inputs` reads, and those that manifests name.

    Parameters
    ----------
    paths, options, output
        As for `read_inputs`. An unreadable path is skipped.
    """
    for path in paths:
        with suppress(InputError, OSError):
            if path.is_dir():
                for file in _select_in_directory(path, options, output).files:
                    names = filter(None, (file.name, file.pae_name))
                    yield from (path / name for name in names)
            elif path.is_file():
                yield path
                if not is_archive(path.name):
                    yield from list_referenced_files(path, options)


def count_targets(paths: Iterable[Path], options: ReaderOptions) -> int | None:
    """Estimate the number of chains, for a progress bar.

    Parameters
    ----------
    paths, options
        As for `read_inputs`.

    Returns
    -------
    int or None
        None if an input is a pipe or a compressed tar, which counting would read whole.
    """
    count = 0
    for path in paths:
        with suppress(InputError, OSError):
            if path.is_dir():
                files = _select_in_directory(path, options, None).files
                file_count = count_targets((path / f.name for f in files), options)
                if file_count is None:
                    return None
                count += file_count
            elif not path.is_file():
                return None
            elif not is_archive(path.name):
                count += count_file_targets(path, options)
            elif path.suffix.lower() in (".zip", ".tar"):
                with open_archive(path) as tree:
                    count += len(FileSelection(tree, options.all_models).files)
            else:
                return None
    return count
