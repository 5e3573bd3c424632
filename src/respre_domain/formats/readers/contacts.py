"""Reading contact maps: CASP RR files, lists and tables of pairs, and NumPy arrays."""

import math
import re
from array import array
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np
from jaxtyping import Float32, Int, Shaped

from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_CONTACT_LENGTH
from respre_domain.core.target import CONTACT_DISTANCE, MIN_CONTACT_SEPARATION
from respre_domain.formats.readers.input_type import find_pair_columns
from respre_domain.formats.sequence import clean_sequence_line, parse_protein_sequence
from respre_domain.formats.spreadsheet import read_table
from respre_domain.formats.text import InputFile, open_file, read_head, read_lines

ContactMap = Float32[np.ndarray, "length length"]

#: A pair of lower probability is background noise, and does not count as a contact.
MIN_COUNTED_PROBABILITY = 0.05
#: A map needs this many long-range pairs per residue. A folded domain has about 2.
MIN_PAIRS_PER_RESIDUE = 0.45
#: A long chain that is mostly disordered may have fewer, if its pairs are concentrated:
#: this many per residue that has any, and this many in total.
MIN_PAIRS_PER_PAIRED_RESIDUE, MIN_CONCENTRATED_PAIRS = 1.5, 30

#: The index of the probability in a row of 3 fields, of 5 (up to CASP13) and of 13.
_PROBABILITY_INDEX = {3: 2, 5: 4, 13: 2}
#: The index of the upper distance bound in a row of 5 fields.
_DISTANCE_INDEX = 3
#: Some predictors define a contact up to this distance, in Å.
_MAX_DISTANCE = CONTACT_DISTANCE + 2
#: More Cα than fit within 10 Å of a residue.
_MAX_NEIGHBOURS_PER_RESIDUE = 100

_RR_RECORD = re.compile(
    r"(PFRMAT|TARGET|AUTHOR|REMARK|METHOD|RMODE|MODEL)(\s|$)", re.IGNORECASE
)
_END_OF_MODEL = re.compile(r"(END|ENDMDL|MODEL)\b", re.IGNORECASE)
#: Column names such as `i j p` or `res1,res2,prob`.
_COLUMN_NAMES = re.compile(r"\W*\w*[i1]\W+\w*[j2]\W+[a-z]", re.IGNORECASE)
_EMPTY_CELL_CHARACTERS = ' \t,;"'
_PROBABILITY_HINT = "give contact probabilities, not distances or coupling scores"


def check_contact_length(length: int, is_lower_bound: bool = False) -> None:
    """Raise `InputError` if a chain is too long for a dense contact map.

    Parameters
    ----------
    length : int
        The number of residues, which is compared with `MAX_CONTACT_LENGTH`.
    is_lower_bound : bool
        Whether only part of the chain has been read. This affects only the message.
    """
    if length > MAX_CONTACT_LENGTH:
        raise InputError(
            f"has {'at least ' if is_lower_bound else ''}{length:,} residues; "
            f"the limit for a contact map is {MAX_CONTACT_LENGTH:,}"
        )


def check_contact_density(contacts: ContactMap) -> None:
    """Raise `InputError` if the symmetric map `contacts` has too few pairs."""
    is_pair = np.triu(contacts >= MIN_COUNTED_PROBABILITY, MIN_CONTACT_SEPARATION)
    pair_count = np.count_nonzero(is_pair)
    paired_count = np.count_nonzero(is_pair.any(0) | is_pair.any(1))
    required_count = math.ceil(MIN_PAIRS_PER_RESIDUE * len(contacts))
    if pair_count < required_count and pair_count < max(
        MIN_PAIRS_PER_PAIRED_RESIDUE * paired_count, MIN_CONCENTRATED_PAIRS
    ):
        raise InputError(
            f"is too sparse: it has {pair_count:,} contacts (p >= "
            f"{MIN_COUNTED_PROBABILITY}, separation >= {MIN_CONTACT_SEPARATION}), and "
            f"{len(contacts):,} residues need at least {required_count:,}; "
            "give the predictor's full list"
        )


def _split_fields(line: str) -> list[str]:
    """Split a row. A comma is a decimal mark if another character is the delimiter."""
    fields = line.replace('"', "").replace(";", " ").replace(", ", " ").split()
    if len(fields) < min(_PROBABILITY_INDEX):
        return ",".join(fields).split(",")
    return [field.replace(",", ".") for field in fields] if "," in line else fields


