"""The base of all data modules: manifests, their split, and data loaders."""

import logging
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import lightning
from torch.utils.data import DataLoader

from respre_domain.core.errors import InputError
from respre_domain.core.options import Scheme, parse_choice
from respre_domain.core.resources import get_usable_core_count
from respre_domain.formats.manifest import ManifestRow, read_manifest
from respre_domain.training.cache import get_cache_directory
from respre_domain.training.datamodules.chains import TrainingChain, load_chains
from respre_domain.training.datamodules.stream import BatchStream
from respre_domain.training.settings import to_paths
from respre_domain.training.splits import split_rows

logger = logging.getLogger(__name__)

#: The default limit on data loader processes per GPU.
MAX_DEFAULT_WORKERS = 4
PREFETCHED_BATCHES = 4


class DataSplits(NamedTuple):
    """The manifest rows of a run."""

    #: The rows that the network can be trained and validated on.
    train: list[ManifestRow]
    valid: list[ManifestRow]
    #: Includes validation rows that only calibration can use.
    all_valid: list[ManifestRow]


@dataclass(frozen=True)
class BatchList:
    """Prebuilt batches. Lightning would treat a plain list as several loaders."""

    batches: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


def read_manifests(paths: Sequence[Path], default_scheme: str) -> list[ManifestRow]:
    """Read and concatenate manifests, and give every row a scheme.

    Parameters
    ----------
    paths : sequence of Path
        The manifests.
    default_scheme : str
        The scheme of rows with an empty `scheme` cell. An unknown scheme on a row
        with a chopping raises `InputError`.
    """
    default = parse_choice(Scheme, str(default_scheme)).value
    rows = []
    for path in paths:
        for row in read_manifest(path.absolute()):
            if row.scheme in tuple(Scheme):
                rows.append(row)
            elif row.scheme and row.domains is not None:
                raise InputError(
                    f"{path}: row {row.id!r}: scheme is {row.scheme!r}; it must be "
                    "cath, scop, ecod or empty"
                )
            else:
                rows.append(replace(row, scheme=default))
    return rows


def sample_evenly(rows: Sequence[ManifestRow], limit: int | None) -> list[ManifestRow]:
    """Take every n-th row.

    Parameters
    ----------
    rows : sequence of ManifestRow
        The rows to sample.
    limit : int or None
        The maximum number of rows to return. None returns all.
    """
    stride = math.ceil(len(rows) / limit) if limit else 1
    return list(rows[:: max(stride, 1)])


