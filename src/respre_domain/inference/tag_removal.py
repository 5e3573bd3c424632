"""Removes tags from a target before it is predicted, and restores them in the result.

The networks never see a tag, so adding one to a protein moves none of its boundaries.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
from jaxtyping import Int

from respre_domain.core.alphabet import GAP, encode_sequence
from respre_domain.core.domains import UNASSIGNED, Domains, Segment, find_runs
from respre_domain.core.same_domain import SameDomainMap
from respre_domain.core.tags import find_tags
from respre_domain.core.target import Alignment, Target
from respre_domain.inference.prediction import Prediction

#: A domain that reaches across a removed linker by at most this many residues is taken
#: to end at the linker.
MAX_OVERHANG = 15


class TagRemover:
    """The mapping between `target` and the same chain without its tags."""

    def __init__(self, target: Target) -> None:
        self.target, self.length = target, len(target.sequence)
        self.tags = find_tags(target.sequence)
        self.is_kept = np.ones(self.length, bool)
        for start, stop, _ in self.tags:
            self.is_kept[start:stop] = False
        if not self.is_kept.any():
            self.tags = ()
        #: For each residue of the untagged chain, its index in `target`.
        self.kept = np.flatnonzero(self.is_kept)

    def remove_tags(self) -> Target:
        """Return the target without its tags, with all that the methods read of it."""
        if not self.tags:
            return self.target
        target, kept = self.target, self.kept
        structure, alignment = target.structure, target.alignment
        contacts, neighbours = target.contacts, target.neighbours
        if structure is not None:
            structure = replace(
                structure,
                coordinates=structure.coordinates[kept],
                numbering=tuple(compress(structure.numbering, self.is_kept)),
                plddt=None if structure.plddt is None else structure.plddt[kept],
                atoms=None,
                unresolved=None,
                pae=None,
            )
        if neighbours is not None:
            neighbours = kept.searchsorted(neighbours[self.is_kept[neighbours].all(1)])
        return replace(
            target,
            sequence="".join(compress(target.sequence, self.is_kept)),
            alignment=alignment and Alignment(alignment.tokens.take(kept, axis=1)),
            structure=structure,
            contacts=None if contacts is None else contacts[np.ix_(kept, kept)],
            neighbours=neighbours,
        )

    def restore_tags(self, prediction: Prediction) -> Prediction:
        """Map a prediction back to the tagged chain.

        Parameters
        ----------
        prediction
            The prediction for the target that `remove_tags` returned.

        Returns
        -------
        Prediction
            Its tags are in no domain, and their scores and contacts are 0.
        """
        if not self.tags:
            return prediction
        labels = np.full(self.length, UNASSIGNED)
        labels[self.kept] = self._trim_overhangs(prediction.domains.labels())
        domains = Domains.from_labels(labels)
        scores = {name: np.zeros(self.length, np.float32) for name in prediction.scores}
        for name, values in prediction.scores.items():
            scores[name][self.kept] = values
        contacts = None
        if prediction.contacts is not None:
            contacts = np.zeros((self.length, self.length), np.float32)
            contacts[np.ix_(self.kept, self.kept)] = prediction.contacts
        splits = [
            replace(
                s,
                first=self._map_segments(s.first),
                second=self._map_segments(s.second),
            )
            for s in prediction.splits
        ]
        return replace(
            prediction,
            target=self._restore_target(prediction.target),
            tags=self.tags,
            domains=domains,
            scores=scores,
            contacts=contacts,
            splits=tuple(splits),
            flags=self._restore_flags(prediction.flags),
            boundary_intervals=self._map_intervals(prediction, domains),
            same_domain=prediction.same_domain
            and self._map_rows(prediction.same_domain),
        )

    def _trim_overhangs(self, labels: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        """Give a short overhang to the neighbour on its own side of the linker."""
        for junction in map(int, np.flatnonzero(np.diff(self.kept) > 1) + 1):
            for (start, stop), label in find_runs(labels):
                if label == UNASSIGNED or not start < junction < stop:
                    continue
                if junction - start <= min(MAX_OVERHANG, stop - junction):
                    labels[start:junction] = labels[start - 1] if start else UNASSIGNED
                elif stop - junction <= MAX_OVERHANG:
                    is_last = stop == len(labels)
                    labels[junction:stop] = UNASSIGNED if is_last else labels[stop]
        return labels

    def _restore_target(self, untagged: Target) -> Target:
        """The original target, with the alignment that a search found, if any."""
        if self.target.alignment is not None or untagged.alignment is None:
            return self.target
        tokens = np.full((len(untagged.alignment.tokens), self.length), GAP, np.uint8)
        tokens[:, self.kept] = untagged.alignment.tokens
        tokens[0] = encode_sequence(self.target.sequence)
        return replace(self.target, alignment=Alignment(tokens))

    def _restore_flags(self, flags: Sequence[str]) -> tuple[str, ...]:
        """Whether the numbers count from 1 depends on the tags."""
        structure = self.target.structure
        positions = tuple(map(str, range(1, self.length + 1)))
        has_author_numbers = structure is not None and structure.numbering != positions
        other_flags = (flag for flag in flags if flag != "author_numbers")
        return (*["author_numbers"] * has_author_numbers, *other_flags)

    def _map_start(self, start: int) -> int:
        return int(self.kept[start] if start < len(self.kept) else self.kept[-1] + 1)

    def _map_stop(self, stop: int) -> int:
        return int(self.kept[stop - 1] + 1 if stop > 0 else self.kept[0])

    def _map_segments(self, segments: Sequence[Segment]) -> tuple[Segment, ...]:
        """Segments that touched still touch, so that the splits remain a tree."""
        return tuple(Segment(*map(self._map_start, segment)) for segment in segments)

    def _map_intervals(
        self, prediction: Prediction, domains: Domains
    ) -> dict[int, tuple[int, int]]:
        """An end that a tag created has no uncertainty."""
        untagged_intervals = prediction.boundary_intervals
        intervals = {}
        for domain in domains.segments if untagged_intervals else ():
            for start, stop in domain:
                for bound, map_bound in (
                    (start, self._map_start),
                    (stop, self._map_stop),
                ):
                    index = int(self.kept.searchsorted(bound))
                    low, high = untagged_intervals.get(index, (index, index))
                    intervals[bound] = map_bound(low), map_bound(high)
        return intervals

    def _map_rows(self, same_domain: SameDomainMap) -> SameDomainMap:
        levels, step = same_domain.levels, same_domain.step
        residues = np.arange(0, self.length, step)
        rows = np.minimum(self.kept.searchsorted(residues) // step, len(levels) - 1)
        is_kept = self.is_kept[residues]
        return SameDomainMap(
            levels[np.ix_(rows, rows)] * np.outer(is_kept, is_kept), step
        )
