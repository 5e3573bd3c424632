"""The rows of docs/accuracy.md."""

import math
from collections.abc import Callable
from typing import NamedTuple

from respre_domain.core.options import Column
from respre_domain.formats.manifest import ManifestRow


class AccuracyRow(NamedTuple):
    """One row of a table: a `predict` command, and the chains that it is scored on."""

    #: Selected on the command line as TABLE/NAME.
    name: str
    column: Column
    #: Options of `predict`. `--library` is given the library of `TEMPLATE_MANIFEST`.
    options: str = ""
    #: The sampling stride over the chains that have `column` and pass `keep`.
    every: int = 1
    keep: Callable[[ManifestRow], bool] = lambda row: True


class AccuracyTable(NamedTuple):
    """Rows that share a manifest and their scores."""

    manifest: str
    #: `evaluate`'s metrics by heading.
    metrics: dict[str, str]
    rows: tuple[AccuracyRow, ...]
    #: The reference of paired differences, on each row's chains.
    against: AccuracyRow | None = None


def is_unseen(row: ManifestRow) -> bool:
    return row.unseen


def make_length_filter(
    min_length: int, max_length: float
) -> Callable[[ManifestRow], bool]:
    return lambda row: min_length <= len(row.sequence) <= max_length


SEQUENCE, MSA = Column.SEQUENCE, Column.MSA
STRUCTURE, NEIGHBOURS = Column.STRUCTURE, Column.NEIGHBOURS
DOMAIN_METRICS = {
    "MCC": "mcc",
    "NDO": "ndo",
    "DBD": "dbd",
    "discontinuous: found": "discontinuous_recall",
    "discontinuous: NDO": "discontinuous_ndo",
}
CONFIDENCE_METRICS = {
    "calibration error": "domain_ece",
    "above 0.8": "confident_domains",
    "intervals: coverage": "interval_coverage",
    "mean width": "interval_width",
}
#: The scores of confidences, intervals and tracks are read from the records.
JSON = "--save json"

