"""Build an MSA by iterative profile search of a local FASTA database."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyhmmer
from jaxtyping import UInt8
from pyhmmer.easel import DigitalSequence, DigitalSequenceBlock, TextMSA, TextSequence

from respre_domain.core.alphabet import GAP, encode_sequence
from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_DEPTH, MAX_LENGTH
from respre_domain.core.resources import get_usable_core_count
from respre_domain.core.target import Alignment
from respre_domain.formats.fasta import SequenceRecord, parse_fasta
from respre_domain.formats.readers.alignment import subsample_rows
from respre_domain.formats.text import prefix_errors, read_lines
from respre_domain.homology.hmmer import AMINO, digitize_sequence, get_aligned_pairs

MAX_ITERATIONS = 3
E_VALUE = 1e-3
#: A row is kept if it covers this fraction of the query, or this many residues.
MIN_COVERAGE = 0.5
SUFFICIENT_RESIDUES = 60
#: The number of sequences in a block.
BLOCK_SIZE = 50_000
#: A database with more residues is streamed instead of cached in memory.
MAX_CACHED_RESIDUES = 500_000_000
_TO_HMMER_ALPHABET = str.maketrans("J*", "XX", "-.~")


class SequenceDatabase:
    """A FASTA database, cached in memory if small and otherwise read on each iteration.

    Parameters
    ----------
    path : Path
        The FASTA file, compressed or not.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def settings(self) -> tuple[object, ...]:
        """The search parameters, which are part of the MSA cache key."""
        return (
            pyhmmer.__version__,
            MAX_ITERATIONS,
            E_VALUE,
            MIN_COVERAGE,
            SUFFICIENT_RESIDUES,
        )

    def search(self, sequence: str) -> Alignment:
        """Return the MSA of `sequence`, from up to `MAX_ITERATIONS` searches."""
        alignment = Alignment.from_query(sequence)
        with prefix_errors(self.path):
            for _ in range(MAX_ITERATIONS):
                previous_depth = len(alignment.tokens)
                rows = self._search_rows(_build_profile(alignment, sequence))
                alignment = subsample_rows(encode_sequence(sequence), rows)
                if not previous_depth < len(alignment.tokens) < MAX_DEPTH:
                    break
        return alignment

    @cached_property
    def _contents(self) -> tuple[int, list[DigitalSequenceBlock]]:
        """The sequence count, and the blocks if they fit `MAX_CACHED_RESIDUES`."""
        sequence_count = residue_count = 0
        cached_blocks: list[DigitalSequenceBlock] = []
        for block in _read_blocks(self.path):
            sequence_count += len(block)
            residue_count += block.total_length()
            cached_blocks = (
                [*cached_blocks, block] if residue_count <= MAX_CACHED_RESIDUES else []
            )
        if not sequence_count:
            raise InputError("holds no FASTA records")
        return sequence_count, cached_blocks

    def _search_rows(self, profile: pyhmmer.plan7.HMM) -> Iterator[np.ndarray]:
        sequence_count, cached_blocks = self._contents
        min_residues = min(MIN_COVERAGE * profile.M, SUFFICIENT_RESIDUES)
        for block in cached_blocks or _read_blocks(self.path):
            # `Z` makes E-values refer to the whole database. With one query,
            # pyhmmer divides the targets among its threads.
            (hits,) = pyhmmer.hmmsearch(
                [profile],
                block,
                cpus=get_usable_core_count(),
                Z=sequence_count,
                domZ=sequence_count,
                E=E_VALUE,
                domE=1.0,
            )
            rows = (_convert_to_row(hit, profile.M) for hit in hits.reported)
            yield from (row for row in rows if (row != GAP).sum() >= min_residues)


def _read_blocks(database: Path) -> Iterator[DigitalSequenceBlock]:
    records = parse_fasta(read_lines(database))
    usable = (record for record in records if 0 < len(record.sequence) <= MAX_LENGTH)
    while chunk := list(islice(usable, BLOCK_SIZE)):
        yield DigitalSequenceBlock(AMINO, map(_digitize_record, chunk))


def _digitize_record(record: SequenceRecord) -> DigitalSequence:
    sequence = record.sequence.upper().translate(_TO_HMMER_ALPHABET)
    try:
        return digitize_sequence(record.id or "unnamed", sequence)
    except ValueError as error:
        message = f"record {record.id[:60]} is not a protein sequence"
        raise InputError(message) from error


def _build_profile(alignment: Alignment, sequence: str) -> pyhmmer.plan7.HMM:
    """Build an HMM with one match state per query residue."""
    builder = pyhmmer.plan7.Builder(AMINO, architecture="hand")
    background = pyhmmer.plan7.Background(AMINO)
    if len(alignment.tokens) == 1:
        return builder.build(digitize_sequence("query", sequence), background)[0]
    rows = [
        TextSequence(name=str(index), sequence=row)
        for index, row in enumerate(alignment.rows(sequence))
    ]
    msa = TextMSA(name="query", sequences=rows)
    msa.reference = "x" * len(sequence)
    return builder.build_msa(msa.digitize(AMINO), background)[0]


def _convert_to_row(
    hit: pyhmmer.plan7.Hit, length: int
) -> UInt8[np.ndarray, " length"]:
    """Merge a hit's local alignments into one MSA row. The best one wins overlaps."""
    row = np.full(length, GAP, dtype=np.uint8)
    for domain in sorted(hit.domains.reported, key=lambda domain: domain.score):
        alignment = domain.alignment
        query_indices, target_indices = get_aligned_pairs(alignment).T
        residues = encode_sequence(alignment.target_sequence.upper().replace("-", ""))
        row[query_indices] = residues[target_indices - (alignment.target_from - 1)]
    return row
