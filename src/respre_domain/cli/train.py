"""The `dataset` and `train` commands."""

from pathlib import Path
from typing import Annotated

import typer

from respre_domain.cli.terminal import make_option, print_message

_SOURCE = typer.Argument(
    help="A directory of alignments, or CATH's, SCOPe's or ECOD's boundary file."
)
_STRUCTURES = typer.Argument(help="A directory of PDB or mmCIF files.")
_OUT = make_option(
    "The directory for train.tsv, valid.tsv and unpaired.tsv.",
    "--out",
    "-o",
    metavar="DIRECTORY",
)
_VALID_FRACTION = make_option(
    "The fraction of chains for validation; at least one family.",
    "--valid-share",
    min=0,
    max=1,
    metavar="FRACTION",
)
_SEED = make_option("Selects the validation families.", min=0, metavar="N")
_IDS = make_option(
    "Write a manifest of the chains in this table, and do not split. Repeatable.",
    "--ids",
    metavar="TABLE",
)
_OVERWRITE = make_option("Replace different manifests in the directory.", "--overwrite")


def dataset(
    source: Annotated[Path, _SOURCE],
    output_directory: Annotated[Path, _OUT],
    structures: Annotated[Path | None, _STRUCTURES] = None,
    valid_fraction: Annotated[float, _VALID_FRACTION] = 0.2,
    seed: Annotated[int, _SEED] = 0,
    id_lists: Annotated[list[Path] | None, _IDS] = None,
    overwrite: Annotated[bool, _OVERWRITE] = False,
) -> None:
    """Build training manifests, split by family.

    \b
    Examples:
      respre-domain dataset alignments/ structures/ -o data
      respre-domain dataset alignments/ -o data
      respre-domain dataset cath-domain-boundaries.txt structures/ -o data
    """
    from respre_domain.training.dataset import make_dataset, write_dataset

    result = make_dataset(source, structures, valid_fraction, seed, id_lists or ())
    write_dataset(result, output_directory, overwrite)
    for path, reason in result.skipped.items():
        print_message(f"Not paired: {path}: {reason}")
    for name, rows in result.manifests.items():
        print_message(f"Wrote {len(rows)} chains to {output_directory / name}.tsv")


def train(overrides: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Train or fine-tune a model, with Hydra's key=value overrides."""
    from respre_domain.training.app import run_application

    run_application(overrides or [])
