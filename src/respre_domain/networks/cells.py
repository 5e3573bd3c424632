"""Pooling residues into cells of four, which makes a pair map 16 times smaller."""

import math

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from respre_domain.features.linalg import compute_weighted_sum

#: The number of residues in a cell.
CELL = 4
#: Maps are padded to a multiple of this many residues, which suits matrix products.
_SIZE_MULTIPLE = 16


def count_cells(length: int) -> int:
    """Return the number of cells that cover `length` residues."""
    return math.ceil(length / CELL)


def get_cell_pair_mask(
    mask: Float[Tensor, "batch length"],
) -> Float[Tensor, "batch cells cells"]:
    """Convert the 0/1 padding `mask` of residues to that of pairs of cells."""
    cell_mask = mask[:, ::CELL]
    return cell_mask[:, :, None] * cell_mask[:, None]


def pool_pairs(
    values: Float[Tensor, "*batch rows columns"],
    row_scales: Float[Tensor, "*batch rows"] | None = None,
) -> Float[Tensor, "*batch row_cells column_cells"]:
    """Sum a map over each pair of cells.

    Parameters
    ----------
    values : Tensor
        A value for each pair of residues.
    row_scales : Tensor, optional
        A factor for each row, applied before the sum.
    """
    # `avg_pool2d` is not vectorized on a CPU.
    *batch_shape, row_count, column_count = values.shape
    if row_scales is None:
        row_scales = values.new_ones(*batch_shape, row_count)
    extra_rows, extra_columns = (-size % _SIZE_MULTIPLE for size in values.shape[-2:])
    if extra_rows or extra_columns:
        row_scales = functional.pad(row_scales, (0, extra_rows))
        values = functional.pad(values, (0, extra_columns, 0, extra_rows))
    cell_indices = torch.arange(CELL * _SIZE_MULTIPLE, device=values.device) // CELL
    membership = cell_indices[:, None] == cell_indices[::CELL]
    with torch.autocast(values.device.type, enabled=False):
        cell_rows = values.reshape(-1, CELL, 1, values.shape[-1])
        row_sums = compute_weighted_sum(cell_rows, row_scales.reshape(-1, CELL, 1))
        sums = row_sums.view(-1, CELL * _SIZE_MULTIPLE) @ membership.to(values.dtype)
    sums = sums.view(*batch_shape, *(size // CELL for size in values.shape[-2:]))
    return sums[..., : count_cells(row_count), : count_cells(column_count)].contiguous()


def pool_residues(
    values: Float[Tensor, "batch length width"],
) -> Float[Tensor, "batch cells width"]:
    """Sum the residues' `values` over each cell."""
    padded = functional.pad(values, (0, 0, 0, -values.shape[1] % CELL))
    return padded.unflatten(1, (-1, CELL)).sum(2)
