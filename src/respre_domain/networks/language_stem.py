"""The input layer that projects a language model's outputs to network features."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn
from torch.nn import functional

from respre_domain.features.adapter import LanguageModel, Reduction
from respre_domain.features.attention import AttentionMaps
from respre_domain.features.language_model import LANGUAGE_MODELS
from respre_domain.features.windows import Crop


class LanguageModelOutput(NamedTuple):
    """The outputs of a language model, other than its attention maps."""

    #: The normalized outputs of four layers, concatenated.
    hidden: Float[Tensor, "batch length hidden"]
    #: The logits of the model's pretrained contact head, without its bias.
    contact_logits: Float[Tensor, "batch length length"]


class LanguageFeatures(NamedTuple):
    """The output of `LanguageStem` for a crop."""

    single: Float[Tensor, "batch length width"]
    pair: Float[Tensor, "batch size size channels"]
    contact_logits: Float[Tensor, "batch size size"]


class AttentionProjection:
    """A linear projection of several layers' attention, accumulated layer by layer.

    Parameters
    ----------
    weights : Tensor
        The projection of each head of each layer.
    """

    def __init__(self, weights: Float[Tensor, "layers heads channels"]) -> None:
        self._weights = iter(weights)
        self._total: Tensor | None = None

    def add_layer(self, maps: Float[Tensor, "batch heads size size"]) -> None:
        """Add the projection of `maps`, the attention of the next layer."""
        weight = next(self._weights).to(maps.dtype).expand(len(maps), -1, -1)
        pairs = maps.flatten(2).mT
        if self._total is None:
            self._total = pairs @ weight
        else:
            self._total = torch.baddbmm(self._total, pairs, weight)

    def get_pair_features(
        self, size: int
    ) -> Float[Tensor, "batch {size} {size} channels"]:
        """Return the sum over the added layers, whose maps were `size` × `size`."""
        assert self._total is not None
        return self._total.unflatten(1, (size, size))


class LanguageStem(nn.Module):
    """Projects attention maps to pair features, and hidden states to residue features.

    Only the attention of the upper half of the layers is used.

    Parameters
    ----------
    esm : str
        The language model, a key of `LANGUAGE_MODELS`.
    width, channels : int
        The number of features per residue, and per pair.
    dropout : float
        The dropout probability of the model's hidden channels.
    depth : int, optional
        The number of layers that the model runs, if it is pruned.
    """

    def __init__(
        self,
        esm: str,
        width: int,
        channels: int,
        dropout: float,
        depth: int | None = None,
    ) -> None:
        super().__init__()
        spec = LANGUAGE_MODELS[esm]
        depth = depth or spec.depth
        self.attention_from = depth // 2
        self.hidden_layers = {depth * sixths // 6 - 1 for sixths in (3, 4, 5, 6)}
        upper_layer_count = depth - self.attention_from
        self.from_attention = nn.Parameter(
            0.2 * torch.randn(upper_layer_count, spec.heads, channels)
        )
        self.from_hidden = nn.Linear(len(self.hidden_layers) * spec.width, width)
        self.dropout = nn.Dropout(dropout)

    def run_language_model(
        self,
        language_model: LanguageModel,
        tokens: UInt8[Tensor, "batch length"],
        reduce: Reduction,
        on_attention: Callable[[Float[Tensor, "batch heads size size"]], None],
        contacts_from: int,
    ) -> LanguageModelOutput:
        """Run the language model. The result does not depend on the stem's weights.

        Parameters
        ----------
        language_model : LanguageModel
            The model that the stem was built for.
        tokens : Tensor
            The sequences, from `tokenize`.
        reduce : callable
            As for `LanguageModel.iter_layers`.
        on_attention : callable
            Is called with the reduced maps of each upper layer, in order.
        contacts_from : int
            The index of the first layer that contributes to the contact logits.

        Returns
        -------
        LanguageModelOutput
            The hidden states and the symmetric contact logits.
        """
        batch_size, length = tokens.shape
        hidden_states = []
        contact_logits = torch.zeros(batch_size, length, length, device=tokens.device)
        layers = language_model.iter_layers(
            tokens, self.attention_from, contacts_from, reduce
        )
        for index, layer in enumerate(layers):
            if index in self.hidden_layers:
                width = layer.hidden.shape[-1]
                hidden_states.append(functional.layer_norm(layer.hidden, [width]))
            if layer.contact_logits is not None:
                contact_logits += layer.contact_logits
            if layer.attention is not None:
                on_attention(layer.attention)
        hidden = torch.cat(hidden_states, -1).to(language_model.dtype)
        return LanguageModelOutput(hidden, contact_logits + contact_logits.mT)

    def compute_residue_features(
        self, hidden: Float[Tensor, "batch length hidden"]
    ) -> Float[Tensor, "batch length width"]:
        """Project `hidden`, from `run_language_model`, to residue features."""
        if self.training:
            # A channel is dropped for the entire chain, since residues are correlated.
            hidden = hidden * self.dropout(torch.ones_like(hidden[:, :1]))
        return self.from_hidden(hidden)

    def forward(
        self,
        language_model: LanguageModel,
        tokens: UInt8[Tensor, "batch length"],
        crop: Crop,
    ) -> LanguageFeatures:
        """Run `language_model` on `tokens`, and return the features of `crop`."""
        projection = AttentionProjection(self.from_attention)
        transposed_crop = crop.transpose()
        length = tokens.shape[1]

        def symmetrize_crop(maps: AttentionMaps) -> Tensor:
            attention = maps.normalize()[..., :length, :length]
            symmetric = crop.extract(attention) + transposed_crop.extract(attention).mT
            return symmetric.sqrt_()

        output = self.run_language_model(
            language_model, tokens, symmetrize_crop, projection.add_layer, 0
        )
        return LanguageFeatures(
            single=self.compute_residue_features(output.hidden),
            pair=projection.get_pair_features(size=crop.rows.shape[1]),
            contact_logits=crop.extract(output.contact_logits[:, None])[:, 0],
        )
