"""Building a chain's `Prediction`: a method's result, plus confidences and flags."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace

import torch

from respre_domain.core.domains import Domains
from respre_domain.core.limits import SHALLOW_NEFF
from respre_domain.core.prediction import UNCALIBRATED
from respre_domain.core.target import Target
from respre_domain.features.devices import describe_arithmetic, get_fast_dtype
from respre_domain.inference.chain_features import NETWORK_RUNNERS, ChainFeatures
from respre_domain.inference.metadata import CalibrationEntry
from respre_domain.inference.prediction import Prediction
from respre_domain.inference.registry import METHODS
from respre_domain.inference.roles import CONTACT
from respre_domain.methods.plddt import (
    compute_plddt_factor,
    get_plddt,
    has_low_plddt,
    remove_low_plddt_residues,
)
from respre_domain.methods.result import MethodResult


def predict_chains(
    chains: Sequence[ChainFeatures],
    digest: str,
    min_plddt: float | None = None,
    keep_contacts: bool = True,
) -> list[Prediction]:
    """Run the planned method on chains, as one batch for each calibration case.

    Parameters
    ----------
    chains : sequence of ChainFeatures
        Chains with the same `plan` and `models`. Missing features are computed.
    digest : str
        The value of `Prediction.model`.
    min_plddt : float, optional
        Residues of a predicted structure under this pLDDT are left unassigned.
    keep_contacts : bool
        Whether to copy contact maps to the host, as `Prediction.contacts`.

    Returns
    -------
    list of Prediction
        In order, with a NaN confidence if no entry was fitted with these networks.
    """
    plan, spec = chains[0].plan, METHODS[chains[0].plan.method]
    inputs = [chain.build_method_input() for chain in chains]
    cases = [spec.get_case(method_input) for method_input in inputs]
    predictions = {}
    for case in dict.fromkeys(cases):
        indices = [index for index, name in enumerate(cases) if name == case]
        entry = chains[0].models.get_entry(plan.method, case, plan.roles)
        results = spec.predict_all([inputs[i] for i in indices], entry.settings)
        for index, result in zip(indices, results, strict=True):
            predictions[index] = _build_prediction(
                chains[index], result, entry, digest, min_plddt, keep_contacts
            )
    return [predictions[index] for index in range(len(chains))]


def _build_prediction(
    chain: ChainFeatures,
    result: MethodResult,
    entry: CalibrationEntry,
    digest: str,
    min_plddt: float | None,
    keep_contacts: bool,
) -> Prediction:
    domains, plddt = result.domains, get_plddt(chain.target)
    confidence = entry.confidence(result.features) if entry.confidence else math.nan
    if plddt is not None:
        confidence *= compute_plddt_factor(domains, plddt)
        if min_plddt:
            domains = remove_low_plddt_residues(domains, plddt, min_plddt)
    # Domain and boundary features are computed from the trimmed domains.
    result = replace(result, domains=domains)
    intervals = {}
    if entry.intervals:
        intervals = entry.intervals(result.get_boundary_features(), domains.length)
    contacts = None
    if chain.plan.with_contacts and keep_contacts:
        contacts = chain.get_output_contacts().cpu().numpy()
    return Prediction(
        target=chain.target,
        domains=domains,
        confidence=confidence,
        method=str(chain.plan.method),
        scheme=str(entry.scheme),
        model=digest,
        device=_describe_device(chain),
        arithmetic=_describe_arithmetic(chain),
        neff=chain.neff,
        contacts=contacts,
        scores=result.scores,
        splits=result.splits,
        same_domain=result.same_domain,
        templates=result.templates,
        fuscore_settings=asdict(result.fuscore) if result.fuscore else {},
        flags=_compute_flags(chain, domains, entry.confidence is not None),
        domain_confidences=_compute_domain_confidences(result, entry, chain.target),
        boundary_intervals=intervals,
    )


def _compute_domain_confidences(
    result: MethodResult, entry: CalibrationEntry, target: Target
) -> tuple[float, ...]:
    """In a predicted structure, each is multiplied by its domain's pLDDT factor."""
    if entry.domain_confidence is None:
        return ()
    confidences = tuple(map(entry.domain_confidence, result.get_domain_features()))
    if (plddt := get_plddt(target)) is None:
        return confidences
    pairs = zip(confidences, result.domains.segments, strict=True)
    return tuple(
        confidence * compute_plddt_factor(Domains(len(plddt), (segments,)), plddt)
        for confidence, segments in pairs
    )


def _describe_device(chain: ChainFeatures) -> str:
    """Without a network, everything runs on the CPU."""
    device = chain.models.device
    if not set(chain.plan.all_roles) & NETWORK_RUNNERS.keys():
        return "cpu"
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return device.type


def _describe_arithmetic(chain: ChainFeatures) -> str:
    """Only ESM-2 uses int8, and the structure network always uses float32."""
    models, roles = chain.models, chain.plan.all_roles
    if any(models.get_file(role).esm for role in roles):
        return describe_arithmetic(models.device)
    dtype = get_fast_dtype(models.device) if CONTACT in roles else torch.float32
    return str(dtype).removeprefix("torch.")


def _compute_flags(
    chain: ChainFeatures, domains: Domains, calibrated: bool
) -> tuple[str, ...]:
    target, structure = chain.target, chain.target.structure
    positions = map(str, range(1, len(target.sequence) + 1))
    searched = chain.plan.searches_library
    flags = {
        "shallow_alignment": chain.neff is not None and chain.neff < SHALLOW_NEFF,
        "author_numbers": structure and structure.numbering != tuple(positions),
        "low_plddt": has_low_plddt(target, domains),
        "no_template_support": searched and not any(h.confident for h in chain.hits),
        UNCALIBRATED: not calibrated,
    }
    if structure and (fragment := structure.fragment):
        cuts = [
            fragment.find_cut_ends(item, domains.length) for item in domains.segments
        ]
        flags[f"fragment={fragment}"] = True
        flags["first_domain_cut"] = any(at_start for at_start, _ in cuts)
        flags["last_domain_cut"] = any(at_end for _, at_end in cuts)
    return tuple(name for name, is_set in flags.items() if is_set)
