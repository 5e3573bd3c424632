"""A run directory loses no work, reuses nothing stale, and opens in later releases."""

import errno
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from training_helpers import (
    NO_PLOT,
    TINY,
    read_logged_values,
    train_tiny_network,
    write_two_chain_dataset,
)

from respre_domain.core.errors import InputError
from respre_domain.formats.manifest import read_manifest
from respre_domain.networks.checkpoint import build_network, save_checkpoint
from respre_domain.training.config import load_config
from respre_domain.training.datamodules.base import DataSplits, read_manifests
from respre_domain.training.datamodules.chains import load_chains
from respre_domain.training.run import train
from respre_domain.training.run_directory import RunDirectory
from respre_domain.training.run_hash import compute_run_hash
from respre_domain.training.settings import to_paths


@pytest.fixture
def train_run():
    """Train in `run/` on two chains."""
    dataset = write_two_chain_dataset()
    return lambda *overrides, steps=1: train_tiny_network(
        *dataset, "out=run", *overrides, steps=steps
    )


def compute_hash(*overrides):
    config = load_config([*TINY, *overrides])
    train_rows, valid_rows = (
        read_manifests(to_paths(config.data[split]), config.data.scheme)
        for split in ("train", "valid")
    )
    return compute_run_hash(config, DataSplits(train_rows, valid_rows, valid_rows))


def get_logged_steps(run_directory):
    return [step for step, _ in read_logged_values(run_directory, "train/loss")]


def save_random_network(path):
    save_checkpoint(build_network("contact", channels=32, blocks=1), Path(path))


def remove_last_sequence(alignment):
    text = Path(alignment).read_text()
    Path(alignment).write_text(text[: text.rindex(">")])


def downgrade_run_directory(directory, version):
    """Rewrite a run directory with the files that format version 1 or 2 had."""
    config = OmegaConf.load(Path(__file__).with_name("config-0.3.0.yaml"))
    checkpoint = torch.load(directory / "last.ckpt", weights_only=True)
    checkpoint.update(lr_schedulers=[], callbacks={})
    del checkpoint["hyper_parameters"]
    for group in checkpoint["optimizer_states"][0]["param_groups"]:
        del group["initial_lr"]
    torch.save(checkpoint, directory / "last.ckpt")
    shutil.rmtree(directory / "checkpoints", ignore_errors=True)
    state = {"format_version": 2, "identity": "5" * 64, "logger_id": "abc"}
    (directory / "run.json").write_text(json.dumps(state))
    if version == 1:
        del config.data["scheme"], config["distil"], config["teacher"]
        (directory / "run.json").rename(directory / "run-id")
        (directory / "model.json").unlink()
        shutil.rmtree(directory / "candidate")
    OmegaConf.save(config, directory / "config.yaml")


def test_hash_covers_file_contents_and_settings():
    overrides = [*write_two_chain_dataset(), "init=a.safetensors", "data.context=c.fa"]
    save_random_network("a.safetensors")
    Path("c.fa").write_text(">a\nAAAA\n")
    hashes = [compute_hash(*overrides)]
    for change_file in (
        lambda: save_random_network("a.safetensors"),
        lambda: remove_last_sequence("1yeb.a3m"),
        lambda: remove_last_sequence("1adz.a3m"),
        lambda: shutil.copy("1adz.pdb", "1yeb.pdb"),
        lambda: Path("c.fa").write_text(">a\nAAaa\n"),
    ):
        change_file()
        hashes.append(compute_hash(*overrides))
    changes = ("data.crop=32", "optimizer.lr=1e-5", "scheduler.decay=0.5", "+model.x=1")
    hashes += [compute_hash(*overrides, change) for change in changes]
    assert len(set(hashes)) == len(hashes)


def test_hash_excludes_file_names_budget_and_hardware():
    overrides = write_two_chain_dataset()
    shutil.copy("train.tsv", "2024")
    changes = [
        "data.train=2024",
        "trainer.max_time=9",
        "data.readers=3",
        "logger=wandb",
    ]
    assert compute_hash(*overrides, *changes, "data.cache=x") == compute_hash(
        *overrides
    )


def test_changed_file_is_parsed_again(tmp_path):
    write_two_chain_dataset()
    rows = read_manifest(Path("train.tsv"))
    (before,) = load_chains(rows, tmp_path / "cache", 0)
    remove_last_sequence("1yeb.a3m")
    (after,) = load_chains(rows, tmp_path / "cache", 0)
    assert len(after.alignment) == len(before.alignment) - 1


