"""Device selection, and the arithmetic (bfloat16, int8 or float32) used on a device."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from respre_domain.core.errors import InputError
from respre_domain.features.cpu.int8 import has_int8_product
from respre_domain.features.cpu.onednn import has_dense_product

logger = logging.getLogger(__name__)

_CPU = torch.device("cpu")


def resolve_device(name: str = "auto") -> torch.device:
    """Convert a `--device` value to a device that is known to run kernels.

    Parameters
    ----------
    name : str
        "cpu", "cuda", "cuda:N", "mps" or "auto". "auto" selects CUDA if a test kernel
        runs there, and otherwise the CPU, with a warning if a GPU is present.

    Returns
    -------
    torch.device
        The selected device.

    Raises
    ------
    InputError
        If this machine has no such device, or `name` is a GPU on which CUDA fails.
    """
    if name == "cpu":
        return _CPU
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    valid_names = ["auto", "cpu"]
    if gpu_names:
        valid_names += ["cuda", *gpu_names]
    if torch.backends.mps.is_available():
        valid_names.append("mps")
    if name not in valid_names:
        choices = ", ".join(valid_names)
        raise InputError(f"this machine has no device {name!r}; choose from {choices}")
    if name == "mps":
        return torch.device(name)
    if not gpu_names:
        return _CPU

    device = torch.device("cuda" if name == "auto" else name)
    try:
        _run_test_kernel(device)
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        cause = str(error).strip().partition("\n")[0]
        if name != "auto":
            raise InputError(
                f"device {name!r} cannot run CUDA kernels ({cause}); use --device cpu"
            ) from error
        logger.warning(
            "running on the CPU: the GPU cannot run CUDA kernels (%s)", cause
        )
        return _CPU
    return device


def _run_test_kernel(device: torch.device) -> None:
    """Launch a kernel and wait for it, which raises if `device` is unusable.

    `device_count` lists a GPU even if its driver is too old, and CUDA initializes even
    if this build of torch has no kernels for the GPU's architecture.
    """
    torch.ones(1, device=device).add_(1).item()


def get_decoding_device(device: torch.device) -> torch.device:
    """Return the device that decodes domains from maps predicted on `device`.

    That is `device` itself, except for MPS, which lacks float64 for cumulative sums.
    """
    return _CPU if device.type == "mps" else device


def is_float32_forced() -> bool:
    """Return whether `RESPRE_DOMAIN_FLOAT32=1` disables bfloat16 and int8."""
    return os.environ.get("RESPRE_DOMAIN_FLOAT32") == "1"


def get_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, and otherwise float32.

    Emulated bfloat16 is much slower than float32.
    """
    if is_float32_forced() or device.type == "mps":
        return torch.float32
    if device.type == "cuda":
        with torch.cuda.device(device):
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # `ONEDNN_MAX_CPU_ISA` can disable instructions that the CPU reports.
        is_reported = torch.cpu.get_capabilities().get("avx512_bf16", False)
        is_native = is_reported and has_dense_product(torch.bfloat16)
    return torch.bfloat16 if is_native else torch.float32


def has_fast_int8(device: torch.device) -> bool:
    """Return whether the language model's linear layers use int8 on `device`."""
    return device.type == "cpu" and not is_float32_forced() and has_int8_product()


def describe_arithmetic(device: torch.device) -> str:
    """Return the default number formats on `device`, such as "int8+bfloat16"."""
    dtype_name = str(get_fast_dtype(device)).removeprefix("torch.")
    return f"int8+{dtype_name}" if has_fast_int8(device) else dtype_name


@contextmanager
def use_full_precision(device: torch.device) -> Iterator[None]:
    """Disable TF32 and autocast on `device` inside the block, then restore both.

    torch has two sets of TF32 settings: the older global flags, and a tree of
    `fp32_precision` values. Reading a flag raises if the two sets disagree.
    """
    with ExitStack() as restore_stack:
        _set_tree_to_ieee(restore_stack)
        if (previous := torch.get_float32_matmul_precision()) != "highest":
            restore_stack.callback(torch.set_float32_matmul_precision, previous)
            torch.set_float32_matmul_precision("highest")
        with torch.autocast(device.type, enabled=False):
            yield


def _set_tree_to_ieee(restore_stack: ExitStack) -> None:
    """Set parents first, so that a node which inherits its value keeps inheriting."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    matmul_nodes = [backends.cuda.matmul, mkldnn.matmul]
    # Restoring `set_float32_matmul_precision` overwrites these two nodes.
    for node in matmul_nodes:
        restore_stack.callback(_set_precision, node, node.fp32_precision)
    for node in [backends, cudnn, cudnn.conv, cudnn.rnn, mkldnn.conv, *matmul_nodes]:
        if (previous := node.fp32_precision) != "ieee":
            restore_stack.callback(setattr, node, "fp32_precision", previous)
            node.fp32_precision = "ieee"


def _set_precision(node: Any, precision: str) -> None:
    if node.fp32_precision != precision:
        node.fp32_precision = precision
