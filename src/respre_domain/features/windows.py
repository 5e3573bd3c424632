"""Subranges of a chain: training crops, overlapping windows and their blending."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from jaxtyping import Float, Int
from torch import Tensor

#: A window's weight reaches 1 at this many residues from an end inside the chain.
FADE_LENGTH = 256
#: The default overlap is the window size divided by this.
_OVERLAP_DIVISOR = 3


class Crop:
    """A square region of each pair map in a batch.

    Parameters
    ----------
    rows, columns : Tensor
        The consecutive residue indices along each side of the square.
    separation : Tensor, optional
        The sequence separation of each pair. It is computed if omitted.
    """

    def __init__(
        self,
        rows: Int[Tensor, "batch size"],
        columns: Int[Tensor, "batch size"],
        separation: Int[Tensor, "batch size size"] | None = None,
    ) -> None:
        self.rows, self.columns = rows, columns
        if separation is None:
            # int16 covers any length whose map fits in memory.
            separation = (rows.short()[:, :, None] - columns.short()[:, None]).abs_()
        self.separation = separation

    @classmethod
    def from_length(
        cls, length: int, device: torch.device | None = None, batch_size: int = 1
    ) -> Self:
        """Return the crop that covers `batch_size` full maps of `length` residues."""
        positions = torch.arange(length, device=device).expand(batch_size, -1)
        return cls(positions, positions)

    def unbind(self) -> list["Crop"]:
        """Split the crop into one crop per chain, each with a batch size of 1."""
        parts = (self.rows.split(1), self.columns.split(1), self.separation.split(1))
        return [Crop(*fields) for fields in zip(*parts, strict=True)]

    def transpose(self) -> "Crop":
        """Return the crop with its rows and columns swapped."""
        return Crop(self.columns, self.rows, self.separation.mT)

    def extract(
        self, maps: Float[Tensor, "batch channels length length"]
    ) -> Float[Tensor, "batch channels size size"]:
        """Return the crop's region of the full-size `maps`."""
        if self.rows.shape[1] == maps.shape[2]:
            return maps
        rows = maps.take_along_dim(self.rows[:, None, :, None], 2)
        return rows.take_along_dim(self.columns[:, None, None], 3)


def split_into_windows(
    length: int, size: int, overlap: int | None = None, step: int = 1
) -> list[slice]:
    """Return the fewest evenly spaced windows that cover a chain.

    Parameters
    ----------
    length, size : int
        The length of the chain, and the maximum length of a window.
    overlap : int, optional
        The minimum overlap of adjacent windows, by default a third of `size`.
    step : int
        Each window starts at a multiple of this.
    """
    if length <= size:
        return [slice(0, length)]
    if overlap is None:
        overlap = size // _OVERLAP_DIVISOR
    last_start = math.ceil((length - size) / step)
    max_stride = (size - overlap) // step
    stride_count = math.ceil(last_start / max_stride)
    starts = [
        last_start * index // stride_count * step for index in range(stride_count + 1)
    ]
    return [slice(start, min(start + size, length)) for start in starts]


def split_into_shortest_windows(length: int, size: int, step: int = 1) -> list[slice]:
    """Return as many windows as `split_into_windows`, with the minimum overlap.

    A chain slightly longer than `size` then costs 1.33 times its length, not twice.

    Parameters
    ----------
    length, size, step : int
        As for `split_into_windows`.
    """
    overlap = size // _OVERLAP_DIVISOR
    window_count = len(split_into_windows(length, size, overlap, step))
    if window_count == 1:
        return [slice(0, length)]
    stride = math.ceil((length - overlap) / (window_count * step)) * step
    return split_into_windows(length, min(stride + overlap, size), overlap, step)


def compute_taper(
    window: slice, length: int, device: torch.device
) -> Float[Tensor, " window"]:
    """Return residue weights that fall to 0 at each end of `window` inside the chain.

    `length` is the length of the chain, and the weights are created on `device`.
    """
    offsets = torch.arange(window.stop - window.start, device=device) + 0.5
    edge_distance = torch.full_like(offsets, FADE_LENGTH)
    if window.start > 0:
        edge_distance = edge_distance.minimum(offsets)
    if window.stop < length:
        edge_distance = edge_distance.minimum(offsets.flip(0))
    return (edge_distance / FADE_LENGTH).square()


class WindowBlender:
    """Accumulates the taper-weighted mean of the outputs of a chain's windows.

    Parameters
    ----------
    windows : sequence of slice
        All windows of the chain, from `split_into_windows`.
    device : torch.device
        The device of the outputs.
    pairs : bool
        Whether the outputs have two leading residue axes, instead of one.
    cell : int
        The number of residues per element of a leading axis.
    prior_weight : float
        The weight of a constant prior, which dominates where no window has weight.
    """

    def __init__(
        self,
        windows: Sequence[slice],
        device: torch.device,
        pairs: bool = False,
        cell: int = 1,
        prior_weight: float = 0.0,
    ) -> None:
        self._length = max(window.stop for window in windows)
        self._axis_count = 2 if pairs else 1
        self._cell = cell
        self._prior_weight = prior_weight
        shape = (math.ceil(self._length / cell),) * self._axis_count
        self._total_weight = torch.full(shape, prior_weight, device=device)
        for window in windows:
            self._total_weight[self._get_region(window)] += self._compute_weight(window)

    def create_mean(self, *channels: int, prior: float = 0.0) -> Float[Tensor, "..."]:
        """Return an accumulator for `add_window`.

        Parameters
        ----------
        *channels : int
            The sizes of the axes after the residue axes.
        prior : float
            The value of the prior, whose term is the accumulator's initial value.
        """
        total = self._total_weight
        mean = total.new_full((*total.shape, *channels), prior * self._prior_weight)
        if self._prior_weight:
            mean /= _append_axes(total, mean.ndim)
        return mean

    def add_window(
        self, mean: Float[Tensor, "..."], window: slice, values: Float[Tensor, "..."]
    ) -> None:
        """Add the weighted `values` of `window` to the accumulator `mean`, in place."""
        region = self._get_region(window)
        weight = self._compute_weight(window) / self._total_weight[region]
        mean[region].addcmul_(values, _append_axes(weight.to(mean.dtype), mean.ndim))

    def _get_region(self, window: slice) -> tuple[slice, ...]:
        cells = slice(window.start // self._cell, math.ceil(window.stop / self._cell))
        return (cells,) * self._axis_count

    def _compute_weight(self, window: slice) -> Float[Tensor, "..."]:
        device = self._total_weight.device
        weight = compute_taper(window, self._length, device)[:: self._cell]
        return weight.outer(weight) if self._axis_count == 2 else weight


def _append_axes(weights: Tensor, ndim: int) -> Tensor:
    """Append axes of size 1 to `weights` until it has `ndim` axes."""
    return weights.view(*weights.shape, *(1,) * (ndim - weights.ndim))
