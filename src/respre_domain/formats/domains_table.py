"""The rows of `domains.tsv`, whose first seven columns are Chainsaw's."""

from pathlib import Path

from respre_domain.core.errors import InputError
from respre_domain.core.prediction import ChainResult
from respre_domain.formats.spreadsheet import (
    SpreadsheetRow,
    escape_formula,
    format_tsv_line,
    read_table,
)
from respre_domain.formats.text import prefix_errors

COLUMNS = (
    *("chain_id", "sequence_md5", "nres", "ndom", "chopping", "confidence", "time_sec"),
    *("method", "neff", "templates", "flags", "scheme", "not_predicted", "source"),
)
#: The columns that may start like a formula: names, paths and negative residue numbers.
_FREE_TEXT_COLUMNS = ("chain_id", "chopping", "templates", "source")


def make_row(prediction: ChainResult) -> SpreadsheetRow:
    """Return the cells of `prediction` as text, without spreadsheet escapes."""
    cells = prediction.record() | {
        "confidence": f"{prediction.confidence:.3f}" if prediction.calibrated else "",
        "time_sec": f"{prediction.time_sec:.3f}",
        "neff": "" if prediction.neff is None else f"{prediction.neff:.1f}",
    }
    return {name: str(cells[name]) for name in COLUMNS}


def format_row(row: SpreadsheetRow) -> str:
    """Return `row` as a line. A cell that looks like a formula gets an apostrophe."""
    escaped = {name: escape_formula(row[name]) for name in _FREE_TEXT_COLUMNS}
    return format_tsv_line((row | escaped)[name] for name in COLUMNS)


def read_rows(path: Path) -> dict[str, SpreadsheetRow]:
    """Read the rows of the table at `path`, by `chain_id` or `id`.

    A row without an id or a `chopping`, or an id with two choppings, raises
    `InputError`.
    """
    rows: dict[str, SpreadsheetRow] = {}
    with prefix_errors(path):
        for row in read_table(path, ["chopping"]):
            if (name := row.get("chain_id", row.get("id"))) is None:
                raise InputError("has no column chain_id")
            if not (name and row["chopping"]):
                cause = "lacks its id or its chopping, which is NULL for no domain"
                raise InputError(f"the row {name!r} {cause}")
            if rows.setdefault(name, row)["chopping"] != row["chopping"]:
                raise InputError(f"gives two choppings for {name}")
    return rows
