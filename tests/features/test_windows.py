from itertools import pairwise

import pytest
import torch
from helpers import CPU
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.features.windows import (
    WindowBlender,
    compute_taper,
    split_into_shortest_windows,
    split_into_windows,
)


@given(st.integers(1, 40_000), st.sampled_from([1, 4]))
def test_each_residue_has_a_high_weight_in_some_window(length, step):
    max_weight = torch.zeros(length)
    for window in split_into_windows(length, 1022, step=step):
        assert window.start % step == 0
        assert window.stop - window.start <= 1022
        max_weight[window] = max_weight[window].maximum(
            compute_taper(window, length, CPU)
        )
    assert max_weight.min() > 0.4


@given(st.integers(1, 40_000), st.sampled_from([1022, 1534]), st.sampled_from([1, 4]))
def test_shortest_windows_have_the_minimum_overlap(length, size, step):
    windows = split_into_shortest_windows(length, size, step)
    assert len(windows) == len(split_into_windows(length, size, step=step))
    assert (windows[0].start, windows[-1].stop) == (0, length)
    assert all(
        window.start % step == 0 and window.stop - window.start <= size
        for window in windows
    )
    for earlier, later in pairwise(windows):
        assert 0 <= earlier.stop - later.start - size // 3 <= 2 * step


def test_chain_slightly_longer_than_a_window_costs_a_third_more():
    windows = split_into_shortest_windows(1535, 1534, step=4)
    assert sum(window.stop - window.start for window in windows) < 1.34 * 1535


@given(st.integers(1, 300))
def test_blending_preserves_values_on_which_windows_agree(length):
    values = torch.randn(length, 3)
    windows = split_into_windows(length, 60)
    blender = WindowBlender(windows, CPU)
    mean = blender.create_mean(3)
    for window in windows:
        blender.add_window(mean, window, values[window])
    torch.testing.assert_close(mean, values)


def test_blend_changes_monotonically_across_an_overlap():
    first, second = slice(0, 60), slice(40, 100)
    blender = WindowBlender([first, second], CPU)
    mean = blender.create_mean()
    blender.add_window(mean, first, torch.zeros(60))
    blender.add_window(mean, second, torch.ones(60))
    assert (mean[:40] == 0).all()
    assert (mean[39:61].diff() > 0).all()
    assert (mean[60:] == 1).all()
    assert mean[49] + mean[50] == pytest.approx(1)


def test_pairs_outside_every_window_get_the_prior():
    windows = split_into_windows(1501, 1022, step=4)
    blender = WindowBlender(windows, CPU, pairs=True, cell=4, prior_weight=1e-3)
    mean = blender.create_mean(prior=-6.0)
    for window in windows:
        cells = len(range(window.start, window.stop, 4))
        blender.add_window(mean, window, torch.ones(cells, cells))
    assert mean.shape == (376, 376)
    assert mean[0, -1] == pytest.approx(-6)
    assert mean.diagonal().min() > 0.97
