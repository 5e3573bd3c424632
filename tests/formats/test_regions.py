"""A chain's regions, and the files that list them for a result directory."""

import hashlib
import io
import json
import math
import os
import shutil
import subprocess
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from Bio import SeqIO
from helpers import make_random_sequence, parse_tsv, write_contact_maps
from hypothesis import given
from hypothesis import strategies as st
from predictions import format_run, make_structure_prediction

from respre_domain import Domains, Prediction
from respre_domain.batch.index import InputIdentity, ResultIndex, StoredChain
from respre_domain.core.regions import partition_chain
from respre_domain.core.tags import Tag
from respre_domain.core.target import Structure, Target
from respre_domain.formats.writers.gff3 import (
    FEATURE_TYPES,
    format_gff3,
    format_merged_gff3,
)
from respre_domain.formats.writers.sequences import (
    format_domain_fasta,
    format_merged_fasta,
)
from respre_domain.formats.writers.summary import ChainSummary, RunSummary
from respre_domain.formats.writers.tables import format_regions_table
from respre_domain.report.summary import summarize_chains

SEQUENCE = make_random_sequence(100)
DOMAINS = Domains.parse("6-20_61-70_76-90,26-60", 100)
SPECIAL_IDS = ("=a;b=c,d%", "a", "a_1", "#two words", ">é")


def make_prediction(name="a", structure=None, confidence=0.9, domains=DOMAINS):
    target = Target(name, SEQUENCE, structure=structure)
    return Prediction(target, domains, confidence, "esm")


def format_first_columns(*predictions):
    """The twelve columns of release 0.3.0, with | between them."""
    lines = format_run(format_regions_table, *predictions).splitlines()
    return ["|".join(line.split("	")[:12]) for line in lines]


@given(st.lists(st.integers(-1, 2), min_size=1, max_size=30))
def test_each_residue_is_in_one_region(labels):
    domains = Domains.from_labels(np.array(labels))
    regions = partition_chain(domains)
    covered = [
        (index, (region.number or 0) - 1)
        for region in regions
        for start, stop in region.segments
        for index in range(start, stop)
    ]
    assert sorted(covered) == list(enumerate(domains.labels()))
    choppings = [region.chopping for region in regions if region.kind == "domain"]
    assert (",".join(choppings) or "NULL") == str(domains)


@pytest.mark.parametrize(
    ("chopping", "expected"),
    [
        ("1-30,31-100", ["1-30", "31-40_1001-1020_41-80"]),
        ("1-30,71-100", ["1-30", "31-40_1001-1020_41-50", "51-80"]),
    ],
)
def test_a_region_names_the_residues_of_a_fused_insert(chopping, expected):
    numbers = [*range(1, 41), *range(1001, 1021), *range(41, 81)]
    regions = partition_chain(Domains.parse(chopping, 100), tuple(map(str, numbers)))
    assert [region.chopping for region in regions] == expected


def test_the_table_of_regions():
    numbering = tuple(str(number) for number in range(-2, 98))
    plddt = np.arange(1, 101, dtype=np.float32)
    structure = Structure(np.zeros((100, 5, 3), np.float32), numbering, plddt=plddt)
    no_domain = make_prediction("=b", domains=Domains.parse("NULL", 100))
    assert format_first_columns(make_prediction("a", structure), no_domain) == [
        "chain_id|kind|chopping|confidence|length|start_interval|end_interval|mean_plddt|family|domain|start|end",
        "a|unassigned|'-2-2||5|||3.0|||-2|2",
        "a|domain|3-17_58-67_73-87||40|||52.4||1|3|87",
        "a|linker|18-22||5|||23.0|||18|22",
        "a|domain|23-57||35|||43.0||2|23|57",
        "a|unassigned|68-72||5|||73.0|||68|72",
        "a|unassigned|88-97||10|||95.5|||88|97",
        "'=b|unassigned|1-100||100||||||1|100",
    ]


def make_annotated_prediction():
    track_ranges = {"signal_peptide": "1-12", "membrane": "61-70", "disorder": "86-100"}
    bounds = (5, 20, 25, 60, 70, 75, 90)
    return replace(
        make_prediction("known"),
        scores={
            name: (Domains.parse(ranges, 100).labels() + 1).astype(np.float32)
            for name, ranges in track_ranges.items()
        },
        domain_confidences=(np.float32(0.25), 0.875),
        boundary_intervals={bound: (bound - 2, bound + 3) for bound in bounds},
        domain_families=(("a;b=c", "SH2"), ()),
    )


