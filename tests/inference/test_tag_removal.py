"""A tag is in no domain, and changes nothing else in a prediction."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import (
    TRAINING_EXAMPLES,
    load_example_proteins,
    make_contact_map,
    make_random_sequence,
)

from respre_domain import Domains, Prediction, predict
from respre_domain.core.target import Alignment, Target
from respre_domain.formats.readers.structure import read_structure
from respre_domain.inference.tag_removal import TagRemover

HIS_TAG = "MGSSHHHHHHSSGLVPRGS"
LINKER = "GGGGSGGGGSENLYFQG"


def test_terminal_tags_only_shift_the_prediction():
    sequence = next(s for s in load_example_proteins().values() if len(s) > 150)[:260]
    sequences = {"plain": sequence, "tagged": f"{HIS_TAG}{sequence}LEHHHHHH"}
    plain, tagged = predict(sequences, esm="8M")
    shift = len(HIS_TAG)
    assert len(plain.domains) > 0
    assert tagged.target.sequence == sequences["tagged"]
    expected_labels = [-1] * shift + plain.domains.labels().tolist() + [-1] * 8
    assert tagged.domains.labels().tolist() == expected_labels
    assert tagged.confidence == pytest.approx(plain.confidence, abs=0.01)
    assert tagged.boundary_intervals == {
        bound + shift: (low + shift, high + shift)
        for bound, (low, high) in plain.boundary_intervals.items()
    }
    notes = [region.note for region in tagged.regions if region.kind == "tag"]
    assert notes == ["His tag", "thrombin site", "His tag"]
    constructs = tagged.construct_records()
    assert constructs
    assert all(construct["sequence"] in sequence for construct in constructs)


def test_contacts_and_splits_are_mapped_across_a_linker():
    first, second = make_random_sequence(80, 1), make_random_sequence(80, 2)
    labels = np.repeat([0, 2, 1], [80, len(LINKER), 80])
    contacts = make_contact_map(labels).numpy()
    target = Target("fusion", first + LINKER + second, contacts=contacts)
    (prediction,) = predict(target, method="fupred", contacts=True)
    assert prediction.chopping == "1-80,98-177"
    assert np.array_equal(prediction.contacts[97:, 97:], contacts[97:, 97:])
    assert not prediction.contacts[80:97].any()
    assert prediction.splits[0].second[-1].stop == 177


@pytest.mark.parametrize(
    ("untagged_chopping", "expected"),
    [
        ("1-74,75-160", "1-80,98-177"),
        ("1-88,89-160", "1-80,98-177"),
        ("1-60,75-160", "1-60,98-177"),
        ("1-160", "1-80_98-177"),
    ],
)
def test_a_short_overhang_across_a_linker_is_trimmed(untagged_chopping, expected):
    sequence = f"{make_random_sequence(79, 1)}K{LINKER}{make_random_sequence(80, 2)}"
    remover = TagRemover(Target("fusion", sequence))
    domains = Domains.parse(untagged_chopping, 160)
    prediction = Prediction(remover.remove_tags(), domains, 0.9, "esm")
    assert remover.restore_tags(prediction).chopping == expected


def test_a_searched_alignment_gets_gaps_under_the_tag():
    sequence = make_random_sequence(60)
    remover = TagRemover(Target("a", HIS_TAG + sequence))
    tokens = Alignment.from_query(sequence).tokens.repeat(2, axis=0)
    searched = replace(remover.remove_tags(), alignment=Alignment(tokens))
    prediction = Prediction(searched, Domains.from_cuts(60), 0.9, "fupred")
    target = remover.restore_tags(prediction).target
    rows = target.alignment.rows(target.sequence)
    assert rows == [HIS_TAG + sequence, "-" * len(HIS_TAG) + sequence]


def test_a_resolved_tag_of_a_structure_is_in_no_domain():
    ((sequence, structure),) = read_structure(TRAINING_EXAMPLES / "1emd.pdb")
    target = Target("a", "MHHHHHH" + sequence[7:], structure=structure)
    (prediction,) = predict(target)
    assert prediction.target.structure is structure
    assert prediction.domains.segments[0][0].start >= 7
    assert "author_numbers" not in prediction.flags
