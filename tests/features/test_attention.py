import math

import torch
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.features.attention import PaddingMask, compute_attention


@given(
    st.integers(0, 999),
    st.sampled_from([0.1, 1, 4, 30]),
    st.sampled_from([-400, -100, 0, 100, 400]),
    st.booleans(),
)
def test_attention_matches_softmax_for_extreme_scores(seed, spread, offset, with_maps):
    generator = torch.Generator().manual_seed(seed)
    query, key, value = torch.randn(3, 2, 3, 9, 8, generator=generator)
    query *= spread
    query[..., 0], key[..., 0] = offset, 1
    bias = torch.zeros(2, 1, 1, 9)
    bias[1, ..., 6:] = -math.inf
    scores = query.double() @ key.double().mT * math.log(2) + bias
    expected = scores.softmax(-1).float()
    output, maps = compute_attention(query, key, value, PaddingMask(bias, 6), with_maps)
    torch.testing.assert_close(output, expected @ value, atol=1e-3, rtol=0)
    if with_maps:
        assert torch.allclose(maps.normalize(), expected, atol=1e-3)
    else:
        assert maps is None
