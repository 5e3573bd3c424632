"""Decoding a network's logits into domains: split, merge, then refine each cut."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from respre_domain.core.domains import UNASSIGNED, Domains, Segment, find_runs
from respre_domain.core.prediction import Split
from respre_domain.methods.confidence_features import (
    DecoderProbabilities,
    compute_chain_features,
    compute_log_uncertainty,
)
from respre_domain.methods.result import MethodResult, get_domain_count_features
from respre_domain.methods.splitter import (
    Piece,
    SplitCandidates,
    SummedAreaTable,
    split_recursively,
)
from respre_domain.networks.cells import CELL

#: The longest gap between consecutive segments of one domain, in residues. Of the
#: discontinuous domains in the training labels, 99.6% have no longer gap.
MAX_INSERTION_LENGTH = 600

_MIN_SEGMENT_CELLS = 3
#: Longer pieces are bisected first, which keeps the cost of splitting linear.
_MAX_PIECE_CELLS = 400
#: About this many rows of a `BlockwiseMap` are computed in full, this many at a time.
_SAMPLED_ROW_COUNT, _ROW_CHUNK_SIZE = 384, 32
#: The maximum distance by which a cut moves from a cell's edge, in residues.
_MAX_CUT_SHIFT = 12
#: A cut does not move closer than this to the next end of a segment, in residues.
_CUT_CLEARANCE = 10
#: The minimum length of an unassigned run, at a terminus and inside the chain.
_MIN_TAIL_LENGTH, _MIN_LINKER_LENGTH = 6, 18
#: The minimum length of an assigned run, before and after short gaps are filled.
_MIN_RAW_RUN_LENGTH, _MIN_RUN_LENGTH = 4, 16
#: The `log_margin` feature is log1p(min(margin, ceiling)).
_MARGIN_CEILING = 8


@dataclass(frozen=True)
class DecoderSettings:
    """The decoder's thresholds.

    The field names are keys in `model.json`. The defaults initialize a calibration.
    """

    #: The weight of the SCOP logits in the blend with the CATH logits.
    scop_share: float = 0.5
    #: Pairs whose same-domain probability is below this favour a split.
    split_threshold: float = 0.5
    #: Pieces are merged if their mean same-domain probability is above this.
    merge_threshold: float = 0.5
    #: A new cut adds `cut_weight * boundary probability - cut_cost` to a split's gain.
    cut_weight: float = 1.0
    cut_cost: float = 0.5
    #: The weight of the same-domain map, relative to the boundary logits, in moving a
    #: cut.
    pair_weight: float = 0.2
    #: Residues whose in-domain probability is below this are unassigned.
    in_domain_threshold: float = 0.3
    #: The minimum lengths of an internal unassigned run and of a domain, in residues.
    shortest_linker: float = _MIN_LINKER_LENGTH
    smallest_domain: float = 28


@runtime_checkable
class BlockwiseMap(Protocol):
    """Symmetric same-domain logits on the CPU that are too large to store densely."""

    def __len__(self) -> int:
        """Return the number of cells."""

    def compute_block(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Compute the logits between the cell indices `rows` and `columns`."""


class DecoderLogits(NamedTuple):
    """The logits that the decoder reads."""

    #: That two cells are in one domain.
    same: Float[Tensor, "cells cells"]
    #: That a boundary lies before a residue.
    boundary: Float[Tensor, " length"]
    #: That a residue is in any domain.
    in_domain: Float[Tensor, " length"]


class BlockwiseLogits(NamedTuple):
    """`DecoderLogits` of a long chain, which are decoded in linear time and memory."""

    same: BlockwiseMap
    boundary: Float[Tensor, " length"]
    in_domain: Float[Tensor, " length"]


@dataclass(frozen=True)
class DecoderOutput:
    """Decoded domains, with the splits and the probabilities that produced them."""

    domains: Domains
    splits: tuple[Split, ...]
    #: The inputs of the chain's confidence model, by name.
    features: dict[str, float]
    probabilities: DecoderProbabilities


def smooth_assignment_mask(
    mask: Bool[np.ndarray, " length"], min_linker_length: float = _MIN_LINKER_LENGTH
) -> Bool[np.ndarray, " length"]:
    """Fill the short gaps in a mask of assigned residues, and remove its short runs.

    Parameters
    ----------
    mask : ndarray
        True for the residues that pass a threshold.
    min_linker_length : float
        A shorter internal gap is taken for a loop of a domain, and filled.

    Returns
    -------
    ndarray
        The smoothed copy.
    """
    result, length = mask.copy(), len(mask)
    for (start, stop), is_assigned in find_runs(result):
        is_internal = start > 0 and stop < length
        if is_assigned and is_internal and stop - start < _MIN_RAW_RUN_LENGTH:
            result[start:stop] = False
    for (start, stop), is_assigned in find_runs(result):
        is_internal = start > 0 and stop < length
        min_length = min_linker_length if is_internal else _MIN_TAIL_LENGTH
        if not is_assigned and stop - start < min_length:
            result[start:stop] = True
    for (start, stop), is_assigned in find_runs(result):
        if is_assigned and stop - start < _MIN_RUN_LENGTH:
            result[start:stop] = False
    return result


