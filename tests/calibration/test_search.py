"""The objective, the grid searches, and the choice of a search by cross-validation."""

import gc
import multiprocessing
import os
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from respre_domain import Domains
from respre_domain.calibration import search
from respre_domain.calibration.examples import CalibrationExample
from respre_domain.calibration.objective import (
    compute_chain_weights,
    compute_objective,
    make_evaluator,
)
from respre_domain.calibration.search import (
    OpenRange,
    SearchSpace,
    make_range,
    run_best_search,
    run_coordinate_ascent,
    run_grid_search,
)
from respre_domain.evaluation.metrics import compute_chain_metrics

SINGLE, MULTI = (Domains.parse(text, 160) for text in ("1-160", "1-80,81-160"))
OPPOSITE = {SINGLE: MULTI, MULTI: SINGLE}
each_search = pytest.mark.parametrize("run", [run_coordinate_ascent, run_grid_search])


@dataclass(frozen=True)
class Point:
    x: float = 5
    y: float = 5


@given(st.integers(1, 30), st.integers(1, 30))
def test_multi_domain_chains_have_a_third_of_the_weight(multi_count, single_count):
    truths = [MULTI] * multi_count + [SINGLE] * single_count
    examples = [CalibrationExample(truth, None, "cluster", "cath") for truth in truths]
    multi_weight = compute_chain_weights(examples)[:multi_count].sum()
    assert multi_weight == pytest.approx(len(examples) / 3)
    unsplit = [SINGLE] * len(examples)
    assert compute_objective(examples, truths) > compute_objective(examples, unsplit)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux only")
def test_worker_processes_preserve_the_order_and_exit(monkeypatch):
    monkeypatch.setattr("torch.get_num_threads", lambda: 3)
    truths = [Domains.from_cuts(160, [30 + index]) for index in range(80)]
    parent, children_before = os.getpid(), set(multiprocessing.active_children())

    def predict(cut, indices):
        assert os.getpid() != parent
        return [Domains.from_cuts(160, [cut])] * len(indices)

    evaluate = make_evaluator(truths, predict)
    expected = compute_chain_metrics(truths, [Domains.from_cuts(160, [70])] * 80)
    np.testing.assert_equal(evaluate(70), expected)
    workers = set(multiprocessing.active_children()) - children_before
    assert len(workers) == 3
    del evaluate
    gc.collect()
    for worker in workers:
        assert multiprocessing.connection.wait([worker.sentinel], timeout=60)


@given(st.integers(2, 8), st.integers(2, 8))
def test_coordinate_ascent_reaches_the_maximum(x, y):
    grid = dict.fromkeys("xy", make_range(1, 9, 1))
    best = run_coordinate_ascent(Point(), grid, lambda p: -abs(p.x - x) - abs(p.y - y))
    assert best == Point(x, y)


def test_value_at_the_edge_of_a_closed_range_is_logged(monkeypatch):
    warnings = []
    monkeypatch.setattr(
        search.logger, "warning", lambda text, *values: warnings.append(text % values)
    )
    grid = {"x": make_range(1, 9, 1), "y": make_range(0, 9, 1)}
    assert run_coordinate_ascent(Point(), grid, lambda p: p.x - p.y) == Point(9, 0)
    assert warnings == ["Warning: x = 9 is at the edge of its range, 1 to 9"]


@each_search
@pytest.mark.parametrize("initial", [Point(), Point(40, -9)])
def test_open_range_extends_to_the_maximum(run, initial, monkeypatch):
    monkeypatch.setattr(search.logger, "warning", pytest.fail)
    grid = dict.fromkeys("xy", OpenRange(make_range(1, 9, 1), lowest=-np.inf))
    assert run(initial, grid, lambda p: -abs(p.x - 14) - abs(p.y + 3)) == Point(14, -3)


@each_search
def test_open_range_stops_at_its_lower_bound_and_on_a_plateau(run):
    grid = dict.fromkeys("xy", OpenRange([3, 5, 7], lowest=0))
    assert run(Point(), grid, lambda p: min(p.y, 11) - p.x) == Point(0, 11)


@pytest.mark.parametrize(
    ("corrected", "clusters", "expected"),
    [
        pytest.param(range(28, 40), range(40), 1, id="gain in many clusters"),
        pytest.param(range(28, 40), [*range(28), *[28] * 12], 0, id="in one cluster"),
        pytest.param([], range(40), 0, id="tie"),
        pytest.param(range(28, 40), [0, 1] * 20, 0, id="fewer clusters than folds"),
    ],
)
def test_larger_search_needs_a_held_out_gain(corrected, clusters, expected):
    """The last 12 chains are wrong at x = 0, and x = 1 corrects some of them."""
    truths = [SINGLE, MULTI] * 20
    examples = [
        CalibrationExample(truth, None, str(cluster), "cath")
        for truth, cluster in zip(truths, clusters, strict=True)
    ]

    def predict(point, indices):
        wrong = set(range(28, 40)) - (set(corrected) if point.x else set())
        return [OPPOSITE[truths[i]] if i in wrong else truths[i] for i in indices]

    spaces = [SearchSpace(Point(x=0), {}), SearchSpace(Point(x=0), {"x": [0, 1]})]
    best = run_best_search(spaces, examples, make_evaluator(truths, predict))
    assert best.x == expected
