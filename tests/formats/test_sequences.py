"""Sequence file formats, and common variations in how sequences are typed."""

import bz2
import gzip
import io
import lzma

import pytest
from Bio import SeqIO
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from Bio.SeqUtils import seq3
from helpers import make_random_sequence
from hypothesis import given
from hypothesis import strategies as st
from xopen import xopen

from respre_domain import InputError
from respre_domain.core.options import FastaType, ReaderOptions
from respre_domain.formats.fasta import SequenceRecord, format_fasta, wrap_sequence
from respre_domain.formats.readers.inputs import (
    InputReader,
    count_file_targets,
)

SEQUENCE_A, SEQUENCE_B = make_random_sequence(30), make_random_sequence(30, seed=1)
DNA = "ATGGCTTCAGATAAGCTTGGATCCGAATTC"

proteins = st.builds(make_random_sequence, st.integers(30, 200), st.integers(0, 999))
batches = st.lists(proteins, min_size=1, max_size=3).map(
    lambda sequences: [
        SequenceRecord(f"P{index}", item) for index, item in enumerate(sequences)
    ]
)


def get_records(targets):
    return [(target.id, target.sequence) for target in targets]


def make_biopython_writer(dialect):
    def format_records(records):
        annotations = {"molecule_type": "protein"}
        entries = [
            SeqRecord(Seq(sequence), name, name, "A PROTEIN", annotations=annotations)
            for name, sequence in records
        ]
        text = io.StringIO()
        SeqIO.write(entries, text, dialect)
        return text.getvalue()

    return format_records


def format_uniprot(records):
    return "".join(
        f"ID   {name}_HUMAN   Reviewed;   {len(sequence)} AA.\nAC   {name}; Q1;\n"
        f"DE   RecName: Full=Kinase;\nSQ   SEQUENCE   {len(sequence)} AA;  1 MW;  0 CRC64;\n"
        + "".join(
            f"     {' '.join(wrap_sequence(line, 10))}\n"
            for line in wrap_sequence(sequence, 60)
        )
        + "//\n"
        for name, sequence in records
    )


#: The formats whose entries have a terminator.
TERMINATED_FORMATS = {
    "genpept": make_biopython_writer("genbank"),
    "pir": make_biopython_writer("pir"),
    "uniprot": format_uniprot,
}
WRITERS = {"fasta": format_fasta, **TERMINATED_FORMATS}


@pytest.mark.parametrize("dialect", WRITERS)
@given(records=batches, line_end=st.sampled_from(["\n", "\r\n", "\r"]))
def test_every_format_round_trips(read_content, dialect, records, line_end):
    text = WRITERS[dialect](records).replace("\n", line_end)
    assert get_records(read_content("x.txt", text)) == records


@pytest.mark.parametrize("dialect", TERMINATED_FORMATS)
@given(records=batches, fraction=st.floats(0, 1))
def test_truncated_entry_is_never_read_partially(
    read_content, dialect, records, fraction
):
    text = TERMINATED_FORMATS[dialect](records)
    header_end = text.index("\n")
    cut = header_end + int(fraction * (len(text) - header_end))
    results = read_content("x.txt", text[:cut])
    complete = [item for item in results if not isinstance(item, InputError)]
    assert results
    assert get_records(complete) == records[: len(complete)]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
@given(records=batches, fraction=st.floats(0.2, 0.99))
def test_truncated_compressed_file_is_rejected(read_error, compress, records, fraction):
    compressed = compress(format_fasta(records).encode())
    assert "cut short" in read_error(
        "x.fa", compressed[: int(fraction * len(compressed))]
    )


@pytest.mark.parametrize("extension", [".gz", ".bz2", ".xz", ".zst"])
def test_compressed_files_start_no_process(tmp_path, monkeypatch, extension):
    with xopen(tmp_path / f"x.fa{extension}", "w", threads=0) as file:
        file.write(SEQUENCE_A)
    monkeypatch.setattr("subprocess.Popen", None)
    assert get_records(
        InputReader(ReaderOptions()).read_file(tmp_path / f"x.fa{extension}")
    ) == [("x", SEQUENCE_A)]


