"""Constructs, designed from synthetic predictions."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES, make_random_sequence, parse_tsv
from hypothesis import given
from hypothesis import strategies as st
from predictions import (
    format_run,
    make_complex,
    make_receptor,
    make_structure_prediction,
)

from respre_domain import Domains, Prediction
from respre_domain.constructs.design import (
    FEATURE_NAMES,
    MAX_CONSTRUCTS_PER_RUN,
    design_constructs,
)
from respre_domain.constructs.ends import get_secondary_structure_mask
from respre_domain.constructs.packing import find_packed_runs
from respre_domain.constructs.table import (
    format_all_constructs,
    format_constructs,
    format_constructs_fasta,
    format_constructs_table,
)
from respre_domain.core.tags import Tag
from respre_domain.core.target import Fragment, Structure, Target, UnresolvedSegment
from respre_domain.features.geometry import assign_secondary_structure
from respre_domain.formats.readers.structure import read_structure

LENGTH = 300
SEQUENCE = make_random_sequence(LENGTH)
((MDH, MDH_STRUCTURE),) = read_structure(TRAINING_EXAMPLES / "1emd.pdb")


def make_prediction(chopping, intervals=None, target=None, confidences=None, **tracks):
    target = target or Target("a", SEQUENCE)
    length = len(target.sequence)
    scores = {
        name: (Domains.parse(ranges, length).labels() >= 0).astype(np.float32)
        for name, ranges in tracks.items()
    }
    domains = Domains.parse(chopping, length)
    return Prediction(
        *(target, domains, 0.9, "esm"),
        scores=scores,
        boundary_intervals=intervals or {},
        domain_confidences=confidences or (0.9,) * len(domains),
    )


def list_ranges(prediction, domains=(1,)):
    constructs = design_constructs(prediction)
    return [(c.start + 1, c.stop) for c in constructs if c.domains == domains]


def test_predicted_ends_rank_first_and_longer_ones_follow():
    best, *others = list_ranges(make_prediction("101-200"))
    assert best == (99, 202)
    assert set(others) == {(99, 212), (89, 202), (89, 212)}


def test_a_wide_interval_is_spanned():
    prediction = make_prediction("101-200", {100: (99, 101), 200: (180, 230)})
    starts, ends = zip(*list_ranges(prediction), strict=True)
    assert (set(starts), set(ends)) == ({89, 99}, {180, 202, 230})


def test_a_nearby_terminus_is_a_candidate():
    assert {start for start, _ in list_ranges(make_prediction("31-300"))} == {1, 19, 29}


def test_signal_peptide_and_disordered_tails_are_omitted():
    prediction = make_prediction(
        "1-300", signal_peptide="1-22", disorder="20-50,140-160,281-300"
    )
    (construct,) = prediction.construct_records()
    assert (construct["sequence"], construct["notes"]) == (SEQUENCE[50:280], "disorder")


def test_a_single_anchor_is_omitted_but_a_membrane_domain_stays_whole():
    assert list_ranges(make_prediction("1-300", membrane="278-298")) == [(1, 277)]
    (construct,) = design_constructs(make_prediction("1-300", membrane="3-22,278-298"))
    assert (construct.start, construct.stop, construct.notes) == (0, 300, ("membrane",))


def test_a_domain_that_is_called_disordered_still_has_a_construct():
    (construct,) = design_constructs(make_prediction("101-200", disorder="1-300"))
    assert (construct.start, construct.stop, construct.notes) == (
        100,
        200,
        ("disorder",),
    )


def test_a_discontinuous_domain_includes_its_insert():
    prediction = make_prediction("1-100_201-300,101-200")
    notes = {(c.domains, c.notes) for c in design_constructs(prediction)}
    assert notes == {((1,), ("insert",)), ((2,), ())}
    assert list_ranges(prediction) == [(1, 300)]


def test_a_doubtful_domain_is_in_no_construct_by_default():
    prediction = make_prediction("1-150,151-300", confidences=(0.9, 0.1))
    assert {row["domains"] for row in parse_tsv(format_constructs(prediction))} == {"1"}
    rows = parse_tsv(format_all_constructs(prediction))
    assert {row["domains"] for row in rows} == {"1", "2", "1+2"}


def test_no_construct_extends_into_a_tag_or_joins_across_it():
    tags = (Tag(0, 8, "His tag"), Tag(150, 155, "TEV site"))
    prediction = replace(make_prediction("9-150,156-300"), tags=tags)
    ranges = {(c.start + 1, c.stop) for c in design_constructs(prediction)}
    assert ranges == {(9, 150), (156, 300)}


def test_without_coordinates_short_linkers_join_domains():
    prediction = make_prediction("1-60,61-120,123-180,221-300")
    runs = {construct.domains for construct in design_constructs(prediction)}
    assert runs == {(1,), (2,), (3,), (4,), (1, 2), (2, 3), (1, 2, 3)}
    assert find_packed_runs(prediction, barriers=[(110, 130)]) == [range(2)]


def test_neighbours_join_domains():
    pairs = np.array([(index, index + 120) for index in range(110, 140)])
    target = Target("a", SEQUENCE, neighbours=pairs)
    prediction = make_prediction("1-100,101-180,221-300", target=target)
    assert find_packed_runs(prediction) == [range(1, 3)]


@pytest.mark.parametrize(("pae", "is_joined"), [(4, True), (18, False)])
def test_domains_in_contact_are_joined_only_if_the_pae_is_confident(pae, is_joined):
    chain, _ = make_complex(between_domains_pae=pae)
    assert bool(list_ranges(chain, domains=(1, 2))) == is_joined


@pytest.mark.parametrize("name", ["1emd", "1a0j", "1yeb"])
def test_helices_and_strands_agree_with_dssp(name):
    prediction = make_structure_prediction("NULL", file_name=f"{name}.pdb")
    by_dssp = assign_secondary_structure(prediction.target.structure.coordinates) > 0
    mask = get_secondary_structure_mask(prediction)
    assert mask[by_dssp].mean() > 0.75
    assert mask[~by_dssp].mean() < 0.5


@given(st.integers(60, 250))
def test_ends_avoid_the_helices_and_strands_of_a_structure(cut):
    target = Target("a", MDH, structure=MDH_STRUCTURE)
    prediction = make_prediction(f"1-{cut},{cut + 1}-{len(MDH)}", target=target)
    mask = get_secondary_structure_mask(prediction)
    constructs = design_constructs(prediction)
    assert {construct.domains for construct in constructs} == {(1,), (2,), (1, 2)}
    assert not any(mask[c.start] or mask[c.stop - 1] for c in constructs)


def test_ends_avoid_the_predicted_helices_and_strands_of_a_sequence():
    prediction = make_prediction("101-200", helix="93-110", strand="197-205")
    ranges = list_ranges(prediction)
    assert (92, 206) in ranges
    assert not any(93 <= start <= 110 or 197 <= end <= 205 for start, end in ranges)


def test_in_one_long_helix_only_the_predicted_ends_are_proposed():
    angles = np.radians(100) * np.arange(LENGTH)
    axes = (2.3 * np.cos(angles), 2.3 * np.sin(angles), 1.5 * np.arange(LENGTH))
    coordinates = np.repeat(np.stack(axes, 1)[:, None], 5, 1).astype(np.float32)
    structure = Structure(coordinates, tuple(map(str, range(1, LENGTH + 1))))
    target = Target("a", SEQUENCE, structure=structure)
    (only,) = design_constructs(make_prediction("101-200", target=target))
    assert (only.start, only.stop, only.notes) == (98, 202, ("cut_element",))


def test_a_domain_that_a_fragment_cuts_is_marked_and_not_recommended():
    fragment = Fragment("Q15772", 401, 712, is_cut_at_start=False, is_cut_at_end=True)
    target = Target("a", MDH, structure=replace(MDH_STRUCTURE, fragment=fragment))
    prediction = make_prediction("1-145,146-312", target=target)
    assert [bool(region.note) for region in prediction.regions] == [False, True]
    for construct in design_constructs(prediction):
        assert ("fragment_end" in construct.notes) == (2 in construct.domains)
        assert not (construct.recommended and 2 in construct.domains)


def test_a_construct_of_low_plddt_is_marked_and_not_recommended():
    structure = replace(MDH_STRUCTURE, plddt=np.full(312, 60, np.float32))
    prediction = make_prediction("1-312", target=Target("a", MDH, structure=structure))
    (construct,) = design_constructs(prediction)
    assert (construct.notes, construct.recommended) == (("low_plddt",), False)


@given(st.data())
def test_every_construct_is_a_distinct_segment_of_the_mature_chain(data):
    def draw_labels(values):
        tenths = data.draw(st.lists(values, min_size=10, max_size=10))
        return np.repeat(tenths, LENGTH // 10)

    domains = Domains.from_labels(draw_labels(st.integers(-1, 2)))
    tracks = {
        name: Domains.from_labels(draw_labels(st.integers(-1, 0))).chopping()
        for name in ("membrane", "disorder", "helix", "strand")
    }
    width = data.draw(st.integers(0, 400))
    intervals = {bound: (bound - width, bound + width) for bound in range(LENGTH + 1)}
    prediction = make_prediction(
        str(domains), intervals, signal_peptide="1-10", **tracks
    )
    constructs = design_constructs(prediction)
    assert bool(constructs) == bool(domains)
    assert len({(c.start, c.stop) for c in constructs}) == len(constructs)
    confidences = [construct.confidence for construct in constructs]
    assert confidences == sorted(confidences, reverse=True)
    for construct in constructs:
        assert 10 <= construct.start < construct.stop <= LENGTH
        assert construct.domain_rank <= MAX_CONSTRUCTS_PER_RUN
        assert construct.domain_rank == 1 or not construct.recommended


def make_gapped_prediction(unresolved):
    kept = np.r_[0:50, 60:110]
    numbering = tuple(str(index - 5) for index in kept)
    structure = Structure(
        MDH_STRUCTURE.coordinates[kept], numbering, unresolved=unresolved
    )
    target = Target("=a", MDH[:50] + MDH[60:110], structure=structure)
    return make_prediction("1-100", target=target)


def test_unresolved_residues_are_filled_from_the_declared_sequence():
    prediction = make_gapped_prediction((UnresolvedSegment(50, MDH[50:60]),))
    (row,) = parse_tsv(format_constructs(prediction))
    assert list(row.values())[:9] == [
        *("'=a", "1", "1", "1", "100", "'-5-104", "110"),
        *("missing_residues", MDH[:110]),
    ]
    (row,) = parse_tsv(format_run(format_constructs_table, prediction))
    names = ("start", "end", "numbering", "sequence")
    assert [row[name] for name in names] == ["-5", "104", "author", MDH[:110]]


def test_unknown_unresolved_residues_give_no_sequence():
    prediction = make_gapped_prediction(unresolved=None)
    (row,) = parse_tsv(format_constructs(prediction))
    assert (row["notes"], row["sequence"], row["mass"]) == ("missing_residues", "", "")
    assert format_run(format_constructs_fasta, prediction) == ""


def test_row_has_the_published_properties_of_lysozyme():
    lysozyme = (
        "KVFGRCELAAAMKRHGLDNYRGYSLGNWVCAAKFESNFNTQATNRNTDGSTDYGILQINSRWWCNDGRTPGSRNLCNIPC"
        "SALLSSDITASVNCAKKIVSDGNGMNAWVAWRNRCKGTDVQAWIRGCRL"
    )
    prediction = make_prediction("1-129", target=Target("a", lysozyme))
    (record,) = prediction.construct_records()
    assert record["mass"] == pytest.approx(14313, abs=1)
    assert record["pi"] == pytest.approx(9.32, abs=0.05)
    assert (record["extinction"], record["cysteines"]) == (37470, 8)
    assert record["recommended"]


def test_run_table_ranks_across_each_protein_and_fasta_has_the_recommended():
    predictions = [make_receptor("a"), make_prediction("NULL"), make_receptor("b c")]
    rows = parse_tsv(format_run(format_constructs_table, *predictions))
    ranks = [int(row["rank"]) for row in rows]
    assert ranks == 2 * list(range(1, len(rows) // 2 + 1))
    expected = [
        f"{row['chain_id'].replace(' ', '_')}_{row['chopping']}{row['sequence']}"
        for row in rows
        if row["recommended"] == "yes"
    ]
    fasta = format_run(format_constructs_fasta, *predictions)
    assert fasta.replace("\n", "").split(">")[1:] == expected
    assert 0 < len(expected) < len(rows) / 2


def test_command_writes_the_tables_and_keeps_earlier_chains(cli, tmp_path):
    for name in ("1yeb", "1adz"):
        path = TRAINING_EXAMPLES / f"{name}.pdb"
        assert cli("predict", path, "-o", tmp_path, "--save", "constructs")[0] == 0
    rows = parse_tsv((tmp_path / "constructs.tsv").read_text())
    assert {row["chain_id"] for row in rows} == {"1yeb", "1adz"}
    assert ">1yeb_" in (tmp_path / "constructs.fasta").read_text()
    assert parse_tsv((tmp_path / "1yeb.constructs.tsv").read_text())[0]["rank"] == "1"


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(Path(__file__).parents[2] / "scripts/measure_constructs.py")


def test_script_pairs_a_tagged_and_mutated_chain_unless_it_is_excluded(
    script, tmp_path, capsys
):
    chain = f"HHHHHH{SEQUENCE[50:100]}X{SEQUENCE[101:150]}{SEQUENCE[158:200]}"
    proteins, chains = tmp_path / "proteins.fasta", tmp_path / "chains.tsv"
    proteins.write_text(f">p\n{SEQUENCE}\n")
    chains.write_text(f"id\tsequence\n1abcA\t{chain}\nd1abca1\t{SEQUENCE[:60]}\n")
    script["pair_chains"](proteins, [chains])
    assert [row["solved"] for row in parse_tsv(capsys.readouterr().out)] == ["51-200"]
    script["pair_chains"](proteins, [chains], exclude=[chains])
    assert parse_tsv(capsys.readouterr().out) == []


def test_script_fits_weights_that_rank_the_solved_ends_first(script):
    prediction = make_prediction("101-200", {200: (195, 240)})
    weights = script["fit_weights"]([(prediction, [(88, 240)])] * 50)
    assert tuple(weights) == FEATURE_NAMES
    best = design_constructs(prediction, weights=weights)[0]
    assert best.stop == 240 and best.confidence > 0.8
