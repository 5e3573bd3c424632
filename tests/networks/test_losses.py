import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.core.domains import Domains
from respre_domain.networks.cells import CELL
from respre_domain.networks.losses import (
    NO_LABEL,
    DomainLabels,
    SchemeLogits,
    compute_boundary_distance,
    compute_domain_losses,
)


def make_random_logits(length):
    cells = math.ceil(length / CELL)
    return SchemeLogits(torch.randn(cells, cells), *torch.randn(3, length))


def test_boundaries_fill_a_short_linker_and_flank_a_long_linker():
    distance = compute_boundary_distance(Domains.parse("1-10,15-30,51-60", 60).labels())
    assert (distance == 0).nonzero()[0].tolist() == [10, 11, 12, 13, 14, 30, 50]
    assert distance[40] == 10


def test_loss_is_zero_for_the_labels_and_large_for_their_negation():
    labels = DomainLabels.from_domains(Domains.parse("1-16_33-40,17-32", 48))
    cell = labels.domain[::CELL]
    truths = (cell[:, None] == cell, labels.distance <= 2, labels.domain >= 0)
    same, near, in_domain = (40 * truth.float() - 20 for truth in truths)
    correct = compute_domain_losses(SchemeLogits(same, near, near, in_domain), labels)
    wrong = compute_domain_losses(SchemeLogits(-same, near, -near, -in_domain), labels)
    for name in ("same", "near", "in_domain"):
        assert getattr(correct, name) < 1e-6
        assert getattr(wrong, name) == pytest.approx(20)


def test_chain_without_domains_has_only_the_in_domain_loss():
    logits = make_random_logits(30)
    losses = compute_domain_losses(
        logits, DomainLabels.from_domains(Domains.parse("NULL", 30))
    )
    assert losses.same == losses.boundary == losses.near == 0
    expected = torch.nn.functional.softplus(logits.in_domain).mean()
    torch.testing.assert_close(losses.in_domain, expected)


@given(st.integers(10, 60), st.integers(1, 9), st.integers(0, 20))
def test_losses_are_invariant_to_padding_and_batching(length, cut, padding):
    labels = DomainLabels.from_domains(Domains.from_cuts(length, [cut]))
    logits, cells = make_random_logits(length + padding), math.ceil(length / CELL)
    unpadded = SchemeLogits(
        logits.same[:cells, :cells], *(x[:length] for x in logits[1:])
    )
    pad = torch.nn.ConstantPad1d((0, padding), NO_LABEL)
    batched = compute_domain_losses(
        SchemeLogits(*(x[None] for x in logits)),
        DomainLabels(*(pad(x)[None] for x in labels)),
    )
    torch.testing.assert_close(batched, compute_domain_losses(unpadded, labels))
