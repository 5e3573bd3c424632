import math

import numpy as np
import pytest
import torch
from einops import rearrange
from helpers import make_random_tokens
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.features.precision import (
    compute_precision_matrix,
    compute_sequence_weights,
    pad_alignments,
)
from respre_domain.features.windows import Crop


def compute_reference(tokens):
    """Return the weights and the precision matrix, by eigendecomposition."""
    depth, length = tokens.shape
    matches = (tokens[:, None] == tokens).sum(-1)
    weights = 1 / (5 * matches >= 4 * length).sum(1)
    one_hot = np.eye(21)[tokens].reshape(depth, -1)
    centred = one_hot - np.average(one_hot, axis=0, weights=weights)
    covariance = centred.T * weights @ centred / (weights.sum() + 21)
    values, vectors = np.linalg.eigh(covariance)
    values = values.clip(min=0)
    shrunk = 2 / (values + np.sqrt(values**2 + 8 * math.exp(-6)))
    theta = vectors * shrunk @ vectors.T
    return weights, rearrange(theta, "(i a) (j b) -> i j (a b)", a=21, b=21)


@given(st.integers(1, 120), st.integers(1, 10), st.integers(0, 99))
def test_both_forms_match_the_definition(depth, length, seed):
    tokens = make_random_tokens(depth, length, seed)
    weights, theta = compute_reference(tokens)
    batch = torch.from_numpy(tokens)[None]
    np.testing.assert_allclose(compute_sequence_weights(batch)[0], weights, rtol=1e-6)
    np.testing.assert_allclose(
        compute_precision_matrix(batch).to_dense()[0], theta, atol=1e-4
    )


def test_large_eigenvalue_of_two_subfamilies_matches_the_definition():
    tokens = np.concatenate([make_random_tokens(150, 60, seed) for seed in (1, 2)])
    _, theta = compute_reference(tokens)
    actual = compute_precision_matrix(torch.from_numpy(tokens)[None]).to_dense()[0]
    np.testing.assert_allclose(actual, theta, atol=1e-4)


def test_padded_crop_matches_the_full_matrix():
    alignments = [make_random_tokens(20, 12), make_random_tokens(35, 17, seed=1)]
    rows = torch.tensor([[0], [13]]) + torch.arange(4)
    columns = torch.tensor([[8], [2]]) + torch.arange(4)
    precision = compute_precision_matrix(
        pad_alignments(alignments), Crop(rows, columns)
    )
    cropped = precision.compute_couplings(slice(None), slice(None))
    for index, tokens in enumerate(alignments):
        _, theta = compute_reference(tokens)
        expected = theta[rows[index]][:, columns[index]]
        np.testing.assert_allclose(cropped[index], expected, atol=1e-4)


def test_autocast_does_not_affect_the_features():
    tokens = torch.from_numpy(make_random_tokens(40, 300))[None]
    with torch.autocast("cpu", torch.bfloat16):
        precision = compute_precision_matrix(tokens)
    assert torch.equal(precision.right, compute_precision_matrix(tokens).right)


@pytest.mark.parametrize(("mismatch_count", "neff"), [(2, 1), (3, 2)])
def test_exactly_eighty_percent_identical_counts_as_a_neighbour(mismatch_count, neff):
    tokens = torch.full((1, 2, 10), 20, dtype=torch.uint8)
    tokens[0, 1, :mismatch_count] = 0
    assert compute_sequence_weights(tokens).sum() == neff
