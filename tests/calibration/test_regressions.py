"""Confidences and intervals, fitted on synthetic chains with known noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from respre_domain import Domains
from respre_domain.calibration.examples import CalibrationExample
from respre_domain.calibration.regressions import (
    compute_source_weights,
    fit_chain_confidence,
    fit_domain_confidence,
    fit_intervals,
    solve_quantile_regression,
)
from respre_domain.inference.metadata import ConfidenceModel, IntervalModel
from respre_domain.methods.confidence_features import DecoderProbabilities
from respre_domain.methods.result import MethodResult

LENGTH, START, STOP = 300, 100, 200
PREDICTED = Domains.parse(f"{START + 1}-{STOP}", LENGTH)
SINGLE, MULTI, NULL = (
    Domains.parse(text, LENGTH) for text in ("1-300", "1-150,151-300", "NULL")
)


def make_margin_chains(count, slope, noise_feature_count=0):
    """Return examples and results that are correct with log-odds 1 + slope × margin."""
    rng = np.random.default_rng(0)
    margins = rng.normal(size=count)
    correct = rng.random(count) < 1 / (1 + np.exp(-1 - slope * margins))
    examples, results = [], []
    for index, margin in enumerate(margins):
        truth = MULTI if index % 3 == 0 else SINGLE
        noise = {f"noise{n}": rng.normal() for n in range(noise_feature_count)}
        predicted = truth if correct[index] else NULL
        examples.append(CalibrationExample(truth, None, str(index // 2), "cath"))
        results.append(MethodResult(predicted, {"margin": margin} | noise))
    return examples, results


def make_blurred_result(width):
    """Return a result whose in-domain probability falls over `width` residues."""
    positions = np.arange(LENGTH) + 0.5
    depth = np.minimum(positions - START, STOP - positions)
    in_domain = (1 + np.tanh(depth / width / 2)) / 2
    probabilities = DecoderProbabilities(np.ones((75, 75)), np.zeros(LENGTH), in_domain)
    return MethodResult(PREDICTED, {}, probabilities=probabilities)


@pytest.fixture(scope="module")
def blurred_chains():
    """The true ends are drawn from the distribution that the blur describes."""
    rng = np.random.default_rng(0)
    widths = rng.uniform(1, 12, 600)
    examples = []
    for index, width in enumerate(widths):
        first, last = rng.logistic(0, width, 2).clip(-45, 45).round().astype(int)
        truth = Domains(LENGTH, (((START + first, STOP + last),),))
        cluster, is_whole = str(index // 2), index % 3 == 0
        examples.append(CalibrationExample(truth, None, cluster, "cath", is_whole))
    return examples, list(map(make_blurred_result, widths))


def test_chain_confidence_recovers_the_true_probability():
    examples, results = make_margin_chains(1500, slope=2)
    confidence, scores = fit_chain_confidence(examples, results)
    assert confidence({"margin": -0.5}) == pytest.approx(0.5, abs=0.05)
    assert confidence.coefficients["margin"] == pytest.approx(2, abs=0.25)
    assert scores["brier"] < 0.7 * scores["brier_of_a_constant"]
    assert scores["said_from_0.9"] == pytest.approx(scores["right_from_0.9"], abs=0.03)

    all_correct = [MethodResult(example.truth, {"margin": 0}) for example in examples]
    assert fit_chain_confidence(examples, all_correct) == (None, {})


def test_confidence_that_overfits_is_replaced_by_a_constant():
    chains = make_margin_chains(80, slope=0, noise_feature_count=12)
    confidence, scores = fit_chain_confidence(*chains)
    assert confidence.coefficients == {}
    assert confidence({}) == pytest.approx(0.73, abs=0.1)
    assert scores["brier"] == pytest.approx(scores["brier_of_a_constant"])


@pytest.mark.parametrize(("baseline_slope", "is_kept"), [(2, True), (0.2, False)])
def test_baseline_confidence_is_kept_unless_beaten(baseline_slope, is_kept):
    baseline = ConfidenceModel(intercept=1, coefficients={"margin": baseline_slope})
    confidence, _ = fit_chain_confidence(*make_margin_chains(300, slope=2), baseline)
    assert (confidence is baseline) == is_kept


def test_blurred_domain_has_a_lower_confidence(blurred_chains):
    confidence, scores = fit_domain_confidence(*blurred_chains)
    assert confidence(*make_blurred_result(1).get_domain_features()) > 0.95
    assert confidence(*make_blurred_result(12).get_domain_features()) < 0.6
    assert scores["domain_ece"] < 0.06
    assert {"whole_domain_ece", "construct_confident_domains"} < scores.keys()


def test_interval_width_follows_the_noise(blurred_chains):
    too_narrow = IntervalModel(intercept=0, coefficients={})
    intervals, scores = fit_intervals(*blurred_chains, too_narrow)
    assert scores["interval_coverage"] == pytest.approx(0.8, abs=0.04)
    for width in (2, 10):
        features = make_blurred_result(width).get_boundary_features()
        low, high = intervals(features, LENGTH)[START]
        assert (high - low) / 2 == pytest.approx(width * np.log(9), rel=0.25)

    examples, results = blurred_chains
    assert fit_intervals(examples[:60], results[:60], intervals)[0] is intervals


@pytest.mark.parametrize("fit", [fit_domain_confidence, fit_intervals])
def test_no_fit_without_probabilities_or_on_few_chains(blurred_chains, fit):
    examples, results = blurred_chains
    assert fit(examples, [MethodResult(PREDICTED, {})] * len(examples)) == (None, {})
    assert fit(examples[:4], results[:4]) == (None, {})


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0.1, 0.9))
def test_weight_under_the_fitted_plane_equals_the_quantile(seed, quantile):
    rng = np.random.default_rng(seed)
    features, weights = rng.normal(size=(400, 2)), rng.uniform(0.5, 2, 400)
    targets = 3 + features @ [2, -1] + rng.normal(size=400)
    intercept, *slopes = solve_quantile_regression(features, targets, weights, quantile)
    is_under = targets <= intercept + features @ slopes
    assert np.average(is_under, weights=weights) == pytest.approx(quantile, abs=0.02)
    assert slopes == pytest.approx([2, -1], abs=0.4)


def test_full_length_proteins_have_half_the_weight(blurred_chains):
    examples, _ = blurred_chains
    is_whole = [example.whole for example in examples]
    weight = compute_source_weights(examples)[is_whole].sum()
    assert weight == pytest.approx(len(examples) / 2)
