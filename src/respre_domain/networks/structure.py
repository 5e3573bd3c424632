"""The structure network, which predicts domains from a graph of neighbouring residues.

It works on cells of four residues, and on the edges between cells that touch. Each
round estimates which edges lie inside a domain, and diffuses random vectors, the
probes, along those edges. The probes of one domain converge to one direction, so their
cosines tell the next round, and finally the decoder, which cells share a domain.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from respre_domain.core.alphabet import STATES
from respre_domain.networks import structure_input
from respre_domain.networks.cells import CELL
from respre_domain.networks.sparse import RandomWalk
from respre_domain.networks.structure_input import SPACER_CELLS, StructureInput
from respre_domain.networks.structure_layers import (
    PROBE_WIDTH,
    SCALE_COUNT,
    TYPICAL_DEGREE,
    CellRound,
    PairLayer,
    ResidueLayers,
    build_feed_forward,
    compute_log_closeness,
    diffuse_probes,
    encode_cosines,
)

#: The number of stored probes.
PROBE_PERIOD = 1024
#: The numbers of diffusion steps after which the output reads the probes.
FINAL_STEPS = (6, 14, 30)
#: The width of the embeddings that raise the same-domain logit, and that lower it.
AFFINITY_WIDTH = 4
#: A residue is compared with the cells at these offsets from its cell.
CELL_OFFSETS = range(-SPACER_CELLS, SPACER_CELLS + 1)
#: Constant offsets of the output logits.
BOUNDARY_PRIOR, IN_DOMAIN_PRIOR, GATE_PRIOR, SAME_PRIOR = -4.0, 1.5, 2.0, -2.5
#: Added to each edge's pair count, so that consecutive cells are always connected.
BACKBONE_PAIR_COUNT = 0.25
#: The geometry layers whose output is added to the residues or the edges.
_OUTPUT_LAYERS = {"from_local", "from_pairs", "to_edges", "mixes", "second"}


@dataclass(frozen=True)
class StructureSettings:
    """The structure network's hyperparameters."""

    residue_width: int = 64
    cell_width: int = 96
    edge_width: int = 48
    rounds: int = 6
    dropout: float = 0.1
    #: The number of features of a residue pair. With 0, the network has no pair layers
    #: and ignores coordinates.
    pair_width: int = 0


class StructureOutput(NamedTuple):
    """The output for all chains of an input. Boundary i lies before residue i."""

    boundary: Float[Tensor, " all_residues"]
    near: Float[Tensor, " all_residues"]
    in_domain: Float[Tensor, " all_residues"]
    #: The input of `compute_same_logits`.
    cell_embeddings: Float[Tensor, "all_cells embedding"]
    #: Each round's logit that an edge of the cell graph lies inside a domain.
    gates: Float[Tensor, "rounds edges"]


def _compare_with_adjacent_cells(
    directions: Float[Tensor, "cells probe"], inputs: StructureInput
) -> Float[Tensor, "length features"]:
    """Compare a residue's spatial neighbours, and its cell, with `CELL_OFFSETS`."""
    adjacent = torch.stack([directions.roll(-offset, 0) for offset in CELL_OFFSETS], -1)
    by_residue = directions.repeat_interleave(CELL, 0)
    weights = inputs.residue_weights / TYPICAL_DEGREE
    neighbours = inputs.residue_graph.sum_neighbours(by_residue, weights)
    neighbour_cosines = (neighbours.unflatten(0, (-1, CELL)) @ adjacent).flatten(0, 1)
    cell_cosines = encode_cosines((directions[:, None] @ adjacent)[:, 0])
    return torch.cat(
        [2 * neighbour_cosines, cell_cosines.repeat_interleave(CELL, 0)], 1
    )


