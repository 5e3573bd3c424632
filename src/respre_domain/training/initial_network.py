"""Loading and expanding the trained network that `init` or `teacher` names."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from omegaconf import DictConfig

from respre_domain.core.errors import InputError
from respre_domain.core.options import DEFAULT_ESM
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.roles import DOMAIN, DOMHR
from respre_domain.inference.shipped_models import (
    find_shipped_network,
    get_shipped_file,
)
from respre_domain.networks.checkpoint import Network, load_checkpoint, read_settings
from respre_domain.networks.contact import ContactNetwork
from respre_domain.networks.domain import DomainNetwork
from respre_domain.networks.structure import StructureNetwork
from respre_domain.training.settings import to_dict, to_path

#: The value of `init` for the model that `predict` uses by default.
DEFAULT_MODEL = "default"


class InitialNetwork(NamedTuple):
    """A trained network to continue from, and its checkpoint file."""

    network: Network
    file: Path


def find_network_files(name: object) -> dict[str, Path]:
    """Find the trainable networks of a model.

    Parameters
    ----------
    name : object
        `default`, a shipped network's name, a model directory or a checkpoint file.

    Returns
    -------
    dict of str to Path
        The checkpoint files by network type, with `domain` first.
    """
    if shipped := find_shipped_network(str(name)):
        paths = [shipped]
    else:
        default = get_shipped_file(DOMAIN, DEFAULT_ESM).parent
        model = open_model(default if name == DEFAULT_MODEL else to_path(name))
        networks = sorted(model.networks, key=lambda network: network.role != DOMAIN)
        paths = [network.path for network in networks if network.role != DOMHR]
    if not paths:
        raise InputError(f"{name} contains no trainable network")
    return {read_settings(path)[0]: path for path in paths}


def find_network_file(name: object, network_type: str) -> Path:
    """Find a model's network of one type, or raise `InputError`.

    Parameters
    ----------
    name : object
        As for `find_network_files`.
    network_type : str
        `contact`, `domain` or `structure`.
    """
    files = find_network_files(name)
    if network_type not in files:
        raise InputError(
            f"{name} contains no {network_type} network, only: {', '.join(files)}"
        )
    return files[network_type]


def load_initial_network(config: DictConfig) -> InitialNetwork | None:
    """Load the network of `init` and apply `grow`, or return None without `init`.

    Parameters
    ----------
    config : DictConfig
        The run's config, from `load_config`.
    """
    if config.init is None:
        return None
    file = find_network_file(config.init, config.model.kind)
    return InitialNetwork(_expand_network(load_checkpoint(file), config.grow), file)


def _expand_network(network: Network, grow: DictConfig) -> Network:
    changes = {key: value for key, value in to_dict(grow).items() if value is not None}
    if not changes:
        return network
    if isinstance(network, ContactNetwork) and set(changes) <= {"esm", "blocks"}:
        settings = replace(network.settings, **changes)
        if settings.blocks >= network.settings.blocks:
            return network.expand_network(settings)
    is_structure = isinstance(network, StructureNetwork) and network.geometry is None
    if is_structure and set(changes) == {"pair_width"}:
        return network.expand_network(**changes)
    if isinstance(network, DomainNetwork) and not {"blocks", "pair_width"} & set(
        changes
    ):
        return network.expand_network(replace(network.settings, **changes))
    raise InputError(
        f"grow={changes} does not apply to {network.settings}: a contact network "
        "accepts esm and more blocks; a structure network that has none, pair_width; "
        "a domain network the other settings"
    )


def interpolate_weights(network: Network, file: Path, fraction: float) -> None:
    """Move a network's weights towards those of a checkpoint, in place.

    This reduces forgetting after fine-tuning (Wortsman et al. 2022).

    Parameters
    ----------
    network : Network
        The fine-tuned network. Tensors that `file` lacks are unchanged.
    file : Path
        The checkpoint of the initial network.
    fraction : float
        0 keeps the weights of `network`, and 1 takes those of `file`.
    """
    weights = network.state_dict()
    for name, initial in load_checkpoint(file).state_dict().items():
        current = weights[name]
        if current.is_floating_point() and current.shape == initial.shape:
            weights[name] = current.lerp(initial.to(current), fraction)
    network.load_state_dict(weights)
