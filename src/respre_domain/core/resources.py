"""Process-level resources: the usable CPU cores, and glibc's memory allocator."""

import ctypes
import os
import platform

#: Parameter numbers of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def get_usable_core_count() -> int:
    """Return the number of threads or workers that this process may run.

    Returns
    -------
    int
        The number of cores in the affinity mask, which cluster schedulers and
        `taskset` set, or `OMP_NUM_THREADS` if that is a smaller positive integer.
    """
    if hasattr(os, "sched_getaffinity"):
        core_count = len(os.sched_getaffinity(0))
    else:
        core_count = os.cpu_count() or 1
    # OpenMP accepts a list, with one value for each level of nesting.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        return min(core_count, int(limit))
    return core_count


def clamp_openmp_threads() -> None:
    """Lower `OMP_NUM_THREADS`, if it is set, to the number of usable cores.

    torch obeys the affinity mask only while that variable is unset. Entry points call
    this before importing torch, because a cluster may set it for the whole node.
    """
    if "OMP_NUM_THREADS" in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(get_usable_core_count())


def retain_freed_memory() -> None:
    """Make glibc reuse freed blocks instead of returning them to the system.

    Otherwise each network layer page-faults the previous layer's memory back in. The
    setting is process-wide, so only entry points call this, never library code.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)


def release_freed_memory() -> None:
    """Return the free pages of glibc's heap to the system.

    oneDNN caches a primitive for each new input shape. These fragment the heap, which
    would otherwise grow with every new chain length.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
