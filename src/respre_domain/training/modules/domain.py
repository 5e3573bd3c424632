"""The Lightning module of the domain network: its losses, LoRA and distillation."""

from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float, Int8, UInt8
from torch import Tensor
from torch.nn import functional

from respre_domain.core.domains import UNASSIGNED
from respre_domain.core.errors import InputError
from respre_domain.core.options import Scheme, parse_choice
from respre_domain.core.target import CONTACT_DISTANCE
from respre_domain.core.tracks import TRACKS
from respre_domain.features.adapter import LanguageModel, get_residue_mask
from respre_domain.features.esm2_lora import TrainableEsm2
from respre_domain.features.geometry import compute_distances
from respre_domain.features.language_model import (
    get_weights_digest,
    load_language_model,
)
from respre_domain.formats.manifest import SCHEMES
from respre_domain.networks.cells import CELL, pool_pairs
from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.networks.domain import (
    DomainEmbeddings,
    DomainLogits,
    DomainNetwork,
)
from respre_domain.networks.losses import (
    DomainLabels,
    LogitsLike,
    SchemeLogits,
    compute_cross_entropy,
    compute_domain_losses,
    compute_weighted_mean,
    normalize_per_chain,
)
from respre_domain.training.cache import get_cache_directory
from respre_domain.training.datamodules.stream import Batch
from respre_domain.training.datamodules.track_labels import UNKNOWN_LABEL
from respre_domain.training.initial_network import find_network_file
from respre_domain.training.modules.base import (
    Metrics,
    NetworkModule,
    compute_backbone_loss,
)
from respre_domain.training.modules.distillation import (
    compute_feature_loss,
    compute_logit_loss,
    select_teacher_scheme,
)
from respre_domain.training.modules.embedding_cache import EmbeddingCache
from respre_domain.training.optimizer import get_budget_fraction

BACKBONE_WEIGHT, TOUCHING_WEIGHT, TRACK_WEIGHT = 0.03, 0.5, 0.3
#: The weight of the loss on the teacher's embeddings falls to 0 over this fraction.
FEATURE_LOSS_FRACTION = 0.5
#: Two cells touch if they have residues within this many Å.
TOUCHING_DISTANCE = 10
#: A degraded contact map is attenuated in patches of about this many cells a side.
PATCH_CELLS = 5
#: Contacts that are attenuated below this factor are removed.
MIN_ATTENUATION = 0.15

#: Each network's ESM-2 with its digest, kept out of the module so that callbacks can
#: copy and save that.
_LANGUAGE_MODELS: WeakKeyDictionary[DomainNetwork, dict[Any, Any]] = WeakKeyDictionary()


def compute_domain_metrics(logits: LogitsLike, batch: Batch) -> Metrics:
    """Compute the domain losses, each chain under the scheme of its labels.

    Parameters
    ----------
    logits : LogitsLike
        The logits for both schemes.
    batch : Batch
        Holds the labels `domain`, `distance` and `scheme`.
    """
    labels = DomainLabels(batch["domain"].long(), batch["distance"])
    losses = compute_domain_losses(SchemeLogits.select(logits, batch["scheme"]), labels)
    return {
        "loss": losses.total,
        "same_domain_loss": losses.same,
        "boundary_loss": losses.boundary,
        "in_domain_loss": losses.in_domain,
    }


class Teacher(NamedTuple):
    """A trained network whose probabilities are a second set of labels."""

    network: DomainNetwork
    weight: float
    #: The student's initial network, which may be the teacher itself.
    start: DomainNetwork | None
    #: The index of the scheme that `network` teaches. `start` teaches the other.
    scheme: int


def load_teacher(
    weight: float, teacher: str | None, init: str | None, scheme: str
) -> Teacher:
    """Load the network to distil.

    Parameters
    ----------
    weight : float
        The weight of the distillation loss.
    teacher, init : str or None
        The settings of these names. Without `teacher`, `init` is distilled.
    scheme : str
        The scheme that `teacher` teaches.
    """

    def load_network(name: str | None) -> Any:
        if name is None:
            return None
        return load_checkpoint(find_network_file(name, "domain"))

    start = load_network(init)
    if (network := load_network(teacher) or start) is None:
        raise InputError("distil needs init= or teacher= a domain network")
    return Teacher(network, weight, start, SCHEMES.index(parse_choice(Scheme, scheme)))


