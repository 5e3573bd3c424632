"""Locating, downloading and verifying the weights file of a language model."""

import hashlib
import logging
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Self

import platformdirs

from respre_domain.core.errors import ModelError
from respre_domain.core.files import write_atomically
from respre_domain.features.adapter import LanguageModelSpec

logger = logging.getLogger(__name__)

FILE_NAME = "model.safetensors"
_DIGEST_BYTES = 32
#: In seconds. `poll` takes milliseconds as a C int, which overflows at 25 days.
_MAX_HUB_TIMEOUT = 3600
#: The HTTP statuses with which a server refuses a request that has no token.
_AUTHENTICATION_STATUSES = (401, 403)


@dataclass(frozen=True)
class FileSignature:
    """A cache key for a file, which changes when the file is modified or replaced."""

    path: Path
    size: int
    modified_ns: int
    #: The inode change time. Unlike the modification time, it cannot be set back.
    changed_ns: int

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Return the signature of the file at `path`, following symbolic links."""
        status = path.stat()
        real_path = path.resolve()
        return cls(real_path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def get_file_digest(file: FileSignature) -> str:
    """Return the SHA-256 of `file`, from the user's cache unless the file changed."""
    key = hashlib.sha256(repr(astuple(file)).encode()).hexdigest()
    cache_path = platformdirs.user_cache_path("respre-domain") / "digests" / key
    with suppress(OSError):
        if len(digest := cache_path.read_bytes()) == _DIGEST_BYTES:
            return digest.hex()
    try:
        with file.path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").digest()
    except OSError as error:
        raise ModelError(f"{file.path}: {error.strerror}") from error
    # If the cache is read-only, the next process hashes the file again.
    with suppress(OSError), write_atomically(cache_path) as temporary_path:
        temporary_path.write_bytes(digest)
    return digest.hex()


def get_directory_name(spec: LanguageModelSpec) -> str:
    """Return the name of the subdirectory of `--esm-folder` for the model `spec`."""
    return spec.repository.rpartition("/")[2]


def find_weights(spec: LanguageModelSpec, directory: Path | None = None) -> Path:
    """Return the path of a model's weights file.

    Parameters
    ----------
    spec : LanguageModelSpec
        The model.
    directory : Path, optional
        The value of `--esm-folder`, whose file may contain any weights. By default the
        Hugging Face cache is used. Its file must have the digest `spec.sha256`, and is
        downloaded if it is missing or corrupt.

    Raises
    ------
    ModelError
        If the file is not in `directory`, or no intact copy can be downloaded.
    """
    if directory is None:
        return _find_verified_weights(spec)
    subdirectory = get_directory_name(spec)
    for path in (directory / subdirectory / FILE_NAME, directory / FILE_NAME):
        if path.is_file():
            return path
    raise ModelError(
        f"{directory} contains no {subdirectory}/{FILE_NAME}; "
        f"download it with `{_format_download_command(spec)}`"
    )


def _find_verified_weights(spec: LanguageModelSpec) -> Path:
    from huggingface_hub.constants import HF_HUB_CACHE

    # The cache layout is documented. The hub's lookup function imports an HTTP client.
    repository = Path(HF_HUB_CACHE, "--".join(["models", *spec.repository.split("/")]))
    path = repository / "snapshots" / spec.revision / FILE_NAME
    if is_cached := path.is_file():
        if not (corruption := _describe_corruption(spec, path)):
            return path
        logger.warning("%s; downloading it again", corruption)
    try:
        path = download_file(spec, FILE_NAME, force=is_cached)
    except ModelError as error:
        if not is_cached:
            raise
        raise ModelError(f"{corruption}; {error}") from error
    if corruption := _describe_corruption(spec, path):
        raise ModelError(f"{corruption}, after a download. {_format_advice(spec)}")
    return path


def _describe_corruption(spec: LanguageModelSpec, path: Path) -> str | None:
    """Return a message if `path` does not have the digest `spec.sha256`."""
    digest = get_file_digest(FileSignature.from_path(path))
    if digest == spec.sha256:
        return None
    return f"{path} is corrupt: it has SHA-256 {digest:.12}, not {spec.sha256:.12}"


def download_file(spec: LanguageModelSpec, filename: str, force: bool = False) -> Path:
    """Download a file of a model's repository into the Hugging Face cache.

    Parameters
    ----------
    spec : LanguageModelSpec
        The repository and its revision.
    filename : str
        The file's path in the repository.
    force : bool
        Whether to replace a cached copy, which is otherwise used without a request.

    Returns
    -------
    Path
        The file in the cache.

    Raises
    ------
    ModelError
        If the download fails. The message contains the root cause.
    """
    import huggingface_hub as hub
    from huggingface_hub import constants

    source = spec.repository, filename
    cached = hub.try_to_load_from_cache(*source, revision=spec.revision)
    if isinstance(cached, str) and not force:
        return Path(cached)
    # These variables override the hub's arguments, so they are the only way to clamp.
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _MAX_HUB_TIMEOUT))
    try:
        token = _probe_server(hub.hf_hub_url(*source, revision=spec.revision))
        path = hub.hf_hub_download(
            *source, revision=spec.revision, token=token, force_download=force
        )
    # The hub propagates the errors of its HTTP client, Xet and the file system.
    except Exception as error:
        raise ModelError(
            f"cannot download {spec.title} from {constants.ENDPOINT} "
            f"({_describe_error(error)}). {_format_advice(spec)}"
        ) from error
    return Path(path)


def _probe_server(url: str) -> bool | None:
    """Send one anonymous HEAD request, and return the `token` argument to download.

    If the server does not answer, this raises after `HF_HUB_ETAG_TIMEOUT`, where
    `hf_hub_download` would retry for six minutes. The user's token is sent only to a
    server that requires it, because an expired token fails even on public files.
    """
    import huggingface_hub as hub
    from huggingface_hub.errors import HfHubHTTPError

    timeout = hub.constants.HF_HUB_ETAG_TIMEOUT
    try:
        hub.get_hf_file_metadata(url, token=False, timeout=timeout)
    # The download reports any other status, after retrying the transient ones.
    except HfHubHTTPError as error:
        if error.response.status_code in _AUTHENTICATION_STATUSES:
            return None
    return False


def _describe_error(error: BaseException) -> str:
    """Return the cause of a failed download in one line."""
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    # The hub wraps the cause in one of these, with a message that blames the network.
    if isinstance(error, LocalEntryNotFoundError | ValueError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, HfHubHTTPError):
        status, reason = error.response.status_code, error.response.reason_phrase
        description = f"HTTP {status} {reason}"
        if error.server_message:
            description += f": {error.server_message}"
        if status in _AUTHENTICATION_STATUSES:
            description += "; set HF_TOKEN to a token that this server accepts"
        return " ".join(description.split())
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _format_advice(spec: LanguageModelSpec) -> str:
    return (
        f"To download it elsewhere, run `{_format_download_command(spec)}` and pass "
        "--esm-folder FOLDER. For an alignment, a structure or a contact map, "
        "--method fupred needs no download"
    )


def _format_download_command(spec: LanguageModelSpec) -> str:
    """Return a command for `hf`, the command line of huggingface-hub."""
    return (
        f"hf download {spec.repository} {FILE_NAME} --revision {spec.revision} "
        f"--local-dir FOLDER/{get_directory_name(spec)}"
    )
