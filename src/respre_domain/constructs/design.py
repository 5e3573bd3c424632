"""Ranked constructs for each domain, and for each run of domains that pack together."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from operator import add, attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from respre_domain.constructs.ends import (
    EndFeatures,
    EndFinder,
    get_secondary_structure_mask,
)
from respre_domain.constructs.packing import find_packed_runs
from respre_domain.core.domains import Segment
from respre_domain.core.limits import LOW_PLDDT
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import (
    DISORDER,
    MEMBRANE,
    SIGNAL_PEPTIDE,
    Construct,
    Interface,
    get_track_segments,
)
from respre_domain.core.target import ATOMS

#: The confidence model's weights, which `scripts/measure_constructs.py fit` writes.
WEIGHTS_PATH = Path(__file__).with_name("confidence.json")

#: A domain of lower confidence is doubtful, and is in no construct by default.
MIN_DOMAIN_CONFIDENCE = 0.2
#: No construct is proposed for fewer residues.
MIN_CONSTRUCT_LENGTH = 20
#: The maximum number of constructs for one domain or run.
MAX_CONSTRUCTS_PER_RUN = 6
#: The recommended constructs are each the best for their domains, with at least this
#: confidence. A protein has at most this many.
MIN_RECOMMENDED_CONFIDENCE, MAX_RECOMMENDED_COUNT = 0.2, 5
#: A disordered or membrane region within this many residues of an end is a tail.
MAX_TAIL_DISTANCE = 5
#: Tails are not removed if less than this fraction of the domain would remain.
MIN_CORE_FRACTION = 0.3
#: Each end moves inward by at most this fraction of what remains.
MAX_INWARD_FRACTION = 0.3
#: Consecutive Cα that are further apart, in Å, have unresolved residues between them.
MAX_BONDED_DISTANCE = 4.5

#: A construct's notes, besides `DISORDER` and `MEMBRANE`.
INSERT, CUT_ELEMENT = "insert", "cut_element"
MISSING_RESIDUES = "missing_residues"
#: A construct with either of these is not recommended.
LOW_PLDDT_NOTE, FRAGMENT_END = "low_plddt", "fragment_end"


class RunFeatures(NamedTuple):
    """The inputs of the confidence model that describe a construct's domains."""

    intercept: float
    #: The logit of the lowest confidence among the domains.
    domain_logit: float
    log_domain_count: float
    log_length: float
    #: The number of domains outside the run that pack against it, up to 2.
    packed_neighbours: float
    #: 1 if the run holds all of the chain's domains.
    has_all_domains: float
    has_insert: float
    #: 1 if membrane segments remain after the tails are removed.
    has_membrane: float


#: Both ends share their weights, so an end feature is the sum over the two.
FEATURE_NAMES = (*RunFeatures._fields, *EndFeatures._fields)


class Candidate(NamedTuple):
    """A construct before it is scored."""

    domains: tuple[int, ...]
    segment: Segment
    #: In the order of `FEATURE_NAMES`.
    features: tuple[float, ...]


def design_constructs(
    result: ChainResult,
    min_domain_confidence: float = MIN_DOMAIN_CONFIDENCE,
    interfaces: Sequence[Interface] | None = None,
    weights: Mapping[str, float] | None = None,
) -> list[Construct]:
    """Propose contiguous segments of a chain to express.

    Ends omit tags, the signal peptide, disordered tails and a single membrane anchor,
    avoid helices and strands, and span a boundary's interval. A discontinuous domain
    includes everything that is inserted in it.

    Parameters
    ----------
    result
        The chain's prediction.
    min_domain_confidence
        No construct is proposed for a domain of lower confidence.
    interfaces
        The structure's interfaces, if they are already computed.
    weights
        The confidence model's, by `FEATURE_NAMES`. By default the shipped ones.

    Returns
    -------
    list of Construct
        By decreasing confidence, with up to six for each domain or run of domains.
    """
    designer = ConstructDesigner(result)
    coefficients = [(weights or _load_weights())[name] for name in FEATURE_NAMES]
    scored = [
        (math.sumprod(coefficients, candidate.features), candidate)
        for candidate in designer.list_candidates(min_domain_confidence, interfaces)
    ]
    scored.sort(key=lambda pair: -pair[0])
    constructs: dict[Segment, Construct] = {}
    ranks: Counter[tuple[int, ...]] = Counter()
    recommended_count = 0
    for logit, candidate in scored:
        domains, segment, _ = candidate
        if ranks[domains] == MAX_CONSTRUCTS_PER_RUN or segment in constructs:
            continue
        ranks[domains] += 1
        probability = 1 / (1 + math.exp(-logit))
        notes = designer.list_notes(candidate)
        recommended = (
            ranks[domains] == 1
            and probability >= MIN_RECOMMENDED_CONFIDENCE
            and recommended_count < MAX_RECOMMENDED_COUNT
            and not {LOW_PLDDT_NOTE, FRAGMENT_END} & set(notes)
        )
        recommended_count += recommended
        confidence = round(probability, 4) if result.domain_confidences else None
        filled_sequence = None
        if MISSING_RESIDUES in notes:
            filled_sequence = result.target.get_full_sequence(*segment) or ""
        constructs[segment] = Construct(
            *(domains, ranks[domains], *segment),
            *(confidence, recommended, notes, filled_sequence),
        )
    return list(constructs.values())


