"""Measure what fine-tuning a contact network gains, as in docs/training.md.

    python scripts/measure_fine_tuning.py pool trial valid.tsv msa-valid.tsv
    python scripts/build_alignments.py trial/pool.tsv trial/aligned.tsv
    python scripts/measure_fine_tuning.py run trial respre-150M structures data=gpu

The simulated user works on the families with several chains that have an MSA and a
structure, and fine-tunes on every second of them. The others are the `related` test
set, apart from near copies. The remaining families are the `other` test set.
"""

from collections import defaultdict
from dataclasses import replace
from difflib import SequenceMatcher
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from respre_domain.core.target import Alignment
from respre_domain.evaluation.contacts import compute_contact_precision
from respre_domain.features.devices import resolve_device
from respre_domain.features.geometry import compute_distances
from respre_domain.formats.manifest import ManifestRow, format_manifest, read_manifest
from respre_domain.networks.checkpoint import load_checkpoint
from respre_domain.networks.contact_model import ContactModel
from respre_domain.training.cache import get_cache_directory
from respre_domain.training.config import load_config
from respre_domain.training.datamodules.chains import TrainingChain, load_chains
from respre_domain.training.initial_network import find_network_file
from respre_domain.training.run import train

#: Near copies have more than this fraction of the shorter sequence in common.
MAX_COMMON_FRACTION = 0.8
RESAMPLE_COUNT = 2000

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, help=__doc__)


class Labels(StrEnum):
    """What the user has besides alignments."""

    STRUCTURES = "structures"
    ALIGNMENTS = "alignments"


@app.command("pool")
def write_pool(directory: Path, manifests: list[Path]) -> None:
    """Merge `manifests` by id into `directory`/pool.tsv. Later rows take priority."""
    rows = {row.id: row for path in manifests for row in read_manifest(path.absolute())}
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "pool.tsv").write_text(format_manifest(rows.values()), "utf-8")


def is_near_copy(first: ManifestRow, second: ManifestRow) -> bool:
    """Return whether the rows `first` and `second` have almost the same sequence."""
    matcher = SequenceMatcher(None, first.sequence, second.sequence, autojunk=False)
    common = sum(block.size for block in matcher.get_matching_blocks())
    return common > MAX_COMMON_FRACTION * min(len(first.sequence), len(second.sequence))


def split_trial(rows: list[ManifestRow]) -> dict[str, list[ManifestRow]]:
    """Divide the `rows` with an MSA and a structure into tune, related and other."""
    families, parts = defaultdict(list), defaultdict(list)
    for row in rows:
        if row.msa and row.structure:
            families[row.cluster].append(replace(row, domains=None))
    for family in families.values():
        if len(family) == 1:
            parts["other"] += family
            continue
        parts["tune"] += family[::2]
        parts["related"] += [
            row
            for row in family[1::2]
            if not any(is_near_copy(row, known) for known in family[::2])
        ]
    return parts


def score_chains(model: ContactModel, chains: list[TrainingChain], has_msa: bool):
    """Return the long-range top-L precision of `model` on each of `chains`."""
    predictions = model.predict_many(
        [chain.row.sequence for chain in chains],
        [Alignment(chain.alignment) if has_msa else None for chain in chains],
    )
    precisions = []
    for chain, maps in zip(chains, predictions, strict=True):
        distance = compute_distances(torch.from_numpy(chain.residues["point"].copy()))
        metrics = compute_contact_precision(maps.probabilities.float().cpu(), distance)
        precisions.append(float(metrics.get("long_top_L", np.nan)))
    return np.array(precisions)


def format_gain(before: np.ndarray, after: np.ndarray, clusters: list[str]) -> str:
    """Format the mean of `after - before`, with a bootstrap over `clusters`."""
    is_scored = np.isfinite(before)
    before, after = before[is_scored], after[is_scored]
    family = np.unique(np.array(clusters)[is_scored], return_inverse=True)[1]
    sums, sizes = np.bincount(family, after - before), np.bincount(family)
    draws = np.random.default_rng(0).integers(
        len(sums), size=(RESAMPLE_COUNT, len(sums))
    )
    low, high = np.quantile(sums[draws].sum(1) / sizes[draws].sum(1), [0.025, 0.975])
    return (
        f"{len(before)} in {len(sums)} families | {before.mean():.3f} | "
        f"{(after - before).mean():+.3f} ({low:+.3f} to {high:+.3f})"
    )


@app.command("run")
def run_trial(
    directory: Path,
    student: str,
    labels: Labels,
    overrides: Annotated[list[str] | None, typer.Argument()] = None,
) -> None:
    """Fine-tune `student` on `directory`/aligned.tsv, and print rows of Markdown."""
    parts = split_trial(read_manifest(directory.absolute() / "aligned.tsv"))
    rows = parts["tune"]
    if labels is Labels.ALIGNMENTS:
        rows = [replace(row, structure=None) for row in rows]
    manifest = directory / f"tune-{labels}.tsv"
    manifest.write_text(format_manifest(rows), "utf-8")
    recipe = ["experiment=finetune", f"init={student}", f"data.train={manifest}"]
    recipe += [f"out={directory}/{student}-{labels}", "calibration_limit=0"]
    config = load_config([*recipe, *(overrides or [])])
    files = find_network_file(student, "contact"), train(config)

    device = resolve_device("auto")
    models = [ContactModel(load_checkpoint(file), device) for file in files]
    inputs = {"MSA": True}
    if models[0].network.settings.esm:
        inputs["sequence"] = False
    for part in ("related", "other"):
        chains = load_chains(parts[part], get_cache_directory(config.data.cache), 0)
        clusters = [chain.row.cluster for chain in chains]
        for name, has_msa in inputs.items():
            before, after = (score_chains(model, chains, has_msa) for model in models)
            gain = format_gain(before, after, clusters)
            print(f"| {student} | {labels} | {part} | {name} | {gain} |", flush=True)


if __name__ == "__main__":
    app()
