"""Reading files of each input type through the entry point."""

import gzip

import gemmi
import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES, make_random_sequence, mutate_sequence

import respre_domain
from respre_domain import InputError
from respre_domain.core.options import FastaType, ReaderOptions
from respre_domain.formats.manifest import ManifestRow, read_manifest
from respre_domain.formats.readers.contacts import read_rr
from respre_domain.formats.readers.discovery import count_targets, read_inputs
from respre_domain.formats.readers.inputs import (
    InputReader,
)
from respre_domain.formats.text import MemoryFile

SEQUENCE_A, SEQUENCE_B = make_random_sequence(30), make_random_sequence(30, seed=1)
#: The ten distance bins of a CASP14 row.
BINS = " 0.1" * 10


def test_ungapped_fasta_is_a_batch_unless_overridden(read_content, reader_log):
    text = f">sp|P1|A_HUMAN a protein\n{SEQUENCE_A}\n>b\n{SEQUENCE_B.lower()}*\n"
    batch = {target.id: target.sequence for target in read_content("x.fasta", text)}
    assert batch == {"sp|P1|A_HUMAN": SEQUENCE_A, "b": SEQUENCE_B}
    assert "read as 2 proteins" in reader_log.text

    (aligned,) = read_content("x.fasta", text, fasta_as=FastaType.ALIGNMENT)
    assert len(aligned.alignment.tokens) == 2

    gapped = f">a\n-{SEQUENCE_A}\n>b\n{SEQUENCE_B}\n"
    first, _ = read_content("x.fasta", gapped, fasta_as=FastaType.SEQUENCES)
    assert first.sequence == SEQUENCE_A


@pytest.mark.parametrize(
    "text",
    [
        SEQUENCE_A,
        f"{SEQUENCE_A[:20]}\n{SEQUENCE_A[20:]}\n",
        f">\n        1 {SEQUENCE_A[:10].lower()} {SEQUENCE_A[10:20]}\n       21 {SEQUENCE_A[20:]}\n",
    ],
)
def test_sequence_without_id_takes_the_file_stem(read_content, text):
    (target,) = read_content("mine.txt", text)
    assert (target.id, target.sequence, target.alignment) == ("mine", SEQUENCE_A, None)


def test_invalid_record_does_not_stop_the_others(read_content):
    dna, good, long = read_content(
        "x.fa", f">gene\n{'ACGT' * 9}\n>ok\n{SEQUENCE_A}\n>huge\n{SEQUENCE_A * 2000}\n"
    )
    assert "x.fa: record gene: is DNA" in str(dna)
    assert good.sequence == SEQUENCE_A
    assert "record huge: has 60,000 residues; the limit is 50,000" in str(long)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("x.fa", f">a\n{SEQUENCE_A}\n".encode("utf-16"), "is UTF-16"),
        ("x.fa.gz", gzip.compress(SEQUENCE_A.encode())[:-12], "ended before"),
        ("x.fa.gz", f">a\n{SEQUENCE_A}".encode(), "Not a gzipped"),
    ],
)
def test_unreadable_bytes_name_the_cause(read_content, name, content, cause):
    assert cause in str(read_content(name, content)[0])


def test_directory_gives_files_with_known_extensions(tmp_path):
    for name in ("b.FA", "a.a3m", "notes.txt", "._a.a3m"):
        (tmp_path / name).write_text(f">{name}\n{SEQUENCE_A}\n>second\n{SEQUENCE_B}\n")
    ids = [target.id for target in read_inputs([tmp_path], ReaderOptions())]
    assert ids == ["a", "b.FA", "second"]
    assert count_targets([tmp_path], ReaderOptions()) == 3


@pytest.mark.parametrize(
    "text",
    [
        f"PFRMAT RR\nTARGET T1\nAUTHOR 1234\nMETHOD a b\nMODEL 1\n{SEQUENCE_A[:20]}\n{SEQUENCE_A[20:]}\n2 30 0 8 0.75\n1 9 0 8 0.25\nEND\n",
        f"{SEQUENCE_A}\n30\t2\t.75\n1\t9\t2.5e-1\n2 30 0.75\n",
        "i,j,p\n2,30,0.75\n1, 9, 0.25\n",
        f"PFRMAT RR\nRMODE 2\nMODEL 1\n2 30 0.75{BINS}\n1 9 0.25{BINS}\nEND\nMODEL 2\n3 20 1\n",
    ],
)
def test_rr_dialects_are_read(read_content, text):
    sequence, contacts = read_rr(MemoryFile("x.rr", text.encode()))
    assert sequence == (SEQUENCE_A if SEQUENCE_A[:20] in text else "X" * 30)
    assert (contacts[1, 29], contacts[8, 0], contacts.sum()) == (0.75, 0.25, 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 9 3.5", "line 1: 3.5 is not a probability"),
        ("0 9 1", "counted from 1"),
        (f"{SEQUENCE_A}\n1 31 1", "residue 31"),
        ("1 99999999 1", "limit"),
        ("1 9 0 8", "is not `i j p`"),
    ],
)
def test_invalid_rr_names_the_cause(read_content, text, cause):
    assert cause in str(read_content("x.rr", text)[0])


