"""Batches for the structure network, from experiments and predicted models."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from respre_domain.core.domains import UNASSIGNED, find_runs
from respre_domain.core.options import Scheme
from respre_domain.core.target import CONTACT_DISTANCE
from respre_domain.features.neighbours import (
    MIN_PACKING_SEPARATION,
    ResidueGraph,
    encode_informative_states,
    hide_unreliable_coordinates,
)
from respre_domain.formats.manifest import ECOD, ManifestRow
from respre_domain.networks.cells import CELL
from respre_domain.networks.losses import NO_LABEL, compute_boundary_distance
from respre_domain.networks.structure_input import (
    PackedChains,
    get_cell_slice,
    group_by_residue_count,
    pack_chains,
)
from respre_domain.training.datamodules import structure_examples as augmentations
from respre_domain.training.datamodules.base import ManifestDataModule
from respre_domain.training.datamodules.chains import (
    TrainingChain,
    compute_family_weights,
)
from respre_domain.training.datamodules.stream import BatchStream, WeightedSampler
from respre_domain.training.datamodules.structure_examples import StructureExample

#: Sampling weights of single-domain and multi-domain chains, which offset how few
#: structures SCOP has labelled, and how few chains have several domains.
SCHEME_WEIGHTS = {"cath": (1.0, 3.5), "scop": (2.0, 8.0), ECOD: (0.5, 2.0)}
PREDICTED_MODEL_WEIGHTS = (2.0, 3.5)
#: A chain's difficulty is 1 with an interface of this FUscore or a domain of this size.
TYPICAL_FUSCORE, TYPICAL_DOMAIN_LENGTH = 0.25, 180
MIN_DIFFICULTY, MAX_DIFFICULTY = 0.4, 3.0
#: For the loss on edges, a domain extends over up to this many unassigned residues.
MAX_EXTENSION = 10
MIN_CHAIN_LENGTH = 16
LINKER_LENGTHS = (3, 6, 12, 25, 60)
#: The same-domain loss pairs each cell with this many random cells of its chain.
PARTNER_COUNT = 24


@dataclass(frozen=True)
class AugmentationSettings:
    """The probability of each augmentation, and the limits of the noise."""

    extract_domains: float = 0.12
    extract_peptide: float = 0.04
    fuse_chains: float = 0.06
    reverse_chain: float = 0.25
    delete_loop: float = 0.15
    #: Delete up to half of the residues, at random positions.
    delete_residues: float = 0.02
    #: Present a single-domain chain under SCOP, which seldom splits such a chain.
    single_domain_as_scop: float = 0.25
    #: Present an experimental structure as a predicted model, few of which have
    #: coordinates in the training data.
    as_predicted_model: float = 0.15
    drop_sequence: float = 0.35
    drop_coordinates: float = 0.1
    as_true_contacts: float = 0.03
    as_predicted_contacts: float = 0.07
    max_state_dropout: float = 0.3
    max_pair_dropout: float = 0.15
    #: In Å.
    max_coordinate_noise: float = 0.4


class StructureBatch(NamedTuple):
    """The network's input and its targets, along the same axis of packed residues."""

    chains: PackedChains
    chain_count: int
    #: A domain index, `UNASSIGNED`, or `NO_LABEL` between chains.
    labels: Int[Tensor, " length"]
    #: The output of `extend_domains`.
    extended_labels: Int[Tensor, " length"]
    boundary_distance: Float[Tensor, " length"]
    #: 1 / √(chain length), so that a chain's total weight is the root of its length.
    weights: Float[Tensor, " length"]
    #: `weights` in chains with a domain, and otherwise 0.
    boundary_weights: Float[Tensor, " length"]
    #: The cells that each cell is paired with in the same-domain loss.
    partners: Int[Tensor, "cells partners"]


