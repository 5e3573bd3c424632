"""Running several batches concurrently on a CPU's cores.

The operations of a single batch are too small to parallelize well. Concurrent batches
never synchronize, and use a single copy of the weights.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import torch

#: More threads would contend for the GIL, and idle while the longest chain finishes.
MAX_CONCURRENT_BATCHES = 4


def map_batches[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch], device: torch.device
) -> Iterable[Result]:
    """Apply `function` to `batches`: concurrently if `device` is a CPU, else lazily."""
    if device.type == "cpu":
        return map_in_thread_pool(function, batches)
    return map(function, batches)


def map_in_thread_pool[Batch, Result](
    function: Callable[[Batch], Result], batches: Iterable[Batch]
) -> list[Result]:
    """Apply `function` to `batches`, dividing torch's threads among the workers.

    The thread count per batch does not depend on the number of batches, because it
    affects rounding. Results are in the order of `batches`.
    """
    total_threads = torch.get_num_threads()
    if total_threads == 1:
        return list(map(function, batches))
    threads_per_batch = math.ceil(total_threads / MAX_CONCURRENT_BATCHES)
    try:
        with ThreadPoolExecutor(
            total_threads // threads_per_batch,
            initializer=_set_thread_count,
            initargs=(threads_per_batch,),
        ) as pool:
            return list(pool.map(function, batches))
    finally:
        # The last value set in any thread is also the default for new threads.
        torch.set_num_threads(total_threads)


def _set_thread_count(thread_count: int) -> None:
    # A thread's first use of torch applies the default, overriding an earlier setting.
    torch.get_num_threads()
    torch.set_num_threads(thread_count)
