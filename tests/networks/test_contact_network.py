from dataclasses import replace

import pytest
import torch
from helpers import CPU, TRAINING_EXAMPLES, make_random_sequence, make_random_tokens
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.core.options import Options
from respre_domain.core.target import Alignment, get_contact_coordinates
from respre_domain.evaluation.contacts import compute_contact_precision
from respre_domain.features.adapter import tokenize
from respre_domain.features.geometry import compute_distances
from respre_domain.features.language_model import load_language_model
from respre_domain.features.precision import compute_precision_matrix
from respre_domain.features.windows import Crop
from respre_domain.formats.manifest import read_manifest
from respre_domain.inference import TargetPredictor
from respre_domain.inference.shipped_models import find_shipped_network
from respre_domain.networks.batching import TILE_PAIRS
from respre_domain.networks.checkpoint import build_network, load_checkpoint
from respre_domain.networks.contact_model import ContactModel
from respre_domain.networks.precision_stem import apply_product_correction


@pytest.fixture
def respre():
    return load_checkpoint(find_shipped_network("respre"))


def test_trunk_has_the_published_architecture(respre):
    assert len(respre.blocks) == 22
    assert respre.precision_stem.from_couplings.weight.shape == (64, 441)


@pytest.mark.parametrize(
    ("dtype", "length", "tolerance"),
    [(torch.float32, 70, 1e-4), (torch.bfloat16, 34, 0.08)],
)
def test_fusion_tiling_and_bfloat16_match_the_eager_network(
    respre, monkeypatch, dtype, length, tolerance
):
    tokens = make_random_tokens(50, length)
    full = Crop.from_length(length)
    with torch.no_grad():
        precision = compute_precision_matrix(torch.from_numpy(tokens)[None])
        logits = respre(respre.precision_stem(precision, full), full)
    expected = logits.distances[0, :, :, 0].sigmoid()

    monkeypatch.setitem(TILE_PAIRS, "cpu", 1000)
    maps = ContactModel(respre, CPU, dtype=dtype)("A" * length, Alignment(tokens))
    torch.testing.assert_close(maps.probabilities, expected, atol=tolerance, rtol=0)
    assert torch.equal(maps.probabilities, maps.probabilities.T)
    assert maps.secondary.shape == (length,)


@given(st.integers(12, 40), st.integers(0, 99))
def test_the_correction_removes_a_product_and_keeps_a_coupling(length, seed):
    scale = 0.5 + torch.rand(length, generator=torch.Generator().manual_seed(seed))
    norms = scale.outer(scale)[None]
    mask = torch.ones_like(norms, dtype=torch.bool)
    assert apply_product_correction(norms, mask).abs().max() < 0.01
    norms[0, 1, 9] += 1
    assert apply_product_correction(norms, mask)[0, :, :, 0].argmax() == length + 9
    assert not apply_product_correction(0 * norms, ~mask).any()


def test_cropped_language_features_match_the_full_map():
    network = build_network("contact", blocks=1, esm="8M").eval()
    language_model = load_language_model("8M", CPU, dtype=torch.float32)
    tokens = tokenize([make_random_sequence(40)])
    crop = Crop(rows=torch.arange(10, 20)[None], columns=torch.arange(10)[None])
    with torch.no_grad():
        full = network.compute_language_features(
            language_model, tokens, Crop.from_length(40)
        )
        cropped = network.compute_language_features(language_model, tokens, crop)
    torch.testing.assert_close(cropped, tuple(values[:, 10:20, :10] for values in full))


def test_language_stem_works_with_and_without_an_alignment():
    model = ContactModel(build_network("contact", blocks=1, esm="8M"), CPU)
    sequence = make_random_sequence(40)
    unaligned = model(sequence, None).probabilities
    aligned = model(sequence, Alignment(make_random_tokens(9, 40))).probabilities
    reversed_map = model(sequence[::-1], None).probabilities
    assert unaligned.shape == (40, 40)
    assert not torch.allclose(unaligned, aligned)
    assert not torch.allclose(unaligned, reversed_map)


def test_environment_variable_forces_float32(respre, monkeypatch):
    monkeypatch.setenv("RESPRE_DOMAIN_FLOAT32", "1")
    assert ContactModel(respre, CPU).dtype == torch.float32
    assert TargetPredictor(Options()).provenance["float32"] is True


def test_added_language_stem_improves_precision_before_training(respre):
    rows = {row.id: row for row in read_manifest(TRAINING_EXAMPLES / "train.tsv")}
    row = rows["1yeb"]
    distance = compute_distances(
        torch.from_numpy(get_contact_coordinates(row.read_coordinates()))
    )

    def compute_long_range_precision(network):
        maps = ContactModel(network, CPU)(row.sequence, None)
        return compute_contact_precision(maps.probabilities, distance)["long_top_L"]

    # On a single sequence, ESM-2 8M is barely more precise than the trunk.
    expanded = respre.expand_network(replace(respre.settings, esm="150M"))
    assert (
        compute_long_range_precision(expanded)
        > compute_long_range_precision(respre) + 0.05
    )
