"""Time each stage beside its baseline and this machine's matrix-product rate.

    python scripts/benchmark.py --sequences proteins.fasta --structures models/ \\
        --manifest train.tsv [--device cuda] [--rows start-up,saving]

Prints a Markdown table, and needs Linux. docs/performance.md describes the rows.
"""

import tempfile
from pathlib import Path

import torch
import typer
from benchmarks import (
    alignments,
    homologues,
    manifests,
    outputs,
    sequences,
    structures,
    training,
)
from benchmarks.measurement import BenchmarkSettings, print_heading

from respre_domain.core.options import DEFAULT_ESM, EsmSize, split_names
from respre_domain.features.devices import resolve_device

#: Each name's function, and the option that gives its input, unless that is synthetic.
ROWS = {
    "start-up": (outputs.time_start_up, None),
    "reading": (alignments.time_reading, None),
    "alignments": (alignments.time_alignments, None),
    "sequences": (sequences.time_sequences, "sequences"),
    "proteins": (sequences.time_proteins_by_command, "sequences"),
    "proteins-avx2": (sequences.time_proteins_with_avx2, "sequences"),
    "proteins-api": (sequences.time_proteins_by_api, "sequences"),
    "structures": (structures.time_structures, "structures"),
    "large-model": (structures.time_large_model, None),
    "archives": (structures.time_archives, None),
    "saving": (outputs.time_saving, None),
    "large-directories": (outputs.time_large_directories, None),
    "plots": (outputs.time_plots, None),
    "report": (outputs.time_report, None),
    "library": (homologues.time_library, None),
    "database": (homologues.time_database, None),
    "families": (homologues.time_families, None),
    "evaluate": (manifests.time_evaluate, None),
    "dataset": (manifests.time_dataset, None),
    # Last, since it changes how the process allocates memory.
    "training": (training.time_training, "manifest"),
}


def select_rows(names, inputs):
    """Return the rows in `names` or, if it is empty, all that have their `inputs`."""
    available_rows = [
        name
        for name, (_, input_option) in ROWS.items()
        if not input_option or inputs[input_option]
    ]
    for name in names:
        if name not in ROWS:
            raise typer.BadParameter(f"{name} is not one of {', '.join(ROWS)}")
        if name not in available_rows:
            raise typer.BadParameter(f"{name} needs --{ROWS[name][1]}")
    return [name for name in available_rows if name in names or not names]


def main(
    rows: str = "",
    sequences: Path | None = None,
    structures: Path | None = None,
    manifest: Path | None = None,
    against: Path | None = None,
    device: str = "auto",
    lengths: str = "100,300,1000,3000",
    counts: str = "2000,100000",
    models: str = "2000,20000",
    chains: int = 500,
    esm: str = DEFAULT_ESM.value,
    esm_folder: Path | None = None,
    steps: int = 8,
    reading: bool = True,
):
    """Time the --rows, by default all whose input is given or synthetic.

    --sequences is a FASTA file or a manifest, of which --chains are timed.
    --esm lists sizes. The row `sequences` takes each, and the others the first.
    --structures is a directory that holds only structure files.
    --manifest is a training manifest, on which --steps are timed.
    --against is another checkout, and a baseline of `proteins` and `proteins-avx2`.
    --lengths are those of the synthetic alignments, or "" for none.
    --counts are the numbers of chains in the row `large-directories`.
    --models are the numbers of models in the row `archives`.
    """
    inputs = {"sequences": sequences, "structures": structures, "manifest": manifest}
    names = select_rows(split_names(rows), inputs)
    if against and not (against / "src" / "respre_domain").is_dir():
        raise typer.BadParameter(f"{against} is not a checkout of respre-domain")
    resolved_device = resolve_device(device)
    # The baselines are true float32.
    torch.backends.cudnn.allow_tf32 = False
    print_heading(resolved_device)
    for name in names:
        if name == "reading" and not reading:
            continue
        time_row, _ = ROWS[name]
        with tempfile.TemporaryDirectory() as temporary_directory:
            settings = BenchmarkSettings(
                device=resolved_device,
                temporary_directory=Path(temporary_directory),
                against=against,
                lengths=list(map(int, split_names(lengths))),
                counts=list(map(int, split_names(counts))),
                model_counts=list(map(int, split_names(models))),
                chains=chains,
                sizes=list(map(EsmSize, split_names(esm))),
                esm_folder=esm_folder,
                steps=steps,
                **inputs,
            )
            time_row(settings)


if __name__ == "__main__":
    typer.run(main)
