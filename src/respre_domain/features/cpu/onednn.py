"""oneDNN's floating-point kernels, each with a probe that must pass before use."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from respre_domain.features.cpu import TYPICAL_ROW_COUNT, kernel_probe

#: The relative tolerance of a probe, which allows for bfloat16 rounding.
_PROBE_TOLERANCE = 0.02


def multiply_dense(
    left: Float[Tensor, "rows inner"], right: Float[Tensor, "inner columns"]
) -> Float[Tensor, "rows columns"]:
    """Return `left @ right`. Requires `has_dense_product`."""
    return functional.linear(left.to_mkldnn(), right.T.to_mkldnn()).to_dense()


@kernel_probe
def has_dense_product(dtype: torch.dtype) -> bool:
    """Return whether oneDNN multiplies matrices of `dtype` on this CPU."""
    matrix = _make_probe_input(dtype, 16, 16)
    return _is_close(multiply_dense(matrix, matrix), matrix.float() @ matrix.float())


def pack_linear_weight(weight: Float[Tensor, "outputs inputs"]) -> Tensor:
    """Reorder `weight` into oneDNN's layout. Requires `has_packed_linear`."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROW_COUNT)


def apply_packed_linear(
    values: Float[Tensor, "*batch inputs"],
    packed_weight: Tensor,
    bias: Float[Tensor, " outputs"],
    gelu: bool,
) -> Float[Tensor, "*batch outputs"]:
    """Apply a linear layer and an optional GELU in one kernel.

    Parameters
    ----------
    values, bias : Tensor
        As for `torch.nn.functional.linear`.
    packed_weight : Tensor
        From `pack_linear_weight`.
    gelu : bool
        Whether to apply the exact GELU to the output.
    """
    activation, approximation = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(
        values, packed_weight, bias, activation, [], approximation
    )


@kernel_probe
def has_packed_linear(dtype: torch.dtype) -> bool:
    """Return whether `pack_linear_weight` and `apply_packed_linear` work in `dtype`."""
    matrix = _make_probe_input(dtype, 16, 16)
    actual = apply_packed_linear(matrix, pack_linear_weight(matrix), matrix[0], True)
    matrix = matrix.float()
    expected = functional.gelu(functional.linear(matrix, matrix, matrix[0]))
    return _is_close(actual, expected)


def apply_fused_convolution(
    image: Float[Tensor, "batch inputs rows columns"],
    weight: Float[Tensor, "outputs inputs height width"],
    bias: Float[Tensor, " outputs"] | None,
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    shortcut: Float[Tensor, "batch outputs output_rows output_columns"] | None = None,
) -> Float[Tensor, "batch outputs output_rows output_columns"]:
    """Apply a convolution and a ReLU in one kernel. Requires `has_fused_convolution`.

    Parameters
    ----------
    image, weight, bias, padding, dilation
        As for `torch.nn.functional.conv2d`, with a stride of 1.
    shortcut : Tensor, optional
        Is added before the ReLU, and overwritten with the result.
    """
    arguments = image, weight, bias, padding, (1, 1), dilation, 1
    relu: tuple[str, list[float], str] = "relu", [], ""
    if shortcut is None:
        return torch.ops.mkldnn._convolution_pointwise(*arguments, *relu)
    accumulate = torch.ops.mkldnn._convolution_pointwise_.binary
    return accumulate(shortcut, *arguments, "add", 1.0, *relu)


@kernel_probe
def has_fused_convolution(dtype: torch.dtype) -> bool:
    """Return whether both forms of `apply_fused_convolution` work in `dtype`."""
    image = _make_probe_input(dtype, 1, 4, 4, 8).permute(0, 3, 1, 2)
    weight = _make_probe_input(dtype, 8, 3, 3, 8).permute(0, 3, 1, 2)
    convolved = functional.conv2d(image.float(), weight.float(), padding=1)
    arguments = image, weight, None, (1, 1), (1, 1)
    shortcut = image.clone()
    apply_fused_convolution(*arguments, shortcut)
    return _is_close(shortcut, (convolved + image).relu()) and _is_close(
        apply_fused_convolution(*arguments), convolved.relu()
    )


def _make_probe_input(dtype: torch.dtype, *shape: int) -> Tensor:
    """Return fixed random values, without advancing torch's global generator."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(shape, generator=generator, device="cpu").to(dtype)


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    return bool((actual - expected).norm() <= _PROBE_TOLERANCE * expected.norm())
