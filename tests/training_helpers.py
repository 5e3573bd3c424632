"""Tiny training runs for the tests."""

import csv
import shutil
from pathlib import Path

from helpers import TRAINING_EXAMPLES

from respre_domain.formats.manifest import read_manifest
from respre_domain.training.config import load_config
from respre_domain.training.run import train

TINY = [
    "model.blocks=2",
    "model.channels=32",
    "trainer.accelerator=cpu",
    "trainer.log_every_n_steps=1",
    "calibration_limit=0",
]
#: Skips the plot, which takes longer than a tiny run.
NO_PLOT = "~callbacks.learning_curves"


def train_tiny_network(*overrides, steps=1):
    """Train a two-block contact network, and return its exported file."""
    budget = [f"trainer.max_steps={steps}", "trainer.enable_progress_bar=false"]
    return train(load_config([*TINY, NO_PLOT, *budget, *overrides]))


def read_logged_values(run_directory, column):
    """Return the (step, value) pairs of one column of a run's CSV logs."""
    return [
        (int(row["step"]), float(row[column]))
        for path in sorted(Path(run_directory).glob("logs/*/metrics.csv"))
        for row in csv.DictReader(path.read_text().splitlines())
        if row.get(column)
    ]


def write_two_chain_dataset():
    """Write one chain per split in the working directory, and return the overrides."""
    for split, name in (("train", "1yeb"), ("valid", "1adz")):
        rows = read_manifest(TRAINING_EXAMPLES / f"{split}.tsv")
        (row,) = [row for row in rows if row.id == name]
        shutil.copy(row.msa, ".")
        shutil.copy(row.structure, ".")
        line = f"{name}\t{row.sequence}\t{name}.a3m\t{name}.pdb\n"
        Path(f"{split}.tsv").write_text("id\tsequence\tmsa\tstructure\n" + line)
    small_batches = ["data.crop=24", "data.batch_pairs=600"]
    return ["data.train=train.tsv", "data.valid=valid.tsv", *small_batches]
