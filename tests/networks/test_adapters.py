"""LoRA adapters on ESM-2: training, merging, pruning and checkpoints."""

from dataclasses import replace

import pytest
import torch
from helpers import ESM_DIRECTORY, load_example_proteins

from respre_domain import InputError
from respre_domain.features.adapter import tokenize
from respre_domain.features.esm2_lora import TrainableEsm2
from respre_domain.features.language_model import load_language_model
from respre_domain.networks.checkpoint import load_checkpoint, save_checkpoint
from respre_domain.networks.domain import DomainNetwork, DomainSettings

CPU = torch.device("cpu")
SETTINGS = DomainSettings("8M", width=32, channels=8, blocks=1, tracks=True)
THIOREDOXIN = load_example_proteins()["THIO_ECOLI"]
TOKENS = tokenize([THIOREDOXIN[:62], THIOREDOXIN[:41]])


def make_network(update_scale=0.02, **settings):
    torch.manual_seed(0)
    network = DomainNetwork(replace(SETTINGS, adapter_rank=4, **settings)).eval()
    for factor in network.adapters.up.values():
        factor.data.normal_(0, update_scale)
    return network


def load_published(name="8M"):
    return load_language_model(name, CPU, ESM_DIRECTORY, torch.float32)


def read_merged(network):
    language_model = network.load_language_model(CPU, ESM_DIRECTORY, torch.float32)
    return network.extract_features(language_model, TOKENS)


def read_trainable(network, dtype=torch.float32):
    published = load_published(network.settings.esm)
    return network.extract_features(
        TrainableEsm2(published, network.adapters, dtype), TOKENS
    )


@pytest.mark.parametrize("settings", [{}, {"esm": "35M", "esm_depth": 7}])
def test_merged_model_matches_trainable_model(settings):
    network = make_network(**settings)
    merged, trainable = read_merged(network), read_trainable(network)
    torch.testing.assert_close(trainable, merged, atol=2e-3, rtol=2e-3)


def test_adapters_change_features_but_not_the_shared_published_model():
    frozen = DomainNetwork(SETTINGS)
    expected = frozen.extract_features(load_published(), TOKENS)
    adapted = read_merged(make_network())
    assert (adapted.hidden - expected.hidden).abs().max() > 0.1
    torch.testing.assert_close(
        frozen.extract_features(load_published(), TOKENS), expected
    )
    torch.testing.assert_close(read_merged(make_network(update_scale=0)), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_adapter_gets_a_finite_gradient(dtype):
    network = make_network()
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        logits = network(network.embed(read_trainable(network, dtype), TOKENS))
    (logits.same.mean() + logits.in_domain.mean()).backward()
    for factor in network.adapters.parameters():
        assert factor.grad.isfinite().all()
        assert (factor.grad.flatten(1).norm(dim=1) > 0).all()
    assert all(weight.grad is None for weight in load_published().parameters())


def test_checkpoint_restores_adapters(tmp_path):
    network = make_network()
    save_checkpoint(network, tmp_path / "model.safetensors")
    restored = read_merged(load_checkpoint(tmp_path / "model.safetensors"))
    torch.testing.assert_close(restored, read_merged(network), atol=2e-2, rtol=0)


def test_pruning_keeps_the_attention_weights_of_the_remaining_layers():
    full = DomainNetwork(replace(SETTINGS, esm="35M"))
    pruned = full.expand_network(replace(full.settings, adapter_rank=2, esm_depth=8))
    assert pruned.esm_layers == (0, 1, 2, 3, 4, 5, 6, 11)
    weights = pruned.language_stem.from_attention
    assert not weights[:2].any()
    assert torch.equal(weights[2:], full.language_stem.from_attention[[0, -1]])


def test_mismatched_language_model_or_depth_is_rejected():
    with pytest.raises(ValueError, match="adapter_rank=4"):
        make_network().extract_features(load_published(), TOKENS)
    with pytest.raises(InputError, match="esm_depth=7 must be from 6 to 6"):
        make_network(esm_depth=7)
