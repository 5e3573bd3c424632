"""Device-specific products, with oneDNN's kernels and with their public fallbacks."""

import subprocess
import sys

import pytest
import torch
from helpers import CPU, make_random_tokens
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.core.target import Alignment
from respre_domain.features.cpu import int8, onednn
from respre_domain.features.devices import describe_arithmetic, get_fast_dtype
from respre_domain.features.linalg import (
    FrozenLinear,
    compute_weighted_sum,
    multiply_symmetric,
)
from respre_domain.networks.batching import TILE_PAIRS
from respre_domain.networks.checkpoint import build_network
from respre_domain.networks.contact_model import ContactModel

FLOAT_PROBES = [
    onednn.has_dense_product,
    onednn.has_packed_linear,
    onednn.has_fused_convolution,
]
requires_onednn = pytest.mark.skipif(
    not onednn.has_dense_product(torch.float32), reason="needs oneDNN on x86-64"
)


@pytest.fixture
def reset_probes():
    def reset():
        for probe in [*FLOAT_PROBES, int8.has_int8_product]:
            probe.cache_clear()

    reset()
    yield reset
    reset()


@given(
    st.tuples(*[st.integers(1, 20)] * 4),
    st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_weighted_sum_is_rounded_only_once(shape, dtype):
    generator = torch.Generator().manual_seed(sum(shape))
    values = torch.randn(shape, generator=generator).to(dtype)
    weights = torch.randn(shape[:3], generator=generator).to(dtype)
    expected = torch.einsum("btrc,btr->brc", values.double(), weights.double())
    actual = compute_weighted_sum(values, weights)
    torch.testing.assert_close(actual, expected.to(dtype))


@requires_onednn
@given(st.integers(1, 3), st.integers(1, 40), st.booleans())
def test_packed_linear_matches_dense_linear(batch_size, length, gelu):
    torch.manual_seed(length)
    dtype = get_fast_dtype(CPU)
    layer = FrozenLinear(48, 80, gelu).requires_grad_(False).to(dtype)
    values = torch.randn(batch_size, length, 48).to(dtype)
    packed_weight = onednn.pack_linear_weight(layer.weight)
    actual = onednn.apply_packed_linear(values, packed_weight, layer.bias, gelu)
    torch.testing.assert_close(actual, layer(values), atol=0.02, rtol=0)


@requires_onednn
@pytest.mark.parametrize("probe", FLOAT_PROBES)
def test_probe_accepts_this_torch_and_preserves_the_random_state(reset_probes, probe):
    random_state = torch.get_rng_state()
    assert probe(torch.float32)
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("machine", ["aarch64", "arm64"])
def test_arm_uses_the_default_blas(reset_probes, monkeypatch, machine):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr(torch.Tensor, "to_mkldnn", lambda _: pytest.fail("oneDNN"))
    matrix = torch.randn(1, 300, 300)
    product = multiply_symmetric(matrix, matrix.mT)
    torch.testing.assert_close(product, matrix @ matrix.mT, atol=1e-3, rtol=0)
    assert not any(probe(torch.float32) for probe in FLOAT_PROBES)
    assert describe_arithmetic(CPU) == "float32"


def test_prediction_survives_removal_of_the_private_kernels(reset_probes, monkeypatch):
    monkeypatch.setitem(TILE_PAIRS, "cpu", 1000)
    model = ContactModel(build_network("contact", blocks=2), CPU, dtype=torch.float32)
    inputs = "A" * 40, Alignment(make_random_tokens(9, 40))
    expected = model(*inputs).probabilities
    reset_probes()
    for namespace in ("mkldnn", "onednn"):
        monkeypatch.setattr(torch.ops, namespace, object())
    torch.testing.assert_close(model(*inputs).probabilities, expected)
    assert not int8.has_int8_product()
    layer = FrozenLinear(8, 8)
    layer.convert_weights(torch.bfloat16)
    assert layer(torch.ones(2, 8)).shape == (2, 8)


@requires_onednn
def test_bfloat16_is_not_used_if_onednn_is_limited_to_avx2(monkeypatch):
    """The subprocess reports bfloat16 instructions, whether or not this CPU has any."""
    program = """
import torch
capabilities = {**torch.cpu.get_capabilities(), "avx512_bf16": True}
torch.cpu.get_capabilities = lambda: capabilities
from respre_domain.features.devices import get_fast_dtype
from respre_domain.features.linalg import FrozenLinear
assert get_fast_dtype(torch.device("cpu")) == torch.float32
layer = FrozenLinear(8, 8)
layer.convert_weights(torch.bfloat16)
layer(torch.ones(2, 8))
"""
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    subprocess.run([sys.executable, "-c", program], check=True)
