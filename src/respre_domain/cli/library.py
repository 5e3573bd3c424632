"""The `library` commands."""

from pathlib import Path
from typing import Annotated

import typer

from respre_domain.cli.terminal import (
    DeviceOption,
    EsmDirectoryOption,
    make_option,
    make_progress_bar,
    print_message,
)
from respre_domain.core.options import LIBRARY_ESM, EsmSize

_SOURCES = typer.Argument(
    metavar="SOURCE...",
    help="cath, to download CATH's latest release; manifests; "
    "or CATH's boundary file with the wwPDB's SEQRES file.",
)
_ESM = make_option("The size of ESM-2 that finds remote homologues.", panel="Models")
_REPLACE = make_option("Replace another library in the directory.", "--replace")


def build_library(
    sources: Annotated[list[Path], _SOURCES],
    out: Annotated[
        Path, make_option("The library's directory.", "--out", "-o", metavar="DIR")
    ],
    replace: Annotated[bool, _REPLACE] = False,
    esm: Annotated[EsmSize, _ESM] = LIBRARY_ESM,
    esm_folder: EsmDirectoryOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Build a template library, as in: respre-domain library build cath -o library"""
    from respre_domain import api

    with make_progress_bar() as progress:
        task = progress.add_task("Building", total=None)

        def update_progress(done: int, total: int) -> None:
            progress.update(task, completed=done, total=total)

        template_count = api.build_library(
            sources,
            out,
            replace=replace,
            esm=esm,
            esm_folder=esm_folder,
            device=device,
            progress=update_progress,
        )
    print_message(f"Wrote {template_count} templates to {out}")
