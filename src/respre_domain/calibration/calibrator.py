"""`calibrate`: runs the calibration steps, and writes the entries to `model.json`."""

import logging
import shlex
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from respre_domain.calibration import chains
from respre_domain.calibration.examples import (
    CalibrationExample,
    ExampleBuilder,
    predict_examples,
)
from respre_domain.calibration.output_directory import (
    prepare_model_directory,
    register_networks,
)
from respre_domain.calibration.regressions import fit_regressions, round_scores
from respre_domain.calibration.steps import (
    CALIBRATION_STEPS,
    CalibrationStep,
    select_steps,
)
from respre_domain.core.errors import InputError
from respre_domain.core.files import write_atomically
from respre_domain.core.options import (
    DEFAULT_ESM,
    EsmSize,
    Method,
    Options,
    Preset,
    Scheme,
)
from respre_domain.evaluation.metrics import aggregate_metrics, compute_chain_metrics
from respre_domain.formats.manifest import ManifestRow
from respre_domain.formats.text import prefix_errors
from respre_domain.inference import TargetPredictor
from respre_domain.inference.metadata import (
    CalibrationEntry,
    CalibrationKey,
    read_model_metadata,
    write_model_metadata,
)
from respre_domain.inference.model_directory import ModelDirectory, open_model
from respre_domain.inference.model_selection import CalibrationTable
from respre_domain.inference.registry import METHODS
from respre_domain.inference.roles import CRF_SUFFIX, DOMAIN, DOMHR, NetworkFile
from respre_domain.inference.shipped_models import read_shipped_calibration
from respre_domain.methods.domhr import build_crf_items, train_tagger

logger = logging.getLogger(__name__)

_STORED_METRICS = (
    "mcc",
    "ndo",
    "dbd",
    "domain_f1",
    "discontinuous_recall",
    "discontinuous_ndo",
)
_LOGGED_METRICS = ("mcc", "ndo", "dbd", "brier", "domain_ece", "interval_coverage")


def calibrate(
    model: Path,
    manifests: Sequence[Path],
    *,
    out: Path | None = None,
    only: Collection[str] = (),
    schemes: Collection[Scheme] = tuple(Scheme),
    presets: Collection[Preset] = tuple(Preset),
    library: Path | None = None,
    train: Path | None = None,
    limit: int | None = None,
    recipe: Mapping[str, Any] | None = None,
    validation: Mapping[str, Any] | None = None,
    esm_folder: Path | None = None,
    device: str = "auto",
) -> ModelDirectory:
    """Run every calibration step that a model's networks and the manifests allow.

    Parameters
    ----------
    model : Path
        A model directory, or a checkpoint file from which to make one.
    manifests : sequence of Path
        Chains with choppings, from families that the networks were not trained on.
    out : Path, optional
        A directory to copy the networks to and calibrate. If it holds a model, they
        are added to that. By default, the directory of the model or training run.
    only : collection of str
        The methods, or steps such as `consensus/measured`, to run. By default, all.
    schemes, presets : collection
        Those to fit. Under the `paper` preset only a confidence is fitted.
    library : Path, optional
        A template library of the training chains, for `threadom` and `domhr`.
    train : Path, optional
        A manifest of training chains. With it, DomHR's CRF is trained first.
    limit : int, optional
        The maximum number of chains for each step.
    recipe, validation : mapping, optional
        How the networks were trained and what they scored, to store in `model.json`.
    esm_folder : Path, optional
        A directory of ESM-2 weights to read instead of Hugging Face's.
    device : str
        "auto", "cpu", "cuda", "cuda:N" or "mps".

    Returns
    -------
    ModelDirectory
        The calibrated model. A step with too few chains changes nothing, so in a new
        model its method has the shipped thresholds and no confidence.
    """
    steps = select_steps(only)
    if library is None:
        if train or any(step.needs_library and step.name in only for step in steps):
            raise InputError("fitting threadom or domhr needs --library")
        steps = [step for step in steps if not step.needs_library]
    rows = chains.read_labelled_rows(manifests)
    directory = prepare_model_directory(model, out)
    options = Options(
        checkpoints=(directory,),
        esm=_get_esm_size(directory),
        esm_folder=esm_folder,
        library=library,
        device=device,
    )
    if train is not None:
        train_rows = chains.sample_rows(chains.read_labelled_rows([train]), limit)
        _train_crf(directory, TargetPredictor(options), train_rows)

    calibrator = _Calibrator(directory, TargetPredictor(options), rows, limit)
    steps = [step for step in steps if calibrator.applies_to_model(step, bool(only))]
    if only and not steps:
        raise InputError(f"{directory}: {', '.join(only)} uses none of its networks")
    calibrator.run_steps(steps, schemes, presets)
    calibrator.propagate_settings()

    flags = {
        "library": library and library.name,
        "train": train and train.name,
        "only": ",".join(only),
        "scheme": ",".join(schemes) if len(schemes) < len(Scheme) else None,
        "preset": ",".join(presets) if len(presets) < len(Preset) else None,
        "limit": limit,
    }
    command = _format_command(manifests, flags)
    _record_command(directory, command, recipe or {}, validation or {})
    return open_model(directory)


