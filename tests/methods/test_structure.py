"""The shipped structure network, on files made from the example structures."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES, parse_tsv

import respre_domain
from respre_domain import Domains, InputError
from respre_domain.core.errors import ModelError
from respre_domain.core.target import Structure, Target
from respre_domain.evaluation.metrics import compute_ndo
from respre_domain.features.geometry import compute_native_contacts
from respre_domain.features.neighbours import find_neighbour_pairs
from respre_domain.formats.readers.structure import read_structure
from respre_domain.inference.metadata import ConfidenceModel, IntervalModel
from respre_domain.inference.model_selection import CalibrationTable
from respre_domain.methods.plddt import find_ordered_residues, remove_low_plddt_residues

#: Malate dehydrogenase: a Rossmann fold, and then the catalytic domain.
MDH = Domains.parse("1-145,146-312", 312)
TAIL_LENGTH = 60


def read_example(name):
    ((sequence, structure),) = read_structure(TRAINING_EXAMPLES / f"{name}.pdb")
    return sequence, structure.coordinates


def make_target(sequence, coordinates, plddt=None):
    numbering = tuple(str(index + 1) for index in range(len(sequence)))
    plddt = None if plddt is None else np.float32(plddt)
    structure = Structure(np.float32(coordinates), numbering, plddt=plddt)
    return Target("chain", sequence, structure=structure)


def make_calpha_trace(points):
    coordinates = np.full((len(points), 5, 3), np.nan)
    coordinates[:, 1] = points
    return coordinates


def make_coil(start, direction, length):
    steps = direction + np.random.default_rng(0).normal(0, 0.45, (length, 3))
    return start + (3.8 * steps / np.linalg.norm(steps, axis=1)[:, None]).cumsum(0)


def make_model_with_tail(plddt_of_fold):
    """Cytochrome c, and a tail that leads away from it."""
    sequence, coordinates = read_example("1yeb")
    points = coordinates[:, 1]
    outward = points[-1] - points.mean(0)
    tail = make_coil(points[-1], outward / np.linalg.norm(outward), TAIL_LENGTH)
    plddt = [plddt_of_fold] * len(points) + [35] * TAIL_LENGTH
    return make_target(
        sequence + "GSPEKT" * 10, make_calpha_trace([*points, *tail]), plddt
    )


def predict(target, **options):
    (result,) = respre_domain.predict(target, **options)
    return result


def read_malate_dehydrogenase():
    return *read_example("1emd"), MDH


def make_fusion(second_id="1a0j"):
    """Cytochrome c and a second chain, trypsin by default, moved until they touch."""
    (first, fixed), (second, moved) = read_example("1yeb"), read_example(second_id)
    outward = fixed[-1, 1] - fixed[:, 1].mean(0)
    moved = moved - moved[:, 1].mean(0) + fixed[:, 1].mean(0)
    while np.linalg.norm(fixed[:, None, 1] - moved[:, 1], axis=-1).min() < 4.5:
        moved = moved + 0.02 * outward
    domains = Domains.from_cuts(len(first + second), [len(first)])
    return first + second, np.concatenate([fixed, moved]), domains


def make_double_cytochrome():
    return make_fusion("1yeb")


KNOWN_MISS = pytest.mark.xfail(strict=True, reason="a known miss: see the model card")


def test_a_structure_needs_no_language_model(cli, tmp_path):
    options = "--esm-folder", tmp_path, "--scheme", "cath"
    status, table, _ = cli("predict", TRAINING_EXAMPLES / "1emd.pdb", *options)
    (row,) = parse_tsv(table)
    assert (status, row["method"], row["scheme"]) == (0, "structure", "cath")
    assert 0 < float(row["confidence"]) < 1


def make_forms(sequence, coordinates):
    """The structure, Cα traces with placeholder sequences, neighbours and contacts."""
    length, points = len(sequence), coordinates[:, 1]
    contacts = compute_native_contacts(coordinates).numpy()
    return [
        make_target(sequence, coordinates),
        *(make_target(code * length, make_calpha_trace(points)) for code in "GAX"),
        Target("pairs", sequence, neighbours=find_neighbour_pairs(points)),
        Target("map", "X" * length, contacts=contacts),
    ]


def test_every_form_of_a_fusion_is_cut_at_its_junction():
    sequence, coordinates, expected = make_fusion()
    results = [predict(target) for target in make_forms(sequence, coordinates)]
    for result in results:
        assert result.method == "structure"
        is_first = result.domains.labels() == 0
        assert (is_first != (expected.labels() == 0)).sum() <= 4
    contacts = compute_native_contacts(coordinates)
    np.testing.assert_array_equal(results[0].contacts, contacts)


@pytest.mark.parametrize(
    ("make_protein", "scheme"),
    [
        (make_double_cytochrome, "scop"),
        (make_double_cytochrome, "cath"),
        pytest.param(make_fusion, "scop", marks=KNOWN_MISS),
        pytest.param(read_malate_dehydrogenase, "cath", marks=KNOWN_MISS),
    ],
)
def test_every_form_of_a_structure_gives_its_domains(make_protein, scheme):
    sequence, coordinates, expected = make_protein()
    for result in respre_domain.predict(
        make_forms(sequence, coordinates), scheme=scheme
    ):
        assert compute_ndo(expected, result.domains) > 0.9, result.id


def make_helix(length):
    angles = np.radians(100) * np.arange(length)
    return np.column_stack(
        [2.3 * np.cos(angles), 2.3 * np.sin(angles), 1.5 * np.arange(length)]
    )


def make_strand(length):
    indices = np.arange(length)
    return np.column_stack([3.3 * indices, 1.9 * (indices % 2), np.sin(indices / 3)])


@pytest.mark.parametrize("scheme", ["scop", "cath"])
@pytest.mark.parametrize("make_trace", [make_helix, make_strand])
def test_an_unpacked_peptide_has_no_domain(make_trace, scheme):
    sequence, _ = read_example("1yeb")
    peptides = [
        make_target(sequence[:length], make_calpha_trace(make_trace(length)))
        for length in (2, 12, 22, 29)
    ]
    results = respre_domain.predict(peptides, scheme=scheme)
    assert [result.chopping for result in results] == ["NULL"] * 4


@pytest.mark.parametrize("scheme", ["scop", "cath"])
def test_a_packed_chain_under_thirty_residues_keeps_its_domain(scheme):
    sequence, coordinates = read_example("1adz")
    pairs = find_neighbour_pairs(coordinates[:, 1])
    long_range = pairs[np.diff(pairs)[:, 0] >= 6]
    start = max(
        range(len(sequence) - 28),
        key=lambda i: ((long_range >= i) & (long_range < i + 28)).all(1).sum(),
    )
    core = make_target(sequence[start : start + 28], coordinates[start : start + 28])
    assert len(predict(core, scheme=scheme).domains) == 1


@pytest.mark.parametrize("scheme", ["scop", "cath"])
def test_deleting_half_of_the_residues_lowers_the_confidence(scheme):
    sequence, coordinates = read_example("1yeb")
    kept = np.flatnonzero(np.random.default_rng(0).random(len(sequence)) < 0.5)
    damaged = make_target("".join(sequence[i] for i in kept), coordinates[kept])
    intact = predict(make_target(sequence, coordinates), scheme=scheme)
    assert predict(damaged, scheme=scheme).confidence < intact.confidence


def test_a_chain_past_the_limit_of_contact_maps_is_taken_whole():
    _, coordinates = read_example("1yeb")
    copies = [coordinates + 60 * index for index in range(40)]
    # The last 50 residues of the first copy come at the far end of the chain.
    points = np.concatenate([copies[0][:58], *copies[1:], copies[0][58:]])
    labels = predict(make_target("X" * len(points), points)).domains.labels()
    assert labels.max() + 1 == 40
    assert labels[30] == labels[-20] == 0


def test_a_packed_domain_survives_a_low_plddt_with_less_confidence():
    confident, uncertain = (
        predict(make_model_with_tail(95)),
        predict(make_model_with_tail(50)),
    )
    fold = Domains.parse("1-108", 108 + TAIL_LENGTH)
    assert compute_ndo(fold, confident.domains) > 0.85
    assert compute_ndo(fold, uncertain.domains) > 0.85
    assert "low_plddt" in uncertain.flags
    assert uncertain.confidence < confident.confidence - 0.1


def test_domain_confidences_and_intervals_follow_plddt(monkeypatch):
    fitted = {
        "domain_confidence": ConfidenceModel(
            intercept=0, coefficients={"log_length": 0}
        ),
        "intervals": IntervalModel(intercept=np.log1p(3), coefficients={}),
    }
    shipped = CalibrationTable.get_entry
    monkeypatch.setattr(
        CalibrationTable,
        "get_entry",
        lambda *arguments: shipped(*arguments).model_copy(update=fitted),
    )
    assert predict(make_model_with_tail(95)).domain_confidences == (0.5,)
    uncertain = predict(make_model_with_tail(50))
    assert uncertain.domain_confidences[0] < 0.4
    ((start, stop),) = uncertain.domains.segments[0]
    assert uncertain.boundary_intervals.keys() == {start, stop}
    assert uncertain.boundary_intervals[stop] == (stop - 3, stop + 3)
    cut = predict(make_model_with_tail(50), min_plddt=70)
    assert (cut.domain_confidences, cut.boundary_intervals) == ((), {})


def test_a_confidence_may_ignore_a_feature_but_not_miss_one():
    confidence = ConfidenceModel(intercept=-2, coefficients={"margin": 1})
    assert confidence({"margin": 2, "other": 9}) == 0.5
    with pytest.raises(ModelError, match="has coefficients for margin"):
        confidence({"other": 9})


def test_a_loose_chain_has_no_domain():
    points = make_coil(np.zeros(3), np.array([1.0, 0, 0]), 120)
    assert (
        predict(
            make_target("GSPEKT" * 20, make_calpha_trace(points), [40] * 120)
        ).chopping
        == "NULL"
    )


@pytest.mark.parametrize("method", ["structure", "fupred"])
def test_min_plddt_is_a_hard_cut(method):
    model = make_model_with_tail(60)
    assert len(predict(model, method=method).domains) == 1
    assert len(predict(model, method=method, min_plddt=50).domains) == 1
    assert predict(model, method=method, min_plddt=70).chopping == "NULL"


def test_min_plddt_says_once_that_it_found_no_plddt(cli):
    crystals = TRAINING_EXAMPLES / "1yeb.pdb", TRAINING_EXAMPLES / "1adz.pdb"
    status, _, messages = cli("predict", *crystals, "--min-plddt", "70")
    assert (status, messages.count("--min-plddt does nothing")) == (0, 1)


def test_min_plddt_on_another_scale_is_refused():
    with pytest.raises(InputError, match="scale of 100"):
        predict(make_model_with_tail(60), min_plddt=0.7)


def test_a_hard_cut_keeps_short_loops_and_drops_remnants():
    plddt = np.full(200, 90.0)
    plddt[:10] = plddt[50:58] = plddt[110:] = 40
    domains = remove_low_plddt_residues(Domains.parse("1-100,101-200", 200), plddt, 70)
    assert str(domains) == "11-100"


def test_only_what_is_both_loose_and_low_in_plddt_is_disordered():
    model = make_model_with_tail(50)
    ordered = find_ordered_residues(model)
    assert ordered[:95].all()
    assert not ordered[115:].any()
    confident = replace(model.structure, plddt=np.full(168, 90, np.float32))
    assert find_ordered_residues(replace(model, structure=confident)).all()
