"""Detecting the type and the syntax of an input file from its extension and content."""

import re
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum, StrEnum, auto
from pathlib import Path
from statistics import median
from typing import NamedTuple

from numpy.lib.format import MAGIC_PREFIX

from respre_domain.core.errors import InputError
from respre_domain.core.options import FastaType
from respre_domain.formats.readers.records import (
    BOLTZ_CSV_COLUMNS,
    PIR_COMMENT,
    PIR_HEADER,
    RecordFormat,
    get_entity_type,
    is_content_line,
    read_records,
)
from respre_domain.formats.sequence import (
    GAPS,
    STOP,
    clean_sequence_line,
    is_three_letter,
)
from respre_domain.formats.spreadsheet import find_header
from respre_domain.formats.text import InputFile, read_head, split_file_name
from respre_domain.formats.unsupported import check_supported, read_signature


class InputType(StrEnum):
    """What a file contains. Each type has a separate reader."""

    SEQUENCES = "sequences"
    #: One sequence without a header, on any number of lines.
    BARE_SEQUENCE = "bare sequence"
    ALIGNMENT = "alignment"
    STRUCTURE = "structure"
    RR = "rr"
    NPY = "npy"
    MANIFEST = "manifest"


class StructureFormat(Enum):
    """The syntax of a text structure file."""

    PDB = auto()
    MMCIF = auto()
    #: mmCIF categories without a `data_` line.
    MMCIF_WITHOUT_BLOCK = auto()


class InputDetection(NamedTuple):
    """The result of `detect_input_type`."""

    type: InputType
    #: The syntax of sequences or of an alignment.
    record_format: RecordFormat = RecordFormat.PLAIN
    #: An explanation to log, if the type is a guess.
    reason: str | None = None
    #: Whether dots in a sequence are stop codons instead of gaps.
    dots_are_stops: bool = False
    #: Whether a structure is BinaryCIF instead of text.
    is_binary_cif: bool = False


_EXTENSIONS_BY_TYPE = {
    InputType.ALIGNMENT: (
        ".a3m .a2m .afa .aln .sto .sth .stk .stockholm .clustal .clw .psicov "
        ".msf .phy .phylip"
    ),
    InputType.STRUCTURE: ".pdb .pdb1 .ent .brk .cif .mmcif .bcif .pqr .pdbqt",
    InputType.RR: ".rr",
    InputType.NPY: ".npy",
}
#: The extensions that determine a file's type. For any other, the content does.
INPUT_TYPE_BY_EXTENSION = {
    extension: input_type
    for input_type, extensions in _EXTENSIONS_BY_TYPE.items()
    for extension in extensions.split()
}
_SEQUENCE_EXTENSIONS = ".fasta .fa .faa .fas .fsa .mfa .pep .seq .pir .gp .gpff"
#: The extensions of the files that are read from a directory.
INPUT_EXTENSIONS = {*INPUT_TYPE_BY_EXTENSION, *_SEQUENCE_EXTENSIONS.split()}

#: A MessagePack map whose first key is one of BinaryCIF's.
_BINARY_CIF = re.compile(
    rb"([\x81-\x8f]|\xde\0.)(\xa7(encoder|version)|\xaadataBlocks)"
)
_CIF_COMMENTS = rb"(?:\s|#.*\n)*+"
_CIF_DATA_BLOCK = re.compile(_CIF_COMMENTS + b"data_", re.IGNORECASE)
_CIF_CATEGORY = re.compile(_CIF_COMMENTS + b"(?:loop)?_")
_PDB_LINE = re.compile(r"(HEADER|CRYST1|ATOM|HETATM)\s+\S+\s+\S")

