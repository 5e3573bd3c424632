"""The disk cache of ESM-2's output."""

from functools import partial

import torch
from training_helpers import read_logged_values

from respre_domain.features.adapter import PADDING, tokenize
from respre_domain.features.esm2 import Esm2
from respre_domain.features.language_model import load_language_model
from respre_domain.networks.checkpoint import build_network
from respre_domain.networks.domain import EsmFeatures
from respre_domain.training.config import load_config
from respre_domain.training.modules.embedding_cache import (
    EmbeddingCache,
    cast_to_bfloat16,
)
from respre_domain.training.run import train


def test_cast_matches_torch_for_every_finite_float8():
    values = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn)
    is_finite = values.float().isfinite()
    assert torch.equal(
        cast_to_bfloat16(values)[is_finite], values.bfloat16()[is_finite]
    )


def test_a_pool_runs_esm_once_for_each_sequence(tmp_path, monkeypatch):
    runs, layers = [], Esm2.iter_layers

    def record_tokens(self, tokens, *rest):
        runs.extend(row[row != PADDING].tolist() for row in tokens)
        yield from layers(self, tokens, *rest)

    monkeypatch.setattr(Esm2, "iter_layers", record_tokens)
    settings = [
        "model=domain",
        "model.esm=8M",
        "model.blocks=1",
        "data.pool=2",
        "trainer.log_every_n_steps=1",
    ]
    train(load_config([*settings, "trainer.max_steps=8", "out=a"]))
    run_count = len(runs)
    assert len(set(map(tuple, runs))) == run_count > 2
    train(load_config([*settings, "trainer.max_steps=8", "out=b"]))
    assert len(runs) == run_count
    assert read_logged_values("a", "train/loss") == read_logged_values(
        "b", "train/loss"
    )


def test_cache_key_includes_weights_and_dtype(tmp_path):
    def get_cached_value(value, weights, dtype):
        shapes = [(1, 1, 1, 1, 1), (1, 4, 1), (1, 2, 1, 1)]
        features = EsmFeatures(*(torch.full(shape, value) for shape in shapes))
        cache = EmbeddingCache(tmp_path, weights, dtype)
        cached = cache.get_features(lambda _: features, tokenize(["ACDE"]))
        return cached.contacts.max().item()

    assert get_cached_value(1.0, "a", torch.float32) == 1
    assert get_cached_value(2.0, "a", torch.float32) == 1
    assert get_cached_value(3.0, "b", torch.float32) == 3
    assert get_cached_value(4.0, "a", torch.bfloat16) == 4


def test_batch_of_separately_cached_rows_matches_esm(tmp_path):
    network = build_network("domain", esm="8M", width=16, channels=8, blocks=1)
    model = load_language_model("8M", torch.device("cpu"), dtype=torch.float32)
    extract_features, cache = (
        partial(network.extract_features, model),
        EmbeddingCache(tmp_path, "a", torch.float32),
    )
    short, long = "MKTAYIAKQRQISFVKS", "GSHMLEDPVDAFQLGKRAYELGLDEEAIKWF"
    cache.get_features(extract_features, tokenize([short]))
    tokens = tokenize([long, short], 46)
    cached, computed = (
        cache.get_features(extract_features, tokens),
        extract_features(tokens),
    )
    assert_close_enough = partial(torch.testing.assert_close, rtol=0.07, atol=0.002)
    assert_close_enough(cached.attention, computed.attention)
    assert_close_enough(cached.contacts, computed.contacts)
    assert_close_enough(
        cached.hidden[tokens != PADDING], computed.hidden[tokens != PADDING]
    )
