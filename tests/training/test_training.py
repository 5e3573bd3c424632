"""Whole runs: budgets, resuming, expanding a network, and invalid settings."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TRAINING_EXAMPLES, make_command, parse_tsv
from safetensors.torch import load_file
from training_helpers import (
    TINY,
    read_logged_values,
    train_tiny_network,
    write_two_chain_dataset,
)

from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.training.config import load_config
from respre_domain.training.optimizer import orthogonalize_matrices
from respre_domain.training.run import train

ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests" / "networks" / "format-1" / "contact.safetensors"
SKIP_COMPARISON = "validate_first=false"


def test_bare_train_py_exports_model_and_learning_curves(cli):
    command = [sys.executable, ROOT / "train.py", "model.blocks=2"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "data.train=" in process.stdout
    (network,) = Path("runs").glob("*/model.safetensors")
    assert network.with_name("learning-curves.png").read_bytes().startswith(b"\x89PNG")
    callbacks = torch.load(network.with_name("last.ckpt"))["callbacks"]
    assert len(callbacks["LearningCurves"]["train_losses"]) == 20
    assert len(callbacks["LearningCurves"]["validations"]) == 5
    for model in (network, network.parent):
        options = ["--method", "fupred", "--checkpoint", model]
        _, table, _ = cli("predict", TRAINING_EXAMPLES / "1adz.a3m", *options)
        assert parse_tsv(table)[0]["nres"] == "71"


def test_loss_falls_on_schedule_and_seed_reproduces_run():
    dataset = write_two_chain_dataset()
    first = load_checkpoint(train_tiny_network(*dataset, "out=a", steps=40))
    second = load_checkpoint(train_tiny_network(*dataset, "out=b", steps=40))
    losses = [loss for _, loss in read_logged_values("a", "train/loss")]
    assert np.mean(losses[-10:]) < 0.6 * np.mean(losses[:3])
    torch.testing.assert_close(first.state_dict(), second.state_dict())
    rates = [rate for _, rate in read_logged_values("a", "lr-Muon/pg1")]
    assert rates[0] < rates[1] == rates[12] == 3e-3
    assert rates[14:] == sorted(rates[14:], reverse=True)
    assert rates[-1] < 1e-4


def test_killed_run_resumes():
    overrides = [*TINY, *write_two_chain_dataset(), "trainer.max_steps=100"]
    overrides += ["save_every=0.2", "out=run"]
    command = make_command("train", *overrides)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not Path("run/last.ckpt").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    saved_step = torch.load("run/last.ckpt", weights_only=True)["global_step"]
    shutil.rmtree("run/logs", ignore_errors=True)
    train(load_config(overrides))
    steps = [step for step, _ in read_logged_values("run", "train/loss")]
    assert steps == list(range(saved_step, 100))


def test_checkpoint_with_format_1_weights_resumes():
    overrides = [*write_two_chain_dataset(), "out=run"]
    train_tiny_network(*overrides, steps=2)
    saved = torch.load("run/last.ckpt", weights_only=True)
    format_1_names = {f"network.{name}" for name in load_file(FORMAT_1)}
    for name in saved["state_dict"].keys() - format_1_names:
        del saved["state_dict"][name]
    del saved["format_version"]
    del saved["optimizer_states"][0]["param_groups"][1]["params"][-1]
    torch.save(saved, "run/last.ckpt")
    train_tiny_network(*overrides, steps=4)
    assert [step for step, _ in read_logged_values("run", "train/loss")] == [0, 1, 2, 3]


def test_branches_missing_from_format_1_are_trained():
    trained = train_tiny_network(f"init={FORMAT_1}", SKIP_COMPARISON, steps=5)
    before = load_checkpoint(FORMAT_1).precision_stem
    after = load_checkpoint(trained).precision_stem
    for name in (
        "from_corrected",
        "context.0.second.weight",
        "context.0.norm.weight",
        "to_factor.bias",
    ):
        change = after.get_parameter(name) - before.get_parameter(name)
        assert change.abs().max() > 1e-4, name


def test_time_budget_ends_bfloat16_run():
    overrides = ["trainer.max_time=1", "trainer.precision=bf16-mixed", "out=run"]
    train_tiny_network(*write_two_chain_dataset(), *overrides, steps=100_000)
    assert 0 < len(read_logged_values("run", "train/loss")) < 1000


def test_grow_adds_esm_stem_and_block():
    dataset = write_two_chain_dataset()
    initial = train_tiny_network(*dataset).parent
    overrides = [f"init={initial}", SKIP_COMPARISON, "grow.esm=8M", "grow.blocks=3"]
    settings = load_checkpoint(train_tiny_network(*dataset, *overrides)).settings
    assert (settings.blocks, settings.esm) == (3, "8M")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["data.trian=x"], "data.trian"),
        (["experiment=missing"], "experiment/missing"),
        (["trainer.accelerator=mps"], "'mps'"),
        (["data.scheme=pfam"], "cath, scop"),
        (["+model.layers=3"], "layers"),
        (["model._target_=no.Such"], "no.Such"),
        (["teacher=respre"], "teacher=respre requires distil="),
        (["data.structures=pdb"], "requires a directory of alignments"),
        (["resume=nowhere"], "cannot resume nowhere"),
        (["data.train=x", "data.valid=y"], "x: No such file"),
        (["data.train=mine (1).csv"], "'data.train=mine (1).csv'; write key=value"),
    ],
)
def test_invalid_setting_gives_one_line(cli, overrides, cause):
    status, _, messages = cli("train", *overrides)
    assert (status, messages.count("\n")) == (1, 1)
    assert cause in messages


@pytest.mark.parametrize("shape", [(2, 32, 96), (1, 96, 32)])
def test_muon_update_is_nearly_orthogonal(shape):
    singular_values = torch.linalg.svdvals(orthogonalize_matrices(torch.randn(shape)))
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.3
