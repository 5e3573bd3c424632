"""Locating, downloading and verifying weights, against a hub server on loopback."""

import errno
import hashlib
import os
import shutil
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from helpers import CPU
from huggingface_hub import close_session, constants

from respre_domain import ModelError
from respre_domain.features.language_model import (
    LANGUAGE_MODELS,
    get_weights_digest,
    load_language_model,
)
from respre_domain.features.weights import find_weights, get_file_digest

CONTENT = b"weights " * 100
SPEC = replace(LANGUAGE_MODELS["8M"], sha256=hashlib.sha256(CONTENT).hexdigest())


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.content` as any file of any repository."""

    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self.respond(len(CONTENT))

    def do_GET(self):
        if self.respond(len(self.server.content)):
            self.wfile.write(self.server.content)

    def respond(self, size):
        server, token = self.server, self.headers["Authorization"]
        server.requests.append((self.command, token))
        status = server.status if token == server.expected_token else 401
        self.send_response(status)
        self.send_header("X-Repo-Commit", SPEC.revision)
        self.send_header("ETag", SPEC.sha256)
        self.send_header("Content-Length", str(size if status == 200 else 0))
        self.end_headers()
        return status == 200

    def log_message(self, *_):
        pass


@pytest.fixture
def use_endpoint(tmp_path, monkeypatch):
    """Points the hub client at a loopback port, with an empty cache and no token."""

    def use(port):
        url = f"http://127.0.0.1:{port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    close_session()
    yield use
    close_session()


@pytest.fixture
def hub(use_endpoint):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.content, server.status = CONTENT, 200
        server.expected_token, server.requests = None, []
        use_endpoint(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def write_cached_file(cache_directory, commit, content):
    """Create the cache entry that a download of the main branch leaves."""
    repository = cache_directory / "models--facebook--esm2_t6_8M_UR50D"
    snapshot = repository / "snapshots" / commit
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").write_bytes(content)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    return snapshot / "model.safetensors"


def corrupt_file(path):
    """Zero some bytes in place, which keeps the size."""
    change_time = path.stat().st_ctime_ns
    while path.stat().st_ctime_ns == change_time:
        with path.open("r+b") as file:
            file.write(bytes(8))


def test_esm_folder_replaces_the_hub(tmp_path):
    spec, subdirectory = LANGUAGE_MODELS["8M"], tmp_path / "esm2_t6_8M_UR50D"
    subdirectory.mkdir()
    shutil.copy(find_weights(spec), subdirectory / "model.safetensors")
    model = load_language_model("8M", CPU, tmp_path)
    assert torch.equal(model.embedding, load_language_model("8M", CPU).embedding)
    assert get_weights_digest("8M", tmp_path) == get_weights_digest("8M") == spec.sha256
    with pytest.raises(ModelError, match="hf download facebook/esm2_t12_35M_UR50D"):
        load_language_model("35M", CPU, tmp_path)
    with pytest.raises(ModelError, match="does not contain the weights of ESM-2 35M"):
        load_language_model("35M", CPU, subdirectory)

    (subdirectory / "model.safetensors").unlink()
    (subdirectory / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(ModelError, match="does not contain the weights of ESM-2 8M"):
        load_language_model("8M", CPU, tmp_path)


def test_intact_cache_needs_no_request(hub, tmp_path):
    path = write_cached_file(tmp_path / "hub", SPEC.revision, CONTENT)
    assert find_weights(SPEC) == path
    assert not hub.requests


def test_another_revision_is_ignored_and_the_error_gives_advice(hub, tmp_path):
    write_cached_file(tmp_path / "hub", "0" * 40, CONTENT)
    hub.status = 404
    advice = rf"HTTP 404.*--revision {SPEC.revision}.*--esm-folder.*--method fupred"
    with pytest.raises(ModelError, match=advice):
        find_weights(SPEC)


@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
@pytest.mark.parametrize("seconds", [1_500_000_000, 10**12])
def test_huge_timeout_does_not_overflow(hub, monkeypatch, name, seconds):
    monkeypatch.setattr(constants, name, seconds)
    assert find_weights(SPEC).read_bytes() == CONTENT
    assert 1000 * getattr(constants, name) < 2**31


@pytest.mark.parametrize("has_symlink", [True, False])
def test_corrupt_cache_is_downloaded_again(hub, tmp_path, caplog, has_symlink):
    if not has_symlink:
        write_cached_file(tmp_path / "hub", SPEC.revision, CONTENT)
    corrupt_file(find_weights(SPEC))
    assert find_weights(SPEC).read_bytes() == CONTENT
    assert "is corrupt" in caplog.text


def test_corrupt_cache_is_refused_offline(hub, monkeypatch):
    corrupt_file(find_weights(SPEC))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match=r"is corrupt.*offline mode"):
        find_weights(SPEC)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(CONTENT[:100], "size 800 but has size 100"), (CONTENT[::-1], "has SHA-256")],
    ids=["truncated", "altered"],
)
def test_corrupt_download_is_refused_with_its_cause(hub, content, cause):
    hub.content = content
    with pytest.raises(ModelError, match=cause):
        find_weights(SPEC)
    hub.content = CONTENT
    assert find_weights(SPEC).read_bytes() == CONTENT


def test_full_disk_quota_is_reported(hub, monkeypatch):
    def exceed_quota(*_, **__):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr("huggingface_hub.file_download.http_get", exceed_quota)
    with pytest.raises(ModelError, match="Disk quota exceeded"):
        find_weights(SPEC)


def test_token_is_sent_only_to_a_server_that_requires_it(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "test-token")
    find_weights(SPEC)
    assert {token for _, token in hub.requests} == {None}

    shutil.rmtree(tmp_path / "hub")
    hub.expected_token = "Bearer test-token"
    assert find_weights(SPEC).read_bytes() == CONTENT


def test_missing_token_is_reported(hub):
    hub.expected_token = "Bearer test-token"
    with pytest.raises(ModelError, match=r"HTTP 401 Unauthorized.*set HF_TOKEN"):
        find_weights(SPEC)


def test_unresponsive_server_fails_after_one_timeout(use_endpoint, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("the request was retried"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        use_endpoint(listener.getsockname()[1])
        with pytest.raises(ModelError, match="ReadTimeout"):
            find_weights(SPEC)


def test_digest_changes_with_the_content(tmp_path):
    path = tmp_path / "model.safetensors"
    for content in (b"first", b"other"):
        # As with `cp -p`, the path, the size and the modification time are unchanged.
        change_time = path.stat().st_ctime_ns if path.exists() else None
        while not path.exists() or path.stat().st_ctime_ns == change_time:
            path.write_bytes(content)
            os.utime(path, ns=(0, 0))
        assert get_weights_digest("8M", tmp_path) == hashlib.sha256(content).hexdigest()


def test_digest_is_cached_across_processes(tmp_path, monkeypatch):
    (tmp_path / "model.safetensors").write_bytes(CONTENT)
    assert get_weights_digest("8M", tmp_path) == SPEC.sha256
    get_file_digest.cache_clear()
    monkeypatch.delattr(hashlib, "file_digest")
    assert get_weights_digest("8M", tmp_path) == SPEC.sha256


def test_digest_needs_no_writable_cache(tmp_path):
    (tmp_path / "cache").write_text("a file in place of the cache directory")
    (tmp_path / "model.safetensors").write_bytes(CONTENT)
    assert get_weights_digest("8M", tmp_path) == SPEC.sha256
