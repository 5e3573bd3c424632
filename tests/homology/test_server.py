"""The client of ColabFoldHandler's server, against a mock on loopback."""

import io
import json
import socket
import tarfile
from http.server import BaseHTTPRequestHandler
from socketserver import BaseRequestHandler
from urllib.parse import parse_qs

import numpy as np
import pytest
from helpers import load_example_proteins, make_random_sequence, mutate_sequence

import respre_domain
from respre_domain import InputError, SearchError
from respre_domain.core.alphabet import encode_sequence
from respre_domain.homology.msa_server import MsaServer, RetryPolicy
from respre_domain.homology.msa_source import create_alignment_source

QUERY = load_example_proteins()["THIO_ECOLI"][:70]
FAST_POLICY = RetryPolicy(timeout=20, interval=0.01, max_retries=3)
SUBMIT, POLL, DOWNLOAD = "/ticket/msa", "/ticket/job1", "/result/download/job1"
MEMBERS = ("uniref.a3m", "bfd.mgnify30.metaeuk30.smag30.a3m", "msa.sh")
RATE_LIMIT = b'{"status": "RATELIMIT", "reason": "Please be\\nconsiderate"}'


def make_archive(query):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for seed, name in enumerate(MEMBERS):
            hit = mutate_sequence(query, 0.5, seed)
            content = f">101\n{query}\n>hit\n{hit}kk\n\0".encode()
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


class ColabFoldHandler(BaseHTTPRequestHandler):
    """Answers tickets from `server.script`, whose last step repeats.

    A step is a ticket's status, or an HTTP code with a body.
    """

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.form = parse_qs(body.decode())
        self.do_GET()

    def do_GET(self):
        self.server.paths.append(self.path)
        self.server.agent = self.headers["User-Agent"]
        code, body = self.make_reply()
        self.send_response(code)
        self.end_headers()
        self.wfile.write(body)

    def make_reply(self):
        server = self.server
        if self.path == DOWNLOAD:
            return 200, make_archive(
                server.returned_query or server.form["q"][0].split()[1]
            )
        step = server.script.pop(0) if len(server.script) > 1 else server.script[0]
        if isinstance(step, str):
            return 200, json.dumps({"id": "job1", "status": step}).encode()
        return step

    def log_message(self, *_):
        pass


@pytest.fixture
def mock(start_server):
    server = start_server(ColabFoldHandler)
    server.script, server.paths, server.returned_query = ["COMPLETE"], [], None
    return server


def test_client_resubmits_polls_and_downloads(mock):
    lost_job = ["PENDING", "UNKNOWN"]
    mock.script = ["RATELIMIT", (503, b""), *lost_job, "PENDING", "RUNNING", "COMPLETE"]
    assert len(MsaServer(mock.url, FAST_POLICY).search(QUERY).tokens) == 3
    assert mock.paths == [SUBMIT, SUBMIT, SUBMIT, POLL, SUBMIT, POLL, POLL, DOWNLOAD]
    assert mock.form == {"q": [f">101\n{QUERY}\n"], "mode": ["env"]}
    assert mock.agent.startswith("respre-domain/")


@pytest.mark.parametrize(
    ("step", "cause", "requests"),
    [
        ("ERROR", "ERROR", 1),
        ("MAINTENANCE", "MAINTENANCE", 1),
        ((200, b"<html>"), "not a JSON", 1),
        ((200, b"[]"), "not a JSON", 1),
        ("RATELIMIT", "gave up", 4),
        ((429, b""), "gave up.*HTTP 429", 4),
        ((429, RATE_LIMIT), r"gave up.*RATELIMIT \(Please be considerate\)", 4),
        ((200, RATE_LIMIT), r"gave up.*RATELIMIT \(Please be considerate\)", 4),
    ],
)
def test_failures_end_after_a_bounded_number_of_requests(mock, step, cause, requests):
    mock.script = [step]
    with pytest.raises(SearchError, match=cause):
        MsaServer(mock.url, FAST_POLICY).search(QUERY)
    assert len(mock.paths) == requests


