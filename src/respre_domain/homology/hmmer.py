"""Conversions between pyhmmer's objects and strings or arrays."""

from typing import Any

import numpy as np
import pyhmmer
from jaxtyping import Int

AMINO: Any = pyhmmer.easel.Alphabet.amino()


def digitize_sequence(name: str, sequence: str) -> pyhmmer.easel.DigitalSequence:
    """Convert a protein sequence to HMMER's digital form.

    Parameters
    ----------
    name, sequence : str
        The name that hits report, and the residues.
    """
    return pyhmmer.easel.TextSequence(name=name, sequence=sequence).digitize(AMINO)


def create_sequence_block(sequences: list[str]) -> pyhmmer.easel.DigitalSequenceBlock:
    """Create an in-memory database to search.

    Parameters
    ----------
    sequences : list of str
        The targets. Each is named by its index in the list.
    """
    targets = (
        digitize_sequence(str(index), sequence)
        for index, sequence in enumerate(sequences)
    )
    return pyhmmer.easel.DigitalSequenceBlock(AMINO, targets)


def get_aligned_pairs(alignment: pyhmmer.plan7.Alignment) -> Int[np.ndarray, "pairs 2"]:
    """Return the 0-based (profile, target) indices of the aligned residues.

    Parameters
    ----------
    alignment : pyhmmer.plan7.Alignment
        The alignment of one domain of a hit.
    """
    both_rows = (alignment.hmm_sequence + alignment.target_sequence).encode()
    is_residue = np.frombuffer(both_rows, np.uint8).reshape(2, -1) >= ord("A")
    offsets = is_residue.cumsum(1).T[is_residue.all(0)] - 1
    starts = np.array([alignment.hmm_from, alignment.target_from]) - 1
    return offsets + starts
