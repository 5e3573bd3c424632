"""TED's measures of a domain, and the interfaces between domains."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import parse_tsv
from hypothesis import given
from hypothesis import strategies as st
from predictions import (
    format_run,
    make_complex,
    make_receptor,
    make_structure_prediction,
)
from scipy.spatial.distance import cdist

from respre_domain.core.target import get_contact_coordinates
from respre_domain.features import domain_geometry
from respre_domain.features.interfaces import find_interfaces
from respre_domain.formats.writers.tables import format_interfaces_table


@given(st.integers(0, 600), st.integers(0, 300), st.integers(0, 99))
def test_close_pairs_are_those_of_the_distance_matrix(row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    points = 5000 + rng.normal(0, 2, (row_count + column_count, 3)).cumsum(0)
    points[rng.random(len(points)) < 0.1] = np.nan
    first, second = np.split(rng.permutation(points).astype(np.float32), [row_count])
    is_found = np.zeros((row_count, column_count), bool)
    is_found[domain_geometry.find_close_pairs(first, second, 8.0)] = True
    distances = cdist(first, second)
    assert is_found[distances < 7.999].all()
    assert (distances[is_found] < 8.001).all()


def add_side_chains(prediction):
    """Give each residue atoms beyond Cβ, and a hydrogen, which must not count."""
    structure = prediction.target.structure
    rng = np.random.default_rng(0)
    parts = [structure.atoms]
    for name in (b"CG", b"SD", b"HA"):
        atoms = structure.atoms[structure.atoms["name"] == b"CA"]
        atoms["name"] = name
        atoms["position"] += rng.normal(0, 1.5, (len(atoms), 3))
        parts.append(atoms)
    atoms = np.concatenate(parts)
    atoms = atoms[atoms["residue"].argsort(kind="stable")]
    target = replace(prediction.target, structure=replace(structure, atoms=atoms))
    return replace(prediction, target=target)


def test_globularity_equals_a_direct_computation_of_the_definitions():
    prediction = add_side_chains(make_structure_prediction("1-60_151-200,61-150"))
    atoms, sequence = prediction.target.structure.atoms, prediction.target.sequence
    atoms = atoms[prediction.domains.labels()[atoms["residue"]] == 0]
    atoms = atoms[atoms["name"] != b"HA"]
    points, residues = atoms["position"].astype(float), atoms["residue"]
    neighbour_counts = [
        len(set(residues[(cdist(points[residues == index], points) < 5).any(0)]))
        for index in set(residues)
        if sequence[index] in "GALIVPFMW"
    ]
    masses = [domain_geometry.ATOMIC_MASSES[chr(name[0])] for name in atoms["name"]]
    centred = points - np.average(points, 0, masses)
    radius = np.sqrt(np.average(np.square(centred).sum(1), weights=masses))
    volume = 125 * len({tuple(int(x / 5) for x in point) for point in points})
    sphere_radius = np.sqrt(3 / 5) * np.cbrt(volume) * 3 / 4 * np.pi

    domain = prediction.regions[0]
    assert domain.packing_density == pytest.approx(np.mean(neighbour_counts))
    assert domain.normed_radius_of_gyration == pytest.approx(radius / sphere_radius)


def test_measures_are_empty_without_the_atoms_that_they_need():
    prediction = make_structure_prediction("1-312")
    (domain,) = prediction.regions
    assert domain.helix_count and domain.packing_density is None
    prediction.target.structure.coordinates[:, [0, 2, 3]] = np.nan
    assert prediction.regions[0].helix_count is None


# The counts of STRIDE, which TED runs, on these files.
@pytest.mark.parametrize(
    ("name", "length", "stride_counts"),
    [
        ("1emd", 312, (12, 11)),
        ("1a0j", 223, (4, 13)),
        ("1yeb", 108, (6, 0)),
        ("1adz", 71, (3, 2)),
    ],
)
def test_helix_and_strand_counts_are_within_one_of_stride(name, length, stride_counts):
    prediction = make_structure_prediction(f"1-{length}", file_name=f"{name}.pdb")
    (domain,) = prediction.regions
    counts = (domain.helix_count, domain.strand_count)
    assert counts == pytest.approx(stride_counts, abs=1)


def test_interfaces_have_contacts_and_pae_within_and_across_chains():
    chains = make_complex(between_domains_pae=4, between_chains_pae=(20, 30))
    rows = parse_tsv(format_run(format_interfaces_table, chains))
    contact_counts = [int(row.pop("contacts")) for row in rows]
    assert [" ".join(row.values()) for row in rows] == [
        "ab_A 1 1-80 ab_A 2 81-145 4.0 yes",
        "ab_A 1 1-80 ab_B 1 1-167 25.0 no",
        "ab_A 2 81-145 ab_B 1 1-167 25.0 no",
    ]
    first, second = (
        get_contact_coordinates(chain.target.structure.coordinates) for chain in chains
    )
    within = np.triu(cdist(first, first) < 8, 6)[:80, 80:]
    across = cdist(first, second) < 8
    assert contact_counts == [within.sum(), across[:80].sum(), across[80:].sum()]
    assert [region.mean_pae for region in chains[0].regions] == [2, 2]


def test_an_interface_of_a_domain_with_low_plddt_is_not_confident():
    chain, _ = make_complex(between_domains_pae=4)
    plddt = np.where(np.arange(145) < 80, 90, 60).astype(np.float32)
    structure = replace(chain.target.structure, plddt=plddt)
    chain = replace(chain, target=replace(chain.target, structure=structure))
    (interface,) = find_interfaces([chain])
    assert (interface.mean_pae, interface.confident) == (4, False)


def test_distant_chains_have_no_interface():
    first, second = make_complex()
    second.target.structure.coordinates[:] += 200
    (interface,) = find_interfaces([first, second])
    assert interface.chain_id_2 == "ab_A"


def test_interfaces_without_pae_have_no_verdict_and_sequences_have_no_table():
    prediction = make_structure_prediction("1-145,146-312")
    (row,) = parse_tsv(format_run(format_interfaces_table, make_receptor(), prediction))
    assert (row["mean_pae"], row["confident"]) == ("", "")
    assert format_run(format_interfaces_table, make_receptor()) == ""