class ManifestDataModule(lightning.LightningDataModule):
    """An infinite stream of training batches, and fixed validation batches.

    A subclass implements `is_usable` and `create_stream`.

    Parameters
    ----------
    network_settings : Any
        The settings dataclass of the network that is trained.
    train : str or list of str
        The training manifests.
    valid : str or list of str, optional
        The validation manifests. By default, 20% of `train` is held out.
    scheme : str
        The scheme of rows with an empty `scheme` cell.
    valid_limit : int, optional
        The maximum number of validation chains.
    cache : str, optional
        The directory for parsed files. By default, the user's cache directory.
    readers : int, optional
        The number of processes that parse files. By default, one per core.
    workers : int, optional
        The number of data loader processes. By default, 0 on the CPU and up to
        `MAX_DEFAULT_WORKERS` per GPU.
    seed : int
        The seed of the training batches.
    is_fine_tuning : bool
        Passed to `split_rows` if `valid` is None.
    """

    #: Completes the error message "no row has ...".
    row_requirement = "the required columns"

    def __init__(
        self,
        network_settings: Any,
        train: str | list[str],
        valid: str | list[str] | None = None,
        scheme: str = Scheme.SCOP,
        valid_limit: int | None = None,
        cache: str | None = None,
        readers: int | None = None,
        workers: int | None = None,
        seed: int = 0,
        is_fine_tuning: bool = False,
    ) -> None:
        super().__init__()
        self.network_settings = network_settings
        self.train_paths, self.valid_paths = to_paths(train), to_paths(valid)
        self.scheme = scheme
        self.valid_limit = valid_limit
        self.cache_directory = get_cache_directory(cache)
        self.reader_count = readers or get_usable_core_count()
        self.worker_count = workers
        self.seed = seed
        self.is_fine_tuning = is_fine_tuning
        self.train_stream: BatchStream[Any] | None = None
        self.validation_batches: BatchList | None = None

    @staticmethod
    def is_usable(row: ManifestRow, network_settings: Any) -> bool:
        """Return whether a network can be trained on a row.

        Parameters
        ----------
        row : ManifestRow
            The row, whose files are not read.
        network_settings : Any
            The network's settings dataclass.
        """
        raise NotImplementedError

    def create_stream(self, chains: Sequence[TrainingChain]) -> BatchStream[Any]:
        """Create the stream of batches for training or validation.

        Parameters
        ----------
        chains : sequence of TrainingChain
            The parsed rows of one split.
        """
        raise NotImplementedError

    def accepts_row(self, row: ManifestRow) -> bool:
        """Return whether this run uses `row`. By default, that is `is_usable`."""
        return self.is_usable(row, self.network_settings)

    def read_rows(self, paths: Sequence[Path]) -> list[ManifestRow]:
        """Read the rows of `paths`, which are `data.train` or `data.valid`."""
        return read_manifests(paths, self.scheme)

    def describe_labels(self) -> dict[str, Any]:
        """Return a record of the model-labelled training data, for `model.json`."""
        return {}

    def load_chains(self, rows: Sequence[ManifestRow]) -> list[TrainingChain]:
        """Parse the files of manifest rows, through the cache.

        Parameters
        ----------
        rows : sequence of ManifestRow
            The rows of one split.
        """
        return load_chains(rows, self.cache_directory, self.reader_count)

    @cached_property
    def splits(self) -> DataSplits:
        """The training and validation rows, which have no sequence in common."""
        train = self._select_usable(self.read_rows(self.train_paths), self.train_paths)
        if not self.valid_paths:
            train, valid = split_rows(train, self.is_fine_tuning)
            return DataSplits(train, valid, valid)
        rows = self._remove_overlap(self.read_rows(self.valid_paths), train)
        distinct = list({row.id: row for row in rows}.values())
        return DataSplits(train, self._select_usable(rows, self.valid_paths), distinct)

    def _select_usable(
        self, rows: Sequence[ManifestRow], paths: Sequence[Path]
    ) -> list[ManifestRow]:
        usable = [row for row in rows if self.accepts_row(row)]
        if not usable:
            names = ", ".join(map(str, paths))
            raise InputError(f"{names}: no row has {self.row_requirement}")
        return usable

    def _remove_overlap(
        self, valid: Sequence[ManifestRow], train: Sequence[ManifestRow]
    ) -> list[ManifestRow]:
        sequences = {row.sequence for row in train}
        kept = [row for row in valid if row.sequence not in sequences]
        if not kept:
            raise InputError(
                f"all {len(valid)} sequences of data.valid are also in data.train; "
                "omit data.valid to hold out 20% of data.train"
            )
        if len(kept) < len(valid):
            logger.warning(
                "Ignoring %d of the %d rows of data.valid, whose sequences are also in "
                "data.train",
                len(valid) - len(kept),
                len(valid),
            )
        return kept

    def setup(self, stage: str) -> None:
        if self.validation_batches is None:
            rows = sample_evenly(self.splits.valid, self.valid_limit)
            stream = self.create_stream(self.load_chains(rows))
            self.validation_batches = BatchList(stream.create_validation_batches())
        if stage == "fit" and self.train_stream is None:
            self.train_stream = self.create_stream(self.load_chains(self.splits.train))

    def train_dataloader(self) -> Iterable[Any]:
        trainer, stream = self.trainer, self.train_stream
        assert trainer is not None and stream is not None
        stream.seed = (self.seed, trainer.global_rank, trainer.global_step)
        is_cuda = trainer.strategy.root_device.type == "cuda"
        worker_count = self.worker_count
        if worker_count is None:
            spare_cores = get_usable_core_count() // trainer.num_devices - 1
            worker_count = min(MAX_DEFAULT_WORKERS, spare_cores) if is_cuda else 0
        if worker_count <= 0:
            return stream
        return DataLoader(
            stream,
            batch_size=None,
            num_workers=worker_count,
            pin_memory=is_cuda,
            prefetch_factor=PREFETCHED_BATCHES,
            # Forked workers share the parsed chains, which others would each copy.
            multiprocessing_context="fork" if sys.platform == "linux" else None,
        )

    def val_dataloader(self) -> BatchList:
        assert self.validation_batches is not None
        return self.validation_batches
