"""Reading an alignment in any format, restricted to the query's columns and subsampled.

Stockholm and Clustal are parsed here because Easel and Biopython hold every column and
annotation in memory, which for a deep jackhmmer result is many times the size of the
query's columns.
"""

import hashlib
import logging
import re
import string
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8

from respre_domain.core.alphabet import GAP, encode_sequence
from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_DEPTH
from respre_domain.core.target import Alignment
from respre_domain.formats.fasta import SequenceRecord, parse_fasta
from respre_domain.formats.readers.contacts import check_contact_length
from respre_domain.formats.readers.input_type import (
    INTERLEAVED_HEADER,
    STOCKHOLM_HEADER,
    detect_record_format,
)
from respre_domain.formats.readers.records import RecordFormat, read_records
from respre_domain.formats.sequence import (
    COMPLEX_MESSAGE,
    GAPS,
    STOP,
    check_sequence_characters,
    clean_sequence_line,
    is_three_letter,
    parse_protein_sequence,
)
from respre_domain.formats.text import (
    InputFile,
    prefix_errors,
    read_head,
    read_lines,
    read_nonblank_lines,
)

logger = logging.getLogger(__name__)

EncodedRow = UInt8[np.ndarray, " length"]
#: Returns a new iteration over the rows on each call.
RecordFactory = Callable[[], Iterable[SequenceRecord]]

_HASH_BYTES = 12
_SEVERAL_ALIGNMENTS = "holds several alignments; save each in a separate file"
#: ColabFold marks a complex with `#120,95<TAB>1,1` or `>101<TAB>102`.
_PAIRED_HEADER = re.compile(r"#\d+,\d|>101\s+102\b")
#: ColabFold's names for the first and the second query of a job.
_COLABFOLD_QUERIES = ("101", "102")
#: MMseqs2 ends an a3m with NUL. HH-suite and ColabFold start one with a comment.
_A3M_SEPARATOR = re.compile(r"\0|#A3M#|#\d+\s+\d+$")
_REMOVE_INSERTIONS = str.maketrans("", "", string.ascii_lowercase + ".")
_STOCKHOLM_TERMINATOR = "//"
#: Clustal's conservation line has only these. It ends a block, as a blank line does.
_CONSERVATION_CHARACTERS = " \t*:."

#: HH-suite's rows of secondary structure and solvent accessibility.
_STRUCTURE_ROW = re.compile(r"(ss|sa|aa)_(pred|conf|dssp)", re.IGNORECASE)
_CONSENSUS_ROW = re.compile(r"((?P<stem>.*)_)?consensus", re.IGNORECASE)
_ANNOTATION_ROW = re.compile(
    f"{_STRUCTURE_ROW.pattern}|{_CONSENSUS_ROW.pattern}", re.IGNORECASE
)
#: A generated consensus fails this: it marks weak columns by case, or with x, + or ?.
_PLAIN_RESIDUES = re.compile(r"[A-Z*.~-]+|[a-wyz*.~-]+")


class _QueryAlignment(NamedTuple):
    sequence: str
    alignment: Alignment
    #: The query's row as written in the file, with gaps.
    query_row: str


def subsample_rows(
    query: EncodedRow, rows: Iterable[EncodedRow], depth: int = MAX_DEPTH
) -> Alignment:
    """Take a uniform sample of an alignment's rows, in bounded memory.

    Parameters
    ----------
    query : ndarray, shape=(length,), dtype=uint8
        The query's states.
    rows : iterable of ndarray, shape=(length,), dtype=uint8
        The other rows. Duplicates and all-gap rows are dropped.
    depth : int
        The maximum number of rows to keep, including the query.

    Returns
    -------
    Alignment
        The query, then the rows with the lowest hashes. The sample is therefore
        independent of the rows' order and names.
    """
    excluded = {query.tobytes(), bytes([GAP]) * len(query)}
    row_by_hash: dict[bytes, bytes] = {}
    for row in rows:
        if (states := row.tobytes()) not in excluded:
            row_hash = hashlib.blake2b(states, digest_size=_HASH_BYTES).digest()
            row_by_hash[row_hash] = states
            if len(row_by_hash) >= 2 * depth:
                row_by_hash = dict(sorted(row_by_hash.items())[:depth])
    sample = [row_by_hash[key] for key in sorted(row_by_hash)[: depth - 1]]
    tokens = np.frombuffer(bytearray().join([query.tobytes(), *sample]), np.uint8)
    return Alignment(tokens.reshape(1 + len(sample), -1))


