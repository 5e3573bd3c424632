"""ESM-2 (Lin et al. 2023, Science 379, 1123) as a `LanguageModel`.

`transformers` returns the attention maps of all layers or of none. This implementation
yields each layer's maps as they are computed, and uses the fused attention kernel for
the layers whose maps are not needed.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
from einops import rearrange
from jaxtyping import Complex, Float, Int, UInt8
from torch import Tensor, nn
from torch.nn import functional

from respre_domain.features.adapter import (
    PADDING,
    LanguageModel,
    LanguageModelSpec,
    LayerOutput,
    Reduction,
    get_residue_mask,
)
from respre_domain.features.attention import (
    AttentionMaps,
    PaddingMask,
    compute_attention,
    get_head_groups,
)
from respre_domain.features.linalg import FrozenLinear, compute_weighted_sum

_VOCABULARY_SIZE = 33
_START_ID, _PAD_ID, _END_ID = 0, 1, 2
_RESIDUE_IDS = {
    residue: index for index, residue in enumerate("LAGVSERTIDPKQNFYMHWCXBUZO", 4)
}
#: The ESM-2 id of each code from `tokenize`. Unknown residues map to X.
_ID_BY_CODE = torch.tensor(
    [_RESIDUE_IDS.get(chr(code), _RESIDUE_IDS["X"]) for code in range(128)]
)
_ID_BY_CODE[PADDING] = _PAD_ID
#: The start token and the end token.
_SPECIAL_TOKEN_COUNT = 2
#: Fast kernels need a token count that is a multiple of this.
_TOKEN_MULTIPLE = 16
#: ESM-2 was trained with 12% of its embeddings zeroed, and rescales them at inference.
_EMBEDDING_SCALE = 0.88
_ROTARY_BASE = 10_000
#: For each module of a layer, the published modules whose weights it concatenates.
_PUBLISHED_NAMES = {
    "attention_norm": ["attention.LayerNorm"],
    "query_key_value": [
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
    ],
    "attention_out": ["attention.output.dense"],
    "feed_norm": ["LayerNorm"],
    "feed_in": ["intermediate.dense"],
    "feed_out": ["output.dense"],
}


class _TransformerLayer(nn.Module):
    """A pre-norm transformer layer with rotary position embeddings."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = FrozenLinear(width, 3 * width)
        self.attention_out = FrozenLinear(width, width)
        self.feed_norm = nn.LayerNorm(width)
        self.feed_in = FrozenLinear(width, 4 * width, gelu=True)
        self.feed_out = FrozenLinear(4 * width, width)

    def forward(
        self,
        hidden: Float[Tensor, "batch tokens width"],
        rotation: Complex[Tensor, "tokens 2 1 pairs"],
        padding: PaddingMask,
        on_maps: Callable[[slice, AttentionMaps], None] | None,
    ) -> Float[Tensor, "batch tokens width"]:
        """Return the layer's output, and call `on_maps` for each group of heads."""
        projected = self.query_key_value(self.attention_norm(hidden)).float()
        projected = projected.unflatten(2, (3, self.head_count, -1))
        query_and_key = projected[:, :, :2].unflatten(4, (-1, 2))
        torch.view_as_complex(query_and_key).mul_(rotation)
        projected = projected.to(self.query_key_value.weight.dtype)
        query, key, value = rearrange(projected, "b t three h d -> three b h t d")

        attended = value.new_empty(hidden.shape)
        by_head = rearrange(attended, "b t (h d) -> b h t d", h=self.head_count)
        for heads in get_head_groups(self.head_count, hidden.shape[1], hidden.device):
            inputs = query[:, heads], key[:, heads], value[:, heads]
            by_head[:, heads], maps = compute_attention(
                *inputs, padding, with_maps=on_maps is not None
            )
            if on_maps is not None and maps is not None:
                on_maps(heads, maps)
        hidden = hidden + self.attention_out(attended)
        return hidden.add_(self.feed_out(self.feed_in(self.feed_norm(hidden))))


