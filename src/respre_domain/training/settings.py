"""Conversion of Hydra settings to paths and plain Python values."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, ListConfig, OmegaConf


def to_path(setting: object) -> Path:
    """Convert a setting to a path.

    Parameters
    ----------
    setting : object
        A string, or a number such as the `2024` of `out=2024`. A leading `~` is
        expanded, because shells do not expand it after `=`.
    """
    return Path(str(setting)).expanduser()


def to_optional_path(setting: object) -> Path | None:
    """Convert a setting to a path, or return None.

    Parameters
    ----------
    setting : object
        None, or a value for `to_path`.
    """
    return None if setting is None else to_path(setting)


def to_paths(setting: object) -> list[Path]:
    """Convert a setting to a list of paths.

    Parameters
    ----------
    setting : object
        None, a value for `to_path`, or a list of such values.
    """
    if isinstance(setting, list | ListConfig):
        return [to_path(item) for item in setting]
    return [] if setting is None else [to_path(setting)]


def to_dict(config: DictConfig, resolve: bool = True) -> dict[str, Any]:
    """Convert a config node to nested dictionaries and lists.

    Parameters
    ----------
    config : DictConfig
        The node.
    resolve : bool
        Whether to resolve `${...}` interpolations or keep them as strings.
    """
    values: Any = OmegaConf.to_container(config, resolve=resolve)
    return values


def get_literal_settings(config: DictConfig) -> dict[str, Any]:
    """Return the keys of a node that are not interpolations of other settings.

    Parameters
    ----------
    config : DictConfig
        A node such as `config.model`.
    """
    return {
        key: value
        for key, value in to_dict(config).items()
        if not OmegaConf.is_interpolation(config, key)
    }


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten nested settings to dotted keys such as `optimizer.lr`.

    Parameters
    ----------
    settings : mapping
        Nested dictionaries.
    prefix : str
        Prepended to every key.
    """
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten_settings(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
