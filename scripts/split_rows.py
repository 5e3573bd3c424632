"""Divide a manifest by its `split` column, as topology.tsv into topology-train.tsv, ….

    python scripts/split_rows.py DATA/topology.tsv

The source annotates every protein completely, so an empty `signal` or `membrane` cell
is written as `NULL`, which means that there is no such segment.
"""

import csv
from collections import defaultdict
from pathlib import Path

import typer

TRACK_COLUMNS = ("signal", "membrane")


def main(manifest: Path) -> None:
    """Write one manifest per value of `split`, in the directory of MANIFEST."""
    rows_by_split = defaultdict(list)
    with manifest.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            row |= {name: "NULL" for name in TRACK_COLUMNS if row.get(name) == ""}
            rows_by_split[row["split"]].append(row)
    for split, rows in rows_by_split.items():
        path = manifest.with_stem(f"{manifest.stem}-{split}")
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter="\t", lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    typer.run(main)
