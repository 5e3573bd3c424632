"""Give MSAs to the rows of a manifest that have a structure and no MSA.

    python scripts/build_alignments.py DATA/train.tsv DATA/train-aligned.tsv

Each such chain is aligned to a profile HMM of the deepest MSA in its `cluster`, and
takes that MSA's rows over its own residues. No sequence database is needed, and no
sequence enters from another manifest. The output has every row of the input.
"""

from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyhmmer
import typer

from respre_domain.core.alphabet import GAP
from respre_domain.core.resources import get_usable_core_count
from respre_domain.core.target import Alignment
from respre_domain.formats.manifest import ManifestRow, format_manifest, read_manifest
from respre_domain.homology.hmmer import AMINO, create_sequence_block, get_aligned_pairs

#: The number of MSA rows that a profile is built from.
PROFILE_DEPTH = 100
#: A chain needs this fraction of its residues aligned, and this many MSA rows.
MIN_COVERAGE, MIN_DEPTH = 0.7, 32


def build_profile(sequence: str, tokens: np.ndarray) -> pyhmmer.plan7.HMM:
    """Build an HMM with one match state per column of the MSA `tokens`."""
    stride = len(tokens) // PROFILE_DEPTH + 1
    rows = Alignment(tokens[::stride]).rows(sequence)
    msa = pyhmmer.easel.TextMSA(
        name="msa",
        sequences=[
            pyhmmer.easel.TextSequence(name=str(index), sequence=row)
            for index, row in enumerate(rows)
        ],
    )
    # The E-values only separate homologues from noise, so calibration is short.
    builder = pyhmmer.plan7.Builder(AMINO, symfrac=0.0, EmN=20, EvN=20, EfN=20)
    return builder.build_msa(msa.digitize(AMINO), pyhmmer.plan7.Background(AMINO))[0]


def align_family(family: list[ManifestRow], directory: Path) -> dict[str, Path]:
    """Write an MSA in `directory` for each row of `family` that needs one, by id."""
    donors = [row for row in family if row.msa]
    donor = max(donors, key=lambda row: row.msa.stat().st_size / len(row.sequence))
    tokens = donor.read_alignment().tokens
    recipients = [row for row in family if row.structure and not row.msa]
    if len(tokens) < MIN_DEPTH:
        return {}
    profile = build_profile(donor.sequence, tokens)
    if len(donor.sequence) != profile.M:
        return {}
    block = create_sequence_block([row.sequence for row in recipients])
    paths = {}
    for hit in pyhmmer.plan7.Pipeline(AMINO).search_hmm(profile, block).included:
        row = recipients[int(hit.name)]
        columns, residues = get_aligned_pairs(hit.best_domain.alignment).T
        if len(residues) < MIN_COVERAGE * len(row.sequence):
            continue
        projected = np.full((len(tokens) + 1, len(row.sequence)), GAP, np.uint8)
        projected[1:, residues] = tokens[:, columns]
        query, *homologues = Alignment(projected).rows(row.sequence)
        kept = [text for text in homologues if 2 * text.count("-") < len(text)]
        if len(kept) >= MIN_DEPTH:
            paths[row.id] = directory / f"{row.id.replace('/', '_')}.a3m"
            lines = (f">{index}\n{text}\n" for index, text in enumerate([query, *kept]))
            paths[row.id].write_text("".join(lines))
    return paths


def main(manifest: Path, output: Path) -> None:
    """Write the manifest `output`, and its new MSAs in a directory of the same stem."""
    rows = read_manifest(manifest.absolute())
    families = defaultdict(list)
    for row in rows:
        families[row.cluster].append(row)
    selected = [
        family
        for family in families.values()
        if any(row.msa for row in family)
        and any(row.structure and not row.msa for row in family)
    ]
    directory = output.absolute().with_suffix("")
    directory.mkdir(parents=True, exist_ok=True)
    paths = {}
    with ProcessPoolExecutor(get_usable_core_count()) as pool:
        align = partial(align_family, directory=directory)
        for family_paths in pool.map(align, selected, chunksize=8):
            paths |= family_paths
    aligned = (replace(row, msa=paths.get(row.id, row.msa)) for row in rows)
    output.write_text(format_manifest(aligned), encoding="utf-8")
    print(f"Built {len(paths)} MSAs from {len(selected)} families")


if __name__ == "__main__":
    typer.run(main)
