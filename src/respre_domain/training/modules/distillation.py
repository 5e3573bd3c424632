"""Distillation losses between two domain networks."""

import torch
from jaxtyping import Float
from torch import Tensor

from respre_domain.core.tracks import SIGNAL_PEPTIDE, TRACKS
from respre_domain.networks.cells import get_cell_pair_mask
from respre_domain.networks.domain import DomainEmbeddings, DomainLogits
from respre_domain.networks.losses import (
    DomainLosses,
    compute_cross_entropy,
    compute_weighted_mean,
    normalize_per_chain,
)


def compute_feature_loss(
    student: DomainEmbeddings, teacher: DomainEmbeddings
) -> Float[Tensor, ""]:
    """Return the fraction of the teacher's variance that the student misses.

    The student starts with the teacher's trunk, which expects the teacher's embeddings.

    Parameters
    ----------
    student, teacher : DomainEmbeddings
        For the same batch. The fractions for residues and for pairs are summed.
    """
    mask = student.mask.float()
    residue_loss = _compute_unexplained_variance(student.single, teacher.single, mask)
    pair_loss = _compute_unexplained_variance(
        student.pair, teacher.pair, get_cell_pair_mask(mask)
    )
    return residue_loss + pair_loss


def compute_logit_loss(
    student: DomainLogits, teacher: DomainLogits, mask: Float[Tensor, "batch length"]
) -> Float[Tensor, ""]:
    """Return the domain and track losses, with the teacher's probabilities as labels.

    Signal peptides are excluded, since the teacher's many negatives would outweigh the
    few labelled rows.

    Parameters
    ----------
    student, teacher : DomainLogits
        For the same batch.
    mask : Tensor
        1 for the residues that count.
    """
    mask = mask.float()

    def compute_mean_error(
        name: str, weights: Tensor, heads: slice = slice(None)
    ) -> Tensor:
        predicted, target = (
            getattr(logits, name)[..., heads] for logits in (student, teacher)
        )
        errors = compute_cross_entropy(predicted, target.sigmoid())
        return compute_weighted_mean(errors.view(*weights.shape, -1).mean(-1), weights)

    pairs = get_cell_pair_mask(mask)
    losses = DomainLosses(
        same=compute_mean_error("same", normalize_per_chain(pairs)),
        boundary=compute_mean_error("boundary", mask),
        near=compute_mean_error("near", mask),
        in_domain=compute_mean_error("in_domain", mask),
    )
    if not (teacher.tracks.shape[-1] and student.tracks.shape[-1]):
        return losses.total
    after_signal = slice(TRACKS.index(SIGNAL_PEPTIDE) + 1, None)
    return losses.total + compute_mean_error("tracks", mask, after_signal)


def select_teacher_scheme(
    teacher: DomainLogits, start: DomainLogits, scheme: int
) -> DomainLogits:
    """Combine the teacher's logits for one scheme with the initial ones for the other.

    Parameters
    ----------
    teacher, start : DomainLogits
        The logits of the teacher, and of the student's initial network.
    scheme : int
        The index of the scheme that is taken from `teacher`.
    """
    is_taught = torch.arange(2, device=teacher.same.device) == scheme
    return teacher._replace(
        same=teacher.same.where(is_taught, start.same),
        boundary=teacher.boundary.where(is_taught, start.boundary),
        near=teacher.near.where(is_taught, start.near),
    )


def _compute_unexplained_variance(
    predicted: Float[Tensor, "*positions channels"],
    target: Float[Tensor, "*positions channels"],
    mask: Float[Tensor, "*positions"],
) -> Float[Tensor, ""]:
    errors = (predicted - target).square().mean(-1).float()
    mean = mask.flatten() @ target.flatten(0, -2).float() / mask.sum()
    variances = (target - mean).square().mean(-1)
    return compute_weighted_mean(errors, mask) / compute_weighted_mean(variances, mask)
