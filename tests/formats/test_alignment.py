"""Equivalent alignment files, invalid ones, and subsampling."""

import gzip
import tracemalloc

import numpy as np
import pytest
from helpers import make_random_tokens
from hypothesis import given
from hypothesis import strategies as st

from respre_domain import InputError
from respre_domain.core.options import ReaderOptions
from respre_domain.core.target import Alignment
from respre_domain.formats.fasta import SequenceRecord, format_fasta
from respre_domain.formats.readers.alignment import read_alignment, subsample_rows
from respre_domain.formats.readers.inputs import (
    InputReader,
)

QUERY, ROW_A, ROW_B = "MKVLXAGHEWRT", "MRVL-AGHDWRS", "--ILSAGYEWK-"
EQUIVALENT_FILES = {
    "plain.a3m": f">q\n{QUERY}\n>a\n{ROW_A}\n>b\n{ROW_B}\n",
    "insertions.a3m": f">q\n{QUERY}\n>a\nMRVLkk-AGHDWRSpp\n>b\naa{ROW_B}\n",
    "colabfold.a3m": f"#12\t1\n>101\n{QUERY}\n>a\t55\t0.3\n{ROW_A}\n\0>101\n{QUERY}\n>b\n{ROW_B}\n\0",
    "hhsuite.a3m": f"#A3M#\n>ss_pred\nCCHHHHHHEECC\n>ss_conf\n987654321012\n>q_consensus\nxxvlxagxxwxx\n>q\n{QUERY}\n>a\n{ROW_A}\n>b\n{ROW_B}\n",
    "wrapped.FASTA": f"\n>q\nMKVLXA\nGHEWRT\n\n>q\nMRVL-A  \nGHDWRS\n>q\n{ROW_B}",
    "gapped.fa": ">q\nMKVL--XAGHEWRT\n>a\nMRVLKK-AGHDWRS\n>b\n--IL--SAGYEWK-\n",
    "mafft.fasta": ">q\nmkvl--xaghewrt\n>a\nmrvlkk-aghdwrs\n>b\n--il--sagyewk-\n",
    "masked.afa": ">q\nmkvLXAGHEWRT\n>a\nmrvL-AGHDWRS\n>b\n--ilsaGYEWK-\n",
    "jalview.sto": f"# STOCKHOLM 1.0\nss_pred CCHHHHHHEECC\nq {QUERY}\na {ROW_A}\nb {ROW_B}\n//\n",
    "joined.a3m": f">q\n{QUERY}\n\ufeff>a\n{ROW_A}\n>b\n{ROW_B}\n",
    "dots.afa": ">q\nMKVL..XAGHEWRT\n>a\nMRVLKK.AGHDWRS\n>b\n..IL..SAGYEWK.\n",
    "hmmer.a2m": ">q\nMKVL..XAGHEWRT\n>a\nMRVLkk-AGHDWRS\n>b\n--IL..SAGYEWK-\n",
    "odd-letters.a3m": f">q\n{QUERY}*\n>a\nMRVLUAGHDWRS\n>b\nBZILSAGYEWK*\n>c\nMRVLOAGHDWRS*\n>d\n------------\n",
    "psicov.aln": f"{QUERY}\n{ROW_B}\n{ROW_A}\n",
    "boltz.csv": f"key,sequence\n-1,{QUERY}\n9606,MRVLkk-AGHDWRS\n-1,{ROW_B}\n",
    "jalview.msf": "!!AA_MULTIPLE_ALIGNMENT 1.0\n\n   MSF: 12   Type: P    Check:  1   ..\n\n"
    + "".join(
        f"  Name: {name}/1-12  Len: 12  Check:4821  Weight: 1.00\n" for name in "qab"
    )
    + "\n//\n\n   1   12\nq/1-12 MKVLXAGHEW RT\na/1-12 MRVL.AGHDW RS\nb/1-12 ~~ILSAGYEW K~\n",
    "rows.txt": f"{QUERY}\n{ROW_A}\n{ROW_B}\n",
    "hmmer.sto": "# STOCKHOLM 1.0\n#=GS q DE x\n\nq MKVL..X\na MRVLkk-\n#=GR a PP 9999999\na --IL..S\n#=GC RF xxxx..x\n\n"
    "q AGHEWRT\na AGHDWRS\na AGYEWK-\n//\n",
    "clustal.aln": "CLUSTAL W (1.83)\n\n\nq   MKVL--X 5\na   MRVLKK- 6\nb   --IL--S 3\n      :*   \n\n"
    "q   AGHEWRT 12\na   AGHDWRS 13\nb   AGYEWK- 9\n    **::*: \n",
}
ENCODERS = {
    "": str.encode,
    ".GZ": lambda text: gzip.compress(text.encode()),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_alignment(tmp_path, name, encoder):
    path = tmp_path / (name + encoder if encoder.startswith(".") else name)
    path.write_bytes(ENCODERS[encoder](EQUIVALENT_FILES[name]))
    (target,) = InputReader(ReaderOptions()).read_file(path)
    assert (target.id, target.sequence) == (name.split(".")[0], QUERY)
    first, *others = target.alignment.rows(QUERY)
    assert (first, sorted(others)) == (QUERY, sorted([ROW_A, ROW_B]))
    (tmp_path / "clean.a3m").write_text(EQUIVALENT_FILES["plain.a3m"])
    assert np.array_equal(
        target.alignment.tokens, read_alignment(tmp_path / "clean.a3m")[1].tokens
    )


@pytest.mark.parametrize(
    ("name", "query"),
    [("gapped.fa", "a"), ("gapped.fa", "2"), ("clustal.aln", "a"), ("hmmer.a2m", "a")],
)
def test_query_option_selects_a_row(tmp_path, name, query):
    (tmp_path / name).write_text(EQUIVALENT_FILES[name])
    sequence, alignment = read_alignment(tmp_path / name, query)
    assert set(alignment.rows(sequence)) == {
        "MRVLKKAGHDWRS",
        "MKVL--AGHEWRT",
        "--IL--AGYEWK-",
    }


def test_query_insertions_are_kept(tmp_path):
    (tmp_path / "a.a3m").write_text(EQUIVALENT_FILES["insertions.a3m"])
    sequence, alignment = read_alignment(tmp_path / "a.a3m", "a")
    assert sequence == "MRVLKKAGHDWRSPP"
    assert "MKVL--AGHEWRT--" in alignment.rows(sequence)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            f">q\n{QUERY}\n>short\nMKV\n",
            r"ragged.*row 2 \(short\) has 3 columns where the query has 12",
        ),
        (f"# STOCKHOLM 1.0\nq {QUERY}\nshort MKV\n//\n", r"row 2 \(short\): ragged"),
        (f">101\n{QUERY}\n\0>102\n{ROW_B}\n", "several alignments"),
        (f"# STOCKHOLM 1.0\nq {QUERY}\n//\n" * 2, "several alignments"),
        ("# STOCKHOLM 1.0\nq MKV\nb MRV\n\nb LAA\nq LSA\n//\n", "same order"),
        (f"human  {QUERY}\nmouse  {ROW_A}\n", "has words among its residues"),
        (f"2 12\nq {QUERY}\n", "PHYLIP"),
        ("\n \n", "is empty"),
        (">q\n", "no residues"),
        (">q\nACGTACGTTTGACCAGT\n>r\nACGTACG-TTGACCAGT\n", "DNA"),
        (f"#6,6\t1,1\n>101\t102\n{QUERY}\n", "complex"),
        (">q\nMKVLAA:GHEWRT\n", "complex"),
        (f">q\n{QUERY}\n>r\nMKVL?AGHEWRT\n", r"row 2 \(r\): '\?' at position 5"),
        (">q\n" + "MKV" * 1400, "limit for a contact map is 4,000"),
    ],
)
def test_errors_name_file_record_and_cause(tmp_path, text, cause):
    (tmp_path / "bad.a3m").write_text(text)
    (error,) = InputReader(ReaderOptions()).read_file(tmp_path / "bad.a3m")
    with pytest.raises(InputError, match=rf"bad\.a3m: .*{cause}"):
        raise error