@pytest.mark.parametrize("stop", ["*", ".", "-", "**"])
def test_trailing_stop_does_not_imply_an_alignment(read_content, stop):
    text = f">a\n{SEQUENCE_A}{stop}\n>b\n{SEQUENCE_B}{stop}\n"
    assert get_records(read_content("x.fa", text)) == [
        ("a", SEQUENCE_A),
        ("b", SEQUENCE_B),
    ]


@pytest.mark.parametrize("stop", ["*", "."])
@pytest.mark.parametrize("other", ["", f">b\n{SEQUENCE_B}\n"])
def test_internal_stop_keeps_its_position(read_content, stop, other):
    targets = read_content("x.fa", f">a\n{SEQUENCE_A}{stop}{SEQUENCE_B}\n{other}")
    assert targets[0].sequence == f"{SEQUENCE_A}X{SEQUENCE_B}"
    assert len(targets) == 1 + bool(other)


@pytest.mark.parametrize(
    "row", [f"{SEQUENCE_B[:-1]}-", f"{SEQUENCE_B[:9]}.{SEQUENCE_B[10:]}"]
)
def test_characters_that_pad_rows_to_equal_width_are_gaps(read_content, row):
    text = f">a\n{SEQUENCE_A}\n>b\n{row}\n"
    (target,) = read_content("x.fa", text)
    assert len(target.alignment.tokens) == 2
    batch = read_content("x.fa", text, fasta_as=FastaType.SEQUENCES)
    assert len(batch[1].sequence) == len(SEQUENCE_B) - 1


@given(
    sequence=proteins,
    separator=st.sampled_from(["", " ", "-"]),
    case=st.sampled_from([str, str.upper, str.lower]),
    header=st.sampled_from(["", ">x\n"]),
)
def test_three_letter_codes_are_translated(
    read_content, sequence, separator, case, header
):
    codes = [separator.join(map(seq3, line)) for line in wrap_sequence(sequence, 16)]
    text = header + case("\n".join(codes))
    assert get_records(read_content("x.fa", text)) == [("x", sequence)]


def test_three_letter_codes_are_neither_gaps_nor_guessed(read_content, read_error):
    text = ">a\nMet-Lys-Val-Ter\n>b\nGly-Trp-Phe\n"
    assert get_records(read_content("x.fa", text)) == [("a", "MKV"), ("b", "GWF")]
    assert read_content("x.fa", ">a\nALAALAALA")[0].sequence == "ALAALAALA"
    assert "code 4, 'Nle'" in read_error("x.fa", ">a\nMet-Lys-Val-Nle-Gly-Trp")


@given(
    sequence=proteins, width=st.sampled_from([50, 60, 70, 80]), lines=st.integers(2, 5)
)
def test_wrapped_sequence_may_fill_its_last_line(read_content, sequence, width, lines):
    complete = (sequence + make_random_sequence(400))[: width * lines]
    for stop in ("", "*"):
        (target,) = read_content(
            "x.txt", "\n".join(wrap_sequence(complete, width)) + stop
        )
        assert (target.sequence, target.alignment) == (complete, None)


def test_similar_rows_without_headers_are_an_alignment(read_content):
    (target,) = read_content(
        "x.txt",
        f"{SEQUENCE_A}{SEQUENCE_B}\n{SEQUENCE_A}{SEQUENCE_A}\n{SEQUENCE_B}{SEQUENCE_B}\n",
    )
    assert (target.sequence, len(target.alignment.tokens)) == (
        SEQUENCE_A + SEQUENCE_B,
        3,
    )


@pytest.mark.parametrize(
    "text",
    [
        f"{SEQUENCE_A[:9]}\n{SEQUENCE_B[:9]}\n{SEQUENCE_A[9:18]}",
        f"{SEQUENCE_A}\n{SEQUENCE_B}{SEQUENCE_B}",
        f"{SEQUENCE_A}KKK\n{SEQUENCE_B}",
        f"Kinase\n{SEQUENCE_A}",
    ],
)
def test_list_without_headers_is_rejected(read_error, text):
    assert "no '>' line" in read_error("x.txt", text)


