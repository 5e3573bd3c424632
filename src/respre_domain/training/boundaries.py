"""Manifest rows from CATH's, SCOPe's or ECOD's boundary file and structure files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from respre_domain.core.domains import UNASSIGNED, Domains, parse_residue_number
from respre_domain.core.errors import InputError
from respre_domain.core.options import Scheme
from respre_domain.core.target import Structure
from respre_domain.formats.manifest import ManifestRow
from respre_domain.formats.readers.input_type import list_directory_files
from respre_domain.formats.readers.structure import read_structure
from respre_domain.formats.text import prefix_errors, read_lines, split_file_name
from respre_domain.training.pairing import STRUCTURE_EXTENSIONS

_NUMBER = r"-?\d+[A-Za-z]?"
#: `1chmA  D02 F00  1  A    2 - A  156 -  1  A  157 - A  402 -`
_CATH_LINE = re.compile(r"(\w{4})(\w+)\s+D(\d+)\s+F\d+\s+(.*)")
#: `1chmA01 v4_3_0 3.40.350.10 2-156:A`
_CATH_B_LINE = re.compile(r"(\w{4})\w+\d\d\s+\S+\s+[\d.]+\s+(\S+:\w+)")
_CATH_B_RANGE = re.compile(rf"(?P<first>{_NUMBER})-(?P<last>{_NUMBER}):(?P<chain>\w+)")
#: `d1chma1  1chm  A:2-156  c.55.2.1  ...`, where class `l` is expression tags.
_SCOPE_LINE = re.compile(r"[deg]\S{6}\s+(\w{4})\s+(\S+)\s+([a-l])\.\d.*")
#: `000001234  e1chmA1  AUTO_NONREP  2484.2.1  1chm  A  A:2-156  ...`
_ECOD_LINE = re.compile(r"\d+\te(\w{4})[\w.]+\t(?:[^\t]*\t){4}([^\t]+).*")
_RANGE = re.compile(
    rf"(?P<chain>\w+):(?:(?P<first>{_NUMBER})(?:-(?P<last>{_NUMBER}))?)?"
)
#: `1chm`, `pdb1chm`, `1chmA` or `1chm_A`.
_FILE_STEM = re.compile(r"(?:pdb)?(\d[a-z0-9]{3})(?:[_.-]?\w*)", re.IGNORECASE)


class ResidueRange(NamedTuple):
    """Author residue numbers of one segment. None stands for the chain's terminus."""

    chain: str
    first: str | None
    last: str | None


class DomainRecord(NamedTuple):
    """One domain of a boundary file."""

    pdb_id: str
    #: `cath`, `scop` or `ecod`.
    scheme: str
    ranges: list[ResidueRange]


def _parse_ranges(text: str, pattern: re.Pattern[str]) -> list[ResidueRange]:
    matches = [pattern.fullmatch(part) for part in text.split(",")]
    if not all(matches):
        raise ValueError(text)
    return [
        ResidueRange(match["chain"], match["first"], match["last"] or match["first"])
        for match in filter(None, matches)
    ]


def _parse_line(line: str) -> Iterator[DomainRecord]:
    """Yield the domains of a line, or raise `ValueError` for an unknown format."""
    if match := _CATH_LINE.fullmatch(line):
        # A domain is a segment count, then chain, number and insertion code twice each.
        fields = match[4].split()
        for _ in range(int(match[3])):
            count, ranges = int(fields.pop(0)), []
            for _ in range(count):
                chain, first, first_code, _, last, last_code, *fields = fields
                codes = first_code.strip("-"), last_code.strip("-")
                ranges.append(ResidueRange(chain, first + codes[0], last + codes[1]))
            yield DomainRecord(match[1].lower(), Scheme.CATH, ranges)
    elif match := _CATH_B_LINE.fullmatch(line):
        ranges = _parse_ranges(match[2], _CATH_B_RANGE)
        yield DomainRecord(match[1].lower(), Scheme.CATH, ranges)
    elif match := _SCOPE_LINE.fullmatch(line):
        # Entries without a chain id are obsolete in the PDB.
        if match[3] != "l" and ":" in match[2]:
            ranges = _parse_ranges(match[2], _RANGE)
            yield DomainRecord(match[1].lower(), Scheme.SCOP, ranges)
    elif match := _ECOD_LINE.fullmatch(line):
        yield DomainRecord(match[1].lower(), "ecod", _parse_ranges(match[2], _RANGE))
    elif line and not line.startswith(("#", "uid")):
        raise ValueError(line)


