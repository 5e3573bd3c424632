"""Batches for the contact network: square crops, with subsampled MSAs."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Int, UInt8

from respre_domain.core.errors import InputError
from respre_domain.core.limits import LOW_PLDDT
from respre_domain.core.target import Alignment
from respre_domain.features.adapter import tokenize
from respre_domain.features.geometry import UNKNOWN
from respre_domain.features.language_model import WINDOW
from respre_domain.features.precision import pad_alignments
from respre_domain.formats.manifest import ManifestRow
from respre_domain.networks.contact import ContactSettings
from respre_domain.training.datamodules.base import ManifestDataModule
from respre_domain.training.datamodules.chains import (
    TrainingChain,
    compute_family_weights,
    get_sequence,
)
from respre_domain.training.datamodules.stream import (
    Batch,
    BucketedStream,
    WeightedSampler,
)
from respre_domain.training.initial_network import find_network_file
from respre_domain.training.model_labels import add_teacher_contacts
from respre_domain.training.pairing import pair_files
from respre_domain.training.settings import to_optional_path

logger = logging.getLogger(__name__)

#: The most accurate shipped contact network.
DEFAULT_TEACHER = "respre-650M"
MIN_LENGTH = 16
MAX_BATCH_SIZE = 24
#: Validation uses the first this many residues of a chain.
VALIDATION_CROP = 512
#: The probability that a crop is placed near the diagonal, and not uniformly.
DIAGONAL_PROBABILITY = 0.25

#: A chain's sampling weight is proportional to length / TYPICAL_LENGTH and to
#: √(depth / TYPICAL_DEPTH), with each ratio clipped to its bounds.
TYPICAL_LENGTH, LENGTH_BOUNDS = 128, (0.6, 2)
TYPICAL_DEPTH, DEPTH_BOUNDS = 256, (0.2, 3)
#: Replaces the depth factor for a chain without an MSA.
NO_ALIGNMENT_WEIGHT = 0.4

#: The probability that the MSA is withheld from a network that also reads ESM-2.
MSA_DROPOUT = 0.25
#: With this probability, at least `DEEP_MIN_FRACTION` of an MSA's rows are kept.
#: Otherwise the fraction is log-uniform between `SHALLOW_MIN_FRACTION` and 1.
DEEP_PROBABILITY, DEEP_MIN_FRACTION, SHALLOW_MIN_FRACTION = 0.7, 0.7, 0.05

#: The residue indices of a crop's rows and of its columns.
CropIndices = Int[np.ndarray, "2 size"]
MsaTokens = UInt8[np.ndarray, "depth length"]


class ContactDataModule(ManifestDataModule):
    """The data of the contact network. `train` and `valid` may also be directories.

    Parameters
    ----------
    crop, batch_pairs, depths
        See `ContactStream`.
    structures : str, optional
        The structures for a directory of alignments. By default, those beside them.
    label_alignments : bool, optional
        Whether rows with an MSA and no structure get the teacher's contacts as labels.
    teacher : str, optional
        A contact network, named like `init`. By default, `DEFAULT_TEACHER`.
    distil : float, optional
        The weight of the teacher's probabilities relative to the contacts of a
        structure. By default, rows with a structure do not use the teacher.
    esm_folder : str, optional
        A directory of downloaded ESM-2 models, for the teacher.
    **arguments
        See `ManifestDataModule`.
    """

    row_requirement = (
        "a structure (with an msa, if the network does not read ESM-2), or an msa "
        "with data.label_alignments=true"
    )

    def __init__(
        self,
        crop: int,
        batch_pairs: int,
        depths: Sequence[int],
        structures: str | None = None,
        label_alignments: bool | None = None,
        teacher: str | None = None,
        distil: float | None = None,
        esm_folder: str | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self.crop = crop
        self.batch_pairs = batch_pairs
        self.depths = depths
        self.structure_directory = to_optional_path(structures)
        self.label_alignments = bool(label_alignments)
        self.teacher = DEFAULT_TEACHER if teacher is None else teacher
        self.distil = distil or 0.0
        self.esm_directory = to_optional_path(esm_folder)
        paths = self.train_paths + self.valid_paths
        if structures is not None and not any(map(Path.is_dir, paths)):
            raise InputError(
                f"data.structures={structures} requires a directory of alignments as "
                "data.train; a manifest names its own structures"
            )
        if teacher is not None and not (distil or label_alignments):
            raise InputError(
                f"teacher={teacher} requires distil= or data.label_alignments=true"
            )

    @staticmethod
    def is_usable(row: ManifestRow, network_settings: ContactSettings) -> bool:
        return row.structure is not None and _has_input(row, network_settings)

    def accepts_row(self, row: ManifestRow) -> bool:
        is_labelled = row.structure or (self.label_alignments and row.msa)
        return bool(is_labelled) and _has_input(row, self.network_settings)

    def read_rows(self, paths: Sequence[Path]) -> list[ManifestRow]:
        rows = []
        for path in map(Path.absolute, paths):
            if not path.is_dir():
                rows += super().read_rows([path])
                continue
            structures = (self.structure_directory or path).absolute()
            paired, skipped = pair_files(path, structures)
            rows += [replace(row, scheme=self.scheme) for row in paired]
            for file, reason in skipped.items():
                logger.warning("Not used: %s: %s", file, reason)
        return rows

    def _needs_teacher(self, row: ManifestRow) -> bool:
        return row.structure is None or self.distil > 0

    def describe_labels(self) -> dict[str, Any]:
        if not any(map(self._needs_teacher, self.splits.train + self.splits.valid)):
            return {}
        counts = {
            f"{name}_rows_without_structure": sum(not row.structure for row in rows)
            for name, rows in (
                ("train", self.splits.train),
                ("valid", self.splits.valid),
            )
        }
        return {"contacts": {"teacher": Path(str(self.teacher)).name, **counts}}

    def load_chains(self, rows: Sequence[ManifestRow]) -> list[TrainingChain]:
        chains = [_mask_low_plddt(chain) for chain in super().load_chains(rows)]
        selected = [chain for chain in chains if self._needs_teacher(chain.row)]
        if not selected:
            return chains
        device = (
            self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        )
        logger.info("Labelling %d chains with %s", len(selected), self.teacher)
        return [chain for chain in chains if not self._needs_teacher(chain.row)] + (
            add_teacher_contacts(
                selected,
                find_network_file(self.teacher, "contact"),
                device,
                self.esm_directory,
                self.cache_directory,
            )
        )

    def create_stream(self, chains: Sequence[TrainingChain]) -> "ContactStream":
        has_esm = self.network_settings.esm is not None
        sizes = self.crop, self.batch_pairs, self.depths
        return ContactStream(chains, has_esm, *sizes, distil=self.distil)


def _has_input(row: ManifestRow, network_settings: ContactSettings) -> bool:
    length = len(row.sequence)
    is_readable = length <= WINDOW if network_settings.esm else row.msa is not None
    return is_readable and length >= MIN_LENGTH


def _mask_low_plddt(chain: TrainingChain) -> TrainingChain:
    """Remove the labels of residues whose predicted coordinates are unreliable."""
    if chain.plddt is None:
        return chain
    residues, is_low = chain.residues.copy(), chain.plddt < LOW_PLDDT
    residues["point"][is_low] = np.nan
    for name in ("secondary", "shape"):
        residues[name][is_low] = UNKNOWN
    return replace(chain, residues=residues)


class ContactStream(BucketedStream[TrainingChain]):
    """Random crops. All crops of a batch have one size, so batch norm sees no padding.

    Parameters
    ----------
    chains : sequence of TrainingChain
        The chains to sample.
    has_esm : bool
        Whether the network reads ESM-2, and so also trains without an MSA.
    crop : int
        The side length of a crop. Shorter chains get smaller crops.
    batch_pairs : int
        The maximum number of residue pairs per batch.
    depths : sequence of int
        Maximum MSA depths, of which each batch draws one. The cost of the precision
        matrix is cubic in the depth.
    distil : float
        The weight of `teacher_contacts` relative to the contacts of a structure.
    """

    def __init__(
        self,
        chains: Sequence[TrainingChain],
        has_esm: bool,
        crop: int,
        batch_pairs: int,
        depths: Sequence[int],
        distil: float = 0.0,
    ) -> None:
        self.chains = chains
        self.distil = distil
        self.has_esm = has_esm
        self.crop = crop
        self.batch_pairs = batch_pairs
        self.depths = list(depths)
        weights = np.array([_compute_sampling_weight(chain) for chain in chains])
        self.sampler = WeightedSampler(compute_family_weights(chains) * weights)

    def sample_example(self, rng: np.random.Generator) -> TrainingChain:
        return self.chains[self.sampler(rng)]

    def get_bucket(self, example: TrainingChain) -> int:
        length = len(example.residues)
        step = self.crop if length >= self.crop else max(8, self.crop // 6)
        return length // step * step or MIN_LENGTH

    def get_batch_size(self, bucket: int) -> int:
        size = min(bucket, self.crop)
        return min(MAX_BATCH_SIZE, self.batch_pairs // size**2)

    def collate_examples(
        self, examples: list[TrainingChain], rng: np.random.Generator
    ) -> Batch:
        size = min(self.crop, self.get_bucket(examples[0]))
        depth = int(rng.choice(self.depths))
        crops = [_sample_crop(len(chain.residues), size, rng) for chain in examples]
        alignments = [self._subsample_msa(chain, depth, rng) for chain in examples]
        teacher_fraction = self.distil / (1 + self.distil)
        return _stack_examples(examples, crops, alignments, teacher_fraction)

    def create_validation_batches(self) -> list[Batch]:
        batches = []
        for chain in self.chains:
            indices = np.arange(min(len(chain.residues), VALIDATION_CROP))
            crop = np.stack([indices, indices])
            batches.append(_stack_examples([chain], [crop], [chain.alignment]))
        return batches

    def _subsample_msa(
        self, chain: TrainingChain, max_depth: int, rng: np.random.Generator
    ) -> MsaTokens | None:
        """Keep the query and a random fraction of the other rows."""
        if chain.alignment is None or (self.has_esm and rng.random() < MSA_DROPOUT):
            return None
        if rng.random() < DEEP_PROBABILITY:
            fraction = rng.uniform(DEEP_MIN_FRACTION, 1)
        else:
            fraction = np.exp(rng.uniform(np.log(SHALLOW_MIN_FRACTION), 0))
        homologue_count = len(chain.alignment) - 1
        kept_count = min(round(fraction * homologue_count), max_depth - 1)
        kept = 1 + rng.permutation(homologue_count)[:kept_count]
        return chain.alignment[np.append(0, kept)]


def _compute_sampling_weight(chain: TrainingChain) -> float:
    length_factor = np.clip(len(chain.residues) / TYPICAL_LENGTH, *LENGTH_BOUNDS)
    if chain.alignment is None:
        return length_factor * NO_ALIGNMENT_WEIGHT
    depth_ratio = np.clip(len(chain.alignment) / TYPICAL_DEPTH, *DEPTH_BOUNDS)
    return length_factor * depth_ratio**0.5


def _sample_crop(length: int, size: int, rng: np.random.Generator) -> CropIndices:
    """Sample a square. Most are off the diagonal, where the long-range pairs are."""
    # Starts are sampled beyond the termini and clipped, or those would be undersampled.
    starts = rng.integers(-size // 4, length - size + size // 4 + 1, 2)
    if rng.random() < DIAGONAL_PROBABILITY:
        starts[1] = starts[0] + rng.integers(-size, size + 1)
    return starts.clip(0, length - size)[:, None] + np.arange(size)


def _stack_examples(
    chains: list[TrainingChain],
    crops: list[CropIndices],
    alignments: list[MsaTokens | None],
    teacher_fraction: float = 0.0,
) -> Batch:
    """Build a batch. A chain without a structure has a teacher fraction of 1."""
    sequences = [get_sequence(chain.residues) for chain in chains]
    tokens = [
        Alignment.from_query(sequence).tokens if alignment is None else alignment
        for sequence, alignment in zip(sequences, alignments, strict=True)
    ]
    rows, columns = np.stack(crops, 1)
    cropped = [chain.residues[crop] for chain, crop in zip(chains, crops, strict=True)]
    row_residues, column_residues = np.stack(cropped, 1)
    # The backbone is predicted only for residues whose diagonal pair is in the crop.
    off_diagonal = (rows < columns[:, :1]) | (rows > columns[:, -1:])
    arrays = {
        "rows": rows,
        "columns": columns,
        "row_point": row_residues["point"].copy(),
        "column_point": column_residues["point"].copy(),
        "secondary": np.where(off_diagonal, UNKNOWN, row_residues["secondary"]),
        "shape": np.where(off_diagonal, UNKNOWN, row_residues["shape"]),
    }
    if any(chain.teacher_contacts is not None for chain in chains):
        size = rows.shape[1]
        arrays["teacher"] = np.zeros((len(chains), size, size), np.float16)
        arrays["teacher_fraction"] = np.zeros(len(chains), np.float32)
        for index, chain in enumerate(chains):
            if chain.teacher_contacts is not None:
                top, left = rows[index, 0], columns[index, 0]
                square = chain.teacher_contacts[top : top + size, left : left + size]
                arrays["teacher"][index] = square
                fraction = teacher_fraction if chain.row.structure else 1
                arrays["teacher_fraction"][index] = fraction
    return {
        "alignment": pad_alignments(tokens),
        "tokens": tokenize(sequences),
        **{name: torch.from_numpy(array) for name, array in arrays.items()},
    }
