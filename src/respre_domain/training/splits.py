"""Clustering of chains into families, and train/validation splits by family."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyhmmer
from scipy.cluster.hierarchy import DisjointSet

from respre_domain.core.errors import InputError
from respre_domain.core.resources import get_usable_core_count
from respre_domain.formats.manifest import ManifestRow
from respre_domain.homology.hmmer import create_sequence_block

#: Two chains are related if HMMER aligns half of the shorter one at this E-value.
FAMILY_E_VALUE = 1e-4
VALID_FRACTION = 0.2
#: The limit on the all-against-all search that a training run starts by itself.
MAX_CLUSTERED_CHAINS = 3_000
#: A split by family with a smaller validation fraction falls back to sequences.
MIN_VALID_FRACTION = 0.05

Family = list[ManifestRow]


def _find_related_pairs(
    queries: Sequence[ManifestRow], subjects: Sequence[ManifestRow]
) -> Iterator[tuple[int, int]]:
    """Yield the query index and the subject index of each related pair."""
    blocks = [
        create_sequence_block([row.sequence for row in rows])
        for rows in (queries, subjects)
    ]
    for query, hits in enumerate(
        pyhmmer.phmmer(*blocks, cpus=get_usable_core_count(), E=FAMILY_E_VALUE)
    ):
        for hit in hits.reported:
            subject = int(hit.name)
            aligned = sum(d.env_to - d.env_from + 1 for d in hit.domains.reported)
            shorter = min(len(queries[query].sequence), len(subjects[subject].sequence))
            if aligned >= shorter / 2:
                yield query, subject


def find_families(rows: Sequence[ManifestRow]) -> list[Family]:
    """Cluster chains by single linkage over HMMER hits.

    Parameters
    ----------
    rows : sequence of ManifestRow
        The chains. The returned copies have their family's number as `cluster`.
    """
    components = DisjointSet(range(len(rows)))
    for query, subject in _find_related_pairs(rows, rows):
        components.merge(query, subject)
    clusters = sorted(map(sorted, components.subsets()))
    return [
        [replace(rows[index], cluster=str(number)) for index in cluster]
        for number, cluster in enumerate(clusters)
    ]


def remove_relatives(
    rows: Sequence[ManifestRow], references: Sequence[ManifestRow]
) -> list[ManifestRow]:
    """Remove the rows that share a `cluster` or an HMMER hit with a reference.

    Parameters
    ----------
    rows : sequence of ManifestRow
        The rows to filter, such as the validation rows.
    references : sequence of ManifestRow
        The rows whose relatives are removed, such as the training rows.
    """
    clusters = {row.cluster for row in references if _has_cluster(row)}
    rows = [row for row in rows if row.cluster not in clusters]
    if not rows:
        return []
    related = {query for query, _ in _find_related_pairs(rows, references)}
    return [row for index, row in enumerate(rows) if index not in related]


def split_families(
    families: Sequence[Family], valid_fraction: float = VALID_FRACTION, seed: int = 0
) -> tuple[list[ManifestRow], list[ManifestRow]]:
    """Assign whole families to a training and a validation set.

    Parameters
    ----------
    families : sequence of Family
        The smallest always goes to validation, and the largest to training.
    valid_fraction : float
        The target fraction of rows in the validation set.
    seed : int
        Selects the other validation families.

    Returns
    -------
    train, valid : list of ManifestRow
    """
    sizes = [len(family) for family in families]
    order = np.random.default_rng(seed).permutation(len(families)).tolist()
    largest = max(order, key=sizes.__getitem__)
    smallest = min(reversed(order), key=sizes.__getitem__)
    target_count = valid_fraction * sum(sizes)
    valid_indices, valid_count = {smallest}, sizes[smallest]
    for index in order:
        approaches_target = valid_count + sizes[index] / 2 <= target_count
        if approaches_target and index not in (largest, smallest):
            valid_indices.add(index)
            valid_count += sizes[index]
    train: list[ManifestRow] = []
    valid: list[ManifestRow] = []
    for index, family in enumerate(families):
        (valid if index in valid_indices else train).extend(family)
    return train, valid


def split_rows(
    rows: Sequence[ManifestRow], is_fine_tuning: bool = False
) -> tuple[list[ManifestRow], list[ManifestRow]]:
    """Hold out 20% of a manifest for validation, in whole families.

    Parameters
    ----------
    rows : sequence of ManifestRow
        Families are taken from the `cluster` column, or from HMMER if a row has
        none. If nearly all rows are in one family, distinct sequences are held out.
    is_fine_tuning : bool
        If true, half of the validation rows are relatives of training rows, because
        a fine-tuned network is meant for more members of the same families.

    Returns
    -------
    train, valid : list of ManifestRow
    """
    if all(map(_has_cluster, rows)):
        families = _group_rows(rows, (row.cluster for row in rows))
    elif len(rows) <= MAX_CLUSTERED_CHAINS:
        families = find_families(rows)
    else:
        raise InputError(
            f"data.train has {len(rows):,} rows, and at most {MAX_CLUSTERED_CHAINS:,} "
            "are clustered automatically: add a cluster column, or set data.valid"
        )
    fraction = VALID_FRACTION / 2 if is_fine_tuning else VALID_FRACTION
    train, valid = split_families(families, fraction)
    missing_count = VALID_FRACTION * len(rows) - len(valid)
    if not train or len(valid) < MIN_VALID_FRACTION * len(rows):
        clustered = [row for family in families for row in family]
        train, valid = split_families(_group_duplicates(clustered))
    elif is_fine_tuning and missing_count >= 1 and len(_group_duplicates(train)) > 1:
        fraction = missing_count / len(train)
        train, relatives = split_families(_group_duplicates(train), fraction)
        valid += relatives
    if not train:
        raise InputError("data.train has only one sequence, so set data.valid too")
    return train, valid


def _has_cluster(row: ManifestRow) -> bool:
    return row.cluster not in ("", f"id:{row.id}")


def _group_duplicates(rows: Sequence[ManifestRow]) -> list[Family]:
    return _group_rows(rows, (row.sequence for row in rows))


def _group_rows(rows: Sequence[ManifestRow], keys: Iterable[str]) -> list[Family]:
    groups = defaultdict(list)
    for row, key in zip(rows, keys, strict=True):
        groups[key].append(row)
    return list(groups.values())
