"""Metrics of predicted domains against true domains.

`compute_chain_metrics` measures each chain once. `aggregate_metrics` pools the results
under any weights, so a subset or a bootstrap resample costs a few dot products.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from respre_domain.core.domains import Domains

#: A true boundary scores in DBD if a predicted one is closer than this, in residues.
DBD_RADIUS = 8
#: The tolerance of `boundary_precision` and `boundary_recall`, in residues.
BOUNDARY_TOLERANCE = 20
#: The minimum intersection over union of a match. Above 0.5, matches are unique.
MATCH_IOU = 0.75
#: A prediction is correct if it has the true number of domains and at least this NDO.
MIN_CORRECT_NDO = 0.8
#: The baseline halves a chain that is longer than this.
BASELINE_LENGTH = 200
#: Probabilities are rounded to this many bins for the AUC.
AUC_BIN_COUNT = 1000

#: One value for each chain, by name.
ChainMetrics = Mapping[str, Float[np.ndarray, " chains"]]
#: A function from a weight for each chain to pooled metrics, by name.
Scorer = Callable[[Float[np.ndarray, " chains"]], Mapping[str, float]]


def _count_overlaps(
    true: Domains, predicted: Domains
) -> Int[np.ndarray, "true predicted"]:
    """Count the residues in each pair of domains. Index 0 is the unassigned ones."""
    rows, columns = len(true) + 1, len(predicted) + 1
    cells = (true.labels() + 1) * columns + predicted.labels() + 1
    return np.bincount(cells, minlength=rows * columns).reshape(rows, columns)


def compute_ndo(true: Domains, predicted: Domains) -> float:
    """Compute the normalized domain overlap (NDO) of one chain.

    Each true and each predicted domain scores twice its largest overlap with a domain
    of the other partition, minus its size.

    Parameters
    ----------
    true, predicted : Domains
        Two partitions of the same chain.

    Returns
    -------
    float
        Half the sum, divided by the residues in true domains. It is 1 only for an
        exact match, and may be negative.
        A chain without a true domain scores 1 if none is predicted, otherwise 0.

    References
    ----------
    Tai, Lee, Vincent and Lee (2005), Proteins 61 (S7), 183-192.
    """
    if not len(true):
        return float(not len(predicted))
    overlap = _count_overlaps(true, predicted)
    assigned = overlap[1:, 1:]
    best_overlaps = assigned.max(1, initial=0).sum() + assigned.max(0, initial=0).sum()
    true_size, predicted_size = overlap[1:].sum(), overlap[:, 1:].sum()
    return float((best_overlaps - (true_size + predicted_size) / 2) / true_size)


def count_matched_domains(true: Domains, predicted: Domains) -> int:
    """Count the true domains that a predicted one matches.

    Parameters
    ----------
    true, predicted : Domains
        Two partitions of the same chain.

    Returns
    -------
    int
        The pairs of domains whose intersection over union is at least `MATCH_IOU`.
    """
    return int(match_domains(true, predicted).sum())


def match_domains(true: Domains, predicted: Domains) -> Bool[np.ndarray, " predicted"]:
    """Return whether each domain of `predicted` has `MATCH_IOU` with one of `true`."""
    overlap = _count_overlaps(true, predicted)
    union = overlap.sum(1, keepdims=True) + overlap.sum(0) - overlap
    return np.any((overlap >= MATCH_IOU * union)[1:, 1:], axis=0)


def _compute_boundary_distances(
    true: Domains, predicted: Domains
) -> Float[np.ndarray, "true predicted"]:
    """Compute the distance from each true linker to each predicted linker's centre."""
    linkers = np.array(true.get_boundaries()).reshape(-1, 2)
    cuts = np.array(predicted.get_boundaries()).reshape(-1, 2).mean(1)
    before, after = linkers[:, :1] - cuts, cuts - linkers[:, 1:]
    return np.maximum(before, after).clip(min=0)


def compute_dbd(true: Domains, predicted: Domains) -> float:
    """Compute the domain boundary distance score (DBD) of one chain.

    Parameters
    ----------
    true, predicted : Domains
        Two partitions of the same chain.

    Returns
    -------
    float
        From 0 to 1. Each true boundary scores `DBD_RADIUS` minus its distance to the
        nearest predicted one. The sum is divided by `DBD_RADIUS` times the larger
        number of boundaries.

    Notes
    -----
    Published conventions differ. Here only boundaries between domains count, and two
    partitions without any score 1.

    References
    ----------
    Tress et al. (2007), Proteins 69 (S8), doi:10.1002/prot.21675.
    """
    distances = _compute_boundary_distances(true, predicted)
    boundary_count = max(distances.shape)
    if not boundary_count:
        return 1.0
    points = DBD_RADIUS - distances.min(1, initial=DBD_RADIUS)
    return float(points.sum() / (DBD_RADIUS * boundary_count))


