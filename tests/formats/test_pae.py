"""PAE files of each predictor, and the mapping from their tokens to residues."""

import gzip
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from structure_files import format_mmcif_text, make_chain, read_targets

from respre_domain import InputError
from respre_domain.core.target import Complex
from respre_domain.formats.readers import pae as pae_module
from respre_domain.formats.text import MemoryFile

PLDDT = np.array([50, 80, 91, 93, 88, 60, 55, 85, 90, 62], float)
CHAIN_A = make_chain("MKHALG", b_factors=PLDDT[:6])
CHAIN_B = make_chain("CVDE", "B", origin=(0, 12, 5), b_factors=PLDDT[6:])
DIMER = format_mmcif_text(CHAIN_A + CHAIN_B)


def make_matrix(size):
    """Return an asymmetric matrix whose values are exact in float16."""
    return np.random.default_rng(size).integers(1, 127, (size, size)) / 4


def encode_json(document):
    return MemoryFile("pae.json", json.dumps(document).encode())


def encode_array(save, *arrays, **named_arrays):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named_arrays)
    return MemoryFile("pae.bin", buffer.getvalue())


def encode_alphafold3(
    matrix, chain_ids="AAAAAABBBB", numbers=(*range(1, 7), 1, 2, 3, 4)
):
    labels = {"token_chain_ids": list(chain_ids), "token_res_ids": list(numbers)}
    return encode_json({"contact_probs": [[1]], "pae": matrix.tolist(), **labels})


ENCODERS = {
    "colabfold": lambda m: encode_json({"plddt": PLDDT.tolist(), "pae": m.tolist()}),
    "alphafold db": lambda m: encode_json([{"predicted_aligned_error": m.tolist()}]),
    "alphafold db v2": lambda m: encode_json([{"distance": m.ravel().tolist()}]),
    "compressed": lambda m: MemoryFile(
        "pae.json.gz", gzip.compress(encode_json({"pae": m.tolist()}).data)
    ),
    "alphafold 3": encode_alphafold3,
    "alphafold 3 with other chain ids": lambda m: encode_alphafold3(m, "BBBBBBAAAA"),
    "protenix": lambda m: encode_json({"token_pair_pae": m.tolist(), "plddt": 80.5}),
    "boltz": lambda m: encode_array(np.savez_compressed, pae=m.astype(np.float32)),
    "chai": lambda m: encode_array(np.save, m[None]),
}


@pytest.mark.parametrize("predictor", ENCODERS)
def test_every_format_gives_the_same_blocks(predictor):
    matrix = make_matrix(10)
    first, second = read_targets(DIMER, pae_file=ENCODERS[predictor](matrix))
    assert first.structure.complex == Complex("x", ("A", "B"), (6, 4))
    np.testing.assert_array_equal(first.structure.get_pae(), matrix[:6, :6])
    np.testing.assert_array_equal(first.structure.get_pae("B"), matrix[:6, 6:])
    np.testing.assert_array_equal(second.structure.get_pae("A"), matrix[6:, :6])
    np.testing.assert_array_equal(second.structure.plddt, PLDDT[6:])


def test_selected_chain_keeps_its_block():
    matrix = make_matrix(10)
    (target,) = read_targets(DIMER, pae_file=ENCODERS["chai"](matrix), chains=("B",))
    assert target.complex_id == ""
    np.testing.assert_array_equal(target.structure.get_pae(), matrix[6:, 6:])


@given(
    modified=st.sets(st.integers(1, 5), max_size=3),
    ligand_size=st.integers(1, 5),
    tokenizer=st.sampled_from(["alphafold 3", "boltz 1", "boltz 2"]),
)
def test_tokens_of_ligands_and_modified_residues_are_mapped(
    modified, ligand_size, tokenizer
):
    ligand = [
        CHAIN_A[0]._replace(name=f"C{index}", residue="LIG", chain="L")
        for index in range(ligand_size)
    ]
    dna = [atom._replace(name="P", residue="DA", chain="D") for atom in CHAIN_A[:8:4]]
    protein = [
        atom._replace(residue="SEP") if atom.number in modified else atom
        for atom in CHAIN_A
    ]
    labels, expected_tokens = [("L", 1)] * ligand_size + [("D", 1), ("D", 2)], []
    for number in range(1, 7):
        is_per_atom = number in modified and tokenizer != "boltz 2"
        expected_tokens.append(len(labels) + is_per_atom)  # Cα is the second atom
        labels += [("A", number)] * (4 if is_per_atom else 1)
    matrix = make_matrix(len(labels))
    pae_file = ENCODERS["boltz"](matrix)
    if tokenizer == "alphafold 3":
        pae_file = encode_alphafold3(matrix, *zip(*labels, strict=True))

    (target,) = read_targets(
        format_mmcif_text(ligand + dna + protein), pae_file=pae_file
    )
    expected = matrix[np.ix_(expected_tokens, expected_tokens)]
    np.testing.assert_array_equal(target.structure.get_pae(), expected)


INVALID_FILES = {
    "does not fit x.pdb: it has 11 rows, where the model has 10": ENCODERS["chai"](
        make_matrix(11)
    ),
    "only one of them has residue 6 of chain A": encode_alphafold3(
        make_matrix(10), "AAAAABBBBB", [1, 2, 3, 4, 5] * 2
    ),
    "it has 1 chains, and the model 2": encode_alphafold3(
        make_matrix(10), "A" * 10, range(1, 11)
    ),
    "its pLDDT differs from the model's by 3.0": encode_json(
        {"plddt": (PLDDT + 3).tolist(), "pae": make_matrix(10).tolist()}
    ),
    "values outside 0 to 100": ENCODERS["chai"](-make_matrix(10)),
    "is not a PAE": ENCODERS["chai"](make_matrix(10) * np.nan),
    "2 rows, but 3 columns": encode_json({"pae": [[1, 2, 3]] * 2}),
    "not an L × L matrix": encode_array(np.save, np.ones((5, 10, 10))),
    "is not a valid PAE file": MemoryFile("pae.json", b'{"pae": [[1, 2], [3'),
}


@pytest.mark.parametrize("cause", INVALID_FILES)
def test_invalid_pae_is_named_and_the_chains_are_still_read(cause):
    pae_file = INVALID_FILES[cause]
    error, *targets = read_targets(DIMER, pae_file=pae_file)
    assert isinstance(error, InputError)
    assert str(error).startswith(f"{pae_file.name}: ")
    assert cause in str(error)
    assert [target.structure.pae for target in targets] == [None, None]


@pytest.mark.parametrize(
    "pae_file", [encode_json({"ptm": 0.5}), encode_array(np.savez, ptm=[0.5])]
)
def test_scores_without_pae_are_not_an_error(pae_file):
    targets = read_targets(DIMER, pae_file=pae_file)
    assert [target.structure.pae for target in targets] == [None, None]


@pytest.mark.parametrize("predictor", ["colabfold", "boltz"])
def test_token_limit_is_enforced(monkeypatch, predictor):
    monkeypatch.setattr(pae_module, "MAX_TOKENS", 9)
    error, *_ = read_targets(DIMER, pae_file=ENCODERS[predictor](make_matrix(10)))
    assert "has 10 tokens; the limit for a PAE is 9" in str(error)
