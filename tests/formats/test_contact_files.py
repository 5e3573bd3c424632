"""RR files and NumPy arrays."""

import gzip
import io

import numpy as np
import pytest
from helpers import make_random_sequence
from hypothesis import given
from hypothesis import strategies as st

from respre_domain import Domains, Prediction
from respre_domain.core.target import Target
from respre_domain.formats.readers.contacts import read_rr
from respre_domain.formats.readers.input_type import InputType, detect_input_type
from respre_domain.formats.text import MemoryFile
from respre_domain.formats.writers.sequences import format_rr

SEQUENCE = make_random_sequence(30)


@st.composite
def draw_prediction(draw):
    length, seed = draw(st.integers(14, 60)), draw(st.integers(0, 999))
    upper = np.triu(np.random.default_rng(seed).random((length, length), np.float32), 6)
    target = Target("x", make_random_sequence(length, seed))
    domains = Domains.from_cuts(length)
    return Prediction(target, domains, 0.5, "fupred", contacts=upper + upper.T)


def encode_npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


@given(prediction=draw_prediction(), name=st.sampled_from(["x.rr", "x.txt"]))
def test_rr_round_trips(read_content, prediction, name):
    (target,) = read_content(name, format_rr(prediction))
    assert target.sequence == prediction.target.sequence
    np.testing.assert_allclose(target.contacts, prediction.contacts, atol=1e-6)


@given(prediction=draw_prediction())
def test_rr_starts_with_the_records_that_casp_requires(prediction):
    records = [line.split()[0] for line in format_rr(prediction).splitlines()]
    assert records[:5] == ["PFRMAT", "TARGET", "AUTHOR", "METHOD", "MODEL"]


@given(prediction=draw_prediction(), fraction=st.floats(0, 1))
def test_truncated_rr_is_rejected(read_error, prediction, fraction):
    text = format_rr(prediction)
    read_error("x.rr", text[: int(fraction * (len(text) - 2))])


@given(
    prediction=draw_prediction(),
    layout=st.sampled_from([np.ascontiguousarray, np.asfortranarray]),
    compress=st.sampled_from([bytes, gzip.compress]),
)
def test_npy_round_trips(read_content, prediction, layout, compress):
    (target,) = read_content(
        "x", compress(encode_npy(layout(np.triu(prediction.contacts))))
    )
    np.testing.assert_array_equal(target.contacts, prediction.contacts)


@given(prediction=draw_prediction(), fraction=st.floats(0, 1))
def test_truncated_npy_is_rejected(read_error, prediction, fraction):
    content = encode_npy(prediction.contacts)
    read_error("x.npy", content[: int(fraction * (len(content) - 1))])


@pytest.mark.parametrize("name", ["x.rr", "x.csv", "x.psicov"])
@pytest.mark.parametrize(
    "text",
    [
        "res1;res2;prob\n2;30;0,75\n;;\n1;9;0,25\n",
        '"i","j","p"\n"2","30","0.75"\n"1","9","0.25"\n',
        "Contacts\n\n,P,I,J,note\n0,0.75,2,30,a salt bridge\n1,0.25,1,9,\n",
        "2\t30\t0,75\n1\t9\t0,25\n",
        "2.0e+00 3.0e+01 7.5e-01\n1.0e+00 9.0e+00 2.5e-01\n",
    ],
)
def test_pairs_saved_by_spreadsheets_and_numpy_are_read(name, text):
    file = MemoryFile(name, text.encode())
    assert detect_input_type(file).type is InputType.RR
    _, contacts = read_rr(file)
    assert (contacts[1, 29], contacts[0, 8]) == (0.75, 0.25)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.rr", f"PFRMAT RR\nMODEL 1\n{SEQUENCE}\nEND\n", "has no contacts"),
        ("x.rr", "1 9 0\n2 30 0\n", "has no contacts"),
        ("x.npy", encode_npy(np.eye(9)), "has no contacts"),
        ("x.npy", encode_npy(np.eye(80, k=-5)), "that are 6 or more apart"),
        ("x.rr", "PFRMAT RR\n1 9 0.5\nEND\n" * 2, "several RR files"),
        ("x.csv", "1,2,0.31\n1,3,-0.02\n", "not distances or coupling scores"),
    ],
)
def test_errors_name_the_cause(read_error, name, content, cause):
    assert cause in read_error(name, content)


@pytest.mark.parametrize("name", ["x.rr", "x.psicov", "x.txt"])
@pytest.mark.parametrize(
    ("length", "paired_length", "pair_count", "is_accepted"),
    [
        (51, 51, 5, False),
        (400, 400, 80, False),
        (400, 400, 400, True),
        (1000, 100, 200, True),
        (1000, 12, 20, False),
    ],
)
def test_sparse_contact_map_is_rejected(
    read_content, name, length, paired_length, pair_count, is_accepted
):
    candidates = np.transpose(np.triu_indices(paired_length, 6)) + 1
    pairs = np.random.default_rng(0).choice(candidates, pair_count, replace=False)
    rows = "".join(f"{i} {j} 0 8 0.9\n" for i, j in pairs)
    (result,) = read_content(name, f"{make_random_sequence(length)}\n{rows}")
    if is_accepted:
        assert np.count_nonzero(result.contacts) == 2 * pair_count
    else:
        assert f"is too sparse: it has {pair_count} contacts" in str(result)


def test_background_noise_does_not_make_a_map_dense(read_error):
    contacts = np.full((60, 60), 0.004)
    contacts[np.arange(5), np.arange(50, 55)] = 0.98
    assert "is too sparse: it has 5 contacts" in read_error(
        "x.npy", encode_npy(contacts)
    )
