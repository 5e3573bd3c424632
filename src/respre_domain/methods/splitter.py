"""Recursive bipartition of pair maps, shared by FUscore and the decoder.

A *piece* is an ordered set of positions in one map. Cut ``i`` lies before the piece's
``i``-th position. A pair of cuts ``(first, second)`` separates the *inner* part
``piece[first:second]`` from the *outer* part, which is the rest. If ``second`` is the
piece's size, the split is a single cut at ``first``.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from respre_domain.core.domains import Domains, Segment
from respre_domain.core.prediction import Split
from respre_domain.networks.batching import batch_by_size

#: Positions in a map. They ascend unless the piece was rotated.
Piece = Int[np.ndarray, " _"]

#: The number of splits scored by one set of kernels. It fits the cache on a CPU, and
#: amortizes the kernel launches on a GPU.
CPU_CHUNK_SIZE, GPU_CHUNK_SIZE = 2**17, 2**23
#: A part whose pairs sum to less than this has no contacts.
_MIN_BLOCK_SUM = 1e-7
_ALL_CUTS = slice(None)


def get_chunk_size(device: torch.device) -> int:
    """Return the number of splits to score at once on `device`."""
    return CPU_CHUNK_SIZE if device.type == "cpu" else GPU_CHUNK_SIZE


class BlockSums(NamedTuple):
    """Sums of a symmetric map for each piece, first cut and second cut.

    A pair within a part is counted twice, and a pair across the parts once.
    """

    inner: Float[Tensor, "pieces firsts seconds"]
    outer: Float[Tensor, "pieces firsts seconds"]
    across: Float[Tensor, "pieces firsts seconds"]

    def compute_fuscores(self) -> Float[Tensor, "pieces firsts seconds"]:
        """Compute FUpred's equations 1 and 3 in place, overwriting the sums.

        The score is infinite where a part has no contacts.
        """
        has_empty_part = (self.inner < _MIN_BLOCK_SUM) | (self.outer < _MIN_BLOCK_SUM)
        reciprocals = self.inner.reciprocal_().add_(self.outer.reciprocal_())
        scores = reciprocals.mul_(self.across.clamp_(min=0)).mul_(2)
        return scores.masked_fill_(has_empty_part, math.inf)


class SummedAreaTable:
    """The 2-D cumulative sums of symmetric maps, which give any block's sum in O(1).

    Parameters
    ----------
    blocks : sequence of Tensor
        One square map for each piece, all on one device. Smaller maps are padded with
        zeros to the size of the largest.
    """

    def __init__(self, blocks: Sequence[Float[Tensor, "_ _"]]) -> None:
        cut_count = max(map(len, blocks)) + 1
        # float64, because a block's sum is a small difference of large sums.
        shape = (len(blocks), cut_count, cut_count)
        table = blocks[0].new_zeros(shape, dtype=torch.float64)
        for index, block in enumerate(blocks):
            table[index, 1 : len(block) + 1, 1 : len(block) + 1] = block
        self._table = table.cumsum_(1).cumsum_(2)
        self._diagonal = table.diagonal(dim1=1, dim2=2).contiguous()
        self._row_totals = table[:, :, -1].contiguous()

    def compute_block_sums(
        self, firsts: slice = _ALL_CUTS, seconds: slice = _ALL_CUTS
    ) -> BlockSums:
        """Compute the sums for each cut in `firsts` paired with each in `seconds`."""
        diagonal, totals = self._diagonal, self._row_totals
        corners = self._table[:, firsts, seconds]
        inner = torch.add(diagonal[:, None, seconds], corners, alpha=-2)
        inner += diagonal[:, firsts, None]
        across = (totals[:, None, seconds] - totals[:, firsts, None]).sub_(inner)
        outer = torch.add(totals[:, -1:, None], across, alpha=-2).sub_(inner)
        return BlockSums(inner, outer, across)


class SplitCandidates(NamedTuple):
    """A padded batch of pieces on a device, with the cuts that each one permits."""

    #: The index of the map that each piece belongs to.
    map_indices: list[int]
    positions: list[Int[Tensor, " _"]]
    sizes: Int[Tensor, "pieces 1 1"]
    #: False for a cut at an end of the piece, or between two of its segments.
    is_inside_segment: Bool[Tensor, "pieces cuts"]
    #: False for a cut in the padding, or one that would leave a segment too short.
    is_usable: Bool[Tensor, "pieces cuts"]
    min_part_size: int

    def get_allowed_mask(
        self, firsts: slice = _ALL_CUTS, seconds: slice = _ALL_CUTS
    ) -> Bool[Tensor, "pieces firsts seconds"]:
        """Return which pairs of a cut in `firsts` and one in `seconds` are allowed."""
        cuts = torch.arange(self.is_usable.shape[1], device=self.sizes.device)
        first, second = cuts[None, firsts, None], cuts[None, None, seconds]
        return self.is_allowed(first, second)

    def is_allowed(
        self, first: Int[Tensor, "#pieces _ _"], second: Int[Tensor, "#pieces _ _"]
    ) -> Bool[Tensor, "pieces _ _"]:
        """Return whether both cuts are usable and leave both parts large enough."""
        rows = torch.arange(len(self.sizes), device=first.device)[:, None, None]
        # A first cut at 0 would duplicate the single cut at `second`.
        is_first_usable = self.is_usable[rows, first] & (first > 0)
        is_inner_large = second >= first + self.min_part_size
        is_outer_large = second <= first + (self.sizes - self.min_part_size)
        is_usable = is_first_usable & self.is_usable[rows, second]
        return is_usable & is_inner_large & is_outer_large


def make_split_candidates(
    pieces: Sequence[tuple[int, Piece]],
    min_part_size: int,
    min_segment_size: int,
    device: torch.device,
) -> SplitCandidates:
    """Pad pieces into a batch, and mark the cuts that each one permits.

    Parameters
    ----------
    pieces : sequence of (int, ndarray)
        Each piece, after the index of its map.
    min_part_size, min_segment_size : int
        The minimum number of positions in a part, and in each of its segments.
    device : torch.device
        The device of the maps.

    Returns
    -------
    SplitCandidates
    """
    sizes = [len(piece) for _, piece in pieces]
    edge_distances = np.full((len(pieces), max(sizes) + 1), -1)
    for row, (_, piece) in enumerate(pieces):
        edges = np.array([0, *find_segment_starts(piece), len(piece)])
        cuts = np.arange(len(piece) + 1)
        edge_distances[row, : len(cuts)] = np.abs(cuts[:, None] - edges).min(1)

    def upload(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(device, non_blocking=True)

    positions = upload(np.concatenate([piece for _, piece in pieces]))
    is_usable = (edge_distances == 0) | (edge_distances >= min_segment_size)
    return SplitCandidates(
        map_indices=[map_index for map_index, _ in pieces],
        positions=list(positions.split(sizes)),
        sizes=upload(np.reshape(sizes, (-1, 1, 1))),
        is_inside_segment=upload(edge_distances > 0),
        is_usable=upload(is_usable),
        min_part_size=min_part_size,
    )


def find_segment_starts(piece: Piece) -> Int[np.ndarray, " starts"]:
    """Return the index in `piece` at which each segment after the first starts."""
    return np.flatnonzero(np.diff(piece) != 1) + 1


def get_segments(piece: Piece) -> tuple[Segment, ...]:
    """Return the contiguous ranges of positions in `piece`, in ascending order."""
    piece = np.sort(piece)
    runs = np.split(piece, find_segment_starts(piece))
    return tuple(Segment(int(run[0]), int(run[-1]) + 1) for run in runs)


@dataclass(frozen=True)
class Partition:
    """The pieces that one map was split into, and the splits that produced them."""

    pieces: list[Piece]
    #: In breadth-first order.
    splits: tuple[Split, ...]
    #: The smallest absolute margin of any decision to split or not to split.
    margin: float

    def to_domains(self, length: int) -> Domains:
        """Convert the pieces to the domains of a chain of `length` residues."""
        return Domains(length, tuple(map(get_segments, self.pieces)))


def split_recursively(
    initial_pieces: Sequence[Sequence[Piece]],
    propose_splits: Callable[[SplitCandidates], Float[Tensor, "pieces 4"]],
    min_part_size: int,
    min_segment_size: int,
    device: torch.device,
    rotate_outer: bool = False,
) -> list[Partition]:
    """Split the pieces of a batch of maps until no split has a positive margin.

    The recursion is breadth-first over the whole batch, so results are copied from
    the device to the host once per level.

    Parameters
    ----------
    initial_pieces : sequence of sequence of ndarray
        For each map, the pieces to start from.
    propose_splits : callable
        Returns the best split of each piece in a batch, as a row of first cut, second
        cut, score and margin.
    min_part_size, min_segment_size : int
        The minimum number of positions in a part, and in each of its segments.
    device : torch.device
        The device on which `propose_splits` runs.
    rotate_outer : bool
        Whether the positions after the second cut move to the front of the outer part,
        as in section 2.5 of the FUpred paper.

    Returns
    -------
    list of Partition
        One for each map.
    """
    final_pieces: list[list[Piece]] = [[] for _ in initial_pieces]
    splits: list[list[Split]] = [[] for _ in initial_pieces]
    min_margins = [math.inf] * len(initial_pieces)
    pending = [
        (i, piece) for i, pieces in enumerate(initial_pieces) for piece in pieces
    ]
    while pending:
        level = []
        for map_index, piece in pending:
            if len(piece) >= 2 * min_part_size:
                level.append((map_index, piece))
            elif len(piece):
                final_pieces[map_index].append(piece)
        if not level:
            break

        order = sorted(range(len(level)), key=lambda index: -len(level[index][1]))
        batches = batch_by_size(
            [level[index] for index in order],
            lambda entry: (len(entry[1]) + 1) ** 2,  # the piece's number of splits
            get_chunk_size(device),
            mixed=True,
        )
        batch_proposals = [
            propose_splits(
                make_split_candidates(batch, min_part_size, min_segment_size, device)
            )
            for batch in batches
        ]
        proposals = torch.cat(batch_proposals).cpu().numpy()[np.argsort(order)].tolist()

        pending = []
        for (map_index, piece), proposal in zip(level, proposals, strict=True):
            first, second, score, margin = proposal
            min_margins[map_index] = min(min_margins[map_index], abs(margin))
            if not margin > 0:
                final_pieces[map_index].append(piece)
                continue
            before, inner, after = np.split(piece, [int(first), int(second)])
            outer = np.concatenate([after, before] if rotate_outer else [before, after])
            split = Split(
                get_segments(outer), get_segments(inner), not len(after), score
            )
            splits[map_index].append(split)
            pending += [(map_index, outer), (map_index, inner)]
    results = zip(final_pieces, splits, min_margins, strict=True)
    return [Partition(pieces, tuple(tree), margin) for pieces, tree, margin in results]