@pytest.mark.parametrize(
    "text",
    [
        f">P1;x\nTHIOREDOXIN - ESCHERICHIA COLI\n{SEQUENCE_A}*\nC;Species: E. coli\n",
        f"C; for MODELLER\n>P1;x\nsequence:x:::::::0.00: 0.00\n{SEQUENCE_A}*\n",
        f">P1;x\n\n{SEQUENCE_A}\n*\n",
        f">P1;x\n{SEQUENCE_A}\n",
        f"ORIGIN\n        1 {' '.join(wrap_sequence(SEQUENCE_A.lower(), 10))}\n//\n",
        f"        10         20         30\n{' '.join(wrap_sequence(SEQUENCE_A, 10))}\n",
        f">x\n{' '.join(wrap_sequence(SEQUENCE_A, 7))}\n",
        f">x\n{' '.join(SEQUENCE_A.lower())}\n",
    ],
)
def test_titles_and_spaces_are_not_residues(read_content, text):
    assert get_records(read_content("x.txt", text)) == [("x", SEQUENCE_A)]


@pytest.mark.parametrize(
    "text", [f">x\nHOMO SAPIENS\n{SEQUENCE_A}", f"HUMAN {SEQUENCE_A}"]
)
def test_upper_case_words_are_rejected(read_error, text):
    assert "has words among its residues" in read_error("x.fa", text)


@pytest.mark.parametrize(
    "text",
    [
        f">x\n{DNA}{'X' * 40}{DNA}",
        f">x\n{DNA.lower()}{'N' * 400}{DNA}",
        f">x\n{DNA}RYK{DNA}".replace("T", "U"),
        f">x\n{DNA}---{DNA}\n>y\n{DNA}AAA{DNA}",
        f"LOCUS       X   30 bp    DNA     linear\nORIGIN\n        1 {DNA}\n//\n",
        f"ID   X1; SV 1; linear; mRNA; STD; PLN; 30 BP.\nSQ   Sequence\n     {DNA}\n//\n",
    ],
)
def test_nucleic_acids_are_rejected(read_error, text):
    assert "DNA or RNA" in read_error("x.txt", text)


@pytest.mark.parametrize("repeat", ["GAGAGS", "GPP", "NNNNDNNNKNNT", "TTTPTTA"])
def test_repetitive_proteins_are_not_dna(read_content, repeat):
    assert read_content("x.fa", f">x\n{repeat * 20}")[0].sequence == repeat * 20


@pytest.mark.parametrize("name", ["x.fa", "x.a3m"])
def test_text_before_the_first_header_is_rejected(read_error, name):
    assert "'Kinases' precedes" in read_error(
        name, f"Kinases\n>a\n{SEQUENCE_A}\n>b\n{SEQUENCE_B}"
    )


def test_target_count_is_the_number_of_entries(tmp_path):
    (tmp_path / "x.gp").write_text(
        TERMINATED_FORMATS["genpept"]([("a", SEQUENCE_A), ("b", SEQUENCE_B)])
    )
    assert count_file_targets(tmp_path / "x.gp", ReaderOptions()) == 2


@pytest.mark.parametrize(
    ("text", "expected_id"),
    [
        (
            f">protein|name=a\n{SEQUENCE_A}\n>glycan|name=b\nNAG(4-1 NAG)\n>ligand|name=c\nCCN\n>dna|d\nACGT\n",
            "protein|name=a",
        ),
        (
            f">ligand|c\n[O-]C(=O)C.[Na+]\n>protein|a\n{SEQUENCE_A.replace('S', '(SEP)')}\n",
            "protein|a",
        ),
        (
            f">A|protein|empty\n{SEQUENCE_A}\n>B|ccd\nATP\n>C|smiles\nN[C@@H](C)C(=O)[O-]\n>D|rna\nGCAU\n",
            "A|protein|empty",
        ),
    ],
)
def test_predictor_fasta_gives_only_its_proteins(
    read_content, reader_log, text, expected_id
):
    assert get_records(read_content("x.fasta", text)) == [(expected_id, SEQUENCE_A)]
    assert "skipped records that are not proteins" in reader_log.text


def test_predictor_fasta_without_a_protein_is_rejected(read_error):
    assert "no protein record, only 1 ccd" in read_error("x.fasta", ">B|ccd\nATP\n")


def test_protein_with_dna_in_its_header_is_read(read_content):
    assert (
        read_content("x.fasta", f">polA|DNA|polymerase\n{SEQUENCE_A}\n")[0].sequence
        == SEQUENCE_A
    )
