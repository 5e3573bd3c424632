"""Synthetic structure files, in the layouts that real programs write."""

from typing import NamedTuple

import numpy as np
from Bio.SeqUtils import seq3

from respre_domain.core.options import ReaderOptions
from respre_domain.formats.readers.inputs import InputReader
from respre_domain.formats.readers.structure import read_structure
from respre_domain.formats.text import MemoryFile

SEQUENCE = "MKHALGCVDEFIPW"
#: The position of each atom relative to its Cα.
OFFSETS = {"N": (-1.2, 0.8, 0), "CA": (0, 0, 0), "C": (1.2, 0.8, 0), "O": (1.2, 2, 0)}
STANDARD_LAYOUT = (
    "ATOM  {serial:5}  {name:<3} {residue:<4}{chain:1}{number:4}{code:1}   "
    "{x:8.3f}{y:8.3f}{z:8.3f}  1.00{b_factor:6.2f}      {segment:<4} {name:.1}"
)
CIF_COLUMNS = {
    "group_PDB": "ATOM",
    "id": "{serial}",
    "type_symbol": "{name:.1}",
    "label_atom_id": "{name}",
    "label_alt_id": ".",
    "label_comp_id": "{residue}",
    "label_asym_id": "{chain}",
    "label_seq_id": "{position}",
    "Cartn_x": "{x:.3f}",
    "Cartn_y": "{y:.3f}",
    "Cartn_z": "{z:.3f}",
    "B_iso_or_equiv": "{b_factor:.2f}",
    "auth_seq_id": "{number}",
    "pdbx_PDB_ins_code": "{code:?<1}",
}


class Atom(NamedTuple):
    name: str
    residue: str
    chain: str
    position: int
    number: int
    code: str
    x: float
    y: float
    z: float
    b_factor: float
    segment: str


def make_chain(
    sequence=SEQUENCE,
    chain="A",
    first_number=1,
    origin=(0, 5, 5),
    b_factors=0,
    numbering=None,
    segment="",
    positions=None,
):
    """Return the atoms of a chain with its Cα at `origin + positions`.

    By default it is a zigzag along x, in the xz plane, with 3.6 Å per residue.
    """
    indices = np.arange(len(sequence))
    if positions is None:
        positions = np.stack([3.6 * indices, 0 * indices, 1.2 * (indices % 2)], axis=1)
    if numbering is None:
        numbering = first_number + indices
    b_factors = np.broadcast_to(b_factors, len(sequence))
    atoms = []
    for index, (letter, label) in enumerate(zip(sequence, numbering, strict=True)):
        digits = str(label).rstrip("ABC")
        numbers = (index + 1, int(digits), str(label).removeprefix(digits))
        for name, offset in OFFSETS.items():
            point = np.add(origin, offset) + positions[index]
            names = (name, seq3(letter).upper(), chain)
            atoms.append(Atom(*names, *numbers, *point, b_factors[index], segment))
    return atoms


def format_pdb_text(*items, layout=STANDARD_LAYOUT):
    """Format `items`, each of which is a list of atoms or a line such as TER."""
    lines = []
    for item in items:
        if isinstance(item, str):
            lines.append(item)
            continue
        for atom in item:
            lines.append(layout.format(serial=len(lines) + 1, **atom._asdict()))
    return "\n".join([*lines, ""])


def format_mmcif_text(atoms, omitted_columns=(), header=""):
    columns = {
        tag: cell for tag, cell in CIF_COLUMNS.items() if tag not in omitted_columns
    }
    tags = "".join(f"_atom_site.{tag}\n" for tag in columns)
    rows = format_pdb_text(atoms, layout=" ".join(columns.values()))
    return f"data_x\n{header}loop_\n{tags}{rows}"


def read_chains(text, name="x.pdb", plddt=None):
    """Return the (sequence, structure) of each chain in `text`."""
    return read_structure(MemoryFile(name, text.encode()), plddt)


def read_targets(text, name="x.pdb", pae_file=None, **options):
    """Return the targets and errors of a file with this `text`."""
    reader = InputReader(ReaderOptions(**options))
    return list(reader.read_file(MemoryFile(name, text.encode()), pae_file=pae_file))


def get_lengths(chains):
    return {structure.chain: len(sequence) for sequence, structure in chains}
