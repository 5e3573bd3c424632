"""FUpred's FUscore as a parameter-free torch module, from contact maps to domains."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from respre_domain.core.domains import Domains
from respre_domain.features.devices import get_decoding_device
from respre_domain.methods.splitter import (
    Partition,
    Piece,
    SplitCandidates,
    SummedAreaTable,
    get_chunk_size,
    make_split_candidates,
    split_recursively,
)

#: In residues.
MIN_DOMAIN_LENGTH, MIN_SEGMENT_LENGTH = 30, 10
#: The piece length at which the cutoffs apply unscaled.
_REFERENCE_LENGTH = 250
#: Pairs with a lower probability are treated as absent from the map.
_MIN_PROBABILITY = 1e-6
#: Weights are multiples of the reciprocal of this. Their float64 sums are then exact,
#: so a GPU's parallel scan gives the same scores and ties as a CPU's sequential one.
_WEIGHT_RESOLUTION = 2**28


@dataclass(frozen=True)
class FUscoreSettings:
    """How contacts are weighted, and the thresholds for splitting a piece.

    The field names are keys in `model.json`. The numeric defaults are the paper's.
    """

    #: The number of top pairs kept, as a multiple of the chain length. None keeps all.
    top: float | None = 2.6
    #: A pair's weight is its probability to this power.
    power: float = 0.0
    #: A piece is split by one cut, or by two, if the FUscore is below this.
    continuous_cutoff: float = 0.85
    discontinuous_cutoff: float = 0.66
    #: Both cutoffs are multiplied by (piece length / 250) to this power.
    length_power: float = 0.0
    #: The maximum distance in residues by which a cut moves to a coil residue.
    coil_shift: float = math.inf
    #: The minimum sequence separation of a pair.
    separation: int = 6
    #: The minimum number of residues in each part of a split.
    smallest_part: int = MIN_DOMAIN_LENGTH
    #: If pairs tie with the last of the `top`, keep only enough of them, evenly spaced,
    #: to reach that count. Otherwise all of them are kept.
    exact_top: bool = False
    #: After two cuts, move the C-terminal side to the front of the outer part.
    rotate_outer: bool = False

    def scale_cutoffs(self, factor: float) -> Self:
        """Return a copy with both cutoffs multiplied by `factor`."""
        return replace(
            self,
            continuous_cutoff=factor * self.continuous_cutoff,
            discontinuous_cutoff=factor * self.discontinuous_cutoff,
        )

    def get_cutoffs(self, size: int) -> tuple[float, float]:
        """Return the cutoffs for one cut and for two in a piece of `size` residues."""
        scale = (size / _REFERENCE_LENGTH) ** self.length_power
        return scale * self.continuous_cutoff, scale * self.discontinuous_cutoff


#: The algorithm as published, which `--preset paper` selects.
PAPER_SETTINGS = FUscoreSettings(exact_top=True, rotate_outer=True)


class FUscore(nn.Module):
    """Split contact maps recursively into domains, where few contacts cross a cut.

    The maps stay on their device. The only data copied to the host are the best splits,
    once per level of the recursion for the whole batch. The result is the same on every
    device, and is not differentiable.

    Parameters
    ----------
    settings : FUscoreSettings, optional
        By default, `PAPER_SETTINGS`.

    References
    ----------
    Zheng, Zhou, Wuyun, Pearce, Li and Zhang (2020), Bioinformatics 36, 3749.

    Examples
    --------
    >>> contacts = torch.block_diag(torch.ones(60, 60), torch.ones(40, 40))
    >>> (domains,) = FUscore()(contacts[None])
    >>> str(domains)
    '1-60,61-100'
    """

    def __init__(self, settings: FUscoreSettings | None = None) -> None:
        super().__init__()
        self.settings = settings or PAPER_SETTINGS

    def forward(
        self,
        probabilities: Tensor,
        lengths: Tensor | Sequence[int] | None = None,
        coil: Tensor | None = None,
    ) -> list[Domains]:
        """Predict the domains of a padded batch of contact maps.

        Parameters
        ----------
        probabilities : Tensor of shape (batch, L, L)
            Contact probabilities, not logits. Only the upper triangles are read.
        lengths : Tensor or sequence of int of shape (batch,), optional
            The number of residues in each chain, by default L. Padding is ignored.
        coil : bool Tensor of shape (batch, L), optional
            True for residues in neither a helix nor a strand. Cuts are moved to these.

        Returns
        -------
        list of Domains
            One for each chain. Every residue is assigned to a domain.

        Raises
        ------
        ValueError
            If an argument has the wrong shape, or a length is outside 1 to L.
        """
        sizes = _validate_batch(probabilities, lengths, coil)
        maps = [probabilities[i, :size, :size] for i, size in enumerate(sizes)]
        partitions = self.partition(maps, None if coil is None else list(coil.bool()))
        pairs = zip(partitions, sizes, strict=True)
        return [partition.to_domains(size) for partition, size in pairs]

    @torch.no_grad()
    def partition(
        self,
        maps: Sequence[Tensor],
        coil_masks: Sequence[Tensor | None] | None = None,
        residues: Sequence[Piece] | None = None,
    ) -> list[Partition]:
        """Split unpadded contact maps, and keep the score of each split.

        Parameters
        ----------
        maps : sequence of Tensor of shape (length, length)
            Contact probabilities. They are processed on the device of the first.
        coil_masks : sequence of (bool Tensor of shape (length,) or None), optional
            For each map, the residues to which cuts are moved.
        residues : sequence of ndarray, optional
            For each map, the ascending indices of the residues to assign. By default,
            all.

        Returns
        -------
        list of Partition
            One for each map.
        """
        if not maps:
            return []
        device = get_decoding_device(maps[0].device)
        weights = [self.compute_weights(contacts.to(device)) for contacts in maps]
        masks = [
            None if mask is None else mask.to(device)
            for mask in coil_masks or [None] * len(maps)
        ]
        if residues is None:
            residues = [np.arange(len(contacts)) for contacts in maps]
        return split_recursively(
            [[piece] for piece in residues],
            partial(self._propose_splits, weights, masks),
            self.settings.smallest_part,
            MIN_SEGMENT_LENGTH,
            device,
            self.settings.rotate_outer,
        )

    def compute_weights(
        self, probabilities: Float[Tensor, "length length"]
    ) -> Float[Tensor, "length length"]:
        """Compute the symmetric map of the weight that each pair has in the sums.

        Parameters
        ----------
        probabilities : Tensor
            One contact map. Only its upper triangle is read.

        Returns
        -------
        Tensor
            Zero for the pairs that the settings exclude. With `top`, those include the
            pairs at the map's minimum, which is its background however high it is.
        """
        settings = self.settings
        upper = probabilities.float().triu(settings.separation)
        is_kept = upper >= _MIN_PROBABILITY
        if settings.top is not None:
            is_ignored = torch.ones_like(is_kept).tril(settings.separation - 1)
            is_kept &= upper > upper.masked_fill(is_ignored, math.inf).min()
            count = max(1, round(settings.top * len(upper)))
            is_kept &= _select_top_pairs(upper, count, settings.exact_top)
        # In float64, since the rounding of a float32 power differs between devices.
        scaled = upper.double().pow_(settings.power).mul_(_WEIGHT_RESOLUTION)
        upper = scaled.round_().float().div_(_WEIGHT_RESOLUTION)
        upper.masked_fill_(~is_kept, 0)
        return upper + upper.T

    def compute_scores(
        self, probabilities: Float[Tensor, "length length"]
    ) -> Float[Tensor, "length+1 length+1"]:
        """Compute the FUscore of every way to split a whole chain in two.

        Parameters
        ----------
        probabilities : Tensor
            One contact map.

        Returns
        -------
        Tensor
            The paper's equation 3 at [first cut, second cut]. The last column is
            equation 1. Splits that the settings do not allow score infinity.
        """
        weights = self.compute_weights(probabilities)
        pieces = [(0, np.arange(len(weights)))]
        limits = self.settings.smallest_part, MIN_SEGMENT_LENGTH
        candidates = make_split_candidates(pieces, *limits, weights.device)
        scores = SummedAreaTable([weights]).compute_block_sums().compute_fuscores()
        return scores.masked_fill_(~candidates.get_allowed_mask(), math.inf)[0]

    def _propose_splits(
        self,
        weights: Sequence[Tensor],
        coil_masks: Sequence[Tensor | None],
        candidates: SplitCandidates,
    ) -> Float[Tensor, "pieces 4"]:
        """Return each piece's best two cuts, their score and their relative margin."""
        pieces = list(zip(candidates.map_indices, candidates.positions, strict=True))
        table = SummedAreaTable(
            [
                weights[i][positions].index_select(1, positions)
                for i, positions in pieces
            ]
        )
        # Indexed by the second cut, which for a single cut is at the end of the piece.
        host_cutoffs = np.empty(candidates.is_usable.shape)
        for row, (_, positions) in zip(host_cutoffs, pieces, strict=True):
            continuous, row[:] = self.settings.get_cutoffs(len(positions))
            row[len(positions)] = continuous
        device = candidates.sizes.device
        cutoffs = torch.from_numpy(host_cutoffs).to(device, non_blocking=True)

        margins, seconds, scores = _find_best_second_cuts(table, candidates, cutoffs)
        # Section 2.5: the split that is furthest below its cutoff is chosen.
        margin, first = margins.max(1, keepdim=True)
        second, score = seconds.gather(1, first), scores.gather(1, first)
        relative_margin = margin / cutoffs.gather(1, second)
        if self.settings.coil_shift and any(m is not None for m in coil_masks):
            coil = [
                torch.ones_like(positions, dtype=torch.bool)
                if (mask := coil_masks[index]) is None
                else mask[positions]
                for index, positions in pieces
            ]
            first, second = self._move_cuts_to_coil(first, second, candidates, coil)
        return torch.cat([first, second, score, relative_margin], 1)

    def _move_cuts_to_coil(
        self,
        first: Int[Tensor, "pieces 1"],
        second: Int[Tensor, "pieces 1"],
        candidates: SplitCandidates,
        coil: list[Tensor],
    ) -> tuple[Int[Tensor, "pieces 1"], Int[Tensor, "pieces 1"]]:
        """Move each cut to the nearest allowed one outside helices and strands."""
        follows_coil = nn.functional.pad(pad_sequence(coil, batch_first=True), (1, 0))
        is_outside = follows_coil | ~candidates.is_inside_segment
        cuts = torch.arange(is_outside.shape[1], device=first.device)[None, None]

        def find_nearest(cut: Tensor, is_allowed: Tensor) -> Tensor:
            distances = (cuts[0] - cut).abs().float()
            distances.masked_fill_(~(is_outside & is_allowed[:, 0]), math.inf)
            shift, nearest = distances.min(1, keepdim=True)
            is_in_range = shift.isfinite() & (shift <= self.settings.coil_shift)
            return torch.where(is_in_range, nearest, cut)

        first = find_nearest(first, candidates.is_allowed(cuts, second[:, None]))
        return first, find_nearest(second, candidates.is_allowed(first[:, None], cuts))


