"""Each alignment format, complete and truncated, and the choice of the query."""

import io

import numpy as np
import pytest
from Bio import AlignIO
from Bio.Align import MultipleSeqAlignment
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from helpers import make_random_sequence
from hypothesis import given
from hypothesis import strategies as st

from respre_domain import InputError
from respre_domain.formats.fasta import wrap_sequence

QUERY, ROW_A, ROW_B = "MKVLSAGHEWRT", "MRVL-AGHDWRS", "--ILSAGYEWK-"


@st.composite
def draw_alignment(draw):
    """Distinct rows with gaps, under a query that has none."""
    width, seed = draw(st.integers(20, 140)), draw(st.integers(0, 999))
    rows = [
        make_random_sequence(width, seed + row)
        for row in range(draw(st.integers(2, 5)))
    ]
    rng = np.random.default_rng(seed)
    gap_starts = rng.integers(1, width - 3, len(rows))
    gapped = [
        f"{row[:index]}--{row[index + 2 :]}"
        for row, index in zip(rows, gap_starts, strict=True)
    ]
    return [rows[0], *gapped[1:]]


def make_biopython_writer(dialect):
    def format_rows(rows):
        annotations = {"molecule_type": "protein"}
        records = [
            SeqRecord(Seq(row), f"row{index}", annotations=annotations)
            for index, row in enumerate(rows)
        ]
        text = io.StringIO()
        AlignIO.write(MultipleSeqAlignment(records), text, dialect)
        return text.getvalue()

    return format_rows


def format_blocks(rows, block_width):
    segments = zip(*(wrap_sequence(row, 50) for row in rows), strict=True)
    return "\n".join(
        "".join(
            f"row{index}  {' '.join(wrap_sequence(segment, block_width))}\n"
            for index, segment in enumerate(block)
        )
        for block in segments
    )


def format_stockholm_blocks(rows):
    return f"# STOCKHOLM 1.0\n\n{format_blocks(rows, 50)}//\n"


def format_msf(rows):
    width = len(rows[0])
    names = "".join(
        f" Name: row{index} Len: {width} Check: 0 Weight: 1.00\n"
        for index in range(len(rows))
    )
    body = format_blocks([row.replace("-", ".") for row in rows], 10)
    return f"PileUp\n\n MSF: {width} Type: P Check: 0 ..\n\n{names}\n//\n\n{body}\n"


#: The formats that declare their size or have a terminator.
TERMINATED_FORMATS = {
    "stockholm": make_biopython_writer("stockholm"),
    "stockholm in blocks": format_stockholm_blocks,
    "phylip": make_biopython_writer("phylip"),
    "relaxed phylip": make_biopython_writer("phylip-relaxed"),
    "sequential phylip": make_biopython_writer("phylip-sequential"),
    "msf": format_msf,
}
UNTERMINATED_FORMATS = {
    "fasta": make_biopython_writer("fasta"),
    "pir": make_biopython_writer("pir"),
    "clustal": make_biopython_writer("clustal"),
    "psicov": "\n".join,
}


def get_rows(target):
    return set(target.alignment.rows(target.sequence))


@pytest.mark.parametrize("dialect", TERMINATED_FORMATS | UNTERMINATED_FORMATS)
@given(rows=draw_alignment(), name=st.sampled_from(["x.aln", "x.txt"]))
def test_every_format_round_trips(read_content, dialect, rows, name):
    (target,) = read_content(
        name, (TERMINATED_FORMATS | UNTERMINATED_FORMATS)[dialect](rows)
    )
    assert (target.sequence, get_rows(target)) == (rows[0], set(rows))


@pytest.mark.parametrize("dialect", TERMINATED_FORMATS)
@given(rows=draw_alignment(), fraction=st.floats(0, 1))
def test_truncated_terminated_format_is_rejected(read_error, dialect, rows, fraction):
    text = TERMINATED_FORMATS[dialect](rows).rstrip()
    header_end = text.index("\n")
    read_error(
        "x.aln", text[: header_end + int(fraction * (len(text) - header_end - 1))]
    )


@pytest.mark.parametrize("dialect", UNTERMINATED_FORMATS)
@given(rows=draw_alignment(), fraction=st.floats(0, 1))
def test_truncated_unterminated_format_gives_no_corrupt_row(
    read_content, dialect, rows, fraction
):
    """Truncation between rows or blocks leaves a valid, smaller file."""
    text = UNTERMINATED_FORMATS[dialect](rows)
    cut = text.index(rows[0][:5]) + 5
    (result,) = read_content("x.aln", text[: cut + int(fraction * (len(text) - cut))])
    if not isinstance(result, InputError):
        assert get_rows(result) <= {row[: len(result.sequence)] for row in rows}


@pytest.mark.parametrize(
    "text",
    [
        f">q\n{QUERY}\n>a\n{ROW_A}\n\0>other\n{QUERY[::-1]}\n\0",
        f">q\n{QUERY}\n>a\n{ROW_A}\n>other\n{QUERY}KK\n",
        f"#12\t1\n>101\n{QUERY}\n#12\t1\n>101\n{QUERY[::-1]}\n",
        f"#A3M#\n>q\n{QUERY}\n#A3M#\n>other\n{QUERY[::-1]}\n",
        f"CLUSTAL W\n\nq {QUERY}\na {ROW_A}\n\n" * 2,
        f"# STOCKHOLM 1.0\nq {QUERY}\n" * 2 + "//\n",
    ],
)
def test_concatenated_alignments_are_rejected(read_error, text):
    assert "several alignments" in read_error("x.a3m", text)


@pytest.mark.parametrize(
    ("name", "sequence", "is_query"),
    [
        ("design_consensus", "MKVLSAGYEWRS", True),
        ("Consensus", "MKVLSAGYEWRS", True),
        ("q_consensus", "MKVLSAGYEWRS", False),
        ("family_consensus", "mkVLxAGxeWxx", False),
        ("Consensus", "M+VLSAG+EW++", False),
    ],
)
@pytest.mark.parametrize("template", [">{}\n{}\n", "{} {}\n"])
def test_only_generated_consensus_is_skipped(
    read_content, reader_log, name, sequence, is_query, template
):
    rows = [(name, sequence), ("q", QUERY), ("a", ROW_A)]
    text = "".join(template.format(*row) for row in rows)
    (target,) = read_content("x.aln", text if text[0] == ">" else f"CLUSTAL\n\n{text}")
    assert target.sequence == (sequence if is_query else QUERY)
    assert ("is not taken as the query" in reader_log.text) != is_query


def test_long_header_with_crlf_is_read(read_content):
    text = "# STOCKHOLM 1.0\r\n" + "#=GF CC a \r\n" * 150 + f"q {QUERY}\r\n//\r\n"
    assert read_content("x.sto", text)[0].sequence == QUERY


def test_dropped_columns_are_logged(read_content, reader_log):
    text = f"{ROW_B}\n{QUERY}\n"
    assert read_content("x.aln", text, query="2")[0].sequence == QUERY
    assert not reader_log.text
    assert read_content("x.aln", text)[0].sequence == ROW_B.strip("-")
    assert "3 of 12 columns" in reader_log.text
