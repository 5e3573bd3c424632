"""Pairing of a directory of alignments with a directory of structures."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from respre_domain.core.errors import InputError
from respre_domain.core.target import Structure
from respre_domain.formats.manifest import ManifestRow
from respre_domain.formats.readers.alignment import read_alignment
from respre_domain.formats.readers.input_type import (
    INPUT_EXTENSIONS,
    INPUT_TYPE_BY_EXTENSION,
    InputType,
    list_directory_files,
)
from respre_domain.formats.readers.matching import align_to_sequence
from respre_domain.formats.readers.structure import read_structure
from respre_domain.formats.text import prefix_errors, split_file_name

#: A query is aligned to the `MAX_CANDIDATES` structures with the most common k-mers.
KMER_LENGTH = 8
MAX_CANDIDATES = 5

STRUCTURE_EXTENSIONS = {
    extension
    for extension, input_type in INPUT_TYPE_BY_EXTENSION.items()
    if input_type is InputType.STRUCTURE
}
_ALIGNMENT_EXTENSIONS = {
    extension
    for extension in INPUT_EXTENSIONS
    if INPUT_TYPE_BY_EXTENSION.get(extension, InputType.ALIGNMENT)
    is InputType.ALIGNMENT
}


class _StructureIndex:
    """Structure files, indexed by the k-mers of their chains' sequences."""

    def __init__(self, chains: dict[Path, list[tuple[str, Structure]]]) -> None:
        self.chains = chains
        self.files_by_kmer = defaultdict(list)
        for path, file_chains in chains.items():
            kmers = (_get_kmers(sequence) for sequence, _ in file_chains)
            for kmer in set().union(*kmers):
                self.files_by_kmer[kmer].append(path)

    def find_structure(self, query: str, name: str) -> Path | None:
        """Return a file that covers half of `query`, preferring the stem `name`."""
        kmer_counts: Counter[Path] = Counter()
        for kmer in _get_kmers(query):
            kmer_counts.update(self.files_by_kmer.get(kmer, ()))

        def get_rank(path: Path) -> tuple[bool, int, Path]:
            return split_file_name(path)[0] != name, -kmer_counts[path], path

        for path in sorted(kmer_counts, key=get_rank)[:MAX_CANDIDATES]:
            alignments = (align_to_sequence(query, *c) for c in self.chains[path])
            if any(len(pairs) >= len(query) / 2 for pairs in alignments):
                return path
        return None


def _get_kmers(sequence: str) -> set[str]:
    starts = range(len(sequence) - KMER_LENGTH + 1)
    return {sequence[start : start + KMER_LENGTH] for start in starts}


def _read_directory[Content](
    directory: Path,
    extensions: set[str],
    read_file: Callable[[Path], Content],
    skipped: dict[Path, str],
) -> dict[Path, Content]:
    """Read each file, and add those that cannot be read to `skipped`."""
    with prefix_errors(directory):
        paths = list_directory_files(directory, extensions)
    contents = {}
    for path in paths:
        try:
            with prefix_errors("cannot be read"):
                contents[path] = read_file(path)
        except InputError as error:
            skipped[path] = str(error)
    return contents


def _read_query(path: Path) -> str:
    return read_alignment(path)[0]


def _read_backbones(path: Path) -> list[tuple[str, Structure]]:
    """Read a file's chains without their side chains, to limit memory."""
    chains = read_structure(path, plddt=False, split_merged=False)
    return [(sequence, replace(chain, atoms=None)) for sequence, chain in chains]


def pair_files(
    alignments: Path, structures: Path | None
) -> tuple[list[ManifestRow], dict[Path, str]]:
    """Create a manifest row for each alignment, with the structure of its query.

    Parameters
    ----------
    alignments : Path
        A directory of alignment files.
    structures : Path or None
        A directory of structure files, which may be the same directory.

    Returns
    -------
    rows : list of ManifestRow
        `structure` is None if no file covers half of the query.
    skipped : dict of Path to str
        Each file that no row uses, with the reason.
    """
    skipped: dict[Path, str] = {}
    queries = _read_directory(alignments, _ALIGNMENT_EXTENSIONS, _read_query, skipped)
    chains = {}
    if structures is not None:
        chains = _read_directory(
            structures, STRUCTURE_EXTENSIONS, _read_backbones, skipped
        )
    index = _StructureIndex(chains)

    rows: dict[str, ManifestRow] = {}
    for path, query in queries.items():
        name = split_file_name(path)[0]
        if name in rows:
            skipped[path] = f"{rows[name].msa} has the same name"
        else:
            rows[name] = ManifestRow(
                name, query, path, index.find_structure(query, name)
            )
    for path in sorted(chains.keys() - {row.structure for row in rows.values()}):
        skipped[path] = "no alignment was paired with it"
    return list(rows.values()), skipped
