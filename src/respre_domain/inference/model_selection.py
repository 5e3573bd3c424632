"""Selecting a run's networks and calibration: the user's first, then the shipped."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from respre_domain.core.errors import InputError, ModelError
from respre_domain.core.options import Method, Options, Preset
from respre_domain.features.language_model import LANGUAGE_MODELS, get_weights_digest
from respre_domain.inference.metadata import CalibrationEntry, CalibrationKey
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.registry import METHODS, InferencePlan
from respre_domain.inference.roles import (
    CONTACT,
    CONTACT_ESM,
    DOMAIN,
    ROLES,
    NetworkFile,
)
from respre_domain.inference.shipped_models import (
    get_shipped_file,
    read_shipped_calibration,
)
from respre_domain.methods.consensus import (
    SEQUENCE_CASE,
    STRUCTURE_CASES,
    inherit_structure_settings,
)
from respre_domain.methods.spec import ANY_CASE
from respre_domain.networks.batching import is_out_of_memory

#: The number of hexadecimal digits in a digest that is shown to users.
DIGEST_LENGTH = 16


def compute_digest(values: Any) -> str:
    """Return a short digest of `values`. What JSON cannot hold counts by its `repr`."""
    text = json.dumps(values, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_LENGTH]


@dataclass(frozen=True)
class CalibrationTable:
    """Looks up the calibration entries that apply to one set of networks."""

    #: The digests of the networks and language models in use, by falling priority.
    networks: Mapping[str, str]
    #: Of two entries that match equally well, the earlier is used.
    entries: Sequence[CalibrationEntry]

    def get_entry(self, key: CalibrationKey) -> CalibrationEntry:
        """Look up the entry for a method, case, preset and scheme.

        Parameters
        ----------
        key : CalibrationKey
            What to look up.

        Returns
        -------
        CalibrationEntry
            The entry that was fitted with these networks. Failing that, an entry
            without regressions: the settings of the one that matches the most
            networks, or else the method's defaults. Where no contacts vote,
            `consensus` is `esm`, and gets its thresholds and regressions. On a
            structure, its defaults are the thresholds of `structure`.
        """
        entry = self._find_entry(key)
        if key.method is not Method.CONSENSUS:
            return entry
        if key.case in STRUCTURE_CASES:
            if any(candidate.key == key for candidate in self.entries):
                return entry
            settings = inherit_structure_settings(
                entry.settings, key.case, partial(self._find_settings, key)
            )
            return entry.model_copy(update={"settings": settings})
        if key.case != SEQUENCE_CASE and entry.settings.contacts.has_votes:
            return entry
        esm_key = key._replace(method=Method.ESM, case=ANY_CASE)
        # The contact network has no effect here, so its digest need not match.
        networks = {
            name: digest
            for name, digest in self.networks.items()
            if name not in (CONTACT, CONTACT_ESM)
        }
        esm_entry = replace(self, networks=networks)._find_entry(esm_key)
        settings = replace(entry.settings, decoder=esm_entry.settings)
        return esm_entry.model_copy(update=key._asdict() | {"settings": settings})

    def _find_settings(self, key: CalibrationKey, method: Method, case: str) -> Any:
        return self._find_entry(key._replace(method=method, case=case)).settings

    def _find_entry(self, key: CalibrationKey) -> CalibrationEntry:
        candidates = [entry for entry in self.entries if entry.key == key]
        spec, is_paper = METHODS[key.method], key.preset is Preset.PAPER
        if not candidates:
            settings = spec.paper_settings if is_paper else spec.settings_type()
            return CalibrationEntry(**key._asdict(), settings=settings)
        best = max(candidates, key=self._match_networks)
        if is_paper and spec.paper_settings is not None:
            # An entry from release 0.3.0 lacks some of the paper's rules.
            best = best.model_copy(update={"settings": spec.paper_settings})
        return best if all(self._match_networks(best)) else best.drop_regressions()

    def _match_networks(self, entry: CalibrationEntry) -> list[bool]:
        digests = self.networks.items()
        return [entry.networks.get(name) == digest for name, digest in digests]


class ModelSelection:
    """Finds and loads the networks of a run. A file is read only when it is needed.

    Parameters
    ----------
    options : Options
        `checkpoints`, `esm`, `esm_folder`, `preset` and `scheme` are used.
    device : torch.device
        The device that networks are loaded on.
    """

    def __init__(self, options: Options, device: torch.device) -> None:
        self._options, self.device = options, device
        models = [open_model(path) for path in options.checkpoints]
        #: The networks from `--checkpoint`, by role.
        self.user_networks: dict[str, NetworkFile] = {}
        for network in (network for model in models for network in model.networks):
            if other := self.user_networks.get(network.role):
                raise InputError(
                    f"{other.path} and {network.path} both have the role "
                    f"{network.role}; pass only one of them to --checkpoint"
                )
            self.user_networks[network.role] = network
        self.user_calibration = [e for model in models for e in model.calibration]
        domain_network = self.user_networks.get(DOMAIN)
        #: The size of ESM-2. A user's domain network overrides `options.esm`.
        self.esm = (domain_network and domain_network.esm) or options.esm
        self._files = dict(self.user_networks)
        self._loaded: dict[str, Any] = {}
        self._language_model_digests: dict[str, str] = {}
        self._entries: dict[tuple[CalibrationKey, tuple[str, ...]], CalibrationEntry]
        self._entries = {}

    def get_file(self, role: str) -> NetworkFile:
        """Return the user's network for `role`, or else the shipped one."""
        if role not in self._files:
            self._files[role] = NetworkFile.from_path(get_shipped_file(role, self.esm))
        return self._files[role]

    def load_network(self, role: str) -> Any:
        """Return the network for `role`, ready for inference. It is loaded once."""
        if role not in self._loaded:
            path, esm_directory = self.get_file(role).path, self._options.esm_folder
            try:
                self._loaded[role] = ROLES[role].load(path, self.device, esm_directory)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                raise ModelError(
                    f"the {role} network does not fit in the memory of {self.device}; "
                    "use --device cpu, or a smaller --esm"
                ) from error
        return self._loaded[role]

    def get_language_model_digest(self, size: str) -> str:
        """Return the digest of the ESM-2 weights of this `size`, without a download.

        Without `--esm-folder` it is the published digest, since the loader accepts no
        other file from the Hugging Face cache.
        """
        if size not in self._language_model_digests:
            digest = LANGUAGE_MODELS[size].sha256
            if (directory := self._options.esm_folder) is not None:
                digest = get_weights_digest(size, directory)
            self._language_model_digests[size] = digest[:DIGEST_LENGTH]
        return self._language_model_digests[size]

    def get_digests(self, roles: Iterable[str]) -> dict[str, str]:
        """Return the digests of the networks in `roles`, and of their ESM-2 weights."""
        digests = {}
        for network in map(self.get_file, roles):
            digests[network.role] = network.sha256[:DIGEST_LENGTH]
            if size := network.esm:
                digests[f"esm2-{size}"] = self.get_language_model_digest(size)
        return digests

    @cached_property
    def calibration(self) -> list[CalibrationEntry]:
        """All calibration entries: the user's, then the shipped."""
        return self.user_calibration + read_shipped_calibration()

    def get_entry(
        self, method: Method, case: str, roles: tuple[str, ...]
    ) -> CalibrationEntry:
        """Look up a calibration entry under the run's preset and scheme.

        Parameters
        ----------
        method : Method
            The preset applies only if it has a paper's settings.
        case : str
            The input type, from `MethodSpec.get_case`.
        roles : tuple of str
            The networks that determine the method's input.

        Returns
        -------
        CalibrationEntry
            As from `CalibrationTable.get_entry`.
        """
        has_presets = METHODS[method].paper_settings is not None
        preset = self._options.preset if has_presets else Preset.CALIBRATED
        key = CalibrationKey(method, case, preset, self._options.scheme)
        if (key, roles) not in self._entries:
            table = CalibrationTable(self.get_digests(roles), self.calibration)
            self._entries[key, roles] = table.get_entry(key)
        return self._entries[key, roles]

    def check_is_used(self, plan: InferencePlan) -> None:
        """Raise `InputError` if `--checkpoint` has no effect on this `plan`."""
        if not self.user_networks or self.user_networks.keys() & plan.all_roles:
            return
        has_user_thresholds = any(
            entry.method is plan.method and not entry.networks
            for entry in self.user_calibration
        )
        if plan.roles or not has_user_thresholds:
            raise InputError(
                f"--method {plan.method} makes no use of the given --checkpoint on "
                "this type of input"
            )