def test_the_table_has_tracks_confidences_intervals_and_families():
    assert format_first_columns(make_annotated_prediction())[1:] == [
        "known|unassigned|1-5||5||||||1|5",
        "known|signal_peptide|1-12||12||||||1|12",
        "known|domain|6-20_61-70_76-90|0.250|40|4..9_59..64_74..79|18..23_68..73_88..93||a;b=c,SH2|1|6|90",
        "known|linker|21-25||5||||||21|25",
        "known|domain|26-60|0.875|35|24..29|58..63||no known family|2|26|60",
        "known|membrane|61-70||10||||||61|70",
        "known|unassigned|71-75||5||||||71|75",
        "known|disorder|86-100||15||||||86|100",
        "known|unassigned|91-100||10||||||91|100",
    ]


def test_regions_survive_the_index_of_a_result_directory(tmp_path):
    (summary,) = summarize_chains([make_annotated_prediction()])
    with closing(ResultIndex(tmp_path / "index")) as index:
        origin = InputIdentity("known", None, "", None)
        index.put_chain(StoredChain("known", "known", origin, "", frozenset(), summary))
        stored = RunSummary(index.iterate_summaries(), lambda *_: [], [], {})
        assert "".join(format_regions_table(stored)) == format_run(
            format_regions_table, make_annotated_prediction()
        )


def test_unassigned_residues_of_low_plddt_are_disordered():
    plddt = np.where(np.arange(100) < 50, 90, 40).astype(np.float32)
    numbering = tuple(map(str, range(101, 201)))
    structure = Structure(np.zeros((100, 5, 3), np.float32), numbering, plddt=plddt)
    prediction = make_prediction("a", structure, domains=Domains.parse("21-70", 100))
    (region,) = (r for r in prediction.regions if r.kind == "disorder")
    assert (region.chopping, region.mean_plddt) == ("171-200", 40)


def test_gff3_of_a_chain_has_every_region_type():
    prediction = replace(make_annotated_prediction(), tags=(Tag(20, 25, "TEV site"),))
    text = format_gff3(prediction)
    assert text == format_run(format_merged_gff3, prediction)
    assert "Note=tag;method=esm;chopping=21-25;Name=TEV site\n" in text
    assert {line.split("\t")[2] for line in text.splitlines()[2:]} == set(
        FEATURE_TYPES.values()
    )
    assert ";domain_confidence=0.250;Name=a%3Bb%3Dc%2CSH2\n" in text


def test_the_merged_fasta_is_the_concatenation_of_the_chain_files():
    predictions = [make_prediction(name) for name in SPECIAL_IDS]
    merged = format_run(format_merged_fasta, *predictions)
    assert merged == "".join(map(format_domain_fasta, predictions))
    assert len(SeqIO.to_dict(SeqIO.parse(io.StringIO(merged), "fasta"))) == 10


def test_an_unknown_confidence_is_no_score_in_gff3():
    lines = format_gff3(make_prediction(confidence=math.nan)).splitlines()[3:]
    assert {line.split("\t")[5] for line in lines} == {"."}


def test_genometools_accepts_the_merged_gff3():
    if not shutil.which("gt"):
        assert not os.environ.get("CI")
        pytest.skip("needs gt, from genometools")
    predictions = [make_prediction(name) for name in SPECIAL_IDS]
    predictions[1] = replace(predictions[1], confidence=math.nan)
    predictions.append(make_prediction("none", domains=Domains.parse("NULL", 100)))
    tagged = replace(make_annotated_prediction(), tags=(Tag(20, 25, "TEV site"),))
    merged = format_run(format_merged_gff3, *predictions, tagged)
    assert merged.count("Note=linker") == len(SPECIAL_IDS) + 1
    validator = ["gt", "gff3validator", "-typecheck", "so"]
    check = subprocess.run(validator, input=merged, capture_output=True, text=True)
    assert (check.returncode, check.stderr) == (0, "")