def _parse_pair(line: str) -> tuple[float, float, float]:
    try:
        numbers = list(map(float, _split_fields(line)))
        first, second = numbers[:2]
        probability = numbers[_PROBABILITY_INDEX[len(numbers)]]
    except ValueError, KeyError:
        raise InputError(
            f"{line[:40]!r} is not `i j p`, `i j 0 8 p` or a CASP14 row of 13 fields"
        ) from None
    if not (first.is_integer() and second.is_integer()) or min(first, second) < 1:
        raise InputError(
            f"residues {first:g} and {second:g} must be integers, counted from 1"
        )
    if not 0 <= probability <= 1:
        cause = f"{probability:g} is not a probability from 0 to 1"
        raise InputError(f"{cause}; {_PROBABILITY_HINT}")
    if len(numbers) == 5 and (distance := numbers[_DISTANCE_INDEX]) > _MAX_DISTANCE:
        raise InputError(
            f"a distance of up to {distance:g} Å is not a contact; "
            f"the limit is {_MAX_DISTANCE:g} Å"
        )
    check_contact_length(int(max(first, second)), is_lower_bound=True)
    return first, second, probability


def _read_numbered_lines(file: InputFile) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither empty nor comments, with their line numbers."""
    for number, raw_line in enumerate(read_lines(file), 1):
        line = raw_line.strip(_EMPTY_CELL_CHARACTERS)
        if line and line[0] not in "#>":
            yield number, line


def _parse_rr(file: InputFile) -> tuple[str, "array[float]"]:
    """Return the sequence, and the flattened (i, j, p) of the first model's pairs."""
    sequence, values, requires_end = "", array("d"), False
    lines = _read_numbered_lines(file)
    for number, line in lines:
        if line[0].isdigit() or (values and not line[0].isalpha()):
            try:
                values.extend(_parse_pair(line))
            except InputError as error:
                raise InputError(f"line {number}: {error}") from error
        elif values and _END_OF_MODEL.match(line):
            if any(later.upper().startswith("PFRMAT") for _, later in lines):
                raise InputError("holds several RR files; save each in a separate file")
            return sequence, values
        elif record := _RR_RECORD.match(line):
            requires_end = requires_end or record[1].upper() == "PFRMAT"
        elif _COLUMN_NAMES.match(line):
            continue
        elif values:
            raise InputError(f"line {number}: {line[:40]!r} is not a contact pair")
        else:
            sequence += clean_sequence_line(line.removeprefix("SEQ "))
            check_contact_length(len(sequence), is_lower_bound=True)
    if values and requires_end:
        raise InputError("is cut short: a CASP RR file ends with an END line")
    return sequence, values


def _parse_pair_table(file: InputFile, columns: list[str]) -> "array[float]":
    values = array("d")
    for number, row in enumerate(read_table(file, columns), 1):
        try:
            values.extend(_parse_pair(" ".join(row[name] for name in columns)))
        except InputError as error:
            raise InputError(f"row {number}: {error}") from error
    return values


def _symmetrize(contacts: ContactMap) -> ContactMap:
    symmetric = np.maximum(contacts, contacts.T)
    if not np.triu(symmetric, MIN_CONTACT_SEPARATION).any():
        separation = f"{MIN_CONTACT_SEPARATION} or more apart"
        raise InputError(f"has no contacts between residues that are {separation}")
    return symmetric


def read_rr(file: InputFile) -> tuple[str, ContactMap]:
    """Read the first model of a CASP RR file, or a list or table of `i j p`.

    Parameters
    ----------
    file : Path or MemoryFile
        The file, which may be compressed.

    Returns
    -------
    sequence : str
        The file's sequence, or X up to the highest residue number if it has none.
    contacts : ndarray, shape=(length, length), dtype=float32
        Symmetric probabilities, with 0 for the pairs that are not listed.
    """
    columns = find_pair_columns(read_head(file))
    text, values = (
        ("", _parse_pair_table(file, columns)) if columns else _parse_rr(file)
    )
    if not values:
        raise InputError("has no contacts")
    pairs = np.array(values).reshape(-1, 3)
    first, second = pairs[:, :2].T.astype(int) - 1
    last_number = int(pairs[:, :2].max())
    sequence = parse_protein_sequence(text) if text else "X" * last_number
    if last_number > len(sequence):
        raise InputError(
            f"names residue {last_number}, but its sequence has {len(sequence)}"
        )
    contacts = np.zeros((len(sequence), len(sequence)), dtype=np.float32)
    np.maximum.at(contacts, (first, second), pairs[:, 2].astype(np.float32))
    return sequence, _symmetrize(contacts)