def test_npy_must_hold_square_probabilities(tmp_path):
    upper = np.triu(np.random.default_rng(0).random((9, 9)), 1)
    for name, array in {
        "good": upper[None],
        "distances": upper * 20,
        "oblong": upper[:4],
        "pickled": np.array([[{}] * 2] * 2),
    }.items():
        np.save(tmp_path / name, array)
    distances, good, oblong, pickled = (
        next(InputReader(ReaderOptions()).read_file(path))
        for path in sorted(tmp_path.glob("*.npy"))
    )
    np.testing.assert_allclose(good.contacts, upper + upper.T, rtol=1e-6)
    assert "not distances" in str(distances)
    assert all("not an L × L map" in str(error) for error in (oblong, pickled))


def load_example(name="1emd"):
    return gemmi.read_structure(str(TRAINING_EXAMPLES / f"{name}.pdb"))


def test_pdb_and_mmcif_agree_and_keep_author_numbering(tmp_path, read_content):
    dimer = load_example("1yeb")
    dimer[0].add_chain(load_example("1a0j")[0][0], unique_name=True)
    dimer.setup_entities()
    from_pdb, from_cif = (
        read_content("x.pdb", dimer.make_pdb_string()),
        read_content("x.cif", dimer.make_mmcif_document().as_string()),
    )
    for targets in (from_pdb, from_cif):
        assert [target.id for target in targets] == ["x_A", "x_B"]
        assert targets[0].structure.numbering[:6] == ("-5", "-4", "-3", "-2", "-1", "1")
        assert "184A" in targets[1].structure.numbering
    np.testing.assert_array_equal(
        from_pdb[1].structure.coordinates, from_cif[1].structure.coordinates
    )
    chosen, missing = read_content("x.pdb", dimer.make_pdb_string(), chains=("B", "Z"))
    assert chosen.id == "x_B"
    assert "chain Z: is not among its protein chains, A, B" in str(missing)
    assert (
        respre_domain.predict(tmp_path / "x.cif", method="fupred", chains="A")[
            0
        ].chopping
        == "-5-103"
    )


def test_modified_residues_count_and_ligands_do_not(read_content):
    text = (TRAINING_EXAMPLES / "1emd.pdb").read_text().replace("END", "")
    text = "".join(
        "HETATM" + line[6:].replace("MET", "MSE") if " MET " in line else line
        for line in text.splitlines(True)
    )
    for number, name, element in ((401, " CA", "CA"), (402, "GLU", " C")):
        text += f"HETATM 9999  CA  {name} A {number}    {number:8.3f}   0.000   0.000  1.00 20.00          {element}\n"
    assert (
        read_content("x.pdb", text)[0].sequence
        == read_manifest(TRAINING_EXAMPLES / "train.tsv")[0].sequence
    )


@pytest.mark.parametrize(
    ("header", "scale", "start"),
    [
        ("TITLE     ALPHAFOLD MONOMER V2.0 PREDICTION FOR X\n", 1, 41),
        ("", 1, 41),
        ("", 0.01, 41),
        ("EXPDTA    X-RAY DIFFRACTION\n", 1, 1),
    ],
)
def test_low_plddt_is_unassigned_but_b_factors_are_not_plddt(
    tmp_path, read_content, header, scale, start
):
    model = load_example()
    for index, residue in enumerate(model[0][0]):
        for atom in residue:
            atom.b_iso = scale * (35 if index < 40 else 92)
    read_content("x.pdb", header + model.make_pdb_string())
    (prediction,) = respre_domain.predict(
        tmp_path / "x.pdb", method="fupred", min_plddt=70
    )
    assert prediction.chopping.startswith(f"{start}-")
    assert "low_plddt" not in prediction.flags


