"""Manifests, tables of predictions and CATH's files."""

import csv
import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES, make_random_sequence
from hypothesis import given
from hypothesis import strategies as st

from respre_domain import Domains, InputError
from respre_domain.core.options import Column, ReaderOptions
from respre_domain.formats.domains_table import COLUMNS, format_row, read_rows
from respre_domain.formats.manifest import ManifestRow, format_manifest, read_manifest
from respre_domain.formats.readers.cath import read_cath
from respre_domain.formats.readers.inputs import (
    InputReader,
    count_file_targets,
    list_referenced_files,
)
from respre_domain.formats.spreadsheet import (
    escape_formula,
    format_tsv_line,
    read_table,
)
from respre_domain.formats.text import MemoryFile

SEQUENCE_A, SEQUENCE_B = make_random_sequence(30), make_random_sequence(30, seed=1)

ids = st.text("ab=+-@'\"#,; é", min_size=1, max_size=6).map(str.strip).filter(bool)
choppings = st.sampled_from(["NULL", "1-30", "1-9_21-30,10-20"])
domains = st.none() | choppings.map(lambda chopping: Domains.parse(chopping, 30))
manifest_rows = st.builds(
    ManifestRow,
    id=ids,
    sequence=st.sampled_from([SEQUENCE_A, SEQUENCE_B]),
    msa=st.none() | st.just(Path("/data/a b.a3m")),
    domains=domains,
    ted=domains,
    scheme=st.sampled_from(["", "cath", "scop"]),
    cluster=ids,
)
manifests = st.lists(
    manifest_rows, min_size=1, max_size=4, unique_by=lambda row: row.id
)


@pytest.fixture
def read_manifest_text(tmp_path):
    def read_rows_from_text(text):
        (tmp_path / "m.tsv").write_text(text)
        return read_manifest(tmp_path / "m.tsv")

    return read_rows_from_text


@given(
    rows=manifests,
    delimiter=st.sampled_from("\t,;"),
    title=st.sampled_from(["", "Sequence, version 2\n\n", "sep=;\n", "# notes\n"]),
)
def test_manifest_round_trips_through_a_spreadsheet(
    read_manifest_text, rows, delimiter, title
):
    saved = io.StringIO()
    writer = csv.writer(saved, delimiter=delimiter)
    for cells in csv.reader(io.StringIO(format_manifest(rows)), delimiter="\t"):
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
        writer.writerows([cells, [""] * len(cells)])
    assert read_manifest_text(title + saved.getvalue()) == rows


@given(rows=manifests, fraction=st.floats(0, 1))
def test_truncated_manifest_keeps_complete_rows_or_is_rejected(
    read_manifest_text, rows, fraction
):
    text = format_manifest(rows)
    truncated = text[: int(fraction * len(text))]
    complete_row_count = max(truncated.count("\n") - 1, 0)
    try:
        assert (
            read_manifest_text(truncated)[:complete_row_count]
            == rows[:complete_row_count]
        )
    except InputError as error:
        assert "m.tsv" in str(error)


@pytest.mark.parametrize(
    ("cell", "unseen"),
    [(cell, True) for cell in ("1", "yes", "Y", "TRUE", "1.0")]
    + [(cell, False) for cell in ("0", "No", "false", "", "NA")],
)
def test_unseen_column_is_parsed(read_manifest_text, cell, unseen):
    assert (
        read_manifest_text(f"id\tsequence\tunseen\na\t{SEQUENCE_A}\t{cell}")[0].unseen
        is unseen
    )


def test_null_means_no_domain_and_ecod_maps_to_scop(read_manifest_text):
    text = f"id,sequence,chopping,scheme,cluster\na,{SEQUENCE_A},NULL,ECOD,NA\nb,{SEQUENCE_B},NA,,NA\n"
    none, unknown = read_manifest_text(text)
    assert (none.domains, none.scheme) == (Domains(30, ()), "scop")
    assert unknown.domains is None
    assert none.cluster != unknown.cluster


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"id\tsequence\tunseen\na\t{SEQUENCE_A}\tmaybe", "unseen is 'maybe'"),
        (
            f"id,sequence,chopping,scheme\na,{SEQUENCE_A},1-10,11-30",
            "in quotation marks",
        ),
        (f"id,sequence,chopping,ted\na,{SEQUENCE_A},1-10,11-30,", "in quotation marks"),
        (f"id\tsequence\tid\na\t{SEQUENCE_A}\tb", "two columns named id"),
        (f"name\tsequence\na\t{SEQUENCE_A}", "no header that names id and sequence"),
        (f"id\tsequence\n\t{SEQUENCE_A}", "has no id"),
        ("id\tsequence\na\tNaN", "has no sequence"),
        ("id\tsequence\n", "has no rows"),
    ],
)
def test_ambiguous_manifest_is_rejected(read_manifest_text, text, cause):
    with pytest.raises(InputError, match=cause):
        read_manifest_text(text)


@given(name=ids, chopping=st.sampled_from(["-5-45,46-103", "1-9", "NULL"]))
def test_result_row_is_escaped_and_round_trips(tmp_path, name, chopping):
    row = dict.fromkeys(COLUMNS, "") | {"chain_id": name, "chopping": chopping}
    line = format_row(row)
    cells = next(csv.reader([line], delimiter="\t"))
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    (tmp_path / "t.tsv").write_text(format_tsv_line(COLUMNS) + line)
    assert read_rows(tmp_path / "t.tsv") == {name: row}


