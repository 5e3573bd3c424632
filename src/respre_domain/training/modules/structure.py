"""The structure network's losses, computed over a whole packed batch at once."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from respre_domain.core.domains import UNASSIGNED
from respre_domain.networks.cells import CELL
from respre_domain.networks.domain import NEAR_RADIUS
from respre_domain.networks.losses import (
    DBD_RADIUS,
    DomainLosses,
    compute_cross_entropy,
    compute_weighted_mean,
)
from respre_domain.networks.structure import StructureNetwork, compute_same_logits
from respre_domain.networks.structure_input import build_structure_input
from respre_domain.training.datamodules.structure import StructureBatch
from respre_domain.training.modules.base import Metrics, NetworkModule

#: The weight of the loss on the edges' gates, relative to the same-domain loss.
GATE_WEIGHT = 3.0


def compare_cell_labels(
    first: Int[Tensor, "*#pairs cell"], second: Int[Tensor, "*#pairs cell"]
) -> tuple[Float[Tensor, "*pairs"], Float[Tensor, "*pairs"]]:
    """Compute the same-domain targets of pairs of cells, and their weights.

    Parameters
    ----------
    first, second : Tensor
        The domain labels of each cell's residues.

    Returns
    -------
    targets : Tensor
        Of the residue pairs with two assigned residues, the fraction in one domain.
    weights : Tensor
        The fraction of residue pairs with two assigned residues.
    """
    rows, columns = first[..., None], second[..., None, :]
    is_known = (rows >= 0) & (columns >= 0)
    known_count = is_known.sum((-1, -2))
    same_count = (is_known & (rows == columns)).sum((-1, -2))
    return same_count / known_count.clamp(min=1), known_count / CELL**2


class StructureModule(NetworkModule):
    """Trains the structure network on domains, and each round's gates on edges."""

    network: StructureNetwork

    def count_chains(self, batch: StructureBatch) -> int:
        return batch.chain_count

    def compute_metrics(self, batch: StructureBatch) -> Metrics:
        with torch.autocast(self.device.type, enabled=False):
            inputs = build_structure_input(batch.chains)
            output = self.network(inputs)
            cells = output.cell_embeddings
            partners = cells.index_select(0, batch.partners.flatten())
            same_logits = compute_same_logits(
                cells[:, None],
                partners.unflatten(0, batch.partners.shape),
                self.network.from_cosines,
            )[:, 0]

        def compute_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
            return compute_weighted_mean(
                compute_cross_entropy(logits, targets), weights
            )

        labels, distance = batch.labels.view(-1, CELL), batch.boundary_distance
        is_same, pair_weights = compare_cell_labels(
            labels[:, None], labels[batch.partners]
        )
        cut_scores = (1 - distance / DBD_RADIUS).relu()
        is_assigned = batch.labels != UNASSIGNED
        losses = DomainLosses(
            compute_loss(
                same_logits, is_same, pair_weights * batch.weights[::CELL, None]
            ),
            compute_loss(output.boundary, cut_scores, batch.boundary_weights),
            compute_loss(output.near, distance <= NEAR_RADIUS, batch.boundary_weights),
            compute_loss(output.in_domain, is_assigned, batch.weights),
        )
        edge_labels = batch.extended_labels.view(-1, CELL)[
            inputs.cell_graph.get_edge_nodes()
        ]
        gate_targets, gate_weights = compare_cell_labels(*edge_labels)
        gate_loss = compute_loss(
            output.gates,
            gate_targets.expand_as(output.gates),
            gate_weights.expand_as(output.gates),
        )
        return {
            "loss": losses.total + GATE_WEIGHT * gate_loss,
            "same_domain_loss": losses.same,
            "boundary_loss": losses.boundary,
            "in_domain_loss": losses.in_domain,
        }
