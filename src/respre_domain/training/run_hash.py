"""The hash that decides whether a command resumes the run in a directory."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from respre_domain.features.language_model import get_weights_digest
from respre_domain.formats.manifest import ManifestRow, format_manifest
from respre_domain.training.cache import compute_file_digest
from respre_domain.training.datamodules.base import DataSplits
from respre_domain.training.initial_network import find_network_file
from respre_domain.training.settings import (
    flatten_settings,
    get_literal_settings,
    to_dict,
    to_optional_path,
    to_paths,
)

_HASHED_SECTIONS = ("seed", "distil", "grow", "optimizer", "data")
#: Settings that affect speed only, or that name files whose contents are hashed.
_UNHASHED_KEYS = {
    f"data.{name}"
    for name in (
        "train",
        "valid",
        "structures",
        "context",
        "cache",
        "readers",
        "workers",
    )
}


def get_hashed_settings(config: DictConfig) -> dict[str, Any]:
    """Return the settings that define a run, by dotted key.

    Parameters
    ----------
    config : DictConfig
        A composed config, or one saved by any release.
    """
    resolved = to_dict(config)
    sections = {name: resolved[name] for name in _HASHED_SECTIONS if name in resolved}
    for name in ("model", "datamodule", "scheduler"):
        if name in config:
            sections[name] = get_literal_settings(config[name])
    settings = flatten_settings(sections)
    return {key: value for key, value in settings.items() if key not in _UNHASHED_KEYS}


def compute_run_hash(config: DictConfig, splits: DataSplits) -> str:
    """Hash a run's settings and the contents of its input files.

    File names, the budget, the hardware and the logger are excluded, so a run can
    be extended or moved. So are null settings, so that adding one keeps the hash.

    Parameters
    ----------
    config : DictConfig
        The run's config, with the initial network's settings in `model`.
    splits : DataSplits
        The training and validation rows.
    """
    settings = get_hashed_settings(config)
    parts = {key: value for key, value in settings.items() if value is not None}
    for key in ("init", "teacher"):
        if config[key] is not None:
            file = find_network_file(config[key], config.model.kind)
            parts[key] = compute_file_digest(file)
    if esm := config.model.get("esm"):
        parts["esm"] = get_weights_digest(esm, to_optional_path(config.esm_folder))
    parts["context"] = list(map(compute_file_digest, to_paths(config.data.context)))
    parts["rows"] = [_hash_rows(splits.train), _hash_rows(splits.valid)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _hash_rows(rows: Iterable[ManifestRow]) -> str:
    """Hash the rows as a manifest with each path replaced by the file's digest."""

    def replace_paths(row: ManifestRow) -> ManifestRow:
        digests: dict[str, Any] = {
            name: compute_file_digest(value)
            for name, value in vars(row).items()
            if isinstance(value, Path)
        }
        return replace(row, **digests)

    return hashlib.sha256(
        format_manifest(map(replace_paths, rows)).encode()
    ).hexdigest()