def is_correct(true: Domains, predicted: Domains) -> bool:
    """Return whether `predicted` is correct, the event that a confidence predicts.

    It must have as many domains as `true`, and an NDO of at least `MIN_CORRECT_NDO`.
    """
    return (
        len(true) == len(predicted) and compute_ndo(true, predicted) >= MIN_CORRECT_NDO
    )


def predict_length_baseline(length: int) -> Domains:
    """Return two halves if `length` exceeds `BASELINE_LENGTH`, else one domain."""
    return Domains.from_cuts(length, [length // 2] if length > BASELINE_LENGTH else [])


def _measure_chain(true: Domains, predicted: Domains | None) -> dict[str, float]:
    if predicted is None:
        return _measure_chain(true, Domains(true.length, ())) | {
            "called_multi": len(true) <= 1,
            "has_true_count": False,
            "ndo": 0,
            "dbd": 0,
        }
    is_near = _compute_boundary_distances(true, predicted) <= BOUNDARY_TOLERANCE
    return {
        "true_domains": len(true),
        "predicted_domains": len(predicted),
        "matched_domains": count_matched_domains(true, predicted),
        "has_true_count": len(true) == len(predicted),
        "multi": len(true) > 1,
        "called_multi": len(predicted) > 1,
        "discontinuous": len(true) > 1 and true.discontinuous,
        "called_discontinuous": len(predicted) > 1 and predicted.discontinuous,
        "ndo": compute_ndo(true, predicted),
        "dbd": compute_dbd(true, predicted),
        "true_cuts": is_near.shape[0],
        "recalled_cuts": is_near.any(1).sum(),
        "predicted_cuts": is_near.shape[1],
        "correct_cuts": is_near.any(0).sum(),
    }


def compute_chain_metrics(
    true: Sequence[Domains], predicted: Sequence[Domains | None]
) -> ChainMetrics:
    """Measure each chain's predicted domains against its true domains.

    Parameters
    ----------
    true, predicted : sequence of Domains
        One partition for each chain, in the same order, and at least one. A prediction
        of None is an unanswered chain, which is scored as wrong.

    Returns
    -------
    dict of str to ndarray
        The input of `aggregate_metrics`, with a value for each chain.
    """
    rows = [_measure_chain(*pair) for pair in zip(true, predicted, strict=True)]
    return {name: np.array([row[name] for row in rows], float) for name in rows[0]}


def _divide(numerator: float | np.ndarray, denominator: float | np.ndarray) -> float:
    return float(numerator / denominator) if denominator else float("nan")


def _average(values: np.ndarray, weights: np.ndarray) -> float:
    return _divide(weights @ values, weights.sum())


class ConfusionMatrix(NamedTuple):
    """The weighted counts of true and false positives and negatives."""

    tp: float
    fp: float
    tn: float
    fn: float

    @classmethod
    def from_calls(
        cls, labels: np.ndarray, calls: np.ndarray, weights: np.ndarray
    ) -> Self:
        """Count binary `calls` against binary `labels`, with a weight for each."""
        positive, negative = weights * labels, weights * (1 - labels)
        return cls(
            tp=positive @ calls,
            fp=negative @ calls,
            tn=negative @ (1 - calls),
            fn=positive @ (1 - calls),
        )

    @property
    def mcc(self) -> float:
        """Matthews' correlation coefficient."""
        tp, fp, tn, fn = self
        margins = (tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)
        return _divide(tp * tn - fp * fn, margins**0.5)


def _aggregate_classification(
    chains: ChainMetrics, weights: np.ndarray
) -> dict[str, float]:
    """Compute FUpred's equation 5, for classifying chains as multi-domain."""
    counts = ConfusionMatrix.from_calls(
        chains["multi"], chains["called_multi"], weights
    )
    tp, fp, tn, fn = counts
    return {
        "mcc": counts.mcc,
        "accuracy": _divide(tp + tn, weights.sum()),
        "multi_precision": _divide(tp, tp + fp),
        "multi_recall": _divide(tp, tp + fn),
        "single_precision": _divide(tn, tn + fn),
        "single_recall": _divide(tn, tn + fp),
    }


def _aggregate_boundaries(
    chains: ChainMetrics, weights: np.ndarray
) -> dict[str, float]:
    """Compute the metrics of the multi-domain and of the discontinuous chains."""
    multi = weights * chains["multi"]
    discontinuous = weights * chains["discontinuous"]
    correct, predicted = (
        multi @ chains["correct_cuts"],
        multi @ chains["predicted_cuts"],
    )
    recalled, true = multi @ chains["recalled_cuts"], multi @ chains["true_cuts"]
    return {
        "ndo": _average(chains["ndo"], multi),
        "dbd": _average(chains["dbd"], multi),
        "boundary_precision": _divide(correct, predicted),
        "boundary_recall": _divide(recalled, true),
        "discontinuous_recall": _average(chains["called_discontinuous"], discontinuous),
        "discontinuous_ndo": _average(chains["ndo"], discontinuous),
        "discontinuous_dbd": _average(chains["dbd"], discontinuous),
    }


def _aggregate_full_length(
    chains: ChainMetrics, weights: np.ndarray
) -> dict[str, float]:
    """Compute the metrics of full-length proteins, which may have no domain."""
    true, predicted = chains["true_domains"], chains["predicted_domains"]
    matched = weights @ chains["matched_domains"]
    return {
        "domain_f1": _divide(2 * matched, weights @ (true + predicted)),
        "protein_ndo": _average(chains["ndo"].clip(min=0), weights * (true > 0)),
        "count_accuracy": _average(chains["has_true_count"], weights),
        "null_recall": _average(chains["has_true_count"], weights * (true == 0)),
    }


def aggregate_metrics(
    chains: ChainMetrics, weights: Float[np.ndarray, " chains"] | None = None
) -> dict[str, float]:
    """Pool per-chain measurements into metrics.

    Parameters
    ----------
    chains : dict of str to ndarray
        The result of `compute_chain_metrics`.
    weights : ndarray, optional
        Each chain's weight, by default 1.

    Returns
    -------
    dict of str to float
        The metrics of choppings that docs/evaluation.md defines, except `residue_*`.
        A metric that is undefined on these chains is NaN.

    Examples
    --------
    >>> true = [Domains.parse("1-50,51-100", 100), Domains.parse("NULL", 80)]
    >>> predicted = [Domains.parse("1-48", 100), Domains.parse("NULL", 80)]
    >>> chains = compute_chain_metrics(true, predicted)
    >>> round(aggregate_metrics(chains)["domain_f1"], 2)
    0.67
    """
    weights = np.ones(len(chains["multi"])) if weights is None else weights
    return (
        _aggregate_classification(chains, weights)
        | _aggregate_boundaries(chains, weights)
        | _aggregate_full_length(chains, weights)
    )


def get_boundary_mask(domains: Domains) -> Bool[np.ndarray, " length"]:
    """Mark DomHR's boundaries in `domains`: unassigned residues and segment ends."""
    boundary = domains.labels() < 0
    for domain in domains.segments:
        for start, stop in domain:
            boundary[[start, stop - 1]] = True
    return boundary


def make_residue_scorer(
    labels: Sequence[Bool[np.ndarray, " _"]],
    calls: Sequence[Bool[np.ndarray, " _"]],
    scores: Sequence[Float[np.ndarray, " _"]],
) -> Scorer:
    """Make a scorer of DomHR's per-residue metrics, pooled over chains.

    Parameters
    ----------
    labels, calls : sequence of ndarray
        For each chain, the true and the predicted boundary residues.
    scores : sequence of ndarray
        For each chain, each residue's probability of being a boundary.

    Returns
    -------
    callable
        Returns the `residue_*` metrics, for a weight for each chain.
    """
    counts = np.zeros((len(labels), len(ConfusionMatrix._fields)))
    histograms = np.zeros((len(labels), 2, AUC_BIN_COUNT + 1))
    chains = zip(labels, calls, scores, strict=True)
    for index, (true, called, probabilities) in enumerate(chains):
        counts[index] = ConfusionMatrix.from_calls(true, called, np.ones(len(true)))
        bins = np.rint(AUC_BIN_COUNT * probabilities).astype(int)
        np.add.at(histograms[index], (true.astype(int), bins), 1)
    histograms = np.compress(histograms.any((0, 1)), histograms, axis=2)

    def score(weights: Float[np.ndarray, " chains"]) -> dict[str, float]:
        pooled = ConfusionMatrix(*weights @ counts)
        sensitivity = _divide(pooled.tp, pooled.tp + pooled.fn)
        specificity = _divide(pooled.tn, pooled.tn + pooled.fp)
        negatives, positives = np.tensordot(weights, histograms, 1)
        negatives_below = negatives.cumsum() - negatives / 2  # a tie counts half
        pair_count = positives.sum() * negatives.sum()
        return {
            "residue_sn": sensitivity,
            "residue_sp": specificity,
            "residue_mcc": pooled.mcc,
            "residue_sw": sensitivity + specificity - 1,
            "residue_auc": _divide(positives @ negatives_below, pair_count),
        }

    return score
