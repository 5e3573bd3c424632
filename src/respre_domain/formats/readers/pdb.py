"""Parsing PDB and PQR files, from archives, predictors and simulation packages.

The text is held as a two-dimensional array with one row of characters per line. gemmi
reads the standard columns without validation, so shifted lines are realigned first.
"""

import re
from collections.abc import Iterator

import gemmi
import numpy as np
from jaxtyping import Bool, Int, Shaped, UInt8
from numpy.lib.stride_tricks import sliding_window_view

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

#: The maximum number of concatenated files or trajectory frames.
MAX_CONCATENATED_FILES = 5_000
#: The maximum number of non-solvent atom lines outside the standard columns. Each is
#: realigned in Python, which is slow.
MAX_SHIFTED_LINES = 50_000

_WIDTH = 96
_SPACE = ord(" ")
#: Row n has 1 in its first n columns and 0 in the others.
_LINE_MASKS = np.tri(_WIDTH + 1, _WIDTH, -1, np.uint8)

# Zero-based columns of an ATOM record.
_RECORD = slice(0, 4)
_ATOM_NAME = slice(12, 16)
_AROUND_ATOM_NAME = slice(11, 19)
_ALTLOC = 16
_RESIDUE_NAME = slice(17, 20)
#: Blank in the standard. Programs use it for a longer residue name or chain id.
_SPARE = 20
_CHAIN = 21
_NUMBER = slice(22, 26)
#: The end of the residue name, the chain, the number and the insertion code.
_RESIDUE_ID = slice(19, 27)
_COORDINATES = slice(30, 54)
_DECIMAL_POINTS = [34, 42, 50]
_PARTIAL_CHARGE = slice(70, 76)
_SEGMENT = slice(72, 76)
_ELEMENT = slice(76, 78)

_ATOM_RECORDS = (b"ATOM", b"HETA")
_MODEL_RECORD = re.compile(rb"^MODEL\b *(\d{0,9})", re.MULTILINE)
#: The accession and the first position in DBREF, or in DBREF2 for a long accession.
_UNIPROT_REFERENCE = re.compile(
    rb"\nDBREF(?: .{19} UNP +|2 .{6} +)([\w-]+) +(?:\S+ +)?(\d+) +\d+ *$", re.MULTILINE
)
_DECIMALS = re.compile(rb"\.\d{0,2}")
_SOLVENT = re.compile(rb"\s(?:HOH|WAT|SOL|TIP3?)")
_OVERFLOW = re.compile(rb"nan|inf|\*\*\*", re.IGNORECASE)
#: Above 9999, programs write hybrid-36, hexadecimal or asterisks.
_RESIDUE_NUMBER = re.compile(rb" *-?\d+ *|[0-9A-Za-z*]{4}")
_FREE_FORMAT_ATOM = re.compile(
    rb"""(?P<record>ATOM|HETATM) \s* (?P<serial>\S+) \s+ (?P<name>\S{1,4}) \s+
    (?P<residue>\S{1,4}) \s* (?P<chain> \S+\s | [A-Za-z]+ )?? \s*
    (?P<number>-?\d{1,9}) (?P<insertion>[A-Za-z]?) \s+
    (?P<x>-?\d+\.\d+) (?:\s+|(?=-)) (?P<y>-?\d+\.\d+) (?:\s+|(?=-)) (?P<z>-?\d+\.\d+)
    (?: \s* (?P<occupancy>-?\d\.\d{1,4}?) (?:\s+|(?=100\.)) (?P<b>-?\d+\.\d+) )?
    (?:\s|$)""",
    re.VERBOSE,
)

_STANDARD_NAMES = np.array(
    b"ALA ARG ASN ASP CYS GLN GLU GLY HIS ILE LEU LYS MET PHE PRO SER THR TRP TYR VAL "
    b"HID HIE HIP CYX".split()
)
#: No force field appends a fourth letter to these.
_NEVER_SUFFIXED_NAMES = np.array(b"ALA GLY ILE LEU PHE PRO VAL".split())

CharacterRows = UInt8[np.ndarray, "lines columns"]


def read_pdb(text: bytes, is_pqr: bool = False) -> Iterator[CoordinateModel]:
    """Parse the first model of each of the concatenated PDB files in a text.

    Parameters
    ----------
    text : bytes
        ASCII text with Unix line endings.
    is_pqr : bool
        Whether the occupancy and B-factor columns hold charges and radii.
    """
    _check_last_line(text)
    models = _split_first_models(_convert_to_rows(text))
    for index, (header, rows, number) in enumerate(models):
        if index == MAX_CONCATENATED_FILES:
            raise InputError(f"concatenates more than the limit of {index:,} files")
        model = _build_model(header, rows, number)
        if is_pqr:
            model.atoms["occupancy"], model.atoms["b_factor"] = 1, 0
        yield model


