"""Deciding whether a structure file holds pLDDT, and extracting the values."""

from collections.abc import Sequence
from enum import Enum
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32

from respre_domain.core.limits import LOW_PLDDT
from respre_domain.core.target import NEIGHBOUR_DISTANCE
from respre_domain.formats.readers.chains import ProteinChain

#: Predictors give no residue less than the first value, and even a poor model has a
#: residue above the second.
MIN_PLDDT, MIN_BEST_PLDDT = 10, 30
#: The score that values need without a header: if they are fractions, which B-factors
#: never are; if a residue's atoms have one value, as in most predictors; otherwise.
MIN_SCORE_OF_FRACTIONS, MIN_SCORE_PER_RESIDUE, MIN_SCORE_PER_ATOM = 0.0, 0.35, 0.5
#: The score that per-residue values need in a complex. A poorly predicted one scores
#: little above 0, and B-factors score below it.
MIN_SCORE_OF_COMPLEX = 0.0
#: The score under which values contradict a header that declares pLDDT.
MIN_SCORE_WITH_HEADER = -0.6
#: The mean difference between consecutive residues above which values contradict such a
#: header. pLDDT is smooth: whole models stay under 5, and any 30 residues under 10.
MAX_MEAN_STEP = 12
#: With fewer residues, only the range of the values can contradict a header.
MIN_STATISTICS_LENGTH = 30
#: The weight of the termini's z-score, relative to the correlation with packing.
TERMINI_WEIGHT = 0.25
#: The maximum number of residues whose packing is computed, without and with a header.
#: Checking a header needs less precision, since only a clear contradiction counts.
SAMPLE_SIZE, SAMPLE_SIZE_WITH_HEADER = 300, 64


class PlddtNotice(Enum):
    """A decision that the user should know of. The value is the message."""

    INFERRED = "the B-factor column looks like pLDDT (--no-plddt overrides)"
    CONTRADICTED = (
        "the header declares a predicted model, but the B-factor column does not "
        "look like pLDDT and is ignored (--plddt overrides)"
    )


class PlddtDecision(NamedTuple):
    """The result of `detect_plddt`."""

    #: From 0 to 100, for each atom of the model. None if the file has no pLDDT.
    values: Float32[np.ndarray, " atoms"] | None
    notice: PlddtNotice | None = None


def detect_plddt(
    chains: Sequence[ProteinChain], override: bool | None, has_pae: bool = False
) -> PlddtDecision:
    """Decide for all chains of one model whether it has pLDDT.

    Parameters
    ----------
    chains : sequence of ProteinChain
        The protein chains of one model.
    override : bool or None
        The user's choice. If None, the header and the values decide.
    has_pae : bool
        Whether a PAE file accompanies the model, which declares it to be predicted.
    """
    if override is False:
        return PlddtDecision(None)
    model, header = chains[0].model, chains[0].model.header
    alpha_indices = np.concatenate([chain.alpha_indices for chain in chains])
    if model.table_plddt is not None:
        listed = model.table_plddt[alpha_indices]
        if scale := _find_scale(listed[~np.isnan(listed)]):
            return PlddtDecision(model.table_plddt * scale)

    b_factors = model.atoms["b_factor"]
    if override:
        b_factors = b_factors.clip(0, 100)
    values = b_factors[alpha_indices]
    scale = _find_scale(values)
    if override:
        return PlddtDecision(b_factors * scale if scale else None)
    if header.declares_plddt is False or values.min() == values.max():
        return PlddtDecision(None)

    if header.declares_plddt or has_pae:
        # AlphaFold DB never writes fractions. AlphaMissense does, under its header.
        is_pathogenicity = header.is_alphafold_db and values.max() <= 1
        if scale and not is_pathogenicity and _is_plausible(values * scale, chains):
            return PlddtDecision(b_factors * scale)
        return PlddtDecision(None, PlddtNotice.CONTRADICTED)
    if scale and _has_plddt_range(plddt := values * scale):
        score = _compute_score(plddt, chains, SAMPLE_SIZE)
        if score > _get_min_score(values, chains):
            return PlddtDecision(b_factors * scale, PlddtNotice.INFERRED)
    return PlddtDecision(None)


