"""Features that measure how much decoded domains disagree with their probabilities.

A calibration regresses confidences and boundary intervals on these. The feature names
are keys in `model.json`, where `doubt` means an uncertainty from 0 to 1.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from respre_domain.core.domains import UNASSIGNED, Domains, Segment
from respre_domain.core.same_domain import MAX_MAP_ROWS, SameDomainMap
from respre_domain.methods.fuscore import MIN_DOMAIN_LENGTH
from respre_domain.networks.cells import CELL

#: Added to an uncertainty before its logarithm is taken.
UNCERTAINTY_FLOOR = 0.01
#: The radii, in residues, of the two windows that measure a boundary's sharpness.
_NEAR_RADIUS, _FAR_RADIUS = 6, 30
#: Boundary peaks within this many residues of a segment's end are not interior peaks.
_END_MARGIN = 20


class DecoderProbabilities(NamedTuple):
    """The probabilities from which a chain's domains were decoded."""

    #: That two cells are in one domain. A long chain has only a sample of the rows.
    same: Float[np.ndarray, "rows cells"]
    #: That a boundary lies before a residue.
    boundary: Float[np.ndarray, " length"]
    #: That a residue is in any domain.
    in_domain: Float[np.ndarray, " length"]
    #: The row of `same` that represents each cell. None if every cell has a row.
    cell_rows: Int[np.ndarray, " cells"] | None = None

    def get_rows(self, cells: Int[np.ndarray, " count"]) -> Int[np.ndarray, " count"]:
        """Return the index of the row of `same` that represents each of `cells`."""
        return cells if self.cell_rows is None else self.cell_rows[cells]

    def compute_mean_row(
        self, cells: Int[np.ndarray, " count"]
    ) -> Float[np.ndarray, " cells"]:
        """Average the same-domain map over the rows of `cells`, which may repeat."""
        counts = np.bincount(self.get_rows(cells))
        rows = np.flatnonzero(counts)
        return counts[rows].astype(self.same.dtype) @ self.same[rows] / len(cells)

    def to_same_domain_map(self) -> SameDomainMap:
        """Subsample the map, masked by `in_domain`, for storage in a prediction."""
        stride = math.ceil(self.same.shape[1] / MAX_MAP_ROWS)
        cells = np.arange(0, self.same.shape[1], stride)
        in_domain = self.in_domain[CELL * cells]
        same = self.same[np.ix_(self.get_rows(cells), cells)]
        masked = same * np.outer(in_domain, in_domain)
        return SameDomainMap.from_probabilities(masked, CELL * stride)


def compute_log_uncertainty(uncertainty: float | np.floating) -> float:
    """Return log(`uncertainty` + `UNCERTAINTY_FLOOR`), which is finite at 0."""
    return math.log(uncertainty + UNCERTAINTY_FLOOR)


def compute_chain_features(
    domains: Domains, maps: DecoderProbabilities
) -> dict[str, float]:
    """Compute the features of a whole chain's confidence.

    Parameters
    ----------
    domains : Domains
        The decoded domains.
    maps : DecoderProbabilities
        The probabilities that they were decoded from.

    Returns
    -------
    dict of str to float
        The uncertainty of the domains' extent and of their cell pairs, by name.
    """
    is_assigned = domains.labels() != UNASSIGNED
    expected_errors = np.abs(maps.in_domain - is_assigned).sum()
    extent_uncertainty = expected_errors / max(is_assigned.sum(), MIN_DOMAIN_LENGTH)
    cells = np.flatnonzero(is_assigned[::CELL])
    row_counts = np.bincount(maps.get_rows(cells), minlength=len(maps.same))
    pair_errors = 1 - maps.same
    np.minimum(pair_errors, maps.same, out=pair_errors)
    column_errors = row_counts.astype(pair_errors.dtype) @ pair_errors
    pair_uncertainty = column_errors[cells].sum() / max(len(cells) ** 2, 1)
    return {
        "log_extent_doubt": compute_log_uncertainty(extent_uncertainty),
        "log_pair_doubt": compute_log_uncertainty(pair_uncertainty),
        "unassigned_share": 1 - float(is_assigned.mean()),
        "no_domain": float(not domains),
    }


def _get_residues(segments: tuple[Segment, ...]) -> Int[np.ndarray, " residues"]:
    return np.concatenate([np.arange(start, stop) for start, stop in segments])


def _sum_by_cell(values: Float[np.ndarray, " length"]) -> Float[np.ndarray, " cells"]:
    return np.add.reduceat(values, np.arange(0, len(values), CELL), dtype=float)


