"""Writer of a PDB file for each domain of a structure."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

import gemmi
import numpy as np
from jaxtyping import Shaped

from respre_domain.core.prediction import ChainResult

#: The characters of a value that fit on one 80-column REMARK line.
_REMARK_WIDTH = 60


def format_domain_pdbs(result: ChainResult) -> Iterator[str]:
    """Cut a structure into its domains.

    Parameters
    ----------
    result
        A prediction. Without a structure's atoms, nothing is yielded.

    Yields
    ------
    str
        For each domain, all atoms of its residues under their author numbers, after
        `REMARK 999` lines that name the source, the chain, the domain and its chopping.
        A constant B-factor column is replaced by the model's pLDDT, if it has any.
    """
    target, structure = result.target, result.target.structure
    if structure is None or structure.atoms is None:
        return
    # The PDB format has one column for the chain's name.
    chain_name = structure.chain_id or ""
    chain_atoms = structure.atoms
    if structure.plddt is not None and np.ptp(chain_atoms["b_factor"]) == 0:
        # Boltz may write its pLDDT only to ModelCIF's table of local quality.
        chain_atoms = chain_atoms.copy()
        chain_atoms["b_factor"] = structure.plddt.take(chain_atoms["residue"])
    labels = result.domains.labels().take(chain_atoms["residue"])
    choppings = result.chopping.split(",")
    for index in range(len(result.domains)):
        remarks = (
            _format_remark("SOURCE", target.source),
            _format_remark("CHAIN", target.id),
            _format_remark("DOMAIN", f"{index + 1} OF {len(result.domains)}"),
            _format_remark("CHOPPING", choppings[index]),
        )
        atoms = chain_atoms[labels == index]
        yield "".join(remarks) + format_pdb(
            atoms, chain_name if len(chain_name) == 1 else "A"
        )


def format_pdb(atoms: Shaped[np.ndarray, " atoms"], chain_name: str = "A") -> str:
    """Format atoms as a PDB file of one chain.

    Parameters
    ----------
    atoms
        Rows of `Structure.atoms`.
    chain_name
        One character.

    Returns
    -------
    str
    """
    chain, model, structure = gemmi.Chain(chain_name), gemmi.Model(1), gemmi.Structure()
    for _, residue_atoms in groupby(atoms, itemgetter("residue")):
        chain.add_residue(_make_residue(list(residue_atoms)))
    model.add_chain(chain)
    structure.add_model(model)
    options = gemmi.PdbWriteOptions(minimal=True, cryst1_record=False, end_record=True)
    return structure.make_pdb_string(options)


def _format_remark(key: str, value: str) -> str:
    """A long value continues on further lines. Escapes keep it printable ASCII."""
    text = value.encode("unicode_escape").decode()
    return "".join(
        f"REMARK 999 {key:<8} {text[start : start + _REMARK_WIDTH]}\n"
        for start in range(0, len(text), _REMARK_WIDTH)
    )


def _make_residue(atoms: list[np.void]) -> gemmi.Residue:
    first, residue = atoms[0], gemmi.Residue()
    residue.name = first["residue_name"].decode()
    residue.seqid = gemmi.SeqId(first["number"], first["insertion"].decode() or " ")
    residue.segment = first["segment"].decode()
    residue.het_flag = "H" if first["hetero"] else "A"
    for row in atoms:
        atom = gemmi.Atom()
        atom.name = row["name"].decode()
        atom.altloc = row["altloc"].decode() or "\0"
        atom.element = gemmi.Element(_infer_element(atom.name, row["element"].decode()))
        atom.pos = gemmi.Position(*row["position"])
        atom.occ, atom.b_iso = row["occupancy"], row["b_factor"]
        atom.charge = row["charge"]
        residue.add_atom(atom)
    return residue


def _infer_element(atom_name: str, declared_element: str) -> str:
    """In an amino acid, an atom's name starts with its element, and CA is carbon."""
    symbol = atom_name.lstrip("0123456789")
    if symbol.startswith(declared_element.upper()) and atom_name != "CA":
        return declared_element
    return symbol[:2] if symbol.startswith(("SE", "CL", "BR")) else symbol[:1]
