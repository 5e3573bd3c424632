"""The terms that template hits add to a network's logits.

One rule serves every model and method. `scripts/score_template_rule.py` measures it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from respre_domain.core.domains import UNASSIGNED
from respre_domain.core.options import EsmSize, Scheme
from respre_domain.homology.hits import (
    CUTOFFS,
    Hit,
    compute_boundary_closeness,
    select_supporting_templates,
)
from respre_domain.methods.decoder import DecoderLogits
from respre_domain.methods.evidence import Templates
from respre_domain.methods.result import MethodResult
from respre_domain.networks.cells import CELL

#: ThreaDom's paper calls a template homologous above this sequence identity.
CLOSE_IDENTITY = 0.3
#: A template that matches over this fraction of the query's residues is the same
#: chain, but for a few mutations or a tag.
SAME_CHAIN_IDENTITY = 0.9

#: The residues by which a template's alignment is extended at each end.
_EXTENSION = 20
#: A hit's significance is clipped to this range before its logarithm is taken.
_SIGNIFICANCE_BOUNDS = (0.1, 30)
#: The identity above which `high_identity` applies.
_HIGH_IDENTITY = 0.5
#: The upper bound on the logarithm of a hit's weight, which prevents overflow.
_MAX_LOG_WEIGHT = 30
#: The weight of a pair of which a template covers one cell, relative to both.
_HALF_COVERED_WEIGHT = 0.1


class TemplateSimilarity(StrEnum):
    """The similarity of a chain to its best confident hit."""

    REMOTE = "remote"
    CLOSE = "close"
    SAME_CHAIN = "same_chain"


_REMOTE, _CLOSE, _SAME_CHAIN = TemplateSimilarity
#: The factor on the templates' vote. Most libraries follow CATH, which splits more
#: finely than SCOP, so relatives count less under `scop`.
VOTE_SCALES = {
    Scheme.CATH: {_REMOTE: 0.5, _CLOSE: 1.0, _SAME_CHAIN: 1.0},
    Scheme.SCOP: {_REMOTE: 0.0, _CLOSE: 0.1, _SAME_CHAIN: 1.0},
}


@dataclass(frozen=True)
class TemplateWeights:
    """The coefficients of the rule. During a fit, the fields hold tensors."""

    # The logarithm of a hit's weight is linear in its features, with these slopes.
    sequence_hit: float = -3.0
    profile_hit: float = -3.0
    embedding_hit: float = -3.0
    sequence_log_significance: float = 0.5
    profile_log_significance: float = 0.5
    embedding_log_significance: float = 1.5
    identity: float = 2.0
    high_identity: float = 8.0
    template_coverage: float = 1.0
    query_coverage: float = 1.0
    #: Added to the same-domain logit of two cells in one domain of a template.
    joined: float = 0.3
    #: Subtracted where they are in two of its domains, or it covers only one of them.
    apart: float = 0.5
    half_covered: float = 0.3
    #: Added to the boundary logit at a template's linker and at its end.
    at_linker: float = 1.0
    at_end: float = 0.5
    #: Subtracted from the boundary logit wherever the template is aligned.
    inside: float = 0.3
    #: Added to the in-domain logit in a template's domain; subtracted in its linker.
    in_domain: float = 0.2


TEMPLATE_WEIGHTS = TemplateWeights()


class TemplateVotes(NamedTuple):
    """The unweighted votes of each template hit."""

    #: The inputs of a hit's weight, by the field names of `TemplateWeights`.
    features: dict[str, Float[Tensor, " hits"]]
    #: The template's domain index at each residue of the query.
    labels: Int[Tensor, "hits length"]
    #: The DBD score of a cut at each residue, against the template's linkers.
    linkers: Float[Tensor, "hits length"]
    #: The same against the template's two ends.
    ends: Float[Tensor, "hits length"]


def classify_template_similarity(
    hits: Sequence[Hit], length: int
) -> TemplateSimilarity:
    """Classify a chain by the sequence identity of its confident hits.

    Parameters
    ----------
    hits : sequence of Hit
        The chain's template hits.
    length : int
        The chain's number of residues.

    Returns
    -------
    TemplateSimilarity
        `REMOTE` also if no hit is confident.
    """
    confident = [hit for hit in hits if hit.confident]
    if any(hit.identical_pairs > SAME_CHAIN_IDENTITY * length for hit in confident):
        return TemplateSimilarity.SAME_CHAIN
    if any(hit.compute_chain_identity(length) > CLOSE_IDENTITY for hit in confident):
        return TemplateSimilarity.CLOSE
    return TemplateSimilarity.REMOTE


def get_vote_scales(scheme: Scheme, esm_size: str) -> dict[TemplateSimilarity, float]:
    """Return the row of `VOTE_SCALES` for a `scheme` and a network's `esm_size`.

    On ESM-2 8M the network is weak enough for relatives to help under both schemes.
    """
    return VOTE_SCALES[Scheme.CATH if esm_size == EsmSize.SMALL else scheme]


def add_template_logits(
    logits: DecoderLogits, hits: Sequence[Hit], scheme: Scheme, esm_size: str = ""
) -> DecoderLogits:
    """Add the templates' vote to a network's logits.

    Parameters
    ----------
    logits : DecoderLogits
        The network's logits for one chain.
    hits : sequence of Hit
        The chain's template hits. Unless one is confident, none votes.
    scheme : Scheme
        The definition of a domain.
    esm_size : str, optional
        The size of ESM-2, if `logits` are the domain network's.

    Returns
    -------
    DecoderLogits
        The combined logits, or `logits` itself if the vote has scale 0.
    """
    length = len(logits.boundary)
    similarity = classify_template_similarity(hits, length)
    scale = get_vote_scales(scheme, esm_size)[similarity]
    if not scale or not any(hit.confident for hit in hits):
        return logits
    votes = compute_template_votes(hits, length, logits.same.device)
    return apply_template_votes(logits, votes, TEMPLATE_WEIGHTS, scale)


def _compute_hit_features(hit: Hit, length: int) -> dict[str, float]:
    identity = hit.compute_chain_identity(length)
    features = {
        "identity": identity,
        "high_identity": max(identity - _HIGH_IDENTITY, 0),
        "template_coverage": len(hit.pairs) / len(hit.template.sequence),
        "query_coverage": len(hit.pairs) / length,
    }
    log_significance = math.log(hit.clip_significance(*_SIGNIFICANCE_BOUNDS))
    for threader in CUTOFFS:
        indicator = float(hit.threader == threader)
        features[f"{threader}_hit"] = indicator
        features[f"{threader}_log_significance"] = indicator * log_significance
    return features


def compute_template_votes(
    hits: Sequence[Hit], length: int, device: torch.device
) -> TemplateVotes:
    """Map each hit's domains, linkers and ends on to the query.

    Parameters
    ----------
    hits : sequence of Hit
        At least one.
    length : int
        The query's number of residues.
    device : torch.device
        The device of the result.

    Returns
    -------
    TemplateVotes
        One row for each hit.
    """

    def to_tensor(rows: list) -> Tensor:
        return torch.as_tensor(np.array(rows), dtype=torch.float32, device=device)

    def score_cuts(boundaries: list) -> Tensor:
        return to_tensor([compute_boundary_closeness(b, length) for b in boundaries])

    rows = [_compute_hit_features(hit, length) for hit in hits]
    labels = [hit.map_labels(length, _EXTENSION) for hit in hits]
    return TemplateVotes(
        features={name: to_tensor([row[name] for row in rows]) for name in rows[0]},
        labels=torch.as_tensor(np.array(labels), device=device),
        linkers=score_cuts([hit.map_linkers(length, _EXTENSION) for hit in hits]),
        ends=score_cuts([hit.map_termini(length, _EXTENSION) for hit in hits]),
    )


def apply_template_votes(
    logits: DecoderLogits,
    votes: TemplateVotes,
    weights: TemplateWeights,
    scale: float = 1.0,
) -> DecoderLogits:
    """Add the hits' weighted mean vote, times log(1 + their total weight).

    A hit's weight is exponential in its features, so one close template outweighs
    the other templates and the network.

    Parameters
    ----------
    logits : DecoderLogits
        The network's logits for one chain.
    votes : TemplateVotes
        The result of `compute_template_votes`.
    weights : TemplateWeights
        The coefficients. The result is differentiable in them.
    scale : float
        A factor on the whole vote.

    Returns
    -------
    DecoderLogits
        The combined logits.
    """
    terms = [getattr(weights, name) * value for name, value in votes.features.items()]
    hit_weights = torch.stack(terms).sum(0).clamp(max=_MAX_LOG_WEIGHT).exp()

    aligned = hit_weights @ (votes.labels >= UNASSIGNED).float()
    assigned = hit_weights @ (votes.labels >= 0).float()
    linkers, ends = hit_weights @ votes.linkers, hit_weights @ votes.ends
    cut_gain = weights.at_linker * linkers + weights.at_end * ends
    boundary = _normalize_vote(cut_gain - weights.inside * aligned, aligned + ends)
    in_domain = _normalize_vote(weights.in_domain * (2 * assigned - aligned), aligned)
    same = _compute_pair_votes(votes.labels[:, ::CELL], hit_weights, weights)
    return DecoderLogits(
        same=logits.same + scale * same,
        boundary=logits.boundary + scale * boundary,
        in_domain=logits.in_domain + scale * in_domain,
    )


def _compute_pair_votes(
    labels: Int[Tensor, "hits cells"],
    hit_weights: Float[Tensor, " hits"],
    weights: TemplateWeights,
) -> Float[Tensor, "cells cells"]:
    domains = torch.arange(int(labels.max().clamp(min=0)) + 1, device=labels.device)
    members = (labels[:, None] == domains[:, None]).float()
    weighted_members = members * hit_weights[:, None, None]
    joined = weighted_members.flatten(0, 1).T @ members.flatten(0, 1)

    assigned = (labels >= 0).float()
    both_covered = (assigned * hit_weights[:, None]).T @ assigned
    # A covered cell is probably in another domain than an uncovered cell.
    covered = hit_weights @ assigned
    half_covered = (covered + covered[:, None] - 2 * both_covered).clamp(min=0)
    half_covered = _HALF_COVERED_WEIGHT * half_covered
    penalty = weights.apart * (both_covered - joined)
    penalty = penalty + weights.half_covered * half_covered
    total_weight = both_covered + half_covered
    return _normalize_vote(weights.joined * joined - penalty, total_weight)


def _normalize_vote(
    vote_sum: Float[Tensor, "*shape"], total_weight: Float[Tensor, "*shape"]
) -> Float[Tensor, "*shape"]:
    return vote_sum * (total_weight.log1p() / (total_weight + 1e-6))


def add_template_support(
    result: MethodResult, templates: Templates | None
) -> MethodResult:
    """Attach the conservation score and the best templates to a result.

    Parameters
    ----------
    result : MethodResult
        A method's result for one chain.
    templates : Templates or None
        The chain's hits. With None, `result` is returned unchanged.

    Returns
    -------
    MethodResult
        With `scores["conservation"]` and `templates` set.
    """
    if templates is None:
        return result
    conservation = templates.conservation.astype(np.float32)
    return replace(
        result,
        scores={**result.scores, "conservation": conservation},
        templates=select_supporting_templates(templates.hits, len(conservation)),
    )
