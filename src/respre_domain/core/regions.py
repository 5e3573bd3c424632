"""The parts of a chain that results describe: regions, interfaces and constructs.

Their fields are plain values, since a result directory stores them as JSON arrays. A
new field goes last and has a default, so that older directories still open.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from respre_domain.core import tracks
from respre_domain.core.domains import Domains, Segment
from respre_domain.core.limits import LOW_PLDDT
from respre_domain.core.prediction import ChainResult

DOMAIN = "domain"
#: Unassigned residues between two different domains.
LINKER = "linker"
#: Other unassigned residues: a terminus, a loop left out of a domain, or a whole chain.
UNASSIGNED = "unassigned"
#: The three types above partition a chain. These four overlap them, but not each other.
SIGNAL_PEPTIDE, MEMBRANE, DISORDER = tracks.TRACKS
TAG = "tag"

#: The family of a domain that was searched and matches none. No profile has this name,
#: since HMMER's names have no spaces.
NO_FAMILY = "no known family"
#: The note of a domain that continues beyond an AlphaFold DB fragment.
CUT_BY_FRAGMENT = "cut by the fragment's end"


class Region(NamedTuple):
    """A domain, or another part of a chain: one row of `regions.tsv`."""

    kind: str
    #: The bounds of Python slices of the sequence.
    segments: Sequence[Sequence[int]]
    #: In a structure's author numbers.
    chopping: str
    #: A domain's number in the chain's chopping, from 1.
    number: int | None = None
    mean_plddt: float | None = None
    #: The probability that a domain matches a true one.
    confidence: float | None = None
    #: For each of a domain's `bounds`, the lowest and highest value of its 80%
    #: interval. Empty if they are not known.
    intervals: Sequence[Sequence[int]] = ()
    #: A domain's families, comma-separated, or `NO_FAMILY`. None if not searched.
    family: str | None = None
    #: A tag's name, or `CUT_BY_FRAGMENT`.
    note: str | None = None
    #: The mean predicted aligned error over all pairs of a domain's residues, in Å.
    mean_pae: float | None = None
    #: TED's measures of a domain. None without the atoms that they need.
    helix_count: int | None = None
    strand_count: int | None = None
    packing_density: float | None = None
    normed_radius_of_gyration: float | None = None

    @property
    def bounds(self) -> list[int]:
        """The start and the stop of each segment in turn."""
        return [bound for segment in self.segments for bound in segment]

    @property
    def length(self) -> int:
        """The number of residues."""
        return sum(stop - start for start, stop in self.segments)


class Interface(NamedTuple):
    """Two domains in contact: one row of `interfaces.tsv`."""

    chain_id_1: str
    domain_1: int
    chopping_1: str
    chain_id_2: str
    domain_2: int
    chopping_2: str
    #: The number of residue pairs in contact.
    contacts: int
    #: Over all pairs of a residue in each domain, in both directions, in Å.
    mean_pae: float | None
    #: Whether `mean_pae` is low, and neither pLDDT is. None without a PAE.
    confident: bool | None


class Construct(NamedTuple):
    """A proposal to express `sequence[start:stop]`."""

    #: The numbers, from 1, of the domains that it contains.
    domains: Sequence[int]
    #: Its rank among the constructs for the same domains, from 1.
    domain_rank: int
    start: int
    stop: int
    #: The probability that a solved construct of this part of the protein has both ends
    #: within ten residues of these. None if the domains have no confidence.
    confidence: float | None
    recommended: bool
    #: Any of `insert`, `disorder`, `membrane`, `cut_element`, `missing_residues`,
    #: `low_plddt` and `fragment_end`.
    notes: Sequence[str]
    #: Replaces the slice of the chain's sequence where that lacks unresolved residues.
    #: Empty if they are unknown.
    filled_sequence: str | None = None


def partition_chain(
    domains: Domains, numbering: Sequence[str] | None = None
) -> list[Region]:
    """Divide a chain into domains, linkers and unassigned regions.

    Parameters
    ----------
    domains
        The chain's domains.
    numbering
        A structure's author numbers. Without them, residues count from 1.

    Returns
    -------
    list of Region
        In the order of their first residues. Each residue is in exactly one.
    """
    choppings = domains.chopping(numbering).split(",")
    regions = [
        Region(DOMAIN, segments, choppings[index], index + 1)
        for index, segments in enumerate(domains.segments)
    ]
    assigned = sorted(segment for domain in domains.segments for segment in domain)
    linkers = set(domains.get_boundaries())
    padded = [(0, 0), *assigned, (domains.length, domains.length)]
    gaps = [
        Region(LINKER if (start, stop) in linkers else UNASSIGNED, [(start, stop)], "")
        for (_, start), (stop, _) in pairwise(padded)
        if start < stop
    ]
    regions += _add_choppings(gaps, domains.length, numbering)
    return sorted(regions, key=lambda region: region.segments[0][0])


def list_regions(result: ChainResult) -> list[Region]:
    """List a chain's regions, without the measures of their structure.

    Parameters
    ----------
    result
        The chain's prediction.

    Returns
    -------
    list of Region
        Those of `partition_chain`, and the tags, signal peptide, membrane segments and
        disordered regions, in the order of their first residues.
    """
    structure = result.target.structure
    numbering = structure.numbering if structure else None
    regions = [
        _describe_domain(region, result) if region.kind == DOMAIN else region
        for region in partition_chain(result.domains, numbering)
    ]
    tag_regions = [Region(TAG, [tag[:2]], "", note=tag.name) for tag in result.tags]
    track_regions = [
        Region(region_type, [segment], "")
        for region_type, segments in get_track_segments(result).items()
        for segment in segments
    ]
    for overlays in (tag_regions, track_regions):
        regions += _add_choppings(overlays, result.domains.length, numbering)
    if structure and (plddt := structure.plddt) is not None:
        regions = [
            region._replace(mean_plddt=_compute_mean(plddt, region.segments))
            for region in regions
        ]
    return sorted(regions, key=lambda region: region.segments[0][0])


def get_track_segments(result: ChainResult) -> dict[str, list[Segment]]:
    """Find the signal peptide, the membrane segments and the disordered regions.

    Parameters
    ----------
    result
        The chain's prediction. Without a disorder track, a predicted structure's
        unassigned residues of low pLDDT count as disordered.

    Returns
    -------
    dict
        The segments by region type.
    """
    scores, structure = result.scores, result.target.structure
    disordered = tracks.find_disordered_regions(scores)
    if DISORDER not in scores and structure and structure.plddt is not None:
        is_disordered = (result.domains.labels() < 0) & (structure.plddt < LOW_PLDDT)
        for start, stop, _ in result.tags:
            is_disordered[start:stop] = False
        disordered = tracks.find_long_runs(is_disordered, tracks.MIN_DISORDERED_LENGTH)
    return {
        SIGNAL_PEPTIDE: tracks.find_signal_peptides(scores),
        MEMBRANE: tracks.find_membrane_segments(scores),
        DISORDER: disordered,
    }


def get_end_intervals(
    result: ChainResult, segment: Sequence[int]
) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the 80% intervals of a segment's start and stop, clipped to the chain.

    Parameters
    ----------
    result
        A prediction that has `boundary_intervals`.
    segment
        The start and the stop of a segment of one of its domains.

    Returns
    -------
    start_interval, stop_interval : (int, int)
        The lowest and the highest value of each.
    """
    start, stop = segment
    last_index = result.domains.length - 1
    low, high = map(int, result.boundary_intervals[start])
    start_interval = min(low, last_index), min(high, last_index)
    low, high = map(int, result.boundary_intervals[stop])
    return start_interval, (max(low, 1), max(high, 1))


