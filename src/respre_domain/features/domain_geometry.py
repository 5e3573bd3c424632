"""Measures of a domain's structure, as TED defines them, and close pairs of points.

TED (Lau et al. 2024) computes them on a file that holds only the domain, so residues
outside the domain do not count here either.
"""

from itertools import groupby

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

#: The distance between two residues' closest atoms under which they pack, in Å.
PACKING_DISTANCE = 5.0
#: The edge of the voxels whose count approximates a domain's volume, in Å.
VOXEL_SIZE = 5.0
#: Packing density is averaged over these residues.
HYDROPHOBIC_RESIDUES = "GALIVPFMW"
#: Atomic masses by the first letter of the element. Other atoms weigh as carbon.
ATOMIC_MASSES = {"C": 12.0107, "N": 14.0067, "O": 15.9994, "S": 32.065}
#: A backbone with Cβ has at most this many heavy atoms per residue.
MAX_BACKBONE_ATOM_COUNT = 5.1

#: DSSP's electrostatic model of a hydrogen bond (Kabsch and Sander 1983): the coupling
#: constant in kcal/mol × Å, the maximum energy, and the maximum O-N distance in Å.
COUPLING_CONSTANT, MAX_BOND_ENERGY, MAX_BOND_LENGTH = 27.888, -0.5, 5.2
#: The maximum C-N distance of a peptide bond, in Å.
MAX_PEPTIDE_BOND_LENGTH = 2.5

_COIL, _ALPHA_HELIX, _HELIX_3_10, _STRAND = range(4)
#: The rows of `find_close_pairs` that are compared in one matrix product.
_BLOCK_SIZE = 128


