"""Low-rank adaptation (LoRA) of ESM-2, with optional layer pruning.

`Esm2Adapters` holds the trainable factors. For inference they are merged into the
published weights, so they add no cost. For training, `TrainableEsm2` runs the same
model with differentiable operations.

References
----------
Hu et al. (2022), LoRA. arXiv:2106.09685
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, UInt8
from torch import Tensor, nn
from torch.nn import functional

from respre_domain.features.adapter import LanguageModelSpec, LayerOutput, Reduction
from respre_domain.features.attention import (
    AttentionMaps,
    PaddingMask,
    compute_attention,
)
from respre_domain.features.esm2 import Esm2, get_correction_factors

#: The adapted matrices of a layer, with their (output, input) sizes in model widths.
_MATRIX_SHAPES = {
    "query_key_value": (3, 1),
    "attention_out": (1, 1),
    "feed_in": (4, 1),
    "feed_out": (1, 4),
}


def select_layers(depth: int, layer_count: int | None) -> tuple[int, ...]:
    """Return the indices of the layers that a pruned model keeps.

    They are the first `layer_count - 1` layers and the last, whose attention holds
    most of ESM-2's contact signal.

    Parameters
    ----------
    depth : int
        The number of layers in the published model.
    layer_count : int or None
        The number to keep, or None for all.
    """
    layer_count = depth if layer_count is None else layer_count
    return (*range(layer_count - 1), depth - 1)


@dataclass(frozen=True)
class AdapterWeights:
    """A copy of the factors, which is hashable by its digest for the model cache."""

    layers: tuple[int, ...]
    digest: str
    factors: Mapping[str, Tensor] = field(compare=False, repr=False)

    def merge_into(self, model: Any) -> None:
        """Prune the float32 `Esm2` `model` and add the updates to it, in place."""
        _prune_layers(model, source=model, layers=self.layers)
        with torch.autocast("cpu", enabled=False):
            for name in _MATRIX_SHAPES:
                ups, downs = self.factors[f"up.{name}"], self.factors[f"down.{name}"]
                for block, up, down in zip(model.blocks, ups, downs, strict=True):
                    getattr(block, name).weight.data.addmm_(up, down)


class Esm2Adapters(nn.Module):
    """An update `up @ down` for each matrix of ESM-2's layers, initially zero.

    Parameters
    ----------
    spec : LanguageModelSpec
        The published model.
    rank : int
        The rank of each update.
    layers : tuple of int
        The indices of the layers that the adapted model runs, from `select_layers`.
    """

    def __init__(
        self, spec: LanguageModelSpec, rank: int, layers: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.layers = layers
        self.up, self.down = nn.ParameterDict(), nn.ParameterDict()
        for name, (output_widths, input_widths) in _MATRIX_SHAPES.items():
            outputs, inputs = output_widths * spec.width, input_widths * spec.width
            bound = inputs**-0.5
            down = torch.empty(len(layers), rank, inputs).uniform_(-bound, bound)
            self.down[name] = nn.Parameter(down)
            self.up[name] = nn.Parameter(torch.zeros(len(layers), outputs, rank))

    def copy_weights(self) -> AdapterWeights:
        """Return the current factors in float32 on the CPU, with their digest."""
        factors = {
            name: factor.to("cpu", torch.float32, copy=True)
            for name, factor in self.state_dict().items()
        }
        digest = hashlib.sha256(repr(self.layers).encode())
        for factor in factors.values():
            digest.update(factor.numpy().data)
        return AdapterWeights(self.layers, digest.hexdigest(), factors)


class TrainableEsm2(Esm2):
    """ESM-2 whose outputs are differentiable with respect to its adapters.

    `Esm2` itself works in place and on packed weights, which rules out autograd. To
    save a pass, the attention maps that `reduce` receives here are not zero in the
    columns of the start and end tokens.

    Parameters
    ----------
    published : Esm2
        The unadapted model in float32. It is not modified.
    adapters : Esm2Adapters
        The factors, on the same device.
    dtype : torch.dtype
        The dtype of the products.
    """

    def __init__(
        self, published: Any, adapters: Esm2Adapters, dtype: torch.dtype
    ) -> None:
        with torch.device("meta"):
            super().__init__(replace(published.spec, depth=0))
        self.embedding = published.embedding
        _prune_layers(self, source=published, layers=adapters.layers)
        self.adapters = adapters
        self._dtype = dtype
        self._weights, self._biases = {}, {}
        for name in _MATRIX_SHAPES:
            modules = [getattr(block, name) for block in self.blocks]
            self._weights[name] = torch.stack([module.weight for module in modules])
            self._biases[name] = [module.bias.to(dtype) for module in modules]

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    def iter_layers(
        self,
        tokens: UInt8[Tensor, "batch length"],
        attention_from: int | None = None,
        contacts_from: int | None = None,
        reduce: Reduction | None = None,
    ) -> Iterator[LayerOutput]:
        """As for `Esm2`, but maps need `reduce`, and `contacts_from` is ignored."""
        length, dtype = tokens.shape[1], self.dtype
        up, down = self.adapters.up, self.adapters.down
        hidden, rotation, is_residue, bias = self.embed_tokens(tokens)
        padding, mask = PaddingMask(bias, 0), is_residue.to(dtype)
        with torch.autocast(tokens.device.type, enabled=False):
            weights = {
                name: weight.baddbmm(up[name], down[name]).to(dtype).unbind()
                for name, weight in self._weights.items()
            }

        def project(name: str, index: int, inputs: Tensor) -> Tensor:
            weight, bias = weights[name][index], self._biases[name][index]
            return functional.linear(inputs.to(dtype), weight, bias)

        block: Any
        for index, block in enumerate(self.blocks):
            attention = logits = None
            with torch.autocast(tokens.device.type, enabled=False):
                inputs = project("query_key_value", index, block.attention_norm(hidden))
                query, key, value = self._split_heads(inputs, rotation)
                if reduce is None or attention_from is None or index < attention_from:
                    attended, _ = compute_attention(query, key, value, padding, False)
                else:
                    maps = ((query * math.log(2)) @ key.mT).add_(bias).softmax(-1)
                    attended = maps @ value
                    row_scales = mask[:, None].expand(maps.shape[:3])
                    attention = reduce(AttentionMaps(maps, row_scales))
                    logits = _regress_contacts(maps, mask, self.contact_weights[index])
                    logits = logits[:, :length, :length]
                attended = rearrange(attended, "b h t d -> b t (h d)")
                hidden = hidden + project("attention_out", index, attended)
                expanded = project("feed_in", index, block.feed_norm(hidden))
                hidden = hidden + project("feed_out", index, functional.gelu(expanded))
            yield LayerOutput(hidden[:, :length], attention, logits)

    def _split_heads(
        self, projected: Float[Tensor, "batch tokens channels"], rotation: Tensor
    ) -> tuple[Tensor, ...]:
        """Return each head's rotated queries, rotated keys and values."""
        projected = projected.unflatten(2, (3, self.spec.heads, -1))
        query_and_key, value = projected.split([2, 1], 2)
        pairs = query_and_key.float().contiguous().unflatten(4, (-1, 2))
        rotated = torch.view_as_real(torch.view_as_complex(pairs) * rotation)
        query, key = rotated.flatten(4).to(self.dtype).unbind(2)
        parts = (query, key, value.squeeze(2))
        return tuple(part.transpose(1, 2).contiguous() for part in parts)


