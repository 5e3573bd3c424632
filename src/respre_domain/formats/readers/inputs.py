"""The readers' entry point: from input files to targets."""

import logging
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_LINE
from respre_domain.core.options import ReaderOptions
from respre_domain.core.target import Complex, Target
from respre_domain.formats.fasta import SequenceRecord, parse_fasta
from respre_domain.formats.manifest import ManifestRow, iterate_manifest_rows
from respre_domain.formats.readers.alignment import read_alignment
from respre_domain.formats.readers.contacts import (
    check_contact_density,
    read_npy,
    read_rr,
)
from respre_domain.formats.readers.input_type import (
    INPUT_EXTENSIONS,
    InputDetection,
    InputType,
    detect_input_type,
)
from respre_domain.formats.readers.plddt import PlddtNotice
from respre_domain.formats.readers.records import (
    get_entity_type,
    read_content_lines,
    read_records,
    replace_modified_residues,
)
from respre_domain.formats.readers.structure import StructureFile
from respre_domain.formats.sequence import STOP, parse_protein_sequence
from respre_domain.formats.text import (
    InputFile,
    SizeLimitError,
    prefix_errors,
    read_lines,
    split_file_name,
)

logger = logging.getLogger(__name__)

STDIN = "-"

#: A target, or the error that prevented reading it.
ReadResult = Target | InputError


class InputReader:
    """Reads the input files of one run, and logs each notice on pLDDT only once.

    Parameters
    ----------
    options : ReaderOptions
        The user's choices of how to interpret files.
    """

    def __init__(self, options: ReaderOptions) -> None:
        self.options = options
        self._logged_notices: set[PlddtNotice] = set()

    def read_file(
        self,
        file: InputFile,
        target_id: str | None = None,
        pae_file: InputFile | None = None,
    ) -> Iterator[ReadResult]:
        """Read every chain of one file, lazily.

        Parameters
        ----------
        file : Path or MemoryFile
            A file of any input type, a pipe, or `-` for standard input.
        target_id : str, optional
            Replaces the file's stem in the ids of its targets.
        pae_file : Path or MemoryFile, optional
            The PAE of the model in `file`. If it does not fit the model, an error is
            yielded, followed by the chains without PAE.

        Yields
        ------
        Target or InputError
            Each chain, or the error of a chain or of the file. None is raised.
        """
        source = "stdin" if str(file) == STDIN else str(file)
        try:
            with prefix_errors(source), _open_rereadable(file, source) as readable:
                stem = target_id or split_file_name(readable)[0]
                results = self._dispatch(readable, source, stem, pae_file)
                yield from map(sanitize_id, results)
        except InputError as error:
            yield error

    def _dispatch(
        self, file: InputFile, source: str, stem: str, pae_file: InputFile | None
    ) -> Iterator[ReadResult]:
        detection = detect_input_type(file, self.options.fasta_as)
        if detection.reason:
            logger.info("%s %s", source, detection.reason)
        match detection.type:
            case InputType.SEQUENCES | InputType.BARE_SEQUENCE:
                yield from _read_sequences(file, source, stem, detection)
            case InputType.ALIGNMENT:
                yield self._read_alignment(file, source, stem, detection)
            case InputType.STRUCTURE:
                structure_file = StructureFile(
                    file, detection.is_binary_cif, self.options.plddt, bool(pae_file)
                )
                yield from self._read_chains(structure_file, source, stem, pae_file)
            case InputType.MANIFEST:
                yield from self._read_manifest(file, source)
            case InputType.RR | InputType.NPY:
                read_map = read_rr if detection.type is InputType.RR else read_npy
                sequence, contacts = read_map(file)
                check_contact_density(contacts)
                yield Target(stem, sequence, source, contacts=contacts)

    def _read_alignment(
        self, file: InputFile, source: str, stem: str, detection: InputDetection
    ) -> Target:
        try:
            sequence, alignment = read_alignment(
                file, self.options.query, detection.record_format
            )
        except InputError as error:
            if not detection.reason:
                raise
            hint = "if it is not an alignment, add --fasta-as sequences"
            raise InputError(f"{error}; {hint}") from error
        return Target(stem, sequence, source, alignment=alignment)

    def _read_manifest(self, file: InputFile, source: str) -> Iterator[ReadResult]:
        options = self.options

        def read_target(row: ManifestRow) -> Target:
            target = row.read_target(
                options.column or row.list_columns()[0], options.plddt
            )
            return replace(target, source=target.source or source)

        row_count = skipped_count = 0
        for row in iterate_manifest_rows(file, Path(source).parent):
            row_count += 1
            if isinstance(row, InputError):
                yield InputError(f"{source}: {row}")
            elif _lacks_column(row, options):
                skipped_count += 1
            else:
                yield _try_read(f"{source}: row {row.id!r}", partial(read_target, row))
        if skipped_count == row_count:
            raise InputError(f"no row has a file in the column {options.column}")
        if skipped_count:
            message = "%s: skipped %d of %d rows, which have no %s"
            logger.warning(message, source, skipped_count, row_count, options.column)

    def _read_chains(
        self,
        structure_file: StructureFile,
        source: str,
        stem: str,
        pae_file: InputFile | None,
    ) -> Iterator[ReadResult]:
        self._log_structure_notices(structure_file, source)
        results: list[ReadResult] = []
        alpha_indices = []
        for name in dict.fromkeys(self.options.chains or structure_file.chains):
            try:
                with prefix_errors(f"{source}: chain {name}"):
                    sequence, structure, indices = structure_file.read_chain(name)
            except InputError as error:
                results.append(error)
                continue
            target_id = f"{stem}_{name}" if len(structure_file.chains) > 1 else stem
            results.append(Target(target_id, sequence, source, structure=structure))
            alpha_indices.append(indices)

        pae = None
        if pae_file is not None and alpha_indices:
            try:
                pae = _read_pae(pae_file, structure_file, alpha_indices, source)
            except InputError as error:
                yield error
        is_linked = pae is not None or len(alpha_indices) > 1
        yield from _link_chains(results, stem, pae) if is_linked else results

    def _log_structure_notices(
        self, structure_file: StructureFile, source: str
    ) -> None:
        if renamed := [name for name in structure_file.chains if "#" in name]:
            message = "%s: several chains have one id, so the later ones are named %s"
            logger.info(message, source, ", ".join(renamed))
        for notice in structure_file.notices - self._logged_notices:
            self._logged_notices.add(notice)
            level = logging.INFO if notice is PlddtNotice.INFERRED else logging.WARNING
            message = "%s: %s. This is not repeated for later files"
            logger.log(level, message, source, notice.value)


