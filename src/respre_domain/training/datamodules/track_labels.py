"""Per-residue labels for signal peptides, membrane segments and disorder."""

import numpy as np
from jaxtyping import Int, Int8
from scipy.ndimage import uniform_filter1d

from respre_domain.core.tracks import MAX_SIGNAL_PEPTIDE_LENGTH
from respre_domain.formats.manifest import ManifestRow

#: The label of a residue whose track value is unknown.
UNKNOWN_LABEL = -1
#: The window of the moving average of neighbour counts.
DISORDER_WINDOW = 11
#: An extended chain has 4 to 6 neighbours within 10 Å, and a lone helix 10 to 12.
MAX_DISORDERED_NEIGHBOURS, MIN_ORDERED_NEIGHBOURS = 8, 12


def compute_track_labels(
    row: ManifestRow, neighbours: Int[np.ndarray, "pairs 2"] | None
) -> Int8[np.ndarray, "length 3"]:
    """Return each residue's labels, in the order of `TRACKS`: 0, 1 or `UNKNOWN_LABEL`.

    Disorder is derived from the packing of a predicted structure, so is model-labelled.

    Parameters
    ----------
    row : ManifestRow
        The chain's annotations.
    neighbours : ndarray or None
        The pairs of residues with Cα within 10 Å, if known.
    """
    length = len(row.sequence)
    labels = np.full((length, 3), UNKNOWN_LABEL, np.int8)
    signal, membrane, disorder = labels.T

    signal[MAX_SIGNAL_PEPTIDE_LENGTH:] = 0
    # Automatic domains of a predicted structure often include the signal peptide.
    if row.domains is not None and row.neighbours is None:
        signal[row.domains.labels() >= 0] = 0
    if row.signal is not None:
        signal[:] = row.signal.labels() >= 0
    if row.membrane is not None:
        membrane[:] = row.membrane.labels() >= 0
    if neighbours is not None:
        counts = np.bincount(neighbours.ravel(), minlength=length)
        packing = uniform_filter1d(counts.astype(float), DISORDER_WINDOW)
        disorder[packing >= MIN_ORDERED_NEIGHBOURS] = 0
        # Residues missing from a crystal structure are not necessarily disordered.
        if row.neighbours is not None:
            disorder[packing <= MAX_DISORDERED_NEIGHBOURS] = 1
    return labels