# Rows of characters


def _convert_to_rows(text: bytes) -> CharacterRows:
    """Return the lines without indentation, truncated or padded to `_WIDTH`."""
    characters = np.frombuffer(text + b"\n".ljust(_WIDTH), np.uint8)
    stops = np.flatnonzero(characters == ord("\n"))
    starts = np.append(0, stops[:-1] + 1)
    rows = sliding_window_view(characters, _WIDTH)[starts]
    del characters
    rows *= _LINE_MASKS.take(stops - starts, axis=0, mode="clip")
    lines = _get_field(rows, slice(0, _WIDTH))
    is_indented = rows[:, 0] == _SPACE
    lines[is_indented] = np.strings.lstrip(lines[is_indented])
    padding = (rows == 0).view(np.uint8)
    padding *= _SPACE
    rows += padding
    return rows


def _get_field(rows: CharacterRows, columns: slice) -> Shaped[np.ndarray, " lines"]:
    """Return a writable view of `columns` as one byte string per row."""
    return rows[:, columns].view(f"S{columns.stop - columns.start}")[:, 0]


def _match_field(
    rows: CharacterRows, columns: slice, *values: bytes
) -> Bool[np.ndarray, " lines"]:
    """Compare a four-column field with `values`, as integers for speed."""
    codes = np.ascontiguousarray(_get_field(rows, columns).view(np.uint32))
    expected_codes = np.frombuffer(b"".join(values), np.uint32)
    return (codes == expected_codes[:, None]).any(0)


def _is_alpha_carbon(rows: CharacterRows) -> Bool[np.ndarray, " lines"]:
    return _match_field(rows, _ATOM_NAME, b" CA ", b"CA  ", b"  CA")


# Models


def _check_last_line(text: bytes) -> None:
    """Reject a file that ends inside an atom line."""
    *_, previous, last = [b"", *text[-2 * _WIDTH :].split(b"\n")]
    is_atom = any(record.startswith(last[:4]) for record in _ATOM_RECORDS)
    if not (last and is_atom and previous.startswith(_ATOM_RECORDS)):
        return
    # The coordinates, occupancy and B-factor must be as long as in the previous line.
    expected, actual = (_DECIMALS.findall(line)[:5] for line in (previous, last))
    if list(map(len, actual)) < list(map(len, expected)):
        raise InputError("is cut short: it ends in the middle of a line")


def _split_first_models(
    rows: CharacterRows,
) -> Iterator[tuple[bytes, CharacterRows, int]]:
    """Yield the header, the rows and the number of each model that starts a file."""
    atom_rows = np.flatnonzero(_match_field(rows, _RECORD, *_ATOM_RECORDS))
    end_rows = np.flatnonzero(_match_field(rows, _RECORD, b"END ", b"ENDM", b"MODE"))
    stops = np.append(end_rows, len(rows))[end_rows.searchsorted(atom_rows)]
    is_first = find_changes(stops)
    previous_stop, previous_number = 0, None
    for start, stop in zip(atom_rows[is_first], stops[is_first], strict=True):
        preamble = b"\n".join([b"", *map(bytes, rows[previous_stop:start])])
        *previous_files, header = preamble.split(b"\nEND ")
        model_record = _MODEL_RECORD.search(header)
        if stop == len(rows) and (model_record or b"\nSEQRES" in header):
            _check_terminated(rows[atom_rows[-1] + 1 :])
        number = int(model_record[1] or 1) if model_record else None
        is_later_model = (
            previous_number is not None
            and number is not None
            and number > previous_number
        )
        if previous_files or not is_later_model:
            yield header, rows[start:stop], number or 1
        previous_stop, previous_number = stop, number


def _check_terminated(trailing_rows: CharacterRows) -> None:
    """Require a record after the atoms, which writers of SEQRES or MODEL always add."""
    if _match_field(trailing_rows, _RECORD, b"    ", b"ANIS").all():
        raise InputError("seems cut short: no TER or END follows its last atom")


