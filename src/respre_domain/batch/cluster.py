"""Prediction on a Dask cluster. Workers write no files; they return the contents."""

import logging
import pickle
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from respre_domain.batch.remote import predict_chunk
from respre_domain.batch.rendering import RenderResult, RunSpec
from respre_domain.batch.workers import CPU_CHUNK_SIZE, GPU_CHUNK_SIZE, TargetGroups
from respre_domain.core.errors import InputError, RespreDomainError

try:
    import distributed
except ImportError as error:
    raise InputError(
        '--scheduler needs Dask: install the extra, as in pip install ".[cluster]"'
    ) from error

logger = logging.getLogger(__name__)

#: The interval at which worker status is polled while a chunk is pending.
POLL_SECONDS = 2.0
#: A worker that is paused and idle for this long is considered stalled.
STALL_TIMEOUT_SECONDS = 30.0
CHUNKS_PER_WORKER = 4
#: Chunks are prefetched for at least this many workers, since more may be starting.
MIN_WORKER_COUNT = 4

_MEMORY_ADVICE = "give workers more memory, or start them with --memory-limit 0"


@contextmanager
def connect_dask_workers(spec: RunSpec, address: str) -> Iterator["DaskWorkers"]:
    """Connect to a Dask scheduler for the duration of a run.

    Parameters
    ----------
    spec : RunSpec
        The settings that are sent with each chunk.
    address : str
        The scheduler's address, such as `tcp://127.0.0.1:8786`.
    """
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())
        message = f"cannot reach a Dask scheduler at {address}: {cause}"
        raise InputError(message) from error
    with client:
        yield DaskWorkers(spec, client, address)


class DaskWorkers:
    """Submits chunks to a cluster, and resubmits those of a stalled worker.

    Dask reschedules a lost worker's tasks. But it pauses a worker at 80% of its memory
    limit until memory is freed, without rescheduling. The networks' memory is never
    freed, so such a worker never resumes. Create it with `connect_dask_workers`.
    """

    def __init__(self, spec: RunSpec, client: distributed.Client, address: str) -> None:
        self.spec, self.client, self.address = spec, client, address
        on_gpu = spec.options.device.startswith(("cuda", "mps"))
        self.chunk_size = GPU_CHUNK_SIZE if on_gpu else CPU_CHUNK_SIZE // 2
        #: By worker address, the time at which it was first seen paused and idle.
        self.paused_since: dict[str, float] = {}
        self.logged_warnings: set[str] = set()

    def submit(self, groups: TargetGroups) -> Callable[[], list[RenderResult]]:
        """Start predicting `groups`; return a function that waits for each chain."""
        return partial(self._wait_for_results, groups, self._submit_task(groups))

    def get_prefetch_count(self) -> int:
        """Return `CHUNKS_PER_WORKER` for each connected or expected worker."""
        with self._translate_scheduler_errors():
            worker_count = max(len(self.client.nthreads()), MIN_WORKER_COUNT)
        return CHUNKS_PER_WORKER * worker_count

    @contextmanager
    def _translate_scheduler_errors(self) -> Iterator[None]:
        try:
            yield
        except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
            message = f"lost the scheduler at {self.address}; the same command resumes"
            raise RespreDomainError(message) from error

    def _submit_task(self, groups: TargetGroups) -> distributed.Future:
        payload = pickle.dumps((self.spec, groups))
        key = f"predict-{uuid.uuid4().hex}"
        with self._translate_scheduler_errors():
            return self.client.submit(predict_chunk, payload, key=key)

    def _wait_for_results(
        self, groups: TargetGroups, future: distributed.Future
    ) -> list[RenderResult]:
        try:
            with self._translate_scheduler_errors():
                while True:
                    with suppress(TimeoutError):
                        return future.result(timeout=POLL_SECONDS)
                    if self._is_on_stalled_worker(future):
                        future.cancel()
                        future = self._submit_task(groups)
        except distributed.KilledWorker:
            cause = "its workers were killed repeatedly; they may lack memory"
            return [
                InputError(f"{target.source}: {target.id}: {cause}")
                for group in groups
                for target in group
            ]

    def _is_on_stalled_worker(self, future: distributed.Future) -> bool:
        """Return whether a stalled worker holds `future`. Raise if all are stalled."""
        # Unlike `scheduler_info`, this lists every worker in each release of Dask.
        workers = self.client.sync(self.client.scheduler.identity)["workers"]
        if not workers:
            self._warn_once(f"Waiting for a worker to join {self.address}")
        if not (stalled_addresses := self._find_stalled_workers(workers)):
            return False
        if len(stalled_addresses) == len(workers):
            raise RespreDomainError(
                "every Dask worker has paused at its memory limit; "
                f"{_MEMORY_ADVICE}, and the same command resumes"
            )
        for address in stalled_addresses:
            self._warn_once(
                f"The worker {address} has paused at its memory limit, so others "
                f"take its chains; {_MEMORY_ADVICE}"
            )
        keys_by_worker = self.client.processing(stalled_addresses)
        return any(future.key in keys for keys in keys_by_worker.values())

    def _find_stalled_workers(self, workers: Mapping[str, Any]) -> list[str]:
        now = time.monotonic()
        self.paused_since = {
            address: self.paused_since.get(address, now)
            for address, worker in workers.items()
            if worker["status"] == "paused"
            and not worker["metrics"].get("task_counts", {}).get("executing")
        }
        return [
            address
            for address, start_time in self.paused_since.items()
            if now - start_time >= STALL_TIMEOUT_SECONDS
        ]

    def _warn_once(self, message: str) -> None:
        if message not in self.logged_warnings:
            self.logged_warnings.add(message)
            logger.warning("%s", message)
