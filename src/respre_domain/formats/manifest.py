"""Manifests: tables of chains with their alignments, structures and known domains."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Int

from respre_domain.core.domains import UNASSIGNED, Domains
from respre_domain.core.errors import InputError
from respre_domain.core.options import Column, Scheme
from respre_domain.core.target import Alignment, Structure, Target
from respre_domain.formats.readers.alignment import read_alignment
from respre_domain.formats.readers.contacts import read_neighbours
from respre_domain.formats.readers.matching import align_to_sequence
from respre_domain.formats.readers.structure import read_structure
from respre_domain.formats.sequence import clean_sequence_line, parse_protein_sequence
from respre_domain.formats.spreadsheet import (
    SpreadsheetRow,
    escape_formula,
    format_tsv_line,
    read_table,
)
from respre_domain.formats.text import InputFile, prefix_errors

#: The domain definitions that a chopping can follow. Any other is treated as the first.
SCHEMES = ("cath", "scop")
#: ECOD's domains are about as coarse as SCOP's.
ECOD = "ecod"
_SCHEME_SYNONYMS = {ECOD: "scop"}

_REQUIRED_COLUMNS = ("id", "sequence")
_COLUMNS_BY_PRIORITY = (
    Column.STRUCTURE,
    Column.NEIGHBOURS,
    Column.MSA,
    Column.SEQUENCE,
)
#: The columns that are written, with the field of `ManifestRow` that each holds.
_FIELD_BY_COLUMN = {
    "id": "id",
    "sequence": "sequence",
    "msa": "msa",
    "structure": "structure",
    "chopping": "domains",
    "scheme": "scheme",
    "cluster": "cluster",
    "neighbours": "neighbours",
    "ted": "ted",
    "signal": "signal",
    "membrane": "membrane",
    "labels": "labels",
}
#: What R, pandas and spreadsheets write for an empty cell.
_MISSING_VALUES = {"NA", "N/A", "#N/A", "<NA>", "n/a", "NaN", "nan", "None"}
_TRUE_VALUES = {"1", "1.0", "1,0", "true", "t", "yes", "y"}
_FALSE_VALUES = {"0", "0.0", "0,0", "false", "f", "no", "n", ""}


class MatchedChain(NamedTuple):
    """A structure's chain, aligned to a manifest's sequence."""

    #: The residues that have coordinates.
    observed: str
    structure: Structure
    #: Aligned indices into the manifest's sequence and into `observed`.
    positions: Int[np.ndarray, "pairs 2"]

    def map_domains(self, domains: Domains) -> Domains:
        """Map `domains` of the manifest's sequence to the observed residues."""
        sequence_indices, chain_indices = self.positions.T
        labels = np.full(len(self.observed), UNASSIGNED)
        labels[chain_indices] = domains.labels()[sequence_indices]
        return Domains.from_labels(labels)

    def map_to_sequence(self, values: np.ndarray, length: int) -> np.ndarray:
        """Move per-residue values to the manifest's sequence, with NaN where missing.

        Parameters
        ----------
        values : ndarray
            Its first axis is the observed residues.
        length : int
            The length of the manifest's sequence.
        """
        sequence_indices, chain_indices = self.positions.T
        mapped = np.full((length, *values.shape[1:]), np.nan, np.float32)
        mapped[sequence_indices] = values[chain_indices]
        return mapped


@dataclass(frozen=True)
class ManifestRow:
    """One row of a manifest. Its files are read on demand."""

    id: str
    sequence: str
    msa: Path | None = None
    structure: Path | None = None
    #: None if unknown. A chain that is known to have no domain has empty `Domains`.
    domains: Domains | None = None
    scheme: str = ""
    #: The sequence family. A row without one forms a family of size 1.
    cluster: str = ""
    unseen: bool = False
    #: A `.npy` file of the pairs of residues that are close in space.
    neighbours: Path | None = None
    #: A second set of domains, which follows CATH whatever `scheme` is.
    ted: Domains | None = None
    #: The signal peptide and the membrane segments, as the ranges of one chopping.
    #: None if unknown, and empty if there are none.
    signal: Domains | None = None
    membrane: Domains | None = None
    #: For each residue, 1 if it is disordered, 0 if it is ordered, and - if unknown.
    labels: str | None = None
    #: Whether it is a full-length protein instead of a construct. No column holds this:
    #: it is None until calibration sets it for the manifest.
    whole: bool | None = None
    #: Whether the row gives `ecod` as its scheme, which `scheme` holds as `scop`.
    is_ecod: bool = False

    def relabel_with_ted(self) -> "ManifestRow | None":
        """Return a copy with TED's domains, or None if that adds no CATH label."""
        if self.ted is None or (self.scheme == Scheme.CATH and self.domains):
            return None
        return replace(self, domains=self.ted, scheme=Scheme.CATH, is_ecod=False)

    def list_columns(self) -> list[Column]:
        """Return the input columns that this row has, the most informative first."""
        return [column for column in _COLUMNS_BY_PRIORITY if getattr(self, column)]

    def read_target(self, column: Column, plddt: bool | None = None) -> Target:
        """Read the chain from one of `columns()`, under the row's id.

        Parameters
        ----------
        column : Column
            The input column.
        plddt : bool, optional
            Whether a structure holds pLDDT. By default the file decides.
        """
        if column is Column.SEQUENCE:
            return Target(self.id, self.sequence)
        source = str(getattr(self, column))
        if column is Column.STRUCTURE:
            chain = self.read_chain(plddt)
            return Target(self.id, chain.observed, source, structure=chain.structure)
        if column is Column.NEIGHBOURS:
            pairs = self.read_neighbours()
            return Target(self.id, self.sequence, source, neighbours=pairs)
        return Target(self.id, self.sequence, source, alignment=self.read_alignment())

    def read_alignment(self) -> Alignment:
        """Read the `msa` file, whose first row must equal `sequence`."""
        assert self.msa is not None
        with prefix_errors(self.msa):
            sequence, alignment = read_alignment(self.msa)
            if sequence != self.sequence:
                expected = f"the sequence that the manifest gives for {self.id}"
                raise InputError(f"its first row is not {expected}")
        return alignment

    def read_neighbours(self) -> Int[np.ndarray, "pairs 2"]:
        """Read the zero-based pairs of residues whose Cα lie within 10 Å."""
        assert self.neighbours is not None
        with prefix_errors(self.neighbours):
            return read_neighbours(self.neighbours, len(self.sequence))

    def read_chain(self, plddt: bool | None = None) -> MatchedChain:
        """Read the chain of the `structure` file that best matches `sequence`.

        Parameters
        ----------
        plddt : bool, optional
            Whether the file holds pLDDT. By default its header and values decide.
        """
        assert self.structure is not None
        with prefix_errors(self.structure):
            # `sequence` defines the protein, so a long break does not split it.
            candidates = read_structure(self.structure, plddt, split_merged=False)
            chains = [
                MatchedChain(
                    observed, chain, align_to_sequence(self.sequence, observed, chain)
                )
                for observed, chain in candidates
            ]
            best = max(chains, key=lambda chain: len(chain.positions))
            if not len(best.positions):
                raise InputError(f"no chain matches the sequence of {self.id}")
        return best

    def read_coordinates(self) -> Float32[np.ndarray, "length 5 3"]:
        """Read the backbone coordinates along `sequence`, with NaN where missing."""
        chain = self.read_chain(plddt=False)
        return chain.map_to_sequence(chain.structure.coordinates, len(self.sequence))


