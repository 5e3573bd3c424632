"""How a predicted model's pLDDT affects domains, confidences and flags."""

import numpy as np
from jaxtyping import Bool, Float

from respre_domain.core.domains import UNASSIGNED, Domains
from respre_domain.core.limits import LOW_PLDDT
from respre_domain.core.target import ATOMS, Target
from respre_domain.features.neighbours import (
    MIN_PACKING_SEPARATION,
    find_neighbour_pairs,
)
from respre_domain.methods.decoder import smooth_assignment_mask

#: The width of the moving average, in residues.
WINDOW = 15
#: A region is packed if its residues average this many long-range neighbours.
MIN_PACKING_NEIGHBOURS = 4
#: After `--min-plddt`, a domain with fewer residues than this is removed.
MIN_REMAINING_LENGTH = 20


def get_plddt(target: Target) -> Float[np.ndarray, " length"] | None:
    """Return the per-residue pLDDT of `target`, or None if it has none."""
    return target.structure.plddt if target.structure else None


def compute_moving_average(
    values: Float[np.ndarray, " length"],
) -> Float[np.ndarray, " length"]:
    """Average per-residue `values` over `WINDOW` residues, with edge padding."""
    padded = np.pad(values, WINDOW // 2, "edge")
    return np.convolve(padded, np.ones(WINDOW) / WINDOW, "valid")


def find_ordered_residues(target: Target) -> Bool[np.ndarray, " length"]:
    """Mask out the regions of a predicted model that are unpacked and of low pLDDT.

    Parameters
    ----------
    target : Target
        The chain, for a method that does not detect disorder itself.

    Returns
    -------
    ndarray, shape=(length,), dtype=bool
        True for ordered residues. All True if `target` has no pLDDT.
    """
    length, structure = len(target.sequence), target.structure
    if structure is None or structure.plddt is None:
        return np.ones(length, dtype=bool)
    pairs = find_neighbour_pairs(structure.coordinates[:, ATOMS.index("CA")])
    long_range_pairs = pairs[pairs[:, 1] - pairs[:, 0] >= MIN_PACKING_SEPARATION]
    counts = np.bincount(long_range_pairs.ravel(), minlength=length).astype(float)
    is_packed = compute_moving_average(counts) >= MIN_PACKING_NEIGHBOURS
    return smooth_assignment_mask(is_packed | (structure.plddt >= LOW_PLDDT))


def _compute_lowest_mean(
    domains: Domains, plddt: Float[np.ndarray, " length"]
) -> float:
    """Return the lowest mean pLDDT of a domain, or the chain's mean if it has none."""
    labels = domains.labels()
    means = [plddt[labels == label].mean() for label in range(len(domains))]
    return float(min(means, default=plddt.mean()))


def has_low_plddt(target: Target, domains: Domains) -> bool:
    """Return whether a domain, or the chain if it has none, is poorly predicted.

    Parameters
    ----------
    target : Target
        The chain. The result is False if it has no pLDDT.
    domains : Domains
        The reported domains, whose mean pLDDT is compared with `LOW_PLDDT`.
    """
    plddt = get_plddt(target)
    return plddt is not None and _compute_lowest_mean(domains, plddt) < LOW_PLDDT


def compute_plddt_factor(
    domains: Domains, plddt: Float[np.ndarray, " length"]
) -> float:
    """Compute the factor by which low pLDDT reduces a confidence.

    The factor is a fixed rule and is not fitted: the labels of predicted models are
    derived from the same models, so they cannot measure errors that poor models cause.

    Parameters
    ----------
    domains : Domains
        The predicted domains.
    plddt : ndarray, shape=(length,), dtype=float
        Per-residue pLDDT, from 0 to 100.

    Returns
    -------
    float
        `min(m / LOW_PLDDT, 1) ** 2`, where m is the lowest mean pLDDT of a domain, or
        the chain's mean if it has no domain.
    """
    return min(_compute_lowest_mean(domains, plddt) / LOW_PLDDT, 1.0) ** 2


def remove_low_plddt_residues(
    domains: Domains, plddt: Float[np.ndarray, " length"], minimum: float
) -> Domains:
    """Unassign the regions of low pLDDT, except short loops.

    Parameters
    ----------
    domains : Domains
        The predicted domains.
    plddt : ndarray, shape=(length,), dtype=float
        Per-residue pLDDT, from 0 to 100.
    minimum : float
        The lowest pLDDT that is kept.

    Returns
    -------
    Domains
        The trimmed domains that have at least `MIN_REMAINING_LENGTH` residues.
    """
    is_kept = smooth_assignment_mask(plddt >= minimum)
    labels = np.where(is_kept, domains.labels(), UNASSIGNED)
    is_too_short = np.bincount(labels + 1)[labels + 1] < MIN_REMAINING_LENGTH
    return Domains.from_labels(np.where(is_too_short, UNASSIGNED, labels))
