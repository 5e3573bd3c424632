"""Distances, contacts, secondary structure and shape strings from coordinates.

Coordinates contain each residue's N, Cα, C, O and Cβ, with NaN for a missing atom.
"""

import numpy as np
import torch
from jaxtyping import Float, Float32, Int
from torch import Tensor

from respre_domain.core.target import CONTACT_DISTANCE, get_contact_coordinates

#: Coil, helix and strand.
SECONDARY_STATES = "CHE"
#: The centre (φ, ψ) of each Ramachandran region of a shape string, in degrees. Residues
#: are assigned to the nearest centre, because the DomHR paper gives no outlines.
SHAPE_CENTRES = {
    "A": (-63, -42),
    "K": (-95, -5),
    "S": (-125, 145),
    "R": (-70, 145),
    "U": (-135, 70),
    "V": (-85, 80),
    "T": (58, 38),
    "G": (95, -15),
}
#: The label of a residue with missing atoms: the `ignore_index` of cross-entropy.
UNKNOWN = -100
#: In Å. A longer distance from a C to the next N is a chain break.
_MAX_PEPTIDE_BOND_LENGTH = 2.5
#: DSSP's longest turn spans this many residues.
_MIN_DSSP_RESIDUES = 6


def compute_distances(
    points: Float[Tensor, "*batch rows 3"],
    others: Float[Tensor, "*batch columns 3"] | None = None,
) -> Float[Tensor, "*batch rows columns"]:
    """Return the distances from `points` to `others`, which defaults to `points`."""
    if others is None:
        others = points
    offsets = points.unsqueeze(-2) - others.unsqueeze(-3)
    return offsets.square().sum(-1).sqrt()


def compute_native_contacts(
    coordinates: Float32[np.ndarray, "length 5 3"], device: torch.device | None = None
) -> Float[Tensor, "length length"]:
    """Return the 0/1 contact map of `coordinates` on `device`.

    A residue with missing atoms has no contacts.
    """
    points = torch.as_tensor(get_contact_coordinates(coordinates), device=device)
    return (compute_distances(points) < CONTACT_DISTANCE).float()


def assign_secondary_structure(
    coordinates: Float32[np.ndarray, "length 5 3"],
) -> Int[np.ndarray, " length"]:
    """Return each residue's index in `SECONDARY_STATES`, by DSSP on `coordinates`.

    A residue with an incomplete backbone is `UNKNOWN`.
    """
    import pydssp

    backbone = coordinates[:, :4]
    is_complete = ~np.isnan(backbone).any(axis=(1, 2))
    if is_complete.sum() < _MIN_DSSP_RESIDUES:
        return np.full(len(backbone), UNKNOWN)
    with np.errstate(invalid="ignore", divide="ignore"):
        states = pydssp.assign(backbone, out_type="index")
    return np.where(is_complete, states, UNKNOWN)


def assign_shape_string(
    coordinates: Float32[np.ndarray, "length 5 3"],
) -> Int[np.ndarray, " length"]:
    """Return each residue's index in `SHAPE_CENTRES`, by φ and ψ in `coordinates`.

    A residue at a terminus or a chain break is `UNKNOWN`.
    """
    angles = _compute_phi_psi(coordinates)
    offsets = angles[:, None] - np.array(list(SHAPE_CENTRES.values()))
    wrapped = (offsets + 180) % 360 - 180
    nearest = np.square(wrapped).sum(-1).argmin(1)
    return np.where(np.isnan(angles).any(1), UNKNOWN, nearest)


def _compute_phi_psi(
    coordinates: Float32[np.ndarray, "length 5 3"],
) -> Float[np.ndarray, "length 2"]:
    """Return φ and ψ in degrees, with NaN where the adjacent residue is not bonded."""
    nitrogen, alpha, carbon = coordinates[:, :3].swapaxes(0, 1)
    bond_lengths = np.linalg.norm(nitrogen[1:] - carbon[:-1], axis=-1)
    is_bonded = bond_lengths < _MAX_PEPTIDE_BOND_LENGTH
    phi = _compute_dihedrals(carbon[:-1], nitrogen[1:], alpha[1:], carbon[1:])
    psi = _compute_dihedrals(nitrogen[:-1], alpha[:-1], carbon[:-1], nitrogen[1:])
    angles = np.full((len(coordinates), 2), np.nan)
    angles[1:, 0] = np.where(is_bonded, phi, np.nan)
    angles[:-1, 1] = np.where(is_bonded, psi, np.nan)
    return angles


def _compute_dihedrals(
    *atoms: Float32[np.ndarray, "count 3"],
) -> Float32[np.ndarray, " count"]:
    """Return the dihedral angles of four consecutive `atoms`, in degrees."""
    first_bond, axis, last_bond = np.diff(atoms, axis=0)
    first_normal, last_normal = np.cross(first_bond, axis), np.cross(axis, last_bond)
    sine = np.linalg.norm(axis, axis=-1) * (first_bond * last_normal).sum(-1)
    cosine = (first_normal * last_normal).sum(-1)
    return np.degrees(np.arctan2(sine, cosine))