def decode_domains(
    logits: DecoderLogits | BlockwiseLogits,
    settings: DecoderSettings,
    max_insertion_length: float = MAX_INSERTION_LENGTH,
) -> DecoderOutput:
    """Decode a network's logits into domains.

    Unassigned residues are removed, the remaining cells are split recursively, pieces
    of one domain are merged, and each cut is refined from a cell edge to a residue.

    Parameters
    ----------
    logits : DecoderLogits or BlockwiseLogits
        Dense logits may be on any device. A cell is `CELL` residues.
    settings : DecoderSettings
        The thresholds of each step.
    max_insertion_length : float
        The longest gap between consecutive segments of a domain, in residues.

    Returns
    -------
    DecoderOutput
        The domains may be discontinuous or interleaved, and there may be none.
    """
    length, boundary = len(logits.boundary), logits.boundary.sigmoid()
    in_domain = logits.in_domain.sigmoid().cpu().numpy()
    is_above_threshold = in_domain > settings.in_domain_threshold
    is_assigned = smooth_assignment_mask(is_above_threshold, settings.shortest_linker)
    assigned_counts = np.add.reduceat(is_assigned, np.arange(0, length, CELL))
    cells = np.flatnonzero(assigned_counts >= CELL / 2)

    # The highest boundary probability within half a cell of each cell's first residue.
    peaks = functional.max_pool1d(boundary[None], CELL + 1, CELL, CELL // 2)[0]
    cut_gains = settings.cut_weight * peaks - settings.cut_cost
    (partition,) = split_recursively(
        [list(_bisect_piece(cells, logits.same, boundary.device))],
        partial(_propose_splits, logits.same, cut_gains, settings.split_threshold),
        _MIN_SEGMENT_CELLS,
        _MIN_SEGMENT_CELLS,
        boundary.device,
    )
    max_gap = max_insertion_length / CELL
    pieces = [
        part
        for piece in partition.pieces
        for part in np.split(piece, np.flatnonzero(np.diff(piece) - 1 > max_gap) + 1)
    ]

    same, cell_rows = _sample_rows(logits.same, pieces)
    maps = DecoderProbabilities(same, boundary.cpu().numpy(), in_domain, cell_rows)
    pieces = _merge_pieces(pieces, maps, settings, max_gap)
    mean_rows = [maps.compute_mean_row(piece) for piece in pieces]
    labels = _label_residues(pieces, len(logits.same), is_assigned)
    _refine_cuts(labels, mean_rows, logits.boundary.cpu().numpy(), settings.pair_weight)
    domains = Domains.from_labels(labels)

    uncertainty = _compute_max_uncertainty(pieces, mean_rows, in_domain)
    cut_peaks = [maps.boundary[a : b + 1].max() for a, b in domains.get_boundaries()]
    features = {
        "log_doubt": compute_log_uncertainty(uncertainty),
        "log_margin": math.log1p(min(partition.margin, _MARGIN_CEILING)),
        "boundary_peak": float(np.mean(cut_peaks)) if cut_peaks else 0.0,
        **get_domain_count_features(len(domains)),
        **compute_chain_features(domains, maps),
    }
    splits = tuple(_convert_to_residues(split, length) for split in partition.splits)
    return DecoderOutput(domains, splits, features, maps)


def decode_method_result(
    logits: DecoderLogits | BlockwiseLogits,
    near: Float[Tensor, " length"],
    settings: DecoderSettings,
    max_insertion_length: float = MAX_INSERTION_LENGTH,
) -> MethodResult:
    """Run `decode_domains`, and attach the per-residue scores that users see.

    Parameters
    ----------
    logits, settings, max_insertion_length
        As for `decode_domains`.
    near : Tensor
        The logit that a boundary is near each residue, reported as `boundary`.

    Returns
    -------
    MethodResult
    """
    output = decode_domains(logits, settings, max_insertion_length)
    scores = {
        "boundary": near.sigmoid().cpu().numpy(),
        "in_domain": output.probabilities.in_domain,
    }
    return MethodResult(
        output.domains,
        output.features,
        scores,
        output.splits,
        probabilities=output.probabilities,
    )


def _compute_probabilities(
    same: Tensor | BlockwiseMap, cells: Int[Tensor, " size"]
) -> Float[Tensor, "size size"]:
    """Compute the same-domain probabilities among `cells` from the logits `same`."""
    if isinstance(same, Tensor):
        return same.index_select(0, cells).index_select(1, cells).sigmoid_()
    return same.compute_block(cells, cells).sigmoid()


def _bisect_piece(
    piece: Piece, same: Tensor | BlockwiseMap, device: torch.device
) -> Iterator[Piece]:
    """Halve `piece` at weak links until no part exceeds `_MAX_PIECE_CELLS`."""
    if len(piece) <= _MAX_PIECE_CELLS:
        yield piece
        return
    start, quarter = len(piece) // 2 - _MAX_PIECE_CELLS // 2, _MAX_PIECE_CELLS // 4
    window = torch.from_numpy(piece[start : start + _MAX_PIECE_CELLS]).to(device)
    table = SummedAreaTable([_compute_probabilities(same, window)])
    sums = table.compute_block_sums(slice(quarter, -quarter), slice(-1, None))
    cut = start + quarter + int(sums.across.argmin())
    yield from _bisect_piece(piece[:cut], same, device)
    yield from _bisect_piece(piece[cut:], same, device)


def _propose_splits(
    same: Tensor | BlockwiseMap,
    cut_gains: Float[Tensor, " cells"],
    threshold: float,
    candidates: SplitCandidates,
) -> Float[Tensor, "pieces 4"]:
    """Return each piece's best two cuts, the mean probability across, and the gain."""
    positions, sizes = candidates.positions, candidates.sizes
    table = SummedAreaTable(
        [_compute_probabilities(same, cells) for cells in positions]
    )
    across = table.compute_block_sums().across
    cuts = torch.arange(across.shape[1], device=across.device)
    inner_sizes = cuts - cuts[:, None]
    pair_counts = inner_sizes * (sizes - inner_sizes)
    bonuses = pad_sequence([cut_gains[cells] for cells in positions], batch_first=True)
    bonuses = functional.pad(bonuses, (0, 1)) * candidates.is_inside_segment
    gains = (threshold * pair_counts - across) / sizes
    gains.add_(bonuses[:, None]).add_(bonuses[..., None])
    gains.masked_fill_(~candidates.get_allowed_mask(), -math.inf)
    gain, best = gains.flatten(1).max(1, keepdim=True)
    mean = across.flatten(1).gather(1, best) / pair_counts.flatten(1).gather(1, best)
    return torch.cat([best // len(cuts), best % len(cuts), mean, gain], 1)


def _convert_to_residues(split: Split, length: int) -> Split:
    """Convert the segments of `split` from cells to residues."""

    def convert(segments: tuple[Segment, ...]) -> tuple[Segment, ...]:
        return tuple(Segment(CELL * a, min(CELL * b, length)) for a, b in segments)

    return replace(split, first=convert(split.first), second=convert(split.second))


def _label_cells(pieces: list[Piece], cell_count: int) -> Int[np.ndarray, " cells"]:
    labels = np.full(cell_count, UNASSIGNED)
    for label, piece in enumerate(pieces):
        labels[piece] = label
    return labels


def _sample_rows(
    same: Tensor | BlockwiseMap, pieces: list[Piece]
) -> tuple[Float[np.ndarray, "rows cells"], Int[np.ndarray, " cells"] | None]:
    """Return rows of same-domain probabilities, and the row that represents each cell.

    A dense map keeps every row. For a blockwise map, each segment of a piece is divided
    into equal runs, and a run is represented by its middle cell. Cells of one piece
    have nearly equal rows, so little is lost.
    """
    if isinstance(same, Tensor):
        return same.sigmoid().cpu().numpy(), None
    cells = np.arange(len(same))
    stride = math.ceil(len(cells) / _SAMPLED_ROW_COUNT)
    runs = [
        run
        for (start, stop), _ in find_runs(_label_cells(pieces, len(cells)))
        for run in np.array_split(cells[start:stop], max(1, (stop - start) // stride))
    ]
    middles = torch.tensor([run[len(run) // 2] for run in runs])
    rows = torch.empty(len(runs), len(cells))
    for start in range(0, len(runs), _ROW_CHUNK_SIZE):
        chunk = slice(start, start + _ROW_CHUNK_SIZE)
        rows[chunk] = same.compute_block(middles[chunk], torch.from_numpy(cells))
    cell_rows = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    return rows.sigmoid_().numpy(), cell_rows


def _merge_pieces(
    pieces: list[Piece],
    maps: DecoderProbabilities,
    settings: DecoderSettings,
    max_gap: float,
) -> list[Piece]:
    """Merge pieces by average linkage, then absorb or drop those that are too small.

    This recovers interleaved domains. Pieces over `max_gap` cells apart never merge.
    """
    if not pieces:
        return []
    pieces, min_size = list(pieces), settings.smallest_domain / CELL
    sizes = np.array([len(piece) for piece in pieces])
    cells, offsets = np.concatenate(pieces), sizes.cumsum() - sizes
    rows = [maps.compute_mean_row(piece).take(cells) for piece in pieces]
    totals = np.add.reduceat(np.stack(rows), offsets, axis=1)
    totals = totals * sizes[:, None]
    totals = (totals + totals.T) / 2
    while len(pieces) > 1:
        sizes, starts, ends = np.transpose([(len(p), p[0], p[-1]) for p in pieces])
        means = totals / np.outer(sizes, sizes)
        is_distant = starts[:, None] - ends - 1 > max_gap
        means[is_distant | is_distant.T] = -1
        np.fill_diagonal(means, -1)
        source, target = map(int, np.unravel_index(means.argmax(), means.shape))
        if means[source, target] <= settings.merge_threshold:
            source = int(sizes.argmin())
            if sizes[source] >= min_size:
                break
            target = _find_best_neighbour(source, pieces, means[source])
        # A small piece without a neighbour is merged into itself, which drops it.
        pieces[target] = np.union1d(pieces[source], pieces[target])
        totals[target] += totals[source]
        totals[:, target] += totals[:, source]
        for axis in (0, 1):
            totals = np.delete(totals, source, axis)
        del pieces[source]
    return [piece for piece in pieces if len(piece) >= min_size]


def _find_best_neighbour(
    index: int, pieces: list[Piece], affinities: Float[np.ndarray, " pieces"]
) -> int:
    """Return the adjacent piece with the highest affinity, or `index` if none."""
    # The extra cell is unassigned, and is also what index -1 reads.
    labels = _label_cells(pieces, max(piece[-1] for piece in pieces) + 2)
    adjacent = np.unique(labels[[pieces[index] - 1, pieces[index] + 1]])
    neighbours = adjacent[(adjacent != UNASSIGNED) & (adjacent != index)]
    return int(max(neighbours, key=lambda label: affinities[label], default=index))


def _label_residues(
    pieces: list[Piece], cell_count: int, is_assigned: Bool[np.ndarray, " length"]
) -> Int[np.ndarray, " length"]:
    """Return each residue's piece. A partly assigned cell takes its neighbour's."""
    labels = _label_cells(pieces, cell_count)
    padded = np.pad(labels, 1, constant_values=UNASSIGNED)
    filled = np.where(labels >= 0, labels, np.maximum(padded[:-2], padded[2:]))
    return np.where(is_assigned, filled.repeat(CELL)[: len(is_assigned)], UNASSIGNED)


def _refine_cuts(
    labels: Int[np.ndarray, " length"],
    mean_rows: list[Float[np.ndarray, " cells"]],
    boundary_logits: Float[np.ndarray, " length"],
    pair_weight: float,
) -> None:
    """Move each cut between two adjacent domains to its best residue, in place."""
    centres = np.arange(0, len(labels), CELL) + (CELL - 1) / 2
    previous_cut = 0
    for ((start, cut), left), ((_, stop), right) in pairwise(find_runs(labels)):
        if UNASSIGNED in (left, right):
            previous_cut = cut
            continue
        earliest = max(cut - _MAX_CUT_SHIFT, max(start, previous_cut) + _CUT_CLEARANCE)
        latest = min(cut + _MAX_CUT_SHIFT, stop - _CUT_CLEARANCE)
        positions = np.arange(min(cut, earliest), max(cut, latest) + 1)
        left_preference = mean_rows[left] - mean_rows[right]
        pair_scores = np.interp(positions - 1, centres, left_preference).cumsum()
        scores = boundary_logits[positions] + pair_weight * pair_scores
        previous_cut = positions[scores.argmax()]
        labels[positions[0] : previous_cut] = left
        labels[previous_cut : positions[-1]] = right


def _compute_max_uncertainty(
    pieces: list[Piece],
    mean_rows: list[Float[np.ndarray, " cells"]],
    in_domain: Float[np.ndarray, " length"],
) -> float:
    """Return the largest disagreement of the map with a domain, or with a cut."""
    if not pieces:
        return float(np.minimum(in_domain, 1 - in_domain).mean())
    order = sorted(range(len(pieces)), key=lambda index: pieces[index][0])
    within = [1 - mean_rows[index][pieces[index]].mean() for index in order]
    between = [mean_rows[a][pieces[b]].mean() for a, b in pairwise(order)]
    return float(max(within + between))
