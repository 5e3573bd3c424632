"""The default `predict` on forty real proteins: see pinned/README.md."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ESM_DIRECTORY
from sklearn.metrics import roc_auc_score

from respre_domain import predict
from respre_domain.core.options import Method
from respre_domain.core.prediction import UNCALIBRATED
from respre_domain.evaluation.metrics import (
    aggregate_metrics,
    compute_chain_metrics,
    is_correct,
)
from respre_domain.formats.manifest import read_manifest
from respre_domain.inference.registry import METHODS

PROTEINS = read_manifest(Path(__file__).parent / "pinned" / "proteins.tsv")
TRUTH = [protein.domains for protein in PROTEINS]

#: The shipped model's scores, less the few close calls that another processor's
#: rounding can change. A new model gets new floors.
FLOORS = {"domain_f1": 0.74, "protein_ndo": 0.75, "count_accuracy": 0.77}
#: The maximum difference between the mean confidence and the fraction correct.
MAX_CONFIDENCE_GAP = 0.1
MIN_CONFIDENCE_AUC = 0.6


@pytest.fixture(scope="module")
def recorded_run():
    """The predictions, and the method's input and settings by protein id."""
    spec, calls = METHODS[Method.ESM], {}

    def record_call(method_input, settings):
        calls[method_input.target.id] = method_input, settings
        return spec.predict(method_input, settings)

    sequences = {protein.id: protein.sequence for protein in PROTEINS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METHODS, Method.ESM, spec._replace(predict=record_call))
        return predict(sequences, esm_folder=ESM_DIRECTORY), calls


def find_scores_below_floors(results):
    scores = aggregate_metrics(
        compute_chain_metrics(TRUTH, [result.domains for result in results])
    )
    # Written so that NaN fails.
    return {name: scores[name] for name in FLOORS if not scores[name] >= FLOORS[name]}


def test_the_scores_reach_their_floors(recorded_run):
    predictions, _ = recorded_run
    assert find_scores_below_floors(predictions) == {}


def test_every_prediction_is_calibrated(recorded_run):
    predictions, _ = recorded_run
    assert [
        prediction.target.id
        for prediction in predictions
        if UNCALIBRATED in prediction.flags
    ] == []
    assert all(0 < prediction.confidence < 1 for prediction in predictions)


def test_confidence_predicts_correctness(recorded_run):
    predictions, _ = recorded_run
    confidences = [prediction.confidence for prediction in predictions]
    correct = list(
        map(
            is_correct,
            TRUTH,
            (prediction.domains for prediction in predictions),
            strict=True,
        )
    )
    assert roc_auc_score(correct, confidences) > MIN_CONFIDENCE_AUC
    assert abs(np.mean(confidences) - np.mean(correct)) < MAX_CONFIDENCE_GAP


@pytest.mark.parametrize(
    ("overrides", "caught_by"),
    [
        pytest.param(
            {"split_threshold": 0, "cut_weight": 0}, set(FLOORS), id="never split"
        ),
        pytest.param(
            {"in_domain_threshold": 0.999}, {"protein_ndo"}, id="assign too little"
        ),
    ],
)
def test_floors_reject_bad_thresholds_on_the_same_logits(
    recorded_run, overrides, caught_by
):
    _, calls = recorded_run
    results = []
    for protein in PROTEINS:
        method_input, settings = calls[protein.id]
        bad_settings = replace(settings, **overrides)
        results.append(METHODS[Method.ESM].predict(method_input, bad_settings))
    assert caught_by <= find_scores_below_floors(results).keys()
