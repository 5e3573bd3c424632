"""Rebuild examples/ from Swiss-Prot and four PDB entries.

    python scripts/make_examples.py swissprot.fasta STRUCTURES

`swissprot.fasta` has accessions as its ids, and STRUCTURES holds 1emd.pdb, 1yeb.pdb,
1a0j.pdb and 1adz.pdb.
"""

from pathlib import Path

import numpy as np
import typer

import respre_domain
from respre_domain.core.bundled import EXAMPLES
from respre_domain.core.target import ATOMS, Alignment, Target
from respre_domain.formats.fasta import SequenceRecord, format_fasta, parse_fasta
from respre_domain.formats.manifest import ManifestRow, format_manifest
from respre_domain.formats.readers.structure import read_structure
from respre_domain.formats.text import read_lines
from respre_domain.formats.writers.pdb import format_pdb
from respre_domain.formats.writers.sequences import format_a3m
from respre_domain.homology.msa_database import SequenceDatabase

ALIGNMENTS = {"trxb": "P0A9P4", "arca": "P0A9Q1", "thioredoxin": "P0AA25"}
PROTEINS = {
    "P53_HUMAN": "P04637",
    "SRC_HUMAN": "P12931",
    "TRXB_ECOLI": "P0A9P4",
    "THIO_ECOLI": "P0AA25",
}
TRAINING = {"train": ["1emd", "1yeb", "1a0j"], "valid": ["1adz"]}
#: The most rows of an example's alignment, and of a training chain's.
EXAMPLE_DEPTH, TRAINING_DEPTH = 768, 200


def write_alignment(
    path: Path, name: str, sequence: str, database: SequenceDatabase, depth: int
) -> None:
    """Search the database, and write the first rows as A3M."""
    alignment = Alignment(database.search(sequence).tokens[:depth])
    path.write_text(format_a3m(Target(name, sequence, alignment=alignment)))


def write_backbone(path: Path, atoms: np.ndarray) -> None:
    """Write the backbone and Cβ atoms as PDB."""
    names = [name.encode() for name in ATOMS]
    path.write_text(format_pdb(atoms[np.isin(atoms["name"], names)]))


def write_training_chain(
    source: Path, directory: Path, database: SequenceDatabase
) -> ManifestRow:
    """Write a structure's first chain and its alignment, and label it by FUpred."""
    name = source.stem
    sequence, structure = read_structure(source)[0]
    msa, pdb = Path(f"{name}.a3m"), Path(f"{name}.pdb")
    write_alignment(directory / msa, name, sequence, database, TRAINING_DEPTH)
    write_backbone(directory / pdb, structure.atoms)
    (labelled,) = respre_domain.predict(
        directory / pdb, method="fupred", preset="paper"
    )
    return ManifestRow(name, sequence, msa, pdb, labelled.domains, cluster=name)


def main(swissprot: Path, structures: Path) -> None:
    """Write every file of examples/."""
    database = SequenceDatabase(swissprot)
    sequences = {
        record.id: record.sequence for record in parse_fasta(read_lines(swissprot))
    }
    records = (
        SequenceRecord(f"sp|{accession}|{name}", sequences[accession])
        for name, accession in PROTEINS.items()
    )
    (EXAMPLES / "proteins.fasta").write_text(format_fasta(records))
    (EXAMPLES / "src.fasta").write_text(
        format_fasta([SequenceRecord("src", sequences["P12931"])])
    )
    for name, accession in ALIGNMENTS.items():
        path = EXAMPLES / f"{name}.a3m"
        write_alignment(path, accession, sequences[accession], database, EXAMPLE_DEPTH)

    directory = EXAMPLES / "training"
    directory.mkdir(exist_ok=True)
    for split, names in TRAINING.items():
        sources = (structures / f"{name}.pdb" for name in names)
        entries = [
            write_training_chain(target, directory, database) for target in sources
        ]
        (directory / f"{split}.tsv").write_text(format_manifest(entries))


if __name__ == "__main__":
    typer.run(main)
