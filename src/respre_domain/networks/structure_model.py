"""Inference with the structure network, in time linear in the number of residues."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.utils._pytree import tree_map

from respre_domain.core.options import Scheme
from respre_domain.features.devices import use_full_precision
from respre_domain.features.neighbours import ResidueGraph
from respre_domain.networks.batching import (
    STRUCTURE_RESIDUES,
    BatchSizeLimit,
    copy_to_host,
)
from respre_domain.networks.structure import StructureNetwork, compute_same_logits
from respre_domain.networks.structure_input import (
    build_structure_input,
    get_cell_slice,
    group_by_residue_count,
    pack_chains,
)

#: A chain with more cells has its same-domain map computed in blocks, on demand.
MAX_DENSE_CELLS = 640


@dataclass(frozen=True, eq=False)
class FactoredMap:
    """Same-domain logits, stored as the embeddings that any block is computed from."""

    cell_embeddings: Float[Tensor, "cells embedding"]
    cosine_weights: Float[Tensor, "scales 2"]

    def __len__(self) -> int:
        return len(self.cell_embeddings)

    def compute_block(
        self, rows: Int[Tensor, " rows"], columns: Int[Tensor, " columns"]
    ) -> Float[Tensor, "rows columns"]:
        """Compute the logits between two sets of cells.

        Parameters
        ----------
        rows, columns : Tensor
            Cell indices.
        """
        cells = self.cell_embeddings
        return compute_same_logits(cells[rows], cells[columns], self.cosine_weights)

    def compute_dense(self) -> Float[Tensor, "cells cells"]:
        """Compute the whole map."""
        embeddings = self.cell_embeddings
        return compute_same_logits(embeddings, embeddings, self.cosine_weights)


class StructureLogits(NamedTuple):
    """One chain's logits under one scheme, on the CPU."""

    #: Dense for up to `MAX_DENSE_CELLS` cells.
    same: Tensor | FactoredMap
    boundary: Float[Tensor, " length"]
    near: Float[Tensor, " length"]
    in_domain: Float[Tensor, " length"]


class StructureModel:
    """Runs a structure network on batches of chains.

    Parameters
    ----------
    network : StructureNetwork
        It is moved to `device` and put in evaluation mode.
    device : torch.device
        Where the network runs.
    """

    def __init__(self, network: StructureNetwork, device: torch.device) -> None:
        self.device = device
        self._batch_limit = BatchSizeLimit(device, STRUCTURE_RESIDUES)
        self._cosine_weights = network.from_cosines.detach().cpu()
        self.network = network.eval().to(device)

    @torch.inference_mode()
    def __call__(
        self, graphs: Sequence[ResidueGraph], scheme: Scheme
    ) -> list[StructureLogits]:
        """Return each chain's logits.

        Parameters
        ----------
        graphs : sequence of ResidueGraph
            The chains.
        scheme : Scheme
            The definition of a domain.
        """
        with use_full_precision(self.device):
            return self._batch_limit.retry_on_oom(
                partial(self._predict, graphs, scheme)
            )

    def _predict(
        self, graphs: Sequence[ResidueGraph], scheme: Scheme, batch_residues: int
    ) -> list[StructureLogits]:
        results = []
        for batch in group_by_residue_count(graphs, batch_residues):
            chains, slices = pack_chains(batch, [scheme] * len(batch))
            # Built on the CPU, since its shapes depend on values: a GPU would stall.
            inputs = build_structure_input(chains)
            output = self.network(tree_map(lambda part: part.to(self.device), inputs))
            embeddings, *by_residue = copy_to_host(
                [output.cell_embeddings, output.boundary, output.near, output.in_domain]
            )
            for residues in slices:
                cells = get_cell_slice(residues)
                factored = FactoredMap(embeddings[cells], self._cosine_weights)
                is_short = len(factored) <= MAX_DENSE_CELLS
                same = factored.compute_dense() if is_short else factored
                parts = (logits[residues] for logits in by_residue)
                results.append(StructureLogits(same, *parts))
        return results
