"""Compare a run with Chainsaw's published predictions, on the same CATH chains.

    respre-domain predict test-cath.tsv --column structure --scheme cath -o out
    python scripts/compare_chainsaw.py out test-cath.tsv chainsaw1363.csv

The last file is `chainsaw_model_v3_on_cath1363_test.csv` from Chainsaw's repository
(Wells et al. 2024). Its ranges count the residues of its own PDB files from 0, so its
predictions are scored against the CATH domains in that file, and the run against those
in the manifest. The bootstrap is paired by chain.
"""

import argparse
import csv
import re
from functools import partial
from pathlib import Path

import numpy as np

from respre_domain.core.domains import Domains, Segment
from respre_domain.evaluation.bootstrap import (
    bootstrap_estimates,
    make_difference_scorer,
)
from respre_domain.evaluation.metrics import aggregate_metrics, compute_chain_metrics
from respre_domain.evaluation.results import load_runs

METRICS = ("mcc", "ndo", "dbd", "domain_f1", "discontinuous_recall")


def parse_segments(row: dict[str, str], prefix: str) -> list[tuple[str, Segment]]:
    """Return the `pred` or `true` segments of a CSV row, after their domains' names."""
    if not row[f"{prefix}_dbounds"]:
        return []
    ranges = (text.split("-") for text in row[f"{prefix}_dbounds"].split("|"))
    segments = (Segment(int(first), int(last) + 1) for first, last in ranges)
    return list(zip(row[f"{prefix}_dnames"].split("|"), segments, strict=True))


def parse_row(row: dict[str, str]) -> list[Domains]:
    """Return the true and the predicted domains of a row of Chainsaw's CSV file."""
    sides = [parse_segments(row, prefix) for prefix in ("true", "pred")]
    length = max(segment.stop for side in sides for _, segment in side)
    partitions = []
    for side in sides:
        labels, names = np.full(length, -1), [name for name, _ in side]
        for name, (start, stop) in side:
            labels[start:stop] = names.index(name)
        partitions.append(Domains.from_labels(labels))
    return partitions


def main() -> None:
    """Print both methods' metrics and their differences as a Markdown table."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("predictions", "manifest", "chainsaw_csv"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()

    with arguments.chainsaw_csv.open(encoding="utf-8", newline="") as stream:
        published = {row["chain_id"]: row for row in csv.DictReader(stream)}
    chains, (run,) = load_runs(arguments.manifest, [arguments.predictions])
    true, predicted, chainsaw_pairs = [], [], []
    for chain in chains:
        # `1shz_A-cath` and `1shzA_2-cath` are both Chainsaw's `1shzA`.
        row = published.get(re.sub(r"(?<=.{5})_\d+|_|-cath$", "", chain.id))
        if row and row["true_dbounds"] and chain.domains is not None:
            true.append(chain.domains)
            predicted.append(run.domains.get(chain.id))
            chainsaw_pairs.append(parse_row(row))
    if not true:
        parser.error(f"no id in {arguments.manifest} is in {arguments.chainsaw_csv}")
    scorers = [
        partial(aggregate_metrics, compute_chain_metrics(*sides))
        for sides in ((true, predicted), zip(*chainsaw_pairs, strict=True))
    ]

    multi_count = sum(len(domains) > 1 for domains in true)
    unanswered_count = predicted.count(None)
    print(
        f"{len(true)} chains, {multi_count} multi-domain, {unanswered_count} unanswered"
    )
    print("\n| metric | this run | Chainsaw | difference (95% interval) |")
    print("| --- | --- | --- | --- |")
    values, chainsaw_values = (scorer(np.ones(len(true))) for scorer in scorers)
    mask = np.ones(len(true), bool)
    estimates = bootstrap_estimates(make_difference_scorer(*scorers), mask)
    for metric, difference, low, high in estimates:
        if metric in METRICS:
            print(
                f"| {metric} | {values[metric]:.3f} | {chainsaw_values[metric]:.3f} "
                f"| {difference:+.3f} ({low:+.3f} to {high:+.3f}) |"
            )


if __name__ == "__main__":
    main()