def _read_pae(
    pae_file: InputFile,
    structure_file: StructureFile,
    alpha_indices: list[np.ndarray],
    source: str,
) -> np.ndarray | None:
    """Return the PAE between the residues of the chains that were read."""
    from respre_domain.formats.readers.pae import read_pae, select_residue_pae

    with prefix_errors(pae_file):
        if (pae := read_pae(pae_file)) is None:
            return None
        chains = list(structure_file.chains.values())
        with prefix_errors(f"does not fit {source}"):
            if chains[0].model is not chains[-1].model:
                raise InputError("that is a concatenation of several models")
            protein_indices = np.concatenate([chain.alpha_indices for chain in chains])
            return select_residue_pae(
                pae, chains[0].model, protein_indices, np.concatenate(alpha_indices)
            )


def _link_chains(
    results: list[ReadResult], stem: str, pae: np.ndarray | None
) -> Iterator[ReadResult]:
    """Give each chain of one file the list of all its chains, and its rows of `pae`."""
    structures = [
        result.structure
        for result in results
        if isinstance(result, Target) and result.structure
    ]
    layout = None
    if len(structures) > 1:
        names = tuple(structure.chain for structure in structures)
        lengths = tuple(len(structure.numbering) for structure in structures)
        layout = Complex(stem, names, lengths)
    start = 0
    for result in results:
        if isinstance(result, InputError) or result.structure is None:
            yield result
            continue
        stop = start + len(result.sequence)
        rows = None if pae is None else pae[start:stop]
        structure = replace(result.structure, complex=layout, pae=rows)
        yield replace(result, structure=structure)
        start = stop


