"""Candidate ends of a construct, and the secondary structure that they avoid.

Only starts are computed: a stop is a start of the reversed chain.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from respre_domain.core.prediction import ChainResult
from respre_domain.core.target import ATOMS
from respre_domain.features.domain_geometry import find_close_pairs

#: The residues added before a domain, so that its first residues do not fray.
MARGIN = 2
#: The longer candidate adds at least this many residues.
LONG_MARGIN = 12
#: The terminus, or the edge of an excluded region, is a candidate within this distance.
MAX_TERMINUS_DISTANCE = 40
#: Candidates that differ by fewer residues are the same experiment.
MIN_DIFFERENCE = 5
#: The maximum distance by which an end moves to leave a helix or a strand.
MAX_SHIFT = 30
#: The cost of losing a residue of the domain, relative to adding one beside it.
INWARD_COST = 3
#: The residues on each side of an end over which its features are averaged.
WINDOW = 10

#: For each separation along the chain, the range of Cα distances in Å. They follow
#: P-SEA (Labesse et al. 1997), with a helix's widened to miss fewer of DSSP's.
HELIX_DISTANCES = {2: (5.0, 6.0), 3: (4.6, 6.2), 4: (5.4, 7.4)}
STRAND_DISTANCES = {2: (6.1, 7.3)}
#: Paired residues of adjacent strands are closer than this many Å, and at least this
#: many residues apart along the chain.
STRAND_PAIR_DISTANCE, STRAND_PAIR_SEPARATION = 5.7, 3


class EndFeatures(NamedTuple):
    """The inputs of the confidence model that describe one end."""

    #: 1 at the terminus of the chain, after any signal peptide or tag.
    at_terminus: float
    #: 1 if the residue beyond the end is excluded, as a disordered tail is.
    at_excluded_region: float
    #: The logarithm of 1 plus the residues added to the domain, and cut from it.
    log_extension: float
    log_truncation: float
    #: The mean in-domain probability inside the end, and outside it.
    in_domain_inside: float
    in_domain_outside: float
    #: The logarithm of 1 plus the width of the boundary's 80% interval.
    log_interval_width: float
    #: 1 if the end splits a helix or a strand.
    splits_element: float


class End(NamedTuple):
    """A candidate for one end of a construct."""

    #: The number of residues that are removed at this end of the chain.
    offset: int
    features: EndFeatures


@dataclass(frozen=True)
class EndFinder:
    """A chain's per-residue properties, read from one of its termini."""

    #: The residues that no construct is extended into.
    is_excluded: Bool[np.ndarray, " length"]
    #: The residues of signal peptides and tags.
    is_cleaved: Bool[np.ndarray, " length"]
    #: The residues in a helix or a strand.
    is_structured: Bool[np.ndarray, " length"]
    in_domain: Float[np.ndarray, " length"]

    def reverse(self) -> "EndFinder":
        """Return the same chain read from its other terminus."""
        arrays = (self.is_excluded, self.is_cleaved, self.is_structured, self.in_domain)
        return EndFinder(*(values[::-1] for values in arrays))

    def list_ends(
        self, start: int, interval: tuple[int, int], max_offset: int
    ) -> list[End]:
        """List the candidates for a construct's first residue.

        Parameters
        ----------
        start
            The index of the domain's first residue that the construct should contain.
        interval
            The lowest and the highest value that the true start may have.
        max_offset
            No candidate is greater.

        Returns
        -------
        list of End
            The predicted start, then any of the terminus, a longer candidate and a
            shorter one, which span `interval` as far as the excluded residues allow.
        """
        excluded_before = np.flatnonzero(self.is_excluded[:start])
        min_offset = int(excluded_before[-1]) + 1 if len(excluded_before) else 0
        allowed = range(min_offset, max_offset + 1)
        low, high = interval
        offsets = [self._move_to_loop(start - MARGIN, allowed)]
        if offsets[0] - min_offset < MIN_DIFFERENCE:
            offsets = [min_offset]
        alternatives = [min(low, start - LONG_MARGIN)]
        if start - min_offset <= MAX_TERMINUS_DISTANCE:
            alternatives.insert(0, min_offset)
        if high - start >= MIN_DIFFERENCE:
            alternatives.append(high)
        for alternative in alternatives:
            offset = self._move_to_loop(alternative, allowed)
            is_new = all(abs(offset - other) >= MIN_DIFFERENCE for other in offsets)
            if is_new and not (
                self.is_excluded[offset] or self._splits_element(offset)
            ):
                offsets.append(offset)
        return [
            End(offset, self._compute_features(offset, start, high - low))
            for offset in offsets
        ]

    def _splits_element(self, offset: int) -> bool:
        is_structured = self.is_structured
        return offset > 0 and bool(is_structured[offset - 1] and is_structured[offset])

    def _move_to_loop(self, preferred: int, allowed: range) -> int:
        """The nearest offset outside helices and strands, within `MAX_SHIFT`."""
        preferred = min(max(preferred, allowed[0]), allowed[-1])
        for cost in range(INWARD_COST * MAX_SHIFT + 1):
            outward, inward = preferred - cost, preferred + cost // INWARD_COST
            is_reachable = cost <= MAX_SHIFT and outward in allowed
            if is_reachable and not (
                outward > allowed[0] and self.is_structured[outward]
            ):
                return outward
            if inward in allowed and not (
                self.is_structured[inward] or self.is_excluded[inward]
            ):
                return inward
        return preferred

    @cached_property
    def _cumulative_in_domain(self) -> list[float]:
        return [0.0, *np.cumsum(self.in_domain).tolist()]

    def _compute_features(self, offset: int, start: int, width: int) -> EndFeatures:
        sums = self._cumulative_in_domain
        inside_stop = min(offset + WINDOW, len(sums) - 1)
        at_terminus = offset == 0 or bool(self.is_cleaved[offset - 1])
        return EndFeatures(
            at_terminus=float(at_terminus),
            at_excluded_region=float(not at_terminus and self.is_excluded[offset - 1]),
            log_extension=math.log1p(max(start - offset, 0)),
            log_truncation=math.log1p(max(offset - start, 0)),
            in_domain_inside=(sums[inside_stop] - sums[offset]) / WINDOW,
            in_domain_outside=(sums[offset] - sums[max(offset - WINDOW, 0)]) / WINDOW,
            log_interval_width=math.log1p(width),
            splits_element=float(self._splits_element(offset)),
        )


