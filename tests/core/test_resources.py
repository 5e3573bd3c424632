import os

import pytest

from respre_domain.core.resources import clamp_openmp_threads, get_usable_core_count


@pytest.mark.parametrize(
    ("limit", "expected"),
    [("1", 1), (" 3 ", 3), ("2,8", 2), ("64", 4), ("", 4), ("0", 4), ("all", 4)],
)
def test_core_count_respects_the_affinity_mask_and_openmp(monkeypatch, limit, expected):
    monkeypatch.setattr("os.cpu_count", lambda: 128)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 8, 9}, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert get_usable_core_count() == expected


def test_openmp_threads_are_lowered_to_the_affinity_mask(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    clamp_openmp_threads()
    assert os.environ["OMP_NUM_THREADS"] == "2"
    monkeypatch.delenv("OMP_NUM_THREADS")
    clamp_openmp_threads()
    assert "OMP_NUM_THREADS" not in os.environ


def test_core_count_without_affinity_support_is_the_cpu_count(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 10)
    monkeypatch.delattr("os.sched_getaffinity", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert get_usable_core_count() == 10
