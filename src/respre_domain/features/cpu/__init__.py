"""Fast x86 kernels from oneDNN. Every call to a private `torch.ops` kernel is here.

A torch release may drop or change such a kernel, and `ONEDNN_MAX_CPU_ISA` may disable
it. Each therefore has a probe, which runs it once on a small input and checks the
result. Where the probe fails, callers use torch's public operation.
"""

import logging
import platform
from collections.abc import Callable
from functools import cache, wraps

import torch

logger = logging.getLogger(__name__)

#: The input row count for which oneDNN chooses the layout of packed weights.
TYPICAL_ROW_COUNT = 512


def is_onednn_preferred() -> bool:
    """Return whether oneDNN is enabled, on a CPU where it beats torch's default BLAS.

    That is x86-64 only. On ARM, the default (Accelerate or OpenBLAS) is faster.
    """
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    mkldnn = torch.backends.mkldnn
    return is_x86 and mkldnn.is_available() and bool(mkldnn.enabled)


def kernel_probe[**Parameters](
    check: Callable[Parameters, bool],
) -> Callable[Parameters, bool]:
    """Decorate a function that tests a kernel, so that it runs once and never raises.

    Parameters
    ----------
    check : callable
        Runs the kernel, and returns whether its result is correct.

    Returns
    -------
    callable
        Returns False if oneDNN is not preferred or `check` raises, and otherwise the
        result of `check`. It has the `cache_clear` of `functools.cache`.
    """

    @wraps(check)
    def run_check(*args: Parameters.args, **kwargs: Parameters.kwargs) -> bool:
        if not is_onednn_preferred():
            return False
        try:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                return check(*args, **kwargs)
        # A missing operator, a changed signature, or an unsupported instruction set.
        except (AttributeError, TypeError, RuntimeError) as error:
            logger.debug("%s%s failed: %s", check.__name__, args, error)
            return False

    return cache(run_check)  # type: ignore[return-value]
