"""The runs of consecutive domains that pack together, and so share a construct."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from jaxtyping import Int

from respre_domain.core.domains import Domains, Segment
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import Interface
from respre_domain.features.interfaces import find_interfaces
from respre_domain.features.neighbours import MIN_PACKING_SEPARATION

#: Two domains pack if they have this many contacts, unless the PAE is not confident.
MIN_PACKING_CONTACTS = 8
#: Without coordinates, they pack if this many pairs of their Cα are neighbours.
MIN_NEIGHBOUR_PAIRS = 20
#: Without neighbours either, they pack if their linker has at most this many residues.
MAX_PACKED_LINKER_LENGTH = 5


def find_packed_runs(
    result: ChainResult,
    barriers: Sequence[Segment] = (),
    interfaces: Sequence[Interface] | None = None,
) -> list[range]:
    """Find the runs of domains that may need each other to fold.

    Parameters
    ----------
    result
        The chain's prediction. Its structure's interfaces decide, or else its
        neighbours, or else the lengths of its linkers.
    barriers
        Segments, such as membrane helices, across which a short linker joins nothing.
    interfaces
        The structure's interfaces, if they are already computed.

    Returns
    -------
    list of range
        The domain indices from the first to the last of each pair that packs, and of
        each maximal series of overlapping pairs.
    """
    target = result.target
    if target.structure:
        pairs = {
            (interface.domain_1 - 1, interface.domain_2 - 1)
            for interface in (
                find_interfaces([result]) if interfaces is None else interfaces
            )
            if interface.chain_id_1 == interface.chain_id_2 == target.id
            and interface.contacts >= MIN_PACKING_CONTACTS
            and interface.confident is not False
        }
    elif target.neighbours is not None:
        pairs = _find_neighbouring_pairs(result.domains, target.neighbours.astype(int))
    else:
        pairs = _find_closely_linked_pairs(result.domains, barriers)
    series: list[tuple[int, int]] = []
    for first, last in sorted(pairs):
        if series and first <= series[-1][1]:
            series[-1] = series[-1][0], max(last, series[-1][1])
        else:
            series.append((first, last))
    return [range(first, last + 1) for first, last in sorted({*pairs, *series})]


def _find_neighbouring_pairs(
    domains: Domains, neighbours: Int[np.ndarray, "pairs 2"]
) -> set[tuple[int, int]]:
    is_apart = neighbours[:, 1] - neighbours[:, 0] >= MIN_PACKING_SEPARATION
    labels = np.sort(domains.labels()[neighbours[is_apart]], axis=1)
    between = labels[(labels[:, 0] >= 0) & (labels[:, 0] != labels[:, 1])]
    counts = Counter((first, last) for first, last in between.tolist())
    return {pair for pair, count in counts.items() if count >= MIN_NEIGHBOUR_PAIRS}


def _find_closely_linked_pairs(
    domains: Domains, barriers: Sequence[Segment]
) -> set[tuple[int, int]]:
    segments = sorted(
        (segment, index)
        for index, domain in enumerate(domains.segments)
        for segment in domain
    )
    return {
        (min(left_index, right_index), max(left_index, right_index))
        for (left, left_index), (right, right_index) in pairwise(segments)
        if left_index != right_index
        and right.start - left.stop <= MAX_PACKED_LINKER_LENGTH
        and not any(a < right.start and left.stop < b for a, b in barriers)
    }
