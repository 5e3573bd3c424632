"""The domain network's training data: sampling, augmentation and track labels."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import make_random_sequence
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.core.domains import UNASSIGNED, Domains
from respre_domain.features.adapter import tokenize
from respre_domain.formats.manifest import ManifestRow
from respre_domain.networks.checkpoint import build_network, save_checkpoint
from respre_domain.networks.domain import EsmFeatures
from respre_domain.training.datamodules.augmentation import (
    FUSION_TYPES,
    fuse_chains,
    make_negative_example,
)
from respre_domain.training.datamodules.chains import (
    SCOP,
    get_sequence,
    load_chains,
    make_unlabelled_residues,
)
from respre_domain.training.datamodules.domain import (
    DomainExample,
    DomainStream,
    is_domain_training_row,
)
from respre_domain.training.datamodules.track_labels import (
    UNKNOWN_LABEL,
    compute_track_labels,
)
from respre_domain.training.initial_network import interpolate_weights

LENGTH = 200


def parse_ranges(text):
    return Domains.parse(text, LENGTH)


CONSTRUCT = ManifestRow("construct", "A" * LENGTH, domains=parse_ranges("1-200"))
WHOLE = ManifestRow(
    "whole", "W" * LENGTH, domains=parse_ranges("61-150"), membrane=parse_ranges("NULL")
)
SECRETED = ManifestRow("secreted", "L" * LENGTH, signal=parse_ranges("1-20"))


def test_a_signal_peptide_is_unknown_only_where_one_could_be():
    signal, membrane, disorder = compute_track_labels(WHOLE, None).T
    assert signal.tolist() == [UNKNOWN_LABEL] * 60 + [0] * 140
    assert (membrane == 0).all()
    assert (disorder == UNKNOWN_LABEL).all()
    assert compute_track_labels(SECRETED, None)[:, 0].tolist() == [1] * 20 + [0] * 180


def test_signal_label_is_unknown_in_a_predicted_n_terminal_domain(tmp_path):
    model = replace(CONSTRUCT, neighbours=tmp_path / "model.npy")
    assert (
        compute_track_labels(model, None)[:, 0].tolist()
        == [UNKNOWN_LABEL] * 80 + [0] * 120
    )
    assert (compute_track_labels(CONSTRUCT, None)[:, 0] == 0).all()


def test_only_predicted_structures_give_disorder_labels(tmp_path):
    spans = [3] * 100 + [9] * 100
    pairs = np.array(
        [(i - step, i) for i in range(10, LENGTH) for step in range(1, spans[i] + 1)]
    )
    model = ManifestRow("model", "A" * LENGTH, neighbours=tmp_path / "model.npy")
    assert compute_track_labels(model, pairs)[[50, 150], 2].tolist() == [1, 0]
    assert compute_track_labels(CONSTRUCT, pairs)[[50, 150], 2].tolist() == [
        UNKNOWN_LABEL,
        0,
    ]


def test_a_row_with_only_tracks_needs_a_network_that_has_them():
    assert is_domain_training_row(SECRETED, tracks=True)
    assert not is_domain_training_row(SECRETED, tracks=False)


@given(st.text("ACDEFGHIKL", min_size=1, max_size=400), st.integers(0, 1000))
def test_negative_example_has_no_domain(sequence, seed):
    residues = make_unlabelled_residues(sequence, 0)
    negative = make_negative_example(residues, np.random.default_rng(seed))
    assert 0 < len(negative) < 500
    assert (negative["domain"] == UNASSIGNED).all()


@given(st.integers(26, 300), st.integers(0, 1000))
def test_reversed_and_fragment_negatives_are_substrings(length, seed):
    sequence, rng = make_random_sequence(length, seed), np.random.default_rng(seed)
    residues = make_unlabelled_residues(sequence, 0)
    reversed_part, fragment = (
        get_sequence(make_negative_example(residues, rng, negative_type))
        for negative_type in ("reversed", "fragment")
    )
    assert reversed_part[::-1] in sequence
    assert fragment in sequence
    assert len(fragment) < min(45, length / 2)


@given(st.sampled_from(list(FUSION_TYPES)), st.integers(0, 1000))
def test_each_part_of_a_fusion_is_a_separate_continuous_domain(fusion_type, seed):
    first, other = (make_unlabelled_residues(code * 80, 0) for code in "AC")
    rng = np.random.default_rng(seed)
    fused = fuse_chains(first, lambda: other, None, rng, fusion_type)
    assert (np.diff(fused["domain"]) >= 0).all()
    sizes = np.bincount(fused["domain"])
    assert len(sizes) > 1
    assert ((sizes > 75) & (sizes <= 80)).all()
    if fusion_type == "sandwich":
        assert get_sequence(fused[fused["domain"] == 1]) == "C" * sizes[1]
        assert sizes[[0, 2]].tolist() == [80, 80]


def test_negative_example_has_the_composition_of_the_domains():
    residues = make_unlabelled_residues("S" * 100 + "LV" * 50, UNASSIGNED)
    residues["domain"][100:] = 0
    negatives = [
        make_negative_example(residues, np.random.default_rng(seed))
        for seed in range(20)
    ]
    composition = Counter("".join(map(get_sequence, negatives)))
    assert composition["S"] < 0.05 * composition.total()


def test_row_types_are_sampled_by_weight_and_whole_proteins_are_not_fused(tmp_path):
    chains = load_chains([CONSTRUCT, WHOLE, SECRETED], tmp_path, 0)
    stream, rng = DomainStream(chains, None, 600), np.random.default_rng(0)
    by_majority = defaultdict(list)
    for _ in range(1000):
        residues = stream.sample_example(rng).residues
        by_majority[Counter(get_sequence(residues)).most_common(1)[0][0]].append(
            residues
        )
    assert abs(len(by_majority["W"]) - 430) < 50
    assert abs(len(by_majority["L"]) - 150) < 30
    positives = [chain for chain in by_majority["W"] if chain["domain"].max() >= 0]
    assert abs(len(positives) / len(by_majority["W"]) - 0.82) < 0.05
    # The protein, or its domain alone.
    assert {(len(chain), chain["domain"].max()) for chain in positives} == {
        (200, 0),
        (90, 0),
    }
    for batch in islice(stream, 20):
        assert (batch["domain"][batch["tracks"][..., 0] == 1] == UNASSIGNED).all()


@pytest.mark.parametrize("others", [[], [SECRETED]])
def test_only_a_track_that_some_row_shows_is_trained(tmp_path, others):
    stream = DomainStream(
        load_chains([CONSTRUCT, WHOLE, *others], tmp_path, 0), None, 600
    )
    labels = torch.cat([batch["tracks"].flatten(0, 1) for batch in islice(stream, 10)])
    assert (labels != UNKNOWN_LABEL).any(0).tolist() == [bool(others), False, False]


@pytest.mark.parametrize(
    ("multi", "fraction"), [(1, 0.64), (5, 0.7), (9, 0.9), (10, 1)]
)
def test_multi_domain_chains_are_favoured_only_while_scarce(tmp_path, multi, fraction):
    choppings = ["1-100,101-200"] * multi + ["1-200"] * (10 - multi)
    rows = [
        ManifestRow(
            str(n),
            "A" * LENGTH,
            domains=parse_ranges(text),
            scheme="scop",
            cluster=str(n),
        )
        for n, text in enumerate(choppings)
    ]
    weights = DomainStream(load_chains(rows, tmp_path, 0), None, 600).weights
    assert weights[:multi].sum() / weights.sum() == pytest.approx(fraction)


def test_ted_chopping_adds_a_cath_chain(tmp_path):
    row = replace(WHOLE, scheme="scop", ted=parse_ranges("61-100,101-150"))
    chains = DomainStream(load_chains([row], tmp_path, 0), None, 600).chains
    assert [chain.residues["domain"].max() for chain in chains] == [0, 1]
    assert [chain.scheme == SCOP for chain in chains] == [True, False]


def test_cropped_neighbours_are_pooled_into_cells(tmp_path):
    stream = DomainStream(load_chains([WHOLE], tmp_path, 0), None, 600)
    pairs = np.array([(10, 150), (104, 161), (120, 190)])
    example = DomainExample(stream.chains[0].residues, SCOP, pairs).crop(
        slice(100, 180)
    )
    batch = stream.collate_examples([example], np.random.default_rng(0))
    assert batch["neighbours"][0].nonzero().tolist() == [[1, 15], [15, 1]]


def test_adding_tracks_leaves_the_domains_as_they_were():
    network = build_network("domain", esm="8M", width=16, channels=8, blocks=1).eval()
    stem = network.language_stem
    layers, heads, _ = stem.from_attention.shape
    features = EsmFeatures(
        attention=torch.rand(layers, 1, heads, 8, 8),
        hidden=torch.randn(1, 32, stem.from_hidden.in_features),
        contacts=torch.rand(1, 2, 8, 8),
    )
    tokens = tokenize(["ACDEFGHI" * 4], 32)
    before, after = (
        model(model.embed(features, tokens))
        for model in (
            network,
            network.expand_network(replace(network.settings, tracks=True)).eval(),
        )
    )
    assert torch.equal(before.same, after.same)
    assert torch.equal(before.in_domain, after.in_domain)
    assert (before.tracks.shape, after.tracks.shape) == ((1, 32, 0), (1, 32, 3))


def test_interpolation_keeps_weights_that_init_lacks(tmp_path):
    sizes = {"esm": "8M", "width": 16, "channels": 8, "blocks": 1}
    start, tuned = (
        build_network("domain", **sizes),
        build_network("domain", **sizes, tracks=True),
    )
    start.pair_norm.bias.data.fill_(4)
    save_checkpoint(start, tmp_path / "start.safetensors")
    branch = tuned.track_head.from_hidden.weight.clone()
    interpolate_weights(tuned, tmp_path / "start.safetensors", 0.25)
    assert (tuned.pair_norm.bias == 1).all()
    assert torch.equal(tuned.track_head.from_hidden.weight, branch)