def get_secondary_structure_mask(result: ChainResult) -> Bool[np.ndarray, " length"]:
    """Find the residues in a helix or a strand.

    Parameters
    ----------
    result
        Its structure's Cα decide, or else its `helix` and `strand` scores.

    Returns
    -------
    ndarray of bool
        All false if it has neither.
    """
    if structure := result.target.structure:
        points = structure.coordinates[:, ATOMS.index("CA")]
        return _find_helices(points) | _find_strands(points)
    if "helix" in result.scores:
        return result.scores["helix"] + result.scores["strand"] > 0.5
    return np.zeros(result.domains.length, bool)


def _find_helices(points: Float[np.ndarray, "length 3"]) -> Bool[np.ndarray, " length"]:
    in_helix = np.zeros(len(points), bool)
    starts_turn = _match_distances(points, HELIX_DISTANCES)
    # A helix has two consecutive turns. Of their six residues, the outer two are caps.
    starts = np.flatnonzero(starts_turn[:-1] & starts_turn[1:])
    in_helix[starts[:, None] + np.arange(1, 5)] = True
    return in_helix


def _find_strands(points: Float[np.ndarray, "length 3"]) -> Bool[np.ndarray, " length"]:
    """A strand must lie beside another, since disordered regions are extended too."""
    extended = np.flatnonzero(_match_distances(points, STRAND_DISTANCES)) + 1
    rows, columns = find_close_pairs(
        points[extended], points[extended], STRAND_PAIR_DISTANCE
    )
    is_apart = abs(extended[rows] - extended[columns]) >= STRAND_PAIR_SEPARATION
    is_paired = np.zeros(len(points) + 2, bool)
    is_paired[extended[rows[is_apart]] + 1] = True
    before, here, after = is_paired[:-2], is_paired[1:-1], is_paired[2:]
    return (here & (before | after)) | (before & after)


def _match_distances(
    points: Float[np.ndarray, "length 3"], distances: dict[int, tuple[float, float]]
) -> Bool[np.ndarray, " length"]:
    """The residues whose distances to the following ones are all in these ranges."""
    matches = np.ones(len(points), bool)
    for separation, (low, high) in distances.items():
        offsets = points[separation:] - points[:-separation]
        squares = np.einsum("ij,ij->i", offsets, offsets)
        matches[:-separation] &= (low**2 <= squares) & (squares <= high**2)
        matches[-separation:] = False
    return matches
