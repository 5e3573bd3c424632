"""The roles of networks in a model, with each role's loader and shipped file."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from respre_domain.core.errors import ModelError
from respre_domain.core.options import DEFAULT_ESM
from respre_domain.methods.domhr import HingeTagger
from respre_domain.networks.checkpoint import load_checkpoint, read_settings
from respre_domain.networks.contact_model import ContactModel
from respre_domain.networks.domain_model import DomainModel
from respre_domain.networks.structure_model import StructureModel

#: The contact network without and with ESM-2 features.
CONTACT, CONTACT_ESM = "contact", "contact-esm"
#: The sequence network, the structure network and DomHR's CRF.
DOMAIN, STRUCTURE, DOMHR = "domain", "structure", "domhr"
CRF_SUFFIX = ".crfsuite"

#: Loads a file for inference, given the device and the directory of ESM-2 weights.
Loader = Callable[[Path, torch.device, Path | None], Any]


class RoleSpec(NamedTuple):
    """How a role's network is found and loaded. `{size}` is the size of ESM-2."""

    #: The shipped file, relative to `checkpoints/`.
    shipped_path: str
    #: The name of the shipped network, as `init=` takes it.
    shipped_name: str
    load: Loader


def _make_loader(model_type: Callable[..., Any]) -> Loader:
    return lambda path, *arguments: model_type(load_checkpoint(path), *arguments)


ROLES = {
    CONTACT: RoleSpec(
        "respre/contact.safetensors", "respre", _make_loader(ContactModel)
    ),
    CONTACT_ESM: RoleSpec(
        "esm-{size}/contact.safetensors", "respre-{size}", _make_loader(ContactModel)
    ),
    DOMAIN: RoleSpec(
        "esm-{size}/domain.safetensors", "domain-{size}", _make_loader(DomainModel)
    ),
    STRUCTURE: RoleSpec(
        "structure/structure.safetensors",
        "structure",
        _make_loader(lambda network, device, _: StructureModel(network, device)),
    ),
    # Every size of ESM-2 uses the same CRF.
    DOMHR: RoleSpec(
        f"esm-{DEFAULT_ESM}/domhr.crfsuite",
        "domhr-{size}",
        lambda path, *_: HingeTagger(path),
    ),
}


@dataclass(frozen=True)
class NetworkFile:
    """The file of a network's weights."""

    path: Path
    role: str
    #: The size of ESM-2 whose features the network reads, if any.
    esm: str | None = None

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Read the role and the ESM-2 size from the header of the file `path`."""
        if path.suffix == CRF_SUFFIX and path.is_file():
            return cls(path, DOMHR)
        network_type, settings, _ = read_settings(path)
        esm = settings.get("esm")
        role = CONTACT_ESM if network_type == CONTACT and esm else network_type
        if role not in ROLES:
            raise ModelError(
                f"{path}: a {network_type} network needs a newer respre-domain"
            )
        return cls(path, role, esm)

    @cached_property
    def sha256(self) -> str:
        """The digest of the file's bytes."""
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
