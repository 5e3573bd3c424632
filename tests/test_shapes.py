"""Shape annotations are enforced under pytest, and nowhere else."""

import subprocess
import sys

import pytest
import torch
from jaxtyping import TypeCheckError

from respre_domain.features.attention import PaddingMask, compute_attention
from respre_domain.features.geometry import compute_distances
from respre_domain.features.precision import compute_precision_matrix
from respre_domain.networks.contact_model import ContactMaps

ALIGNMENT = torch.zeros(1, 2, 8, dtype=torch.uint8)


def test_wrong_shape_raises():
    assert compute_distances(torch.zeros(5, 3)).shape == (5, 5)
    with pytest.raises(TypeCheckError):
        compute_distances(torch.zeros(5, 2))


def test_wrong_dtype_raises():
    with pytest.raises(TypeCheckError):
        compute_precision_matrix(ALIGNMENT.long())


def test_named_tuple_fields_must_agree():
    query = torch.zeros(1, 2, 8, 4)
    compute_attention(
        query, query, query, PaddingMask(torch.zeros(1, 1, 1, 8), 0), with_maps=True
    )
    with pytest.raises(TypeCheckError):
        compute_attention(
            query, query, query, PaddingMask(torch.zeros(1, 1, 1, 1), 0), with_maps=True
        )


def test_dataclass_fields_must_agree():
    ContactMaps(torch.zeros(5, 5), torch.arange(5), neff=None)
    with pytest.raises(TypeCheckError):
        ContactMaps(torch.zeros(5, 5), torch.arange(4), neff=None)


def test_nothing_is_checked_outside_the_tests():
    program = (
        "import sys; from respre_domain.core.target import get_contact_coordinates;"
        "assert not hasattr(get_contact_coordinates, '__wrapped__');"
        "assert 'beartype' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
