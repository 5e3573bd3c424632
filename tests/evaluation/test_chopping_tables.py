"""Tables of Chainsaw, Merizo and TED, as predictions and as the reference."""

import hashlib

import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

from respre_domain import Domains, InputError, evaluate
from respre_domain.evaluation.chopping_tables import ChoppingRow
from respre_domain.formats.readers.structure import read_structure

SEQUENCES = {"AF-P1-F1-model_v4": "K" * 200, "AF-P2-F1-model_v4": "E" * 50}
FIRST, SECOND = SEQUENCES
CHOPPING = "3-40_120-200,41-110"


def compute_md5(sequence):
    return hashlib.md5(sequence.encode()).hexdigest()


MD5, SECOND_MD5 = map(compute_md5, SEQUENCES.values())
MERIZO_HEADER = "input nres nres_dom nres_ndr ndom pIoU runtime result"
MERIZO_ROWS = f"""{FIRST}.pdb 200 189 11 2 0.98 1.9 3-40_120-199_200,41-110
{SECOND}.pdb 50 0 50 0 0.00 0.4"""
#: With spaces for tabs.
TABLES = {
    "chainsaw": f"""chain_id sequence_md5 nres ndom chopping confidence time_sec
{FIRST} {MD5} 200 2 {CHOPPING} 0.83 1.2
{SECOND} {SECOND_MD5} 50 0 NULL NULL 0.3""",
    "merizo": MERIZO_ROWS,
    "merizo_with_header": f"{MERIZO_HEADER}\n{MERIZO_ROWS}",
    "merizo_from_a_spreadsheet": f"{MERIZO_HEADER}\n{MERIZO_ROWS}".replace(" ", ";"),
    "ted_pipeline": f"""{FIRST} {MD5} 200 2 {CHOPPING} 0.8
{SECOND} {SECOND_MD5} 50 0 NO_SS 0.1""",
    "ted_consensus": f"""{FIRST} {MD5} 200 1 1 1 41-110 3-42_120-200 3-119
{SECOND} {SECOND_MD5} 50 0 0 1 na na 1-50""",
    "ted_summary": f"""{FIRST}_TED01 {"a" * 32} high 3-40_120-200 119 2 94.2
{FIRST}_TED02 {"b" * 32} medium 41-110 70 1 88.0
{SECOND}_TED01 {"c" * 32} low 1-50 50 1 50.0""",
    "ted_list": f"""{FIRST}_TED01 3-40_120-200 high
{FIRST}_TED02 41-110 medium
{SECOND}_TED01 1-50 low""",
    "ted_with_header": f"""ted_id consensus_level chopping
{FIRST}_TED01 high 3-40_120-200
{FIRST}_TED02 medium 41-110
{SECOND}_TED01 low 1-50""",
}


def write_table(path, text):
    path.write_text(text.replace(" ", "\t") + "\n")
    return path


def get_choppings(predictions, reference):
    rows = evaluate(predictions, reference, per_chain=True)
    return [(row.true, row.predicted) for row in rows]


@pytest.fixture
def manifest(tmp_path):
    rows = f"{FIRST} {SEQUENCES[FIRST]} 1-200\n{SECOND} {SEQUENCES[SECOND]} 1-50"
    return write_table(tmp_path / "manifest.tsv", f"id sequence chopping\n{rows}")


@pytest.mark.parametrize("name", TABLES)
def test_each_format_is_read_as_predictions_and_as_the_reference(name, manifest):
    table = write_table(manifest.with_name("table.txt"), TABLES[name])
    assert get_choppings(table, manifest) == [("1-200", CHOPPING), ("1-50", "NULL")]
    assert get_choppings(manifest, table) == [(CHOPPING, "1-200"), ("NULL", "1-50")]


def test_two_tools_are_compared_on_a_third(tmp_path):
    chainsaw, merizo, ted = (
        write_table(tmp_path / name, TABLES[name].replace(old, "41-100"))
        for name, old in [("chainsaw", "41-110"), ("merizo", "?"), ("ted_list", "?")]
    )
    rows = {row.metric: row for row in evaluate(chainsaw, ted, against=merizo)}
    assert rows["ndo"].difference == pytest.approx(
        (2 * 179 - (189 + 179) / 2) / 189 - 1
    )


def test_an_input_on_which_merizo_failed_is_unanswered(manifest):
    table = write_table(manifest.with_name("merizo.txt"), MERIZO_ROWS.split("\n")[0])
    table.write_text(f"{table.read_text()}{SECOND}.pdb\tSegmentation failed.\n")
    assert get_choppings(table, manifest)[1] == ("1-50", "")


def test_a_chain_under_another_id_is_matched_by_its_md5(manifest):
    table = manifest.with_name("chainsaw.tsv")
    write_table(table, TABLES["chainsaw"].replace(FIRST, "renamed"))
    assert get_choppings(table, manifest)[0] == ("1-200", CHOPPING)


@pytest.mark.parametrize(
    "row_template",
    ["x.pdb 108 108 0 2 0.9 1.0 {chopping}", "x {md5} 108 2 {chopping} 0.9"],
)
def test_author_numbers_are_mapped_through_the_structure(tmp_path, row_template):
    path = TRAINING_EXAMPLES / "1yeb.pdb"
    ((sequence, structure),) = read_structure(path)
    chopping = Domains.from_cuts(108, [50]).chopping(structure.numbering)
    assert chopping != "1-50,51-108"
    row = row_template.format(md5=compute_md5(sequence), chopping=chopping)
    table = write_table(tmp_path / "table.txt", row)
    manifest = tmp_path / "manifest.tsv"
    manifest.write_text(
        f"id\tsequence\tchopping\tstructure\nx\t{sequence}\t1-108\t{path}"
    )
    assert get_choppings(table, manifest) == [("1-108", "1-50,51-108")]


def test_tables_in_author_numbering_are_compared_without_a_structure(tmp_path):
    first = write_table(tmp_path / "a", "x.pdb 100 100 0 2 0.9 1.0 -4-45A,45B-95")
    second = write_table(tmp_path / "b", "x.pdb 100 90 10 1 0.9 1.0 1-90")
    assert get_choppings(first, second) == [("6-95", "1-50,51-100")]


@pytest.mark.parametrize(
    ("text", "is_reference", "message"),
    [
        (TABLES["chainsaw"].replace(MD5, "0" * 32), False, "another sequence"),
        (MERIZO_ROWS.replace(".pdb 200", ".pdb 190"), False, "another sequence"),
        (f"{MERIZO_ROWS}\nTraceback", False, "'Traceback' is not a row"),
        (f"{MERIZO_ROWS}\n{MERIZO_ROWS}".replace("41-", "42-", 1), False, "two chop"),
        (MERIZO_ROWS.replace("50 0 0.00", "50 1 0.00"), False, "is not a row"),
        (f"{FIRST}_TED01 1-999999999 high", True, "limit of 50,000"),
    ],
)
def test_an_invalid_table_is_rejected(manifest, text, is_reference, message):
    paths = write_table(manifest.with_name("table.txt"), text), manifest
    with pytest.raises(InputError, match=message):
        evaluate(*(reversed(paths) if is_reference else paths))


@given(st.lists(st.integers(-1, 4), min_size=1, max_size=40), st.integers(-50, 50))
def test_an_external_chopping_round_trips_in_any_numbering(labels, offset):
    domains = Domains.from_labels(np.array(labels))
    numbering = [str(offset + index) for index in range(len(labels))]
    row = ChoppingRow(domains.chopping(numbering), is_external=True)
    assert row.parse_domains(len(labels), numbering) == domains