def read_array(
    stream: IO[bytes], check_header: Callable[[tuple[int, ...], np.dtype], None]
) -> np.ndarray:
    """Read a `.npy` array, after validating its header.

    Parameters
    ----------
    stream : binary file object
        The content of a `.npy` file.
    check_header : callable
        Receives the shape and the dtype before any data is allocated, and raises
        `InputError` to reject them.
    """
    try:
        major_version, _ = np.lib.format.read_magic(stream)
    except ValueError as error:
        raise InputError(f"is not a NumPy array: {error}") from error
    if major_version == 1:
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(stream)
    check_header(shape, dtype)
    data = stream.read(math.prod(shape) * dtype.itemsize)
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")


def get_square_size(shape: tuple[int, ...], dtype: np.dtype, content: str) -> int:
    """Return L for a numeric L × L array, ignoring axes of size 1.

    Parameters
    ----------
    shape, dtype
        From the array's header.
    content : str
        What the matrix should hold, for the `InputError` that any other array raises.
    """
    sizes = [size for size in shape if size != 1]
    if len(sizes) != 2 or not sizes[0] == sizes[1] > 0 or dtype.kind not in "biuf":
        raise InputError(f"holds {dtype} of shape {shape}, not an L × L {content}")
    return sizes[0]


def read_npy(file: InputFile) -> tuple[str, ContactMap]:
    """Read an L × L array of contact probabilities, symmetric or triangular.

    Parameters
    ----------
    file : Path or MemoryFile
        The `.npy` file, which may be compressed.

    Returns
    -------
    sequence : str
        L times X, since the file has no sequence.
    contacts : ndarray, shape=(length, length), dtype=float32
        Symmetric probabilities.
    """

    def check_header(shape: tuple[int, ...], dtype: np.dtype) -> None:
        check_contact_length(get_square_size(shape, dtype, "map of probabilities"))

    with open_file(file, "rb") as stream:
        contacts = read_array(stream, check_header).squeeze()
    return "X" * len(contacts), normalize_contact_map(contacts)


def normalize_contact_map(matrix: Shaped[np.ndarray, "length length"]) -> ContactMap:
    """Return a symmetric float32 copy of `matrix` with a zero diagonal.

    Parameters
    ----------
    matrix : ndarray, shape=(length, length)
        Contact probabilities, symmetric or triangular.

    Raises
    ------
    InputError
        If a value is not a probability, or no pair is a contact.
    """
    contacts = matrix.astype(np.float32)
    np.fill_diagonal(contacts, 0)
    if not ((contacts >= 0) & (contacts <= 1)).all():
        raise InputError(
            f"has values outside 0 to 1; {_PROBABILITY_HINT}. For a PAE, give its model"
        )
    return _symmetrize(contacts)


def read_neighbours(file: InputFile, length: int) -> Int[np.ndarray, "pairs 2"]:
    """Read an n × 2 array of neighbouring residues.

    Parameters
    ----------
    file : Path or MemoryFile
        The `.npy` file, with zero-based indices.
    length : int
        The number of residues in the chain.

    Returns
    -------
    ndarray, shape=(pairs, 2), dtype=int64
        The pairs, each with i < j.
    """

    def check_header(shape: tuple[int, ...], dtype: np.dtype) -> None:
        if shape[1:] != (2,) or dtype.kind not in "iu":
            raise InputError(f"holds {dtype} of shape {shape}, not n × 2 integers")
        if shape[0] > _MAX_NEIGHBOURS_PER_RESIDUE * length:
            limit = f"the limit is {_MAX_NEIGHBOURS_PER_RESIDUE} per residue"
            raise InputError(f"holds {shape[0]:,} pairs; {limit}")

    with open_file(file, "rb") as stream:
        pairs = np.sort(read_array(stream, check_header).astype(np.int64), axis=1)
    if ((pairs < 0) | (pairs >= length)).any():
        raise InputError(f"names residues outside 0 to {length - 1}")
    return pairs[pairs[:, 0] < pairs[:, 1]]