STOCKHOLM_HEADER = re.compile(r"#\s*STOCKHOLM", re.IGNORECASE)
#: The first line of Stockholm, and of Clustal and the programs that use its format.
INTERLEAVED_HEADER = re.compile(
    rf"{STOCKHOLM_HEADER.pattern}|(CLUSTAL[WX]?|MUSCLE|PROBCONS|MSAPROBS|Kalign)\b"
    r"|\w+ \(.*\) multiple sequence alignment",
    re.IGNORECASE,
)
#: Patterns for the first line that is not a comment.
_FIRST_LINE_BY_FORMAT = {
    RecordFormat.PIR: PIR_HEADER,
    RecordFormat.FLAT_FILE: re.compile(
        r"LOCUS\s.*\d (aa|bp)\b|LOCUS\s+\S+\s+\d|ID\s+\S+.*\d+ (AA|BP)\."
    ),
    RecordFormat.PHYLIP: re.compile(r"\d+\s+\d+(\s+[IS])?$"),
    RecordFormat.MSF: re.compile(
        r"!!AA_MULTIPLE_ALIGNMENT|PileUp|[^>]*\bMSF: *\d+\s+Type:"
    ),
}
_ALIGNMENT_FORMATS = (
    RecordFormat.INTERLEAVED,
    RecordFormat.PHYLIP,
    RecordFormat.MSF,
    RecordFormat.BOLTZ_CSV,
)

_RR_LINE = re.compile(r'PFRMAT\s+RR|"?(\d[\d.e+]*[\s,;"]+){2}[-\d.][^A-DF-Za-df-z]*$')
#: An RR header record or a sequence, which a table's title lines do not have.
_RR_HEADER = re.compile(r"PFRMAT|(SEQ )?[A-Z]{20}")
_PROBABILITY_COLUMNS = ("p", "prob", "probability")
#: A line of positions above a sequence, as UniProt's pages and patents print it.
_RULER = re.compile(r"(1|\d*[05])(\s+\d*[05])*$")

_GAP = re.compile(f"[{GAPS}]")
#: Gaps that only an alignment has. Gene finders write a single dot for a stop codon.
_UNAMBIGUOUS_GAP = re.compile(r"[-~]|\.{3}")
#: Text that does not start like this is not a sequence, not even an invalid one.
_SEQUENCE_START = re.compile(r"[A-Za-z *.~:/-]{10}|[A-Za-z *.~:/-]+$")
#: The line widths to which programs wrap a sequence.
_WRAP_WIDTHS = range(40, 121)
_WRAP_WIDTH_MULTIPLE = 10
#: Unrelated protein segments are about 6% identical.
_MIN_ROW_IDENTITY = 0.2


def detect_input_type(
    file: InputFile, fasta_as: FastaType = FastaType.AUTO
) -> InputDetection:
    """Determine which reader a file needs.

    Parameters
    ----------
    file : Path or MemoryFile
        The file, which may be compressed.
    fasta_as : FastaType
        Overrides the guess between an alignment and a batch of sequences.

    Raises
    ------
    InputError
        If the file is empty or in an unsupported format.
    """
    signature = read_signature(file)
    if signature.startswith(MAGIC_PREFIX):
        return InputDetection(InputType.NPY)
    if is_binary_cif(signature):
        return InputDetection(InputType.STRUCTURE, is_binary_cif=True)
    check_supported(signature)
    input_type = INPUT_TYPE_BY_EXTENSION.get(split_file_name(file)[1])
    if input_type not in (None, InputType.ALIGNMENT):
        return InputDetection(input_type)

    head = read_head(file)
    record_format = detect_record_format(head)
    content = list(filter(is_content_line, head))
    if record_format in _ALIGNMENT_FORMATS:
        return InputDetection(InputType.ALIGNMENT, record_format)
    if not content:
        raise InputError("is empty, but for comments" if head else "is empty")
    if input_type is InputType.ALIGNMENT or head[0].startswith("#A3M#"):
        # PSICOV's input (an alignment) and output (contacts) have the same extensions.
        is_rr = record_format is RecordFormat.PLAIN and _has_contact_pairs(head)
        return InputDetection(
            InputType.RR if is_rr else InputType.ALIGNMENT, record_format
        )
    if record_format is RecordFormat.FLAT_FILE:
        return InputDetection(InputType.SEQUENCES, record_format)
    if input_type := _detect_other_type(head, content[0]):
        return InputDetection(input_type)
    if fasta_as is FastaType.ALIGNMENT:
        return InputDetection(InputType.ALIGNMENT, record_format)
    if record_format is RecordFormat.PLAIN:
        return _classify_plain_lines(content, fasta_as)
    return _classify_records(file, record_format, fasta_as)


