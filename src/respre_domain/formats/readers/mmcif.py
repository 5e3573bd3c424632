"""Parsing mmCIF and BinaryCIF files, including ModelCIF's table of pLDDT."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import gemmi
import numpy as np
from gemmi import cif

from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_LENGTH
from respre_domain.formats.readers.atoms import (
    CoordinateModel,
    build_atom_array,
    convert_gemmi_errors,
    find_changes,
    get_entity_sequences,
    parse_header,
)

#: The maximum rows in a BinaryCIF category, which may be run-length encoded.
MAX_BINARY_ROWS = 1_000_000

#: gemmi reads no atoms without these columns, although their values may be null.
_NULLABLE_COLUMNS = ("id", "type_symbol", "label_alt_id", "label_asym_id")
#: One column of each group is required.
_REQUIRED_COLUMNS = (
    ("Cartn_x",),
    ("Cartn_y",),
    ("Cartn_z",),
    ("label_atom_id", "auth_atom_id"),
    ("label_comp_id", "auth_comp_id"),
    ("label_seq_id", "auth_seq_id"),
)
#: The categories that are decoded from BinaryCIF: those that `_build_model` uses.
_BINARY_CATEGORIES = [
    "atom_site",
    "cell",
    "em_3d_reconstruction",
    "entity",
    "entity_poly",
    "entity_poly_seq",
    "entry",
    "exptl",
    "ma_qa_metric",
    "ma_qa_metric_local",
    "refine",
    "struct",
    "ma_target_ref_db_details",
]
#: gemmi's time is quadratic in the residues of a chain, including water. Files larger
#: than this are checked as text first.
_LARGE_FILE_BYTES = 1_000_000
_ATOM_SITE_TAG = re.compile(rb"\n *_atom_site\.(\w+)")
_ALPHA_CARBON = re.compile(rb" CA .*")
_WATER_LINE = re.compile(rb"\n(?:ATOM|HETATM) .* HOH .*")
_ARCHIVE_ATOM_SITE = re.compile(rb"\n# ?\nloop_ ?\n_atom_site\.")
#: Precedes the copy number in a temporary chain id. No mmCIF value contains it.
_COPY_SEPARATOR = "\x1f"


def read_mmcif(text: bytes) -> Iterator[CoordinateModel]:
    """Parse the first model of each data block in `text` that has atoms."""
    _check_terminated(text)
    if len(text) > _LARGE_FILE_BYTES:
        _check_chain_lengths(text)
        if text.count(b" HOH ") > MAX_LENGTH // 2:
            text = _WATER_LINE.sub(b"", text)
    with convert_gemmi_errors("mmCIF"):
        # Concatenated files may repeat a block name, which gemmi's checks reject.
        yield from _build_models(cif.read_string(text, check_level=0))


def read_binary_cif(data: bytes) -> Iterator[CoordinateModel]:
    """Parse the first model of each data block with atoms in the BinaryCIF `data`."""
    try:
        document = _decode_binary_cif(data)
    except InputError:
        raise
    except Exception as error:  # the decoder has no exception type of its own
        cause = " ".join(str(error).split())[:100]
        raise InputError(
            f"is a damaged or cut short BinaryCIF file: {cause}"
        ) from error
    with convert_gemmi_errors("BinaryCIF"):
        yield from _build_models(document)


def _decode_binary_cif(data: bytes) -> cif.Document:
    """Decode into a gemmi document, so that both formats use one code path."""
    from msgspec import msgpack

    document = cif.Document()
    for number, binary_block in enumerate(msgpack.decode(data)["dataBlocks"]):
        block = document.add_new_block(str(number))
        for category in binary_block["categories"]:
            name, row_count = category["name"].lstrip("_"), category["rowCount"]
            if name not in _BINARY_CATEGORIES:
                continue
            if row_count > MAX_BINARY_ROWS:
                raise InputError(
                    f"has {row_count:,} rows in _{name}, past the limit of "
                    f"{MAX_BINARY_ROWS:,}; save only the chains that you need"
                )
            columns = {}
            for column in category["columns"]:
                values = _decode_column(column["data"], row_count)
                if column.get("mask"):
                    pairs = zip(
                        values, _decode_column(column["mask"], row_count), strict=True
                    )
                    values = [None if is_null else value for value, is_null in pairs]
                columns[column["name"]] = values
            block.set_mmcif_category(f"_{name}", columns)
    return document


def _decode_column(encoded: dict[str, Any], row_count: int) -> list[Any]:
    """Decode with the RCSB's library, and stop at `row_count` if runs are too long."""
    from mmcif.io.BinaryCifReader import BinaryCifDecoders

    decoded = BinaryCifDecoders().decode(encoded["data"], encoded["encoding"])
    values = list(islice(decoded, row_count + 1))
    if len(values) != row_count:
        raise ValueError(f"a column does not have the declared {row_count:,} rows")
    return values