class _GeometryLayers(nn.Module):
    """The layers that read coordinates and keep a state for each residue pair."""

    def __init__(self, settings: StructureSettings) -> None:
        super().__init__()
        width, pair_width = settings.residue_width, settings.pair_width
        self.from_local = nn.Linear(structure_input.GEOMETRY_FEATURE_COUNT, width)
        self.from_pair = nn.Linear(structure_input.PAIR_FEATURE_COUNT, pair_width)
        self.encoder = nn.ModuleList(PairLayer(width, pair_width) for _ in range(2))
        self.encoder_convolutions = ResidueLayers(width, (1,))
        self.to_edges = nn.Linear(pair_width, settings.edge_width, bias=False)
        self.from_edges = nn.Linear(settings.edge_width, pair_width)
        self.decoder = nn.ModuleList(PairLayer(width, pair_width) for _ in range(2))
        self.decoder_convolutions = ResidueLayers(width, (1,))

    def encode(
        self, residues: Float[Tensor, "length width"], inputs: StructureInput
    ) -> tuple[
        Float[Tensor, "length width"],
        Float[Tensor, "pairs pair_width"],
        Float[Tensor, "edges edge_width"],
    ]:
        """Return the residue states, the pair states, and the pairs' sum per edge."""
        first, second = self.encoder
        residues = residues + self.from_local(inputs.geometry_features)
        pairs = self.from_pair(inputs.pair_features)
        residues, pairs = first(residues, pairs, inputs.residue_graph)
        residues = self.encoder_convolutions(residues, inputs)
        residues, pairs = second(residues, pairs, inputs.residue_graph)
        sums = pairs.new_zeros(len(inputs.edge_features), pairs.shape[1])
        sums = sums.index_add(0, inputs.pair_edges, pairs / CELL)
        return residues, pairs, self.to_edges(sums)

    def decode(
        self,
        residues: Float[Tensor, "length width"],
        pairs: Float[Tensor, "pairs pair_width"],
        edges: Float[Tensor, "edges edge_width"],
        inputs: StructureInput,
    ) -> Float[Tensor, "length width"]:
        """Refine the residue states with the edges' states, at residue resolution."""
        first, second = self.decoder
        from_edges = self.from_edges(functional.layer_norm(edges, edges.shape[1:]))
        pairs = pairs + from_edges.index_select(0, inputs.pair_edges)
        residues, pairs = first(residues, pairs, inputs.residue_graph)
        residues = self.decoder_convolutions(residues, inputs)
        return second(residues, pairs, inputs.residue_graph)[0]


