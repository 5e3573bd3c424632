"""The partition of a chain into domains, and its text form, the chopping."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from string import ascii_letters
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from respre_domain.core.errors import InputError

#: The label of a residue that is in no domain.
UNASSIGNED = -1
#: The chopping of a chain that has no domain.
NO_DOMAINS = "NULL"

_NUMBER = r"\s*(-?\d{1,10}[A-Za-z]?)\s*"
_RANGE = re.compile(f"^{_NUMBER}-{_NUMBER}$", re.ASCII)


class Segment(NamedTuple):
    """The residues `sequence[start:stop]`."""

    start: int
    stop: int


def find_runs(
    labels: Int[np.ndarray, " length"] | Bool[np.ndarray, " length"],
) -> list[tuple[Segment, int]]:
    """Return each maximal run of equal values in `labels`, with that value."""
    edges = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    return [
        (Segment(start, stop), int(labels[start]))
        for start, stop in pairwise(edges)
        if start < stop
    ]


def parse_residue_number(number: str) -> int:
    """Parse the author residue number `number`, ignoring its insertion code."""
    return int(number.rstrip(ascii_letters))


@dataclass(frozen=True)
class Domains:
    """Disjoint domains of one or more segments each.

    Equal partitions compare equal: domains and segments are sorted, and adjacent
    segments of one domain are merged.

    Parameters
    ----------
    length : int
        The number of residues in the chain. Those in no segment are unassigned.
    segments : tuple of tuple of Segment
        Each domain's segments.

    Raises
    ------
    InputError
        If a segment lies outside the chain or overlaps another.
    """

    length: int
    segments: tuple[tuple[Segment, ...], ...]

    def __post_init__(self) -> None:
        domains: dict[int, list[Segment]] = {}
        previous_stop = 0
        for (start, stop), label in self._sort_segments():
            range_text = f"{start + 1}-{stop}"
            if not 0 <= start < stop <= self.length:
                raise InputError(
                    f"{range_text} is not a range of a {self.length}-residue chain"
                )
            if start < previous_stop:
                raise InputError(
                    f"the range {range_text} overlaps one that ends at {previous_stop}"
                )
            segments = domains.setdefault(label, [])
            is_adjacent = segments and segments[-1].stop == start
            segments.append(
                Segment(segments.pop().start if is_adjacent else start, stop)
            )
            previous_stop = stop
        object.__setattr__(self, "segments", tuple(map(tuple, domains.values())))

    def _sort_segments(self) -> list[tuple[Segment, int]]:
        """Return every segment in sequence order, with the index of its domain."""
        return sorted(
            (Segment(int(start), int(stop)), label)
            for label, domain in enumerate(self.segments)
            for start, stop in domain
        )

    @classmethod
    def from_labels(cls, labels: Int[np.ndarray, " length"]) -> Self:
        """Make a domain of each set of residues that have the same label.

        Parameters
        ----------
        labels : ndarray
            One for each residue. Residues with a negative label are unassigned.

        Returns
        -------
        Domains
        """
        domains: dict[int, list[Segment]] = {}
        for segment, label in find_runs(labels):
            if label >= 0:
                domains.setdefault(label, []).append(segment)
        return cls(len(labels), tuple(map(tuple, domains.values())))

    @classmethod
    def from_cuts(cls, length: int, cuts: Iterable[int] = ()) -> Self:
        """Make continuous domains that cover the chain.

        Parameters
        ----------
        length : int
            The number of residues in the chain.
        cuts : iterable of int
            For each boundary, the number of residues before it.

        Returns
        -------
        Domains
        """
        edges = sorted({0, *cuts, length})
        return cls(length, tuple((Segment(*pair),) for pair in pairwise(edges)))

    @classmethod
    def parse(
        cls, chopping: str, length: int, numbering: Sequence[str] | None = None
    ) -> Self:
        """Parse a chopping.

        Parameters
        ----------
        chopping : str
            Inclusive ranges, as in `1-56_178-350,57-177`: commas separate domains, and
            underscores segments. `NULL` means that there is no domain.
        length : int
            The number of residues in the chain.
        numbering : sequence of str, optional
            The author number of each residue. By default, 1 to `length`.

        Returns
        -------
        Domains
        """
        if chopping.strip() == NO_DOMAINS:
            return cls(length, ())

        def get_index(number: str) -> int:
            return int(number) - 1 if numbering is None else numbering.index(number)

        def parse_segment(text: str) -> Segment:
            first, last = _RANGE.findall(text)[0]
            return Segment(get_index(first), get_index(last) + 1)

        try:
            domains = (domain.split("_") for domain in chopping.split(","))
            segments = tuple(tuple(map(parse_segment, ranges)) for ranges in domains)
        except IndexError, ValueError:
            raise InputError(
                f"{chopping!r} is not a chopping of this chain, "
                "like 1-56_178-350,57-177"
            ) from None
        return cls(length, segments)

    def chopping(self, numbering: Sequence[str] | None = None) -> str:
        """Format the domains as the text that `parse` reads.

        Parameters
        ----------
        numbering : sequence of str, optional
            The author number of each residue. By default, 1 to `length`.

        Returns
        -------
        str
            Each range ascends and covers only residues of its segment. Where the
            numbering decreases or jumps, as in a fusion, a segment has several ranges.
        """
        breaks = [] if numbering is None else _find_numbering_breaks(tuple(numbering))

        def get_number(index: int) -> str:
            return str(index + 1) if numbering is None else numbering[index]

        def format_segment(segment: Segment) -> str:
            cuts = (cut for cut in breaks if segment.start < cut < segment.stop)
            ranges = pairwise([segment.start, *cuts, segment.stop])
            return "_".join(f"{get_number(a)}-{get_number(b - 1)}" for a, b in ranges)

        domains = ("_".join(map(format_segment, domain)) for domain in self.segments)
        return ",".join(domains) or NO_DOMAINS

    def labels(self) -> Int[np.ndarray, " length"]:
        """Return the index of each residue's domain, or `UNASSIGNED`."""
        labels = np.full(self.length, UNASSIGNED)
        for label, domain in enumerate(self.segments):
            for start, stop in domain:
                labels[start:stop] = label
        return labels

    def get_boundaries(self) -> list[Segment]:
        """Return the linkers between different domains, which may have length 0."""
        return [
            Segment(before.stop, after.start)
            for (before, first), (after, second) in pairwise(self._sort_segments())
            if first != second
        ]

    @property
    def discontinuous(self) -> bool:
        """Whether some domain has more than one segment."""
        return any(len(domain) > 1 for domain in self.segments)

    def __len__(self) -> int:
        return len(self.segments)

    def __str__(self) -> str:
        return self.chopping()


# The outputs of one chain write several choppings in the same numbering.
@lru_cache(maxsize=8)
def _find_numbering_breaks(numbering: tuple[str, ...]) -> list[int]:
    """Find the residues whose number decreases, or skips one used elsewhere."""
    numbers = np.fromiter(map(parse_residue_number, numbering), int, len(numbering))
    _, ranks = np.unique(numbers, return_inverse=True)
    steps = np.diff(ranks)
    return (np.flatnonzero((steps < 0) | (steps > 1)) + 1).tolist()