class _AttentionReducer:
    """Accumulates a layer's reduced maps and contact logits over its head groups."""

    def __init__(
        self,
        tail_mask: Float[Tensor, "batch 1 1 tail"],
        reduce: Reduction | None,
        contact_weights: Float[Tensor, " heads"] | None,
    ) -> None:
        #: 1 for residues among the last tokens. All earlier tokens are residues.
        self._tail_mask = tail_mask
        self._reduce = reduce
        self._contact_weights = contact_weights
        self._reduced_maps: list[Tensor] = []
        self._marginals: list[Tensor] = []
        self._weighted_sum: Tensor | None = None

    def add_group(self, heads: slice, maps: AttentionMaps) -> None:
        """Zero the special tokens and padding of `maps` in place, and reduce them."""
        tail_length = self._tail_mask.shape[-1]
        weights, scales = maps
        for values in (weights, scales[:, :, None]):
            values[..., -tail_length:].mul_(self._tail_mask)
        if self._contact_weights is not None:
            rows = weights.flatten(0, 1)[:, :, None]
            column_sums = compute_weighted_sum(rows, scales.flatten(0, 1)[:, :, None])
            row_sums = weights.sum(3).float() * scales
            self._marginals.append(row_sums + column_sums.view_as(scales))
            head_weights = self._contact_weights[heads, None]
            term = compute_weighted_sum(weights, scales * head_weights).float()
            total = self._weighted_sum
            self._weighted_sum = term if total is None else total.add_(term)
        if self._reduce is not None:
            self._reduced_maps.append(self._reduce(maps))

    def get_attention(self) -> Float[Tensor, "batch heads size size"] | None:
        """Return the reduced maps of all heads."""
        if len(self._reduced_maps) > 1:
            return torch.cat(self._reduced_maps, 1)
        return next(iter(self._reduced_maps), None)

    def compute_contact_logits(
        self, length: int
    ) -> Float[Tensor, "batch size size"] | None:
        """Return the unsymmetrized regression term, with average product correction."""
        if self._weighted_sum is None or self._contact_weights is None:
            return None
        marginals = torch.cat(self._marginals, 1)
        factors = get_correction_factors(marginals, self._contact_weights)
        return self._weighted_sum.baddbmm_(*factors, alpha=-0.5)[:, :length, :length]


def get_correction_factors(
    marginals: Float[Tensor, "batch heads tokens"],
    head_weights: Float[Tensor, " heads"],
) -> tuple[Float[Tensor, "batch tokens heads"], Float[Tensor, "batch heads tokens"]]:
    """Return two matrices whose product is a layer's average product correction.

    Parameters
    ----------
    marginals : Tensor
        The row sums plus the column sums of each head's attention map.
    head_weights : Tensor
        The heads' coefficients in the contact regression.
    """
    weighted = marginals * head_weights[:, None] / marginals.sum(2, keepdim=True)
    return weighted.mT, marginals


