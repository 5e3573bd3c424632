"""Real Dask workers on loopback, one of them killed or over its memory limit."""

import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from helpers import make_command, parse_tsv, write_contact_maps

from respre_domain.batch.rendering import RunSpec

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

WORKER_FLAGS = "--no-nanny --no-dashboard --nthreads 1 --host 127.0.0.1"


def parse_without_times(table):
    return [row | {"time_sec": ""} for row in parse_tsv(table)]


@pytest.fixture
def client():
    scheduler = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=0, **scheduler) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def start_workers(client, tmp_path):
    def start(count, *extra_flags):
        program = [sys.executable, "-m", "dask", "worker", client.scheduler.address]
        arguments = [*program, *WORKER_FLAGS.split(), *extra_flags]
        workers = [subprocess.Popen(arguments, cwd=tmp_path) for _ in range(count)]
        for worker in workers:
            stack.callback(worker.wait)
            stack.callback(worker.kill)
        client.wait_for_workers(count, timeout=120)
        return workers

    with ExitStack() as stack:
        yield start


def test_two_workers_one_killed_match_the_serial_run(
    cli, client, start_workers, tmp_path
):
    predict = ("predict", write_contact_maps(tmp_path / "in", 64), "--save", "gff3")
    serial_output, distributed_output = tmp_path / "serial", tmp_path / "distributed"
    _, expected, _ = cli(*predict, "-o", serial_output)
    workers = start_workers(2, "--preload", "respre_domain.batch.workers")
    arguments = make_command(
        *predict, "-o", distributed_output, "--scheduler", client.scheduler.address
    )
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as run:
        table = "".join(run.stdout.readline() for _ in range(10))
        assert run.poll() is None
        workers[0].kill()
        table += run.stdout.read()
    assert run.returncode == 0
    assert parse_without_times(table) == parse_without_times(expected)
    for path in serial_output.glob("*.gff3"):
        assert (distributed_output / path.name).read_text() == path.read_text()


@pytest.fixture
def cluster():
    """Two workers in this process. Work stealing is off, as it would hide a stall."""
    network = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    workers = {"n_workers": 2, "threads_per_worker": 1, "processes": False}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(**network, **workers) as cluster,
    ):
        yield cluster


@pytest.fixture
def predict_over_memory_limit(cli, cluster, tmp_path, monkeypatch):
    """Predicts 64 maps. Some workers pass their memory limit in their first chunk."""
    monkeypatch.setattr("respre_domain.batch.cluster.POLL_SECONDS", 0.1)
    monkeypatch.setattr("respre_domain.batch.cluster.STALL_TIMEOUT_SECONDS", 0.5)
    render = RunSpec.render_chunk

    def predict(worker_names):
        def render_over_memory_limit(spec, *arguments):
            worker = distributed.get_worker()
            if worker.name in worker_names:
                # Pausing matters only with another chunk waiting behind this one.
                while not worker.state.ready:
                    time.sleep(0.01)
                worker.memory_manager.memory_limit = 1
                while worker.status.name != "paused":
                    time.sleep(0.01)
            return render(spec, *arguments)

        monkeypatch.setattr(RunSpec, "render_chunk", render_over_memory_limit)
        options = ("--method", "fupred", "--scheduler", cluster.scheduler_address)
        return cli("predict", write_contact_maps(tmp_path / "in", 64), *options)

    return predict


def test_a_paused_worker_s_chunks_are_resubmitted(predict_over_memory_limit):
    status, table, messages = predict_over_memory_limit({0})
    assert (status, len(parse_tsv(table))) == (0, 64)
    assert "has paused at its memory limit, so others take its chains" in messages


def test_a_run_ends_when_every_worker_has_paused(predict_over_memory_limit):
    status, _, messages = predict_over_memory_limit({0, 1})
    assert status == 1
    assert "every Dask worker has paused at its memory limit" in messages
