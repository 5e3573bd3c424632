"""The networks and calibration that ship with the package, under `checkpoints/`."""

from pathlib import Path
from typing import Any

from respre_domain.core.bundled import CHECKPOINTS
from respre_domain.core.options import DEFAULT_ESM, EsmSize, Method, Preset, Scheme
from respre_domain.inference.metadata import (
    METADATA_FILE,
    CalibrationEntry,
    CalibrationKey,
    read_model_metadata,
)
from respre_domain.inference.roles import ROLES


def get_shipped_file(role: str, size: str) -> Path:
    """Return the path of a shipped network.

    Parameters
    ----------
    role : str
        A key of `ROLES`.
    size : str
        The size of ESM-2. One without shipped networks gets those of `DEFAULT_ESM`.

    Returns
    -------
    Path
        A file under `checkpoints/`.
    """
    size = size if size in tuple(EsmSize) else DEFAULT_ESM
    return CHECKPOINTS / ROLES[role].shipped_path.format(size=size)


def find_shipped_network(name: str) -> Path | None:
    """Return the file for a `name` such as `respre` or `domain-150M`, if any."""
    for role, spec in ROLES.items():
        for size in EsmSize:
            if name == spec.shipped_name.format(size=size):
                return get_shipped_file(role, size)
    return None


def list_shipped_directories() -> list[Path]:
    """Return the shipped model directories, by role, with the default size first."""
    paths = (get_shipped_file(role, size).parent for role in ROLES for size in EsmSize)
    return [path for path in dict.fromkeys(paths) if (path / METADATA_FILE).is_file()]


def read_shipped_calibration() -> list[CalibrationEntry]:
    """Return the calibration entries of all shipped models."""
    models = map(read_model_metadata, list_shipped_directories())
    return [entry for metadata in models for entry in metadata.calibration]


def get_shipped_settings(method: Method, case: str) -> Any:
    """Return the settings of `method` for the input type `case`, by default options."""
    key = CalibrationKey(method, case, Preset.CALIBRATED, Scheme.SCOP)
    entries = read_shipped_calibration()
    return next(entry.settings for entry in entries if entry.key == key)
