"""`use_full_precision`, after each statement that enables TF32 in torch."""

import contextlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from operator import attrgetter

import pytest
import torch
from helpers import CPU

from respre_domain.features.devices import use_full_precision

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

OPERATIONS = ["cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv"]
LEGACY_STATEMENTS = [
    "pass",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.backends.cudnn.allow_tf32 = False",
]
TREE_STATEMENTS = [
    "torch.backends.fp32_precision = 'tf32'",
    "torch.backends.cudnn.fp32_precision = 'tf32'",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
    "torch.backends.mkldnn.matmul.fp32_precision = 'bf16'",
    f"{LEGACY_STATEMENTS[1]}; torch.backends.cuda.matmul.fp32_precision = 'ieee'",
]


def run_in_child_process(function, *arguments):
    """The settings are global, and torch cannot reset them to their defaults."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def read_settings():
    """Return the readable settings. A legacy flag raises if the tree disagrees."""
    names = ["cuda.matmul.allow_tf32", "cudnn.allow_tf32", "fp32_precision"]
    names += [f"{backend}.fp32_precision" for backend in ["cudnn", *OPERATIONS]]
    settings = {}
    for name in names:
        with contextlib.suppress(RuntimeError):
            settings[name] = attrgetter(name)(torch.backends)
    with contextlib.suppress(RuntimeError):
        settings["matmul"] = torch.get_float32_matmul_precision()
    return settings


def read_settings_around_failing_block(statement):
    exec(statement)
    before = read_settings()
    with contextlib.suppress(KeyError), use_full_precision(CPU):
        inside = read_settings()
        raise KeyError
    return before, inside, read_settings()


@pytest.mark.parametrize("statement", LEGACY_STATEMENTS + TREE_STATEMENTS)
def test_tf32_is_off_inside_and_everything_is_restored(statement):
    before, inside, after = run_in_child_process(
        read_settings_around_failing_block, statement
    )
    assert after == before
    assert inside["matmul"] == "highest"
    assert inside["cuda.matmul.allow_tf32"] is False
    assert {inside[f"{name}.fp32_precision"] for name in OPERATIONS} == {"ieee"}


def read_settings_after_parent_change(use_block):
    torch.backends.fp32_precision = "tf32"
    if use_block:
        with use_full_precision(CPU):
            pass
    torch.backends.fp32_precision = "ieee"
    return read_settings()


def test_inherited_setting_remains_inherited():
    expected = run_in_child_process(read_settings_after_parent_change, False)
    assert run_in_child_process(read_settings_after_parent_change, True) == expected


def test_autocast_is_off_inside():
    matrix = torch.eye(2)
    with torch.autocast("cpu", torch.bfloat16):
        with use_full_precision(CPU):
            assert (matrix @ matrix).dtype == torch.float32
        assert (matrix @ matrix).dtype == torch.bfloat16
