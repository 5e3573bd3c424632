"""The `structure` method: the structure network's logits, and templates' votes."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from torch import Tensor

from respre_domain.core.limits import LOW_PLDDT
from respre_domain.core.options import Scheme
from respre_domain.core.target import ATOMS, MIN_CONTACT_SEPARATION, Target
from respre_domain.features.calpha_geometry import MAX_CALPHA_SPACING
from respre_domain.features.neighbours import find_neighbour_pairs
from respre_domain.homology.hits import Hit
from respre_domain.methods.decoder import (
    BlockwiseLogits,
    DecoderLogits,
    DecoderSettings,
    decode_method_result,
)
from respre_domain.methods.evidence import ContactMapType, Templates, is_binary_map
from respre_domain.methods.fupred import MIN_PEPTIDE_LENGTH
from respre_domain.methods.fuscore import MIN_DOMAIN_LENGTH
from respre_domain.methods.plddt import compute_moving_average, get_plddt
from respre_domain.methods.result import MethodResult
from respre_domain.methods.spec import MethodSpec
from respre_domain.methods.template_votes import (
    TemplateSimilarity,
    add_template_logits,
    add_template_support,
    classify_template_similarity,
)
from respre_domain.networks.structure_model import FactoredMap, StructureLogits

#: The calibration case of a predicted model, which includes its disordered regions.
PREDICTED_STRUCTURE_CASE = "model"
#: pLDDT has its full weight at this distance from `LOW_PLDDT`.
PLDDT_UNIT = 25
#: A domain that covers this fraction of its chain may be under `smallest_domain`, so
#: that the structure of a zinc finger or a WW domain keeps its domain.
WHOLE_CHAIN_FRACTION = 0.6
#: A chain under `MIN_DOMAIN_LENGTH` can fold only with this many long-range neighbour
#: pairs per residue. About 90% of the validation domains of up to 35 residues do.
MIN_PACKING = 1.0
#: The maximum in-domain logit of a chain that cannot fold.
UNFOLDED_LOGIT = -6.0
#: Scales the fraction of chain breaks, so that 1% is the knee of its logarithm.
BREAK_SCALE = 100


class StructureEvidence(NamedTuple):
    """A chain, and the structure network's logits under a scheme."""

    target: Target
    scheme: Scheme
    structure_logits: StructureLogits
    #: None without a library, or without a hit in it.
    templates: Templates | None = None

    def select_voting_hits(self) -> list[Hit]:
        """Return all hits if one is close. Remote hits are worse than the geometry."""
        hits = self.templates.hits if self.templates else []
        similarity = classify_template_similarity(hits, len(self.target.sequence))
        return [] if similarity is TemplateSimilarity.REMOTE else hits


@dataclass(frozen=True)
class StructureMethodSettings:
    """The decoder's thresholds, and the weight of pLDDT."""

    decoder: DecoderSettings = field(default_factory=DecoderSettings)
    #: The maximum that pLDDT adds to, or subtracts from, an in-domain logit.
    plddt_weight: float = 0.0


def get_calibration_case(evidence: StructureEvidence) -> str:
    """Return the case of a predicted model, an experiment or a predicted contact map.

    Parameters
    ----------
    evidence : StructureEvidence
        Only its target is read.
    """
    target = evidence.target
    if target.structure is not None:
        is_model = target.structure.plddt is not None
        return PREDICTED_STRUCTURE_CASE if is_model else ContactMapType.MEASURED
    if target.contacts is not None and is_binary_map(target.contacts):
        return ContactMapType.MEASURED
    is_model = target.neighbours is not None
    return PREDICTED_STRUCTURE_CASE if is_model else ContactMapType.PREDICTED


def add_plddt_logits(
    in_domain: Float[Tensor, " length"], target: Target, weight: float
) -> Float[Tensor, " length"]:
    """Raise in-domain logits where pLDDT is high, and lower them where it is low.

    Parameters
    ----------
    in_domain : Tensor
        The logits. They are returned unchanged if `target` has no pLDDT.
    target : Target
        The chain.
    weight : float
        The maximum change, so that a well-packed domain survives a low pLDDT.
    """
    if (plddt := get_plddt(target)) is None:
        return in_domain
    support = np.clip((compute_moving_average(plddt) - LOW_PLDDT) / PLDDT_UNIT, -1, 1)
    return in_domain + weight * in_domain.new_tensor(support)


def is_packed(target: Target) -> bool:
    """Return whether a chain reaches `MIN_PACKING` and `MIN_PEPTIDE_LENGTH`.

    Parameters
    ----------
    target : Target
        The chain. A contact map is assumed to be packed.
    """
    if len(target.sequence) < MIN_PEPTIDE_LENGTH:
        return False
    pairs = target.neighbours
    if target.structure is not None:
        pairs = find_neighbour_pairs(target.structure.coordinates[:, ATOMS.index("CA")])
    if pairs is None:
        return True
    pair_count = np.count_nonzero(np.diff(pairs) >= MIN_CONTACT_SEPARATION)
    return bool(pair_count >= MIN_PACKING * len(target.sequence))


def compute_break_fraction(target: Target) -> float:
    """Return the fraction of residues that follow a chain break. 0 without coordinates.

    Parameters
    ----------
    target : Target
        The chain.
    """
    if target.structure is None:
        return 0.0
    steps = np.diff(target.structure.coordinates[:, ATOMS.index("CA")], axis=0)
    is_break = (steps**2).sum(1) >= MAX_CALPHA_SPACING**2
    return float(is_break.sum() / len(target.sequence))


def predict_from_structure(
    evidence: StructureEvidence, settings: StructureMethodSettings
) -> MethodResult:
    """Decode the structure network's logits for a structure or a contact map.

    Parameters
    ----------
    evidence : StructureEvidence
        The chain, the network's logits and any template hits.
    settings : StructureMethodSettings
        The decoder's thresholds, and the weight of pLDDT.

    Returns
    -------
    MethodResult
        The domains, with each residue's `boundary` and `in_domain` probabilities. With
        templates, also the `conservation` score and the templates that support it.
    """
    target = evidence.target
    same, boundary, near, in_domain = evidence.structure_logits
    in_domain = add_plddt_logits(in_domain, target, settings.plddt_weight)
    is_short = len(boundary) < MIN_DOMAIN_LENGTH
    if is_short and not is_packed(target):
        in_domain = in_domain.clamp(max=UNFOLDED_LOGIT)
    hits = evidence.select_voting_hits()
    logits: DecoderLogits | BlockwiseLogits
    if isinstance(same, FactoredMap) and not hits:
        logits = BlockwiseLogits(same, boundary, in_domain)
    else:
        dense = same.compute_dense() if isinstance(same, FactoredMap) else same
        logits = DecoderLogits(dense, boundary, in_domain)
        logits = add_template_logits(logits, hits, evidence.scheme)
    decoder = settings.decoder
    if (size := WHOLE_CHAIN_FRACTION * len(boundary)) < decoder.smallest_domain:
        decoder = replace(decoder, smallest_domain=size)
    near = near + (logits.boundary - boundary)
    result = decode_method_result(logits, near, decoder, max_insertion_length=math.inf)
    input_features = {
        "log_breaks": math.log1p(BREAK_SCALE * compute_break_fraction(target)),
        "short_chain_domain": float(is_short and bool(result.domains)),
    }
    features = {**result.features, **input_features}
    result = replace(result, features=features, input_features=input_features)
    return add_template_support(result, evidence.templates)


METHOD = MethodSpec(
    predict_from_structure,
    StructureEvidence,
    StructureMethodSettings,
    get_calibration_case,
    reads_sequence=False,
)