class _Calibrator:
    """Runs calibration steps, and writes each entry as soon as it is fitted."""

    def __init__(
        self,
        directory: Path,
        predictor: TargetPredictor,
        rows: Sequence[ManifestRow],
        limit: int | None,
    ) -> None:
        self._directory, self._rows, self._limit = directory, rows, limit
        self._builder, self._models = ExampleBuilder(predictor), predictor.models
        self._metadata = read_model_metadata(directory)
        self._shipped_entries = read_shipped_calibration()

    def applies_to_model(self, step: CalibrationStep, is_requested: bool) -> bool:
        """Return whether `step` runs one of the model's networks.

        A step that runs no network applies if it `is_requested`, or if the model has
        an entry for it already.
        """
        if roles := self._builder.get_roles(step.method, step.column):
            return any(role in self._models.user_networks for role in roles)
        existing = ((entry.method, entry.case) for entry in self._metadata.calibration)
        return is_requested or (step.method, step.case) in existing

    def run_steps(
        self,
        steps: Sequence[CalibrationStep],
        schemes: Collection[Scheme],
        presets: Collection[Preset],
    ) -> None:
        """Fit `steps` for each scheme and preset; warn of those that lack chains."""
        skipped = []
        for step in steps:
            has_presets = METHODS[step.method].paper_settings is not None
            used = [p for p in presets if has_presets or p is Preset.CALIBRATED]
            failed = [s for s in schemes if used and not self._run_step(step, s, used)]
            if failed:
                skipped.append(f"{step.name} ({', '.join(failed)})")
        if skipped:
            logger.warning(
                "Too few chains to fit %s: the thresholds are unchanged, and no "
                "confidence is fitted. Each step needs %d chains with a chopping and "
                "its input type, of which %d have several domains and %d do not.",
                ", ".join(skipped),
                *(chains.MIN_CHAINS, chains.MIN_PER_CLASS, chains.MIN_PER_CLASS),
            )

    def propagate_settings(self) -> None:
        """Store the inherited settings of each step that has no fitted entry."""
        for step, scheme in product(CALIBRATION_STEPS, Scheme):
            if not self.applies_to_model(step, is_requested=False):
                continue
            key = CalibrationKey(step.method, step.case, Preset.CALIBRATED, scheme)
            current, settings = self._get_entry(key), self._get_initial(step, key)
            is_fitted = current.confidence or current.validation
            if not is_fitted and settings != current.settings:
                self._store_entry(key, settings=settings)

    def _run_step(
        self, step: CalibrationStep, scheme: Scheme, presets: Sequence[Preset]
    ) -> bool:
        """Fit one step for one scheme. Return whether there were enough chains."""
        rows = chains.select_rows(
            filter(step.get_column, self._rows), scheme, self._limit
        )
        if not chains.has_enough_chains([row.domains for row in rows]):
            return False
        logger.info("Computing features for %s on %d chains", step.name, len(rows))
        examples = self._builder.build_examples(
            rows,
            step.method,
            scheme,
            step.get_column,
            step.needs_library,
            step.as_contact_map,
        )
        if not chains.has_enough_chains([example.truth for example in examples]):
            return False
        for preset in presets:
            key = CalibrationKey(step.method, step.case, preset, scheme)
            self._fit_entry(step, key, examples)
        return True

    def _fit_entry(
        self,
        step: CalibrationStep,
        key: CalibrationKey,
        examples: Sequence[CalibrationExample],
    ) -> None:
        settings = self._get_initial(step, key)
        if step.fit_settings and key.preset is Preset.CALIBRATED:
            settings = step.fit_settings(step.method, examples, settings)
        results = predict_examples(step.method, examples, settings)

        baseline, equals_baseline = None, False
        if step.baseline is not None:
            method, case = step.baseline
            baseline = self._get_entry(key._replace(method=method, case=case))
            equals_baseline = method is Method.ESM and not settings.contacts.has_votes
        augmented = step.augment(examples)
        regressions, reliability = fit_regressions(
            [*examples, *augmented],
            results + predict_examples(step.method, augmented, settings),
            baseline,
            baseline_only=equals_baseline,
        )

        truths = [example.truth for example in examples]
        predicted = [result.domains for result in results]
        metrics = aggregate_metrics(compute_chain_metrics(truths, predicted))
        scores = {name: metrics[name] for name in _STORED_METRICS}
        scores |= step.compute_scores(examples, settings) | reliability
        validation = {
            "chains": len(examples),
            "multi_domain_chains": sum(len(truth) > 1 for truth in truths),
            "chains_of_scheme": sum(
                chains.matches_scheme(example.scheme, key.scheme)
                for example in examples
            ),
            **round_scores(scores),
        }
        _log_entry(key, validation, regressions["confidence"] is not None)
        # `CalibrationTable` supplies those of `esm`, so that they are stored once.
        stored = {} if equals_baseline else regressions
        self._store_entry(key, settings=settings, validation=validation, **stored)

    def _get_initial(self, step: CalibrationStep, key: CalibrationKey) -> Any:
        """Return the settings that a search starts from."""
        if key.preset is Preset.PAPER:
            return METHODS[step.method].paper_settings

        def get_settings(method: Method, case: str) -> Any:
            return self._get_entry(key._replace(method=method, case=case)).settings

        return step.inherit_settings(self._get_entry(key).settings, get_settings)

    def _get_entry(self, key: CalibrationKey) -> CalibrationEntry:
        """Return the entry that the predictor would use now."""
        entries = self._metadata.calibration + self._shipped_entries
        return CalibrationTable(self._get_digests(key), entries).get_entry(key)

    def _get_digests(self, key: CalibrationKey) -> dict[str, str]:
        step = next(s for s in CALIBRATION_STEPS if (s.method, s.case) == key[:2])
        return self._models.get_digests(
            self._builder.get_roles(key.method, step.column)
        )

    def _store_entry(self, key: CalibrationKey, **fields: Any) -> None:
        networks = self._get_digests(key)
        entries = {entry.key: entry for entry in self._metadata.calibration}
        entries[key] = CalibrationEntry(**key._asdict(), networks=networks, **fields)
        update = {"calibration": list(entries.values())}
        self._metadata = self._metadata.model_copy(update=update)
        write_model_metadata(self._metadata, self._directory)


