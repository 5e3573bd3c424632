"""Batching for inference: batch sizes, out-of-memory retries and copies to the host."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

#: Batch sizes by device type, in residue pairs, residues of sequences, and residues of
#: structures. The CPU's sizes fit in its cache.
TILE_PAIRS = {"cpu": 160_000, "cuda": 4_000_000, "mps": 1_000_000}
BATCH_RESIDUES = {"cpu": 1_024, "cuda": 32_768, "mps": 4_096}
STRUCTURE_RESIDUES = {"cpu": 2_000, "cuda": 100_000, "mps": 100_000}
#: A GPU with fewer free bytes than this gets proportionally smaller batches.
_FULL_BATCH_BYTES = 16 * 2**30
#: An out-of-memory error with a smaller batch size is not retried.
_MIN_BATCH_SIZE = 1_024


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` reports that a GPU is out of memory.

    torch's CUDA allocator raises `torch.OutOfMemoryError`. MPS, the CUDA runtime and
    cuBLAS raise a `RuntimeError` that only its message identifies.
    """
    # Metal refuses a buffer over its size limit with "Invalid buffer size".
    messages = ("out of memory", "Invalid buffer size", "_ALLOC_FAILED")
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(text in str(error) for text in messages)
    )


class BatchSizeLimit:
    """The batch size of a model, which is halved while its GPU is out of memory.

    Parameters
    ----------
    device : torch.device
        The model's device.
    sizes : mapping of str to int
        The full batch size for each device type, such as `BATCH_RESIDUES`.
    """

    def __init__(self, device: torch.device, sizes: Mapping[str, int]) -> None:
        self._device, self._sizes = device, sizes
        #: The size that succeeded after the last out-of-memory error, if any.
        self._reduced_size: int | None = None

    def get_batch_size(self) -> int:
        """Return the size to try first, based on free memory and earlier failures."""
        device, size = self._device, self._sizes[self._device.type]
        if device.type == "cuda":
            free_bytes, _ = torch.cuda.mem_get_info(device)
            free_bytes += torch.cuda.memory_reserved(device)
            free_bytes -= torch.cuda.memory_allocated(device)
            fraction = min(1, free_bytes / _FULL_BATCH_BYTES)
            size = max(int(fraction * size), _MIN_BATCH_SIZE)
        return min(size, self._reduced_size or size)

    def retry_on_oom[Result](self, run: Callable[[int], Result]) -> Result:
        """Return `run(batch_size)`, halving the size after each out-of-memory error.

        Later calls start from the halved size that succeeded. If none succeeds, the
        input itself is too large, and the size for later calls is unchanged.

        Raises
        ------
        torch.OutOfMemoryError
            If the minimum batch size fails too, on any device type.
        """
        size = initial_size = self.get_batch_size()
        while True:
            try:
                result = run(size)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                message = str(error)
            else:
                if size < initial_size:
                    self._reduced_size = size
                return result
            # Outside the handler, whose traceback references the failed tensors.
            if self._device.type in ("cuda", "mps"):
                torch.get_device_module(self._device).empty_cache()
            if size < _MIN_BATCH_SIZE:
                raise torch.OutOfMemoryError(message)
            size //= 2


def batch_by_size[Item](
    items: Iterable[Item], get_size: Callable[[Item], int], capacity: int, mixed: bool
) -> list[list[Item]]:
    """Group items of similar size into batches, in descending order of size.

    Parameters
    ----------
    items : iterable
        The items to group.
    get_size : callable
        Returns an item's size. All items of a batch are padded to its first.
    capacity : int
        The maximum padded size of a batch. A larger item forms a batch alone.
    mixed : bool
        Whether a batch may contain items of different sizes.

    Returns
    -------
    list of list
        The batches. If the first fits in memory, the others do.
    """
    batches: list[list[Item]] = []
    padded_size, free_row_count = 0, 0
    for item in sorted(items, key=get_size, reverse=True):
        size = get_size(item)
        if free_row_count < 1 or (size < padded_size and not mixed):
            batches.append([])
            padded_size, free_row_count = size, capacity // size
        batches[-1].append(item)
        free_row_count -= 1
    return batches


def copy_to_host(tensors: Sequence[Float[Tensor, "..."]]) -> list[Float[Tensor, "..."]]:
    """Copy `tensors` of one dtype to the CPU, with a single GPU synchronization."""
    if tensors[0].is_cpu:
        return list(tensors)
    joined = torch.cat([tensor.flatten() for tensor in tensors]).cpu()
    parts = joined.split([tensor.numel() for tensor in tensors])
    pairs = zip(parts, tensors, strict=True)
    return [part.view(tensor.shape) for part, tensor in pairs]
