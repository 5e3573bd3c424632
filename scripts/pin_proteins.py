"""Choose the proteins that tests/test_default_model.py predicts.

    python scripts/pin_proteins.py swissprot.fasta proteome-valid.tsv

`swissprot.fasta` has accessions as its ids. The rule reads labels and lengths, and
never a prediction: of each category it takes the first proteins, in the order of the
SHA-256 of their accessions, whose sequence in Swiss-Prot is the labelled one.
"""

import hashlib
from pathlib import Path
from typing import NamedTuple

import typer

from respre_domain.core.domains import Domains
from respre_domain.features.language_model import WINDOW
from respre_domain.formats.fasta import parse_fasta
from respre_domain.formats.manifest import read_manifest
from respre_domain.formats.spreadsheet import format_tsv_line
from respre_domain.formats.text import read_lines

TABLE = Path(__file__).parents[1] / "tests" / "pinned" / "proteins.tsv"


class Quota(NamedTuple):
    """The number of proteins in a category, and a length limit that bounds the time."""

    proteins: int
    max_length: int


QUOTAS = {
    "single": Quota(14, 300),
    "multi": Quota(11, 450),
    "discontinuous": Quota(6, 500),
    "disordered": Quota(6, 300),
    "long": Quota(3, 1300),
}


def get_category(domains: Domains, length: int) -> str:
    """Return the key in `QUOTAS` of a protein with these `domains` and `length`."""
    if length > WINDOW:
        return "long"
    if len(domains) < 2:
        return "single" if domains else "disordered"
    return "discontinuous" if domains.discontinuous else "multi"


def main(swissprot: Path, manifest: Path) -> None:
    """Write `TABLE` from the sequences in `swissprot` and the labels in `manifest`."""
    sequences = {
        record.id: record.sequence for record in parse_fasta(read_lines(swissprot))
    }
    manifest_rows = read_manifest(manifest)
    manifest_rows.sort(key=lambda row: hashlib.sha256(row.id.encode()).digest())

    rows: dict[str, list[str]] = {category: [] for category in QUOTAS}
    for row in manifest_rows:
        sequence = sequences.get(row.id)
        if sequence != row.sequence or row.domains is None:
            continue
        category = get_category(row.domains, len(sequence))
        quota = QUOTAS[category]
        if len(sequence) <= quota.max_length and len(rows[category]) < quota.proteins:
            cells = (row.id, category, str(row.domains), sequence)
            rows[category].append(format_tsv_line(cells))

    header = format_tsv_line(("id", "kind", "chopping", "sequence"))
    TABLE.write_text(
        header + "".join(line for category in QUOTAS for line in rows[category])
    )


if __name__ == "__main__":
    typer.run(main)
