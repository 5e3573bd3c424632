"""Device selection, with mocked hardware."""

import pytest
import torch
from helpers import CPU

from respre_domain import InputError
from respre_domain.features.devices import (
    describe_arithmetic,
    get_decoding_device,
    get_fast_dtype,
    resolve_device,
)

MPS = torch.device("mps")
NO_KERNEL_IMAGE = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def mock_hardware(monkeypatch):
    """`kernel_errors` maps a device name to the error of any kernel launched on it."""
    create_ones = torch.ones

    def mock(gpu_count=0, kernel_errors=None, has_mps=False):
        def launch_kernel(*size, device):
            if error := (kernel_errors or {}).get(str(device)):
                raise error
            return create_ones(*size)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
        monkeypatch.setattr(torch.cuda, "init", lambda: None)
        monkeypatch.setattr(torch, "ones", launch_kernel)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)

    return mock


def test_auto_selects_a_working_gpu(mock_hardware, caplog):
    mock_hardware(gpu_count=2)
    assert resolve_device() == torch.device("cuda")
    assert resolve_device("cuda:1") == torch.device("cuda:1")
    with pytest.raises(InputError, match=r"auto, cpu, cuda, cuda:0, cuda:1$"):
        resolve_device("cuda:2")
    assert not caplog.records


@pytest.mark.parametrize(
    ("error_type", "cause"),
    [
        (RuntimeError, "The NVIDIA driver on your system is too old"),
        (AssertionError, "Torch not compiled with CUDA enabled"),
        (torch.cuda.DeferredCudaCallError, "CUDA call failed lazily"),
        (torch.AcceleratorError, NO_KERNEL_IMAGE),
    ],
)
def test_auto_falls_back_to_the_cpu_with_the_cause(
    mock_hardware, caplog, error_type, cause
):
    mock_hardware(1, {"cuda": error_type(f"{cause}\nand a traceback")})
    assert resolve_device() == CPU
    assert caplog.messages == [
        f"running on the CPU: the GPU cannot run CUDA kernels ({cause})"
    ]
    with pytest.raises(InputError, match=rf"{cause}\); use --device cpu"):
        resolve_device("cuda")


def test_the_requested_gpu_is_the_one_probed(mock_hardware):
    mock_hardware(2, {"cuda:1": torch.AcceleratorError(NO_KERNEL_IMAGE)})
    assert resolve_device("cuda:0") == torch.device("cuda:0")
    with pytest.raises(InputError, match="'cuda:1' cannot run CUDA kernels"):
        resolve_device("cuda:1")


def test_auto_without_a_gpu_selects_the_cpu_silently(mock_hardware, caplog):
    mock_hardware(0, {"cuda": AssertionError("Torch not compiled with CUDA enabled")})
    assert resolve_device() == CPU
    assert not caplog.records


def test_mps_is_selected_only_if_available_and_requested(mock_hardware):
    mock_hardware(has_mps=False)
    with pytest.raises(InputError, match="no device 'mps'"):
        resolve_device("mps")
    mock_hardware(has_mps=True)
    assert resolve_device("mps") == MPS
    assert resolve_device("auto") == CPU


def test_mps_computes_in_float32_and_decodes_on_the_cpu():
    assert get_fast_dtype(MPS) == torch.float32
    assert describe_arithmetic(MPS) == "float32"
    assert get_decoding_device(MPS) == CPU
    assert get_decoding_device(torch.device("cuda:1")) == torch.device("cuda:1")
