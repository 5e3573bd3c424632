"""The `consensus` method and the template rule, on synthetic logits and hits."""

import numpy as np
import pytest
import torch
from helpers import TRAINING_EXAMPLES, make_contact_map

from respre_domain import Domains, predict
from respre_domain.core.options import EsmSize, Method, Options, Preset, Scheme
from respre_domain.core.target import Target
from respre_domain.core.tracks import SIGNAL_PEPTIDE, TRACKS
from respre_domain.evaluation.metrics import compute_ndo
from respre_domain.homology.hits import CUTOFFS, Hit
from respre_domain.homology.library import Template
from respre_domain.inference import TargetPredictor
from respre_domain.inference.chain_prediction import predict_chains
from respre_domain.inference.metadata import CalibrationKey
from respre_domain.inference.model_selection import CalibrationTable
from respre_domain.inference.shipped_models import read_shipped_calibration
from respre_domain.methods.consensus import (
    STRUCTURE_CASES,
    ConsensusInput,
    ConsensusSettings,
    SequenceWeights,
    predict_consensus,
)
from respre_domain.methods.evidence import ContactConditionedMaps
from respre_domain.methods.template_votes import (
    TemplateSimilarity,
    classify_template_similarity,
)
from respre_domain.networks.domain_model import DomainMaps
from respre_domain.networks.structure_model import StructureLogits


def make_hits(chopping, length, identity, significance=10):
    """Return a full-length hit from each threader."""
    domains = Domains.parse(chopping, length)
    template = Template("template", "A" * length, domains, True, "cluster")
    pairs = np.arange(length)[:, None].repeat(2, 1)
    return [
        Hit(template, threader, significance * cutoff, pairs, identity)
        for threader, cutoff in CUTOFFS.items()
    ]