def test_http_403_is_explained_and_stops_further_requests(mock):
    mock.script = [(403, b"<html><h1>403 Forbidden</h1></html>")]
    server = MsaServer(mock.url, FAST_POLICY)
    for sequence in (QUERY, QUERY[:40]):
        with pytest.raises(SearchError, match="refuses requests from this address"):
            server.search(sequence)
    assert mock.paths == [SUBMIT]


def test_search_times_out(mock):
    mock.script = ["RUNNING"]
    with pytest.raises(SearchError, match=r"within 0\.3 s"):
        MsaServer(mock.url, RetryPolicy(timeout=0.3, interval=0.05)).search(QUERY)


@pytest.mark.parametrize("returned", ["DELXXX", "XXXXXX", "BZJUOX"])
def test_substituted_ambiguity_codes_are_restored(mock, returned):
    sequence, mock.returned_query = QUERY + "BZJUOX", QUERY + returned
    alignment = MsaServer(mock.url, FAST_POLICY).search(sequence)
    assert np.array_equal(alignment.tokens[0], encode_sequence(sequence))
    assert len(alignment.tokens) == 3


@pytest.mark.parametrize("returned", [make_random_sequence(71), QUERY + "W", QUERY])
def test_result_for_another_sequence_is_rejected(mock, returned):
    mock.returned_query = returned
    with pytest.raises(SearchError, match="another sequence"):
        MsaServer(mock.url, FAST_POLICY).search(QUERY + "B")


def test_alignments_are_cached_by_sequence_not_by_name(mock):
    options = {"msa_server": mock.url, "method": "fupred"}
    respre_domain.predict({"a": QUERY + "B"}, **options)
    (again,) = respre_domain.predict({"b": QUERY + "B"}, **options)
    assert (len(mock.paths), again.flags) == (2, ("shallow_alignment",))
    respre_domain.predict({"a": QUERY[:40]}, **options)
    assert len(mock.paths) == 4


def test_url_credentials_are_not_recorded(mock):
    with_password = mock.url.replace("//", "//me:secret@")
    assert create_alignment_source(None, with_password).name == mock.url


class SocksHandler(BaseRequestHandler):
    """Accepts a SOCKS5 connection, and serves it as the ColabFold mock."""

    def handle(self):
        if self.server.is_broken:
            self.request.recv(3)
            self.request.sendall(b"not SOCKS")
            return
        self.request.recv(3, socket.MSG_WAITALL)
        self.request.sendall(b"\x05\x00")
        self.request.recv(10, socket.MSG_WAITALL)
        self.request.sendall(b"\x05\x00\x00\x01" + bytes(6))
        self.server.connection_count += 1
        ColabFoldHandler(self.request, self.client_address, self.server.target)


@pytest.fixture
def set_proxy(monkeypatch):
    for name in ("all_proxy", "http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return lambda url: monkeypatch.setenv("all_proxy", url)


def test_requests_go_through_a_socks5_proxy(mock, start_server, set_proxy):
    proxy = start_server(SocksHandler)
    proxy.target, proxy.connection_count, proxy.is_broken = mock, 0, False
    set_proxy(proxy.url.replace("http", "socks5"))
    assert len(MsaServer(mock.url, FAST_POLICY).search(QUERY).tokens) == 3
    assert proxy.connection_count == 2
    proxy.is_broken = True
    with pytest.raises(SearchError, match="cannot be reached"):
        MsaServer(mock.url, FAST_POLICY).search(QUERY)


@pytest.mark.parametrize("scheme", ["socks", "socks4"])
def test_unsupported_proxy_is_explained_without_its_password(mock, set_proxy, scheme):
    set_proxy(mock.url.replace("http://", f"{scheme}://me:secret@"))
    with pytest.raises(InputError, match=r"ALL_PROXY.*socks5://") as raised:
        MsaServer(mock.url, FAST_POLICY).search(QUERY)
    assert ("secret" not in str(raised.value), mock.paths) == (True, [])
