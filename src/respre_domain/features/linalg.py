"""Matrix products, weighted sums and frozen linear layers, tuned for each device."""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from respre_domain.features.cpu import onednn
from respre_domain.features.cpu.int8 import Int8Weights

#: The number of rows of a symmetric product that a CPU computes per step.
_STRIP_HEIGHT = 256
#: Up to this inner size, converting to oneDNN's layout costs more than it saves.
_MAX_SMALL_INNER_SIZE = 256
#: The minimum inner size for which a GPU's matrix product fills a tensor core.
_MIN_PRODUCT_TERMS = 16


def multiply_matrices(
    left: Float[Tensor, "batch rows inner"], right: Float[Tensor, "batch inner columns"]
) -> Float[Tensor, "batch rows columns"]:
    """Return `left @ right`.

    Large float32 products on x86 use oneDNN, because MKL runs at half speed on AMD.
    """
    is_large = left.shape[2] > _MAX_SMALL_INNER_SIZE
    is_cpu_float32 = left.is_cpu and left.dtype == torch.float32
    if not (is_large and is_cpu_float32 and onednn.has_dense_product(left.dtype)):
        return left @ right
    pairs = zip(left, right, strict=True)
    return torch.stack([onednn.multiply_dense(*pair) for pair in pairs])


def multiply_symmetric(
    left: Float[Tensor, "batch size inner"], right: Float[Tensor, "batch inner size"]
) -> Float[Tensor, "batch size size"]:
    """Return `left @ right`, where the product is known to be symmetric.

    A CPU computes the upper triangle and mirrors it. On a GPU that would be slower.
    """
    batch_size, size, _ = left.shape
    if not left.is_cpu or size <= _STRIP_HEIGHT:
        return left @ right
    result = left.new_empty(batch_size, size, size)
    for start in range(0, size, _STRIP_HEIGHT):
        rows = slice(start, start + _STRIP_HEIGHT)
        strip = multiply_matrices(left[:, rows], right[:, :, start:])
        result[:, start:, rows] = strip.mT
        result[:, rows, start:] = strip
    return result


def compute_weighted_sum(
    values: Float[Tensor, "batch terms rows columns"],
    weights: Float[Tensor, "batch terms rows"],
) -> Float[Tensor, "batch rows columns"]:
    """Sum `values` over the `terms` axis, with each row multiplied by its weight."""
    batch_size, term_count, row_count, column_count = values.shape
    weights = weights.to(values.dtype)
    if not values.is_cpu:
        if row_count == 1 and term_count >= _MIN_PRODUCT_TERMS:
            # A product reads `values` once, and needs no temporary of the same size.
            return weights.mT @ values[:, :, 0]
        return (values * weights[..., None]).sum(1)
    # `embedding_bag` reads each value once and accumulates in float32. A CPU's matrix
    # product is slow for so few terms.
    row_indices = torch.arange(batch_size * term_count * row_count).view_as(weights)
    sums = functional.embedding_bag(
        row_indices.mT.flatten(0, 1),
        values.flatten(0, 2),
        mode="sum",
        per_sample_weights=weights.mT.flatten(0, 1),
    )
    return sums.view(batch_size, row_count, column_count)


class FrozenLinear(nn.Linear):
    """A linear layer for inference, with an optional GELU.

    It accepts any floating-point dtype, and returns the dtype of its bias.

    Parameters
    ----------
    in_features, out_features : int
        As for `torch.nn.Linear`.
    gelu : bool
        Whether to apply a GELU to the output.
    """

    def __init__(self, in_features: int, out_features: int, gelu: bool = False) -> None:
        super().__init__(in_features, out_features)
        self.gelu = gelu
        self.int8_weights: Int8Weights | None = None

    def convert_weights(self, dtype: torch.dtype, int8: bool = False) -> None:
        """Convert the weights to their fastest form. Packed weights stay on the CPU.

        Parameters
        ----------
        dtype : torch.dtype
            The dtype of the model's floating-point products.
        int8 : bool
            Whether to quantize the weights to 8 bits instead.
        """
        if int8:
            self.int8_weights = Int8Weights(self.weight)
            # The empty parameter records the dtype of the model's other products.
            self.weight = nn.Parameter(torch.empty(0, dtype=dtype), requires_grad=False)
            return
        self.to(dtype)
        is_cpu_bfloat16 = self.weight.is_cpu and dtype == torch.bfloat16
        if is_cpu_bfloat16 and onednn.has_packed_linear(dtype):
            # oneDNN would otherwise reorder the weights in every call.
            packed_weight = onednn.pack_linear_weight(self.weight)
            self.weight = nn.Parameter(packed_weight, requires_grad=False)

    def forward(
        self, values: Float[Tensor, "*batch inputs"]
    ) -> Float[Tensor, "*batch outputs"]:
        """Apply the layer to the last axis of `values`."""
        values = values.to(self.bias.dtype)
        if self.weight.is_mkldnn:
            return onednn.apply_packed_linear(values, self.weight, self.bias, self.gelu)
        if self.int8_weights is None:
            outputs = super().forward(values)
        else:
            outputs = self.int8_weights.apply_linear(values, self.bias)
        return functional.gelu(outputs) if self.gelu else outputs
