"""Converting the Python API's strings, records and mappings to paths and targets."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from Bio.Seq import MutableSeq, Seq
from Bio.SeqRecord import SeqRecord

from respre_domain.core.errors import InputError
from respre_domain.core.target import Target
from respre_domain.formats.readers.contacts import (
    check_contact_density,
    normalize_contact_map,
)
from respre_domain.formats.sequence import clean_sequence_line, parse_protein_sequence

SequenceLike = str | Seq | MutableSeq | SeqRecord
Input = SequenceLike | PathLike[str] | Target | Mapping[Any, SequenceLike]

#: The id of a sequence that has none.
DEFAULT_ID = "sequence"

_SEQUENCE = re.compile(r"([A-Z\s]{20,}|[a-z\n]{20,})\*?\s*")


def iterate_sources(
    inputs: Input | Iterable[Input],
) -> Iterator[Path | Target | InputError]:
    """Flatten the inputs lazily.

    Parameters
    ----------
    inputs
        A path, a sequence, a Biopython record, a mapping or a pandas Series from ids
        to sequences, or an iterable of those.

    Yields
    ------
    Path, Target or InputError
        Each path, each sequence as a target, or the error of an invalid input.
    """
    if isinstance(inputs, Target):
        yield _validate_contacts(inputs)
    elif isinstance(inputs, np.ndarray) and np.issubdtype(inputs.dtype, np.number):
        yield InputError(
            f"an array of shape {inputs.shape} is neither a path nor a sequence; "
            "save a contact map with numpy.save, and pass the file's path"
        )
    elif isinstance(inputs, SeqRecord):
        has_id = inputs.id and inputs.id != "<unknown id>"
        yield _build_target(inputs.id if has_id else DEFAULT_ID, inputs)
    elif isinstance(inputs, Seq | MutableSeq) or _is_sequence(inputs):
        yield _build_target(DEFAULT_ID, inputs)
    elif isinstance(inputs, str | PathLike):
        yield Path(inputs).expanduser()
    elif hasattr(inputs, "items"):
        yield from (_build_target(name, sequence) for name, sequence in inputs.items())
    elif isinstance(inputs, Iterable) and not isinstance(inputs, bytes):
        for item in inputs:
            yield from iterate_sources(item)
    else:
        yield InputError(f"{inputs!r:.60} is neither a path nor a sequence")


def _validate_contacts(target: Target) -> Target | InputError:
    """Apply the checks of a contact file to `target.contacts`, and normalize it."""
    if target.contacts is None:
        return target
    try:
        contacts = normalize_contact_map(target.contacts)
        check_contact_density(contacts)
    except InputError as error:
        return InputError(f"{target.id}: {error}")
    return replace(target, contacts=contacts)


def _is_sequence(text: object) -> bool:
    if not isinstance(text, str):
        return False
    # Unlike Path.exists, os.path.exists accepts a name that is too long for a file.
    return bool(_SEQUENCE.fullmatch(text)) and not os.path.exists(text)  # noqa: PTH110


def _build_target(name: object, sequence: object) -> Target | InputError:
    if isinstance(sequence, SeqRecord):
        sequence = sequence.seq
    if isinstance(sequence, Seq) and not sequence.defined:
        return InputError(f"{name}: has a length but no residues")
    if isinstance(sequence, float | int | None):
        return InputError(f"{name}: {sequence!r} is not a sequence")
    try:
        return Target(
            str(name), parse_protein_sequence(clean_sequence_line(str(sequence)))
        )
    except InputError as error:
        return InputError(f"{name}: {error}")
