"""Lightning callbacks: learning curves, progress lines and batch norm freezing."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import Callback
from scipy.ndimage import uniform_filter1d
from torch import Tensor, nn

from respre_domain.core.files import write_atomically
from respre_domain.training.optimizer import get_budget_fraction

#: Validation metrics by name, without the `valid/` prefix. One of them is `loss`.
Scores = dict[str, float]

#: The minimum time between two plots while training runs.
PLOT_INTERVAL_SECONDS = 60
#: The training loss is smoothed over this fraction of the steps.
SMOOTHING_FRACTION = 0.04


def get_validation_scores(logged: Mapping[str, Any]) -> Scores:
    """Select the validation metrics.

    Parameters
    ----------
    logged : mapping
        Logged values by name, such as `Trainer.callback_metrics`.
    """
    return {
        name.removeprefix("valid/"): float(value)
        for name, value in logged.items()
        if name.startswith("valid/")
    }


def print_scores(title: str, scores: Mapping[str, float]) -> None:
    """Print metrics on one line.

    Parameters
    ----------
    title : str
        The start of the line.
    scores : mapping of str to float
        The metrics by name.
    """
    text = ", ".join(f"{name} {value:.4f}" for name, value in sorted(scores.items()))
    print(f"{title}: {text}", flush=True)


class ValidationPrinter(Callback):
    """Print one line per validation, in place of a progress bar in a log file."""

    def on_validation_end(self, trainer: lightning.Trainer, module: nn.Module) -> None:
        if trainer.is_global_zero and trainer.state.fn == "fit":
            scores = get_validation_scores(trainer.callback_metrics)
            print_scores(f"Step {trainer.global_step}", scores)


class FreezeBatchNorm(Callback):
    """Switch batch norm to its running statistics for the end of training.

    The chains of a batch have similar lengths and MSA depths, so its statistics
    differ from those of the whole data set.

    Parameters
    ----------
    start : float
        The fraction of the budget at which the statistics are frozen.
    """

    def __init__(self, start: float) -> None:
        self.start = start
        self.layers: list[nn.Module] = []

    def on_train_start(self, trainer: lightning.Trainer, module: nn.Module) -> None:
        self.layers = [m for m in module.modules() if isinstance(m, nn.BatchNorm2d)]

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        is_training = bool(self.layers) and get_budget_fraction(trainer) < self.start
        for layer in self.layers:
            layer.training = is_training


class LearningCurves(Callback):
    """Plot the loss of every step and the metrics of every validation.

    The history is part of the checkpoint, so a resumed run continues its curves.

    Parameters
    ----------
    path : str
        The PNG file to write.
    """

    def __init__(self, path: str) -> None:
        self.path = Path(path)
        self.train_losses: dict[int, float] = {}
        self.validations: dict[int, Scores] = {}
        #: Losses stay on the device between logging steps, to avoid synchronisation.
        self.pending_losses: dict[int, Tensor] = {}
        self.plot_time = time.monotonic()
        self.plotted_point_count = 0

    def on_train_batch_end(
        self, trainer: Any, module: nn.Module, outputs: Any, *_: Any
    ) -> None:
        self.pending_losses[trainer.global_step] = outputs["loss"].detach()
        if trainer.global_step % max(trainer.log_every_n_steps, 1) == 0:
            self._flush_losses()
            trainer.progress_bar_metrics["loss"] = self.train_losses[
                trainer.global_step
            ]

    def on_validation_end(self, trainer: lightning.Trainer, module: nn.Module) -> None:
        scores = get_validation_scores(trainer.callback_metrics)
        self.validations.setdefault(trainer.global_step, scores)
        if time.monotonic() - self.plot_time > PLOT_INTERVAL_SECONDS:
            self._update_plot(trainer)

    def teardown(self, trainer: lightning.Trainer, *_: Any, **__: Any) -> None:
        self._update_plot(trainer)

    def state_dict(self) -> dict[str, Any]:
        self._flush_losses()
        return {"train_losses": self.train_losses, "validations": self.validations}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.train_losses = state_dict["train_losses"]
        self.validations = state_dict["validations"]

    def _flush_losses(self) -> None:
        if self.pending_losses:
            values = torch.stack(list(self.pending_losses.values())).tolist()
            self.train_losses.update(zip(self.pending_losses, values, strict=True))
            self.pending_losses = {}

    def _update_plot(self, trainer: lightning.Trainer) -> None:
        self._flush_losses()
        point_count = len(self.train_losses) + len(self.validations)
        is_outdated = point_count != self.plotted_point_count
        has_data = self.train_losses and self.validations
        if trainer.is_global_zero and has_data and is_outdated:
            plot_learning_curves(self.train_losses, self.validations, self.path)
            self.plot_time, self.plotted_point_count = time.monotonic(), point_count


def plot_learning_curves(
    train_losses: Mapping[int, float], validations: Mapping[int, Scores], path: Path
) -> None:
    """Write a PNG with the losses on the left and the other metrics on the right.

    Parameters
    ----------
    train_losses : mapping of int to float
        The training loss by step.
    validations : mapping of int to Scores
        The validation metrics by step.
    path : Path
        The destination.
    """
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(11, 4))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.13, top=0.92)
    loss_axes, metric_axes = figure.subplots(1, 2, sharex=True)
    steps, losses = list(train_losses), np.array(list(train_losses.values()))
    window = max(3, round(SMOOTHING_FRACTION * len(steps)))
    loss_axes.plot(steps, losses, color="0.85", linewidth=0.8, label="train, per step")
    smoothed = uniform_filter1d(losses, window)
    loss_axes.plot(steps, smoothed, color="0.3", label=f"train, mean of {window}")
    for name in sorted({name for scores in validations.values() for name in scores}):
        values = [scores.get(name, np.nan) for scores in validations.values()]
        axes, label = (
            (loss_axes, "validation") if name == "loss" else (metric_axes, name)
        )
        axes.plot(list(validations), values, marker="o", markersize=4, label=label)
    for axes, title in ((loss_axes, "Loss"), (metric_axes, "Validation metrics")):
        axes.set(title=title, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(frameon=False)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=110)
