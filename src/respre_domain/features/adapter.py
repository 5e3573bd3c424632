"""The interface of a protein language model, and the token format that it accepts.

A model family subclasses `LanguageModel`, and describes each of its sizes with a
`LanguageModelSpec`. Its vocabulary, special tokens and padding are private to it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor, nn

from respre_domain.features.attention import AttentionMaps
from respre_domain.features.windows import WindowBlender, split_into_windows

#: The token after the end of a sequence that is shorter than its batch.
PADDING = 0

#: Reduces the attention maps of a group of heads, each head independently. The maps
#: are 0 in the rows and columns of padding, and may be larger than the tokens' length.
Reduction = Callable[[AttentionMaps], Float[Tensor, "batch heads size size"]]


def tokenize(
    sequences: Sequence[str], length: int | None = None
) -> UInt8[Tensor, "batch length"]:
    """Encode sequences as ASCII codes, a format that is independent of the model.

    Parameters
    ----------
    sequences : sequence of str
        Upper-case amino acid sequences.
    length : int, optional
        The length to pad to, by default that of the longest sequence.
    """
    length = length or max(map(len, sequences))
    tokens = np.full((len(sequences), length), PADDING, dtype=np.uint8)
    for row, sequence in zip(tokens, sequences, strict=True):
        codes = sequence.encode("ascii", errors="replace")
        row[: len(codes)] = np.frombuffer(codes, dtype=np.uint8)
    return torch.from_numpy(tokens)


def get_residue_mask(
    tokens: UInt8[Tensor, "batch length"],
) -> Bool[Tensor, "batch length"]:
    """Return True where `tokens` has a residue, and False where it has padding."""
    return tokens != PADDING


class LayerOutput(NamedTuple):
    """The output of one transformer layer, without the special tokens."""

    hidden: Float[Tensor, "batch length width"]
    #: The reduced attention maps, or None if they were not requested for this layer.
    attention: Float[Tensor, "batch heads size size"] | None
    #: This plus its transpose is the layer's term in the logits of the model's
    #: pretrained contact head. None if it was not requested.
    contact_logits: Float[Tensor, "batch length length"] | None


class LanguageModel(nn.Module, ABC):
    """A frozen protein language model that yields its layers' outputs in order.

    A caller can reduce each attention map as soon as it exists, and stop early.

    Parameters
    ----------
    spec : LanguageModelSpec
        The model's architecture and source.
    """

    def __init__(self, spec: "LanguageModelSpec") -> None:
        super().__init__()
        self.spec = spec
        #: Whether a network's low-rank adapters have changed the published weights.
        self.is_adapted = False

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return next(self.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the floating-point products and the attention maps."""
        layers = (module for module in self.modules() if isinstance(module, nn.Linear))
        return next(layers).weight.dtype

    @abstractmethod
    def load_published(self, tensors: Mapping[str, Tensor]) -> None:
        """Load `tensors`, the contents of the published weights file, as float32."""

    @abstractmethod
    def get_padded_length(self, length: int) -> int:
        """Return the largest sequence length with the same cost as `length`."""

    @abstractmethod
    def iter_layers(
        self,
        tokens: UInt8[Tensor, "batch length"],
        attention_from: int | None = None,
        contacts_from: int | None = None,
        reduce: Reduction | None = None,
    ) -> Iterator[LayerOutput]:
        """Run the model lazily, one layer per iteration.

        Parameters
        ----------
        tokens : Tensor
            Sequences from `tokenize`.
        attention_from : int, optional
            The index of the first layer that returns attention maps. By default no
            layer does.
        contacts_from : int, optional
            The index of the first layer that returns contact logits, by default
            `attention_from`.
        reduce : callable, optional
            Is called on each group of heads while its maps are in the CPU cache. By
            default the maps are returned unreduced.

        Yields
        ------
        LayerOutput
            The output of each layer, starting with the first.
        """

    def embed(
        self, sequences: Sequence[str], layer: int
    ) -> list[Float[Tensor, "_ width"]]:
        """Embed sequences of any length in a single batch.

        Parameters
        ----------
        sequences : sequence of str
            A sequence longer than `spec.window` is split into overlapping windows.
        layer : int
            The number of the layer whose output is returned, counted from 1.

        Returns
        -------
        list of Tensor
            The residue embeddings of each sequence.
        """
        windows_by_sequence = [
            split_into_windows(len(sequence), self.spec.window)
            for sequence in sequences
        ]
        subsequences = [
            sequence[window]
            for sequence, windows in zip(sequences, windows_by_sequence, strict=True)
            for window in windows
        ]
        outputs = self.iter_layers(tokenize(subsequences).to(self.device))
        window_embeddings = iter(next(islice(outputs, layer - 1, None)).hidden)
        embeddings = []
        for windows in windows_by_sequence:
            blender = WindowBlender(windows, self.device)
            embedding = blender.create_mean(self.spec.width)
            for window in windows:
                unpadded = next(window_embeddings)[: window.stop - window.start]
                blender.add_window(embedding, window, unpadded)
            embeddings.append(embedding)
        return embeddings


@dataclass(frozen=True)
class LanguageModelSpec:
    """The architecture and the source of a published model."""

    #: The name in messages, such as "ESM-2 150M".
    title: str
    adapter: type[LanguageModel]
    #: The Hugging Face repository, and the pinned commit.
    repository: str
    revision: str
    #: The SHA-256 of the weights file at that commit.
    sha256: str
    #: The numbers of layers, hidden channels and attention heads.
    depth: int
    width: int
    heads: int
    #: The maximum sequence length in its training.
    window: int
