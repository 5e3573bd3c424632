"""Writers of PyMOL and ChimeraX scripts that colour the open structure by domain.

The scripts hold no file name or id, so no user's text can become a command.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from respre_domain.core.domains import find_runs, parse_residue_number
from respre_domain.core.prediction import ChainResult
from respre_domain.core.target import Structure

#: Okabe and Ito's palette, which is distinguishable with colour blindness.
COLOURS = ("0072B2", "E69F00", "009E73", "CC79A7", "56B4E9", "D55E00", "F0E442")
UNASSIGNED_COLOUR = "BBBBBB"

_ALPHANUMERIC = re.compile("[A-Za-z0-9]+")
_RESIDUE_NUMBER = re.compile(r"-?[0-9]+[A-Za-z]?")


class _Selection(NamedTuple):
    """One domain."""

    name: str
    colour: str
    #: Residue numbers, and ranges of them.
    residues: list[str]


def get_domain_colour(index: int) -> str:
    """Return the hexadecimal colour of the domain with this `index`, from 0."""
    return COLOURS[index % len(COLOURS)]


def format_pymol(results: Sequence[ChainResult]) -> str:
    """Format a PyMOL script that makes a named, coloured selection of each domain.

    Parameters
    ----------
    results
        The chains of one structure. The colours continue from chain to chain.

    Returns
    -------
    str
    """
    lines, colour_indices = ["# pymol STRUCTURE THIS_FILE"], count()
    for result in results:
        structure = result.target.structure
        terms = ["polymer.protein"]
        if (chain_id := _get_safe_chain_id(structure)) is not None:
            terms.append(f"chain {chain_id}" if chain_id else 'chain ""')
        if serials := _get_serial_range(structure):
            terms.append("id {}-{}".format(*serials))
        scope = " and ".join(terms)
        lines += [f"show_as cartoon, {scope}", f"color 0x{UNASSIGNED_COLOUR}, {scope}"]
        for name, colour, residues in _make_selections(result, colour_indices):
            # PyMOL takes an unescaped minus sign for a range.
            escaped = "+".join(re.sub("^-", r"\\-", number) for number in residues)
            lines.append(f"select {name}, {scope} and resi {escaped}")
            lines.append(f"color 0x{colour}, {name}")
    return "\n".join([*lines, "deselect", ""])


def format_chimerax(results: Sequence[ChainResult]) -> str:
    """Format a ChimeraX script that gives each domain a name and a colour.

    Parameters
    ----------
    results
        The chains of one structure. The colours continue from chain to chain.

    Returns
    -------
    str
    """
    lines, colour_indices = ["# chimerax STRUCTURE THIS_FILE"], count()
    for result in results:
        structure = result.target.structure
        chain = f"/{chain_id}" if (chain_id := _get_safe_chain_id(structure)) else ""
        scope = " & protein"
        if serials := _get_serial_range(structure):
            scope += " & @@serial_number>={} & @@serial_number<={}".format(*serials)
        lines.append(
            f"color {(chain + scope).removeprefix(' & ')} #{UNASSIGNED_COLOUR}"
        )
        for name, colour, residues in _make_selections(result, colour_indices):
            lines.append(f"name frozen {name} {chain}:{','.join(residues)}{scope}")
            lines.append(f"color {name} #{colour}")
    return "\n".join([*lines, ""])


def _get_safe_chain_id(structure: Structure | None) -> str | None:
    """The chain's id in its file, if that is blank or safe to write in a command."""
    if structure is None:
        return None
    chain_id = structure.chain if structure.chain_id is None else structure.chain_id
    return chain_id if not chain_id or _ALPHANUMERIC.fullmatch(chain_id) else None


def _get_serial_range(structure: Structure | None) -> tuple[int, int] | None:
    """The range of atom serial numbers of a chain that its id does not identify."""
    if structure is None or structure.atoms is None:
        return None
    if _get_safe_chain_id(structure) is not None and not structure.shares_chain_id:
        return None
    serials = structure.atoms["serial"].clip(min=0)
    return int(serials.min()), int(serials.max())


def _make_selection_prefix(chain: str) -> str:
    """An alphanumeric prefix that is unique even if case is ignored, as PyMOL does."""
    words = [
        word if _ALPHANUMERIC.fullmatch(word) else word.encode().hex()
        for word in chain.replace("#", " copy ").split()
    ]
    return "_".join(["domain", *words, *["lower"] * chain.islower()])


def _make_selections(
    result: ChainResult, colour_indices: Iterator[int]
) -> Iterator[_Selection]:
    structure, domains = result.target.structure, result.domains
    positions = map(str, range(1, domains.length + 1))
    numbering = structure.numbering if structure else tuple(positions)
    prefix = _make_selection_prefix(structure.chain if structure else "")
    insertion_sites = {
        parse_residue_number(number) for number in numbering if number[-1].isalpha()
    }
    for domain_number, segments in enumerate(domains.segments, 1):
        numbers = [n for start, stop in segments for n in numbering[start:stop]]
        valid_numbers = list(filter(_RESIDUE_NUMBER.fullmatch, numbers))
        yield _Selection(
            f"{prefix}_{domain_number}",
            get_domain_colour(next(colour_indices)),
            _merge_into_ranges(valid_numbers, insertion_sites),
        )


def _merge_into_ranges(numbers: list[str], insertion_sites: set[int]) -> list[str]:
    """Ranges of consecutive numbers, then the residues that must be listed singly.

    A range selects every insertion code within it, so ranges omit `insertion_sites`.
    The viewers also disagree on ranges of negative numbers.
    """
    mergeable, singles = [], []
    for number in numbers:
        if number.isdigit() and int(number) not in insertion_sites:
            mergeable.append(int(number))
        else:
            singles.append(number)
    values = np.sort(np.array(mergeable, int))
    runs = find_runs(values - np.arange(len(values)))
    ends = [(values[start], values[stop - 1]) for (start, stop), _ in runs]
    return [f"{low}-{high}" if low < high else str(low) for low, high in ends] + singles
