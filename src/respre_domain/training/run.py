"""A training run: instantiate the components, fit, select and export a network."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import lightning
import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import DictConfig, OmegaConf, open_dict

from respre_domain.core.bundled import EXAMPLES
from respre_domain.core.errors import InputError
from respre_domain.formats.manifest import format_manifest
from respre_domain.training.callbacks import Scores, get_validation_scores, print_scores
from respre_domain.training.datamodules.base import ManifestDataModule
from respre_domain.training.export import CandidateSelector, ModelExporter
from respre_domain.training.initial_network import (
    InitialNetwork,
    interpolate_weights,
    load_initial_network,
)
from respre_domain.training.modules.base import NetworkModule
from respre_domain.training.run_directory import (
    HASH_DIGITS,
    RunDirectory,
    write_text_atomically,
)
from respre_domain.training.run_hash import compute_run_hash
from respre_domain.training.settings import to_dict, to_optional_path, to_paths
from respre_domain.training.trainer import build_trainer

#: The keys of the `optimizer` group that the scheduler and a callback read.
_SCHEDULE_KEYS = ("warmup", "freeze_norm")

_print_on_rank_zero = rank_zero_only(lambda message: print(message, flush=True))


def train(config: DictConfig, sweep_index: int | None = None) -> Path:
    """Train a network or resume its training, and export a calibrated model.

    Parameters
    ----------
    config : DictConfig
        The run's config, from `load_config`.
    sweep_index : int, optional
        The job's number in a sweep, where `out` is the parent of the run directories.

    Returns
    -------
    Path
        The exported network's file. Its directory is a model directory.

    Raises
    ------
    InputError
        If the data or settings are invalid, or the directory cannot be written.
    ModelError
        If training diverged, or did not improve on `init` in validation.
    """
    config = deepcopy(config)
    lightning.seed_everything(config.seed, verbose=False)
    initial = load_initial_network(config)
    module = build_module(config, initial)
    datamodule = _instantiate_component(
        config.datamodule,
        network_settings=module.network.settings,
        is_fine_tuning=initial is not None,
    )
    splits = datamodule.splits
    run_hash = compute_run_hash(config, splits)
    directory = RunDirectory(_get_run_path(config, run_hash, sweep_index))
    config.out = str(directory.path)
    trainer = build_trainer(config)
    _check_sweep_support(trainer, sweep_index)

    with _translate_disk_errors(directory.path), ExitStack() as stack:
        if trainer.is_global_zero:
            stack.enter_context(directory.lock())
            logger_id = directory.assign_to_run(config, run_hash)
            if "id" in config.logger:
                config.logger.id = config.logger.id or logger_id
            write_text_atomically(directory.config_file, OmegaConf.to_yaml(config))
            manifest = format_manifest(splits.all_valid)
            write_text_atomically(directory.validation_manifest, manifest)
        trainer.logger = logger = _instantiate_component(config.logger)
        logger.log_hyperparams(to_dict(config))
        _print_on_rank_zero(
            f"Training from {initial.file if initial else 'scratch'} on "
            f"{len(splits.train)} chains, with {len(splits.valid)} for validation, "
            f"in {directory.path}"
        )
        selector = _fit_and_select(config, trainer, module, datamodule, initial)
        if trainer.is_global_zero:
            device = str(trainer.strategy.root_device)
            initial_file = initial.file if initial else None
            exporter = ModelExporter(
                config, directory, datamodule, initial_file, device
            )
            exporter.export(selector)
    if to_paths(config.data.train)[0].is_relative_to(EXAMPLES):
        _print_on_rank_zero(
            "That was a short run on the bundled examples. For a real one, add "
            "data.train=train.tsv data.valid=valid.tsv; `respre-domain dataset` makes "
            "such manifests."
        )
    return directory.network_file


def build_module(config: DictConfig, initial: InitialNetwork | None) -> NetworkModule:
    """Instantiate the `model` group, with the `optimizer` and `scheduler` groups.

    Parameters
    ----------
    config : DictConfig
        The run's config. The settings of `initial` are copied into `config.model`.
    initial : InitialNetwork or None
        The network to train. If None, the module builds an untrained one.
    """
    if "teacher" not in config.datamodule:
        if config.teacher is not None and config.distil is None:
            raise InputError(f"teacher={config.teacher} requires distil=, its weight")
        if config.distil is not None and "distil" not in config.model:
            raise InputError(f"model={config.model.kind} does not support distil=")
    if initial is not None:
        with open_dict(config.model):
            config.model.update(asdict(initial.network.settings))
    optimizer = to_dict(config.optimizer)
    for key in _SCHEDULE_KEYS:
        optimizer.pop(key, None)
    return _instantiate_component(
        config.model,
        network=initial.network if initial else None,
        optimizer=instantiate(optimizer, _partial_=True, _convert_="all"),
        scheduler=instantiate(config.scheduler, _partial_=True, _convert_="all"),
    )


def _instantiate_component(node: DictConfig, **arguments: Any) -> Any:
    """Call `node._target_` with the node's keys and with unconverted `arguments`."""
    try:
        return instantiate(node, _partial_=True, _convert_="all")(**arguments)
    except (InstantiationException, TypeError, ModuleNotFoundError) as error:
        message = " ".join(str(error).split())
        raise InputError(f"cannot instantiate {node._target_}: {message}") from error