def _validate_batch(
    probabilities: Tensor, lengths: Tensor | Sequence[int] | None, coil: Tensor | None
) -> list[int]:
    """Check the shapes of `FUscore.forward`'s arguments, and return the lengths."""
    shape = tuple(probabilities.shape)
    if len(shape) != 3 or shape[1] != shape[2]:
        hint = "; pass probabilities[None] for one map" if len(shape) == 2 else ""
        raise ValueError(f"probabilities has shape {shape}, not (batch, L, L){hint}")
    batch_size, max_length, _ = shape
    if coil is not None and coil.shape != shape[:2]:
        raise ValueError(f"coil has shape {tuple(coil.shape)}, not {shape[:2]}")
    if lengths is None:
        lengths = [max_length] * batch_size
    lengths = torch.as_tensor(lengths)
    if lengths.shape != (batch_size,):
        raise ValueError(f"lengths has shape {tuple(lengths.shape)}, not {shape[:1]}")
    sizes = lengths.tolist()
    for size in sizes:
        if not (isinstance(size, int) and 1 <= size <= max_length):
            raise ValueError(f"length {size} is not an integer from 1 to {max_length}")
    return sizes


def _select_top_pairs(
    values: Float[Tensor, "rows columns"], count: int, is_exact: bool
) -> Bool[Tensor, "rows columns"]:
    """Mark the `count` largest values, and unless `is_exact` all that tie with them."""

    def get_largest(flat: Tensor) -> Tensor:
        return flat.topk(min(count, len(flat)), sorted=False).values

    # In chunks, since `topk` on a CPU allocates 16 bytes per value.
    chunks = values.flatten().split(2**20)
    threshold = get_largest(torch.cat([get_largest(chunk) for chunk in chunks])).min()
    if not is_exact:
        return values >= threshold
    # An evenly spaced subset of the ties, so that no region of the chain is favoured.
    is_above, is_tied = values > threshold, values == threshold
    remaining, tie_count = count - is_above.sum(), is_tied.sum().clamp(min=1)
    phases = is_tied.flatten().cumsum(0).mul_(remaining).remainder_(tie_count)
    return is_above | (is_tied & (phases.view_as(values) < remaining))


def _find_best_second_cuts(
    table: SummedAreaTable,
    candidates: SplitCandidates,
    cutoffs: Float[Tensor, "pieces cuts"],
) -> tuple[
    Float[Tensor, "pieces cuts"],
    Int[Tensor, "pieces cuts"],
    Float[Tensor, "pieces cuts"],
]:
    """Return, for each first cut, the largest margin, its second cut and its score.

    To bound memory, the upper triangle of the table is scored in strips of rows.
    """
    row_count = max(1, get_chunk_size(cutoffs.device) // cutoffs.numel())
    margins, seconds, scores = [], [], []
    for start in range(0, cutoffs.shape[1], row_count):
        rows, columns = slice(start, start + row_count), slice(start, None)
        strip_scores = table.compute_block_sums(rows, columns).compute_fuscores()
        strip_margins = cutoffs[:, None, columns] - strip_scores
        is_allowed = candidates.get_allowed_mask(rows, columns)
        margin, column = strip_margins.masked_fill_(~is_allowed, -math.inf).max(2)
        margins.append(margin)
        seconds.append(start + column)
        scores.append(strip_scores.gather(2, column[..., None])[..., 0])
    return torch.cat(margins, 1), torch.cat(seconds, 1), torch.cat(scores, 1)
