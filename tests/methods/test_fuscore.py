"""FUscore: the paper's equations and recursion, batching, and device placement."""

import math
from dataclasses import replace
from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import make_contact_map
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from respre_domain import Domains, InputError, predict
from respre_domain.core.bundled import EXAMPLES
from respre_domain.core.options import Method, Options
from respre_domain.core.target import Structure, Target
from respre_domain.evaluation.metrics import compute_ndo
from respre_domain.inference import TargetPredictor
from respre_domain.methods.evidence import detect_contact_map_type
from respre_domain.methods.fuscore import PAPER_SETTINGS, FUscore, FUscoreSettings
from respre_domain.methods.splitter import SummedAreaTable


def symmetrize(upper):
    return upper.triu() + upper.triu(1).T


def add_random_contacts(contacts, count_per_residue):
    generator = torch.Generator().manual_seed(0)
    noise = torch.rand(contacts.shape, generator=generator)
    return contacts.maximum(symmetrize(1.0 * (noise < count_per_residue / len(noise))))


def make_noisy_map(pattern):
    """Return labels and a map whose domains have a few contacts with each other."""
    labels = np.repeat(pattern, 70)
    return labels, add_random_contacts(make_contact_map(labels), count_per_residue=1.5)


def predict_without_input_checks(target):
    """The API refuses a sparse map, but an alignment or a structure can produce one."""
    (result,) = TargetPredictor(Options(method=Method.FUPRED))([target])
    return result


def make_random_map(length, rng):
    labels = rng.integers(0, 4, 12).repeat(rng.integers(25, 60, 12))[:length]
    exponents = np.where(labels == labels[:, None], 8, 300)
    return symmetrize(torch.from_numpy(rng.random((length, length)) ** exponents))


def partition_map(contacts, settings=None):
    return FUscore(settings).partition([contacts])[0]


@given(st.integers(3, 16), st.integers(0, 999))
def test_scores_equal_brute_force_counting(size, seed):
    upper = np.triu(np.random.default_rng(seed).random((size, size)) < 0.4, 1)
    contacts = upper | upper.T
    table = SummedAreaTable([torch.from_numpy(contacts).float(), torch.ones(20, 20)])
    scores = table.compute_block_sums().compute_fuscores()[0]
    for first, second in combinations(range(1, size + 1), 2):
        inside = (first <= np.arange(size)) & (np.arange(size) < second)
        inner = contacts[inside][:, inside].sum()
        outer = contacts[~inside][:, ~inside].sum()
        across = contacts[inside][:, ~inside].sum()
        expected = 2 * across * (1 / outer + 1 / inner) if outer and inner else math.inf
        assert scores[first, second].item() == pytest.approx(expected)


@pytest.mark.parametrize("rotate_outer", [False, True])
@pytest.mark.parametrize(
    "pattern",
    [
        [1],
        [1, 2, 3],
        [1, 2, 1],
        [1, 2, 3, 4, 3, 1],  # figure 3C
        [1, 2, 1, 3, 1],  # section 2.5
        [1, 2, 3, 4, 3, 1, 5, 6, 7, 8, 7, 5],  # AcrB, section 3.5
    ],
)
def test_nested_patterns_from_the_paper_are_recovered(pattern, rotate_outer):
    labels, contacts = make_noisy_map(pattern)
    settings = FUscoreSettings(rotate_outer=rotate_outer)
    assert FUscore(settings)(contacts[None]) == [Domains.from_labels(labels)]


@pytest.mark.parametrize(("rotate_outer", "domain_count"), [(False, 2), (True, 3)])
def test_rotation_changes_the_cutoff_of_the_next_split(rotate_outer, domain_count):
    """Without B, A-B-C-A is A-C-A, which needs two cuts. Rotated, it is C-A-A."""
    labels = np.repeat([1, 2, 3, 1], 70)
    contacts = add_random_contacts(make_contact_map(labels), count_per_residue=1.5)
    contacts *= torch.from_numpy((labels == 2) == (labels == 2)[:, None])
    cutoffs = {"continuous_cutoff": 0.4, "discontinuous_cutoff": 0.1}
    settings = FUscoreSettings(None, **cutoffs, rotate_outer=rotate_outer)
    assert len(partition_map(contacts, settings).pieces) == domain_count