def create_examples(
    chain: TrainingChain, has_ecod_target: bool
) -> Iterator[StructureExample]:
    """Yield the residues that have neighbours, once for each of a chain's choppings.

    Parameters
    ----------
    chain : TrainingChain
        A parsed manifest row.
    has_ecod_target : bool
        Whether ECOD's labels of experimental structures are a third scheme, or SCOP's.
    """
    row, pairs = chain.row, chain.neighbours
    if pairs is None:
        return
    present = np.flatnonzero(np.bincount(pairs.ravel()))
    if len(present) < MIN_CHAIN_LENGTH:
        return
    first, second = chain.residues["point"].take(pairs.T, 0)
    distance = np.linalg.norm(first - second, axis=1)
    # Without coordinates, a fixed random subset of the neighbours are the contacts.
    draws = np.random.default_rng(0).random(len(pairs))
    is_sampled = draws < augmentations.CONTACT_FRACTION
    is_contact = np.where(np.isnan(distance), is_sampled, distance < CONTACT_DISTANCE)
    states = encode_informative_states(row.sequence)
    calpha = chain.calpha
    if calpha is None:
        calpha = np.full((len(states), 3), np.nan, np.float32)
    calpha = hide_unreliable_coordinates(calpha, chain.plddt)
    is_model = row.neighbours is not None or chain.plddt is not None
    is_ecod = has_ecod_target and row.is_ecod and not is_model
    choppings = (row.domains, ECOD if is_ecod else row.scheme), (row.ted, Scheme.CATH)
    for domains, scheme in choppings:
        if domains is not None:
            yield StructureExample(
                states, calpha, pairs, is_contact, domains.labels(), scheme, is_model
            ).select_residues(present)


def compute_difficulty(example: StructureExample) -> float:
    """Return a sampling weight that is high for tightly packed or large domains.

    Parameters
    ----------
    example : StructureExample
        The chain.
    """
    labels = example.labels + 1
    size = labels.max() + 1
    if size == 1:
        return MIN_DIFFICULTY
    difficulty = np.bincount(labels)[1:].max() / TYPICAL_DOMAIN_LENGTH
    if size > 2:
        first, second = example.pairs.T
        is_packing = second - first >= MIN_PACKING_SEPARATION
        counts = np.bincount(size * labels[first] + labels[second], is_packing, size**2)
        counts = counts.reshape(size, size)[1:, 1:]
        inside = counts.diagonal().clip(min=1)
        fuscores = np.triu(counts + counts.T, 1) * (1 / inside + 1 / inside[:, None])
        difficulty = max(difficulty, fuscores.max() / TYPICAL_FUSCORE)
    return float(min(max(difficulty, MIN_DIFFICULTY), MAX_DIFFICULTY))


def extend_domains(labels: Int[np.ndarray, " length"]) -> Int[np.ndarray, " length"]:
    """Assign a domain's unassigned loops to it, and up to `MAX_EXTENSION` at its ends.

    Parameters
    ----------
    labels : ndarray
        Each residue's domain index, or `UNASSIGNED`.
    """
    if labels.min() >= 0:
        return labels
    extended = labels.copy()
    padded = np.concatenate([[UNASSIGNED], labels, [UNASSIGNED]])
    for (start, stop), label in find_runs(labels):
        if label != UNASSIGNED:
            continue
        before, after = padded[start], padded[stop + 1]
        is_linker = min(before, after) >= 0
        extension = (stop - start + 1) // 2 if is_linker else stop - start
        if before != after:
            extension = min(extension, MAX_EXTENSION)
        if before >= 0:
            extended[start : start + extension] = before
        if after >= 0:
            extended[stop - extension : stop] = after
    return extended


