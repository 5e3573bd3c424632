"""Annotating domains with the families of a profile library."""

import gzip
import json

import numpy as np
import pyhmmer
import pytest
from helpers import (
    TRAINING_EXAMPLES,
    make_random_sequence,
    mutate_sequence,
    parse_tsv,
    write_contact_maps,
)
from profiles import write_profiles

import respre_domain
from respre_domain import Domains
from respre_domain.core.errors import InputError
from respre_domain.formats.readers.structure import read_structure
from respre_domain.homology.families import (
    FamilyLibrary,
    FamilyMatch,
    assign_families,
    read_clan_table,
    resolve_overlaps,
)

OUTER, INNER, NOVEL = (make_random_sequence(80, seed) for seed in range(3))
CHAIN = OUTER[:40] + INNER + OUTER[40:] + NOVEL
DOMAINS = Domains.parse("1-40_121-160,41-120,161-240", 240)
STRUCTURE = TRAINING_EXAMPLES / "1yeb.pdb"
((CYTOCHROME, _),) = read_structure(STRUCTURE)


def search_families(path):
    (matches,) = FamilyLibrary(path).search([CHAIN])
    return assign_families(DOMAINS, matches)


@pytest.mark.parametrize("form", ["text", "binary", "gzip"])
def test_each_domain_gets_its_best_family(tmp_path, form):
    profiles = {"far": mutate_sequence(INNER, 0.3), "outer": OUTER, "inner": INNER}
    path = write_profiles(tmp_path / "a 'b'.hmm", profiles, binary=form == "binary")
    if form == "gzip":
        compressed, path = gzip.compress(path.read_bytes()), path.with_suffix(".hmm.gz")
        path.write_bytes(compressed)
    assert search_families(path) == (("outer",), ("inner",), ())


def test_matches_below_gathering_threshold_are_dropped(tmp_path):
    path = write_profiles(tmp_path / "a.hmm", {"inner": INNER}, gathering=1000)
    assert search_families(path) == ((), (), ())


def test_a_profile_without_a_threshold_needs_27_bits(tmp_path, caplog):
    profiles = {"inner": INNER, "weak": NOVEL[:14]}
    lenient = write_profiles(tmp_path / "a.hmm", profiles, gathering=5)
    bare = write_profiles(tmp_path / "b.hmm", profiles, gathering=None)
    assert search_families(lenient) == ((), ("inner",), ("weak",))
    assert search_families(bare) == ((), ("inner",), ())
    assert "2 of 2 profiles have no gathering threshold" in caplog.text


def test_a_family_may_span_domains_and_a_domain_hold_several():
    matches = [
        FamilyMatch("c", 90, 1e-20, np.arange(260, 290)),
        FamilyMatch("b", 50, 1e-9, np.arange(230, 260)),
        FamilyMatch("b", 50, 1e-9, np.arange(205, 230)),
        FamilyMatch("a", 50, 1e-9, np.arange(205)),
    ]
    names = assign_families(Domains.from_cuts(300, [100, 200]), matches)
    assert names == (("a",), ("a",), ("b", "c"))


@pytest.mark.parametrize(
    "fault", ["empty", "fasta", "cut", "dna", "directory", "missing"]
)
def test_invalid_library_error_names_the_file(tmp_path, fault):
    path = tmp_path / "bad.hmm"
    if fault == "dna":
        dna = pyhmmer.easel.Alphabet.dna()
        gene = pyhmmer.easel.TextSequence(name="gene", sequence="ACGGT" * 8)
        builder, background = pyhmmer.plan7.Builder(dna), pyhmmer.plan7.Background(dna)
        with path.open("wb") as file:
            builder.build(gene.digitize(dna), background)[0].write(file)
    elif fault == "directory":
        path.mkdir()
    elif fault != "missing":
        text = write_profiles(path, {"a": INNER, "b": OUTER}).read_text()
        path.write_text({"empty": "", "fasta": ">a\nMK\n", "cut": text[:-900]}[fault])
    with pytest.raises(InputError, match=r"bad\.hmm: "):
        search_families(path)


