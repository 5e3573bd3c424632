"""Training a network, installing it in checkpoints/, and calibrating its model."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import typer

from remaking.commands import TEMPLATE_MANIFEST, ensure_template_library
from remaking.recipes import CRF_MODEL, LIBRARY_METHODS, MODELS, NetworkRecipe
from respre_domain.calibration import calibrate
from respre_domain.calibration.output_directory import prepare_model_directory
from respre_domain.core.bundled import CHECKPOINTS
from respre_domain.core.files import write_atomically
from respre_domain.core.options import DEFAULT_ESM
from respre_domain.inference.metadata import (
    METADATA_FILE,
    read_model_metadata,
    write_model_metadata,
)
from respre_domain.inference.model_directory import open_model
from respre_domain.inference.model_selection import compute_digest
from respre_domain.inference.shipped_models import (
    find_shipped_network,
    get_shipped_file,
)
from respre_domain.training.cache import compute_file_digest


def train_network(
    recipe: NetworkRecipe,
    data_directory: Path,
    work_directory: Path,
    overrides: Sequence[str],
) -> list[Path]:
    """Run or resume each experiment of `recipe`, and return the run directories."""

    def quote_path(path: Path) -> str:
        return "'" + str(path).replace("'", r"\'") + "'"

    def format_manifests(names: Sequence[str]) -> str:
        return "[" + ",".join(quote_path(data_directory / name) for name in names) + "]"

    directories: list[Path] = []
    for experiment in recipe.experiments:
        name, *recipe_overrides = experiment.split()
        directory = work_directory / "-".join([name, *recipe_overrides]).replace(
            "=", "-"
        )
        arguments = [
            f"experiment={name}",
            f"data.train={format_manifests(recipe.train)}",
            f"data.valid={format_manifests(recipe.valid)}",
            f"out={quote_path(directory)}",
            "calibration_limit=0",
        ]
        if directories:
            arguments.append(f"init={quote_path(directories[-1])}")
        run_training([*arguments, *recipe_overrides, *overrides])
        directories.append(directory)
    return directories


def run_training(overrides: Sequence[str]) -> None:
    """Train with `overrides` in a subprocess, whose command `trainer=ddp` repeats."""
    command = [sys.executable, "-m", "respre_domain", "train", *overrides]
    if status := subprocess.run(command).returncode:
        raise typer.Exit(status)


def install_network(run_directories: Sequence[Path]) -> None:
    """Copy the last run's network to checkpoints/, and record every run's recipe."""
    runs = [read_model_metadata(directory) for directory in run_directories]
    (network,) = open_model(run_directories[-1]).networks
    role = network.role
    bundled = get_shipped_file(role, network.esm or DEFAULT_ESM)
    destination = CHECKPOINTS / bundled.parent.name / bundled.name
    with write_atomically(destination) as temporary_path:
        shutil.copyfile(network.path, temporary_path)

    directory = prepare_model_directory(destination, destination.parent)
    metadata = read_model_metadata(directory)
    recipes = [run.recipe["training"][role] for run in runs]
    history = metadata.recipe.get("training", {})
    if find_shipped_network(recipes[0].get("init", "")) == bundled:
        recipes = history.get(role, []) + recipes
    update = {
        "recipe": metadata.recipe | {"training": history | {role: recipes}},
        "validation": metadata.validation | {role: runs[-1].validation[role]},
    }
    write_model_metadata(metadata.model_copy(update=update), directory)
    print(f"Copied {network.path} to {destination}", flush=True)


def calibrate_model(
    name: str,
    steps: Sequence[str],
    data_directory: Path,
    work_directory: Path,
    library: Path | None,
    limit: int,
) -> None:
    """Run the calibration `steps` on the model `name`, unless nothing has changed."""
    directory = CHECKPOINTS / name
    manifests = [data_directory / file for file in MODELS[name].calibration_manifests]
    if any(step in LIBRARY_METHODS for step in steps):
        library = library or ensure_template_library(data_directory, work_directory)

    def compute_state_digest() -> str:
        dependencies = list(MODELS)[: list(MODELS).index(name) + 1]
        metadata_files = [CHECKPOINTS / model / METADATA_FILE for model in dependencies]
        files = [*manifests, *metadata_files, *sorted(directory.iterdir())]
        digests = [compute_file_digest(path) for path in files if path.is_file()]
        return compute_digest([steps, limit, library, digests])

    state_file = work_directory / f"{name}.calibrated"
    if state_file.exists() and state_file.read_text() == compute_state_digest():
        print(f"{directory} is calibrated already", flush=True)
        return
    trains_crf = "domhr" in steps and name == CRF_MODEL
    crf_manifest = data_directory / TEMPLATE_MANIFEST if trains_crf else None
    calibrate(
        directory,
        manifests,
        only=steps,
        library=library,
        train=crf_manifest,
        limit=limit,
    )
    remove_inherited_entries(name)
    with write_atomically(state_file) as temporary_path:
        temporary_path.write_text(compute_state_digest())


def remove_inherited_entries(name: str) -> None:
    """Remove the calibration entries of methods that the model `name` does not fit."""
    metadata = read_model_metadata(CHECKPOINTS / name)
    entries = [e for e in metadata.calibration if e.method in MODELS[name].methods]
    metadata = metadata.model_copy(update={"calibration": entries})
    write_model_metadata(metadata, CHECKPOINTS / name)
