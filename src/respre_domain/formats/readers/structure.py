"""Reading the protein chains of a PDB, PQR, mmCIF or BinaryCIF file."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float32, Int, Shaped

from respre_domain.core.errors import InputError
from respre_domain.core.limits import MAX_LENGTH
from respre_domain.core.target import Fragment, Structure
from respre_domain.formats.readers.atoms import ATOM, CoordinateModel
from respre_domain.formats.readers.chains import (
    ProteinChain,
    assign_unique_names,
    select_amino_acids,
    split_into_chains,
    split_merged_proteins,
)
from respre_domain.formats.readers.input_type import (
    StructureFormat,
    detect_structure_format,
    is_binary_cif,
)
from respre_domain.formats.readers.matching import find_unresolved_segments
from respre_domain.formats.readers.mmcif import read_binary_cif, read_mmcif
from respre_domain.formats.readers.pdb import read_pdb
from respre_domain.formats.readers.plddt import PlddtNotice, detect_plddt
from respre_domain.formats.readers.validation import (
    is_wrapped_in_box,
    remove_placeholders,
    validate_chain,
)
from respre_domain.formats.text import (
    InputFile,
    prefix_errors,
    read_bytes,
    read_chunks,
    split_file_name,
)
from respre_domain.formats.unsupported import read_signature

#: The maximum size of a decompressed structure file. A ribosome's mmCIF has 30 MB.
MAX_BYTES = 50_000_000
MAX_LINES = 1_000_000
#: AlphaFold DB models a long protein as fragments of this length and at this stride.
FRAGMENT_LENGTH, FRAGMENT_STRIDE = 1400, 200

#: The escape sequences that `grep --color=always` writes.
_ANSI_COLOUR = re.compile(rb"\x1b\[[0-9;]*[mK]")
_FRAGMENT_NAME = re.compile(r"AF-(?P<accession>\w+(?:-\d+)?)-F(?P<number>\d{1,3})\b")


class StructureFile:
    """The protein chains in the first model of a structure file.

    A chain is validated only in `read_chain`, so an invalid one does not affect others.

    Parameters
    ----------
    file : Path or MemoryFile
        The file, which may be compressed, or a concatenation of files.
    is_binary : bool
        Whether it is BinaryCIF.
    plddt : bool, optional
        Whether the file holds pLDDT. By default its header and its values decide.
    has_pae : bool
        Whether a PAE file accompanies it, which shows that it is a predicted model.
    split_merged : bool
        Whether to split a chain at a break that no missing loop accounts for.

    Attributes
    ----------
    chains : dict of str to ProteinChain
        The chains in file order, by the names that docs/structures.md describes.
    notices : set of PlddtNotice
        The decisions on pLDDT that the user should know of.

    Raises
    ------
    InputError
        If the file is damaged, too large, or has no protein chain.
    """

    def __init__(
        self,
        file: InputFile,
        is_binary: bool,
        plddt: bool | None = None,
        has_pae: bool = False,
        split_merged: bool = True,
    ) -> None:
        self._stem = split_file_name(file)[0]
        self._atom_plddt: dict[CoordinateModel, np.ndarray | None] = {}
        self.notices: set[PlddtNotice] = set()
        named_chains = []
        for residues in select_amino_acids(_read_models(file, is_binary)):
            chains = split_into_chains(residues)
            values, notice = detect_plddt(
                [chain for _, chain in chains], plddt, has_pae
            )
            self._atom_plddt[residues.model] = values
            self.notices.update(filter(None, [notice]))
            is_predicted = values is not None or has_pae
            for name, chain in chains:
                proteins = [chain]
                if split_merged and not is_wrapped_in_box(chain):
                    proteins = split_merged_proteins(chain, is_predicted)
                named_chains += [(name, protein) for protein in proteins]
        if not named_chains:
            raise InputError("has no protein chain: no amino acid has an atom named CA")
        self.chains = assign_unique_names(named_chains)
        self._id_counts = Counter(chain.id for chain in self.chains.values())

    def read_chain(
        self, name: str
    ) -> tuple[str, Structure, Int[np.ndarray, " length"]]:
        """Validate and extract one chain.

        Parameters
        ----------
        name : str
            A key of `chains`.

        Returns
        -------
        sequence : str
            The residues that have a Cα.
        structure : Structure
            Their coordinates and numbers.
        alpha_indices : ndarray, shape=(length,), dtype=int
            The index of each Cα among the atoms of `chains[name].model`.
        """
        if name not in self.chains:
            raise InputError(
                f"is not among its protein chains, {', '.join(self.chains)}"
            )
        chain = self.chains[name]
        if len(chain) > MAX_LENGTH:
            raise InputError(
                f"has {len(chain):,} residues, past the limit of {MAX_LENGTH:,}"
            )
        chain = remove_placeholders(chain)
        atoms = _extract_atoms(chain)
        validate_chain(chain, atoms)
        coordinates = chain.model.atoms["position"][chain.backbone]
        coordinates[chain.backbone < 0] = np.nan
        structure = Structure(
            coordinates=coordinates,
            numbering=chain.numbering,
            chain=name,
            plddt=self._get_plddt(chain),
            atoms=atoms,
            chain_id=chain.id,
            shares_chain_id=self._id_counts[chain.id] > 1,
            unresolved=find_unresolved_segments(chain),
            fragment=_find_fragment(chain, self._stem),
        )
        return chain.sequence, structure, chain.alpha_indices

    def _get_plddt(self, chain: ProteinChain) -> Float32[np.ndarray, " length"] | None:
        if (atom_plddt := self._atom_plddt[chain.model]) is None:
            return None
        values = atom_plddt[chain.alpha_indices]
        # A template that was copied into a model has no values, or a constant one.
        return values if values.min() < values.max() else None


def read_structure(
    file: InputFile, plddt: bool | None = None, split_merged: bool = True
) -> list[tuple[str, Structure]]:
    """Read every protein chain of a structure file.

    Parameters
    ----------
    file : Path or MemoryFile
        A PDB, PQR, mmCIF or BinaryCIF file.
    plddt : bool, optional
        Whether the file holds pLDDT. By default its header and its values decide.
    split_merged : bool
        Whether to split a chain at a break that no missing loop accounts for.

    Returns
    -------
    list of (str, Structure)
        The sequence and coordinates of each chain of the first model.
    """
    is_binary = is_binary_cif(read_signature(file))
    structure_file = StructureFile(file, is_binary, plddt, split_merged=split_merged)
    chains = []
    for name in structure_file.chains:
        with prefix_errors(f"chain {name}"):
            chains.append(structure_file.read_chain(name)[:2])
    return chains


def _read_models(file: InputFile, is_binary: bool) -> Iterator[CoordinateModel]:
    if is_binary:
        return read_binary_cif(read_bytes(file, MAX_BYTES))
    text = _read_ascii(file)
    if b"\x1b" in text:
        text = _ANSI_COLOUR.sub(b"", text)
    if not text or text.isspace():
        raise InputError("is empty")
    match detect_structure_format(text):
        case StructureFormat.MMCIF:
            return read_mmcif(text)
        case StructureFormat.MMCIF_WITHOUT_BLOCK:
            return read_mmcif(b"data_unnamed\n" + text)
        case StructureFormat.PDB:
            return read_pdb(text, is_pqr=split_file_name(file)[1] == ".pqr")


def _read_ascii(file: InputFile) -> bytes:
    """Read the text, or only the first model of a trajectory over the limits."""
    chunks, size, line_count = [], 0, 0
    for chunk in read_chunks(file):
        if not chunk.isascii():
            chunk = chunk.replace("\xa0", " ").replace("\ufeff", "")
        chunks.append(chunk.encode("ascii", "replace").replace(b"\0", b""))
        size += len(chunk)
        is_newline = np.frombuffer(chunks[-1], np.uint8) == ord("\n")
        line_count += int(np.count_nonzero(is_newline))
        if size > MAX_BYTES or line_count > MAX_LINES:
            first_model, terminator, rest = b"".join(chunks).partition(b"\nENDMDL")
            if terminator and b"\nEND\n" not in rest and b"\nEND " not in rest:
                return first_model + terminator
            raise InputError(
                f"is past the limit of {MAX_BYTES // 10**6} MB or {MAX_LINES:,} lines "
                "for a structure; save only the chains that you need"
            )
    return b"".join(chunks)


def _extract_atoms(chain: ProteinChain) -> Shaped[np.ndarray, " atoms"]:
    """Copy all atoms of the chain's residues, with `residue` as an index into it."""
    residues = chain.get_alpha_field("residue")
    atom_residues = chain.model.atoms["residue"]
    start, stop = np.searchsorted(atom_residues, [residues[0], residues[-1] + 1])
    index_by_residue = np.full(residues[-1] + 1, -1, ATOM["residue"])
    index_by_residue[residues] = np.arange(len(residues))
    indices = index_by_residue[atom_residues[start:stop]]
    atoms = chain.model.atoms[start:stop].compress(indices >= 0)
    atoms["residue"] = indices[indices >= 0]
    return atoms


def _find_fragment(chain: ProteinChain, stem: str) -> Fragment | None:
    """Identify an AlphaFold DB fragment after the first, by its header or file name."""
    header = chain.model.header
    if header.is_alphafold_db and header.uniprot_start:
        accession, offset = header.uniprot_start[0], header.uniprot_start[1] - 1
    elif match := _FRAGMENT_NAME.search(stem):
        accession = match["accession"]
        offset = FRAGMENT_STRIDE * (int(match["number"]) - 1)
    else:
        return None
    if offset <= 0:
        return None
    first, last = chain.get_alpha_field("number")[[0, -1]].tolist()
    if last > FRAGMENT_LENGTH:  # already renumbered along the full-length protein
        first, last = first - offset, last - offset
    # Only a protein's last fragment is shorter than `FRAGMENT_LENGTH`.
    return Fragment(
        accession, offset + first, offset + last, first == 1, last == FRAGMENT_LENGTH
    )
