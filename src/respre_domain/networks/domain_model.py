"""Batched inference of a domain network, in overlapping windows for long chains."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from respre_domain.features.adapter import tokenize
from respre_domain.features.devices import get_fast_dtype
from respre_domain.features.thread_pool import map_batches
from respre_domain.features.windows import WindowBlender, split_into_shortest_windows
from respre_domain.networks.batching import (
    BATCH_RESIDUES,
    BatchSizeLimit,
    batch_by_size,
    copy_to_host,
)
from respre_domain.networks.cells import CELL, count_cells, pool_pairs
from respre_domain.networks.domain import DomainLogits, DomainNetwork

#: The logit of two cells in no common window, and its weight relative to a window.
_APART_LOGIT, _APART_WEIGHT = -6.0, 1e-3
#: A domain needs about this many cells in an overlap to be linked across it.
_MIN_LINKING_CELLS = 3


@dataclass(frozen=True)
class DomainMaps:
    """One chain's logits, as in `DomainLogits`."""

    same: Float[Tensor, "cells cells 2"]
    boundary: Float[Tensor, "length 2"]
    near: Float[Tensor, "length 2"]
    in_domain: Float[Tensor, " length"]
    shape: Float[Tensor, "length 8"]
    tracks: Float[Tensor, "length tracks"]
    secondary: Float[Tensor, "length 3"] | None = None


class _Window(NamedTuple):
    """The part of a chain that is one row of a batch."""

    chain_index: int
    span: slice
    sequence: str
    contacts: Float[Tensor, "_ _"] | None


_WindowMaps = list[tuple[slice, DomainMaps]]