class DomainModule(NetworkModule):
    """Trains the domain network, with backbone and cell contacts as auxiliary tasks.

    Parameters
    ----------
    adapter_lr : float, optional
        The learning rate of ESM-2's adapters. By default they are frozen.
    distil, teacher, init, scheme
        See `load_teacher`. The teacher is no submodule, so it is not trained or saved.
    distil_until : float, optional
        The fraction of the budget after which the teacher is dropped. By default, 1.
    pool : int, optional
        If set, batches recur, so ESM-2's output is cached in the directory `cache`.
    cache : str, optional
        By default, the user's cache directory.
    **arguments
        See `NetworkModule`.
    """

    network: DomainNetwork

    def __init__(
        self,
        adapter_lr: float | None = None,
        distil: float | None = None,
        teacher: str | None = None,
        init: str | None = None,
        scheme: str = "scop",
        distil_until: float | None = None,
        pool: int | None = None,
        cache: str | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        if adapter_lr and (self.network.adapters is None or pool):
            raise InputError(
                f"model.adapter_lr={adapter_lr} needs data.pool=null, and adapters: "
                "set model.adapter_rank, or grow.adapter_rank with init="
            )
        if self.network.adapters is not None:
            self.network.adapters.requires_grad_(bool(adapter_lr))
        self.adapter_lr = adapter_lr
        self.distil_until = 1.0 if distil_until is None else distil_until
        self.cache_directory = get_cache_directory(cache) if pool else None
        self.teacher = None
        if distil is not None:
            self.teacher = load_teacher(distil, teacher, init, scheme)

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        named = self.network.named_parameters()
        head = [value for name, value in named if not name.startswith("adapters.")]
        if not self.adapter_lr or self.network.adapters is None:
            return [{"params": head}]
        adapters = list(self.network.adapters.parameters())
        return [{"params": head}, {"params": adapters, "lr": self.adapter_lr}]

    # Validation may be the first caller, and training cannot use inference tensors.
    @torch.inference_mode(False)
    def _load_language_model(self, network: DomainNetwork) -> tuple[LanguageModel, str]:
        name, adapters = network.settings.esm, network.adapters
        digest = get_weights_digest(name, self.esm_directory)
        if network is self.network and self.adapter_lr and adapters is not None:
            base = load_language_model(
                name, self.device, self.esm_directory, torch.float32
            )
            return TrainableEsm2(base, adapters, self.compute_dtype), digest
        if adapters is not None:
            digest += adapters.copy_weights().digest
        model = network.load_language_model(
            self.device, self.esm_directory, self.compute_dtype
        )
        return model, digest

    def compute_embeddings(
        self, network: DomainNetwork, tokens: UInt8[Tensor, "batch length"]
    ) -> DomainEmbeddings:
        """Run ESM-2, or read its output from the cache, and embed it.

        Parameters
        ----------
        network : DomainNetwork
            The student or a teacher.
        tokens : Tensor
            The batch's sequences.
        """
        loaded = _LANGUAGE_MODELS.setdefault(network, {})
        key = self.device, self.compute_dtype, self.adapter_lr
        if key not in loaded:
            loaded[key] = self._load_language_model(network)
        language_model, digest = loaded[key]
        extract_features = partial(network.extract_features, language_model)
        if self.cache_directory is None:
            return network.embed(extract_features(tokens), tokens)
        cache = EmbeddingCache(self.cache_directory, digest, self.compute_dtype)
        return network.embed(cache.get_features(extract_features, tokens), tokens)

    def compute_metrics(self, batch: Batch) -> Metrics:
        embeddings = self.compute_embeddings(self.network, batch["tokens"])
        contacts = _sample_input_contacts(batch) if self.training else None
        logits = self.network(embeddings, contacts)
        metrics = compute_domain_metrics(logits, batch)
        backbone, _ = compute_backbone_loss(logits.secondary, logits.shape, batch)
        loss = metrics["loss"] + BACKBONE_WEIGHT * backbone
        if self.network.settings.tracks:
            track_losses = _compute_track_losses(logits.tracks, batch["tracks"])
            loss = loss + TRACK_WEIGHT * sum(track_losses.values())
            metrics |= track_losses
        if self.training:
            loss = loss + TOUCHING_WEIGHT * _compute_touching_loss(logits, batch)
            if self.teacher is not None:
                loss = loss + self._compute_distillation_loss(
                    self.teacher, batch, embeddings, logits, contacts
                )
        return metrics | {"loss": loss}

    def _compute_distillation_loss(
        self,
        teacher: Teacher,
        batch: Batch,
        embeddings: DomainEmbeddings,
        logits: DomainLogits,
        contacts: Float[Tensor, "batch cells cells"] | None,
    ) -> Float[Tensor, ""] | float:
        """Compare the student's embeddings and logits with the teacher's."""

        @torch.no_grad()
        def run_network(
            network: DomainNetwork,
        ) -> tuple[DomainEmbeddings, DomainLogits]:
            if network.from_head.device != self.device:
                network.to(self.device)
            outputs = self.compute_embeddings(network, batch["tokens"])
            return outputs, network(outputs, contacts)

        progress = get_budget_fraction(self.trainer)
        if progress > self.distil_until:
            return 0.0
        teacher_embeddings, targets = run_network(teacher.network)
        feature_loss: Tensor | float = 0.0
        if teacher.start is teacher.network:
            weight = max(1 - progress / FEATURE_LOSS_FRACTION, 0)
            feature_loss = weight * compute_feature_loss(embeddings, teacher_embeddings)
        elif teacher.start is not None:
            _, initial_logits = run_network(teacher.start)
            targets = select_teacher_scheme(targets, initial_logits, teacher.scheme)
        # Negative examples are learnt from their labels alone.
        mask = embeddings.mask
        may_fold = (mask * (batch["domain"] != UNASSIGNED)).any(1, keepdim=True)
        logit_loss = compute_logit_loss(logits, targets, mask * may_fold)
        return feature_loss + teacher.weight * logit_loss


def _compute_track_losses(
    logits: Float[Tensor, "batch length 3"], labels: Int8[Tensor, "batch length 3"]
) -> Metrics:
    """Compute each track's loss over the residues with a known label."""
    errors, known = compute_cross_entropy(logits, labels == 1), labels != UNKNOWN_LABEL
    return {
        f"{name}_loss": compute_weighted_mean(errors[..., index], known[..., index])
        for index, name in enumerate(TRACKS)
    }


def _compute_touching_loss(logits: DomainLogits, batch: Batch) -> Float[Tensor, ""]:
    """Compute the cell contact loss, for chains whose contacts are not an input."""
    distance = compute_distances(batch["point"])
    has_no_input = (batch["contact_quality"] == 0)[:, None, None]
    is_residue = get_residue_mask(batch["tokens"])
    has_neighbour_list = is_residue & batch["neighbours"].flatten(1).any(
        1, keepdim=True
    )
    measured = distance.isfinite() | (
        has_neighbour_list[:, None] & has_neighbour_list[..., None]
    )
    known = pool_pairs(measured.float()) * has_no_input
    touching = pool_pairs((distance < TOUCHING_DISTANCE).float()) > 0
    errors = compute_cross_entropy(logits.touching, touching | batch["neighbours"])
    return compute_weighted_mean(errors, normalize_per_chain(known))


def _sample_input_contacts(batch: Batch) -> Float[Tensor, "batch cells cells"]:
    """Return the true contacts, degraded in patches according to `contact_quality`."""
    contacts = pool_pairs(
        (compute_distances(batch["point"]) < CONTACT_DISTANCE).float()
    )
    batch_size, cells, _ = contacts.shape
    quality = batch["contact_quality"][:, None, None]

    patches = cells // PATCH_CELLS + 2
    coarse = torch.randn(batch_size, 1, patches, patches, device=contacts.device)
    noise = functional.interpolate(coarse, (cells, cells), mode="bilinear")[:, 0]
    index = torch.arange(cells, device=contacts.device)
    separation = CELL * (index[:, None] - index).abs()
    log_separation = (separation / 40).log1p()
    attenuation = (
        2 * (noise + noise.mT) + 5 * quality - 1.5 * log_separation - 1
    ).sigmoid()

    degraded = (quality > 0) & (quality < 1)
    return contacts * torch.where(
        degraded, attenuation * (attenuation > MIN_ATTENUATION), quality
    )
