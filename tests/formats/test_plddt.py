"""Detecting pLDDT, and distinguishing it from other values in the B-factor column."""

import gemmi
import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES
from structure_files import (
    SEQUENCE,
    format_mmcif_text,
    format_pdb_text,
    make_chain,
    read_chains,
    read_targets,
)

from respre_domain.core.options import ReaderOptions
from respre_domain.formats.readers.inputs import InputReader
from respre_domain.formats.text import MemoryFile

TITLE = "TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION FOR X"
VALUES = np.linspace(40, 92, len(SEQUENCE))


def read_plddt(text, plddt=None):
    return read_chains(text, plddt=plddt)[0][1].plddt


@pytest.mark.parametrize("constant", [0, 1, 50, 100])
@pytest.mark.parametrize("plddt", [None, True])
def test_constant_column_is_not_plddt(constant, plddt):
    assert (
        read_plddt(format_pdb_text(TITLE, make_chain(b_factors=constant)), plddt)
        is None
    )


def test_each_concatenated_file_is_decided_separately():
    model, crystal = (
        make_chain(b_factors=VALUES),
        make_chain(chain="B", b_factors=VALUES, origin=(0, 40, 0)),
    )
    text = format_pdb_text(
        TITLE, model, "END", "EXPDTA    X-RAY DIFFRACTION", crystal, "END"
    )
    (_, first), (_, second) = read_chains(text)
    np.testing.assert_allclose(first.plddt, VALUES)
    assert second.plddt is None


@pytest.mark.parametrize("scale", [1, 0.01])
def test_modelcif_quality_table_takes_precedence(scale):
    columns = ("label_asym_id", "label_seq_id", "metric_id", "metric_value")
    lines = ["loop_ _ma_qa_metric.id _ma_qa_metric.type 1 distance 2 'pLDDT in [0,1]'"]
    lines += ["loop_", *(f"_ma_qa_metric_local.{name}" for name in columns)]
    for position, value in reversed(list(enumerate(scale * VALUES, 1))):
        lines += [f"A {position} 1 {position}", f"B {position} 2 0"]
        lines.append(f"A {position} 2 {value}")
    text = format_mmcif_text(
        make_chain(first_number=101, b_factors=VALUES[::-1]),
        header=format_pdb_text(*lines),
    )
    np.testing.assert_allclose(read_plddt(text), VALUES, rtol=1e-5)
    assert read_plddt(text, plddt=False) is None


def format_example(transform, atoms=None):
    """Format a real structure without its header. `transform` maps its Cα B-factors."""
    structure = gemmi.read_structure(str(TRAINING_EXAMPLES / "1emd.pdb"))
    chain = structure[0][0]
    values = transform(np.array([residue["CA"][0].b_iso for residue in chain]))
    for residue, value in zip(chain, values, strict=True):
        for atom in residue:
            atom.b_iso = value
    lines = structure.make_minimal_pdb().splitlines(keepends=True)
    return "".join(line for line in lines if not atoms or line[12:16].strip() in atoms)


def make_linear_transform(at_low_b, at_high_b):
    return lambda b_factors: np.interp(b_factors, (10, 40), (at_low_b, at_high_b))


@pytest.mark.parametrize("atoms", [None, ["CA"], ["CA", "CB"]])
@pytest.mark.parametrize(
    ("transform", "is_plddt"),
    [
        (make_linear_transform(98, 50), True),
        (make_linear_transform(55, 25), True),
        (make_linear_transform(0.54, 0.3), True),
        (make_linear_transform(15, 60), False),
        (make_linear_transform(60, 99), False),
        (make_linear_transform(0.15, 0.9), False),
    ],
)
def test_values_decide_without_a_header(atoms, transform, is_plddt):
    plddt = read_plddt(format_example(transform, atoms))
    assert (plddt is not None) == is_plddt
    assert plddt is None or plddt.min() >= 25


@pytest.mark.parametrize(
    "transform",
    [
        make_linear_transform(2, 70),
        make_linear_transform(25, 70),
        make_linear_transform(0.9, 0.3),
        make_linear_transform(20, 180),
        lambda values: np.random.default_rng(0).uniform(20, 99, len(values)),
    ],
    ids=[
        "inverted",
        "inverted within range",
        "pathogenicity",
        "pseudo B-factors",
        "noise",
    ],
)
def test_other_values_under_a_predictor_header_are_ignored(reader_log, transform):
    text = f"{TITLE}\n{format_example(transform)}"
    assert read_targets(text)[0].structure.plddt is None
    assert "does not look like pLDDT" in reader_log.text
    assert read_plddt(text, plddt=True) is not None


def test_all_chains_of_a_file_get_the_same_decision():
    model = format_example(make_linear_transform(98, 50)).replace("END", "")
    peptide = make_chain(
        chain="B", origin=(99, 0, 0), b_factors=np.linspace(36, 30, len(SEQUENCE))
    )
    assert read_plddt(format_pdb_text(peptide)) is None
    _, (_, structure) = read_chains(model + format_pdb_text(peptide))
    assert structure.plddt.max() == 36


def test_inferred_plddt_is_logged_once_per_run(reader_log):
    file = MemoryFile("x.pdb", format_example(make_linear_transform(98, 50)).encode())
    reader = InputReader(ReaderOptions())
    for _ in range(3):
        assert next(reader.read_file(file)).structure.plddt is not None
    (message,) = reader_log.messages
    assert "looks like pLDDT" in message
