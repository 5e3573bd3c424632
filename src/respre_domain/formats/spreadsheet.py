"""Reading and writing delimited tables, including those saved from a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from respre_domain.core.errors import InputError
from respre_domain.formats.text import InputFile, read_lines
from respre_domain.formats.unsupported import check_supported, read_signature

#: The cells of one row, by lower-case column name.
SpreadsheetRow = dict[str, str]

_DELIMITERS = "\t,;"
#: The maximum number of title and comment lines above the header.
_MAX_TITLE_LINES = 1000
#: A spreadsheet evaluates a cell that starts with `=`, `+`, `-` or `@`, even after
#: white space. Leading apostrophes also match, which makes the escaping reversible.
_FORMULA = re.compile(r"['\s]*[=+@-]")
_RANGE = re.compile(r"\d+[A-Za-z]?-\d+")
#: Columns of this package's tables that may follow `chopping` and never hold a range.
_COLUMNS_AFTER_CHOPPING = ("scheme", "cluster", "confidence")


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unescape_formula(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell


def format_tsv_line(cells: Iterable[object]) -> str:
    """Format `cells` as one tab-separated line. None becomes an empty cell."""
    line = io.StringIO()
    csv.writer(line, delimiter="\t", lineterminator="\n").writerow(cells)
    return line.getvalue()


def _normalize_column_name(cell: str) -> str:
    """Map both `Chain ID` and `#chain_id` to `chain_id`."""
    return "_".join(cell.strip("#\"' ").lower().split())


def find_header(
    lines: Iterable[str], required: Sequence[str]
) -> tuple[list[str], str] | None:
    """Consume lines up to and including a table's header.

    Parameters
    ----------
    lines : iterable of str
        The lines of the file.
    required : sequence of str
        The lower-case column names that the header must contain.

    Returns
    -------
    (list of str, str) or None
        The normalised column names and the delimiter, or None if there is no header.
    """
    for line in islice(lines, _MAX_TITLE_LINES):
        if line.startswith(">") or required[0] not in line.lower():
            continue
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter)
            )
            names = list(map(_normalize_column_name, cells))
            if set(required) <= set(names) and sum(map(bool, names)) > 1:
                return names, delimiter
    return None


def read_table(file: InputFile, required: Sequence[str]) -> Iterator[SpreadsheetRow]:
    """Read a table whose cells are separated by tabs, commas or semicolons.

    Parameters
    ----------
    file : Path or MemoryFile
        The table. Title lines, repeated headers, comments and empty rows are skipped.
    required : sequence of str
        The columns that the table must have. They identify the header line.

    Yields
    ------
    dict
        Each row's cells by lower-case column name, with `escape_formula` reversed. A
        short row is padded with empty cells.
    """
    check_supported(read_signature(file))
    lines = read_lines(file)
    if (header_and_delimiter := find_header(lines, required)) is None:
        raise InputError(
            f"has no header that names {' and '.join(required)} among its columns, "
            "with tabs, commas or semicolons between them"
        )
    header, delimiter = header_and_delimiter
    for name in filter(None, header):
        if header.count(name) > 1:
            raise InputError(f"has two columns named {name}")
    reader = csv.reader(
        (f"{line}\n" for line in lines),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for raw_cells in reader:
            cells = list(map(_unescape_formula, raw_cells))
            if _is_data_row(cells, header):
                _check_cells(cells, header, delimiter)
                yield dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    except csv.Error as error:
        cause = "has an unmatched quotation mark, or a cell past the size limit"
        raise InputError(f"{cause}: {error}") from error


def _is_data_row(cells: list[str], header: list[str]) -> bool:
    if not any(cells):
        return False
    is_comment = cells[0].startswith("#") and not any(cells[1:])
    is_header = list(map(_normalize_column_name, cells[: len(header)])) == header
    return not (is_comment or is_header)


def _check_cells(cells: list[str], header: list[str], delimiter: str) -> None:
    row = f"the row {cells[0][:60]!r}"
    if delimiter == "," and _has_unquoted_chopping(cells, header):
        raise InputError(f"{row} has a chopping with commas: put it in quotation marks")
    name_by_index = dict(enumerate(header))
    for index, cell in enumerate(cells[1:], 1):
        if cell and not name_by_index.get(index):
            raise InputError(f"{row} has more cells than the header")


def _has_unquoted_chopping(cells: list[str], header: list[str]) -> bool:
    """Return whether the cell after `chopping` is a continuation of the chopping."""
    if "chopping" not in header:
        return False
    next_index = header.index("chopping") + 1
    if next_index >= len(cells) or not _RANGE.match(cells[next_index]):
        return False
    return len(cells) != len(header) or header[next_index] in _COLUMNS_AFTER_CHOPPING
