"""Building the `ChainSummary` that a result directory stores for a prediction."""

from collections.abc import Sequence

import numpy as np

from respre_domain.constructs.design import design_constructs
from respre_domain.core.prediction import ChainResult
from respre_domain.core.regions import Region
from respre_domain.features import domain_geometry
from respre_domain.features.interfaces import compute_mean_pae, find_interfaces
from respre_domain.formats.writers.summary import ChainSummary
from respre_domain.report.residue_data import encode_pae, encode_residue_data


def summarize_chains(results: Sequence[ChainResult]) -> list[ChainSummary]:
    """Summarize the chains of one complex, or a single chain.

    Parameters
    ----------
    results
        Their predictions.

    Returns
    -------
    list of ChainSummary
        One for each, with its measured domains, constructs and interfaces.
    """
    interfaces = find_interfaces(results)
    chain_ids = [result.target.id for result in results] if len(results) > 1 else []
    return [
        summarize_regions(result)._replace(
            residue_data=encode_residue_data(result),
            constructs=design_constructs(result, interfaces=interfaces),
            interfaces=[i for i in interfaces if i.chain_id_1 == result.target.id],
            complex_chain_ids=chain_ids,
            pae_data=encode_pae(results) if index == 0 else None,
        )
        for index, result in enumerate(results)
    ]


def summarize_regions(result: ChainResult) -> ChainSummary:
    """Return `ChainSummary.from_result(result)`, with each domain measured."""
    summary = ChainSummary.from_result(result)
    regions = [_measure_domain(region, result) for region in summary.regions]
    return summary._replace(regions=regions)


def _measure_domain(region: Region, result: ChainResult) -> Region:
    """Add the mean PAE and TED's measures, if the region is a structure's domain."""
    structure = result.target.structure
    if region.number is None or structure is None:
        return region
    index = region.number - 1
    region = region._replace(mean_pae=compute_mean_pae(result, index, result, index))
    start, stop = region.segments[0][0], region.segments[-1][1]
    in_domain = result.domains.labels()[start:stop] == index
    sequence = result.target.sequence[start:stop]
    coordinates = structure.coordinates[start:stop].copy()
    coordinates[~in_domain] = np.nan
    has_backbone = ~np.isnan(coordinates[:, :4, 0]).any(1)
    if has_backbone.sum() > region.length / 2:
        helices, strands = domain_geometry.count_helices_and_strands(
            coordinates, sequence
        )
        region = region._replace(helix_count=helices, strand_count=strands)
    if structure.atoms is None:
        return region

    atoms = structure.atoms[
        slice(*structure.atoms["residue"].searchsorted([start, stop]))
    ]
    residue_indices = atoms["residue"] - start
    # In an amino acid, an atom's name starts with its element, or with a digit for H.
    elements = atoms["name"].astype("S1").view(np.uint8)
    is_kept = (
        in_domain[residue_indices] & (elements >= ord("A")) & (elements != ord("H"))
    )
    is_kept &= atoms["altloc"].view(np.uint8) <= ord("A")
    if is_kept.sum() <= domain_geometry.MAX_BACKBONE_ATOM_COUNT * region.length:
        return region
    positions = atoms["position"].compress(is_kept, axis=0)
    return region._replace(
        packing_density=domain_geometry.compute_packing_density(
            positions, residue_indices[is_kept], sequence
        ),
        normed_radius_of_gyration=domain_geometry.compute_normed_radius_of_gyration(
            positions, elements[is_kept]
        ),
    )
