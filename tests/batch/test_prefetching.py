"""The GPU prefetch thread, tested with a CPU predictor whose `device` says cuda."""

import threading

import pytest
import torch
from helpers import (
    make_random_sequence,
    make_random_tokens,
    parse_tsv,
    write_contact_maps,
)

from respre_domain.batch.pipeline import stream_predictions
from respre_domain.core.errors import ModelError
from respre_domain.core.options import Method, Options
from respre_domain.core.target import Alignment, Target
from respre_domain.inference import TargetPredictor


@pytest.fixture(autouse=True)
def simulate_gpu(monkeypatch):
    initialize = TargetPredictor.__init__

    def initialize_as_cuda(self, options):
        initialize(self, options)
        self.device = torch.device("cuda")

    monkeypatch.setattr(TargetPredictor, "__init__", initialize_as_cuda)
    monkeypatch.setattr("respre_domain.batch.workers.GPU_CHUNK_SIZE", 48)


def test_the_networks_run_while_a_chunk_is_decoded(cli, tmp_path, monkeypatch):
    run_networks, chunk_sizes = TargetPredictor.run_networks, []
    second_has_started = threading.Event()

    def record_chunk(self, targets):
        chunk_sizes.append(len(targets))
        if len(chunk_sizes) == 2:
            second_has_started.set()
        finish = run_networks(self, targets)

        def finish_after_second_start():
            assert second_has_started.wait(60)
            return finish()

        return finish_after_second_start

    monkeypatch.setattr(TargetPredictor, "run_networks", record_chunk)
    maps, options = write_contact_maps(tmp_path / "in", 50), ("--device", "cpu")
    status, table, _ = cli("predict", maps, "-o", tmp_path / "out", *options)
    assert (status, chunk_sizes) == (0, [48, 2])
    ids = [row["chain_id"] for row in parse_tsv(table)]
    assert ids == [f"map{index:03}" for index in range(50)]


def make_alignment_targets(count):
    alignment = Alignment(make_random_tokens(5, 30))
    return [
        Target(str(n), make_random_sequence(30), alignment=alignment)
        for n in range(count)
    ]


def test_alignments_are_batched_in_a_chunk(monkeypatch):
    run_networks, sizes = TargetPredictor.run_networks, []

    def record_chunk(self, targets):
        sizes.append(len(targets))
        return run_networks(self, targets)

    monkeypatch.setattr(TargetPredictor, "run_networks", record_chunk)
    predictor = TargetPredictor(Options(Method.FUPRED, device="cpu"))
    assert len(list(stream_predictions(make_alignment_targets(4), predictor))) == 4
    assert sizes == [3, 1]


def test_an_error_in_the_thread_reaches_the_caller_and_ends_the_thread(monkeypatch):
    def raise_model_error(self, targets):
        raise ModelError("no weights")

    monkeypatch.setattr(TargetPredictor, "run_networks", raise_model_error)
    initial_threads = set(threading.enumerate())
    with pytest.raises(ModelError, match="no weights"):
        list(
            stream_predictions(
                make_alignment_targets(9), TargetPredictor(Options(device="cpu"))
            )
        )
    assert set(threading.enumerate()) <= initial_threads
