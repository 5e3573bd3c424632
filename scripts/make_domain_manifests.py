"""Write the manifests that the domain and structure networks are trained on.

    python scripts/split_rows.py DATA/topology.tsv
    python scripts/make_domain_manifests.py DATA

domain-train.tsv joins the labelled rows of the corpus, except ECOD's labels of Cα
traces, which split more than SCOP's. structure-train.tsv has the rows with a geometry
that calpha-train.tsv complements. Both omit the ids in test-cath-relatives.txt.
"""

from dataclasses import replace
from pathlib import Path

import typer

from respre_domain.core.domains import Domains
from respre_domain.formats.manifest import (
    ManifestRow,
    format_manifest,
    read_manifest,
)

TRAINING_SETS = ("train", "scop2-train", "proteome-train", "yeast-train")
#: With the stride of each: most rows of valid.tsv are single domains.
VALIDATION_SETS = {"proteome-valid": 1, "scop2-valid": 1, "valid": 6}


def read_labelled_rows(path: Path) -> list[ManifestRow]:
    """Return the rows of the manifest `path` that have a chopping or a track."""
    rows = read_manifest(path)
    if path.name.startswith("proteome-"):
        # UniProt annotates these completely, so an empty cell means no segment.
        rows = [
            replace(row, membrane=row.membrane or Domains(len(row.sequence), ()))
            for row in rows
        ]
    return [
        replace(row, msa=None)
        for row in rows
        if row.domains is not None or row.signal is not None
    ]


def main(directory: Path) -> None:
    """Write the manifests into DIRECTORY, which holds the corpus."""
    directory = directory.absolute()
    rows = [
        row
        for name in (*TRAINING_SETS, "topology-train")
        for row in read_labelled_rows(directory / f"{name}.tsv")
    ]
    excluded_ids = set((directory / "test-cath-relatives.txt").read_text().split())
    with_geometry = [
        row
        for row in rows
        if (row.structure or row.neighbours) and row.id not in excluded_ids
    ]
    rows += [
        row for row in read_manifest(directory / "calpha-train.tsv") if not row.is_ecod
    ]
    distinct: dict[tuple[str, str], ManifestRow] = {}
    for row in (row for row in rows if row.id not in excluded_ids):
        first = distinct.setdefault((row.sequence, row.scheme), row)
        if first.structure is None and first.neighbours is None:
            distinct[row.sequence, row.scheme] = replace(first, structure=row.structure)
    valid = [
        replace(row, structure=None)
        for name, stride in VALIDATION_SETS.items()
        for row in read_labelled_rows(directory / f"{name}.tsv")[::stride]
    ]
    manifests = {
        "domain-train": list(distinct.values()),
        "domain-valid": valid,
        "structure-train": with_geometry,
    }
    for name, manifest_rows in manifests.items():
        path = directory / f"{name}.tsv"
        path.write_text(format_manifest(manifest_rows), encoding="utf-8")
        print(f"Wrote {len(manifest_rows)} rows to {path}")


if __name__ == "__main__":
    typer.run(main)
