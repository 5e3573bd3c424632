"""scripts/remake.py, on tiny networks and in a temporary checkpoints directory."""

import json
import shutil
from pathlib import Path

import pytest
import remake
from helpers import TRAINING_EXAMPLES, parse_tsv
from remaking import shipping
from remaking.recipes import MODELS, ModelRecipe, NetworkRecipe
from remaking.tables import DOMAIN_METRICS, TABLES, AccuracyRow, AccuracyTable
from training_helpers import TINY

from respre_domain.core.bundled import CHECKPOINTS, CONFIGS
from respre_domain.core.errors import InputError
from respre_domain.core.options import Column, Method
from respre_domain.inference import TargetPredictor
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.shipped_models import list_shipped_directories
from respre_domain.training.config import load_config
from respre_domain.training.run import train

#: Each punctuation mark has a meaning in Hydra's override grammar.
DATA = Path("Ann's data, (1)")


@pytest.fixture(autouse=True)
def use_temporary_checkpoints(monkeypatch):
    monkeypatch.setattr(shipping, "CHECKPOINTS", Path("checkpoints"))
    monkeypatch.setattr(
        shipping, "run_training", lambda overrides: train(load_config(overrides))
    )
    shutil.copytree(CHECKPOINTS / "respre", "checkpoints/respre")
    shutil.copytree(TRAINING_EXAMPLES, DATA)


def run_remake(*arguments):
    remake.app(list(map(str, arguments)), standalone_mode=False)


def test_every_shipped_model_has_a_recipe():
    assert {directory.name for directory in list_shipped_directories()} <= set(MODELS)
    for model in MODELS.values():
        for network in model.networks:
            for experiment in network.experiments:
                name = experiment.split()[0]
                assert (CONFIGS / "experiment" / f"{name}.yaml").is_file()
    calibrated = {method for model in MODELS.values() for method in model.methods}
    assert calibrated >= set(Method)


def test_model_is_trained_shipped_and_calibrated_once(capsys, monkeypatch):
    stages = NetworkRecipe(("respre", "respre seed=7 validate_first=false"))
    monkeypatch.setitem(
        MODELS, "respre", ModelRecipe((stages,), ("fupred",), ("valid.tsv",))
    )
    tiny = [*TINY, "trainer.max_steps=2", "data.crop=24", "data.batch_pairs=600"]
    arguments = ["models", DATA, "respre", *(f"--setting={item}" for item in tiny)]
    run_remake(*arguments)

    (network,) = open_model(Path("checkpoints/respre")).networks
    trained = Path("runs/remake/respre-seed-7-validate_first-false/model.safetensors")
    assert network.path.read_bytes() == trained.read_bytes()
    text = Path("checkpoints/respre/model.json").read_text()
    metadata = json.loads(text)
    assert metadata["networks"]["contact"]["sha256"] == network.sha256
    first, second = metadata["recipe"]["training"]["contact"]
    assert (first["name"], second["init"]) == ("respre", "respre")
    assert second["seed"] == 7
    assert "valid.tsv --only fupred" in metadata["recipe"]["calibration"][-1]
    assert not any(
        entry.get("confidence")
        for entry in metadata["calibration"]
        if entry["networks"]
    )

    assert "calibrated already" not in capsys.readouterr().out
    run_remake(*arguments)
    assert "calibrated already" in capsys.readouterr().out
    assert Path("checkpoints/respre/model.json").read_text() == text


def test_missing_manifest_or_name_is_refused_before_any_work():
    with pytest.raises(InputError, match=r"has no scop2-valid\.tsv"):
        run_remake("models", DATA)
    with pytest.raises(InputError, match="is none of fupred/sequence, "):
        run_remake("accuracy", DATA, "fupred/nothing")
    assert not Path("runs").exists()


def test_row_is_what_predict_and_evaluate_give(cli, capsys, monkeypatch):
    shutil.copy(DATA / "train.tsv", DATA / "test-fupred.tsv")
    run_remake("accuracy", DATA, "fupred/structure-fupred")
    table = capsys.readouterr().out
    cells = [cell.strip() for cell in table.splitlines()[2].split("|")[1:]]

    manifest = DATA / "train.tsv"
    cli("predict", manifest, "--column", "structure", "--method", "fupred", "-o", "out")
    scores = parse_tsv(cli("evaluate", "out", manifest)[1])
    (ndo,) = [s for s in scores if (s["subset"], s["metric"]) == ("all", "ndo")]
    assert cells[:3] == ["structure-fupred", "`--method fupred`", "all 3"]
    assert float(cells[4].split()[0]) == pytest.approx(float(ndo["value"]), abs=6e-4)

    monkeypatch.setattr(TargetPredictor, "__call__", None)
    run_remake("accuracy", DATA, "fupred/structure-fupred")
    assert capsys.readouterr().out == table
    run_remake("accuracy", DATA, "fupred/structure-fupred", "--every", "2")
    assert "| 2 |" in capsys.readouterr().out


def test_contacts_are_scored(capsys):
    shutil.copy(DATA / "valid.tsv", DATA / "test-psicov.tsv")
    run_remake("accuracy", DATA, "psicov/msa-fupred")
    top_fifth = capsys.readouterr().out.splitlines()[2].split("|")[4]
    assert float(top_fifth.split()[0]) > 0.4


def test_failed_predict_is_not_scored(monkeypatch):
    row = AccuracyRow("bad", Column.SEQUENCE, "--checkpoint nowhere")
    monkeypatch.setitem(
        TABLES, "table", AccuracyTable("valid.tsv", DOMAIN_METRICS, (row,))
    )
    with pytest.raises(SystemExit):
        run_remake("accuracy", DATA, "table/bad")


def test_paired_row_gives_its_difference_from_the_other(capsys, monkeypatch):
    rows = (
        AccuracyRow("network", Column.STRUCTURE),
        AccuracyRow("paper", Column.STRUCTURE, "--method fupred --preset paper"),
    )
    table = AccuracyTable("train.tsv", {"NDO": "ndo"}, rows, against=rows[0])
    monkeypatch.setitem(TABLES, "table", table)
    run_remake("accuracy", DATA, "table/*")
    lines = capsys.readouterr().out.splitlines()[2:4]
    itself, other = (line.split("|")[4].replace(",", "").split() for line in lines)
    assert itself[1:] == ["+0.000", "(+0.000", "to", "+0.000)"]
    assert float(other[1]) == pytest.approx(
        float(other[0]) - float(itself[0]), abs=2e-3
    )
