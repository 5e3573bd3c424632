"""The base of all Lightning modules: steps, logging, optimization and checkpoints."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import lightning
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from respre_domain.features.adapter import LanguageModel
from respre_domain.features.geometry import UNKNOWN
from respre_domain.features.language_model import load_language_model
from respre_domain.networks.checkpoint import (
    FORMAT_VERSION,
    Network,
    build_network,
    migrate_weights,
)
from respre_domain.networks.losses import compute_weighted_mean
from respre_domain.training.callbacks import get_validation_scores
from respre_domain.training.datamodules.stream import Batch
from respre_domain.training.settings import to_optional_path

#: Scalars by name: `loss`, and any other metric to log in validation.
Metrics = dict[str, Tensor]


def compute_backbone_loss(
    secondary: Float[Tensor, "batch length 3"],
    shape: Float[Tensor, "batch length 8"],
    batch: Batch,
) -> tuple[Float[Tensor, ""], Metrics]:
    """Compute the cross entropy of secondary structure and shape string logits.

    Parameters
    ----------
    secondary, shape : Tensor
        The logits of each residue.
    batch : Batch
        Holds the labels under the same two names. `UNKNOWN` labels are ignored.

    Returns
    -------
    loss : Tensor
        The sum of the two losses.
    accuracies : Metrics
        `secondary_accuracy` and `shape_accuracy`.
    """
    losses, accuracies = [], {}
    for name, logits in (("secondary", secondary), ("shape", shape)):
        labels = batch[name].long()
        is_known = labels != UNKNOWN
        errors = functional.cross_entropy(logits.mT, labels, reduction="none")
        losses.append(compute_weighted_mean(errors, is_known))
        is_correct = logits.argmax(-1) == labels
        accuracies[f"{name}_accuracy"] = compute_weighted_mean(is_correct, is_known)
    return losses[0] + losses[1], accuracies


class NetworkModule(lightning.LightningModule):
    """Trains one network. A subclass implements `compute_metrics`.

    The arguments of a subclass are saved as hyperparameters too, so they must be
    plain values: numbers, strings, lists or None.

    Parameters
    ----------
    kind : str
        The type of network: `contact`, `domain` or `structure`.
    network : Network, optional
        The network to train. By default, a new one with `network_settings`.
    optimizer : callable, optional
        Creates the optimizer from `get_parameter_groups()`. Required for training.
    scheduler : callable, optional
        Creates a per-step learning rate scheduler from the optimizer. It is also
        passed `trainer` if it has such a parameter.
    esm_folder : str, optional
        A directory of downloaded ESM-2 models.
    **network_settings
        The fields of the network's settings class, such as `blocks`.
    """

    #: Validation metrics that must not fall below those of `init` for an export.
    guarded_metrics: tuple[str, ...] = ()

    def __init__(
        self,
        kind: str,
        network: Network | None = None,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        scheduler: Callable[..., Any] | None = None,
        esm_folder: str | None = None,
        **network_settings: Any,
    ) -> None:
        super().__init__()
        # The run logs its whole config, of which these are a part.
        ignored = ["network", "optimizer", "scheduler"]
        self.save_hyperparameters(ignore=ignored, logger=False)
        if network is None:
            network = build_network(kind, **network_settings)
        self.network = network.train()
        self.create_optimizer = optimizer
        self.create_scheduler = scheduler
        self.esm_directory = to_optional_path(esm_folder)
        #: The step of the latest validation during `Trainer.fit`.
        self.validated_step = -1

    def compute_metrics(self, batch: Any) -> Metrics:
        """Compute `loss` and any other metrics.

        Parameters
        ----------
        batch : Any
            A batch of the data module, on the module's device.
        """
        raise NotImplementedError

    def count_chains(self, batch: Any) -> int:
        """Return the weight of a batch in the mean validation metrics.

        Parameters
        ----------
        batch : Any
            By default, a dictionary of tensors with a leading batch dimension.
        """
        return len(next(iter(batch.values())))

    def get_parameter_groups(self) -> Iterable[Any]:
        """Return the parameters, or parameter groups, to optimize."""
        return self.network.parameters()

    def get_export_network(self) -> Network:
        """Return the network to save as `model.safetensors`."""
        return self.network

    @property
    def compute_dtype(self) -> torch.dtype:
        """The dtype of matrix products under the current autocast state."""
        if torch.is_autocast_enabled(self.device.type):
            return torch.get_autocast_dtype(self.device.type)
        return torch.float32

    def get_language_model(self, size: str) -> LanguageModel:
        """Return a frozen ESM-2, which is in neither optimizer nor checkpoints.

        Parameters
        ----------
        size : str
            Its name, such as `150M`.
        """
        return load_language_model(
            size, self.device, self.esm_directory, self.compute_dtype
        )

    def configure_optimizers(self) -> Any:
        assert self.create_optimizer is not None, "training requires `optimizer`"
        optimizer = self.create_optimizer(self.get_parameter_groups())
        if self.create_scheduler is None:
            return optimizer
        has_trainer = "trainer" in inspect.signature(self.create_scheduler).parameters
        arguments = {"trainer": self.trainer} if has_trainer else {}
        scheduler = self.create_scheduler(optimizer, **arguments)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self.compute_metrics(batch)["loss"]
        # `prog_bar=True` would copy the loss to the host at every step.
        self.log("train/loss", loss, batch_size=self.count_chains(batch))
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        metrics = self.compute_metrics(batch)
        self.log_dict(
            {f"valid/{name}": value for name, value in metrics.items()},
            batch_size=self.count_chains(batch),
            sync_dist=True,
        )

    def on_validation_end(self) -> None:
        if self.trainer.state.fn == "fit":
            self.validated_step = self.global_step

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = FORMAT_VERSION
        logged = self.trainer.callback_metrics
        checkpoint["validation_scores"] = get_validation_scores(logged)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        version = checkpoint.get("format_version", 1)
        if version >= FORMAT_VERSION:
            return
        saved = {
            name.removeprefix("network."): value
            for name, value in checkpoint["state_dict"].items()
        }
        weights = migrate_weights(saved, version, self.network)
        checkpoint["state_dict"] = {
            f"network.{name}": value for name, value in weights.items()
        }
        if weights.keys() != saved.keys():
            # Muon's momenta are stacked by shape, so added weights invalidate them.
            # They recover within about 20 steps.
            checkpoint["optimizer_states"] = []
