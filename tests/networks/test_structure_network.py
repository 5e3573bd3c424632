import numpy as np
import pytest
import torch
from helpers import CPU, make_random_sequence
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from respre_domain.core.alphabet import GAP
from respre_domain.core.options import Scheme
from respre_domain.features import neighbours
from respre_domain.features.neighbours import (
    ResidueGraph,
    encode_informative_states,
    find_neighbour_pairs,
)
from respre_domain.networks import structure_model
from respre_domain.networks.checkpoint import build_network
from respre_domain.networks.sparse import Graph, RandomWalk
from respre_domain.networks.structure_input import build_structure_input, pack_chains
from respre_domain.networks.structure_model import StructureModel

SEEDS = st.integers(0, 1000)


def make_random_walk(length, seed):
    steps = np.random.default_rng(seed).normal(size=(length, 3))
    return (3.8 * steps / np.linalg.norm(steps, axis=1, keepdims=True)).cumsum(0)


def make_random_chain(length, seed=0):
    sequence = make_random_sequence(length, seed)
    return ResidueGraph.from_coordinates(sequence, make_random_walk(length, seed))


def make_random_edges(nodes, seed):
    return np.argwhere(
        np.triu(np.random.default_rng(seed).random((nodes,) * 2) < 0.3, 1)
    )


@pytest.mark.parametrize("max_sweep_points", [0, 100])
@given(length=st.integers(1, 60), seed=SEEDS)
def test_neighbours_are_the_present_pairs_within_ten_angstroms(
    monkeypatch, max_sweep_points, length, seed
):
    monkeypatch.setattr(neighbours, "MAX_SWEEP_POINTS", max_sweep_points)
    points = make_random_walk(length, seed)
    points[np.random.default_rng(seed).random(length) < 0.2] = np.nan
    near = np.linalg.norm(points[:, None] - points, axis=-1) <= 10
    assert (
        sorted(find_neighbour_pairs(points).tolist())
        == np.argwhere(np.triu(near, 1)).tolist()
    )


def test_a_placeholder_residue_is_unknown_and_a_motif_stays():
    assert (encode_informative_states("G" * 30) == GAP).all()
    states = encode_informative_states("A" * 20 + "HEW" + "A" * 20)
    assert np.flatnonzero(states != GAP).tolist() == [20, 21, 22]
    assert GAP not in encode_informative_states(make_random_sequence(50))


def test_a_contact_map_gives_its_best_far_pairs():
    contacts = np.random.default_rng(0).random((50, 50)).astype(np.float32)
    graph = ResidueGraph.from_contacts("X" * 50, contacts)
    assert np.diff(graph.pairs).min() >= 6
    best = np.sort(np.triu(contacts, 6), axis=None)[::-1][:200]
    assert graph.probabilities.tolist() == best.tolist()
    assert contacts[*graph.pairs.T].tolist() == best.tolist()


@given(st.integers(2, 12), SEEDS)
def test_sparse_sums_and_their_gradients_match_dense_ones(nodes, seed):
    edges = make_random_edges(nodes, seed)
    graph, (first, second) = (
        Graph.from_edges(torch.tensor(edges), nodes),
        torch.tensor(edges.T),
    )
    values = torch.randn(nodes, 4, requires_grad=True)
    weights = torch.rand(len(edges), requires_grad=True)
    upper = torch.zeros(nodes, nodes).index_put((first, second), weights)
    on_edges = values[first, :2] + values[second, 2:]
    on_nodes = [
        torch.zeros(nodes, 2).index_add(0, end, on_edges) for end in (first, second)
    ]

    dense = (upper + upper.T) @ values + torch.cat(on_nodes, 1)
    sparse = graph.sum_neighbours(values, graph.expand_weights(weights))
    sparse = sparse + graph.sum_to_nodes(graph.sum_to_edges(values))
    torch.testing.assert_close(sparse, dense)
    upstream = torch.randn_like(dense)
    torch.testing.assert_close(
        torch.autograd.grad(sparse, (values, weights), upstream),
        torch.autograd.grad(dense, (values, weights), upstream),
    )


@given(st.integers(2, 30), SEEDS)
def test_diffusion_never_amplifies(nodes, seed):
    edges = make_random_edges(nodes, seed)
    weights = 10 ** torch.empty(len(edges)).uniform_(-3, 1)
    graph = Graph.from_edges(torch.tensor(edges), nodes)
    for operator in RandomWalk.from_weights(graph, weights).diffuse(
        torch.eye(nodes), (1, 6, 30)
    ):
        assert torch.linalg.matrix_norm(operator, 2) <= 1.001