def _get_run_path(config: DictConfig, run_hash: str, sweep_index: int | None) -> Path:
    out = to_optional_path(config.out)
    name = f"{config.name}-{run_hash[:HASH_DIGITS]}"
    if sweep_index is not None and config.resume is None:
        # Jobs that differ only in their budget have the same hash.
        return (out or Path("runs")) / f"{name}-{sweep_index}"
    return out or Path("runs") / name


def _check_sweep_support(trainer: Any, sweep_index: int | None) -> None:
    if sweep_index is None or trainer.world_size == 1:
        return
    if not trainer.strategy.cluster_environment.creates_processes_externally:
        raise InputError(
            f"-m cannot start {trainer.world_size} processes per job, because each "
            "would repeat the sweep; set trainer.devices=1, or use a SLURM launcher"
        )


def _fit_and_select(
    config: DictConfig,
    trainer: Any,
    module: NetworkModule,
    datamodule: ManifestDataModule,
    initial: InitialNetwork | None,
) -> CandidateSelector:
    """Train, and offer the last, the interpolated and the best weights for export."""
    directory = RunDirectory(Path(config.out))

    def validate() -> Scores:
        (logged,) = trainer.validate(module, datamodule=datamodule, verbose=False)
        return get_validation_scores(logged)

    initial_scores = {}
    if initial is not None and config.validate_first:
        initial_scores = validate()
        rank_zero_only(print_scores)("Validation before", initial_scores)
    last = directory.last_checkpoint if directory.last_checkpoint.exists() else None
    if last:
        _print_on_rank_zero(f"Resuming from {last}")
    trainer.fit(
        module.train(), datamodule=datamodule, ckpt_path=last, weights_only=True
    )
    trainer.save_checkpoint(directory.last_checkpoint, weights_only=False)
    # The module now holds the average, which must not replace other weights below.
    trainer.callbacks = [
        callback
        for callback in trainer.callbacks
        if not isinstance(callback, WeightAveraging)
    ]

    monitors = [
        callback for callback in trainer.checkpoint_callbacks if callback.monitor
    ]
    best = monitors[0] if monitors else None
    selector = CandidateSelector(
        directory.candidate_file if trainer.is_global_zero else None,
        initial_scores,
        module.guarded_metrics,
        *((best.monitor.removeprefix("valid/"), best.mode) if best else ()),
    )
    step = selector.step_count = trainer.global_step
    is_validated = module.validated_step == step
    selector.last_scores = (
        get_validation_scores(trainer.callback_metrics) if is_validated else validate()
    )
    selector.save_if_best(module.get_export_network(), step, selector.last_scores)
    if initial is not None and config.start_share:
        interpolate_weights(module.network, initial.file, config.start_share)
        scores = validate()
        selector.save_if_best(module.get_export_network(), step, scores)
    if best and trainer.is_global_zero and Path(best.best_model_path).is_file():
        checkpoint = torch.load(best.best_model_path, "cpu", weights_only=True)
        module.load_state_dict(checkpoint["state_dict"], strict=module.strict_loading)
        scores = checkpoint["validation_scores"]
        selector.save_if_best(
            module.get_export_network(), checkpoint["global_step"], scores
        )
    return selector


@contextmanager
def _translate_disk_errors(run_path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        directory = Path(error.filename).parent if error.filename else run_path
        message = f"{directory}: {error.strerror or error}"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message += "; free disk space, and the same command resumes the run"
        raise InputError(message) from error
