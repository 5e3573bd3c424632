"""Result directories of earlier releases open and resume without loss.

- Release 0.2.0 wrote `results-0.2.0` (format version 1) with `--save gff3,report`, from
  two records named `x` and from 1yeb.pdb.
- Release 0.3.0 wrote `results-0.3.0` (version 2) with `--esm 8M --save
  gff3,pymol,merged-fasta`, from the files that `write_version_2_inputs` writes. The
  index has their directory as `/in`.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from helpers import (
    TRAINING_EXAMPLES,
    load_example_proteins,
    parse_tsv,
    write_complex,
    write_contact_maps,
)

VERSION_1_DIRECTORY = Path(__file__).with_name("results-0.2.0")
VERSION_2_DIRECTORY = Path(__file__).with_name("results-0.3.0")
THIOREDOXIN = load_example_proteins()["THIO_ECOLI"]


@pytest.fixture
def output_directory(tmp_path):
    return shutil.copytree(VERSION_1_DIRECTORY, tmp_path / "out")


def read_table(path):
    return parse_tsv(path.read_text())


def test_version_1_opens_whole(cli, output_directory, tmp_path):
    maps = write_contact_maps(tmp_path / "in", 1)
    options = ("--method", "fupred", "--save", "merged-gff3,merged-fasta")
    status, _, messages = cli("predict", maps, "-o", output_directory, *options)
    assert status == 0
    assert "lacks 3 chains" in messages

    *old_rows, added_row = read_table(output_directory / "domains.tsv")
    assert added_row["chain_id"] == "map000"
    for old, new in zip(
        read_table(VERSION_1_DIRECTORY / "domains.tsv"), old_rows, strict=True
    ):
        added = {"not_predicted": "signal_peptide,membrane,disorder"}
        expected = dict.fromkeys(new, "") | added | old
        assert new == expected | {"chopping": new["chopping"]}
        assert new["chopping"].lstrip("'") == old["chopping"]
    regions = [
        (row["kind"], row["chopping"])
        for row in read_table(output_directory / "regions.tsv")
    ]
    assert regions[:4] == [
        ("unassigned", "1-14"),
        ("domain", "15-129"),
        ("domain", "1-70"),
        ("domain", "'-5-103"),
    ]
    assert "1yeb" in (output_directory / "report.html").read_text()
    merged_lines = set((output_directory / "domains.gff").read_text().splitlines())
    for path in VERSION_1_DIRECTORY.glob("*.gff3"):
        assert (output_directory / path.name).read_text() == path.read_text()
        assert set(path.read_text().splitlines()) <= merged_lines
    # Version 1 cannot tell whether these two were edited.
    for name in ("domains.tsv", "report.html"):
        (copy,) = output_directory.glob(f"replaced/*-{name}")
        assert copy.read_bytes() == (VERSION_1_DIRECTORY / name).read_bytes()


def test_version_1_chains_keep_their_rows_when_predicted_again(
    cli, output_directory, tmp_path
):
    fasta = tmp_path / "x.fasta"
    fasta.write_text(f">x\n{THIOREDOXIN[:70]}\n>x\n{THIOREDOXIN[:50]}\n")
    inputs = (fasta, TRAINING_EXAMPLES / "1yeb.pdb")
    _, printed, _ = cli(
        "predict", *inputs, "--esm", "8M", "-o", output_directory, "--save", "gff3"
    )
    assert [row["chain_id"] for row in parse_tsv(printed)] == ["x_2", "x_3", "1yeb"]
    ids = [row["chain_id"] for row in read_table(output_directory / "domains.tsv")]
    assert ids == ["x", "x_2", "1yeb", "x_3"]
    assert not list(output_directory.glob("replaced/*.gff3"))


def write_version_2_inputs(directory):
    directory.mkdir()
    (directory / "x.fasta").write_text(f">x\n{THIOREDOXIN}\n>x\n{THIOREDOXIN[:70]}\n")
    shutil.copy(TRAINING_EXAMPLES / "1yeb.pdb", directory)
    write_complex(directory / "dimer.pdb", spacing=25)
    return [directory / name for name in ("x.fasta", "1yeb.pdb", "dimer.pdb")]


@pytest.fixture
def version_2_directory(tmp_path):
    """A copy of the fixture whose inputs are recorded as being in `tmp_path / "in"`."""
    directory = shutil.copytree(VERSION_2_DIRECTORY, tmp_path / "out")
    with closing(sqlite3.connect(directory / ".results.sqlite")) as index:
        assert index.execute("PRAGMA user_version").fetchone() == (2,)
        update = "UPDATE chains SET source = CAST(? || source AS BLOB)"
        index.execute(update, (str(tmp_path.resolve()),))
        index.commit()
    return directory


def test_version_2_opens_whole(cli, version_2_directory, tmp_path):
    maps = write_contact_maps(tmp_path / "maps", 1)
    options = ("--method", "fupred", "--save", "merged-gff3,report")
    assert cli("predict", maps, "-o", version_2_directory, *options)[0] == 0

    for name in ("domains.tsv", "regions.tsv"):
        old_rows = read_table(VERSION_2_DIRECTORY / name)
        new_rows = read_table(version_2_directory / name)
        assert new_rows[-1]["chain_id"] == "map000"
        for old, new in zip(old_rows, new_rows[:5], strict=True):
            assert old.items() <= new.items()
    old_fasta = (VERSION_2_DIRECTORY / "domains.fasta").read_text()
    assert (version_2_directory / "domains.fasta").read_text().startswith(old_fasta)
    for path in [
        *VERSION_2_DIRECTORY.glob("*.gff3"),
        *VERSION_2_DIRECTORY.glob("*.pml"),
    ]:
        assert (version_2_directory / path.name).read_bytes() == path.read_bytes()
    for name in ("report.html", "domains.gff"):
        assert "dimer_B" in (version_2_directory / name).read_text(encoding="utf-8")
    assert not (version_2_directory / "replaced").exists()


def test_version_2_resumes_with_the_same_ids(cli, version_2_directory, tmp_path):
    inputs = write_version_2_inputs(tmp_path / "in")
    options = ("--esm", "8M", "-o", version_2_directory, "--save", "gff3,pymol")
    status, printed, _ = cli("predict", *inputs, *options)
    assert status == 0
    assert printed == (version_2_directory / "domains.tsv").read_text()
    old_rows = read_table(VERSION_2_DIRECTORY / "domains.tsv")
    for old, new in zip(old_rows, parse_tsv(printed), strict=True):
        for column in ("chain_id", "sequence_md5"):
            assert new[column] == old[column]
    # The dimer's per-chain viewer scripts are superseded by one for the complex.
    backups = {path.name[9:] for path in version_2_directory.glob("replaced/*")}
    assert backups <= {"dimer_A.pml", "dimer_B.pml"}
    # Equal values of time_sec show that the second run reuses every row.
    assert cli("predict", *inputs, *options)[:2] == (0, printed)
