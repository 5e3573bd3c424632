"""`library build`: overwriting, downloads and recorded metadata."""

import gzip
import shutil
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from helpers import ESM_DIRECTORY, load_example_proteins, mutate_sequence
from rich.progress import Progress
from safetensors.torch import load_file, save_file

import respre_domain
from respre_domain import InputError
from respre_domain.homology import download
from respre_domain.homology.library import (
    FILE_NAME,
    check_weights,
    load_library,
    read_metadata,
    save_library,
)

THIOREDOXIN = load_example_proteins()["THIO_ECOLI"]
TRXB = load_example_proteins()["TRXB_ECOLI"]
#: Written by release 0.2.0 from TrxB alone, with 16 components to keep it small.
OLD_LIBRARY = Path(__file__).with_name("library-0.2.0")


@pytest.fixture
def build_library(cli, tmp_path):
    """Return a function that builds a one-chain library in `tmp_path`."""

    def run(name, *options):
        manifest = tmp_path / "chains.tsv"
        manifest.write_text(f"id\tsequence\tchopping\n{name}\t{THIOREDOXIN}\t1-109\n")
        status, _, messages = cli(
            "library", "build", manifest, "-o", tmp_path, *options
        )
        return status, messages

    return run


def read_template_ids(directory):
    return [template.id for template in load_library(directory).templates]


def test_different_library_is_overwritten_only_with_replace(build_library, tmp_path):
    assert build_library("first")[0] == build_library("first")[0] == 0
    status, messages = build_library("second")
    assert (status, read_template_ids(tmp_path)) == (1, ["first"])
    assert "already holds another library" in messages
    assert (build_library("second", "--replace")[0], read_template_ids(tmp_path)) == (
        0,
        ["second"],
    )


def test_unrelated_file_is_not_overwritten(build_library, tmp_path):
    (tmp_path / FILE_NAME).write_text("mine")
    assert (build_library("first")[0], (tmp_path / FILE_NAME).read_text()) == (
        1,
        "mine",
    )


def test_the_digest_covers_the_embeddings(tmp_path):
    library, digests = load_library(OLD_LIBRARY), set()
    for value in (0, 0, 1):
        library.residues[0, 0] = value
        save_library(library, tmp_path, "weights")
        digests.add(read_metadata(tmp_path)["digest"])
    assert len(digests) == 2


def test_library_built_with_other_weights_is_rejected(build_library, tmp_path):
    build_library("first")
    check_weights(tmp_path, ESM_DIRECTORY)
    path = tmp_path / FILE_NAME
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(tensors, path, read_metadata(tmp_path) | {"esm_weights": "other"})
    with pytest.raises(InputError, match="built with other weights"):
        check_weights(tmp_path, ESM_DIRECTORY)


def test_a_library_of_release_0_2_opens_and_is_not_replaced(build_library, tmp_path):
    shutil.copyfile(OLD_LIBRARY / FILE_NAME, tmp_path / FILE_NAME)
    assert build_library("other")[0] == 1
    (template,) = load_library(tmp_path).templates
    assert (template.sequence, str(template.domains)) == (TRXB, "1-118_246-321,119-245")
    options = {"library": tmp_path, "method": "threadom", "esm": "8M"}
    (prediction,) = respre_domain.predict(mutate_sequence(TRXB, 0.15), **options)
    assert (prediction.templates[0].id, len(prediction.domains)) == ("trxb", 2)


class ArchiveHandler(BaseHTTPRequestHandler):
    """Serves `server.files` by redirect, less their last `server.missing_bytes`."""

    def do_GET(self):
        content = self.server.files.get(self.path.removeprefix("/v4"))
        if content is None:
            self.send_error(404)
        elif not self.path.startswith("/v4"):
            self.send_response(302)
            self.send_header("Location", f"/v4{self.path}")
            self.end_headers()
        else:
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) - self.server.missing_bytes])

    def log_message(self, *_):
        pass


@pytest.fixture
def archive(start_server, monkeypatch, tmp_path):
    server = start_server(ArchiveHandler)
    server.missing_bytes = 0
    server.files = {
        "/cath.txt": b"2trxA01\t1-50\n2trxA02\t51-109\n",
        "/seqres.txt.gz": gzip.compress(f">2trx_A\n{THIOREDOXIN}\n".encode()),
    }
    monkeypatch.setattr(download, "CATH_BOUNDARY_URLS", [f"{server.url}/cath.txt"])
    urls = [f"{server.url}/seqres.{extension}.gz" for extension in ("txt", "fasta")]
    monkeypatch.setattr(download, "PDB_SEQUENCE_URLS", urls)
    monkeypatch.chdir(tmp_path)
    return server


def test_cath_source_downloads_even_if_a_directory_has_that_name(cli, archive):
    for _ in range(2):
        assert cli("library", "build", "cath", "-o", "cath")[0] == 0
    (template,) = load_library(Path("cath")).templates
    assert (template.id, str(template.domains)) == ("2trxA", "1-50,51-109")
    assert template.curated


def test_the_progress_bar_counts_the_templates(cli, archive, monkeypatch):
    bar = Progress(disable=True)
    monkeypatch.setattr("respre_domain.cli.library.make_progress_bar", lambda: bar)
    assert cli("library", "build", "cath", "-o", "library")[0] == 0
    assert [(task.completed, task.total) for task in bar.tasks] == [(1, 1)]


@pytest.mark.parametrize(
    ("missing_bytes", "cause"), [(0, "HTTP 404"), (15, "cath.txt (peer")]
)
def test_a_failed_download_builds_nothing(cli, archive, missing_bytes, cause):
    archive.missing_bytes = missing_bytes
    del archive.files["/seqres.txt.gz"]
    status, _, messages = cli("library", "build", "cath", "-o", "library")
    assert (status, Path("library").exists()) == (1, False)
    assert cause in messages.splitlines()[-1]


def test_sequences_come_from_the_new_wwpdb_archive_once_the_old_is_gone(cli, archive):
    del archive.files["/seqres.txt.gz"]
    record = f">pdb_00002trx_A mol:protein length:109  THIOREDOXIN\n{THIOREDOXIN}\n"
    archive.files["/seqres.fasta.gz"] = gzip.compress(record.encode())
    assert cli("library", "build", "cath", "-o", "library")[0] == 0
    assert read_template_ids(Path("library")) == ["2trxA"]