@pytest.mark.parametrize(
    ("pattern", "cutoff"),
    [([1, 2], "continuous_cutoff"), ([1, 2, 1], "discontinuous_cutoff")],
)
def test_a_split_is_made_only_below_the_cutoff_of_its_type(pattern, cutoff):
    _, contacts = make_noisy_map(pattern)
    (split,) = partition_map(contacts).splits
    strict_settings = PAPER_SETTINGS.scale_cutoffs(1e-6)
    for factor, piece_count in ((1.01, 2), (0.99, 1)):
        settings = replace(strict_settings, **{cutoff: factor * split.score})
        assert len(partition_map(contacts, settings).pieces) == piece_count


@given(st.integers(1, 260), st.integers(0, 99), st.booleans())
def test_any_map_gives_a_full_partition_within_the_size_limits(length, seed, rotate):
    torch.manual_seed(seed)
    contacts = symmetrize((torch.rand(length, length) ** 50).tril(20))
    coil = torch.rand(1, length) < 0.1
    settings = FUscoreSettings(2.6, 0, 3, 3, rotate_outer=rotate)
    (domains,) = FUscore(settings)(contacts[None], coil=coil)
    assert len(domains) > 1 or length < 70
    assert (domains.labels() >= 0).all()
    for domain in domains.segments:
        sizes = [stop - start for start, stop in domain]
        assert sum(sizes) >= min(30, length)
        assert min(sizes) >= min(10, length)


@pytest.mark.parametrize(
    ("coil_shift", "expected"), [(math.inf, "1-104,105-200"), (2, "1-100,101-200")]
)
def test_a_cut_in_a_helix_moves_to_the_nearest_coil_in_range(coil_shift, expected):
    contacts = make_contact_map(np.repeat([0, 1], 100))
    coil = torch.ones(1, 200, dtype=torch.bool)
    coil[0, 90:103] = False
    module = FUscore(FUscoreSettings(coil_shift=coil_shift))
    assert str(module(contacts[None], coil=coil)[0]) == expected


@pytest.mark.parametrize("length", [50, 1100])
def test_only_the_top_pairs_six_apart_have_weight(length):
    ranks = torch.randperm(length**2).view(length, length)
    weights = FUscore().compute_weights(symmetrize(ranks / length**2)).triu()
    assert weights.sum() == round(2.6 * length)
    assert weights.tril(5).sum() == 0
    assert ranks[weights > 0].min() > ranks.triu(6)[weights == 0].max()


def test_the_paper_preset_thins_a_binary_map_evenly_to_the_top_count():
    contacts = make_contact_map(np.repeat([0, 1], 100))
    assert contacts.triu().sum() > 4 * 200
    weights = FUscore(PAPER_SETTINGS).compute_weights(contacts)
    assert weights.triu().sum() == 2.6 * 200
    assert (weights <= contacts).all()
    first_fraction = weights[:100].sum() / contacts[:100].sum()
    assert abs(first_fraction - weights.sum() / contacts.sum()) < 0.01


@pytest.mark.parametrize("top", [None, 2.6])
def test_the_upper_triangle_suffices_and_absent_pairs_have_no_weight(top):
    contacts = make_contact_map(np.repeat([0, 1], 50))
    weights = FUscore(FUscoreSettings(top=top)).compute_weights(contacts.triu())
    assert torch.equal(weights, contacts)


def test_sums_of_weights_do_not_depend_on_the_order_of_addition():
    """A GPU adds in another order than a CPU, and must break ties in the same way."""
    contacts = make_random_map(280, np.random.default_rng(0))
    weights = FUscore(FUscoreSettings(None, 1.5)).compute_weights(contacts).double()
    values = weights.flatten()
    assert values.cumsum(0)[-1] == values.flip(0).cumsum(0)[-1] == math.fsum(values)


def test_an_empty_map_is_one_domain_and_the_module_has_no_parameters():
    contacts = torch.zeros(1, 100, 100, requires_grad=True)
    assert FUscore()(contacts) == [Domains.from_cuts(100)]
    assert FUscore()(contacts[:0]) == []
    assert not list(FUscore().parameters())


