"""The rows that `evaluate` reports: pooled, per chain, or paired between two runs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from respre_domain.core.domains import Domains
from respre_domain.core.errors import InputError
from respre_domain.evaluation.bootstrap import (
    RESAMPLE_COUNT,
    bootstrap_estimates,
    make_difference_scorer,
)
from respre_domain.evaluation.metrics import (
    Scorer,
    compute_chain_metrics,
    predict_length_baseline,
)
from respre_domain.evaluation.results import RunResults, load_runs
from respre_domain.evaluation.scorers import (
    TRACK_METRICS,
    TrackMetric,
    combine_scorers,
    make_contact_scorer,
    make_domain_scorer,
    make_reliability_scorer,
)
from respre_domain.formats.manifest import ManifestRow

logger = logging.getLogger(__name__)

#: The minimum and maximum chain length of each subset.
LENGTH_SUBSETS = {
    "length_to_400": (1, 400),
    "length_to_800": (401, 800),
    "length_over_800": (801, np.inf),
}


class Score(NamedTuple):
    """One metric on one subset of the chains."""

    subset: str
    chains: int
    metric: str
    value: float
    #: The 95% bootstrap interval.
    low: float
    high: float
    #: The value for halving every chain longer than 200 residues.
    baseline: float | None


class ScoreDifference(NamedTuple):
    """One metric of two runs, on the same subset of the chains."""

    subset: str
    chains: int
    metric: str
    value: float
    against: float
    #: `value` minus `against`, and its paired 95% bootstrap interval.
    difference: float
    low: float
    high: float


class ChainScore(NamedTuple):
    """One chain's true and predicted choppings, both numbered along its sequence."""

    id: str
    length: int
    scheme: str
    true: str
    #: Empty if the chain has no prediction.
    predicted: str
    true_domains: int
    predicted_domains: int
    matched_domains: int
    ndo: float
    dbd: float


class _ScoringTask(NamedTuple):
    """The chains on which domains, contacts or one track are scored."""

    chains: list[ManifestRow]
    #: One for each run.
    scorers: list[Scorer]
    baseline: Scorer | None = None


def build_score_rows(
    predictions: Path,
    reference: Path,
    saved: Path | None = None,
    *,
    subsets: bool = False,
    per_chain: bool = False,
    against: Path | None = None,
    skip_unanswered: bool = False,
    resample_count: int = RESAMPLE_COUNT,
) -> list[Score] | list[ChainScore] | list[ScoreDifference]:
    """Score one run against a reference, or compare two runs.

    Parameters
    ----------
    predictions : Path
        A result directory or a table of choppings.
    reference : Path
        A manifest, a result directory or a table of choppings.
    saved : Path, optional
        The directory of RR and JSON files, if it is not `predictions`.
    subsets : bool
        Whether to add the subsets by length and by scheme.
    per_chain : bool
        Whether to return a `ChainScore` for each chain instead of pooled scores.
    against : Path, optional
        A second run, for which `ScoreDifference` rows are returned.
    skip_unanswered : bool
        Whether to exclude the chains that a run has no prediction for. By default they
        are scored as wrong.
    resample_count : int
        The number of bootstrap resamples.

    Returns
    -------
    list of Score, ChainScore or ScoreDifference

    Raises
    ------
    InputError
        If a file is invalid, or no chain of the reference has a prediction.
    """
    if per_chain and against is not None:
        raise InputError("--per-chain and --against cannot be combined")
    paths = [predictions] if against is None else [predictions, against]
    chains, runs = load_runs(reference, paths, saved)
    if skip_unanswered:
        chains = [c for c in chains if all(c.id in run.answered_ids for run in runs)]

    rows: list[Score] | list[ChainScore] | list[ScoreDifference]
    if per_chain:
        labelled = _select_domain_chains(chains, runs)
        rows = [
            _score_chain(chain, runs[0].domains.get(chain.id)) for chain in labelled
        ]
    elif against is None:
        rows = list(_iterate_scores(chains, runs, subsets, resample_count))
    else:
        rows = list(_iterate_differences(chains, runs, subsets, resample_count))
    if not rows:
        raise InputError(
            f"{reference}: no row with a chopping or a structure has a prediction in "
            f"{' and '.join(map(str, paths))}, and no row with signal, membrane or "
            "labels has its track from --save json"
        )
    return rows


def _iterate_scores(
    chains: list[ManifestRow],
    runs: list[RunResults],
    subsets: bool,
    resample_count: int,
) -> Iterator[Score]:
    for task in _iterate_tasks(chains, runs):
        for name, mask in _iterate_subsets(task.chains, subsets):
            baseline = task.baseline(mask.astype(float)) if task.baseline else {}
            for estimate in bootstrap_estimates(task.scorers[0], mask, resample_count):
                baseline_value = baseline.get(estimate.metric)
                yield Score(name, int(mask.sum()), *estimate, baseline_value)


def _iterate_differences(
    chains: list[ManifestRow],
    runs: list[RunResults],
    subsets: bool,
    resample_count: int,
) -> Iterator[ScoreDifference]:
    for task in _iterate_tasks(chains, runs):
        scorer = make_difference_scorer(*task.scorers)
        for name, mask in _iterate_subsets(task.chains, subsets):
            first, second = (score(mask.astype(float)) for score in task.scorers)
            for metric, *estimate in bootstrap_estimates(scorer, mask, resample_count):
                values = first[metric], second[metric], *estimate
                yield ScoreDifference(name, int(mask.sum()), metric, *values)


