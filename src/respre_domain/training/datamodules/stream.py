"""Infinite, seeded streams of batches."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any

import numpy as np
from jaxtyping import Float
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

#: The usual type of a batch. A stream and its module may agree on another.
Batch = dict[str, Tensor]


class BatchStream[Example](IterableDataset[Any]):
    """Samples examples, groups them, and collates each group into a batch."""

    #: The run's seed, the rank and the first step, so a resumed run gets new batches.
    seed: tuple[int, ...] = (0,)
    #: If set, the examples of this many batches are sampled once and reshuffled.
    pool: int | None = None

    @abstractmethod
    def sample_example(self, rng: np.random.Generator) -> Example:
        """Sample one augmented example with the generator `rng`."""

    @abstractmethod
    def group_examples(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        """Partition `examples`, which may be infinite, into one list per batch."""

    @abstractmethod
    def collate_examples(
        self, examples: list[Example], rng: np.random.Generator
    ) -> Any:
        """Build the batch of `examples`, with `rng` for batch-level augmentation."""

    @abstractmethod
    def create_validation_batches(self) -> list[Any]:
        """Build batches that contain every chain once, without augmentation."""

    def sample_groups(self, rng: np.random.Generator) -> Iterator[list[Example]]:
        """Group an infinite sequence of examples sampled with `rng`."""
        return self.group_examples(self.sample_example(rng) for _ in count())

    def sample_pool(self, batch_count: int) -> list[Example]:
        """Sample the examples of `batch_count` batches, equally on every rank."""
        rng = np.random.default_rng(self.seed[0])
        groups = islice(self.sample_groups(rng), batch_count)
        return [example for group in groups for example in group]

    def _cycle_pool(
        self, batch_count: int, rng: np.random.Generator
    ) -> Iterator[list[Example]]:
        pool = self.sample_pool(batch_count)
        while True:
            shuffled = (pool[index] for index in rng.permutation(len(pool)))
            groups = list(self.group_examples(shuffled))
            yield from (groups[index] for index in rng.permutation(len(groups)))

    def __iter__(self) -> Iterator[Any]:
        worker: Any = get_worker_info()
        rng = np.random.default_rng([*self.seed, worker.id if worker else 0])
        groups = (
            self._cycle_pool(self.pool, rng) if self.pool else self.sample_groups(rng)
        )
        return (self.collate_examples(examples, rng) for examples in groups)


class BucketedStream[Example](BatchStream[Example]):
    """A stream that emits a batch whenever a length bucket is full."""

    @abstractmethod
    def get_bucket(self, example: Example) -> int:
        """Return the bucket length of `example`. Few lengths limit GPU autotuning."""

    @abstractmethod
    def get_batch_size(self, bucket: int) -> int:
        """Return the number of examples per batch for the length `bucket`."""

    def group_examples(self, examples: Iterable[Example]) -> Iterator[list[Example]]:
        pending: dict[int, list[Example]] = defaultdict(list)
        for example in examples:
            bucket = self.get_bucket(example)
            pending[bucket].append(example)
            if len(pending[bucket]) >= self.get_batch_size(bucket):
                yield pending.pop(bucket)
        yield from pending.values()


class WeightedSampler:
    """Samples indices with replacement.

    Parameters
    ----------
    weights : ndarray
        The unnormalised probability of each index.
    """

    def __init__(self, weights: Float[np.ndarray, " items"]) -> None:
        self.cumulative = np.cumsum(weights) / weights.sum()

    def __call__(self, rng: np.random.Generator) -> int:
        return int(np.searchsorted(self.cumulative[:-1], rng.random(), side="right"))
