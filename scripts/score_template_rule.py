"""Measure the rule by which templates vote, paired with predicting without them.

    python scripts/score_template_rule.py valid.tsv scop2-valid.tsv --library library

A library of the training chains holds no close relative of a validation chain, while a
user's often does. So each chain is also searched against a small library of the chosen
chains and their families: once without its own entry, and once with it. For each scheme
and similarity class, the table gives each scale's gain in the calibration objective.
"""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import typer

from respre_domain import build_library
from respre_domain.calibration import chains
from respre_domain.calibration.examples import CalibrationExample, ExampleBuilder
from respre_domain.calibration.objective import (
    compute_chain_weights,
    make_evaluator,
    score_metrics,
)
from respre_domain.core.domains import Domains
from respre_domain.core.options import DEFAULT_ESM, EsmSize, Method, Options, Scheme
from respre_domain.evaluation.bootstrap import (
    bootstrap_estimates,
    make_difference_scorer,
)
from respre_domain.evaluation.metrics import ChainMetrics
from respre_domain.features.thread_pool import map_in_thread_pool
from respre_domain.formats.manifest import ManifestRow, format_manifest
from respre_domain.homology.hits import Hit
from respre_domain.inference import TargetPredictor
from respre_domain.inference.chain_features import TemplateSearch
from respre_domain.inference.registry import METHODS
from respre_domain.inference.roles import DOMAIN
from respre_domain.methods import template_votes
from respre_domain.methods.consensus import SEQUENCE_CASE
from respre_domain.methods.evidence import Templates
from respre_domain.methods.template_votes import (
    TEMPLATE_WEIGHTS,
    TemplateSimilarity,
    TemplateWeights,
    classify_template_similarity,
    get_vote_scales,
)

SCALES = (0.1, 0.25, 0.5, 1.0)
#: The rows of each chain's family that join the small library.
MAX_RELATIVES = 3

ExampleGroups = dict[TemplateSimilarity, list[CalibrationExample]]


def search_close_templates(
    rows: Sequence[ManifestRow],
    all_rows: Sequence[ManifestRow],
    predictor: TargetPredictor,
) -> list[list[Hit]]:
    """Return the hits of `rows` among themselves and their relatives in `all_rows`."""
    families: dict[str, dict[str, ManifestRow]] = defaultdict(dict)
    for row in all_rows:
        families[row.cluster].setdefault(row.id, row)
    templates = {
        relative.id: relative
        for row in rows
        for relative in list(families[row.cluster].values())[:MAX_RELATIVES]
    } | {row.id: row for row in rows}
    with tempfile.TemporaryDirectory() as name:
        directory, manifest = Path(name), Path(name, "templates.tsv")
        manifest.write_text(format_manifest(templates.values()), encoding="utf-8")
        build_library(manifest, directory, device=predictor.options.device)
        search = TemplateSearch(directory, predictor.options, predictor.device)
        sequences = [row.sequence for row in rows]
        return [search(sequences[0]), *map_in_thread_pool(search, sequences[1:])]


def group_examples(
    examples: Sequence[CalibrationExample], close_hits: Sequence[list[Hit]]
) -> ExampleGroups:
    """Add `close_hits` to `examples`, with and without the chain's own entry.

    Each chain is in a similarity class at most once, and only with a confident hit.
    """
    groups: ExampleGroups = {similarity: [] for similarity in TemplateSimilarity}
    for example, close in zip(examples, close_hits, strict=True):
        chain, length = example.method_input, example.truth.length
        remote = chain.templates.hits if chain.templates else []
        relatives = [h for h in close if h.template.sequence != chain.target.sequence]
        variants = [remote, remote + relatives, remote + close]
        by_class = {classify_template_similarity(h, length): h for h in variants}
        for similarity, hits in by_class.items():
            if any(hit.confident for hit in hits):
                templates = Templates(hits, np.zeros(length))
                method_input = chain._replace(templates=templates)
                groups[similarity].append(example._replace(method_input=method_input))
    return groups


def predict_with_rule(
    examples: Sequence[CalibrationExample],
    settings: Any,
    rule: tuple[TemplateWeights, float],
    indices: Sequence[int],
) -> list[Domains]:
    """Run `consensus` on the `examples` at `indices`, with this `rule`."""
    weights, scale = rule
    scales = dict.fromkeys(Scheme, dict.fromkeys(TemplateSimilarity, scale))
    inputs = [examples[index].method_input for index in indices]
    with patch.multiple(template_votes, TEMPLATE_WEIGHTS=weights, VOTE_SCALES=scales):
        results = METHODS[Method.CONSENSUS].predict_all(inputs, settings)
    return [result.domains for result in results]


def format_gain(
    examples: Sequence[CalibrationExample], metrics: ChainMetrics, base: ChainMetrics
) -> str:
    """Return the objective of `metrics` minus that of `base`, with its 95% interval."""
    weights = compute_chain_weights(examples)

    def score(chain_metrics: ChainMetrics, counts: np.ndarray) -> dict[str, float]:
        return {"gain": score_metrics(chain_metrics, weights * counts)}

    scorer = make_difference_scorer(partial(score, metrics), partial(score, base))
    ((_, gain, low, high),) = bootstrap_estimates(scorer, np.ones(len(weights), bool))
    return f"{gain:+.3f} ({low:+.3f} to {high:+.3f})"


def print_rows(scheme: Scheme, groups: ExampleGroups, settings: Any) -> None:
    """Print each class's gain at every scale, with the shipped scale in bold."""
    for similarity, examples in groups.items():
        if not examples:
            continue
        truths = [example.truth for example in examples]
        evaluate = make_evaluator(
            truths, partial(predict_with_rule, examples, settings)
        )
        esm_size = examples[0].method_input.esm_size
        cells = [scheme, similarity, str(len(examples))]
        for scale in SCALES:
            metrics = evaluate((TEMPLATE_WEIGHTS, scale))
            gain = format_gain(examples, metrics, evaluate((TEMPLATE_WEIGHTS, 0)))
            is_shipped = scale == get_vote_scales(scheme, esm_size)[similarity]
            cells.append(f"**{gain}**" if is_shipped else gain)
        print("|", " | ".join(cells), "|", flush=True)


def main(
    manifests: Annotated[list[Path], typer.Argument(help="Validation chains.")],
    library: Annotated[
        Path | None, typer.Option(help="A library of the training chains.")
    ] = None,
    esm: EsmSize = DEFAULT_ESM,
    limit: Annotated[int, typer.Option(help="Chains for each scheme.")] = 400,
    device: str = "auto",
) -> None:
    """Print the templates' gain for each scheme, similarity class and scale."""
    all_rows = chains.read_labelled_rows(manifests)
    options = Options(esm=esm, library=library, device=device)
    print("| scheme | best hit | chains |", " | ".join(map(str, SCALES)), "|")
    print("| --- " * (3 + len(SCALES)) + "|")
    for scheme in Scheme:
        predictor = TargetPredictor(replace(options, scheme=scheme))
        rows = chains.select_rows(all_rows, scheme, limit)
        examples = ExampleBuilder(predictor).build_examples(
            rows, Method.CONSENSUS, scheme, search=library is not None
        )
        close_hits = search_close_templates(rows, all_rows, predictor)
        entry = predictor.models.get_entry(Method.CONSENSUS, SEQUENCE_CASE, (DOMAIN,))
        print_rows(scheme, group_examples(examples, close_hits), entry.settings)


if __name__ == "__main__":
    typer.run(main)