def read_alignment(
    file: InputFile,
    query: str | None = None,
    record_format: RecordFormat | None = None,
) -> tuple[str, Alignment]:
    """Read an alignment in any of the formats that `docs/inputs.md` lists.

    Parameters
    ----------
    file : Path or MemoryFile
        The file, which may be compressed.
    query : str, optional
        The name of the query's row, or its number from 1. By default, the first row.
    record_format : RecordFormat, optional
        The file's syntax, if the caller has already detected it.

    Returns
    -------
    sequence : str
        The query's residues.
    alignment : Alignment
        The columns in which the query has a residue, after `subsample_rows`.
    """
    record_format = record_format or detect_record_format(read_head(file))
    if _PAIRED_HEADER.match(next(read_nonblank_lines(file), "")):
        raise InputError(f"the paired alignment {COMPLEX_MESSAGE}")
    is_interleaved = record_format is RecordFormat.INTERLEAVED
    first_name, consensus_name = _find_first_sequence_row(
        next(_read_blocks(file), ())
        if is_interleaved
        else read_records(file, record_format)
    )
    kept_names = {first_name, query}

    def read_rows() -> Iterator[SequenceRecord]:
        return _drop_annotations(_read_single_query(file, record_format), kept_names)

    if is_interleaved:
        result = _encode_blocks(file, kept_names, query)
    else:
        result = _encode_records(read_rows, query)
    if query is None:
        _log_query_choice(file, result, consensus_name)
    return result.sequence, result.alignment


def align_records(
    records: RecordFactory, query: str | None = None
) -> tuple[str, Alignment]:
    """Convert aligned records in memory, as `read_alignment` does for a file.

    Parameters
    ----------
    records : callable
        Returns a new iterable of the rows on each call.
    query : str, optional
        The name of the query's row, or its number from 1. By default, the first row.
    """
    result = _encode_records(records, query)
    return result.sequence, result.alignment


# Selecting the query


def _find_first_sequence_row(
    records: Iterable[SequenceRecord],
) -> tuple[str | None, str | None]:
    """Return the name of the first sequence row, and of a consensus row above it.

    A first row with "consensus" in its name may be a designed protein. It counts as
    generated if its characters show that, or if it is named after the next row.
    """
    rows = (record for record in records if not _STRUCTURE_ROW.fullmatch(record.id))
    if (first := next(rows, None)) is None:
        return None, None
    if (match := _CONSENSUS_ROW.fullmatch(first.id)) is None:
        return first.id, None
    for second in islice(rows, 1):
        if match["stem"] == second.id or not _PLAIN_RESIDUES.fullmatch(first.sequence):
            return second.id, first.id
    return first.id, None


def _drop_annotations(
    records: Iterable[SequenceRecord], kept_names: Collection[str | None]
) -> Iterator[SequenceRecord]:
    for record in records:
        name = record.id
        if name in kept_names or not _ANNOTATION_ROW.fullmatch(name):
            yield record


def _find_query_index(records: Iterable[SequenceRecord], query: str | None) -> int:
    """Return the index of the row with this name, or else this number. Default: 0."""
    depth = 0
    for depth, record in enumerate(records, 1):
        if query in (None, record.id):
            return depth - 1
    if query is None:
        raise InputError("has no sequences")
    if query.isdecimal() and 1 <= int(query) <= depth:
        return int(query) - 1
    raise InputError(f"has no row {query!r} to take as the query")


def _parse_query_row(row: str) -> str:
    if is_three_letter(row):
        raise InputError("is in three-letter codes; alignments need one-letter codes")
    sequence = parse_protein_sequence(row)
    check_contact_length(len(sequence))
    return sequence


def _find_residue_columns(row: str) -> list[int]:
    return [column for column, character in enumerate(row) if character not in GAPS]


def _format_row_label(index: int, name: str = "") -> str:
    return f"row {index + 1} ({name[:60]})" if name else f"row {index + 1}"


