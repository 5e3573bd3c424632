"""The `calibrate` command, on the 8M networks and synthetic fusions of real domains."""

import shutil
from dataclasses import replace

import pytest
from helpers import (
    TRAINING_EXAMPLES,
    load_example_proteins,
    mutate_sequence,
    parse_tsv,
)

from respre_domain import build_library, predict
from respre_domain.calibration import calibrate, chains, regressions, thresholds
from respre_domain.core.bundled import CHECKPOINTS
from respre_domain.core.options import Scheme
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.shipped_models import find_shipped_network
from respre_domain.networks.checkpoint import load_checkpoint, save_checkpoint
from respre_domain.networks.domain_model import DomainModel

PROTEINS = load_example_proteins()
THIOREDOXIN = PROTEINS["THIO_ECOLI"]
SH3, SH2 = PROTEINS["SRC_HUMAN"][84:145], PROTEINS["SRC_HUMAN"][148:248]


def write_manifest(path, row_count, seed=0):
    """Every third row is mislabelled, so that some predictions count as wrong."""
    lines = ["id\tsequence\tchopping"]
    for index in range(row_count):
        first, second = [(THIOREDOXIN, ""), (SH3, SH2)][index % 2]
        sequence = mutate_sequence(first + second, 0.1, seed + index)
        cut = len(first) if second else 0
        if index % 3 == 2:
            cut = 0 if cut else 50
        end = len(sequence)
        chopping = f"1-{cut},{cut + 1}-{end}" if cut else f"1-{end}"
        lines.append(f"chain{seed + index}\t{sequence}\t{chopping}")
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture
def manifest(tmp_path):
    return write_manifest(tmp_path / "valid.tsv", 12)


