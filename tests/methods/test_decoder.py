"""The decoder, on synthetic logits."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from respre_domain import Domains
from respre_domain.core.same_domain import MAX_MAP_ROWS
from respre_domain.homology.hits import compute_boundary_closeness
from respre_domain.methods.confidence_features import (
    compute_boundary_features,
    compute_domain_features,
)
from respre_domain.methods.decoder import (
    BlockwiseLogits,
    DecoderLogits,
    DecoderSettings,
    decode_domains,
)


class LabelMap:
    """A blockwise same-domain map of known labels, which counts what is computed."""

    def __init__(self, domains):
        self.labels = torch.from_numpy(domains.labels())[::4]
        self.computed_count = 0

    def __len__(self):
        return len(self.labels)

    def compute_block(self, rows, columns):
        self.computed_count += len(rows) * len(columns)
        return torch.where(self.labels[rows, None] == self.labels[columns], 5.0, -5.0)


def make_blockwise_logits(domains):
    closeness = compute_boundary_closeness(domains.get_boundaries(), domains.length)
    return BlockwiseLogits(
        same=LabelMap(domains),
        boundary=10 * torch.from_numpy(closeness).float() - 6,
        in_domain=torch.where(torch.from_numpy(domains.labels()) >= 0, 5.0, -5.0),
    )


def make_dense_logits(domains):
    same, boundary, in_domain = make_blockwise_logits(domains)
    cells = torch.arange(len(same))
    return DecoderLogits(same.compute_block(cells, cells), boundary, in_domain)


def decode_chopping(logits):
    return str(decode_domains(logits, DecoderSettings()).domains)


def make_long_chain(domain_count):
    """Return domains of 150 residues, of which the first is at both termini."""
    labels = np.arange(domain_count).repeat(150)
    return Domains.from_labels(np.roll(labels, -70))


@pytest.mark.parametrize("make_logits", [make_dense_logits, make_blockwise_logits])
@pytest.mark.parametrize(
    ("chopping", "length"),
    [
        ("1-101", 101),
        ("1-83,84-203", 203),
        ("1-53_178-350,54-177", 350),
        ("1-61_123-190,62-122_191-250", 250),  # A-B-A-B, which FUpred cannot express
        ("1-90,91-130_191-230,131-190_231-301", 301),
        ("95-290,325-356", 393),
        ("NULL", 120),
        (",".join(f"{start + 1}-{start + 93}" for start in range(0, 3720, 93)), 3720),
    ],
)
def test_exact_logits_decode_exactly(chopping, length, make_logits):
    assert decode_chopping(make_logits(Domains.parse(chopping, length))) == chopping


def test_a_short_segment_with_low_affinity_is_not_merged_into_a_distant_domain():
    logits = make_dense_logits(Domains.parse("97-292,329-352", 393))
    logits.same[24:73, 82:88] = logits.same[82:88, 24:73] = -0.8
    assert decode_chopping(logits) == "97-292"


def test_a_short_loop_stays_in_its_domain():
    logits = make_dense_logits(Domains.parse("1-50_59-120", 120))
    assert decode_chopping(logits) == "1-120"


@pytest.mark.parametrize(
    ("chopping", "expected"),
    [
        ("1-100_701-800,101-400,401-700", "1-100_701-800,101-400,401-700"),
        ("1-100_741-840,101-400,401-740", "1-100,101-400,401-740,741-840"),
        ("1-100_741-840", "1-100,741-840"),
        ("1-100_401-500_741-840", "1-100_401-500_741-840"),
    ],
)
def test_segments_over_600_residues_apart_are_separate_domains(chopping, expected):
    assert decode_chopping(make_dense_logits(Domains.parse(chopping, 840))) == expected


def test_a_blockwise_map_gives_the_features_of_the_dense_map():
    domains = make_long_chain(20)
    dense, blockwise = (
        decode_domains(make_logits(domains), DecoderSettings(), math.inf)
        for make_logits in (make_dense_logits, make_blockwise_logits)
    )
    assert dense.domains == blockwise.domains == domains
    assert blockwise.features == pytest.approx(dense.features, abs=1e-4)
    domain_features = [
        compute_domain_features(domains, output.probabilities)
        for output in (dense, blockwise)
    ]
    for expected, actual in zip(*domain_features, strict=True):
        assert actual == pytest.approx(expected, abs=0.02)
    np.testing.assert_array_equal(
        blockwise.probabilities.to_same_domain_map().levels,
        dense.probabilities.to_same_domain_map().levels,
    )


def test_the_computed_part_of_a_blockwise_map_grows_about_linearly():
    counts = []
    for domains in (make_long_chain(33), make_long_chain(330)):
        logits = make_blockwise_logits(domains)
        assert decode_domains(logits, DecoderSettings(), math.inf).domains == domains
        counts.append(logits.same.computed_count)
    assert counts[1] < 12 * counts[0]


def test_the_stored_map_of_a_long_chain_is_subsampled_in_register():
    logits = make_dense_logits(Domains.from_cuts(4000, [2000]))
    output = decode_domains(logits, DecoderSettings())
    stored = output.probabilities.to_same_domain_map()
    assert len(stored.levels) <= MAX_MAP_ROWS
    assert 0 <= len(stored.levels) * stored.step - 4000 < stored.step
    assert abs((stored.probabilities[0] > 0.5).sum() * stored.step - 2000) < stored.step


@given(st.integers(1, 400), st.integers(0, 999))
def test_noise_decodes_to_valid_domains_with_finite_features(length, seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(0, 3, (math.ceil(length / 4),) * 2))
    in_domain = np.repeat(rng.normal(1, 2, length), 9)[:length]
    heads = upper + upper.T, rng.normal(-2, 2, length), in_domain
    logits = DecoderLogits(*(torch.from_numpy(head).float() for head in heads))
    output = decode_domains(logits, DecoderSettings())
    domain_features = compute_domain_features(output.domains, output.probabilities)
    boundary_features = compute_boundary_features(output.domains, output.probabilities)
    assert len(domain_features) == len(output.domains)
    segments = sum(output.domains.segments, ())
    assert set(boundary_features) == {end for segment in segments for end in segment}
    for features in (output.features, *domain_features, *boundary_features.values()):
        assert np.isfinite(list(features.values())).all()
    for domain in output.domains.segments:
        assert sum(stop - start for start, stop in domain) >= 20
