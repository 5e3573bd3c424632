"""Loading a reference and the runs to score, and matching their chains."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from respre_domain.core.domains import Domains
from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_LENGTH
from respre_domain.core.target import Target
from respre_domain.evaluation.chopping_tables import (
    ChoppingRow,
    is_chopping_table,
    read_chopping_table,
)
from respre_domain.formats.json_record import SavedPrediction, read_saved_prediction
from respre_domain.formats.manifest import ManifestRow, read_manifest
from respre_domain.formats.names import list_file_stems
from respre_domain.formats.readers.matching import align_to_sequence
from respre_domain.formats.readers.structure import read_structure
from respre_domain.formats.text import prefix_errors, split_file_name

#: A residue number in a chopping. A hyphen after a digit or letter separates a range.
_RESIDUE_NUMBER = re.compile(r"(?:(?<![0-9A-Za-z ])-)?\d{1,10}")
_INSERTION_CODE = re.compile(r"(?<=\d)[A-Za-z]")


@dataclass(frozen=True)
class RunResults:
    """One run's predictions, keyed by the reference's chain ids."""

    #: The chains that have a table row or a saved file.
    answered_ids: set[str] = field(default_factory=set)
    #: Along the reference's sequences, for the chains that have a reference chopping.
    domains: dict[str, Domains] = field(default_factory=dict)
    #: The contents of the saved JSON files.
    records: dict[str, SavedPrediction] = field(default_factory=dict)
    #: The saved RR files, for the chains that have a reference structure.
    contact_paths: dict[str, Path] = field(default_factory=dict)


def load_runs(
    reference: Path, run_paths: Sequence[Path], saved_directory: Path | None = None
) -> tuple[list[ManifestRow], list[RunResults]]:
    """Read a reference, and each run's predictions of its chains.

    Parameters
    ----------
    reference : Path
        A manifest, a table of choppings or a result directory.
    run_paths : sequence of Path
        Tables of choppings or result directories.
    saved_directory : Path, optional
        The directory of the first run's RR and JSON files, if not the run's own.

    Returns
    -------
    chains : list of ManifestRow
        If the reference is not a manifest, their sequences are all X.
    runs : list of RunResults
        One for each of `run_paths`.
    """
    if is_chopping_table(reference):
        return _match_tables(reference, run_paths)
    chains = read_manifest(reference)
    directories = [path if path.is_dir() else None for path in run_paths]
    directories[0] = saved_directory or directories[0]
    sources = zip(run_paths, directories, strict=True)
    return chains, [_match_manifest(chains, *source) for source in sources]


def _read_rows(path: Path) -> dict[str, ChoppingRow]:
    """Read a table, or a result directory's table if it has one."""
    if not path.is_dir():
        return read_chopping_table(path)
    table = path / "domains.tsv"
    return read_chopping_table(table) if table.exists() else {}


def _compute_md5(sequence: str) -> str:
    return Target("", sequence).sequence_md5


def _find_row_ids(
    aliases: Sequence[Sequence[str]],
    digests: Sequence[str],
    rows: dict[str, ChoppingRow],
) -> list[str | None]:
    """Return the id of each chain's row: an alias, or else the only row of its MD5."""
    row_ids = [next(filter(rows.__contains__, names), None) for names in aliases]
    unmatched_ids: dict[str, list[str]] = {}
    for row_id in rows.keys() - row_ids:
        unmatched_ids.setdefault(rows[row_id].sequence_md5, []).append(row_id)
    digest_counts = Counter(digests)
    for index, digest in enumerate(digests):
        candidates = unmatched_ids.get(digest, []) if digest else []
        if row_ids[index] is None and len(candidates) == digest_counts[digest] == 1:
            row_ids[index] = candidates[0]
    return row_ids


def _match_tables(
    reference: Path, run_paths: Sequence[Path]
) -> tuple[list[ManifestRow], list[RunResults]]:
    """Compare tables without sequences, which must number the residues alike."""
    reference_rows = _read_rows(reference)
    aliases = [[chain_id] for chain_id in reference_rows]
    digests = [row.sequence_md5 for row in reference_rows.values()]
    tables = [_read_rows(path) for path in run_paths]
    row_ids = [_find_row_ids(aliases, digests, table) for table in tables]
    chains, runs = [], [RunResults() for _ in tables]
    for index, (chain_id, reference_row) in enumerate(reference_rows.items()):
        matched_rows = [
            (path, run, table[row_id])
            for path, run, table, ids in zip(
                run_paths, runs, tables, row_ids, strict=True
            )
            if (row_id := ids[index]) is not None
        ]
        with prefix_errors(f"{reference}: {chain_id}"):
            numbering = _make_numbering(
                [reference_row, *(row for *_, row in matched_rows)]
            )
            true = _parse_numbers(reference_row, numbering)
        chains.append(ManifestRow(chain_id, "X" * len(numbering), domains=true))
        for path, run, row in matched_rows:
            with prefix_errors(f"{path}: {chain_id}"):
                if len({row.sequence_md5, reference_row.sequence_md5} - {""}) > 1:
                    raise InputError(f"is for another sequence than in {reference}")
                run.domains[chain_id] = _parse_numbers(row, numbering)
            run.answered_ids.add(chain_id)
    return chains, runs


