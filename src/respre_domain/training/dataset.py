"""The `dataset` command: manifests from alignments, structures and boundary files."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from respre_domain.core.errors import InputError
from respre_domain.core.files import write_atomically
from respre_domain.formats.manifest import ManifestRow, format_manifest
from respre_domain.formats.spreadsheet import format_tsv_line, read_table
from respre_domain.formats.text import prefix_errors, split_file_name
from respre_domain.training.boundaries import label_structures
from respre_domain.training.pairing import pair_files
from respre_domain.training.splits import VALID_FRACTION, find_families, split_families

#: `1chm_A`, `1chmA-cath` or `1chma_scop-scop`, for the chain `1chmA`.
_QUALIFIED_CHAIN_ID = re.compile(r"(\d\w{3})_?([A-Za-z0-9]+)(?:_scop)?(?:-\w+)?")


class Dataset(NamedTuple):
    """Manifests to write, and the input files that they omit."""

    #: The rows of each manifest, by its file stem.
    manifests: dict[str, list[ManifestRow]]
    #: The reason for each omitted file.
    skipped: dict[Path, str]


def make_dataset(
    source: Path,
    structures: Path | None,
    valid_fraction: float = VALID_FRACTION,
    seed: int = 0,
    id_lists: Sequence[Path] = (),
) -> Dataset:
    """Build manifest rows, and split them by family or by lists of ids.

    Parameters
    ----------
    source : Path
        A directory of alignments, or CATH's, SCOPe's or ECOD's boundary file.
    structures : Path or None
        A directory of structure files. If set, alignments without one are omitted.
    valid_fraction, seed
        See `split_families`.
    id_lists : sequence of Path
        Tables with the column `id`, and optionally `scheme` and `cluster`. If given,
        each becomes a manifest of its name, in place of `train` and `valid`.
    """
    rows, skipped = _collect_rows(source, structures)
    example = next((f" ({path}: {reason})" for path, reason in skipped.items()), "")
    if id_lists:
        manifests = {split_file_name(p)[0]: _select_rows(rows, p) for p in id_lists}
        return Dataset(manifests, skipped)
    distinct = list({(row.sequence, row.msa): row for row in reversed(rows)}.values())
    families = find_families(distinct[::-1]) if rows else []
    if len(families) < 2:
        raise InputError(
            f"{source} gives {len(distinct)} chains in {len(families)} families, and a "
            f"split needs at least 2 families{example}"
        )
    train, valid = split_families(families, valid_fraction, seed)
    return Dataset({"train": train, "valid": valid}, skipped)


def _collect_rows(
    source: Path, structures: Path | None
) -> tuple[list[ManifestRow], dict[Path, str]]:
    if source.is_file():
        if structures is None:
            raise InputError(
                f"{source}: a boundary file needs a directory of structures"
            )
        return label_structures(source, structures)
    rows, skipped = pair_files(source, structures)
    if structures is None:
        return rows, skipped
    for row in rows:
        if row.structure is None and row.msa is not None:
            skipped[row.msa] = "no structure covers half of its query"
    return [row for row in rows if row.structure], skipped


def _select_rows(rows: Sequence[ManifestRow], id_list: Path) -> list[ManifestRow]:
    with prefix_errors(id_list):
        listed = list(read_table(id_list, ("id",)))
        by_id = {row.id: row for row in rows}
        selected = []
        for cells in listed:
            ids = [cells["id"]]
            if match := _QUALIFIED_CHAIN_ID.fullmatch(cells["id"]):
                ids += [match[1] + match[2], match[1] + match[2].upper()]
            row = next(filter(None, map(by_id.get, ids)), None)
            if row and (not row.scheme or cells.get("scheme", "") in ("", row.scheme)):
                cluster = cells.get("cluster", "")
                selected.append(replace(row, id=cells["id"], cluster=cluster))
        if not selected:
            raise InputError(
                f"none of its {len(listed)} ids is among {len(rows)} chains"
            )
    return selected


def write_dataset(dataset: Dataset, directory: Path, overwrite: bool = False) -> None:
    """Write the manifests, with relative paths, and `unpaired.tsv`.

    Parameters
    ----------
    dataset : Dataset
        From `make_dataset`.
    directory : Path
        The output directory.
    overwrite : bool
        Whether to replace files with different contents, or raise `InputError`.
    """
    texts = {
        directory / f"{name}.tsv": _format_relative_manifest(rows, directory)
        for name, rows in dataset.manifests.items()
    }
    reasons = [("file", "reason"), *dataset.skipped.items()]
    texts[directory / "unpaired.tsv"] = "".join(map(format_tsv_line, reasons))
    for path, text in texts.items():
        with prefix_errors(path):
            if not overwrite and path.exists() and path.read_bytes() != text.encode():
                raise InputError(
                    "exists with other contents; choose another -o, or add --overwrite"
                )
    for path, text in texts.items():
        with prefix_errors(path), write_atomically(path) as temporary_path:
            temporary_path.write_bytes(text.encode())


def _format_relative_manifest(rows: list[ManifestRow], directory: Path) -> str:
    def make_relative(path: Path | None) -> Path | None:
        return path and Path(os.path.relpath(path.resolve(), directory.resolve()))

    return format_manifest(
        replace(row, msa=make_relative(row.msa), structure=make_relative(row.structure))
        for row in rows
    )
