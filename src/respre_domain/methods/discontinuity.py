"""ThreaDom's section 2.5: joining segments according to discontinuous templates."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from jaxtyping import Int

from respre_domain.core.domains import Domains, find_runs
from respre_domain.homology.hits import Hit

THREADOM_MIN_DOMAIN_LENGTH = 40
#: The tolerance for boundaries, in residues: between two templates of one cluster,
#: and between a template and the conservation score.
_CLUSTER_TOLERANCE, CONSISTENT_WITHIN = 5, 20
#: A template's shorter segments on the query are ignored.
_MIN_SEGMENT_LENGTH = 10
#: With at most this many segments, the conservation score's cuts are never replaced.
_MAX_PROTECTED_SEGMENTS = 3


@dataclass(frozen=True)
class _TemplateLayout:
    """A template's domains, mapped onto the query."""

    cuts: Int[np.ndarray, " cuts"]
    #: The domain of each segment between the cuts, numbered by first occurrence.
    order: tuple[int, ...]

    @classmethod
    def from_hit(cls, hit: Hit, length: int, extension: int) -> Self:
        segments = [
            (segment, label)
            for segment, label in find_runs(hit.map_labels(length, extension))
            if label >= 0 and segment.stop - segment.start >= _MIN_SEGMENT_LENGTH
        ]
        cuts, labels = [], [label for _, label in segments[:1]]
        for (before, left_label), (after, right_label) in pairwise(segments):
            if left_label != right_label:
                cuts.append((before.stop + after.start) // 2)
                labels.append(right_label)
        distinct = list(dict.fromkeys(labels))
        return cls(np.array(cuts, dtype=int), tuple(map(distinct.index, labels)))

    @property
    def domain_count(self) -> int:
        return len(set(self.order))

    def is_similar(self, other: Self, tolerance: int) -> bool:
        if self.order != other.order:
            return False
        return bool((np.abs(self.cuts - other.cuts) <= tolerance).all())

    def find_domain(self, start: int, stop: int, length: int) -> int | None:
        """Return the template's domain for the query's `start` to `stop`, or None."""
        index = int(np.searchsorted(self.cuts, (start + stop) / 2))
        template_ends = [0, *self.cuts, length][index : index + 2]
        # Each end must be near the template's, unless that is a terminus.
        for end, template_end in zip((start, stop), template_ends, strict=True):
            is_terminus = template_end in (0, length)
            if abs(end - template_end) > CONSISTENT_WITHIN and not is_terminus:
                return None
        inner_end = stop if index == 0 else start
        is_anchored = np.abs(self.cuts - inner_end).min() <= CONSISTENT_WITHIN
        return self.order[index] if is_anchored else None


def _find_filtered_cuts(
    layout: _TemplateLayout, cuts: list[int], length: int
) -> list[int]:
    """Return the template's cuts near a terminus that the length filter removed."""
    if not cuts:
        return []
    terminal_cuts = [
        cut
        for cut in layout.cuts
        if min(cut, length - cut) < THREADOM_MIN_DOMAIN_LENGTH
    ]
    return [
        cut for cut in terminal_cuts if np.abs(cut - cuts).min() > CONSISTENT_WITHIN
    ]


def join_discontinuous_segments(
    cuts: list[int],
    templates: Sequence[tuple[Hit, float]],
    length: int,
    extension: int,
    min_total_weight: float,
) -> Domains:
    """Join segments into domains as the largest cluster of templates does.

    Parameters
    ----------
    cuts : list of int
        The boundaries found in the conservation score.
    templates : sequence of (Hit, float)
        Each hit, with its fraction of the weight in the conservation score.
    length : int
        The number of residues in the query.
    extension : int
        The number of residues by which each alignment is extended at its ends.
    min_total_weight : float
        Unless the discontinuous templates weigh more than this, nothing is joined.

    Returns
    -------
    Domains
    """
    layouts = []
    for hit, weight in templates:
        if hit.template.domains.discontinuous:
            layout = _TemplateLayout.from_hit(hit, length, extension)
            if layout.domain_count < len(layout.order):
                layouts.append((layout, weight))
    total_weight = sum(weight for _, weight in layouts)
    if not layouts or total_weight <= min_total_weight:
        return Domains.from_cuts(length, cuts)

    def compute_support(
        layout: _TemplateLayout, tolerance: int = _CLUSTER_TOLERANCE
    ) -> float:
        return sum(
            weight for other, weight in layouts if layout.is_similar(other, tolerance)
        )

    best = max((layout for layout, _ in layouts), key=compute_support)
    has_majority = compute_support(best, CONSISTENT_WITHIN) > total_weight / 2
    if has_majority and _MAX_PROTECTED_SEGMENTS < len(cuts) + 1 < best.domain_count:
        cuts = best.cuts.tolist()
    edges = sorted({0, *cuts, *_find_filtered_cuts(best, cuts, length), length})
    labels = np.empty(length, dtype=int)
    for unique_label, (start, stop) in enumerate(pairwise(edges), len(best.order)):
        domain = best.find_domain(int(start), int(stop), length)
        labels[start:stop] = unique_label if domain is None else domain
    return Domains.from_labels(labels)
