"""The calibration steps, in the order in which they run."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from respre_domain.calibration import structure, thresholds, weights
from respre_domain.calibration.examples import (
    CalibrationExample,
    ColumnSelector,
    thin_contact_maps,
)
from respre_domain.core.errors import InputError
from respre_domain.core.options import Column, Method
from respre_domain.formats.manifest import ManifestRow
from respre_domain.methods.consensus import (
    EXPERIMENTAL_CASE,
    STRUCTURE_CASES,
    ConsensusSettings,
    inherit_structure_settings,
)
from respre_domain.methods.evidence import ContactMapType
from respre_domain.methods.spec import ANY_CASE
from respre_domain.methods.structure import PREDICTED_STRUCTURE_CASE

#: Returns the current settings of a method and case.
SettingsLookup = Callable[[Method, str], Any]
Examples = Sequence[CalibrationExample]

MEASURED, PREDICTED, RANKED = ContactMapType


class CalibrationStep(NamedTuple):
    """How one case of one method is calibrated, for each scheme and preset."""

    method: Method
    case: str
    #: The manifest column that its chains are predicted from.
    column: Column
    #: Optimises the settings on examples. Without it, only regressions are fitted.
    fit_settings: Callable[[Method, Examples, Any], Any] | None = None
    needs_library: bool = False
    #: Copies into its settings those that earlier steps have fitted.
    inherit_settings: Callable[[Any, SettingsLookup], Any] = lambda settings, _: (
        settings
    )
    #: Computes additional validation scores from the examples and the settings.
    compute_scores: Callable[[Examples, Any], dict[str, float]] = lambda *_: {}
    #: Selects each row's column, where `column` alone does not determine it.
    select_column: ColumnSelector | None = None
    #: The method and case whose regressions it keeps, unless its own are better.
    baseline: tuple[Method, str] | None = None
    #: Whether structures are converted to contact maps, which manifests do not list.
    as_contact_map: bool = False
    #: Returns degraded copies of examples, which only the regressions are fitted on.
    augment: Callable[[Examples], Examples] = lambda examples: []

    def get_column(self, row: ManifestRow) -> Column | None:
        """Return the column to predict `row` from, or None if the step skips it."""
        if self.select_column:
            return self.select_column(row)
        return self.column if self.column in row.list_columns() else None

    @property
    def name(self) -> str:
        """The step's name for `--only`."""
        return self.method if self.case == ANY_CASE else f"{self.method}/{self.case}"


def _make_contact_step(
    case: str, column: Column, fit_settings: Any, fuscore_case: str
) -> CalibrationStep:
    """A step of `consensus`, with the decoder of `esm` and the cut-offs of `fupred`."""

    def inherit(settings: ConsensusSettings, lookup: SettingsLookup) -> Any:
        decoder = lookup(Method.ESM, ANY_CASE)
        fuscore = lookup(Method.FUPRED, fuscore_case)
        return replace(settings, decoder=decoder, fuscore=fuscore)

    return CalibrationStep(
        Method.CONSENSUS,
        case,
        column,
        fit_settings,
        inherit_settings=inherit,
        baseline=(Method.ESM, ANY_CASE),
        as_contact_map=column is Column.STRUCTURE,
    )


def _make_geometry_step(case: str, select_column: ColumnSelector) -> CalibrationStep:
    """A step of `consensus` that starts from the settings of `structure`."""
    return CalibrationStep(
        Method.CONSENSUS,
        case,
        Column.NEIGHBOURS,
        weights.fit_sequence_weights,
        inherit_settings=lambda s, lookup: inherit_structure_settings(s, case, lookup),
        select_column=select_column,
        baseline=(Method.STRUCTURE, STRUCTURE_CASES[case]),
    )


_LISTED_STEPS = (
    CalibrationStep(
        Method.FUPRED,
        MEASURED,
        Column.STRUCTURE,
        thresholds.fit_measured_fuscore,
        augment=thin_contact_maps,
    ),
    # Maps predicted from bare sequences would add chains, but need half the cut-offs.
    CalibrationStep(
        Method.FUPRED, PREDICTED, Column.MSA, thresholds.fit_predicted_fuscore
    ),
    CalibrationStep(
        Method.FUPRED,
        RANKED,
        Column.MSA,
        thresholds.fit_predicted_fuscore,
        augment=thin_contact_maps,
    ),
    CalibrationStep(Method.ESM, ANY_CASE, Column.SEQUENCE, thresholds.fit_decoder),
    CalibrationStep(
        Method.STRUCTURE,
        MEASURED,
        Column.STRUCTURE,
        structure.fit_structure,
        select_column=structure.find_experiment_column,
    ),
    CalibrationStep(
        Method.STRUCTURE,
        PREDICTED_STRUCTURE_CASE,
        Column.STRUCTURE,
        structure.fit_structure,
        select_column=structure.find_model_column,
        baseline=(Method.STRUCTURE, MEASURED),
    ),
    CalibrationStep(Method.STRUCTURE, PREDICTED, Column.MSA, structure.fit_structure),
    CalibrationStep(
        Method.THREADOM,
        ANY_CASE,
        Column.SEQUENCE,
        thresholds.fit_threadom,
        needs_library=True,
        compute_scores=lambda examples, _: thresholds.suggest_embedding_cutoff(
            examples
        ),
    ),
    CalibrationStep(
        Method.DOMHR,
        ANY_CASE,
        Column.SEQUENCE,
        thresholds.fit_domhr,
        needs_library=True,
        compute_scores=thresholds.compute_residue_scores,
    ),
    _make_contact_step(
        MEASURED, Column.STRUCTURE, weights.fit_measured_weights, MEASURED
    ),
    _make_geometry_step(PREDICTED_STRUCTURE_CASE, structure.find_model_column),
    _make_geometry_step(EXPERIMENTAL_CASE, structure.find_experiment_column),
    # Maps predicted with ESM-2 are too sharp for the cut-offs of `fupred/predicted`.
    _make_contact_step(PREDICTED, Column.MSA, weights.fit_predicted_weights, RANKED),
)

#: A method that is not listed has only its confidence fitted, from sequences.
CALIBRATION_STEPS = _LISTED_STEPS + tuple(
    CalibrationStep(method, ANY_CASE, Column.SEQUENCE)
    for method in Method
    if all(step.method is not method for step in _LISTED_STEPS)
)


def select_steps(names: Collection[str]) -> list[CalibrationStep]:
    """Return the steps that `names` lists by step or by method; all if it is empty."""
    step_names = [step.name for step in CALIBRATION_STEPS]
    for name in names:
        if name not in step_names and name not in tuple(Method):
            raise InputError(
                f"--only {name!r} is not a method, or one of {', '.join(step_names)}"
            )
    return [
        step
        for step in CALIBRATION_STEPS
        if not names or step.name in names or step.method in names
    ]
