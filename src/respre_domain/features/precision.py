"""Sequence weights and ResPRE's precision matrix of an alignment.

Let A be the weighted, centred one-hot alignment (N × 21L), and S = AᵀA its covariance.
The precision matrix is Θ = f(S), with f(e) = 2 / (e + √(e² + 8ρ)). Writing
f(e) = f(0) − e g(e) gives Θ = f(0) I − Aᵀ g(AAᵀ) A. Only a function of an N × N matrix
is therefore needed, and any tile of Θ is the product of two slices.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from jaxtyping import Float, Int, UInt8
from torch import Tensor
from torch.nn import functional

from respre_domain.core.alphabet import STATES
from respre_domain.features.devices import get_fast_dtype, use_full_precision
from respre_domain.features.linalg import multiply_matrices, multiply_symmetric
from respre_domain.features.windows import Crop

#: The weight of the ridge penalty.
RHO = math.exp(-6)
PSEUDOCOUNT = 21
#: The number of couplings between two alignment columns.
CHANNELS = STATES * STATES
#: The token in the rows and columns that pad an alignment to the size of its batch.
PADDING = STATES
#: Rows with at least this sequence identity down-weight each other.
CLUSTER_IDENTITY_PERCENT = 80

#: bfloat16 represents every integer up to this value.
_MAX_EXACT_COUNT = 256
_C = math.sqrt(8 * RHO)


def _fit_series() -> list[float]:
    """Return a polynomial within 2e-6 of 1 / (1 + √((1 + y) / 2)) on [0, 1]."""
    chebyshev = np.polynomial.Chebyshev.interpolate(
        lambda y: 1 / (1 + np.sqrt((1 + y) / 2)), deg=5, domain=[0, 1]
    )
    polynomial = chebyshev.convert(kind=np.polynomial.Polynomial)
    return polynomial.coef.astype(float).tolist()


#: The coefficients, in ascending order of power.
_SERIES = _fit_series()


@dataclass(frozen=True)
class PrecisionFactors:
    """Θ = f(0) I − leftᵀ right for a crop, and the statistics of every column."""

    left: Float[Tensor, "batch rank rows 21"]
    right: Float[Tensor, "batch rank columns 21"]
    #: The weighted frequency of each state.
    profile: Float[Tensor, "batch length 21"]
    #: The one-hot query sequence.
    query: Float[Tensor, "batch length 21"]
    #: The effective number of sequences.
    neff: Float[Tensor, " batch"]

    def compute_couplings(
        self, rows: slice, columns: slice
    ) -> Float[Tensor, "batch rows columns 441"]:
        """Return the tile `rows` × `columns` of Θ − f(0) I: Θ itself, where i ≠ j."""
        left = self.left[:, :, rows].flatten(2)
        right = self.right[:, :, columns].flatten(2)
        to_pairs = "n (i a) (j b) -> n i j (a b)"
        return rearrange(left.mT @ right, to_pairs, a=STATES, b=STATES).neg_()

    def to_dense(self) -> Float[Tensor, "batch length length 441"]:
        """Return all of Θ. The crop must cover the full map."""
        theta = self.compute_couplings(slice(None), slice(None))
        diagonal_blocks = theta.diagonal(dim1=1, dim2=2)
        diagonal_blocks[:, :: STATES + 1] += 2 / _C
        return theta


def compute_precision_matrix(
    tokens: UInt8[Tensor, "batch depth length"],
    crop: Crop | None = None,
    dtype: torch.dtype = torch.float32,
) -> PrecisionFactors:
    """Compute the ridge-regularized precision matrix of each alignment in a batch.

    Parameters
    ----------
    tokens : Tensor
        The states of each row, with the query first. See `pad_alignments`.
    crop : Crop, optional
        The pairs to keep, by default all. Their values depend on all columns.
    dtype : torch.dtype
        The dtype of the factors. They are always computed in float32.

    Returns
    -------
    PrecisionFactors
        The matrix as two factors, from which any tile can be computed.

    Notes
    -----
    The paper computes an eigendecomposition of the covariance. This gives the same
    matrix at a cost that is cubic in the depth, not in 21 times the length.

    References
    ----------
    Li, Hu, Zhang, Yu and Zhang (2019), Bioinformatics 35, 4647.
    """
    _, depth, length = tokens.shape
    matches = _count_matches(tokens)
    weights = _compute_weights(matches)
    neff = weights.sum(-1)
    fractions = weights / neff[:, None]
    scales = (weights / (neff[:, None] + PSEUDOCOUNT)).sqrt()

    with use_full_precision(tokens.device):
        one_hot = _encode_one_hot(tokens)
        query = one_hot[:, 0].clone()
        profile = (fractions[:, None] @ one_hot.flatten(2)).view_as(query)
        left = right = one_hot.sub_(profile[:, None]).mul_(scales[..., None, None])
        del one_hot
        if crop is not None:
            left = _select_columns(left, crop.rows)
            right = _select_columns(right, crop.columns)
        left, right = left.flatten(2), right.flatten(2)
        if depth < STATES * length or crop is not None:
            gram = _compute_gram(matches, fractions, scales)
            right = multiply_matrices(_compute_shrinkage(gram), right)
        else:
            # The covariance is the smaller matrix, and Θ = f(0) I − S g(S).
            left = multiply_symmetric(left.mT, left)
            right = _compute_shrinkage(left)
    return PrecisionFactors(
        left=left.to(dtype).unflatten(2, (-1, STATES)),
        right=right.to(dtype).unflatten(2, (-1, STATES)),
        profile=profile,
        query=query,
        neff=neff,
    )


def compute_sequence_weights(
    tokens: UInt8[Tensor, "batch depth length"],
) -> Float[Tensor, "batch depth"]:
    """Compute the weights that correct each alignment for redundant rows.

    Parameters
    ----------
    tokens : Tensor
        As for `compute_precision_matrix`.

    Returns
    -------
    Tensor
        For each row, the reciprocal of the number of rows with at least 80% identity
        to it, including itself. Padding has weight 0. The weights sum to Neff.
    """
    return _compute_weights(_count_matches(tokens))


def pad_alignments(
    alignments: Sequence[UInt8[np.ndarray, "_ _"]],
) -> UInt8[Tensor, "batch depth length"]:
    """Stack `alignments` of any depths and lengths, filling with `PADDING`."""
    depth = max(tokens.shape[0] for tokens in alignments)
    length = max(tokens.shape[1] for tokens in alignments)
    batch = np.full((len(alignments), depth, length), PADDING, dtype=np.uint8)
    for padded, tokens in zip(batch, alignments, strict=True):
        padded[: tokens.shape[0], : tokens.shape[1]] = tokens
    return torch.from_numpy(batch)


def _encode_one_hot(
    tokens: UInt8[Tensor, "batch depth length"], dtype: torch.dtype = torch.float32
) -> Float[Tensor, "batch depth length 21"]:
    """Encode the states one-hot, and padding as all zeros."""
    table = torch.eye(STATES + 1, STATES, dtype=dtype, device=tokens.device)
    return functional.embedding(tokens.int(), table)


def _select_columns(
    values: Float[Tensor, "batch depth length 21"], positions: Int[Tensor, "batch size"]
) -> Float[Tensor, "batch depth size 21"]:
    pairs = zip(values, positions, strict=True)
    return torch.stack([rows.index_select(1, columns) for rows, columns in pairs])


def _count_matches(
    tokens: UInt8[Tensor, "batch depth length"],
) -> Float[Tensor, "batch depth depth"]:
    """Return the number of identical columns for each pair of rows."""
    batch_size, depth, _ = tokens.shape
    matches = torch.zeros(batch_size, depth, depth, device=tokens.device)
    with torch.autocast(tokens.device.type, enabled=False):
        for columns in tokens.split(_MAX_EXACT_COUNT, dim=2):
            one_hot = _encode_one_hot(columns, get_fast_dtype(tokens.device)).flatten(2)
            matches += multiply_symmetric(one_hot, one_hot.mT)
    return matches


def _compute_weights(
    matches: Float[Tensor, "batch depth depth"],
) -> Float[Tensor, "batch depth"]:
    length = matches[:, :1, :1]
    cluster_sizes = (100 * matches >= CLUSTER_IDENTITY_PERCENT * length).sum(-1)
    return torch.where(cluster_sizes > 0, 1 / cluster_sizes, 0)


def _compute_gram(
    matches: Float[Tensor, "batch depth depth"],
    fractions: Float[Tensor, "batch depth"],
    scales: Float[Tensor, "batch depth"],
) -> Float[Tensor, "batch depth depth"]:
    """Return AAᵀ, by centring and scaling the match counts."""
    row_means = matches @ fractions[..., None]
    centred = matches - row_means - row_means.mT + fractions[:, None] @ row_means
    return centred * scales[:, :, None] * scales[:, None]


def _compute_shrinkage(
    gram: Float[Tensor, "batch size size"],
) -> Float[Tensor, "batch size size"]:
    """Return g(gram), without an eigendecomposition, which would synchronize a GPU.

    With c = √(8ρ), v = c / (e + c) and y = (2v − 1)², g(e) is
    4v / (c² (1 + √((1 + y) / 2))). For any eigenvalue e, y is in [0, 1], so an inverse
    and a short series reach float32 accuracy.
    """
    identity = torch.eye(gram.shape[-1], device=gram.device)
    v = _invert_positive_definite(gram / _C + identity)
    y = 4 * (multiply_symmetric(v, v) - v) + identity
    # Horner's rule in y² needs one product fewer than in y.
    y_squared = multiply_symmetric(y, y)
    series = _SERIES[5] * y + _SERIES[4] * identity
    for power in (2, 0):
        series = multiply_symmetric(series, y_squared)
        series.add_(y, alpha=_SERIES[power + 1]).add_(identity, alpha=_SERIES[power])
    return multiply_symmetric(v, series).mul_(4 / _C**2)


def _invert_positive_definite(
    matrix: Float[Tensor, "batch size size"],
) -> Float[Tensor, "batch size size"]:
    # The solvers are untested on MPS, so they run on the CPU there.
    factor = torch.linalg.cholesky_ex(matrix.cpu() if matrix.is_mps else matrix).L
    identity = torch.eye(factor.shape[-1], device=factor.device).expand_as(factor)
    inverse_factor = torch.linalg.solve_triangular(factor, identity, upper=False)
    inverse_factor = inverse_factor.to(matrix.device)
    return multiply_symmetric(inverse_factor.mT, inverse_factor)
