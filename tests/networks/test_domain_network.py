import torch
from helpers import CPU, load_example_proteins, make_random_sequence
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from respre_domain.features.adapter import tokenize
from respre_domain.features.windows import split_into_shortest_windows
from respre_domain.inference.shipped_models import find_shipped_network
from respre_domain.networks.cells import CELL, pool_pairs
from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.networks.domain_model import (
    DomainMaps,
    DomainModel,
    blend_window_maps,
)


def small_model(dtype=None):
    return DomainModel(
        load_checkpoint(find_shipped_network("domain-8M")), CPU, dtype=dtype
    )


def predict_maps(model, sequence):
    ((maps, _),) = model([sequence])
    return maps


def assert_within(actual, expected, tolerance):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


@given(st.integers(1, 30), st.integers(1, 30))
def test_pooling_sums_each_pair_of_cells(rows, columns):
    values = torch.rand(2, rows, columns)
    expected = functional.avg_pool2d(values, CELL, ceil_mode=True, divisor_override=1)
    torch.testing.assert_close(pool_pairs(values), expected)
    scales = torch.rand(2, rows) + 0.5
    unscaled = values / scales[..., None]
    torch.testing.assert_close(pool_pairs(unscaled, scales), expected)


def test_padding_does_not_reach_a_chain_s_maps():
    model, sequence = small_model(torch.float32), make_random_sequence(61)
    alone = predict_maps(model, sequence)
    tokens = tokenize([sequence, make_random_sequence(150)])
    with torch.no_grad():
        readings = model.network.extract_features(model.language_model, tokens)
        padded = model.network(model.network.embed(readings, tokens))
    assert_within(padded.same[0, :16, :16], alone.same, 1e-3)
    assert_within(padded.boundary[0, :61], alone.boundary, 1e-3)


def test_bfloat16_keeps_the_domain_maps():
    sequence = load_example_proteins()["THIO_ECOLI"]
    plain = vars(predict_maps(small_model(torch.float32), sequence))
    fast = vars(predict_maps(small_model(torch.bfloat16), sequence))
    for name in ("same", "boundary", "in_domain"):
        assert_within(fast[name].sigmoid(), plain[name].sigmoid(), 0.05)


def test_windows_leave_no_seam():
    """Three copies of Src take two windows, and each kinase domain holds together."""
    model, sequence = small_model(), load_example_proteins()["SRC_HUMAN"] * 3
    maps = predict_maps(model, sequence)
    first, second = split_into_shortest_windows(
        len(sequence), model.network.settings.window, CELL
    )
    assert maps.same.shape[0] == 402
    steps = maps.in_domain.sigmoid().diff().abs()
    assert max(steps[second.start - 1], steps[first.stop - 1]) < 0.1
    for kinase in (slice(90, 125), slice(224, 259), slice(358, 393)):
        assert maps.same[kinase, kinase].sigmoid().mean() > 0.7


def test_a_domain_is_followed_through_windows_that_each_see_only_part_of_it():
    """It has three segments, and its ends lie three windows apart."""
    labels = torch.tensor([0] * 60 + [1] * 90 + [0] * 270 + [2] * 72 + [0] * 48)
    together = labels[:, None] == labels
    logits = torch.where(together, 6.0, -6.0)[..., None].expand(-1, -1, 2)

    def make_window_maps(start, stop):
        per_residue = torch.zeros(CELL * (stop - start), 8)
        schemes, track = per_residue[:, :2], per_residue[:, 0]
        same = logits[start:stop, start:stop]
        maps = DomainMaps(same, schemes, schemes, track, per_residue, schemes)
        return slice(CELL * start, CELL * stop), maps

    same = blend_window_maps(
        [
            make_window_maps(0, 240),
            make_window_maps(150, 390),
            make_window_maps(300, 540),
        ]
    ).same[..., 0]
    assert (same[:60, 492:] > 0).all()
    assert (same[~together] < 0).all()
