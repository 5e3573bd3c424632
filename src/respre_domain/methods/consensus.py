"""The `consensus` method: the domain network's logits, combined with other evidence.

With coordinates or neighbour pairs, they are averaged with the structure network's and
decoded as in `structure`. Otherwise contacts and template hits add weighted votes to
them, and they are decoded as in `esm`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from respre_domain.core.options import Method, Scheme
from respre_domain.core.target import Target
from respre_domain.features.language_model import WINDOW
from respre_domain.methods import structure
from respre_domain.methods.contact_votes import (
    ContactVotes,
    ContactWeights,
    add_contact_logits,
    compute_contact_votes,
)
from respre_domain.methods.decoder import DecoderSettings
from respre_domain.methods.esm import (
    blend_scheme_logits,
    compute_near_logits,
    compute_track_scores,
    decode_domain_maps,
    mask_signal_peptide,
)
from respre_domain.methods.evidence import (
    ContactConditionedMaps,
    ContactMapType,
    Contacts,
    Templates,
)
from respre_domain.methods.fuscore import FUscoreSettings
from respre_domain.methods.result import MethodResult
from respre_domain.methods.spec import ANY_CASE, MethodSpec
from respre_domain.methods.structure import (
    PREDICTED_STRUCTURE_CASE,
    StructureEvidence,
    StructureMethodSettings,
)
from respre_domain.methods.template_votes import (
    add_template_logits,
    add_template_support,
)
from respre_domain.networks.cells import CELL
from respre_domain.networks.domain_model import DomainMaps
from respre_domain.networks.structure_model import FactoredMap, StructureLogits

#: The case without contacts. It has no calibration entry: it uses that of `esm`.
SEQUENCE_CASE = "sequence"
#: The case of an experimental structure. A predicted one has that of `structure`.
EXPERIMENTAL_CASE = "structure"
#: For each case with geometry, the corresponding case of the `structure` method.
STRUCTURE_CASES: dict[str, str] = {
    PREDICTED_STRUCTURE_CASE: PREDICTED_STRUCTURE_CASE,
    EXPERIMENTAL_CASE: ContactMapType.MEASURED,
}
#: Cells further apart than this may share no ESM-2 window, so only the structure
#: network decides whether they share a domain.
_MAX_SEQUENCE_SEPARATION = WINDOW // 2 // CELL


class ConsensusInput(NamedTuple):
    """A chain, the domain network's logits, and any other evidence."""

    target: Target
    scheme: Scheme
    maps: DomainMaps
    #: None for a bare sequence, and with coordinates or neighbour pairs.
    conditioned: ContactConditionedMaps | None = None
    #: None without a library, or without a hit in it.
    templates: Templates | None = None
    #: The structure network's logits. None without coordinates or neighbour pairs.
    geometry_logits: StructureLogits | None = None
    #: The size of ESM-2 under the domain network.
    esm_size: str = ""


@dataclass(frozen=True)
class SequenceWeights:
    """The domain network's weight in its mean with the structure network, by output."""

    same: float = 0.5
    boundary: float = 0.5
    in_domain: float = 0.5


@dataclass(frozen=True)
class ConsensusSettings:
    """The decoder's thresholds, and the weights of the other evidence."""

    decoder: DecoderSettings = field(default_factory=DecoderSettings)
    #: These two apply to a contact map,
    fuscore: FUscoreSettings = field(default_factory=FUscoreSettings)
    contacts: ContactWeights = field(default_factory=ContactWeights)
    #: and these two to a structure. See `StructureMethodSettings` for `plddt_weight`.
    sequence: SequenceWeights = field(default_factory=SequenceWeights)
    plddt_weight: float = 0.0


def inherit_structure_settings(
    settings: ConsensusSettings, case: str, lookup: Callable[[Method, str], Any]
) -> ConsensusSettings:
    """Take the decoder's thresholds and the weight of pLDDT from `structure`.

    Parameters
    ----------
    settings : ConsensusSettings
        Supplies the other fields.
    case : str
        A key of `STRUCTURE_CASES`.
    lookup : callable
        Returns the settings of a method and case.

    Returns
    -------
    ConsensusSettings
        With the `scop_share` of `esm`, which applies to the domain network only.
    """
    base = lookup(Method.STRUCTURE, STRUCTURE_CASES[case])
    decoder = replace(base.decoder, scop_share=lookup(Method.ESM, ANY_CASE).scop_share)
    return replace(settings, decoder=decoder, plddt_weight=base.plddt_weight)


