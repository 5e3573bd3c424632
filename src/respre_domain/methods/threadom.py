"""ThreaDom: boundaries at the valleys of a conservation score over template hits."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from respre_domain.core.domains import Domains, find_runs
from respre_domain.core.target import Target
from respre_domain.homology.hits import (
    CUTOFFS,
    Hit,
    compute_boundary_closeness,
    select_supporting_templates,
)
from respre_domain.methods.discontinuity import (
    CONSISTENT_WITHIN,
    THREADOM_MIN_DOMAIN_LENGTH,
    join_discontinuous_segments,
)
from respre_domain.methods.result import MethodResult, get_domain_count_features
from respre_domain.methods.spec import MethodSpec

#: The window of the score's moving average, in residues.
_SMOOTHING_WINDOW = 19
#: The weight of a linker that a program assigned, relative to a curated linker.
_COMPUTED_LINKER_WEIGHT = 0.8
#: The weight of a template terminus in placing a cut, relative to a linker.
_TERMINUS_WEIGHT = 0.1
#: The minimum distance from a moved cut to the next cut or to a terminus.
_CUT_CLEARANCE = 20
_SIGNIFICANCE_BOUNDS = (0.05, 10)
_TYPICAL_LENGTH = 250


class Difficulty(StrEnum):
    """The paper's classes of target."""

    EASY = "easy"
    MEDIUM = "medium"
    HARD = "hard"


@dataclass(frozen=True)
class ThreaDomSettings:
    """The defaults are Table 1's for Easy targets."""

    good_weight: float = 2.0  # w1
    bad_weight: float = 0.6  # w2
    terminal_weight: float = 0.8  # w3
    internal_weight: float = 0.1  # w4
    shift: int = 12  # d
    shortest_gap: int = 15  # l
    templates: int = 50  # T
    cutoff: float = 0.6  # Sc
    #: The target is discontinuous if over this fraction of its templates is.
    discontinuous_share: float = 0.3
    # LOMETS aligns whole chains and the threaders here align locally, so the paper has
    # none of the next four.
    #: The number of residues by which each end of an alignment is extended.
    reach: int = 0
    #: The relative weight of an alignment end that is not a template terminus.
    partial_end: float = 1.0
    #: A template's weight is its significance to this power.
    significance_power: float = 0.0
    #: The maximum distance that a cut moves towards the templates' boundaries.
    snap: int = 0


_PAPER_MEDIUM_AND_HARD = replace(
    ThreaDomSettings(),
    bad_weight=0.5,
    terminal_weight=1.4,
    internal_weight=0.5,
    shift=10,
    cutoff=0.76,
)


@dataclass(frozen=True)
class SettingsByDifficulty:
    """The settings for each class of target. The defaults are Table 1's."""

    easy: ThreaDomSettings = ThreaDomSettings()
    medium: ThreaDomSettings = _PAPER_MEDIUM_AND_HARD
    hard: ThreaDomSettings = _PAPER_MEDIUM_AND_HARD

    def select_for_hits(self, hits: Sequence[Hit]) -> ThreaDomSettings:
        """Return the settings for the difficulty class of a target with `hits`."""
        return getattr(self, classify_difficulty(hits))


class ThreaDomInput(NamedTuple):
    """A chain and its template hits, the most significant first."""

    target: Target
    hits: list[Hit]


def classify_difficulty(hits: Sequence[Hit]) -> Difficulty:
    """Return Easy if every threader has a confident hit, Hard if none, else Medium.

    Parameters
    ----------
    hits : sequence of Hit
        The query's hits, the most significant first.
    """
    confident = {hit.threader for hit in hits if hit.confident}
    if len(confident) == len(CUTOFFS):
        return Difficulty.EASY
    return Difficulty.MEDIUM if confident else Difficulty.HARD


def _select_top_templates(
    hits: Sequence[Hit], settings: ThreaDomSettings
) -> list[tuple[Hit, float]]:
    """Return the top T hits, interleaved by threader, with weights that sum to 1."""
    hit_counts: Counter[str] = Counter()

    def get_rank(hit: Hit) -> tuple[bool, int]:
        hit_counts[hit.threader] += 1
        return not hit.confident, hit_counts[hit.threader]

    top = sorted(hits, key=get_rank)[: settings.templates]
    significances = [hit.clip_significance(*_SIGNIFICANCE_BOUNDS) for hit in top]
    weights = np.array(significances) ** settings.significance_power
    return list(zip(top, weights / weights.sum(), strict=True))


def _mask_spans(
    spans: Sequence[tuple[float, float]], margin: int, length: int
) -> Bool[np.ndarray, " length"]:
    mask = np.zeros(length, dtype=bool)
    for start, stop in spans:
        mask[max(int(start) - margin, 0) : int(stop) + margin] = True
    return mask


def _list_penalties(
    hit: Hit, length: int, settings: ThreaDomSettings
) -> list[tuple[Sequence[tuple[float, float]], float]]:
    """Return the groups of spans where a hit lowers the score, with their weights."""
    query, template = hit.extend_pairs(length, settings.reach).T
    quality = settings.good_weight if hit.confident else settings.bad_weight
    if not hit.template.curated:
        quality *= _COMPUTED_LINKER_WEIGHT
    penalties: list = [(hit.map_linkers(length, settings.reach), quality)]

    first = query[0], template[0] == 0
    last = query[-1] + 1, template[-1] == len(hit.template.sequence) - 1
    for end, ends_template in (first, last):
        if settings.shift < end < length - settings.shift:
            discount = 1 if ends_template else settings.partial_end
            penalties.append(([(end, end)], settings.terminal_weight * discount))

    gaps = np.flatnonzero(np.diff(query) - 1 > settings.shortest_gap)
    midpoints = (query[gaps] + query[gaps + 1] + 1) / 2
    penalties.append(
        ([(index, index) for index in midpoints], settings.internal_weight)
    )
    return penalties


