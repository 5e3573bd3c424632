from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from helpers import TRAINING_EXAMPLES
from hypothesis import given
from hypothesis import strategies as st

from respre_domain.core.domains import Domains
from respre_domain.formats.manifest import read_manifest
from respre_domain.networks.losses import (
    DomainLabels,
    SchemeLogits,
    compute_domain_losses,
)
from respre_domain.networks.structure import compute_same_logits
from respre_domain.networks.structure_input import build_structure_input
from respre_domain.training.datamodules import structure_examples as augmentations
from respre_domain.training.datamodules.chains import load_chains
from respre_domain.training.datamodules.structure import (
    AugmentationSettings,
    StructureStream,
    build_structure_batch,
    create_examples,
    extend_domains,
)
from respre_domain.training.modules.structure import (
    StructureModule,
    compare_cell_labels,
)

SEEDS = st.integers(0, 1000)


def make_example(chopping, length):
    """Residues of one domain are neighbours up to eight apart, and x is the label."""
    labels = Domains.parse(chopping, length).labels()
    is_same = (labels[:, None] == labels) & (labels >= 0)
    pairs = np.argwhere(np.tril(np.triu(is_same, 1), 8))
    states = (np.arange(length) % 20).astype(np.uint8)
    calpha = np.column_stack([100 * labels, np.arange(length), states]).astype(
        np.float32
    )
    is_contact = np.ones(len(pairs), bool)
    return augmentations.StructureExample(
        states, calpha, pairs, is_contact, labels, "cath"
    )


def make_batch(examples):
    graphs = [example.build_neighbour_graph() for example in examples]
    return build_structure_batch(examples, graphs, np.random.default_rng(0))


@given(SEEDS)
def test_augmentations_keep_pairs_coordinates_and_labels_aligned(seed):
    rng = np.random.default_rng(seed)
    frequent = {"fuse_chains": 0.5, "delete_residues": 0.3, "as_predicted_model": 0.5}
    host = make_example("1-30_71-100,31-70,111-150", 160)
    stream = StructureStream([host], np.ones(1), 100, AugmentationSettings(**frequent))
    example = stream.sample_example(rng)
    predicted = augmentations.simulate_predicted_contacts(example, rng)
    for first, second in (example.pairs.T, predicted.pairs.T):
        assert ((first >= 0) & (first < second) & (second < len(example))).all()
    contacts = example.pairs[example.is_contact].T
    assert np.array_equal(*example.labels[contacts])
    assert not (np.abs(np.subtract(*example.calpha[contacts, 0])) > 10).any()


@given(SEEDS)
def test_a_peptide_has_no_domain_and_is_short_if_it_is_packed(seed):
    host = make_example("1-120", 120)
    peptide = augmentations.extract_peptide(host, np.random.default_rng(seed))
    assert (peptide.labels == -1).all()
    assert 3 <= len(peptide) <= augmentations.MAX_PEPTIDE_LENGTH


def test_a_domain_extends_over_its_loops_and_ends():
    labels = Domains.parse("21-40_71-80,87-100,131-140", 145).labels()
    assert str(Domains.from_labels(extend_domains(labels))) == "11-83,84-110,121-145"


def test_only_an_edge_between_two_domains_has_a_target_of_zero():
    batch = make_batch([make_example("1-40,41-80", 80)] * 2)
    edges = build_structure_input(batch.chains).cell_graph.get_edge_nodes()
    targets, _ = compare_cell_labels(*batch.extended_labels.view(-1, 4)[edges])
    assert edges.T[targets < 1].tolist() == [[9, 10], [32, 33]]


def test_packed_losses_equal_those_of_the_dense_map():
    example = make_example("1-38,45-90", 96)
    batch = make_batch([example])
    all_cells = torch.arange(24).expand(len(batch.partners), -1)
    module = StructureModule("structure", rounds=1, pair_width=8).eval()
    metrics = module.compute_metrics(batch._replace(partners=all_cells))

    output = module.network(build_structure_input(batch.chains))
    cells = output.cell_embeddings[:24]
    same = compute_same_logits(cells, cells, module.network.from_cosines)
    logits = SchemeLogits(same, *(values[:96] for values in output[:3]))
    labels = DomainLabels.from_domains(Domains.from_labels(example.labels))
    expected = compute_domain_losses(logits, labels)
    actual = [
        metrics[f"{name}_loss"] for name in ("same_domain", "boundary", "in_domain")
    ]
    torch.testing.assert_close(
        actual,
        [expected.same, expected.boundary, expected.in_domain],
        atol=2e-3,
        rtol=0,
    )


def test_the_stream_is_seeded_and_fills_its_batches(tmp_path):
    rows = [
        replace(row, msa=None, scheme="scop", is_ecod=True)
        for row in read_manifest(TRAINING_EXAMPLES / "train.tsv")
        if row.domains
    ]
    chains = load_chains(rows, tmp_path, 1)
    examples = [example for chain in chains for example in create_examples(chain, True)]
    assert {example.scheme for example in examples} == {"ecod"}
    stream = StructureStream(
        examples, np.ones(len(examples)), 500, AugmentationSettings()
    )
    for batch, repeated in zip(islice(stream, 20), stream, strict=False):
        assert batch.chains.pairs.equal(repeated.chains.pairs)
        assert batch.chains.mask.sum() >= 500