def _log_query_choice(
    file: InputFile, result: _QueryAlignment, consensus_name: str | None
) -> None:
    if consensus_name:
        message = "%s: the row %s is not taken as the query (--query overrides)"
        logger.info(message, file.name, consensus_name)
    width = len(result.query_row.rstrip(STOP))
    if (dropped_count := width - len(result.sequence)) > 0:
        message = (
            "%s: dropped %d of %d columns, where the first row has a gap "
            "(--query takes another row as the query)"
        )
        logger.info(message, file.name, dropped_count, width)


# Formats with one record per row


def _read_single_query(
    file: InputFile, record_format: RecordFormat
) -> Iterator[SequenceRecord]:
    """Yield the records. Concatenated search results must all have the same query."""
    if record_format is not RecordFormat.FASTA:
        yield from read_records(file, record_format)
        return
    lines = read_lines(file, nul_replacement="\n\0\n")
    queries = set()
    for is_separator, entry_lines in groupby(lines, _A3M_SEPARATOR.match):
        records = parse_fasta(() if is_separator else entry_lines)
        for first in islice(records, 1):
            queries.add(first.sequence)
            if len(queries) > 1:
                raise InputError(_SEVERAL_ALIGNMENTS)
            yield first
        yield from records


def _encode_records(records: RecordFactory, query: str | None) -> _QueryAlignment:
    """Encode rows of equal width, or a3m rows, whose insertions occupy no column."""
    query_index = _find_query_index(records(), query)
    query_record = next(islice(records(), query_index, None))
    query_row = query_record.sequence
    with prefix_errors(_format_row_label(query_index, query_record.id)):
        sequence = _parse_query_row(query_row)

    normalize_row: Callable[[str], str]
    if _validate_and_detect_a3m(records(), query_record):
        normalize_row, columns = _remove_insertions, _find_match_columns(query_row)
    else:
        normalize_row, columns = str.upper, _find_residue_columns(query_row)
    query_columns = np.array(columns[: len(sequence)])
    width = len(normalize_row(query_row))
    # The padding replaces a missing trailing stop, and makes column -1 a gap.
    padded_rows = (
        normalize_row(record.sequence).ljust(width, "-") + "-"
        for index, record in enumerate(records())
        if index != query_index
    )
    rows = (encode_sequence(row)[query_columns] for row in padded_rows)
    alignment = subsample_rows(encode_sequence(sequence), rows)
    return _QueryAlignment(sequence, alignment, query_row)


def _remove_insertions(row: str) -> str:
    return row.translate(_REMOVE_INSERTIONS)


def _find_match_columns(row: str) -> list[int]:
    """Return the a3m column of each residue in `row`, or -1 for an inserted residue."""
    is_match = [not (character.islower() or character == ".") for character in row]
    columns = (np.cumsum(is_match) - 1).tolist()
    return [
        columns[index] if is_match[index] else -1
        for index in _find_residue_columns(row)
    ]


def _has_same_width(row: str, query_row: str) -> bool:
    """Compare widths, allowing a trailing stop that only one row has."""
    difference = len(row) - len(query_row)
    longer_row = row if difference > 0 else query_row
    return difference == 0 or (abs(difference) == 1 and longer_row.endswith(STOP))


def _check_row(index: int, record: SequenceRecord, query: SequenceRecord) -> None:
    try:
        check_sequence_characters(record.sequence)
    except InputError as error:
        raise InputError(f"{_format_row_label(index, record.id)}: {error}") from error
    if (
        record.header in _COLABFOLD_QUERIES
        and query.header == _COLABFOLD_QUERIES[0]
        and record.sequence != query.sequence
    ):
        raise InputError(_SEVERAL_ALIGNMENTS)


def _validate_and_detect_a3m(
    records: Iterable[SequenceRecord], query: SequenceRecord
) -> bool:
    """Validate every row, and return whether lower case denotes insertions."""
    query_row = query.sequence
    query_matches = _remove_insertions(query_row)
    has_equal_widths, has_dots, a3m_error = True, False, None
    for index, record in enumerate(records):
        _check_row(index, record, query)
        has_equal_widths &= _has_same_width(record.sequence, query_row)
        has_dots = has_dots or "." in record.sequence
        matches = _remove_insertions(record.sequence)
        if a3m_error is None and not _has_same_width(matches, query_matches):
            a3m_error = (
                f"{_format_row_label(index, record.id)} has {len(matches)} columns "
                f"where the query has {len(query_matches)}"
            )
        if a3m_error and not has_equal_widths:
            break

    # In rows of equal width, dots are gaps and a lower-case query is soft-masked.
    if has_equal_widths and (a3m_error or has_dots or not query_row.isupper()):
        return False
    if a3m_error is None and query_matches.isupper():
        return True
    cause = a3m_error if query_row.isupper() else "the rows differ in length"
    raise InputError(
        f"ragged alignment: {cause}, as in a file that is cut short or that holds "
        "several alignments"
    )


