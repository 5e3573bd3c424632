"""The files of one chain, checked by independent parsers."""

import importlib
import io
import json
import os
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pytest
from biotite.sequence.io.gff import GFFFile
from biotite.structure.io.pdb import PDBFile
from helpers import TRAINING_EXAMPLES, make_contact_map, make_random_sequence
from hypothesis import given
from hypothesis import strategies as st
from predictions import make_structure_prediction

import respre_domain
from respre_domain import Domains, Prediction
from respre_domain.core.target import Target
from respre_domain.formats.domains_table import (
    COLUMNS,
    format_row,
    format_tsv_line,
    make_row,
    read_rows,
)
from respre_domain.formats.json_record import format_json
from respre_domain.formats.names import list_file_stems
from respre_domain.formats.readers.contacts import read_rr
from respre_domain.formats.writers.gff3 import format_gff3
from respre_domain.formats.writers.pdb import format_domain_pdbs
from respre_domain.formats.writers.sequences import format_domain_fasta, format_rr
from respre_domain.formats.writers.viewers import format_chimerax, format_pymol

SEQUENCE = make_random_sequence(120)
CONTACTS = make_contact_map(np.zeros(120)).numpy() * np.float32(0.5)
PREDICTION = Prediction(
    Target("a;b=c,d%", SEQUENCE),
    Domains.parse("1-20_81-120,21-80", 120),
    0.9,
    "esm",
    contacts=CONTACTS,
)


def test_gff3_is_read_by_biotite():
    rows = list(GFFFile.read(io.StringIO(format_gff3(PREDICTION))))
    assert [(row.type, row.start, row.end) for row in rows] == [
        ("polypeptide_domain", *span) for span in ((1, 20), (81, 120), (21, 80))
    ]
    ids = [row.attributes["ID"] for row in rows]
    assert ids == ["a;b=c,d%_1", "a;b=c,d%_1", "a;b=c,d%_2"]
    assert unquote(rows[0].seqid) == "a;b=c,d%"


def test_rr_is_read_by_conkit_and_by_read_rr(tmp_path):
    # ConKit pins a scikit-learn that no longer installs, so it is not in the dev extra; .ci/run adds it without dependencies.
    casp = (
        importlib.import_module("conkit.io.casp")
        if os.environ.get("CI")
        else pytest.importorskip("conkit.io.casp")
    )
    (tmp_path / "a.rr").write_text(format_rr(PREDICTION))
    with (tmp_path / "a.rr").open() as file:
        contact_map = casp.CaspParser().read(file).top_map
    assert contact_map.sequence.seq == SEQUENCE
    assert {(c.res1_seq - 1, c.res2_seq - 1) for c in contact_map} == set(
        map(tuple, np.argwhere(np.triu(CONTACTS)))
    )
    np.testing.assert_array_equal(read_rr(tmp_path / "a.rr")[1], CONTACTS)


def test_fasta_joins_a_discontinuous_domain():
    assert format_domain_fasta(PREDICTION).split() == [
        *(">a;b=c,d%_1", "1-20_81-120", SEQUENCE[:20] + SEQUENCE[80:]),
        *(">a;b=c,d%_2", "21-80", SEQUENCE[20:80]),
    ]


def test_json_has_the_split_tree():
    truth = Domains.parse("1-60_181-240,61-120,121-180", 240)
    target = Target("a", "X" * 240, contacts=make_contact_map(truth.labels()).numpy())
    (prediction,) = respre_domain.predict(target, method="fupred")
    record = json.loads(format_json(prediction, {"version": "1"}))

    def list_leaves(node):
        return (
            [leaf for child in node["children"] for leaf in list_leaves(child)]
            if "children" in node
            else [node["segments"]]
        )

    assert (
        sorted(list_leaves(record["split_tree"][0]))
        == record["domains"]
        == [[[1, 60], [181, 240]], [[61, 120]], [[121, 180]]]
    )
    assert (record["format_version"], record["provenance"]["version"]) == (2, "1")


def test_structure_outputs_use_author_numbers():
    (original,) = respre_domain.predict(TRAINING_EXAMPLES / "1yeb.pdb", method="fupred")
    prediction = replace(original, domains=Domains.from_cuts(108, [50]))
    assert prediction.chopping == "-5-45,46-103"
    assert r"resi 1-45+\-5+\-4+\-3+\-2+\-1" in format_pymol([prediction])
    assert "/A:46-103 & protein\n" in format_chimerax([prediction])
    first, second = (
        PDBFile.read(io.StringIO(text)).get_structure(model=1)
        for text in format_domain_pdbs(prediction)
    )
    assert (first.res_id[0], first.res_id[-1], second.res_id[0]) == (-5, 45, 46)
    assert len(first) + len(second) == len(
        PDBFile.read(TRAINING_EXAMPLES / "1yeb.pdb").get_structure(model=1)
    )


def test_domain_pdb_names_its_source_and_chopping():
    prediction = make_structure_prediction("1-104,105-223", "1a0j", "1a0j.pdb")
    source = "é\nATOM " + "directory/" * 9 + "1a0j.pdb"
    prediction = replace(prediction, target=replace(prediction.target, source=source))
    _, text = format_domain_pdbs(prediction)
    remarks = [line for line in text.splitlines() if line.startswith("REMARK 999 ")]
    assert remarks[-3:] == [
        "REMARK 999 CHAIN    1a0j",
        "REMARK 999 DOMAIN   2 OF 2",
        "REMARK 999 CHOPPING 123-245",
    ]
    escaped_source = "".join(line[20:] for line in remarks[:-3])
    assert escaped_source.encode().decode("unicode_escape") == source
    assert max(map(len, text.splitlines())) <= 80
    assert PDBFile.read(io.StringIO(text)).get_structure(model=1).res_id[0] == 123


def test_domain_pdb_has_plddt_instead_of_constant_b_factors():
    prediction = make_structure_prediction("1-145,146-312")
    atoms = prediction.target.structure.atoms.copy()
    atoms["b_factor"] = 1
    plddt = np.linspace(40, 95, 312, dtype=np.float32)
    structure = replace(prediction.target.structure, atoms=atoms, plddt=plddt)
    target = replace(prediction.target, structure=structure)
    _, text = format_domain_pdbs(replace(prediction, target=target))
    domain = PDBFile.read(io.StringIO(text)).get_structure(1, extra_fields=["b_factor"])
    b_factors = domain.b_factor[domain.atom_name == "CA"]
    assert b_factors == pytest.approx(plddt[145:], abs=0.01)


def test_scripts_hold_no_user_text():
    assert "a;b" not in format_pymol([PREDICTION]) + format_chimerax([PREDICTION])


@pytest.mark.parametrize("name", ["=1+1", '"quoted"', "@x", "#1"])
def test_ids_stay_text_in_the_table_and_read_back(tmp_path, name):
    line = format_row(make_row(replace(PREDICTION, target=Target(name, SEQUENCE))))
    assert line[0] not in "=+-@"
    (tmp_path / "t.tsv").write_text(format_tsv_line(COLUMNS) + line)
    assert read_rows(tmp_path / "t.tsv")[name]["chopping"] == "1-20_81-120,21-80"


@given(
    st.lists(
        st.text("aA./\\|_-: é", min_size=1, max_size=5) | st.just("x" * 300),
        min_size=2,
        max_size=2,
        unique=True,
    )
)
def test_file_stems_neither_collide_nor_escape(names):
    first, second = (list_file_stems(name) for name in names)
    assert not set(first) & set(second)
    assert all(
        stem[0] not in ".-" and not set(stem) & set("/\\|: ") and len(stem) < 120
        for stem in first
    )