class Esm2(LanguageModel):
    """ESM-2. Products use the weights' dtype, and the residual stream is float32."""

    def __init__(self, spec: LanguageModelSpec) -> None:
        super().__init__(spec)
        self.embedding = nn.Parameter(torch.empty(_VOCABULARY_SIZE, spec.width))
        self.blocks = nn.ModuleList(
            _TransformerLayer(spec.width, spec.heads) for _ in range(spec.depth)
        )
        #: ESM-2's pretrained logistic regression from attention to contacts.
        self.contact_weights = nn.Parameter(torch.empty(spec.depth, spec.heads))

    def load_published(self, tensors: Mapping[str, Tensor]) -> None:
        regression = tensors["esm.contact_head.regression.weight"]
        weights = {
            "embedding": tensors["esm.embeddings.word_embeddings.weight"].float(),
            "contact_weights": regression.float().view(self.contact_weights.shape),
        }
        for key in self.blocks.state_dict():
            index, module, parameter = key.split(".")
            parts = [
                tensors[f"esm.encoder.layer.{index}.{name}.{parameter}"]
                for name in _PUBLISHED_NAMES[module]
            ]
            if module == "query_key_value":
                # Interleave each rotary pair of channels, to form a complex number.
                pairing = "(h two d) ... -> (h d two) ..."
                parts[:2] = [
                    rearrange(part, pairing, h=self.spec.heads, two=2)
                    for part in parts[:2]
                ]
            weights[f"blocks.{key}"] = torch.cat(parts).float()
        self.load_state_dict(weights, assign=True)

    def get_padded_length(self, length: int) -> int:
        multiples = math.ceil((length + _SPECIAL_TOKEN_COUNT) / _TOKEN_MULTIPLE)
        return multiples * _TOKEN_MULTIPLE - _SPECIAL_TOKEN_COUNT

    def iter_layers(
        self,
        tokens: UInt8[Tensor, "batch length"],
        attention_from: int | None = None,
        contacts_from: int | None = None,
        reduce: Reduction | None = None,
    ) -> Iterator[LayerOutput]:
        length, dtype = tokens.shape[1], self.dtype
        attention_from = self.spec.depth if attention_from is None else attention_from
        contacts_from = attention_from if contacts_from is None else contacts_from
        reduce = reduce or (lambda maps: maps.normalize()[..., :length, :length])
        hidden, rotation, is_residue, bias = self.embed_tokens(tokens)
        # Only the last columns need a mask, but finding them would synchronize a GPU.
        tail_start = int(is_residue.sum(1).min()) if tokens.is_cpu else 0
        padding = PaddingMask(bias, tail_start)
        tail_mask = is_residue.to(dtype)[:, None, None, tail_start:]

        for index, block in enumerate(self.blocks):
            reducer = _AttentionReducer(
                tail_mask,
                reduce if index >= attention_from else None,
                self.contact_weights[index] if index >= contacts_from else None,
            )
            needs_maps = index >= min(attention_from, contacts_from)
            on_maps = reducer.add_group if needs_maps else None
            with torch.autocast(tokens.device.type, enabled=False):
                hidden = block(hidden, rotation, padding, on_maps)
                logits = reducer.compute_contact_logits(length)
            yield LayerOutput(hidden[:, :length], reducer.get_attention(), logits)

    def embed_tokens(self, tokens: UInt8[Tensor, "batch length"]) -> tuple[Tensor, ...]:
        """Return the first layer's inputs for `tokens`, with the special tokens added.

        They are the embeddings, the rotary factors, the mask of the residues, and the
        attention bias that excludes padding.
        """
        ids = self._encode_tokens(tokens)
        bias = torch.where(ids == _PAD_ID, -math.inf, 0.0).to(self.dtype)
        return (
            self.embedding[ids] * _EMBEDDING_SCALE,
            self._compute_rotation(ids.shape[1]),
            ids > _END_ID,
            bias[:, None, None],
        )

    def _encode_tokens(
        self, tokens: UInt8[Tensor, "batch length"]
    ) -> Int[Tensor, "batch tokens"]:
        """Return ESM-2 ids in the order: residues, end token, padding, start token.

        With the start token last, a residue's index is its row in the attention maps.
        """
        length = tokens.shape[1]
        ids = _ID_BY_CODE.to(tokens.device, non_blocking=True)[tokens.long()]
        extra_count = self.get_padded_length(length) - length + _SPECIAL_TOKEN_COUNT
        ids = functional.pad(ids, (0, extra_count), value=_PAD_ID)
        ids[:, -1].fill_(_START_ID)
        return ids.scatter_(1, get_residue_mask(tokens).sum(1, keepdim=True), _END_ID)

    def _compute_rotation(
        self, token_count: int
    ) -> Complex[Tensor, "tokens 2 1 pairs"]:
        """Return the rotary factors of the queries and the keys at each position."""
        head_size = self.spec.width // self.spec.heads
        exponent = -torch.arange(0, head_size, 2, device=self.device) / head_size
        # ESM-2 was trained, and is published, with frequencies rounded to float16.
        frequency = (_ROTARY_BASE**exponent).half().float()
        position = torch.arange(token_count, device=self.device).roll(-1)
        angle = position[:, None] * frequency
        key_rotation = torch.complex(angle.cos(), angle.sin())
        # The queries' factor includes the scale that `compute_attention` expects.
        query_rotation = key_rotation * (math.log2(math.e) / math.sqrt(head_size))
        return torch.stack([query_rotation, key_rotation], 1)[:, :, None]


_make_spec = partial(LanguageModelSpec, adapter=Esm2, heads=20, window=1022)

#: Keyed by the name in `--esm` and in the `esm` setting of a checkpoint.
SPECS = {
    "8M": _make_spec(
        title="ESM-2 8M",
        repository="facebook/esm2_t6_8M_UR50D",
        revision="c731040fcd8d73dceaa04b0a8e6329b345b0f5df",
        sha256="24c5fa474c48f3b754b86efe752d5f189d2bcd88190fa2270fc92b2ef3034189",
        depth=6,
        width=320,
    ),
    "35M": _make_spec(
        title="ESM-2 35M",
        repository="facebook/esm2_t12_35M_UR50D",
        revision="6fbf070e65b0b7291e7bbcd451118c216cff79d8",
        sha256="e35647818e0e064351d4531ed480d225a002567b4b2b93ad3a9246d753150fc0",
        depth=12,
        width=480,
    ),
    "150M": _make_spec(
        title="ESM-2 150M",
        repository="facebook/esm2_t30_150M_UR50D",
        revision="a695f6045e2e32885fa60af20c13cb35398ce30c",
        sha256="c3f1da8aea53bddd32c246c86168c23b9fd72341fb9db9a94436f855f5053566",
        depth=30,
        width=640,
    ),
    "650M": _make_spec(
        title="ESM-2 650M",
        repository="facebook/esm2_t33_650M_UR50D",
        revision="08e4846e537177426273712802403f7ba8261b6c",
        sha256="a08adabb949fa67ad3c14b509d04fd60368b35007b0095e3358f81200c4f4db0",
        depth=33,
        width=1280,
    ),
}