def _build_model(header: bytes, rows: CharacterRows, number: int) -> CoordinateModel:
    is_atom = _match_field(rows, _RECORD, *_ATOM_RECORDS)
    if len(rows) > MAX_LENGTH:
        _check_residue_count(_get_field(rows, _AROUND_ATOM_NAME)[is_atom])
    ter_counts = np.cumsum(_match_field(rows, _RECORD, b"TER "))

    # Shifted solvent is dropped, since realigning it is slow.
    is_shifted = is_atom & ~_is_in_standard_columns(rows)
    is_kept = is_atom.copy()
    is_kept[is_shifted] = [not _SOLVENT.search(row.data) for row in rows[is_shifted]]
    rows = rows.compress(is_kept, axis=0)
    chain_ids = _standardize_rows(rows, is_shifted[is_kept])

    is_start = find_changes(_get_field(rows, _RESIDUE_ID).view(np.uint64))
    is_start |= find_changes(chain_ids)
    first_rows, residues = np.flatnonzero(is_start), np.cumsum(is_start) - 1
    segments = _get_segment_ids(rows[first_rows])
    is_new_part = find_changes(chain_ids[first_rows]) | find_changes(segments)
    parts = ter_counts[is_kept] + np.cumsum(is_new_part)[residues]
    is_break = find_changes(parts)
    is_break[first_rows[residues[_find_number_restarts(rows)]]] = True

    structure = _parse_rows(header, rows, is_break)
    atoms = build_atom_array(structure, parts)
    atoms["segment"] = segments[residues]
    _fix_five_digit_numbers(atoms)
    reference = _UNIPROT_REFERENCE.search(header)
    uniprot_start = (reference[1].decode(), int(reference[2])) if reference else None
    # gemmi names each entity of SEQRES after its chain id.
    metadata = parse_header(structure, get_entity_sequences(structure), uniprot_start)
    return CoordinateModel(
        atoms, chain_ids, parts, structure.cell, metadata, number=number
    )


def _check_residue_count(atom_names: Shaped[np.ndarray, " atoms"]) -> None:
    """Count the Cα, including those in shifted columns, before any atom is parsed."""
    residue_count = np.count_nonzero(np.strings.find(atom_names, b" CA  ") >= 0)
    if residue_count > MAX_LENGTH:
        raise InputError(
            f"has {residue_count:,} residues, past the limit of {MAX_LENGTH:,} "
            "for a chain and for a PDB file"
        )


def _get_segment_ids(rows: CharacterRows) -> Shaped[np.ndarray, " lines"]:
    """Return each row's segment id. PQR and PDBQT have numbers in those columns."""
    has_number = (rows[:, _PARTIAL_CHARGE] == ord(".")).any(1)
    return np.where(has_number, b"", np.strings.strip(_get_field(rows, _SEGMENT)))


def _find_number_restarts(rows: CharacterRows) -> Int[np.ndarray, " restarts"]:
    """Return the rows of the Cα whose residue number may be below the previous one."""
    alpha_rows = np.flatnonzero(_is_alpha_carbon(rows) & (rows[:, _ALTLOC] == _SPACE))
    numbers = _get_field(rows, _NUMBER)[alpha_rows]
    # Right-aligned numbers compare correctly as text, unless they are negative.
    is_negative = np.strings.find(numbers, b"-") >= 0
    return alpha_rows[1:][(numbers[1:] < numbers[:-1]) | is_negative[1:]]


def _parse_rows(
    header: bytes, rows: CharacterRows, is_break: Bool[np.ndarray, " lines"]
) -> gemmi.Structure:
    """Parse with gemmi, which merges equal residue numbers unless a TER intervenes."""
    _get_field(rows, _SEGMENT)[:] = b"    "
    # gemmi would guess the element from the name's alignment, and make Cα calcium.
    has_element = (rows.T[_ELEMENT] >= ord("A")).any(0)
    _get_field(rows, _ELEMENT)[~has_element] = b" X"
    # Old files have a line number in the charge columns.
    rows = np.ascontiguousarray(rows[:, : _ELEMENT.stop + 1])
    rows[:, -1] = ord("\n")
    sections = np.split(rows, np.flatnonzero(is_break))
    # gemmi silently stops at a DBREF2 record that has no DBREF1.
    header = header.replace(b"\nDBREF2", b"\nUNUSED")
    text = b"TER\n".join([header + b"\n", *(section.data for section in sections)])
    with convert_gemmi_errors("PDB"):
        return gemmi.read_pdb_string(text, split_chain_on_ter=True)


