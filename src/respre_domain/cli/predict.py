"""The `predict` command: its options, and printing the table of results."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from respre_domain.batch.outputs import OUTPUT_TYPES, parse_output_types
from respre_domain.cli.terminal import (
    DeviceOption,
    EsmDirectoryOption,
    format_examples,
    make_option,
    make_progress_bar,
    print_message,
)
from respre_domain.core.options import (
    DEFAULT_ESM,
    Column,
    EsmSize,
    FastaType,
    Method,
    Options,
    Preset,
    ReaderOptions,
    Scheme,
    split_names,
)

#: The result directory of `--save` and `--families` when `-o` is not given.
DEFAULT_OUTPUT_DIRECTORY = Path("respre-domain-out")
EXAMPLES = format_examples(
    "predict proteins.fasta",
    "predict model.cif --scheme cath -o out --save pymol,plot",
    "predict colabfold_output/ fold_job.zip -o out",
    "predict proteins.fasta --families Pfam-A.hmm -o out --save constructs",
    "predict family.a3m --method fupred -o out --save contacts",
    "predict proteins.fasta --library library --checkpoint runs/mine",
)
_CLEAR_LINE = "\r\x1b[2K"

_result_option = partial(make_option, panel="Results")
_method_option = partial(make_option, panel="Method")
_reading_option = partial(make_option, panel="Reading")
_model_option = partial(make_option, panel="Models")
_homologue_option = partial(make_option, panel="Homologues")


def predict(
    inputs: Annotated[
        list[Path],
        typer.Argument(
            metavar="INPUT...",
            help="Sequences, alignments, structures, contact maps or manifests: "
            "files, directories, zip or tar archives, or - for standard input.",
        ),
    ],
    out: Annotated[
        Path | None,
        _result_option(
            "The directory for tables and saved files. The same command resumes.",
            "--out",
            "-o",
            metavar="DIR",
        ),
    ] = None,
    save: Annotated[
        list[str] | None,
        _result_option(
            f"Any of {', '.join(OUTPUT_TYPES)}, separated by commas.", metavar="TYPES"
        ),
    ] = None,
    families: Annotated[
        Path | None,
        _result_option(
            "Name the domains in regions.tsv by these HMMER profiles, such as "
            "Pfam-A.hmm.",
            metavar="HMM",
        ),
    ] = None,
    method: Annotated[
        Method | None,
        _method_option(
            f"One of {', '.join(Method)}. By default, the best for each input type.",
            metavar="NAME",
        ),
    ] = None,
    scheme: Annotated[
        Scheme, _method_option("The domain definition. CATH splits more finely.")
    ] = Scheme.SCOP,
    preset: Annotated[
        Preset,
        _method_option("The constants of fupred and threadom: fitted or published."),
    ] = Preset.CALIBRATED,
    min_plddt: Annotated[
        float | None,
        _method_option(
            "Leave a model's segments of lower pLDDT, such as 70, unassigned. By "
            "default the packing decides.",
            metavar="PLDDT",
        ),
    ] = None,
    fasta_as: Annotated[
        FastaType,
        _reading_option(
            "alignment, sequences, or auto, which takes a FASTA file with gaps for an "
            "alignment.",
            metavar="TYPE",
        ),
    ] = FastaType.AUTO,
    query: Annotated[
        str | None,
        _reading_option("An alignment's query row, by name or number.", metavar="ROW"),
    ] = None,
    chain: Annotated[
        list[str] | None,
        _reading_option("A structure's chains. By default, all.", metavar="A,B"),
    ] = None,
    plddt: Annotated[
        bool | None,
        _reading_option(
            "Whether B-factors are pLDDT. By default the file decides.",
            "--plddt/--no-plddt",
        ),
    ] = None,
    column: Annotated[
        Column | None,
        _reading_option(
            f"A manifest's column: {', '.join(Column)}. By default, the most "
            "informative.",
            metavar="NAME",
        ),
    ] = None,
    all_models: Annotated[
        bool,
        _reading_option(
            "Take every model of a ColabFold, AlphaFold, Boltz, Chai or Protenix job. "
            "By default, the best-ranked.",
            "--all-models",
        ),
    ] = False,
    checkpoint: Annotated[
        list[Path] | None,
        _model_option(
            "A model directory, or a network's checkpoint. Repeat it for others.",
            metavar="MODEL",
        ),
    ] = None,
    esm: Annotated[
        EsmSize,
        _model_option(
            f"The size of ESM-2: {', '.join(EsmSize)}. A smaller one is faster, and "
            "less accurate.",
            metavar="SIZE",
        ),
    ] = DEFAULT_ESM,
    esm_folder: EsmDirectoryOption = None,
    device: DeviceOption = "auto",
    scheduler: Annotated[
        str | None,
        _model_option(
            "Predict on the workers of this Dask scheduler.", metavar="ADDRESS"
        ),
    ] = None,
    library: Annotated[
        Path | None, _homologue_option("Search this template library.", metavar="DIR")
    ] = None,
    max_template_identity: Annotated[
        float | None,
        _homologue_option(
            "Exclude templates above this identity, as 0.3 or 30.", metavar="FRACTION"
        ),
    ] = None,
    database: Annotated[
        Path | None,
        _homologue_option("Build alignments by searching this file.", metavar="FASTA"),
    ] = None,
    msa_server: Annotated[
        str | None,
        _homologue_option(
            "Build alignments by SENDING the sequences to this ColabFold server.",
            metavar="URL",
        ),
    ] = None,
) -> None:
    """Predict domains, and print a table with one row per chain."""
    output_types = parse_output_types(save or ())
    options = Options(
        method=method,
        scheme=scheme,
        preset=preset,
        min_plddt=min_plddt,
        checkpoints=tuple(checkpoint or ()),
        device=device,
        esm=esm,
        esm_folder=esm_folder,
        library=library,
        max_template_identity=max_template_identity,
        database=database,
        msa_server=msa_server,
        families=families,
    )
    reader_options = ReaderOptions(
        fasta_as, query, split_names(chain or ()), plddt, column, all_models
    )
    if (output_types or families) and out is None:
        out = DEFAULT_OUTPUT_DIRECTORY
        print_message(f"Saving to {out}")
    succeeded = _print_table(
        inputs, reader_options, options, out, output_types, scheduler
    )
    raise typer.Exit(0 if succeeded else 1)


def _print_table(
    inputs: list[Path],
    reader_options: ReaderOptions,
    options: Options,
    output_directory: Path | None,
    output_types: Sequence[str],
    scheduler: str | None,
) -> bool:
    """Print each row or error as it arrives, and return whether there was no error."""
    from respre_domain.batch.run import run_batch
    from respre_domain.formats.domains_table import COLUMNS, format_row
    from respre_domain.formats.readers.discovery import count_targets
    from respre_domain.formats.spreadsheet import format_tsv_line

    header, succeeded = format_tsv_line(COLUMNS), True
    with make_progress_bar() as progress:
        total = None if progress.disable else count_targets(inputs, reader_options)
        task = progress.add_task("Predicting", total=total)
        # On a terminal, a row overwrites the progress bar, which is redrawn below it.
        clear = _CLEAR_LINE if sys.stdout.isatty() and not progress.disable else ""
        for outcome in run_batch(
            inputs, reader_options, options, output_directory, output_types, scheduler
        ):
            if isinstance(outcome, Exception):
                print_message(f"error: {outcome}")
                succeeded = False
            else:
                print(clear + header + format_row(outcome), end="", flush=True)
                header = ""
            progress.advance(task)
    return succeeded