def compute_domain_features(
    domains: Domains, maps: DecoderProbabilities
) -> list[dict[str, float]]:
    """Compute the features of each domain's confidence.

    Parameters
    ----------
    domains : Domains
        The decoded domains, which may have been trimmed since.
    maps : DecoderProbabilities
        The probabilities that they were decoded from.

    Returns
    -------
    list of dict of str to float
        Each domain's features, by name.
    """
    is_unassigned = domains.labels() == UNASSIGNED
    unassigned_fraction = float(is_unassigned.mean())
    assigned_mass = _sum_by_cell(maps.in_domain * ~is_unassigned)
    unassigned_mass = _sum_by_cell(maps.in_domain * is_unassigned)
    features = []
    for segments in domains.segments:
        residues = _get_residues(segments)
        size, cells = len(residues), residues // CELL
        # A residue belongs to this domain with probability `affinity * in_domain`.
        affinity = maps.compute_mean_row(cells).clip(0, 1).astype(float)
        inside = affinity[cells] @ maps.in_domain[residues]
        in_others = affinity @ assigned_mass - inside
        in_flanks = affinity @ unassigned_mass
        inner_peak = max(
            maps.boundary[start + _END_MARGIN : max(stop - _END_MARGIN, 0)].max(
                initial=0
            )
            for start, stop in segments
        )
        uncertainties = {
            "log_pair_doubt": 1 - affinity[cells].mean(),
            "log_extent_doubt": 1 - maps.in_domain[residues].mean(),
            "log_in_others": in_others / size,
            "log_in_flanks": in_flanks / size,
            "log_inner_peak": inner_peak,
        }
        terminus_count = (segments[0].start == 0) + (
            segments[-1].stop == domains.length
        )
        features.append(
            {
                "expected_overlap": float(inside / (size + in_others + in_flanks)),
                **{key: compute_log_uncertainty(u) for key, u in uncertainties.items()},
                "log_length": math.log(size / MIN_DOMAIN_LENGTH),
                "discontinuous": float(len(segments) > 1),
                "unassigned_share": unassigned_fraction,
                "log_domains": math.log(len(domains)),
                "multi_domain": float(len(domains) > 1),
                "chain_ends": float(terminus_count),
                "whole_chain": float(size == domains.length),
            }
        )
    return features


def compute_boundary_features(
    domains: Domains, maps: DecoderProbabilities
) -> dict[int, dict[str, float]]:
    """Compute the features of the interval around each boundary.

    Parameters
    ----------
    domains : Domains
        The decoded domains, which may have been trimmed since.
    maps : DecoderProbabilities
        The probabilities that they were decoded from.

    Returns
    -------
    dict of int to dict of str to float
        The features of each segment's `start` and `stop`, by name. Where two domains
        touch, each uncertainty is the mean of the two sides.
    """
    labels = domains.labels()
    cell_mass = _sum_by_cell(maps.in_domain)
    uncertainties: dict[int, list[list[float]]] = {}
    for label, segments in enumerate(domains.segments):
        residues = _get_residues(segments)
        affinity = maps.compute_mean_row(residues // CELL).clip(0, 1).astype(float)
        inside = affinity[residues // CELL] @ maps.in_domain[residues]
        overlap = inside / (len(residues) + affinity @ cell_mass - inside)
        for position in (end for segment in segments for end in segment):
            error_rates = []
            for radius in (_NEAR_RADIUS, _FAR_RADIUS):
                stop = min(position + radius, domains.length)
                window = np.arange(max(position - radius, 0), stop)
                membership = affinity[window // CELL] * maps.in_domain[window]
                error_rates.append(
                    np.abs(membership - (labels[window] == label)).mean()
                )
            uncertainties.setdefault(position, []).append([*error_rates, 1 - overlap])

    unassigned_fraction = float((labels == UNASSIGNED).mean())
    features = {}
    for position, sides in sorted(uncertainties.items()):
        near, far, domain = map(compute_log_uncertainty, np.mean(sides, axis=0))
        is_terminus, is_cut = position in (0, domains.length), len(sides) > 1
        is_interior = float(not is_terminus)
        peak = maps.boundary[max(position - 1, 0) : position + 1].max()
        features[position] = {
            "chain_end": float(is_terminus),
            "chain_end_log_near_doubt": is_terminus * near,
            "cut": float(is_cut),
            "cut_log_peak": is_cut * compute_log_uncertainty(peak),
            "log_far_doubt": is_interior * far,
            "log_domain_doubt": is_interior * domain,
            "cut_unassigned_share": is_cut * unassigned_fraction,
            "unassigned_share": is_interior * unassigned_fraction,
        }
    return features
