"""`MethodResult`: a method's output, from which the predictor builds a `Prediction`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float32

from respre_domain.core.domains import Domains
from respre_domain.core.prediction import Split, TemplateSupport
from respre_domain.core.same_domain import SameDomainMap
from respre_domain.methods.confidence_features import (
    DecoderProbabilities,
    compute_boundary_features,
    compute_domain_features,
)
from respre_domain.methods.fuscore import FUscoreSettings


@dataclass(frozen=True, eq=False)
class MethodResult:
    """A chain's domains and supporting scores. `Prediction` documents shared fields."""

    domains: Domains
    #: The inputs of the logistic regression for the chain's confidence, by name.
    features: Mapping[str, float]
    scores: Mapping[str, Float32[np.ndarray, " length"]] = field(default_factory=dict)
    splits: tuple[Split, ...] = ()
    templates: tuple[TemplateSupport, ...] = ()
    #: The settings of FUscore, if the method used it.
    fuscore: FUscoreSettings | None = None
    #: The decoder's input, if the method decodes a network's logits.
    probabilities: DecoderProbabilities | None = None
    #: Features of the whole input, which each domain's confidence reads too.
    input_features: Mapping[str, float] = field(default_factory=dict)

    @property
    def same_domain(self) -> SameDomainMap | None:
        """The probability that two cells are both in a domain, and in the same one."""
        if self.probabilities is None:
            return None
        return self.probabilities.to_same_domain_map()

    def get_domain_features(self) -> list[dict[str, float]]:
        """Return each domain's regression features; none without `probabilities`."""
        if self.probabilities is None:
            return []
        by_domain = compute_domain_features(self.domains, self.probabilities)
        return [{**features, **self.input_features} for features in by_domain]

    def get_boundary_features(self) -> dict[int, dict[str, float]]:
        """Return regression features by boundary; none without `probabilities`."""
        if self.probabilities is None:
            return {}
        return compute_boundary_features(self.domains, self.probabilities)


def get_domain_count_features(domain_count: int) -> dict[str, float]:
    """Return the confidence features that depend only on the number of domains.

    Parameters
    ----------
    domain_count : int
        The number of predicted domains, which may be 0.

    Returns
    -------
    dict of str to float
        `multi_domain` and `log_domains`.
    """
    return {
        "multi_domain": float(domain_count > 1),
        "log_domains": math.log(max(domain_count, 1)),
    }
