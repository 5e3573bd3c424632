import numpy as np
from helpers import TRAINING_EXAMPLES

from respre_domain.features.geometry import (
    SHAPE_CENTRES,
    UNKNOWN,
    assign_secondary_structure,
    assign_shape_string,
    compute_native_contacts,
)
from respre_domain.formats.readers.structure import read_structure


def load_coordinates():
    return read_structure(TRAINING_EXAMPLES / "1emd.pdb")[0][1].coordinates


def test_a_rossmann_fold_starts_with_a_strand_and_a_helix():
    states = assign_secondary_structure(load_coordinates())
    shapes = np.array(list(SHAPE_CENTRES))[
        assign_shape_string(load_coordinates())[1:-1]
    ]
    assert set(states[2:5]) == {2}
    assert set(states[12:21]) == {1}
    assert set(shapes[1:4]) <= set("SRUV")  # the regions of extended chain
    assert set(shapes[11:20]) == {"A"}


def test_missing_residues_have_no_label_and_no_contact():
    coordinates = load_coordinates()
    coordinates[50] = np.nan
    assert assign_secondary_structure(coordinates)[50] == UNKNOWN
    without_shape = np.flatnonzero(assign_shape_string(coordinates) == UNKNOWN)
    assert without_shape.tolist() == [0, 49, 50, 51, len(coordinates) - 1]
    assert compute_native_contacts(coordinates)[50].sum() == 0


def test_glycine_makes_contacts_through_its_alpha_carbon():
    points = np.full((2, 5, 3), np.nan, dtype=np.float32)
    points[0, 1], points[1, 1], points[1, 4] = (0, 0, 0), (9, 0, 0), (7.9, 0, 0)
    assert compute_native_contacts(points)[0, 1] == 1
