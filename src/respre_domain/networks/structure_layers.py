"""The structure network's layers: on residues, on residue pairs and on cells."""

from typing import NamedTuple

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from respre_domain.networks.cells import CELL
from respre_domain.networks.layers import ResidueBlock
from respre_domain.networks.sparse import Graph, RandomWalk
from respre_domain.networks.structure_input import StructureInput

#: The dimension of a probe vector.
PROBE_WIDTH = 64
#: The numbers of diffusion steps after which a round reads the probes.
ROUND_STEPS = (2, 6, 14)
SCALE_COUNT = len(ROUND_STEPS)
#: The number of cell features that diffuse over a domain, and their diffusion steps.
CONTEXT_WIDTH, CONTEXT_STEPS = 32, 6
#: The approximate degree of a residue and of a cell, which normalises sums over edges.
TYPICAL_DEGREE = 8


class DiffusedProbes(NamedTuple):
    """Probe vectors after each of several numbers of diffusion steps."""

    #: Unit vectors.
    directions: Float[Tensor, "scales cells probe"]
    #: The log of the norms, which decreases with the size of the cell's domain.
    log_norms: Float[Tensor, "cells scales"]


def diffuse_probes(
    walk: RandomWalk, probes: Float[Tensor, "cells probe"], step_counts: tuple[int, ...]
) -> DiffusedProbes:
    """Diffuse the probes and normalise them.

    Parameters
    ----------
    walk : RandomWalk
        On the cell graph.
    probes : Tensor
        A random vector for each cell.
    step_counts : tuple of int
        The number of steps at each scale.
    """
    snapshots = torch.stack(walk.diffuse(probes, step_counts))
    squares = snapshots.square().sum(-1, keepdim=True) + 1e-6
    return DiffusedProbes(snapshots * squares.rsqrt(), squares[..., 0].T.log() / 2)


def compute_log_closeness(cosines: Float[Tensor, "*shape"]) -> Float[Tensor, "*shape"]:
    """Return -log(1.001 - cosine), a scale that resolves the cosines near 1.

    Parameters
    ----------
    cosines : Tensor
        Cosine similarities.
    """
    return -(1.001 - cosines.clamp(max=1)).log()


def encode_cosines(
    cosines: Float[Tensor, "rows count"],
) -> Float[Tensor, "rows 2*count"]:
    """Return cosines on a linear and on a logarithmic scale, as input features.

    Parameters
    ----------
    cosines : Tensor
        Cosine similarities.
    """
    return torch.cat([cosines, compute_log_closeness(cosines) / 2 - 1], 1)


def _compute_edge_cosines(
    graph: Graph, directions: Float[Tensor, "scales cells probe"]
) -> Float[Tensor, "edges scales"]:
    """Use |a + b|² = 2 + 2 cos for unit vectors, which needs only a sparse sum."""
    by_cell = rearrange(directions, "scale cell probe -> cell (scale probe)")
    sums = graph.sum_to_edges(by_cell.repeat(1, 2)).unflatten(1, (SCALE_COUNT, -1))
    return torch.linalg.vector_norm(sums, dim=-1).square() / 2 - 1


def build_feed_forward(input_width: int, output_width: int) -> nn.Sequential:
    """Build a two-layer perceptron whose initial output is small.

    Parameters
    ----------
    input_width, output_width : int
        The numbers of features. The hidden layer has twice `output_width`.
    """
    first = nn.Linear(input_width, 2 * output_width)
    second = nn.Linear(2 * output_width, output_width)
    second.weight.data *= 0.3
    return nn.Sequential(first, nn.ReLU(inplace=True), second)


class ResidueLayers(nn.Module):
    """Convolutions along the sequence, each after a sum over spatial neighbours.

    Parameters
    ----------
    width : int
        The number of residue features.
    dilations : tuple of int
        The dilation of each convolution.
    """

    def __init__(self, width: int, dilations: tuple[int, ...]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            ResidueBlock(width, dilation, 0.0) for dilation in dilations
        )
        self.mixes = nn.ModuleList(nn.Linear(width, width, False) for _ in dilations)

    def forward(
        self, residues: Float[Tensor, "length width"], inputs: StructureInput
    ) -> Float[Tensor, "length width"]:
        weights = inputs.residue_weights / TYPICAL_DEGREE
        for block, mix in zip(self.blocks, self.mixes, strict=True):
            neighbours = inputs.residue_graph.sum_neighbours(residues, weights)
            residues = residues + mix(neighbours)
            residues = block(residues[None], inputs.mask[None])[0]
        return residues


