"""Searching a database, and the cache of alignments."""

import os

import numpy as np
import pyhmmer
import pytest
from helpers import load_example_proteins, make_random_sequence, mutate_sequence

import respre_domain
from respre_domain import InputError
from respre_domain.formats.readers.alignment import read_alignment
from respre_domain.homology import msa_database
from respre_domain.homology.msa_source import create_alignment_source

QUERY = load_example_proteins()["THIO_ECOLI"][:70]


@pytest.fixture
def database(tmp_path):
    """A chain of increasingly distant homologues, and random sequences."""
    family = [QUERY]
    for seed in range(40):
        family.append(mutate_sequence(family[-1], 0.08, seed))
    rows = [*family, *(make_random_sequence(90, seed) for seed in range(60))]
    (tmp_path / "db.fasta").write_text(
        "".join(f">s{n}\nMA{row[:35]}GGGGG{row[35:]}*\n" for n, row in enumerate(rows))
    )
    return tmp_path / "db.fasta"


def test_iterating_finds_more_and_streaming_changes_nothing(database, monkeypatch):
    whole = msa_database.SequenceDatabase(database).search(QUERY)
    assert 20 < len(whole.tokens) <= 42
    monkeypatch.setattr(msa_database, "BLOCK_SIZE", 17)
    monkeypatch.setattr(msa_database, "MAX_CACHED_RESIDUES", 2000)
    assert np.array_equal(
        msa_database.SequenceDatabase(database).search(QUERY).tokens, whole.tokens
    )
    monkeypatch.setattr(msa_database, "MAX_ITERATIONS", 1)
    assert len(msa_database.SequenceDatabase(database).search(QUERY).tokens) < len(
        whole.tokens
    )


def test_the_alignment_is_saved_and_a_changed_database_searched_again(
    database, tmp_path
):
    options = {
        "database": database,
        "method": "fupred",
        "out": tmp_path / "out",
        "save": "msa",
    }
    (first,) = respre_domain.predict({"a": QUERY}, **options)
    assert np.array_equal(
        read_alignment(tmp_path / "out" / "a.a3m")[1].tokens,
        first.target.alignment.tokens,
    )
    database.write_text(f">decoy\n{make_random_sequence(90)}\n")
    assert respre_domain.predict({"a": QUERY}, **options)[0].neff == 1
    with pytest.raises(InputError, match="No such file"):
        respre_domain.predict({"a": QUERY}, database=tmp_path / "missing.fasta")


def get_msa_depth(database):
    return len(create_alignment_source(database, None)(QUERY).tokens)


def test_another_database_of_the_same_size_and_date_is_searched(database):
    assert get_msa_depth(database) > 20
    before = database.stat()
    decoy = ">decoy\n" + make_random_sequence(before.st_size)
    database.with_name("new").write_text(decoy[: before.st_size])
    database.with_name("new").replace(database)
    os.utime(database, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert database.stat().st_size == before.st_size
    assert get_msa_depth(database) == 1


def test_cache_key_includes_search_settings(database, monkeypatch):
    deep = get_msa_depth(database)
    monkeypatch.setattr(msa_database, "MAX_ITERATIONS", 1)
    assert get_msa_depth(database) < deep


def test_corrupt_or_unwritable_cache_falls_back_to_search(database, tmp_path):
    depth = get_msa_depth(database)
    (cached,) = (tmp_path / "cache").rglob("*.a3m")
    cached.write_text("")
    assert get_msa_depth(database) == depth
    cached.unlink()
    cached.parent.rmdir()
    cached.parent.write_text("a file in place of the directory")
    assert get_msa_depth(database) == depth


def test_search_threads_respect_omp_num_threads(database, monkeypatch):
    thread_counts, hmmsearch = [], pyhmmer.hmmsearch

    def record_call(*arguments, cpus=0, **options):
        thread_counts.append(cpus)
        return hmmsearch(*arguments, cpus=cpus, **options)

    monkeypatch.setattr(pyhmmer, "hmmsearch", record_call)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert get_msa_depth(database) > 20
    assert set(thread_counts) == {1}