class DomainModel:
    """A domain network made ready to predict.

    Parameters
    ----------
    network : DomainNetwork
        It is moved and converted in place.
    device : torch.device
        Where it runs.
    esm_folder : Path, optional
        A directory of ESM-2 weights, by default the Hugging Face cache.
    dtype : torch.dtype, optional
        The dtype of its products, by default the fastest on the device.
    """

    def __init__(
        self,
        network: DomainNetwork,
        device: torch.device,
        esm_folder: Path | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.device = device
        self._batch_limit = BatchSizeLimit(device, BATCH_RESIDUES)
        #: Whether a batch may pad short chains to long ones, which only suits a GPU.
        self.mixes_lengths = device.type != "cpu"
        self.dtype = dtype or get_fast_dtype(device)
        # The adapters are merged before the cast rounds them.
        self.language_model = network.load_language_model(device, esm_folder, dtype)
        self.network = network.to(device, self.dtype)

    @torch.inference_mode()
    def __call__(
        self,
        sequences: Sequence[str],
        contacts: Sequence[Float[Tensor, "_ _"] | None] | None = None,
    ) -> list[tuple[DomainMaps, DomainMaps | None]]:
        """Predict the maps of several chains.

        Parameters
        ----------
        sequences : sequence of str
            A chain longer than ESM-2's window is read in overlapping windows.
        contacts : sequence of Tensor or None, optional
            Each chain's contact map, where it has one.

        Returns
        -------
        list of (DomainMaps, DomainMaps or None)
            For each chain, its maps without and with its contacts, on the CPU.
        """
        predict = partial(self._predict, sequences, contacts or [None] * len(sequences))
        return self._batch_limit.retry_on_oom(predict)

    def _predict(
        self,
        sequences: Sequence[str],
        contacts: Sequence[Tensor | None],
        batch_residues: int,
    ) -> list[tuple[DomainMaps, DomainMaps | None]]:
        sequence_maps: list[_WindowMaps] = [[] for _ in sequences]
        contact_maps: list[_WindowMaps] = [[] for _ in sequences]
        batches = self._create_batches(sequences, contacts, batch_residues)
        results = map_batches(self._run_batch, batches, self.device)
        for batch, passes in zip(batches, results, strict=True):
            for logits, maps in zip(
                passes, (sequence_maps, contact_maps), strict=False
            ):
                _append_window_maps(logits, batch, into=maps)
        return [
            (
                blend_window_maps(first),
                None if chain_contacts is None else blend_window_maps(second),
            )
            for first, second, chain_contacts in zip(
                sequence_maps, contact_maps, contacts, strict=True
            )
        ]

    def _create_batches(
        self, sequences: Sequence[str], contacts: Sequence[Tensor | None], residues: int
    ) -> list[list[_Window]]:
        windows, size = [], self.network.settings.window
        for chain_index, sequence in enumerate(sequences):
            chain_contacts = contacts[chain_index]
            for span in split_into_shortest_windows(len(sequence), size, step=CELL):
                window_contacts = (
                    None if chain_contacts is None else chain_contacts[span, span]
                )
                windows.append(
                    _Window(chain_index, span, sequence[span], window_contacts)
                )
        return batch_by_size(
            windows, self._get_padded_length, residues, self.mixes_lengths
        )

    def _get_padded_length(self, window: _Window) -> int:
        return self.language_model.get_padded_length(len(window.sequence))

    @torch.inference_mode()
    def _run_batch(self, batch: Sequence[_Window]) -> list[DomainLogits]:
        """Return the logits without contacts and, if any window has some, with them."""
        length = self._get_padded_length(batch[0])
        tokens = tokenize([window.sequence for window in batch], length)
        tokens = tokens.to(self.device)
        features = self.network.extract_features(self.language_model, tokens)
        embeddings = self.network.embed(features, tokens)
        del features
        passes = [self.network(embeddings)]
        if any(window.contacts is not None for window in batch):
            pooled = _pool_contacts(batch, length, self.device)
            passes.append(self.network(embeddings, pooled))
        return [DomainLogits(*copy_to_host(logits)) for logits in passes]


def _pool_contacts(
    batch: Sequence[_Window], length: int, device: torch.device
) -> Float[Tensor, "batch cells cells"]:
    """Pool the windows' contacts into cells, with zeros where there are none."""
    cells = count_cells(length)
    pooled = torch.zeros(len(batch), cells, cells, device=device)
    for row, window in enumerate(batch):
        if window.contacts is not None:
            window_cells = pool_pairs(window.contacts.to(device))
            pooled[row, : len(window_cells), : len(window_cells)] = window_cells
    return pooled


def _append_window_maps(
    logits: DomainLogits, batch: Sequence[_Window], into: Sequence[_WindowMaps]
) -> None:
    """Append each window's logits, without their padding, to its chain's list."""
    for row, window in enumerate(batch):
        length = len(window.sequence)
        cells = count_cells(length)
        maps = DomainMaps(
            same=logits.same[row, :cells, :cells],
            boundary=logits.boundary[row, :length],
            near=logits.near[row, :length],
            in_domain=logits.in_domain[row, :length],
            shape=logits.shape[row, :length],
            tracks=logits.tracks[row, :length],
            secondary=logits.secondary[row, :length],
        )
        into[window.chain_index].append((window.span, maps))


def blend_window_maps(window_maps: _WindowMaps) -> DomainMaps:
    """Return the weighted mean of `window_maps`, a chain's (span, maps) pairs."""
    _, first = window_maps[0]
    if len(window_maps) == 1:
        return first
    window_maps = sorted(window_maps, key=lambda item: item[0].start)
    spans, device = [span for span, _ in window_maps], first.same.device
    pairs = WindowBlender(
        spans, device, pairs=True, cell=CELL, prior_weight=_APART_WEIGHT
    )
    residues = WindowBlender(spans, device)
    means = {}
    for name, values in vars(first).items():
        if values is None:
            continue
        if name == "same":
            blend, mean = (
                pairs,
                pairs.create_mean(*values.shape[2:], prior=_APART_LOGIT),
            )
        else:
            blend, mean = residues, residues.create_mean(*values.shape[1:])
        for span, maps in window_maps:
            blend.add_window(mean, span, getattr(maps, name))
        means[name] = mean
    for earlier, later in pairwise(spans):
        _link_across_overlap(means["same"], earlier, later)
    return DomainMaps(**means)


def _link_across_overlap(
    same: Float[Tensor, "cells cells 2"], earlier: slice, later: slice
) -> None:
    """Fill in the pairs that lie on either side of two windows' overlap, in place.

    No window contains such a pair. Its probability is the extent to which both cells
    are in one domain with the same cells of the overlap.
    """
    before = slice(0, later.start // CELL)
    overlap = slice(before.stop, earlier.stop // CELL)
    after = slice(count_cells(earlier.stop), count_cells(later.stop))
    left = same[before, overlap].sigmoid().permute(2, 0, 1)
    right = same[overlap, after].sigmoid().permute(2, 0, 1)
    sizes = left.sum(2, keepdim=True).maximum(right.sum(1, keepdim=True))
    probabilities = left @ right / sizes.clamp(min=_MIN_LINKING_CELLS)
    logits = probabilities.logit(1e-6).clamp(min=_APART_LOGIT).permute(1, 2, 0)
    same[before, after] = logits
    same[after, before] = logits.transpose(0, 1)
