"""Reading tables of choppings written by this package, Chainsaw, Merizo or TED."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from respre_domain.core.domains import NO_DOMAINS, UNASSIGNED, Domains
from respre_domain.core.errors import InputError
from respre_domain.formats.domains_table import read_rows
from respre_domain.formats.spreadsheet import find_header, read_table
from respre_domain.formats.text import (
    prefix_errors,
    read_head,
    read_nonblank_lines,
    split_file_name,
)

_MD5 = r"[0-9a-f]{32}"
_CHAIN = rf"(?P<id>[^\t]+)\t(?P<md5>{_MD5})\t(?P<length>\d+)"
_TED_ID = r"(?P<ted_id>[^\t]+_TED\d+)"
_LEVEL = r"(?P<consensus_level>high|medium|low)"
_MERIZO_COUNTS = r"(?P<file>[^\t]+)\t(?P<length>\d+)\t\d+\t\d+"
#: Merizo's columns after the first, whose name differs between its versions.
_MERIZO_COLUMNS = ["nres", "nres_dom", "nres_ndr", "ndom", "piou", "runtime", "result"]
#: The rows of the tab-separated formats that have no header, or an optional one.
_ROW_PATTERNS = [
    re.compile(rf"{pattern}(\t.*)?")
    for pattern in (
        # TED's consensus.tsv: three counts, then the high, medium and low choppings.
        rf"{_CHAIN}(\t\d+){{3}}\t(?P<chopping>\S+)\t(?P<medium>\S+)",
        # The chopping_*.txt files of TED's pipeline: Chainsaw's columns.
        rf"{_CHAIN}\t\d+\t(?P<chopping>\S+)",
        # TED's domain summary and domain list, with a row for each domain.
        rf"{_TED_ID}\t{_MD5}\t{_LEVEL}\t(?P<chopping>\S+)",
        rf"{_TED_ID}\t(?P<chopping>\S+)\t{_LEVEL}",
        # Merizo, whose last column is empty if the number of domains is 0.
        rf"{_MERIZO_COUNTS}\t\d+(\t[\d.]+){{2}}\t(?P<chopping>\S+)",
        rf"{_MERIZO_COUNTS}\t0(\t\S+){{2}}(?P<chopping>)",
    )
]
#: Comments, headers, and the messages that Merizo prints for an input that failed.
_SKIPPED_LINE = re.compile(
    r"#.*|.*\tnres\t.*|.*\tSegmentation failed\.|Cannot find file .*",
    re.IGNORECASE,
)
#: What the tools write for a chain without domains.
_EMPTY_CHOPPINGS = {"", "na", NO_DOMAINS, "NO_SS"}
#: Merizo writes a segment of one residue as a single number.
_SINGLE_RESIDUE = re.compile(r"(?<![^,_])(-?\d+[A-Za-z]?)(?![^,_])")


class ChoppingRow(NamedTuple):
    """One chain's chopping, with what its table says about the chain."""

    chopping: str
    sequence_md5: str = ""
    length: int | None = None
    #: Whether this package wrote the row, with the `author_numbers` flag.
    has_author_numbers: bool = False
    #: Whether Chainsaw, Merizo or TED wrote the row. They use a structure's own residue
    #: numbers without marking it.
    is_external: bool = False

    def parse_domains(
        self, length: int, numbering: Sequence[str] | None = None
    ) -> Domains:
        """Parse the chopping, as `Domains.parse` does with `length` and `numbering`.

        In an external row, a residue in several domains is assigned to the first, which
        for TED has the higher consensus level.
        """
        if not self.is_external:
            return Domains.parse(self.chopping, length, numbering)
        labels = np.full(length, UNASSIGNED)
        for label, domain in enumerate(self.chopping.split(",")):
            for segment in domain.split("_"):
                is_inside = Domains.parse(segment, length, numbering).labels() == 0
                labels[is_inside & (labels == UNASSIGNED)] = label
        return Domains.from_labels(labels)


