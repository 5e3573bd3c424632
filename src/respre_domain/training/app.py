"""The Hydra application behind `python train.py` and `respre-domain train`."""

import argparse
import atexit
import gc
import logging
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from textwrap import indent
from unittest.mock import patch

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from respre_domain.core.bundled import CONFIGS
from respre_domain.core.errors import RespreDomainError

logger = logging.getLogger(__name__)

#: The files whose settings `--help` explains, by key prefix.
_HELP_FILES = (
    ("", "train.yaml"),
    ("data.", "data/manifests.yaml"),
    ("optimizer.", "optimizer/muon.yaml"),
    ("scheduler.", "scheduler/warmup-decay.yaml"),
    ("trainer.", "trainer/default.yaml"),
    ("model.", "model/contact.yaml"),
    ("model.", "model/domain.yaml"),
    ("model.", "model/structure.yaml"),
)
_USAGE = """\
Usage: python train.py [OPTION...] [group=option...] [key=value...]

  python train.py experiment=finetune data.train=mine.tsv out=runs/mine
  python train.py -m optimizer.lr=1e-3,3e-3 seed=0,1

  -m, --multirun      run every combination of comma-separated values
  --config-dir DIR    also search DIR, for example for DIR/experiment/mine.yaml
  --cfg job           print the composed config and exit
  --hydra-help        list Hydra's other options
"""
_COMMENTED_SETTING = re.compile(r"( *)(\w+):(.*?)(?: # (.*))?")


def run_application(arguments: Sequence[str]) -> None:
    """Parse Hydra's command line, and run one training job or a sweep.

    Parameters
    ----------
    arguments : sequence of str
        Hydra's options and overrides, such as `["-m", "seed=0,1"]`.

    Raises
    ------
    RespreDomainError
        If a job fails. A sweep runs its remaining jobs first.
    """
    if {"-h", "--help"} & set(arguments):
        print(format_help(_get_config_directory(arguments)))
        return

    from respre_domain.training.config import translate_config_errors

    # With the heap frozen at exit, nanobind reports Triton's objects as leaked.
    atexit.unregister(gc.freeze)
    original_argv = sys.argv
    errors: list[RespreDomainError] = []

    @hydra.main(str(CONFIGS), "train", version_base="1.3")
    def run_job(_: DictConfig) -> float:
        job = HydraConfig.get()
        # DDP starts its other processes from `sys.argv`.
        with patch.object(sys, "argv", original_argv):
            try:
                return _run_job(job)
            except RespreDomainError as error:
                errors.append(error)
                if job.mode == RunMode.MULTIRUN:
                    logger.error("Job %s failed: %s", job.job.num, error)
                return float("inf")

    with (
        translate_config_errors(),
        patch.object(sys, "argv", [sys.argv[0], *arguments]),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        # Python 3.14's argparse rejects the lazy help string of Hydra 1.3.
        patch.object(argparse.ArgumentParser, "_check_help", create=True),
    ):
        run_job()
    if errors:
        raise errors[0]


def _run_job(job: hydra.conf.HydraConf) -> float:
    """Train, and return the exported network's validation loss to the sweeper."""
    from respre_domain.core.resources import retain_freed_memory
    from respre_domain.training.config import load_config
    from respre_domain.training.export import read_training_record
    from respre_domain.training.run import train

    # Lightning's INFO messages are hardware banners and advertisements.
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    retain_freed_memory()
    config = load_config(job.overrides.task, job.job.config_name or "train")
    sweep_index = job.job.num if job.mode == RunMode.MULTIRUN else None
    if sweep_index is not None:
        print(f"Job {sweep_index}: {' '.join(job.overrides.task)}", flush=True)
    return read_training_record(train(config, sweep_index))["loss"]


def _get_config_directory(arguments: Sequence[str]) -> Path:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--config-path", "-cp", type=Path, default=CONFIGS)
    return parser.parse_known_args(arguments)[0].config_path


def format_help(config_directory: Path) -> str:
    """Build the text of `--help` from the comments in the config files.

    Parameters
    ----------
    config_directory : Path
        The directory that contains `train.yaml`.
    """
    recipes = [
        f"{path.stem:<16}{_read_summary(path)}"
        for path in sorted(config_directory.glob("experiment/*.yaml"))
    ]
    groups = [
        f"{group.name:<16}{', '.join(sorted(p.stem for p in group.glob('*.yaml')))}"
        for group in sorted(config_directory.iterdir())
        if any(group.glob("*.yaml")) and group.name != "experiment"
    ]
    sections = {
        "Recipes (experiment=NAME)": recipes,
        "Config groups (GROUP=OPTION)": groups,
    }
    for prefix, name in _HELP_FILES:
        if (path := config_directory / name).exists():
            sections[f"Settings of {name}"] = _describe_settings(path, prefix)
    blocks = [
        f"{title}:\n{indent('\n'.join(lines), '  ')}\n"
        for title, lines in sections.items()
    ]
    return "\n".join([_USAGE, *blocks])


def _read_summary(path: Path) -> str:
    """Return the first comment of a recipe, apart from its package directive."""
    comments = re.findall(r"^# (?!@package)(.*)", path.read_text("utf-8"), re.MULTILINE)
    return comments[0] if comments else ""


def _describe_settings(path: Path, prefix: str) -> list[str]:
    """Format each setting with a trailing comment as `key=default  comment`."""
    lines, section = [], ""
    for line in path.read_text("utf-8").splitlines():
        if match := _COMMENTED_SETTING.fullmatch(line):
            indentation, key, value, comment = match.groups()
            if not indentation:
                section = key
            if comment and value and key != "_target_":
                name = prefix + (f"{section}.{key}" if indentation else key)
                lines.append(f"{f'{name}={value.strip()}':<36} {comment}")
    return lines
