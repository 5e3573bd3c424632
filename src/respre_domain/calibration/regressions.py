"""Fitting the regressions of an entry: confidences, and the boundaries' intervals.

Each is cross-validated by cluster, and kept only if it beats a simpler model.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import linprog
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from respre_domain.calibration.examples import CalibrationExample
from respre_domain.calibration.objective import balance_classes
from respre_domain.calibration.search import FOLD_COUNT, assign_folds
from respre_domain.evaluation.metrics import is_correct, match_domains
from respre_domain.evaluation.reliability import (
    compute_boundary_errors,
    compute_confidence_metrics,
    compute_interval_metrics,
    count_interval_hits,
)
from respre_domain.inference.metadata import (
    CalibrationEntry,
    ConfidenceModel,
    IntervalModel,
    LinearModel,
)
from respre_domain.methods.result import MethodResult

#: The minimum number of correct predictions, and of wrong ones, for a confidence.
MIN_PER_OUTCOME = 5
#: The minimum number of boundaries inside chains for intervals.
MIN_BOUNDARIES = 50
#: The fraction of intervals that are to contain the true boundary.
COVERAGE = 0.8
#: Fewer full-length proteins than this, or fewer constructs, get under half the weight.
MIN_PER_SOURCE = 50
#: The edges of the confidence bins in which reliability is reported.
RELIABILITY_EDGES = (0.0, 0.6, 0.9, 1.0)
MAX_ITERATIONS = 1000

Scores = dict[str, float]


class _Samples(NamedTuple):
    """The training data of a regression: chains, domains or boundaries."""

    features: Sequence[Mapping[str, float]]
    targets: Float[np.ndarray, " samples"]
    weights: Float[np.ndarray, " samples"]
    #: The index of each sample's chain.
    chains: Int[np.ndarray, " samples"]

    def select(self, mask: Bool[np.ndarray, " samples"]) -> "_Samples":
        features = [self.features[index] for index in np.flatnonzero(mask).tolist()]
        return _Samples(features, *(column[mask] for column in self[1:]))

    def build_matrix(self) -> Float[np.ndarray, "samples features"]:
        names = list(self.features[0])
        return np.array([[row[n] for n in names] for row in self.features], float)

    def evaluate(self, models: Sequence[LinearModel]) -> Float[np.ndarray, " samples"]:
        """Return each sample's linear predictor under the model of its chain."""
        pairs = zip(self.chains, self.features, strict=True)
        return np.array([models[chain].evaluate(row) for chain, row in pairs])


def round_scores(scores: Mapping[str, float]) -> Scores:
    """Return the finite `scores`, rounded as `model.json` stores them."""
    return {name: round(float(v), 4) for name, v in scores.items() if math.isfinite(v)}


def fit_regressions(
    examples: Sequence[CalibrationExample],
    results: Sequence[MethodResult],
    baseline: CalibrationEntry | None = None,
    baseline_only: bool = False,
) -> tuple[dict[str, Any], Scores]:
    """Fit the chain's confidence, the domains' confidence and the intervals.

    Parameters
    ----------
    examples : sequence of CalibrationExample
        The chains.
    results : sequence of MethodResult
        A method's result for each.
    baseline : CalibrationEntry, optional
        An entry with the same features. Each of its regressions is kept unless a new
        fit has a lower held-out loss, by at least one standard error.
    baseline_only : bool
        Only score the baseline's regressions, and fit none.

    Returns
    -------
    dict of str to LinearModel or None
        By field of `CalibrationEntry`. None where there is too little data.
    dict of str to float
        Their scores on held-out clusters.
    """
    fit_functions: dict[str, Callable[..., tuple[Any, Scores]]] = {
        "confidence": fit_chain_confidence,
        "domain_confidence": fit_domain_confidence,
        "intervals": fit_intervals,
    }
    models: dict[str, Any] = {}
    scores: Scores = {}
    for name, fit in fit_functions.items():
        fallback = getattr(baseline, name) if baseline else None
        models[name], model_scores = fit(examples, results, fallback, not baseline_only)
        scores |= model_scores
    return models, scores


