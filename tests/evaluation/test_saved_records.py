"""The metrics that need `--save json`: confidences, intervals and tracks."""

import json

import numpy as np
import pytest

from respre_domain import Domains, InputError
from respre_domain.core.target import Target
from respre_domain.evaluation.scoring import build_score_rows
from respre_domain.formats.json_record import format_json, read_saved_prediction
from respre_domain.formats.manifest import format_manifest, read_manifest
from respre_domain.inference.prediction import Prediction

SEQUENCE = "K" * 100


def save_record(directory, name, chopping="NULL", **fields):
    domains = Domains.parse(chopping, len(SEQUENCE))
    prediction = Prediction(Target(name, SEQUENCE), domains, 0.5, "esm", **fields)
    path = directory / f"{name}.json"
    path.write_text(format_json(prediction, {}))
    return path


def write_manifest(directory, header, rows):
    lines = [f"id\tsequence\t{header}"]
    lines += [f"{name}\t{SEQUENCE}\t{cells}" for name, cells in rows.items()]
    (path := directory / "true.tsv").write_text("\n".join(lines) + "\n")
    return path


def get_metric_values(directory, manifest):
    scores = build_score_rows(directory, manifest, resample_count=5)
    return {score.metric: score.value for score in scores}


def make_track(*ranges):
    values = np.full(len(SEQUENCE), 0.1, np.float32)
    for start, stop in ranges:
        values[start:stop] = 0.9
    return values


@pytest.fixture
def record(tmp_path):
    intervals = {0: (0, 2), 40: (35, 45), 90: (88, 92)}
    fields = {"domain_confidences": (0.9, 0.3), "boundary_intervals": intervals}
    (tmp_path / "domains.tsv").write_text("chain_id\tchopping\na\t1-40,41-90\n")
    return save_record(tmp_path, "a", "1-40,41-90", **fields)


def test_a_record_counts_residues_from_one_and_reads_back(record):
    assert json.loads(record.read_text())["boundary_intervals"] == [
        [{"start": [1, 3], "end": [35, 45]}],
        [{"start": [36, 46], "end": [88, 92]}],
    ]
    saved = read_saved_prediction(record)
    assert saved.boundary_intervals == {0: (0, 2), 40: (35, 45), 90: (88, 92)}
    assert (str(saved.domains), saved.domain_confidences) == ("1-40,41-90", (0.9, 0.3))


def test_confidences_and_intervals_match_a_worked_example(tmp_path, record):
    manifest = write_manifest(tmp_path, "chopping", {"a": "1-44,45-70"})
    scores = get_metric_values(tmp_path, manifest)
    assert scores["domain_ece"] == pytest.approx((0.1 + 0.3) / 2)
    assert (scores["confident_domains"], scores["interval_coverage"]) == (0.5, 0.5)
    assert scores["interval_width"] == 7

    fields = json.loads(record.read_text()) | {"format_version": 1}
    del fields["domain_confidences"], fields["boundary_intervals"]
    record.write_text(json.dumps(fields))
    missing_metrics = scores.keys() - get_metric_values(tmp_path, manifest).keys()
    assert missing_metrics == {
        "domain_ece",
        "confident_domains",
        "interval_coverage",
        "interval_width",
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "needs a newer"),
        ({"domain_confidences": [0.5]}, "is not a record"),
        ({"scores": {"disorder": [0.5]}}, "is not a record"),
        ({"sequence": "A" * 100}, "is not the manifest's"),
    ],
)
def test_a_record_that_is_invalid_is_rejected(tmp_path, record, change, message):
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(InputError, match=message):
        get_metric_values(tmp_path, write_manifest(tmp_path, "chopping", {"a": "1-90"}))


def test_tracks_are_scored_without_a_chopping(tmp_path):
    tracks = {
        "secreted": (make_track((0, 20)), make_track((5, 18))),
        "anchored": (make_track(), make_track((50, 70))),
        "soluble": (make_track(), make_track((50, 54))),
        "missed": (make_track(), make_track()),
    }
    for name, (signal, membrane) in tracks.items():
        save_record(
            tmp_path, name, scores={"signal_peptide": signal, "membrane": membrane}
        )
    true = {
        "secreted": "1-20\tNULL",
        "anchored": "NULL\t51-70",
        "soluble": "NULL\tNULL",
        "missed": "1-20\tNULL",
    }
    manifest = write_manifest(tmp_path, "signal\tmembrane", true)
    expected = {"signal_mcc": 3**-0.5, "membrane_mcc": 1}
    assert get_metric_values(tmp_path, manifest) == pytest.approx(expected)
    paired = build_score_rows(tmp_path, manifest, against=tmp_path, resample_count=5)
    assert [row.difference for row in paired] == [0, 0]

    (tmp_path / "soluble.json").unlink()
    expected = {"signal_mcc": 0, "membrane_mcc": 3**-0.5}
    assert get_metric_values(tmp_path, manifest) == pytest.approx(expected)


def test_disorder_is_pooled_over_the_residues_that_are_known(tmp_path):
    labels = "-" * 20 + "1" * 40 + "0" * 40
    manifest = write_manifest(tmp_path, "labels", {"a": labels})
    with pytest.raises(InputError, match="--save json"):
        get_metric_values(tmp_path, manifest)
    save_record(tmp_path, "a", scores={"disorder": make_track((0, 40))})
    assert get_metric_values(tmp_path, manifest) == {"disorder_auc": 0.75}

    manifest.write_text(format_manifest(read_manifest(manifest)))
    assert read_manifest(manifest)[0].labels == labels
    for invalid_labels in (labels[1:], labels.replace("0", "2", 1)):
        with pytest.raises(InputError, match="for each of 100 residues"):
            read_manifest(write_manifest(tmp_path, "labels", {"a": invalid_labels}))
