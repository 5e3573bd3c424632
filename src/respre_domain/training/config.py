"""Composition of a run's config from `configs/`, overrides and a resumed run."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, OverrideParseException
from hydra.utils import get_class
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from respre_domain.core.bundled import CONFIGS, EXAMPLES
from respre_domain.core.errors import InputError
from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.training.datamodules.base import read_manifests
from respre_domain.training.initial_network import find_network_files
from respre_domain.training.run_directory import RunDirectory
from respre_domain.training.settings import to_dict, to_path, to_paths

#: A run on the bundled examples is a smoke test, so its budget and batches are small.
EXAMPLE_STEP_COUNT = 20
EXAMPLE_OVERRIDES = ("data.crop=48", "data.batch_pairs=4608", "data.batch_residues=400")


def load_config(overrides: Sequence[str], config_name: str = "train") -> DictConfig:
    """Compose the config of a run.

    Parameters
    ----------
    overrides : sequence of str
        Hydra overrides, such as `experiment=finetune`.
    config_name : str
        The primary config. It is found on the search path of the running Hydra
        application, or otherwise in the bundled `configs/`.

    Returns
    -------
    DictConfig
        With `init`, `model` and `datamodule` match the type of its network. With
        `resume`, the run's saved settings replace the defaults. Without
        `data.train`, the config describes a short run on the bundled examples.
    """
    context = (
        nullcontext()
        if GlobalHydra.instance().is_initialized()
        else initialize_config_dir(str(CONFIGS), version_base="1.3")
    )
    with translate_config_errors(), context:
        config = _compose_run(config_name, list(overrides))
        if config.init is not None and not _has_saved_model(config):
            network_type = _select_network_type(config, config_name, overrides)
            if network_type != config.model.kind:
                others = [item for item in overrides if _get_key(item) != "model"]
                config = _compose_run(config_name, [f"model={network_type}", *others])
        # Report a broken interpolation now, and not in the middle of the run.
        OmegaConf.to_container(config, resolve=True)
    return config


def _compose_run(config_name: str, overrides: list[str]) -> DictConfig:
    config = compose(config_name, overrides)
    if config.resume is not None:
        return _compose_resumed_run(config_name, overrides, to_path(config.resume))
    if config.data.train is None:
        config = compose(config_name, [*EXAMPLE_OVERRIDES, *overrides])
        directory = EXAMPLES / "training"
        config.data.train = str(directory / "train.tsv")
        config.data.valid = config.data.valid or str(directory / "valid.tsv")
        if "trainer.max_steps" not in map(_get_key, overrides):
            config.trainer.max_steps = EXAMPLE_STEP_COUNT
    return config


def _compose_resumed_run(
    config_name: str, overrides: list[str], directory: Path
) -> DictConfig:
    """Merge the defaults, then the run's saved config, then the overrides."""
    saved = RunDirectory(directory).read_config()
    keys = [_get_key(override) for override in overrides]
    if "model" in saved and "model" not in keys:
        overrides = [f"model={saved.model.kind}", *overrides]
    requested = compose(config_name, overrides)
    config = requested.copy()
    with open_dict(config):
        for key, value in to_dict(saved, resolve=False).items():
            # The arguments of two different classes must not be merged.
            has_target = isinstance(value, dict) and "_target_" in value
            OmegaConf.update(config, key, value, merge=not has_target)
        for key in keys:
            parent, _, name = key.rpartition(".")
            node = OmegaConf.select(requested, parent) if parent else requested
            if node is not None and name in node and key != "model":
                value = to_dict(node, resolve=False)[name]
                OmegaConf.update(config, key, value, merge=False, force_add=True)
    config.out = str(directory)
    return config


def _has_saved_model(config: DictConfig) -> bool:
    if config.resume is None:
        return False
    return "model" in RunDirectory(to_path(config.resume)).read_config()


def _get_key(override: str) -> str:
    return re.split(r"[=@]", override.lstrip("+~"))[0]


def _select_network_type(
    config: DictConfig, config_name: str, overrides: Sequence[str]
) -> str:
    """Return the type of the network of `init` that the most rows can train."""
    files = find_network_files(config.init)
    if "model" in map(_get_key, overrides) and config.model.kind in files:
        return config.model.kind
    if len(files) == 1:
        return next(iter(files))
    paths = to_paths(config.data.train)
    rows = read_manifests([p for p in paths if not p.is_dir()], config.data.scheme)

    def count_usable_rows(network_type: str) -> int:
        target = compose(config_name, [f"model={network_type}"]).datamodule._target_
        is_usable = get_class(target).is_usable  # type: ignore[attr-defined]
        settings = load_checkpoint(files[network_type]).settings
        return sum(is_usable(row, settings) for row in rows)

    counts = {network_type: count_usable_rows(network_type) for network_type in files}
    has_alignments = any(map(Path.is_dir, paths)) or any(row.msa for row in rows)
    if has_alignments and not any(counts.values()) and "contact" in files:
        return "contact"
    return max(counts, key=counts.__getitem__)


@contextmanager
def translate_config_errors() -> Iterator[None]:
    """Re-raise Hydra's and OmegaConf's exceptions as a one-line `InputError`."""
    try:
        yield
    except OverrideParseException as error:
        raise InputError(
            f"cannot parse the override {error.override!r}; write key=value, and "
            "quote a value with brackets twice: \"data.train='mine (1).csv'\""
        ) from error
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(" ".join(str(error).split())) from error
