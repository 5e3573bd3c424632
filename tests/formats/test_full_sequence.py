"""Unresolved residues from SEQRES and `entity_poly`, and AlphaFold DB's fragments."""

import gemmi
import numpy as np
import pytest
from Bio.SeqUtils import seq3
from helpers import make_random_sequence
from hypothesis import given, settings
from hypothesis import strategies as st
from structure_files import format_mmcif_text, format_pdb_text, make_chain, read_targets

from respre_domain.core.target import Fragment
from respre_domain.formats.fasta import wrap_sequence

FULL_SEQUENCE = make_random_sequence(90)
TITLE = "TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION FOR X"


def format_seqres(sequence):
    return [
        f"SEQRES {number:3} A {len(sequence):4}  {' '.join(map(seq3, line)).upper()}"
        for number, line in enumerate(wrap_sequence(sequence, 13), 1)
    ]


def format_with_seqres(atoms, sequence):
    return format_pdb_text(*format_seqres(sequence), atoms, "END")


def format_with_entity_poly_seq(atoms, sequence):
    structure = gemmi.read_pdb_string(format_with_seqres(atoms, sequence))
    structure.setup_entities()
    groups = gemmi.MmcifOutputGroups(True, entity_poly=False)
    return structure.make_mmcif_document(groups).as_string()


def format_with_entity_poly(atoms, sequence):
    document = gemmi.cif.read_string(format_with_entity_poly_seq(atoms, sequence))
    block = document[0]
    entity_id = block.find_values("_atom_site.label_entity_id")[0]
    block.find_mmcif_category("_entity_poly_seq.").erase()
    code = "\n".join(wrap_sequence(sequence, 80))
    block.set_mmcif_category(
        "_entity_poly",
        {"entity_id": [entity_id], "pdbx_seq_one_letter_code_can": [code]},
    )
    return document.as_string()


def make_resolved_atoms(indices, is_renumbered=False):
    """Return the atoms of the residues of `FULL_SEQUENCE` at `indices`."""
    number_by_position = {index + 1: rank for rank, index in enumerate(indices, 1)}
    return [
        atom._replace(number=number_by_position[atom.position])
        if is_renumbered
        else atom
        for atom in make_chain(FULL_SEQUENCE)
        if atom.position in number_by_position
    ]


@pytest.mark.parametrize(
    "format_text",
    [format_with_seqres, format_with_entity_poly_seq, format_with_entity_poly],
)
@settings(max_examples=15)
@given(
    start=st.integers(0, 9),
    gap_start=st.integers(25, 45),
    gap_length=st.integers(1, 20),
    stop=st.integers(80, 90),
    is_renumbered=st.booleans(),
)
def test_unresolved_residues_are_filled(
    format_text, start, gap_start, gap_length, stop, is_renumbered
):
    indices = [*range(start, gap_start), *range(gap_start + gap_length, stop)]
    (target,) = read_targets(
        format_text(make_resolved_atoms(indices, is_renumbered), FULL_SEQUENCE)
    )
    assert len(target.sequence) == len(indices)
    assert target.get_full_sequence(0, len(indices)) == FULL_SEQUENCE[start:stop]
    assert (
        target.get_full_sequence(2, gap_start - start)
        == FULL_SEQUENCE[start + 2 : gap_start]
    )
    unresolved_count = sum(
        len(segment.sequence) for segment in target.structure.unresolved
    )
    assert unresolved_count == len(FULL_SEQUENCE) - len(indices)


def test_resolved_residue_takes_precedence_over_the_header():
    declared = f"{FULL_SEQUENCE[:10]}W{FULL_SEQUENCE[11:]}"
    assert declared != FULL_SEQUENCE
    (target,) = read_targets(
        format_with_seqres(make_resolved_atoms([*range(40), *range(50, 90)]), declared)
    )
    assert target.get_full_sequence(0, 80) == FULL_SEQUENCE


@pytest.mark.parametrize(
    "declared",
    ["", make_random_sequence(90, seed=1), FULL_SEQUENCE[:40] + FULL_SEQUENCE[50:]],
    ids=["absent", "another protein", "derived from the resolved residues"],
)
def test_unusable_header_gives_no_full_sequence(declared):
    (target,) = read_targets(
        format_with_seqres(make_resolved_atoms([*range(40), *range(50, 90)]), declared)
    )
    assert target.get_full_sequence(0, 80) is None


def test_complete_header_does_not_change_the_digest():
    atoms = make_chain(FULL_SEQUENCE)
    text = format_with_seqres(atoms, FULL_SEQUENCE)
    (declared,) = read_targets(text)
    (bare,) = read_targets(text.replace("SEQRES", "REMARK"))
    assert declared.structure.unresolved == ()
    assert declared.digest() == bare.digest()


def format_dbref(start):
    return f"DBREF  XXXX A    1  1400  UNP    Q00001   NAME_HUMAN   {start:5}  {start + 1399:5}"


FRAGMENT_ATOMS = make_chain("MKHALG", numbering=[1, 2, 3, 1398, 1399, 1400])
MODELCIF_HEADER = "_entry.id AF-Q00001-F3\n_ma_target_ref_db_details.db_accession Q00001\n_ma_target_ref_db_details.seq_db_align_begin 401\n"
DBREF2 = "DBREF2 XXXX A     Q00001                            401        1800"
THIRD_FRAGMENT = Fragment("Q00001", 401, 1800, True, True)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "x.cif",
            format_mmcif_text(FRAGMENT_ATOMS, header=MODELCIF_HEADER),
            THIRD_FRAGMENT,
        ),
        (
            "x.pdb",
            format_pdb_text(TITLE, format_dbref(401), FRAGMENT_ATOMS),
            THIRD_FRAGMENT,
        ),
        ("x.pdb", format_pdb_text(TITLE, DBREF2, FRAGMENT_ATOMS), THIRD_FRAGMENT),
        ("AF-Q00001-F3-model_v4.pdb", format_pdb_text(FRAGMENT_ATOMS), THIRD_FRAGMENT),
        (
            "AF-Q00001-F2-model_v6.pdb",
            format_pdb_text(FRAGMENT_ATOMS[:-4]),
            Fragment("Q00001", 201, 1599, True, False),
        ),
        (
            "AF-Q00001-F1-model_v4.pdb",
            format_pdb_text(TITLE, format_dbref(1), FRAGMENT_ATOMS),
            None,
        ),
        ("crystal.pdb", format_pdb_text(format_dbref(401), FRAGMENT_ATOMS), None),
    ],
    ids=[
        "modelcif",
        "dbref",
        "dbref2",
        "file name",
        "last fragment",
        "first fragment",
        "experiment",
    ],
)
def test_alphafold_db_fragment_is_identified(name, text, expected):
    (target,) = read_targets(text, name)
    assert target.structure.fragment == expected


def test_fragment_cuts_only_the_domains_at_its_ends():
    cut_ends = [
        THIRD_FRAGMENT.find_cut_ends([segment], 1400)
        for segment in [(3, 90), (100, 1300), (1310, 1398)]
    ]
    np.testing.assert_array_equal(
        cut_ends, [[True, False], [False, False], [False, True]]
    )