@given(st.integers(1, 80), st.integers(1, 30), st.integers(0, 99))
def test_subsampling_ignores_order_and_duplicates(count, depth, seed):
    tokens = make_random_tokens(count, 8, seed)
    shuffled = np.random.default_rng(seed).permutation(np.concatenate([tokens, tokens]))
    sample = subsample_rows(tokens[0], tokens, depth).tokens
    assert np.array_equal(sample, subsample_rows(tokens[0], shuffled, depth).tokens)
    assert np.array_equal(sample[0], tokens[0])
    distinct = len(np.unique(tokens, axis=0))
    assert len(sample) == len(np.unique(sample, axis=0)) == min(depth, distinct)


@given(st.integers(1, 12), st.integers(1, 40), st.integers(1, 50), st.integers(0, 99))
def test_a3m_round_trips_with_any_insertions_and_wrapping(
    tmp_path, depth, length, width, seed
):
    rng, tokens = np.random.default_rng(seed), make_random_tokens(depth, length, seed)
    tokens[0] = 11
    query, *rows = Alignment(tokens).rows("K" * length)
    inserted = [
        "".join(letter + "ag" * (rng.random() < 0.2) for letter in row) for row in rows
    ]
    records = [SequenceRecord("x", row) for row in (query, *inserted)]
    (tmp_path / "a.a3m").write_text(format_fasta(records, width))
    _, alignment = read_alignment(tmp_path / "a.a3m")
    assert np.array_equal(alignment.tokens, subsample_rows(tokens[0], tokens).tokens)


@given(
    st.text(">#\n\n\t AKkv-.*/:0\0STOCKHLM", max_size=60),
    st.sampled_from(["", "# STOCKHOLM 1.0\n", "CLUSTAL\n", ">q\n"]),
    st.sampled_from(["a.a3m", "a.fasta", "a.rr", "a.pdb", "a.npy"]),
)
def test_random_text_gives_a_target_or_an_input_error(
    tmp_path, random_text, start, name
):
    (tmp_path / name).write_text(start + random_text)
    for item in InputReader(ReaderOptions()).read_file(tmp_path / name):
        if isinstance(item, InputError):
            assert name in str(item)
        else:
            assert item.sequence.isupper()


def test_memory_does_not_grow_with_depth(tmp_path):
    peaks = []
    for depth in (7_000, 15_000):
        (tmp_path / "a.aln").write_text(
            "\n".join(Alignment(make_random_tokens(depth, 60)).rows("K" * 60))
        )
        tracemalloc.start()
        assert len(read_alignment(tmp_path / "a.aln")[1].tokens) == 3072
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