def test_diffusion_mixes_a_cluster_and_stops_at_a_closed_edge():
    edges = np.array([(node, node + 1) for node in range(11)])
    weights = torch.full((11,), 3.0).index_fill(0, torch.tensor(5), 0)
    walk = RandomWalk.from_weights(Graph.from_edges(torch.tensor(edges), 12), weights)
    (mixed,) = walk.diffuse(torch.eye(12), [30])
    cosines = torch.cosine_similarity(mixed[:, None], mixed, dim=-1)
    assert cosines[:6, :6].min() > 0.95
    assert not cosines[:6, 6:].any()


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return StructureModel(build_network("structure", rounds=2, pair_width=8), CPU)


@given(st.lists(st.integers(1, 70), min_size=2, max_size=4), SEEDS)
def test_a_chain_s_logits_do_not_depend_on_its_batch(model, lengths, seed):
    chains = [
        make_random_chain(length, seed + index) for index, length in enumerate(lengths)
    ]
    for chain, batched in zip(chains, model(chains, Scheme.SCOP), strict=True):
        (alone,) = model([chain], Scheme.SCOP)
        torch.testing.assert_close(batched, alone, atol=5e-3, rtol=0)
        torch.testing.assert_close(alone.same, alone.same.T, atol=5e-3, rtol=0)
        assert alone.in_domain.shape == (len(chain),)


def test_the_input_grows_with_the_pairs_and_not_with_their_square():
    def count_elements(length):
        near = [(i, i + step) for step in (1, 2, 9) for i in range(length - step)]
        chain = ResidueGraph.from_neighbours("X" * length, np.array(near))
        parts = torch.utils._pytree.tree_leaves(
            build_structure_input(pack_chains([chain], [Scheme.SCOP])[0])
        )
        return sum(part.numel() for part in parts if torch.is_tensor(part))

    assert count_elements(10_000) < 10.1 * count_elements(1_000)


@given(st.integers(5, 70), SEEDS)
def test_logits_are_invariant_to_rigid_motions(model, length, seed):
    sequence, points = make_random_sequence(length), make_random_walk(length, seed)
    moved = Rotation.random(rng=seed).apply(points) + 30
    graphs = [
        ResidueGraph.from_coordinates(sequence, trace) for trace in (points, moved)
    ]
    torch.testing.assert_close(*model(graphs, Scheme.SCOP), atol=5e-3, rtol=0)


def test_the_network_reads_the_handedness_of_a_trace(model):
    sequence, points = make_random_sequence(60), make_random_walk(60, 0)
    graphs = [
        ResidueGraph.from_coordinates(sequence, sign * points) for sign in (1, -1)
    ]
    original, mirrored = model(graphs, Scheme.SCOP)
    assert (original.boundary - mirrored.boundary).abs().max() > 0.02


def test_low_plddt_hides_coordinates_and_keeps_neighbours():
    points, plddt = make_random_walk(40, 0), np.repeat([90.0, 40.0], 20)
    graph = ResidueGraph.from_coordinates("X" * 40, points, plddt)
    assert np.isnan(graph.calpha).any(1).tolist() == [False] * 20 + [True] * 20
    assert np.array_equal(graph.pairs, find_neighbour_pairs(points))


def test_blocks_of_a_long_chain_equal_its_dense_map(model, monkeypatch):
    chain = make_random_chain(200)
    (dense,) = model([chain], Scheme.SCOP)
    monkeypatch.setattr(structure_model, "MAX_DENSE_CELLS", 10)
    (factored,) = model([chain], Scheme.SCOP)
    rows, columns = torch.tensor([0, 7, 49]), torch.arange(5, 30)
    block = factored.same.compute_block(rows, columns)
    torch.testing.assert_close(block, dense.same[rows][:, columns], atol=5e-3, rtol=0)


def test_added_geometry_layers_leave_the_logits_unchanged():
    network, chains = build_network("structure", rounds=1), [make_random_chain(50)]
    expanded = StructureModel(network.expand_network(pair_width=8), CPU)
    expected = StructureModel(network, CPU)(chains, Scheme.CATH)
    torch.testing.assert_close(expanded(chains, Scheme.CATH), expected)
