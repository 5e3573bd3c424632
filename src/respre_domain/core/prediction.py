"""The result of predicting one chain: its domains and the evidence behind them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float32

from respre_domain.core.domains import Domains, Segment
from respre_domain.core.options import Scheme
from respre_domain.core.same_domain import SameDomainMap
from respre_domain.core.tags import Tag
from respre_domain.core.target import Target
from respre_domain.core.tracks import TRACKS

#: The flag of a prediction that has no confidence.
UNCALIBRATED = "uncalibrated"


@dataclass(frozen=True)
class Split:
    """One step of the recursive splitting: a set of segments divided in two.

    A later split divides `first` or `second` of an earlier one, so they form a tree.
    """

    first: tuple[Segment, ...]
    second: tuple[Segment, ...]
    #: True for one cut (FUscore 2c), and False for two (FUscore 2d).
    continuous: bool
    #: The FUscore, or the mean same-domain probability across the cut. Lower is better.
    score: float


@dataclass(frozen=True)
class TemplateSupport:
    """A template that supports a prediction."""

    id: str
    threader: str
    #: The fraction of aligned residues that are identical.
    identity: float
    #: The fraction of the query that is aligned.
    coverage: float


@dataclass(frozen=True, eq=False, repr=False)
class ChainResult:
    """The domains of one target. The public `Prediction` is its subclass.

    Attributes
    ----------
    target : Target
        The chain, with its `id` and `sequence`.
    domains : Domains
        The domains, as indices into the sequence.
    confidence : float
        The probability that the number of domains is right and the NDO at least 0.8.
        NaN if no calibration was fitted for the networks and options in use.
    method : str
        The method that was used.
    time_sec : float
        The time spent on this chain, including its fraction of a batch's time.
    neff : float or None
        The effective number of sequences in the alignment, if there was one.
    contacts : ndarray of shape (length, length), or None
        Cβ contact probabilities, if the method used them or they were requested.
    scores : mapping of str to ndarray of shape (length,)
        Those that the method computes of `boundary`, `in_domain`, `signal_peptide`,
        `membrane`, `disorder`, `helix`, `strand`, `conservation` and `boundary_call`.
    splits : tuple of Split
        The steps of the recursive splitting, in order.
    templates : tuple of TemplateSupport
        The templates that support the prediction.
    flags : tuple of str
        The warnings of the `flags` column, such as `shallow_alignment`.
    scheme : str
        The definition of a domain that was followed: `cath` or `scop`.
    model : str
        A digest of the networks, ESM-2 weights and calibration that were used.
    fuscore_settings : mapping
        The fields of the `FUscoreSettings` used. Empty if FUscore was not used.
    domain_confidences : tuple of float
        For each domain, the probability that it matches a true one at an intersection
        over union of 0.75. Empty if no such calibration was fitted.
    boundary_intervals : mapping of int to (int, int)
        For each `start` and `stop` of a domain's segment, the bounds of the interval
        that holds the true value 80% of the time. Empty if none was fitted.
    same_domain : SameDomainMap or None
        The map that `esm`, `consensus` or `structure` decoded, downsampled.
    domain_families : tuple of tuple of str
        For each domain, the names of the families that match it, which may be none.
        Empty if no library of families was searched.
    tags : tuple of Tag
        The affinity tags, protease sites and linkers, which are in no domain.
    device, arithmetic : str
        Where the networks ran, and in which number formats: `cpu`, `int8+bfloat16`.
    """

    target: Target
    domains: Domains
    confidence: float
    method: str
    time_sec: float = 0.0
    neff: float | None = None
    contacts: Float32[np.ndarray, "length length"] | None = None
    scores: Mapping[str, Float32[np.ndarray, " length"]] = field(default_factory=dict)
    splits: tuple[Split, ...] = ()
    templates: tuple[TemplateSupport, ...] = ()
    flags: tuple[str, ...] = ()
    scheme: str = Scheme.SCOP.value
    model: str = ""
    fuscore_settings: Mapping[str, Any] = field(default_factory=dict)
    domain_confidences: tuple[float, ...] = ()
    boundary_intervals: Mapping[int, tuple[int, int]] = field(default_factory=dict)
    same_domain: SameDomainMap | None = None
    domain_families: tuple[tuple[str, ...], ...] = ()
    tags: tuple[Tag, ...] = ()
    device: str = ""
    arithmetic: str = ""

    @cached_property
    def chopping(self) -> str:
        """The domains as text, in the author's residue numbers for a structure."""
        structure = self.target.structure
        return self.domains.chopping(structure.numbering if structure else None)

    @property
    def calibrated(self) -> bool:
        """Whether there is a confidence."""
        return not math.isnan(self.confidence)

    @property
    def boundary_probability(self) -> Float32[np.ndarray, " length"] | None:
        """For each residue, the probability that a domain boundary lies there."""
        return self.scores.get("boundary")

    @property
    def not_predicted(self) -> tuple[str, ...]:
        """The region types that the method does not search for."""
        structure = self.target.structure
        has_plddt = structure is not None and structure.plddt is not None
        predicted = {*self.scores, *["disorder"] * has_plddt}
        return tuple(track for track in TRACKS if track not in predicted)

    def record(self) -> dict[str, Any]:
        """Return the chain's row of `domains.tsv`, for a DataFrame.

        Returns
        -------
        dict
            By column. Numbers are not rounded, and an unknown number is NaN.
        """
        return {
            "chain_id": self.target.id,
            "sequence_md5": self.target.sequence_md5,
            "nres": self.domains.length,
            "ndom": len(self.domains),
            "chopping": self.chopping,
            "confidence": self.confidence,
            "time_sec": self.time_sec,
            "method": self.method,
            "neff": math.nan if self.neff is None else self.neff,
            "templates": ",".join(template.id for template in self.templates),
            "flags": ",".join(self.flags),
            "scheme": self.scheme,
            "not_predicted": ",".join(self.not_predicted),
            "source": self.target.source,
        }
