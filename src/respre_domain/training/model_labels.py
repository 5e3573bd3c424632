"""Labels that a trained model provides where a manifest has none."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from respre_domain.core.domains import UNASSIGNED, Domains
from respre_domain.core.errors import RespreDomainError
from respre_domain.core.files import write_atomically
from respre_domain.core.options import Column, Options
from respre_domain.core.target import Alignment
from respre_domain.formats.manifest import ManifestRow
from respre_domain.inference import TargetPredictor
from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.networks.contact import ContactNetwork
from respre_domain.networks.contact_model import ContactModel
from respre_domain.training.cache import compute_cache_key, compute_file_digest
from respre_domain.training.datamodules.chains import TrainingChain, track_progress

#: The chains per call of the teacher, which bounds the maps held on the device.
TEACHER_CHUNK_SIZE = 64


def add_teacher_contacts(
    chains: Sequence[TrainingChain],
    teacher_file: Path,
    device: torch.device,
    esm_directory: Path | None,
    cache_directory: Path,
) -> list[TrainingChain]:
    """Predict each chain's contact probabilities with a teacher, through the cache.

    Parameters
    ----------
    chains : sequence of TrainingChain
        The chains. Those without a structure also get the teacher's secondary
        structure as their label.
    teacher_file : Path
        The checkpoint of a contact network, which reads each chain's whole MSA.
    device : torch.device
        The device for the teacher. It is loaded only if a chain is not cached.
    esm_directory : Path or None
        A directory of downloaded ESM-2 models.
    cache_directory : Path
        Holds one `.npz` per chain, of 2 bytes per residue pair.
    """
    teacher_digest = compute_file_digest(teacher_file)

    def get_cache_path(chain: TrainingChain) -> Path:
        msa = b"" if chain.alignment is None else chain.alignment.tobytes()
        msa_digest = hashlib.sha256(msa).hexdigest()
        key = compute_cache_key(teacher_digest, chain.row.sequence, msa_digest)
        return cache_directory / f"contacts-{key}.npz"

    paths = [get_cache_path(chain) for chain in chains]
    missing = {p: c for p, c in zip(paths, chains, strict=True) if not p.exists()}
    if missing:
        network = load_checkpoint(teacher_file)
        assert isinstance(network, ContactNetwork)
        _predict_into_cache(ContactModel(network, device, esm_directory), missing)

    labelled = []
    for chain, path in zip(chains, paths, strict=True):
        with np.load(path) as archive:
            residues = chain.residues.copy()
            if chain.row.structure is None:
                residues["secondary"] = archive["secondary"]
            contacts = archive["contacts"]
        labelled.append(replace(chain, residues=residues, teacher_contacts=contacts))
    return labelled


def _predict_into_cache(model: ContactModel, chains: dict[Path, TrainingChain]) -> None:
    # Chains of similar length need the least padding in a GPU batch.
    paths = sorted(chains, key=lambda path: len(chains[path].residues))
    chunks = list(batched(paths, TEACHER_CHUNK_SIZE))  # noqa: B911
    for chunk in track_progress(chunks, "Labelling", len(chunks)):
        tokens = [chains[path].alignment for path in chunk]
        predictions = model.predict_many(
            [chains[path].row.sequence for path in chunk],
            [None if msa is None else Alignment(msa) for msa in tokens],
        )
        for path, maps in zip(chunk, predictions, strict=True):
            with write_atomically(path) as temporary_path:
                np.savez(
                    temporary_path,
                    contacts=maps.probabilities.half().cpu().numpy(),
                    secondary=maps.secondary.cpu().numpy(),
                )


def add_structure_choppings(
    rows: Sequence[ManifestRow], options: Options
) -> list[ManifestRow]:
    """Label rows with the domains that `predict` finds in their structures.

    Parameters
    ----------
    rows : sequence of ManifestRow
        Rows with a `structure`. A row whose prediction fails is omitted.
    options : Options
        The options of the prediction, whose scheme the returned rows have.
    """
    outcomes = TargetPredictor(options)(
        [row.read_target(Column.STRUCTURE) for row in rows]
    )
    labelled = []
    for row, outcome in zip(rows, outcomes, strict=True):
        if isinstance(outcome, RespreDomainError):
            continue
        sequence_indices, chain_indices = row.read_chain().positions.T
        labels = np.full(len(row.sequence), UNASSIGNED)
        labels[sequence_indices] = outcome.domains.labels()[chain_indices]
        domains = Domains.from_labels(labels)
        labelled.append(replace(row, domains=domains, scheme=options.scheme))
    return labelled
