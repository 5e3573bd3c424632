"""Opening the path that a user passes as a model: a directory or a checkpoint."""

from dataclasses import dataclass
from pathlib import Path

from respre_domain.core.errors import ModelError
from respre_domain.inference.metadata import (
    METADATA_FILE,
    CalibrationEntry,
    ModelMetadata,
    read_model_metadata,
)
from respre_domain.inference.roles import NetworkFile


@dataclass(frozen=True)
class ModelDirectory:
    """A model's network files and its `model.json`."""

    path: Path
    networks: tuple[NetworkFile, ...]
    #: None for a checkpoint that no `model.json` lists.
    metadata: ModelMetadata | None

    @property
    def calibration(self) -> list[CalibrationEntry]:
        """The model's calibration entries."""
        return self.metadata.calibration if self.metadata else []


def open_model(path: Path) -> ModelDirectory:
    """Open a model directory or a checkpoint file. No weights are loaded.

    Parameters
    ----------
    path : Path
        A directory with a `model.json`, or a network's file. A file gets the
        `model.json` beside it if that lists the file's digest.

    Returns
    -------
    ModelDirectory
        All the networks of a directory, or the single file.
    """
    if path.is_dir():
        if not (path / METADATA_FILE).is_file():
            advice = "a training run writes one only once it exports a network"
            if any(path.glob("*.safetensors")):
                advice = "name a .safetensors file in it"
            raise ModelError(f"{path}: has no {METADATA_FILE}; {advice}")
        metadata = read_model_metadata(path)
        files = [path / stored.file for stored in metadata.networks.values()]
        return ModelDirectory(path, tuple(map(NetworkFile.from_path, files)), metadata)
    network, directory = NetworkFile.from_path(path), path.parent
    if (directory / METADATA_FILE).is_file():
        metadata = read_model_metadata(directory)
        if network.sha256 in (stored.sha256 for stored in metadata.networks.values()):
            return ModelDirectory(directory, (network,), metadata)
    return ModelDirectory(directory, (network,), None)