# Stockholm and Clustal: blocks of `name residues` lines


def _read_interleaved_lines(file: InputFile) -> Iterator[str]:
    """Yield the lines after the header, without annotation lines."""
    lines = map(str.lstrip, read_lines(file))
    header = next(filter(None, lines))
    for line in lines:
        if line.startswith(_STOCKHOLM_TERMINATOR):
            if any(map(INTERLEAVED_HEADER.match, lines)):
                raise InputError(_SEVERAL_ALIGNMENTS)
            return
        if line == header:
            raise InputError(_SEVERAL_ALIGNMENTS)
        if not line.startswith("#"):
            yield line
    if STOCKHOLM_HEADER.match(header):
        raise InputError("is cut short: Stockholm ends with a // line")


def _is_row_line(line: str) -> bool:
    return bool(line.strip(_CONSERVATION_CHARACTERS))


def _parse_row_line(line: str) -> SequenceRecord:
    name, *residues = line.split(maxsplit=1)
    return SequenceRecord(name, clean_sequence_line("".join(residues)))


def _read_blocks(file: InputFile) -> Iterator[Iterable[SequenceRecord]]:
    """Yield each block's rows. Advancing to the next block invalidates the last."""
    for is_row, lines in groupby(_read_interleaved_lines(file), _is_row_line):
        if is_row:
            yield map(_parse_row_line, lines)


def _encode_blocks(
    file: InputFile, kept_names: Collection[str | None], query: str | None
) -> _QueryAlignment:
    def read_blocks() -> Iterator[Iterable[SequenceRecord]]:
        return (_drop_annotations(block, kept_names) for block in _read_blocks(file))

    # Names may repeat, so the query is identified by its index.
    query_index = _find_query_index(next(read_blocks(), ()), query)
    query_segments, length = [], 0
    for block in read_blocks():
        record = next(islice(block, query_index, None), SequenceRecord("", ""))
        query_segments.append(record.sequence)
        length += sum(map(str.isalpha, record.sequence))
        check_contact_length(length, is_lower_bound=True)
    query_row = "".join(query_segments)
    with prefix_errors(_format_row_label(query_index)):
        sequence = _parse_query_row(query_row)

    rows: list[bytearray] = []
    expected_names = None
    for number, block in enumerate(read_blocks(), 1):
        with prefix_errors(f"block {number}"):
            names = _append_block(rows, block, query_segments[number - 1], number == 1)
            expected_names = expected_names or names
            if names != expected_names:
                raise InputError("does not list the rows in the same order as block 1")
    states = (np.frombuffer(row, np.uint8)[: len(sequence)] for row in rows)
    alignment = subsample_rows(encode_sequence(sequence), states)
    return _QueryAlignment(sequence, alignment, query_row)


def _append_block(
    rows: list[bytearray],
    block: Iterable[SequenceRecord],
    query_segment: str,
    is_first: bool,
) -> bytes:
    """Append a block's states to `rows`, and return a digest of its row names."""
    columns = np.array(_find_residue_columns(query_segment), dtype=int)
    names = hashlib.blake2b()
    depth = 0
    for depth, (name, segment) in enumerate(block, 1):
        with prefix_errors(_format_row_label(depth - 1, name)):
            check_sequence_characters(segment)
            if len(segment) != len(query_segment):
                raise InputError(
                    f"ragged alignment: {len(segment)} columns where the query has "
                    f"{len(query_segment)}, so the file may be cut short"
                )
        names.update(f"{name}\n".encode())
        if is_first:
            rows.append(bytearray())
        if depth <= len(rows):
            rows[depth - 1] += encode_sequence(segment.upper())[columns].tobytes()
    if depth != len(rows):
        raise InputError(
            f"ragged alignment: {depth} rows where the first block has {len(rows)}, "
            "so the file may be cut short"
        )
    return names.digest()