def _has_plddt_range(values: Float32[np.ndarray, " length"]) -> bool:
    return bool(values.min() >= MIN_PLDDT and values.max() >= MIN_BEST_PLDDT)


def _is_plausible(
    values: Float32[np.ndarray, " length"], chains: Sequence[ProteinChain]
) -> bool:
    """Return whether nothing in `values` contradicts a header that declares pLDDT."""
    if not _has_plddt_range(values):
        return False
    if len(values) < MIN_STATISTICS_LENGTH:
        return True
    steps = np.diff(values)
    return (
        float(np.abs(steps).mean()) <= MAX_MEAN_STEP
        and _compute_score(values, chains, SAMPLE_SIZE_WITH_HEADER)
        > MIN_SCORE_WITH_HEADER
    )


def _find_scale(values: Float32[np.ndarray, " length"]) -> np.float32 | None:
    """Return the factor to a scale of 100. None for constant or out-of-range values."""
    if not (len(values) and 0 <= values.min() < values.max() <= 100):
        return None
    return np.float32(100 if values.max() <= 1 else 1)


def _get_min_score(
    values: Float32[np.ndarray, " length"], chains: Sequence[ProteinChain]
) -> float:
    if values.max() <= 1:
        return MIN_SCORE_OF_FRACTIONS
    atoms = chains[0].model.atoms
    residues = np.concatenate([chain.get_alpha_field("residue") for chain in chains])
    value_by_residue = np.full(atoms["residue"][-1] + 1, np.nan, np.float32)
    value_by_residue[residues] = values
    expected = value_by_residue[atoms["residue"]]
    is_protein = ~np.isnan(expected)
    is_trace = is_protein.sum() < 1.5 * len(values)
    if not is_trace and (atoms["b_factor"] == expected)[is_protein].all():
        return MIN_SCORE_OF_COMPLEX if len(chains) > 1 else MIN_SCORE_PER_RESIDUE
    return MIN_SCORE_PER_ATOM


def _compute_score(
    values: Float32[np.ndarray, " length"],
    chains: Sequence[ProteinChain],
    sample_size: int,
) -> float:
    """Sum three statistics that are positive for pLDDT and negative for B-factors.

    pLDDT correlates with packing, is low at the termini, and in a good model saturates
    near 100, so that its median exceeds its mean.
    """
    positions = np.concatenate([chain.positions for chain in chains])
    z_scores = _standardize(values)
    sample = slice(None, None, len(values) // sample_size + 1)
    packing = _count_neighbours(positions[sample], positions)
    correlation = _standardize(packing) @ _standardize(values[sample]) / len(packing)
    bounds = pairwise(accumulate(map(len, chains), initial=0))
    termini = [(start, start + 1, stop - 2, stop - 1) for start, stop in bounds]
    terminal_score = z_scores.take(termini, mode="clip").mean()
    median_index = np.argsort(values)[len(values) // 2]
    saturation = z_scores[median_index] if values[median_index] > LOW_PLDDT else 0
    return float(correlation - TERMINI_WEIGHT * terminal_score + saturation)


def _standardize(values: np.ndarray) -> np.ndarray:
    """Return z-scores, which are 0 for constant values."""
    centred = values - values.sum(dtype=float) / len(values)
    return centred / (np.sqrt(centred @ centred / len(values)) or 1)


def _count_neighbours(
    centres: Float32[np.ndarray, "centres 3"],
    positions: Float32[np.ndarray, "length 3"],
) -> np.ndarray:
    """Count the `positions` within `NEIGHBOUR_DISTANCE` of each of `centres`."""
    # Coordinates relative to a residue keep float32 precise enough.
    centres, positions = centres - positions[0], positions - positions[0]
    squared_distances = centres @ (-2 * positions.T)
    squared_distances += (positions**2).sum(1)
    squared_distances += (centres**2).sum(1, keepdims=True)
    return (squared_distances < NEIGHBOUR_DISTANCE**2).sum(1)
