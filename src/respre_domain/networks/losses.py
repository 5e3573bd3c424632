"""The losses on domain labels, used for training and for fitting ensemble weights."""

from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from respre_domain.core.domains import UNASSIGNED, Domains
from respre_domain.networks.cells import pool_pairs, pool_residues
from respre_domain.networks.domain import NEAR_RADIUS

#: Residue labels other than a domain index and `UNASSIGNED`: in an unspecified domain,
#: and unknown (as for padding).
SOME_DOMAIN, NO_LABEL = -2, -3
#: The DBD score of a cut falls linearly from 1 to 0 over this many residues.
DBD_RADIUS = 8
#: Any cut in a linker up to this length is correct. In a longer one, only its ends are.
MAX_SHORT_LINKER = 12
#: The weights in the total loss, relative to 1 for the same-domain loss.
BOUNDARY_WEIGHT, NEAR_WEIGHT, IN_DOMAIN_WEIGHT = 3.0, 3.0, 0.5


class LogitsLike(Protocol):
    """Any object with the four fields of `SchemeLogits`."""

    @property
    def same(self) -> Tensor: ...
    @property
    def boundary(self) -> Tensor: ...
    @property
    def near(self) -> Tensor: ...
    @property
    def in_domain(self) -> Tensor: ...


class SchemeLogits(NamedTuple):
    """A network's logits under a single scheme (CATH or SCOP) per chain."""

    same: Float[Tensor, "*batch cells cells"]
    boundary: Float[Tensor, "*batch length"]
    near: Float[Tensor, "*batch length"]
    in_domain: Float[Tensor, "*batch length"]

    @classmethod
    def select(cls, logits: LogitsLike, scheme: Int[Tensor, " batch"]) -> Self:
        """Index the last axis of `logits` by each chain's `scheme`: 0 CATH, 1 SCOP."""
        chain_indices = torch.arange(len(scheme), device=scheme.device)
        return cls(
            same=logits.same[chain_indices, ..., scheme],
            boundary=logits.boundary[chain_indices, ..., scheme],
            near=logits.near[chain_indices, ..., scheme],
            in_domain=logits.in_domain,
        )


class DomainLabels(NamedTuple):
    """The true domains of a chain, or of a padded batch of chains."""

    #: A domain index, `UNASSIGNED`, `SOME_DOMAIN` or `NO_LABEL`.
    domain: Int[Tensor, "*batch length"]
    #: From `compute_boundary_distance`.
    distance: Float[Tensor, "*batch length"]

    @classmethod
    def from_domains(cls, domains: Domains) -> Self:
        """Return the labels of a chain with these `domains`, on the CPU."""
        labels = domains.labels()
        distance = torch.from_numpy(compute_boundary_distance(labels)).float()
        return cls(torch.from_numpy(labels), distance)


class DomainLosses(NamedTuple):
    """Mean binary cross-entropies. A loss without any labelled element is 0."""

    same: Float[Tensor, ""]
    boundary: Float[Tensor, ""]
    near: Float[Tensor, ""]
    in_domain: Float[Tensor, ""]

    @property
    def total(self) -> Float[Tensor, ""]:
        """The weighted sum, which is the training objective."""
        return (
            self.same
            + BOUNDARY_WEIGHT * self.boundary
            + NEAR_WEIGHT * self.near
            + IN_DOMAIN_WEIGHT * self.in_domain
        )


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Float[Tensor, ""]:
    """Return the mean of `values` under `weights` or a mask, or 0 if all are 0."""
    return (values * weights).sum() / weights.sum().clamp(min=1e-6)


def compute_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the elementwise binary cross-entropy of `logits` against `targets`."""
    return functional.binary_cross_entropy_with_logits(
        logits, targets.float(), reduction="none"
    )


def normalize_per_chain(
    weights: Float[Tensor, "batch cells cells"],
) -> Float[Tensor, "batch cells cells"]:
    """Scale the pair `weights` of each chain to a sum of 1, whatever its length."""
    return weights / weights.sum((1, 2), keepdim=True).clamp(min=1)


def compute_boundary_distance(
    labels: Int[np.ndarray, " length"],
) -> Float[np.ndarray, " length"]:
    """Return the distance from the cut before each residue to the nearest boundary.

    `labels` has each residue's domain index. Without a boundary, the result is inf.
    """
    cuts: list[int] = []
    for start, stop in Domains.from_labels(labels).get_boundaries():
        is_short = stop - start <= MAX_SHORT_LINKER
        cuts += range(start, stop + 1) if is_short else (start, stop)
    offsets = np.arange(len(labels))[:, None] - np.array(cuts, dtype=float)
    return np.abs(offsets).min(1, initial=np.inf)


def compute_domain_losses(logits: LogitsLike, labels: DomainLabels) -> DomainLosses:
    """Compute the losses of predicted logits against the true domains.

    Parameters
    ----------
    logits : LogitsLike
        Under a single scheme: `same` per pair of cells, and `boundary`, `near` and
        `in_domain` per residue.
    labels : DomainLabels
        The ground truth. Either both arguments have a batch axis, or neither.

    Returns
    -------
    DomainLosses
        The same-domain, boundary, near-boundary and in-domain losses. A chain without
        domains contributes only to the last.
    """
    length, cell_count = labels.domain.shape[-1], logits.same.shape[-1]
    domain = labels.domain.reshape(-1, length)
    is_assigned = domain >= 0

    same_logits = logits.same.reshape(-1, cell_count, cell_count)
    is_same = (domain[:, :, None] == domain[:, None]) & is_assigned[:, None]
    assigned_counts = pool_residues(is_assigned[..., None].float())
    pair_counts = assigned_counts * assigned_counts.mT
    same_fraction = pool_pairs(is_same.float()) / pair_counts.clamp(min=1)
    same_errors = compute_cross_entropy(same_logits, same_fraction)

    has_domain = is_assigned.any(1, keepdim=True)
    boundary_mask = ((domain >= UNASSIGNED) & has_domain).view_as(labels.domain)
    dbd_scores = (1 - labels.distance / DBD_RADIUS).relu()
    boundary_errors = compute_cross_entropy(logits.boundary, dbd_scores)
    near_errors = compute_cross_entropy(logits.near, labels.distance <= NEAR_RADIUS)
    is_in_domain = labels.domain != UNASSIGNED
    in_domain_errors = compute_cross_entropy(logits.in_domain, is_in_domain)

    return DomainLosses(
        same=compute_weighted_mean(same_errors, normalize_per_chain(pair_counts)),
        boundary=compute_weighted_mean(boundary_errors, boundary_mask),
        near=compute_weighted_mean(near_errors, boundary_mask),
        in_domain=compute_weighted_mean(in_domain_errors, labels.domain != NO_LABEL),
    )