def predict_with(length, hits, contacts=None, same_logit=2.0, **options):
    """Predict with these hits, and logits that by default favour one domain."""
    options = {"method": Method.CONSENSUS, "esm": EsmSize.SMALL} | options
    predictor = TargetPredictor(Options(device="cpu", **options))
    chain = predictor.prepare_chain(Target("query", "A" * length, contacts=contacts))
    cell_count = -(-length // 4)
    same = torch.full((cell_count, cell_count, 2), same_logit)
    boundary, shapes = torch.full((length, 2), -5.0), torch.zeros(length, 8)
    in_domain = torch.full((length,), 5.0)
    chain.maps = DomainMaps(same, boundary, boundary, in_domain, shapes, shapes[:, :0])
    chain.hits = hits
    if contacts is not None:
        chain.conditioned = ContactConditionedMaps(chain.contacts, chain.maps)
    return predict_chains([chain], digest="")[0]


@pytest.mark.parametrize("scheme", Scheme)
def test_same_chain_template_overrides_the_network(scheme):
    chopping = "1-81_203-300,82-202"
    hits = make_hits(chopping, 300, identity=0.95)
    assert predict_with(300, [], scheme=scheme).chopping == "1-300"
    prediction = predict_with(300, hits, scheme=scheme)
    assert compute_ndo(Domains.parse(chopping, 300), prediction.domains) > 0.95
    # Under `scop`, the decoder's thresholds may move a cut by a residue or two.
    assert prediction.chopping == chopping or scheme is Scheme.SCOP
    assert prediction.calibrated


@pytest.mark.parametrize(
    ("scheme", "esm", "expected"),
    [("cath", "150M", True), ("scop", "150M", False), ("scop", "8M", True)],
)
def test_remote_templates_vote_under_cath_or_with_8m(scheme, esm, expected):
    hits = make_hits("1-120,121-300", 300, identity=0.2)
    options = {"scheme": Scheme(scheme), "esm": EsmSize(esm)}
    without, with_hits = (predict_with(300, h, **options) for h in ([], hits))
    assert (with_hits.confidence != without.confidence) == expected


@pytest.mark.parametrize("scheme", Scheme)
@pytest.mark.parametrize("with_contacts", [False, True])
def test_hits_under_the_cutoff_do_not_vote(with_contacts, scheme):
    contacts = make_contact_map(np.zeros(300)).numpy() if with_contacts else None
    hits = make_hits("1-120,121-300", 300, identity=0.95, significance=0.99) * 9
    expected, actual = (
        predict_with(300, h, contacts, same_logit=0.0, scheme=scheme)
        for h in ([], hits)
    )
    assert (actual.domains, actual.confidence) == (
        expected.domains,
        expected.confidence,
    )
    assert np.array_equal(actual.boundary_probability, expected.boundary_probability)
    assert "conservation" in actual.scores


def test_consensus_of_a_bare_sequence_equals_esm():
    expected, actual = predict_with(200, [], method=Method.ESM), predict_with(200, [])
    assert (actual.domains, actual.confidence) == (
        expected.domains,
        expected.confidence,
    )
    assert actual.templates == ()


@pytest.mark.parametrize("chopping", ["1-200", "1-100,101-200", "1-48_141-200,49-140"])
def test_measured_contacts_decide_where_the_logits_are_zero(chopping):
    truth = Domains.parse(chopping, 200)
    contacts = make_contact_map(truth.labels()).numpy()
    prediction = predict_with(200, [], contacts, same_logit=0.0)
    assert compute_ndo(truth, prediction.domains) > 0.95


@pytest.mark.parametrize(
    ("identity", "length", "expected"),
    [
        (0.2, 160, TemplateSimilarity.REMOTE),
        (0.6, 160, TemplateSimilarity.CLOSE),
        (0.95, 160, TemplateSimilarity.SAME_CHAIN),
        (1.0, 320, TemplateSimilarity.CLOSE),
    ],
)
def test_same_chain_requires_identity_over_the_whole_query(identity, length, expected):
    hits = make_hits("1-80,81-160", 160, identity)
    assert classify_template_similarity(hits, length) is expected


def make_structure_logits(labels, strength):
    """Return logits of ±`strength` for two cells with equal or different `labels`."""
    cells = torch.tensor(labels[::4])
    same = torch.where(cells == cells[:, None], strength, -strength)
    boundary = torch.full((len(labels),), -5.0)
    return StructureLogits(same, boundary, boundary, torch.full_like(boundary, 5.0))


def predict_mean(structure_logits, sequence_logits, tracks=None, **weights):
    same, boundary, _, in_domain = sequence_logits
    length = len(boundary)
    same, boundary = same[..., None].expand(-1, -1, 2), boundary[:, None].expand(-1, 2)
    tracks = torch.zeros(length, 0) if tracks is None else tracks
    maps = DomainMaps(
        same, boundary, boundary, in_domain, torch.zeros(length, 8), tracks
    )
    target = Target("query", "A" * length, neighbours=np.zeros((0, 2), int))
    chain = ConsensusInput(target, Scheme.SCOP, maps, geometry_logits=structure_logits)
    settings = ConsensusSettings(sequence=SequenceWeights(**weights))
    return predict_consensus([chain], settings)[0]


@pytest.mark.parametrize(
    ("structure_strength", "weight", "expected"),
    [(8.0, 0.5, 2), (1.0, 0.5, 1), (1.0, 0, 2), (8.0, 1, 1)],
)
def test_weighted_mean_of_the_two_networks_decides(
    structure_strength, weight, expected
):
    two_domains = make_structure_logits([0] * 120 + [1] * 120, structure_strength)
    one_domain = make_structure_logits([0] * 240, 3.0)
    assert len(predict_mean(two_domains, one_domain, same=weight).domains) == expected


def test_only_the_structure_joins_segments_beyond_the_esm_window():
    labels = [0] * 100 + [1] * 400 + [2] * 400 + [3] * 400 + [0] * 100
    separate_ends = make_structure_logits([*labels[:-100], *[4] * 100], 6.0)
    result = predict_mean(make_structure_logits(labels, 4.0), separate_ends)
    assert compute_ndo(Domains.from_labels(np.array(labels)), result.domains) > 0.95
    assert len(result.domains) == 4


def test_signal_peptide_is_excluded_from_a_structure_s_domain():
    logits, tracks = make_structure_logits([0] * 160, 4.0), torch.full((160, 3), -9.0)
    tracks[:24, TRACKS.index(SIGNAL_PEPTIDE)] = 9
    result = predict_mean(logits, logits, tracks)
    assert str(result.domains) == "25-160"
    assert set(TRACKS) <= result.scores.keys()


def test_structure_runs_both_networks_and_no_contact_map():
    (target,) = (p.target for p in predict(TRAINING_EXAMPLES / "1yeb.pdb"))
    predictor = TargetPredictor(Options(method=Method.CONSENSUS, esm=EsmSize.SMALL))
    plan = predictor.prepare_chain(target).plan
    assert (plan.all_roles, plan.with_contacts) == (("domain", "structure"), False)
    (prediction,) = predictor([target])
    assert len(prediction.domains) == 1
    assert "membrane" in prediction.scores


@pytest.mark.parametrize(("case", "structure_case"), STRUCTURE_CASES.items())
def test_default_on_a_structure_is_the_plain_mean_without_confidence(
    case, structure_case
):
    entries = [e for e in read_shipped_calibration() if e.method != Method.CONSENSUS]
    table = CalibrationTable({}, entries)
    key = CalibrationKey(Method.CONSENSUS, case, Preset.CALIBRATED, Scheme.SCOP)
    entry = table.get_entry(key)
    base = table.get_entry(key._replace(method=Method.STRUCTURE, case=structure_case))
    assert (entry.confidence, entry.settings.sequence) == (None, SequenceWeights())
    assert entry.settings.plddt_weight == base.settings.plddt_weight
    assert entry.settings.decoder.cut_cost == base.settings.decoder.cut_cost
