"""The domain network's data module: sampling, augmentation and batching of chains."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from respre_domain.features.adapter import tokenize
from respre_domain.features.geometry import UNKNOWN
from respre_domain.features.language_model import WINDOW
from respre_domain.features.windows import split_into_windows
from respre_domain.formats.manifest import ManifestRow
from respre_domain.networks.cells import CELL, count_cells
from respre_domain.networks.domain import DomainSettings
from respre_domain.networks.losses import compute_boundary_distance
from respre_domain.training.datamodules import augmentation
from respre_domain.training.datamodules.augmentation import NaturalProteins
from respre_domain.training.datamodules.base import ManifestDataModule
from respre_domain.training.datamodules.chains import (
    SCOP,
    Residues,
    TrainingChain,
    compute_family_weights,
    get_sequence,
    pad_residues,
)
from respre_domain.training.datamodules.stream import (
    Batch,
    BucketedStream,
    WeightedSampler,
)
from respre_domain.training.datamodules.track_labels import UNKNOWN_LABEL
from respre_domain.training.settings import to_optional_path


class RowType(IntEnum):
    """How the domain network uses a manifest row."""

    #: A crystallised chain, which is augmented by cutting, fusing and tagging.
    CONSTRUCT = 0
    #: A full-length protein with a chopping.
    WHOLE = 1
    #: A protein with only a signal peptide or membrane segments as labels.
    TRACKS_ONLY = 2


#: The sampling weight of each row type that the data contains.
TYPE_WEIGHTS = {RowType.CONSTRUCT: 0.42, RowType.WHOLE: 0.43, RowType.TRACKS_ONLY: 0.15}
#: The probability that a chain with a chopping is replaced by a negative example.
NEGATIVE_PROBABILITY = 0.18
#: A row with only tracks is cut to one of these lengths, with these probabilities.
PREFIX_LENGTHS, PREFIX_PROBABILITIES = (94, 318, 766), (0.7, 0.2, 0.1)

#: Only multi-domain chains have boundaries, and SCOP's are the scarcest, so their
#: sampling weights are multiplied by these factors.
MULTI_DOMAIN_WEIGHT, SCOP_MULTI_DOMAIN_WEIGHT, WHOLE_MULTI_DOMAIN_WEIGHT = 4, 16, 2
#: Further factors: for a discontinuous domain, and for a small folded chain, which the
#: network must tell from a fragment of the same length.
DISCONTINUOUS_WEIGHT, SMALL_CHAIN_WEIGHT, MAX_SMALL_CHAIN_LENGTH = 1.5, 4, 50
#: The factors raise the multi-domain fraction of a row type no higher than this. Above
#: it, a fine-tuned network splits single domains.
MAX_MULTI_DOMAIN_FRACTION = 0.7

#: The probability of an example from `NaturalProteins`, and of each augmentation.
NATURAL_PROBABILITY = 0.04
EXTRACTION_PROBABILITY = 0.1
FUSION_PROBABILITY = 0.08
INSERTION_PROBABILITY = 0.02
TRIM_PROBABILITY = 0.5
TAIL_PROBABILITY = 0.12
MAX_UNTRIMMED_LENGTH = 60
#: Each example draws one. Substitutions keep ESM-2's adapters from memorising chains.
SUBSTITUTION_RATES = (0, 0, 0.02, 0.05, 0.1)

#: The probabilities that an example's input has none, all or part of its contact map.
CONTACT_INPUT_PROBABILITIES = (0.4, 0.35, 0.25)
PARTIAL_QUALITY = (0.3, 0.9)
#: A contact map is used only if over this fraction of domain residues has a backbone.
MIN_RESOLVED_FRACTION = 0.8

#: Lengths are rounded up to multiples of 32 below `LONG_BUCKET`, and of 64 above.
BUCKET_STEPS, LONG_BUCKET = (32, 64), 400
#: Shorter chains are padded to this, so that no batch has only fragments.
MIN_BUCKET = 94
#: ESM-2's start and end tokens, which count towards a bucket's length.
SPECIAL_TOKEN_COUNT = 2
#: Above this length, memory use grows with the number of pairs.
QUADRATIC_LENGTH = 600


class DomainExample(NamedTuple):
    """An input chain with its labels, and the index of their scheme."""

    residues: Residues
    scheme: int
    #: The pairs of residues within 10 Å in a full-length protein's predicted structure.
    neighbours: Int[np.ndarray, "pairs 2"] | None = None

    def crop(self, span: slice) -> "DomainExample":
        """Return the residues in `span`, with the neighbour pairs inside it."""
        residues, pairs = self.residues[span], self.neighbours
        if pairs is not None:
            pairs = pairs[((span.start <= pairs) & (pairs < span.stop)).all(1)]
            pairs = pairs - span.start
        return DomainExample(residues, self.scheme, pairs)


def is_domain_training_row(row: ManifestRow, tracks: bool) -> bool:
    """Return whether `row` has a chopping, or a track if `tracks` is trained."""
    has_track = row.signal is not None or row.membrane is not None
    return row.domains is not None or (tracks and has_track)


def get_row_type(row: ManifestRow) -> RowType:
    """Classify `row`. Only full-length proteins have tracks, neighbours or `ted`."""
    if row.domains is None:
        return RowType.TRACKS_ONLY
    annotations = (row.signal, row.membrane, row.neighbours, row.ted)
    is_whole = any(value is not None for value in annotations)
    return RowType.WHOLE if is_whole else RowType.CONSTRUCT


def add_ted_chains(chains: Sequence[TrainingChain]) -> list[TrainingChain]:
    """Return `chains`, and a copy under the CATH scheme of each with a TED chopping."""
    ted_chains = []
    for chain in chains:
        row = chain.row.relabel_with_ted()
        if row and row.domains is not None:
            residues = chain.residues.copy()
            residues["domain"] = row.domains.labels()
            ted_chains.append(replace(chain, row=row, residues=residues))
    return [*chains, *ted_chains]


class DomainDataModule(ManifestDataModule):
    """The data of the domain network.

    Parameters
    ----------
    batch_residues : int
        The number of residues per batch.
    context : str, optional
        A FASTA file from `scripts/label_disorder.py`.
    pool : int, optional
        If set, the examples of this many batches are sampled once and reused.
    **arguments
        See `ManifestDataModule`.
    """

    row_requirement = "a chopping"

    def __init__(
        self,
        batch_residues: int,
        context: str | None = None,
        pool: int | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self.batch_residues = batch_residues
        self.context_file = to_optional_path(context)
        self.pool = pool

    @staticmethod
    def is_usable(row: ManifestRow, network_settings: DomainSettings) -> bool:
        return is_domain_training_row(row, network_settings.tracks)

    def create_stream(self, chains: Sequence[TrainingChain]) -> "DomainStream":
        context = NaturalProteins(self.context_file) if self.context_file else None
        window = self.network_settings.window
        stream = DomainStream(chains, context, self.batch_residues, window)
        stream.pool = self.pool
        return stream


class DomainStream(BucketedStream[DomainExample]):
    """Batches of full-length proteins, augmented constructs and negative examples.

    Parameters
    ----------
    chains : sequence of TrainingChain
        The chains of one split.
    natural_proteins : NaturalProteins or None
        A source of linkers, tails and weakly labelled examples.
    batch_residues : int
        The number of residues per batch.
    window : int
        The maximum length of an example.
    """

    def __init__(
        self,
        chains: Sequence[TrainingChain],
        natural_proteins: NaturalProteins | None,
        batch_residues: int,
        window: int = WINDOW,
    ) -> None:
        self.original_chains = chains
        self.chains = chains = add_ted_chains(chains)
        self.natural_proteins = natural_proteins
        self.batch_residues = batch_residues
        self.window = window
        self.row_types = np.array([get_row_type(chain.row) for chain in chains])
        factors = np.array([_get_sampling_factor(chain) for chain in chains], float)
        is_multi = np.array([len(chain.row.domains or ()) > 1 for chain in chains])
        # The weights of a cluster sum to the fourth root of its size.
        self.weights = weights = compute_family_weights(chains) ** 1.5
        for row_type in map(RowType, set(self.row_types.tolist())):
            mask = self.row_types == row_type
            fractions = _apply_factors(weights[mask], factors[mask], is_multi[mask])
            weights[mask] = TYPE_WEIGHTS[row_type] * fractions
        self.sampler = WeightedSampler(weights)
        schemes = np.array([chain.scheme for chain in chains])
        is_construct = self.row_types == RowType.CONSTRUCT
        self.construct_samplers = {
            scheme: WeightedSampler(weights * (is_construct & (schemes == scheme)))
            for scheme in set(schemes[is_construct].tolist())
        }
        # Without a positive label, training would only make the network forget a track.
        has_positive = [(chain.residues["tracks"] == 1).any(0) for chain in chains]
        self.is_track_ignored = ~np.any(has_positive, 0) & (natural_proteins is None)
        #: For a pool: the unsampled chain indices of each row type, the next one last.
        self.queues: dict[int, list[int]] = {}

    def get_bucket(self, example: DomainExample) -> int:
        length = max(len(example.residues), MIN_BUCKET)
        step = BUCKET_STEPS[length >= LONG_BUCKET]
        return (
            math.ceil((length + SPECIAL_TOKEN_COUNT) / step) * step
            - SPECIAL_TOKEN_COUNT
        )

    def get_batch_size(self, bucket: int) -> int:
        cost = round(bucket * max(1, bucket / QUADRATIC_LENGTH))
        return self.batch_residues // cost

    def sample_groups(self, rng: np.random.Generator) -> Iterator[list[DomainExample]]:
        self.queues.clear()
        return super().sample_groups(rng)

    def sample_example(self, rng: np.random.Generator) -> DomainExample:
        index = self.sampler(rng)
        chain, row_type = self.chains[index], int(self.row_types[index])
        if self.natural_proteins is not None and rng.random() < NATURAL_PROBABILITY:
            residues = self.natural_proteins.sample_protein(rng)
            return DomainExample(residues, chain.scheme)
        if row_type != RowType.TRACKS_ONLY and rng.random() < NEGATIVE_PROBABILITY:
            residues = augmentation.make_negative_example(chain.residues, rng)
            return DomainExample(residues[: self.window], chain.scheme)
        if self.pool:
            chain = self.chains[self._sample_without_replacement(row_type, rng)]
        if row_type == RowType.TRACKS_ONLY:
            length = rng.choice(PREFIX_LENGTHS, p=PREFIX_PROBABILITIES)
            return DomainExample(chain.residues[:length], chain.scheme)

        # In a pool the same substitutions would recur, and only degrade ESM-2's input.
        rate = 0 if self.pool else rng.choice(SUBSTITUTION_RATES)
        residues = augmentation.mutate_residues(chain.residues, rng, rate)
        neighbours = chain.neighbours if row_type == RowType.WHOLE else None
        if rng.random() < EXTRACTION_PROBABILITY:
            residues, neighbours = augmentation.extract_domains(residues, rng), None
        if row_type == RowType.CONSTRUCT:
            residues = self._augment_construct(residues, chain.scheme, rng)
        spans = split_into_windows(len(residues), self.window, step=CELL)
        example = DomainExample(residues, chain.scheme, neighbours)
        return example.crop(spans[rng.integers(len(spans))])

    def _sample_without_replacement(
        self, row_type: int, rng: np.random.Generator
    ) -> int:
        """Return a chain's index, which recurs only after all others of its type."""
        if not self.queues.get(row_type):
            indices = np.flatnonzero(self.row_types == row_type)
            keys = rng.exponential(1 / self.weights[indices])
            self.queues[row_type] = indices[np.argsort(-keys)].tolist()
        return self.queues[row_type].pop()

    def _augment_construct(
        self, residues: Residues, scheme: int, rng: np.random.Generator
    ) -> Residues:
        def sample_chain() -> Residues:
            return self.chains[self.construct_samplers[scheme](rng)].residues

        value, proteins = rng.random(), self.natural_proteins
        if value < FUSION_PROBABILITY:
            residues = augmentation.fuse_chains(residues, sample_chain, proteins, rng)
        elif value < FUSION_PROBABILITY + INSERTION_PROBABILITY:
            residues = augmentation.insert_domain(residues, sample_chain, rng)
        elif rng.random() < TRIM_PROBABILITY and len(residues) > MAX_UNTRIMMED_LENGTH:
            residues = augmentation.trim_termini(residues, rng)
        if rng.random() < TAIL_PROBABILITY:
            residues = augmentation.add_tails(residues, proteins, rng)
        return residues

    def collate_examples(
        self, examples: list[DomainExample], rng: np.random.Generator
    ) -> Batch:
        batch = self._stack_examples(examples)
        batch["tracks"][..., torch.from_numpy(self.is_track_ignored)] = UNKNOWN_LABEL
        in_domain = batch["domain"] >= 0
        # A Cα trace has no Cβ to define contacts, and no secondary structure.
        resolved = in_domain & (batch["secondary"] != UNKNOWN)
        has_map = resolved.sum(1) > MIN_RESOLVED_FRACTION * in_domain.sum(1)
        qualities = [0, 1, rng.uniform(*PARTIAL_QUALITY)]
        quality = rng.choice(qualities, len(examples), p=CONTACT_INPUT_PROBABILITIES)
        return batch | {
            "contact_quality": torch.from_numpy(quality).float() * has_map,
            "neighbours": _pool_neighbours(examples, in_domain.shape[1]),
        }

    def create_validation_batches(self) -> list[Batch]:
        examples = [
            DomainExample(chain.residues[: self.window], chain.scheme)
            for chain in self.original_chains
        ]
        return [self._stack_examples(group) for group in self.group_examples(examples)]

    def _stack_examples(self, examples: list[DomainExample]) -> Batch:
        length = self.get_bucket(examples[0])
        rows = [example.residues for example in examples]
        residues = pad_residues(rows, length)
        distance = np.stack(
            [compute_boundary_distance(row) for row in residues["domain"]]
        )
        labels = ("domain", "point", "secondary", "shape", "tracks")
        return {
            "tokens": tokenize([get_sequence(row) for row in rows], length),
            "scheme": torch.tensor([example.scheme for example in examples]),
            "distance": torch.from_numpy(distance).float(),
            **{name: torch.from_numpy(residues[name].copy()) for name in labels},
        }


