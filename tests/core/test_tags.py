"""Recognition of tags, protease sites and linkers."""

import pytest
from helpers import load_example_proteins, make_random_sequence
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.core.tags import find_tags

FIRST, SECOND = (f"MK{make_random_sequence(100, seed)}KK" for seed in (1, 2))


def remove_tags(sequence):
    for start, stop, _ in reversed(find_tags(sequence)):
        sequence = sequence[:start] + sequence[stop:]
    return sequence


@pytest.mark.parametrize(
    ("template", "names"),
    [
        ("MHHHHHH{}{}", ["His tag"]),
        ("MGSSHHHHHHSSGLVPRGSH{}{}", ["His tag", "thrombin site"]),
        ("MHHHHHHSSGVDLGTENLYFQS{}{}", ["His tag", "TEV site"]),
        ("MASWSHPQFEKGALEVLFQGP{}{}", ["Strep tag", "3C site"]),
        ("MDYKDHDGDYKDHDIDYKDDDDK{}{}", ["FLAG tag"]),
        ("{}{}LEHHHHHH", ["His tag"]),
        ("{}{}GSHHHHHHHHHH", ["His tag"]),
        ("{}GGGGSGGGGSGGGGS{}", ["Gly-Ser linker"]),
        ("{}NSSSNNNNNNNNNNLGENLYFQG{}", ["poly-Asn linker", "TEV site"]),
        ("{}GGSGGSLVPRGSLEVLFQGP{}", ["Gly-Ser linker", "thrombin site", "3C site"]),
    ],
)
def test_removing_the_tags_of_common_vectors_leaves_the_protein(template, names):
    sequence = template.format(FIRST, SECOND)
    assert [tag.name for tag in find_tags(sequence)] == names
    assert remove_tags(sequence) == FIRST + SECOND


@pytest.mark.parametrize(
    "motif", ["HHHHHHHH", "LVPRGS", "YPYDVPDYA", "GGYGGGYGGGGSGGGGSGGYGGGRGGYGG"]
)
def test_a_natural_motif_inside_a_protein_is_no_tag(motif):
    assert find_tags(FIRST + motif + SECOND) == ()


def test_natural_proteins_have_no_tags():
    assert not any(map(find_tags, load_example_proteins().values()))


@given(st.lists(st.sampled_from(["HHH", "GGS", "ENLYFQ", "LVPRGS", "LE", "AKAKAKA"])))
def test_tags_are_ordered_and_disjoint(parts):
    sequence = "".join(parts)
    tags = find_tags(sequence)
    bounds = [0, *(bound for tag in tags for bound in tag[:2]), len(sequence)]
    assert bounds == sorted(bounds)
    assert all(tag.start < tag.stop for tag in tags)