def test_a_run_resumes_only_with_the_same_library(cli, tmp_path):
    path, out = tmp_path / "a.hmm", tmp_path / "out"

    def predict_families(*options):
        assert cli("predict", STRUCTURE, "-o", out, "--save", "json", *options)[0] == 0
        rows = parse_tsv((out / "regions.tsv").read_text())
        families = {row["family"] for row in rows if row["kind"] == "domain"}
        return families, (out / "1yeb.json").stat().st_mtime_ns

    assert predict_families()[0] == {""}
    write_profiles(path, {"=cytochrome": CYTOCHROME})
    first = predict_families("--families", path)
    assert first[0] == {"'=cytochrome"}
    assert predict_families("--families", path.rename(tmp_path / "moved.hmm")) == first
    write_profiles(path, {"other": NOVEL})
    assert predict_families("--families", path)[0] == {"no known family"}
    assert json.loads((out / "1yeb.json").read_text())["provenance"]["families"]


def test_from_python_and_without_a_sequence(tmp_path):
    path = write_profiles(tmp_path / "a.hmm", {"cytochrome": CYTOCHROME})
    inputs = [STRUCTURE, write_contact_maps(tmp_path / "in", 1)]
    named, unknown = respre_domain.predict(inputs, method="fupred", families=path)
    assert set(named.domain_families) == {("cytochrome",)}
    assert {region.family for region in unknown.regions} == {None}


def format_clans(**annotations):
    return "".join(
        f"# STOCKHOLM 1.0\n#=GF ID   {family}\n#=GF DE   A test family\n"
        + "".join(f"#=GF {line}\n" for line in lines)
        + "//\n"
        for family, lines in annotations.items()
    )


@pytest.mark.parametrize(
    ("annotations", "start", "expected"),
    [
        pytest.param(["CL   CL0001"], 99, ["a"], id="one residue in a clan"),
        pytest.param(["CL   CL0001"], 100, ["a", "b"], id="adjacent"),
        pytest.param(["CL   CL0002"], 10, ["a", "b"], id="other clan"),
        pytest.param([], 10, ["a", "b"], id="no clan"),
        pytest.param(["NE   a", "CL   CL0001"], 10, ["a", "b"], id="nested"),
    ],
)
def test_overlaps_are_resolved_within_clans_by_e_value(
    tmp_path, annotations, start, expected
):
    path = tmp_path / "a.hmm.dat"
    path.write_text(format_clans(a=["CL   CL0001"], b=annotations))
    matches = [
        FamilyMatch("b", 60, 1e-10, np.arange(start, start + 50)),
        FamilyMatch("a", 50, 1e-12, np.arange(100)),
    ]
    kept = resolve_overlaps(matches, read_clan_table(path))
    assert [match.family for match in kept] == expected


def test_clan_file_beside_the_library_is_used_and_changes_its_digest(tmp_path):
    profiles = {"far": mutate_sequence(INNER, 0.3), "inner": INNER}
    path = write_profiles(tmp_path / "a.hmm", profiles)
    digests = {FamilyLibrary(path).digest}
    for clan, expected in (("CL0001", {"inner"}), ("CL00002", {"far", "inner"})):
        text = format_clans(inner=["CL   CL0001"], far=[f"CL   {clan}"])
        (tmp_path / "a.hmm.dat.gz").write_bytes(gzip.compress(text.encode()))
        assert set(search_families(path)[1]) == expected
        digests.add(FamilyLibrary(path).digest)
    assert len(digests) == 3
    (tmp_path / "a.hmm.dat").write_text("not Stockholm")
    with pytest.raises(InputError, match=r"a\.hmm\.dat: has no '#=GF ID' line"):
        search_families(path)