def fit_chain_confidence(
    examples: Sequence[CalibrationExample],
    results: Sequence[MethodResult],
    baseline: ConfidenceModel | None = None,
    refit: bool = True,
) -> tuple[ConfidenceModel | None, Scores]:
    """Regress whether each chain's prediction is correct on its features.

    Parameters
    ----------
    examples, results : sequence
        The chains, and a method's result for each. They are weighted so that a third
        is multi-domain, and by `compute_source_weights`.
    baseline : ConfidenceModel, optional
        A model to keep unless the new one is better.
    refit : bool
        If False, only score `baseline`.

    Returns
    -------
    ConfidenceModel or None
        None if almost no prediction is correct, or almost none is wrong. It has no
        coefficients if the regression has no lower Brier score than a constant.
    dict of str to float
        The held-out Brier score, and the reliability in three bins.
    """
    pairs = zip(examples, results, strict=True)
    correct = np.array([is_correct(e.truth, r.domains) for e, r in pairs], float)
    weights = balance_classes(examples, compute_source_weights(examples))
    features = [result.features for result in results]
    samples = _Samples(features, correct, weights, np.arange(len(examples)))
    model, predicted = _fit_confidence(examples, samples, baseline, refit)
    if predicted is None:
        return model, {}

    accuracy = np.average(correct, weights=weights)
    scores = {
        "brier": np.average((predicted - correct) ** 2, weights=weights),
        "brier_of_a_constant": accuracy * (1 - accuracy),
    }
    bins = np.digitize(predicted, RELIABILITY_EDGES[1:-1])
    for index in np.unique(bins):
        in_bin, name = weights * (bins == index), f"from_{RELIABILITY_EDGES[index]}"
        scores[f"said_{name}"] = np.average(predicted, weights=in_bin)
        scores[f"right_{name}"] = np.average(correct, weights=in_bin)
    return model, scores


def fit_domain_confidence(
    examples: Sequence[CalibrationExample],
    results: Sequence[MethodResult],
    baseline: ConfidenceModel | None = None,
    refit: bool = True,
) -> tuple[ConfidenceModel | None, Scores]:
    """Regress whether each predicted domain matches a true one on its features.

    Parameters
    ----------
    examples, results, baseline, refit
        As for `fit_chain_confidence`, but weighted only by `compute_source_weights`.

    Returns
    -------
    ConfidenceModel or None
        As for `fit_chain_confidence`; None also if the results lack domain features.
    dict of str to float
        The held-out calibration error, and the fraction of confident domains.
    """
    by_chain = [result.get_domain_features() for result in results]
    features = [row for rows in by_chain for row in rows]
    if not features:
        return None, {}
    chains = np.repeat(np.arange(len(results)), [len(rows) for rows in by_chain])
    pairs = zip(examples, results, strict=True)
    matched = np.concatenate([match_domains(e.truth, r.domains) for e, r in pairs])
    weights = compute_source_weights(examples)[chains]
    samples = _Samples(features, matched.astype(float), weights, chains)
    model, predicted = _fit_confidence(examples, samples, baseline, refit)
    if predicted is None:
        return model, {}
    return model, {
        prefix + name: value
        for prefix, mask in _iterate_sources(examples)
        for name, value in compute_confidence_metrics(
            predicted, matched, mask[chains]
        ).items()
    }


def fit_intervals(
    examples: Sequence[CalibrationExample],
    results: Sequence[MethodResult],
    baseline: IntervalModel | None = None,
    refit: bool = True,
) -> tuple[IntervalModel | None, Scores]:
    """Regress the `COVERAGE` quantile of log(1 + a boundary's error) on its features.

    Parameters
    ----------
    examples, results, baseline, refit
        As for `fit_domain_confidence`. Chains without a true domain are ignored.

    Returns
    -------
    IntervalModel or None
        None if the results lack boundary features, or have too few boundaries.
    dict of str to float
        The held-out coverage and mean width.
    """
    by_chain = [result.get_boundary_features() for result in results]
    boundaries = [
        (chain, position, error)
        for chain, (example, result) in enumerate(zip(examples, results, strict=True))
        for position, error in compute_boundary_errors(
            example.truth, result.domains
        ).items()
        if position in by_chain[chain]
    ]
    if not boundaries:
        return None, {}
    chains, _, errors = np.array(boundaries).T
    features = [by_chain[chain][position] for chain, position, _ in boundaries]
    weights = compute_source_weights(examples)[chains]
    samples = _Samples(features, np.log1p(errors), weights, chains)
    interior_count = sum(0 < p < examples[c].truth.length for c, p, _ in boundaries)
    fit = _fit_quantile if refit and interior_count >= MIN_BOUNDARIES else None
    model, held_out = _select_model(
        examples, samples, fit, _compute_pinball_loss, baseline
    )
    if not held_out:
        return model, {}
    counts = [
        count_interval_hits(e.truth, r.domains, chain_model(rows, e.truth.length))
        for e, r, chain_model, rows in zip(
            examples, results, held_out, by_chain, strict=True
        )
    ]
    return model, {
        prefix + name: value
        for prefix, mask in _iterate_sources(examples)
        for name, value in compute_interval_metrics(counts, mask).items()
    }


def compute_source_weights(
    examples: Sequence[CalibrationExample],
) -> Float[np.ndarray, " chains"]:
    """Weight `examples` so that full-length proteins total as much as constructs."""
    is_whole = np.array([example.whole for example in examples])
    sizes = np.where(is_whole, is_whole.sum(), (~is_whole).sum())
    weights = 1 / np.maximum(sizes, MIN_PER_SOURCE)
    return weights / weights.mean()


