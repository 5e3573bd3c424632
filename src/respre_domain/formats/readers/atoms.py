"""`CoordinateModel`: the atoms and header of a structure file, as NumPy arrays."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import gemmi
import numpy as np
from jaxtyping import Bool, Float32, Int, Shaped

from respre_domain.core.errors import InputError

#: One atom. `residue` is a zero-based index into a model's or a `Structure`'s residues.
ATOM = np.dtype(
    [
        ("residue", "i4"),
        ("serial", "i4"),
        ("number", "i4"),
        ("position", "f4", 3),
        ("occupancy", "f4"),
        ("b_factor", "f4"),
        ("name", "S8"),
        ("residue_name", "S8"),
        ("segment", "S4"),
        ("element", "S2"),
        ("insertion", "S1"),
        ("altloc", "S1"),
        ("charge", "i1"),
        ("hetero", "?"),
    ]
)

#: A coordinate of greater magnitude, in Å, is read as NaN.
MAX_COORDINATE = 1e6

#: Force fields' names for protonation states. The PDB's component dictionary lacks
#: them, or uses them for ligands.
_FORCE_FIELD_CODES = {
    **dict.fromkeys(["HID", "HIE", "HIP", "HSD", "HSE", "HSP", "HSH"], "H"),
    **dict.fromkeys(["CYX", "CYM", "CYN"], "C"),
    **{"ASH": "D", "GLH": "E", "LYN": "K", "LSN": "K", "ARN": "R"},
}
_EXPERIMENT = re.compile(r"DIFFRACTION|NMR|MICROSCOPY|CRYSTALLOGRAPHY", re.IGNORECASE)
_PREDICTOR_TITLE = re.compile(r"(ALPHAFOLD|ESMFOLD).*PREDICTION", re.IGNORECASE)


@dataclass(frozen=True)
class StructureHeader:
    """The metadata of a structure file that the readers use."""

    #: True if it declares a predicted model, False if an experiment, else None.
    declares_plddt: bool | None
    #: Whether it is the header of an AlphaFold DB entry.
    is_alphafold_db: bool
    #: By chain id, the one-letter sequence of SEQRES or `entity_poly`.
    sequences: Mapping[str, str]
    #: The first UniProt accession, and the position in it at which the model starts.
    uniprot_start: tuple[str, int] | None


@dataclass(frozen=True, eq=False)
class CoordinateModel:
    """The first model of one file, before it is split into protein chains."""

    atoms: Shaped[np.ndarray, " atoms"]
    chain_ids: Shaped[np.ndarray, " atoms"]
    #: Increases at each explicit boundary: TER, or a new chain, segment or entity.
    parts: Int[np.ndarray, " atoms"]
    cell: gemmi.UnitCell
    header: StructureHeader
    #: From ModelCIF's table of local quality, with NaN where that has no value.
    table_plddt: Float32[np.ndarray, " atoms"] | None = None
    #: The number in the MODEL record.
    number: int = 1


@lru_cache(maxsize=1024)
def get_one_letter_code(residue_name: str) -> str | None:
    """Return the code of the amino acid `residue_name` or of its parent, else None."""
    name = residue_name.upper()
    if name in _FORCE_FIELD_CODES:
        return _FORCE_FIELD_CODES[name]
    residue = gemmi.find_tabulated_residue(name)
    if residue is not None and residue.is_amino_acid():
        return residue.one_letter_code.upper().strip() or "X"
    return None


def find_changes(values: Shaped[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
    """Mark the first of `values`, and each that differs from its predecessor."""
    is_changed = np.empty(len(values), bool)
    is_changed[:1] = True
    np.not_equal(values[1:], values[:-1], out=is_changed[1:])
    return is_changed


@contextmanager
def convert_gemmi_errors(format_name: str) -> Iterator[None]:
    """Re-raise gemmi's exceptions as a one-line `InputError` about `format_name`."""
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"is not a valid {format_name} file: {cause}") from error


def build_atom_array(
    structure: gemmi.Structure, parts: Int[np.ndarray, " atoms"]
) -> Shaped[np.ndarray, " atoms"]:
    """Convert a parsed structure to an array of `ATOM`, with `segment` left empty.

    Parameters
    ----------
    structure : gemmi.Structure
        A structure with one model.
    parts : ndarray, shape=(atoms,), dtype=int
        `CoordinateModel.parts`. A new residue starts wherever this changes.
    """
    flat = gemmi.FlatStructure(structure)
    flat.strings_as_numbers = False
    atoms = np.zeros(len(flat), ATOM)
    atoms["serial"] = flat.serials
    atoms["number"] = flat.resnums
    positions = np.asfortranarray(flat.pos)
    positions[np.abs(positions) > MAX_COORDINATE] = np.nan
    atoms["position"].T[:] = positions.T
    atoms["occupancy"] = flat.occ
    atoms["b_factor"] = flat.b_iso
    atoms["name"] = flat.atom_names
    atoms["residue_name"] = flat.residue_names
    atoms["element"] = flat.element_names
    atoms["insertion"] = flat.icodes.view("S1")
    atoms["altloc"] = flat.altlocs.view("S1")
    atoms["charge"] = flat.charge
    atoms["hetero"] = flat.het_flags == ord("H")
    is_start = find_changes(parts) | find_changes(flat.resnums)
    is_start |= find_changes(flat.icodes)
    is_start |= find_changes(atoms["residue_name"].view(np.uint64))
    atoms["residue"] = np.cumsum(is_start) - 1
    return atoms


def get_entity_sequences(structure: gemmi.Structure) -> dict[str, str]:
    """Return the one-letter sequence that `structure` declares for each entity name."""
    return {
        # Microheterogeneity lists a position's alternatives with commas.
        entity.name: "".join(
            get_one_letter_code(name.partition(",")[0]) or "X"
            for name in entity.full_sequence
        )
        for entity in structure.entities
    }


def parse_header(
    structure: gemmi.Structure,
    sequences: Mapping[str, str],
    uniprot_start: tuple[str, int] | None,
    has_plddt_metric: bool = False,
) -> StructureHeader:
    """Extract the metadata of a parsed PDB or mmCIF file.

    Parameters
    ----------
    structure : gemmi.Structure
        The parsed file.
    sequences : mapping of str to str
        The declared sequence of each chain id.
    uniprot_start : (str, int) or None
        The value of `StructureHeader.uniprot_start`, which gemmi does not expose.
    has_plddt_metric : bool
        Whether the file's ModelCIF categories define a pLDDT metric.
    """
    info = dict(structure.info.items())
    title = _PREDICTOR_TITLE.search(info.get("_struct.title", ""))
    declares_plddt = None
    if structure.resolution > 0 or _EXPERIMENT.search(info.get("_exptl.method", "")):
        declares_plddt = False
    elif (
        title
        or has_plddt_metric
        or any("PLDDT" in remark.upper() for remark in structure.raw_remarks)
    ):
        declares_plddt = True
    is_alphafold_db = info.get("_entry.id", "").startswith("AF-") or bool(
        title and title[1].upper() == "ALPHAFOLD"
    )
    return StructureHeader(declares_plddt, is_alphafold_db, sequences, uniprot_start)
