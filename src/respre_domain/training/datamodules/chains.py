"""Parsing of manifest rows into per-residue label arrays, with an on-disk cache."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int, Shaped, UInt8
from rich.console import Console
from rich.progress import track

from respre_domain.core.domains import UNASSIGNED
from respre_domain.core.files import write_atomically
from respre_domain.core.options import Scheme
from respre_domain.core.target import ATOMS, get_contact_coordinates
from respre_domain.core.tracks import TRACKS
from respre_domain.features.geometry import (
    UNKNOWN,
    assign_secondary_structure,
    assign_shape_string,
)
from respre_domain.features.neighbours import find_neighbour_pairs
from respre_domain.formats.manifest import ManifestRow
from respre_domain.networks.losses import NO_LABEL
from respre_domain.training.cache import compute_cache_key, compute_file_digest
from respre_domain.training.datamodules.track_labels import (
    UNKNOWN_LABEL,
    compute_track_labels,
)

#: One record per residue, so that slicing and joining chains keeps labels aligned.
RESIDUE = np.dtype(
    [
        ("amino_acid", "S1"),
        ("domain", "i2"),
        ("point", "f4", 3),
        ("secondary", "i1"),
        ("shape", "i1"),
        ("tracks", "i1", len(TRACKS)),
    ]
)
Residues = Shaped[np.ndarray, " _"]

#: The index of each scheme on a network's scheme axis.
CATH, SCOP = 0, 1
#: Fewer chains are parsed faster than a process pool starts.
MIN_CHAINS_FOR_WORKERS = 200
#: Part of each cache key. Increment it when `_parse_files` changes.
_CACHE_VERSION = 6


@dataclass(frozen=True)
class TrainingChain:
    """A manifest row with the parsed contents of its files."""

    row: ManifestRow
    residues: Residues
    alignment: UInt8[np.ndarray, "depth length"] | None
    #: Pairs with Cα within 10 Å, from the `neighbours` column or else the structure.
    neighbours: Int[np.ndarray, "pairs 2"] | None = None
    #: The structure's Cα coordinates, NaN where missing.
    calpha: Float[np.ndarray, "length 3"] | None = None
    plddt: Float[np.ndarray, " length"] | None = None
    #: A teacher's contact probabilities, from `add_teacher_contacts`.
    teacher_contacts: Float[np.ndarray, "length length"] | None = None

    @property
    def scheme(self) -> int:
        """`CATH` or `SCOP`."""
        return SCOP if self.row.scheme == Scheme.SCOP else CATH


def make_unlabelled_residues(sequence: str, domain: int = NO_LABEL) -> Residues:
    """Create residue records without coordinates or labels.

    Parameters
    ----------
    sequence : str
        The amino acids.
    domain : int
        The domain label of every residue.
    """
    residues = np.empty(len(sequence), RESIDUE)
    residues["amino_acid"] = np.frombuffer(sequence.encode(), "S1")
    residues["domain"], residues["point"] = domain, np.nan
    residues["secondary"] = residues["shape"] = UNKNOWN
    residues["tracks"] = UNKNOWN_LABEL
    return residues


def get_sequence(residues: Residues) -> str:
    """Return the amino acid sequence of residue records.

    Parameters
    ----------
    residues : ndarray
        Records of dtype `RESIDUE`.
    """
    return residues["amino_acid"].tobytes().decode()


def pad_residues(
    chains: Sequence[Residues], length: int
) -> Shaped[np.ndarray, "batch length"]:
    """Stack residue records, padded with unlabelled `X` residues.

    Parameters
    ----------
    chains : sequence of ndarray
        Records of dtype `RESIDUE`.
    length : int
        The padded length, at least that of the longest chain.
    """
    batch = np.stack([make_unlabelled_residues("X" * length)] * len(chains))
    for padded, residues in zip(batch, chains, strict=True):
        padded[: len(residues)] = residues
    return batch


def compute_family_weights(
    chains: Sequence[TrainingChain],
) -> Float[np.ndarray, " chains"]:
    """Compute sampling weights that sum to √n over a `cluster` of n chains.

    Parameters
    ----------
    chains : sequence of TrainingChain
        All chains that are sampled.
    """
    sizes = Counter(chain.row.cluster for chain in chains)
    return np.array([sizes[chain.row.cluster] ** -0.5 for chain in chains])


def _parse_files(row: ManifestRow) -> dict[str, np.ndarray]:
    residues = make_unlabelled_residues(row.sequence)
    arrays = {"residues": residues}
    if row.structure is not None:
        chain, length = row.read_chain(), len(row.sequence)
        coordinates = chain.map_to_sequence(chain.structure.coordinates, length)
        arrays["calpha"] = coordinates[:, ATOMS.index("CA")]
        if chain.structure.plddt is not None:
            arrays["plddt"] = chain.map_to_sequence(chain.structure.plddt, length)
        residues["point"] = get_contact_coordinates(coordinates)
        residues["secondary"] = assign_secondary_structure(coordinates)
        residues["shape"] = assign_shape_string(coordinates)
        arrays["neighbours"] = find_neighbour_pairs(arrays["calpha"])
    if row.msa is not None:
        arrays["alignment"] = row.read_alignment().tokens
    return arrays


def _parse_files_cached(
    row: ManifestRow, cache_directory: Path
) -> dict[str, np.ndarray]:
    files = (row.structure, row.msa)
    if not any(files):
        return _parse_files(row)
    # The extension is part of the key because it selects the parser.
    contents = [
        path and (path.suffixes[-2:], compute_file_digest(path)) for path in files
    ]
    key = compute_cache_key(_CACHE_VERSION, row.sequence, contents)
    path = cache_directory / f"{key}.npz"
    if path.exists():
        with np.load(path) as archive:
            return dict(archive)
    arrays = _parse_files(row)
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, **arrays)  # type: ignore[arg-type]
    return arrays


def _load_chain(row: ManifestRow, cache_directory: Path) -> TrainingChain:
    arrays = _parse_files_cached(row, cache_directory)
    residues = arrays["residues"]
    if row.domains is not None:
        residues["domain"] = row.domains.labels()
    if row.signal is not None:
        residues["domain"][row.signal.labels() >= 0] = UNASSIGNED
    neighbours = row.read_neighbours() if row.neighbours else arrays.get("neighbours")
    residues["tracks"] = compute_track_labels(row, neighbours)
    geometry = neighbours, arrays.get("calpha"), arrays.get("plddt")
    return TrainingChain(row, residues, arrays.get("alignment"), *geometry)


def load_chains(
    rows: Sequence[ManifestRow], cache_directory: Path, worker_count: int
) -> list[TrainingChain]:
    """Parse the files of manifest rows, or load them from the cache.

    Parameters
    ----------
    rows : sequence of ManifestRow
        The rows to load.
    cache_directory : Path
        Holds one `.npz` per row, keyed by the contents of its files.
    worker_count : int
        The number of processes. With 0 or 1, parsing runs in this process.
    """
    load = partial(_load_chain, cache_directory=cache_directory)
    if worker_count < 2 or len(rows) < MIN_CHAINS_FOR_WORKERS:
        return list(track_progress(map(load, rows), "Reading", len(rows)))
    with ProcessPoolExecutor(worker_count) as pool:
        chains = pool.map(load, rows, chunksize=32)
        return list(track_progress(chains, "Reading", len(rows)))


def track_progress[Item](
    items: Iterable[Item], description: str, total: int
) -> Iterable[Item]:
    """Iterate with a progress bar if standard error is a terminal.

    Parameters
    ----------
    items : iterable
        The items to yield.
    description : str
        The label of the bar.
    total : int
        The number of items.
    """
    console = Console(stderr=True)
    return track(
        items, description, total, console=console, disable=not console.is_terminal
    )
