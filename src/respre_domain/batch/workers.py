"""The interface through which chunks are predicted, and its in-process version."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

from respre_domain.batch.rendering import RenderResult, RunSpec
from respre_domain.core.target import Target
from respre_domain.inference import Outcome, TargetPredictor
from respre_domain.inference.prediction import Prediction

#: Chains per chunk. A GPU needs many to fill its batches. On a CPU, small chunks keep
#: the rows appearing.
CPU_CHUNK_SIZE = 16
GPU_CHUNK_SIZE = 1024

#: The targets of a chunk. Each inner list is a complex's chains, or a single chain.
TargetGroups = list[list[Target]]


class Workers[Result](Protocol):
    """Predicts chunks of targets, possibly several at a time."""

    #: The number of chains at which a chunk is full.
    chunk_size: int

    def submit(self, groups: TargetGroups) -> Callable[[], Sequence[Result]]:
        """Start predicting `groups`; return a function that waits for each chain."""

    def get_prefetch_count(self) -> int:
        """Return the number of chunks to submit ahead of the one being waited for."""


class LocalWorkers:
    """Predicts in this process. Call `close` when done.

    On a CPU, a chunk is predicted when its results are requested. On a GPU, a thread
    runs the networks on one chunk while the caller decodes and saves the previous chunk
    and reads the next.

    Parameters
    ----------
    predictor : TargetPredictor
        Holds the networks.
    """

    def __init__(self, predictor: TargetPredictor) -> None:
        self.predictor = predictor
        on_cpu = predictor.device.type == "cpu"
        self.chunk_size = CPU_CHUNK_SIZE if on_cpu else GPU_CHUNK_SIZE
        self._executor = None if on_cpu else ThreadPoolExecutor(1)

    def submit(self, groups: TargetGroups) -> Callable[[], list[Outcome]]:
        """Start predicting `groups`; return a function that waits for each chain."""
        targets = [target for group in groups for target in group]
        if self._executor is None:
            return partial(self.predictor, targets)
        future = self._executor.submit(self.predictor.run_networks, targets)
        return lambda: future.result()()

    def get_prefetch_count(self) -> int:
        """Return 1 on a GPU and 0 on a CPU."""
        return 0 if self._executor is None else 1

    def close(self) -> None:
        """Cancel the chunks that have not started, and join the thread."""
        if self._executor is not None:
            self._executor.shutdown(cancel_futures=True)


class RenderingWorkers:
    """Wraps `LocalWorkers` to return rendered results, as remote workers do.

    Parameters
    ----------
    spec : RunSpec
        Says what to render.
    workers : LocalWorkers
        Makes the predictions.
    on_prediction : callable, optional
        Called with each prediction before it is rendered.
    """

    def __init__(
        self,
        spec: RunSpec,
        workers: LocalWorkers,
        on_prediction: Callable[[Prediction], object] | None,
    ) -> None:
        self.spec, self.workers, self.on_prediction = spec, workers, on_prediction
        self.chunk_size = workers.chunk_size

    def submit(self, groups: TargetGroups) -> Callable[[], list[RenderResult]]:
        """Start predicting `groups`; return a function that waits for each chain."""
        group_sizes = list(map(len, groups))
        return partial(self._render_chunk, self.workers.submit(groups), group_sizes)

    def get_prefetch_count(self) -> int:
        """Return the prefetch count of the wrapped workers."""
        return self.workers.get_prefetch_count()

    def _render_chunk(
        self, wait_for_outcomes: Callable[[], list[Outcome]], group_sizes: list[int]
    ) -> list[RenderResult]:
        outcomes = wait_for_outcomes()
        for outcome in outcomes:
            if self.on_prediction and isinstance(outcome, Prediction):
                self.on_prediction(outcome)
        return self.spec.render_chunk(outcomes, group_sizes)