def _get_sampling_factor(chain: TrainingChain) -> float:
    domains = chain.row.domains
    if not domains:
        return 1
    if len(domains) == 1:
        return SMALL_CHAIN_WEIGHT if domains.length <= MAX_SMALL_CHAIN_LENGTH else 1
    factor = SCOP_MULTI_DOMAIN_WEIGHT if chain.scheme == SCOP else MULTI_DOMAIN_WEIGHT
    if get_row_type(chain.row) == RowType.WHOLE:
        factor = WHOLE_MULTI_DOMAIN_WEIGHT
    return factor * (DISCONTINUOUS_WEIGHT if domains.discontinuous else 1)


def _apply_factors(
    weights: Float[np.ndarray, " chains"],
    factors: Float[np.ndarray, " chains"],
    is_multi: Bool[np.ndarray, " chains"],
) -> Float[np.ndarray, " chains"]:
    """Normalise `weights` × `factors`, within `MAX_MULTI_DOMAIN_FRACTION`."""
    fractions = weights * factors / (weights @ factors)
    base_fraction = weights[is_multi].sum() / weights.sum()
    raised_fraction = fractions[is_multi].sum()
    max_fraction = max(base_fraction, MAX_MULTI_DOMAIN_FRACTION)
    if raised_fraction <= max_fraction or is_multi.all():
        return fractions
    return fractions * np.where(
        is_multi,
        max_fraction / raised_fraction,
        (1 - max_fraction) / (1 - raised_fraction),
    )


def _pool_neighbours(
    examples: Sequence[DomainExample], length: int
) -> Bool[Tensor, "batch cells cells"]:
    """Mark the pairs of cells with a neighbour pair; none if those are unknown."""
    cells = count_cells(length)
    cell_maps = np.zeros((len(examples), cells, cells), bool)
    for cell_map, example in zip(cell_maps, examples, strict=True):
        if example.neighbours is not None:
            first, second = example.neighbours.T // CELL
            cell_map[first, second] = cell_map[second, first] = True
    return torch.from_numpy(cell_maps)
