"""The 21-state alphabet of alignment columns: 20 amino acids and the gap."""

import numpy as np
from jaxtyping import UInt8

AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
#: The state of a gap, and of any character that is not in `AMINO_ACIDS`.
GAP = len(AMINO_ACIDS)
STATES = GAP + 1

_STATE_BY_BYTE = np.full(256, GAP, dtype=np.uint8)
_STATE_BY_BYTE[list(AMINO_ACIDS.encode())] = np.arange(GAP)


def encode_sequence(sequence: str) -> UInt8[np.ndarray, " length"]:
    """Convert a sequence to state indices.

    Parameters
    ----------
    sequence : str
        Upper-case ASCII one-letter codes.

    Returns
    -------
    ndarray, shape=(length,), dtype=uint8
        The index of each residue in `AMINO_ACIDS`, or `GAP`.
    """
    return _STATE_BY_BYTE[np.frombuffer(sequence.encode("ascii"), dtype=np.uint8)]