def _build_models(document: cif.Document) -> Iterator[CoordinateModel]:
    for block in document:
        if len(table := block.find_mmcif_category("_atom_site.")):
            _add_missing_columns(table)
            yield _build_model(block)


def _check_terminated(text: bytes) -> None:
    """Require the `#` line after the atoms, in a file with the archives' layout."""
    last_line = text[-1000:].rstrip().rpartition(b"\n")[2]
    if (
        last_line.startswith((b"ATOM", b"HETATM"))
        and b"\n_audit_conform." in text
        and _ARCHIVE_ATOM_SITE.search(text)
    ):
        raise InputError("seems cut short: no '#' line closes its table of atoms")


def _check_chain_lengths(text: bytes) -> None:
    """Reject an overlong chain before parsing, if there is one atom per line."""
    if text.count(b" CA ") <= MAX_LENGTH:
        return
    tags = [tag.decode() for tag in _ATOM_SITE_TAG.findall(text)]
    chain_tags = ("label_asym_id", "auth_asym_id", "pdbx_PDB_model_num")
    chain_columns = [tags.index(tag) for tag in chain_tags if tag in tags]
    number_columns = [tags.index(tag) for tag in _REQUIRED_COLUMNS[-1] if tag in tags]
    numbers_by_chain: dict[tuple[bytes, ...], set[tuple[bytes, ...]]] = defaultdict(set)
    for match in _ALPHA_CARBON.finditer(text):
        cells = text[text.rfind(b"\n", 0, match.start()) + 1 : match.end()].split()
        if len(cells) == len(tags):
            numbers = numbers_by_chain[tuple(cells[column] for column in chain_columns)]
            numbers.add(tuple(cells[column] for column in number_columns))
            if len(numbers) > MAX_LENGTH:
                raise InputError(
                    f"has a chain past the limit of {MAX_LENGTH:,} residues"
                )


def _add_missing_columns(table: cif.Table) -> None:
    present = {tag.lower().removeprefix("_atom_site.") for tag in table.tags}
    for group in _REQUIRED_COLUMNS:
        if present.isdisjoint(map(str.lower, group)):
            raise InputError(f"its table of atoms lacks _atom_site.{group[0]}")
    if missing := [name for name in _NULLABLE_COLUMNS if name not in present]:
        table.ensure_loop()
        table.loop.add_columns([f"_atom_site.{name}" for name in missing], ".")


def _build_model(block: cif.Block) -> CoordinateModel:
    structure = gemmi.make_structure_from_block(block)
    if _has_merged_residues(structure):
        _label_chain_copies(block)
        structure = gemmi.make_structure_from_block(block)
    block.find_mmcif_category("_atom_site.").erase()  # frees most of the memory
    del structure[1:]

    sequence_by_entity = _read_entity_sequences(block, structure)
    sequences: dict[str, str] = {}
    chain_ids, labels, atom_counts, chain_indices = [], [], [], []
    for index, chain in enumerate(structure[0]):
        chain_id = chain.name.partition(_COPY_SEPARATOR)[0]
        if sequence := sequence_by_entity.get(chain[0].entity_id):
            sequences.setdefault(chain_id, sequence)
        for residue in chain:
            labels.append((residue.subchain, str(residue.label_seq)))
            atom_counts.append(len(residue))
            # gemmi's flat view rejects long names.
            residue.subchain = residue.entity_id = ""
        chain_ids += [chain_id] * len(chain)
        chain_indices += [index] * len(chain)
        chain.name = ""
    subchains = np.array([subchain for subchain, _ in labels])
    is_new_part = find_changes(np.array(chain_indices)) | find_changes(subchains)
    parts = np.cumsum(is_new_part).repeat(atom_counts)

    metric_ids = _find_plddt_metric_ids(block)
    table_plddt = None
    if plddt_by_label := _read_local_plddt(block, metric_ids):
        values = [plddt_by_label.get(label, np.nan) for label in labels]
        table_plddt = np.array(values, np.float32).repeat(atom_counts)
    return CoordinateModel(
        atoms=build_atom_array(structure, parts),
        chain_ids=np.array(chain_ids, "S").repeat(atom_counts),
        parts=parts,
        cell=structure.cell,
        header=parse_header(
            structure, sequences, _read_uniprot_start(block), bool(metric_ids)
        ),
        table_plddt=table_plddt,
    )


