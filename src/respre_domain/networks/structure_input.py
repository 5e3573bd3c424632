"""Packing several chains' residue graphs into one input of the structure network."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from respre_domain.core.alphabet import GAP
from respre_domain.features import calpha_geometry
from respre_domain.features.neighbours import MIN_PACKING_SEPARATION, ResidueGraph
from respre_domain.networks.cells import CELL
from respre_domain.networks.sparse import Graph

#: Empty cells after each chain. No layer reaches further along the sequence.
SPACER_CELLS = 3
#: The lower edges of the separation bins in which a residue's pairs are counted.
SEPARATION_BINS = (1, 2, 3, 4, 5, 6, 7, 10, 16, 32, 96)
#: Pair counts in each bin and direction, then the flags for contact maps and SCOP.
RESIDUE_FEATURE_COUNT = 2 * len(SEPARATION_BINS) + 2
#: The local geometry, then the flags for predicted models and ECOD.
GEOMETRY_FEATURE_COUNT = calpha_geometry.LOCAL_FEATURE_COUNT + 2
#: The pair's geometry, its probability and its log separation.
PAIR_FEATURE_COUNT = calpha_geometry.PAIR_FEATURE_COUNT + 2
#: Two cells' block of the pair map, its sum, and four features of their separation.
EDGE_FEATURE_COUNT = CELL * CELL + 5


class PackedChains(NamedTuple):
    """Chains concatenated along one axis, each starting at a cell's first residue."""

    states: Int[Tensor, " length"]
    #: 1 at a residue, and 0 between chains.
    mask: Float[Tensor, "length 1"]
    #: Whether the chain is a contact map, under SCOP, a predicted model, under ECOD.
    flags: Float[Tensor, "length 4"]
    calpha: Float[Tensor, "length 3"]
    pairs: Int[Tensor, "all_pairs 2"]
    probabilities: Float[Tensor, " all_pairs"]
    #: Each cell's index within its chain.
    cell_positions: Int[Tensor, " cells"]


class StructureInput(NamedTuple):
    """The features and the graphs of `PackedChains`."""

    states: Int[Tensor, " length"]
    mask: Float[Tensor, "length 1"]
    cell_positions: Int[Tensor, " cells"]
    residue_features: Float[Tensor, "length residue_features"]
    geometry_features: Float[Tensor, "length geometry_features"]
    #: Joins the residue pairs of separation `MIN_PACKING_SEPARATION` or more.
    residue_graph: Graph
    #: Those pairs' probabilities, from `Graph.expand_weights`.
    residue_weights: Float[Tensor, " entries"]
    pair_features: Float[Tensor, "pairs pair_features"]
    #: The edge of `cell_graph` that holds each of those pairs.
    pair_edges: Int[Tensor, " pairs"]
    #: Joins the cells that hold a residue pair or are consecutive.
    cell_graph: Graph
    edge_features: Float[Tensor, "edges edge_features"]
    edge_pair_counts: Float[Tensor, " edges"]


