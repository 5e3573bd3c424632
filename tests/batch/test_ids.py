"""Chains with the same id get unique ids, which stay the same across runs."""

import shutil
from dataclasses import replace

import pytest
from helpers import TRAINING_EXAMPLES, parse_tsv, write_contact_maps

import respre_domain
from respre_domain.batch.index import ChainIdAllocator
from respre_domain.core.target import Target


@pytest.fixture
def predict(cli, tmp_path):
    """Predicts into one directory. Returns the ids printed, and those in its table."""

    def run(*inputs):
        output_directory = tmp_path / "out"
        options = ("--method", "fupred", "-o", output_directory, "--save", "gff3")
        status, printed, _ = cli("predict", *inputs, *options)
        assert status == 0
        assert not (output_directory / "replaced").exists()
        tables = (printed, (output_directory / "domains.tsv").read_text())
        return tuple([row["chain_id"] for row in parse_tsv(table)] for table in tables)

    return run


def copy_model(directory, source="1yeb.pdb"):
    directory.mkdir()
    return shutil.copyfile(TRAINING_EXAMPLES / source, directory / "x.pdb")


def shift_first_atom(path):
    """Move one Cα by under 1 Å, which leaves the sequence as it was."""
    lines = path.read_text().splitlines(keepends=True)
    line_index = next(n for n, line in enumerate(lines) if line[12:16] == " CA ")
    moved = f"{float(lines[line_index][30:38]) + 0.5:8.3f}"
    lines[line_index] = lines[line_index][:30] + moved + lines[line_index][38:]
    path.write_text("".join(lines))
    return path


def test_duplicate_ids_get_suffixes():
    allocator = ChainIdAllocator()
    tasks = [
        allocator.assign_id(Target(name, "MKV")) for name in ("a", "a_2", "a", "a")
    ]
    assert [task.target.id for task in tasks] == ["a", "a_2", "a_3", "a_4"]


@pytest.mark.parametrize("same_sequence", [False, True])
def test_two_files_of_one_name_keep_their_ids(predict, tmp_path, same_sequence):
    first = copy_model(tmp_path / "a")
    second = shift_first_atom(
        copy_model(tmp_path / "b", "1yeb.pdb" if same_sequence else "1adz.pdb")
    )
    both_ids = ["x", "x_2"]
    assert predict(first) == (["x"], ["x"])
    assert predict(second) == (["x_2"], both_ids)
    assert predict(second) == (["x_2"], both_ids)
    assert predict(second, first) == (["x_2", "x"], both_ids)
    assert predict(first.parent, second.parent) == (both_ids, both_ids)
    assert sorted(path.stem for path in (tmp_path / "out").glob("*.gff3")) == both_ids


def test_an_edited_moved_or_linked_input_keeps_its_row(predict, tmp_path, monkeypatch):
    path = copy_model(tmp_path / "a")
    predict(path)
    monkeypatch.chdir(path.parent)
    shift_first_atom(path)
    assert predict("x.pdb") == (["x"], ["x"])
    (tmp_path / "link").symlink_to(path.parent)
    shift_first_atom(path)
    assert predict(tmp_path / "link" / "x.pdb") == (["x"], ["x"])
    assert predict(path.parent.rename(tmp_path / "moved")) == (["x"], ["x"])


def test_another_protein_in_the_same_file_is_kept_too(predict, tmp_path):
    path = copy_model(tmp_path / "a")
    predict(path)
    shutil.copyfile(TRAINING_EXAMPLES / "1adz.pdb", path)
    assert predict(path) == (["x_2"], ["x", "x_2"])


def test_equal_chains_under_numbered_ids_are_not_merged(predict, tmp_path):
    path = write_contact_maps(tmp_path / "in", 1) / "map000.rr"
    copy = shutil.copyfile(path, path.with_stem("map000_2"))
    predict(path)
    assert predict(copy) == (["map000_2"], ["map000", "map000_2"])


def test_targets_from_python_are_identified_by_their_content(tmp_path):
    def predict(source):
        return respre_domain.predict(source, method="fupred", out=tmp_path)[0].target

    first = replace(predict(copy_model(tmp_path / "a")), source="")
    second = replace(predict(TRAINING_EXAMPLES / "1adz.pdb"), id="x", source="")
    ids = [predict(target).id for target in (second, first, second)]
    assert ids == ["x_2", "x", "x_2"]