def _make_numbering(rows: Sequence[ChoppingRow]) -> list[str]:
    """Return consecutive residue numbers that cover the chain and all its choppings."""
    choppings = ",".join(row.chopping for row in rows)
    numbers = list(map(int, _RESIDUE_NUMBER.findall(choppings)))
    length = max(row.length or 0 for row in rows)
    last = max(1, length, *numbers)
    first = min([last - length + 1 if length else 1, *numbers])
    if last - first >= MAX_LENGTH:
        raise InputError(
            f"its residue numbers span {first} to {last}, "
            f"over the limit of {MAX_LENGTH:,} residues"
        )
    return [str(number) for number in range(first, last + 1)]


def _parse_numbers(row: ChoppingRow, numbering: Sequence[str]) -> Domains:
    """Parse a chopping without its insertion codes, which may make ranges overlap."""
    chopping, code_count = _INSERTION_CODE.subn("", row.chopping)
    row = row._replace(chopping=chopping, is_external=row.is_external or code_count > 0)
    return row.parse_domains(len(numbering), numbering)


def _match_manifest(
    chains: Sequence[ManifestRow], run_path: Path, saved_directory: Path | None
) -> RunResults:
    """Find the table row and the saved files of each chain of a manifest."""
    rows, aliases, run = _read_rows(run_path), _get_aliases(chains), RunResults()
    digests = [_compute_md5(chain.sequence) for chain in chains]
    row_ids = _find_row_ids(aliases, digests, rows)
    for chain, names, row_id in zip(chains, aliases, row_ids, strict=True):
        if row_id is not None:
            names = [*names, row_id]
            run.answered_ids.add(chain.id)
            if chain.domains is not None:
                with prefix_errors(f"{run_path}: {row_id}"):
                    run.domains[chain.id] = _map_to_sequence(rows[row_id], chain)
        if saved_directory is None:
            continue
        if path := _find_saved_file(names, saved_directory, ".json"):
            run.records[chain.id] = read_saved_prediction(path)
        if chain.structure and (
            path := _find_saved_file(names, saved_directory, ".rr")
        ):
            run.contact_paths[chain.id] = path
    run.answered_ids.update(run.records, run.contact_paths)
    return run


def _get_aliases(chains: Sequence[ManifestRow]) -> list[list[str]]:
    """Return each chain's id, then the stems of its files that no other chain has."""
    stems = [
        {split_file_name(path)[0] for path in (chain.msa, chain.structure) if path}
        for chain in chains
    ]
    pairs = list(zip(chains, stems, strict=True))
    counts = Counter(name for chain, names in pairs for name in {chain.id, *names})
    return [
        [chain.id, *sorted(name for name in names if counts[name] == 1)]
        for chain, names in pairs
    ]


def _find_saved_file(names: Sequence[str], directory: Path, suffix: str) -> Path | None:
    stems = (stem for name in names for stem in reversed(list_file_stems(name)))
    paths = (directory / (stem + suffix) for stem in stems)
    return next((path for path in paths if path.is_file()), None)


def _map_to_sequence(row: ChoppingRow, chain: ManifestRow) -> Domains:
    """Return the domains in `row` along the sequence of the manifest's `chain`."""
    length = len(chain.sequence)
    if row.sequence_md5:
        # A contact map may have been given without its sequence.
        digests = _compute_md5(chain.sequence), _compute_md5("X" * length)
        is_same_sequence = row.sequence_md5 in digests
    else:
        is_same_sequence = not row.is_external or row.length in (None, length)
    follows_sequence = is_same_sequence and not row.has_author_numbers
    needs_structure = row.is_external or not follows_sequence
    if needs_structure and (domains := _map_through_structure(row, chain)) is not None:
        return domains
    if follows_sequence:
        return row.parse_domains(length)
    raise InputError(
        "is for another sequence than the manifest's, "
        "or for a structure that the manifest's structure column does not name"
    )


def _map_through_structure(row: ChoppingRow, chain: ManifestRow) -> Domains | None:
    """Convert a chopping from author numbering, or return None if no chain matches."""
    if chain.structure is None:
        return None
    alignments = [
        (align_to_sequence(chain.sequence, sequence, structure), structure.numbering)
        # `predict` splits merged proteins in a file, but not in a manifest's row.
        for split_merged in (False, True)
        for sequence, structure in read_structure(chain.structure, None, split_merged)
        if row.sequence_md5 in ("", _compute_md5(sequence))
    ]
    pairs, numbering = max(alignments, key=lambda item: len(item[0]), default=([], ()))
    if not len(pairs):
        return None
    sequence_indices, structure_indices = np.transpose(pairs)
    labels = row.parse_domains(len(numbering), numbering).labels()
    # A residue without coordinates takes the label of the next one that has them.
    following = np.searchsorted(sequence_indices, np.arange(len(chain.sequence)))
    return Domains.from_labels(labels[structure_indices.take(following, mode="clip")])