@pytest.mark.parametrize(("mean_plddt", "is_flagged"), [(60, True), (80, False)])
def test_flags_describe_the_reported_domains(tmp_path, mean_plddt, is_flagged):
    """The chain has 15 residues of low pLDDT, and is the end of a fragment."""
    model = load_example()
    for index, residue in enumerate(model[0][0]):
        residue.seqid.num = 1401 - len(model[0][0]) + index
        for atom in residue:
            atom.b_iso = mean_plddt - 20 if index < 15 else mean_plddt + 3
    path = tmp_path / "AF-Q00001-F3-model_v4.pdb"
    model.write_pdb(str(path))
    (prediction,) = respre_domain.predict(path, method="fupred", plddt=True)
    assert ("low_plddt" in prediction.flags) == is_flagged
    assert {"fragment=Q00001:1489-1800", "last_domain_cut"} <= set(prediction.flags)
    assert "first_domain_cut" not in prediction.flags


def test_structure_is_aligned_to_manifest_sequence(tmp_path):
    row = read_manifest(TRAINING_EXAMPLES / "train.tsv")[0]
    model = load_example()
    del model[0][0][100:120]
    for residue in model[0][0]:
        residue.seqid.num += 1000
    model.write_pdb(str(tmp_path / "x.pdb"))
    actual = ManifestRow(
        "x",
        "MHHHHHH" + mutate_sequence(row.sequence, 0.02),
        structure=tmp_path / "x.pdb",
    ).read_coordinates()
    expected = np.concatenate([np.full((7, 5, 3), np.nan), row.read_coordinates()])
    expected[107:127] = np.nan
    np.testing.assert_array_equal(actual, expected)
    with pytest.raises(InputError, match="no chain matches"):
        ManifestRow(
            "y", make_random_sequence(300), structure=tmp_path / "x.pdb"
        ).read_coordinates()


def test_manifest_saved_by_a_spreadsheet_is_read(tmp_path):
    (tmp_path / "m.tsv").write_bytes(
        f'ID\tSequence\tChopping\tmsa\r\na\t{SEQUENCE_A}\t"1-10,11-30"\t\r\n\t\t\t\r\nb\t{SEQUENCE_B}\r\n'.encode(
            "utf-8-sig"
        )
    )
    first, second = read_manifest(tmp_path / "m.tsv")
    assert (first.id, str(first.domains)) == ("a", "1-10,11-30")
    assert (second.id, second.domains) == ("b", None)


@pytest.mark.parametrize(
    "text",
    [f">a\nHomo sapiens\n{SEQUENCE_A}", "see the note", f">a\n{SEQUENCE_A} see note"],
)
def test_words_are_not_residues(read_content, text):
    assert "has words among its residues" in str(read_content("x.fa", text)[0])


def test_sequences_without_headers_are_not_concatenated(read_content):
    (error,) = read_content(
        "x.txt",
        f"{SEQUENCE_A}\n{SEQUENCE_B}\n{SEQUENCE_A}KKK\n",
        fasta_as=FastaType.SEQUENCES,
    )
    assert "no '>' line" in str(error)


@pytest.mark.parametrize(
    ("cells", "cause"), [('"odd', "quotation mark"), ("1-10\t11-30", "more cells")]
)
def test_manifest_with_extra_cells_is_rejected(tmp_path, cells, cause):
    (tmp_path / "m.tsv").write_text(
        f"id\tsequence\tchopping\na\t{SEQUENCE_A}\t{cells}\nb\t{SEQUENCE_B}\n"
    )
    with pytest.raises(InputError, match=cause):
        read_manifest(tmp_path / "m.tsv")


def test_chains_without_ids_are_separated(read_content):
    lines = [
        line[:21] + " " + line[22:72]
        for line in (TRAINING_EXAMPLES / "1adz.pdb").read_text().splitlines()
        if line[:4] == "ATOM"
    ]
    by_segment = [line + segment for segment in ("PROA", "PROB") for line in lines]
    for text, names in (
        ([*lines, "TER", *lines], ["x_", "x_#2"]),
        (lines * 2, ["x_", "x_#2"]),
        (by_segment, ["x_PROA", "x_PROB"]),
    ):
        assert [
            (target.id, len(target.sequence))
            for target in read_content("x.pdb", "\n".join(text))
        ] == [(n, 71) for n in names]


def test_b_factors_of_a_trace_are_plddt_only_by_option(read_content):
    lines = (TRAINING_EXAMPLES / "1emd.pdb").read_text().splitlines()
    text = "\n".join(
        line[:60] + f"{3 * float(line[60:66]):6.2f}"
        for line in lines
        if line[12:16] == " CA "
    )
    assert read_content("x.pdb", text)[0].structure.plddt is None
    assert read_content("x.pdb", text, plddt=True)[0].structure.plddt is not None
