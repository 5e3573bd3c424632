"""The contact network's input layer, from a precision matrix to pair features."""

import math

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from respre_domain.core.alphabet import GAP, STATES
from respre_domain.features.precision import CHANNELS, PrecisionFactors
from respre_domain.features.windows import Crop
from respre_domain.networks.layers import ResidueBlock, add_residue_features

#: The Neff input is clamped to this, the maximum in training.
_MAX_NEFF = 1024
#: The number of hidden features per alignment column.
_COLUMN_WIDTH = 128
#: The factor on the couplings' weights, which compensates for their small values.
_COUPLING_GAIN = 10
#: Pairs with a smaller separation are excluded from the average product correction.
_MIN_SEPARATION = 5
#: More strips skip more of the map's lower triangle.
_MIN_STRIP_COUNT = 8


def apply_product_correction(
    norms: Float[Tensor, "batch rows columns"],
    mask: Bool[Tensor, "batch rows columns"],
) -> Float[Tensor, "batch rows columns 3"]:
    """Apply the average product correction (APC) to coupling norms.

    Parameters
    ----------
    norms : Tensor
        The norm of each pair's couplings.
    mask : Tensor
        The pairs that the averages include.

    Returns
    -------
    Tensor
        The asinh of the corrected norm at three scales: absolute, relative to its mean
        absolute value, and relative to the average product.
    """

    def compute_mean(values: Tensor, *axes: int) -> Tensor:
        count = mask.sum(axes, keepdim=True).clamp(min=1)
        return (values * mask).sum(axes, keepdim=True) / count

    product = compute_mean(norms, 1) * compute_mean(norms, 2)
    product = product / (compute_mean(norms, 1, 2) + 1e-6)
    excess = norms - product
    spread = compute_mean(excess.abs(), 1, 2)
    scaled = [4 * excess, excess / (2 * spread + 1e-3), 3 * excess / (product + 0.02)]
    return torch.stack(scaled, -1).asinh_()


def _compute_norms(couplings: Float[Tensor, "*pairs 441"]) -> Float[Tensor, "*pairs 2"]:
    """Return the norm of each 21 × 21 block, with and without the gap state."""
    is_residue = torch.arange(STATES, device=couplings.device) != GAP
    without_gaps = is_residue.outer(is_residue).flatten()
    selections = torch.stack([torch.ones_like(without_gaps), without_gaps], 1)
    return (couplings.square() @ selections.to(couplings.dtype)).float().sqrt_()


class PrecisionStem(nn.Module):
    """A 1 × 1 convolution of each pair's 441 couplings, as in ResPRE.

    Unlike ResPRE, it also uses the couplings' norms and the two columns' profiles.

    Parameters
    ----------
    channels : int
        The number of output features per pair.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.from_couplings = nn.Linear(CHANNELS, channels, bias=False)
        self.from_norm = nn.Parameter(0.3 * torch.randn(channels))
        self.from_corrected = nn.Parameter(0.3 * torch.randn(3, channels))
        self.from_column = nn.Sequential(
            nn.Linear(2 * STATES + 2, _COLUMN_WIDTH),
            nn.GELU(),
            nn.Linear(_COLUMN_WIDTH, 2 * channels),
        )
        self.context = nn.ModuleList(
            ResidueBlock(_COLUMN_WIDTH, dilation, dropout=0.15)
            for dilation in (1, 2, 4, 1)
        )
        self.to_factor = nn.Linear(_COLUMN_WIDTH, channels)

    def forward(
        self,
        precision: PrecisionFactors,
        crop: Crop,
        tile: int | None = None,
        mask: Bool[Tensor, "batch size size"] | None = None,
    ) -> Float[Tensor, "batch size size channels"]:
        """Compute the features of each pair.

        Parameters
        ----------
        precision : PrecisionFactors
            From `compute_precision_matrix`, for the same crop.
        crop : Crop
            The pairs to compute.
        tile : int, optional
            The maximum number of pairs whose couplings are in memory at a time. It
            requires that `crop` covers the full map, and that gradients are disabled.
        mask : Tensor, optional
            False for padding.

        Returns
        -------
        Tensor
            The `pair` argument of `ContactNetwork`.
        """
        weight = _COUPLING_GAIN * self.from_couplings.weight
        if tile is None:
            couplings = precision.compute_couplings(slice(None), slice(None))
            pair, norms = (
                functional.linear(couplings, weight),
                _compute_norms(couplings),
            )
        else:
            pair, norms = _project_in_strips(precision, weight, tile)

        average_mask = crop.separation >= _MIN_SEPARATION
        if mask is not None:
            average_mask = average_mask & mask
        corrected = apply_product_correction(norms[..., 1], average_mask)
        scores = torch.cat([norms[..., :1], corrected], -1).to(pair.dtype)
        score_weight = torch.cat([self.from_norm[None], self.from_corrected])
        pair.view(-1, len(weight)).addmm_(
            scores.flatten(0, 2), score_weight.to(pair.dtype)
        )
        # A diagonal block is much larger than any coupling, and duplicates the profile.
        off_diagonal = crop.separation > 0
        pair.mul_(off_diagonal[..., None].to(pair.dtype))
        return add_residue_features(pair, self._embed_columns(precision), crop)

    def _embed_columns(
        self, precision: PrecisionFactors
    ) -> Float[Tensor, "batch length features"]:
        """Embed each column's profile together with those of nearby columns."""
        profile, query = precision.profile, precision.query
        entropy = -profile.xlogy(profile).sum(-1, keepdim=True)
        log_neff = precision.neff.clamp(max=_MAX_NEFF).log()
        depth = log_neff[:, None, None].expand_as(entropy)
        # Each input is scaled to approximately [−1, 1].
        inputs = [2 * profile.sqrt(), query, entropy - 1.5, depth / 2 - 2]
        hidden = self.from_column[0](torch.cat(inputs, -1).to(self.from_norm.dtype))
        mask = query.sum(-1, keepdim=True).to(hidden.dtype)
        for block in self.context:
            hidden = block(hidden, mask)
        return torch.cat([self.from_column[1:](hidden), self.to_factor(hidden)], -1)


def _project_in_strips(
    precision: PrecisionFactors, weight: Float[Tensor, "channels 441"], tile: int
) -> tuple[
    Float[Tensor, "batch length length channels"],
    Float[Tensor, "batch length length 2"],
]:
    """Return all projected couplings and their norms, from the upper triangle."""
    batch_size, length, _ = precision.profile.shape
    # The block of pair (j, i) is the transpose of the block of (i, j).
    transposed_weight = rearrange(weight, "c (a b) -> c (b a)", a=STATES)
    pair = weight.new_empty(batch_size, length, length, len(weight))
    norms = precision.neff.new_empty(batch_size, length, length, 2)
    max_height = math.ceil(length / _MIN_STRIP_COUNT)
    height = max(1, min(tile // (batch_size * length), max_height))
    for start in range(0, length, height):
        rows, columns = slice(start, start + height), slice(start, length)
        couplings = precision.compute_couplings(rows, columns)
        lower_triangle = functional.linear(couplings, transposed_weight)
        pair[:, columns, rows] = lower_triangle.transpose(1, 2)
        pair[:, rows, columns] = functional.linear(couplings, weight)
        strip_norms = _compute_norms(couplings)
        norms[:, rows, columns] = strip_norms
        norms[:, columns, rows] = strip_norms.transpose(1, 2)
    return pair, norms
