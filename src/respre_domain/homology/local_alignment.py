"""Smith–Waterman alignment of one query with many templates at once."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

#: Exceeds any alignment score, so that no gap spans two concatenated templates.
PROHIBITIVE_COST = 1 << 22


def align_templates(
    scores: Int[np.ndarray, "query columns"],
    lengths: Sequence[int],
    gap_open: int,
    gap_extend: int,
) -> list[tuple[int, Int[np.ndarray, "_pairs 2"]]]:
    """Find the best local alignment of a query with each of many templates.

    Parameters
    ----------
    scores
        The score of each query residue against the concatenated templates.
    lengths
        The length of each template.
    gap_open, gap_extend
        A gap of k residues costs `gap_open + k * gap_extend`.

    Returns
    -------
    list of tuple
        For each template the score, and the aligned (query, template) positions.
    """
    starts = np.cumsum([0, *lengths[:-1]])
    # Alignments begin in an empty first row, or an empty column before each template.
    scores = np.insert(scores.astype(np.int32), starts, -PROHIBITIVE_COST, axis=1)
    widths = np.add(lengths, 1)
    template_of_column = np.repeat(np.arange(len(lengths)), widths)
    # A gap along a row costs the difference of `gap_costs` between its two ends.
    extension_costs = gap_extend * np.arange(scores.shape[1])
    gap_costs = extension_costs + PROHIBITIVE_COST * template_of_column
    best = _fill_score_matrix(scores, gap_costs.astype(np.int32), gap_open, gap_extend)

    column_spans = [
        slice(stop - width, stop)
        for stop, width in zip(widths.cumsum(), widths, strict=True)
    ]
    return [
        _trace_back(best[:, span], scores[:, span], gap_open, gap_extend)
        for span in column_spans
    ]


def _fill_score_matrix(
    scores: Int[np.ndarray, "query columns"],
    gap_costs: Int[np.ndarray, " columns"],
    gap_open: int,
    gap_extend: int,
) -> Int[np.ndarray, "query+1 columns"]:
    """Return the best score of an alignment that ends in each cell, row by row."""
    best = np.zeros((len(scores) + 1, scores.shape[1]), dtype=np.int32)
    gap_from_above = np.full(scores.shape[1], -PROHIBITIVE_COST, dtype=np.int32)
    for above, row, matches in zip(best, best[1:], scores, strict=False):
        gap_from_above = np.maximum(gap_from_above, above - gap_open) - gap_extend
        row[1:] = above[:-1] + matches[1:]
        np.maximum(row, gap_from_above, out=row)
        np.maximum(row, 0, out=row)
        gap_from_left = np.maximum.accumulate(row + gap_costs) - gap_costs - gap_open
        np.maximum(row, gap_from_left, out=row)
    return best


def _trace_back(
    best: Int[np.ndarray, "rows columns"],
    scores: Int[np.ndarray, "rows-1 columns"],
    gap_open: int,
    gap_extend: int,
) -> tuple[int, Int[np.ndarray, "pairs 2"]]:
    def find_gap_starts(before: np.ndarray, score: int) -> np.ndarray:
        """Return the indices in `before` from which a gap gives the cell `score`."""
        costs = gap_open + gap_extend * np.arange(len(before), 0, -1)
        return np.flatnonzero(before - costs == score)

    i, j = divmod(int(best.argmax()), best.shape[1])
    total, pairs = best.item(i, j), []
    while (score := best.item(i, j)) > 0:
        if score == best.item(i - 1, j - 1) + scores.item(i - 1, j):
            i, j = i - 1, j - 1
            pairs.append((i, j))
        elif len(from_left := find_gap_starts(best[i, :j], score)):
            j = int(from_left[-1])
        else:
            i = int(find_gap_starts(best[:i, j], score)[-1])
    return total, np.array(pairs[::-1], dtype=int).reshape(-1, 2)
