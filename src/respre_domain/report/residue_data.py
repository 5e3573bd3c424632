"""Compact encodings of a chain's tracks, Cα trace and PAE, which `decoding.js` reads.

A result directory stores them for every chain, so that a report can be added later.

Residue data are base64 of zlib of three parts: a line of the tracks' names; one byte
per residue for each track; and, for a structure, each Cα's offset from the previous one
as little-endian 16-bit integers, all of x, then of y, then of z.
"""

import base64
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float32

from respre_domain.core.prediction import ChainResult
from respre_domain.core.target import ATOMS
from respre_domain.formats.writers.summary import TRACE_MARKER
from respre_domain.report.style import get_tracks

#: A track's byte where its value is 1. Fewer levels compress better.
TRACK_LEVELS = 50
#: The unit of a coordinate, in Å.
COORDINATE_UNIT = 0.2
#: The coordinate of a residue that has no Cα.
MISSING_COORDINATE = -(2**15)
#: A PAE is downsampled to about this many rows for each chain, and at most this many.
PAE_ROWS_PER_CHAIN, MAX_PAE_ROWS = 80, 320


def encode_residue_data(result: ChainResult) -> str:
    """Encode the tracks and the Cα trace of `result`. Empty if it has neither."""
    tracks, structure = get_tracks(result), result.target.structure
    if not tracks and structure is None:
        return ""
    parts = [" ".join(tracks).encode(), b"\n"]
    for values in tracks.values():
        # Unlike clip, fmax turns NaN into 0.
        levels = np.rint(np.minimum(np.fmax(values, 0), 1) * TRACK_LEVELS)
        parts.append(levels.astype(np.uint8).tobytes())
    if structure is None:
        return _compress(b"".join(parts))
    parts.append(_encode_trace(structure.coordinates[:, ATOMS.index("CA")]))
    return TRACE_MARKER + _compress(b"".join(parts))


def encode_pae(results: Sequence[ChainResult]) -> dict[str, Any] | None:
    """Downsample and encode the PAE of a complex.

    Parameters
    ----------
    results
        The chains of one structure.

    Returns
    -------
    dict or None
        `step`, the stride over the concatenated chains, and `values`, base64 of zlib of
        the square matrix with one byte of Å per cell. None if there is no PAE.
    """
    structures = [r.target.structure for r in results if r.target.structure]
    if not structures or structures[0].pae is None:
        return None
    offsets = np.cumsum([0, *(len(structure.numbering) for structure in structures)])
    row_count = min(PAE_ROWS_PER_CHAIN * len(structures), MAX_PAE_ROWS)
    step = math.ceil(offsets[-1] / row_count)
    samples = [slice(-offset % step, None, step) for offset in offsets[:-1].tolist()]
    sampled = list(zip(structures, samples, strict=True))
    matrix = np.block(
        [
            [first.get_pae(second.chain, rows, columns) for second, columns in sampled]
            for first, rows in sampled
        ]
    )
    values = np.rint(matrix.clip(0, 255)).astype(np.uint8)
    return {"step": step, "values": _compress(values.tobytes())}


def _encode_trace(points: Float32[np.ndarray, "length 3"]) -> bytes:
    """An offset that overflows wraps around, as does the sum that decodes it."""
    is_known = np.isfinite(points).all(1)
    limit = -MISSING_COORDINATE - 1
    units = np.rint((points - points[is_known.argmax()]) / COORDINATE_UNIT)
    units = np.where(is_known[:, None], units.clip(-limit, limit), MISSING_COORDINATE)
    return np.diff(units.T.astype(np.int32), prepend=0).astype("<i2").tobytes()


def _compress(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, level=1)).decode()
