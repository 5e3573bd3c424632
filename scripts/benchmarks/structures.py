"""Benchmarks of prediction from structures, through the command line."""

from benchmarks.measurement import measure_python, print_row
from benchmarks.synthetic_data import (
    LARGE_MODEL_LENGTH,
    write_large_model,
    write_model_archive,
)


def time_structures(settings):
    """Time `predict` on the directory `--structures`."""
    files = sum(path.is_file() for path in settings.structures.iterdir())
    measured = measure_python(settings.make_predict_command(settings.structures))
    note = f"{files / measured.seconds:.3g} a second"
    print_row(
        "structures to domains, by command", f"{files} files", measured, note=note
    )


def time_large_model(settings):
    """Time `predict` on one chain of `LARGE_MODEL_LENGTH` residues."""
    path = settings.temporary_directory / "large.pdb"
    write_large_model(path)
    measured = measure_python(settings.make_predict_command(path))
    print_row("one large model, by command", LARGE_MODEL_LENGTH, measured)


def time_archives(settings):
    """Time `predict -o` on a tar archive, whose cost per model should not grow."""
    path = settings.temporary_directory / "proteome.tar"
    output_directory = settings.temporary_directory / "out"
    for count in settings.model_counts:
        write_model_archive(path, count)
        command = settings.make_predict_command(path, "-o", output_directory)
        measured = measure_python(command, output_directory)
        note = f"{1000 * measured.seconds / count:.3g} ms a model"
        print_row("a tar archive, with `-o`", f"{count:,} models", measured, note=note)
