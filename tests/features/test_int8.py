import subprocess
import sys

import pytest
import torch
from helpers import CPU, load_example_proteins, make_random_sequence
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from respre_domain.features.adapter import tokenize
from respre_domain.features.cpu.int8 import Int8Weights
from respre_domain.features.devices import has_fast_int8
from respre_domain.features.language_model import load_language_model

pytestmark = pytest.mark.skipif(not has_fast_int8(CPU), reason="needs x86-64 with AVX2")


@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from([-3, 0, 3]))
def test_each_token_is_close_and_independent_of_the_others(seed, length, offset):
    generator = torch.Generator().manual_seed(seed)
    weight, bias = torch.randn(80, 48, generator=generator), torch.zeros(80)
    sizes = 100 ** torch.randn(2, length, 1, generator=generator)
    values = (torch.randn(2, length, 48, generator=generator) + offset) * sizes
    quantized = Int8Weights(weight)
    actual, expected = (
        quantized.apply_linear(values, bias),
        functional.linear(values, weight),
    )
    assert ((actual - expected).norm(dim=2) < 0.02 * expected.norm(dim=2)).all()
    assert torch.equal(quantized.apply_linear(values[1, -1:], bias), actual[1, -1:])


def test_zeros_give_the_bias():
    weight, bias = torch.randn(16, 32), torch.randn(16)
    weight[0] = 0
    values = torch.stack([torch.zeros(32), torch.ones(32)])
    outputs = Int8Weights(weight).apply_linear(values, bias)
    assert torch.equal(outputs[0], bias)
    assert outputs[1, 0] == bias[0]


@pytest.mark.parametrize("sequence", [load_example_proteins()["THIO_ECOLI"], "Q" * 60])
def test_esm2_stays_close_to_float32(sequence):
    (actual,) = load_language_model("8M", CPU).embed([sequence], layer=6)
    reference = load_language_model("8M", CPU, dtype=torch.float32)
    (expected,) = reference.embed([sequence], layer=6)
    assert (actual - expected).norm() < 0.08 * expected.norm()


def test_embedding_is_independent_of_the_batch():
    model = load_language_model("8M", CPU)
    tokens = tokenize(
        [make_random_sequence(70), make_random_sequence(64), make_random_sequence(78)]
    )
    *_, batched = model.iter_layers(tokens, attention_from=5)
    *_, alone = model.iter_layers(tokens[:1], attention_from=5)
    assert torch.equal(alone.hidden[0], batched.hidden[0])
    assert torch.equal(alone.attention[0], batched.attention[0])


def test_requesting_float32_disables_int8(monkeypatch):
    def is_quantized(dtype=None):
        model = load_language_model("8M", CPU, dtype=dtype)
        return model.blocks[0].feed_in.int8_weights is not None

    assert is_quantized()
    assert is_quantized(torch.bfloat16)
    assert not is_quantized(torch.float32)
    monkeypatch.setenv("RESPRE_DOMAIN_FLOAT32", "1")
    assert not is_quantized()


def test_products_are_exact_if_onednn_is_limited_to_avx2(monkeypatch):
    """This also exercises the path without VNNI on a CPU that has it."""
    program = """
import torch
from respre_domain.features.cpu.int8 import Int8Weights, has_int8_product
assert has_int8_product()
levels, weight = torch.full((64, 64), 255, dtype=torch.uint8), torch.ones(64, 64)
expected = torch.tensor(255.0 * 64)
assert Int8Weights(weight).multiply_levels(levels).allclose(expected, rtol=0.01)
saturated = Int8Weights(weight, limit_pairs=False).multiply_levels(levels)
assert saturated.max() < 0.6 * expected
"""
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    subprocess.run([sys.executable, "-c", program], check=True)


@given(
    st.integers(0, 999),
    st.sampled_from([1, 7, 64, 300]),
    st.sampled_from([33, 64, 640]),
    st.sampled_from([-3, 0, 3]),
)
def test_largest_inputs_never_saturate(seed, row_count, input_count, offset):
    generator = torch.Generator().manual_seed(seed)
    weight = torch.randn(48, input_count, generator=generator) + offset
    quantized = Int8Weights(weight)
    # A one-hot input cannot saturate, so it reveals the quantized weights.
    rounded = quantized.multiply_levels(torch.eye(input_count, dtype=torch.uint8))
    is_set = torch.rand(row_count, input_count, generator=generator) < 0.9
    levels = 255 * is_set.to(torch.uint8)
    actual = quantized.multiply_levels(levels)
    torch.testing.assert_close(actual, levels.float() @ rounded, atol=0.5, rtol=1e-5)