def read_manifest(path: Path) -> list[ManifestRow]:
    """Read a manifest, whose columns `docs/inputs.md` describes.

    Parameters
    ----------
    path : Path
        The table. The paths in it are relative to its directory.

    Returns
    -------
    list of ManifestRow
        The rows in order. The first invalid row raises an `InputError`.
    """
    rows = []
    with prefix_errors(path):
        for row in iterate_manifest_rows(path, path.parent):
            if isinstance(row, InputError):
                raise row
            rows.append(row)
    return rows


def iterate_manifest_rows(
    file: InputFile, base_directory: Path
) -> Iterator[ManifestRow | InputError]:
    """Yield each row of a manifest, or its error if it is invalid.

    Parameters
    ----------
    file : Path or MemoryFile
        The table.
    base_directory : Path
        The directory against which its relative paths are resolved.
    """
    ids = set()
    for cells in read_table(file, _REQUIRED_COLUMNS):
        try:
            with prefix_errors(f"row {cells['id'][:60]!r}"):
                if cells["id"] in ids:
                    raise InputError("the id is used twice")
                ids.add(cells["id"])
                row = _parse_row(cells, base_directory)
            yield row
        except InputError as error:
            yield error
    if not ids:
        raise InputError("has no rows")


def _parse_row(cells: SpreadsheetRow, base_directory: Path) -> ManifestRow:
    if not cells["id"]:
        raise InputError("has no id")
    if cells["sequence"] in _MISSING_VALUES:
        raise InputError("has no sequence")
    sequence = parse_protein_sequence(clean_sequence_line(cells["sequence"]))
    known = {name: text for name, text in cells.items() if text not in _MISSING_VALUES}

    def parse_path(column: str) -> Path | None:
        return base_directory / text if (text := known.get(column)) else None

    def parse_domains(column: str) -> Domains | None:
        return (
            Domains.parse(text, len(sequence)) if (text := known.get(column)) else None
        )

    scheme, unseen = known.get("scheme", "").lower(), known.get("unseen", "").lower()
    if unseen not in _TRUE_VALUES | _FALSE_VALUES:
        raise InputError(
            f"unseen is {cells['unseen']!r}, and must be yes or no, 1 or 0"
        )
    labels = known.get("labels") or None
    if labels and (len(labels) != len(sequence) or labels.strip("01-")):
        raise InputError(
            f"labels must be 1, 0 or - for each of {len(sequence)} residues"
        )
    return ManifestRow(
        id=cells["id"],
        sequence=sequence,
        msa=parse_path("msa"),
        structure=parse_path("structure"),
        neighbours=parse_path("neighbours"),
        domains=parse_domains("chopping"),
        ted=parse_domains("ted"),
        signal=parse_domains("signal"),
        membrane=parse_domains("membrane"),
        labels=labels,
        scheme=_SCHEME_SYNONYMS.get(scheme, scheme),
        is_ecod=scheme == ECOD,
        cluster=known.get("cluster") or f"id:{cells['id']}",
        unseen=unseen in _TRUE_VALUES,
    )


def format_manifest(rows: Iterable[ManifestRow]) -> str:
    """Format `rows` as a tab-separated manifest. Paths are written unchanged."""
    lines = [format_tsv_line(_FIELD_BY_COLUMN)]
    for row in rows:
        lines.append(
            format_tsv_line(_format_cell(row, name) for name in _FIELD_BY_COLUMN)
        )
    return "".join(lines)


def _format_cell(row: ManifestRow, column: str) -> str:
    value = getattr(row, _FIELD_BY_COLUMN[column])
    return "" if value is None else escape_formula(str(value))
