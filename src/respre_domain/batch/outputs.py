"""The registry of output types. A new output needs a writer and one row in `OUTPUTS`.

A writer is named as `module:function`, and imported only when its output is requested.
This module imports little, since `--help` lists the output types.
"""

import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from respre_domain.core.errors import InputError
from respre_domain.core.options import split_names


@dataclass(frozen=True)
class ChainOutput:
    """A file for each chain. Its writer returns text or bytes."""

    #: Follows the chain's stem in the file name. If it contains `{}`, the writer
    #: returns a list of contents, which are numbered from 1.
    suffix: str
    writer: str
    #: The writer's arguments, out of `prediction`, `target` and `provenance`.
    arguments: tuple[str, ...] = ("prediction",)
    #: The field of `Target` that must not be None for the file to be written.
    requires: str | None = None
    #: Whether the writer reads `Prediction.contacts`, where there is a map.
    reads_contacts: bool = False


@dataclass(frozen=True)
class ComplexOutput:
    """A file for all chains of a complex, or for a single chain.

    Its writer takes the sequence of their predictions, and returns text.
    """

    #: Follows the stem of the complex, or of the single chain, in the file name.
    suffix: str
    writer: str


@dataclass(frozen=True)
class DirectoryOutput:
    """One file for all chains. Its writer takes a `RunSummary`, and yields text."""

    name: str
    writer: str
    #: Write it in every run, unless the writer yields nothing.
    always: bool = False
    #: The value of `--save` that requests it, if that is not its own key in `OUTPUTS`.
    saved_with: str | None = None


OUTPUTS: dict[str, ChainOutput | ComplexOutput | DirectoryOutput] = {
    "table": DirectoryOutput(
        "domains.tsv", "formats.writers.tables:format_domains_table", always=True
    ),
    "regions": DirectoryOutput(
        "regions.tsv", "formats.writers.tables:format_regions_table", always=True
    ),
    "interfaces": DirectoryOutput(
        "interfaces.tsv", "formats.writers.tables:format_interfaces_table", always=True
    ),
    "contacts": ChainOutput(".rr", "formats.writers.sequences:format_rr"),
    "msa": ChainOutput(
        ".a3m",
        "formats.writers.sequences:format_a3m",
        ("target",),
        requires="alignment",
    ),
    "fasta": ChainOutput(
        ".domains.fasta", "formats.writers.sequences:format_domain_fasta"
    ),
    "gff3": ChainOutput(".gff3", "formats.writers.gff3:format_gff3"),
    "json": ChainOutput(
        ".json", "formats.json_record:format_json", ("prediction", "provenance")
    ),
    "pymol": ComplexOutput(".pml", "formats.writers.viewers:format_pymol"),
    "chimerax": ComplexOutput(".cxc", "formats.writers.viewers:format_chimerax"),
    "pdb": ChainOutput(
        ".domain{}.pdb",
        "formats.writers.pdb:format_domain_pdbs",
        requires="structure",
    ),
    "constructs": ChainOutput(".constructs.tsv", "constructs.table:format_constructs"),
    "all-constructs": ChainOutput(
        ".all-constructs.tsv", "constructs.table:format_all_constructs"
    ),
    "constructs-table": DirectoryOutput(
        "constructs.tsv",
        "constructs.table:format_constructs_table",
        saved_with="constructs",
    ),
    "constructs-fasta": DirectoryOutput(
        "constructs.fasta",
        "constructs.table:format_constructs_fasta",
        saved_with="constructs",
    ),
    "plot": ChainOutput(".png", "report.plot:format_png", reads_contacts=True),
    "report": DirectoryOutput("report.html", "report.page:format_report"),
    # No chain's file has either of these extensions, so no id can collide with them.
    "merged-fasta": DirectoryOutput(
        "domains.fasta", "formats.writers.sequences:format_merged_fasta"
    ),
    "merged-gff3": DirectoryOutput(
        "domains.gff", "formats.writers.gff3:format_merged_gff3"
    ),
}

#: The outputs of chains and complexes, which are rendered with each prediction.
FILE_OUTPUTS = {
    output_type: output
    for output_type, output in OUTPUTS.items()
    if not isinstance(output, DirectoryOutput)
}
DIRECTORY_OUTPUTS = {
    output_type: output
    for output_type, output in OUTPUTS.items()
    if isinstance(output, DirectoryOutput)
}
#: The values that `--save` accepts.
OUTPUT_TYPES = tuple(
    output_type
    for output_type, output in OUTPUTS.items()
    if not (
        isinstance(output, DirectoryOutput) and (output.always or output.saved_with)
    )
)


def parse_output_types(names: str | Iterable[str]) -> tuple[str, ...]:
    """Return the output types in the values of `--save`.

    Parameters
    ----------
    names : str or iterable of str
        One or more lists such as `"gff3,plot"`, in any case. `InputError` is raised for
        a name that is not in `OUTPUT_TYPES`.
    """
    output_types = split_names(names)
    for name in output_types:
        if name.lower() not in OUTPUT_TYPES:
            raise InputError(f"{name!r} is not one of {', '.join(OUTPUT_TYPES)}")
    return tuple(name.lower() for name in output_types)


@cache
def load_writer(output_type: str) -> Callable[..., Any]:
    """Import and return the writer of `output_type`, a key of `OUTPUTS`."""
    return pkgutil.resolve_name(f"respre_domain.{OUTPUTS[output_type].writer}")