def is_chopping_table(path: Path) -> bool:
    """Return whether `path` is a result directory or a table without sequences."""
    if path.is_dir():
        return True
    with prefix_errors(path):
        head = read_head(path)
    if header := find_header(head, ["chopping"]):
        return "sequence" not in header[0]
    return bool(find_header(head, _MERIZO_COLUMNS)) or any(map(_match_row, head))


def read_chopping_table(path: Path) -> dict[str, ChoppingRow]:
    """Read a table of choppings in any format that docs/evaluation.md lists.

    Parameters
    ----------
    path : Path
        The table, whose format is detected from its content.

    Returns
    -------
    dict of str to ChoppingRow
        By chain id. TED's domains are those of high or medium consensus.

    Raises
    ------
    InputError
        If the format is unknown, a row is malformed, or a chain has two choppings.
    """
    with prefix_errors(path):
        head = read_head(path)
        if find_header(head, ["ted_id", "chopping"]):
            return _collect_rows(read_table(path, ["ted_id", "chopping"]))
        if find_header(head, _MERIZO_COLUMNS):
            return _collect_rows(_parse_lines(_read_merizo_lines(path)))
        if not find_header(head, ["chopping"]) and any(map(_match_row, head)):
            return _collect_rows(_parse_lines(read_nonblank_lines(path)))
    return {
        chain_id: ChoppingRow(
            chopping=row["chopping"],
            sequence_md5=row.get("sequence_md5", ""),
            length=int(row["nres"]) if row.get("nres", "").isdecimal() else None,
            has_author_numbers="author_numbers" in row.get("flags", ""),
            is_external="sequence_md5" in row and "flags" not in row,
        )
        for chain_id, row in read_rows(path).items()
    }


def _read_merizo_lines(path: Path) -> Iterator[str]:
    """Yield the rows of a table with Merizo's header, as Merizo printed them."""
    for row in read_table(path, _MERIZO_COLUMNS):
        cells = [
            row.get("input", row.get("filename", "")),
            *map(row.get, _MERIZO_COLUMNS),
        ]
        yield "\t".join(filter(None, cells))


def _match_row(line: str) -> dict[str, str] | None:
    line = "\t".join(cell.strip(' "') for cell in line.split("\t")).rstrip()
    matches = (pattern.fullmatch(line) for pattern in _ROW_PATTERNS)
    return next((match.groupdict("") for match in matches if match), None)


def _parse_lines(lines: Iterator[str]) -> Iterator[dict[str, str]]:
    for line in lines:
        if fields := _match_row(line):
            yield fields
        elif not _SKIPPED_LINE.fullmatch(line):
            raise InputError(
                f"the line {line[:80]!r} is not a row of Chainsaw, Merizo or TED"
            )


def _collect_rows(rows: Iterator[dict[str, str]]) -> dict[str, ChoppingRow]:
    """Convert external rows to one `ChoppingRow` for each chain."""
    chains: dict[str, ChoppingRow] = {}
    for fields in rows:
        choppings = [fields["chopping"], fields.get("medium", "")]
        if is_domain_row := "ted_id" in fields:
            chain_id = re.sub(r"_TED\d+$", "", fields["ted_id"])
            if fields.get("consensus_level") == "low":
                choppings = []
            if chain_id in chains:
                choppings.insert(0, chains[chain_id].chopping)
        else:
            chain_id = fields.get("id") or split_file_name(Path(fields["file"]))[0]
        chopping = ",".join(text for text in choppings if text not in _EMPTY_CHOPPINGS)
        row = ChoppingRow(
            chopping=_SINGLE_RESIDUE.sub(r"\1-\1", chopping) or NO_DOMAINS,
            sequence_md5=fields.get("md5", ""),
            length=int(fields["length"]) if "length" in fields else None,
            is_external=True,
        )
        if not is_domain_row and chains.get(chain_id, row) != row:
            raise InputError(f"gives two choppings for {chain_id}")
        chains[chain_id] = row
    return chains
