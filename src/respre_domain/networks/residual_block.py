"""The residual block of the contact network's trunk."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn import functional

from respre_domain.features.cpu import onednn
from respre_domain.networks.layers import (
    apply_mask,
    to_channels_first,
    to_channels_last,
)


class ResidualBlock(nn.Module):
    """Two 3 × 3 convolutions with a shortcut.

    ResPRE uses instance norm. Batch norm makes the output independent of the crop.

    Parameters
    ----------
    channels : int
        The number of input and output channels.
    dilation : int
        The dilation of the first convolution.
    """

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        #: The radius of the receptive field.
        self.radius = dilation + 1
        self.first = nn.Conv2d(
            channels, channels, 3, padding=dilation, dilation=dilation, bias=False
        )
        self.first_norm: nn.Module = nn.BatchNorm2d(channels)
        self.second = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.second_norm: nn.Module = nn.BatchNorm2d(channels)
        nn.init.constant_(self.second_norm.get_parameter("weight"), 0.1)

    def forward(
        self,
        pair: Float[Tensor, "batch channels rows columns"],
        mask: Bool[Tensor, "batch 1 rows columns"] | None = None,
    ) -> Float[Tensor, "batch channels rows columns"]:
        """Apply the block to `pair`, treating pairs outside `mask` as zero padding."""
        hidden = self.first_norm(self.first(apply_mask(pair, mask))).relu_()
        update = self.second_norm(self.second(apply_mask(hidden, mask)))
        return update.add_(pair).relu_()

    def fuse_batch_norm(self) -> None:
        """Merge each batch norm into its convolution. Requires evaluation mode."""
        self.first = _fuse_convolution(self.first, self.first_norm)
        self.second = _fuse_convolution(self.second, self.second_norm)
        self.first_norm = self.second_norm = nn.Identity()

    def overwrite_in_strips(
        self, pair: Float[Tensor, "batch channels length length"], height: int
    ) -> None:
        """Apply the block to `pair` in place, `height` rows at a time."""
        length, radius = pair.shape[2], self.radius
        padding = torch.zeros_like(pair[:, :, :radius])
        # The input rows above the strip, which the previous strip has overwritten.
        rows_above = padding
        for start in range(0, length, height):
            stop = min(start + height, length)
            bottom_padding = padding[:, :, : max(0, stop + radius - length)]
            parts = rows_above, pair[:, :, start : stop + radius], bottom_padding
            # Concatenating in memory order makes each part a contiguous copy.
            strip = to_channels_first(torch.cat(list(map(to_channels_last, parts)), 1))
            rows_above = strip[:, :, -2 * radius : -radius]
            hidden = _convolve_strip(self.first, self.first_norm, strip)
            # Rows outside the map are the second convolution's zero padding.
            if start == 0:
                hidden[:, :, 0].zero_()
            if stop == length:
                hidden[:, :, -1].zero_()
            shortcut = pair[:, :, start:stop]
            _convolve_strip(self.second, self.second_norm, hidden, shortcut)


def _fuse_convolution(convolution: nn.Conv2d, norm: nn.Module) -> nn.Conv2d:
    assert isinstance(norm, nn.BatchNorm2d)
    return nn.utils.fuse_conv_bn_eval(convolution, norm)


def _convolve_strip(
    layer: nn.Conv2d,
    norm: nn.Module,
    strip: Float[Tensor, "batch channels rows columns"],
    shortcut: Float[Tensor, "batch channels inner_rows columns"] | None = None,
) -> Float[Tensor, "batch channels inner_rows columns"]:
    """Apply `layer`, `norm` and a ReLU. `shortcut` is added first, and overwritten.

    `strip` includes its halo rows, so only its columns are padded.
    """
    padding = (0, layer.dilation[1])
    inputs = strip, layer.weight, layer.bias
    is_fusable = strip.is_cpu and isinstance(norm, nn.Identity)
    if is_fusable and onednn.has_fused_convolution(strip.dtype):
        # The fused kernel saves up to two passes over the strip.
        return onednn.apply_fused_convolution(
            *inputs, padding, layer.dilation, shortcut
        )
    update = norm(functional.conv2d(*inputs, padding=padding, dilation=layer.dilation))
    return (update if shortcut is None else shortcut.add_(update)).relu_()
