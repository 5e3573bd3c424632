"""A query's alignment to a template, and the template's domains mapped through it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from respre_domain.core.prediction import TemplateSupport
from respre_domain.homology.library import Template

#: The minimum score of a confident hit, by threader. The first two are −log₁₀ E. The
#: third is reached by 98% of the embedding hits whose family HMMER confirms.
CUTOFFS = {"sequence": 3.0, "profile": 3.0, "embedding": 16.0}

#: The label of a query residue that the alignment does not cover.
NOT_COVERED = -2
#: A longer insertion in the query may be a domain that the template lacks.
MAX_SHORT_INSERTION = 40
#: A template terminus within this many residues of a query terminus is no boundary.
END_MARGIN = 20
#: The distance from a boundary, in residues, at which the DBD score falls to zero.
DBD_TOLERANCE = 8
#: The number of confident templates that are reported regardless of their coverage.
MIN_REPORTED_TEMPLATES = 3


@dataclass(frozen=True, eq=False)
class Hit:
    """A local alignment of the query to one template, by one threader."""

    template: Template
    threader: str
    score: float
    #: Aligned 0-based (query, template) indices, both increasing.
    pairs: Int[np.ndarray, "pairs 2"]
    #: The fraction of the pairs whose residues are identical.
    identity: float

    @property
    def significance(self) -> float:
        """The score divided by its threader's cutoff."""
        return self.score / CUTOFFS[self.threader]

    @property
    def confident(self) -> bool:
        """Whether the score is at least its threader's cutoff."""
        return self.significance >= 1

    @property
    def identical_pairs(self) -> int:
        """The number of aligned pairs with identical residues."""
        return round(self.identity * len(self.pairs))

    def clip_significance(self, minimum: float, maximum: float) -> float:
        """Return the significance, clipped to the range `minimum` to `maximum`."""
        return min(max(self.significance, minimum), maximum)

    def compute_chain_identity(self, length: int) -> float:
        """Return the sequence identity over at least half of the shorter chain.

        Over the aligned pairs alone, every short match would have a high identity.

        Parameters
        ----------
        length : int
            The query's length.
        """
        shorter_length = min(length, len(self.template.sequence))
        return self.identical_pairs / max(len(self.pairs), shorter_length / 2)

    def extend_pairs(
        self, length: int, extension: int
    ) -> Int[np.ndarray, "extended 2"]:
        """Return `pairs`, extended without gaps at both ends of the alignment.

        Parameters
        ----------
        length : int
            The query's length.
        extension : int
            Each end of the alignment is extended by up to this many residues.
        """
        first, last = self.pairs[0], self.pairs[-1]
        query_remaining = length - 1 - last[0]
        template_remaining = len(self.template.sequence) - 1 - last[1]
        steps_before = np.arange(-min(extension, *first), 0)
        steps_after = np.arange(
            1, min(extension, query_remaining, template_remaining) + 1
        )
        before = first + steps_before[:, None]
        after = last + steps_after[:, None]
        return np.concatenate([before, self.pairs, after])

    def map_labels(self, length: int, extension: int) -> Int[np.ndarray, " length"]:
        """Return the index of the template domain that each query residue maps to.

        It is `UNASSIGNED` in the template's linkers, and `NOT_COVERED` outside the
        alignment and in long insertions. Short insertions take the nearest label.

        Parameters
        ----------
        length : int
            The query's length.
        extension : int
            Each end of the alignment is extended by up to this many residues.
        """
        query, template = self.extend_pairs(length, extension).T
        covered = np.arange(query[0], query[-1] + 1)
        after = np.searchsorted(query, covered)
        before = np.maximum(after - 1, 0)
        after_is_nearer = query[after] - covered <= covered - query[before]
        nearest = np.where(after_is_nearer, after, before)
        is_long_gap = query[after] - query[before] > MAX_SHORT_INSERTION
        is_inserted = is_long_gap & (query[after] != covered)
        template_labels = self.template.domains.labels()[template[nearest]]
        labels = np.full(length, NOT_COVERED)
        labels[covered] = np.where(is_inserted, NOT_COVERED, template_labels)
        return labels

    def map_linkers(self, length: int, extension: int) -> list[tuple[int, int]]:
        """Return the aligned boundaries between template domains, as query spans.

        Parameters
        ----------
        length : int
            The query's length.
        extension : int
            Each end of the alignment is extended by up to this many residues.
        """
        if len(self.template.domains) == 1:
            return []
        query, template = self.extend_pairs(length, extension).T
        spans = []
        for start, stop in self.template.domains.get_boundaries():
            if template[0] < start and stop <= template[-1]:
                last_before = query[np.searchsorted(template, start) - 1]
                first_after = query[np.searchsorted(template, stop)]
                spans.append((int(last_before) + 1, int(first_after)))
        return spans

    def map_termini(self, length: int, extension: int) -> list[tuple[int, int]]:
        """Return the template termini that map inside the query, as empty spans.

        Parameters
        ----------
        length : int
            The query's length.
        extension : int
            Each end of the alignment is extended by up to this many residues.
        """
        query, template = self.extend_pairs(length, extension).T
        cuts = []
        if template[0] == 0:
            cuts.append(int(query[0]))
        if template[-1] == len(self.template.sequence) - 1:
            cuts.append(int(query[-1]) + 1)
        return [(cut, cut) for cut in cuts if END_MARGIN < cut < length - END_MARGIN]


def compute_boundary_closeness(
    spans: Sequence[tuple[int, int]], length: int
) -> Float[np.ndarray, " length"]:
    """Return the DBD score of a cut at each residue.

    The score is 1 at a boundary and falls linearly to 0 at `DBD_TOLERANCE` residues.

    Parameters
    ----------
    spans : sequence of (int, int)
        Spans whose midpoints are the boundaries.
    length : int
        The chain's length.
    """
    midpoints = np.array(spans, dtype=float).reshape(-1, 2).mean(1)
    distances = np.abs(np.arange(length)[:, None] - midpoints)
    return 1 - distances.min(1, initial=DBD_TOLERANCE) / DBD_TOLERANCE


def select_supporting_templates(
    hits: Sequence[Hit], length: int
) -> tuple[TemplateSupport, ...]:
    """Return the top confident templates, and each later one that covers a new region.

    Parameters
    ----------
    hits : sequence of Hit
        The query's hits, in any order.
    length : int
        The query's length.
    """
    reported: dict[str, TemplateSupport] = {}
    covered = np.zeros(length, dtype=bool)
    for hit in sorted(hits, key=lambda hit: -hit.significance):
        name, query = hit.template.id, hit.pairs[:, 0]
        if not hit.confident or name in reported:
            continue
        if len(reported) < MIN_REPORTED_TEMPLATES or covered[query].mean() < 0.5:
            coverage = len(query) / length
            reported[name] = TemplateSupport(name, hit.threader, hit.identity, coverage)
            covered[query[0] : query[-1]] = True
    return tuple(reported.values())
