"""Convert signal peptide, membrane and disorder probabilities to segments."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float

from respre_domain.core.domains import Segment, find_runs

#: Their keys in `Prediction.scores`, which hold a probability for each residue.
SIGNAL_PEPTIDE, MEMBRANE, DISORDER = "signal_peptide", "membrane", "disorder"
#: In the order of a network's outputs.
TRACKS = (SIGNAL_PEPTIDE, MEMBRANE, DISORDER)

MIN_SIGNAL_PEPTIDE_LENGTH, MAX_SIGNAL_PEPTIDE_LENGTH = 10, 80
#: The minimum lengths of a barrel's strand, and of a membrane helix.
MIN_STRAND_LENGTH, MIN_HELIX_LENGTH = 5, 10
#: A chain is a barrel if it has this many segments, most of at most this length.
MIN_BARREL_STRANDS, MAX_STRAND_LENGTH = 4, 13
#: Shorter runs are a domain's flexible loops and termini.
MIN_DISORDERED_LENGTH = 10

Scores = Mapping[str, Float[np.ndarray, " _"]]


def compute_signal_length(probabilities: Float[np.ndarray, " length"]) -> int:
    """Return the length of the N-terminal signal peptide, or 0 if there is none.

    Parameters
    ----------
    probabilities : ndarray
        The signal peptide track.
    """
    gains = np.cumsum(probabilities[:MAX_SIGNAL_PEPTIDE_LENGTH] - 0.5)
    length = int(gains.argmax()) + 1
    return length if gains.max() > 0 and length >= MIN_SIGNAL_PEPTIDE_LENGTH else 0


def find_signal_peptides(scores: Scores) -> list[Segment]:
    """Find the signal peptide.

    Parameters
    ----------
    scores
        A prediction's scores.

    Returns
    -------
    list of Segment
        One, or none if the chain has none or the scores lack that track.
    """
    length = (
        compute_signal_length(scores[SIGNAL_PEPTIDE]) if SIGNAL_PEPTIDE in scores else 0
    )
    return [Segment(0, length)] if length else []


def find_membrane_segments(scores: Scores) -> list[Segment]:
    """Find the helices and strands that cross a membrane.

    Parameters
    ----------
    scores
        A prediction's scores.

    Returns
    -------
    list of Segment
        The runs above 0.5 outside the signal peptide, of ten or more residues, or five
        in a β-barrel. Empty if the scores lack that track.
    """
    mask = _threshold_track(scores, MEMBRANE)
    segments = find_long_runs(mask, MIN_STRAND_LENGTH)
    lengths = [stop - start for start, stop in segments]
    if len(lengths) >= MIN_BARREL_STRANDS and np.median(lengths) <= MAX_STRAND_LENGTH:
        return segments
    return find_long_runs(mask, MIN_HELIX_LENGTH)


def find_disordered_regions(scores: Scores) -> list[Segment]:
    """Find the regions without a fixed structure.

    Parameters
    ----------
    scores
        A prediction's scores.

    Returns
    -------
    list of Segment
        The runs of ten or more residues above 0.5, outside the signal peptide and
        the membrane segments. Empty if the scores lack that track.
    """
    mask = _threshold_track(scores, DISORDER)
    for start, stop in find_membrane_segments(scores):
        mask[start:stop] = False
    return find_long_runs(mask, MIN_DISORDERED_LENGTH)


def find_long_runs(mask: Bool[np.ndarray, " length"], min_length: int) -> list[Segment]:
    """Return the runs of true values that are long enough.

    Parameters
    ----------
    mask : ndarray
        One value per residue.
    min_length : int
        The minimum length of a run.
    """
    return [
        run
        for run, value in find_runs(mask)
        if value and run.stop - run.start >= min_length
    ]


def _threshold_track(scores: Scores, track: str) -> Bool[np.ndarray, " _"]:
    """Mark the residues above 0.5 in a track, excluding the signal peptide."""
    mask = scores.get(track, np.empty(0)) > 0.5
    for start, stop in find_signal_peptides(scores):
        mask[start:stop] = False
    return mask
