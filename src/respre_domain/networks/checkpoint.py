"""Checkpoints: a network's weights and settings in a safetensors file, without code."""

import fnmatch
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from respre_domain.core.errors import ModelError
from respre_domain.core.files import write_atomically
from respre_domain.networks.contact import ContactNetwork, ContactSettings
from respre_domain.networks.domain import DomainNetwork, DomainSettings
from respre_domain.networks.structure import StructureNetwork, StructureSettings

FORMAT_VERSION = 2
#: Patterns of the weights that version 2 added. An older checkpoint gets each weight's
#: initial value times the factor of the first matching pattern, so that the new
#: branches are trainable no-ops. `to_factor` is squared, and has no gradient at 0.
_ADDED_IN_VERSION_2 = {
    "from_head": 0.0,
    "precision_stem.from_corrected": 0.0,
    "precision_stem.context.*.second.*": 0.0,
    "precision_stem.context.*": 1.0,
    "precision_stem.to_factor.*": 1e-3,
}

Network = ContactNetwork | DomainNetwork | StructureNetwork

#: The module and the settings dataclass for each value of a checkpoint's "kind".
_NETWORK_TYPES: dict[str, tuple[Any, Any]] = {
    "contact": (ContactNetwork, ContactSettings),
    "domain": (DomainNetwork, DomainSettings),
    "structure": (StructureNetwork, StructureSettings),
}


def build_network(network_type: str, **settings: Any) -> Network:
    """Create an untrained network.

    Parameters
    ----------
    network_type : str
        "contact", "domain" or "structure".
    **settings
        Fields of that type's settings dataclass, such as `ContactSettings`.
    """
    network_class, settings_class = _NETWORK_TYPES[network_type]
    return network_class(settings_class(**settings))


def migrate_weights(
    weights: Mapping[str, Tensor], version: int, network: Network
) -> dict[str, Tensor]:
    """Convert weights to the current format version, preserving their predictions.

    Parameters
    ----------
    weights : mapping of str to Tensor
        A state dict.
    version : int
        Its format version.
    network : Network
        An untrained network with the same settings, for the initial values.
    """
    migrated, initial = dict(weights), network.state_dict()
    if version < 2:
        for pattern, factor in _ADDED_IN_VERSION_2.items():
            for name in fnmatch.filter(initial, pattern):
                migrated.setdefault(name, factor * initial[name])
    return migrated


def save_checkpoint(
    network: Network, path: Path, training: dict[str, Any] | None = None
) -> None:
    """Write a checkpoint atomically.

    Parameters
    ----------
    network : Network
        The network, on any device.
    path : Path
        The output file.
    training : dict, optional
        JSON metadata about the training run. Loading ignores it.
    """
    network_type = next(
        name for name, (cls, _) in _NETWORK_TYPES.items() if isinstance(network, cls)
    )
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "kind": network_type,
        "settings": json.dumps(asdict(network.settings)),
        "training": json.dumps(training or {}),
    }
    # float16 halves the file size, and is more precise than the bfloat16 of inference.
    tensors = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
        for name, tensor in network.state_dict().items()
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, metadata))


def read_settings(path: Path) -> tuple[str, dict[str, Any], int]:
    """Return the network type, settings and format version of the checkpoint `path`."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise ModelError(
                f"{path}: format version {version} needs a newer respre-domain; "
                f"this release reads versions up to {FORMAT_VERSION}"
            )
        return metadata["kind"], json.loads(metadata["settings"]), version
    except OSError as error:
        raise ModelError(f"{path}: no such checkpoint file") from error
    except (SafetensorError, KeyError, ValueError) as error:
        raise ModelError(
            f"{path}: not a .safetensors checkpoint from respre-domain's training"
        ) from error


def load_checkpoint(path: Path) -> Network:
    """Load the checkpoint `path` on the CPU, in float32 and in evaluation mode."""
    network_type, settings, version = read_settings(path)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            network = build_network(network_type, **settings)
        network.load_state_dict(migrate_weights(load_file(path), version, network))
    except (KeyError, TypeError, RuntimeError) as error:
        raise ModelError(
            f"{path}: the weights do not match the checkpoint's settings {settings}"
        ) from error
    return network.eval()
