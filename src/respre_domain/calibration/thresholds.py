"""Fitting the thresholds of the decoder, FUscore, ThreaDom and DomHR.

Each `fit_*` function is the `fit_settings` of a `CalibrationStep`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from respre_domain.calibration.examples import CalibrationExample
from respre_domain.calibration.objective import (
    OBJECTIVE_TERMS,
    compute_chain_weights,
    make_method_evaluator,
    make_objective,
    score_metrics,
)
from respre_domain.calibration.search import (
    Grid,
    OpenRange,
    make_range,
    run_coordinate_ascent,
    run_grid_search,
)
from respre_domain.core.options import Method
from respre_domain.core.target import MIN_CONTACT_SEPARATION
from respre_domain.evaluation.metrics import get_boundary_mask, make_residue_scorer
from respre_domain.methods import domhr
from respre_domain.methods.decoder import DecoderSettings
from respre_domain.methods.domhr import DomHRSettings
from respre_domain.methods.fuscore import MIN_DOMAIN_LENGTH, FUscoreSettings
from respre_domain.methods.threadom import (
    Difficulty,
    SettingsByDifficulty,
    ThreaDomSettings,
    classify_difficulty,
)

Examples = Sequence[CalibrationExample]

DECODER_GRID: Grid = {
    "split_threshold": make_range(0.2, 0.9, 0.05),
    "scop_share": make_range(0, 1, 0.125),
    "cut_cost": OpenRange([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3]),
    "cut_weight": OpenRange([0, 0.5, 1, 2, 3, 4, 6]),
    "merge_threshold": make_range(0.3, 0.9, 0.1),
    "pair_weight": OpenRange([0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2]),
}
#: Only full-length proteins have enough unassigned residues to fit these.
IN_DOMAIN_GRID: Grid = {
    "in_domain_threshold": make_range(0.1, 0.9, 0.1),
    "shortest_linker": OpenRange([6, 9, 12, 18, 26, 36]),
    "smallest_domain": OpenRange([16, 20, 24, 28, 36, 44]),
}

_COIL_SHIFTS = OpenRange([0, 2, 5, 10, 30])
MEASURED_GRID: Grid = {
    "continuous_cutoff": OpenRange(make_range(0.05, 1.2, 0.05), lowest=0.01),
    "discontinuous_cutoff": OpenRange(make_range(0.04, 1.0, 0.04), lowest=0.01),
    "length_power": OpenRange(make_range(-0.5, 1.5, 0.25), lowest=-math.inf),
    "coil_shift": _COIL_SHIFTS,
}
#: Its lower bound stays positive after adding any of `_CUTOFF_OFFSETS`.
_CUTOFF_RANGE = OpenRange(make_range(0.09, 0.48, 0.03), lowest=0.04)
_LENGTH_POWERS = OpenRange([0.5, 1, 1.5], lowest=-math.inf)
PREDICTED_GRID: Grid = {
    "continuous_cutoff": _CUTOFF_RANGE,
    "discontinuous_cutoff": _CUTOFF_RANGE,
    "length_power": _LENGTH_POWERS,
    # A short, weakly predicted segment also has few contacts across its cut.
    "smallest_part": OpenRange([30, 45, 60]),
    "coil_shift": _COIL_SHIFTS,
}
#: The objective of a predicted map's cut-offs is averaged over these offsets, so that
#: the search ignores narrow peaks.
_CUTOFF_OFFSETS = (-0.03, 0, 0.03)
#: Finding discontinuous domains is FUpred's purpose, but few validation chains have
#: one, so the usual objective trades them for a small gain on the others.
PREDICTED_MAP_TERMS = OBJECTIVE_TERMS | {"discontinuous_recall": 0.4}
_JOINT_GRID: Grid = {
    "continuous_cutoff": _CUTOFF_RANGE,
    "length_power": _LENGTH_POWERS,
    # At 1 the low probabilities dominate, and at 3 only a few pairs contribute.
    "power": [1.5, 2],
}

THREADOM_GRID: Grid = {
    "cutoff": make_range(0.3, 0.95, 0.05),
    "terminal_weight": OpenRange([0, 0.2, 0.4, 0.6, 0.8, 1.1, 1.4, 2, 3]),
    "good_weight": OpenRange([0.5, 0.75, 1, 1.4, 2, 3, 4], lowest=0),
    "bad_weight": OpenRange([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3]),
    "internal_weight": OpenRange([0, 0.1, 0.25, 0.5, 1, 2]),
    "partial_end": [0, 0.25, 0.5, 1],
    "significance_power": OpenRange([0, 0.5, 1, 2, 3, 4]),
    "templates": OpenRange([5, 10, 20, 35, 50], lowest=1),
    "shift": OpenRange([4, 6, 8, 10, 12, 16], lowest=0),
    "reach": OpenRange([0, 10, 20, 35, 50]),
    "shortest_gap": OpenRange([0, 8, 15, 30, 60]),
    "discontinuous_share": [0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1],
}
#: ThreaDom's cuts are at least 40 residues apart, so these preserve their order.
_SNAP_DISTANCES = (0, 10, 19)
#: The percentage of HMMER-confirmed embedding hits that are to count as confident.
_CONFIRMED_PERCENT = 98

DOMHR_CALL_GRID: Grid = {
    "hinge_threshold": make_range(0.3, 0.95, 0.05),
    "domain_threshold": make_range(0.5, 0.95, 0.05),
}
DOMHR_CUT_GRID: Grid = {
    "cut_threshold": make_range(0.05, 0.9, 0.05),
    "spacing": OpenRange([30, 40, 50, 60, 75]),
    "smoothing": OpenRange([1, 5, 9, 15, 21]),
}


def fit_decoder(
    method: Method, examples: Examples, initial: DecoderSettings
) -> DecoderSettings:
    """Fit the decoder's thresholds by coordinate ascent.

    Parameters
    ----------
    method : Method
        The method that is run with each candidate.
    examples : sequence of CalibrationExample
        The chains. `IN_DOMAIN_GRID` is searched only if one has no domain.
    initial : DecoderSettings
        The settings to start from.

    Returns
    -------
    DecoderSettings
        The fitted settings.
    """
    has_null = not all(example.truth for example in examples)
    grid = {**DECODER_GRID, **IN_DOMAIN_GRID} if has_null else DECODER_GRID
    return run_coordinate_ascent(initial, grid, make_objective(method, examples))


def _has_ordered_cutoffs(settings: FUscoreSettings) -> bool:
    """A pair of cuts has more chances to score low, so its cut-off is never higher."""
    return settings.discontinuous_cutoff <= settings.continuous_cutoff


def fit_measured_fuscore(
    method: Method, examples: Examples, initial: FUscoreSettings
) -> FUscoreSettings:
    """Fit FUscore's cut-offs for the contacts of structures.

    Parameters
    ----------
    method, examples, initial
        As for `fit_decoder`.

    Returns
    -------
    FUscoreSettings
        The fitted settings.
    """
    objective = make_objective(method, examples)
    return run_coordinate_ascent(
        initial, MEASURED_GRID, lambda s: _has_ordered_cutoffs(s) and objective(s)
    )


def fit_predicted_fuscore(
    method: Method, examples: Examples, initial: FUscoreSettings
) -> FUscoreSettings:
    """Fit FUscore's cut-offs, and the exponent of the probabilities, on predicted maps.

    Parameters
    ----------
    method, examples, initial
        As for `fit_decoder`.

    Returns
    -------
    FUscoreSettings
        The fitted settings.
    """
    # Contact files omit nearer pairs, and must score as the full map does.
    initial = replace(initial, separation=MIN_CONTACT_SEPARATION)
    # The joint search uses the paper's minimum domain length, not a fitted one.
    initial = replace(initial, smallest_part=MIN_DOMAIN_LENGTH)
    objective = make_objective(method, examples, PREDICTED_MAP_TERMS)

    def shift_cutoffs(settings: FUscoreSettings, offset: float) -> FUscoreSettings:
        return replace(
            settings,
            continuous_cutoff=round(settings.continuous_cutoff + offset, 4),
            discontinuous_cutoff=round(settings.discontinuous_cutoff + offset, 4),
        )

    def score_smoothed(settings: FUscoreSettings) -> float:
        if not _has_ordered_cutoffs(settings):
            return 0
        shifted = (shift_cutoffs(settings, offset) for offset in _CUTOFF_OFFSETS)
        return sum(map(objective, shifted)) / len(_CUTOFF_OFFSETS)

    def tie_cutoffs(settings: FUscoreSettings) -> FUscoreSettings:
        return replace(settings, discontinuous_cutoff=settings.continuous_cutoff)

    # The cut-offs, their dependence on length and the exponent only improve jointly.
    best = run_grid_search(
        initial, _JOINT_GRID, lambda settings: score_smoothed(tie_cutoffs(settings))
    )
    return run_coordinate_ascent(tie_cutoffs(best), PREDICTED_GRID, score_smoothed)


def fit_threadom(
    method: Method, examples: Examples, initial: SettingsByDifficulty
) -> SettingsByDifficulty:
    """Fit ThreaDom's parameters for each difficulty, then the snap distance of cuts.

    Parameters
    ----------
    method, examples, initial
        As for `fit_decoder`.

    Returns
    -------
    SettingsByDifficulty
        The fitted settings.
    """
    fitted = initial
    for difficulty in Difficulty:
        settings = _fit_difficulty(method, examples, fitted, difficulty)
        fitted = replace(fitted, **{difficulty.value: settings})

    candidates = [
        SettingsByDifficulty(
            *(replace(getattr(fitted, d), snap=snap) for d in Difficulty)
        )
        for snap in _SNAP_DISTANCES
    ]
    # Under the usual weights, the few SCOP chains would decide this.
    evaluate, weights = make_method_evaluator(method, examples), np.ones(len(examples))
    return max(candidates, key=lambda s: score_metrics(evaluate(s), weights))


def _fit_difficulty(
    method: Method,
    examples: Examples,
    initial: SettingsByDifficulty,
    difficulty: Difficulty,
) -> ThreaDomSettings:
    """Fit one difficulty's parameters, by the objective over all chains."""
    classes = [classify_difficulty(example.method_input.hits) for example in examples]
    indices = [index for index, name in enumerate(classes) if name is difficulty]
    if not indices:
        return getattr(initial, difficulty)
    evaluate = make_method_evaluator(method, [examples[index] for index in indices])
    initial_metrics = make_method_evaluator(method, examples)(initial)
    weights = compute_chain_weights(examples)

    def objective(settings: ThreaDomSettings) -> float:
        metrics = {name: values.copy() for name, values in initial_metrics.items()}
        updated = evaluate(replace(initial, **{difficulty.value: settings}))
        for name, values in updated.items():
            metrics[name][indices] = values
        return score_metrics(metrics, weights)

    return run_coordinate_ascent(getattr(initial, difficulty), THREADOM_GRID, objective)


