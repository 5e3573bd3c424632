"""Benchmarks of a run's overhead: start-up, and saving results."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.measurement import make_command, measure_call, measure_python, print_row
from benchmarks.synthetic_data import make_random_sequences, write_fasta
from respre_domain.batch.index import ChainIdAllocator
from respre_domain.batch.rendering import RunSpec
from respre_domain.batch.result_directory import open_result_directory
from respre_domain.batch.workers import CPU_CHUNK_SIZE
from respre_domain.core.bundled import EXAMPLES
from respre_domain.core.options import Options

SHORT_CHAINS, SHORT_LENGTH = 200, 60
PLOTTED_CHAINS, TYPICAL_LENGTH = 10, 300
#: The outputs that a bare sequence has, and that need no further network or drawing.
TEXT_OUTPUT_TYPES = "fasta,gff3,json,pymol,chimerax,merged-fasta,merged-gff3"


def time_start_up(settings):
    """Time whole runs on minimal inputs, against `import torch`."""
    print_row("`--help`", "", measure_python(make_command("--help")))
    # Like the command, it leaves out the collection of garbage at its exit.
    torch_import = measure_python(["-c", "import gc, torch; gc.freeze()"])
    sequence = write_fasta(
        settings.temporary_directory / "one.fasta", make_random_sequences(1, 30)
    )
    inputs = {
        "a structure": EXAMPLES / "training" / "1yeb.pdb",
        "a sequence, with loading ESM-2": sequence,
    }
    for name, path in inputs.items():
        measured = measure_python(settings.make_predict_command(path))
        note = f"{measured.seconds - torch_import.seconds:.2f} s over `import torch`"
        print_row(f"start-up on {name}", "", measured, torch_import, note)


def time_outputs(settings, chains, length, types_by_label):
    """Time `-o` with each `--save` value of `types_by_label`, against no `-o`."""
    sequences = make_random_sequences(chains, length)
    path = write_fasta(settings.temporary_directory / "chains.fasta", sequences)
    baseline, out = (
        measure_python(settings.make_predict_command(path)),
        settings.temporary_directory / "out",
    )
    for name, output_types in types_by_label.items():
        options = ["-o", out, *(["--save", output_types] if output_types else [])]
        measured = measure_python(
            settings.make_predict_command(path, *options), output_directory=out
        )
        extra = measured.seconds - baseline.seconds
        note = (
            f"{extra / baseline.seconds:+.0%}, {1000 * extra / chains:.2g} ms a chain"
        )
        print_row(name, f"{chains} chains of {length}", measured, baseline, note)


def time_saving(settings):
    """Time `-o`, and the text outputs."""
    types_by_label = {"`-o`": None, "`--save` seven text outputs": TEXT_OUTPUT_TYPES}
    time_outputs(settings, SHORT_CHAINS, SHORT_LENGTH, types_by_label)


def time_plots(settings):
    """Time `--save plot`."""
    time_outputs(settings, PLOTTED_CHAINS, TYPICAL_LENGTH, {"`--save plot`": "plot"})


def time_report(settings):
    """Time `--save report`."""
    time_outputs(settings, SHORT_CHAINS, SHORT_LENGTH, {"`--save report`": "report"})


def save_copies(prediction, count, temporary_directory):
    """Save `prediction` under `count` ids, as a run with `--save report` does."""
    path = Path(tempfile.mkdtemp(dir=temporary_directory))
    spec = RunSpec(Options(), ("report",), {})
    with open_result_directory(path, [], ["report"], {}) as directory:
        allocator = ChainIdAllocator(directory.index)
        for number in range(1, count + 1):
            task = allocator.assign_id(replace(prediction.target, id=f"p{number}"))
            directory.find_finished_row(task)
            copy = replace(prediction, target=task.target)
            directory.add_result(task, *spec.render_chunk([copy], [1]))
            if number % CPU_CHUNK_SIZE == 0:
                directory.commit()
        directory.write_directory_outputs([])


def time_large_directories(settings):
    """Time saving alone, whose cost per chain should not grow with the count."""
    prediction = settings.create_predictor().predict_one(EXAMPLES / "src.fasta")
    for count in settings.counts:
        save = partial(save_copies, prediction, count, settings.temporary_directory)
        measured = measure_call(save, settings.device)
        note = f"{1000 * measured.seconds / count:.2g} ms a chain"
        print_row(
            "a result directory with its report",
            f"{count:,} chains",
            measured,
            note=note,
        )
