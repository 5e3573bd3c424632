"""Rejecting chains whose coordinates or residue numbers are not those of a protein."""

from collections import Counter

import numpy as np
from jaxtyping import Shaped

from respre_domain.core.errors import InputError
from respre_domain.formats.readers.chains import (
    MAX_ALTERNATE_DISTANCE,
    ProteinChain,
    find_placeholders,
)

#: The distance between consecutive Cα, and its ordinary deviation, in Å.
ALPHA_STEP, ALPHA_STEP_TOLERANCE = 3.8, 0.3
#: The fraction by which a chain's typical step may differ from `ALPHA_STEP`.
SCALE_TOLERANCE = 0.4
#: The minimum length of a chain whose scale, and whose shape, is checked.
MIN_SCALE_CHECK_LENGTH, MIN_SHAPE_CHECK_LENGTH = 6, 20
#: A globular protein of N residues has a radius of gyration near 2.2 N^0.38 Å. The most
#: compact real chains reach 0.89 of that.
GYRATION_PREFACTOR, GYRATION_EXPONENT, MIN_GYRATION_RATIO = 2.2, 0.38, 0.7
#: Real chains average at most 2.1 Cα in each occupied cube with an edge of 6 Å.
VOXEL_EDGE, MAX_RESIDUES_PER_VOXEL = 6.0, 3.0
#: A chain is flat if its standard deviation, in Å, is below the first value along one
#: principal axis and above the second along the others. A helix has 1.6 in width.
MIN_THICKNESS, MIN_FLAT_WIDTH = 0.5, 2.5
#: The minimum edge of a periodic box, in Å. Smaller unit cells are placeholders.
MIN_BOX_EDGE = 15.0

#: gemmi's value for a missing residue number.
_MISSING_NUMBER = np.iinfo(np.int32).min
#: The atom name CA as an integer, which compares faster than text.
_ALPHA_NAME = np.array(b"CA", "S8").view(np.uint64)


def remove_placeholders(chain: ProteinChain) -> ProteinChain:
    """Return `chain` without the residues that a program could not build.

    Raises
    ------
    InputError
        If a coordinate is not finite, or most residues are placeholders.
    """
    if not (is_finite := np.isfinite(chain.positions).all(1)).all():
        number = chain[~is_finite].numbering[0]
        raise InputError(f"has no usable coordinates for residue {number}")
    is_placeholder = find_placeholders(chain)
    if is_placeholder.sum() > max(len(chain) / 2, 1):
        raise InputError("has no usable coordinates")
    return chain[~is_placeholder] if is_placeholder.sum() > 1 else chain


def validate_chain(chain: ProteinChain, atoms: Shaped[np.ndarray, " atoms"]) -> None:
    """Raise `InputError` unless a chain is a uniquely numbered protein backbone.

    Parameters
    ----------
    chain : ProteinChain
        The chain, without placeholders.
    atoms : ndarray, shape=(atoms,), dtype=ATOM
        All atoms of its residues, with `residue` as an index into `chain`.
    """
    if len(chain) == 1:
        raise InputError("has a single residue, which is not a protein chain")
    _check_numbers(chain, atoms)
    if len(chain) >= MIN_SCALE_CHECK_LENGTH:
        _check_scale(chain)
    if is_wrapped_in_box(chain):
        raise InputError(
            "is wrapped across the boundaries of its periodic box; make it whole first"
        )
    if len(chain) >= MIN_SHAPE_CHECK_LENGTH:
        _check_shape(chain)


def _check_numbers(chain: ProteinChain, atoms: np.ndarray) -> None:
    if (chain.get_alpha_field("number") == _MISSING_NUMBER).any():
        raise InputError("has a residue without a number")
    numbering, duplicates = chain.numbering, []
    if len(set(numbering)) < len(numbering):
        duplicates = [name for name, count in Counter(numbering).items() if count > 1]
    # gemmi merges residues with equal names and numbers, which leaves a distant Cα.
    is_alpha = atoms["name"].view(np.uint64) == _ALPHA_NAME
    if np.count_nonzero(is_alpha) > len(chain):
        alpha = atoms.compress(is_alpha & (atoms["altloc"] == b""))
        # Indexing with a record field takes mypy minutes, and `take` does not.
        kept_positions: np.ndarray = chain.positions.take(alpha["residue"], 0)
        offsets = np.abs(alpha["position"] - kept_positions)
        merged = alpha["residue"][offsets.max(1, initial=0) > MAX_ALTERNATE_DISTANCE]
        duplicates += [numbering[index] for index in merged[:1]]
    if duplicates:
        raise InputError(f"has two residues numbered {duplicates[0]}; renumber it")


def _check_scale(chain: ProteinChain) -> None:
    # The lower quartile is a bonded step even if half of the residues are missing.
    step = np.sort(chain.step_lengths)[len(chain) // 4]
    if abs(10 * step / ALPHA_STEP - 1) < SCALE_TOLERANCE:
        raise InputError("has coordinates in nanometres; convert them to ångströms")
    if abs(step / ALPHA_STEP - 1) > SCALE_TOLERANCE:
        raise InputError(
            f"is not a protein backbone: consecutive Cα are {step:.1f} Å apart, "
            f"not {ALPHA_STEP}"
        )


def _check_shape(chain: ProteinChain) -> None:
    """Reject collapsed or flat coordinates. A straight chain is valid input."""
    length = len(chain)
    centred = chain.positions - chain.positions.mean(0, dtype=float)
    variances = np.linalg.eigvalsh(centred.T @ centred / length).clip(0)
    thickness, width, _ = np.sqrt(variances)
    if thickness < MIN_THICKNESS and width > MIN_FLAT_WIDTH:
        raise InputError(
            f"is not a protein backbone: it is flat, with its Cα {thickness:.1f} Å "
            f"(RMS) from one plane where the minimum is {MIN_THICKNESS}"
        )
    radius = np.sqrt(variances.sum())
    expected_radius = GYRATION_PREFACTOR * length**GYRATION_EXPONENT
    if radius < MIN_GYRATION_RATIO * expected_radius:
        raise InputError(
            f"is not a protein backbone: it is collapsed, with a radius of gyration of "
            f"{radius:.1f} Å where {length:,} residues need about {expected_radius:.0f}"
        )
    voxels = np.floor(centred / VOXEL_EDGE).astype(np.int64) @ [1, 1 << 20, 1 << 40]
    if (density := length / len(set(voxels.tolist()))) > MAX_RESIDUES_PER_VOXEL:
        raise InputError(
            f"is not a protein backbone: its residues overlap, with {density:.1f} Cα "
            f"per {VOXEL_EDGE:g} Å cube where the limit is {MAX_RESIDUES_PER_VOXEL:g}"
        )


def is_wrapped_in_box(chain: ProteinChain) -> bool:
    """Return whether a peptide bond of `chain` crosses a periodic box's boundary."""
    cell = chain.model.cell
    if min(cell.a, cell.b, cell.c) < MIN_BOX_EDGE:
        return False
    is_jump = chain.step_lengths > MIN_BOX_EDGE - ALPHA_STEP
    if not (is_jump := is_jump & (chain.number_steps == 1)).any():
        return False
    fractional = np.diff(chain.positions, axis=0)[is_jump] @ cell.frac.mat.array.T
    minimum_images = (fractional - fractional.round()) @ cell.orth.mat.array.T
    deviations = np.abs(np.linalg.norm(minimum_images, axis=1) - ALPHA_STEP)
    return bool((deviations < ALPHA_STEP_TOLERANCE).any())
