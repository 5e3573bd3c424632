"""Creating the model directory that a calibration is written to."""

import filecmp
import shutil
from collections.abc import Iterable
from pathlib import Path

from respre_domain.core.errors import InputError
from respre_domain.core.files import write_atomically
from respre_domain.features.language_model import LANGUAGE_MODELS
from respre_domain.formats.text import prefix_errors
from respre_domain.inference.metadata import (
    METADATA_FILE,
    CalibrationEntry,
    ModelMetadata,
    NetworkEntry,
    PinnedLanguageModel,
    read_model_metadata,
    write_model_metadata,
)
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.roles import DOMAIN, NetworkFile

#: The file name of the network that a training run exports.
RUN_NETWORK = "model.safetensors"


def prepare_model_directory(model: Path, out: Path | None) -> Path:
    """Make a directory that holds a model's networks and a `model.json` for them.

    Parameters
    ----------
    model : Path
        A model directory, a training run's directory, or a checkpoint file.
    out : Path or None
        The directory to copy the networks to. By default a model or a run is updated
        in place, and any other checkpoint is copied to a directory of its own name.

    Returns
    -------
    Path
        The directory.
    """
    if not (model / METADATA_FILE).is_file() and (model / RUN_NETWORK).is_file():
        model = model / RUN_NETWORK
    source = open_model(model)
    if out is None:
        in_place = model.is_dir() or model.name == RUN_NETWORK or _is_registered(model)
        out = source.path if in_place else model.with_suffix("")
    with prefix_errors(out):
        metadata = source.metadata and source.metadata.model_copy(
            update={"networks": {}}
        )
        if (out / METADATA_FILE).exists():
            metadata = read_model_metadata(out)
        networks = [_copy_network(network, out) for network in source.networks]
        register_networks(out, networks, metadata)
    return out


def _is_registered(file: Path) -> bool:
    if not (file.parent / METADATA_FILE).exists():
        return False
    stored_files = read_model_metadata(file.parent).networks.values()
    return any(stored.file == file.name for stored in stored_files)


def _copy_network(network: NetworkFile, directory: Path) -> NetworkFile:
    """Copy a network into `directory`, without overwriting a different file."""
    path = directory / network.path.name
    if not path.exists():
        with write_atomically(path) as temporary_path:
            shutil.copyfile(network.path, temporary_path)
    elif not filecmp.cmp(network.path, path, shallow=False):
        raise InputError(f"already holds another {path.name}")
    return NetworkFile.from_path(path)


def register_networks(
    directory: Path, networks: Iterable[NetworkFile], metadata: ModelMetadata | None
) -> None:
    """Write a `model.json` that lists some networks.

    Parameters
    ----------
    directory : Path
        The model directory, which holds the files.
    networks : iterable of NetworkFile
        Each replaces the listed network of its role. Entries that were fitted with a
        replaced network keep only their settings.
    metadata : ModelMetadata or None
        The contents to update, if there are any.
    """
    metadata = metadata or ModelMetadata(networks={})
    paths = (directory / stored.file for stored in metadata.networks.values())
    by_role = {n.role: n for n in (*map(NetworkFile.from_path, paths), *networks)}
    sizes = [n.esm for n in (by_role.get(DOMAIN), *by_role.values()) if n and n.esm]
    language_model = None
    if sizes:
        spec = LANGUAGE_MODELS[sizes[0]]
        language_model = PinnedLanguageModel(
            name=spec.repository, revision=spec.revision
        )
    update = {
        "language_model": language_model,
        "networks": {
            role: NetworkEntry(file=network.path.name, sha256=network.sha256)
            for role, network in by_role.items()
        },
        "calibration": [_invalidate_if_stale(e, by_role) for e in metadata.calibration],
    }
    write_model_metadata(metadata.model_copy(update=update), directory)


def _invalidate_if_stale(
    entry: CalibrationEntry, networks: dict[str, NetworkFile]
) -> CalibrationEntry:
    for role, digest in entry.networks.items():
        if role in networks and not networks[role].sha256.startswith(digest):
            return entry.drop_regressions()
    return entry
