"""Write sequences that cannot fold, as valid.tsv into valid-negatives.tsv.

    python scripts/make_negatives.py DATA/valid.tsv --every 50

Each selected chain gives a shuffled copy, a reversed copy and a 25-residue fragment of
its longest segment. All have the chopping NULL, under each scheme.
"""

import random
from pathlib import Path

import typer

from respre_domain.core.domains import Domains
from respre_domain.formats.manifest import (
    SCHEMES,
    ManifestRow,
    format_manifest,
    read_manifest,
)

FRAGMENT_LENGTH = 25
#: A fragment of a shorter segment might be most of a small domain.
MIN_SEGMENT_LENGTH = 60


def make_negatives(row: ManifestRow, rng: random.Random) -> dict[str, str]:
    """Return the negatives of `row`, which has a domain, by type; `rng` shuffles."""
    assert row.domains is not None
    negatives = {
        "shuffled": "".join(rng.sample(row.sequence, len(row.sequence))),
        "reversed": row.sequence[::-1],
    }
    segments = (segment for domain in row.domains.segments for segment in domain)
    start, stop = max(segments, key=lambda segment: segment.stop - segment.start)
    if stop - start >= MIN_SEGMENT_LENGTH:
        start = rng.randint(start, stop - FRAGMENT_LENGTH)
        negatives["fragment"] = row.sequence[start : start + FRAGMENT_LENGTH]
    return negatives


def main(manifest: Path, every: int = 1) -> None:
    """Write negatives of --every n-th chain with a domain, beside the manifest."""
    rng = random.Random(0)
    sources = [row for row in read_manifest(manifest) if row.domains][::every]
    rows = [
        ManifestRow(
            f"{row.id}-{name}-{scheme}",
            sequence,
            domains=Domains(len(sequence), ()),
            scheme=scheme,
            cluster=row.cluster,
        )
        for row in sources
        for name, sequence in make_negatives(row, rng).items()
        for scheme in SCHEMES
    ]
    path = manifest.with_stem(f"{manifest.stem}-negatives")
    path.write_text(format_manifest(rows), encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
