"""The subsampled same-domain map that a prediction stores for plotting."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Float32, UInt8

#: Larger maps are subsampled to this many rows, which bounds the size at 25 kB.
MAX_MAP_ROWS = 160
_MAX_LEVEL = 255


@dataclass(frozen=True, eq=False)
class SameDomainMap:
    """The probability that two positions in a chain are in the same domain.

    Attributes
    ----------
    levels : ndarray of shape (rows, rows)
        The probabilities, quantized to integers from 0 to 255.
    step : int
        Row `i` represents the residues `sequence[i * step : (i + 1) * step]`.
    """

    levels: UInt8[np.ndarray, "rows rows"]
    step: int

    @classmethod
    def from_probabilities(
        cls, probabilities: Float[np.ndarray, "rows rows"], step: int
    ) -> Self:
        """Quantize `probabilities`, each row of which represents `step` residues."""
        return cls(np.rint(probabilities * _MAX_LEVEL).astype(np.uint8), step)

    @property
    def probabilities(self) -> Float32[np.ndarray, "rows rows"]:
        """The map, from 0 to 1."""
        return self.levels / np.float32(_MAX_LEVEL)
