"""Scores of decoded domains, to compare a fine-tuned network with its initial one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from respre_domain.calibration.examples import (
    CalibrationExample,
    ExampleBuilder,
    predict_examples,
)
from respre_domain.calibration.objective import compute_objective
from respre_domain.core.domains import Domains
from respre_domain.core.options import Method, Options, Scheme
from respre_domain.evaluation.metrics import aggregate_metrics, compute_chain_metrics
from respre_domain.formats.manifest import ManifestRow
from respre_domain.inference import TargetPredictor
from respre_domain.inference.model_selection import ModelSelection
from respre_domain.inference.roles import DOMAIN
from respre_domain.methods.spec import ANY_CASE

_REPORTED_METRICS = ("mcc", "ndo", "dbd", "domain_f1")


class DomainScorer(NamedTuple):
    """Scores domain networks on fixed chains, from their sequences."""

    #: Rows with choppings.
    rows: Sequence[ManifestRow]
    #: Provides the device and the directory of ESM-2.
    options: Options

    def compute_scores(self, network: Path, threshold_model: Path) -> dict[str, float]:
        """Return the domain metrics, and calibration's objective as `merit`.

        Parameters
        ----------
        network : Path
            The domain network that computes the logits.
        threshold_model : Path
            The model whose decoder settings turn the logits into domains.
        """
        predictor = TargetPredictor(replace(self.options, checkpoints=(network,)))
        builder = ExampleBuilder(predictor)
        examples: list[CalibrationExample] = []
        predicted: list[Domains] = []
        for scheme in Scheme:
            rows = [row for row in self.rows if row.scheme == scheme]
            options = replace(
                self.options, checkpoints=(threshold_model,), scheme=scheme
            )
            models = ModelSelection(options, predictor.device)
            settings = models.get_entry(Method.ESM, ANY_CASE, (DOMAIN,)).settings
            scheme_examples = builder.build_examples(rows, Method.ESM, scheme)
            results = predict_examples(Method.ESM, scheme_examples, settings)
            examples += scheme_examples
            predicted += [result.domains for result in results]
        expected = [example.truth for example in examples]
        pooled = aggregate_metrics(compute_chain_metrics(expected, predicted))
        scores = {k: pooled[k] for k in _REPORTED_METRICS if np.isfinite(pooled[k])}
        merit = compute_objective(examples, predicted, np.ones(len(examples)))
        return scores | {"merit": merit}
