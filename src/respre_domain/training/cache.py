"""The on-disk cache of training: its directory, its keys and atomic writes."""

import hashlib
import io
from functools import cache
from importlib import metadata
from pathlib import Path

import platformdirs
import torch

from respre_domain.core.files import write_atomically
from respre_domain.formats.text import prefix_errors
from respre_domain.training.settings import to_optional_path

#: The packages that parse input files and run ESM-2.
_PRODUCER_PACKAGES = (
    "respre-domain",
    "gemmi",
    "pydssp",
    "pyhmmer",
    "biopython",
    "torch",
)


@cache
def _get_package_versions() -> tuple[str, ...]:
    return tuple(map(metadata.version, _PRODUCER_PACKAGES))


def get_cache_directory(setting: object) -> Path:
    """Return the directory for parsed files and cached network output.

    Parameters
    ----------
    setting : object
        The value of `data.cache`. None selects the user's cache directory.
    """
    default = platformdirs.user_cache_path("respre-domain") / "training"
    return to_optional_path(setting) or default


def compute_cache_key(*parts: object) -> str:
    """Hash the inputs of a cached value with the installed package versions.

    Parameters
    ----------
    *parts : object
        Values whose `repr` is stable across processes.
    """
    contents = repr((_get_package_versions(), parts))
    return hashlib.sha256(contents.encode()).hexdigest()[:32]


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a file.

    Parameters
    ----------
    path : Path
        The file. An unreadable file raises `InputError`.
    """
    with prefix_errors(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def save_atomically(value: object, path: Path) -> None:
    """Serialize with `torch.save` and replace the file atomically.

    Parameters
    ----------
    value : object
        Serialized in memory first, so that a full disk raises `OSError` and not
        torch's `RuntimeError`.
    path : Path
        The destination.
    """
    contents = io.BytesIO()
    torch.save(value, contents)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(contents.getvalue())
