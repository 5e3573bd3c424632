"""Fine-tuning trains the network that `predict` uses, and exports no regression."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import TRAINING_EXAMPLES, make_random_sequence, mutate_sequence, parse_tsv
from training_helpers import NO_PLOT, write_two_chain_dataset

from respre_domain.core.bundled import CHECKPOINTS
from respre_domain.core.errors import ModelError
from respre_domain.formats.manifest import read_manifest
from respre_domain.inference.metadata import read_model_metadata, write_model_metadata
from respre_domain.inference.model_directory import open_model
from respre_domain.networks.checkpoint import build_network
from respre_domain.training.comparison import DomainScorer
from respre_domain.training.config import load_config
from respre_domain.training.export import CandidateSelector, read_training_record
from respre_domain.training.initial_network import load_initial_network
from respre_domain.training.modules.contact import ContactModule
from respre_domain.training.run import train

FINE_TUNING = ["experiment=finetune", NO_PLOT, "out=run"]


def write_choppings(path, sequences, choppings):
    pairs = enumerate(zip(sequences, choppings, strict=True))
    lines = [f"p{n}\t{sequence}\t{chopping}\n" for n, (sequence, chopping) in pairs]
    Path(path).write_text("id\tsequence\tchopping\n" + "".join(lines))


def write_family(path, size, chopping):
    ancestor = make_random_sequence(70)
    sequences = [mutate_sequence(ancestor, 0.1, seed) for seed in range(size)]
    write_choppings(path, sequences, [chopping] * size)


def fine_tune_domains(*overrides):
    network = ["init=domain-8M", "data.batch_residues=200", "data.train=table.tsv"]
    return train(load_config([*FINE_TUNING, *network, *overrides]))


def test_default_model_network_with_most_usable_rows_is_selected():
    write_two_chain_dataset()
    write_family("table.tsv", 1, "1-70")
    for manifest, file in (
        ("train.tsv", "contact.safetensors"),
        ("table.tsv", "domain.safetensors"),
        (TRAINING_EXAMPLES / "train.tsv", "domain.safetensors"),
    ):
        config = load_config(["experiment=finetune", f"data.train={manifest}"])
        assert load_initial_network(config).file == CHECKPOINTS / "esm-150M" / file


def test_table_of_choppings_changes_default_prediction(cli, capsys):
    write_family("table.tsv", 10, "1-35,36-70")
    fine_tune_domains("optimizer.lr=3e-3", "trainer.max_steps=25")
    assert "on 8 chains, with 2 for validation" in capsys.readouterr().out

    metadata = json.loads(Path("run/model.json").read_text())
    scores = metadata["validation"]["domain"]
    assert scores["after"]["loss"] < scores["before"]["loss"]
    assert scores["domains_after"]["ndo"] > scores["domains_before"]["ndo"]
    assert metadata["recipe"]["training"]["domain"]["data"]["train"] == ["table.tsv"]
    assert str(Path.cwd()) not in json.dumps(metadata)
    for model in ("run", "run/model.safetensors"):
        _, table, _ = cli("predict", "run/validation-rows.tsv", "--checkpoint", model)
        assert [row["ndom"] for row in parse_tsv(table)] == ["2", "2"]


def test_calibration_excludes_relatives_of_training_rows():
    write_family("table.tsv", 2, "1-70")
    sequences = [make_random_sequence(70, seed) for seed in range(1, 43)]
    sequences += [mutate_sequence(make_random_sequence(70), 0.1, 7)]
    choppings = ["1-35,36-70" if n % 3 else "1-70" for n in range(43)]
    write_choppings("valid.tsv", sequences, choppings)
    overrides = ["data.valid=valid.tsv", "data.valid_limit=1", "validate_first=false"]
    fine_tune_domains(*overrides, "trainer.max_steps=1")
    rows = read_manifest(Path("run/calibration-rows.tsv"))
    assert [row.sequence for row in rows] == sequences[:-1]
    metadata = json.loads(Path("run/model.json").read_text())
    fitted = [entry for entry in metadata["calibration"] if entry.get("validation")]
    (entry,) = [entry for entry in fitted if entry["method"] == "esm"]
    assert entry["validation"]["chains"] == 42
    digest = metadata["networks"]["domain"]["sha256"]
    assert digest.startswith(entry["networks"]["domain"])


def test_diverged_network_is_not_exported(cli):
    overrides = ["init=respre", "optimizer.lr=0.05", "trainer.max_steps=2"]
    dataset = write_two_chain_dataset()
    status, scores, messages = cli("train", *FINE_TUNING, *dataset, *overrides)
    assert (status, messages.count("\n")) == (1, 1)
    assert "did not improve" in messages
    assert "lower optimizer.lr" in messages
    assert "Validation before" in scores
    assert "Validation after" in scores
    assert not list(Path("run").rglob("*.safetensors"))
    with pytest.raises(ModelError, match="exports"):
        open_model(Path("run"))


def test_lower_loss_with_lower_precision_is_not_exported(monkeypatch):
    compute_metrics = ContactModule.compute_metrics

    def degrade_precision(module, batch):
        metrics = compute_metrics(module, batch)
        if not module.training and module.global_step:
            metrics |= {name: metrics[name] / 2 for name in ("loss", "long_top_L")}
        return metrics

    monkeypatch.setattr(ContactModule, "compute_metrics", degrade_precision)
    overrides = [*write_two_chain_dataset(), "init=respre", "trainer.max_steps=1"]
    with pytest.raises(ModelError, match=r"long_top_L 0\.\d+ < .* only 1 steps"):
        train(load_config([*FINE_TUNING, *overrides]))


def test_lower_loss_with_worse_domains_is_not_exported(monkeypatch):
    scores = iter([{"merit": 2.0}, {"merit": 1.9}])
    monkeypatch.setattr(DomainScorer, "compute_scores", lambda *_, **__: next(scores))
    write_family("table.tsv", 5, "1-35,36-70")
    with pytest.raises(ModelError, match=r"merit 1\.9000 < 2\.0000"):
        fine_tune_domains("trainer.max_steps=2")
    assert Path("run/candidate/model.safetensors").exists()
    assert not Path("run/model.safetensors").exists()


def test_uncalibrated_model_keeps_initial_thresholds():
    initial = shutil.copytree(CHECKPOINTS / "esm-8M", Path("initial"))
    metadata = read_model_metadata(initial)
    entries = [
        entry.model_copy(update={"settings": replace(entry.settings, cut_cost=0.123)})
        for entry in metadata.calibration
        if entry.method == "esm"
    ]
    write_model_metadata(metadata.model_copy(update={"calibration": entries}), initial)
    write_family("table.tsv", 10, "1-35,36-70")
    budget = ["optimizer.lr=3e-3", "trainer.max_steps=10"]
    fine_tune_domains("init=initial/domain.safetensors", *budget)
    entries = read_model_metadata(Path("run")).calibration
    inherited = {
        (e.settings.cut_cost, e.confidence) for e in entries if e.method == "esm"
    }
    assert inherited == {(0.123, None)}


def test_single_domain_chains_are_scored_by_their_extent(caplog):
    write_family("table.tsv", 10, "21-70")
    fine_tune_domains("optimizer.lr=3e-3", "trainer.max_steps=25")
    scores = read_model_metadata(Path("run")).validation["domain"]
    assert scores["domains_after"]["merit"] > scores["domains_before"]["merit"]
    assert "No validation chain has several domains" in caplog.text


def test_selector_keeps_lowest_loss_without_regression():
    path, initial = Path("best.safetensors"), {"loss": 1.0, "precision": 0.5}
    selector = CandidateSelector(path, initial, ("precision",))
    network = build_network("contact", channels=32, blocks=1)
    history = [(1.0, 0.5), (0.9, 0.5), (0.7, 0.4), (0.95, 0.9), (math.nan, 0.9)]
    for step, (loss, precision) in enumerate(history):
        selector.save_if_best(network, step, {"loss": loss, "precision": precision})
    assert read_training_record(path)["steps"] == 1


@pytest.mark.parametrize(
    ("step_count", "loss", "advice"),
    [
        (4, 1.01, "only 4 steps"),
        (4, 3.0, "lower optimizer.lr"),
        (2000, math.nan, "lower optimizer.lr"),
        (2000, 1.1, "overfits"),
    ],
)
def test_advice_matches_cause(step_count, loss, advice):
    selector = CandidateSelector(
        None, {"loss": 1.0}, step_count=step_count, last_scores={"loss": loss}
    )
    assert advice in selector.suggest_remedy()
