"""Write a calibration manifest of structures, including damaged ones and peptides.

    python scripts/degrade_structures.py DATA/calpha-valid.tsv --every 12

DATA/calpha-valid-degraded.tsv gets every row with CATH's or SCOP's labels. Every n-th
row is added twice more: without 20% to 60% of its residues, with its chopping; and as a
peptide, with the chopping NULL. A confidence fitted on them holds on such input too.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import gemmi
import numpy as np
import typer

from respre_domain.core.domains import Domains
from respre_domain.formats.manifest import ManifestRow, format_manifest, read_manifest
from respre_domain.methods.fuscore import MIN_DOMAIN_LENGTH

MIN_FRAGMENT_LENGTH = 8
#: A peptide of a shorter chain might be most of a small domain.
MIN_SOURCE_LENGTH = 90
#: The range of the fraction of residues that is deleted.
DELETED_FRACTIONS = (0.2, 0.6)


def write_residues(source: Path, is_kept: np.ndarray, path: Path) -> None:
    """Write the residues in the mask `is_kept` of the one-chain file `source`."""
    structure = gemmi.read_structure(str(source))
    chain = structure[0][0]
    for index in np.flatnonzero(~is_kept)[::-1]:
        del chain[int(index)]
    structure.write_minimal_pdb(str(path))


def degrade_row(
    row: ManifestRow, directory: Path, rng: np.random.Generator
) -> Iterator[ManifestRow]:
    """Yield a damaged copy and a peptide of `row`, with their files in `directory`."""
    assert row.structure is not None and row.domains is not None
    chain = row.read_chain()
    labels = chain.map_domains(row.domains).labels()
    indices = np.arange(len(labels))
    length = rng.integers(MIN_FRAGMENT_LENGTH, MIN_DOMAIN_LENGTH)
    start = rng.integers(len(labels) - length + 1)
    masks = {
        "damaged": rng.random(len(labels)) > rng.uniform(*DELETED_FRACTIONS),
        "peptide": (indices >= start) & (indices < start + length),
    }
    for name, is_kept in masks.items():
        path = directory / f"{row.id}-{name}.pdb"
        write_residues(row.structure, is_kept, path)
        sequence = "".join(chain.observed[index] for index in indices[is_kept])
        domains = Domains.from_labels(labels[is_kept])
        yield replace(
            row,
            id=path.stem,
            sequence=sequence,
            structure=path,
            domains=Domains(len(sequence), ()) if name == "peptide" else domains,
        )


def main(manifest: Path, every: int = 12) -> None:
    """Degrade --every n-th row of the manifest, and write the result beside it."""
    rng, directory = np.random.default_rng(0), manifest.parent / "degraded"
    directory.mkdir(exist_ok=True)
    rows = [row for row in read_manifest(manifest) if not row.is_ecod]
    sources = [row for row in rows if len(row.sequence) >= MIN_SOURCE_LENGTH][::every]
    rows += [new for row in sources for new in degrade_row(row, directory, rng)]
    relative = (
        replace(row, structure=row.structure.relative_to(manifest.parent))
        for row in rows
    )
    path = manifest.with_stem(f"{manifest.stem}-degraded")
    path.write_text(format_manifest(relative), encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
