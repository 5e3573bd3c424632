"""The Hydra application, the config groups, and Lightning's loggers and strategies."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import make_command
from lightning.fabric.accelerators import CUDAAccelerator, MPSAccelerator
from lightning.pytorch.plugins.environments import SLURMEnvironment
from omegaconf import OmegaConf
from training_helpers import (
    NO_PLOT,
    TINY,
    read_logged_values,
    train_tiny_network,
    write_two_chain_dataset,
)

from respre_domain.core.bundled import CONFIGS
from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.training.config import load_config
from respre_domain.training.modules.contact import ContactModule
from respre_domain.training.trainer import build_trainer

RECIPES = sorted(path.stem for path in CONFIGS.glob("experiment/*.yaml"))


class ConstantLossModule(ContactModule):
    """A researcher's subclass, with a hyperparameter that the base class lacks."""

    def __init__(self, constant, **arguments):
        super().__init__(**arguments)
        self.constant = constant

    def compute_metrics(self, batch):
        return {"loss": 0 * super().compute_metrics(batch)["loss"] + self.constant}


def make_trainer(*overrides):
    return build_trainer(load_config(["out=run", *overrides]))


def write_recipe(config_directory, seed):
    path = Path(config_directory, "experiment", "mine.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"# @package _global_\n# A new recipe.\nseed: {seed}\n")


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_has_step_budget_validation_and_accepts_gpu_batches(recipe):
    config = load_config(
        [
            "data=gpu",
            f"experiment={recipe}",
            "data.workers=7",
            "data.train=x",
            "init=null",
        ]
    )
    expected = {**OmegaConf.load(CONFIGS / "data" / "gpu.yaml"), "workers": 7}
    assert {key: config.data[key] for key in expected} == expected
    assert (config.data.valid_limit or 100) >= 100
    assert config.model.kind in config.datamodule._target_
    assert (
        OmegaConf.load(CONFIGS / "experiment" / f"{recipe}.yaml").trainer.max_steps > 0
    )


def test_command_line_overrides_example_batch_size():
    assert load_config([]).data.crop == 48
    assert load_config(["data.crop=32"]).data.crop == 32


def test_init_selects_module_and_data_module():
    config = load_config(["init=domain-8M"])
    assert config.model._target_.endswith(".DomainModule")
    assert config.datamodule._target_.endswith(".DomainDataModule")


def test_train_py_reads_configs_of_its_clone():
    shutil.copy(CONFIGS.parent / "train.py", ".")
    shutil.copytree(CONFIGS, "configs")
    write_recipe("configs", seed=41)
    command = [sys.executable, "train.py", "experiment=mine", "--help"]
    assert "A new recipe." in subprocess.check_output(command, text=True)


def test_config_path_replaces_bundled_configs(cli):
    shutil.copytree(CONFIGS, "configs")
    write_recipe("configs", seed=41)
    option = f"--config-path={Path('configs').resolve()}"
    assert "seed: 41" in cli("train", option, "experiment=mine", "--cfg", "job")[1]


def test_help_explains_settings_and_lists_recipes(cli):
    status, text, _ = cli("train", "--help")
    assert status == 0
    lines = {line.split()[0]: line for line in text.splitlines() if line.strip()}
    assert "peak learning rate" in lines["optimizer.lr=3.0e-3"]
    assert all(len(lines[recipe].split()) > 3 for recipe in RECIPES)
    config = load_config([])
    for group in ("data", "grow", "optimizer", "trainer"):
        for key in config[group].keys() - {"_target_"}:
            assert f" {group}.{key}=" in text


def test_sweep_with_config_dir_runs_every_job_despite_a_failure(cli):
    write_recipe("extra", seed=41)
    overrides = [*TINY, *write_two_chain_dataset(), NO_PLOT, "trainer.max_steps=1"]
    sweep = ["-m", "--config-dir", "extra", "experiment=mine", "out=sweep"]
    status, _, messages = cli("train", *sweep, *overrides, "data.scheme=x,cath,scop")
    assert status == 1
    assert "Job 0 failed" in messages
    configs = [
        OmegaConf.load(path.with_name("config.yaml"))
        for path in Path("sweep").glob("*/model.safetensors")
    ]
    settings = sorted((config.seed, config.data.scheme) for config in configs)
    assert settings == [(41, "cath"), (41, "scop")]


def test_components_are_replaced_through_target(monkeypatch):
    monkeypatch.setattr(
        sys.modules["training_helpers"], "Module", ConstantLossModule, False
    )
    overrides = ["model._target_=training_helpers.Module", "+model.constant=3"]
    overrides += ["optimizer=adamw", "scheduler=cosine", "callbacks=ema"]
    train_tiny_network(*write_two_chain_dataset(), *overrides, "out=run", steps=2)
    assert read_logged_values("run", "train/loss") == [(0, 3), (1, 3)]
    rates = [rate for _, rate in read_logged_values("run", "lr-AdamW")]
    assert rates == pytest.approx([1e-3, 5e-4])
    restored = ConstantLossModule.load_from_checkpoint("run/last.ckpt")
    assert (restored.constant, restored.network.settings.blocks) == (3, 2)


def test_tensorboard_receives_losses():
    pytest.importorskip("tensorboard")
    train_tiny_network(*write_two_chain_dataset(), "logger=tensorboard", "out=run")
    events = Path("run/logs/tensorboard").glob("events.*")
    contents = b"".join(path.read_bytes() for path in events)
    assert b"train/loss" in contents
    assert b"valid/loss" in contents


def test_data_loader_workers_feed_training():
    overrides = [*write_two_chain_dataset(), "data.workers=1", "out=run"]
    train_tiny_network(*overrides, steps=3)
    assert len(read_logged_values("run", "train/loss")) == 3


@pytest.mark.parametrize("accelerator", [MPSAccelerator, CUDAAccelerator])
def test_unusable_accelerator_falls_back_to_cpu(accelerator, monkeypatch):
    monkeypatch.setattr(accelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert make_trainer().strategy.root_device.type == "cpu"


def test_srun_processes_are_not_launched_again(monkeypatch):
    job = {"NTASKS": 2, "NTASKS_PER_NODE": 2, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    trainer = make_trainer(*TINY, "trainer=ddp", "trainer.devices=2")
    assert isinstance(trainer.strategy.cluster_environment, SLURMEnvironment)


def test_wandb_receives_config_and_keeps_run_id_on_resume():
    overrides = [*TINY, NO_PLOT, "logger=wandb", "logger.offline=true", "out=run"]
    for steps in (1, 2):
        command = make_command("train", *overrides, f"trainer.max_steps={steps}")
        messages = subprocess.run(command, check=True, capture_output=True).stderr
        assert b"nanobind" not in messages
    first, second = Path("run/wandb").glob("offline-run-*/*.wandb")
    assert first.name == second.name
    for key in (b"train/loss", b"freeze_norm", b"batch_pairs"):
        assert key in first.read_bytes()


def test_ddp_starts_two_cpu_processes_in_single_task_slurm_job(monkeypatch):
    job = {"NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0, "JOB_NAME": "train"}
    for name, value in job.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", loopback)
    overrides = ["trainer=ddp", "trainer.devices=2", "trainer.max_steps=5", "out=run"]
    command = make_command("train", *TINY, *overrides)
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr[-3000:]
    assert "MEMBER: 2/2" in process.stderr
    assert process.stdout.count("Exported") == 1
    assert load_checkpoint(Path("run/model.safetensors")).settings.blocks == 2
