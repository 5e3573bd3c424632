"""Fitting the weights of the `consensus` method."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from respre_domain.calibration.examples import CalibrationExample
from respre_domain.calibration.objective import (
    compute_chain_weights,
    make_evaluator,
    make_objective,
)
from respre_domain.calibration.search import (
    Grid,
    OpenRange,
    SearchSpace,
    make_range,
    run_best_search,
    run_coordinate_ascent,
)
from respre_domain.calibration.structure import fit_structure
from respre_domain.core.domains import Domains
from respre_domain.core.options import Method
from respre_domain.methods.consensus import ConsensusSettings, SequenceWeights
from respre_domain.methods.contact_votes import (
    ContactVotes,
    ContactWeights,
    add_contact_logits,
    compute_contact_votes,
)
from respre_domain.methods.decoder import DecoderLogits
from respre_domain.methods.esm import (
    blend_scheme_logits,
    compute_near_logits,
    decode_domain_maps,
)
from respre_domain.networks.losses import (
    DomainLabels,
    SchemeLogits,
    compute_domain_losses,
)

CONTACT_GRID: Grid = {
    "informed": [0, 0.25, 0.5, 0.75, 1],
    "joined": OpenRange([0, 0.5, 1, 2]),
    "apart": OpenRange([0, 0.5, 1, 2]),
    "cut": OpenRange([0, 1, 2, 3]),
}
_ZERO_WEIGHTS = ContactWeights(informed=0, joined=0, apart=0, cut=0)
#: From the simplest: no vote, a vote on the positions of cuts, and every vote.
_CONTACT_SPACES = (
    SearchSpace(_ZERO_WEIGHTS, {}),
    SearchSpace(_ZERO_WEIGHTS, {"cut": CONTACT_GRID["cut"]}),
    SearchSpace(ContactWeights(), CONTACT_GRID),
)

SEQUENCE_GRID: Grid = dict.fromkeys(
    ("same", "boundary", "in_domain"), make_range(0, 1, 0.125)
)

BATCH_SIZE, LEARNING_RATE = 32, 0.04
#: Adam runs for this many epochs, or this many steps if that is more.
EPOCHS, MIN_STEPS = 4, 150


def fit_sequence_weights(
    method: Method, examples: Sequence[CalibrationExample], initial: ConsensusSettings
) -> ConsensusSettings:
    """Fit the mean of the two networks: its weights, then the decoder and pLDDT.

    Parameters
    ----------
    method : Method
        The method that is run with each candidate.
    examples : sequence of CalibrationExample
        Chains with a `ConsensusInput` that has `geometry_logits`.
    initial : ConsensusSettings
        The settings to start from. The weights start from the plain mean.

    Returns
    -------
    ConsensusSettings
        `initial` with new `sequence`, `decoder` and `plddt_weight`.
    """
    objective = make_objective(method, examples)
    weights = run_coordinate_ascent(
        SequenceWeights(),
        SEQUENCE_GRID,
        lambda candidate: objective(replace(initial, sequence=candidate)),
    )
    settings: Any = replace(initial, sequence=weights)
    fitted: Any = fit_structure(method, examples, settings)
    return fitted


def fit_measured_weights(
    method: Method, examples: Sequence[CalibrationExample], initial: ConsensusSettings
) -> ConsensusSettings:
    """Fit the weights of a structure's contacts by gradient descent.

    Parameters
    ----------
    method : Method
        Unused; every `CalibrationStep.fit_settings` takes it.
    examples : sequence of CalibrationExample
        Chains with a `ConsensusInput` that has contacts.
    initial : ConsensusSettings
        The settings to start from.

    Returns
    -------
    ConsensusSettings
        `initial` with new `contacts`.
    """
    votes, scop_weight = _compute_votes(examples, initial), initial.decoder.scop_share
    weights = fit_ensemble_weights(
        initial.contacts, add_contact_logits, examples, votes, scop_weight
    )
    return replace(initial, contacts=weights)


def fit_predicted_weights(
    method: Method, examples: Sequence[CalibrationExample], initial: ConsensusSettings
) -> ConsensusSettings:
    """Fit the weights of predicted contacts, which stay 0 without a held-out gain.

    They add so little that maximum likelihood would use them as an offset on all
    logits, away from the decoder's thresholds.

    Parameters
    ----------
    method, examples, initial
        As for `fit_measured_weights`.

    Returns
    -------
    ConsensusSettings
        `initial` with new `contacts`.
    """
    votes, decoder = _compute_votes(examples, initial), initial.decoder

    def predict_chain(weights: ContactWeights, index: int) -> Domains:
        chain = examples[index].method_input
        logits = blend_scheme_logits(chain.maps, decoder.scop_share)
        logits = add_contact_logits(logits, votes[index], weights)
        return decode_domain_maps(logits, chain.target, chain.maps, decoder).domains

    evaluate = make_evaluator(
        [example.truth for example in examples],
        lambda weights, indices: [predict_chain(weights, index) for index in indices],
    )
    weights = run_best_search(_CONTACT_SPACES, examples, evaluate)
    return replace(initial, contacts=weights)


def _compute_votes(
    examples: Sequence[CalibrationExample], settings: ConsensusSettings
) -> list[ContactVotes]:
    chains = [(e.method_input.target, e.method_input.conditioned) for e in examples]
    return compute_contact_votes(chains, settings.fuscore, settings.decoder.scop_share)


def fit_ensemble_weights[Weights](
    initial: Weights,
    combine: Callable[[DecoderLogits, Any, Weights], DecoderLogits],
    examples: Sequence[CalibrationExample],
    votes: Sequence[Any],
    scop_weight: float,
) -> Weights:
    """Minimise the domain network's training loss over the weights of some votes.

    Parameters
    ----------
    initial : frozen dataclass of float
        The weights to start from.
    combine : callable
        Adds one chain's votes to its logits. It must be differentiable in the weights.
    examples : sequence of CalibrationExample
        Chains whose `method_input` has `maps`.
    votes : sequence
        Each chain's votes, as `combine` takes them.
    scop_weight : float
        The weight of the network's SCOP head against its CATH head.

    Returns
    -------
    frozen dataclass of float
        The fitted weights. The result is deterministic.
    """
    template: Any = initial
    parameters = {
        name: torch.tensor(float(value), requires_grad=True)
        for name, value in asdict(template).items()
    }
    weights = replace(template, **parameters)
    labels = [DomainLabels.from_domains(example.truth) for example in examples]

    def compute_loss(index: int) -> Tensor:
        maps = examples[index].method_input.maps
        logits = combine(blend_scheme_logits(maps, scop_weight), votes[index], weights)
        near = compute_near_logits(logits, maps, scop_weight)
        heads = SchemeLogits(logits.same, logits.boundary, near, logits.in_domain)
        return compute_domain_losses(heads, labels[index]).total

    chain_weights = compute_chain_weights(examples)
    probabilities = chain_weights / chain_weights.sum()
    rng = np.random.default_rng(0)
    optimizer = torch.optim.Adam(parameters.values())
    step_count = max(MIN_STEPS, EPOCHS * len(examples) // BATCH_SIZE)
    for step in range(step_count):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / step_count)
        optimizer.zero_grad()
        for index in rng.choice(len(examples), BATCH_SIZE, p=probabilities):
            compute_loss(int(index)).backward()
        optimizer.step()
    fitted = {name: round(value.item(), 4) for name, value in parameters.items()}
    return replace(template, **fitted)
