"""Request an MSA from a ColabFold server, which receives the query sequence."""

import io
import logging
import tarfile
import time
import zlib
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

import httpx

from respre_domain.core.alphabet import AMINO_ACIDS
from respre_domain.core.errors import InputError, SearchError
from respre_domain.core.target import Alignment
from respre_domain.formats.fasta import SequenceRecord, parse_fasta
from respre_domain.formats.readers.alignment import align_records
from respre_domain.homology.download import REQUEST_ERRORS, TIMEOUT, create_http_client

logger = logging.getLogger(__name__)

#: Search UniRef and the environmental databases, and filter the result.
MODE = "env"
ALIGNMENT_FILES = ("uniref.a3m", "bfd.mgnify30.metaeuk30.smag30.a3m")
MAX_FILE_BYTES = 1 << 30
#: The maximum number of characters that a message quotes from a server's reply.
MAX_QUOTE_LENGTH = 300
#: MMseqs2 maps these ambiguity codes to an amino acid, and other non-standard codes
#: to X.
MMSEQS_SUBSTITUTIONS = {"B": "D", "Z": "E", "J": "L"}

_RETRY_STATUS_CODES = (429, 502, 503, 504)
_FORBIDDEN_MESSAGE = (
    "the MSA server refuses requests from this address (HTTP 403), as the public one "
    "does after heavy use from a network; ask its operators, or use --database or a "
    "server of your own"
)


@dataclass(frozen=True)
class RetryPolicy:
    """The timeout, polling interval and retry limit for one sequence."""

    #: In seconds: the total timeout per sequence, and the interval between requests.
    timeout: float = 3600
    interval: float = 5
    #: The maximum number of failed requests and resubmissions.
    max_retries: int = 5


class _ForbiddenError(SearchError):
    """The server has blocked this client (HTTP 403)."""


class MsaServer:
    """A ColabFold client. After an HTTP 403 it sends no further requests.

    Parameters
    ----------
    url : str
        The server's base URL.
    policy : RetryPolicy, optional
        The timeout and retry limit per sequence.
    """

    def __init__(self, url: str, policy: RetryPolicy | None = None) -> None:
        self.url, self.policy = url, policy or RetryPolicy()
        self.is_forbidden = False

    @property
    def settings(self) -> tuple[object, ...]:
        """The search parameters, which are part of the MSA cache key."""
        return (MODE, *ALIGNMENT_FILES)

    def search(self, sequence: str) -> Alignment:
        """Submit a sequence, and wait for its MSA.

        Parameters
        ----------
        sequence : str
            The query.

        Raises
        ------
        SearchError
            If the server fails, rejects the request or exceeds the policy's timeout.
        """
        if self.is_forbidden:
            raise SearchError(_FORBIDDEN_MESSAGE)
        timeout = min(TIMEOUT, self.policy.timeout)
        client = create_http_client(base_url=self.url, timeout=timeout)
        try:
            with client:
                archive = _SearchJob(client, self.policy).run(sequence)
        except _ForbiddenError:
            self.is_forbidden = True
            raise
        try:
            records = _restore_query(_read_archive(archive), sequence)
            return align_records(lambda: records)[1]
        except (tarfile.TarError, EOFError, OSError, zlib.error, InputError) as error:
            cause = _shorten_text(error)
            message = f"the MSA server's result cannot be read: {cause}"
            raise SearchError(message) from error


class _Ticket(NamedTuple):
    status: str
    id: str
    #: The operators' explanation of a rate limit.
    reason: str

    @classmethod
    def from_response(cls, response: httpx.Response) -> "_Ticket | None":
        try:
            reply = response.json()
            reason = _shorten_text(reply.get("reason") or "")
            return cls(_shorten_text(reply["status"]), str(reply.get("id", "")), reason)
        except ValueError, KeyError, AttributeError:
            return None

    def __str__(self) -> str:
        return f"{self.status} ({self.reason})" if self.reason else self.status


