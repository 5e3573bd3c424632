"""Layers and tensor helpers that several networks use."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional

from respre_domain.features.windows import Crop

#: Each separation below `_EXACT_BIN_COUNT` has a bin. Larger ones are log-binned.
_BIN_COUNT, _EXACT_BIN_COUNT, _BINS_PER_DOUBLING = 40, 16, 6


def to_channels_first(
    pair: Float[Tensor, "batch rows columns channels"],
) -> Float[Tensor, "batch channels rows columns"]:
    """Return the view of `pair` for convolutions. Its memory layout is unchanged."""
    return pair.permute(0, 3, 1, 2)


def to_channels_last(
    pair: Float[Tensor, "batch channels rows columns"],
) -> Float[Tensor, "batch rows columns channels"]:
    """Return the view of `pair` for linear layers."""
    return pair.permute(0, 2, 3, 1)


def apply_mask(
    image: Float[Tensor, "batch channels rows columns"],
    mask: Bool[Tensor, "batch 1 rows columns"] | None,
) -> Float[Tensor, "batch channels rows columns"]:
    """Return `image` with zeros where `mask` is False, or unchanged if it is None."""
    return image if mask is None else image * mask


def add_residue_features(
    pair: Float[Tensor, "batch size size channels"],
    single: Float[Tensor, "batch length 3*channels"],
    crop: Crop,
) -> Float[Tensor, "batch size size channels"]:
    """Add residue features to pair features, in place.

    Parameters
    ----------
    pair : Tensor
        The features of the pairs in `crop`. Pair (i, j) gains aᵢ + bⱼ + cᵢ cⱼ.
    single : Tensor
        The concatenated a, b and c of each residue of the full chain.
    crop : Crop
        The region of `pair`.
    """
    single = single.to(pair.dtype)
    rows = single.take_along_dim(crop.rows[..., None], 1)[:, :, None]
    columns = single.take_along_dim(crop.columns[..., None], 1)[:, None]
    row_term, _, row_factor = rows.chunk(3, -1)
    _, column_term, column_factor = columns.chunk(3, -1)
    return pair.add_(row_term).add_(column_term).addcmul_(row_factor, column_factor)


class SeparationEmbedding(nn.Embedding):
    """An embedding of the binned sequence separation, with `channels` features."""

    def __init__(self, channels: int) -> None:
        super().__init__(_BIN_COUNT, channels)
        nn.init.normal_(self.weight, std=0.3)

    def forward(
        self, separation: Int[Tensor, "*pairs"]
    ) -> Float[Tensor, "*pairs channels"]:
        """Embed `separation`, the value |i − j| of each pair."""
        doublings = (separation / _EXACT_BIN_COUNT).log2()
        log_bins = _BINS_PER_DOUBLING * doublings + _EXACT_BIN_COUNT
        log_bins = log_bins.clamp(0, _BIN_COUNT - 1).long()
        bins = torch.where(separation < _EXACT_BIN_COUNT, separation, log_bins)
        # A product, because a lookup's backward pass is slow on repeated indices.
        one_hot = bins[..., None] == torch.arange(_BIN_COUNT, device=bins.device)
        return one_hot.to(self.weight.dtype) @ self.weight


class ResidueBlock(nn.Module):
    """A 1-D residual block along the chain, with a dilated kernel of size 3.

    Parameters
    ----------
    width : int
        The number of features per residue.
    dilation : int
        The offset of the two neighbouring residues.
    dropout : float
        The dropout probability of the hidden features.
    """

    def __init__(self, width: int, dilation: int, dropout: float) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(width)
        self.first = nn.Linear(3 * width, width)
        self.dropout = nn.Dropout(dropout)
        self.second = nn.Linear(width, width)

    def forward(
        self,
        single: Float[Tensor, "batch length width"],
        mask: Float[Tensor, "batch length 1"],
    ) -> Float[Tensor, "batch length width"]:
        """Update the residue features `single`. `mask` is 0 at padding, else 1."""
        step, length = self.dilation, single.shape[1]
        normalized = self.norm(single).to(mask.dtype) * mask
        padded = functional.pad(normalized, (0, 0, step, step))
        # Unlike `Conv1d`, a matrix product needs no new primitive for each batch shape.
        taps = [padded[:, offset : offset + length] for offset in (0, step, 2 * step)]
        hidden = functional.gelu(self.first(torch.cat(taps, -1)))
        return single + self.second(self.dropout(hidden))
