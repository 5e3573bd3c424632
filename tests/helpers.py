"""Synthetic inputs and small utilities for the tests."""

import csv
import os
import sys
from pathlib import Path

import gemmi
import numpy as np
import torch

from respre_domain.core.alphabet import AMINO_ACIDS, STATES
from respre_domain.core.bundled import EXAMPLES
from respre_domain.formats.fasta import parse_fasta
from respre_domain.formats.text import read_lines

CPU = torch.device("cpu")
ESM_DIRECTORY = (
    Path(directory)
    if (directory := os.environ.get("RESPRE_DOMAIN_ESM_FOLDER"))
    else None
)
TRAINING_EXAMPLES = EXAMPLES / "training"


def make_random_sequence(length, seed=0):
    return "".join(np.random.default_rng(seed).choice(list(AMINO_ACIDS), length))


def mutate_sequence(sequence, rate, seed=0):
    rng = np.random.default_rng(seed)
    return "".join(
        rng.choice(list(AMINO_ACIDS)) if rng.random() < rate else residue
        for residue in sequence
    )


def make_random_tokens(depth, length, seed=0):
    """Rows at every distance from the first, so that only some are 80% identical."""
    rng = np.random.default_rng(seed)
    is_mutated = rng.random((depth, length)) < rng.random((depth, 1))
    return np.where(
        is_mutated,
        rng.integers(0, STATES, (depth, length)),
        rng.integers(0, 20, length),
    ).astype(np.uint8)


def make_contact_map(labels, seed=0):
    """About twelve contacts per residue within each domain, and none between them."""
    labels = np.asarray(labels)
    same_domain = labels[:, None] == labels
    upper = np.triu(
        same_domain
        & (
            np.random.default_rng(seed).random(same_domain.shape)
            < 12 / same_domain.sum(1)
        ),
        6,
    )
    return torch.from_numpy(upper | upper.T).float()


def load_example_proteins():
    return {
        record.id.split("|")[-1]: record.sequence
        for record in parse_fasta(read_lines(EXAMPLES / "proteins.fasta"))
    }


def make_command(*arguments):
    return [sys.executable, "-m", "respre_domain", *map(str, arguments)]


def parse_tsv(table):
    return list(csv.DictReader(table.splitlines(), delimiter="\t"))


def write_contact_maps(directory, count, length=120):
    """Write RR files of two domains each, which take milliseconds to predict."""
    directory.mkdir(exist_ok=True)
    for index in range(count):
        pairs = (
            make_contact_map(np.arange(length) >= 40 + index % 40, index)
            .triu()
            .nonzero()
            + 1
        )
        (directory / f"map{index:03}.rr").write_text(
            "".join(f"{i} {j} 1\n" for i, j in pairs.tolist())
        )
    return directory


def write_complex(path, chain_names="AB", spacing=22):
    """Write copies of one small chain in a row, `spacing` Å apart."""
    structure = gemmi.read_structure(str(TRAINING_EXAMPLES / "1adz.pdb"))
    original = structure[0][0].clone()
    del structure[0][0]
    for index, name in enumerate(chain_names):
        chain = original.clone()
        chain.name = name
        for residue in chain:
            for atom in residue:
                atom.pos += gemmi.Position(index * spacing, 0, 0)
        structure[0].add_chain(chain)
    path.parent.mkdir(exist_ok=True)
    structure.write_minimal_pdb(str(path))
    return path
