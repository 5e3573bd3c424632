"""Scorers of one run's domains, confidences, contacts and tracks.

Each takes None for a chain that the run did not answer, and scores it as wrong.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_cdt

from respre_domain.core.domains import Domains, Segment
from respre_domain.core.errors import InputError
from respre_domain.core.target import get_contact_coordinates
from respre_domain.core.tracks import (
    DISORDER,
    MEMBRANE,
    SIGNAL_PEPTIDE,
    Scores,
    find_membrane_segments,
    find_signal_peptides,
)
from respre_domain.evaluation.metrics import (
    ConfusionMatrix,
    Scorer,
    aggregate_metrics,
    compute_chain_metrics,
    get_boundary_mask,
    make_residue_scorer,
    match_domains,
)
from respre_domain.evaluation.reliability import (
    compute_confidence_metrics,
    compute_interval_metrics,
    count_interval_hits,
)
from respre_domain.formats.json_record import SavedPrediction
from respre_domain.formats.manifest import ManifestRow
from respre_domain.formats.readers.contacts import read_rr
from respre_domain.formats.text import prefix_errors

#: Without saved calls, residues closer than this to a predicted segment's end are
#: called boundaries.
BOUNDARY_RADIUS = 10


def combine_scorers(first: Scorer, second: Scorer) -> Scorer:
    """Return a scorer of the metrics of both `first` and `second`."""
    return lambda weights: {**first(weights), **second(weights)}


def make_domain_scorer(
    true: Sequence[Domains],
    predicted: Sequence[Domains | None],
    records: Sequence[SavedPrediction | None],
) -> Scorer:
    """Make a scorer of choppings, including the `residue_*` metrics.

    Parameters
    ----------
    true, predicted : sequence of Domains
        One partition for each chain.
    records : sequence of SavedPrediction or None
        Each chain's saved JSON file, which may hold DomHR's boundary calls.

    Returns
    -------
    Scorer
    """
    masks = [get_boundary_mask(domains) for domains in true]
    boundaries = map(_get_boundary_calls, masks, predicted, records, strict=True)
    calls, scores = zip(*boundaries, strict=True)
    return combine_scorers(
        partial(aggregate_metrics, compute_chain_metrics(true, predicted)),
        make_residue_scorer(masks, calls, scores),
    )


def _get_boundary_calls(
    true_mask: np.ndarray, domains: Domains | None, record: SavedPrediction | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each residue's boundary call and score, from `record` if it has them."""
    if domains is None:
        return ~true_mask, 1.0 - true_mask
    if record is not None and "boundary_call" in (scores := record.scores):
        if (length := len(scores["boundary"])) != domains.length:
            raise InputError(
                f"{record.path}: has {length} residues, "
                f"but the manifest's chain has {domains.length}"
            )
        return scores["boundary_call"] > 0, scores["boundary"]
    distances = distance_transform_cdt(~get_boundary_mask(domains))
    return distances < BOUNDARY_RADIUS, 1 / (1 + distances)


def make_reliability_scorer(
    chains: Sequence[ManifestRow], records: Sequence[SavedPrediction | None]
) -> Scorer:
    """Make a scorer of domain confidences and boundary intervals.

    Parameters
    ----------
    chains : sequence of ManifestRow
        The reference chains, with their domains.
    records : sequence of SavedPrediction or None
        Each chain's saved JSON file. A chain without one contributes nothing.

    Returns
    -------
    Scorer
    """
    confidences: list[float] = []
    matches: list[bool] = []
    chain_indices: list[int] = []
    counts = np.zeros((len(chains), 3))
    for index, (chain, record) in enumerate(zip(chains, records, strict=True)):
        if not record or not (record.domain_confidences or record.boundary_intervals):
            continue
        true, predicted = _map_true_domains(chain, record), record.domains
        counts[index] = count_interval_hits(true, predicted, record.boundary_intervals)
        if record.domain_confidences:
            confidences += record.domain_confidences
            matches += match_domains(true, predicted).tolist()
            chain_indices += [index] * len(predicted)
    domain_values = np.array(confidences, float), np.array(matches, bool)
    indices = np.array(chain_indices, int)
    return combine_scorers(
        lambda weights: compute_confidence_metrics(*domain_values, weights[indices]),
        partial(compute_interval_metrics, counts),
    )


