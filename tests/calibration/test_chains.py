"""Selecting the manifest rows for a calibration step."""

from helpers import make_random_sequence

from respre_domain import Domains
from respre_domain.calibration.chains import (
    read_labelled_rows,
    sample_rows,
    select_rows,
)
from respre_domain.core.options import Scheme
from respre_domain.formats.manifest import ManifestRow

LENGTH = 160
SINGLE, MULTI, NULL = (
    Domains.parse(text, LENGTH) for text in ("1-160", "1-80,81-160", "NULL")
)


def make_rows(scheme, multi_count, single_count):
    truths = [MULTI] * multi_count + [SINGLE] * single_count
    return [
        ManifestRow(
            f"{scheme}{n}",
            make_random_sequence(LENGTH, n),
            domains=truth,
            scheme=scheme,
        )
        for n, truth in enumerate(truths)
    ]


def get_selected_schemes(rows, scheme, limit=None):
    return {row.scheme for row in select_rows(rows, scheme, limit)}


def test_cath_rows_are_added_only_to_too_few_scop_rows():
    cath, scop = make_rows("cath", 30, 30), make_rows("scop", 30, 30)
    assert get_selected_schemes(cath + scop, Scheme.SCOP) == {"scop"}
    assert get_selected_schemes(cath + scop, Scheme.CATH) == {"cath"}
    assert get_selected_schemes(cath + scop[25:], Scheme.SCOP, 40) == {"cath", "scop"}
    assert get_selected_schemes(scop, Scheme.CATH) == set()
    for scheme in Scheme:
        assert get_selected_schemes(make_rows("", 30, 30), scheme) == {""}


def test_sample_is_balanced_and_a_subset_of_a_larger_sample():
    rows = make_rows("cath", 50, 200)
    small, large = (sample_rows(rows * 2, limit) for limit in (50, 100))
    assert set(small) < set(large)
    assert (len(set(small)), sum(row.domains == MULTI for row in small)) == (50, 20)


def test_ted_chopping_adds_a_cath_row(tmp_path):
    sequence = make_random_sequence(LENGTH)
    (tmp_path / "valid.tsv").write_text(
        "id\tsequence\tchopping\tscheme\tted\n"
        f"a\t{sequence}\tNULL\tecod\t\nb\t{sequence}\t1-160\tecod\t1-80,81-160\n"
        f"c\t{sequence}\t\t\t\n"
    )
    rows = read_labelled_rows([tmp_path / "valid.tsv"])
    expected = [("a", "scop", NULL), ("b", "scop", SINGLE), ("b", "cath", MULTI)]
    assert [(row.id, row.scheme, row.domains) for row in rows] == expected


def test_null_chopping_marks_a_manifest_as_full_length(tmp_path):
    header, paths = "id\tsequence\tchopping\n", [tmp_path / "a.tsv", tmp_path / "b.tsv"]
    paths[0].write_text(header + "a\tMKVL\t1-4\n")
    paths[1].write_text(header + "b\tMKVL\t1-4\nc\tMKVL\tNULL\n")
    assert [row.whole for row in read_labelled_rows(paths)] == [False, True, True]
