"""The objective that settings are fitted to, evaluated on all available CPU cores."""

import gc
import multiprocessing
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from respre_domain.calibration.examples import CalibrationExample, predict_examples
from respre_domain.core.domains import Domains
from respre_domain.core.options import Method, Scheme
from respre_domain.evaluation.metrics import (
    ChainMetrics,
    aggregate_metrics,
    compute_chain_metrics,
)

#: The objective is the sum of these metrics, with these weights.
OBJECTIVE_TERMS = {"mcc": 1.0, "ndo": 1.5, "dbd": 0.5, "discontinuous_recall": 0.1}
#: These are added if any chain has no domain, which marks full-length proteins, or if
#: none has several, which leaves the other terms undefined.
FULL_LENGTH_TERMS = {"domain_f1": 1.5, "null_recall": 0.25}
#: The total weight of the multi-domain chains.
MULTI_DOMAIN_WEIGHT = 1 / 3
#: The minimum number of chains for each worker process.
MIN_CHAINS_PER_WORKER = 25

#: Where schemes are mixed, the weight of SCOP's chains, by whether they are
#: multi-domain. Few of those have SCOP labels.
_SCOP_WEIGHT = {True: 0.3, False: 0.5}
#: A group of fewer chains than this gets proportionally less than its weight.
_MIN_GROUP_SIZE = 15

#: Returns the domains that some settings give for the examples at some indices.
DomainPredictor = Callable[[Any, Sequence[int]], list[Domains]]


def balance_classes(
    examples: Sequence[CalibrationExample], weights: Float[np.ndarray, " chains"]
) -> Float[np.ndarray, " chains"]:
    """Rescale the `weights` of `examples` to a mean of 1, a third on multi-domain."""
    is_multi = np.array([len(example.truth) > 1 for example in examples])
    totals = np.where(is_multi, weights[is_multi].sum(), weights[~is_multi].sum())
    fractions = np.where(is_multi, MULTI_DOMAIN_WEIGHT, 1 - MULTI_DOMAIN_WEIGHT)
    balanced = weights * fractions / totals
    return balanced / balanced.mean()


def compute_chain_weights(
    examples: Sequence[CalibrationExample],
) -> Float[np.ndarray, " chains"]:
    """Return weights for `examples` that balance the classes and the two schemes."""
    groups = [(len(e.truth) > 1, e.scheme == Scheme.SCOP) for e in examples]
    sizes = Counter(groups)
    weights = []
    for is_multi, is_scop in groups:
        weight = _SCOP_WEIGHT[is_multi] if is_scop else 1 - _SCOP_WEIGHT[is_multi]
        weights.append(weight / max(sizes[is_multi, is_scop], _MIN_GROUP_SIZE))
    return balance_classes(examples, np.array(weights))


def score_metrics(
    metrics: ChainMetrics,
    weights: Float[np.ndarray, " chains"],
    terms: Mapping[str, float] = OBJECTIVE_TERMS,
) -> float:
    """Return the weighted sum `terms` of `metrics`, under `weights` on the chains."""
    counts = metrics["true_domains"]
    are_constructs = counts.all() and (counts > 1).any()
    terms = terms if are_constructs else {**terms, **FULL_LENGTH_TERMS}
    scores = aggregate_metrics(metrics, weights)
    return float(np.nansum([weight * scores[name] for name, weight in terms.items()]))


def compute_objective(
    examples: Sequence[CalibrationExample],
    predicted: Sequence[Domains],
    weights: Float[np.ndarray, " chains"] | None = None,
) -> float:
    """Score predictions by the calibration objective.

    Parameters
    ----------
    examples : sequence of CalibrationExample
        The chains, with their true domains.
    predicted : sequence of Domains
        The prediction for each.
    weights : ndarray, optional
        Each chain's weight. By default, from `compute_chain_weights`.

    Returns
    -------
    float
        Higher is better.
    """
    metrics = compute_chain_metrics([example.truth for example in examples], predicted)
    weights = compute_chain_weights(examples) if weights is None else weights
    return score_metrics(metrics, weights)


def make_objective(
    method: Method,
    examples: Sequence[CalibrationExample],
    terms: Mapping[str, float] = OBJECTIVE_TERMS,
) -> Callable[[Any], float]:
    """Return `score_metrics` of `method` on `examples`, as a function of settings.

    `terms` maps each metric's name to its weight in the objective.
    """
    evaluate = make_method_evaluator(method, examples)
    weights = compute_chain_weights(examples)
    return lambda settings: score_metrics(evaluate(settings), weights, terms)


def make_method_evaluator(
    method: Method, examples: Sequence[CalibrationExample]
) -> Callable[[Any], ChainMetrics]:
    """Return `make_evaluator` for running `method` on `examples`."""

    def predict(settings: Any, indices: Sequence[int]) -> list[Domains]:
        results = predict_examples(method, [examples[i] for i in indices], settings)
        return [result.domains for result in results]

    return make_evaluator([example.truth for example in examples], predict)


def make_evaluator(
    truths: Sequence[Domains], predict: DomainPredictor
) -> Callable[[Any], ChainMetrics]:
    """Make a cached function from settings to per-chain metrics.

    On Linux, the chains are divided among `torch.get_num_threads()` forked processes,
    which inherit the examples without a copy. They exit when the function is released.

    Parameters
    ----------
    truths : sequence of Domains
        Each chain's true domains.
    predict : callable
        Takes settings and chain indices, and returns those chains' domains. It must
        use only the CPU.

    Returns
    -------
    callable
        Takes hashable settings, and returns the metrics in the order of `truths`.
    """

    def evaluate_shard(settings: Any, indices: Sequence[int]) -> ChainMetrics:
        predicted = predict(settings, indices)
        return compute_chain_metrics([truths[i] for i in indices], predicted)

    count = len(truths)
    worker_count = min(torch.get_num_threads(), count // MIN_CHAINS_PER_WORKER)
    if worker_count < 2 or sys.platform != "linux":
        return cache(lambda settings: evaluate_shard(settings, range(count)))

    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(worker_count, context, _start_worker, (evaluate_shard,))
    shards = [range(start, count, worker_count) for start in range(worker_count)]
    order = np.argsort(np.concatenate(shards))

    @cache
    def evaluate(settings: Any) -> ChainMetrics:
        parts = list(pool.map(_run_worker, [settings] * worker_count, shards))
        return {
            name: np.concatenate([part[name] for part in parts])[order]
            for name in parts[0]
        }

    return evaluate


#: In a worker process, the function that it evaluates.
_worker_function: Callable[..., ChainMetrics]


def _start_worker(function: Callable[..., ChainMetrics]) -> None:
    global _worker_function
    _worker_function = function
    torch.set_num_threads(1)
    # Collecting an inherited CUDA tensor would abort a forked process.
    gc.freeze()


def _run_worker(settings: Any, indices: Sequence[int]) -> ChainMetrics:
    return _worker_function(settings, indices)