def compute_conservation(
    hits: Sequence[Hit], length: int, settings: ThreaDomSettings
) -> Float[np.ndarray, " length"]:
    """Return the smoothed domain conservation score (equation 10) of each residue.

    Parameters
    ----------
    hits : sequence of Hit
        The query's hits, the most significant first.
    length : int
        The query's length.
    settings : ThreaDomSettings
        The weights of the score's terms.
    """
    from scipy.ndimage import uniform_filter1d

    penalty = np.zeros(length)
    for hit, hit_weight in _select_top_templates(hits, settings):
        for spans, weight in _list_penalties(hit, length, settings):
            if spans:
                penalty[_mask_spans(spans, settings.shift, length)] += (
                    hit_weight * weight
                )
    return uniform_filter1d(
        np.maximum(1 - penalty, 0), _SMOOTHING_WINDOW, mode="nearest"
    )


def find_valley_cuts(score: Float[np.ndarray, " length"], cutoff: float) -> list[int]:
    """Return the midpoints of the score's valleys, as cuts.

    Valleys near a terminus are dropped, and close ones are averaged by their depth.

    Parameters
    ----------
    score : ndarray
        From `compute_conservation`.
    cutoff : float
        Residues that score below it are in a valley.
    """
    midpoints, depths = [], []
    for (start, stop), is_valley in find_runs(score < cutoff):
        midpoint = (start + stop) / 2
        if (
            is_valley
            and THREADOM_MIN_DOMAIN_LENGTH
            <= midpoint
            <= len(score) - THREADOM_MIN_DOMAIN_LENGTH
        ):
            midpoints.append(midpoint)
            depths.append(cutoff - score[start:stop].min())
    while len(midpoints) > 1 and np.diff(midpoints).min() < THREADOM_MIN_DOMAIN_LENGTH:
        first = int(np.diff(midpoints).argmin())
        pair = slice(first, first + 2)
        midpoints[pair] = [np.average(midpoints[pair], weights=depths[pair])]
        depths[pair] = [max(depths[pair])]
    return [round(midpoint) for midpoint in midpoints]


def snap_cuts(
    cuts: list[int], hits: Sequence[Hit], length: int, max_shift: int
) -> list[int]:
    """Move each cut to the nearby residue that the templates' boundaries favour.

    Parameters
    ----------
    cuts : list of int
        The cuts, in increasing order.
    hits : sequence of Hit
        The query's hits.
    length : int
        The query's length.
    max_shift : int
        The maximum distance that a cut moves.
    """
    if not cuts or not max_shift:
        return cuts
    votes = np.zeros(length)
    for hit in hits:
        linker_scores = compute_boundary_closeness(
            hit.map_linkers(length, CONSISTENT_WITHIN), length
        )
        terminus_scores = compute_boundary_closeness(
            hit.map_termini(length, CONSISTENT_WITHIN), length
        )
        weight = hit.clip_significance(*_SIGNIFICANCE_BOUNDS) ** 2
        votes += weight * (linker_scores + _TERMINUS_WEIGHT * terminus_scores)

    moved = [0]
    for cut, following in pairwise([*cuts, length]):
        min_cut = max(cut - max_shift, moved[-1] + _CUT_CLEARANCE)
        max_cut = min(cut + max_shift, following - _CUT_CLEARANCE)
        nearby = votes[min_cut : max_cut + 1]
        moved.append(min_cut + int(nearby.argmax()) if nearby.any() else cut)
    return moved[1:]


def compute_template_features(
    hits: Sequence[Hit], domains: Domains
) -> dict[str, float]:
    """Return the inputs of a template method's confidence model.

    Parameters
    ----------
    hits : sequence of Hit
        The query's hits, the most significant first.
    domains : Domains
        The predicted domains.
    """
    support = [hit.significance * len(hit.pairs) / domains.length for hit in hits]
    return {
        "log_best_template": math.log1p(max([0, *support])),
        "log_length": math.log(domains.length / _TYPICAL_LENGTH),
        **get_domain_count_features(len(domains)),
    }


def predict_with_threadom(
    evidence: ThreaDomInput, settings_by_difficulty: SettingsByDifficulty
) -> MethodResult:
    """Cut a chain where its templates have linkers, end, or have long gaps.

    Parameters
    ----------
    evidence : ThreaDomInput
        The chain and its template hits.
    settings_by_difficulty : SettingsByDifficulty
        The parameters for Easy, Medium and Hard targets.

    Returns
    -------
    MethodResult
        The domains, with each residue's `compute_conservation` score.

    Notes
    -----
    Three local threaders stand in for LOMETS, and the paper's equations 3 to 12 are
    inferred from its prose.

    References
    ----------
    ThreaDom. doi:10.1093/bioinformatics/btt209
    """
    hits, length = evidence.hits, len(evidence.target.sequence)
    settings = settings_by_difficulty.select_for_hits(hits)
    score = compute_conservation(hits, length, settings)
    cuts = snap_cuts(
        find_valley_cuts(score, settings.cutoff), hits, length, settings.snap
    )
    top = _select_top_templates(hits, settings)
    domains = join_discontinuous_segments(
        cuts, top, length, settings.reach, settings.discontinuous_share
    )
    return MethodResult(
        domains,
        compute_template_features(hits, domains),
        scores={"conservation": score.astype(np.float32)},
        templates=select_supporting_templates([hit for hit, _ in top], length),
    )


METHOD = MethodSpec(
    predict_with_threadom,
    ThreaDomInput,
    SettingsByDifficulty,
    paper_settings=SettingsByDifficulty(),
)