def detect_record_format(head: list[str]) -> RecordFormat:
    """Return the syntax of sequences or an alignment from `head`, the first lines."""
    if head and INTERLEAVED_HEADER.match(head[0]):
        return RecordFormat.INTERLEAVED
    content = filter(is_content_line, head)
    first_line = next((line for line in content if not PIR_COMMENT.match(line)), "")
    for record_format, pattern in _FIRST_LINE_BY_FORMAT.items():
        if pattern.match(first_line):
            return record_format
    if any(line.startswith(">") for line in head):
        return RecordFormat.FASTA
    columns, _ = find_header(head, BOLTZ_CSV_COLUMNS) or ([], "")
    is_boltz_csv = sorted(filter(None, columns)) == BOLTZ_CSV_COLUMNS
    return RecordFormat.BOLTZ_CSV if is_boltz_csv else RecordFormat.PLAIN


def is_binary_cif(signature: bytes) -> bool:
    """Return whether `signature`, a file's first decompressed bytes, is BinaryCIF."""
    return _BINARY_CIF.match(signature) is not None


def detect_structure_format(text: bytes) -> StructureFormat:
    """Return the syntax of a structure file from its `text`, not its extension."""
    if _CIF_DATA_BLOCK.match(text):
        return StructureFormat.MMCIF
    if _CIF_CATEGORY.match(text):
        return StructureFormat.MMCIF_WITHOUT_BLOCK
    return StructureFormat.PDB


def find_pair_columns(head: list[str]) -> list[str] | None:
    """Return the names of the i, j and p columns, if `head` starts a contact table."""
    header, _ = find_header(head, ["i", "j"]) or ([], "")
    probability_columns = [name for name in _PROBABILITY_COLUMNS if name in header]
    if not probability_columns or any(map(_RR_HEADER.match, head)):
        return None
    return ["i", "j", probability_columns[0]]


def _has_contact_pairs(head: list[str]) -> bool:
    has_rr_line = any(_RR_LINE.match(line) and not _RULER.match(line) for line in head)
    return has_rr_line or find_pair_columns(head) is not None


def _detect_other_type(head: list[str], first_line: str) -> InputType | None:
    """Detect a structure, a manifest or contacts. `first_line` is not a comment."""
    if first_line.startswith(">"):
        return None
    if first_line.startswith("data_") or any(map(_PDB_LINE.match, head)):
        return InputType.STRUCTURE
    if find_header(head, ["sequence"]):
        return InputType.MANIFEST
    return InputType.RR if _has_contact_pairs(head) else None


def _scan_records(file: InputFile, record_format: RecordFormat) -> tuple[int, bool]:
    """Return the number of protein records, and whether they have gaps.

    Counting stops as soon as the file is known to be an alignment. A single dot, or one
    trailing dash, may be a stop codon. In rows of equal width they are gaps, except for
    a trailing dot, and a trailing dash that every row has.
    """
    count, trailing_dash_count, widths = 0, 0, set()
    has_unambiguous_gap = has_internal_dot = False
    # The reader reports a syntax error, after it has yielded the valid records.
    with suppress(InputError):
        for record in read_records(file, record_format):
            if get_entity_type(record) not in (None, "protein"):
                continue
            count += 1
            widths.add(len(record.sequence))
            if _GAP.search(record.sequence) and not is_three_letter(record.sequence):
                internal = record.sequence[:-1]
                has_unambiguous_gap |= bool(_UNAMBIGUOUS_GAP.search(internal))
                has_internal_dot |= "." in internal
                trailing_dash_count += record.sequence.endswith(("-", "~"))
            if has_unambiguous_gap and count > 1:
                break
    has_equal_widths = count > 1 and len(widths) == 1
    is_padded = has_equal_widths and (
        has_internal_dot or 0 < trailing_dash_count < count
    )
    return count, has_unambiguous_gap or is_padded


