"""Aligning the resolved residues of a structure to the full sequence of its protein."""

import gemmi
import numpy as np
from jaxtyping import Bool, Float32, Int

from respre_domain.core.target import ATOMS, Structure, UnresolvedSegment
from respre_domain.formats.readers.chains import MAX_BONDED_DISTANCE, ProteinChain

#: Alignment takes a byte for each pair of residues. Above this many pairs, a declared
#: sequence is not aligned.
MAX_ALIGNMENT_CELLS = 100_000_000

#: An exact match of at least this many residues is accepted without an alignment.
_MIN_EXACT_LENGTH = 20
_MATCH_SCORE, _MISMATCH_SCORE = 4, -4
#: Opening a gap costs little at a backbone break. Extending one costs nothing.
_GAP_OPENING, _GAP_OPENING_AT_BREAK = -6, -1
#: Unrelated chains align in many short identical runs, so only this length counts.
_RUN_LENGTH = 5
#: The runs must cover this fraction of the shorter chain, and this many columns.
_MIN_RUN_FRACTION, _MIN_RUN_COLUMNS = 0.5, 16


def align_to_sequence(
    sequence: str, observed: str, structure: Structure
) -> Int[np.ndarray, "pairs 2"]:
    """Align a structure's residues to a sequence.

    Parameters
    ----------
    sequence : str
        The full sequence of the chain.
    observed : str
        The residues of `structure`, which may lack segments or include a tag.
    structure : Structure
        Its backbone breaks indicate where residues are missing.

    Returns
    -------
    ndarray, shape=(pairs, 2), dtype=int
        Indices into `sequence` and into `observed`. Empty if the proteins differ.
    """
    steps = np.diff(structure.coordinates[:, ATOMS.index("CA")], axis=0)
    return _align(sequence, observed, np.linalg.norm(steps, axis=-1))


def find_unresolved_segments(
    chain: ProteinChain,
) -> tuple[UnresolvedSegment, ...] | None:
    """Find the residues that the file's header declares and that have no Cα.

    Parameters
    ----------
    chain : ProteinChain
        The resolved residues.

    Returns
    -------
    tuple of UnresolvedSegment, or None
        The segments in order, including those at the termini. None if SEQRES or
        `entity_poly` is absent, is of another protein, or does not account for a gap.
    """
    declared = chain.model.header.sequences.get(chain.id, "")
    if not declared:
        return None
    lengths = chain.step_lengths
    is_break = lengths >= MAX_BONDED_DISTANCE
    if declared == chain.sequence and not is_break.any():
        return ()
    if len(declared) * len(chain) > MAX_ALIGNMENT_CELLS:
        return None
    if not len(pairs := _align(declared, chain.sequence, lengths)):
        return None

    # Sentinel pairs before the first and after the last residue add the termini.
    pairs = np.vstack([[-1, -1], pairs, [len(declared), len(chain)]])
    has_room = np.concatenate([[True], is_break, [True]])
    is_filled = np.zeros(len(chain) + 1, bool)
    segments = []
    for index in np.flatnonzero(np.diff(pairs[:, 0]) > 1):
        (start, previous), (stop, following) = pairs[index : index + 2].tolist()
        # Residues cannot be missing between two that are bonded.
        if len(offsets := np.flatnonzero(has_room[previous + 1 : following + 1])):
            next_index = previous + 1 + int(offsets[0])
            segments.append(UnresolvedSegment(next_index, declared[start + 1 : stop]))
            is_filled[next_index] = True
    # Converters derive SEQRES from the resolved residues, which leaves gaps unfilled.
    is_gap = is_break & ((chain.number_steps > 1) | (lengths > 2 * MAX_BONDED_DISTANCE))
    return None if (is_gap & ~is_filled[1:-1]).any() else tuple(segments)


def _align(
    sequence: str, observed: str, step_lengths: Float32[np.ndarray, " steps"]
) -> Int[np.ndarray, "pairs 2"]:
    start = sequence.find(observed)
    if start >= 0 and len(observed) >= min(_MIN_EXACT_LENGTH, len(sequence)):
        return np.arange(len(observed))[:, None] + [start, 0]

    scoring = gemmi.AlignmentScoring()
    scoring.match, scoring.mismatch = _MATCH_SCORE, _MISMATCH_SCORE
    scoring.gapo, scoring.gape = _GAP_OPENING, 0
    is_bonded = step_lengths < MAX_BONDED_DISTANCE
    openings = np.where(is_bonded, _GAP_OPENING, _GAP_OPENING_AT_BREAK)
    result = gemmi.align_string_sequences(
        list(sequence), list(observed), [0, *openings.tolist(), 0], scoring
    )
    gapped = result.add_gaps(sequence, 1), result.add_gaps(observed, 2)
    rows = np.array([np.frombuffer(row.encode(), np.uint8) for row in gapped])

    has_residue = rows != ord("-")
    is_aligned = has_residue.all(0)
    min_run_columns = max(
        _MIN_RUN_FRACTION * min(len(sequence), len(observed)),
        min(_MIN_RUN_COLUMNS, len(sequence) - _RUN_LENGTH + 1),
    )
    if _count_run_columns(is_aligned & (rows[0] == rows[1])) < min_run_columns:
        return np.zeros((0, 2), dtype=int)
    return (has_residue.cumsum(1) - 1).T[is_aligned]


def _count_run_columns(is_identical: Bool[np.ndarray, " columns"]) -> int:
    """Count the columns at the centre of `_RUN_LENGTH` identical columns."""
    window_sums = np.convolve(is_identical, np.ones(_RUN_LENGTH), "same")
    return int((window_sums == _RUN_LENGTH).sum())
