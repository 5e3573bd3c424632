"""The `fupred` method: FUscore applied to a measured or predicted contact map."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from respre_domain.core.domains import Domains
from respre_domain.core.target import MIN_CONTACT_SEPARATION, Target
from respre_domain.features.geometry import SECONDARY_STATES
from respre_domain.methods.evidence import Contacts
from respre_domain.methods.fuscore import (
    MIN_DOMAIN_LENGTH,
    PAPER_SETTINGS,
    FUscore,
    FUscoreSettings,
)
from respre_domain.methods.plddt import find_ordered_residues
from respre_domain.methods.result import MethodResult, get_domain_count_features
from respre_domain.methods.spec import MethodSpec
from respre_domain.methods.splitter import Partition

#: The `log_margin` feature is log(min(margin, ceiling) + offset).
_MARGIN_OFFSET, _MARGIN_CEILING = 0.05, 4
#: The `log_density` feature is the log of the contacts per residue, clipped to this
#: range. It is 0 for the complete map of a globular protein.
_DENSITY_RANGE = (0.05, 1)
#: A chain under `MIN_DOMAIN_LENGTH` is a domain only with this many residues, and this
#: many contacts per residue. The zinc fingers in the training set have 0.49 to 1.0.
MIN_PEPTIDE_LENGTH, MIN_PEPTIDE_DENSITY = 20, 0.4


class FUpredEvidence(NamedTuple):
    """A chain and its contact map."""

    target: Target
    contacts: Contacts


def get_calibration_case(evidence: FUpredEvidence) -> str:
    """Return the type of the contact map in `evidence`, which selects a calibration."""
    return evidence.contacts.kind


def partition_chains(
    chains: Sequence[FUpredEvidence], settings: FUscoreSettings
) -> list[Partition]:
    """Run FUscore on the ordered residues of a batch of chains.

    Parameters
    ----------
    chains : sequence of FUpredEvidence
        The chains, with their contact maps on one device.
    settings : FUscoreSettings
        The contact weights and cutoffs.

    Returns
    -------
    list of Partition
        One for each chain. It has no pieces if disorder leaves fewer than
        `MIN_DOMAIN_LENGTH` residues.
    """
    coil_masks, residues = [], []
    for target, contacts in chains:
        states = contacts.secondary
        coil = None if states is None else states == SECONDARY_STATES.index("C")
        coil_masks.append(coil)
        ordered = np.flatnonzero(find_ordered_residues(target))
        is_too_short = len(ordered) < min(MIN_DOMAIN_LENGTH, len(target.sequence))
        residues.append(ordered[:0] if is_too_short else ordered)
    maps = [contacts.probabilities for _, contacts in chains]
    return FUscore(settings).partition(maps, coil_masks, residues)


def partition_chain(
    target: Target, contacts: Contacts, settings: FUscoreSettings
) -> Partition:
    """Run `partition_chains` on the single chain `target`, whose map is `contacts`."""
    return partition_chains([FUpredEvidence(target, contacts)], settings)[0]


def count_contacts(maps: Sequence[torch.Tensor]) -> list[float]:
    """Return the expected number of contacts in each of `maps`, in one device read."""
    totals = [contacts.triu(MIN_CONTACT_SEPARATION).sum() for contacts in maps]
    return torch.stack([t.to(totals[0]) for t in totals]).tolist() if totals else []


def _has_fold(target: Target, density: float) -> bool:
    """Return whether a chain with `density` contacts per residue can be a domain."""
    length = len(target.sequence)
    if length < MIN_DOMAIN_LENGTH:
        return length >= MIN_PEPTIDE_LENGTH and density >= MIN_PEPTIDE_DENSITY
    # Only coordinates prove that contacts are absent. CATH and SCOP label many short
    # single helices as domains.
    is_long_structure = target.structure is not None and length >= 2 * MIN_DOMAIN_LENGTH
    return not is_long_structure or density >= _DENSITY_RANGE[0]


def predict_batch_with_fupred(
    chains: Sequence[FUpredEvidence], settings: FUscoreSettings
) -> list[MethodResult]:
    """Predict the domains of a batch of chains from their contact maps.

    Parameters
    ----------
    chains : sequence of FUpredEvidence
        The chains, with their contact maps on one device.
    settings : FUscoreSettings
        The contact weights and cutoffs.

    Returns
    -------
    list of MethodResult
        Each chain's domains, and the splits that produced them.

    Notes
    -----
    The paper assigns every residue. Here the unpacked, low-pLDDT segments of a
    predicted structure are removed first, and a chain without a fold has no domain.

    References
    ----------
    Zheng et al. (2020), FUpred. doi:10.1093/bioinformatics/btaa217
    """
    contact_counts = count_contacts([c.contacts.probabilities for c in chains])
    partitions = partition_chains(chains, settings)
    results = []
    for chain, partition, count in zip(chains, partitions, contact_counts, strict=True):
        length = len(chain.target.sequence)
        density = count / (sum(map(len, partition.pieces)) or length)
        has_fold = _has_fold(chain.target, density)
        domains = partition.to_domains(length) if has_fold else Domains(length, ())
        margin, log_density = min(partition.margin, _MARGIN_CEILING), 0.0
        # A peptide or a disordered chain is expected to have few contacts.
        if partition.pieces and length >= MIN_DOMAIN_LENGTH:
            log_density = math.log(np.clip(density, *_DENSITY_RANGE))
            # With too few contacts to score any split, the margin is no evidence.
            can_split = length >= 2 * settings.smallest_part
            if math.isinf(partition.margin) and (
                can_split or density < _DENSITY_RANGE[0]
            ):
                margin = 0
        features = {
            "log_margin": math.log(margin + _MARGIN_OFFSET),
            "log_density": log_density,
            **get_domain_count_features(len(domains)),
        }
        results.append(
            MethodResult(domains, features, splits=partition.splits, fuscore=settings)
        )
    return results


def predict_with_fupred(
    evidence: FUpredEvidence, settings: FUscoreSettings
) -> MethodResult:
    """Run `predict_batch_with_fupred` on the single chain in `evidence`."""
    return predict_batch_with_fupred([evidence], settings)[0]


METHOD = MethodSpec(
    predict_with_fupred,
    FUpredEvidence,
    FUscoreSettings,
    get_calibration_case,
    paper_settings=PAPER_SETTINGS,
    reads_sequence=False,
    predict_batch=predict_batch_with_fupred,
)
