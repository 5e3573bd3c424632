"""Fixtures and settings for all tests."""

import os

import pytest
import shapes
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ["WANDB_MODE"] = "offline"
shapes.check_on_import()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    """The package's cache starts empty in each test. Downloaded models stay."""
    from huggingface_hub.constants import HF_HOME

    monkeypatch.setenv("HF_HOME", HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(
        "platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name
    )
    torch.manual_seed(0)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and returns (exit status, stdout, stderr)."""
    from respre_domain.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        return exit_info.value.code, *capsys.readouterr()

    return run