def get_cell_slice(residues: slice) -> slice:
    """Return the cells that hold a chain.

    Parameters
    ----------
    residues : slice
        The chain's residues in `PackedChains`.
    """
    return slice(residues.start // CELL, -(-residues.stop // CELL))


def group_by_residue_count[Chain: Sized](
    chains: Iterable[Chain], residue_count: int
) -> Iterator[list[Chain]]:
    """Yield batches of consecutive chains.

    Parameters
    ----------
    chains : iterable
        Objects whose length is their number of residues.
    residue_count : int
        A batch ends with the chain that brings it to this many residues.
    """
    batch: list[Chain] = []
    total = 0
    for chain in chains:
        batch.append(chain)
        total += len(chain)
        if total >= residue_count:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def pack_chains(
    graphs: Sequence[ResidueGraph], schemes: Sequence[str]
) -> tuple[PackedChains, list[slice]]:
    """Concatenate chains on the CPU, and return each chain's slice of the result too.

    Parameters
    ----------
    graphs : sequence of ResidueGraph
        The chains.
    schemes : sequence of str
        Each chain's definition of a domain: `cath`, `scop` or `ecod`.
    """
    slices, length = [], 0
    for graph in graphs:
        slices.append(slice(length, length + len(graph)))
        length = CELL * (get_cell_slice(slices[-1]).stop + SPACER_CELLS)

    states, mask = np.full(length, GAP), np.zeros((length, 1), np.float32)
    flags = np.zeros((length, 4), np.float32)
    calpha = np.full((length, 3), np.nan, np.float32)
    cell_positions = np.zeros(length // CELL, int)
    pairs = []
    for graph, residues, scheme in zip(graphs, slices, schemes, strict=True):
        states[residues], mask[residues] = graph.states, 1
        is_scop, is_ecod = scheme == "scop", scheme == "ecod"
        flags[residues] = (
            graph.is_contact_map,
            is_scop,
            graph.is_predicted_model,
            is_ecod,
        )
        if graph.calpha is not None:
            calpha[residues] = graph.calpha
        cells = get_cell_slice(residues)
        cell_positions[cells] = np.arange(cells.stop - cells.start)
        pairs.append(graph.pairs + residues.start)
    all_pairs = np.concatenate(pairs, dtype=np.int64)
    probabilities = np.concatenate([graph.probabilities for graph in graphs])
    arrays = states, mask, flags, calpha, all_pairs, probabilities, cell_positions
    return PackedChains(*map(torch.from_numpy, arrays)), slices


def _count_pairs(chains: PackedChains) -> Float[Tensor, "length twice_bins"]:
    """Return the square root of each residue's pair count, by direction and bin."""
    bin_count, (first, second) = len(SEPARATION_BINS), chains.pairs.T
    bins = torch.bucketize(
        second - first, first.new_tensor(SEPARATION_BINS), right=True
    )
    counts = chains.mask.new_zeros(len(chains.states) * 2 * bin_count)
    for start in (2 * bin_count * first, 2 * bin_count * second + bin_count):
        counts.scatter_add_(0, start + bins - 1, chains.probabilities)
    return counts.sqrt().view(-1, 2 * bin_count)


def _find_cell_edges(
    chains: PackedChains,
) -> tuple[
    Int[Tensor, "edges 2"], Float[Tensor, "edges block"], Int[Tensor, " all_pairs"]
]:
    """Return the edges between cells, their blocks of the map, and each pair's edge."""
    cell_count = len(chains.cell_positions)
    cells = chains.pairs // CELL
    offsets = chains.pairs - CELL * cells
    # Pairs inside one cell get key 0, which sorts first and is dropped.
    keys = (cells[:, 0] * cell_count + cells[:, 1]) * (cells[:, 0] != cells[:, 1])
    following = torch.arange(cell_count, device=keys.device)
    backbone = ((following - 1) * cell_count + following) * (chains.cell_positions > 0)
    keys, indices = torch.cat([keys, backbone]).unique(return_inverse=True)
    indices = indices[: len(cells)]
    blocks = chains.mask.new_zeros(len(keys), CELL, CELL)
    blocks[indices, offsets[:, 0], offsets[:, 1]] = chains.probabilities
    edges = torch.stack([keys // cell_count, keys % cell_count], 1)
    return edges[1:], blocks[1:].flatten(1), indices - 1


def _compute_edge_features(
    edges: Int[Tensor, "edges 2"], blocks: Float[Tensor, "edges block"]
) -> Float[Tensor, "edges edge_features"]:
    separation = edges[:, 1:] - edges[:, :1]
    is_adjacent = [separation == step for step in (1, 2, 3)]
    strength = blocks.sum(1, keepdim=True).sqrt() - 2
    return torch.cat([blocks, strength, *is_adjacent, separation.log() - 2], 1)


def build_structure_input(chains: PackedChains) -> StructureInput:
    """Compute the network's features and graphs, on the device that holds the chains.

    Parameters
    ----------
    chains : PackedChains
        The output of `pack_chains`.
    """
    edges, blocks, pair_edges = _find_cell_edges(chains)
    separation = chains.pairs[:, 1] - chains.pairs[:, 0]
    (packing,) = torch.where(separation >= MIN_PACKING_SEPARATION)
    pairs, probabilities, separation, pair_edges = (
        values.index_select(0, packing)
        for values in (chains.pairs, chains.probabilities, separation, pair_edges)
    )
    residue_graph = Graph.from_edges(pairs, len(chains.states))
    frames = calpha_geometry.compute_frames(chains.calpha)
    local_geometry = calpha_geometry.compute_local_features(chains.calpha, frames)
    pair_geometry = calpha_geometry.compute_pair_features(chains.calpha, frames, pairs)
    return StructureInput(
        states=chains.states,
        mask=chains.mask,
        cell_positions=chains.cell_positions,
        residue_features=torch.cat([_count_pairs(chains), chains.flags[:, :2]], 1),
        geometry_features=torch.cat([local_geometry, chains.flags[:, 2:]], 1),
        residue_graph=residue_graph,
        residue_weights=residue_graph.expand_weights(probabilities),
        pair_features=torch.column_stack(
            [pair_geometry, probabilities, separation.log() / 2 - 1.5]
        ),
        pair_edges=pair_edges,
        cell_graph=Graph.from_edges(edges, len(chains.cell_positions)),
        edge_features=_compute_edge_features(edges, blocks),
        edge_pair_counts=blocks.sum(1),
    )
