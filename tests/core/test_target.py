import pickle
from dataclasses import fields, replace

import numpy as np
from helpers import TRAINING_EXAMPLES

from respre_domain.core.target import Alignment, Target
from respre_domain.formats.readers.structure import read_structure


def test_neighbours_are_contact_evidence():
    assert not Target("x", "ACD").has_contact_evidence
    assert Target("x", "ACD", neighbours=np.array([[0, 1]])).has_contact_evidence


def test_every_field_except_source_changes_the_digest():
    sequence, structure = read_structure(TRAINING_EXAMPLES / "1yeb.pdb")[0]
    target = Target("x", sequence)
    changes = {
        "id": "y",
        "sequence": sequence[::-1],
        "alignment": Alignment.from_query(sequence),
        "structure": structure,
        "contacts": np.eye(len(sequence), dtype=np.float32),
        "neighbours": np.array([[0, 1]]),
    }
    assert {*changes, "source"} == {member.name for member in fields(Target)}
    changed = [replace(target, **{name: value}) for name, value in changes.items()]
    assert len({item.digest() for item in [target, *changed]}) == len(changes) + 1
    assert replace(target, source="elsewhere").digest() == target.digest()


def test_structure_digest_is_stable_across_reads_and_pickling():
    def read_target():
        sequence, structure = read_structure(TRAINING_EXAMPLES / "1yeb.pdb")[0]
        return Target("x", sequence, structure=structure)

    target = read_target()
    assert read_target().digest() == target.digest()
    assert pickle.loads(pickle.dumps(target)).digest() == target.digest()
    renamed = replace(target, structure=replace(target.structure, chain="Z"))
    assert renamed.digest() != target.digest()