class _SearchJob:
    """The requests for one sequence, with a common deadline and retry count."""

    def __init__(self, client: httpx.Client, policy: RetryPolicy) -> None:
        self.client, self.policy = client, policy
        self.deadline = time.monotonic() + policy.timeout
        self.failure_count = 0

    def run(self, sequence: str) -> bytes:
        """Submit the sequence, poll until it is done, and download the archive."""
        form = {"q": f">101\n{sequence}\n", "mode": MODE}
        while True:
            ticket = self._request_ticket("ticket/msa", form)
            job_id = quote(ticket.id, safe="")
            while ticket.status in ("PENDING", "RUNNING"):
                self._sleep(self.policy.interval)
                ticket = self._request_ticket(f"ticket/{job_id}")
            if ticket.status == "COMPLETE":
                return self._send_request(f"result/download/{job_id}").content
            if ticket.status not in ("UNKNOWN", "RATELIMIT"):
                raise SearchError(f"the MSA server answered {ticket}")
            self._back_off(f"it answered {ticket}")

    def _request_ticket(self, path: str, form: dict[str, str] | None = None) -> _Ticket:
        response = self._send_request(path, form)
        if (ticket := _Ticket.from_response(response)) is None:
            code = response.status_code
            message = f"the MSA server's reply (HTTP {code}) is not a JSON ticket"
            raise SearchError(message)
        return ticket

    def _send_request(
        self, path: str, form: dict[str, str] | None = None
    ) -> httpx.Response:
        method = "POST" if form else "GET"
        while True:
            try:
                response = self.client.request(method, path, data=form)
            except REQUEST_ERRORS as error:
                self._back_off(f"it cannot be reached ({type(error).__name__})")
                continue
            if response.status_code == httpx.codes.FORBIDDEN:
                raise _ForbiddenError(_FORBIDDEN_MESSAGE)
            if response.has_redirect_location:
                location = _shorten_text(response.headers["Location"])
                raise SearchError(
                    f"the MSA server redirects to {location}; "
                    "pass it as --msa-server if you trust it"
                )
            if response.status_code not in _RETRY_STATUS_CODES:
                return response
            # A rate limit comes as a ticket, under HTTP 429.
            reply = _Ticket.from_response(response) or f"HTTP {response.status_code}"
            self._back_off(f"it answered {reply}")

    def _back_off(self, cause: str) -> None:
        self.failure_count += 1
        if self.failure_count > self.policy.max_retries:
            message = (
                f"gave up on the MSA server after {self.failure_count} tries: {cause}"
            )
            raise SearchError(message)
        if self.failure_count == 1:
            logger.warning("Will ask the MSA server again: %s", cause)
        self._sleep(self.failure_count * self.policy.interval)

    def _sleep(self, seconds: float) -> None:
        if time.monotonic() + seconds > self.deadline:
            timeout = self.policy.timeout
            raise SearchError(f"the MSA server gave no alignment within {timeout:g} s")
        time.sleep(seconds)


def _shorten_text(text: object) -> str:
    return " ".join(str(text).split())[:MAX_QUOTE_LENGTH]


def _read_archive(archive: bytes) -> list[SequenceRecord]:
    records: list[SequenceRecord] = []
    with tarfile.open(fileobj=io.BytesIO(archive)) as members:
        for member in members:
            if member.name.rpartition("/")[2] not in ALIGNMENT_FILES:
                continue
            if member.size > MAX_FILE_BYTES:
                limit = MAX_FILE_BYTES >> 30
                raise InputError(f"{member.name} is larger than {limit} GiB")
            if member.isfile() and (file := members.extractfile(member)):
                text = file.read().decode(errors="replace").replace("\0", "")
                records += parse_fasta(text.splitlines())
    if not records:
        raise InputError("it holds no alignment")
    return records


def _restore_query(
    records: list[SequenceRecord], sequence: str
) -> list[SequenceRecord]:
    """Undo the server's substitutions of ambiguity codes in the query's rows."""
    returned = records[0].sequence
    matches = map(_is_equivalent_residue, returned, sequence, strict=True)
    if len(returned) != len(sequence) or not all(matches):
        raise SearchError("the MSA server's result is for another sequence")
    return [
        record._replace(sequence=sequence) if record.sequence == returned else record
        for record in records
    ]


def _is_equivalent_residue(returned: str, sent: str) -> bool:
    if sent in AMINO_ACIDS:
        return returned == sent
    return returned in (sent, "X", MMSEQS_SUBSTITUTIONS.get(sent))