def test_a_cleaner_split_has_a_larger_margin():
    labels = np.repeat([0, 1], 50)
    contacts = make_contact_map(labels)
    noisy = partition_map(add_random_contacts(contacts, count_per_residue=2.4))
    assert compute_ndo(Domains.from_labels(labels), noisy.to_domains(100)) > 0.9
    assert partition_map(contacts).margin > noisy.margin


@given(st.integers(0, 999), st.sampled_from([None, 0.3, 2.6]))
def test_chunk_size_and_batching_do_not_change_the_splits(seed, top):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(40, 200, 3).tolist()
    maps = [make_random_map(length, rng) for length in lengths]
    coil = [torch.from_numpy(rng.random(length) < 0.3) for length in lengths[:2]]
    is_kept = (rng.random(200) < 0.85).repeat(13)
    inputs = maps, [*coil, None], [np.flatnonzero(is_kept[:n]) for n in lengths]
    module = FUscore(FUscoreSettings(top=top, power=0 if top else 2))
    with patch("respre_domain.methods.splitter.CPU_CHUNK_SIZE", 2**23):
        batched = module.partition(*inputs)
    with patch("respre_domain.methods.splitter.CPU_CHUNK_SIZE", 10_000):
        for index, partition in enumerate(batched):
            (single,) = module.partition(*([values[index]] for values in inputs))
            assert (single.splits, single.margin) == (
                partition.splits,
                partition.margin,
            )


def make_padded_batch():
    chains = [make_noisy_map(p) for p in ([1, 2, 1], [1], [1, 2, 3, 4], [1, 2])]
    batch = torch.full((len(chains), 280, 280), math.nan)
    for index, (labels, contacts) in enumerate(chains):
        batch[index, : len(labels), : len(labels)] = contacts
    return batch, [Domains.from_labels(labels) for labels, _ in chains]


def test_padding_is_ignored():
    batch, expected = make_padded_batch()
    lengths = torch.tensor([domains.length for domains in expected])
    assert FUscore(FUscoreSettings())(batch, lengths) == expected


class ReplayHostReads(TorchDispatchMode):
    """Answers each copy from the meta device to the host with the next given value."""

    def __init__(self, values):
        super().__init__()
        self.values = values

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        keywords = keywords or {}
        is_to_host = keywords.get("device") == torch.device("cpu")
        if is_to_host and getattr(arguments[0], "is_meta", False):
            assert arguments[0].shape == self.values[0].shape
            return self.values.pop(0)
        return operation(*arguments, **keywords)


def test_a_batch_stays_on_its_device_with_one_read_per_level():
    """Meta tensors have no values, so any other read of them raises an error."""
    batch, expected = make_padded_batch()
    lengths = [domains.length for domains in expected]
    coil = torch.ones(batch.shape[:2], dtype=torch.bool)
    cpu_reads = []

    def record_read(tensor):
        cpu_reads.append(tensor)
        return tensor

    with patch.object(torch.Tensor, "cpu", record_read):
        cpu_domains = FUscore()(batch, lengths, coil)
    assert list(map(len, cpu_domains)) == list(map(len, expected))
    # A tree with four leaves has three or four levels, with the leaves' own.
    assert 3 <= len(cpu_reads) <= 4
    with ReplayHostReads(cpu_reads):
        assert FUscore()(batch.to("meta"), lengths, coil.to("meta")) == cpu_domains
    assert not cpu_reads


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        (
            (9, 9),
            {},
            r"shape \(9, 9\), not \(batch, L, L\); pass probabilities\[None\]",
        ),
        ((2, 9, 8), {}, r"shape \(2, 9, 8\)"),
        ((2, 9, 9, 5), {}, r"shape \(2, 9, 9, 5\)"),
        ((2, 9, 9), {"lengths": [9]}, r"lengths has shape \(1,\), not \(2,\)"),
        ((2, 9, 9), {"lengths": [9, 10]}, "length 10 is not an integer from 1 to 9"),
        ((2, 9, 9), {"coil": torch.ones(9)}, r"coil has shape \(9,\), not \(2, 9\)"),
    ],
)
def test_a_wrong_shape_is_reported(shape, arguments, message):
    with pytest.raises(ValueError, match=message):
        FUscore()(torch.zeros(shape), **arguments)


