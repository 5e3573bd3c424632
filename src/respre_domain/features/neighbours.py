"""A chain as a graph whose edges join residues that are close in space."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Float32, Int, UInt8

from respre_domain.core.alphabet import GAP, encode_sequence
from respre_domain.core.limits import LOW_PLDDT
from respre_domain.core.target import MIN_CONTACT_SEPARATION, NEIGHBOUR_DISTANCE

#: Pairs with a smaller sequence separation carry no information about packing.
MIN_PACKING_SEPARATION = 5
#: Contacts with a lower probability are excluded from a graph.
MIN_CONTACT_PROBABILITY = 0.1
#: The maximum number of contacts kept per residue. A folded protein has about two.
MAX_CONTACTS_PER_RESIDUE = 4
#: The sweep is superlinear, so more points than this are worth importing a k-d tree.
MAX_SWEEP_POINTS = 10_000
#: The number of points whose distances are computed in one array operation.
_STRIP_SIZE = 128


def find_neighbour_pairs(
    points: Float[np.ndarray, "length 3"],
) -> Int[np.ndarray, "pairs 2"]:
    """Return the index pairs i < j that lie within `NEIGHBOUR_DISTANCE`.

    Parameters
    ----------
    points : ndarray
        Coordinates in Å. A row of NaN is a missing point, which is in no pair.
    """
    present = np.flatnonzero(np.isfinite(points).all(1))
    if not len(present):
        return np.empty((0, 2), int)
    if len(present) > MAX_SWEEP_POINTS:
        from scipy.spatial import KDTree

        tree = KDTree(points[present])
        return present[tree.query_pairs(NEIGHBOUR_DISTANCE, output_type="ndarray")]
    # Sweep along the longest axis. Importing SciPy's k-d tree would take longer than
    # this takes on hundreds of chains.
    axis = np.ptp(points[present], axis=0).argmax()
    order = present[points[present, axis].argsort()]
    axes = points[order].astype(float).T.copy()
    stops = np.searchsorted(axes[axis], axes[axis] + NEIGHBOUR_DISTANCE, "right")
    pairs = []
    for start in range(0, len(order), _STRIP_SIZE):
        rows = slice(start, start + _STRIP_SIZE)
        columns = slice(start, stops[rows][-1])
        squares = sum((values[rows, None] - values[columns]) ** 2 for values in axes)
        pairs.append(start + np.argwhere(np.triu(squares <= NEIGHBOUR_DISTANCE**2, 1)))
    first, second = order[np.concatenate(pairs)].T
    return np.stack([np.minimum(first, second), np.maximum(first, second)], 1)


def encode_informative_states(sequence: str) -> UInt8[np.ndarray, " length"]:
    """Encode a sequence, with a placeholder such as poly-glycine as unknown residues.

    Parameters
    ----------
    sequence : str
        One-letter codes. A code that makes up over half of them is a placeholder.
    """
    states = encode_sequence(sequence)
    ((most_common, count),) = Counter(sequence).most_common(1)
    if count <= len(sequence) / 2:
        return states
    return np.where(states == encode_sequence(most_common), np.uint8(GAP), states)


def hide_unreliable_coordinates(
    calpha: Float[np.ndarray, "length 3"], plddt: Float[np.ndarray, " length"] | None
) -> Float[np.ndarray, "length 3"]:
    """Replace coordinates under `LOW_PLDDT`, which are unlike a real protein's, by NaN.

    Parameters
    ----------
    calpha : ndarray
        Cα coordinates.
    plddt : ndarray or None
        Each residue's pLDDT. None for an experimental structure.
    """
    if plddt is None:
        return calpha
    return np.where(plddt[:, None] >= LOW_PLDDT, calpha, np.nan)


@dataclass(frozen=True, eq=False)
class ResidueGraph:
    """The structure network's input for one chain."""

    #: Each residue's state in `core.alphabet`.
    states: UInt8[np.ndarray, " length"]
    #: 0-based residue indices, with i < j.
    pairs: Int[np.ndarray, "pairs 2"]
    probabilities: Float32[np.ndarray, " pairs"]
    #: Cα coordinates, NaN where they are missing or unreliable. None if there are none.
    calpha: Float[np.ndarray, "length 3"] | None = None
    #: Whether the pairs are Cβ contacts, as opposed to Cα neighbours.
    is_contact_map: bool = False
    #: Whether the chain is a predicted model, which includes its disordered regions.
    is_predicted_model: bool = False

    @classmethod
    def from_coordinates(
        cls,
        sequence: str,
        calpha: Float[np.ndarray, "length 3"],
        plddt: Float[np.ndarray, " length"] | None = None,
    ) -> Self:
        """Build the graph of a structure.

        Parameters
        ----------
        sequence : str
            One-letter codes.
        calpha : ndarray
            Cα coordinates in Å, NaN where missing.
        plddt : ndarray, optional
            A predicted model's pLDDT. Unreliable residues keep their neighbours.
        """
        pairs = find_neighbour_pairs(calpha)
        calpha = hide_unreliable_coordinates(calpha, plddt)
        states = encode_informative_states(sequence)
        probabilities = np.ones(len(pairs), np.float32)
        return cls(states, pairs, probabilities, calpha, False, plddt is not None)

    @classmethod
    def from_neighbours(cls, sequence: str, pairs: Int[np.ndarray, "pairs 2"]) -> Self:
        """Build the graph of a predicted model from its neighbour list.

        Parameters
        ----------
        sequence : str
            One-letter codes.
        pairs : ndarray
            The index pairs i < j whose Cα lie within `NEIGHBOUR_DISTANCE`.
        """
        states = encode_informative_states(sequence)
        probabilities = np.ones(len(pairs), np.float32)
        return cls(states, pairs.astype(np.int64), probabilities, None, False, True)

    @classmethod
    def from_contacts(
        cls, sequence: str, contacts: Float[np.ndarray, "length length"]
    ) -> Self:
        """Build a graph from the most probable pairs of a contact map.

        Parameters
        ----------
        sequence : str
            One-letter codes.
        contacts : ndarray
            Contact probabilities, of which the upper triangle is read.
        """
        upper = np.triu(contacts, MIN_CONTACT_SEPARATION)
        pairs = np.argwhere(upper >= MIN_CONTACT_PROBABILITY)
        probabilities = upper[*pairs.T].astype(np.float32)
        ranking = np.argsort(-probabilities, kind="stable")
        kept = ranking[: MAX_CONTACTS_PER_RESIDUE * len(sequence)]
        states = encode_informative_states(sequence)
        return cls(states, pairs[kept], probabilities[kept], is_contact_map=True)

    def __len__(self) -> int:
        return len(self.states)
