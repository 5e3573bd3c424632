"""Rebuild the shipped models from a directory of manifests, and print their scores.

    python scripts/remake.py models DATA [MODEL...]
    python scripts/remake.py accuracy DATA [ROW...]
    python scripts/remake.py fits

The same command resumes after an interruption. remaking/recipes.py declares the models,
and remaking/tables.py the measurements.
"""

import logging
import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated

import typer
from remaking.commands import TEMPLATE_MANIFEST
from remaking.recipes import MODELS
from remaking.scoring import TableScorer, print_heading, print_line
from remaking.shipping import calibrate_model, install_network, train_network
from remaking.tables import TABLES

from respre_domain.core.errors import InputError, RespreDomainError
from respre_domain.core.options import split_names
from respre_domain.inference.metadata import read_model_metadata
from respre_domain.inference.shipped_models import list_shipped_directories

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help=__doc__)

DataArgument = Annotated[Path, typer.Argument(help="The directory of manifests.")]
WorkOption = Annotated[
    Path, typer.Option("--work", help="The directory for runs and results.")
]
LibraryOption = Annotated[
    Path | None, typer.Option(help=f"An existing library of {TEMPLATE_MANIFEST}.")
]


@app.command("models")
def build_models(
    data_directory: DataArgument,
    names: Annotated[
        list[str] | None, typer.Argument(help=f"{', '.join(MODELS)}. By default, all.")
    ] = None,
    train: Annotated[bool, typer.Option(help="Train before calibrating.")] = True,
    runs: Annotated[
        list[Path] | None,
        typer.Option(
            "--run", help="Install this finished run's network; do not train."
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--setting", help="An override for every run, such as data=gpu."),
    ] = None,
    only: Annotated[str, typer.Option(help="As for `calibrate`.")] = "",
    limit: Annotated[int, typer.Option(help="As for `calibrate`.")] = 900,
    library: LibraryOption = None,
    work_directory: WorkOption = Path("runs/remake"),
) -> None:
    """Train the shipped models, install them in checkpoints/, and calibrate them."""
    models = {name: MODELS[name] for name in select_names(MODELS, names)}
    is_training = train and not runs
    for model in models.values():
        require_files(data_directory, model.calibration_manifests)
        for recipe in model.networks if is_training else ():
            require_files(data_directory, recipe.list_files())

    for run_directory in runs or ():
        install_network([run_directory])
    directories = data_directory, work_directory
    for name, model in models.items():
        for recipe in model.networks if is_training else ():
            install_network(train_network(recipe, *directories, overrides or []))
        requested = split_names(only) or model.methods
        steps = [step for step in requested if step.partition("/")[0] in model.methods]
        if steps:
            calibrate_model(name, steps, *directories, library, limit)


def select_names(names: Iterable[str], patterns: Sequence[str] | None) -> list[str]:
    """Return the `names` that match one of the shell `patterns`, in their order."""
    names, patterns = list(names), patterns or ["*"]
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in names):
            raise InputError(f"{pattern!r} is none of {', '.join(names)}")
    return [name for name in names if any(fnmatch(name, p) for p in patterns)]


def require_files(directory: Path, names: Iterable[str]) -> None:
    """Raise `InputError` before any work if `directory` lacks one of `names`."""
    for name in names:
        if not (directory / name).is_file():
            raise InputError(f"{directory} has no {name}; see docs/training.md")


@app.command("accuracy")
def print_accuracy(
    data_directory: DataArgument,
    patterns: Annotated[
        list[str] | None,
        typer.Argument(help="Such as psicov/msa or 'proteome/*'. By default, all."),
    ] = None,
    every: Annotated[
        int, typer.Option(min=1, help="Multiply each row's sampling stride by this.")
    ] = 1,
    library: LibraryOption = None,
    work_directory: WorkOption = Path("runs/remake"),
) -> None:
    """Predict and score rows of docs/accuracy.md, and print them as Markdown."""
    names = [f"{name}/{row.name}" for name in TABLES for row in TABLES[name].rows]
    selected = select_names(names, patterns)
    manifests = (TABLES[name.partition("/")[0]].manifest for name in selected)
    require_files(data_directory, manifests)
    for name, table in TABLES.items():
        rows = [
            row._replace(every=row.every * every)
            for row in table.rows
            if f"{name}/{row.name}" in selected
        ]
        if rows:
            TableScorer(table, data_directory, work_directory, library).print_table(
                rows
            )


@app.command("fits")
def print_calibration(
    patterns: Annotated[
        list[str] | None,
        typer.Argument(help="Such as 'esm-150M/esm/*'. By default, all."),
    ] = None,
) -> None:
    """Print the validation scores that the shipped calibration entries record."""
    recorded = {
        f"{directory.name}/{entry.key}": entry.validation
        for directory in list_shipped_directories()
        for entry in read_model_metadata(directory).calibration
        if entry.validation
    }
    if not recorded:
        raise InputError("no calibration entry has validation scores; run `models`")
    selected = {name: recorded[name] for name in select_names(recorded, patterns)}
    metrics = list(dict.fromkeys(key for scores in selected.values() for key in scores))
    print_heading(["fit", *metrics])
    for name, scores in selected.items():
        print_line([name, *(str(scores.get(metric, "")) for metric in metrics)])


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("respre_domain").setLevel(logging.INFO)
    try:
        app()
    except RespreDomainError as error:
        sys.exit(f"error: {error}")