def _read_sequences(
    file: InputFile, source: str, stem: str, detection: InputDetection
) -> Iterator[ReadResult]:
    def build_target(record: SequenceRecord) -> Target:
        text = record.sequence
        if detection.dots_are_stops:
            text = text.replace(".", STOP)
        return Target(record.id or stem, parse_protein_sequence(text), source)

    if detection.type is InputType.BARE_SEQUENCE:
        (record,) = parse_fasta(chain([f">{stem[:30]}"], read_content_lines(file)))
        yield build_target(record._replace(header=""))
        return
    number, skipped_types = 0, Counter[str]()
    for number, record in enumerate(read_records(file, detection.record_format), 1):
        if (entity_type := get_entity_type(record)) == "protein":
            record = record._replace(
                sequence=replace_modified_residues(record.sequence)
            )
        elif entity_type:
            skipped_types[entity_type] += 1
            continue
        subject = f"{source}: record {record.id[:60] or number}"
        yield _try_read(subject, partial(build_target, record))
    if skipped_types:
        summary = ", ".join(f"{count} {name}" for name, count in skipped_types.items())
        if skipped_types.total() == number:
            raise InputError(f"has no protein record, only {summary}")
        logger.info("%s: skipped records that are not proteins: %s", source, summary)


def _try_read(subject: str, read_target: Callable[[], Target]) -> ReadResult:
    """Return an error as a value, so that the file's other chains are still read."""
    try:
        with prefix_errors(subject):
            return read_target()
    except InputError as error:
        return error


def _lacks_column(row: ManifestRow | InputError, options: ReaderOptions) -> bool:
    return isinstance(row, ManifestRow) and options.column not in (
        None,
        *row.list_columns(),
    )


def sanitize_id(result: ReadResult) -> ReadResult:
    """Replace unprintable characters in a target's id by `_`. An error is unchanged."""
    if isinstance(result, InputError) or result.id.isprintable():
        return result
    characters = (char if char.isprintable() else "_" for char in result.id)
    return replace(result, id="".join(characters))


@contextmanager
def _open_rereadable(file: InputFile, source: str) -> Iterator[InputFile]:
    """Copy a pipe to a temporary file, because the readers make several passes."""
    is_stdin = str(file) == STDIN
    if not isinstance(file, Path) or (not is_stdin and file.is_file()):
        yield file
        return
    pipe = sys.stdin.buffer if is_stdin else file.open("rb")
    with pipe, tempfile.TemporaryDirectory() as directory:
        copy = Path(directory, Path(source).name)
        copy.write_bytes(pipe.read(2 * MAX_LINE))
        _check_first_record_size(copy)
        with copy.open("ab") as stream:
            shutil.copyfileobj(pipe, stream)
        yield copy


def _check_first_record_size(prefix: Path) -> None:
    """Reject a genome from the `prefix` of a pipe, before all of it is copied."""
    try:
        list(islice(parse_fasta(read_lines(prefix)), 1))
    except SizeLimitError:
        raise
    except InputError:
        return  # The prefix need not be FASTA, nor a complete compressed stream.


def count_file_targets(file: InputFile, options: ReaderOptions) -> int:
    """Estimate the number of targets in a file, for a progress bar.

    Parameters
    ----------
    file : Path or MemoryFile
        A regular file. A structure counts as one target, and so does an invalid file.
    options : ReaderOptions
        The options with which it will be read.
    """
    with suppress(InputError, OSError):
        detection = detect_input_type(file, options.fasta_as)
        if detection.type is InputType.SEQUENCES:
            records = read_records(file, detection.record_format)
            return sum(get_entity_type(item) in (None, "protein") for item in records)
        if detection.type is InputType.MANIFEST:
            rows = iterate_manifest_rows(file, Path())
            return sum(not _lacks_column(row, options) for row in rows)
    return 1


def list_referenced_files(path: Path, options: ReaderOptions) -> Iterator[Path]:
    """Yield the files that a manifest names. Any other input yields nothing.

    Parameters
    ----------
    path : Path
        A regular file.
    options : ReaderOptions
        The options with which it will be read.
    """
    if split_file_name(path)[1] in INPUT_EXTENSIONS:
        return
    with suppress(InputError, OSError):
        if detect_input_type(path, options.fasta_as).type is InputType.MANIFEST:
            for row in iterate_manifest_rows(path, path.parent):
                if isinstance(row, ManifestRow):
                    yield from filter(None, (row.msa, row.structure, row.neighbours))