def _log_entry(
    key: CalibrationKey, validation: dict[str, Any], has_confidence: bool
) -> None:
    notes = [f"{m} {validation[m]:.3f}" for m in _LOGGED_METRICS if m in validation]
    if cath_count := validation["chains"] - validation["chains_of_scheme"]:
        notes.append(f"{cath_count} chains have CATH's labels, for lack of SCOP's")
    if not has_confidence:
        notes.append("no confidence, since too few predictions are wrong, or correct")
    logger.info("Fitted %s: %s", key, ", ".join(notes))


def _train_crf(
    directory: Path, predictor: TargetPredictor, rows: Sequence[ManifestRow]
) -> None:
    """Train DomHR's CRF on hits outside each chain's family; add it to the model."""
    if DOMAIN not in predictor.models.user_networks:
        raise InputError(f"{directory}: has no domain network to train a CRF for")
    logger.info("Training DomHR's CRF on %d chains", len(rows))
    builder = ExampleBuilder(predictor)
    labelled_chains = builder.iterate_chains(rows, Method.ESM, Scheme.SCOP, search=True)
    sequences = (
        (build_crf_items(chain.hits, chain.maps.shape.argmax(-1).numpy()), truth)
        for _, chain, truth in labelled_chains
    )
    path = directory / f"{DOMHR}{CRF_SUFFIX}"
    with write_atomically(path) as temporary_path:
        train_tagger(sequences, temporary_path)
    metadata = read_model_metadata(directory)
    register_networks(directory, [NetworkFile.from_path(path)], metadata)


def _get_esm_size(directory: Path) -> EsmSize:
    """Return the size of the shipped networks for the roles that the model lacks."""
    sizes = (network.esm for network in open_model(directory).networks)
    return next((EsmSize(s) for s in sizes if s in tuple(EsmSize)), DEFAULT_ESM)


def _format_command(manifests: Sequence[Path], flags: Mapping[str, Any]) -> str:
    """Return the equivalent command line, with file names instead of paths."""
    words = ["respre-domain", "calibrate", "MODEL", *(path.name for path in manifests)]
    for name, value in flags.items():
        words += [f"--{name}", str(value)] if value else []
    return shlex.join(words)


def _record_command(
    directory: Path,
    command: str,
    recipe: Mapping[str, Any],
    validation: Mapping[str, Any],
) -> None:
    metadata = read_model_metadata(directory)
    earlier = [c for c in metadata.recipe.get("calibration", []) if c != command]
    update = {
        "recipe": {**metadata.recipe, **recipe, "calibration": [*earlier, command]},
        "validation": {**metadata.validation, **validation},
    }
    with prefix_errors(directory):
        write_model_metadata(metadata.model_copy(update=update), directory)