def _classify_records(
    file: InputFile, record_format: RecordFormat, fasta_as: FastaType
) -> InputDetection:
    """Distinguish a batch of sequences from an alignment."""
    count, has_gaps = _scan_records(file, record_format)
    if count <= 1 or fasta_as is FastaType.SEQUENCES:
        return InputDetection(InputType.SEQUENCES, record_format, None, not has_gaps)
    if has_gaps:
        reason = "has gaps: read as one alignment (--fasta-as sequences overrides)"
        return InputDetection(InputType.ALIGNMENT, record_format, reason)
    reason = f"has no gaps: read as {count} proteins (--fasta-as alignment overrides)"
    return InputDetection(InputType.SEQUENCES, record_format, reason, True)


def _classify_plain_lines(lines: list[str], fasta_as: FastaType) -> InputDetection:
    """Distinguish one wrapped sequence from an alignment with one row per line."""
    rows = [row for row in map(clean_sequence_line, lines) if row]
    if not (rows and _SEQUENCE_START.match(rows[0])):
        raise InputError(f"is in no supported format: it starts {lines[0][:40]!r}")
    # The last character may be a stop codon.
    joined = "".join(rows)[:-1]
    if len(rows) == 1 or is_three_letter(joined):
        has_gaps = bool(_UNAMBIGUOUS_GAP.search(joined))
        return InputDetection(InputType.BARE_SEQUENCE, dots_are_stops=not has_gaps)

    has_gaps = bool(_GAP.search(joined))
    if not has_gaps and _is_wrapped_sequence(rows):
        reason = (
            "has no '>' line: read as one wrapped sequence "
            "(--fasta-as alignment overrides)"
        )
        return InputDetection(InputType.BARE_SEQUENCE, reason=reason)
    has_equal_widths = len(set(map(len, rows))) == 1
    is_aligned = has_gaps or (has_equal_widths and _are_similar_to_first(rows))
    if is_aligned and " " not in rows[0] and fasta_as is FastaType.AUTO:
        reason = "has no '>' line: read as an alignment, one row per line"
        return InputDetection(InputType.ALIGNMENT, reason=reason)
    raise InputError("has no '>' line to separate its sequences and their names")


def _are_similar_to_first(rows: list[str]) -> bool:
    first, *others = map(str.upper, rows)
    match_counts = [sum(map(str.__eq__, first, row, strict=False)) for row in others]
    return median(match_counts) >= _MIN_ROW_IDENTITY * len(first)


def _is_wrapped_sequence(rows: list[str]) -> bool:
    *full_rows, last_row = rows
    width, last_width = len(full_rows[0]), len(last_row.rstrip(f"{STOP}{GAPS}"))
    if any(len(row) != width for row in full_rows) or width > max(_WRAP_WIDTHS):
        return False
    if last_width == width:
        return width in _WRAP_WIDTHS and not _are_similar_to_first(rows)
    # Two lines may be two proteins, unless the first has a typical wrap width.
    is_typical = len(full_rows) > 1 or width % _WRAP_WIDTH_MULTIPLE == 0
    return last_width < width and is_typical


def list_directory_files(
    directory: Path, extensions: Iterable[str] = INPUT_EXTENSIONS
) -> list[Path]:
    """List the files directly in a directory, sorted, without hidden files.

    Parameters
    ----------
    directory : Path
        The directory.
    extensions : iterable of str
        The lower-case extensions to keep, not counting a compression suffix.
    """
    visible = (path for path in directory.iterdir() if not path.name.startswith("."))
    matching = (path for path in visible if split_file_name(path)[1] in extensions)
    return sorted(path for path in matching if not path.is_dir())
