"""A disk cache of ESM-2's output in float8, for training on a pool of examples."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from jaxtyping import UInt8
from torch import Tensor

from respre_domain.features.adapter import get_residue_mask
from respre_domain.networks.cells import count_cells
from respre_domain.networks.domain import EsmFeatures
from respre_domain.training.cache import compute_cache_key, save_atomically

#: Part of each key: increment it when `DomainNetwork.extract_features` changes.
_VERSION = 4
#: As int16, the bits of a bfloat16 that hold a float8's sign, exponent and mantissa.
_FLOAT8_BITS = 0x87F0 - 0x10000
#: Compensates for the difference between the exponent biases, 127 and 7.
_BIAS_RATIO = 2.0**120


def cast_to_bfloat16(values: Tensor) -> Tensor:
    """Cast float8_e4m3fn `values`, ten times as fast as torch does on a CPU."""
    bits = values.view(torch.int8).to(torch.int16)
    bits.bitwise_left_shift_(4).bitwise_and_(_FLOAT8_BITS)
    return bits.view(torch.bfloat16).mul_(_BIAS_RATIO)


class EmbeddingCache(NamedTuple):
    """One file per sequence. Outputs of int8 and bfloat16 products share a key."""

    directory: Path
    #: The digest of ESM-2's weights and adapters, and the dtype of its products.
    digest: str
    dtype: torch.dtype

    def get_features(
        self,
        extract_features: Callable[[Tensor], EsmFeatures],
        tokens: UInt8[Tensor, "batch length"],
    ) -> EsmFeatures:
        """Return the features of a batch, computing only the rows that are not cached.

        Parameters
        ----------
        extract_features : callable
            Runs ESM-2 on some rows of `tokens`.
        tokens : Tensor
            The batch's sequences.
        """
        lengths = get_residue_mask(tokens).sum(1).tolist()
        paths = [self.get_path(row[:n]) for row, n in zip(tokens, lengths, strict=True)]
        distinct = {path: row for row, path in enumerate(paths)}
        if missing_rows := [row for path, row in distinct.items() if not path.exists()]:
            computed = extract_features(tokens[missing_rows])
            for index, row in enumerate(missing_rows):
                tensors = _slice_row(computed, index, lengths[row])
                quantised = [
                    values.to("cpu", torch.float8_e4m3fn) for values in tensors
                ]
                save_atomically(
                    [values.contiguous() for values in quantised], paths[row]
                )
        rows = [torch.load(path, weights_only=True, mmap=True) for path in paths]
        batch = _stack_rows(rows, tokens.shape[1])
        return EsmFeatures(
            *(
                cast_to_bfloat16(values.to(tokens.device)).to(self.dtype)
                for values in batch
            )
        )

    def get_path(self, tokens: UInt8[Tensor, " length"]) -> Path:
        """Return the file for the unpadded `tokens` of one sequence."""
        key_fields = (_VERSION, self.digest, self.dtype, tokens.device.type)
        return (
            self.directory / f"esm-{compute_cache_key(*key_fields, tokens.tolist())}.pt"
        )


def _slice_row(features: EsmFeatures, row: int, length: int) -> list[Tensor]:
    """Return views of one row, without its padding."""
    cells = count_cells(length)
    return [
        features.attention[:, row, :, :cells, :cells],
        features.hidden[row, :length],
        features.contacts[row, :, :cells, :cells],
    ]


def _stack_rows(rows: Sequence[Sequence[Tensor]], length: int) -> EsmFeatures:
    """Stack rows into one batch, padded with zeros."""
    attention, hidden, contacts = rows[0]
    layers, heads, _, _ = attention.shape
    batch_size, cells = len(rows), count_cells(length)
    batch = EsmFeatures(
        attention.new_zeros(layers, batch_size, heads, cells, cells),
        hidden.new_zeros(batch_size, length, hidden.shape[1]),
        contacts.new_zeros(batch_size, len(contacts), cells, cells),
    )
    for index, row in enumerate(rows):
        for destination, values in zip(
            _slice_row(batch, index, len(row[1])), row, strict=True
        ):
            destination.view(torch.int8).copy_(values.view(torch.int8))
    return batch