def suggest_embedding_cutoff(examples: Examples) -> dict[str, float]:
    """Return the embedding threader's cut-off that the hits of `examples` suggest."""
    scores = []
    for hits in (example.method_input.hits for example in examples):
        hmmer_hits = [hit for hit in hits if hit.threader != "embedding"]
        confirmed = {hit.template.cluster for hit in hmmer_hits if hit.confident}
        scores += [
            hit.score
            for hit in hits
            if hit.threader == "embedding" and hit.template.cluster in confirmed
        ]
    if not scores:
        return {}
    return {"embedding_cutoff": np.percentile(scores, 100 - _CONFIRMED_PERCENT)}


def compute_residue_scores(
    examples: Examples, settings: DomHRSettings
) -> dict[str, float]:
    """Return the DomHR paper's per-residue metrics on `examples` with `settings`."""
    truths = [get_boundary_mask(example.truth) for example in examples]
    probabilities = [example.method_input.hinge_probabilities for example in examples]
    calls = [domhr.call_boundaries(states, settings) for states in probabilities]
    outside = [1 - states[:, domhr.DOMAIN] for states in probabilities]
    return dict(make_residue_scorer(truths, calls, outside)(np.ones(len(examples))))


def fit_domhr(
    method: Method, examples: Examples, initial: DomHRSettings
) -> DomHRSettings:
    """Fit DomHR's thresholds for calling residues, and then those for cutting.

    Parameters
    ----------
    method, examples, initial
        As for `fit_decoder`.

    Returns
    -------
    DomHRSettings
        The fitted settings.
    """
    settings = run_coordinate_ascent(
        initial,
        DOMHR_CALL_GRID,
        lambda candidate: compute_residue_scores(examples, candidate)["residue_sw"],
    )
    objective = make_objective(method, examples)
    return run_coordinate_ascent(settings, DOMHR_CUT_GRID, objective)
