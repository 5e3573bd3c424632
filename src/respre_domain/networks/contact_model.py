"""Contact prediction for full-length chains, in batches and with bounded memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from jaxtyping import Float, Int, UInt8
from torch import Tensor, nn

from respre_domain.core.resources import release_freed_memory
from respre_domain.core.target import Alignment
from respre_domain.features.adapter import LanguageModel, get_residue_mask, tokenize
from respre_domain.features.devices import get_fast_dtype
from respre_domain.features.language_model import load_language_model
from respre_domain.features.precision import compute_precision_matrix, pad_alignments
from respre_domain.features.windows import Crop, WindowBlender, split_into_windows
from respre_domain.networks.batching import (
    TILE_PAIRS,
    BatchSizeLimit,
    batch_by_size,
    copy_to_host,
)
from respre_domain.networks.contact import ContactLogits, ContactNetwork

#: The approximate ratio of a pair's couplings (441) to its trunk channels (64).
COUPLINGS_PER_FEATURE = 8
#: A longer chain saturates a GPU without batching.
_MAX_BATCHED_LENGTH = 512
#: An alignment's depth costs as much memory as a length this many times smaller.
_ROWS_PER_RESIDUE = 4
#: Freed memory is released after this many pairs. Releasing it after each short chain
#: would add 25% to the time, in page faults.
_PAIRS_PER_MEMORY_RELEASE = 1_000_000


class ContactPipeline(nn.Module):
    """The steps from alignments to contact logits: features, stems and trunk.

    Both `ContactModel` and the public `respre_domain.nn.ResPRE` run this module.

    Parameters
    ----------
    network : ContactNetwork
        Its device and dtype determine those of the computation.
    esm_folder : Path, optional
        The directory of ESM-2's weights, by default the Hugging Face cache.
    esm_dtype : torch.dtype, optional
        The `dtype` for `load_language_model`.
    """

    def __init__(
        self,
        network: ContactNetwork,
        esm_folder: Path | None = None,
        esm_dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.esm_folder, self.esm_dtype = esm_folder, esm_dtype

    def load_language_model(self, device: torch.device) -> LanguageModel | None:
        """Return the network's language model on `device`, or None if it uses none.

        It is not a submodule, because other networks use the same cached instance.
        """
        if (name := self.network.settings.esm) is None:
            return None
        return load_language_model(name, device, self.esm_folder, self.esm_dtype)

    def compute_logits(
        self,
        msa: UInt8[Tensor, "batch depth length"],
        tokens: UInt8[Tensor, "batch length"],
        tile: int | None,
        is_padded: bool,
    ) -> tuple[ContactLogits, Float[Tensor, " batch"]]:
        """Predict the logits of full-length chains, without synchronizing the device.

        Parameters
        ----------
        msa : Tensor
            The alignments, from `pad_alignments`.
        tokens : Tensor
            Their query sequences, from `tokenize`.
        tile : int or None
            The number of pairs to process at a time, which requires evaluation mode
            and disabled gradients. None processes all pairs at once.
        is_padded : bool
            Whether `tokens` may contain padding, which is then masked.

        Returns
        -------
        logits : ContactLogits
            Undefined at padding.
        neff : Tensor
            The effective number of sequences in each alignment.
        """
        batch_size, length = tokens.shape
        crop = Crop.from_length(length, tokens.device, batch_size)
        mask = None
        if is_padded:
            is_residue = get_residue_mask(tokens)
            mask = is_residue[:, :, None] & is_residue[:, None]

        stem = self.network.precision_stem
        precision = compute_precision_matrix(msa, dtype=stem.from_norm.dtype)
        stem_tile = None if tile is None else tile // COUPLINGS_PER_FEATURE
        pair, neff = stem(precision, crop, stem_tile, mask), precision.neff
        del precision
        head = None
        if (language_model := self.load_language_model(tokens.device)) is not None:
            head = self._add_language_features(pair, tokens, language_model)
        return self.network(pair, crop, tile, head, mask), neff

    def _add_language_features(
        self,
        pair: Float[Tensor, "batch length length channels"],
        tokens: UInt8[Tensor, "batch length"],
        language_model: LanguageModel,
    ) -> Float[Tensor, "batch length length"]:
        """Add the language stem's output to `pair`, and return ESM-2's head logits."""
        batch_size, length = tokens.shape
        windows = split_into_windows(length, language_model.spec.window)
        blender = WindowBlender(windows, tokens.device, pairs=True)
        head = blender.create_mean(batch_size)
        for window in windows:
            size = window.stop - window.start
            crop = Crop.from_length(size, tokens.device, batch_size)
            window_pair, window_head = self.network.compute_language_features(
                language_model, tokens[:, window], crop
            )
            # The blender expects the two residue axes first.
            blender.add_window(pair.movedim(0, 2), window, window_pair.movedim(0, 2))
            blender.add_window(head, window, window_head.movedim(0, 2))
        return head.movedim(2, 0)


@dataclass(frozen=True)
class ContactMaps:
    """The prediction of a contact network for one chain, on the network's device."""

    probabilities: Float[Tensor, "length length"]
    #: Each residue's index in `SECONDARY_STATES`.
    secondary: Int[Tensor, " length"]
    #: The effective number of sequences, or None if there was no alignment.
    neff: float | None


