"""Reading the records of sequence files and of sequential alignment formats."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto

from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_LINE
from respre_domain.formats.fasta import COMMENT_PREFIXES, SequenceRecord, parse_fasta
from respre_domain.formats.readers.atoms import get_one_letter_code
from respre_domain.formats.sequence import STOP, clean_sequence_line
from respre_domain.formats.spreadsheet import read_table
from respre_domain.formats.text import (
    InputFile,
    SizeLimitError,
    read_lines,
    read_nonblank_lines,
)


class RecordFormat(Enum):
    """The syntax of a sequence or alignment file, as `input_type.py` detects it."""

    FASTA = auto()
    PIR = auto()
    #: GenPept or UniProt entries.
    FLAT_FILE = auto()
    PHYLIP = auto()
    MSF = auto()
    #: Boltz's alignments: a table of `key` and `sequence`, whose rows are a3m.
    BOLTZ_CSV = auto()
    #: Lines of residues without headers.
    PLAIN = auto()
    #: Stockholm or Clustal. `alignment.py` reads these by block, not by record.
    INTERLEAVED = auto()


BOLTZ_CSV_COLUMNS = ["key", "sequence"]
PIR_HEADER = re.compile(r">[PF]1;")
#: PIR's comment and reference lines.
PIR_COMMENT = re.compile(r"[A-Z];")
#: A line after a PIR header that holds residues instead of a title.
_PIR_RESIDUES = re.compile(r"[A-Za-z.-]{25,}\*?|[A-Za-z.-]+\*")
_LENGTH_IN_BASE_PAIRS = re.compile(r"\d (bp\b|BP\.)")
_TERMINATOR = "//"
#: The lines around a flat file's residues, which users often copy with them.
_SEQUENCE_DELIMITER = re.compile(r"ORIGIN$|SQ +SEQUENCE |//$")
_MSF_NAME = re.compile(r"Name:\s*(\S+).*?\bLen:\s*(\d{1,9})")

#: The entity type in a header: Chai's `ligand|name=x`, or Boltz's `B|smiles`.
_ENTITY_TYPE = re.compile(
    r"(protein|ligand|glycan|dna|rna)\s*\|"
    r"|[^|]+\|(protein|smiles|ccd|dna|rna)(?:\||$)",
    re.IGNORECASE,
)
#: Chai writes a modified residue as its component id in brackets: `AA(SEP)AA`.
_MODIFIED_RESIDUE = re.compile(r"[(\[]([0-9A-Za-z]{1,5})[)\]]")


def is_content_line(line: str) -> bool:
    """Return whether a non-blank `line` is not a comment or flat-file delimiter."""
    return line[0] not in COMMENT_PREFIXES and not _SEQUENCE_DELIMITER.match(line)


def read_content_lines(file: InputFile) -> Iterator[str]:
    """Yield each non-blank line of `file` for which `is_content_line` is true."""
    return filter(is_content_line, read_nonblank_lines(file))


def read_records(
    file: InputFile, record_format: RecordFormat
) -> Iterator[SequenceRecord]:
    """Read the records of a file in order.

    Parameters
    ----------
    file : Path or MemoryFile
        The file, which may be compressed.
    record_format : RecordFormat
        Its syntax: any member except `INTERLEAVED`.
    """
    return _READER_BY_FORMAT[record_format](file)


def get_entity_type(record: SequenceRecord) -> str | None:
    """Return the lower-case entity type in a Chai or Boltz header.

    Parameters
    ----------
    record : SequenceRecord
        A FASTA record.

    Returns
    -------
    str or None
        "protein", "dna", "rna", "ligand", "glycan", "smiles" or "ccd". None if the
        header has no type, or says DNA or RNA above residues that are not bases.
    """
    if (match := _ENTITY_TYPE.match(record.header)) is None:
        return None
    entity_type = (match[1] or match[2]).lower()
    if entity_type in ("dna", "rna"):
        bases = _MODIFIED_RESIDUE.sub("", record.sequence).upper()
        return None if bases.strip("ACGTUN") else entity_type
    return entity_type


def replace_modified_residues(sequence: str) -> str:
    """Replace each `(SEP)` in a Chai `sequence` by its parent amino acid, or by X."""
    return _MODIFIED_RESIDUE.sub(
        lambda match: get_one_letter_code(match[1]) or "X", sequence
    )


def _read_fasta(file: InputFile) -> Iterator[SequenceRecord]:
    return parse_fasta(read_lines(file))


def _read_plain_rows(file: InputFile) -> Iterator[SequenceRecord]:
    for line in read_content_lines(file):
        yield SequenceRecord("", clean_sequence_line(line))


def _read_boltz_csv(file: InputFile) -> Iterator[SequenceRecord]:
    for row in read_table(file, BOLTZ_CSV_COLUMNS):
        yield SequenceRecord("", row["sequence"])


def _read_pir(file: InputFile) -> Iterator[SequenceRecord]:
    """Read PIR: FASTA with a title after each header and a stop after each sequence."""
    has_titles = False

    def read_fasta_lines() -> Iterator[str]:
        nonlocal has_titles
        follows_header = False
        for line in read_nonblank_lines(file):
            if follows_header and not _PIR_RESIDUES.fullmatch(line):
                has_titles = True
            elif not PIR_COMMENT.match(line):
                yield PIR_HEADER.sub(">", line)
            follows_header = line.startswith(">")

    for record in parse_fasta(read_fasta_lines()):
        if has_titles and not record.sequence.endswith(STOP):
            raise InputError(f"is cut short: the PIR entry {record.id} has no final *")
        yield record


def _join_lines(lines: Iterable[str]) -> str:
    """Join at most `MAX_LINE` characters, for a parser that does not stream."""
    text = io.StringIO()
    for line in lines:
        text.write(f"{line}\n")
        if text.tell() > MAX_LINE:
            limit = f"the limit of {MAX_LINE:,} characters for its format"
            raise SizeLimitError(f"is past {limit}; save it as FASTA")
    return text.getvalue()


def _take_entry_lines(first_line: str, lines: Iterator[str]) -> Iterator[str]:
    yield first_line
    for line in lines:
        yield line
        if line.startswith(_TERMINATOR):
            return
    raise InputError(f"is cut short: its last entry has no final {_TERMINATOR}")


def _read_flat_file(file: InputFile) -> Iterator[SequenceRecord]:
    """Read GenPept or UniProt entries. The id is the accession, or else the name."""
    from pyhmmer.easel import SequenceFile

    lines = (line for line in read_lines(file) if line and line[0] != "#")
    for first_line in map(str.lstrip, lines):
        if _LENGTH_IN_BASE_PAIRS.search(first_line):
            raise InputError("is a DNA or RNA entry; give its proteins as FASTA")
        entry = io.BytesIO(_join_lines(_take_entry_lines(first_line, lines)).encode())
        dialect = "genbank" if first_line.startswith("LOCUS") else "uniprot"
        try:
            with SequenceFile(entry, format=dialect) as sequence_file:
                (protein,) = sequence_file
        except ValueError as error:
            cause = str(error).rpartition(": ")[2]
            label = first_line[:30].strip()
            raise InputError(f"the entry {label!r}: {cause}") from error
        yield SequenceRecord(protein.accession or protein.name, protein.sequence)


def _read_phylip(file: InputFile) -> Iterator[SequenceRecord]:
    """Read PHYLIP, in the first dialect that gives the width in the header."""
    from Bio import AlignIO

    text = _join_lines(read_content_lines(file))
    depth, width = map(int, text.split(maxsplit=2)[:2])
    for dialect in ("phylip-relaxed", "phylip", "phylip-sequential"):
        try:
            rows = AlignIO.read(io.StringIO(text), dialect)
        except ValueError, IndexError:
            continue
        if len(rows[0]) == width:
            return (SequenceRecord(row.id, str(row.seq)) for row in rows)
    raise InputError(
        f"does not hold the {depth} rows of {width} columns that its PHYLIP header "
        "declares: it is cut short, or has other text among its residues"
    )


def _read_msf(file: InputFile) -> Iterator[SequenceRecord]:
    """Read MSF. Biopython's parsers reject Jalview's `Check:4821` without a space."""
    header, _, body = _join_lines(read_nonblank_lines(file)).partition("\n//")
    declared = [(name, int(length)) for name, length in _MSF_NAME.findall(header)]
    if not declared:
        raise InputError("is not a complete MSF file: it has no `Name:` line")
    blocks: dict[str, list[str]] = {name: [] for name, _ in declared}
    if len(blocks) < len(declared):
        raise InputError("has two MSF rows with the same name")
    for name, *words in filter(None, map(str.split, body.splitlines())):
        # Column rulers hold only numbers.
        if residues := "".join(word for word in words if not word.isdigit()):
            if name not in blocks:
                raise InputError(f"has an MSF row {name[:60]!r} without a `Name:` line")
            blocks[name].append(residues)
    rows = {name: "".join(row_blocks) for name, row_blocks in blocks.items()}
    for name, length in declared:
        if len(rows[name]) < length:
            raise InputError(
                f"is not a complete MSF file: row {name[:60]!r} has "
                f"{len(rows[name])} of its {length} columns"
            )
    width = max(map(len, rows.values()))
    return (SequenceRecord(name, row.ljust(width, "-")) for name, row in rows.items())


_READER_BY_FORMAT: dict[
    RecordFormat, Callable[[InputFile], Iterator[SequenceRecord]]
] = {
    RecordFormat.FASTA: _read_fasta,
    RecordFormat.PIR: _read_pir,
    RecordFormat.FLAT_FILE: _read_flat_file,
    RecordFormat.PHYLIP: _read_phylip,
    RecordFormat.MSF: _read_msf,
    RecordFormat.BOLTZ_CSV: _read_boltz_csv,
    RecordFormat.PLAIN: _read_plain_rows,
}
