"""Multi-head attention that can also return its maps, optimized for each device.

Queries are pre-scaled, so that the scores are base-2 logarithms of the weights.
"""

import math
from contextlib import nullcontext
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# cuDNN's backend is excluded, because it compiles a kernel for each new batch shape.
_BACKENDS = [
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]
#: Row sums within this factor of 1 rule out overflow and underflow.
_MAX_SAFE_ROW_SUM = 2.0**90
#: The number of scores per chain that stay in a CPU's cache between passes.
_CACHED_SCORE_COUNT = 4_000_000


class PaddingMask(NamedTuple):
    """The key positions that attention must ignore."""

    #: −∞ at padding, and 0 elsewhere.
    bias: Float[Tensor, "batch 1 1 tokens"]
    #: No key before this index is padding.
    start: int


class AttentionMaps(NamedTuple):
    """Attention maps, as unnormalized weights and a scale for each row.

    A weighted sum over rows applies the scales at no cost, which saves a pass.
    """

    weights: Float[Tensor, "batch heads tokens tokens"]
    row_scales: Float[Tensor, "batch heads tokens"]

    def normalize(self) -> Float[Tensor, "batch heads tokens tokens"]:
        """Return the attention probabilities."""
        return self.weights * self.row_scales[..., None]


def get_head_groups(
    head_count: int, token_count: int, device: torch.device
) -> list[slice]:
    """Split the heads into groups, for one call of `compute_attention` each.

    The groups do not depend on the batch size, because they affect rounding.

    Parameters
    ----------
    head_count, token_count : int
        The number of heads, and the padded sequence length.
    device : torch.device
        On a CPU, a group's maps fit in the cache. Other devices use a single group.
    """
    size = head_count
    if device.type == "cpu":
        size = max(1, _CACHED_SCORE_COUNT // token_count**2)
    return [slice(start, start + size) for start in range(0, head_count, size)]


def compute_attention(
    query: Float[Tensor, "batch heads tokens size"],
    key: Float[Tensor, "batch heads tokens size"],
    value: Float[Tensor, "batch heads tokens size"],
    padding: PaddingMask,
    with_maps: bool,
) -> tuple[Float[Tensor, "batch heads tokens size"], AttentionMaps | None]:
    """Compute softmax attention.

    Parameters
    ----------
    query, key, value : Tensor
        `query` includes the factor log₂(e) / √size.
    padding : PaddingMask
        The keys to ignore.
    with_maps : bool
        Whether to return the attention maps, which rules out the fused kernel.

    Returns
    -------
    output : Tensor
        The weighted mean of `value` for each query.
    maps : AttentionMaps or None
        None unless `with_maps` is set.
    """
    is_fused_slower = query.is_cpu and query.dtype == torch.bfloat16
    if with_maps or is_fused_slower:
        weights, row_sums = _compute_unnormalized_weights(query, key, padding)
        output = (weights @ value).div_(row_sums)
        maps = AttentionMaps(weights, 1 / row_sums[..., 0]) if with_maps else None
        return output, maps
    # `sdpa_kernel` is process-wide, and a CPU runs batches in several threads.
    with nullcontext() if query.is_cpu else sdpa_kernel(_BACKENDS):
        output = functional.scaled_dot_product_attention(
            query, key, value, padding.bias, scale=math.log(2)
        )
    return output, None


def _compute_unnormalized_weights(
    query: Float[Tensor, "batch heads tokens size"],
    key: Float[Tensor, "batch heads tokens size"],
    padding: PaddingMask,
) -> tuple[
    Float[Tensor, "batch heads tokens tokens"], Float[Tensor, "batch heads tokens 1"]
]:
    """Return attention weights up to a factor for each row, and their row sums.

    Subtracting each row's maximum is most of a softmax's cost on a CPU, and ESM-2's
    scores are far from overflow. A CPU therefore uses a softmax only if the row sums
    are out of range. A GPU always does: its fused kernel needs the fewest passes.
    """
    if query.is_cpu:
        scores = query @ key.contiguous().mT
        scores[..., padding.start :] += padding.bias[..., padding.start :]
        weights = scores.exp2_()
        sums = weights.sum(-1, keepdim=True)
        if sums.min() > 1 / _MAX_SAFE_ROW_SUM and sums.max() < _MAX_SAFE_ROW_SUM:
            return weights, sums
    bias = padding.bias.expand(-1, query.shape[1], -1, -1)
    bias, queries, keys = (tensor.flatten(0, 1) for tensor in (bias, query, key))
    scores = torch.baddbmm(bias, queries, keys.mT, alpha=math.log(2))
    weights = scores.softmax(-1).unflatten(0, query.shape[:2])
    return weights, torch.ones_like(weights[..., :1])
