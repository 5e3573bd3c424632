"""Select the MSA search for `--database` or `--msa-server`, and cache its results."""

import hashlib
import json
import logging
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import platformdirs

from respre_domain.core.errors import InputError
from respre_domain.core.files import write_atomically
from respre_domain.core.limits import MAX_DEPTH
from respre_domain.core.target import Alignment, Target
from respre_domain.features.weights import FileSignature, get_file_digest
from respre_domain.formats.readers.alignment import read_alignment
from respre_domain.formats.text import prefix_errors
from respre_domain.formats.writers.sequences import format_a3m

logger = logging.getLogger(__name__)


class MsaSearcher(Protocol):
    """A local database or a remote server."""

    @property
    def settings(self) -> tuple[object, ...]:
        """The search parameters, which are part of the cache key."""

    def search(self, sequence: str) -> Alignment:
        """Return the MSA of `sequence`."""


@dataclass(frozen=True)
class AlignmentSource:
    """A callable that returns a sequence's MSA, from the disk cache if possible."""

    #: A server's URL, or a database's file name with the digest of its contents.
    name: str
    searcher: MsaSearcher

    def __call__(self, sequence: str) -> Alignment:
        path = self._get_cache_path(sequence)
        # A missing or corrupt cache file is recomputed.
        with suppress(InputError, OSError):
            query, alignment = read_alignment(path)
            if query == sequence:
                return alignment
        alignment = self.searcher.search(sequence)
        text = format_a3m(Target("query", sequence, alignment=alignment))
        try:
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(text)
        except OSError as error:
            cause = error.strerror or error
            logger.warning("Cannot cache an alignment in %s: %s", path.parent, cause)
        return alignment

    def _get_cache_path(self, sequence: str) -> Path:
        version = metadata.version("respre-domain")
        key_fields = [sequence, self.name, self.searcher.settings, MAX_DEPTH, version]
        key = hashlib.sha256(json.dumps(key_fields).encode()).hexdigest()
        cache = platformdirs.user_cache_path("respre-domain")
        return cache / "alignments" / f"{key}.a3m"


def create_alignment_source(
    database: Path | None, server: str | None
) -> AlignmentSource | None:
    """Create the MSA source that the options select, or None if neither is set.

    Parameters
    ----------
    database : Path or None
        A FASTA file to search.
    server : str or None
        The URL of a ColabFold server.
    """
    if database is not None and server is not None:
        raise InputError("pass --database or --msa-server, not both")
    if database is not None:
        from respre_domain.homology.msa_database import SequenceDatabase

        return AlignmentSource(_get_database_name(database), SequenceDatabase(database))
    if server is not None:
        from respre_domain.homology.msa_server import MsaServer

        return AlignmentSource(_get_server_name(server), MsaServer(server))
    return None


def _get_database_name(path: Path) -> str:
    """Identify a database by its digest. Copies can keep a file's size and mtime."""
    with prefix_errors(path):
        signature = FileSignature.from_path(path)
        if not path.is_file():
            raise InputError("is a directory or a pipe; --database takes a file")
    return f"{path.name} (sha256 {get_file_digest(signature)[:16]})"


def _get_server_name(url: str) -> str:
    """Return the URL without credentials or query string, since results record it."""
    with suppress(ValueError):
        address = urlsplit(url)
        if address.hostname and address.scheme in ("http", "https"):
            port = f":{address.port}" if address.port else ""
            path = address.path.rstrip("/")
            return f"{address.scheme}://{address.hostname}{port}{path}"
    raise InputError("--msa-server takes a URL that starts with https:// or http://")
