"""The `evaluate` command."""

from pathlib import Path
from typing import Annotated

import typer

from respre_domain.cli.terminal import make_option

_PREDICTIONS_HELP = (
    "A result directory, or a table from predict, Chainsaw, Merizo or TED."
)
_MANIFEST_HELP = "The reference: a manifest, or a table or directory like PREDICTIONS."


def evaluate(
    predictions: Annotated[Path, typer.Argument(help=_PREDICTIONS_HELP)],
    manifest: Annotated[Path, typer.Argument(help=_MANIFEST_HELP)],
    saved: Annotated[
        Path | None,
        make_option(
            "The RR and JSON files, if not in PREDICTIONS.", metavar="DIRECTORY"
        ),
    ] = None,
    per_chain: Annotated[
        bool,
        make_option("Print a row for each chain, not pooled scores.", "--per-chain"),
    ] = False,
    against: Annotated[
        Path | None,
        make_option("Print paired differences from this run.", metavar="OTHER"),
    ] = None,
    skip_unanswered: Annotated[
        bool,
        make_option(
            "Exclude chains without a prediction, instead of scoring them as wrong.",
            "--skip-unanswered",
        ),
    ] = False,
) -> None:
    """Score predictions, with 95% bootstrap intervals and the length-only baseline.

    \b
    Examples:
      respre-domain evaluate out manifest.tsv
      respre-domain evaluate out manifest.tsv --per-chain
      respre-domain evaluate tuned manifest.tsv --against out
      respre-domain evaluate out consensus.tsv --against chainsaw.tsv
    """
    from respre_domain.evaluation.scoring import build_score_rows
    from respre_domain.formats.spreadsheet import escape_formula, format_tsv_line

    def format_cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.4f}"
        return escape_formula(value) if isinstance(value, str) else value

    rows = build_score_rows(
        predictions,
        manifest,
        saved,
        subsets=True,
        per_chain=per_chain,
        against=against,
        skip_unanswered=skip_unanswered,
    )
    print(format_tsv_line(rows[0]._fields), end="")
    for row in rows:
        print(format_tsv_line(map(format_cell, row)), end="")
