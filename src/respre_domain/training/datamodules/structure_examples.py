"""Labelled residue graphs, and their augmentations for the structure network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from scipy.special import expit

from respre_domain.core.alphabet import GAP, encode_sequence
from respre_domain.core.domains import UNASSIGNED
from respre_domain.core.target import MIN_CONTACT_SEPARATION
from respre_domain.features.neighbours import (
    MIN_CONTACT_PROBABILITY,
    MIN_PACKING_SEPARATION,
    ResidueGraph,
)

#: The fraction of long-range Cα neighbours that are also Cβ contacts.
CONTACT_FRACTION = 0.37
#: The side, in residues, of the blocks in which a simulated map's errors correlate.
PATCH_SIZE = 16
#: The probability that two residues of a coil are neighbours, by separation from 1.
COIL_NEIGHBOUR_PROBABILITIES = np.array([1.0, 1.0, 0.6, 0.1])
LINKER_STATES = encode_sequence("GGGSSSPPAAEEKKTQDNRL")
#: A fragment is no domain if it has at most this many residues,
MAX_PEPTIDE_LENGTH = 17
#: or fewer packing pairs per residue than this.
MIN_DOMAIN_PACKING = 0.8


@dataclass(frozen=True, eq=False)
class StructureExample:
    """A chain's Cα neighbours and coordinates, with its domains under one scheme."""

    states: UInt8[np.ndarray, " length"]
    #: NaN where unknown.
    calpha: Float[np.ndarray, "length 3"]
    pairs: Int[np.ndarray, "pairs 2"]
    #: Which pairs are Cβ contacts, or substitute for them.
    is_contact: Bool[np.ndarray, " pairs"]
    #: Each residue's domain index, or `UNASSIGNED`.
    labels: Int[np.ndarray, " length"]
    #: `cath`, `scop` or `ecod`.
    scheme: str
    is_predicted_model: bool = False

    def __len__(self) -> int:
        return len(self.states)

    @property
    def is_multi_domain(self) -> bool:
        """Whether it has more than one domain."""
        return bool(((self.labels >= 0) & (self.labels < self.labels.max())).any())

    def select_residues(self, indices: Int[np.ndarray, " kept"]) -> Self:
        """Return the chain that consists of some of the residues.

        Parameters
        ----------
        indices : ndarray
            Strictly increasing or strictly decreasing residue indices.
        """
        new_indices = np.full(len(self), -1, np.int32)
        new_indices[indices] = np.arange(len(indices))
        is_reversed = indices[0] > indices[-1]
        pairs = new_indices.take(self.pairs[:, ::-1] if is_reversed else self.pairs)
        kept = np.flatnonzero((pairs[:, 0] | pairs[:, 1]) >= 0)
        return replace(
            self,
            states=self.states[indices],
            calpha=self.calpha.take(indices, 0),
            pairs=pairs.take(kept, 0),
            is_contact=self.is_contact[kept],
            labels=self.labels[indices],
        )

    def build_neighbour_graph(self) -> ResidueGraph:
        """Return the graph that a structure file of this chain would give."""
        probabilities = np.ones(len(self.pairs), np.float32)
        fields = self.states, self.pairs, probabilities, self.calpha
        return ResidueGraph(*fields, is_predicted_model=self.is_predicted_model)


def extract_domains(
    example: StructureExample, rng: np.random.Generator
) -> StructureExample:
    """Cut out one domain, or several consecutive ones, as a construct.

    Parameters
    ----------
    example : StructureExample
        The chain. It is returned unchanged if it has no domain.
    rng : Generator
        The source of randomness.
    """
    labels = example.labels
    assigned = labels[labels >= 0]
    if not len(assigned):
        return example
    first = assigned[rng.integers(len(assigned))]
    is_chosen = (labels >= first) & (labels < first + rng.geometric(0.6))
    start, last = np.flatnonzero(is_chosen)[[0, -1]]
    span = np.arange(start, last + 1)
    # An inserted domain is spliced out of its host, as in SCOP's domain files.
    return example.select_residues(span[is_chosen[span] | (labels[span] == UNASSIGNED)])


