"""Input types that several methods share: contact maps and template hits.

`inference.chain_features` computes them.
"""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Integer
from torch import Tensor

from respre_domain.core.target import MIN_CONTACT_SEPARATION
from respre_domain.homology.hits import Hit
from respre_domain.networks.domain_model import DomainMaps

#: The domain network was trained on contact maps with lower probabilities set to 0.
CONTACT_FLOOR = 0.15
#: A map with fewer non-zero pairs per residue counts as truncated.
MIN_PAIRS_PER_RESIDUE = 10
#: A protein has about two contacts per residue, so a map whose values sum to more than
#: this per residue does not hold probabilities.
MAX_PROBABILITY_PER_RESIDUE = 5


class ContactMapType(StrEnum):
    """What the values of a contact map mean."""

    #: Only 0 and 1, as computed from a structure.
    MEASURED = "measured"
    #: A probability for every pair.
    PREDICTED = "predicted"
    #: Truncated or not probabilities, so that only the top-ranked pairs are usable.
    RANKED = "ranked"


class Contacts(NamedTuple):
    """A contact map from a structure, a contact file or the contact network."""

    probabilities: Float[Tensor, "length length"]
    kind: ContactMapType
    #: Indices into `SECONDARY_STATES`. None for a contact file.
    secondary: Integer[Tensor, " length"] | None = None
    #: The Neff of the alignment that the map was predicted from, if any.
    neff: float | None = None


class ContactConditionedMaps(NamedTuple):
    """A contact map, and the domain network's logits with that map as an input."""

    contacts: Contacts
    #: The logits from the sequence alone if the conditioned pass has weight 0.
    maps: DomainMaps


class Templates(NamedTuple):
    """One or more template hits, with ThreaDom's conservation score over them."""

    hits: list[Hit]
    conservation: Float[np.ndarray, " length"]


def is_binary_map(contacts: Float[np.ndarray, "length length"]) -> bool:
    """Return whether the map `contacts` holds only 0 and 1, as a structure's does."""
    return bool(np.all((contacts == 0) | (contacts == 1)))


def detect_contact_map_type(
    contacts: Float[np.ndarray, "length length"],
) -> ContactMapType:
    """Classify a user's contact map by its values.

    Parameters
    ----------
    contacts : ndarray of shape (length, length)
        The map, with 0 for each pair that the file does not list.

    Returns
    -------
    ContactMapType
        The type whose calibration applies.
    """
    if is_binary_map(contacts):
        return ContactMapType.MEASURED
    length, upper = len(contacts), np.triu(contacts, MIN_CONTACT_SEPARATION)
    truncated = np.count_nonzero(upper) < MIN_PAIRS_PER_RESIDUE * length
    inflated = upper.sum() > MAX_PROBABILITY_PER_RESIDUE * length
    return ContactMapType.RANKED if truncated or inflated else ContactMapType.PREDICTED


def sparsify_contacts(
    contacts: Float[Tensor, "length length"],
) -> Float[Tensor, "length length"]:
    """Return the map `contacts` with every value under `CONTACT_FLOOR` set to 0."""
    return torch.where(contacts >= CONTACT_FLOOR, contacts, 0)