def run_single_step(initial, grid, objective):
    """Replace the search: return the better of two new values of one field."""
    name, values = next(iter(grid.items()))
    middle = values[len(values) // 2]
    candidates = (replace(initial, **{name: middle + step}) for step in (0.01, 0.02))
    return max(candidates, key=objective)


@pytest.fixture
def low_minimums(monkeypatch):
    monkeypatch.setattr(chains, "MIN_CHAINS", 6)
    monkeypatch.setattr(chains, "MIN_PER_CLASS", 2)
    monkeypatch.setattr(regressions, "MIN_PER_OUTCOME", 1)
    monkeypatch.setattr(regressions, "MIN_BOUNDARIES", 1)
    monkeypatch.setattr(thresholds, "run_coordinate_ascent", run_single_step)


@pytest.fixture
def checkpoint(tmp_path):
    path = tmp_path / "mine.safetensors"
    network = load_checkpoint(find_shipped_network("domain-8M"))
    save_checkpoint(network, path, {"tuned": 1})
    return path


def get_calibrated_cases(directory):
    return {
        (e.method, e.case) for e in open_model(directory).calibration if e.confidence
    }


@pytest.mark.usefixtures("low_minimums")
def test_checkpoint_becomes_a_calibrated_directory(
    cli, checkpoint, manifest, monkeypatch
):
    call_model, batch_sizes = DomainModel.__call__, []

    def record_batch(model, sequences, *arguments):
        batch_sizes.append(len(sequences))
        return call_model(model, sequences, *arguments)

    monkeypatch.setattr(DomainModel, "__call__", record_batch)
    status, _, messages = cli("calibrate", checkpoint, manifest)
    directory = checkpoint.with_suffix("")
    assert (status, batch_sizes) == (0, [12])
    assert "Too few chains to fit consensus/measured (cath, scop)" in messages
    assert get_calibrated_cases(directory) == {("esm", "any")}
    metadata = open_model(directory).metadata
    assert metadata.language_model.name == "facebook/esm2_t6_8M_UR50D"
    assert metadata.recipe == {
        "calibration": ["respre-domain calibrate MODEL valid.tsv"]
    }

    esm, *consensus = [e for e in metadata.calibration if e.scheme == "scop"]
    assert esm.validation["chains"] == 12
    decoders = {entry.case: entry.settings.decoder for entry in consensus}
    assert decoders["measured"] == decoders["predicted"] == esm.settings
    results = predict(manifest, checkpoint=directory, method="consensus")
    truths = [row["chopping"] for row in parse_tsv(manifest.read_text())]
    correct = [
        len(result.domains) == truth.count(",") + 1
        for result, truth in zip(results, truths, strict=True)
    ]
    mean_confidence = sum(result.confidence for result in results) / len(results)
    assert mean_confidence == pytest.approx(sum(correct) / len(correct), abs=0.15)
    for result in results:
        assert len(result.domain_confidences) == len(result.domains)
        for start, stop in sum(result.domains.segments, ()):
            assert result.boundary_intervals[start][0] <= start
            assert stop <= result.boundary_intervals[stop][1] <= result.domains.length
    (bare,) = predict(THIOREDOXIN, checkpoint=checkpoint)
    assert not (bare.calibrated or bare.domain_confidences or bare.boundary_intervals)

    # The logits are cached now, but not under another network's digest.
    monkeypatch.setattr(DomainModel, "__call__", lambda *_: pytest.fail("ran again"))
    assert calibrate(directory, [manifest]).calibration == metadata.calibration
    network = load_checkpoint(checkpoint)
    save_checkpoint(network, directory / checkpoint.name, {"tuned": 2})
    with pytest.raises(pytest.fail.Exception, match="ran again"):
        calibrate(directory, [manifest])
    assert get_calibrated_cases(directory) == set()


@pytest.mark.usefixtures("low_minimums")
def test_library_and_train_fit_domhr(tmp_path, checkpoint, manifest):
    train = write_manifest(tmp_path / "train.tsv", 4, seed=100)
    build_library(train, library := tmp_path / "library")
    model = calibrate(
        checkpoint,
        [manifest],
        only=["domhr"],
        schemes=[Scheme.SCOP],
        library=library,
        train=train,
        limit=8,
    )
    assert {network.role for network in model.networks} == {"domain", "domhr"}
    assert [e.validation["chains"] for e in model.calibration if e.confidence] == [8]
    options = {"checkpoint": model.path, "library": library, "method": "domhr"}
    assert predict(THIOREDOXIN, **options)[0].calibrated
    assert not predict(THIOREDOXIN, **options, scheme="cath")[0].calibrated


@pytest.mark.usefixtures("low_minimums")
def test_paper_preset_gets_a_confidence_and_keeps_its_settings(
    cli, tmp_path, monkeypatch
):
    # Without thinned copies of the maps, the confidence is the rows' accuracy.
    monkeypatch.setattr("respre_domain.calibration.examples.THINNED_DENSITIES", ())
    structure, shipped = TRAINING_EXAMPLES / "1yeb.pdb", CHECKPOINTS / "respre"
    sequence = predict(structure, method="fupred")[0].target.sequence
    lines = ["id\tsequence\tstructure\tchopping"]
    # The choppings index the manifest's sequence, which is longer than the structure's.
    for index, chopping in enumerate(["11-118", "11-118", "1-60,61-118"] * 2):
        lines.append(f"{index}\t{'G' * 10}{sequence}\t{structure}\t{chopping}")
    lines.append(f"missing\t{sequence}\tmissing.pdb\t1-108")
    (manifest := tmp_path / "valid.tsv").write_text("\n".join(lines))
    out, flags = tmp_path / "copy", ("--only", "fupred/measured", "--preset", "paper")
    status, _, messages = cli("calibrate", shipped, manifest, "-o", out, *flags)
    assert status == 0
    assert "Left out missing: " in messages

    def get_other_entries(directory):
        entries = open_model(directory).calibration
        return [e for e in entries if (e.case, e.preset) != ("measured", "paper")]

    assert get_other_entries(out) == get_other_entries(shipped)
    (result,) = predict(structure, method="fupred", preset="paper", checkpoint=out)
    assert result.confidence == pytest.approx(2 / 3, abs=0.01)
    assert result.fuscore_settings["continuous_cutoff"] == 0.85


def test_too_few_chains_keep_the_shipped_thresholds(cli, checkpoint, manifest):
    (run := checkpoint.parent / "run").mkdir()
    shutil.move(checkpoint, run / "model.safetensors")
    status, _, messages = cli("calibrate", run, manifest)
    assert (status, open_model(run).calibration) == (0, [])
    assert "Too few chains to fit esm (cath, scop)" in messages
    (result,) = predict(THIOREDOXIN, checkpoint=run / "model.safetensors")
    assert result.domains == predict(THIOREDOXIN, esm="8M")[0].domains
    assert not result.calibrated


def test_out_adds_networks_and_overwrites_none(cli, tmp_path, checkpoint, manifest):
    out = tmp_path / "both"
    calibrate(
        checkpoint, [manifest], out=out, recipe={"seed": 1}, validation={"f1": 0.5}
    )
    metadata = calibrate(
        find_shipped_network("respre-8M"), [manifest], out=out
    ).metadata
    assert set(metadata.networks) == {"domain", "contact-esm"}
    assert (metadata.recipe["seed"], metadata.validation) == (1, {"f1": 0.5})
    other_network = find_shipped_network("respre")
    status, _, messages = cli("calibrate", other_network, manifest, "-o", out)
    assert status == 1
    assert "already holds another contact.safetensors" in messages


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--only", "typo"], "'typo' is not a method"),
        (["--only", "domhr"], "needs --library"),
        (["--only", "fupred/predicted"], "uses none of its networks"),
    ],
)
def test_invalid_flags_name_the_cause(cli, checkpoint, manifest, flags, expected):
    status, _, messages = cli("calibrate", checkpoint, manifest, *flags)
    assert status == 1
    assert expected in messages