TABLES = {
    "fupred": AccuracyTable(
        "test-fupred.tsv",
        DOMAIN_METRICS,
        (
            AccuracyRow("sequence", SEQUENCE, JSON),
            AccuracyRow("sequence-unseen", SEQUENCE, JSON, keep=is_unseen),
            AccuracyRow("sequence-650M", SEQUENCE, "--esm 650M", every=4),
            AccuracyRow("sequence-35M", SEQUENCE, "--esm 35M", every=2),
            AccuracyRow("sequence-8M", SEQUENCE, "--esm 8M", every=4),
            AccuracyRow("msa-fupred", MSA, "--method fupred", every=2),
            AccuracyRow(
                "library-threadom", SEQUENCE, "--library --method threadom", every=4
            ),
            AccuracyRow("library-domhr", SEQUENCE, "--library --method domhr", every=8),
            AccuracyRow("structure", STRUCTURE, JSON),
            AccuracyRow("structure-consensus", STRUCTURE, "--method consensus"),
            AccuracyRow("structure-fupred", STRUCTURE, "--method fupred"),
        ),
    ),
    "fupred-calpha": AccuracyTable(
        "test-fupred-calpha.tsv", DOMAIN_METRICS, (AccuracyRow("structure", STRUCTURE),)
    ),
    "cath": AccuracyTable(
        "test-cath.tsv",
        DOMAIN_METRICS,
        (AccuracyRow("structure", STRUCTURE, "--scheme cath"),),
    ),
    "ted": AccuracyTable(
        "test-ted.tsv",
        {"domain F1": "domain_f1", "NDO": "protein_ndo"},
        (AccuracyRow("structure", STRUCTURE, "--scheme cath"),),
    ),
    "proteome": AccuracyTable(
        "test-proteome.tsv",
        {
            "domain F1": "domain_f1",
            "NDO": "protein_ndo",
            "right count": "count_accuracy",
            "no domain: found": "null_recall",
        },
        (
            AccuracyRow("sequence", SEQUENCE, JSON),
            AccuracyRow("sequence-unseen", SEQUENCE, JSON, keep=is_unseen),
            AccuracyRow(
                "sequence-to-400", SEQUENCE, JSON, keep=make_length_filter(1, 400)
            ),
            AccuracyRow(
                "sequence-to-800", SEQUENCE, JSON, keep=make_length_filter(401, 800)
            ),
            AccuracyRow(
                "sequence-longer",
                SEQUENCE,
                JSON,
                keep=make_length_filter(801, math.inf),
            ),
            AccuracyRow("sequence-650M", SEQUENCE, "--esm 650M"),
            AccuracyRow("sequence-35M", SEQUENCE, "--esm 35M"),
            AccuracyRow("sequence-8M", SEQUENCE, "--esm 8M"),
            AccuracyRow(
                "library-threadom", SEQUENCE, "--library --method threadom", every=4
            ),
            AccuracyRow("library-domhr", SEQUENCE, "--library --method domhr", every=4),
            AccuracyRow("neighbours", NEIGHBOURS, JSON),
            AccuracyRow("structure", STRUCTURE, JSON),
        ),
    ),
    "fupred-consensus": AccuracyTable(
        "test-fupred.tsv",
        {"MCC": "mcc", "NDO": "ndo", "DBD": "dbd"},
        (
            AccuracyRow("msa", MSA, every=2),
            AccuracyRow("library", SEQUENCE, "--library", every=4),
        ),
        against=AccuracyRow("sequence", SEQUENCE, JSON),
    ),
    "proteome-consensus": AccuracyTable(
        "test-proteome.tsv",
        {"domain F1": "domain_f1", "NDO": "protein_ndo", "DBD": "dbd"},
        (AccuracyRow("library", SEQUENCE, "--library", every=4),),
        against=AccuracyRow("sequence", SEQUENCE, JSON),
    ),
    "proteome-confidence": AccuracyTable(
        "test-proteome.tsv",
        CONFIDENCE_METRICS,
        (
            AccuracyRow("sequence", SEQUENCE, JSON),
            AccuracyRow("neighbours", NEIGHBOURS, JSON),
        ),
    ),
    "fupred-confidence": AccuracyTable(
        "test-fupred.tsv",
        CONFIDENCE_METRICS,
        (
            AccuracyRow("sequence", SEQUENCE, JSON),
            AccuracyRow("structure", STRUCTURE, JSON),
        ),
    ),
    "shuffled": AccuracyTable(
        "test-fupred-negatives.tsv",
        {"no domain: found": "null_recall", "above 0.8": "confident_domains"},
        (AccuracyRow("sequence", SEQUENCE, JSON),),
    ),
    "topology": AccuracyTable(
        "topology-test.tsv",
        {"signal peptide: MCC": "signal_mcc", "membrane segment: MCC": "membrane_mcc"},
        (
            AccuracyRow("sequence", SEQUENCE, JSON),
            AccuracyRow("sequence-650M", SEQUENCE, f"{JSON} --esm 650M", every=4),
            AccuracyRow("sequence-35M", SEQUENCE, f"{JSON} --esm 35M"),
            AccuracyRow("sequence-8M", SEQUENCE, f"{JSON} --esm 8M"),
        ),
    ),
    "disorder": AccuracyTable(
        "test-disorder.tsv",
        {"AUC": "disorder_auc"},
        (AccuracyRow("sequence", SEQUENCE, JSON),),
    ),
    "psicov": AccuracyTable(
        "test-psicov.tsv",
        {"top L/5": "contact_long_top_L5", "top L": "contact_long_top_L"},
        (
            AccuracyRow("msa-fupred", MSA, "--save contacts --method fupred"),
            AccuracyRow("sequence", SEQUENCE, "--save contacts"),
            AccuracyRow("sequence-650M", SEQUENCE, "--save contacts --esm 650M"),
            AccuracyRow("sequence-35M", SEQUENCE, "--save contacts --esm 35M"),
            AccuracyRow("sequence-8M", SEQUENCE, "--save contacts --esm 8M"),
            AccuracyRow("msa", MSA, "--save contacts"),
            AccuracyRow("msa-650M", MSA, "--save contacts --esm 650M"),
        ),
    ),
}
