"""Instantiation of Lightning's `Trainer` for the current machine or SLURM job."""

import os
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import lightning
import torch
from hydra.utils import instantiate
from lightning.pytorch.callbacks import ProgressBar, TQDMProgressBar
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import (
    LightningEnvironment,
    TorchElasticEnvironment,
)
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from omegaconf import DictConfig

from respre_domain.core.errors import InputError
from respre_domain.features.devices import get_fast_dtype, resolve_device
from respre_domain.training.cache import save_atomically
from respre_domain.training.callbacks import ValidationPrinter

#: `val_check_interval=auto` validates this many times within `max_steps`.
VALIDATION_COUNT = 10
MIN_VALIDATION_INTERVAL = 4
#: The interval of `val_check_interval=auto` without `max_steps`.
DEFAULT_VALIDATION_INTERVAL = 500


class AtomicCheckpointIO(TorchCheckpointIO):
    """Replace checkpoints atomically.

    Lightning writes to the temporary directory and moves the file. Across file
    systems, that move is a copy over the only valid checkpoint.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        save_atomically(checkpoint, Path(path))


def resolve_training_device(accelerator: str) -> torch.device:
    """Select the CPU or CUDA. Lightning's `auto` also takes MPS or a broken CUDA.

    Parameters
    ----------
    accelerator : str
        `auto`, `cpu`, `cuda` or `gpu`.
    """
    if accelerator not in ("auto", "cpu", "cuda", "gpu"):
        raise InputError(
            f"trainer.accelerator is {accelerator!r}; it must be auto, cpu or cuda"
        )
    return resolve_device("cuda" if accelerator == "gpu" else accelerator)


def _create_launch_plugins() -> list[LightningEnvironment]:
    """Make Lightning start its own processes in a SLURM job with a single task.

    Lightning otherwise assumes that `srun` started them whenever SLURM_NTASKS is set.
    """
    is_single_task = os.environ.get("SLURM_NTASKS") == "1"
    if is_single_task and not TorchElasticEnvironment.detect():
        return [LightningEnvironment()]
    return []


def build_trainer(config: DictConfig) -> lightning.Trainer:
    """Instantiate the `trainer` and `callbacks` groups, and resolve `auto` values.

    Parameters
    ----------
    config : DictConfig
        The run's config. The logger is not instantiated, because its run id is
        known only after the run directory has been claimed.
    """
    factory = instantiate(config.trainer, _partial_=True, _convert_="all")
    settings = factory.keywords
    device = resolve_training_device(settings["accelerator"])
    settings["accelerator"] = device.type
    if settings["precision"] == "auto":
        has_bfloat16 = get_fast_dtype(device) == torch.bfloat16
        settings["precision"] = "bf16-mixed" if has_bfloat16 else "32-true"
    if isinstance(settings["max_time"], int | float):
        settings["max_time"] = timedelta(seconds=settings["max_time"])
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")

    callbacks = [instantiate(node) for node in config.callbacks.values() if node]
    if not any(isinstance(callback, ProgressBar) for callback in callbacks):
        if settings["enable_progress_bar"] and sys.stdout.isatty():
            callbacks.append(TQDMProgressBar())
        elif settings["enable_progress_bar"]:
            settings["enable_progress_bar"] = False
            callbacks.append(ValidationPrinter())
    try:
        if settings["val_check_interval"] == "auto":
            settings["val_check_interval"] = _get_validation_interval(
                settings["max_steps"]
            )
        return factory(
            logger=False,
            callbacks=callbacks,
            plugins=[AtomicCheckpointIO(), *_create_launch_plugins()],
            default_root_dir=config.out,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(f"trainer: {' '.join(str(error).split())}") from error


def _get_validation_interval(max_steps: int) -> int:
    if max_steps < 0:
        return DEFAULT_VALIDATION_INTERVAL
    return max(max_steps // VALIDATION_COUNT, MIN_VALIDATION_INTERVAL)
