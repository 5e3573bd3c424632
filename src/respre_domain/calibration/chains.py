"""Selecting the manifest rows that a calibration step is fitted on."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from respre_domain.core.domains import Domains
from respre_domain.core.options import Scheme
from respre_domain.formats.manifest import ManifestRow, read_manifest

#: The minimum number of chains for a step,
MIN_CHAINS = 40
#: and for each class: multi-domain chains, and the others.
MIN_PER_CLASS = 10
#: With fewer multi-domain SCOP chains than this, CATH rows are added to them.
MIN_SCOP_MULTI_DOMAIN = 20
#: The multi-domain fraction of a limited sample, if there are that many.
MULTI_DOMAIN_FRACTION = 0.4


def read_labelled_rows(manifests: Iterable[Path]) -> list[ManifestRow]:
    """Read the rows that have a chopping.

    Parameters
    ----------
    manifests : iterable of Path
        One with any `NULL` chopping is taken to hold full-length proteins.

    Returns
    -------
    list of ManifestRow
        With `whole` set. A `ted` chopping adds a row under the CATH scheme.
    """
    labelled = []
    for rows in map(read_manifest, manifests):
        whole = any(row.domains is not None and not row.domains for row in rows)
        for row in (replace(row, whole=whole) for row in rows):
            if row.domains is not None:
                labelled.append(row)
            if ted_row := row.relabel_with_ted():
                labelled.append(ted_row)
    return labelled


def matches_scheme(row_scheme: str, scheme: Scheme) -> bool:
    """Return whether `row_scheme` is `scheme`. An unknown name matches any scheme."""
    return row_scheme == scheme or row_scheme not in tuple(Scheme)


def has_enough_chains(
    truths: Sequence[Domains | None], min_multi_domain: int = 0
) -> bool:
    """Check whether there are enough chains for a calibration step.

    Parameters
    ----------
    truths : sequence of Domains
        The true domains of each chain.
    min_multi_domain : int
        A higher minimum for multi-domain chains than `MIN_PER_CLASS`.

    Returns
    -------
    bool
        Whether they reach `MIN_CHAINS`, and `MIN_PER_CLASS` in each class.
    """
    multi_count = sum(len(truth or ()) > 1 for truth in truths)
    is_balanced = min(multi_count, len(truths) - multi_count) >= MIN_PER_CLASS
    return len(truths) >= MIN_CHAINS and is_balanced and multi_count >= min_multi_domain


def select_rows(
    rows: Iterable[ManifestRow], scheme: Scheme, limit: int | None = None
) -> list[ManifestRow]:
    """Select the rows to fit one scheme on.

    Parameters
    ----------
    rows : iterable of ManifestRow
        Labelled rows of any scheme. Duplicates are dropped.
    scheme : Scheme
        If SCOP rows are too few, CATH rows are added: the two agree on most chains.
    limit : int, optional
        The maximum number of rows.

    Returns
    -------
    list of ManifestRow
        A deterministic sample, which is a subset of any larger one.
    """
    shuffled = _shuffle(rows)
    selected = _deduplicate(r for r in shuffled if matches_scheme(r.scheme, scheme))
    truths = [row.domains for row in selected]
    if scheme is Scheme.SCOP and not has_enough_chains(truths, MIN_SCOP_MULTI_DOMAIN):
        selected = _deduplicate(_truncate(selected, limit and limit // 2) + shuffled)
    return _truncate(selected, limit)


def sample_rows(rows: Iterable[ManifestRow], limit: int | None) -> list[ManifestRow]:
    """Return a deterministic sample of at most `limit` distinct `rows`."""
    return _truncate(_deduplicate(_shuffle(rows)), limit)


def _shuffle(rows: Iterable[ManifestRow]) -> list[ManifestRow]:
    """Sort by a hash, so that samples of different sizes share cached features."""
    return sorted(rows, key=lambda row: hashlib.sha256(row.sequence.encode()).digest())


def _deduplicate(rows: Iterable[ManifestRow]) -> list[ManifestRow]:
    """Keep the first row of each id and sequence, since manifests may overlap."""
    first_rows: dict[tuple[str, str], ManifestRow] = {}
    for row in rows:
        first_rows.setdefault((row.id, row.sequence), row)
    return list(first_rows.values())


def _truncate(rows: list[ManifestRow], limit: int | None) -> list[ManifestRow]:
    if limit is None:
        return rows
    multi = [row for row in rows if len(row.domains or ()) > 1]
    single = [row for row in rows if len(row.domains or ()) <= 1]
    multi = multi[: max(round(MULTI_DOMAIN_FRACTION * limit), limit - len(single))]
    return multi + single[: limit - len(multi)]