class _ChainInput(NamedTuple):
    """One row of a batch."""

    #: The chain's index in the arguments of `predict_many`.
    input_index: int
    sequence: str
    alignment: Alignment | None

    def get_alignment(self) -> Alignment:
        return self.alignment or Alignment.from_query(self.sequence)

    def estimate_size(self) -> int:
        """Return the chain's memory cost, in residue pairs."""
        depth = 1 if self.alignment is None else len(self.alignment.tokens)
        return max(len(self.sequence), depth // _ROWS_PER_RESIDUE) ** 2


class ContactModel:
    """Runs a contact network for inference.

    Parameters
    ----------
    network : ContactNetwork
        It is modified in place, and cannot be trained afterwards.
    device : torch.device
        The device to run on.
    esm_folder : Path, optional
        The directory of ESM-2's weights, by default the Hugging Face cache.
    dtype : torch.dtype, optional
        The dtype of the products, by default the fastest on `device`.
    """

    def __init__(
        self,
        network: ContactNetwork,
        device: torch.device,
        esm_folder: Path | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.device, self.dtype = device, dtype or get_fast_dtype(device)
        #: Whether short chains are padded into batches, which only benefits a GPU.
        self.mixes_lengths = device.type != "cpu"
        self.network = network.fuse_batch_norm().to(device, self.dtype)
        self.pipeline = ContactPipeline(self.network, esm_folder, dtype)
        # Missing weights are reported here, instead of during the first prediction.
        self.pipeline.load_language_model(device)
        self._batch_limit = BatchSizeLimit(device, TILE_PAIRS)
        self._pairs_since_release = 0

    def __call__(self, sequence: str, alignment: Alignment | None) -> ContactMaps:
        """Return `predict_many` for a single `sequence` and its `alignment`."""
        return self.predict_many([sequence], [alignment])[0]

    @torch.inference_mode()
    def predict_many(
        self, sequences: Sequence[str], alignments: Sequence[Alignment | None]
    ) -> list[ContactMaps]:
        """Predict the contacts of several chains.

        Parameters
        ----------
        sequences : sequence of str
            The chains.
        alignments : sequence of Alignment or None
            The alignment of each chain, with one column per residue.

        Returns
        -------
        list of ContactMaps
            The maps stay on the device. Only Neff is read back, in a single copy.

        Raises
        ------
        torch.OutOfMemoryError
            If a chain does not fit on the GPU at the minimum tile size.
        """
        pairs = zip(sequences, alignments, strict=True)
        chains = [_ChainInput(index, *pair) for index, pair in enumerate(pairs)]
        return self._batch_limit.retry_on_oom(partial(self._predict_chains, chains))

    def _predict_chains(
        self, chains: Sequence[_ChainInput], tile: int
    ) -> list[ContactMaps]:
        outputs: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        for batch in self._make_batches(chains, tile):
            indices = [chain.input_index for chain in batch]
            outputs.update(zip(indices, self._predict_batch(batch, tile), strict=True))
            self._release_memory_after(batch)
        aligned = [chain.input_index for chain in chains if chain.alignment is not None]
        neffs = (
            copy_to_host([outputs[index][2] for index in aligned]) if aligned else []
        )
        neff_by_index = dict(zip(aligned, map(float, neffs), strict=True))
        return [
            ContactMaps(*outputs[index][:2], neff_by_index.get(index))
            for index in range(len(chains))
        ]

    def _make_batches(
        self, chains: Sequence[_ChainInput], tile: int
    ) -> list[list[_ChainInput]]:
        max_length = _MAX_BATCHED_LENGTH if self.mixes_lengths else 0
        short = [chain for chain in chains if len(chain.sequence) <= max_length]
        singletons = [[chain] for chain in chains if len(chain.sequence) > max_length]
        get_size = _ChainInput.estimate_size
        return singletons + batch_by_size(short, get_size, tile, mixed=True)

    def _predict_batch(
        self, batch: Sequence[_ChainInput], tile: int
    ) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return the probabilities, secondary structure and Neff of each chain."""
        tokens = tokenize([chain.sequence for chain in batch])
        msa = pad_alignments([chain.get_alignment().tokens for chain in batch])
        # A blocking copy would wait for the previous batch to finish.
        is_async = self.device.type == "cuda"
        logits, neff = self.pipeline.compute_logits(
            msa.to(self.device, non_blocking=is_async),
            tokens.to(self.device, non_blocking=is_async),
            tile,
            is_padded=len(batch) > 1,
        )
        secondary = logits.secondary.argmax(-1)
        outputs = []
        for row, chain in enumerate(batch):
            length = len(chain.sequence)
            # `sigmoid` allocates, so a retained map does not keep its batch alive.
            probabilities = logits.distances[row, :length, :length, 0].sigmoid()
            outputs.append((probabilities, secondary[row, :length], neff[row]))
        return outputs

    def _release_memory_after(self, batch: Sequence[_ChainInput]) -> None:
        self._pairs_since_release += sum(chain.estimate_size() for chain in batch)
        is_due = self._pairs_since_release >= _PAIRS_PER_MEMORY_RELEASE
        if is_due and self.device.type == "cpu":
            release_freed_memory()
            self._pairs_since_release = 0