def _iterate_sources(
    examples: Sequence[CalibrationExample],
) -> Iterator[tuple[str, Float[np.ndarray, " chains"]]]:
    """Yield each group of chains that is scored: its prefix, and its mask."""
    yield "", np.ones(len(examples))
    is_whole = np.array([example.whole for example in examples], float)
    if is_whole.any() and not is_whole.all():
        yield "whole_", is_whole
        yield "construct_", 1 - is_whole


def _select_model[Model: LinearModel](
    examples: Sequence[CalibrationExample],
    samples: _Samples,
    fit: Callable[[_Samples], Model | None] | None,
    compute_loss: Callable[[np.ndarray, np.ndarray], np.ndarray],
    baseline: Model | None,
) -> tuple[Model | None, list[Model]]:
    """Return a new fit or `baseline`, and the model that scores each chain.

    The list is empty if there are too few clusters for cross-validation.
    """
    held_out = _cross_validate(examples, samples, fit) if fit else []
    if baseline is not None:
        baselines = [baseline] * len(examples)
        if not held_out:
            return baseline, baselines
        old, new = (
            compute_loss(samples.evaluate(models), samples.targets)
            for models in (baselines, held_out)
        )
        gains = np.bincount(samples.chains, samples.weights * (old - new))
        if gains.mean() <= gains.std() / math.sqrt(len(gains)):
            return baseline, baselines
    return fit(samples) if fit else None, held_out


def _cross_validate[Model](
    examples: Sequence[CalibrationExample],
    samples: _Samples,
    fit: Callable[[_Samples], Model | None],
) -> list[Model]:
    """Return for each chain a model fitted without its fold, or [] if one fails."""
    if (folds := assign_folds(examples)) is None:
        return []
    models = []
    for fold in range(FOLD_COUNT):
        training = samples.select(folds[samples.chains] != fold)
        if not training.features or (model := fit(training)) is None:
            return []
        models.append(model)
    return [models[fold] for fold in folds]


def _fit_confidence(
    examples: Sequence[CalibrationExample],
    samples: _Samples,
    baseline: ConfidenceModel | None,
    refit: bool,
) -> tuple[ConfidenceModel | None, Float[np.ndarray, " samples"] | None]:
    """Return the model, and each sample's held-out probability if there is one."""
    targets, weights = samples.targets, samples.weights
    has_data = min(targets.sum(), (1 - targets).sum()) >= MIN_PER_OUTCOME
    fit = _fit_logistic if refit and has_data else None
    model, held_out = _select_model(
        examples, samples, fit, _compute_brier_loss, baseline
    )
    if not held_out:
        return model, None
    logits = samples.evaluate(held_out)
    rate = np.average(targets, weights=weights)
    brier = np.average(_compute_brier_loss(logits, targets), weights=weights)
    if fit and brier >= rate * (1 - rate):
        constant = ConfidenceModel(intercept=round(logit(rate), 4), coefficients={})
        return constant, np.full(len(targets), rate)
    return model, expit(logits)


def _compute_brier_loss(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return (expit(logits) - targets) ** 2


def _compute_pinball_loss(quantiles: np.ndarray, targets: np.ndarray) -> np.ndarray:
    residuals = targets - quantiles.clip(min=0)
    return np.maximum(COVERAGE * residuals, (COVERAGE - 1) * residuals)


def _fit_logistic(samples: _Samples) -> ConfidenceModel | None:
    if len(set(samples.targets)) < 2:
        return None
    regression = LogisticRegression(max_iter=MAX_ITERATIONS)
    regression.fit(samples.build_matrix(), samples.targets, samples.weights)
    slopes = dict(zip(samples.features[0], regression.coef_[0], strict=True))
    intercept = round(regression.intercept_[0], 4)
    return ConfidenceModel(intercept=intercept, coefficients=round_scores(slopes))


def _fit_quantile(samples: _Samples) -> IntervalModel:
    intercept, *values = solve_quantile_regression(
        samples.build_matrix(), samples.targets, samples.weights, COVERAGE
    )
    slopes = round_scores(dict(zip(samples.features[0], values, strict=True)))
    return IntervalModel(intercept=round(intercept, 4), coefficients=slopes)


def solve_quantile_regression(
    features: Float[np.ndarray, "samples features"],
    targets: Float[np.ndarray, " samples"],
    weights: Float[np.ndarray, " samples"],
    quantile: float,
) -> Float[np.ndarray, " features+1"]:
    """Fit a weighted linear quantile regression.

    It solves the dual linear programme, which has one constraint per coefficient
    rather than one per sample.

    Parameters
    ----------
    features, targets, weights : ndarray
        The inputs, value and weight of each sample.
    quantile : float
        The fraction of the weight that is to lie under the fitted plane.

    Returns
    -------
    ndarray
        The intercept, then the slopes.
    """
    design = np.column_stack([np.ones(len(targets)), features])
    bounds = np.outer(weights, [quantile - 1, quantile])
    zeros = np.zeros(design.shape[1])
    return -linprog(-targets, A_eq=design.T, b_eq=zeros, bounds=bounds).eqlin.marginals
