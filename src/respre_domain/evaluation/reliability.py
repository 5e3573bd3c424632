"""Calibration metrics of domain confidences and boundary intervals."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from jaxtyping import Bool, Float

from respre_domain.core.domains import Domains

#: The number of equal-width bins of the expected calibration error.
CALIBRATION_BIN_COUNT = 10
#: `confident_domains` counts the domains whose confidence is above this.
CONFIDENCE_THRESHOLD = 0.8


def compute_boundary_errors(true: Domains, predicted: Domains) -> dict[int, int]:
    """Compute the distance from each predicted boundary to the nearest true one.

    Parameters
    ----------
    true, predicted : Domains
        Two partitions of the same chain.

    Returns
    -------
    dict of int to int
        In residues, for the `start` and `stop` of each predicted segment. Empty if the
        chain has no true domain.
    """
    return {
        position: min(abs(position - candidate) for candidate in candidates)
        for position, candidates in get_true_boundary_candidates(
            true, predicted
        ).items()
    }


def get_true_boundary_candidates(
    true: Domains, predicted: Domains
) -> dict[int, list[int]]:
    """Map each start in `predicted` to the starts in `true`, and stops to stops.

    Where two predicted domains touch, the position is both a stop and a start.
    """
    candidates: dict[int, list[int]] = {}
    for segment in chain(*predicted.segments):
        for true_segment in chain(*true.segments):
            candidates.setdefault(segment.start, []).append(true_segment.start)
            candidates.setdefault(segment.stop, []).append(true_segment.stop)
    return candidates


def compute_confidence_metrics(
    confidences: Float[np.ndarray, " domains"],
    is_matched: Bool[np.ndarray, " domains"],
    weights: Float[np.ndarray, " domains"],
) -> dict[str, float]:
    """Compute the expected calibration error, and the fraction of confident domains.

    Parameters
    ----------
    confidences, is_matched : ndarray
        Each predicted domain's confidence, and whether it matches a true domain.
    weights : ndarray
        Each domain's weight.

    Returns
    -------
    dict of str to float
        `domain_ece` and `confident_domains`, which are NaN if there is no domain.
    """
    bins = (confidences * CALIBRATION_BIN_COUNT).astype(int)
    bins = bins.clip(max=CALIBRATION_BIN_COUNT - 1)
    errors = np.bincount(bins, weights * (confidences - is_matched))
    confident_weight = weights @ (confidences > CONFIDENCE_THRESHOLD)
    total_weight = weights.sum() or np.nan
    return {
        "domain_ece": float(np.abs(errors).sum() / total_weight),
        "confident_domains": float(confident_weight / total_weight),
    }


def count_interval_hits(
    true: Domains, predicted: Domains, intervals: Mapping[int, tuple[int, int]]
) -> tuple[int, int, int]:
    """Count how many of a chain's boundary intervals contain a true boundary.

    Parameters
    ----------
    true, predicted : Domains
        Two partitions of the same chain.
    intervals : mapping of int to (int, int)
        The inclusive interval around each predicted boundary.

    Returns
    -------
    interval_count, hit_count, total_width : int
        Excluding the chain's termini, which are nearly always exact.
    """
    interval_count = hit_count = total_width = 0
    for position, candidates in get_true_boundary_candidates(true, predicted).items():
        if position in intervals and 0 < position < true.length:
            low, high = intervals[position]
            interval_count += 1
            hit_count += any(low <= candidate <= high for candidate in candidates)
            total_width += high - low
    return interval_count, hit_count, total_width


def compute_interval_metrics(
    counts: Sequence[tuple[int, int, int]] | np.ndarray,
    weights: Float[np.ndarray, " chains"],
) -> dict[str, float]:
    """Compute the coverage and the mean width of boundary intervals.

    Parameters
    ----------
    counts : sequence of (int, int, int)
        Each chain's result of `count_interval_hits`.
    weights : ndarray
        Each chain's weight.

    Returns
    -------
    dict of str to float
        `interval_coverage` and `interval_width`, which are NaN without intervals.
    """
    interval_count, hit_count, total_width = weights @ np.reshape(counts, (-1, 3))
    interval_count = interval_count or np.nan
    return {
        "interval_coverage": float(hit_count / interval_count),
        "interval_width": float(total_width / interval_count),
    }
