"""Mark what lies outside domains in natural proteins, for the domain network.

    python scripts/label_disorder.py swissprot.fasta context.fasta

Writes a seeded sample of the proteins with their disordered stretches, signal
peptides and lone membrane helices in lower case. The labels are a model's:
metapredict's (`pip install metapredict`) for disorder, and hydropathy rules for the
other two.
"""

import random
import re
from pathlib import Path

import metapredict
import numpy as np
import typer
from Bio.SeqUtils.ProtParamData import kd as kyte_doolittle
from scipy.ndimage import binary_closing, binary_opening, uniform_filter1d

from respre_domain.core.alphabet import AMINO_ACIDS, encode_sequence
from respre_domain.formats.fasta import SequenceRecord, format_fasta, parse_fasta
from respre_domain.formats.text import read_lines

HYDROPATHY = np.array([kyte_doolittle[residue] for residue in AMINO_ACIDS])
MIN_LENGTH, MAX_LENGTH = 80, 1000
#: Most of Swiss-Prot is bacterial enzymes with nothing to mark. Two thirds of the
#: sample are drawn from the proteins with over this fraction of serine and proline.
MIN_SERINE_PROLINE = 0.125

#: A signal peptide's core: its length, the range of its centre, and its hydropathy.
CORE_LENGTH, CORE_CENTRES, MIN_CORE_HYDROPATHY = 9, slice(6, 22), 2.5
CHARGED = re.compile("[DEKR]")
#: Small residues at -3 and -1, which start 6 to 15 residues after the core's centre.
CLEAVAGE_SITE = re.compile("[AVSCTG].[AGSC]")
SITE_START, SITE_STOP, EARLIEST_SITE = 6, 18, 13

#: A membrane helix: the window, and the hydropathy of all its windows and of its best.
HELIX_WINDOW, MIN_HELIX_HYDROPATHY, MIN_PEAK_HYDROPATHY = 19, 1.7, 2.4
#: Its extent to each side of a window's centre, and the maximum span of those centres.
HELIX_RADIUS, MAX_HELIX_SPREAD = 10, 22

MIN_DISORDER = 0.5
#: Shorter gaps are closed, and shorter regions inside a chain count as loops.
MIN_GAP, MIN_REGION_LENGTH = 9, 30


def find_signal_peptide(sequence: str, hydropathy: np.ndarray) -> int:
    """Return the signal peptide's length in `sequence`, or 0, from its `hydropathy`."""
    cores = uniform_filter1d(hydropathy[:40], CORE_LENGTH)[CORE_CENTRES]
    centre = CORE_CENTRES.start + int(cores.argmax())
    core = sequence[centre - CORE_LENGTH // 2 : centre + CORE_LENGTH // 2 + 1]
    if sequence[0] != "M" or cores.max() < MIN_CORE_HYDROPATHY or CHARGED.search(core):
        return 0
    start = max(centre + SITE_START, EARLIEST_SITE)
    site = CLEAVAGE_SITE.search(sequence, start, centre + SITE_STOP)
    return site.end() if site else 0


def mark_non_domain_residues(sequence: str, disorder: np.ndarray) -> np.ndarray:
    """Mark `disorder`, the signal peptide and a single membrane helix in `sequence`."""
    hydropathy = HYDROPATHY[encode_sequence(sequence)]
    signal = find_signal_peptide(sequence, hydropathy)
    windows = uniform_filter1d(hydropathy, HELIX_WINDOW)
    centres = np.flatnonzero(windows > MIN_HELIX_HYDROPATHY)
    centres = centres[centres > signal + HELIX_RADIUS]
    has_single_helix = (
        len(centres) > 0
        and np.ptp(centres) < MAX_HELIX_SPREAD
        and windows[centres].max() > MIN_PEAK_HYDROPATHY
    )

    outside = disorder > MIN_DISORDER
    if len(centres) == 0 or has_single_helix:
        outside[:signal] = True
    if has_single_helix:
        outside[centres[0] - HELIX_RADIUS : centres[-1] + HELIX_RADIUS + 1] = True
    # Padded, so that a region at a terminus may have any length.
    padded = np.pad(outside, MIN_REGION_LENGTH, constant_values=True)
    closed = binary_closing(padded, np.ones(MIN_GAP))
    return binary_opening(closed, np.ones(MIN_REGION_LENGTH))[
        MIN_REGION_LENGTH:-MIN_REGION_LENGTH
    ]


def is_usable(sequence: str) -> bool:
    """Return whether `sequence` is of medium length and has only standard residues."""
    is_standard = set(sequence) <= set(AMINO_ACIDS)
    return is_standard and MIN_LENGTH <= len(sequence) <= MAX_LENGTH


def is_flexible(sequence: str) -> bool:
    """Return whether `sequence` is rich in serine and proline."""
    count = sequence.count("S") + sequence.count("P")
    return count > MIN_SERINE_PROLINE * len(sequence)


def main(proteins: Path, output: Path, count: int = 12_000, seed: int = 0) -> None:
    """Write `count` of the proteins to `output`, marked."""
    distinct = {record.sequence: record for record in parse_fasta(read_lines(proteins))}
    usable = [record for record in distinct.values() if is_usable(record.sequence)]
    flexible = [record for record in usable if is_flexible(record.sequence)]
    rng = random.Random(seed)
    sample = rng.sample(flexible, count * 2 // 3) + rng.sample(usable, count // 3)

    sequences = [record.sequence for record in sample]
    scores = metapredict.predict_disorder(sequences, device="cpu")
    marked = []
    for record, (sequence, disorder) in zip(sample, scores, strict=True):
        outside = mark_non_domain_residues(sequence, np.asarray(disorder))
        characters = np.where(outside, list(sequence.lower()), list(sequence))
        marked.append(SequenceRecord(record.id, "".join(characters)))
    output.write_text(format_fasta(marked))


if __name__ == "__main__":
    typer.run(main)
