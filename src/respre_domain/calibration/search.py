"""Grid searches over a method's settings, and cross-validation to choose among them."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from sklearn.model_selection import GroupKFold

from respre_domain.calibration.examples import CalibrationExample
from respre_domain.calibration.objective import (
    compute_chain_weights,
    score_metrics,
)
from respre_domain.evaluation.metrics import ChainMetrics

logger = logging.getLogger(__name__)

#: The ascending values of each field of the settings. An `OpenRange` is extended.
Grid = Mapping[str, Sequence[float]]

#: The minimum gain of a move, so that a search does not fit single chains.
MIN_GAIN = 0.002
#: The maximum number of grid positions in one move.
MAX_STEP = 2
#: The minimum held-out gain for which a search with more fields is preferred.
MIN_HELD_OUT_GAIN = 0.01
FOLD_COUNT = 5
#: Repeats of the grouped split, averaged to reduce variance.
REPEAT_COUNT = 5


def make_range(start: float, stop: float, step: float) -> list[float]:
    """Return the values from `start` to `stop` inclusive, `step` apart."""
    return np.arange(start, stop + step / 2, step).round(4).tolist()


class OpenRange(list[float]):
    """The grid of an unbounded setting, which a search extends at its outermost step.

    Parameters
    ----------
    values : sequence of float
        The initial values, ascending. There is no upper bound.
    lowest : float, optional
        The lower bound. By default, the first value.
    """

    def __init__(self, values: Sequence[float], lowest: float | None = None) -> None:
        super().__init__(values)
        self.lowest = values[0] if lowest is None else lowest


def _extend_range(values: Sequence[float], value: float) -> Sequence[float]:
    """Extend an open range until `value` is in its interior."""
    if not isinstance(values, OpenRange) or math.isinf(value):
        return values
    extended = list(values)
    while extended[-1] <= value:
        extended.append(round(2 * extended[-1] - extended[-2], 4))
    while extended[0] >= value and extended[0] > values.lowest:
        extended.insert(0, max(round(2 * extended[0] - extended[1], 4), values.lowest))
    return extended


def _extend_grid(grid: Grid, settings: Any) -> Grid:
    return {name: _extend_range(grid[name], getattr(settings, name)) for name in grid}


def run_grid_search[Settings](
    initial: Settings, grid: Grid, objective: Callable[[Settings], float]
) -> Settings:
    """Try every combination in a grid, for fields that only improve jointly.

    Parameters
    ----------
    initial : frozen dataclass
        Supplies the fields that are not in `grid`.
    grid : mapping of str to sequence
        The fields to search. Open ranges are extended while that gains `MIN_GAIN`.
    objective : callable
        The function to maximise. It is called once for each distinct settings.

    Returns
    -------
    frozen dataclass
        The best settings.
    """
    score = cache(objective)
    template: Any = initial

    def find_best(ranges: Grid) -> Any:
        points = (dict(zip(ranges, p, strict=True)) for p in product(*ranges.values()))
        return max((replace(template, **point) for point in points), key=score)

    best = find_best(grid)
    while True:
        candidate = find_best(_extend_grid(grid, best))
        if score(candidate) <= score(best) + MIN_GAIN:
            return best
        best = candidate


def run_coordinate_ascent[Settings](
    initial: Settings, grid: Grid, objective: Callable[[Settings], float]
) -> Settings:
    """Move one field at a time along its grid, until no move gains `MIN_GAIN`.

    Parameters
    ----------
    initial : frozen dataclass
        The settings to start from.
    grid : mapping of str to sequence
        The fields to search, with their values.
    objective : callable
        The function to maximise. It is called once for each distinct settings.

    Returns
    -------
    frozen dataclass
        The local optimum. A warning names each field at the edge of a closed range.
    """
    score = cache(objective)
    settings: Any = initial
    previous = None
    while settings != previous:
        previous = settings
        for name, values in _extend_grid(grid, settings).items():
            index = int(np.abs(np.array(values) - getattr(settings, name)).argmin())
            nearby = values[max(index - MAX_STEP, 0) : index + MAX_STEP + 1]
            best = max((replace(settings, **{name: v}) for v in nearby), key=score)
            if score(best) > score(settings) + MIN_GAIN:
                settings = best
    _warn_about_edges(settings, _extend_grid(grid, settings))
    return settings


def _warn_about_edges(settings: Any, grid: Grid) -> None:
    """0, and 1 for a fraction, are natural bounds and get no warning."""
    for name, values in grid.items():
        value = getattr(settings, name)
        is_natural_bound = value == 0 or (values[0], values[-1]) == (0, 1)
        if not is_natural_bound and not values[0] < value < values[-1]:
            logger.warning(
                "Warning: %s = %g is at the edge of its range, %g to %g",
                *(name, value, values[0], values[-1]),
            )


class SearchSpace(NamedTuple):
    """Initial settings, and the fields of them that a coordinate ascent may change."""

    initial: Any
    grid: Grid


def assign_folds(
    examples: Sequence[CalibrationExample], seed: int | None = None
) -> Int[np.ndarray, " chains"] | None:
    """Divide chains among `FOLD_COUNT` folds, keeping each cluster in one.

    Parameters
    ----------
    examples : sequence of CalibrationExample
        The chains.
    seed : int, optional
        Shuffles the clusters. By default they are assigned to even out fold sizes.

    Returns
    -------
    ndarray or None
        Each chain's fold, or None if there are fewer clusters than folds.
    """
    clusters = [example.cluster for example in examples]
    if len(set(clusters)) < FOLD_COUNT:
        return None
    splitter = GroupKFold(FOLD_COUNT, shuffle=seed is not None, random_state=seed)
    folds = np.zeros(len(examples), int)
    for fold, (_, held_out) in enumerate(splitter.split(clusters, groups=clusters)):
        folds[held_out] = fold
    return folds


def run_best_search(
    spaces: Sequence[SearchSpace],
    examples: Sequence[CalibrationExample],
    evaluate: Callable[[Any], ChainMetrics],
) -> Any:
    """Choose a search space by cross-validation, and search it on all the examples.

    On a few dozen multi-domain chains, a search over several fields always finds a
    gain, which need not generalise.

    Parameters
    ----------
    spaces : sequence of SearchSpace
        From the simplest. A later one must gain `MIN_HELD_OUT_GAIN` to be chosen.
    examples : sequence of CalibrationExample
        The chains. With too few clusters for folds, the first space is chosen.
    evaluate : callable
        Returns the examples' metrics under some settings, as from `make_evaluator`.

    Returns
    -------
    frozen dataclass
        The settings found.
    """
    weights = compute_chain_weights(examples)

    def search(space: SearchSpace, fit_weights: Float[np.ndarray, " chains"]) -> Any:
        return run_coordinate_ascent(
            *space, lambda settings: score_metrics(evaluate(settings), fit_weights)
        )

    def cross_validate(space: SearchSpace, folds: Int[np.ndarray, " chains"]) -> float:
        fits = [search(space, weights * (folds != f)) for f in range(FOLD_COUNT)]
        metrics = [evaluate(settings) for settings in fits]
        held_out = {n: np.choose(folds, [m[n] for m in metrics]) for n in metrics[0]}
        return score_metrics(held_out, weights)

    splits = [assign_folds(examples, seed) for seed in range(REPEAT_COUNT)]
    best, best_score = spaces[0], -math.inf
    for space in spaces if splits[0] is not None else ():
        score = np.mean([cross_validate(space, f) for f in splits if f is not None])
        fields = ", ".join(space.grid) or "nothing"
        logger.info("Held-out objective of fitting %s: %.3f", fields, score)
        if score > best_score + MIN_HELD_OUT_GAIN:
            best, best_score = space, float(score)
    return search(best, weights)
