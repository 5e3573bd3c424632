"""Benchmarks of the `evaluate` and `dataset` commands."""

import shutil
from itertools import product

from benchmarks.measurement import make_command, measure_python, print_row
from benchmarks.synthetic_data import make_random_sequences, write_choppings
from respre_domain.core.bundled import EXAMPLES

EVALUATED_CHAINS, LENGTH = (200, 5_000), 300
DATASET_COPIES = (1, 50)


def time_evaluate(settings):
    """Time `evaluate` on synthetic choppings."""
    for count in EVALUATED_CHAINS:
        sequences = make_random_sequences(count, LENGTH)
        truth = write_choppings(settings.temporary_directory / "truth.tsv", sequences)
        table = write_choppings(
            settings.temporary_directory / "table.tsv", sequences, "chain_id", seed=1
        )
        measured = measure_python(make_command("evaluate", table, truth))
        note = f"{count / measured.seconds:.0f} a second"
        print_row("`evaluate`", f"{count:,} chains", measured, note=note)


def time_dataset(settings):
    """Time `dataset` on copies of the example alignments and structures."""
    examples, out = EXAMPLES / "training", settings.temporary_directory / "out"
    directories = [
        settings.temporary_directory / extension for extension in ("a3m", "pdb")
    ]
    for copies in DATASET_COPIES:
        for directory in directories:
            directory.mkdir(exist_ok=True)
            for path, number in product(
                examples.glob(f"*.{directory.name}"), range(copies)
            ):
                shutil.copy(path, directory / f"{number}-{path.name}")
        count = len(list(directories[0].iterdir()))
        measured = measure_python(
            make_command("dataset", *directories, "-o", out), output_directory=out
        )
        note = f"{count / measured.seconds:.3g} a second"
        print_row("`dataset`", f"{count} chains", measured, note=note)
