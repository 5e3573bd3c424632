"""Calibration of the `structure` method: the rows and the settings of each case."""

from collections.abc import Sequence
from dataclasses import replace

from respre_domain.calibration.examples import CalibrationExample
from respre_domain.calibration.objective import make_objective
from respre_domain.calibration.search import Grid, OpenRange, run_coordinate_ascent
from respre_domain.calibration.thresholds import DECODER_GRID, IN_DOMAIN_GRID
from respre_domain.core.options import Column, Method
from respre_domain.core.target import Target
from respre_domain.formats.manifest import ManifestRow
from respre_domain.methods.fuscore import MIN_DOMAIN_LENGTH
from respre_domain.methods.plddt import get_plddt
from respre_domain.methods.structure import (
    StructureMethodSettings,
    compute_break_fraction,
)

#: The thresholds that decide how finely a chain is split, which depends on the scheme.
SPLITTING = ("split_threshold", "cut_cost", "cut_weight", "merge_threshold")
#: A chain with more breaks per residue is damaged.
MAX_BREAK_FRACTION = 0.08
PLDDT_GRID = {"plddt_weight": OpenRange([0, 0.25, 0.5, 1, 1.5, 2, 3])}


def _has_plddt(row: ManifestRow) -> bool:
    return row.read_chain().structure.plddt is not None


def find_model_column(row: ManifestRow) -> Column | None:
    """Return the column of `row` with a predicted model, or else with neighbours."""
    if row.structure is not None and _has_plddt(row):
        return Column.STRUCTURE
    return Column.NEIGHBOURS if row.neighbours is not None else None


def find_experiment_column(row: ManifestRow) -> Column | None:
    """Return the column of `row` with a structure, if that has no pLDDT.

    Rows with ECOD's labels are skipped, since it splits more finely than either scheme.
    """
    has_structure = row.structure is not None and not row.is_ecod
    is_experimental = has_structure and not _has_plddt(row)
    return Column.STRUCTURE if is_experimental else None


def _select_decoder_grid(examples: Sequence[CalibrationExample]) -> Grid:
    """Omit `SPLITTING` if most labels follow another scheme than the fitted one."""
    count = sum(example.scheme == example.method_input.scheme for example in examples)
    splitting = SPLITTING if 2 * count > len(examples) else ()
    grid = {name: DECODER_GRID[name] for name in (*splitting, "pair_weight")}
    return {**IN_DOMAIN_GRID, **grid}


def _is_intact(target: Target) -> bool:
    is_peptide = len(target.sequence) < MIN_DOMAIN_LENGTH
    return not is_peptide and compute_break_fraction(target) <= MAX_BREAK_FRACTION


def fit_structure(
    method: Method,
    examples: Sequence[CalibrationExample],
    start: StructureMethodSettings,
) -> StructureMethodSettings:
    """Fit the decoder's thresholds, then the weight of pLDDT where there is one.

    Parameters
    ----------
    method : Method
        The method that reads the settings.
    examples : sequence of CalibrationExample
        The validation chains. Peptides and damaged chains are left out, since they are
        there to fit the confidences.
    start : StructureMethodSettings
        The initial point of the search.
    """
    examples = [e for e in examples if _is_intact(e.method_input.target)] or examples
    objective = make_objective(method, examples)
    decoder = run_coordinate_ascent(
        start.decoder,
        _select_decoder_grid(examples),
        lambda decoder: objective(replace(start, decoder=decoder)),
    )
    fitted = replace(start, decoder=decoder)
    models = [e for e in examples if get_plddt(e.method_input.target) is not None]
    if not models:
        return fitted
    return run_coordinate_ascent(fitted, PLDDT_GRID, make_objective(method, models))
