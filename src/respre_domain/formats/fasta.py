"""Reading and writing FASTA records."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_LENGTH, MAX_LINE
from respre_domain.formats.sequence import clean_sequence_line
from respre_domain.formats.text import SizeLimitError

#: A line that starts with one of these characters is a comment.
COMMENT_PREFIXES = ("#", ";")


class SequenceRecord(NamedTuple):
    """A named sequence or alignment row. Its characters are not yet validated."""

    header: str
    sequence: str

    @property
    def id(self) -> str:
        """The first word of the header."""
        words = self.header.split(maxsplit=1)
        return words[0] if words else ""


def parse_fasta(lines: Iterable[str]) -> Iterator[SequenceRecord]:
    """Parse FASTA records, ignoring comments, spaces and position numbers.

    Unlike Biopython's and Easel's parsers, this keeps the spaces in a line of prose, so
    that validation rejects the record instead of reading the words as residues.

    Parameters
    ----------
    lines : iterable of str
        The lines, without line terminators.

    Raises
    ------
    InputError
        If text precedes the first header, or a record exceeds `MAX_LINE` characters.
    """
    header: str | None = None
    sequence_lines: list[str] = []
    size = 0
    for line in filter(None, map(str.lstrip, lines)):
        if line[0] == ">":
            if header is not None:
                yield SequenceRecord(header, "".join(sequence_lines))
            header, sequence_lines, size = line[1:].strip(), [], 0
        elif line[0] not in COMMENT_PREFIXES:
            if header is None:
                raise InputError(f"{line[:30]!r} precedes the first '>' line")
            size += len(line)
            if size > MAX_LINE:
                raise SizeLimitError(
                    f"reading stops at the record {header[:30]!r}, which has over "
                    f"{MAX_LINE:,} characters; the limit is {MAX_LENGTH:,} residues"
                )
            sequence_lines.append(clean_sequence_line(line))
    if header is not None:
        yield SequenceRecord(header, "".join(sequence_lines))


def wrap_sequence(sequence: str, width: int) -> list[str]:
    """Split `sequence` into lines of `width` characters. The last may be shorter."""
    return [sequence[start : start + width] for start in range(0, len(sequence), width)]


def format_fasta(records: Iterable[SequenceRecord], width: int = 60) -> str:
    """Format `records` as FASTA text, with `width` residues per line."""
    lines = []
    for header, sequence in records:
        lines += [f">{header}", *wrap_sequence(sequence, width)]
    return "".join(f"{line}\n" for line in lines)
