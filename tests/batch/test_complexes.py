"""The chains of one structure file are predicted, saved and resumed together."""

import os
import sys

import pytest
from helpers import TRAINING_EXAMPLES, parse_tsv, write_complex

from respre_domain.inference.predictor import TargetPredictor


@pytest.fixture
def chunks(monkeypatch):
    """The ids in each chunk that is predicted."""
    recorded, predict_chunk = [], TargetPredictor.__call__

    def record_chunk(self, targets):
        recorded.append([target.id for target in targets])
        return predict_chunk(self, targets)

    monkeypatch.setattr(TargetPredictor, "__call__", record_chunk)
    return recorded


@pytest.fixture
def predict(cli, tmp_path):
    def run(*arguments):
        options = ("--method", "fupred", "-o", tmp_path / "out")
        status, table, messages = cli("predict", *arguments, *options)
        assert status == 0, messages
        return [row["chain_id"] for row in parse_tsv(table)]

    return run


def list_scripts(tmp_path):
    return sorted(path.name for path in (tmp_path / "out").glob("*.pml"))


def test_a_chunk_never_splits_a_complex(predict, chunks, tmp_path, monkeypatch):
    monkeypatch.setattr("respre_domain.batch.workers.CPU_CHUNK_SIZE", 2)
    trimer = write_complex(tmp_path / "x.pdb", "ABC")
    predict(TRAINING_EXAMPLES / "1yeb.pdb", trimer, trimer)
    assert chunks == [["1yeb", "x_A", "x_B", "x_C"], ["x_A_2", "x_B_2", "x_C_2"]]


def test_a_change_to_one_chain_recomputes_the_complex(predict, chunks, tmp_path):
    path = write_complex(tmp_path / "x.pdb")
    interfaces_path = tmp_path / "out" / "interfaces.tsv"
    predict(path)
    interfaces = interfaces_path.read_text()
    assert len(parse_tsv(interfaces)) == 1
    predict(path)
    assert (len(chunks), interfaces_path.read_text()) == (1, interfaces)
    # Chain A is unchanged, but it no longer touches chain B.
    predict(write_complex(path, spacing=200))
    assert chunks == [["x_A", "x_B"]] * 2
    assert parse_tsv(interfaces_path.read_text()) == []


def test_a_deleted_script_is_written_again(predict, tmp_path):
    path = write_complex(tmp_path / "x.pdb")
    predict(path, "--save", "pymol")
    script = (tmp_path / "out" / "x.pml").read_text()
    assert "chain A" in script and "chain B" in script
    (tmp_path / "out" / "x.pml").unlink()
    predict(path, "--save", "pymol")
    assert list_scripts(tmp_path) == ["x.pml"]
    assert (tmp_path / "out" / "x.pml").read_text() == script


def test_namesakes_of_a_complex_get_other_file_names(predict, tmp_path):
    paths = [
        write_complex(tmp_path / directory / "x.pdb", chain_names)
        for directory, chain_names in (("a", "AB"), ("b", "CD"), ("c", "A"))
    ]
    for ordered_paths in (paths, paths[::-1]):
        predict(*ordered_paths, "--save", "pymol")
        monomer_name, *complex_names = list_scripts(tmp_path)
        assert monomer_name.startswith("x-")
        assert complex_names == ["x.pml", "x_C.pml"]
    assert not (tmp_path / "out" / "replaced").exists()


@pytest.mark.skipif(
    sys.platform != "linux", reason="needs a file name that is not UTF-8"
)
def test_a_complex_whose_file_name_is_not_utf_8(predict, tmp_path):
    path = write_complex(tmp_path / "x.pdb").rename(
        tmp_path / os.fsdecode(b"caf\xe9.pdb")
    )
    assert predict(path, "--save", "pymol,pdb,json,report") == ["caf__A", "caf__B"]
    assert len(list_scripts(tmp_path)) == 1