def extract_peptide(
    example: StructureExample, rng: np.random.Generator
) -> StructureExample:
    """Cut out a fragment that cannot fold by itself, labelled as having no domain.

    Parameters
    ----------
    example : StructureExample
        The chain. The fragment has at most a third of its residues.
    rng : Generator
        The source of randomness.
    """
    length = max(min(int(rng.integers(3, 36)), len(example) // 3), 1)
    start = rng.integers(len(example) - length + 1)
    fragment = example.select_residues(np.arange(start, start + length))
    packing_count = (np.diff(fragment.pairs) > MIN_PACKING_SEPARATION + 1).sum()
    if length > MAX_PEPTIDE_LENGTH and packing_count >= MIN_DOMAIN_PACKING * length:
        fragment = fragment.select_residues(np.arange(MAX_PEPTIDE_LENGTH))
    return replace(fragment, labels=np.full(len(fragment), UNASSIGNED))


def find_loop(example: StructureExample, rng: np.random.Generator) -> slice:
    """Sample a loosely packed segment, such as crystal structures often lack.

    Parameters
    ----------
    example : StructureExample
        The chain.
    rng : Generator
        The source of randomness.
    """
    degrees = np.bincount(example.pairs.ravel(), minlength=len(example))
    centre = int((degrees + rng.normal(0, 4, len(example))).argmin())
    radius = min(int(rng.integers(8)), len(example) // 8)
    return slice(max(centre - radius, 0), centre + radius + 1)


def create_coil(length: int, rng: np.random.Generator) -> StructureExample:
    """Simulate a disordered linker, which has no coordinates and is in no domain.

    Parameters
    ----------
    length : int
        The number of residues.
    rng : Generator
        The source of randomness.
    """
    probabilities = COIL_NEIGHBOUR_PROBABILITIES
    first, step = np.nonzero(rng.random((length, len(probabilities))) < probabilities)
    pairs = np.stack([first, first + step + 1], 1)
    pairs = pairs[pairs[:, 1] < length]
    return StructureExample(
        states=rng.choice(LINKER_STATES, length),
        calpha=np.full((length, 3), np.nan, np.float32),
        pairs=pairs,
        is_contact=np.zeros(len(pairs), bool),
        labels=np.full(length, UNASSIGNED),
        scheme="",
    )


def join_examples(
    parts: Sequence[StructureExample], prototype: StructureExample
) -> StructureExample:
    """Concatenate chains, each of which keeps its domains.

    Parameters
    ----------
    parts : sequence of StructureExample
        The chains, each of at least two residues.
    prototype : StructureExample
        Gives the result's `scheme` and `is_predicted_model`.
    """
    starts = np.cumsum([0, *map(len, parts)])
    pairs, labels, domain_count = [], [], 0
    for part, start in zip(parts, starts, strict=False):
        pairs.append(part.pairs + start)
        labels.append(
            np.where(part.labels >= 0, part.labels + domain_count, UNASSIGNED)
        )
        domain_count += part.labels.max() + 1
    # Residues up to two apart are always neighbours, also across a junction.
    across = (starts[1:-1, None, None] + [[-1, 0], [-1, 1], [-2, 0]]).reshape(-1, 2)
    is_contact = [*(part.is_contact for part in parts), np.zeros(len(across), bool)]
    return replace(
        prototype,
        states=np.concatenate([part.states for part in parts]),
        calpha=np.concatenate([part.calpha for part in parts]),
        pairs=np.concatenate([*pairs, across]),
        is_contact=np.concatenate(is_contact),
        labels=np.concatenate(labels),
    )


def add_noise(
    example: StructureExample,
    rng: np.random.Generator,
    state_dropout: float,
    pair_dropout: float,
    coordinate_noise: float,
) -> StructureExample:
    """Mask amino acids, drop weak pairs and perturb coordinates.

    Parameters
    ----------
    example : StructureExample
        The chain.
    rng : Generator
        The source of randomness.
    state_dropout : float
        The probability that a residue becomes unknown.
    pair_dropout : float
        The probability of dropping a long-range pair that is no contact.
    coordinate_noise : float
        The standard deviation of each coordinate's noise, in Å.
    """
    is_masked = rng.random(len(example)) < state_dropout
    noise = rng.standard_normal(example.calpha.shape, np.float32)
    pairs, is_contact = example.pairs, example.is_contact
    if pair_dropout:
        is_local = pairs[:, 1] - pairs[:, 0] < MIN_PACKING_SEPARATION
        is_sampled = rng.random(len(pairs), np.float32) > pair_dropout
        kept = np.flatnonzero(is_local | is_contact | is_sampled)
        pairs, is_contact = pairs.take(kept, 0), is_contact[kept]
    return replace(
        example,
        states=np.where(is_masked, np.uint8(GAP), example.states),
        calpha=example.calpha + coordinate_noise * noise,
        pairs=pairs,
        is_contact=is_contact,
    )


def hide_loose_coordinates(
    example: StructureExample, rng: np.random.Generator
) -> StructureExample:
    """Remove the coordinates of loosely packed segments, as a low pLDDT does.

    Parameters
    ----------
    example : StructureExample
        The chain.
    rng : Generator
        The source of randomness.
    """
    calpha = example.calpha.copy()
    for _ in range(rng.integers(2 + len(example) // 100)):
        calpha[find_loop(example, rng)] = np.nan
    return replace(example, calpha=calpha)


def build_contact_graph(example: StructureExample) -> ResidueGraph:
    """Return the graph that a file of the chain's true contacts would give.

    Parameters
    ----------
    example : StructureExample
        The chain.
    """
    return _select_contacts(example, example.pairs, example.is_contact * 1.0)


def simulate_predicted_contacts(
    example: StructureExample, rng: np.random.Generator
) -> ResidueGraph:
    """Return a graph with the errors of a predicted contact map.

    Patches are attenuated, most of all at long range and between domains. Near misses
    and some false patches are added.

    Parameters
    ----------
    example : StructureExample
        The chain.
    rng : Generator
        The source of randomness.
    """
    length = len(example)
    first, second = example.pairs.T
    patches = rng.normal(size=(length // PATCH_SIZE + 1,) * 2)
    is_interface = example.labels[first] != example.labels[second]
    logits = (
        rng.uniform(0, 3.5)
        + 1.3 * patches[first // PATCH_SIZE, second // PATCH_SIZE]
        - 0.9 * np.log1p((second - first) / 30)
        - rng.uniform(0, 1.5) * is_interface
    )
    logits += np.where(example.is_contact, 0, -logits / 2 - 2.6)
    logits += rng.normal(0, 0.8, len(logits))

    centres = rng.integers(
        length, size=(rng.poisson(rng.uniform(0, length / 20)), 1, 2)
    )
    false_pairs = (centres + rng.integers(-4, 5, (len(centres), 5, 2))).reshape(-1, 2)
    false_pairs = np.sort(false_pairs.clip(0, length - 1), 1)
    logits = np.concatenate([logits, rng.normal(-1.8, 0.7, len(false_pairs))])
    pairs = np.concatenate([example.pairs, false_pairs])
    return _select_contacts(example, pairs, expit(logits))


def _select_contacts(
    example: StructureExample,
    pairs: Int[np.ndarray, "pairs 2"],
    probabilities: Float[np.ndarray, " pairs"],
) -> ResidueGraph:
    is_long_range = pairs[:, 1] - pairs[:, 0] >= MIN_CONTACT_SEPARATION
    is_kept = is_long_range & (probabilities >= MIN_CONTACT_PROBABILITY)
    weights = probabilities[is_kept].astype(np.float32)
    return ResidueGraph(example.states, pairs[is_kept], weights, is_contact_map=True)
