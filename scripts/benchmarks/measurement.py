"""Measuring time and peak memory, and printing them as rows of a Markdown table."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

import respre_domain
from respre_domain.core.options import EsmSize
from respre_domain.features.devices import describe_arithmetic, get_fast_dtype

COLUMNS = ["stage", "size", "seconds", "baseline", "speed-up", "peak GB", "note"]
#: A call is repeated until it has run this often, or for this long.
MAX_REPEATS, MAX_SECONDS = 8, 3

#: Runs a command, and prints its peak memory in KiB. A child's peak starts from its
#: parent's memory, so the parent has to be small.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class BenchmarkSettings:
    """The benchmark's options. `scripts/benchmark.py --help` explains each."""

    device: torch.device
    #: An empty directory for one row's files.
    temporary_directory: Path
    sequences: Path | None
    structures: Path | None
    manifest: Path | None
    against: Path | None
    lengths: list[int]
    counts: list[int]
    model_counts: list[int]
    chains: int
    sizes: list[EsmSize]
    esm_folder: Path | None
    steps: int

    def make_predict_command(self, *arguments):
        """Return Python's arguments for `predict`, with the first size of ESM-2."""
        options = ["--device", self.device, "--esm", self.sizes[0]]
        if self.esm_folder:
            options += ["--esm-folder", self.esm_folder]
        return make_command("predict", *arguments, *options)

    def create_predictor(self, **keywords):
        """Return a `Predictor` with the same device and ESM-2."""
        return respre_domain.Predictor(
            device=str(self.device),
            esm=self.sizes[0],
            esm_folder=self.esm_folder,
            **keywords,
        )


class Measurement(NamedTuple):
    """The median time and the peak memory of a call."""

    seconds: float
    peak_bytes: int


def read_clock():
    """Return wall time or, with `BENCHMARK_CPU_TIME=1`, CPU time with children's."""
    if os.environ.get("BENCHMARK_CPU_TIME") != "1":
        return time.perf_counter()
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


def measure_median_seconds(run):
    """Time the function `run`. A fast one is repeated, and its first call dropped."""
    times = []
    while len(times) < MAX_REPEATS and sum(times) < MAX_SECONDS:
        start = read_clock()
        run()
        times.append(read_clock() - start)
    return statistics.median(times[1:] or times)


def measure_call(run, device):
    """Measure the function `run` in this process. On CUDA, the memory is the GPU's."""
    if device.type == "cuda":

        def run_and_wait():
            run()
            torch.cuda.synchronize(device)

        torch.cuda.reset_peak_memory_stats(device)
        seconds = measure_median_seconds(run_and_wait)
        return Measurement(seconds, torch.cuda.max_memory_allocated(device))

    # This resets the peak of resident memory, which the kernel reports as VmHWM.
    Path("/proc/self/clear_refs").write_text("5")
    seconds = measure_median_seconds(run)
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return Measurement(seconds, 1024 * int(peak[1]))


def make_command(*arguments):
    """Return Python's arguments for `respre-domain` with `arguments`."""
    return ["-m", "respre_domain", *map(str, arguments)]


def measure_python(arguments, output_directory=None, **environment):
    """Measure a new Python process, deleting `output_directory` before each run."""
    launch = [sys.executable, "-c", LAUNCHER, sys.executable, *arguments]
    peaks = []

    def run():
        if output_directory and output_directory.exists():
            shutil.rmtree(output_directory)
        variables = os.environ | environment
        process = subprocess.run(launch, env=variables, capture_output=True, text=True)
        if process.returncode:
            sys.exit(process.stderr)
        peaks.append(1024 * int(process.stdout))

    seconds = measure_median_seconds(run)
    return Measurement(seconds, max(peaks))


@cache
def measure_matrix_rate(dtype, device):
    """Return the FLOP/s of a large square matrix product in `dtype` on `device`."""
    size = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=device).to(dtype)
    return 2 * size**3 / measure_call(lambda: matrix @ matrix, device).seconds


def print_cells(cells):
    """Print `cells` as a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_row(stage, size, measured, baseline=None, note=""):
    """Print the row of a `Measurement`, with its speed-up over `baseline`."""
    comparison = ["", ""]
    if baseline is not None:
        speed_up = baseline.seconds / measured.seconds
        comparison = [f"{baseline.seconds:.3g}", f"{speed_up:.2f}×"]
    seconds, gigabytes = f"{measured.seconds:.3g}", f"{measured.peak_bytes / 1e9:.2f}"
    print_cells([stage, size, seconds, *comparison, gigabytes, note])


def print_heading(device):
    """Print the hardware of `device`, its matrix rates and the table's header."""
    dtypes = [torch.float32, get_fast_dtype(device)]
    rates = {dtype: measure_matrix_rate(dtype, device) for dtype in dtypes}
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        hardware = f"{model[1] if model else 'CPU'}, {torch.get_num_threads()} threads"
    speeds = [f"{dtype}: {rate / 1e9:,.0f} GFLOP/s" for dtype, rate in rates.items()]
    software = f"torch {torch.__version__}, {describe_arithmetic(device)}"
    print(f"{hardware}; {software}; {', '.join(speeds)}\n")
    print_cells(COLUMNS)
    print_cells(["---"] * len(COLUMNS))


def sample_evenly(items, max_count):
    """Return up to `max_count` of `items`, at equal intervals."""
    return items[:: max(1, len(items) // max_count)][:max_count]
