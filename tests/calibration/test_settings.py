"""Fitting each method's settings, on synthetic inputs whose best settings are known."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import make_contact_map

from respre_domain import Domains
from respre_domain.calibration import thresholds, weights
from respre_domain.calibration.examples import CalibrationExample, predict_examples
from respre_domain.calibration.objective import OBJECTIVE_TERMS, score_metrics
from respre_domain.core.options import Method, Scheme
from respre_domain.core.target import Target
from respre_domain.evaluation.metrics import compute_chain_metrics
from respre_domain.homology.hits import CUTOFFS, Hit
from respre_domain.homology.library import Template
from respre_domain.methods.consensus import ConsensusInput, ConsensusSettings
from respre_domain.methods.contact_votes import ContactWeights
from respre_domain.methods.decoder import DecoderSettings
from respre_domain.methods.domhr import DomHRInput, DomHRSettings
from respre_domain.methods.esm import EsmInput
from respre_domain.methods.evidence import (
    ContactConditionedMaps,
    ContactMapType,
    Contacts,
)
from respre_domain.methods.fupred import FUpredEvidence
from respre_domain.methods.fuscore import FUscoreSettings
from respre_domain.methods.threadom import (
    SettingsByDifficulty,
    ThreaDomInput,
    ThreaDomSettings,
)
from respre_domain.networks.domain_model import DomainMaps

LENGTH = 160
TARGET = Target("query", "A" * LENGTH)
SINGLE, MULTI, NULL = (
    Domains.parse(text, LENGTH) for text in ("1-160", "1-80,81-160", "NULL")
)
OPPOSITE = {SINGLE: MULTI, MULTI: SINGLE}


def make_examples(make_input, truths=(SINGLE, MULTI)):
    return [
        CalibrationExample(truth, make_input(truth), str(index), "cath")
        for index, truth in enumerate(truths)
    ]


def make_maps(domains, within=3.0, across=-3.0, in_domain=5.0):
    """Return logits of `within` for two cells of one domain, and else `across`."""
    cells = torch.from_numpy(domains.labels()[::4])
    same = torch.where(cells == cells[:, None], within, across)
    boundary, assigned = torch.full((LENGTH, 2), -5.0), torch.full((LENGTH,), in_domain)
    shapes, tracks = torch.zeros(LENGTH, 8), torch.zeros(LENGTH, 0)
    same = same[..., None].repeat(1, 1, 2)
    return DomainMaps(same, boundary, boundary, assigned, shapes, tracks)


def make_hits(domains):
    template = Template("template", "A" * LENGTH, domains, True, "other")
    pairs = np.arange(LENGTH)[:, None].repeat(2, 1)
    return [Hit(template, name, 5 * CUTOFFS[name], pairs, 0.3) for name in CUTOFFS]


def make_consensus_input(maps, contact_domains, map_type):
    contacts = Contacts(make_contact_map(contact_domains.labels()), map_type)
    conditioned = ContactConditionedMaps(contacts, make_maps(contact_domains))
    return ConsensusInput(TARGET, Scheme.CATH, maps, conditioned)


def assert_fit_corrects(fit, method, examples, initial):
    """Assert that only the fitted settings give every true number of domains."""

    def count_domains(settings):
        return [len(r.domains) for r in predict_examples(method, examples, settings)]

    expected = [len(example.truth) for example in examples]
    assert count_domains(initial) != expected
    fitted = fit(method, examples, initial)
    assert count_domains(fitted) == expected
    return fitted


def test_decoder_thresholds_adapt_to_weak_logits():
    examples = make_examples(lambda truth: EsmInput(TARGET, make_maps(truth, across=0)))
    initial = DecoderSettings(cut_cost=0, merge_threshold=0.6, split_threshold=0.45)
    assert_fit_corrects(thresholds.fit_decoder, Method.ESM, examples, initial)


def test_null_choppings_fit_the_in_domain_threshold():
    def make_input(truth):
        return EsmInput(TARGET, make_maps(truth, in_domain=5.0 if truth else -0.5))

    examples = make_examples(make_input, (SINGLE, MULTI, NULL))
    assert_fit_corrects(thresholds.fit_decoder, Method.ESM, examples, DecoderSettings())


@pytest.mark.parametrize(
    "fit", [thresholds.fit_measured_fuscore, thresholds.fit_predicted_fuscore]
)
def test_fuscore_cutoff_rises_above_the_true_splits(fit):
    def make_input(truth):
        contacts = make_contact_map(truth.labels())
        contacts[20:35, 100] = contacts[100, 20:35] = 1
        return FUpredEvidence(TARGET, Contacts(contacts, ContactMapType.MEASURED))

    initial = FUscoreSettings(
        top=None, continuous_cutoff=0.05, discontinuous_cutoff=0.04
    )
    assert_fit_corrects(fit, Method.FUPRED, make_examples(make_input), initial)


def test_predicted_map_objective_favours_discontinuous_chains():
    """Four inexact continuous chains outweigh an inserted domain only by default."""
    inserted, shifted = (
        Domains.parse(text, LENGTH) for text in ("1-60_146-160,61-145", "1-40,41-160")
    )
    truths = [SINGLE, inserted, *[MULTI] * 9]
    finds_insertion = [SINGLE, inserted, *[shifted] * 4, *[MULTI] * 5]
    misses_insertion = [SINGLE, *[MULTI] * 10]
    for terms, expected in (
        (OBJECTIVE_TERMS, misses_insertion),
        (thresholds.PREDICTED_MAP_TERMS, finds_insertion),
    ):
        scores = [
            score_metrics(compute_chain_metrics(truths, predicted), np.ones(11), terms)
            for predicted in (misses_insertion, finds_insertion)
        ]
        assert (misses_insertion, finds_insertion)[np.argmax(scores)] is expected


def test_fuscore_search_extends_its_initial_ranges(monkeypatch):
    def objective(settings):
        cutoffs = settings.continuous_cutoff, settings.discontinuous_cutoff
        exponent_error = abs(settings.length_power - 2) + abs(settings.power - 2)
        return 9 - sum(abs(cutoff - 0.75) for cutoff in cutoffs) - exponent_error

    monkeypatch.setattr(thresholds, "make_objective", lambda *_: objective)
    initial = FUscoreSettings(coil_shift=10, power=2)
    assert thresholds.fit_predicted_fuscore(Method.FUPRED, [], initial) == replace(
        initial, continuous_cutoff=0.75, discontinuous_cutoff=0.75, length_power=2
    )


def test_predicted_map_fit_uses_the_separation_of_contact_files(monkeypatch):
    def objective(settings):
        return 9 - settings.separation - settings.power

    monkeypatch.setattr(thresholds, "make_objective", lambda *_: objective)
    initial = FUscoreSettings(coil_shift=10, power=2, separation=3)
    fitted = thresholds.fit_predicted_fuscore(Method.FUPRED, [], initial)
    assert (fitted.separation, fitted.power) == (6, 1.5)


def test_threadom_fit_changes_only_difficulties_with_chains():
    examples = make_examples(lambda truth: ThreaDomInput(TARGET, make_hits(truth)))
    initial = SettingsByDifficulty(easy=ThreaDomSettings(good_weight=0.5, cutoff=0.45))
    fit = thresholds.fit_threadom
    fitted = assert_fit_corrects(fit, Method.THREADOM, examples, initial)
    assert replace(fitted.hard, snap=0) == initial.hard
    assert thresholds.suggest_embedding_cutoff(examples) == {"embedding_cutoff": 80}


def test_domhr_cut_threshold_falls_under_a_weak_hinge():
    def make_input(truth):
        hinge = np.zeros(LENGTH)
        hinge[70:90] = 0.25 * (len(truth) > 1)
        probabilities = np.stack([1 - hinge, hinge, 0 * hinge], 1)
        return DomHRInput(TARGET, make_hits(MULTI), probabilities)

    examples = make_examples(make_input)
    assert_fit_corrects(thresholds.fit_domhr, Method.DOMHR, examples, DomHRSettings())


@pytest.mark.parametrize("contacts_are_correct", [True, False])
def test_measured_contacts_gain_weight_only_if_correct(
    contacts_are_correct, monkeypatch
):
    monkeypatch.setattr(weights, "MIN_STEPS", 6)
    monkeypatch.setattr(weights, "BATCH_SIZE", 8)

    def make_input(truth):
        domains = truth if contacts_are_correct else OPPOSITE[truth]
        maps = make_maps(truth, 0.0, 0.0)
        return make_consensus_input(maps, domains, ContactMapType.MEASURED)

    initial, examples = ConsensusSettings(), make_examples(make_input)
    fitted = weights.fit_measured_weights(Method.CONSENSUS, examples, initial)
    has_gained = fitted.contacts.informed > initial.contacts.informed
    assert has_gained == contacts_are_correct


@pytest.mark.parametrize("contacts_are_correct", [True, False])
def test_predicted_contacts_vote_only_if_correct(contacts_are_correct):
    def make_input(truth):
        domains = truth if contacts_are_correct else OPPOSITE[truth]
        maps = make_maps(OPPOSITE[domains], 1.0, -1.0)
        return make_consensus_input(maps, domains, ContactMapType.PREDICTED)

    contacts = ContactWeights(0, 0, 0, 0) if contacts_are_correct else ContactWeights()
    fitted = assert_fit_corrects(
        weights.fit_predicted_weights,
        Method.CONSENSUS,
        make_examples(make_input, (SINGLE, MULTI) * 3),
        ConsensusSettings(contacts=contacts),
    )
    assert fitted.contacts.has_votes == contacts_are_correct
