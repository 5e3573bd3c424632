"""A result directory loses no input and no edit, and survives a full disk."""

import errno
import os
import sys
from pathlib import Path

import pytest
from helpers import (
    TRAINING_EXAMPLES,
    load_example_proteins,
    parse_tsv,
    write_contact_maps,
)

from respre_domain.batch import index
from respre_domain.batch.result_directory import (
    RESULT_INDEX_NAME,
    STAGING_DIRECTORY,
    FileStager,
)


@pytest.fixture
def output_directory(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def maps(tmp_path):
    return write_contact_maps(tmp_path / "in", 2)


@pytest.fixture
def predict(cli, output_directory):
    return lambda *inputs: cli(
        "predict", *inputs, "--method", "fupred", "-o", output_directory
    )


def read_backups(output_directory):
    return sorted(path.read_text() for path in output_directory.glob("replaced/*"))


@pytest.mark.parametrize(
    "reference_type", ["itself", "symbolic link", "hard link", "directory"]
)
def test_a_later_input_is_not_touched(
    predict, maps, output_directory, tmp_path, reference_type
):
    input_path = (maps / "map001.rr").rename(output_directory / "map000.rr")
    original_bytes = input_path.read_bytes()
    (tmp_path / "links").mkdir()
    link = tmp_path / "links" / "other.rr"
    (link.hardlink_to if reference_type == "hard link" else link.symlink_to)(input_path)
    source = {"itself": input_path, "directory": link.parent}.get(reference_type, link)

    status, table, messages = predict(maps / "map000.rr", source, "--save", "contacts")
    assert (input_path.read_bytes(), read_backups(output_directory)) == (
        original_bytes,
        [],
    )
    assert (status, len(parse_tsv(table))) == (1, 1)
    assert "map000.rr is the input" in messages


def test_a_file_that_a_manifest_names_is_not_touched(
    predict, output_directory, tmp_path
):
    sequence = load_example_proteins()["THIO_ECOLI"][:40]
    alignment = f">my name for it\n{sequence}\n"
    (output_directory / "a.a3m").write_text(alignment)
    manifest = tmp_path / "chains.tsv"
    manifest.write_text(f"id\tsequence\tmsa\na\t{sequence}\tout/a.a3m\n")
    assert "a.a3m is the input" in predict(manifest, "--save", "msa")[2]
    assert (output_directory / "a.a3m").read_text() == alignment


def test_a_stale_file_that_is_an_input_stays(predict, maps, output_directory):
    predict(maps / "map000.rr", "--save", "contacts")
    original_bytes = (output_directory / "map000.rr").read_bytes()
    assert (
        predict(
            maps / "map000.rr", output_directory / "map000.rr", "--preset", "paper"
        )[0]
        == 0
    )
    assert (
        (output_directory / "map000.rr").read_bytes(),
        read_backups(output_directory),
    ) == (original_bytes, [])


def test_a_manifest_under_the_table_s_name_is_refused(predict, output_directory):
    text = "id\tsequence\na\tMKVLAAGHEWRT\n"
    (output_directory / "domains.tsv").write_text(text)
    assert "domains.tsv is the input" in predict(output_directory / "domains.tsv")[2]
    assert (output_directory / "domains.tsv").read_text() == text


@pytest.mark.parametrize("name", ["domains.tsv", "regions.tsv", "report.html"])
def test_an_edited_file_of_the_whole_directory_is_backed_up(
    predict, maps, output_directory, name
):
    predict(maps / "map000.rr", "--save", "report")
    predict(maps)
    assert read_backups(output_directory) == []
    written = (output_directory / name).read_text()
    assert "map001" in written
    for _ in range(2):
        (output_directory / name).write_text(written + "my note")
        assert f"Moved the earlier {name}" in predict(maps)[2]
        assert (output_directory / name).read_text() == written
    assert read_backups(output_directory) == [written + "my note"] * 2


def test_an_edited_file_that_is_not_requested_stays(predict, maps, output_directory):
    predict(maps, "--save", "pymol")
    (output_directory / "map000.pml").write_text("my edit")
    predict(maps, "--save", "gff3")
    assert (
        (output_directory / "map000.pml").read_text(),
        read_backups(output_directory),
    ) == ("my edit", [])


def simulate_full_index(monkeypatch):
    """After the first chunk the index cannot grow, so SQLite reports a full disk."""
    commit = index.ResultIndex.commit

    def commit_and_limit_size(self):
        commit(self)
        if self.get_chain("map000"):
            # SQLite raises a lower limit to the current size.
            self.execute("PRAGMA max_page_count = 1")

    monkeypatch.setattr(index.ResultIndex, "commit", commit_and_limit_size)


def simulate_full_disk_at(name):
    def install_fault(monkeypatch):
        open_file = Path.open

        def open_unless_full(path, mode="r", *arguments, **options):
            if path.name == name and "w" in mode:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return open_file(path, mode, *arguments, **options)

        monkeypatch.setattr(Path, "open", open_unless_full)

    return install_fault


@pytest.mark.parametrize(
    "install_fault",
    [
        simulate_full_index,
        simulate_full_disk_at("map020.gff3"),
        simulate_full_disk_at("regions.tsv"),
    ],
    ids=["index", "a chain's file", "the last file"],
)
def test_a_full_disk_gives_one_line_and_resumes(
    predict, output_directory, tmp_path, install_fault
):
    arguments = (write_contact_maps(tmp_path / "in", 40), "--save", "gff3")
    with pytest.MonkeyPatch.context() as patch:
        install_fault(patch)
        status, printed, messages = predict(*arguments)
    (message,) = messages.splitlines()
    assert status == 1
    assert "disk is full" in message or "No space left" in message
    assert not (output_directory / STAGING_DIRECTORY).exists()

    status, table, messages = predict(*arguments)
    assert (status, messages, len(parse_tsv(table))) == (0, "", 40)
    assert printed and table.startswith(printed)
    assert len(list(output_directory.glob("*.gff3"))) == 40


def test_a_run_that_stops_before_its_files_are_published_resumes(
    predict, maps, output_directory
):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FileStager, "publish", lambda _: sys.exit(9))
        assert predict(maps, "--save", "gff3")[:2] == (9, "")
    assert predict(maps, "--save", "gff3")[0] == 0
    assert len(list(output_directory.glob("*.gff3"))) == 2


def test_a_damaged_index_gives_one_line(predict, output_directory):
    (output_directory / RESULT_INDEX_NAME).write_text("not a database " * 20)
    status, _, messages = predict(TRAINING_EXAMPLES / "1yeb.pdb")
    assert (status, len(messages.splitlines())) == (1, 1)
    assert "move it away" in messages
