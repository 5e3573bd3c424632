"""The terms that a contact map adds to the logits of the `consensus` method."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from torch import Tensor

from respre_domain.core.target import Target
from respre_domain.homology.hits import compute_boundary_closeness
from respre_domain.methods import fupred
from respre_domain.methods.decoder import DecoderLogits
from respre_domain.methods.esm import blend_scheme_logits
from respre_domain.methods.evidence import ContactConditionedMaps
from respre_domain.methods.fuscore import FUscoreSettings
from respre_domain.methods.splitter import Partition
from respre_domain.networks.cells import CELL

#: The Neff at which an alignment's votes have half their full weight.
_HALF_WEIGHT_NEFF = 30
#: FUscore partitions the map once with its cut-offs multiplied by each of these, so a
#: split that passes stricter cut-offs gets more votes.
_CUTOFF_SCALES = (0.5, 0.75, 1.0, 1.25)


@dataclass(frozen=True)
class ContactWeights:
    """The weight of each vote. The defaults are the initial values of a fit.

    During a fit by gradient descent, the fields hold tensors.
    """

    #: The interpolation weight of the contact-conditioned logits.
    informed: float = 0.5
    #: Added to the same-domain logit of two cells that FUscore puts in one domain.
    joined: float = 0.5
    #: Subtracted from that logit where FUscore puts them in different domains.
    apart: float = 0.5
    #: Added to the boundary logit at a cut of FUscore's.
    cut: float = 1.0

    @property
    def has_votes(self) -> bool:
        """Whether any weight is non-zero."""
        return any(astuple(self))


class ContactVotes(NamedTuple):
    """The unweighted votes of one contact map."""

    #: The domain network's logits with the map as an input.
    conditioned_logits: DecoderLogits
    #: The fraction of FUscore's partitions that put two cells in one domain.
    same_domain: Float[Tensor, "cells cells"]
    #: The mean DBD score of a cut at each residue, against those partitions.
    cuts: Float[Tensor, " length"]
    #: Multiplies every weight. It is under 1 for an alignment, and rises with Neff.
    reliability: float


def compute_contact_votes(
    chains: Sequence[tuple[Target, ContactConditionedMaps]],
    fuscore: FUscoreSettings,
    scop_weight: float,
) -> list[ContactVotes]:
    """Partition each contact map at several cut-offs, and average the partitions.

    Parameters
    ----------
    chains : sequence of (Target, ContactConditionedMaps)
        Each chain, with its contact map and the domain network's logits given that
        map. FUscore runs on them as a batch, on the maps' device.
    fuscore : FUscoreSettings
        The settings whose cut-offs are scaled.
    scop_weight : float
        The weight of the network's SCOP head against its CATH head, from 0 to 1.

    Returns
    -------
    list of ContactVotes
        One for each chain, on the device of its logits.
    """
    if not chains:
        return []
    inputs = [fupred.FUpredEvidence(target, c.contacts) for target, c in chains]
    by_scale = [
        fupred.partition_chains(inputs, fuscore.scale_cutoffs(scale))
        for scale in _CUTOFF_SCALES
    ]
    return [
        _average_partitions(partitions, conditioned, scop_weight)
        for (_, conditioned), *partitions in zip(chains, *by_scale, strict=True)
    ]


def _average_partitions(
    partitions: Sequence[Partition],
    conditioned: ContactConditionedMaps,
    scop_weight: float,
) -> ContactVotes:
    logits = blend_scheme_logits(conditioned.maps, scop_weight)
    length, neff = len(logits.boundary), conditioned.contacts.neff
    same_domain, cuts = [], []
    for partition in partitions:
        domains = partition.to_domains(length)
        labels = domains.labels()[::CELL]
        both_assigned = np.outer(labels >= 0, labels >= 0)
        same_domain.append(np.where(both_assigned, labels == labels[:, None], 0.5))
        cuts.append(compute_boundary_closeness(domains.get_boundaries(), length))
    return ContactVotes(
        conditioned_logits=logits,
        same_domain=logits.same.new_tensor(np.mean(same_domain, 0)),
        cuts=logits.same.new_tensor(np.mean(cuts, 0)),
        reliability=1.0 if neff is None else neff / (neff + _HALF_WEIGHT_NEFF),
    )


def add_contact_logits(
    logits: DecoderLogits, votes: ContactVotes, weights: ContactWeights
) -> DecoderLogits:
    """Interpolate towards the contact-conditioned logits, and add FUscore's votes.

    Parameters
    ----------
    logits : DecoderLogits
        The domain network's logits from the sequence alone.
    votes : ContactVotes
        The result of `compute_contact_votes`.
    weights : ContactWeights
        The weight of each vote. The result is differentiable in them.

    Returns
    -------
    DecoderLogits
        The combined logits.
    """
    conditioned = votes.conditioned_logits
    fraction = votes.reliability * weights.informed
    gain = votes.reliability * weights.joined * votes.same_domain
    loss = votes.reliability * weights.apart * (1 - votes.same_domain)
    cut_gain = votes.reliability * weights.cut * votes.cuts
    return DecoderLogits(
        same=logits.same.lerp(conditioned.same, fraction) + gain - loss,
        boundary=logits.boundary.lerp(conditioned.boundary, fraction) + cut_gain,
        in_domain=logits.in_domain.lerp(conditioned.in_domain, fraction),
    )