def _fix_five_digit_numbers(atoms: Shaped[np.ndarray, " atoms"]) -> None:
    """Move a fifth digit from the insertion code into the residue number, in place."""
    codes = atoms["insertion"].view(np.uint8)
    is_digit = (codes >= ord("0")) & (codes <= ord("9"))
    digits = codes[is_digit] - ord("0")
    atoms["number"][is_digit] = 10 * atoms["number"][is_digit] + digits
    atoms["insertion"][is_digit] = b" "


# Non-standard columns


def _is_in_standard_columns(rows: CharacterRows) -> Bool[np.ndarray, " lines"]:
    """Return whether the coordinates and the Cα's residue numbers are not shifted."""
    is_aligned = (rows.T[_DECIMAL_POINTS] == ord(".")).all(0)
    numbers = _get_field(rows, _NUMBER)[is_aligned & _is_alpha_carbon(rows)]
    unusual_numbers = numbers[~np.strings.isdigit(np.strings.strip(numbers))]
    if not all(map(_RESIDUE_NUMBER.fullmatch, unusual_numbers.tolist())):
        is_aligned[:] = False
    return is_aligned


def _realign_line(line: bytes) -> tuple[bytes, bytes]:
    """Return a free-format atom line in the standard columns, and its chain id."""
    if not (match := _FREE_FORMAT_ATOM.match(line)):
        if _OVERFLOW.search(line[_COORDINATES]):  # invalidates only this atom's chain
            row = bytearray(line)
            row[_COORDINATES] = b"     nan" * 3
            return bytes(row), line[_CHAIN : _CHAIN + 1].strip()
        excerpt = " ".join(line.decode().split())
        raise InputError(f"has an atom line that is cut short or malformed: {excerpt}")
    residue, altloc = match["residue"], b""
    if len(residue) == 4 and residue[1:] in _STANDARD_NAMES:
        altloc, residue = residue[:1].strip(b"N"), residue[1:]
    number = b"%4d%b" % (int(match["number"]), match["insertion"])
    fields = [
        b"%-6b%5b " % (match["record"], match["serial"][-5:]),
        b"%-4b%1b%-3.3b  %-8.8b" % (match["name"], altloc, residue, number),
        *(b"%.8b" % (b"%8.3f" % float(match[axis])) for axis in "xyz"),
        b"%6.2f%6.2f" % (float(match["occupancy"] or 1), float(match["b"] or 0)),
    ]
    return b"".join(fields), (match["chain"] or b"").strip()


def _standardize_rows(
    rows: CharacterRows, is_shifted: Bool[np.ndarray, " lines"]
) -> Shaped[np.ndarray, " lines"]:
    """Realign `rows` in place, and move their chain ids to the returned array."""
    if is_shifted.sum() > MAX_SHIFTED_LINES:
        raise InputError(
            f"has more than the limit of {MAX_SHIFTED_LINES:,} atom lines "
            "outside the PDB format's columns; save it as mmCIF"
        )
    realigned = [_realign_line(row.tobytes()) for row in rows[is_shifted]]
    for index, (line, _) in zip(np.flatnonzero(is_shifted), realigned, strict=True):
        rows[index] = np.frombuffer(line.ljust(_WIDTH)[:_WIDTH], np.uint8)

    if (uses_spare := rows[:, _SPARE] != _SPACE).any():
        _shorten_residue_names(rows, np.flatnonzero(uses_spare))
    chain_ids = _get_field(rows, slice(_SPARE, _CHAIN + 1)).copy()
    is_start = find_changes(chain_ids.view(np.uint16))
    chain_ids = np.strings.strip(chain_ids[is_start])[np.cumsum(is_start) - 1]
    rows[:, _SPARE] = rows[:, _CHAIN] = _SPACE
    if realigned:
        shifted_ids = np.array([chain_id for _, chain_id in realigned])
        chain_ids = chain_ids.astype(np.result_type(chain_ids, shifted_ids))
        chain_ids[is_shifted] = shifted_ids
    return chain_ids


def _shorten_residue_names(rows: CharacterRows, indices: np.ndarray) -> None:
    """Remove a force field's letter for a terminus (NMET) or protonation (LYSH)."""
    names = _get_field(rows[indices], _RESIDUE_NAME)
    if np.isin(names, _NEVER_SUFFIXED_NAMES).any():
        return  # the spare column holds the first letter of a two-letter chain id
    last_three = slice(_RESIDUE_NAME.start + 1, _SPARE + 1)
    terminal = indices[np.isin(_get_field(rows[indices], last_three), _STANDARD_NAMES)]
    rows[terminal, _RESIDUE_NAME] = rows[terminal, last_three]
    rows[indices, _SPARE] = _SPACE
