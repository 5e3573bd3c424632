"""Selection of a run's best network, and its export as a calibrated model."""

import json
import logging
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from safetensors import safe_open

from respre_domain.calibration import calibrate
from respre_domain.calibration.chains import MIN_CHAINS
from respre_domain.calibration.output_directory import prepare_model_directory
from respre_domain.core.errors import ModelError
from respre_domain.core.options import Options, Scheme
from respre_domain.formats.manifest import ManifestRow, format_manifest
from respre_domain.inference.metadata import (
    METADATA_FILE,
    read_model_metadata,
    write_model_metadata,
)
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.roles import CONTACT, DOMAIN, NetworkFile
from respre_domain.networks.checkpoint import Network, save_checkpoint
from respre_domain.training.callbacks import Scores, print_scores
from respre_domain.training.comparison import DomainScorer
from respre_domain.training.datamodules.base import ManifestDataModule, sample_evenly
from respre_domain.training.model_labels import add_structure_choppings
from respre_domain.training.run_directory import RunDirectory, write_text_atomically
from respre_domain.training.settings import (
    get_literal_settings,
    to_dict,
    to_optional_path,
    to_paths,
)
from respre_domain.training.splits import remove_relatives

logger = logging.getLogger(__name__)

#: A run that does not improve within fewer steps is advised to train longer.
MIN_CONCLUSIVE_STEPS = 100
#: A validation loss above this multiple of the initial one indicates instability.
UNSTABLE_LOSS_RATIO = 1.5


def read_training_record(path: Path) -> Scores:
    """Read the `steps` and the validation metrics stored with a network.

    Parameters
    ----------
    path : Path
        A `.safetensors` file that a training run wrote.
    """
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["training"])


@dataclass
class CandidateSelector:
    """Saves the best of the offered networks that improve on the initial one.

    The file stores its validation metrics, so a resumed run competes with it.

    Parameters
    ----------
    path : Path or None
        The candidate file. None on DDP ranks that do not write.
    initial_scores : Scores
        The metrics of the initial network, or empty if it was not validated.
    guarded_metrics : tuple of str
        Metrics that must not fall below `initial_scores`.
    monitor, mode : str
        The metric that ranks networks, and `min` or `max`.
    step_count, last_scores
        The length of the run and its last metrics, which explain a failure.
    """

    path: Path | None
    initial_scores: Scores
    guarded_metrics: tuple[str, ...] = ()
    monitor: str = "loss"
    mode: str = "min"
    step_count: int = 0
    last_scores: Scores = field(default_factory=dict)

    def save_if_best(self, network: Network, step: int, scores: Scores) -> None:
        """Save a network if it passes `find_regression` and is the best so far.

        Parameters
        ----------
        network : Network
            The weights to save.
        step : int
            The number of steps that they were trained for.
        scores : Scores
            Their validation metrics.
        """
        if self.path is None or self.find_regression(scores):
            return
        saved = read_training_record(self.path) if self.path.exists() else {}
        if self.monitor in saved and not self.find_regression(saved):
            sign = 1 if self.mode == "min" else -1
            if sign * scores[self.monitor] >= sign * saved[self.monitor]:
                return
        save_checkpoint(network, self.path, {"steps": step, **scores})

    def find_regression(self, scores: Scores) -> str | None:
        """Describe how metrics fail to improve on the initial ones, or return None.

        Parameters
        ----------
        scores : Scores
            Validation metrics.
        """
        initial = self.initial_scores
        if not math.isfinite(scores["loss"]):
            return f"loss is {scores['loss']}"
        if initial and scores["loss"] >= initial["loss"]:
            return f"loss {scores['loss']:.4f} >= {initial['loss']:.4f}"
        for name in self.guarded_metrics:
            if name in initial and scores[name] < initial[name]:
                return f"{name} {scores[name]:.4f} < {initial[name]:.4f}"
        return None

    def suggest_remedy(self) -> str:
        """Return advice for a run that exports nothing, according to the cause."""
        initial_loss = self.initial_scores.get("loss", math.inf)
        if not self.last_scores["loss"] < UNSTABLE_LOSS_RATIO * initial_loss:
            return "training diverged, so set a lower optimizer.lr and a new out="
        if self.step_count < MIN_CONCLUSIVE_STEPS:
            return (
                f"the run had only {self.step_count} steps, so repeat the command "
                "with a larger trainer.max_steps and trainer.max_time"
            )
        return (
            "the network overfits, so keep the initial model, or add training chains "
            "or start_share=0.5"
        )