def _prune_layers(model: Any, source: Any, layers: tuple[int, ...]) -> None:
    """Give `model` only the listed layers of `source`, and mark it as adapted."""
    model.blocks = nn.ModuleList(source.blocks[index] for index in layers)
    model.contact_weights = nn.Parameter(
        source.contact_weights.detach()[list(layers)], requires_grad=False
    )
    model.spec = replace(source.spec, depth=len(layers))
    model.is_adapted = True


def _regress_contacts(
    maps: Float[Tensor, "batch heads tokens tokens"],
    mask: Float[Tensor, "batch tokens"],
    head_weights: Float[Tensor, " heads"],
) -> Float[Tensor, "batch tokens tokens"]:
    """Return a layer's contact logits. The product correction has no gradient."""
    weights = head_weights.to(maps.dtype).expand(len(maps), 1, -1)
    logits = (weights @ maps.flatten(2)).view(len(maps), *maps.shape[2:])
    with torch.no_grad():
        # Tensor cores need eight columns.
        columns = mask[..., None].expand(-1, -1, 8).contiguous()
        row_sums = (maps.flatten(1, 2) @ columns)[..., 0].view(maps.shape[:3])
        column_sums = (columns.mT[:, None] @ maps)[:, :, 0]
        marginals = (row_sums.float() + column_sums) * mask[:, None]
        factors = get_correction_factors(marginals, head_weights)
    return logits.float().baddbmm(*factors, alpha=-0.5)
