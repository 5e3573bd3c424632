"""Linear layers with 8-bit integer products, for x86 CPUs with VNNI or AVX2.

Each weight row and each input token is quantized with a separate scale. No calibration
data is needed, and a token's result does not depend on the rest of its batch.

Without VNNI, oneDNN multiplies with `vpmaddubsw`, which adds each two adjacent products
in 16 bits and saturates. With inputs up to 255, that is exact if the sum of the two
weights is at most 128 in magnitude. Scaling each row by its largest pair sum guarantees
this, and costs about half a bit, where 7-bit weights would cost a whole bit.
"""

import torch
from jaxtyping import Float, UInt8
from torch import Tensor
from torch.nn import functional

from respre_domain.features.cpu import TYPICAL_ROW_COUNT, kernel_probe

_MAX_WEIGHT_LEVEL, _MAX_INPUT_LEVEL = 127, 255
#: The minimum scale, which avoids a division by zero for a row of zeros.
_MIN_SCALE = 1e-20
_PROBE_SIZE = 64


class Int8Weights:
    """A weight matrix, quantized to 8 bits and packed for oneDNN.

    Parameters
    ----------
    weight : Tensor
        The weight of a linear layer, on the CPU. Requires `has_int8_product`.
    limit_pairs : bool, optional
        Whether to bound the sums of adjacent weights, by default if the CPU needs it.
    """

    def __init__(
        self, weight: Float[Tensor, "outputs inputs"], limit_pairs: bool | None = None
    ) -> None:
        if limit_pairs is None:
            limit_pairs = not _has_32_bit_accumulation()
        magnitudes = _get_row_magnitudes(weight)
        if limit_pairs:
            # Rounding the two weights adds at most 1 to their sum of 127.
            pair_sums = weight[:, :-1:2] + weight[:, 1::2]
            magnitudes = magnitudes.maximum(_get_row_magnitudes(pair_sums))
        self._scales = (magnitudes / _MAX_WEIGHT_LEVEL).clamp_(min=_MIN_SCALE)
        levels = (weight / self._scales[:, None]).round_()
        self._row_sums = levels.sum(1) * self._scales
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)
        self._packed = torch.ops.onednn.qlinear_prepack(
            levels.to(torch.int8), [TYPICAL_ROW_COUNT, weight.shape[1]]
        )

    def apply_linear(
        self, values: Float[Tensor, "*batch inputs"], bias: Float[Tensor, " outputs"]
    ) -> Float[Tensor, "*batch outputs"]:
        """Return `values @ weight.T + bias` in float32, quantizing each token."""
        rows = values.flatten(0, -2).float()
        minimum = rows.amin(1, keepdim=True).clamp_(max=0)
        maximum = rows.amax(1, keepdim=True).clamp_(min=0)
        # One level is reserved, because the zero point is rounded too.
        scale = ((maximum - minimum) / (_MAX_INPUT_LEVEL - 1)).clamp_(min=_MIN_SCALE)
        # Zero is represented exactly, because most outputs of a GELU are close to it.
        zero_point = (-minimum / scale).ceil_()
        levels = (rows * scale.reciprocal()).add_(zero_point + 0.5)
        # torch vectorizes these two casts, but not the direct cast to uint8.
        products = self.multiply_levels(levels.to(torch.int16).to(torch.uint8))
        products.addcmul_(zero_point, self._row_sums, value=-1)
        torch.addcmul(bias, products, scale, out=products)
        return products.unflatten(0, values.shape[:-1])

    def multiply_levels(
        self, levels: UInt8[Tensor, "rows inputs"]
    ) -> Float[Tensor, "rows outputs"]:
        """Return `levels @ weight.T`. oneDNN has no fast kernel for signed inputs."""
        unscaled = 1.0, 0
        weight = self._packed, self._scales, self._zero_points
        no_activation: tuple[str, list[float], str] = "none", [], ""
        return torch.ops.onednn.qlinear_pointwise(
            levels, *unscaled, *weight, None, *unscaled, torch.float32, *no_activation
        )


@kernel_probe
def has_int8_product() -> bool:
    """Return whether `Int8Weights` is faster than floats, and exact, on this CPU."""
    if not torch.cpu.get_capabilities().get("avx2"):
        return False
    # One weight of each pair is at the limit, so any other pairing would saturate.
    generator = torch.Generator().manual_seed(0)
    choices = torch.randint(2, (_PROBE_SIZE, _PROBE_SIZE // 2), generator=generator)
    weight = functional.one_hot(choices, 2).flatten(1).float()
    return _is_product_exact(weight, limit_pairs=True)


@kernel_probe
def _has_32_bit_accumulation() -> bool:
    """Return whether oneDNN uses VNNI, which `ONEDNN_MAX_CPU_ISA` can disable."""
    return _is_product_exact(torch.ones(_PROBE_SIZE, _PROBE_SIZE), limit_pairs=False)


def _is_product_exact(weight: Float[Tensor, "size size"], limit_pairs: bool) -> bool:
    """Return whether the largest inputs times `weight` give the correct sums."""
    levels = torch.full(weight.shape, _MAX_INPUT_LEVEL, dtype=torch.uint8)
    products = Int8Weights(weight, limit_pairs).multiply_levels(levels)
    return torch.allclose(products, _MAX_INPUT_LEVEL * weight.sum(1))


def _get_row_magnitudes(
    values: Float[Tensor, "rows columns"],
) -> Float[Tensor, " rows"]:
    return values.amax(1).maximum(-values.amin(1))
