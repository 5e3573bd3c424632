"""The metrics, against worked examples and published figures."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TRAINING_EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

import respre_domain
from respre_domain import Domains, InputError
from respre_domain.evaluation.contacts import compute_contact_precision
from respre_domain.evaluation.metrics import (
    aggregate_metrics,
    compute_chain_metrics,
    compute_dbd,
    compute_ndo,
    make_residue_scorer,
)
from respre_domain.formats.domains_table import (
    COLUMNS,
    format_row,
    format_tsv_line,
    make_row,
)
from respre_domain.formats.manifest import read_manifest


@pytest.mark.parametrize(
    ("true", "predicted", "length", "expected"),
    [
        ("1-82,83-150", "1-75,76-150", 150, (0.9067, 0.125)),
        ("1-103_207-228,104-206", "1-107_215-228,108-214", 228, (0.8947, 0.25)),
        ("1-50,61-120", "1-57,58-120", 120, (0.9545, 1)),
        ("1-100,101-200", "1-200", 200, (0.5, 0)),
        ("1-100,101-200", "NULL", 200, (-0.5, 0)),
    ],
)
def test_worked_examples(true, predicted, length, expected):
    pair = Domains.parse(true, length), Domains.parse(predicted, length)
    assert (compute_ndo(*pair), compute_dbd(*pair)) == pytest.approx(expected, abs=1e-4)


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=12)
)
def test_only_an_exact_match_scores_one(pairs):
    true, other = (
        Domains.from_labels(np.repeat(labels, 10))
        for labels in zip(*pairs, strict=True)
    )
    assert compute_ndo(true, true) == compute_dbd(true, true) == 1
    assert (compute_ndo(true, other) == 1) == (true == other)
    assert 0 <= compute_dbd(true, other) <= 1


def test_classification_matches_table_2_of_the_fupred_paper():
    single, multi = Domains.from_cuts(4), Domains.from_cuts(4, [2])
    true = [multi] * 849 + [single] * 1700
    predicted = [multi] * 741 + [single] * 108 + [multi] * 121 + [single] * 1579
    metrics = aggregate_metrics(compute_chain_metrics(true, predicted))
    expected = {
        "multi_precision": 0.860,
        "multi_recall": 0.873,
        "single_precision": 0.936,
        "single_recall": 0.929,
        "accuracy": 0.910,
        "mcc": 0.799,
    }
    actual = {name: metrics[name] for name in expected}
    assert actual == pytest.approx(expected, abs=1e-3)


def test_boundary_tolerance_is_twenty_residues():
    true = Domains.from_cuts(400, [100, 200])
    predicted = Domains.from_cuts(400, [120, 221, 300])
    metrics = aggregate_metrics(compute_chain_metrics([true], [predicted]))
    assert metrics["boundary_precision"] == pytest.approx(1 / 3)
    assert metrics["boundary_recall"] == 1 / 2


def test_residue_metrics():
    scores = np.array([0.9, 0.3, 0.6, 0.3, 0.1, 0.0])
    metrics = make_residue_scorer([np.arange(6) < 2], [scores > 0.5], [scores])(
        np.ones(1)
    )
    assert list(metrics.values()) == pytest.approx([0.5, 0.75, 0.25, 0.25, 6.5 / 8])


def test_contact_precision_skips_residues_without_coordinates():
    distance, scores = torch.full((30, 30), 20.0), torch.zeros(30, 30)
    scores[0, 24:] = scores[1, 25:28] = 1
    distance[0], distance[1, 25:28] = torch.nan, 5
    assert compute_contact_precision(scores, distance)["long_top_L5"] == 0.5


def get_metric_values(predictions, manifest):
    scores = respre_domain.evaluate(predictions, manifest)
    return {score.metric: score.value for score in scores}


def test_a_table_is_scored_with_intervals_and_the_baseline(tmp_path):
    manifest, predictions = tmp_path / "true.tsv", tmp_path / "found.tsv"
    true_rows = [
        ("id", "sequence", "chopping"),
        ("a", "K" * 300, "1-100,101-300"),
        ("b", "K" * 100, "1-100"),
        ("c", "K" * 250, "1-250"),
    ]
    manifest.write_text("".join(map(format_tsv_line, true_rows)))
    predictions.write_text("chain_id\tchopping\na\t1-104,105-300\nb\t1-100\nc\t1-250\n")
    scores = {
        score.metric: score for score in respre_domain.evaluate(predictions, manifest)
    }
    assert (scores["mcc"].value, scores["mcc"].baseline) == (1, 0.5)
    assert scores["dbd"].value == 0.5
    for score in scores.values():
        assert score.low - 1e-9 <= score.value <= score.high + 1e-9
    with pytest.raises(InputError, match="no row"):
        respre_domain.evaluate(predictions, TRAINING_EXAMPLES / "train.tsv")


def test_predicted_contacts_of_a_real_protein_are_mostly_correct(tmp_path):
    alignment = TRAINING_EXAMPLES / "1adz.a3m"
    respre_domain.predict(alignment, method="fupred", out=tmp_path, save="contacts")
    assert (
        get_metric_values(tmp_path, TRAINING_EXAMPLES / "valid.tsv")[
            "contact_long_top_L5"
        ]
        > 0.5
    )


def test_author_numbers_are_mapped_to_the_manifest_sequence(tmp_path):
    manifest, predictions = tmp_path / "true.tsv", tmp_path / "found.tsv"
    tagged = "HHHHHH" + read_manifest(TRAINING_EXAMPLES / "train.tsv")[1].sequence
    header = format_tsv_line(["id", "sequence", "chopping", "structure"])
    cells = ["x", tagged, "1-56,57-114", TRAINING_EXAMPLES / "1yeb.pdb"]
    manifest.write_text(header + format_tsv_line(cells))
    (prediction,) = respre_domain.predict(
        TRAINING_EXAMPLES / "1yeb.pdb", method="fupred"
    )
    row = make_row(replace(prediction, domains=Domains.from_cuts(108, [50])))
    predictions.write_text(format_tsv_line(COLUMNS) + format_row(row))
    assert get_metric_values(predictions, manifest)["ndo"] == 1
    predictions.write_text(
        format_tsv_line(COLUMNS) + format_row(row | {"sequence_md5": "other"})
    )
    with pytest.raises(InputError, match="another sequence"):
        respre_domain.evaluate(predictions, manifest)


def test_a_chain_without_a_prediction_has_no_correct_contacts(tmp_path):
    path = TRAINING_EXAMPLES / "1yeb.pdb"
    (result,) = respre_domain.predict(path, out=tmp_path / "out", save="contacts")
    rows = [("id", "sequence", "structure")]
    rows += [(name, result.target.sequence, path) for name in ("1yeb", "unanswered")]
    (manifest := tmp_path / "true.tsv").write_text("".join(map(format_tsv_line, rows)))
    assert get_metric_values(tmp_path / "out", manifest)["contact_long_top_L5"] == 0.5
