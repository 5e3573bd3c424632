"""Validation rows are held out by family, and never overlap the training rows."""

from pathlib import Path

import pytest
from helpers import make_random_sequence, mutate_sequence

from respre_domain.core.errors import InputError
from respre_domain.formats.manifest import ManifestRow
from respre_domain.networks.domain import DomainSettings
from respre_domain.training.datamodules.base import read_manifests
from respre_domain.training.datamodules.domain import DomainDataModule
from respre_domain.training.splits import remove_relatives, split_rows


def make_family(size, seed=0):
    ancestor = make_random_sequence(70, seed)
    return [mutate_sequence(ancestor, 0.1, 1000 * seed + n) for n in range(size)]


def make_rows(sequences):
    return [
        ManifestRow(str(index), sequence, cluster=f"id:{index}")
        for index, sequence in enumerate(sequences)
    ]


def write_manifest(path, sequences, scheme=""):
    lines = [f"p{n}\t{text}\t1-70\t{scheme}\n" for n, text in enumerate(sequences)]
    Path(path).write_text("id\tsequence\tchopping\tscheme\n" + "".join(lines))


def get_splits(train, valid):
    arguments = {"network_settings": DomainSettings(), "train": train, "valid": valid}
    return DomainDataModule(batch_residues=200, **arguments).splits


def test_whole_families_are_held_out():
    families = [make_family(4, seed) for seed in range(5)]
    train, valid = split_rows(make_rows([s for family in families for s in family]))
    assert len(train) == 16
    assert [row.sequence for row in valid] in families


def test_fine_tuning_validates_on_new_families_and_on_relatives():
    rows = [
        ManifestRow(f"{seed}-{index}", sequence, cluster=str(seed))
        for seed in range(10)
        for index, sequence in enumerate(make_family(10, seed))
    ]
    train, valid = split_rows(rows, is_fine_tuning=True)
    clusters = {row.cluster for row in train}
    assert sorted(row.cluster in clusters for row in valid) == [0] * 10 + [1] * 10
    assert sorted(row.id for row in train + valid) == sorted(row.id for row in rows)


def test_duplicates_within_one_family_stay_in_one_split():
    train, valid = split_rows(make_rows(make_family(5) * 2))
    assert len(valid) == 2
    assert valid[0].sequence not in {row.sequence for row in train}
    with pytest.raises(InputError, match="only one sequence"):
        split_rows(make_rows(make_family(1) * 3))


def test_relatives_are_found_by_cluster_or_by_sequence():
    reference, homologue = make_family(2)
    references = [ManifestRow("a", reference, cluster="kinase")]
    rows = [
        ManifestRow("homologue", homologue, cluster="id:homologue"),
        ManifestRow("same cluster", make_random_sequence(70, 1), cluster="kinase"),
        ManifestRow("unrelated", make_random_sequence(70, 2), cluster="globin"),
    ]
    assert [row.id for row in remove_relatives(rows, references)] == ["unrelated"]


def test_explicit_validation_set_drops_training_sequences():
    sequences = make_family(4)
    write_manifest("train.tsv", sequences[:3])
    write_manifest("valid.tsv", sequences[2:])
    splits = get_splits("train.tsv", "valid.tsv")
    assert [row.sequence for row in splits.valid] == sequences[3:]
    assert splits.all_valid == splits.valid
    with pytest.raises(InputError, match=r"all 3 sequences of data.valid are also in"):
        get_splits("train.tsv", "train.tsv")


def test_mistyped_scheme_is_refused():
    write_manifest("train.tsv", make_family(1), scheme="caht")
    with pytest.raises(InputError, match="scheme is 'caht'"):
        read_manifests([Path("train.tsv")], "scop")


def test_empty_track_cell_is_unknown_and_null_is_negative():
    sequence = make_random_sequence(70)
    Path("t.tsv").write_text(f"id\tsequence\tsignal\tmembrane\np\t{sequence}\t\tNULL\n")
    (row,) = read_manifests([Path("t.tsv")], "scop")
    assert row.signal is None
    assert len(row.membrane) == 0
