"""Write the id, scheme and family of every row of every split to scripts/splits/.

    python scripts/split_rows.py DATA/topology.tsv
    python scripts/write_split_ids.py DATA

`respre-domain dataset --ids` rebuilds a manifest from such a table.
"""

import csv
from pathlib import Path

import typer

SPLITS_DIRECTORY = Path(__file__).with_name("splits")
SPLITS = (
    *("train", "valid", "msa-valid", "msa-scop2-train", "yeast-train"),
    *(
        f"{name}-{split}"
        for name in ("scop2", "proteome", "calpha", "topology")
        for split in ("train", "valid")
    ),
    *("topology-test", "test-psicov", "test-fupred", "test-fupred-calpha", "test-cath"),
    *("test-proteome", "test-yeast", "test-ted", "test-disorder"),
)


def main(data_directory: Path) -> None:
    """Write one table per manifest in DATA_DIRECTORY. Families become numbers."""
    SPLITS_DIRECTORY.mkdir(exist_ok=True)
    numbers: dict[str, int] = {}
    for name in SPLITS:
        lines = ["id\tscheme\tcluster\n"]
        with (data_directory / f"{name}.tsv").open(encoding="utf-8") as file:
            for row in csv.DictReader(file, delimiter="\t"):
                cluster = row.get("cluster")
                number = numbers.setdefault(cluster, len(numbers)) if cluster else ""
                lines.append(f"{row['id']}\t{row.get('scheme', '')}\t{number}\n")
        (SPLITS_DIRECTORY / f"{name}.tsv").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    typer.run(main)