def get_contact_case(contacts: Contacts) -> str:
    """Return the calibration case for a chain with the contact map `contacts`."""
    is_measured = contacts.kind is ContactMapType.MEASURED
    return ContactMapType.MEASURED if is_measured else ContactMapType.PREDICTED


def _get_case(chain: ConsensusInput) -> str:
    if chain.geometry_logits is not None:
        evidence = StructureEvidence(chain.target, chain.scheme, chain.geometry_logits)
        is_model = structure.METHOD.get_case(evidence) == PREDICTED_STRUCTURE_CASE
        return PREDICTED_STRUCTURE_CASE if is_model else EXPERIMENTAL_CASE
    if chain.conditioned is None:
        return SEQUENCE_CASE
    return get_contact_case(chain.conditioned.contacts)


def predict_consensus(
    chains: Sequence[ConsensusInput], settings: ConsensusSettings
) -> list[MethodResult]:
    """Combine the domain network's logits with the other evidence, and decode.

    Parameters
    ----------
    chains : sequence of ConsensusInput
        Each chain's logits, with any structure, contacts and template hits.
    settings : ConsensusSettings
        The decoder's thresholds, and the weights of the other evidence.

    Returns
    -------
    list of MethodResult
        As from `esm`. With templates, a result also has the `conservation` score and
        the templates that support it.
    """
    voters = {
        index: (chain.target, chain.conditioned)
        for index, chain in enumerate(chains)
        if chain.conditioned is not None and settings.contacts.has_votes
    }
    votes = compute_contact_votes(
        list(voters.values()), settings.fuscore, settings.decoder.scop_share
    )
    votes_by_index = dict(zip(voters, votes, strict=True))
    return [
        _decode_with_votes(chain, votes_by_index.get(index), settings)
        if chain.geometry_logits is None
        else _decode_with_structure(chain, chain.geometry_logits, settings)
        for index, chain in enumerate(chains)
    ]


def _decode_with_structure(
    chain: ConsensusInput, geometry: StructureLogits, settings: ConsensusSettings
) -> MethodResult:
    weights, scop_weight = settings.sequence, settings.decoder.scop_share
    logits = blend_scheme_logits(chain.maps, scop_weight)
    near = compute_near_logits(logits, chain.maps, scop_weight)
    same = geometry.same
    if isinstance(same, FactoredMap):
        same = same.compute_dense()
    offsets = (logits.same - same).triu_(-_MAX_SEQUENCE_SEPARATION)
    in_domain = geometry.in_domain.lerp(logits.in_domain, weights.in_domain)
    tracks = compute_track_scores(chain.maps)
    mean = StructureLogits(
        same=same + weights.same * offsets.tril_(_MAX_SEQUENCE_SEPARATION),
        boundary=geometry.boundary.lerp(logits.boundary, weights.boundary),
        near=geometry.near.lerp(near, weights.boundary),
        in_domain=mask_signal_peptide(in_domain, tracks),
    )
    result = structure.METHOD.predict(
        StructureEvidence(chain.target, chain.scheme, mean, chain.templates),
        StructureMethodSettings(settings.decoder, settings.plddt_weight),
    )
    return replace(result, scores={**result.scores, **tracks})


def _decode_with_votes(
    chain: ConsensusInput, votes: ContactVotes | None, settings: ConsensusSettings
) -> MethodResult:
    logits = blend_scheme_logits(chain.maps, settings.decoder.scop_share)
    if votes is not None:
        logits = add_contact_logits(logits, votes, settings.contacts)
    if chain.templates is not None:
        logits = add_template_logits(
            logits, chain.templates.hits, chain.scheme, chain.esm_size
        )
    result = decode_domain_maps(logits, chain.target, chain.maps, settings.decoder)
    if chain.conditioned is not None:
        result = replace(result, fuscore=settings.fuscore)
    return add_template_support(result, chain.templates)


METHOD = MethodSpec(
    lambda chain, settings: predict_consensus([chain], settings)[0],
    ConsensusInput,
    ConsensusSettings,
    _get_case,
    predict_batch=predict_consensus,
)
