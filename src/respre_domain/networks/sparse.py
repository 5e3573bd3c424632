"""Sparse sums over the edges of a graph, and diffusion along those edges."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional


class _SparseMatrix(NamedTuple):
    """The column indices and the row offsets of a matrix in CSR format."""

    columns: Int[Tensor, " _entries"]
    row_starts: Int[Tensor, " _rows"]

    def multiply(
        self,
        values: Float[Tensor, "columns width"],
        weights: Float[Tensor, " entries"] | None,
    ) -> Float[Tensor, "rows width"]:
        return functional.embedding_bag(
            self.columns,
            values,
            self.row_starts,
            mode="sum",
            per_sample_weights=weights,
        )


class _SparseProduct(torch.autograd.Function):
    """A sparse-dense product whose backward pass uses a precomputed transpose.

    Torch's backward pass sorts the entries on each call, and is ten times slower.
    """

    @staticmethod
    def forward(
        context: Any,
        values: Tensor,
        weights: Tensor | None,
        matrix: _SparseMatrix,
        transposed: _SparseMatrix,
    ) -> Tensor:
        context.save_for_backward(values, weights)
        context.matrices = matrix, transposed
        return matrix.multiply(values, weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weights = context.saved_tensors
        matrix, transposed = context.matrices
        value_gradient = weight_gradient = None
        if context.needs_input_grad[0]:
            value_gradient = transposed.multiply(gradient.contiguous(), weights)
        if context.needs_input_grad[1]:
            with torch.enable_grad():
                product = matrix.multiply(values.detach(), weights)
            (weight_gradient,) = torch.autograd.grad(product, weights, gradient)
        return value_gradient, weight_gradient, None, None


def _multiply_sparse(
    values: Float[Tensor, "columns width"],
    weights: Float[Tensor, " entries"] | None,
    matrix: _SparseMatrix,
    transposed: _SparseMatrix,
) -> Float[Tensor, "rows width"]:
    if values.requires_grad or (weights is not None and weights.requires_grad):
        return _SparseProduct.apply(values, weights, matrix, transposed)
    return matrix.multiply(values, weights)


class Graph(NamedTuple):
    """An undirected graph. Endpoint 2n is node n as a first node, 2n + 1 as second."""

    endpoints_by_edge: _SparseMatrix
    edges_by_endpoint: _SparseMatrix
    #: Each node's neighbours, in the order of `edges_by_endpoint`.
    neighbours_by_node: _SparseMatrix

    @classmethod
    def from_edges(cls, edges: Int[Tensor, "edges 2"], node_count: int) -> Self:
        """Index a list of edges, on their device.

        Parameters
        ----------
        edges : Tensor
            The first and the second node of each edge.
        node_count : int
            The number of nodes, including those without edges.
        """
        indices = torch.arange(2 * max(node_count, len(edges), 1), device=edges.device)
        endpoints = (2 * edges + indices[:2]).flatten()
        sorted_endpoints, order = endpoints.int().sort(stable=True)
        starts = torch.searchsorted(sorted_endpoints, indices[: 2 * node_count].int())
        return cls(
            _SparseMatrix(endpoints, 2 * indices[: len(edges)]),
            _SparseMatrix(order >> 1, starts),
            _SparseMatrix(endpoints[order ^ 1] >> 1, starts[::2].contiguous()),
        )

    def get_edge_nodes(self) -> Int[Tensor, "2 edges"]:
        """Return the first nodes and the second nodes of the edges."""
        return self.endpoints_by_edge.columns.view(-1, 2).T >> 1

    def sum_to_edges(
        self, nodes: Float[Tensor, "nodes twice_width"]
    ) -> Float[Tensor, "edges width"]:
        """Add the first half of each first node to the second half of the second.

        Parameters
        ----------
        nodes : Tensor
            Node features.
        """
        endpoints = nodes.reshape(2 * len(nodes), -1)
        matrices = self.endpoints_by_edge, self.edges_by_endpoint
        return _multiply_sparse(endpoints, None, *matrices)

    def sum_to_nodes(
        self, edges: Float[Tensor, "edges width"]
    ) -> Float[Tensor, "nodes twice_width"]:
        """Sum the edges that start at each node, and separately those that end there.

        Parameters
        ----------
        edges : Tensor
            Edge features.
        """
        matrices = self.edges_by_endpoint, self.endpoints_by_edge
        return _multiply_sparse(edges, None, *matrices).view(-1, 2 * edges.shape[1])

    def expand_weights(
        self, weights: Float[Tensor, " edges"]
    ) -> Float[Tensor, " entries"]:
        """Repeat edge weights for both directions, as `sum_neighbours` takes them.

        Parameters
        ----------
        weights : Tensor
            One weight for each edge.
        """
        return weights.index_select(0, self.edges_by_endpoint.columns)

    def sum_neighbours(
        self, nodes: Float[Tensor, "nodes width"], weights: Float[Tensor, " entries"]
    ) -> Float[Tensor, "nodes width"]:
        """Return the weighted sum over each node's neighbours.

        Parameters
        ----------
        nodes : Tensor
            Node features.
        weights : Tensor
            The output of `expand_weights`.
        """
        matrix = self.neighbours_by_node
        return _multiply_sparse(nodes, weights, matrix, matrix)


class RandomWalk(NamedTuple):
    """A lazy random walk on a weighted graph, in symmetric normalisation."""

    graph: Graph
    neighbour_weights: Float[Tensor, " entries"]
    self_weights: Float[Tensor, "nodes 1"]

    @classmethod
    def from_weights(cls, graph: Graph, weights: Float[Tensor, " edges"]) -> Self:
        """Normalise edge weights.

        Parameters
        ----------
        graph : Graph
            The graph to walk on.
        weights : Tensor
            A non-negative weight for each edge.
        """
        degree = graph.sum_to_nodes(weights[:, None]).sum(1)
        # Self-loops keep a third of a node's value, or momentum would oscillate.
        self_weights = degree / 2 + 0.1
        scale = (degree + self_weights).rsqrt()
        first, second = (scale.index_select(0, end) for end in graph.get_edge_nodes())
        neighbour_weights = graph.expand_weights(weights * first * second)
        return cls(graph, neighbour_weights, (self_weights * scale.square())[:, None])

    def diffuse(
        self, values: Float[Tensor, "nodes width"], step_counts: Sequence[int]
    ) -> list[Float[Tensor, "nodes width"]]:
        """Diffuse with Nesterov momentum: t steps spread as far as t² / 8 plain ones.

        Parameters
        ----------
        values : Tensor
            Node features.
        step_counts : sequence of int
            The numbers of steps after which the values are returned, ascending.
        """
        snapshots, previous = [], values
        for step in range(max(step_counts)):
            lookahead = previous.lerp(values, 1 + step / (step + 3))
            previous = values
            values = self.graph.sum_neighbours(lookahead, self.neighbour_weights)
            values = values.addcmul(self.self_weights, lookahead)
            if step + 1 in step_counts:
                snapshots.append(values)
        return snapshots
