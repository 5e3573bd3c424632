import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from respre_domain import Domains, InputError


@given(st.lists(st.integers(-1, 4), min_size=1, max_size=60))
def test_a_partition_round_trips_through_its_chopping(labels):
    labels = np.array(labels)
    domains = Domains.from_labels(labels)
    parsed = Domains.parse(str(domains), len(labels)).labels()
    assert ((parsed < 0) == (labels < 0)).all()
    assert ((parsed == parsed[:, None]) == (labels == labels[:, None])).all()


def test_domains_are_sorted_and_adjacent_segments_merged():
    assert (
        str(Domains.parse(" 57-177 ,178-200_1-56_201-350", 350))
        == "1-56_178-350,57-177"
    )


def test_no_domain_is_null():
    assert str(Domains.from_labels(np.full(5, -1))) == "NULL"
    assert len(Domains.parse("NULL", 5)) == 0


@pytest.mark.parametrize(
    ("chopping", "cause"),
    [
        ("1-60,50-100", "overlaps"),
        ("0-10", "not a range"),
        ("1-101", "not a range"),
        ("9-3", "not a range"),
        ("1:5", "not a chopping"),
    ],
)
def test_an_invalid_chopping_reports_the_cause(chopping, cause):
    with pytest.raises(InputError, match=cause):
        Domains.parse(chopping, 100)


def test_boundaries_lie_between_different_domains_only():
    assert Domains.parse("1-10_21-30_61-70,36-60", 70).get_boundaries() == [
        (30, 35),
        (60, 60),
    ]
