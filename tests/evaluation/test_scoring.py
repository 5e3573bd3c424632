"""Full-length metrics, subsets, per-chain rows, paired runs and unanswered chains."""

import numpy as np
import pytest
from helpers import parse_tsv
from hypothesis import given, settings
from hypothesis import strategies as st

import respre_domain
from respre_domain import Domains, InputError
from respre_domain.cli import main
from respre_domain.evaluation.metrics import (
    aggregate_metrics,
    compute_chain_metrics,
    count_matched_domains,
)

#: id, length, scheme, true chopping, predicted chopping
PROTEINS = [
    ("two", 300, "cath", "1-100,101-300", "1-75,76-300"),
    ("missed", 400, "cath", "1-200,201-400", "NULL"),
    ("=none", 401, "scop", "NULL", "NULL"),
    ("invented", 800, "scop", "NULL", "1-90"),
    ("long", 801, "scop", "1-100", "1-74"),
]


def write_table(path, header, rows):
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in [header, *rows]))
    return path


@pytest.fixture
def manifest(tmp_path):
    rows = [(name, "K" * n, scheme, true) for name, n, scheme, true, _ in PROTEINS]
    header = ("id", "sequence", "scheme", "chopping")
    return write_table(tmp_path / "true.tsv", header, rows)


@pytest.fixture
def predictions(tmp_path):
    rows = [(name, predicted) for name, *_, predicted in PROTEINS]
    return write_table(tmp_path / "found.tsv", ("chain_id", "chopping"), rows)


def run_evaluate(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(["evaluate", *map(str, arguments)])
    assert exit_info.value.code == 0
    return parse_tsv(capsys.readouterr().out)


def test_full_length_scores_match_a_worked_example(predictions, manifest):
    scores = respre_domain.evaluate(predictions, manifest)
    assert {score.subset for score in scores} == {"all"}
    values = {score.metric: score.value for score in scores}
    assert values["domain_f1"] == pytest.approx(2 * 2 / (5 + 4))
    assert values["protein_ndo"] == pytest.approx((250 / 300 + 0 + 61 / 100) / 3)
    assert values["count_accuracy"] == 3 / 5
    assert values["null_recall"] == 1 / 2


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(-1, 3)), min_size=1))
def test_matches_agree_with_sets_of_residues(pairs):
    sides = [np.array(labels) for labels in zip(*pairs, strict=True)]
    true, predicted = (
        [set(np.flatnonzero(labels == n)) for n in set(labels) - {-1}]
        for labels in sides
    )
    expected = sum(len(a & b) / len(a | b) >= 0.75 for a in true for b in predicted)
    assert count_matched_domains(*map(Domains.from_labels, sides)) == expected


def test_a_weight_equals_repeating_the_chain():
    true = [Domains.parse(row[3], row[1]) for row in PROTEINS]
    predicted = [Domains.parse(row[4], row[1]) for row in PROTEINS]
    weighted = aggregate_metrics(
        compute_chain_metrics(true, predicted), np.array([2.0, 1, 1, 1, 1])
    )
    repeated = aggregate_metrics(
        compute_chain_metrics([true[0], *true], [predicted[0], *predicted])
    )
    assert weighted == pytest.approx(repeated, nan_ok=True)


def test_the_command_prints_subsets_by_length_and_scheme(predictions, manifest, capsys):
    rows = run_evaluate(capsys, predictions, manifest)
    assert {
        row["subset"]: (row["chains"], row["value"])
        for row in rows
        if row["metric"] == "count_accuracy"
    } == {
        "all": ("5", "0.6000"),
        "length_to_400": ("2", "0.5000"),
        "length_to_800": ("2", "0.5000"),
        "length_over_800": ("1", "1.0000"),
        "scheme_cath": ("2", "0.5000"),
        "scheme_scop": ("3", "0.6667"),
    }


def test_per_chain_prints_a_row_for_each_chain(predictions, manifest, capsys):
    rows = run_evaluate(capsys, predictions, manifest, "--per-chain")
    assert [row["id"] for row in rows][:3] == ["two", "missed", "'=none"]
    assert [row["matched_domains"] for row in rows] == ["2", "0", "0", "0", "0"]
    assert rows[1]["ndo"] == "-0.5000"
    with pytest.raises(InputError, match="cannot be combined"):
        respre_domain.evaluate(
            predictions, manifest, per_chain=True, against=predictions
        )


def test_a_paired_interval_detects_a_small_consistent_gain(tmp_path):
    errors = range(2, 42, 2)  # under 50, each residue costs 0.01 of NDO

    def write_run(name, errors):
        rows = [(i, f"1-{100 + e},{101 + e}-200") for i, e in enumerate(errors)]
        return write_table(tmp_path / name, ("chain_id", "chopping"), rows)

    rows = [(index, "K" * 200, "1-100,101-200") for index in range(len(errors))]
    manifest = write_table(tmp_path / "true.tsv", ("id", "sequence", "chopping"), rows)
    better = write_run("better.tsv", [error - 1 for error in errors])
    worse = write_run("worse.tsv", errors[:-1])
    compared = respre_domain.evaluate(
        better, manifest, against=worse, skip_unanswered=True
    )
    (ndo,) = [row for row in compared if row.metric == "ndo"]
    assert ndo.chains == len(errors) - 1
    assert (ndo.value, ndo.against) == pytest.approx((0.81, 0.80))
    assert (ndo.low, ndo.difference, ndo.high) == pytest.approx((0.01, 0.01, 0.01))


def test_unanswered_chains_are_scored_as_wrong(manifest, tmp_path, caplog, capsys):
    rows = [(name, true) for name, *_, true, _ in PROTEINS]
    complete = write_table(tmp_path / "all.tsv", ("chain_id", "chopping"), rows)
    partial = write_table(tmp_path / "part.tsv", ("chain_id", "chopping"), rows[:1])
    scores = {row.metric: row for row in respre_domain.evaluate(partial, manifest)}
    assert "4 of 5 chains have no predicted chopping" in caplog.text
    assert scores["ndo"].chains == 5
    expected = {"accuracy": 0.2, "count_accuracy": 0.2, "null_recall": 0, "ndo": 0.5}
    expected |= {"dbd": 0.5, "protein_ndo": 1 / 3, "domain_f1": 4 / 7}
    assert {name: scores[name].value for name in expected} == pytest.approx(expected)

    paired = respre_domain.evaluate(complete, manifest, against=partial)
    assert {row.metric: row.difference for row in paired}["accuracy"] == 0.8
    chains = respre_domain.evaluate(partial, manifest, per_chain=True)
    assert [(row.predicted, row.ndo) for row in chains[1:]] == [("", 0)] * 4
    answered = run_evaluate(capsys, partial, manifest, "--skip-unanswered")
    assert {row["metric"]: row["value"] for row in answered}["accuracy"] == "1.0000"