def test_a_truncated_or_inflated_map_is_read_by_rank():
    labels = np.repeat([0, 1], 100)
    truncated = 0.6 * make_contact_map(labels).triu(-39).tril(39).numpy()
    maps = [truncated + np.float32(background) for background in (0, 0.001, 0.2)]
    assert list(map(detect_contact_map_type, maps)) == ["ranked", "predicted", "ranked"]
    for contacts in maps:
        (result,) = predict(Target("a", "A" * 200, contacts=contacts), method="fupred")
        assert compute_ndo(Domains.from_labels(labels), result.domains) > 0.95


def test_no_split_leaves_a_part_below_the_minimum_size():
    contacts = make_contact_map(np.repeat([0, 1, 2], [100, 100, 35]))
    for min_size, piece_count in ((30, 3), (45, 2)):
        settings = FUscoreSettings(None, 1, 0.01, 0.01, smallest_part=min_size)
        assert len(partition_map(contacts, settings).pieces) == piece_count


def test_the_readme_example_is_robust_to_rounding(tmp_path):
    """The network's output varies slightly with the processor and the thread count."""
    path = EXAMPLES / "arca.a3m"
    (result,) = predict(path, method="fupred", out=tmp_path, save=["contacts"])
    settings = FUscoreSettings(**result.fuscore_settings)
    contacts = torch.from_numpy(result.contacts)
    for factor in (0.9, 1.1):
        assert len(partition_map(contacts, settings.scale_cutoffs(factor)).pieces) == 2
    (from_file,) = predict(tmp_path / "arca.rr", method="fupred")
    assert compute_ndo(result.domains, from_file.domains) > 0.9


def test_the_first_split_finds_an_inserted_domain_in_a_real_alignment():
    """Thioredoxin reductase's NADPH domain is inserted in its FAD domain."""
    (result,) = predict(EXAMPLES / "trxb.a3m", method="fupred")
    split = result.splits[0]
    predicted = Domains(321, (split.first, split.second))
    assert compute_ndo(Domains.parse("1-118_246-321,119-245", 321), predicted) > 0.85


@pytest.mark.parametrize(
    ("length", "contact_count", "expected"),
    [(12, 6, "NULL"), (29, 0, "NULL"), (29, 5, "NULL"), (26, 14, "1-26")],
)
def test_a_peptide_is_a_domain_only_if_it_folds(length, contact_count, expected):
    contacts = np.eye(length, k=1, dtype=np.float32)
    contacts[np.arange(contact_count), np.arange(contact_count) + 6] = 1
    target = Target("a", "A" * length, contacts=contacts + contacts.T)
    assert predict_without_input_checks(target).chopping == expected


def test_a_long_extended_structure_has_no_domain():
    coordinates = np.full((100, 5, 3), np.nan, np.float32)
    coordinates[:, 1] = np.outer(np.arange(100), [3.8, 0, 0])
    structure = Structure(coordinates, tuple(map(str, range(1, 101))))
    target = Target("a", "G" * 100, structure=structure)
    assert predict(target, method="fupred")[0].chopping == "NULL"


def test_a_sparse_map_is_refused_or_less_confident_than_the_full_map(tmp_path):
    pairs = make_contact_map(np.repeat([0, 1], 75)).triu().nonzero().numpy() + 1
    lines = [f"{i} {j} 1\n" for i, j in np.random.default_rng(0).permutation(pairs)]
    path = tmp_path / "a.rr"
    path.write_text("".join(lines[:5]))
    with pytest.raises(InputError, match="too sparse"):
        predict(path, method="fupred")
    path.write_text("".join(lines[:75]))
    (sparse,) = predict(path, method="fupred")
    path.write_text("".join(lines))
    (full,) = predict(path, method="fupred")
    assert sparse.domains == full.domains == Domains.from_cuts(150, [75])
    assert sparse.confidence < full.confidence - 0.1


@pytest.mark.parametrize("probability", [1, 0.6])
def test_the_paper_preset_selects_the_paper_settings(probability):
    contacts = probability * make_contact_map(np.repeat([0, 1], 50)).numpy()
    target = Target("a", "A" * 100, contacts=contacts)
    (result,) = predict(target, preset="paper")
    assert FUscoreSettings(**result.fuscore_settings) == PAPER_SETTINGS
