"""Reusing stored results, and what invalidates them."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from helpers import TRAINING_EXAMPLES, make_command, parse_tsv, write_contact_maps

from respre_domain.inference import TargetPredictor


@pytest.fixture
def predicted_ids(monkeypatch):
    """The ids that were predicted, and not reused from the result directory."""
    names, original = [], TargetPredictor.__call__

    def record_targets(self, targets):
        names.extend(target.id for target in targets)
        return original(self, targets)

    monkeypatch.setattr(TargetPredictor, "__call__", record_targets)
    return names


def test_a_killed_run_resumes_with_no_row_lost_or_doubled(cli, tmp_path, predicted_ids):
    maps, output_directory = write_contact_maps(tmp_path / "in", 150), tmp_path / "out"
    options = ("--method", "fupred", "--save", "gff3,report")
    arguments = ("predict", maps, "-o", output_directory, *options)
    # The first run cannot end by itself, since it also waits for standard input.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(make_command(*arguments, "-"), **pipes) as first:
        streamed = "".join(first.stdout.readline() for _ in range(6))
        assert "another run is writing" in cli(*arguments)[2]
        first.kill()
    status, table, _ = cli(*arguments)
    assert status == 0
    assert table.startswith(streamed)
    ids = [row["chain_id"] for row in parse_tsv(table)]
    assert ids == [f"map{index:03}" for index in range(150)]
    assert 0 < len(predicted_ids) <= 145
    assert (output_directory / "domains.tsv").read_text() == table
    assert len(list(output_directory.glob("map*.gff3"))) == 150


def test_structures_are_predicted_in_chunks(cli, monkeypatch):
    chunk_sizes, original = [], TargetPredictor.__call__

    def record_targets(self, targets):
        chunk_sizes.append(len(targets))
        return original(self, targets)

    monkeypatch.setattr(TargetPredictor, "__call__", record_targets)
    cli("predict", *[TRAINING_EXAMPLES / "1yeb.pdb"] * 18, "--method", "fupred")
    assert chunk_sizes == [16, 2]


def test_only_an_identical_result_is_reused(cli, tmp_path, predicted_ids):
    directory, output_directory = (
        write_contact_maps(tmp_path / "in", 3),
        tmp_path / "out",
    )

    def get_recomputed_ids(*options):
        predicted_ids.clear()
        assert (
            cli(
                "predict", directory, "-o", output_directory, "--save", "json", *options
            )[0]
            == 0
        )
        return predicted_ids

    assert len(get_recomputed_ids()) == 3
    assert get_recomputed_ids() == []
    shutil.copy(directory / "map000.rr", directory / "map001.rr")
    (output_directory / "map002.json").unlink()
    assert get_recomputed_ids() == ["map001", "map002"]
    assert len(get_recomputed_ids("--preset", "paper")) == 3
    assert len(get_recomputed_ids()) == 3


def test_a_retrained_checkpoint_at_the_same_path_invalidates_results(
    cli, tmp_path, predicted_ids
):
    from respre_domain.networks.checkpoint import build_network, save_checkpoint

    options = ("--method", "fupred", "--checkpoint", tmp_path / "custom")
    for _ in range(2):
        save_checkpoint(build_network("contact", blocks=1), tmp_path / "custom")
        cli("predict", TRAINING_EXAMPLES / "1adz.a3m", *options, "-o", tmp_path / "out")
    assert predicted_ids == ["1adz", "1adz"]


def test_an_input_is_never_replaced(cli, tmp_path):
    directory = write_contact_maps(tmp_path / "in", 1)
    original_text = (directory / "map000.rr").read_text()
    for source, cause in (
        (directory / "map000.rr", "is the input"),
        (directory, "would become inputs"),
    ):
        status, _, messages = cli(
            "predict", source, "-o", directory, "--save", "contacts"
        )
        assert (status, (directory / "map000.rr").read_text()) == (1, original_text)
        assert cause in messages


def test_nothing_in_the_directory_is_lost_or_left_stale(cli, tmp_path):
    maps, output_directory = write_contact_maps(tmp_path / "in", 3), tmp_path / "out"
    other_map = (maps / "map002.rr").rename(tmp_path / "other.rr")
    output_directory.mkdir()
    (output_directory / "domains.tsv").write_text("my table")
    cli("predict", maps, "-o", output_directory, "--save", "gff3")
    cli("predict", maps, "-o", output_directory, "--save", "pymol")
    stale, outdated = (
        (output_directory / "map000.gff3").read_text(),
        (output_directory / "map000.pml").read_text(),
    )

    (output_directory / "map001.pml").write_text("my edit")
    other_map.replace(maps / "map000.rr")
    cli("predict", maps, "-o", output_directory, "--save", "pymol")
    backups = {path.read_text() for path in (output_directory / "replaced").iterdir()}
    assert backups == {"my table", "my edit", stale}
    assert (output_directory / "map000.pml").read_text() != outdated
    names = sorted(path.name for path in output_directory.glob("map*"))
    assert names == ["map000.pml", "map001.gff3", "map001.pml"]

    cli(
        "predict",
        TRAINING_EXAMPLES / "1adz.pdb",
        "--method",
        "fupred",
        "-o",
        output_directory,
    )
    rows = parse_tsv((output_directory / "domains.tsv").read_text())
    assert [row["chain_id"] for row in rows] == ["map000", "map001", "1adz"]


def test_unsafe_ids_get_distinct_files_inside_the_directory(cli, tmp_path):
    names = ["sp|P1|A", "sp_P1_A", "../up", "/root", "1abcA", "1abca", "1abcA"]
    fasta, output_directory = tmp_path / "x.fa", tmp_path / "a" / "out"
    fasta.write_text("".join(f">{name}\nMKVLAAGHEWRTMKVLAAGHEWRT\n" for name in names))
    assert (
        cli("predict", fasta, "--esm", "8M", "-o", output_directory, "--save", "json")[
            0
        ]
        == 0
    )
    files = list(tmp_path.rglob("*.json"))
    assert {path.parent for path in files} == {output_directory}
    assert len({path.name.lower() for path in files}) == len(names)


def test_a_newer_format_version_is_refused(cli, tmp_path):
    with closing(sqlite3.connect(tmp_path / ".results.sqlite")) as index:
        index.execute("PRAGMA user_version = 99")
    _, _, messages = cli("predict", TRAINING_EXAMPLES / "1yeb.pdb", "-o", tmp_path)
    assert "needs a newer" in messages
