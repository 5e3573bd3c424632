"""The loss and validation metrics of the contact network."""

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from respre_domain.evaluation.contacts import compute_contact_precision
from respre_domain.features.geometry import compute_distances
from respre_domain.features.precision import PADDING, compute_precision_matrix
from respre_domain.features.windows import Crop
from respre_domain.networks.contact import DISTANCES, ContactNetwork
from respre_domain.networks.losses import compute_cross_entropy, compute_weighted_mean
from respre_domain.training.datamodules.stream import Batch
from respre_domain.training.modules.base import (
    Metrics,
    NetworkModule,
    compute_backbone_loss,
)

#: Pairs with a smaller sequence separation are always in contact, and have no loss.
MIN_SEPARATION = 3
BACKBONE_WEIGHT = 0.02


class ContactModule(NetworkModule):
    """Classifies each pair against `DISTANCES`, of which the first is a contact."""

    network: ContactNetwork
    guarded_metrics = ("long_top_L",)

    def embed_alignments(
        self, tokens: UInt8[Tensor, "batch depth length"], crop: Crop
    ) -> Float[Tensor, "batch size size channels"]:
        """Run the precision stem on a crop of each MSA's precision matrix.

        Parameters
        ----------
        tokens : Tensor
            The padded MSAs.
        crop : Crop
            The pairs to compute.
        """
        parts = [(tokens, crop)]
        if tokens.is_cpu:
            # One MSA at a time, because the cost is cubic in the padded depth.
            parts = [
                (_remove_padding(msa)[None], msa_crop)
                for msa, msa_crop in zip(tokens, crop.unbind(), strict=True)
            ]
        stem, dtype = self.network.precision_stem, self.compute_dtype
        return torch.cat(
            [stem(compute_precision_matrix(msa, c, dtype), c) for msa, c in parts]
        )

    def compute_metrics(self, batch: Batch) -> Metrics:
        crop = Crop(batch["rows"], batch["columns"])
        pair, head = self.embed_alignments(batch["alignment"], crop), None
        if (esm := self.network.settings.esm) is not None:
            language, head = self.network.compute_language_features(
                self.get_language_model(esm), batch["tokens"], crop
            )
            pair = language + pair
        logits = self.network(pair, crop, head=head)

        distance = compute_distances(batch["row_point"], batch["column_point"])
        is_separated = crop.separation >= MIN_SEPARATION
        is_measured = is_labelled = distance.isfinite() & is_separated
        targets = torch.stack([distance < limit for limit in DISTANCES], -1).float()
        if "teacher" in batch:
            # The cross entropy is linear in its target, so this mixes the two losses.
            teacher = batch["teacher"].float()
            fraction = batch["teacher_fraction"][:, None, None]
            targets[..., 0] += fraction * (teacher - targets[..., 0])
            is_labelled = is_measured | ((fraction == 1) & is_separated)
            # Without a structure, precision is scored on the teacher's contacts.
            distance = distance.where(fraction < 1, 2 * DISTANCES[0] * (1 - teacher))
        errors = compute_cross_entropy(logits.distances, targets)
        pair_errors = errors[..., 0] + errors[..., 1:].mean(-1) * is_measured
        backbone, metrics = compute_backbone_loss(logits.secondary, logits.shape, batch)
        pair_loss = compute_weighted_mean(pair_errors, is_labelled)
        metrics["loss"] = pair_loss + BACKBONE_WEIGHT * backbone
        if not self.training:
            scores = logits.distances[0, :, :, 0]
            precisions = compute_contact_precision(scores, distance[0])
            metrics |= {k: v for k, v in precisions.items() if k.startswith("long")}
        return metrics


def _remove_padding(
    msa: UInt8[Tensor, "depth length"],
) -> UInt8[Tensor, "unpadded_depth unpadded_length"]:
    return msa[msa[:, 0] != PADDING][:, msa[0] != PADDING]