@pytest.mark.parametrize("name", ["model.safetensors", "model.json", "config.yaml"])
def test_file_without_resumable_run_is_not_overwritten(name, train_run):
    Path("run").mkdir()
    Path("run", name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        train_run()
    assert Path("run", name).read_text() == "mine"


def test_published_model_survives_later_commands(train_run):
    model = train_run(steps=2)
    first, modification_time = model.read_bytes(), model.stat().st_mtime_ns
    train_run(steps=2)
    assert model.stat().st_mtime_ns == modification_time

    train_run(steps=12)
    second = model.read_bytes()
    assert Path("run/earlier-1/model.safetensors").read_bytes() == first != second
    assert Path("run/earlier-1/model.json").exists()

    Path("run/last.ckpt").unlink()
    with pytest.raises(InputError, match="would be overwritten"):
        train_run()
    assert model.read_bytes() == second


def test_concurrent_run_is_refused(train_run):
    with RunDirectory(Path("run")).lock():
        with pytest.raises(InputError, match="another run is training in run"):
            train_run()
        assert not Path("run/run.json").exists()


def test_full_disk_gives_one_line_and_resumable_run(
    cli, capsys, monkeypatch, train_run
):
    train_run(steps=2)
    capsys.readouterr()
    saved = Path("run/last.ckpt").read_bytes()
    write_bytes = Path.write_bytes

    def write_half(path, contents):
        write_bytes(path, contents[: len(contents) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_half)
        status, _, messages = cli("train", "resume=run", "trainer.max_steps=4")
    assert status == 1
    assert messages.splitlines() == [
        "error: run: No space left on device; "
        "free disk space, and the same command resumes the run"
    ]
    assert Path("run/last.ckpt").read_bytes() == saved
    assert not list(Path("run").rglob(".partial*"))
    shutil.rmtree("run/logs")
    train_run(steps=4)
    assert get_logged_steps("run") == [2, 3]


def test_checkpoint_is_not_written_through_temporary_directory(monkeypatch, train_run):
    train_run()
    monkeypatch.setattr(tempfile, "tempdir", "no/such/directory")
    train_run(steps=2)
    assert torch.load("run/last.ckpt", weights_only=True)["global_step"] == 2


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_run_directory_resumes_from_its_saved_config(version, train_run):
    train_run(steps=2)
    downgrade_run_directory(Path("run"), version)
    with pytest.raises(InputError, match=r"seed 0 != 1.*resume=run"):
        train_run("seed=1")
    for steps in (4, 5):
        overrides = [f"trainer.max_steps={steps}", "trainer.log_every_n_steps=1"]
        config = load_config(["resume=run", NO_PLOT, *overrides])
        assert config.data.scheme == ("cath" if version == 1 else "scop")
        assert train(config) == Path("run/model.safetensors")
    assert get_logged_steps("run") == [0, 1, 2, 3, 4]
    assert json.loads(Path("run/run.json").read_text())["format_version"] == 3


def test_version_2_run_directory_resumes_with_same_command(train_run):
    train_run(steps=2)
    downgrade_run_directory(Path("run"), 2)
    train_run(steps=3)
    assert get_logged_steps("run") == [0, 1, 2]
    assert json.loads(Path("run/run.json").read_text())["logger_id"] == "abc"


def test_run_with_other_settings_or_data_is_refused(train_run):
    train_run()
    with pytest.raises(
        InputError, match=r"Cannot resume run: optimizer.lr 0.003 != 0.1"
    ):
        train_run("optimizer.lr=0.1")
    remove_last_sequence("1yeb.a3m")
    with pytest.raises(InputError, match=r"run hash \w{8} != \w{8}, because an input"):
        train_run()


def test_earlier_structure_run_keeps_its_architecture():
    config = OmegaConf.load(Path(__file__).with_name("config-0.3.0.yaml"))
    config.model = {"kind": "structure", "residue_width": 16, "rounds": 1}
    Path("run").mkdir()
    OmegaConf.save(config, "run/config.yaml")
    model = load_config(["resume=run"]).model
    assert (model.kind, model.rounds, model.pair_width) == ("structure", 1, 0)
