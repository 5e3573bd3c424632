"""Prediction and evaluation of accuracy table rows, printed as Markdown."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import respre_domain
from remaking.commands import ensure_template_library, run_command
from remaking.tables import JSON, AccuracyRow, AccuracyTable
from respre_domain.core.errors import InputError
from respre_domain.core.files import write_atomically
from respre_domain.evaluation.scoring import Score, ScoreDifference
from respre_domain.formats.manifest import format_manifest, read_manifest


class TableScorer(NamedTuple):
    """Scores the rows of one accuracy table."""

    table: AccuracyTable
    data_directory: Path
    work_directory: Path
    #: For rows with `--library`. By default, one is built from the training chains.
    library: Path | None

    def print_table(self, rows: Sequence[AccuracyRow]) -> None:
        """Print each of `rows` as soon as it is scored."""
        table = self.table
        is_paired = table.against is not None
        baseline = [] if is_paired else ["length baseline"]
        print_heading([table.manifest, "options", "chains", *table.metrics, *baseline])
        format_cells = format_differences if is_paired else format_scores
        for row in rows:
            by_metric = self.score_row(row)
            scores = [by_metric.get(metric) for metric in table.metrics.values()]
            count = max(score.chains for score in scores if score)
            options = f"`{row.options}`" if row.options not in ("", JSON) else ""
            chains = f"all {count:,}" if row.every == 1 else f"{count:,}"
            print_line([row.name, options, chains, *format_cells(scores)])
        print()

    def score_row(self, row: AccuracyRow) -> dict[str, Any]:
        """Return the scores of `row` by metric, or their paired differences."""
        manifest = self.data_directory / self.table.manifest
        chains = [
            chain
            for chain in read_manifest(manifest.absolute())
            if row.column in chain.list_columns() and row.keep(chain)
        ]
        if not chains:
            raise InputError(f"{manifest} has no chain for the row {row.name}")
        sample = (
            self.work_directory / manifest.stem / f"{row.name}-every-{row.every}.tsv"
        )
        with write_atomically(sample) as temporary_path:
            temporary_path.write_text(format_manifest(chains[:: row.every]), "utf-8")
        against = self.table.against and self.predict_row(self.table.against, sample)
        results = self.predict_row(row, sample)
        scores = respre_domain.evaluate(results, sample, against=against)
        return {score.metric: score for score in scores if score.subset == "all"}

    def predict_row(self, row: AccuracyRow, sample: Path) -> Path:
        """Predict the manifest `sample` into the directory for the options of `row`."""
        options = row.options.split()
        name = "-".join([row.column, *(option.lstrip("-") for option in options)])
        if "--library" in options:
            library = self.library or ensure_template_library(
                self.data_directory, self.work_directory
            )
            options.insert(options.index("--library") + 1, str(library))
        directory = sample.with_name(name)
        run_command(
            ["predict", sample, "--column", row.column, *options, "-o", directory]
        )
        return directory


def format_scores(scores: Sequence[Score | None]) -> list[str]:
    """Format each of `scores` with its 95% interval, and then the baseline's values."""
    baselines = [s.baseline for s in scores if s and s.baseline is not None]
    return [
        *(f"{s.value:.3f} ({s.low:.2f}–{s.high:.2f})" if s else "" for s in scores),
        ", ".join(f"{value:.3f}" for value in baselines),
    ]


def format_differences(scores: Sequence[ScoreDifference | None]) -> list[str]:
    """Format each of `scores` with its difference and that difference's interval."""
    return [
        f"{s.value:.3f}, {s.difference:+.3f} ({s.low:+.3f} to {s.high:+.3f})"
        if s
        else ""
        for s in scores
    ]


def print_heading(cells: Sequence[str]) -> None:
    """Print `cells` as the header of a Markdown table."""
    print_line(cells)
    print_line(["---"] * len(cells))


def print_line(cells: Sequence[str]) -> None:
    """Print `cells` as one row of a Markdown table."""
    print("| " + " | ".join(cells) + " |", flush=True)