def read_boundaries(path: Path) -> dict[str, list[DomainRecord]]:
    """Read a classification's domains, by lower-case PDB id.

    Parameters
    ----------
    path : Path
        `cath-domain-boundaries.txt`, `cath-b-newest-all`, `dir.cla.scope.*.txt` or
        `ecod.*.domains.txt`, optionally compressed. All use author numbering.
    """
    records = defaultdict(list)
    with prefix_errors(path):
        for number, line in enumerate(map(str.strip, read_lines(path)), 1):
            try:
                for record in _parse_line(line):
                    records[record.pdb_id].append(record)
            except (ValueError, IndexError) as error:
                raise InputError(
                    f"line {number}: {line[:40]!r} is not a line of "
                    "cath-domain-boundaries.txt, cath-b-newest-all, dir.cla.scope or "
                    "ecod.domains.txt"
                ) from error
    return records


def _map_domains(records: list[DomainRecord], structure: Structure) -> Domains:
    """Convert author residue numbers to indices into the chain's resolved residues."""
    indices = {number: index for index, number in enumerate(structure.numbering)}
    numbers = np.array([parse_residue_number(n) for n in structure.numbering])
    labels = np.full(len(numbers), UNASSIGNED)
    for label, record in enumerate(records):
        for _, first, last in record.ranges:
            if first is None or last is None:
                labels[:] = label
                continue
            # An unresolved endpoint moves inwards to the next resolved residue.
            low, high = parse_residue_number(first), parse_residue_number(last)
            inside = np.flatnonzero((low <= numbers) & (numbers <= high))
            if len(inside) or (first in indices and last in indices):
                start = indices[first] if first in indices else inside[0]
                end = indices[last] if last in indices else inside[-1]
                labels[start : end + 1] = label
        if label not in labels:
            raise InputError(f"domain {label + 1} has no residue with coordinates")
    return Domains.from_labels(labels)


def _label_chains(path: Path, records: list[DomainRecord]) -> Iterator[ManifestRow]:
    by_chain, multi_chain = defaultdict(list), set()
    for record in records:
        chain_ids = {segment.chain for segment in record.ranges}
        by_chain[record.ranges[0].chain].append(record)
        multi_chain |= chain_ids if len(chain_ids) > 1 else set()
    for sequence, structure in read_structure(path, plddt=False, split_merged=False):
        name = structure.chain
        if name in by_chain and name not in multi_chain:
            with prefix_errors(f"chain {name}"):
                domains = _map_domains(by_chain[name], structure)
            pdb_id, scheme, _ = by_chain[name][0]
            yield ManifestRow(pdb_id + name, sequence, None, path, domains, scheme)


def label_structures(
    boundaries: Path, structures: Path
) -> tuple[list[ManifestRow], dict[Path, str]]:
    """Create a manifest row for each classified chain of a directory of structures.

    Parameters
    ----------
    boundaries : Path
        A file for `read_boundaries`.
    structures : Path
        A directory of files named by PDB id, such as `1chm.cif.gz` or `pdb1chm.ent`.

    Returns
    -------
    rows : list of ManifestRow
        Rows with ids such as `1chmA`, whose sequence is the resolved residues. A chain
        with a domain that spans several chains is omitted.
    skipped : dict of Path to str
        Each file that is not used, or only in part, with the reason.
    """
    records = read_boundaries(boundaries)
    with prefix_errors(structures):
        paths = list_directory_files(structures, STRUCTURE_EXTENSIONS)
    rows: dict[str, ManifestRow] = {}
    skipped = {}
    for path in paths:
        match = _FILE_STEM.fullmatch(split_file_name(path)[0])
        if not match or match[1].lower() not in records:
            skipped[path] = f"its name is not a PDB id in {boundaries.name}"
            continue
        row_count = len(rows)
        try:
            for row in _label_chains(path, records[match[1].lower()]):
                rows.setdefault(row.id, row)
        except InputError as error:
            skipped[path] = str(error)
        if len(rows) == row_count:
            skipped.setdefault(path, "it has no further classified chain")
    return list(rows.values()), skipped