@cache
def _load_weights() -> dict[str, float]:
    return json.loads(WEIGHTS_PATH.read_text(encoding="utf-8"))["weights"]


class ConstructDesigner:
    """The candidates and notes of the chain whose prediction is `result`."""

    def __init__(self, result: ChainResult) -> None:
        self.result, self.length = result, result.domains.length
        self.track_segments = get_track_segments(result)
        self.labels = result.domains.labels()
        self.tags = [Segment(start, stop) for start, stop, _ in result.tags]
        is_cleaved = self._make_mask(self.tags + self.track_segments[SIGNAL_PEPTIDE])
        self.barriers = self.track_segments[MEMBRANE] + self.track_segments[DISORDER]
        is_excluded = is_cleaved | self._make_mask(self.barriers)
        self.start_finder = EndFinder(
            is_excluded,
            is_cleaved,
            get_secondary_structure_mask(result) & ~is_excluded,
            result.scores.get("in_domain", (self.labels >= 0).astype(float)),
        )
        self.stop_finder = self.start_finder.reverse()
        self.gaps = self._find_gaps()

    def list_candidates(
        self,
        min_domain_confidence: float,
        interfaces: Sequence[Interface] | None = None,
    ) -> Iterator[Candidate]:
        """Yield every candidate; `design_constructs` explains the parameters."""
        domains = self.result.domains
        confidences = self.result.domain_confidences or (0.5,) * len(domains)
        packed_runs = find_packed_runs(self.result, self.barriers, interfaces)
        packed_pairs = {(run[0], run[-1]) for run in packed_runs if len(run) == 2}
        # A run that adds only a domain's insert has the same span as that domain.
        runs: dict[Segment, range] = {}
        for run in [range(i, i + 1) for i in range(len(domains))] + packed_runs:
            segments = [segment for index in run for segment in domains.segments[index]]
            span = Segment(min(segments).start, max(segments).stop)
            confidence = min(confidences[index] for index in run)
            has_tag = len(run) > 1 and _find_overlapping(self.tags, span)
            if confidence >= min_domain_confidence and not has_tag:
                runs.setdefault(span, run)

        all_segments = [segment for domain in domains.segments for segment in domain]
        full_span = all_segments and (min(all_segments).start, max(all_segments).stop)
        for span, run in runs.items():
            core = self._remove_tails(span)
            if core.stop - core.start < MIN_CONSTRUCT_LENGTH:
                continue
            confidence = min(max(min(confidences[index] for index in run), 0.01), 0.99)
            adjacent_pairs = {(run[0] - 1, run[0]), (run[-1], run[-1] + 1)}
            features = RunFeatures(
                intercept=1.0,
                domain_logit=math.log(confidence / (1 - confidence)),
                log_domain_count=math.log(len(run)),
                log_length=math.log((core.stop - core.start) / 200),
                packed_neighbours=len(adjacent_pairs & packed_pairs),
                has_all_domains=float(span == full_span),
                has_insert=float(self._has_insert(span, run)),
                has_membrane=float(
                    bool(_find_overlapping(self.track_segments[MEMBRANE], core))
                ),
            )
            numbers = tuple(index + 1 for index in run)
            for segment, end_features in self._combine_ends(span, core):
                yield Candidate(numbers, segment, (*features, *end_features))

    def list_notes(self, candidate: Candidate) -> tuple[str, ...]:
        """Return what a user should check before ordering `candidate`."""
        numbers, (start, stop), values = candidate
        features = dict(zip(FEATURE_NAMES, values, strict=True))
        structure, segments = self.result.target.structure, self.result.domains.segments
        fragment = structure.fragment if structure else None
        plddt = structure.plddt if structure else None
        notes = {
            INSERT: features["has_insert"],
            DISORDER: _find_overlapping(
                self.track_segments[DISORDER], candidate.segment
            ),
            MEMBRANE: _find_overlapping(
                self.track_segments[MEMBRANE], candidate.segment
            ),
            CUT_ELEMENT: features["splits_element"],
            MISSING_RESIDUES: any(start < gap < stop for gap in self.gaps),
            LOW_PLDDT_NOTE: plddt is not None and plddt[start:stop].mean() < LOW_PLDDT,
            FRAGMENT_END: fragment
            and any(
                fragment.cuts_domain(segments[n - 1], self.length) for n in numbers
            ),
        }
        return tuple(note for note, applies in notes.items() if applies)

    def _combine_ends(
        self, span: Segment, core: Segment
    ) -> Iterator[tuple[Segment, tuple[float, ...]]]:
        """Each start with each stop, and the sums of their features."""
        length, intervals = self.length, self.result.boundary_intervals
        start, stop = core
        max_inward = int(MAX_INWARD_FRACTION * (stop - start))
        interval = intervals.get(span.start, (start, start))
        starts = self.start_finder.list_ends(start, interval, start + max_inward)
        low, high = intervals.get(span.stop, (stop, stop))
        stops = self.stop_finder.list_ends(
            length - stop, (length - high, length - low), length - stop + max_inward
        )
        for first, last in product(starts, stops):
            segment = Segment(int(first.offset), int(length - last.offset))
            yield segment, tuple(map(add, first.features, last.features, strict=True))

    def _remove_tails(self, span: Segment) -> Segment:
        """Remove the signal peptide, disordered tails and a membrane anchor."""
        signal_peptides = self.track_segments[SIGNAL_PEPTIDE]
        signal_stop = max(map(attrgetter("stop"), signal_peptides), default=0)
        mature = Segment(max(span.start, signal_stop), span.stop)
        tails = _find_overlapping(self.track_segments[DISORDER], mature)
        # Several membrane segments are the domain itself, and one is its anchor.
        if (
            len(anchors := _find_overlapping(self.track_segments[MEMBRANE], mature))
            == 1
        ):
            tails = sorted(tails + anchors)
        start, stop = mature
        for tail in tails:
            if tail.start <= start + MAX_TAIL_DISTANCE:
                start = tail.stop
        for tail in reversed(tails):
            if tail.stop >= stop - MAX_TAIL_DISTANCE:
                stop = tail.start
        is_enough = stop - start >= MIN_CORE_FRACTION * (mature.stop - mature.start)
        return Segment(start, stop) if is_enough else mature

    def _has_insert(self, span: Segment, run: range) -> bool:
        if len(run) == 1:
            return len(self.result.domains.segments[run[0]]) > 1
        labels = self.labels[slice(*span)]
        return bool((((labels >= 0) & (labels < run[0])) | (labels > run[-1])).any())

    def _find_gaps(self) -> list[int]:
        """The indices of the residues that follow unresolved ones."""
        if (structure := self.result.target.structure) is None:
            return []
        steps = np.diff(structure.coordinates[:, ATOMS.index("CA")], axis=0)
        is_break = np.linalg.norm(steps, axis=1) > MAX_BONDED_DISTANCE
        declared = [index for index, _ in structure.unresolved or ()]
        return [*(np.flatnonzero(is_break) + 1).tolist(), *declared]

    def _make_mask(self, segments: Sequence[Segment]) -> Bool[np.ndarray, " _"]:
        mask = np.zeros(self.length, bool)
        for start, stop in segments:
            mask[start:stop] = True
        return mask


def _find_overlapping(segments: Sequence[Segment], span: Segment) -> list[Segment]:
    return [s for s in segments if s.start < span.stop and span.start < s.stop]