class PairLayer(nn.Module):
    """Message passing: updates pairs from their residues, then residues from pairs.

    Parameters
    ----------
    width, pair_width : int
        The numbers of residue features and of pair features.
    """

    def __init__(self, width: int, pair_width: int) -> None:
        super().__init__()
        self.residue_norm = nn.LayerNorm(width)
        self.to_ends = nn.Linear(width, 2 * pair_width)
        self.pair_update = build_feed_forward(pair_width, pair_width)
        self.from_pairs = nn.Linear(2 * pair_width, width)

    def forward(
        self,
        residues: Float[Tensor, "length width"],
        pairs: Float[Tensor, "pairs pair_width"],
        graph: Graph,
    ) -> tuple[Float[Tensor, "length width"], Float[Tensor, "pairs pair_width"]]:
        from_residues = graph.sum_to_edges(self.to_ends(self.residue_norm(residues)))
        pairs = pairs + self.pair_update(pairs + from_residues)
        messages = graph.sum_to_nodes(pairs) / TYPICAL_DEGREE
        return residues + self.from_pairs(messages), pairs


class CellRound(nn.Module):
    """Diffuses the probes, then updates edges from cells and cells from edges.

    Parameters
    ----------
    cell_width, edge_width : int
        The numbers of cell features and of edge features.
    dropout : float
        The dropout probability of cell features.
    """

    def __init__(self, cell_width: int, edge_width: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.edge_from_probes = nn.Linear(2 * SCALE_COUNT, edge_width)
        self.cell_from_probes = nn.Linear(SCALE_COUNT + CONTEXT_WIDTH, cell_width)
        self.cell_norm = nn.LayerNorm(cell_width)
        self.edge_norm = nn.LayerNorm(edge_width)
        self.to_ends = nn.Linear(cell_width, 2 * edge_width)
        self.edge_update = build_feed_forward(edge_width, edge_width)
        self.to_gate = nn.Linear(edge_width, 2)
        update_width = cell_width + 2 * edge_width + 2 * CONTEXT_WIDTH
        self.cell_update = build_feed_forward(update_width, cell_width)
        self.to_message = nn.Linear(cell_width, CONTEXT_WIDTH)
        self.to_context = nn.Linear(cell_width, CONTEXT_WIDTH)

    def forward(
        self,
        cells: Float[Tensor, "cells cell_width"],
        edges: Float[Tensor, "edges edge_width"],
        weights: Float[Tensor, " edges"],
        probes: Float[Tensor, "cells probe"],
        inputs: StructureInput,
    ) -> tuple[Float[Tensor, "cells cell_width"], Float[Tensor, "edges edge_width"]]:
        graph = inputs.cell_graph
        walk = RandomWalk.from_weights(graph, weights)
        diffused = diffuse_probes(walk, probes, ROUND_STEPS)
        cosines = _compute_edge_cosines(graph, diffused.directions)
        edges = edges + self.edge_from_probes(encode_cosines(cosines))
        (context,) = walk.diffuse(
            self.to_context(self.cell_norm(cells)), [CONTEXT_STEPS]
        )
        cells = cells + self.cell_from_probes(
            torch.cat([diffused.log_norms, context], 1)
        )

        normalised = self.dropout(self.cell_norm(cells))
        from_cells = graph.sum_to_edges(self.to_ends(normalised))
        edges = edges + self.edge_update(self.edge_norm(edges) + from_cells)
        from_edges = graph.sum_to_nodes(edges) / TYPICAL_DEGREE
        message = self.to_message(normalised) * inputs.mask[::CELL]
        # Rows that wrap around fall in the last chain's spacer.
        adjacent = [message.roll(shift, 0) for shift in (1, -1)]
        update = self.cell_update(torch.cat([normalised, from_edges, *adjacent], 1))
        return cells + self.dropout(update), edges
