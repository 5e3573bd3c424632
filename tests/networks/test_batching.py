"""Batch occupancy, batch size limits, threading, and invariance to batching."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from helpers import CPU, ESM_DIRECTORY, make_random_sequence, make_random_tokens
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.batch.workers import GPU_CHUNK_SIZE
from respre_domain.core.target import Alignment
from respre_domain.features.thread_pool import map_in_thread_pool
from respre_domain.inference.shipped_models import find_shipped_network
from respre_domain.networks import contact_model
from respre_domain.networks.batching import (
    BATCH_RESIDUES,
    BatchSizeLimit,
    batch_by_size,
)
from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.networks.contact_model import ContactModel
from respre_domain.networks.domain_model import DomainModel


def load_shipped_model(model_class, name, dtype=torch.float32):
    return model_class(
        load_checkpoint(find_shipped_network(name)), CPU, ESM_DIRECTORY, dtype
    )


@pytest.fixture
def set_threads():
    original_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(original_count)


@given(st.lists(st.integers(1, 120)), st.booleans())
def test_batches_contain_every_item_within_their_capacity(sizes, mixed):
    batches = batch_by_size(sizes, int, 100, mixed)
    assert [size for batch in batches for size in batch] == sorted(sizes, reverse=True)
    assert all(len(batch) == 1 or len(batch) * batch[0] <= 100 for batch in batches)
    assert mixed or all(len(set(batch)) == 1 for batch in batches)


def test_gpu_batches_are_80_percent_full_for_proteome_lengths():
    model, capacity = (
        load_shipped_model(DomainModel, "domain-8M"),
        BATCH_RESIDUES["cuda"],
    )
    model.mixes_lengths = True
    lengths = np.random.default_rng(0).lognormal(np.log(350), 0.7, GPU_CHUNK_SIZE)
    sequences = ["A" * int(length) for length in lengths]
    batches = model._create_batches(sequences, [None] * GPU_CHUNK_SIZE, capacity)
    residues = sum(len(window.sequence) for batch in batches for window in batch)
    assert residues > 0.8 * capacity * len(batches)


@pytest.mark.parametrize(("gigabytes", "fraction"), [(80, 1), (3, 1 / 4), (0, 1 / 16)])
def test_gpu_batch_size_scales_with_free_memory(monkeypatch, gigabytes, fraction):
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda _: (gigabytes * 2**30, 0))
    monkeypatch.setattr("torch.cuda.memory_reserved", lambda _: 2 * 2**30)
    monkeypatch.setattr("torch.cuda.memory_allocated", lambda _: 2**30)
    limit = BatchSizeLimit(torch.device("cuda"), BATCH_RESIDUES)
    assert limit.get_batch_size() == fraction * BATCH_RESIDUES["cuda"]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        torch.AcceleratorError("CUDA error: out of memory"),
        RuntimeError(
            "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"
        ),
        RuntimeError("MPS backend out of memory (MPS allocated: 17.94 GiB)"),
        RuntimeError("Invalid buffer size: 14.31 GiB"),
    ],
)
def test_batch_size_is_halved_on_oom_and_remembered(error):
    limit, sizes = BatchSizeLimit(CPU, {"cpu": 32_000}), []

    def run(size, max_size=5000):
        sizes.append(size)
        if size > max_size:
            raise error
        return size

    assert [limit.retry_on_oom(run), limit.retry_on_oom(run)] == [4000, 4000]
    assert sizes == [32_000, 16_000, 8000, 4000, 4000]
    # An input that fits at no batch size must not slow down the pool inputs.
    with pytest.raises(torch.OutOfMemoryError):
        limit.retry_on_oom(partial(run, max_size=0))
    assert limit.get_batch_size() == 4000


def test_other_runtime_errors_are_not_retried():
    sizes = []

    def run(size):
        sizes.append(size)
        return torch.ones(2) + torch.ones(3)

    with pytest.raises(RuntimeError, match="must match the size"):
        BatchSizeLimit(CPU, {"cpu": 32_000}).retry_on_oom(run)
    assert sizes == [32_000]


def test_padded_sequences_match_separate_predictions():
    model = load_shipped_model(DomainModel, "domain-8M")
    sequences = [make_random_sequence(length) for length in (41, 130, 77)]
    contacts = [torch.rand(41, 41), None, None]
    separate = model(sequences, contacts)
    model.mixes_lengths = True
    for actual, expected in zip(model(sequences, contacts), separate, strict=True):
        values = [
            [maps and vars(maps) for maps in passes] for passes in (actual, expected)
        ]
        torch.testing.assert_close(*values, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["respre", "respre-8M"])
def test_padded_alignments_match_separate_predictions(name):
    model = load_shipped_model(ContactModel, name)
    sequences = [make_random_sequence(length) for length in (23, 50, 37)]
    alignments = [
        Alignment(make_random_tokens(60, 23)),
        Alignment(make_random_tokens(9, 50)),
        None,
    ]
    separate = list(map(model, sequences, alignments, strict=True))
    model.mixes_lengths, calls = True, []
    model.network.register_forward_hook(lambda *_: calls.append(1))
    batched = model.predict_many(sequences, alignments)
    assert len(calls) == 1
    for actual, expected in zip(batched, separate, strict=True):
        torch.testing.assert_close(vars(actual), vars(expected), atol=1e-4, rtol=0)


def test_memory_release_counts_pairs_across_calls(monkeypatch):
    model, releases = load_shipped_model(ContactModel, "respre"), []
    monkeypatch.setattr(contact_model, "_PAIRS_PER_MEMORY_RELEASE", 2 * 20**2)
    monkeypatch.setattr(
        contact_model, "release_freed_memory", lambda: releases.append(1)
    )
    for count in range(1, 5):
        model(make_random_sequence(20), None)
        assert len(releases) == count // 2


@pytest.mark.parametrize(("cores", "worker_count", "threads"), [(2, 2, 1), (6, 3, 2)])
def test_cores_are_divided_among_batches(set_threads, cores, worker_count, threads):
    set_threads(cores)
    barrier = threading.Barrier(worker_count, timeout=60)

    def run(batch):
        barrier.wait()
        return batch, torch.get_num_threads()

    assert map_in_thread_pool(run, range(6)) == [(batch, threads) for batch in range(6)]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == cores


def test_maps_are_identical_with_one_and_two_threads(set_threads):
    model = load_shipped_model(DomainModel, "domain-8M", dtype=None)
    sequences = [make_random_sequence(length) for length in (41, 130, 77)]
    set_threads(1)
    expected = [vars(model([sequence])[0][0]) for sequence in sequences]
    set_threads(2)
    actual = [vars(maps) for maps, _ in model(sequences)]
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