class StructureNetwork(nn.Module):
    """Predicts domains from neighbouring residues, and from coordinates if given.

    Its cost is linear in the number of pairs, and a chain's output is independent of
    the other chains in its batch. It needs float32 to resolve cosines near 1.

    Parameters
    ----------
    settings : StructureSettings
        Its hyperparameters.
    """

    probes: Tensor

    def __init__(self, settings: StructureSettings) -> None:
        super().__init__()
        self.settings = settings
        width, cell_width = settings.residue_width, settings.cell_width
        edge_width = settings.edge_width
        self.from_state = nn.Linear(STATES, width, bias=False)
        self.from_residue = nn.Linear(structure_input.RESIDUE_FEATURE_COUNT, width)
        self.geometry = _GeometryLayers(settings) if settings.pair_width else None
        self.before = ResidueLayers(width, (1, 2))
        self.to_cells = nn.Linear(CELL * width, cell_width)
        self.from_edge = build_feed_forward(
            structure_input.EDGE_FEATURE_COUNT, edge_width
        )
        self.rounds = nn.ModuleList(
            CellRound(cell_width, edge_width, settings.dropout)
            for _ in range(settings.rounds)
        )
        self.cell_norm = nn.LayerNorm(cell_width)
        self.to_affinities = nn.Linear(cell_width, 1 + 2 * AFFINITY_WIDTH)
        self.to_affinities.weight.data *= 0.1
        cosine_weights = torch.tensor([[1.0, 0.5]]).repeat(SCALE_COUNT, 1)
        self.from_cosines = nn.Parameter(cosine_weights)
        self.to_residues = nn.Linear(cell_width, CELL * width)
        self.from_leaning = nn.Linear(3 * len(CELL_OFFSETS), width)
        self.after = ResidueLayers(width, (1, 2, 4))
        self.residue_head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3))
        # Orthogonal in blocks, so that the probes of nearby cells start uncorrelated.
        blocks = torch.randn(PROBE_PERIOD // PROBE_WIDTH, PROBE_WIDTH, PROBE_WIDTH)
        probes = torch.linalg.qr(blocks).Q.flatten(0, 1)
        self.register_buffer("probes", probes.contiguous())

    def expand_network(self, pair_width: int) -> "StructureNetwork":
        """Return a copy with geometry layers, which initially leave the output as is.

        Parameters
        ----------
        pair_width : int
            The copy's `StructureSettings.pair_width`. This network's must be 0.
        """
        network = StructureNetwork(replace(self.settings, pair_width=pair_width))
        network.load_state_dict(self.state_dict(), strict=False)
        for name, parameter in network.named_parameters():
            if name.startswith("geometry.") and _OUTPUT_LAYERS & set(name.split(".")):
                nn.init.zeros_(parameter)
        return network

    def _get_probes(self, inputs: StructureInput) -> Float[Tensor, "cells probe"]:
        # A random shift stops training from memorising individual probes.
        shift = torch.randint(PROBE_PERIOD, ()) if self.training else 0
        positions = inputs.cell_positions[:, None] + shift
        # Each period rolls the features, or distant cells would get equal probes.
        periods = positions // PROBE_PERIOD
        columns = torch.arange(PROBE_WIDTH, device=periods.device) + periods
        probes = self.probes[positions % PROBE_PERIOD, columns % PROBE_WIDTH]
        return probes * inputs.mask[::CELL]

    def forward(self, inputs: StructureInput) -> StructureOutput:
        states = functional.one_hot(inputs.states, STATES).float()
        residues = self.from_state(states) + self.from_residue(inputs.residue_features)
        edges = self.from_edge(inputs.edge_features)
        if self.geometry is not None:
            residues, pairs, pair_sums = self.geometry.encode(residues, inputs)
            edges = edges + pair_sums
        residues = self.before(residues, inputs)
        cells = self.to_cells(
            (residues * inputs.mask).view(-1, CELL * residues.shape[1])
        )

        probes = self._get_probes(inputs)
        weights = strengths = (inputs.edge_pair_counts + BACKBONE_PAIR_COUNT).sqrt()
        gates = []
        for cell_round in self.rounds:
            assert isinstance(cell_round, CellRound)
            cells, edges = cell_round(cells, edges, weights, probes, inputs)
            gate, correction = cell_round.to_gate(edges).T
            gates.append(gate + GATE_PRIOR)
            weights = strengths * gates[-1].detach().sigmoid().square()
        # The gates have a separate loss. Only the last diffusion passes gradients.
        weights = strengths * (gates[-1] + correction).sigmoid().square()
        walk = RandomWalk.from_weights(inputs.cell_graph, weights)
        directions = diffuse_probes(walk, probes, FINAL_STEPS).directions

        cells = self.cell_norm(cells)
        cosines = _compare_with_adjacent_cells(
            directions[SCALE_COUNT // 2].detach(), inputs
        )
        residues = residues + self.to_residues(cells).view_as(residues)
        residues = residues + self.from_leaning(cosines)
        if self.geometry is not None:
            residues = self.geometry.decode(residues, pairs, edges, inputs)
        boundary, near, in_domain = self.residue_head(self.after(residues, inputs)).T
        by_cell = rearrange(directions, "scale cell probe -> cell (scale probe)")
        return StructureOutput(
            boundary=boundary + BOUNDARY_PRIOR,
            near=near + BOUNDARY_PRIOR,
            in_domain=in_domain + IN_DOMAIN_PRIOR,
            cell_embeddings=torch.cat([self.to_affinities(cells), by_cell], 1),
            gates=torch.stack(gates),
        )


def compute_same_logits(
    rows: Float[Tensor, "*batch rows embedding"],
    columns: Float[Tensor, "*batch columns embedding"],
    cosine_weights: Float[Tensor, "scales 2"],
) -> Float[Tensor, "*batch rows columns"]:
    """Return the logit that two cells share a domain, for a block of the map.

    Parameters
    ----------
    rows, columns : Tensor
        Rows of `StructureOutput.cell_embeddings`.
    cosine_weights : Tensor
        The network's `from_cosines`.
    """
    widths = [1, AFFINITY_WIDTH, AFFINITY_WIDTH, *[PROBE_WIDTH] * SCALE_COUNT]
    row_offset, *row_parts = rows.split(widths, -1)
    column_offset, *column_parts = columns.mT.split(widths, -2)
    products = (a @ b for a, b in zip(row_parts, column_parts, strict=True))
    logits = next(products) - next(products) + (row_offset + SAME_PRIOR) + column_offset
    for cosines, (linear, logarithmic) in zip(products, cosine_weights, strict=True):
        logits = logits.addcmul(cosines, linear)
        logits = logits.addcmul(compute_log_closeness(cosines), logarithmic)
    return logits