def _describe_domain(domain: Region, result: ChainResult) -> Region:
    """Add a domain's confidence, family, note and intervals, where they are known."""
    assert domain.number is not None
    index = domain.number - 1
    if result.domain_confidences:
        domain = domain._replace(confidence=float(result.domain_confidences[index]))
    if result.domain_families:
        names = result.domain_families[index]
        domain = domain._replace(family=",".join(names) or NO_FAMILY)
    structure = result.target.structure
    fragment = structure.fragment if structure else None
    if fragment and fragment.cuts_domain(domain.segments, result.domains.length):
        domain = domain._replace(note=CUT_BY_FRAGMENT)
    if all(bound in result.boundary_intervals for bound in domain.bounds):
        pairs = (get_end_intervals(result, segment) for segment in domain.segments)
        domain = domain._replace(intervals=[end for pair in pairs for end in pair])
    return domain


def _add_choppings(
    regions: Sequence[Region], length: int, numbering: Sequence[str] | None
) -> list[Region]:
    """Set the choppings of disjoint regions, with one pass over the numbering."""
    if not regions:
        return []
    regions = sorted(regions, key=lambda region: region.segments[0][0])
    segments = tuple((Segment(*region.segments[0]),) for region in regions)
    choppings = Domains(length, segments).chopping(numbering).split(",")
    return [
        region._replace(chopping=chopping)
        for region, chopping in zip(regions, choppings, strict=True)
    ]


def _compute_mean(
    values: Float[np.ndarray, " length"], segments: Sequence[Sequence[int]]
) -> float:
    return float(
        np.concatenate([values[start:stop] for start, stop in segments]).mean()
    )
