"""DomHR: a linear-chain CRF on domain/hinge/boundary profiles and shape strings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from respre_domain.core.domains import UNASSIGNED, Domains
from respre_domain.core.target import Target
from respre_domain.features.geometry import SHAPE_CENTRES
from respre_domain.homology.hits import Hit, select_supporting_templates
from respre_domain.methods.result import MethodResult
from respre_domain.methods.spec import MethodSpec
from respre_domain.methods.threadom import compute_template_features

#: A residue's three states, and their CRF labels.
DOMAIN, HINGE, BOUNDARY = range(3)
STATES = "DHB"
#: The paper's R: a hinge extends this many residues to each side of a segment's end.
HINGE_RADIUS = 10

#: The paper's S: the number of hits in a residue's profile.
_TOP_HITS = 10
#: Local alignments are extended by this many residues, to cover their domains' ends.
_EXTENSION = 25
#: The paper's window is ±4 residues. The wider offsets span both sides of a hinge.
_OFFSETS = (*range(-4, 5), -16, -8, 8, 16)
#: The number of bins of the distance and length features.
_BIN_COUNT = 12
_CRF_PARAMETERS = {"c2": 5.0, "max_iterations": 150}

#: One residue's features by name, as CRFsuite takes them.
CrfItem = dict[str, float]


class DomHRInput(NamedTuple):
    """A chain, its template hits, and the CRF's marginal probabilities."""

    target: Target
    hits: list[Hit]
    #: Each residue's probability of each of `STATES`.
    hinge_probabilities: Float[np.ndarray, "length 3"]


@dataclass(frozen=True)
class DomHRSettings:
    """The thresholds. The first two are the paper's, which predicts no chopping."""

    #: A residue labelled hinge is a boundary above this hinge probability.
    hinge_threshold: float = 0.4
    #: A residue labelled domain is a boundary under this domain probability.
    domain_threshold: float = 0.75
    #: The minimum height of a peak of 1 − P(domain) that becomes a cut.
    cut_threshold: float = 0.3
    #: Its minimum distance from a terminus and from a higher peak, in residues.
    spacing: float = 40
    #: The window of the moving average that precedes peak detection.
    smoothing: float = 15


def compute_hinge_states(domains: Domains) -> Int[np.ndarray, " length"]:
    """Label residues `HINGE` near a segment's end, else `DOMAIN` or `BOUNDARY`.

    Parameters
    ----------
    domains : Domains
        A chain's domains. `BOUNDARY` marks the residues outside them.
    """
    states = np.where(domains.labels() == UNASSIGNED, BOUNDARY, DOMAIN)
    for segment in chain.from_iterable(domains.segments):
        for end in segment:
            states[max(end - HINGE_RADIUS, 0) : end + HINGE_RADIUS] = HINGE
    return states


def compute_state_profiles(
    hits: Sequence[Hit], length: int
) -> Float[np.ndarray, "length 2 3"]:
    """Return equation 1's state frequencies, over confident and over other hits.

    Parameters
    ----------
    hits : sequence of Hit
        The query's hits, the most significant first.
    length : int
        The query's length.
    """
    counts = np.zeros((length, 2, len(STATES)))
    for hit in hits:
        query, template = hit.extend_pairs(length, _EXTENSION).T
        profile_index = int(not hit.confident)
        is_below_limit = counts[query, profile_index].sum(-1) < _TOP_HITS
        states = compute_hinge_states(hit.template.domains)[template[is_below_limit]]
        counts[query[is_below_limit], profile_index, states] += 1
    # The pseudocount gives a single hit less weight than ten.
    return counts / (counts.sum(-1, keepdims=True) + 1)