def _has_merged_residues(structure: gemmi.Structure) -> bool:
    """Return whether gemmi merged copies of a chain that have the same id and numbers.

    Then the first amino acid of the chain has a repeated Cα.
    """
    for chain in structure[0]:
        for residue in chain:
            if altlocs := [atom.altloc for atom in residue if atom.name == "CA"]:
                if len(set(altlocs)) < len(altlocs):
                    return True
                break
    return False


def _label_chain_copies(block: cif.Block) -> None:
    """Append a copy number to each chain id. It increases when a residue recurs."""

    def find_column(*names: str) -> cif.Column | None:
        columns = (block.find_values(f"_atom_site.{name}") for name in names)
        return next(filter(None, columns), None)

    chain_column = find_column("auth_asym_id", "label_asym_id")
    assert chain_column is not None
    columns = [
        find_column(*names) or ["."] * len(chain_column)
        for names in (
            ("auth_asym_id", "label_asym_id"),
            ("auth_seq_id", "label_seq_id"),
            ("pdbx_PDB_ins_code",),
            ("auth_atom_id", "label_atom_id"),
            ("label_alt_id",),
        )
    ]
    rows = list(zip(*columns, strict=True))
    copy_number, index = 0, 0
    seen_alpha_carbons: set[tuple[str, ...]] = set()
    for (chain_id, *_), group in groupby(rows, lambda row: row[:3]):
        atoms = list(group)
        alpha_carbons = {atom for atom in atoms if atom[3] == "CA"}
        if not seen_alpha_carbons.isdisjoint(alpha_carbons):
            copy_number += 1
            seen_alpha_carbons.clear()
        seen_alpha_carbons |= alpha_carbons
        label = f"'{cif.as_string(chain_id)}{_COPY_SEPARATOR}{copy_number}'"
        for row_index in range(index, index + len(atoms)):
            chain_column[row_index] = label
        index += len(atoms)


def _read_entity_sequences(
    block: cif.Block, structure: gemmi.Structure
) -> dict[str, str]:
    """Return each entity's sequence from `entity_poly_seq`, or else `entity_poly`."""
    sequences = get_entity_sequences(structure)
    tags = ["entity_id", "pdbx_seq_one_letter_code_can"]
    for row in block.find("_entity_poly.", tags):
        if not sequences.get(row.str(0)):
            sequences[row.str(0)] = re.sub("[^A-Z]", "", row.str(1))
    return sequences


def _read_uniprot_start(block: cif.Block) -> tuple[str, int] | None:
    tags = ["db_accession", "seq_db_align_begin"]
    for row in block.find("_ma_target_ref_db_details.", tags):
        if row.str(1).isdecimal():
            return row.str(0), int(row.str(1))
    return None


def _find_plddt_metric_ids(block: cif.Block) -> set[str]:
    """Return the ids of ModelCIF's quality metrics whose type or name is pLDDT."""
    metrics = block.find("_ma_qa_metric.", ["id", "?type", "?name"])
    return {
        row[0]
        for row in metrics
        if any(row.has(column) and "plddt" in row[column].lower() for column in (1, 2))
    }


def _read_local_plddt(
    block: cif.Block, metric_ids: set[str]
) -> dict[tuple[str, str], float]:
    """Return the first model's pLDDT by `label_asym_id` and `label_seq_id`."""
    names = ("metric_id", "label_asym_id", "label_seq_id", "metric_value")
    columns = [block.find_values(f"_ma_qa_metric_local.{name}") for name in names]
    values: dict[tuple[str, str], float] = {}
    for metric_id, subchain, position, value in zip(*columns, strict=False):
        if metric_id in metric_ids:
            values.setdefault((cif.as_string(subchain), position), cif.as_number(value))
    return values