def _score_chain(chain: ManifestRow, predicted: Domains | None) -> ChainScore:
    assert chain.domains is not None
    metrics = compute_chain_metrics([chain.domains], [predicted])
    return ChainScore(
        id=chain.id,
        length=chain.domains.length,
        scheme=chain.scheme,
        true=str(chain.domains),
        predicted="" if predicted is None else str(predicted),
        true_domains=len(chain.domains),
        predicted_domains=int(metrics["predicted_domains"][0]),
        matched_domains=int(metrics["matched_domains"][0]),
        ndo=float(metrics["ndo"][0]),
        dbd=float(metrics["dbd"][0]),
    )


def _select_chains(
    labelled: list[ManifestRow],
    runs: Sequence[RunResults],
    has_output: Callable[[RunResults, ManifestRow], bool],
    output_name: str,
) -> list[ManifestRow]:
    """Select the chains on which one type of output is scored.

    A chain that a run did not answer is kept, and will be scored as wrong. One that it
    answered without saving this output is excluded. If a run has this output for no
    chain, none is selected.
    """
    selected = [
        chain
        for chain in labelled
        if all(
            has_output(run, chain) or chain.id not in run.answered_ids for run in runs
        )
    ]
    if not all(any(has_output(run, chain) for chain in selected) for run in runs):
        return []
    if excluded_count := len(labelled) - len(selected):
        message = "Excluding %d of %d chains, which were answered without a saved %s"
        logger.warning(message, excluded_count, len(labelled), output_name)
    unanswered_count = sum(
        any(chain.id not in run.answered_ids for run in runs) for chain in selected
    )
    if unanswered_count:
        message = (
            "%d of %d chains have no predicted %s and are scored as wrong; "
            "--skip-unanswered excludes them"
        )
        logger.warning(message, unanswered_count, len(selected), output_name)
    return selected


def _select_domain_chains(
    chains: Sequence[ManifestRow], runs: Sequence[RunResults]
) -> list[ManifestRow]:
    labelled = [chain for chain in chains if chain.domains is not None]
    return _select_chains(
        labelled, runs, lambda run, chain: chain.id in run.domains, "chopping"
    )


def _iterate_tasks(
    chains: Sequence[ManifestRow], runs: Sequence[RunResults]
) -> Iterator[_ScoringTask]:
    if selected := _select_domain_chains(chains, runs):
        yield _make_domain_task(selected, runs)
    if selected := _select_chains(
        [chain for chain in chains if chain.structure],
        runs,
        lambda run, chain: chain.id in run.contact_paths,
        "contact map",
    ):
        paths = ([run.contact_paths.get(c.id) for c in selected] for run in runs)
        yield _ScoringTask(selected, [make_contact_scorer(selected, p) for p in paths])
    for metric in TRACK_METRICS:
        if task := _make_track_task(chains, runs, metric):
            yield task


def _make_domain_task(
    chains: list[ManifestRow], runs: Sequence[RunResults]
) -> _ScoringTask:
    true = [chain.domains for chain in chains if chain.domains is not None]
    scorers = []
    for run in runs:
        predicted = [run.domains.get(chain.id) for chain in chains]
        records = [run.records.get(chain.id) for chain in chains]
        domain_scorer = make_domain_scorer(true, predicted, records)
        reliability_scorer = make_reliability_scorer(chains, records)
        scorers.append(combine_scorers(domain_scorer, reliability_scorer))
    baselines = [predict_length_baseline(domains.length) for domains in true]
    baseline_scorer = make_domain_scorer(true, baselines, [None] * len(true))
    return _ScoringTask(chains, scorers, baseline_scorer)


def _make_track_task(
    chains: Sequence[ManifestRow], runs: Sequence[RunResults], metric: TrackMetric
) -> _ScoringTask | None:
    def has_track(run: RunResults, chain: ManifestRow) -> bool:
        record = run.records.get(chain.id)
        if record is None or record.sequence != chain.sequence:
            return False
        return metric.track in record.scores

    labelled = [chain for chain in chains if getattr(chain, metric.column) is not None]
    selected = _select_chains(labelled, runs, has_track, f"{metric.track} track")
    if not selected:
        return None
    scorers = []
    for run in runs:
        records = (run.records.get(chain.id) for chain in selected)
        tracks = [record.scores if record else None for record in records]
        scorers.append(metric.make_scorer(selected, tracks))
    return _ScoringTask(selected, scorers)


def _iterate_subsets(
    chains: Sequence[ManifestRow], by_length_and_scheme: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the mask of each non-empty subset of `chains`."""
    yield "all", np.ones(len(chains), bool)
    if (is_unseen := np.array([chain.unseen for chain in chains])).any():
        yield "unseen", is_unseen
    if not by_length_and_scheme:
        return
    lengths = np.array([len(chain.sequence) for chain in chains])
    schemes = np.array([chain.scheme for chain in chains])
    masks = {
        name: (minimum <= lengths) & (lengths <= maximum)
        for name, (minimum, maximum) in LENGTH_SUBSETS.items()
    }
    for scheme in sorted(set(schemes.tolist()) - {""}):
        masks[f"scheme_{scheme}"] = schemes == scheme
    for name, mask in masks.items():
        if mask.any() and not mask.all():
            yield name, mask
