"""ThreaDom and DomHR, on synthetic hits."""

import numpy as np
import pytest
import torch

from respre_domain import Domains
from respre_domain.core.options import EsmSize, Method, Options, Preset, Scheme
from respre_domain.core.target import Target
from respre_domain.evaluation.metrics import compute_ndo, get_boundary_mask
from respre_domain.homology.hits import CUTOFFS, Hit
from respre_domain.homology.library import Template
from respre_domain.inference import TargetPredictor
from respre_domain.inference.chain_prediction import predict_chains
from respre_domain.methods import domhr, threadom
from respre_domain.methods.discontinuity import join_discontinuous_segments
from respre_domain.networks.domain_model import DomainMaps


def make_hit(
    chopping,
    template_length,
    start=0,
    threader="profile",
    significance=10,
    identity=0.3,
    curated=True,
):
    domains = Domains.parse(chopping, template_length)
    template = Template(f"t{start}", "A" * template_length, domains, curated, "c")
    pairs = np.arange(template_length)[:, None] + np.array([start, 0])
    return Hit(template, threader, significance * CUTOFFS[threader], pairs, identity)


def make_hits_of_all_threaders(*arguments, **options):
    return [make_hit(*arguments, threader=name, **options) for name in CUTOFFS]


def make_network_maps(length, same=2.0):
    """Return logits that, by default, favour a single domain."""
    cells = -(-length // 4)
    boundary = torch.full((length, 2), -5.0)
    in_domain, shapes = torch.full((length,), 5.0), torch.zeros(length, 8)
    same = torch.full((cells, cells, 2), same)
    return DomainMaps(same, boundary, boundary, in_domain, shapes, tracks=shapes[:, :0])


def predict_from_hits(method, length, hits, same=2.0, **options):
    """The prediction with these hits and maps, in place of a search and a network."""
    predictor = TargetPredictor(Options(esm=EsmSize.SMALL, device="cpu", **options))
    target = Target("query", "A" * length)
    chain = predictor.prepare_chain(target, method=method)
    chain.hits, chain.maps = hits, make_network_maps(length, same)
    return predict_chains([chain], digest="")[0]


def test_difficulty_depends_on_confident_threaders():
    assert (
        threadom.classify_difficulty(make_hits_of_all_threaders("1-50", 50)) == "easy"
    )
    assert threadom.classify_difficulty([make_hit("1-50", 50)]) == "medium"
    doubtful = make_hits_of_all_threaders("1-50", 50, significance=0.5)
    assert threadom.classify_difficulty(doubtful) == "hard"


def test_each_term_of_the_conservation_score():
    settings = threadom.ThreaDomSettings(good_weight=0.5, bad_weight=0.25)

    def find_minimum(hit):
        score = threadom.compute_conservation([hit], 300, settings)
        midpoint = np.flatnonzero(score < score.min() + 1e-9).mean()
        return pytest.approx(score.min()), pytest.approx(midpoint, abs=1)

    assert find_minimum(make_hit("1-120,121-300", 300)) == (0.5, 120)
    assert find_minimum(make_hit("1-120,121-300", 300, curated=False)) == (0.6, 120)
    assert find_minimum(make_hit("1-120,121-300", 300, significance=0.5)) == (0.75, 120)
    assert find_minimum(make_hit("1-200", 200, start=100)) == (0.2, 100)
    gapped = make_hit("1-260", 260)
    gapped.pairs[100:, 0] += 40
    assert find_minimum(gapped) == (0.9, 120)


def test_terminal_valleys_are_dropped_and_close_ones_merged():
    score = np.ones(300)
    score[10:20], score[100:110], score[130:140] = 0, 0.32, 0.5
    assert threadom.find_valley_cuts(score, 0.6) == [113]


@pytest.mark.parametrize("preset", Preset)
@pytest.mark.parametrize(
    "chopping",
    ["1-300", "1-120,121-300", "1-80_201-300,81-200", "1-130_276-300,131-275"],
)
def test_threadom_follows_unanimous_templates(preset, chopping):
    prediction = predict_from_hits(
        Method.THREADOM, 300, make_hits_of_all_threaders(chopping, 300), preset=preset
    )
    assert prediction.chopping == chopping
    assert [template.id for template in prediction.templates] == ["t0"]


def test_profiles_count_the_templates_states():
    profile = domhr.compute_state_profiles(
        [make_hit("1-50,51-100", 100)] * 3 + [make_hit("1-100", 100)], 100
    )
    assert profile[50, 0].tolist() == pytest.approx([1 / 5, 3 / 5, 0])
    assert profile[:, 1].sum() == 0


def test_the_two_decision_thresholds():
    is_boundary = {
        (0.8, 0.2, 0): False,
        (0.7, 0.3, 0): True,
        (0.3, 0.39, 0.31): False,
        (0.3, 0.7, 0): True,
        (0.1, 0.1, 0.8): True,
    }
    calls = domhr.call_boundaries(np.array(list(is_boundary)), domhr.DomHRSettings())
    assert calls.tolist() == list(is_boundary.values())


def test_hinges_surround_each_end():
    domains = Domains.parse("1-40,71-100", 100)
    expected = np.repeat([1, 0, 1, 2, 1, 0, 1], [10, 20, 20, 10, 20, 10, 10])
    assert domhr.compute_hinge_states(domains).tolist() == expected.tolist()
    boundary = np.flatnonzero(get_boundary_mask(domains))
    assert boundary.tolist() == [0, *range(39, 71), 99]


def test_domhr_finds_the_templates_hinge():
    prediction = predict_from_hits(
        Method.DOMHR, 300, make_hits_of_all_threaders("1-120,121-300", 300) * 3
    )
    assert compute_ndo(Domains.parse("1-120,121-300", 300), prediction.domains) > 0.95
    at_hinge, inside = prediction.boundary_probability[[120, 200]]
    assert at_hinge > 5 * inside


@pytest.mark.parametrize("method", [Method.THREADOM, Method.DOMHR, Method.CONSENSUS])
def test_query_without_hits_is_one_domain(method):
    """The chain is long enough for each method to cut, as it does when given hits."""
    prediction = predict_from_hits(method, 200, [])
    assert (prediction.chopping, prediction.templates) == ("1-200", ())
    hits = make_hits_of_all_threaders("1-90,91-200", 200, identity=0.95) * 3
    scheme = Scheme.CATH if method is Method.CONSENSUS else Scheme.SCOP
    assert len(predict_from_hits(method, 200, hits, scheme=scheme).domains) == 2


def test_cut_snaps_to_the_most_significant_linker_within_max_shift():
    hits = [
        make_hit("1-112,113-300", 300),
        *[make_hit("1-95,96-300", 300, significance=2)] * 3,
    ]
    assert threadom.snap_cuts([100, 200], hits, 300, 19) == [112, 200]
    assert threadom.snap_cuts([100, 200], hits, 300, 0) == [100, 200]


def test_two_cuts_keep_their_clearance():
    hits = [make_hit("1-120,121-300", 300)]
    assert threadom.snap_cuts([100, 140], hits, 300, 19) == [119, 140]


def test_a_template_does_not_repeat_a_cut_near_an_end():
    templates = [(make_hit("1-38_201-300,39-200", 300), 1.0)]
    domains = join_discontinuous_segments([41, 200], templates, 300, 0, 0.3)
    assert str(domains) == "1-41_201-300,42-200"


@pytest.mark.parametrize("length", [2, 70, 400, 900])
def test_domhr_cuts_no_chain_without_a_hit(length):
    assert predict_from_hits(Method.DOMHR, length, []).chopping == f"1-{length}"


@pytest.mark.parametrize(
    ("hits", "cuts"),
    [
        pytest.param([], [], id="no hit"),
        pytest.param([make_hit("1-300", 300)], [], id="no hinge"),
        pytest.param(
            [make_hit("1-120,121-300", 300, significance=0.9)], [], id="doubtful"
        ),
        pytest.param([make_hit("1-110,111-300", 300)], [120], id="the lower peak"),
        pytest.param([make_hit("1-150", 150, start=150)], [150], id="a template's end"),
    ],
)
def test_domhr_cuts_only_near_hinges_of_confident_hits(hits, cuts):
    hinge = np.zeros(300)
    hinge[120], hinge[150] = 0.5, 0.9
    probabilities = np.stack([1 - hinge, hinge, 0 * hinge], 1)
    evidence = domhr.DomHRInput(Target("query", "A" * 300), hits, probabilities)
    found = domhr.predict_with_domhr(evidence, domhr.DomHRSettings(smoothing=1)).domains
    assert found == Domains.from_cuts(300, cuts)