def find_close_pairs(
    first: Float[np.ndarray, "rows 3"],
    second: Float[np.ndarray, "columns 3"],
    cutoff: float,
) -> tuple[Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
    """Find the pairs of points from two sets that are closer than `cutoff`.

    Each block of consecutive rows is compared, in one matrix product, with the columns
    near its bounding box. SciPy's k-d tree is slow to import.

    Parameters
    ----------
    first, second
        Coordinates in Å, in chain order. A point with a NaN is in no pair.
    cutoff
        The distance in Å.

    Returns
    -------
    rows, columns : ndarray of int
        For each pair, the index in `first` and the index in `second`.
    """
    rows, columns = [np.empty(0, int)], [np.empty(0, int)]
    first_axes, second_axes = first.T.copy(), second.T.copy()
    for start in range(0, len(first), _BLOCK_SIZE):
        block = first_axes[:, start : start + _BLOCK_SIZE]
        low = np.fmin.reduce(block, axis=1, keepdims=True) - cutoff
        high = np.fmax.reduce(block, axis=1, keepdims=True) + cutoff
        nearby = np.flatnonzero(((low < second_axes) & (second_axes < high)).all(0))
        if not len(nearby):
            continue
        # |a - b|² < cutoff² is a·b - |b|²/2 - (|a|² - cutoff²)/2 > 0. Centring on the
        # box keeps the rounding error of float32 near 0.0001 Å.
        left = np.ones((5, block.shape[1]), np.float32)
        right = np.ones((5, len(nearby)), np.float32)
        left[:3] = block - (centre := (low + high) / 2)
        right[:3] = second_axes.take(nearby, axis=1) - centre
        left[3] = (cutoff**2 - np.square(left[:3]).sum(0)) / 2
        right[4] = np.square(right[:3]).sum(0) / -2
        hits = np.flatnonzero(left.T @ right > 0)
        block_rows = hits // len(nearby)
        rows.append(start + block_rows)
        columns.append(nearby[hits - block_rows * len(nearby)])
    return np.concatenate(rows), np.concatenate(columns)


def compute_packing_density(
    positions: Float[np.ndarray, "atoms 3"],
    residue_indices: Int[np.ndarray, " atoms"],
    sequence: str,
) -> float | None:
    """Average the number of residues within 5 Å of each hydrophobic residue.

    Parameters
    ----------
    positions
        The domain's heavy atoms.
    residue_indices
        Each atom's residue, as an index into `sequence`.
    sequence
        The chain's sequence.

    Returns
    -------
    float or None
        A residue counts itself. None if the domain has no hydrophobic residue.
    """
    is_hydrophobic = _match_residues(sequence, HYDROPHOBIC_RESIDUES)[residue_indices]
    centres = residue_indices[is_hydrophobic].astype(np.uint32)
    if not len(centres):
        return None
    rows, columns = find_close_pairs(
        positions[is_hydrophobic], positions, PACKING_DISTANCE
    )
    keys = (centres << 16)[rows] + residue_indices.astype(np.uint32)[columns]
    return _count_distinct(keys) / _count_distinct(centres)


def compute_normed_radius_of_gyration(
    positions: Float[np.ndarray, "atoms 3"], elements: Shaped[np.ndarray, " atoms"]
) -> float:
    """Divide the radius of gyration by that of a sphere of the domain's volume.

    Two details follow TED's code, so that its threshold of 0.356 applies: voxel indices
    are truncated towards zero, and the sphere's radius is 3π/4 × volume^(1/3).

    Parameters
    ----------
    positions
        The domain's heavy atoms.
    elements
        The first letter of each atom's element, as an ASCII code.

    Returns
    -------
    float
    """
    masses = np.full(len(elements), ATOMIC_MASSES["C"])
    for element, mass in ATOMIC_MASSES.items():
        masses[elements == ord(element)] = mass
    weights, points = masses / masses.sum(), positions.astype(float)
    variance = (weights @ np.square(points) - np.square(weights @ points)).sum()
    voxel_keys = np.trunc(points / VOXEL_SIZE) @ [1.0, 2.0**17, 2.0**34]
    sphere_radius = 0.75 * np.pi * VOXEL_SIZE * np.cbrt(_count_distinct(voxel_keys))
    return float(np.sqrt(variance / 0.6) / sphere_radius)


def count_helices_and_strands(
    coordinates: Float[np.ndarray, "length 5 3"], sequence: str
) -> tuple[int, int]:
    """Count the α- and 3-10-helices, and the strands, by DSSP's hydrogen bonds.

    Parameters
    ----------
    coordinates
        Each residue's N, Cα, C, O and Cβ. Residues outside the domain are NaN.
    sequence
        The same residues. Proline donates no hydrogen bond.

    Returns
    -------
    helix_count, strand_count : int
    """
    bonds = _find_hydrogen_bonds(coordinates, sequence)
    is_bridged = np.zeros(len(sequence) + 2, bool)
    for i, j in bonds:
        if (j, i) in bonds:
            is_bridged[i] = True
        if (j - 2, i + 2) in bonds and abs(j - i - 2) > 2:
            is_bridged[i + 1] = is_bridged[j - 1] = True
        if (j, i + 2) in bonds and abs(j - i - 1) > 2:
            is_bridged[i + 1] = is_bridged[j] = True
    # A bulge of one residue does not end a strand, and an isolated bridge is no strand.
    is_bridged[1:-1] |= is_bridged[:-2] & is_bridged[2:]
    is_bridged[1:-1] &= is_bridged[:-2] | is_bridged[2:]
    states = (is_bridged * _STRAND).tolist()
    turns = [(i, j) for i, j in bonds if j - i in (3, 4) and (i + 1, j + 1) in bonds]
    for i, j in sorted(turns, key=lambda turn: turn[0] - turn[1]):
        if j - i == 4:
            states[i + 1 : j + 1] = [_ALPHA_HELIX] * 4
        elif {_COIL, _HELIX_3_10}.issuperset(states[i + 1 : j + 1]):
            states[i + 1 : j + 1] = [_HELIX_3_10] * 3
    elements = [state for state, _ in groupby(states) if state != _COIL]
    return len(elements) - elements.count(_STRAND), elements.count(_STRAND)


def _find_hydrogen_bonds(
    coordinates: Float[np.ndarray, "length 5 3"], sequence: str
) -> set[tuple[int, int]]:
    """The pairs (i, j) in which the C=O of residue i accepts the N-H of residue j."""
    nitrogen, _, carbon, oxygen, _ = coordinates.swapaxes(0, 1)
    acceptors, donors = find_close_pairs(oxygen, nitrogen, MAX_BOND_LENGTH)
    is_candidate = (abs(acceptors - donors) > 2) & (donors > 0)
    is_candidate &= ~_match_residues(sequence, "P")[donors]
    acceptors, donors = acceptors[is_candidate], donors[is_candidate]

    n, c, o = nitrogen[donors], carbon[acceptors], oxygen[acceptors]
    previous_carbon = carbon[donors - 1]
    carbonyl = previous_carbon - oxygen[donors - 1]
    with np.errstate(divide="ignore", invalid="ignore"):
        h = n + carbonyl / np.linalg.norm(carbonyl, axis=1, keepdims=True)
        offsets = np.stack([o - n, c - h, o - h, c - n, previous_carbon - n])
        lengths = np.sqrt(np.einsum("kpx,kpx->kp", offsets, offsets))
        energies = COUPLING_CONSTANT * (np.array([1, 1, -1, -1]) @ (1 / lengths[:4]))
    is_bond = (energies < MAX_BOND_ENERGY) & (lengths[4] < MAX_PEPTIDE_BOND_LENGTH)
    return set(zip(acceptors[is_bond].tolist(), donors[is_bond].tolist(), strict=True))


def _match_residues(sequence: str, residue_types: str) -> Bool[np.ndarray, " length"]:
    is_listed = np.zeros(256, bool)
    is_listed[list(residue_types.encode())] = True
    return is_listed[np.frombuffer(sequence.encode(), np.uint8)]


def _count_distinct(values: Shaped[np.ndarray, " count"]) -> int:
    """Several times faster than `np.unique`, which hashes."""
    return 1 + int(np.count_nonzero(np.diff(np.sort(values))))
