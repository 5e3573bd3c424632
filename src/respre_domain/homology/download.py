"""The package's HTTP client, and the download of CATH's boundaries and sequences."""

import logging
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import httpx
from socksio import SOCKSError

from respre_domain.core.errors import InputError
from respre_domain.formats.text import prefix_errors

logger = logging.getLogger(__name__)

CATH_BOUNDARY_URLS = (
    "https://download.cathdb.info/cath/releases/latest-release/"
    "cath-classification-data/cath-domain-boundaries-seqreschopping.txt",
)
#: The legacy archive, then the layout that replaces it on 21 July 2027, on the main
#: host and on the host that previews it.
PDB_SEQUENCE_URLS = (
    "https://files.wwpdb.org/pub/pdb/derived_data/pdb_seqres.txt.gz",
    "https://files.wwpdb.org/pub/wwpdb/pdb/derived_data/pdb_seqres.fasta.gz",
    "https://files-beta.wwpdb.org/pub/wwpdb/pdb/derived_data/pdb_seqres.fasta.gz",
)
#: The connect and read timeout, in seconds.
TIMEOUT = 60
#: What a failed request raises. httpx does not wrap a SOCKS proxy's protocol errors.
REQUEST_ERRORS = (httpx.HTTPError, SOCKSError)


def create_http_client(**options: Any) -> httpx.Client:
    """Create a client with the package's User-Agent and the environment's proxy.

    Parameters
    ----------
    **options
        Arguments of `httpx.Client`.

    Raises
    ------
    InputError
        If a proxy variable has a URL that httpx cannot use.
    """
    headers = {"User-Agent": f"respre-domain/{metadata.version('respre-domain')}"}
    try:
        return httpx.Client(headers=headers, **options)
    except (ValueError, httpx.InvalidURL) as error:
        # The cause is omitted, because it may quote the proxy's credentials.
        raise InputError(
            "the proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY must be an http://, "
            "https://, socks5:// or socks5h:// URL with a numeric port"
        ) from error


def download_cath(directory: Path) -> tuple[Path, Path]:
    """Download CATH's domain boundaries and the wwPDB's SEQRES sequences.

    Parameters
    ----------
    directory : Path
        Where the files are written.

    Returns
    -------
    tuple of Path
        The boundary file and the sequence file.
    """
    with create_http_client(timeout=TIMEOUT, follow_redirects=True) as client:
        return (
            _download_file(client, CATH_BOUNDARY_URLS, directory),
            _download_file(client, PDB_SEQUENCE_URLS, directory),
        )


def _download_file(client: httpx.Client, urls: Sequence[str], directory: Path) -> Path:
    """Download the first of `urls` that the server has."""
    # Without a transfer encoding, the content matches the file's extension.
    headers = {"Accept-Encoding": "identity"}
    failures = []
    for url in urls:
        logger.info("Fetching %s", url)
        path = directory / url.rpartition("/")[2]
        try:
            with client.stream("GET", url, headers=headers) as response:
                if response.is_success:
                    with prefix_errors(path), path.open("wb") as file:
                        file.writelines(response.iter_raw())
                    return path
                failures.append(f"{url} (HTTP {response.status_code})")
        except REQUEST_ERRORS as error:
            failures.append(f"{url} ({str(error) or type(error).__name__})")
            break
    raise InputError(
        f"cannot fetch {' or '.join(failures)}; retry, or download CATH's boundary "
        "file and the SEQRES file and pass both as sources"
    )