@dataclass(frozen=True)
class ModelExporter:
    """Turns the directory of a finished run into a model directory.

    Parameters
    ----------
    config : DictConfig
        The run's config.
    directory : RunDirectory
        The run's directory.
    datamodule : ManifestDataModule
        The run's data.
    initial_file : Path or None
        The checkpoint of `init`.
    device : str
        The device for calibration.
    """

    config: DictConfig
    directory: RunDirectory
    datamodule: ManifestDataModule
    initial_file: Path | None
    device: str

    def export(self, selector: CandidateSelector) -> None:
        """Calibrate and publish the candidate, or raise `ModelError` with the cause.

        Parameters
        ----------
        selector : CandidateSelector
            The selector that the run's networks were offered to.
        """
        candidate = self.directory.candidate_file
        record = read_training_record(candidate) if candidate.exists() else {}
        # A resumed run may hold a candidate that was never compared with `init`.
        if not record or selector.find_regression(record):
            print_scores("Validation after", selector.last_scores)
            raise self._make_error(
                selector.find_regression(selector.last_scores), selector
            )
        scores = {name: record[name] for name in selector.last_scores if name in record}
        print_scores("Validation after", scores)

        role = NetworkFile.from_path(candidate).role
        if not self.directory.is_published():
            validation = {"before": selector.initial_scores, "after": scores}
            if role == DOMAIN and selector.initial_scores:
                self._compare_and_calibrate(validation, selector)
            else:
                self._write_metadata(role, validation)
                self._calibrate_candidate()
            if backup := self.directory.publish_candidate():
                print(f"Moved the previous model to {backup}")
        command = self._format_predict_command(role)
        print(f"Exported {self.directory.network_file}. Use it with: {command}")

    def _compare_and_calibrate(
        self, validation: dict[str, Scores], selector: CandidateSelector
    ) -> None:
        """Compare decoded domains, which a lower loss does not always improve."""
        assert self.initial_file is not None
        initial, tuned = self.initial_file, self.directory.candidate_file
        labelled = [
            row for row in self.datamodule.splits.valid if row.domains is not None
        ]
        esm_directory = to_optional_path(self.config.esm_folder)
        scorer = DomainScorer(
            sample_evenly(labelled, self.config.data.valid_limit),
            Options(device=self.device, esm_folder=esm_directory),
        )
        # Thresholds refitted on these chains would favour the fine-tuned network.
        before = scorer.compute_scores(initial, threshold_model=initial)
        after = scorer.compute_scores(tuned, threshold_model=initial)
        print_scores("Domains before", before)
        print_scores("Domains after", after)
        if after["merit"] < before["merit"]:
            regression = f"merit {after['merit']:.4f} < {before['merit']:.4f}"
            raise self._make_error(regression, selector)
        if not any(row.domains and len(row.domains) > 1 for row in labelled):
            logger.warning(
                "No validation chain has several domains, so the fine-tuned network is "
                "not verified to split chains. Use it on similar proteins only."
            )

        validation = validation | {"domains_before": before, "domains_after": after}
        self._write_metadata(DOMAIN, validation)
        if not self._calibrate_candidate():
            return
        calibrated = scorer.compute_scores(tuned, threshold_model=tuned)
        if calibrated["merit"] < before["merit"]:
            print(
                f"Calibration lowered merit to {calibrated['merit']:.4f}, so the model "
                "keeps the initial thresholds and has no confidence"
            )
            self._write_metadata(DOMAIN, validation)

    def _write_metadata(self, role: str, validation: dict[str, Scores]) -> None:
        """Write the candidate's `model.json`, with the initial model's thresholds."""
        candidate = self.directory.candidate_file
        candidate.with_name(METADATA_FILE).unlink(missing_ok=True)
        model = prepare_model_directory(candidate, None)
        recipe = describe_recipe(self.config)
        recipe["steps"] = read_training_record(candidate)["steps"]
        if model_labelled := self.datamodule.describe_labels():
            recipe["model_labelled"] = model_labelled
        inherited = (
            open_model(self.initial_file).calibration if self.initial_file else []
        )
        update = {
            "calibration": [entry.drop_regressions() for entry in inherited],
            "recipe": {"training": {role: recipe}},
            "validation": {role: {key: v for key, v in validation.items() if v}},
        }
        metadata = read_model_metadata(model).model_copy(update=update)
        write_model_metadata(metadata, model)

    def _calibrate_candidate(self) -> bool:
        """Calibrate on families outside the training set. Return whether any exist.

        A network is more accurate on relatives of its training rows, so a confidence
        fitted on them would be too high for other proteins.
        """
        if self.config.calibration_limit == 0:
            return False
        if not (rows := self._get_calibration_rows()):
            logger.warning(
                "Calibration needs %d validation rows with a chopping or a structure "
                "that are unrelated to the training rows. The model keeps the initial "
                "thresholds and has no confidence.",
                MIN_CHAINS,
            )
            return False
        manifest = self.directory.calibration_manifest
        write_text_atomically(manifest, format_manifest(rows))
        schemes = {row.scheme for row in rows} | {Options.scheme}
        calibrate(
            self.directory.candidate_file.parent,
            [manifest],
            schemes=[scheme for scheme in Scheme if scheme in schemes],
            limit=self.config.calibration_limit,
            esm_folder=to_optional_path(self.config.esm_folder),
            device=self.device,
        )
        return True

    def _get_calibration_rows(self) -> list[ManifestRow]:
        """Return unrelated validation rows, model-labelled if none has a chopping."""
        train, _, valid = self.datamodule.splits
        if labelled := [row for row in valid if row.domains is not None]:
            return remove_relatives(labelled, train)
        rows = remove_relatives([row for row in valid if row.structure], train)
        if len(rows) < MIN_CHAINS:
            return []
        rows = sample_evenly(rows, self.config.calibration_limit)
        rows = add_structure_choppings(rows, Options(device=self.device))
        directory = self.directory.candidate_file.parent
        metadata = read_model_metadata(directory)
        record = {"choppings": {"teacher": "structure", "calibration_rows": len(rows)}}
        for recipe in metadata.recipe["training"].values():
            recipe["model_labelled"] = recipe.get("model_labelled", {}) | record
        write_model_metadata(metadata, directory)
        return rows

    def _format_predict_command(self, role: str) -> str:
        """Return the `predict` command that uses the network as it was validated."""
        command = f"respre-domain predict INPUT --checkpoint {self.directory.path}"
        schemes = {row.scheme for row in self.datamodule.splits.train}
        if role == CONTACT:
            command += " --method fupred"
        elif role == DOMAIN and Options.scheme not in schemes:
            command += f" --scheme {schemes.pop()}"
        return command

    def _make_error(
        self, regression: str | None, selector: CandidateSelector
    ) -> ModelError:
        return ModelError(
            f"{self.directory.path}: nothing was exported, because validation did not "
            f"improve ({regression}); {selector.suggest_remedy()}"
        )


def describe_recipe(config: DictConfig) -> dict[str, Any]:
    """Return the settings that produced a network, for its `model.json`.

    Parameters
    ----------
    config : DictConfig
        The run's config. Paths are reduced to file names, because models are shared.
    """
    settings = to_dict(config)
    keys = ["name", "seed", "optimizer", "trainer", "data"]
    if config.init is not None:
        keys += ["grow", "start_share"]
    recipe = {key: settings[key] for key in keys}
    for group in ("model", "datamodule", "scheduler"):
        recipe[group] = get_literal_settings(config[group])
    recipe["callbacks"] = list(config.callbacks)
    if config.init is not None:
        recipe["init"] = Path(str(config.init)).name
    if config.distil is not None:
        recipe["distil"] = config.distil
    if config.teacher is not None:
        recipe["teacher"] = Path(str(config.teacher)).name
    del recipe["data"]["cache"]
    for key in ("train", "valid", "structures", "context"):
        recipe["data"][key] = [path.name for path in to_paths(config.data[key])]
    return recipe