def build_structure_batch(
    examples: Sequence[StructureExample],
    graphs: Sequence[ResidueGraph],
    rng: np.random.Generator,
) -> StructureBatch:
    """Pack chains and their targets.

    Parameters
    ----------
    examples : sequence of StructureExample
        The chains.
    graphs : sequence of ResidueGraph
        The network's input for each.
    rng : Generator
        Samples the pairs of cells for the same-domain loss.
    """
    chains, slices = pack_chains(graphs, [example.scheme for example in examples])
    length = len(chains.states)
    labels, extended_labels = np.full((2, length), NO_LABEL)
    distance = np.full(length, np.inf, np.float32)
    weights, boundary_weights = np.zeros((2, length), np.float32)
    cell_starts, cell_counts = np.zeros((2, length // CELL, 1), int)
    for example, residues in zip(examples, slices, strict=True):
        labels[residues] = example.labels
        extended_labels[residues] = extend_domains(example.labels)
        if example.is_multi_domain:
            distance[residues] = compute_boundary_distance(example.labels)
        weights[residues] = len(example) ** -0.5
        if example.labels.max() >= 0:
            boundary_weights[residues] = weights[residues]
        cells = get_cell_slice(residues)
        cell_starts[cells], cell_counts[cells] = cells.start, cells.stop - cells.start
    fractions = rng.random((len(cell_starts), PARTNER_COUNT))
    partners = cell_starts + (fractions * cell_counts).astype(int)
    arrays = labels, extended_labels, distance, weights, boundary_weights, partners
    return StructureBatch(chains, len(examples), *map(torch.from_numpy, arrays))


class StructureStream(BatchStream[StructureExample]):
    """Samples and augments chains, and packs them end to end.

    Parameters
    ----------
    examples : sequence of StructureExample
        The chains to sample.
    weights : ndarray
        Their unnormalised sampling probabilities.
    batch_residues : int
        The number of residues per batch.
    settings : AugmentationSettings
        The probabilities of the augmentations.
    """

    def __init__(
        self,
        examples: Sequence[StructureExample],
        weights: Float[np.ndarray, " examples"],
        batch_residues: int,
        settings: AugmentationSettings,
    ) -> None:
        self.examples = examples
        self.sampler = WeightedSampler(weights)
        self.batch_residues = batch_residues
        self.settings = settings

    def group_examples(
        self, examples: Iterable[StructureExample]
    ) -> Iterator[list[StructureExample]]:
        return group_by_residue_count(examples, self.batch_residues)

    def sample_example(self, rng: np.random.Generator) -> StructureExample:
        settings, example = self.settings, self.examples[self.sampler(rng)]
        if rng.random() < settings.extract_domains:
            example = augmentations.extract_domains(example, rng)
        if not example.is_predicted_model:
            example = self._relabel_structure(example, rng)
        if rng.random() < settings.fuse_chains:
            example = self._fuse_chains(example, rng)
        example = example.select_residues(self._sample_residues(example, rng))
        if rng.random() < settings.extract_peptide:
            example = augmentations.extract_peptide(example, rng)
        drops_sequence = rng.random() < settings.drop_sequence
        return augmentations.add_noise(
            example,
            rng,
            1 if drops_sequence else rng.uniform(0, settings.max_state_dropout),
            max(rng.uniform(-0.5, 1) * settings.max_pair_dropout, 0),
            rng.uniform(0, settings.max_coordinate_noise),
        )

    def _relabel_structure(
        self, example: StructureExample, rng: np.random.Generator
    ) -> StructureExample:
        """Present an experimental structure as a predicted model, or under SCOP."""
        if rng.random() < self.settings.as_predicted_model:
            # Predicted models are labelled with ECOD's domains under SCOP's name.
            scheme = Scheme.SCOP if example.scheme == ECOD else example.scheme
            example = replace(example, scheme=scheme, is_predicted_model=True)
            # Such a model has disordered ends, which the experiment lacks.
            lengths = rng.choice(LINKER_LENGTHS, 2)
            head, tail = (augmentations.create_coil(size, rng) for size in lengths)
            parts = [head, augmentations.hide_loose_coordinates(example, rng), tail]
            start, stop = rng.integers(2), 2 + rng.integers(2)
            return augmentations.join_examples(parts[start:stop], example)
        is_sampled = rng.random() < self.settings.single_domain_as_scop
        if is_sampled and not example.is_multi_domain:
            return replace(example, scheme=Scheme.SCOP)
        return example

    def _fuse_chains(
        self, first: StructureExample, rng: np.random.Generator
    ) -> StructureExample:
        """Append domains of other chains of the same scheme, with simulated linkers."""
        parts = [first]
        for _ in range(rng.geometric(0.4)):
            other = self.examples[self.sampler(rng)]
            if other.scheme == first.scheme:
                linker = augmentations.create_coil(int(rng.choice(LINKER_LENGTHS)), rng)
                parts += [linker, augmentations.extract_domains(other, rng)]
        return augmentations.join_examples(parts, first)

    def _sample_residues(
        self, example: StructureExample, rng: np.random.Generator
    ) -> Int[np.ndarray, " kept"]:
        """Trim the ends, which shifts the cells; delete residues; reverse the rest."""
        length, settings = len(example), self.settings
        is_kept = np.zeros(length, bool)
        head, tail = rng.integers(min(CELL, length // 8 + 1), size=2)
        is_kept[head : length - tail] = True
        if rng.random() < settings.delete_loop:
            is_kept[augmentations.find_loop(example, rng)] = False
        if rng.random() < settings.delete_residues:
            is_kept &= rng.random(length) > rng.uniform(0, 0.5)
        indices = np.flatnonzero(is_kept) if is_kept.any() else np.arange(length)
        return indices[::-1] if rng.random() < settings.reverse_chain else indices

    def _sample_graph(
        self, example: StructureExample, rng: np.random.Generator
    ) -> ResidueGraph:
        """Return the example as a structure, a neighbour list or a contact map."""
        if rng.random() < self.settings.as_true_contacts:
            return augmentations.build_contact_graph(example)
        if rng.random() < self.settings.as_predicted_contacts:
            return augmentations.simulate_predicted_contacts(example, rng)
        graph = example.build_neighbour_graph()
        drops_coordinates = rng.random() < self.settings.drop_coordinates
        return replace(graph, calpha=None) if drops_coordinates else graph

    def collate_examples(
        self, examples: list[StructureExample], rng: np.random.Generator
    ) -> StructureBatch:
        graphs = [self._sample_graph(example, rng) for example in examples]
        return build_structure_batch(examples, graphs, rng)

    def create_validation_batches(self) -> list[StructureBatch]:
        rng = np.random.default_rng(0)
        return [
            build_structure_batch(
                group, [example.build_neighbour_graph() for example in group], rng
            )
            for group in self.group_examples(self.examples)
        ]


class StructureDataModule(ManifestDataModule):
    """The data of the structure network.

    Parameters
    ----------
    batch_residues : int
        The number of residues per batch.
    favour_hard : bool, optional
        Whether to oversample tightly packed and large domains.
    augmentation : dict, optional
        Overrides of the fields of `AugmentationSettings`.
    **arguments
        See `ManifestDataModule`.
    """

    row_requirement = "a chopping with a structure or neighbours"

    def __init__(
        self,
        batch_residues: int,
        favour_hard: bool | None = None,
        augmentation: dict[str, float] | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self.batch_residues = batch_residues
        self.favour_hard = bool(favour_hard)
        self.augmentation = AugmentationSettings(**(augmentation or {}))

    @staticmethod
    def is_usable(row: ManifestRow, network_settings: Any) -> bool:
        has_geometry = row.structure is not None or row.neighbours is not None
        return has_geometry and row.domains is not None

    def create_stream(self, chains: Sequence[TrainingChain]) -> StructureStream:
        # Without labels of SCOP's, ECOD's are the closest to `predict`'s default.
        has_ecod_target = self.network_settings.pair_width > 0 and any(
            row.scheme == Scheme.SCOP and not row.is_ecod for row in self.splits.train
        )
        examples, weights = [], []
        for chain, weight in zip(chains, compute_family_weights(chains), strict=True):
            for example in create_examples(chain, has_ecod_target):
                examples.append(example)
                weights.append(weight * self._compute_weight(example))
        return StructureStream(
            examples, np.array(weights), self.batch_residues, self.augmentation
        )

    def _compute_weight(self, example: StructureExample) -> float:
        is_model = example.is_predicted_model
        weights = (
            PREDICTED_MODEL_WEIGHTS if is_model else SCHEME_WEIGHTS[example.scheme]
        )
        difficulty = compute_difficulty(example) if self.favour_hard else 1
        return weights[example.is_multi_domain] * difficulty
