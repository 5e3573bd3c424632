"""The contacts and the predicted aligned error (PAE) between domains."""

from collections.abc import Sequence

import numpy as np

from respre_domain.core.limits import LOW_PLDDT
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import Interface
from respre_domain.core.target import (
    CONTACT_DISTANCE,
    MIN_CONTACT_SEPARATION,
    get_contact_coordinates,
)
from respre_domain.features.domain_geometry import find_close_pairs

#: An interface is confident up to this mean PAE in Å. It is a rule, not a fitted value.
MAX_CONFIDENT_PAE = 10.0


def find_interfaces(results: Sequence[ChainResult]) -> list[Interface]:
    """Find each pair of domains in contact, within a chain or across chains.

    Parameters
    ----------
    results
        The chains of one structure. Chains without coordinates are ignored.

    Returns
    -------
    list of Interface
        Sorted by the first domain and then the second, in the order of `results`.
    """
    if sum(len(result.domains) for result in results) < 2:
        return []
    domains: list[tuple[ChainResult, int]] = []
    choppings: list[str] = []
    point_parts, label_parts, position_parts, offset = [], [], [], 0
    for result in results:
        if (structure := result.target.structure) and result.domains:
            labels = result.domains.labels()
            assigned = np.flatnonzero(labels >= 0)
            point_parts.append(get_contact_coordinates(structure.coordinates)[assigned])
            label_parts.append(len(domains) + labels[assigned])
            position_parts.append(offset + assigned)
            offset += len(labels) + MIN_CONTACT_SEPARATION
            domains += [(result, index) for index in range(len(result.domains))]
            choppings += result.chopping.split(",")
    if not domains:
        return []
    points, labels = np.concatenate(point_parts), np.concatenate(label_parts)
    positions = np.concatenate(position_parts)
    rows, columns = find_close_pairs(points, points, CONTACT_DISTANCE)
    is_between = labels[rows] < labels[columns]
    rows, columns = rows[is_between], columns[is_between]
    is_apart = abs(positions[rows] - positions[columns]) >= MIN_CONTACT_SEPARATION
    pair_keys = (labels[rows] * len(domains) + labels[columns])[is_apart]

    interfaces = []
    for key, contact_count in zip(
        *np.unique(pair_keys, return_counts=True), strict=True
    ):
        label_1, label_2 = divmod(int(key), len(domains))
        (result_1, index_1), (result_2, index_2) = domains[label_1], domains[label_2]
        mean_pae = compute_mean_pae(result_1, index_1, result_2, index_2)
        confident = None
        if mean_pae is not None:
            confident = mean_pae <= MAX_CONFIDENT_PAE and not (
                _has_low_plddt(result_1, index_1) or _has_low_plddt(result_2, index_2)
            )
        interfaces.append(
            Interface(
                *(result_1.target.id, index_1 + 1, choppings[label_1]),
                *(result_2.target.id, index_2 + 1, choppings[label_2]),
                *(int(contact_count), mean_pae, confident),
            )
        )
    return interfaces


def compute_mean_pae(
    result_1: ChainResult, index_1: int, result_2: ChainResult, index_2: int
) -> float | None:
    """Average the PAE over all pairs of residues in two domains, in both directions.

    Parameters
    ----------
    result_1, result_2
        Two chains of one structure, or the same chain twice.
    index_1, index_2
        A domain of each, from 0. They may be the same domain.

    Returns
    -------
    float or None
        In Å. None if the structure has no PAE.
    """
    structure_1, structure_2 = result_1.target.structure, result_2.target.structure
    if not (structure_1 and structure_2) or structure_1.pae is None:
        return None
    total, count = 0.0, 0
    for segment_1 in result_1.domains.segments[index_1]:
        for segment_2 in result_2.domains.segments[index_2]:
            rows, columns = slice(*segment_1), slice(*segment_2)
            forward = structure_1.get_pae(structure_2.chain, rows, columns)
            backward = structure_2.get_pae(structure_1.chain, columns, rows)
            total += forward.sum() + backward.sum()
            count += 2 * forward.size
    return float(total / count)


def _has_low_plddt(result: ChainResult, index: int) -> bool:
    """A small domain's PAE is low even if its fold is a guess, so pLDDT counts too."""
    structure = result.target.structure
    if structure is None or structure.plddt is None:
        return False
    return bool(structure.plddt[result.domains.labels() == index].mean() < LOW_PLDDT)