def build_crf_items(
    hits: Sequence[Hit], shapes: Int[np.ndarray, " length"]
) -> list[CrfItem]:
    """Return each residue's CRF features: position, and nearby profiles and shapes.

    Parameters
    ----------
    hits : sequence of Hit
        The query's hits, the most significant first.
    shapes : ndarray
        Each residue's predicted shape-string class.
    """
    length = len(shapes)
    names = [
        f"{confidence}{state}" for confidence in ("sure", "weak") for state in STATES
    ]
    nonzero = [
        {name: value for name, value in zip(names, row, strict=True) if value}
        for row in compute_state_profiles(hits, length).reshape(length, -1).tolist()
    ]
    shape_string = "".join(np.array(list(SHAPE_CENTRES))[shapes])
    items = []
    for index in range(length):
        end_distance = min(index, length - 1 - index)
        end_bin = (
            end_distance
            if end_distance < _BIN_COUNT
            else _BIN_COUNT + min(end_distance // 10, _BIN_COUNT)
        )
        item = {
            f"end={end_bin}": 1.0,
            f"length={min(length // 50, _BIN_COUNT)}": 1.0,
            f"shapes={shape_string[max(index - 1, 0) : index + 2]}": 1.0,
        }
        for offset in _OFFSETS:
            if 0 <= index + offset < length:
                for name, value in nonzero[index + offset].items():
                    item[f"{name}{offset:+}"] = value
                item[f"shape{offset:+}={shape_string[index + offset]}"] = 1.0
        items.append(item)
    return items


class HingeTagger:
    """A trained CRF.

    Parameters
    ----------
    path : Path
        A CRFsuite model from `train_tagger`.
    """

    def __init__(self, path: Path) -> None:
        import pycrfsuite

        self._tagger = pycrfsuite.Tagger()
        self._tagger.open(str(path))

    def __call__(
        self, hits: Sequence[Hit], shapes: Int[np.ndarray, " length"]
    ) -> Float[np.ndarray, "length 3"]:
        """Return each residue's probability of each of `STATES`.

        Parameters
        ----------
        hits : sequence of Hit
            The query's hits, the most significant first.
        shapes : ndarray
            Each residue's predicted shape-string class.
        """
        self._tagger.set(build_crf_items(hits, shapes))
        probabilities = np.zeros((len(shapes), len(STATES)))
        # The CRF has only the labels that occurred in its training data.
        for state in self._tagger.labels():
            marginals = [
                self._tagger.marginal(state, index) for index in range(len(shapes))
            ]
            probabilities[:, STATES.index(state)] = marginals
        return probabilities


def train_tagger(examples: Iterable[tuple[list[CrfItem], Domains]], path: Path) -> None:
    """Train a CRF.

    Parameters
    ----------
    examples : iterable of (list, Domains)
        Each chain's output of `build_crf_items`, and its true domains.
    path : Path
        Where the model is written.
    """
    import pycrfsuite

    trainer = pycrfsuite.Trainer("lbfgs", _CRF_PARAMETERS, verbose=False)
    for items, domains in examples:
        trainer.append(
            items, [STATES[state] for state in compute_hinge_states(domains)]
        )
    trainer.train(str(path))


def call_boundaries(
    probabilities: Float[np.ndarray, "length 3"], settings: DomHRSettings
) -> Bool[np.ndarray, " length"]:
    """Apply the paper's decision rule for each residue's most probable state.

    Parameters
    ----------
    probabilities : ndarray
        Each residue's probability of each of `STATES`.
    settings : DomHRSettings
        The two decision thresholds.
    """
    if_domain = probabilities[:, DOMAIN] < settings.domain_threshold
    if_hinge = probabilities[:, HINGE] > settings.hinge_threshold
    return np.choose(probabilities.argmax(1), [if_domain, if_hinge, True])


def find_supported_cuts(
    hits: Sequence[Hit], length: int
) -> Bool[np.ndarray, " length"]:
    """Mark the residues within `HINGE_RADIUS` of a hinge of a confident hit.

    Elsewhere the CRF depends mostly on the chain's length, and noise in its flat hinge
    probability would be detected as peaks.

    Parameters
    ----------
    hits : sequence of Hit
        The query's hits, the most significant first.
    length : int
        The query's length.
    """
    from scipy.ndimage import maximum_filter1d

    confident = [hit for hit in hits if hit.confident]
    in_hinge = compute_state_profiles(confident, length)[:, 0, HINGE] > 0
    return maximum_filter1d(in_hinge, 2 * HINGE_RADIUS + 1)


def cut_at_peaks(
    probabilities: Float[np.ndarray, "length 3"],
    allowed: Bool[np.ndarray, " length"],
    settings: DomHRSettings,
) -> Domains:
    """Return continuous domains, cut at the peaks of 1 − P(domain).

    Parameters
    ----------
    probabilities : ndarray
        Each residue's probability of each of `STATES`.
    allowed : ndarray
        The residues at which a cut may be placed.
    settings : DomHRSettings
        The parameters of peak detection.
    """
    from scipy.ndimage import uniform_filter1d
    from scipy.signal import find_peaks

    length, spacing = len(probabilities), round(settings.spacing)
    outside = 1 - probabilities[:, DOMAIN]
    smoothed = uniform_filter1d(outside, round(settings.smoothing), mode="nearest")
    min_heights = np.where(allowed, settings.cut_threshold, np.inf)
    inner = slice(spacing, length - spacing)
    peaks, _ = find_peaks(smoothed[inner], height=min_heights[inner], distance=spacing)
    return Domains.from_cuts(length, (peaks + spacing).tolist())


def predict_with_domhr(evidence: DomHRInput, settings: DomHRSettings) -> MethodResult:
    """Call boundary residues from the CRF's probabilities, and cut at their peaks.

    Parameters
    ----------
    evidence : DomHRInput
        The chain, its hits, and the output of a `HingeTagger`.
    settings : DomHRSettings
        The thresholds of the calls and of the cuts.

    Returns
    -------
    MethodResult
        Continuous domains, with the `boundary` and `boundary_call` of each residue.

    Notes
    -----
    The paper only labels residues; the chopping is added here, and cuts only near a
    confident hit's hinge. Non-confident hits form a second profile, and the shape
    string is the domain network's.

    References
    ----------
    Zhang et al. (2013), DomHR. doi:10.1371/journal.pone.0060559
    """
    _, hits, probabilities = evidence
    allowed = find_supported_cuts(hits, len(probabilities))
    domains = cut_at_peaks(probabilities, allowed, settings)
    scores = {
        "boundary": (1 - probabilities[:, DOMAIN]).astype(np.float32),
        "boundary_call": call_boundaries(probabilities, settings).astype(np.float32),
    }
    return MethodResult(
        domains,
        compute_template_features(hits, domains),
        scores,
        templates=select_supporting_templates(hits, domains.length),
    )


METHOD = MethodSpec(predict_with_domhr, DomHRInput, DomHRSettings)