def _map_true_domains(chain: ManifestRow, record: SavedPrediction) -> Domains:
    """Map the true domains to the record's sequence, which may be a structure's."""
    assert chain.domains is not None
    if record.sequence in (chain.sequence, "X" * len(chain.sequence)):
        return chain.domains
    if chain.structure is not None:
        matched_chain = chain.read_chain(plddt=False)
        if matched_chain.observed == record.sequence:
            return matched_chain.map_domains(chain.domains)
    raise InputError(f"{record.path}: its sequence is not the manifest's")


def make_contact_scorer(
    chains: Sequence[ManifestRow], paths: Sequence[Path | None]
) -> Scorer:
    """Make a scorer of mean contact precision.

    Parameters
    ----------
    chains : sequence of ManifestRow
        The reference chains, with their structures.
    paths : sequence of Path or None
        Each chain's RR file.

    Returns
    -------
    Scorer
        Each metric is averaged over the chains that have pairs in its range.
    """
    rows = list(map(_compute_contact_metrics, chains, paths, strict=True))
    names = list(dict.fromkeys(name for row in rows for name in row))
    values = np.array([[row.get(name, 0.0) for name in names] for row in rows])
    is_defined = np.array([[name in row for name in names] for row in rows])

    def score(weights: np.ndarray) -> dict[str, float]:
        with np.errstate(invalid="ignore"):
            means = (weights @ values) / (weights @ is_defined)
        return dict(zip(names, means.tolist(), strict=True))

    return score


def _compute_contact_metrics(chain: ManifestRow, path: Path | None) -> dict[str, float]:
    # Imported here, so that scoring domains alone does not import torch.
    import torch

    from respre_domain.evaluation.contacts import compute_contact_precision
    from respre_domain.features.geometry import compute_distances

    points = torch.from_numpy(get_contact_coordinates(chain.read_coordinates()))
    distances = compute_distances(points)
    if path is None:
        names = compute_contact_precision(distances, distances)
        return {f"contact_{name}": 0.0 for name in names}
    with prefix_errors(path):
        sequence, contacts = read_rr(path)
        padding = len(chain.sequence) - len(sequence)
        is_unknown_sequence = not sequence.strip("X") and padding >= 0
        if sequence != chain.sequence and not is_unknown_sequence:
            raise InputError("its sequence is not the manifest's")
    scores = torch.from_numpy(np.pad(contacts, (0, padding)))
    precisions = compute_contact_precision(scores, distances)
    return {f"contact_{name}": float(value) for name, value in precisions.items()}


def _make_presence_scorer(
    column: str,
    find_segments: Callable[[Scores], list[Segment]],
    chains: Sequence[ManifestRow],
    tracks: Sequence[Scores | None],
) -> Scorer:
    """Make a scorer of the MCC of predicting that a chain has any such segment."""
    labels = np.array([bool(getattr(chain, column)) for chain in chains], float)
    calls = 1 - labels
    for index, scores in enumerate(tracks):
        if scores is not None:
            calls[index] = bool(find_segments(scores))
    return lambda weights: {
        f"{column}_mcc": ConfusionMatrix.from_calls(labels, calls, weights).mcc
    }


def _make_disorder_scorer(
    chains: Sequence[ManifestRow], tracks: Sequence[Scores | None]
) -> Scorer:
    """Make a scorer of the AUC over all residues that have a disorder label."""
    labels, probabilities = [], []
    for chain, scores in zip(chains, tracks, strict=True):
        characters = np.array(list(chain.labels or ""))
        is_known, is_disordered = characters != "-", characters == "1"
        predicted = 1.0 - is_disordered if scores is None else scores[DISORDER]
        labels.append(is_disordered[is_known])
        probabilities.append(predicted[is_known])
    calls = [values > 0.5 for values in probabilities]
    scorer = make_residue_scorer(labels, calls, probabilities)
    return lambda weights: {"disorder_auc": scorer(weights)["residue_auc"]}


class TrackMetric(NamedTuple):
    """How one per-residue track is scored."""

    #: Its key in a record's scores.
    track: str
    #: The manifest column, and the field of `ManifestRow`, that holds its labels.
    column: str
    make_scorer: Callable[[Sequence[ManifestRow], Sequence[Scores | None]], Scorer]


_make_signal_scorer = partial(_make_presence_scorer, "signal", find_signal_peptides)
_make_membrane_scorer = partial(
    _make_presence_scorer, "membrane", find_membrane_segments
)

TRACK_METRICS = (
    TrackMetric(SIGNAL_PEPTIDE, "signal", _make_signal_scorer),
    TrackMetric(MEMBRANE, "membrane", _make_membrane_scorer),
    TrackMetric(DISORDER, "labels", _make_disorder_scorer),
)
