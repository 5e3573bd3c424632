"""95% confidence intervals of metrics, from bootstrap resamples of the chains."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from respre_domain.evaluation.metrics import Scorer

RESAMPLE_COUNT = 1000
PERCENTILES = (2.5, 97.5)


class Estimate(NamedTuple):
    """A metric's value on a set of chains, with its confidence interval."""

    metric: str
    value: float
    low: float
    high: float


def bootstrap_estimates(
    scorer: Scorer,
    mask: Bool[np.ndarray, " chains"],
    resample_count: int = RESAMPLE_COUNT,
) -> Iterator[Estimate]:
    """Estimate each metric with a percentile bootstrap, from a fixed seed.

    Parameters
    ----------
    scorer : callable
        Returns the metrics for a weight on each chain.
    mask : ndarray
        The chains to include.
    resample_count : int
        The number of bootstrap resamples.

    Yields
    ------
    Estimate
        One for each metric that is not NaN on these chains.
    """
    count = int(mask.sum())
    rng = np.random.default_rng(0)
    draws = (rng.multinomial(count, mask / count) for _ in range(resample_count))
    samples = [scorer(weights.astype(float)) for weights in draws]
    for metric, value in scorer(mask.astype(float)).items():
        if not np.isnan(value):
            values = np.array([sample[metric] for sample in samples])
            defined = values[~np.isnan(values)]
            low, high = np.percentile(defined if len(defined) else value, PERCENTILES)
            yield Estimate(metric, value, float(low), float(high))


def make_difference_scorer(first: Scorer, second: Scorer) -> Scorer:
    """Return a scorer of `first` minus `second`, paired by using the same weights."""

    def score(weights: np.ndarray) -> Mapping[str, float]:
        minuends, subtrahends = first(weights), second(weights)
        return {name: minuends[name] - subtrahends[name] for name in minuends}

    return score