def test_merged_files_cover_every_run_into_the_directory(cli, tmp_path):
    maps, out = write_contact_maps(tmp_path / "in", 3), tmp_path / "out"
    for index, output_types in enumerate(["gff3", "merged-gff3,merged-fasta", "fasta"]):
        options = ("--method", "fupred", "-o", out, "--save", output_types)
        assert cli("predict", maps / f"map00{index}.rr", *options)[0] == 0
    assert (out / "domains.gff").read_text().count("polypeptide_domain") == 6
    assert (out / "domains.fasta").read_text().count(">") == 6
    region_types = [row["kind"] for row in parse_tsv((out / "regions.tsv").read_text())]
    assert region_types.count("domain") == 6
    chain_files = sorted(path.name for path in out.glob("map*"))
    assert chain_files == ["map000.gff3", "map002.domains.fasta"]


def test_an_interval_names_only_residues_that_the_chain_has():
    prediction = replace(
        make_prediction(domains=Domains.parse("11-90", 100)),
        boundary_intervals={10: (0, 100), 90: (0, 100)},
    )
    _, row, _ = prediction.region_records()
    assert row["start_interval"] == row["end_interval"] == [(1, 100)]
    assert "\t1..100\t1..100\t" in format_run(format_regions_table, prediction)


def test_a_row_has_one_named_numbering():
    prediction = replace(
        make_structure_prediction("1-104,105-223", file_name="1a0j.pdb"),
        boundary_intervals={0: (0, 0), 104: (98, 110), 223: (223, 223)},
    )
    row, _ = parse_tsv(format_run(format_regions_table, prediction))
    names = ("chopping", "start", "end", "start_interval", "end_interval", "numbering")
    expected = ["16-122", "16", "122", "16..16", "116..129", "author"]
    assert [row[name] for name in names] == expected
    assert (row["sequence_start"], row["sequence_end"]) == ("1", "104")


@given(
    st.lists(st.tuples(st.integers(-2, 4), st.sampled_from(["", "", "A"])), min_size=1)
)
def test_stored_numbering_gives_back_every_author_number(pairs):
    numbering = tuple(f"{number}{code}" for number, code in pairs)
    structure = Structure(np.zeros((len(pairs), 5, 3), np.float32), numbering)
    target = Target("a", "A" * len(pairs), structure=structure)
    prediction = Prediction(target, Domains(len(pairs), ()), 0.5, "structure")
    chain = ChainSummary.from_json(json.dumps(ChainSummary.from_result(prediction)))
    numbers = map(chain.get_residue_number, range(len(pairs)))
    assert tuple(map(str, numbers)) == numbering


def test_summary_of_release_0_3_0_keeps_its_cells_and_names_what_it_lacks():
    row = {
        "chain_id": "a",
        "nres": "5",
        "method": "structure",
        "flags": "author_numbers",
    }
    region = ["domain", [[0, 5]], "16-20", 1, None, 0.9, [[0, 1], [4, 5]], None]
    chain = ChainSummary.from_json(json.dumps([row, [region], "ACDEF", ""]))
    assert chain.row["not_predicted"] == "signal_peptide,membrane,disorder"
    summary = RunSummary([chain], lambda *_: [], [], {})
    (cells,) = parse_tsv("".join(format_regions_table(summary)))
    names = ("chopping", "start", "end_interval", "numbering")
    assert [cells[name] for name in names] == ["16-20", "1", "4..5", "mixed"]


def test_md5_and_segment_count_are_those_of_the_joined_segments():
    _, record, linker, *_ = make_prediction().region_records()
    residues = SEQUENCE[5:20] + SEQUENCE[60:70] + SEQUENCE[75:90]
    assert record["md5_domain"] == hashlib.md5(residues.encode()).hexdigest()
    assert (record["num_segments"], linker["num_segments"]) == (3, None)


def test_outputs_name_the_region_types_that_were_not_predicted():
    prediction = make_structure_prediction("1-312")
    assert prediction.record()["not_predicted"] == "signal_peptide,membrane,disorder"
    assert "# not predicted: signal_peptide,membrane,disorder" in format_gff3(
        prediction
    )
    assert "Not predicted: signal peptide, membrane" in prediction._repr_html_()
    assert make_annotated_prediction().record()["not_predicted"] == ""
