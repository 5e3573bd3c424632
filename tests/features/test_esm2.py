"""The ESM-2 adapter against Hugging Face's own implementation."""

from functools import partial

import pytest
import torch
from helpers import CPU, load_example_proteins, make_random_sequence

from respre_domain.features.adapter import tokenize
from respre_domain.features.language_model import LANGUAGE_MODELS, load_language_model
from respre_domain.features.weights import download_file, find_weights

SPEC = LANGUAGE_MODELS["8M"]


@pytest.fixture(scope="module")
def model():
    return load_language_model("8M", CPU, dtype=torch.float32)


@pytest.fixture(scope="module")
def reference_directory():
    """The snapshot in the cache, so that `transformers` sends no requests itself."""
    for filename in ("config.json", "vocab.txt", "tokenizer_config.json"):
        download_file(SPEC, filename)
    return find_weights(SPEC).parent


@pytest.fixture(scope="module")
def reference(reference_directory):
    from transformers import EsmModel

    model = EsmModel.from_pretrained(reference_directory, attn_implementation="eager")
    return model.eval().requires_grad_(False)


@pytest.fixture(scope="module")
def tokenize_reference(reference_directory):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(reference_directory)
    return partial(tokenizer, padding=True, return_tensors="pt")


def assert_within(actual, expected, tolerance):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def test_layers_match_transformers(model, reference, tokenize_reference):
    sequences = [make_random_sequence(300), "MKVLAAGXBZUO"]
    expected = reference(
        **tokenize_reference(sequences),
        output_attentions=True,
        output_hidden_states=True,
    )
    layers = list(model.iter_layers(tokenize(sequences), attention_from=3))
    assert layers[2].attention is None
    for row, length in enumerate(map(len, sequences)):
        residues = slice(1, length + 1)
        # Some releases of transformers recompute the rotary frequencies, instead of
        # reading the published ones.
        hidden = layers[4].hidden[row, :length]
        assert_within(hidden, expected.hidden_states[5][row, residues], 0.1)
        padded = layers[5].attention[row]
        attention = padded[:, :length, :length]
        assert_within(
            attention, expected.attentions[5][row, :, residues, residues], 0.005
        )
        assert padded.count_nonzero() == attention.count_nonzero()


def test_contact_head_matches_transformers(model, reference, tokenize_reference):
    sequence = load_example_proteins()["THIO_ECOLI"]
    inputs = tokenize_reference([sequence])
    expected = reference.predict_contacts(inputs.input_ids, inputs.attention_mask)
    layers = model.iter_layers(tokenize([sequence], 142), attention_from=0)
    logits = sum(layer.contact_logits for layer in layers)
    logits = logits + logits.mT
    probabilities = (logits + reference.contact_head.regression.bias).sigmoid()
    assert_within(probabilities[:, : len(sequence), : len(sequence)], expected, 0.02)


def test_unknown_residue_is_encoded_as_x(model):
    with_j, with_x = model.embed(["MKVJAAG", "MKVXAAG"], layer=1)
    assert_within(with_j, with_x, 1e-5)


@pytest.mark.parametrize("group_size", [1, 3])
def test_head_groups_do_not_change_the_output(model, monkeypatch, group_size):
    tokens = tokenize([make_random_sequence(41), make_random_sequence(17)])
    *_, single_group = model.iter_layers(tokens, attention_from=5)
    monkeypatch.setattr(
        "respre_domain.features.attention._CACHED_SCORE_COUNT", group_size * 48**2
    )
    *_, in_groups = model.iter_layers(tokens, attention_from=5)
    torch.testing.assert_close(in_groups, single_group, atol=1e-3, rtol=0)


def test_contact_logits_and_reduced_maps_are_requested_independently(model):
    tokens = tokenize([make_random_sequence(20)])
    unreduced = list(model.iter_layers(tokens, attention_from=0))
    layers = list(
        model.iter_layers(
            tokens, 4, 2, reduce=lambda maps: maps.normalize()[..., :3, :3]
        )
    )
    assert [layer.attention is None for layer in layers] == [True] * 4 + [False] * 2
    assert layers[1].contact_logits is None
    assert_within(layers[2].contact_logits, unreduced[2].contact_logits, 1e-3)
    assert_within(layers[4].attention, unreduced[4].attention[..., :3, :3], 1e-3)
