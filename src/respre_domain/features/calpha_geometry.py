"""Rotation-invariant features of a Cα trace, for residues and for residue pairs.

Missing coordinates are NaN, and every feature that depends on one is 0.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

#: Consecutive Cα that are further apart than this, in Å, are a chain break.
MAX_CALPHA_SPACING = 4.5
#: The sequence offsets whose positions describe a residue's secondary structure.
LOCAL_OFFSETS = (-5, -4, -3, -2, 2, 3, 4, 5)
#: A position for each offset, and whether there are coordinates, a frame and a break.
LOCAL_FEATURE_COUNT = 3 * len(LOCAL_OFFSETS) + 3
#: The centres of the radial basis functions of a pair's distance, and their width (Å).
DISTANCE_CENTRES, DISTANCE_WIDTH = (4.0, 5.5, 7.0, 8.5, 10.0), 1.5
#: The distance, its direction in both frames, and the cosines between the frames' axes.
PAIR_FEATURE_COUNT = len(DISTANCE_CENTRES) + 3 * 3
#: Local positions are divided by this length in Å, and clamped to ±2.
_POSITION_SCALE = 6.0


def compute_frames(calpha: Float[Tensor, "length 3"]) -> Float[Tensor, "length 3 3"]:
    """Return each residue's axes: along the chain, toward its side chain, and normal.

    Parameters
    ----------
    calpha : Tensor
        Cα coordinates in Å, of chains separated and followed by rows of NaN. A residue
        that is not bonded to both of its sequence neighbours has a frame of zeros.
    """
    bonds = torch.stack([calpha - calpha.roll(1, 0), calpha.roll(-1, 0) - calpha])
    is_bonded = (bonds.norm(dim=-1) < MAX_CALPHA_SPACING).all(0)
    incoming, outgoing = functional.normalize(bonds, dim=-1)
    tangent = functional.normalize(incoming + outgoing, dim=-1)
    outward = functional.normalize(incoming - outgoing, dim=-1)
    frames = torch.stack([tangent, outward, torch.linalg.cross(tangent, outward)], 1)
    return frames.where(is_bonded[:, None, None], 0)


def compute_local_features(
    calpha: Float[Tensor, "length 3"], frames: Float[Tensor, "length 3 3"]
) -> Float[Tensor, "length local_features"]:
    """Return the positions of each residue's sequence neighbours in its frame.

    Parameters
    ----------
    calpha, frames : Tensor
        The input and the output of `compute_frames`.
    """
    shifted = torch.stack([calpha.roll(-offset, 0) for offset in LOCAL_OFFSETS], -1)
    positions = frames @ (shifted - calpha[..., None]).nan_to_num(0)
    has_coordinates = calpha[:, 0].isfinite()
    has_frame = frames[:, 0].any(-1)
    follows_break = (calpha - calpha.roll(1, 0)).norm(dim=-1) >= MAX_CALPHA_SPACING
    flags = torch.stack([has_coordinates, has_frame, follows_break], 1)
    return torch.cat([(positions.flatten(1) / _POSITION_SCALE).clamp(-2, 2), flags], 1)


def compute_pair_features(
    calpha: Float[Tensor, "length 3"],
    frames: Float[Tensor, "length 3 3"],
    pairs: Int[Tensor, "pairs 2"],
) -> Float[Tensor, "pairs pair_features"]:
    """Return the distance and the relative orientation of each pair of residues.

    Parameters
    ----------
    calpha, frames : Tensor
        The input and the output of `compute_frames`.
    pairs : Tensor
        Residue indices.
    """
    # The pair axis is last, so that each operation vectorises over it.
    table = torch.cat([calpha[:, None], frames], 1).flatten(1)
    first, second = (
        table.index_select(0, indices).T.contiguous().view(4, 3, -1)
        for indices in pairs.T
    )
    offset = second[0] - first[0]
    distance = offset.square().sum(0).sqrt()
    direction = offset / distance
    radial = [(distance - centre) / DISTANCE_WIDTH for centre in DISTANCE_CENTRES]
    features = [
        (-torch.stack(radial).square()).exp(),
        (first[1:] * direction).sum(1),
        (second[1:] * direction).sum(1),
        (first[1:] * second[1:]).sum(1),
    ]
    return torch.cat(features).nan_to_num(0).T