def test_unescaped_negative_chopping_is_read(tmp_path):
    (tmp_path / "t.tsv").write_text("chain_id\tchopping\na\t-5-103\n")
    assert read_rows(tmp_path / "t.tsv")["a"]["chopping"] == "-5-103"


def test_row_without_chopping_is_rejected(tmp_path):
    (tmp_path / "t.csv").write_text("Chain ID,Chopping\na,1-9\nTotal,\n")
    with pytest.raises(InputError, match="'Total' lacks its id or its chopping"):
        read_rows(tmp_path / "t.csv")


@pytest.fixture
def mixed_manifest(tmp_path):
    """Rows whose most informative columns are structure, neighbours, msa and sequence."""
    full = read_manifest(TRAINING_EXAMPLES / "train.tsv")[0]
    np.save(tmp_path / "near.npy", np.array([[0, 7], [9, 2]], np.int16))
    rows = [
        replace(full, id="solved"),
        ManifestRow("near", SEQUENCE_A, neighbours=Path("near.npy")),
        replace(full, id="aligned", structure=None),
        ManifestRow("bare", SEQUENCE_B),
    ]
    (tmp_path / "m.tsv").write_text(format_manifest(rows))
    return tmp_path / "m.tsv"


def test_each_row_is_read_from_its_most_informative_column(mixed_manifest):
    solved, near, aligned, bare = InputReader(ReaderOptions()).read_file(mixed_manifest)
    assert (solved.id, solved.alignment) == ("solved", None)
    assert len(solved.structure.numbering) == len(solved.sequence)
    assert near.neighbours.tolist() == [[0, 7], [2, 9]]
    assert len(aligned.alignment.tokens) > 1
    assert (bare.sequence, bare.has_contact_evidence) == (SEQUENCE_B, False)
    sources = {Path(target.source) for target in (solved, near, aligned, bare)}
    assert sources == {
        mixed_manifest,
        *list_referenced_files(mixed_manifest, ReaderOptions()),
    }


def test_rows_without_the_column_are_skipped_with_one_message(
    mixed_manifest, reader_log
):
    options = ReaderOptions(column=Column.MSA)
    targets = list(InputReader(options).read_file(mixed_manifest))
    assert [target.id for target in targets] == ["solved", "aligned"]
    assert all(target.structure is None for target in targets)
    assert count_file_targets(mixed_manifest, options) == 2
    (message,) = reader_log.messages
    assert "2 of 4 rows, which have no msa" in message


def test_invalid_row_does_not_stop_the_others(tmp_path, read_content):
    np.save(tmp_path / "far.npy", [[0, 30]])
    text = f"id;sequence;neighbours\na;M?V\nb;{SEQUENCE_A};far.npy\nc;{SEQUENCE_A};lost.npy\nd;{SEQUENCE_B}\n"
    invalid, out_of_range, missing, valid = read_content("m.csv", text)
    assert "row 'a': '?'" in str(invalid)
    assert "outside 0 to 29" in str(out_of_range)
    assert "lost.npy: No such file" in str(missing)
    assert valid.id == "d"


@given(
    chopping=st.sampled_from(["1-30", "1-9_21-30,10-20", "3-12,15-28"]),
    template=st.sampled_from(["{}\t{}\n", '"{}","{}"\r\n', "{};{};\n"]),
)
def test_cath_files_round_trip(tmp_path, chopping, template):
    lines = (
        template.format(f"1abcA{number:02}", domain.replace("_", ","))
        for number, domain in enumerate(chopping.split(","), 1)
    )
    (tmp_path / "cath").write_text("# CATH\n" + "".join(lines))
    (tmp_path / "seqres").write_text(
        f">1abc_B x\n{SEQUENCE_B}\n>1abc_A mol:protein\n{SEQUENCE_A}\n"
    )
    (row,) = read_cath([tmp_path / "cath"], [tmp_path / "seqres"])
    assert (row.id, row.sequence, str(row.domains)) == ("1abcA", SEQUENCE_A, chopping)


@given(cut=st.integers(1, 11))
def test_truncated_cath_line_is_rejected(tmp_path, cut):
    (tmp_path / "cath").write_text("1abcA01\t1-9\n" + "1abcA02\t10-30"[:cut])
    with pytest.raises(InputError, match="line 2"):
        list(read_cath([tmp_path / "cath"], []))


def test_extended_pdb_ids_match_cath_names(tmp_path):
    (tmp_path / "cath").write_text("1abcA01\t1-30\n")
    (tmp_path / "seqres").write_text(
        f">pdb_10001abc_A\n{SEQUENCE_B}\n>pdb_00001abc_A mol:protein\n{SEQUENCE_A}\n"
    )
    (row,) = read_cath([tmp_path / "cath"], [tmp_path / "seqres"])
    assert (row.id, row.sequence) == ("1abcA", SEQUENCE_A)


@pytest.mark.parametrize("cell", [" =3+3", "\t@x", "' +1"])
def test_formula_after_white_space_is_escaped_and_round_trips(cell):
    assert escape_formula(cell) == f"'{cell}"
    table = format_tsv_line(["id", "note"]) + format_tsv_line([escape_formula(cell), 1])
    (row,) = read_table(MemoryFile("x.tsv", table.encode()), ["id"])
    assert row["id"] == cell
